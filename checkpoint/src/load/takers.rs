//! Who wants what of one tensor, searched by region without a visit to every rank.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorwire_codec::Result;
use tensorwire_mesh::{DistArray, Region};

use crate::error::{broken, of_mesh};
use crate::layout::{Layout, Pattern};
use crate::seating::{Seat, Seating};

/// A cell that some ranks want: the number of its tiling, and its own number in that.
pub(super) type CellId = (usize, usize);

#[derive(Clone)]
pub(super) struct Taker {
    pub(super) id: CellId,
    pub(super) region: Region,
}

/// A tiling for each grid whose every cell is wanted, and then one that lists all other cells.
pub(super) struct Takers<'a> {
    /// The cells are their ranks.
    tilings: Vec<DistArray>,
    grids: Vec<(&'a Pattern, &'a Seating)>,
    listed: Vec<&'a [Seat]>,
    numbers: BTreeMap<(&'a Pattern, usize), usize>,
}

impl<'a> Takers<'a> {
    pub(super) fn new(
        shape: &[u64],
        layout: &'a Layout,
        seatings: &'a [Arc<Seating>],
    ) -> Result<Self> {
        let (tilings, grids, listed, numbers) = Default::default();
        let (mut takers, mut regions) = (Self { tilings, grids, listed, numbers }, Vec::new());
        for (pattern, &number) in &layout.0 {
            let seating = seatings.get(number).ok_or_else(broken)?;
            if let Pattern::Grid(cuts) = pattern
                && seating.fills(cuts, shape.len())
            {
                takers.tilings.push(cuts.array(shape)?);
                takers.grids.push((pattern, seating));
                continue;
            }
            for (region, holders) in pattern.cells(shape, seating)? {
                takers.numbers.insert((pattern, holders[0].cell as usize), regions.len());
                takers.listed.push(holders);
                regions.push(vec![region]);
            }
        }
        if !regions.is_empty() {
            let listed = DistArray::from_boxes(shape, regions.into_iter().enumerate());
            takers.tilings.push(listed.map_err(of_mesh)?);
        }
        Ok(takers)
    }

    /// Finds a cell that `rank` has declared.
    pub(super) fn find(&self, pattern: &Pattern, cell: usize, rank: usize) -> Result<CellId> {
        let grid = self.grids.iter().position(|&(known, _)| known == pattern);
        let listed = || Some((self.grids.len(), *self.numbers.get(&(pattern, cell))?));
        let is_seated =
            |&id: &_| self.holders(id).binary_search_by_key(&rank, |s| s.rank()).is_ok();
        grid.map(|grid| (grid, cell)).or_else(listed).filter(is_seated).ok_or_else(broken)
    }

    /// The ranks that want a cell, which are not none.
    pub(super) fn holders(&self, (tiling, cell): CellId) -> &'a [Seat] {
        self.grids.get(tiling).map_or_else(|| self.listed[cell], |grid| grid.1.holders(cell))
    }

    pub(super) fn count(&self, region: &Region) -> usize {
        self.tilings.iter().map(|tiling| tiling.tiles_meeting(region).len()).sum()
    }

    /// The cells that meet `region`, in order of their ids.
    pub(super) fn meeting(&self, region: &Region) -> Vec<Taker> {
        let mut found = Vec::new();
        for (tiling, array) in self.tilings.iter().enumerate() {
            let cells = array.tiles_meeting(region);
            found.extend(cells.map(|(cell, region)| Taker { id: (tiling, cell), region }));
        }
        found.sort_unstable_by_key(|taker| taker.id);
        found
    }

    /// One of the cells that meet `region`, by a number below their [`count`](Self::count).
    pub(super) fn nth(&self, region: &Region, mut number: usize) -> Option<Taker> {
        self.tilings.iter().enumerate().find_map(|(tiling, array)| {
            let mut cells = array.tiles_meeting(region);
            let (len, found) = (cells.len(), cells.nth(number));
            number = number.saturating_sub(len);
            found.map(|(cell, region)| Taker { id: (tiling, cell), region })
        })
    }
}
