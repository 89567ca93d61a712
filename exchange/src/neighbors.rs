//! Exchanges in which a rank waits only for its neighbours: items along a topology's edges, and
//! the ghost cells of a grid.

use borsh::BorshSerialize;
use tensorwire_blocking_driver::{DType, Item};
use tensorwire_mesh::{self as mesh, Halo, Neighborhood, Topology, Transfer};

use crate::error::error;
use crate::group::WINDOW;
use crate::protocol::digest;
use crate::schedule::{Schedule, element_bytes};
use crate::{Group, Result, TileMut};

/// An agreed exchange along the edges of a `Cart`, `Graph` or `DistGraph`.
#[derive(Debug)]
pub struct NeighborExchange {
    group: Group,
    name: String,
    slots: Neighborhood,
}

/// An agreed filling of ghost cells.
#[derive(Debug)]
pub struct HaloExchange {
    group: Group,
    name: String,
    /// The padded tile's shape, or `None` on a rank beyond the grid.
    shape: Option<Vec<u64>>,
    element_bytes: usize,
    schedule: Schedule,
}

impl NeighborExchange {
    /// Checks collectively that the ranks' topologies agree. Members beyond it have no slots.
    pub fn new(group: &Group, topology: &impl Topology) -> Result<Self> {
        let rank = group.rank();
        let plan = || {
            let mut balance = Balance::default();
            group.job_rank(topology.size().saturating_sub(1))?;
            let slots = if rank < topology.size() {
                topology.neighborhood(rank)?
            } else {
                Default::default()
            };
            for (slot, to) in slots.destinations().iter().enumerate() {
                to.map_or(Ok(()), |to| balance.send(&(rank, slot, to)))?;
            }
            for from in slots.sources().iter().flatten() {
                balance.receive(&(from.rank(), from.slot(), rank))?;
            }
            Ok((balance, slots))
        };
        let (name, slots) = Balance::agree(group, "neighbour exchange", plan())?;
        Ok(Self { group: group.clone(), name, slots })
    }

    /// Where each of this rank's send slots goes, and what fills each receive slot.
    pub fn slots(&self) -> &Neighborhood {
        &self.slots
    }

    /// Sends one item for each send slot, and returns one for each receive slot. Past an edge that
    /// does not wrap, the item is dropped and `None` comes back. Any error fails the job.
    pub fn run(&self, items: &[Item]) -> Result<Vec<Option<Item>>> {
        let (sources, destinations) = (self.slots.sources(), self.slots.destinations());
        if items.len() != destinations.len() {
            let error = error!(Invalid, "{} items for {} slots", items.len(), destinations.len());
            return Err(self.group.node.give_up(error));
        }
        let sends = destinations.iter().zip(items).filter_map(|(to, item)| Some(((*to)?, item)));
        // A neighbour's items come in the order of its slots, which need not be that of ours.
        let filled = sources.iter().enumerate().filter_map(|(slot, from)| Some(((*from)?, slot)));
        let mut filled: Vec<_> = filled.collect();
        filled.sort_unstable_by_key(|(from, _)| (from.rank(), from.slot()));
        let senders: Vec<_> = filled.iter().map(|(from, _)| from.rank()).collect();
        let arrived = self.group.trade(&self.name, &sends.collect::<Vec<_>>(), &senders)?;
        let mut received = vec![None; sources.len()];
        filled.iter().zip(arrived).for_each(|(&(_, slot), item)| received[slot] = Some(item));
        Ok(received)
    }
}

impl HaloExchange {
    /// Checks collectively that the ranks' halos and element types agree. Members beyond the grid
    /// have nothing to do.
    pub fn new(group: &Group, halo: &Halo, dtype: &DType) -> Result<Self> {
        let edge = |transfer: &Transfer| {
            let (region, ranks) = (transfer.region(), [transfer.sender(), transfer.receiver()]);
            group.job_rank(ranks[0].max(ranks[1]))?;
            Ok::<_, crate::Error>((ranks, region.offset(), region.shape(), dtype.name()))
        };
        let plan = || {
            let (mut balance, mut schedule) = (Balance::default(), Schedule::default());
            let shape = match halo.interior(group.rank()) {
                Err(error) if error.kind() == mesh::ErrorKind::BadRank => None,
                interior => {
                    let transfers = halo.for_rank(group.rank())?;
                    transfers.sends().iter().try_for_each(|send| balance.send(&edge(send)?))?;
                    transfers.receives().iter().try_for_each(|t| balance.receive(&edge(t)?))?;
                    schedule.add(&transfers, 0, 0);
                    Some(interior?.tile_shape().to_vec())
                }
            };
            Ok((balance, (shape, element_bytes(dtype)?, schedule)))
        };
        let (name, (shape, element_bytes, schedule)) =
            Balance::agree(group, "halo exchange", plan())?;
        Ok(Self { group: group.clone(), name, shape, element_bytes, schedule })
    }

    /// Fills the ghost cells of this rank's padded tile. Any error fails the job, and leaves them
    /// unspecified.
    pub fn run(&self, mut tile: TileMut<'_>) -> Result<()> {
        let placed = self.shape.as_ref().map(|shape| tile.place(shape, self.element_bytes));
        let placed = placed.transpose().map_err(|error| self.group.node.give_up(error.into()))?;
        let mut moves = self.schedule.bind_halo(placed.as_slice());
        self.group.transfer(&self.name, &mut moves, WINDOW)
    }
}

/// The digests of all that a rank sends, less those of all that it expects. Over the group they
/// cancel only if every send is expected, so one sum checks the plans without gathering them.
#[derive(Default)]
struct Balance(u64);

impl Balance {
    fn send(&mut self, edge: &impl BorshSerialize) -> Result<()> {
        digest(edge).map(|digest| self.0 = self.0.wrapping_add(digest))
    }

    fn receive(&mut self, edge: &impl BorshSerialize) -> Result<()> {
        digest(edge).map(|digest| self.0 = self.0.wrapping_sub(digest))
    }

    /// Returns the plan, and what the ranks will call each use of it.
    fn agree<T>(group: &Group, what: &str, plan: Result<(Self, T)>) -> Result<(String, T)> {
        let own = plan.as_ref().map(|(balance, _)| balance.0).map_err(Clone::clone);
        match group.all_reduce(&format!("planning a {what}"), own, |a, b| Ok(a.wrapping_add(b)))? {
            0 => Ok((format!("a {what} by plan {}", group.plan_number()), plan?.1)),
            _ => Err(error!(
                Mismatch,
                "the ranks disagree on the {what}: some send what no rank expects"
            )),
        }
    }
}
