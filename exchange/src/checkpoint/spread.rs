//! Decides which replica stores what, so that the ranks' files come out about equally long.

use tensorwire_mesh::Region;

use super::geometry;
use super::stub::{Spot, StoredBox};

/// A replicated box is cut only into slabs of at least this size.
const MIN_SLAB_BYTES: u64 = 4 << 20;

/// The bytes and items that each rank has been given so far.
#[derive(Debug)]
pub(super) struct Spread(Vec<(u64, usize)>);

impl Spread {
    pub(super) fn new(ranks: usize) -> Self {
        Self(vec![(0, 0); ranks])
    }

    /// Gives `rank` its next item.
    pub(super) fn give(&mut self, rank: usize, bytes: u64) -> Spot {
        let (load, items) = &mut self.0[rank];
        (*load, *items) = (load.saturating_add(bytes), *items + 1);
        Spot { rank, position: *items }
    }

    /// The one of `holders`, who are not none, that has least.
    pub(super) fn lightest(&self, holders: impl IntoIterator<Item = usize>) -> usize {
        holders.into_iter().min_by_key(|&rank| self.0[rank]).unwrap_or(0)
    }

    /// Shares out a box among those of its `holders` that have least.
    pub(super) fn share(
        &mut self,
        region: &Region,
        element_bytes: usize,
        mut holders: Vec<usize>,
    ) -> Vec<StoredBox> {
        let bytes = |region: &Region| region.len() * element_bytes as u64;
        let count = (bytes(region) / MIN_SLAB_BYTES).clamp(1, holders.len() as u64);
        holders.sort_by_key(|&rank| self.0[rank]);
        let slabs = geometry::slabs(region, count).into_iter().zip(holders);
        slabs
            .map(|(region, rank)| StoredBox { spot: self.give(rank, bytes(&region)), region })
            .collect()
    }
}
