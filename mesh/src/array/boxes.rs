//! Tiles given as a list of boxes per rank. They are indexed once, and each query is a tree search.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::OnceLock;

use super::TileId;
use super::cells::cut_into_cells;
use super::index::BoxIndex;
use crate::Region;
use crate::error::{Result, error};

#[derive(Debug)]
pub(crate) struct Boxes {
    lists: BTreeMap<usize, Vec<Region>>,
    /// The tiles that are not empty.
    index: BoxIndex<TileId>,
    places: BTreeMap<TileId, usize>,
    /// Made on first use, since only a plan's source needs them.
    cells: OnceLock<Cells>,
}

#[derive(Debug)]
struct Cells {
    index: BoxIndex<()>,
    elements: u64,
}

impl Boxes {
    pub(super) fn new(
        shape: &[u64],
        boxes: impl IntoIterator<Item = (usize, Vec<Region>)>,
    ) -> Result<Self> {
        let mut lists = BTreeMap::new();
        for (rank, list) in boxes {
            for tile in &list {
                tile.check_inside(shape)?;
                if tile.spans().iter().any(|span| span.step() > 1) {
                    return Err(error!(BadStep, "rank {rank}'s box {tile} is strided"));
                }
            }
            if lists.insert(rank, list).is_some() {
                return Err(error!(Duplicate, "rank {rank} has two lists of boxes"));
            }
        }
        let tiles = lists.iter().flat_map(|(&rank, list)| {
            list.iter().enumerate().map(move |(index, tile)| (tile.clone(), TileId { rank, index }))
        });
        let index = BoxIndex::new(tiles.filter(|(tile, _)| !tile.is_empty()).collect());
        let places = index.entries().iter().map(|&(_, id)| id).zip(0..).collect();
        Ok(Self { lists, index, places, cells: OnceLock::new() })
    }

    pub(super) fn ranks(&self) -> impl Iterator<Item = usize> {
        self.lists.keys().copied()
    }

    pub(super) fn list(&self, rank: usize) -> &[Region] {
        self.lists.get(&rank).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Region> {
        self.lists.values().flatten()
    }

    pub(super) fn meeting(&self, region: &Region) -> BoxSet<'_> {
        let mut set = BoxSet { boxes: self, runs: Vec::new(), len: 0 };
        for places in self.index.places(region) {
            let first = set.len;
            set.len += places.len();
            set.runs.push((first, places));
        }
        set
    }

    pub(super) fn cells(&self, region: &Region) -> Vec<Region> {
        self.cut().index.meeting(region).map(|(cell, ())| cell.clone()).collect()
    }

    /// How many elements lie in some tile.
    pub(super) fn covered_len(&self) -> u64 {
        self.cut().elements
    }

    fn cut(&self) -> &Cells {
        self.cells.get_or_init(|| {
            let cells = cut_into_cells(self.index.entries().iter().map(|(tile, _)| tile));
            let elements = cells.iter().map(Region::len).sum();
            Cells { index: BoxIndex::new(cells.into_iter().map(|c| (c, ())).collect()), elements }
        })
    }
}

// The lists determine all else.
impl PartialEq for Boxes {
    fn eq(&self, other: &Self) -> bool {
        self.lists == other.lists
    }
}

impl Eq for Boxes {}

impl Hash for Boxes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.lists.hash(state);
    }
}

/// The tiles that meet a region, numbered in index order.
pub(crate) struct BoxSet<'a> {
    boxes: &'a Boxes,
    /// Ranges of places in the index, each after the number of its first tile.
    runs: Vec<(usize, Range<usize>)>,
    len: usize,
}

impl BoxSet<'_> {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn get(&self, number: usize) -> TileId {
        let (first, places) = &self.runs[self.runs.partition_point(|run| run.0 <= number) - 1];
        self.boxes.index.entries()[places.start + number - first].1
    }

    pub(super) fn number_of(&self, id: TileId) -> Option<usize> {
        let place = *self.boxes.places.get(&id)?;
        let (first, places) = self.runs.get(self.runs.partition_point(|run| run.1.end <= place))?;
        Some(first + place.checked_sub(places.start)?)
    }

    pub(super) fn first_of(&self, rank: usize) -> Option<usize> {
        // Either list can be long, so walk the shorter.
        let tiles = self.boxes.list(rank).len();
        if tiles < self.len {
            (0..tiles).filter_map(|index| self.number_of(TileId { rank, index })).min()
        } else {
            (0..self.len).find(|&number| self.get(number).rank == rank)
        }
    }
}
