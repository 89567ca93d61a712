//! The range, mean and deviation of a stream of numbers, in one pass and at the speed of memory.
//!
//! A chunk is summed about its first number and then merged into the total, so a large mean does
//! not drown a small deviation.

/// What is known of some finite numbers, of which there is at least one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Moments {
    /// How many there are.
    pub count: u64,
    /// How many are zero.
    pub zeros: u64,
    /// The lowest.
    pub min: f64,
    /// The highest.
    pub max: f64,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation, which divides by `count`.
    pub std: f64,
}

impl Moments {
    /// Of little-endian numbers; `None` if there are none, or if one is not finite.
    pub(super) fn of(numbers: &[[u8; 8]]) -> Option<Self> {
        let found = sum_up(numbers)?;
        let largest = found.max.max(-found.min);
        if largest == 0.0 || (1e-100..1e100).contains(&largest) {
            return found.mean.is_finite().then_some(found);
        }
        if numbers.iter().any(|&number| !f64::from_le_bytes(number).is_finite()) {
            return None;
        }
        // The squares left the range of `f64`. Dividing by a power of two changes no digit.
        let scale = 2f64.powi(if largest > 1.0 { 700 } else { -700 });
        let scaled =
            numbers.iter().map(|&number| (f64::from_le_bytes(number) / scale).to_le_bytes());
        let Self { mean, std, .. } = sum_up(&scaled.collect::<Vec<_>>())?;
        Some(Self { mean: mean * scale, std: std * scale, ..found })
    }

    /// Of both sets together.
    pub(super) fn merge(self, other: Self) -> Self {
        let count = self.count + other.count;
        let [ours, theirs] = [self.count, other.count].map(|part| part as f64 / count as f64);
        // Each mean is weighted before they are subtracted, since the difference could overflow.
        let apart = |weight: f64| weight * other.mean - weight * self.mean;
        let within = (ours.sqrt() * self.std).hypot(theirs.sqrt() * other.std);
        Self {
            count,
            zeros: self.zeros + other.zeros,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
            mean: self.mean + apart(theirs / 2.0) + apart(theirs / 2.0),
            std: within.hypot(apart((ours * theirs).sqrt())),
        }
    }
}

#[cfg_attr(target_arch = "x86_64", expect(unsafe_code, reason = "choosing wider vectors"))]
fn sum_up(numbers: &[[u8; 8]]) -> Option<Moments> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(numbers: &[[u8; 8]]) -> Option<Moments> {
            sum_in_lanes(numbers)
        }
        // SAFETY: the feature was just found.
        return unsafe { wide(numbers) };
    }
    sum_in_lanes(numbers)
}

/// Floats may not be added in another order than written, so the lanes are spelled out.
#[inline(always)]
fn sum_in_lanes(numbers: &[[u8; 8]]) -> Option<Moments> {
    const LANES: usize = 8;
    let first = f64::from_le_bytes(*numbers.first()?);
    let (rows, rest) = numbers.as_chunks::<LANES>();
    // The first number adds nothing to a sum about itself, so it can fill the last row.
    let mut last = [numbers[0]; LANES];
    last[..rest.len()].copy_from_slice(rest);

    let ([mut min, mut max], [mut sum, mut squares]) = ([[first; LANES]; 2], [[0.0; LANES]; 2]);
    for rows in [rows, &[last]] {
        for row in rows {
            for lane in 0..LANES {
                let number = f64::from_le_bytes(row[lane]);
                min[lane] = if min[lane] < number { min[lane] } else { number };
                max[lane] = if max[lane] > number { max[lane] } else { number };
                sum[lane] += number - first;
                squares[lane] += (number - first) * (number - first);
            }
        }
    }
    // Keeps the lanes' reductions from being woven into the loop, which would undo its vectors.
    let [min, max, sum, squares] = std::hint::black_box([min, max, sum, squares]);
    let count = numbers.len() as f64;
    let [shift, square] = [sum, squares].map(|lanes| lanes.iter().sum::<f64>() / count);
    Some(Moments {
        count: numbers.len() as u64,
        zeros: numbers.iter().filter(|&&number| f64::from_le_bytes(number) == 0.0).count() as u64,
        min: min.into_iter().fold(first, f64::min),
        max: max.into_iter().fold(first, f64::max),
        mean: first + shift,
        std: (square - shift * shift).max(0.0).sqrt(),
    })
}
