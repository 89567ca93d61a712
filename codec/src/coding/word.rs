//! How the codings see a block: as little-endian words, and where those have their exponents.

use super::error::{Result, require};
use crate::DType;

/// Evaluates `$body` with `$name` as a constant that equals `$width`: 1, 2, 4 or 8.
macro_rules! with_width {
    ($width:expr, $name:ident => $body:expr) => {
        with_width!($width, $name => $body, 1 2 4 8)
    };
    ($width:expr, $name:ident => $body:expr, $($each:literal)+) => {
        match $width {
            $($each => {
                const $name: usize = $each;
                $body
            })+
            width => unreachable!("no word is {width} bytes wide"),
        }
    };
}
pub(super) use with_width;

#[inline(always)]
pub(super) fn from_bytes<const W: usize>(bytes: [u8; W]) -> u64 {
    let mut wide = [0; 8];
    wide[..W].copy_from_slice(&bytes);
    u64::from_le_bytes(wide)
}

/// The low `W` bytes of `word`.
#[inline(always)]
pub(super) fn to_bytes<const W: usize>(word: u64) -> [u8; W] {
    let mut bytes = [0; W];
    bytes.copy_from_slice(&word.to_le_bytes()[..W]);
    bytes
}

/// The low `W` bytes of `word`, as a two's complement number.
#[inline(always)]
pub(super) fn signed<const W: usize>(word: u64) -> i64 {
    (word << (64 - 8 * W)).cast_signed() >> (64 - 8 * W)
}

/// The shape of a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Word {
    /// In bytes: 1, 2, 4 or 8.
    pub(super) width: usize,
    /// How many of the top bits lie above the exponent: 0 to 7.
    pub(super) skip: u32,
    /// 0 to 8. Of a longer exponent, only the low bits tell weights apart.
    pub(super) exponent_bits: u32,
}

impl Word {
    pub(super) fn of(dtype: &DType) -> Self {
        let (width, skip, exponent_bits) = match dtype {
            DType::Float8E4M3Fn | DType::Float8E4M3Fnuz => (1, 1, 4),
            DType::Float8E5M2 | DType::Float8E5M2Fnuz => (1, 1, 5),
            DType::Float16 => (2, 1, 5),
            DType::BFloat16 => (2, 1, 8),
            DType::Float32 | DType::Complex64 => (4, 1, 8),
            DType::Float64 | DType::Complex128 => (8, 4, 8),
            _ => (1 << dtype.bits().div_ceil(8).trailing_zeros().min(3), 0, 0),
        };
        Self { width, skip, exponent_bits }
    }

    pub(super) fn parse(width: u8, skip: u8, exponent_bits: u8) -> Result<Self> {
        require(matches!(width, 1 | 2 | 4 | 8), "a word is not 1, 2, 4 or 8 bytes wide")?;
        let fits = skip < 8 && exponent_bits <= 8 && skip + exponent_bits <= 8 * width;
        require(fits, "the exponent does not fit its word")?;
        Ok(Self { width: width.into(), skip: skip.into(), exponent_bits: exponent_bits.into() })
    }

    /// Refuses a word that does not divide `block`.
    pub(super) fn fitting(self, block: &[u8]) -> Result<Self> {
        require(block.len().is_multiple_of(self.width), "its words do not fill it").map(|()| self)
    }

    #[inline(always)]
    pub(super) fn exponent<const W: usize>(self, word: [u8; W]) -> u8 {
        let top = u32::from(word[W - 1]) << 8 | if W > 1 { word[W - 2].into() } else { 0 };
        (top >> (16 - self.skip - self.exponent_bits) & ((1 << self.exponent_bits) - 1)) as u8
    }
}
