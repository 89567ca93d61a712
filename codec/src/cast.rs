//! Casts between floating-point types, with PyTorch's results.
//!
//! As in PyTorch, every number passes through `f32`, so a `float64` is rounded twice on its way to a
//! narrower type. The loops have no branches, and the compiler turns them into vector code.

use crate::error::error;
use crate::{DType, Result};

/// How many numbers pass through `f32` at a time. They stay in the first-level cache.
const BLOCK: usize = 1024;
const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();

/// A cast between two of `float64`, `float32`, `bfloat16`, `float16` and the four signed `float8`
/// types. It rounds to nearest, with ties to even, and gives the same bits on every processor,
/// except for a NaN's payload.
///
/// ```
/// use tensorwire_codec::{Cast, DType};
///
/// let cast = Cast::new(&DType::Float32, &DType::BFloat16)?;
/// let mut narrow = [0; 2];
/// cast.apply(&1.5f32.to_le_bytes(), &mut narrow)?;
/// assert_eq!(u16::from_le_bytes(narrow), 0x3fc0);
/// # Ok::<(), tensorwire_codec::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cast {
    from: Float,
    to: Float,
}

impl Cast {
    /// The cast from one type to another. Any other pair of types is `Unsupported`.
    pub fn new(from: &DType, to: &DType) -> Result<Self> {
        Ok(Self { from: Float::of(from)?, to: Float::of(to)? })
    }

    /// What becomes of a tensor of type `from` when a whole model is asked for in type `to`: only
    /// floats of 16 bits or more are cast, and the others stay. A bad `to` fails whatever `from` is.
    pub fn for_model(from: &DType, to: &DType) -> Result<Option<Self>> {
        Float::of(to)?;
        (from.is_wide_float() && from != to).then(|| Self::new(from, to)).transpose()
    }

    /// The bytes in one element of the source.
    pub fn source_width(self) -> usize {
        self.from.width()
    }

    /// The bytes in one element of the target.
    pub fn target_width(self) -> usize {
        self.to.width()
    }

    /// Fills `target` with the elements of `source`. They hold equally many, and need no alignment.
    ///
    /// A number that is too large becomes infinite; in `float8_e4m3fn` the largest, and in the
    /// `fnuz` types NaN.
    pub fn apply(self, source: &[u8], target: &mut [u8]) -> Result<()> {
        self.run(source, target, false)
    }

    /// As [`apply`](Self::apply), but a finite number that is too large is `Unsupported`.
    pub fn apply_in_range(self, source: &[u8], target: &mut [u8]) -> Result<()> {
        self.run(source, target, true)
    }

    #[allow(unsafe_code)]
    fn run(self, source: &[u8], target: &mut [u8], in_range: bool) -> Result<()> {
        let (from, to, count) =
            (self.from.dtype(), self.to.dtype(), source.len() / self.from.width());
        if [source.len(), target.len()] != [self.from, self.to].map(|float| count * float.width()) {
            let (given, room) = (source.len(), target.len());
            return Err(error!(Misuse, "{given} bytes of {from} do not fill {room} bytes of {to}"));
        }
        if self.from == self.to {
            target.copy_from_slice(source);
            return Ok(());
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(cast: Cast, source: &[u8], target: &mut [u8], in_range: bool) -> Result<()> {
                cast.blocks(source, target, in_range)
            }
            // SAFETY: the feature was just found.
            return unsafe { wide(self, source, target, in_range) };
        }
        self.blocks(source, target, in_range)
    }

    #[inline(always)]
    fn blocks(self, source: &[u8], target: &mut [u8], in_range: bool) -> Result<()> {
        let (from, to, mut singles) = (self.from.width(), self.to.width(), [0; BLOCK]);
        for (source, target) in source.chunks(BLOCK * from).zip(target.chunks_mut(BLOCK * to)) {
            let singles = &mut singles[..source.len() / from];
            self.from.read(source, singles);
            self.to.write(singles, target);
            if in_range && !self.to.holds(singles.iter().fold(0, |top, bits| top.max(bits & !SIGN)))
            {
                self.check_range(source, singles)?;
            }
        }
        Ok(())
    }

    /// Tells the numbers of a block that were too large from those that never were finite.
    #[cold]
    fn check_range(self, source: &[u8], singles: &[u32]) -> Result<()> {
        for (element, &bits) in source.chunks_exact(self.from.width()).zip(singles) {
            let number = element.try_into().map_or(f32::from_bits(bits).into(), f64::from_le_bytes);
            if number.is_finite() && !self.to.holds(bits & !SIGN) {
                let to = self.to.dtype();
                return Err(error!(Unsupported, "the finite value {number:?} overflows {to}"));
            }
        }
        Ok(())
    }
}

