//! The questions that the planner asks of either kind of layout, all in array coordinates.
//!
//! A *cell* is a box whose elements all lie in the same tiles. Cells never overlap, so a plan that
//! moves each cell's share once moves each element once.

use std::ops::Range;

use super::boxes::{BoxSet, Boxes};
use super::grid::{Grid, GridSet};
use crate::Region;

/// A tile, by its rank and its place in that rank's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TileId {
    pub(crate) rank: usize,
    pub(crate) index: usize,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tiling {
    Grid(Grid),
    Boxes(Boxes),
}

impl Tiling {
    pub(crate) fn ranks(&self) -> Box<dyn Iterator<Item = usize> + '_> {
        match self {
            Self::Grid(grid) => Box::new(grid.mesh().ranks()),
            Self::Boxes(boxes) => Box::new(boxes.ranks()),
        }
    }

    pub(crate) fn tiles(&self, rank: usize) -> impl Iterator<Item = (TileId, Region)> {
        let count = match self {
            Self::Grid(grid) => usize::from(grid.mesh().contains(rank)),
            Self::Boxes(boxes) => boxes.list(rank).len(),
        };
        (0..count).map(move |index| TileId { rank, index }).map(|id| (id, self.tile(id)))
    }

    /// The box of a tile that exists.
    pub(crate) fn tile(&self, id: TileId) -> Region {
        match self {
            Self::Grid(grid) => grid.tile(id.rank),
            Self::Boxes(boxes) => boxes.list(id.rank)[id.index].clone(),
        }
    }

    /// The tiles that meet a non-empty `region`, and perhaps some that its steps pass over.
    pub(crate) fn meeting(&self, region: &Region) -> TileSet<'_> {
        match self {
            Self::Grid(grid) => TileSet::Grid(grid.meeting(region)),
            Self::Boxes(boxes) => TileSet::Boxes(boxes.meeting(region)),
        }
    }

    /// A `region` that is empty or not within `shape` meets none.
    pub(super) fn tiles_meeting(&self, shape: &[u64], region: &Region) -> Meeting<'_> {
        let is_sound = !region.is_empty() && region.check_inside(shape).is_ok();
        let set = is_sound.then(|| self.meeting(region));
        Meeting { tiling: self, numbers: 0..set.as_ref().map_or(0, TileSet::len), set }
    }

    /// The cells that meet `region`, and perhaps some that its steps pass over.
    pub(crate) fn cells(&self, region: &Region) -> Vec<Region> {
        match self {
            _ if region.is_empty() => Vec::new(),
            Self::Grid(grid) => grid.meeting(region).distinct_tiles().collect(),
            Self::Boxes(boxes) => boxes.cells(region),
        }
    }

    /// Whether every one of the array's `len` elements is in some tile.
    pub(crate) fn covers(&self, len: u64) -> bool {
        match self {
            Self::Grid(_) => true,
            Self::Boxes(boxes) => boxes.covered_len() == len,
        }
    }

    pub(crate) fn is_even(&self) -> bool {
        match self {
            Self::Grid(grid) => grid.is_even(),
            Self::Boxes(boxes) => {
                let mut shapes = boxes.all().map(Region::shape);
                shapes.next().is_none_or(|first| shapes.all(|shape| shape == first))
            }
        }
    }

    /// Whether `axis`, of length `extent`, is divided between tiles.
    pub(crate) fn splits(&self, axis: usize, extent: u64) -> bool {
        match self {
            Self::Grid(grid) => grid.splits(axis),
            Self::Boxes(boxes) => {
                boxes.all().any(|tile| !tile.is_empty() && tile.spans()[axis].len() < extent)
            }
        }
    }
}

/// The ranks and boxes of a [`TileSet`].
pub(super) struct Meeting<'a> {
    tiling: &'a Tiling,
    set: Option<TileSet<'a>>,
    numbers: Range<usize>,
}

impl Iterator for Meeting<'_> {
    type Item = (usize, Region);

    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let id = self.set.as_ref()?.get(self.numbers.nth(skipped)?);
        Some((id.rank, self.tiling.tile(id)))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.numbers.size_hint()
    }
}

impl ExactSizeIterator for Meeting<'_> {}

/// Tiles numbered from 0, in an order on which all ranks agree. Nothing here visits every member.
pub(crate) enum TileSet<'a> {
    Grid(GridSet<'a>),
    Boxes(BoxSet<'a>),
}

impl TileSet<'_> {
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Grid(set) => set.len(),
            Self::Boxes(set) => set.len(),
        }
    }

    /// The tile with the given number, which is below `len`.
    pub(crate) fn get(&self, number: usize) -> TileId {
        match self {
            Self::Grid(set) => TileId { rank: set.get(number), index: 0 },
            Self::Boxes(set) => set.get(number),
        }
    }

    pub(crate) fn number_of(&self, id: TileId) -> Option<usize> {
        match self {
            Self::Grid(set) => set.number_of(id.rank),
            Self::Boxes(set) => set.number_of(id),
        }
    }

    /// The lowest number among `rank`'s tiles.
    pub(crate) fn first_of(&self, rank: usize) -> Option<usize> {
        match self {
            Self::Grid(set) => set.number_of(rank),
            Self::Boxes(set) => set.first_of(rank),
        }
    }
}
