//! Reads, writes and adds unpacked elements as numbers.

use super::float::Format;
use super::packing::{load, store};
use super::stored::width;
use crate::error::error;
use crate::{DType, Result};

impl DType {
    /// Reads packed elements as numbers, to fill `numbers` exactly.
    ///
    /// A complex element gives two numbers, the real part first. Integers past 2⁵³ are rounded, and
    /// extension types are refused. To stream, cut the bytes as for [`unpack`](Self::unpack).
    pub fn read_f64(&self, packed: &[u8], numbers: &mut [f64]) -> Result<()> {
        let number = Number::of(self)?;
        let bits = (self.bits() as usize).min(8 * number.width);
        if (numbers.len() * bits).div_ceil(8) != packed.len() {
            let (len, count) = (packed.len(), numbers.len());
            return Err(error!(Misuse, "{len} bytes of {self} do not hold {count} numbers"));
        }
        if bits >= 8 {
            number.read_all(packed, numbers);
            return Ok(());
        }
        let mut unpacked = [0; 512];
        for (packed, numbers) in packed.chunks(64 * bits).zip(numbers.chunks_mut(512)) {
            self.unpack(packed, &mut unpacked[..numbers.len()])?;
            number.read_all(&unpacked, numbers);
        }
        Ok(())
    }
}

/// The arithmetic of an element type. A complex element is two floats.
#[derive(Clone, Copy)]
pub(super) struct Number {
    kind: Kind,
    /// The bytes in one unpacked number.
    pub(super) width: usize,
}

#[derive(Clone, Copy)]
enum Kind {
    Truth,
    Unsigned { bits: u32 },
    Signed { bits: u32 },
    Short(Format),
    Single,
    Double,
}

/// Compiles a loop apart for the commonest floats, in which `$this` is then a constant.
macro_rules! specialize {
    ($number:expr, |$this:ident| $body:expr) => {
        match $number.kind {
            Kind::Single => {
                let $this = Number { kind: Kind::Single, width: 4 };
                $body
            }
            Kind::Short(format) if $number.width == 2 => {
                let $this = Number { kind: Kind::Short(format), width: 2 };
                $body
            }
            _ => {
                let $this = $number;
                $body
            }
        }
    };
}

impl Number {
    pub(super) fn of(dtype: &DType) -> Result<Self> {
        use DType::*;
        let (bits, width) = (dtype.bits(), width(dtype));
        let (kind, width) = match (dtype, Format::of(dtype)) {
            (_, Some(format)) => (Kind::Short(format), width),
            (Bool | Bit, _) => (Kind::Truth, 1),
            (Int2 | Int4 | Int8 | Int16 | Int32 | Int64, _) => (Kind::Signed { bits }, width),
            (Float32 | Complex64, _) => (Kind::Single, 4),
            (Float64 | Complex128, _) => (Kind::Double, 8),
            _ if dtype.is_integer() => (Kind::Unsigned { bits }, width),
            _ => {
                return Err(error!(
                    Unsupported,
                    "elements of the extension type {dtype} cannot be added or read as numbers"
                ));
            }
        };
        Ok(Self { kind, width })
    }

    /// The number at `index`.
    #[inline]
    pub(super) fn read(self, bytes: &[u8], index: usize) -> f64 {
        self.decode(load(&bytes[index * self.width..][..self.width]))
    }

    /// Reads numbers until either slice ends.
    pub(super) fn read_all(self, bytes: &[u8], numbers: &mut [f64]) {
        specialize!(self, |this| {
            for (number, code) in numbers.iter_mut().zip(bytes.chunks_exact(this.width)) {
                *number = this.decode(load(code));
            }
        })
    }

    /// Rounds numbers to this type until they or the bytes end. Integers truncate and wrap.
    pub(super) fn write_all(self, numbers: impl Iterator<Item = f64>, bytes: &mut [u8]) {
        specialize!(self, |this| {
            for (number, code) in numbers.zip(bytes.chunks_exact_mut(this.width)) {
                store(code, this.round(number));
            }
        })
    }

    /// Adds each of `terms` to its place in `sums`.
    pub(super) fn add(self, sums: &mut [u8], terms: &[u8]) {
        specialize!(self, |this| {
            for (sum, term) in sums.chunks_exact_mut(this.width).zip(terms.chunks_exact(this.width))
            {
                store(sum, this.sum(load(sum), load(term)));
            }
        })
    }

    #[inline(always)]
    fn sum(self, a: u64, b: u64) -> u64 {
        match self.kind {
            Kind::Truth => (a | b != 0).into(),
            Kind::Unsigned { bits } | Kind::Signed { bits } => {
                a.wrapping_add(b) & u64::MAX >> (64 - bits)
            }
            // Processors disagree on which NaN a sum gives. Rounding twice is harmless here, since
            // `f64` has over twice the digits of any narrower type.
            _ => match (self.decode(a), self.decode(b)) {
                (x, _) if x.is_nan() => a,
                (_, y) if y.is_nan() => b,
                (x, y) => self.round(x + y),
            },
        }
    }

    #[inline(always)]
    fn decode(self, code: u64) -> f64 {
        match self.kind {
            Kind::Truth => u8::from(code != 0).into(),
            Kind::Unsigned { .. } => code as f64,
            Kind::Signed { bits } => ((code << (64 - bits)).cast_signed() >> (64 - bits)) as f64,
            Kind::Short(format) => format.decode(code),
            Kind::Single => f32::from_bits(code as u32).into(),
            Kind::Double => f64::from_bits(code),
        }
    }

    #[inline(always)]
    fn round(self, number: f64) -> u64 {
        match self.kind {
            Kind::Short(format) => format.encode(number),
            Kind::Single if number.is_nan() => 0x7fc0_0000,
            Kind::Single => (number as f32).to_bits().into(),
            Kind::Double if number.is_nan() => 0x7ff8 << 48,
            Kind::Double => number.to_bits(),
            Kind::Truth => (number != 0.0).into(),
            Kind::Unsigned { bits } | Kind::Signed { bits } => {
                number as i128 as u64 & u64::MAX >> (64 - bits)
            }
        }
    }
}
