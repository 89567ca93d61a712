//! Moves elements and indices between byte buffers. Callers have checked every bound.

use std::borrow::Cow;

use tensorwire_codec::{DType, check_headroom};

use crate::Result;
use crate::error::error;

/// A tensor's buffers, borrowed where both formats store the same bytes.
pub(super) type Buffers<'a> = Vec<Cow<'a, [u8]>>;

/// Checks that there is room to translate a tensor that has `values` bytes of elements among `all`
/// its bytes. The elements are copied a few times; indices and scales are also widened and sorted.
pub(super) fn check_room(values: u64, all: u64) -> Result<()> {
    let rest = all.saturating_sub(values).saturating_mul(16);
    Ok(check_headroom(values.saturating_mul(3).saturating_add(rest))?)
}

/// The bytes that Hurray gives to `count` elements: those of 6 bits come in whole groups of four.
pub(super) fn stored_len(dtype: &DType, count: u64) -> Option<u64> {
    dtype.byte_len(if dtype.bits() == 6 { count.checked_next_multiple_of(4)? } else { count })
}

/// The first `count` elements of a buffer that is called `what`, with zeros in the tail bits.
pub(super) fn take<'a>(
    buffer: Option<&&'a [u8]>,
    what: &str,
    dtype: &DType,
    count: u64,
) -> Result<Cow<'a, [u8]>> {
    let buffer = buffer.ok_or_else(|| error!(Invalid, "the buffer of {what} is missing"))?;
    let len = dtype.byte_len(count).and_then(|len| usize::try_from(len).ok());
    let mut bytes = Cow::Borrowed(len.and_then(|len| buffer.get(..len)).ok_or_else(|| {
        let found = buffer.len();
        error!(Invalid, "the buffer of {what} has {found} bytes, too few for {count} of {dtype}")
    })?);
    let tail_bits = count.wrapping_mul(dtype.bits().into()) % 8;
    if tail_bits > 0 && bytes[bytes.len() - 1] >> tail_bits != 0 {
        let last = bytes.len() - 1;
        bytes.to_mut()[last] &= (1 << tail_bits) - 1;
    }
    Ok(bytes)
}

/// Copies the element at bit `from` of `source` over the zeros at bit `to` of `target`.
#[inline]
pub(super) fn copy_element(bits: u64, source: &[u8], from: u64, target: &mut [u8], to: u64) {
    let (read, write) = ((from / 8) as usize, (to / 8) as usize);
    if bits >= 8 {
        let width = (bits / 8) as usize;
        return target[write..write + width].copy_from_slice(&source[read..read + width]);
    }
    let window = u16::from_le_bytes([source[read], source.get(read + 1).copied().unwrap_or(0)]);
    let [low, high] = (((window >> (from % 8)) & ((1 << bits) - 1)) << (to % 8)).to_le_bytes();
    target[write] |= low;
    if high != 0 {
        target[write + 1] |= high;
    }
}

/// A buffer of `count` zeros in which each `(from, to)` puts an element of `source`.
pub(super) fn rearrange(
    dtype: &DType,
    source: &[u8],
    count: u64,
    moves: impl Iterator<Item = (u64, u64)>,
) -> Vec<u8> {
    let bits = u64::from(dtype.bits());
    let mut target = vec![0; (count * bits).div_ceil(8) as usize];
    moves.for_each(|(from, to)| copy_element(bits, source, from * bits, &mut target, to * bits));
    target
}

/// Transposes each of the `rows` by `columns` matrices that lie end to end in `source`.
pub(super) fn transpose<'a>(
    dtype: &DType,
    source: Cow<'a, [u8]>,
    rows: u64,
    columns: u64,
) -> Cow<'a, [u8]> {
    if rows <= 1 || columns <= 1 {
        return source;
    }
    let (count, area) = (source.len() as u64 * 8 / u64::from(dtype.bits()), rows * columns);
    let moves =
        (0..count).map(|at| (at, at - at % area + at % columns * rows + at % area / columns));
    rearrange(dtype, &source, count, moves).into()
}

/// One bit for each byte of `bools`.
pub(super) fn pack(bools: &[u8]) -> Vec<u8> {
    let byte = |eight: &[u8]| eight.iter().rfold(0, |byte, &bool| byte << 1 | u8::from(bool != 0));
    bools.chunks(8).map(byte).collect()
}

/// The unsigned integers of `dtype`'s width in `bytes`.
pub(super) fn read_indices(dtype: &DType, bytes: &[u8]) -> Vec<u64> {
    let index = |bytes: &[u8]| bytes.iter().rfold(0, |index, &byte| index << 8 | u64::from(byte));
    bytes.chunks_exact(dtype.bits() as usize / 8).map(index).collect()
}

/// The reverse of [`read_indices`].
pub(super) fn write_indices(
    dtype: &DType,
    indices: impl IntoIterator<Item = u64>,
) -> Cow<'static, [u8]> {
    let width = dtype.bits() as usize / 8;
    indices.into_iter().flat_map(|index| index.to_le_bytes().into_iter().take(width)).collect()
}
