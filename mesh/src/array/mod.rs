//! Distributed arrays: which rank holds which elements.
//!
//! A *tile* is a box that one rank stores in one buffer. Tiles come from placements on a mesh
//! (`grid`) or from explicit lists (`boxes`). The planner sees no difference: both can number the
//! tiles that meet a region ([`TileSet`]) without visiting them.

mod boxes;
mod cells;
mod cuts;
mod grid;
mod index;
mod part;
mod placement;
mod tiling;

use std::sync::Arc;

pub(crate) use self::cuts::chunk;
pub use self::part::Part;
pub use self::placement::Placement;
pub(crate) use self::tiling::{TileId, TileSet, Tiling};
use crate::error::{Result, error};
use crate::{MeshShape, Region, Span};

/// The layout of an array over ranks, or of a strided view of one. It holds no elements, and is
/// cheap to clone.
///
/// Arrays built from the same arguments are equal and hash alike, so ranks can compare theirs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DistArray {
    array_shape: Vec<u64>,
    view: Region,
    tiling: Arc<Tiling>,
}

impl DistArray {
    /// An array with one placement per mesh dimension. Dimensions apply from left to right, each
    /// cutting what the earlier ones left, as in PyTorch's DTensor. Every rank has one tile.
    pub fn new(shape: &[u64], mesh: &MeshShape, placements: &[Placement]) -> Result<Self> {
        Self::tiled(shape, Tiling::Grid(grid::Grid::new(shape, mesh, placements)?))
    }

    /// An array whose tiles are the given solid boxes, listed per rank in any order of ranks.
    ///
    /// Lists and boxes may be empty. Boxes may repeat or overlap, and need not cover the array.
    pub fn from_boxes(
        shape: &[u64],
        boxes: impl IntoIterator<Item = (usize, Vec<Region>)>,
    ) -> Result<Self> {
        Self::tiled(shape, Tiling::Boxes(boxes::Boxes::new(shape, boxes)?))
    }

    fn tiled(shape: &[u64], tiling: Tiling) -> Result<Self> {
        Ok(Self { array_shape: shape.to_vec(), view: Region::whole(shape)?, tiling: tiling.into() })
    }

    /// A view of this array or view, over the same tiles. See [`Region::slice`].
    pub fn slice(&self, spans: &[Span]) -> Result<Self> {
        Ok(Self { view: self.view.slice(spans)?, ..self.clone() })
    }

    /// The shape of the view.
    pub fn shape(&self) -> Vec<u64> {
        self.view.shape()
    }

    /// The shape of the whole array, whatever the view.
    pub fn array_shape(&self) -> &[u64] {
        &self.array_shape
    }

    /// The elements of the whole array that the view shows.
    pub fn view(&self) -> &Region {
        &self.view
    }

    /// The mesh and placements that the array was made with, or `None` if it was made from boxes.
    pub fn placements(&self) -> Option<(&MeshShape, &[Placement])> {
        match &*self.tiling {
            Tiling::Grid(grid) => Some((grid.mesh(), grid.placements())),
            Tiling::Boxes(_) => None,
        }
    }

    /// The ranks of the mesh by position, or those given a list of boxes in increasing order.
    pub fn ranks(&self) -> impl Iterator<Item = usize> {
        self.tiling.ranks()
    }

    /// The boxes of the whole array that `rank` stores, whatever the view. A rank that is not a
    /// member has none.
    pub fn tiles(&self, rank: usize) -> Vec<Region> {
        self.tiling.tiles(rank).map(|(_, tile)| tile).collect()
    }

    /// The tiles that meet a solid `region` of the whole array, each with its rank. Counting them
    /// and skipping to one visit no others.
    pub fn tiles_meeting(
        &self,
        region: &Region,
    ) -> impl ExactSizeIterator<Item = (usize, Region)> + use<'_> {
        self.tiling.tiles_meeting(&self.array_shape, region)
    }

    /// The part of the view in each of `rank`'s tiles, empty parts included.
    pub fn parts(&self, rank: usize) -> Vec<Part> {
        let part = |(id, tile)| Part::new(id, &tile, self.view.clip(&tile));
        self.tiling.tiles(rank).map(part).collect()
    }

    /// The rank that holds the element at `index` in the view; of several, the first replica.
    pub fn owner(&self, index: &[u64]) -> Result<usize> {
        let element = Region::new(index, &vec![1; index.len()])?;
        element.check_inside(&self.shape())?;
        let holders = self.tiling.meeting(&self.view.at(&element));
        if holders.len() == 0 {
            return Err(error!(Uncovered, "no rank holds element {index:?}"));
        }
        Ok(holders.get(0).rank)
    }

    /// Whether all tiles have the same shape.
    pub fn is_even(&self) -> bool {
        self.tiling.is_even()
    }

    /// Whether reducing over `axes` takes communication, since one of them is split between ranks.
    /// No axes means all.
    pub fn need_reduce(&self, axes: &[usize]) -> Result<bool> {
        let ndim = self.array_shape.len();
        axes.iter().try_for_each(|&axis| check_axis(axis, ndim))?;
        let reduced = |axis: &usize| axes.is_empty() || axes.contains(axis);
        Ok((0..ndim).filter(reduced).any(|axis| self.tiling.splits(axis, self.array_shape[axis])))
    }

    pub(crate) fn tiling(&self) -> &Tiling {
        &self.tiling
    }
}

fn check_axis(axis: usize, ndim: usize) -> Result<()> {
    if axis >= ndim {
        return Err(error!(OutOfRange, "axis {axis} is out of range for an array of {ndim} axes"));
    }
    Ok(())
}
