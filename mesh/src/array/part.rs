//! Elements of one tile, located both in the whole array and in the tile's own buffer.

use std::ops::Range;

use super::TileId;
use crate::Region;
use crate::region::Runs;

/// Some elements of one rank's tile: its part of a view, or one end of a transfer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub(crate) id: TileId,
    pub(crate) tile_shape: Vec<u64>,
    pub(crate) global: Region,
    pub(crate) local: Region,
}

impl Part {
    /// The elements `global` of `tile`, both in array coordinates.
    pub(crate) fn new(id: TileId, tile: &Region, global: Region) -> Self {
        Self { id, tile_shape: tile.shape(), local: global.relative_to(tile), global }
    }

    /// The rank that holds the tile.
    pub fn rank(&self) -> usize {
        self.id.rank
    }

    /// Which of the rank's tiles: its place in the rank's list of boxes, or 0 under placements.
    pub fn tile(&self) -> usize {
        self.id.index
    }

    /// The shape of the whole tile, with its ghost cells in a halo plan.
    pub fn tile_shape(&self) -> &[u64] {
        &self.tile_shape
    }

    /// The elements in the coordinates of the whole array.
    pub fn global(&self) -> &Region {
        &self.global
    }

    /// The elements in the coordinates of the tile.
    pub fn local(&self) -> &Region {
        &self.local
    }

    /// Where the elements lie in a row-major tile: ranges of flat element indices, in row-major
    /// order. The two ends of a transfer list the same elements in the same order.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        Runs::new(&self.local, &self.tile_shape)
    }

    /// Whether the elements lie side by side in a row-major tile.
    pub fn is_contiguous(&self) -> bool {
        self.runs().nth(1).is_none()
    }
}
