//! MPI's process topologies, without MPI. Ranks count from 0 in the topology and are never
//! reordered.

mod cart;
mod dims;
mod dist_graph;
mod graph;

pub use self::cart::{Cart, SubCart};
pub use self::dims::dims_create;
pub use self::dist_graph::{Adjacency, DistGraph, EdgeList};
pub use self::graph::Graph;
use crate::error::Result;

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Cart {}
    impl Sealed for super::DistGraph {}
    impl Sealed for super::Graph {}
}

/// What a neighbour exchange needs to know of a topology. It is sealed: a [`DistGraph`] can
/// describe any other.
pub trait Topology: sealed::Sealed {
    /// The number of ranks.
    fn size(&self) -> usize;

    /// Where each of `rank`'s send slots goes, and what fills each of its receive slots.
    fn neighborhood(&self, rank: usize) -> Result<Neighborhood>;
}

/// One rank's slots in a neighbour exchange. `None` is a slot past an edge that does not wrap.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Neighborhood {
    sources: Vec<Option<SendSlot>>,
    destinations: Vec<Option<usize>>,
}

impl Neighborhood {
    /// For each receive slot, the send slot that fills it.
    pub fn sources(&self) -> &[Option<SendSlot>] {
        &self.sources
    }

    /// For each send slot, the rank that it goes to.
    pub fn destinations(&self) -> &[Option<usize>] {
        &self.destinations
    }
}

/// One send slot of one rank. The slot tells apart several edges between the same two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SendSlot {
    rank: usize,
    slot: usize,
}

impl SendSlot {
    /// The sender.
    pub fn rank(self) -> usize {
        self.rank
    }

    /// The index into the sender's [`Neighborhood::destinations`].
    pub fn slot(self) -> usize {
        self.slot
    }
}
