//! One rank's share of a reshard, worked out from the catalog without talking.

use std::collections::{BTreeSet, HashMap};

use tensorwire_blocking_driver::{Buffer, Cast, DType};
use tensorwire_mesh::Plan;

use super::Sharded;
use super::catalog::{Catalog, Listing, about};
use super::holdings::{Holdings, Slot};
use super::layout::Rebuilder;
use crate::error::error;
use crate::group::Moves;
use crate::schedule::Schedule;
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
    pub(super) schedule: Schedule,
    sources: Holdings,
    destinations: Holdings,
    /// Source tiles that are sent in another type. The schedule counts them after the real ones.
    recasts: Vec<Recast>,
}

#[derive(Debug)]
struct Recast {
    tile: usize,
    cast: Cast,
    slot: Slot,
}

impl Member<'_> {
    pub(crate) fn catalog(&self) -> Result<Catalog> {
        Catalog::new(self.job_rank, self.group_size, self.sources, self.destinations)
    }

    /// Plans from the whole group's `catalog`, which has come from other ranks.
    pub(crate) fn share(&self, catalog: &Catalog) -> Result<Share> {
        catalog.check_includes(&self.catalog()?)?;
        let sources = Holdings::new(self.rank, self.sources)?;
        let destinations = Holdings::new(self.rank, self.destinations)?;
        let rebuilder = &mut Rebuilder::new(self.group_size, &catalog.meshes);
        let (mut schedule, mut rotation) = (Schedule::default(), 0);
        let (mut recasts, mut first_recasts) = (Vec::new(), HashMap::new());
        for (name, listing) in &catalog.destinations {
            let (destination, dtype) = (listing.array(rebuilder), listing.form.dtype()?);
            let destination = destination.map_err(about(name))?;
            let first_destination = destinations.tiles(name, &destination)?.start;
            for (source_name, view) in &listing.form.views {
                let (source, cast) = source(catalog, source_name, listing).map_err(about(name))?;
                let source = source.offered(rebuilder).map_err(about(name))?;
                let plan = Plan::new(&source, &destination.slice(&view.spans()?)?);
                let plan = plan.map_err(|error| about(name)(error).at(listing.rank))?;
                let transfers = plan.with_rotation(rotation).for_rank(self.rank);
                let tiles = sources.tiles(source_name, &source)?;
                let sends = !(transfers.sends().is_empty() && transfers.local().is_empty());
                let first_source = match cast.filter(|_| sends) {
                    None => tiles.start,
                    Some(cast) => {
                        *first_recasts.entry((source_name, dtype.clone())).or_insert_with(|| {
                            let first = sources.slots().len() + recasts.len();
                            recasts.extend(
                                tiles.map(|tile| Recast::new(&sources, tile, cast, &dtype)),
                            );
                            first
                        })
                    }
                };
                schedule.add(&transfers, first_source, first_destination);
                rotation += 1;
            }
        }
        Ok(Share { schedule, sources, destinations, recasts })
    }
}

impl Share {
    /// Copies of the `sources` that are sent in another type, for [`bind`](Self::bind).
    pub(crate) fn recast(&self, sources: &[Tile<'_>]) -> Result<Vec<Buffer>> {
        let sources =
            if self.recasts.is_empty() { Vec::new() } else { self.sources.place(sources)? };
        let copy = |Recast { tile, cast, slot }: &Recast| {
            let mut copy = Buffer::for_overwrite(slot.byte_len() as u64)?;
            slot.pack(&sources[*tile], Some(*cast), &mut copy).map(|()| copy)
        };
        self.recasts.iter().map(copy).collect()
    }

    /// Finds the schedule in the caller's tiles.
    pub(crate) fn bind<'a>(
        &self,
        sources: &[Tile<'a>],
        recast: &'a [Buffer],
        destinations: &'a mut [TileMut<'_>],
    ) -> Result<Moves<'a>> {
        let mut sources = self.sources.place(sources)?;
        for (Recast { slot, .. }, copy) in self.recasts.iter().zip(recast) {
            sources.push(Tile::new(copy).place(&slot.shape, slot.element_bytes)?);
        }
        Ok(self.schedule.bind(&sources, &self.destinations.place_mut(destinations)?))
    }

    /// The element type of each piece for the member `to`.
    pub(super) fn types_sent(&self, to: usize) -> Vec<DType> {
        self.schedule.tiles_sent(to).map(|tile| self.sent(tile).1.dtype.clone()).collect()
    }

    /// For a source tile of the schedule, the caller's tile that it comes from, and how it is sent.
    pub(super) fn sent(&self, tile: usize) -> (usize, &Slot) {
        let real = self.sources.slots();
        let recast = || &self.recasts[tile - real.len()];
        real.get(tile).map_or_else(|| (recast().tile, &recast().slot), |slot| (tile, slot))
    }

    pub(super) fn received(&self, tile: usize) -> (usize, &Slot) {
        (tile, &self.destinations.slots()[tile])
    }

    /// The bytes that this member sends to each, itself included.
    pub(super) fn bytes_sent(&self) -> impl Iterator<Item = (usize, u64)> {
        let recast = self.recasts.iter().map(|recast| &recast.slot);
        let widths =
            self.sources.slots().iter().chain(recast).map(|slot| slot.element_bytes as u64);
        self.schedule.bytes_sent(widths.collect())
    }

    /// The destinations that these `tiles` belong to.
    pub(super) fn names(&self, tiles: impl Iterator<Item = usize>) -> Vec<String> {
        let slots = self.destinations.slots();
        let mut names =
            Vec::from_iter(BTreeSet::from_iter(tiles).iter().map(|&i| slots[i].name.clone()));
        names.dedup();
        names
    }
}

impl Recast {
    fn new(sources: &Holdings, tile: usize, cast: Cast, dtype: &DType) -> Self {
        let (dtype, element_bytes) = (dtype.clone(), cast.target_width());
        Self { tile, cast, slot: Slot { dtype, element_bytes, ..sources.slots()[tile].clone() } }
    }
}

/// The source called `name`, and the cast that `destination` needs of it.
fn source<'a>(
    catalog: &'a Catalog,
    name: &str,
    destination: &Listing,
) -> Result<(&'a Listing, Option<Cast>)> {
    let missing = || error!(NotFound, "no rank has a source called {name:?}").at(destination.rank);
    let source = catalog.sources.get(name).ok_or_else(missing)?;
    let (has, wants) = (source.form.dtype()?, destination.form.dtype()?);
    let hint = match Cast::new(&has, &wants) {
        _ if has == wants => return Ok((source, None)),
        Ok(cast) if catalog.may_cast => return Ok((source, Some(cast))),
        Ok(_) => ", and no cast was asked for",
        Err(_) => "",
    };
    let error = error!(Mismatch, "wants {wants}, but rank {} has {has}{hint}", source.rank);
    Err(error.at(destination.rank))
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
