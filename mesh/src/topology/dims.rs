//! Chooses the most balanced grid for a number of ranks, by an exact search over its divisors.

use crate::error::{Result, error};

/// Fills the zeros of `dims`, in non-increasing order, so that the product of all is `nodes`.
///
/// The filled entries have the least difference between largest and smallest; of equals, the
/// lexicographically smallest wins. So 72 gives 9 x 8, where `MPI_Dims_create` may give 12 x 6.
/// `nodes` is from 1 to 2^31 - 1, as in MPI.
pub fn dims_create(nodes: i64, dims: &[i64]) -> Result<Vec<usize>> {
    if !(1..=i32::MAX.into()).contains(&nodes) {
        return Err(error!(OutOfRange, "a grid has 1 to {} nodes, not {nodes}", i32::MAX));
    }
    if dims.iter().any(|&dim| dim < 0) {
        return Err(error!(OutOfRange, "grid {dims:?} has a negative extent"));
    }
    let free = dims.iter().filter(|&&dim| dim == 0).count();
    let mut fixed = dims.iter().filter(|&&dim| dim > 0);
    let rest = fixed.try_fold(nodes, |rest, dim| (rest % dim == 0).then_some(rest / dim));
    let Some(rest) = rest.filter(|&rest| free > 0 || rest == 1) else {
        return Err(error!(Mismatch, "no grid {dims:?} has {nodes} nodes"));
    };
    let mut factors = balanced_factors(rest as u64, free).into_iter();
    let fill = |&dim: &i64| if dim > 0 { dim as u64 } else { factors.next().unwrap_or(1) };
    Ok(dims.iter().map(fill).map(|dim| dim as usize).collect())
}

/// The factors above 1 of the best way to write `n` as `count` factors.
fn balanced_factors(n: u64, count: usize) -> Vec<u64> {
    let small = (1..=n.isqrt()).filter(|&d| n.is_multiple_of(d));
    let mut divisors: Vec<_> = small.flat_map(|d| [d, n / d]).filter(|&d| d > 1).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut primes: Vec<u64> = Vec::new();
    for &divisor in &divisors {
        if primes.iter().all(|&prime| !divisor.is_multiple_of(prime)) {
            primes.push(divisor);
        }
    }
    let mut search = Search { divisors, primes, chosen: Vec::new(), best: (u64::MAX, Vec::new()) };
    // A number below 2^31 has fewer than 31 prime factors, so further factors are always 1.
    search.extend(n, count.min(31) as u32);
    search.best.1
}

/// Visits non-increasing factorisations in lexicographic order, so the first of equals is kept.
struct Search {
    divisors: Vec<u64>,
    primes: Vec<u64>,
    chosen: Vec<u64>,
    /// The least spread so far, and its factors.
    best: (u64, Vec<u64>),
}

impl Search {
    /// Tries each way to write `rest` as `count` more factors.
    fn extend(&mut self, rest: u64, count: u32) {
        let (largest, last) = (self.chosen.first().copied(), self.chosen.last().copied());
        let Some(&prime) = self.primes.iter().rfind(|&&prime| rest.is_multiple_of(prime)) else {
            let smallest = last.filter(|_| count == 0).unwrap_or(1);
            let spread = largest.unwrap_or(1) - smallest;
            if spread < self.best.0 {
                self.best = (spread, self.chosen.clone());
            }
            return;
        };
        for index in self.divisors.partition_point(|&d| d < prime)..self.divisors.len() {
            let factor = self.divisors[index];
            if factor > last.unwrap_or(rest) {
                break;
            }
            // It is the largest of those left, so it is at least their geometric mean.
            if !rest.is_multiple_of(factor) || factor.saturating_pow(count) < rest {
                continue;
            }
            // To do better, every later factor must reach this floor.
            let floor = (largest.unwrap_or(factor) + 1).saturating_sub(self.best.0);
            if floor.saturating_pow(count - 1) > rest / factor {
                break;
            }
            self.chosen.push(factor);
            self.extend(rest / factor, count - 1);
            self.chosen.pop();
        }
    }
}
