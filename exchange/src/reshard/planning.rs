//! One rank's share of a reshard, worked out from the catalog without talking.

use std::collections::HashMap;

use tensorwire_mesh::{DistArray, Plan};

use super::Sharded;
use super::catalog::{Catalog, Listing, Meshes, about};
use crate::Result;
use crate::error::error;
use crate::protocol::broken;
use crate::schedule::{Schedule, element_bytes};

/// What an update expects of one of its buffers.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
    pub(super) element_bytes: usize,
}

/// The tiles that a rank has declared on one side.
struct Holdings<'a> {
    rank: usize,
    slots: Vec<Slot>,
    first_slots: HashMap<&'a str, usize>,
}

/// The schedule of the member `rank`, and its source and destination tiles.
pub(super) fn share(
    catalog: &Catalog,
    rank: usize,
    sources: &[Sharded],
    destinations: &[Sharded],
) -> Result<(Schedule, Vec<Slot>, Vec<Slot>)> {
    let (held, wanted) = (Holdings::new(rank, sources)?, Holdings::new(rank, destinations)?);
    let (mut schedule, mut meshes, mut rotation) = (Schedule::default(), Meshes::new(), 0);
    for (name, listing) in &catalog.destinations {
        let destination = listing.array(&mut meshes).map_err(about(name))?;
        let first_destination = wanted.first_slot(name, &destination)?;
        for (source_name, view) in &listing.form.views {
            let source = source(catalog, source_name, listing, &mut meshes).map_err(about(name))?;
            let plan = Plan::new(&source, &view.apply(&destination)?);
            let plan = plan.map_err(|error| about(name)(error).at(listing.rank))?;
            let transfers = plan.with_rotation(rotation).for_rank(rank);
            schedule.add(&transfers, held.first_slot(source_name, &source)?, first_destination);
            rotation += 1;
        }
    }
    Ok((schedule, held.slots, wanted.slots))
}

/// The view that the source called `name` offers to `destination`.
fn source(
    catalog: &Catalog,
    name: &str,
    destination: &Listing,
    meshes: &mut Meshes,
) -> Result<DistArray> {
    let missing = || error!(NotFound, "no rank has a source called {name:?}").at(destination.rank);
    let source = catalog.sources.get(name).ok_or_else(missing)?;
    let (has, wants) = (&source.form, &destination.form);
    if (&has.dtype, has.element_bytes) != (&wants.dtype, wants.element_bytes) {
        let error =
            error!(Mismatch, "wants {}, but rank {} has {}", wants.dtype, source.rank, has.dtype);
        return Err(error.at(destination.rank));
    }
    has.views.first().ok_or_else(broken)?.1.apply(&source.array(meshes)?)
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