/// Lists the types that are narrower than `f32`, so that each loop is compiled for each of them.
macro_rules! floats {
    ($($name:ident: $code:ty = $format:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[expect(clippy::enum_variant_names, reason = "they are the names in `DType`")]
        enum Float {
            Float64,
            Float32,
            $($name,)+
        }

        impl Float {
            const ALL: &[Self] = &[Self::Float64, Self::Float32, $(Self::$name),+];

            fn dtype(self) -> DType {
                match self {
                    Self::Float64 => DType::Float64,
                    Self::Float32 => DType::Float32,
                    $(Self::$name => DType::$name,)+
                }
            }

            /// Whether the `f32` with these bits and no sign rounds to a finite number.
            #[inline]
            fn holds(self, magnitude: u32) -> bool {
                match self {
                    Self::Float64 | Self::Float32 => magnitude < INFINITY,
                    $(Self::$name => $format.round(magnitude) <= $format.largest(),)+
                }
            }

            #[inline(always)]
            fn read(self, bytes: &[u8], singles: &mut [u32]) {
                match self {
                    Self::Float64 => map(bytes.as_chunks().0, singles, |code| {
                        (f64::from_le_bytes(code) as f32).to_bits()
                    }),
                    Self::Float32 => map(bytes.as_chunks().0, singles, u32::from_le_bytes),
                    $(Self::$name => map(bytes.as_chunks().0, singles, |code| {
                        $format.widen(<$code>::from_le_bytes(code).into())
                    }),)+
                }
            }

            #[inline(always)]
            fn write(self, singles: &[u32], bytes: &mut [u8]) {
                match self {
                    Self::Float64 => map(singles, bytes.as_chunks_mut().0, |bits| {
                        f64::from(f32::from_bits(bits)).to_le_bytes()
                    }),
                    Self::Float32 => map(singles, bytes.as_chunks_mut().0, u32::to_le_bytes),
                    $(Self::$name => map(singles, bytes.as_chunks_mut().0, |bits| {
                        ($format.narrow(bits) as $code).to_le_bytes()
                    }),)+
                }
            }
        }
    };
}

floats! {
    BFloat16: u16 = Format { bits: 16, mantissa_bits: 7, bias: 127, top: Top::Infinity };
    Float16: u16 = Format { bits: 16, mantissa_bits: 10, bias: 15, top: Top::Infinity };
    Float8E5M2: u8 = Format { bits: 8, mantissa_bits: 2, bias: 15, top: Top::Infinity };
    Float8E4M3Fn: u8 = Format { bits: 8, mantissa_bits: 3, bias: 7, top: Top::Nan };
    Float8E5M2Fnuz: u8 = Format { bits: 8, mantissa_bits: 2, bias: 16, top: Top::Number };
    Float8E4M3Fnuz: u8 = Format { bits: 8, mantissa_bits: 3, bias: 8, top: Top::Number };
}

impl Float {
    fn of(dtype: &DType) -> Result<Self> {
        let found = Self::ALL.iter().find(|float| float.dtype() == *dtype);
        found.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|float| float.dtype().to_string()).collect();
            error!(Unsupported, "a cast cannot take {dtype}; its types are {}", names.join(", "))
        })
    }

    #[inline]
    fn width(self) -> usize {
        self.dtype().bits() as usize / 8
    }
}

#[inline(always)]
fn map<A: Copy, B>(source: &[A], target: &mut [B], convert: impl Fn(A) -> B) {
    for (from, to) in source.iter().zip(target) {
        *to = convert(*from);
    }
}

/// The fields of a type that is narrower than `f32`.
#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    mantissa_bits: u32,
    bias: u32,
    top: Top,
}

/// What the highest codes of each sign mean.
#[derive(Clone, Copy)]
enum Top {
    /// The top exponent holds infinity and the NaNs.
    Infinity,
    /// The top code is NaN.
    Nan,
    /// They are numbers, and the code of negative zero is NaN.
    Number,
}

impl Format {
    #[inline(always)]
    fn sign(self) -> u32 {
        1 << (self.bits - 1)
    }

    /// The code of the largest finite number.
    #[inline(always)]
    fn largest(self) -> u32 {
        match self.top {
            Top::Infinity => self.sign() - 1 - (1 << self.mantissa_bits),
            Top::Nan => self.sign() - 2,
            Top::Number => self.sign() - 1,
        }
    }

    /// The bits of the `f32` that `code` stands for.
    #[inline(always)]
    fn widen(self, code: u32) -> u32 {
        let (magnitude, shift) = (code & (self.sign() - 1), 23 - self.mantissa_bits);
        let unit = || f32::from_bits((128 - self.bias - self.mantissa_bits) << 23);
        let single = match self.top {
            _ if self.bias == 127 => return code << shift,
            Top::Infinity if magnitude > self.largest() => magnitude << shift | INFINITY,
            Top::Nan if magnitude > self.largest() => f32::NAN.to_bits(),
            Top::Number if code == self.sign() => f32::NAN.to_bits(),
            _ if magnitude < 1 << self.mantissa_bits => {
                (magnitude as i32 as f32 * unit()).to_bits()
            }
            _ => (magnitude << shift) + ((127 - self.bias) << 23),
        };
        single | (code & self.sign()) << (32 - self.bits)
    }

