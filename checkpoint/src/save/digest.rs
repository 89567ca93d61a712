//! Compares replicas with one number for each item, however many ranks hold it.
//!
//! The holders of a cell stand in a ring. Each hashes its checksum twice, with its own place and
//! with the next one's. If all checksums are equal, every hash comes up twice, and their XOR is 0.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::mix::mix;

/// What some ranks' replicas come to.
#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub struct Digest {
    /// By item.
    sums: BTreeMap<usize, u64>,
    /// The cell, rank and checksum of each replica of the suspect, once that is known.
    witnesses: Vec<(usize, usize, u64)>,
}

impl Digest {
    /// Adds the digest of `other` ranks.
    #[must_use]
    pub fn merge(mut self, other: Self) -> Self {
        other.sums.into_iter().for_each(|(item, sum)| *self.sums.entry(item).or_default() ^= sum);
        self.witnesses.extend(other.witnesses);
        self
    }

    /// Whether all replicas are equal, given that this is the digest of all ranks.
    pub fn agrees(&self) -> bool {
        self.suspect().is_none()
    }

    /// The first item whose replicas differ.
    pub(super) fn suspect(&self) -> Option<usize> {
        self.sums.iter().find(|&(_, &sum)| sum != 0).map(|(&item, _)| item)
    }

    /// Adds the checksum of the holder of `cell` that has this `place` among `count`.
    pub(super) fn add(&mut self, item: usize, cell: usize, [place, count]: [usize; 2], sum: u64) {
        let hash = |place: usize| mix(mix((cell as u64) << 32 | place as u64) ^ sum);
        *self.sums.entry(item).or_default() ^= hash(place) ^ hash((place + 1) % count);
    }

    pub(super) fn testify(&mut self, cell: usize, rank: usize, checksum: u64) {
        self.witnesses.push((cell, rank, checksum));
    }

    /// A cell whose replicas differ, a rank that holds it, and the lowest rank that does.
    pub(super) fn dissent(&self) -> Option<(usize, usize, usize)> {
        let mut witnesses = self.witnesses.clone();
        witnesses.sort_unstable();
        witnesses.chunk_by(|a, b| a.0 == b.0).find_map(|holders| {
            let (cell, lowest, expected) = holders[0];
            holders.iter().find(|holder| holder.2 != expected).map(|odd| (cell, odd.1, lowest))
        })
    }
}
