//! One rank's share of a reshard, worked out from the catalog without talking.

use std::collections::{BTreeSet, HashMap};

use tensorwire_mesh::{DistArray, Plan};

use super::Sharded;
use super::catalog::{Catalog, Listing, about};
use super::layout::Rebuilder;
use crate::error::error;
use crate::group::Moves;
use crate::protocol::broken;
use crate::schedule::{Schedule, element_bytes};
use crate::{Result, Tile, TileMut};

/// One member of a group, and what it declares.
pub(crate) struct Member<'a> {
    pub(crate) rank: usize,
    pub(crate) job_rank: usize,
    pub(crate) group_size: usize,
    pub(crate) sources: &'a [Sharded],
    pub(crate) destinations: &'a [Sharded],
}

/// What a member moves in each update, and its tiles.
#[derive(Debug)]
pub(crate) struct Share {
    schedule: Schedule,
    sources: Vec<Slot>,
    destinations: Vec<Slot>,
}

/// What an update expects of one of its buffers.
#[derive(Debug)]
struct Slot {
    name: String,
    shape: Vec<u64>,
    element_bytes: usize,
}

/// The tiles that a rank has declared on one side.
struct Holdings<'a> {
    rank: usize,
    slots: Vec<Slot>,
    first_slots: HashMap<&'a str, usize>,
}

impl Member<'_> {
    pub(crate) fn catalog(&self) -> Result<Catalog> {
        Catalog::new(self.job_rank, self.group_size, self.sources, self.destinations)
    }

    /// Plans from the whole group's `catalog`, which has come from other ranks.
    pub(crate) fn share(&self, catalog: &Catalog) -> Result<Share> {
        catalog.check_includes(&self.catalog()?)?;
        let held = Holdings::new(self.rank, self.sources)?;
        let wanted = Holdings::new(self.rank, self.destinations)?;
        let rebuilder = &mut Rebuilder::new(self.group_size, &catalog.meshes);
        let (mut schedule, mut rotation) = (Schedule::default(), 0);
        for (name, listing) in &catalog.destinations {
            let destination = listing.array(rebuilder).map_err(about(name))?;
            let first_destination = wanted.first_slot(name, &destination)?;
            for (source_name, view) in &listing.form.views {
                let source =
                    source(catalog, source_name, listing, rebuilder).map_err(about(name))?;
                let plan = Plan::new(&source, &view.apply(&destination)?);
                let plan = plan.map_err(|error| about(name)(error).at(listing.rank))?;
                let transfers = plan.with_rotation(rotation).for_rank(self.rank);
                schedule.add(&transfers, held.first_slot(source_name, &source)?, first_destination);
                rotation += 1;
            }
        }
        Ok(Share { schedule, sources: held.slots, destinations: wanted.slots })
    }
}

impl Share {
    /// Finds the schedule in the caller's tiles.
    pub(crate) fn bind<'a>(
        &self,
        sources: &[Tile<'a>],
        destinations: &'a mut [TileMut<'_>],
    ) -> Result<Moves<'a>> {
        let (found, expected) =
            ([sources.len(), destinations.len()], [self.sources.len(), self.destinations.len()]);
        if found != expected {
            return Err(error!(
                Invalid,
                "gave {} source and {} destination tiles, but holds {} and {}",
                found[0],
                found[1],
                expected[0],
                expected[1]
            ));
        }
        let sources = sources.iter().zip(&self.sources).map(|(tile, slot)| {
            tile.place(&slot.shape, slot.element_bytes).map_err(about(&slot.name))
        });
        let destinations = destinations.iter_mut().zip(&self.destinations).map(|(tile, slot)| {
            tile.place(&slot.shape, slot.element_bytes).map_err(about(&slot.name))
        });
        let sources = sources.collect::<Result<Vec<_>>>()?;
        Ok(self.schedule.bind(&sources, &destinations.collect::<Result<Vec<_>>>()?))
    }

    /// The destinations that `moves`, from [`bind`](Self::bind), have begun to write.
    pub(super) fn dirty(&self, moves: &Moves<'_>) -> Vec<String> {
        let tiles: BTreeSet<_> = self.schedule.written_tiles(moves).collect();
        let mut names: Vec<_> = tiles.iter().map(|&i| self.destinations[i].name.clone()).collect();
        names.dedup();
        names
    }
}

/// The view that the source called `name` offers to `destination`.
fn source(
    catalog: &Catalog,
    name: &str,
    destination: &Listing,
    rebuilder: &mut Rebuilder<'_>,
) -> Result<DistArray> {
    let missing = || error!(NotFound, "no rank has a source called {name:?}").at(destination.rank);
    let source = catalog.sources.get(name).ok_or_else(missing)?;
    let (has, wants) = (&source.form, &destination.form);
    if (&has.dtype, has.element_bytes) != (&wants.dtype, wants.element_bytes) {
        let error =
            error!(Mismatch, "wants {}, but rank {} has {}", wants.dtype, source.rank, has.dtype);
        return Err(error.at(destination.rank));
    }
    has.views.first().ok_or_else(broken)?.1.apply(&source.array(rebuilder)?)
}

impl<'a> Holdings<'a> {
    fn new(rank: usize, tensors: &'a [Sharded]) -> Result<Self> {
        let mut holdings = Self { rank, slots: Vec::new(), first_slots: HashMap::new() };
        for Sharded { name, dtype, array, .. } in tensors {
            let (tiles, element_bytes) = (array.tiles(rank), element_bytes(dtype)?);
            if !tiles.is_empty() {
                holdings.first_slots.insert(name, holdings.slots.len());
            }
            let slots = tiles.iter().map(|tile| Slot {
                name: name.clone(),
                shape: tile.shape(),
                element_bytes,
            });
            holdings.slots.extend(slots);
        }
        Ok(holdings)
    }

    /// Where the tiles of `array`, as the whole job sees it, start among the slots.
    fn first_slot(&self, name: &str, array: &DistArray) -> Result<usize> {
        match self.first_slots.get(name) {
            Some(&first) => Ok(first),
            None if array.tiles(self.rank).iter().all(|tile| tile.is_empty()) => Ok(0),
            None => Err(error!(
                Mismatch,
                "has not declared {name:?}, of which others say it holds a part"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use tensorwire_blocking_driver::DType;
    use tensorwire_mesh::{DistArray, Placement};

    use super::{Member, Sharded};
    use crate::ErrorKind::Damaged;

    #[test]
    fn a_catalog_that_changes_what_this_rank_declared_is_refused() {
        let tensor = |name, rows, axis| {
            let array =
                DistArray::new(&[rows, 2], &"x=2".parse().unwrap(), &[Placement::Shard(axis)]);
            [Sharded::new(name, DType::UInt8, array.unwrap())]
        };
        fn member(both: &[Sharded]) -> Member<'_> {
            Member { rank: 1, job_rank: 1, group_size: 2, sources: both, destinations: both }
        }
        let own = tensor("w", 2, 0);
        for (told, expected) in [
            (tensor("w", 2, 0), None),
            (tensor("w", 8, 0), Some(Damaged)),
            (tensor("w", 2, 1), Some(Damaged)),
            (tensor("v", 2, 0), Some(Damaged)),
        ] {
            let share = member(&own).share(&member(&told).catalog().unwrap());
            assert_eq!(share.err().map(|error| error.kind()), expected);
        }
    }
}
