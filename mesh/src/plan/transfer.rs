//! What a plan yields: pieces to move, each located in the sender's tile and in the receiver's.

use crate::{Part, Region};

/// One non-empty box of elements to copy from one tile to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub(super) region: Region,
    pub(super) source: Part,
    pub(super) destination: Part,
}

impl Transfer {
    /// The rank that sends.
    pub fn sender(&self) -> usize {
        self.source.rank()
    }

    /// The rank that receives.
    pub fn receiver(&self) -> usize {
        self.destination.rank()
    }

    /// The elements in view coordinates, which are global coordinates unless an array was sliced.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// Where the sender has the elements.
    pub fn source(&self) -> &Part {
        &self.source
    }

    /// Where the receiver puts them.
    pub fn destination(&self) -> &Part {
        &self.destination
    }
}

/// One rank's share of a plan.
///
/// Each list is sorted by peer, and what `a` sends to `b` is in the same order in `a`'s sends as in
/// `b`'s receives, so pieces need no labels on the way.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transfers {
    sends: Vec<Transfer>,
    receives: Vec<Transfer>,
    local: Vec<Transfer>,
}

impl Transfers {
    /// From a rank's `sends` to others and all that is `incoming`, its own copies included.
    pub(super) fn new(sends: Vec<Transfer>, incoming: Vec<Transfer>) -> Self {
        let (local, receives) =
            sorted(incoming).into_iter().partition(|t| t.sender() == t.receiver());
        Self { sends: sorted(sends), receives, local }
    }

    /// What the rank sends to others.
    pub fn sends(&self) -> &[Transfer] {
        &self.sends
    }

    /// What the rank receives from others.
    pub fn receives(&self) -> &[Transfer] {
        &self.receives
    }

    /// What the rank copies from its own source tiles to its own destination tiles.
    pub fn local(&self) -> &[Transfer] {
        &self.local
    }
}

pub(super) fn sorted(mut transfers: Vec<Transfer>) -> Vec<Transfer> {
    // No two transfers fill the same place, so the order is total.
    fn key(t: &Transfer) -> (usize, usize, usize, &Region) {
        (t.sender(), t.receiver(), t.destination.tile(), t.destination.local())
    }
    transfers.sort_unstable_by(|a, b| key(a).cmp(&key(b)));
    transfers
}
