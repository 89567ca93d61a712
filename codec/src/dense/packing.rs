//! Converts between packed elements, low bits first, and one element to a byte.

use std::ops::Deref;

use super::stored::{stored_count, unpacked_len, width};
use crate::error::error;
use crate::{Buffer, DType, Result, Tensor, TensorSpec};

impl DType {
    /// Gives each element of `packed` a byte of `unpacked`, whose length is their count.
    ///
    /// The element takes the byte's low bits and the rest are zero, as in ml_dtypes; so `bit`
    /// becomes `bool`. Types of a byte or more are copied. To stream, cut the packed bytes at
    /// multiples of [`bits`](Self::bits): that many bytes hold eight elements.
    pub fn unpack(&self, packed: &[u8], unpacked: &mut [u8]) -> Result<()> {
        self.check_packing(packed, unpacked)?;
        match self.bits() {
            1 => unpack::<1>(packed, unpacked),
            2 => unpack::<2>(packed, unpacked),
            3 => unpack::<3>(packed, unpacked),
            4 => unpack::<4>(packed, unpacked),
            5 => unpack::<5>(packed, unpacked),
            6 => unpack::<6>(packed, unpacked),
            7 => unpack::<7>(packed, unpacked),
            _ => unpacked.copy_from_slice(packed),
        }
        Ok(())
    }

    /// Reverses [`unpack`](Self::unpack). A byte's high bits are ignored, so integers may be
    /// sign-extended; but for `bit` any byte other than zero is true.
    pub fn pack(&self, unpacked: &[u8], packed: &mut [u8]) -> Result<()> {
        self.check_packing(packed, unpacked)?;
        match self.bits() as usize {
            1 if *self == Self::Bit => pack(1, unpacked, packed, |byte| (byte != 0).into()),
            bits @ ..8 => pack(bits, unpacked, packed, |byte| byte & ((1 << bits) - 1)),
            _ => packed.copy_from_slice(unpacked),
        }
        Ok(())
    }

    fn check_packing(&self, packed: &[u8], unpacked: &[u8]) -> Result<()> {
        let (packed, unpacked) = (packed.len(), unpacked.len());
        let count = (unpacked / width(self)) as u64;
        if !unpacked.is_multiple_of(width(self)) || self.byte_len(count) != Some(packed as u64) {
            return Err(error!(
                Misuse,
                "{packed} bytes of {self} do not unpack to {unpacked} bytes"
            ));
        }
        Ok(())
    }
}

impl Tensor {
    /// A dense row-major tensor from elements in the form that [`DType::pack`] takes.
    pub fn from_unpacked(dtype: DType, shape: impl AsRef<[u64]>, unpacked: &[u8]) -> Result<Self> {
        let spec = TensorSpec::new(dtype, shape)?;
        if unpacked.len() as u64 != unpacked_len(spec.dtype(), spec.shape()) {
            return Err(error!(Invalid, "{} unpacked bytes do not make {spec}", unpacked.len()));
        }
        let mut values = Buffer::for_overwrite(spec.byte_len())?;
        spec.dtype().pack(unpacked, &mut values)?;
        Self::new(spec, [values])
    }

    /// The stored elements in the form that [`DType::unpack`] gives, in the order they are stored.
    pub fn to_unpacked(&self) -> Result<Buffer> {
        unpacked(self.dtype(), self.values(), stored_count(self.spec())?)
    }
}

/// Unpacked elements, borrowed where the stored ones will do.
pub(super) enum Elements<'a> {
    Stored(&'a [u8]),
    Made(Buffer),
}

impl<'a> Elements<'a> {
    pub(super) fn unpacked(dtype: &DType, packed: &'a [u8], count: u64) -> Result<Self> {
        match dtype.bits() {
            ..8 => unpacked(dtype, packed, count).map(Self::Made),
            _ => Ok(Self::Stored(packed)),
        }
    }

    /// A tensor's values in the order they are stored.
    pub(super) fn of(tensor: &'a Tensor) -> Result<Self> {
        Self::unpacked(tensor.dtype(), tensor.values(), stored_count(tensor.spec())?)
    }
}

impl Deref for Elements<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Made(buffer) => buffer,
        }
    }
}

/// Unpacks `count` elements into a new buffer.
fn unpacked(dtype: &DType, packed: &[u8], count: u64) -> Result<Buffer> {
    let mut buffer = Buffer::for_overwrite(count * width(dtype) as u64)?;
    dtype.unpack(packed, &mut buffer)?;
    Ok(buffer)
}

/// Packs a buffer, which for most types is to return it.
pub(super) fn packed(dtype: &DType, unpacked: Buffer) -> Result<Buffer> {
    if dtype.bits() >= 8 {
        return Ok(unpacked);
    }
    let len = (unpacked.len() as u64 * u64::from(dtype.bits())).div_ceil(8);
    let mut buffer = Buffer::for_overwrite(len)?;
    dtype.pack(&unpacked, &mut buffer)?;
    Ok(buffer)
}

/// The little-endian integer in at most eight bytes.
#[inline]
pub(super) fn load(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// Writes as many of the low bytes of `word` as fit.
#[inline]
pub(super) fn store(bytes: &mut [u8], word: u64) {
    bytes.iter_mut().zip(word.to_le_bytes()).for_each(|(byte, value)| *byte = value);
}

fn unpack<const BITS: usize>(packed: &[u8], unpacked: &mut [u8]) {
    let spread =
        |word: u64| std::array::from_fn(|i| (word >> (i * BITS)) as u8 & ((1 << BITS) - 1));
    let (groups, rest) = unpacked.as_chunks_mut::<8>();
    let (whole, tail) = packed.split_at(groups.len() * BITS);
    for (group, bytes) in groups.iter_mut().zip(whole.as_chunks::<BITS>().0) {
        *group = spread(load(bytes));
    }
    store(rest, u64::from_le_bytes(spread(load(tail))));
}

fn pack(bits: usize, unpacked: &[u8], packed: &mut [u8], code: impl Fn(u8) -> u8) {
    for (bytes, group) in packed.chunks_mut(bits).zip(unpacked.chunks(8)) {
        store(
            bytes,
            group.iter().rev().fold(0, |word, &byte| word << bits | u64::from(code(byte))),
        );
    }
}