    /// The code that is nearest to the `f32` with these `bits`.
    #[inline(always)]
    fn narrow(self, bits: u32) -> u32 {
        let (magnitude, sign) = (bits & !SIGN, (bits & SIGN) >> (32 - self.bits));
        let code = self.round(magnitude);
        match self.top {
            Top::Number if code > self.largest() => self.sign(),
            Top::Number if code == 0 => 0,
            Top::Infinity | Top::Nan if magnitude > INFINITY => sign | (self.sign() - 1),
            Top::Infinity => sign | code.min(self.largest() + 1),
            Top::Nan | Top::Number => sign | code.min(self.largest()),
        }
    }

    /// Rounds an `f32` that has no sign, as if the exponent went on for ever.
    #[inline(always)]
    fn round(self, magnitude: u32) -> u32 {
        let (shift, rebias) = (23 - self.mantissa_bits, (127 - self.bias) << 23);
        if rebias > 0 && magnitude < rebias + (1 << 23) {
            // The last place of this number is the smallest subnormal, so the addition rounds.
            let anchor = rebias + ((shift + 1) << 23);
            return (f32::from_bits(magnitude) + f32::from_bits(anchor)).to_bits() - anchor;
        }
        let under_half = (1 << (shift - 1)) - 1;
        (magnitude - rebias + under_half + (magnitude >> shift & 1)) >> shift
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    /// Every code of a narrow type; of a wide one, every pattern of its first two bytes, repeated.
    fn codes(float: Float) -> Vec<u8> {
        let all = (0..=u16::MAX)
            .flat_map(|code| code.to_le_bytes().into_iter().cycle().take(float.width()));
        all.take(if float.width() == 1 { 256 } else { usize::MAX }).collect()
    }

    #[test]
    fn widening_gives_the_numbers_that_the_codes_stand_for() {
        for &from in Float::ALL {
            let source = codes(from);
            let mut expected = vec![0.0; source.len() / from.width()];
            from.dtype().read_f64(&source, &mut expected).unwrap();
            let mut target = vec![0; 8 * expected.len()];
            Cast { from, to: Float::Float64 }.apply_in_range(&source, &mut target).unwrap();
            for (found, expected) in target.as_chunks().0.iter().zip(expected) {
                let found = f64::from_le_bytes(*found);
                let is_same = found.to_bits() == expected.to_bits();
                assert!(is_same || (found.is_nan() && expected.is_nan()), "{from:?} {expected}");
            }
        }
    }

    #[test]
    fn the_portable_loops_give_what_the_chosen_ones_do() {
        let source = &codes(Float::Float32)[..4 * 65_533];
        for &to in &Float::ALL[2..] {
            let cast = Cast { from: Float::Float32, to };
            let [mut chosen, mut portable] = [0, 1].map(|fill| vec![fill; 65_533 * to.width()]);
            cast.apply(source, &mut chosen).unwrap();
            cast.blocks(source, &mut portable, false).unwrap();
            assert!(chosen == portable, "{to:?}");
        }
    }

    #[test]
    fn only_a_finite_number_can_be_out_of_range() {
        for (to, last, first_over) in [
            (DType::Float32, 3.402_823_5e38, 3.402_823_6e38),
            (DType::BFloat16, 3.396_1e38, 3.396_2e38),
            (DType::Float16, 65_519.0, 65_520.0),
            (DType::Float8E5M2, 61_439.0, 61_440.0),
            (DType::Float8E4M3Fn, 464.0, 465.0),
            (DType::Float8E4M3Fnuz, 247.0, 248.0),
        ] {
            let cast = Cast::new(&DType::Float64, &to).unwrap();
            let outcome = |number: f64| {
                let source = [f64::NAN, f64::NEG_INFINITY, number].map(f64::to_le_bytes);
                let mut target = vec![0; 3 * cast.target_width()];
                cast.apply_in_range(source.as_flattened(), &mut target).map_err(|e| e.kind())
            };
            assert_eq!([last, -last].map(outcome), [Ok(()); 2], "{to}");
            assert_eq!([first_over, -1e300].map(outcome), [Err(ErrorKind::Unsupported); 2], "{to}");
        }
    }

    #[test]
    fn wrong_types_and_lengths_are_refused() {
        assert!(Cast::new(&DType::Int32, &DType::Float32).is_err());
        assert!(Cast::for_model(&DType::Int32, &DType::Int8).is_err());
        for stays in [DType::Int32, DType::Complex64, DType::Float8E5M2, DType::Float16] {
            assert_eq!(Cast::for_model(&stays, &DType::Float16).unwrap(), None);
        }
        let cast = Cast::new(&DType::Float32, &DType::Float16).unwrap();
        for (given, room) in [(5, 2), (4, 3), (8, 2)] {
            let error = cast.apply(&[0; 8][..given], &mut [0; 8][..room]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Misuse);
        }
    }
}
