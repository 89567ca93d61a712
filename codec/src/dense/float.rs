//! Converts between `f64` and the codes of every narrower float type, as ml_dtypes does.

use crate::DType;

/// The fields of a float type's code, and which codes are not ordinary numbers.
#[derive(Clone, Copy)]
pub(super) struct Format {
    exponent_bits: u32,
    mantissa_bits: u32,
    bias: i32,
    family: Family,
}

#[derive(Clone, Copy, PartialEq)]
enum Family {
    /// The top exponent holds the infinities and NaNs.
    Ieee,
    /// The top code of each sign is NaN.
    TopIsNan,
    /// The code of negative zero is NaN.
    UnsignedZero,
    /// Every code is a number, and overflow saturates.
    Finite,
    /// Powers of two, with no sign and no zero. The top code is NaN.
    Exponent,
}

impl Format {
    /// The format of a float type of at most 16 bits.
    pub(super) fn of(dtype: &DType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, family) = match dtype {
            DType::Float16 => (5, 10, 15, Family::Ieee),
            DType::BFloat16 => (8, 7, 127, Family::Ieee),
            DType::Float8E4M3Fn => (4, 3, 7, Family::TopIsNan),
            DType::Float8E4M3Fnuz => (4, 3, 8, Family::UnsignedZero),
            DType::Float8E5M2 => (5, 2, 15, Family::Ieee),
            DType::Float8E5M2Fnuz => (5, 2, 16, Family::UnsignedZero),
            DType::Float8E8M0Fnu => (8, 0, 127, Family::Exponent),
            DType::Float6E2M3Fn => (2, 3, 1, Family::Finite),
            DType::Float6E3M2Fn => (3, 2, 3, Family::Finite),
            DType::Float4E2M1Fn => (2, 1, 1, Family::Finite),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, family })
    }

    #[inline]
    pub(super) fn decode(self, code: u64) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let (exponent, implicit) = ((magnitude >> self.mantissa_bits) as i32, self.implicit_bit());
        let number = match self.family {
            Family::Ieee if magnitude == self.largest() + 1 => f64::INFINITY,
            Family::UnsignedZero if code == self.sign_bit() => return f64::NAN,
            _ if magnitude > self.largest() => return f64::NAN,
            Family::Exponent => power_of_two(exponent - self.bias),
            _ => {
                let significand =
                    magnitude & (implicit - 1) | if exponent > 0 { implicit } else { 0 };
                let scale = exponent.max(1) - self.bias - self.mantissa_bits as i32;
                significand as f64 * power_of_two(scale)
            }
        };
        f64::from_bits(number.to_bits() | u64::from(code != magnitude) << 63)
    }

    /// The nearest code; a tie goes to the even significand.
    #[inline]
    pub(super) fn encode(self, number: f64) -> u64 {
        if number.is_nan() {
            return self.nan();
        }
        let lowest = i32::from(self.family != Family::Exponent) - self.bias;
        let exponent = ((number.abs().to_bits() >> 52) as i32 - 1023).clamp(lowest, 512);
        let scaled = number.abs() * power_of_two(self.mantissa_bits as i32 - exponent);
        // The implicit bit adds one to the exponent field, and rounding up may add another.
        let field = i64::from(exponent + self.bias - 1) << self.mantissa_bits;
        let magnitude = field.saturating_add(nearest_integer(scaled)).max(0) as u64;
        let sign = self.sign_bit() * (number.to_bits() >> 63);
        match self.family {
            Family::Ieee => sign | magnitude.min(self.largest() + 1),
            Family::TopIsNan => sign | magnitude.min(self.nan()),
            Family::Finite => sign | magnitude.min(self.largest()),
            Family::UnsignedZero | Family::Exponent if magnitude > self.largest() => self.nan(),
            Family::UnsignedZero if magnitude == 0 => 0,
            Family::UnsignedZero => sign | magnitude,
            Family::Exponent => magnitude,
        }
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn implicit_bit(self) -> u64 {
        1 << self.mantissa_bits
    }

    /// The code of the largest finite number.
    fn largest(self) -> u64 {
        match self.family {
            Family::Ieee => self.sign_bit() - self.implicit_bit() - 1,
            Family::TopIsNan | Family::Exponent => self.sign_bit() - 2,
            Family::UnsignedZero | Family::Finite => self.sign_bit() - 1,
        }
    }

    /// The positive quiet NaN, in the families that have one.
    fn nan(self) -> u64 {
        self.largest() + 1 + if self.family == Family::Ieee { self.implicit_bit() / 2 } else { 0 }
    }
}

/// Rounds a number that is not negative, ties to even; the result is only some large integer from
/// 2⁵² up. Baseline x86-64 has no instruction for `round_ties_even`, but rounds a sum this way.
#[inline]
fn nearest_integer(number: f64) -> i64 {
    let last_place_is_one = power_of_two(52);
    ((number + last_place_is_one).to_bits() - last_place_is_one.to_bits()).cast_signed()
}

/// `2^exponent`, within the normal range of `f64`.
#[inline]
pub(super) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
