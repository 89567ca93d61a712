//! Decides whether boxes cover a shape exactly once, in time linear in their number.
//!
//! Give each coordinate `x` of each axis a random number `h(x)` modulo a prime, and a box the
//! weight `Π (h(end) − h(start))`. Weights add up like volumes, so an exact cover weighs what the
//! whole does. Any other set of boxes differs from it by a nonzero polynomial of degree at most 64
//! in those numbers, which vanishes with a chance below 2⁻⁵⁴. The numbers are keyed afresh for each
//! check, so no input can be made to pass.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use crate::Result;
use crate::memory::reserve;

const PRIME: u64 = (1 << 61) - 1;

#[derive(Debug)]
pub(super) struct Cover {
    shape: Vec<u64>,
    /// One range for each axis of each box.
    sides: Vec<Range<u64>>,
    count: usize,
    key: RandomState,
}

/// An element that is not covered exactly once, and the boxes that hold it.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) element: Vec<u64>,
    pub(super) holders: Vec<usize>,
}

impl Cover {
    pub(super) fn new(shape: &[u64]) -> Self {
        Self { shape: shape.into(), sides: Vec::new(), count: 0, key: RandomState::new() }
    }

    /// Adds a box that lies within the shape.
    pub(super) fn add(&mut self, origin: &[u64], shape: &[u64]) -> Result<()> {
        reserve(&mut self.sides, shape.len())?;
        self.sides.extend(origin.iter().zip(shape).map(|(&start, &len)| start..start + len));
        self.count += 1;
        Ok(())
    }

    /// The first faulty element in row-major order, if there is one.
    pub(super) fn fault(&self) -> Option<Fault> {
        let mut region: Vec<_> = self.shape.iter().map(|&extent| 0..extent).collect();
        let mut holders: Vec<_> = (0..self.count).collect();
        if self.is_exact(&region, &holders) {
            return None;
        }
        // If a region is faulty then so is one of its halves.
        for axis in 0..region.len() {
            while region[axis].end - region[axis].start > 1 {
                let Range { start, end } = region[axis];
                let middle = start.midpoint(end);
                region[axis] = start..middle;
                if self.is_exact(&region, &holders) {
                    region[axis] = middle..end;
                }
                holders.retain(|&i| clip(self.sides(i), &region).all(|side| !side.is_empty()));
            }
        }
        holders.retain(|&i| clip(self.sides(i), &region).all(|side| !side.is_empty()));
        Some(Fault { element: region.iter().map(|side| side.start).collect(), holders })
    }

    /// The boxes that touch `element` along one axis: where to look for the cause of a gap.
    pub(super) fn neighbours(&self, element: &[u64]) -> impl Iterator<Item = usize> {
        let distance = |side: &Range<u64>, &x: &u64| {
            let gap = side.start.saturating_sub(x) + (x + 1).saturating_sub(side.end);
            if side.is_empty() { u64::MAX } else { gap }
        };
        (0..self.count).filter(move |&i| {
            self.sides(i).iter().zip(element).map(|(side, x)| distance(side, x).min(2)).sum::<u64>()
                == 1
        })
    }

    fn sides(&self, member: usize) -> &[Range<u64>] {
        &self.sides[member * self.shape.len()..][..self.shape.len()]
    }

    fn is_exact(&self, region: &[Range<u64>], members: &[usize]) -> bool {
        let weights = members.iter().map(|&i| self.weight(clip(self.sides(i), region)));
        weights.fold(0, |sum, weight| (sum + weight) % PRIME) == self.weight(region.iter().cloned())
    }

    fn weight(&self, sides: impl Iterator<Item = Range<u64>>) -> u64 {
        sides.enumerate().fold(1, |product, (axis, side)| {
            let h = |x: u64| self.key.hash_one((axis, x)) % PRIME;
            let factor = if side.is_empty() { 0 } else { h(side.end) + PRIME - h(side.start) };
            (u128::from(product) * u128::from(factor) % u128::from(PRIME)) as u64
        })
    }
}

fn clip(sides: &[Range<u64>], region: &[Range<u64>]) -> impl Iterator<Item = Range<u64>> {
    sides.iter().zip(region).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end))
}
