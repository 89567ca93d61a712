//! Plans `destination = source` between two distributed arrays, or views, of one shape.
//!
//! A transfer is the overlap of one source cell with one destination tile, taken in view
//! coordinates. A receiver finds it from its tile and a sender from its cell; both then ask the same
//! [`Deal`] which replica sends, so they agree without talking.

mod deal;
mod halo;
mod transfer;

use std::collections::BTreeSet;

use self::deal::Deal;
pub use self::halo::Halo;
pub use self::transfer::{Transfer, Transfers};
use crate::array::{TileId, Tiling};
use crate::error::{Result, error};
use crate::{DistArray, Part, Region};

/// How to fill one distributed array from another. Both count ranks in the same job, and their ranks
/// may be the same, overlap or be disjoint.
///
/// Each element of each destination tile is delivered exactly once. What a rank already holds is
/// copied locally, and replicas take turns to send the rest. A plan stores no transfers: each rank
/// works out its own, in time proportional to their number.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    source: DistArray,
    destination: DistArray,
    rotation: usize,
}

/// `rank`'s share of `destination[view] = source[view]`: short for [`Plan::new`] and
/// [`Plan::for_rank`].
pub fn map_ranks(source: &DistArray, destination: &DistArray, rank: usize) -> Result<Transfers> {
    Ok(Plan::new(source, destination)?.for_rank(rank))
}

impl Plan {
    /// Refuses, on every rank alike, views of different shapes and a source that lacks elements
    /// which the destination needs.
    pub fn new(source: &DistArray, destination: &DistArray) -> Result<Self> {
        let (from, to) = (source.shape(), destination.shape());
        if from != to {
            return Err(error!(Mismatch, "cannot assign shape {from:?} to shape {to:?}"));
        }
        let plan = Self { source: source.clone(), destination: destination.clone(), rotation: 0 };
        plan.check_covered()?;
        Ok(plan)
    }

    /// Changes which replica sends first. Give each tensor of a set its index, the same on all
    /// ranks, so that replicas share the work even where they outnumber the receivers.
    #[must_use]
    pub fn with_rotation(self, rotation: usize) -> Self {
        Self { rotation, ..self }
    }

    /// The array that is read.
    pub fn source(&self) -> &DistArray {
        &self.source
    }

    /// The array that is filled.
    pub fn destination(&self) -> &DistArray {
        &self.destination
    }

    /// What `rank` sends, receives and copies. A rank of neither array has nothing to do.
    pub fn for_rank(&self, rank: usize) -> Transfers {
        Transfers::new(self.outgoing(rank), self.incoming(rank))
    }

    /// Every transfer of the job, local copies included, sorted by sender and then receiver.
    pub fn transfers(&self) -> Vec<Transfer> {
        transfer::sorted(self.destination.ranks().flat_map(|rank| self.incoming(rank)).collect())
    }

    /// For comparison, the elements that would cross between ranks if the source's first rank
    /// gathered the whole view and sent it to every other rank of the destination.
    pub fn gather_broadcast_elements(&self) -> u128 {
        let Some(root) = self.source.ranks().next() else { return 0 };
        let held = self.source.parts(root).into_iter().flat_map(|part| self.cells(part.global()));
        let held: u64 = held.collect::<BTreeSet<_>>().iter().map(|(_, shown)| shown.len()).sum();
        let receivers = self.destination.ranks().filter(|&rank| rank != root).count();
        let len = self.source.view().len();
        u128::from(len - held) + u128::from(len) * receivers as u128
    }

    fn check_covered(&self) -> Result<()> {
        if self.source.tiling().covers(self.source.array_shape().iter().product()) {
            return Ok(());
        }
        let view = self.destination.view();
        let needs = match self.destination.tiling() {
            Tiling::Grid(_) => BTreeSet::from([Region::whole(&view.shape())?]),
            Tiling::Boxes(boxes) => boxes.all().map(|tile| view.positions_in(tile)).collect(),
        };
        for need in needs {
            let cells = self.cells(&self.source.view().at(&need));
            let held: u64 = cells.map(|(_, shown)| shown.clip(&need).len()).sum();
            if held < need.len() {
                let missing = need.len() - held;
                return Err(error!(Uncovered, "no source rank holds {missing} elements of {need}"));
            }
        }
        Ok(())
    }

    /// The source cells around `region` of the source array, each with what the view shows of it.
    fn cells<'a>(&'a self, region: &Region) -> impl Iterator<Item = (Region, Region)> + use<'a> {
        self.source.tiling().cells(region).into_iter().filter_map(|cell| {
            let shown = self.source.view().positions_in(&cell);
            (!shown.is_empty()).then_some((cell, shown))
        })
    }

    fn deal(&self, cell: &Region, shown: &Region) -> Deal<'_> {
        let takers = self.destination.tiling().meeting(&self.destination.view().at(shown));
        Deal::new(self.source.tiling().meeting(cell), takers, self.rotation)
    }

    fn outgoing(&self, rank: usize) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for (holder, tile) in self.source.tiling().tiles(rank) {
            for (cell, shown) in self.cells(&self.source.view().clip(&tile)) {
                for taker in self.deal(&cell, &shown).takers_for(holder) {
                    let target = self.destination.tiling().tile(taker);
                    let piece = shown.clip(&self.destination.view().positions_in(&target));
                    if !piece.is_empty() {
                        transfers.push(self.transfer(piece, (holder, &tile), (taker, &target)));
                    }
                }
            }
        }
        transfers
    }

    fn incoming(&self, rank: usize) -> Vec<Transfer> {
        let mut transfers = Vec::new();
        for (taker, target) in self.destination.tiling().tiles(rank) {
            let need = self.destination.view().positions_in(&target);
            for (cell, shown) in self.cells(&self.source.view().at(&need)) {
                let piece = shown.clip(&need);
                if !piece.is_empty() {
                    let holder = self.deal(&cell, &shown).holder_for(taker);
                    let tile = self.source.tiling().tile(holder);
                    transfers.push(self.transfer(piece, (holder, &tile), (taker, &target)));
                }
            }
        }
        transfers
    }

    fn transfer(&self, region: Region, from: (TileId, &Region), to: (TileId, &Region)) -> Transfer {
        Transfer {
            source: Part::new(from.0, from.1, self.source.view().at(&region)),
            destination: Part::new(to.0, to.1, self.destination.view().at(&region)),
            region,
        }
    }
}
