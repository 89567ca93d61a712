//! One array axis, cut by each mesh dimension that shards it in turn.
//!
//! Nested cuts leave empty chunks anywhere, not only at the end: 5 over 2x4 is 1, 1, 1, 0, 1, 1, 0,
//! 0. The others are numbered from 0 by their *ordinal*, and each look-up takes one step per cut.

use std::collections::BTreeMap;
use std::ops::Range;

/// The indices that chunk `index` gets when `len` are cut into `parts`.
pub(crate) fn chunk(len: u64, parts: u64, index: u64) -> Range<u64> {
    let width = len.div_ceil(parts);
    let edge = |index: u64| index.saturating_mul(width).min(len);
    edge(index)..edge(index + 1)
}

/// A mesh dimension, as a digit of the row-major position in the mesh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Digit {
    pub(super) extent: usize,
    pub(super) stride: usize,
}

impl Digit {
    pub(super) fn of(self, position: usize) -> usize {
        position / self.stride % self.extent
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Cuts {
    len: u64,
    levels: Vec<Digit>,
    /// How many non-empty chunks the cuts from a level on make of a length. Each level meets at
    /// most one more length than the one before.
    counts: BTreeMap<(usize, u64), u64>,
}

impl Cuts {
    pub(super) fn new(len: u64, levels: Vec<Digit>) -> Self {
        let mut cuts = Self { len, levels, counts: BTreeMap::new() };
        cuts.tally(0, len);
        cuts
    }

    fn tally(&mut self, level: usize, len: u64) -> u64 {
        if len == 0 || level == self.levels.len() {
            return len.min(1);
        }
        if let Some(&count) = self.counts.get(&(level, len)) {
            return count;
        }
        let width = len.div_ceil(self.levels[level].extent as u64);
        let count = len / width * self.tally(level + 1, width) + self.tally(level + 1, len % width);
        self.counts.insert((level, len), count);
        count
    }

    /// The width of a full chunk when `level` cuts `len`, and how many ordinals each one takes.
    fn full_chunk(&self, level: usize, len: u64) -> (u64, u64) {
        let width = len.div_ceil(self.levels[level].extent as u64);
        let last = level + 1 == self.levels.len();
        (width, if last { 1 } else { self.counts[&(level + 1, width)] })
    }

    pub(super) fn is_cut(&self) -> bool {
        !self.levels.is_empty()
    }

    pub(super) fn is_even(&self) -> bool {
        self.len.is_multiple_of(self.levels.iter().map(|level| level.extent as u64).product())
    }

    /// The length of the longest chunk.
    pub(super) fn widest(&self) -> u64 {
        self.levels.iter().fold(self.len, |len, level| len.div_ceil(level.extent as u64))
    }

    /// The indices held at a mesh `position`.
    pub(super) fn range(&self, position: usize) -> Range<u64> {
        self.levels.iter().fold(0..self.len, |Range { start, end }, level| {
            let part = chunk(end - start, level.extent as u64, level.of(position) as u64);
            start + part.start..start + part.end
        })
    }

    /// The ordinal of the chunk that holds `index`.
    pub(super) fn ordinal(&self, mut index: u64) -> u64 {
        let (mut len, mut ordinal) = (self.len, 0);
        for level in 0..self.levels.len() {
            let (width, ordinals) = self.full_chunk(level, len);
            let coord = index / width;
            ordinal += coord * ordinals;
            index %= width;
            len = width.min(len - coord * width);
        }
        ordinal
    }

    /// What the chunk with this `ordinal` adds to a mesh position.
    pub(super) fn position(&self, mut ordinal: u64) -> usize {
        let (mut len, mut position) = (self.len, 0);
        for (level, digit) in self.levels.iter().enumerate() {
            let (width, ordinals) = self.full_chunk(level, len);
            // A short last chunk can have more ordinals than a full one: 4 over 4 has 4, 5 has 3.
            let coord = (ordinal / ordinals).min((len - 1) / width);
            ordinal -= coord * ordinals;
            position += coord as usize * digit.stride;
            len = width.min(len - coord * width);
        }
        position
    }
}
