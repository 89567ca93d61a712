//! Ordered sets of ranks that talk among themselves. Making one takes no communication.

mod call;
mod collective;
mod message;
mod transfer;

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use tensorwire_mesh::{MeshShape, SubCart};
pub(crate) use transfer::{Moves, WINDOW};

use crate::Result;
use crate::error::error;
use crate::node::Node;
use crate::protocol::digest;

/// Some ranks of a job, counted from 0, with messages and collective calls of their own.
///
/// Every member must make the same collective calls in the same order. Different groups can be
/// used from different threads at once. Clones are cheap, and are the same group.
#[derive(Clone)]
pub struct Group {
    pub(crate) node: Arc<Node>,
    /// The same on every member, and for no other group.
    id: u64,
    /// Each member's rank in the job; `None` stands for all of them in order.
    members: Option<Arc<[usize]>>,
    rank: usize,
    compresses: bool,
}

impl Group {
    pub(crate) fn world(node: Arc<Node>) -> Self {
        Self { rank: node.identity.rank, node, id: 0, members: None, compresses: false }
    }

    /// This process's rank in the group.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.members.as_ref().map_or(self.node.identity.size, |members| members.len())
    }

    /// The rank in the whole job of this group's `rank`, which is what errors name.
    pub fn job_rank(&self, rank: usize) -> Result<usize> {
        if rank >= self.size() {
            return Err(error!(Invalid, "rank {rank} is not among the {} ranks", self.size()));
        }
        Ok(self.members.as_ref().map_or(rank, |members| members[rank]))
    }

    /// The group of these `ranks` of this one, in this order, or `None` if the caller is not one.
    pub fn subgroup(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Option<Self>> {
        let mut seen = HashSet::new();
        let member = |rank| match seen.insert(rank) {
            true => self.job_rank(rank),
            false => Err(error!(Invalid, "rank {rank} appears twice in a group")),
        };
        let members = ranks.into_iter().map(member).collect::<Result<Arc<[_]>>>()?;
        let id = digest(&(self.id, 0u8, &*members))?;
        let rank = members.iter().position(|&member| member == self.node.identity.rank);
        Ok(rank.map(|rank| Self { id, members: Some(members), rank, ..self.clone() }))
    }

    /// The group of a mesh or mesh view over this group's ranks, ordered by position.
    pub fn mesh_group(&self, view: &MeshShape) -> Result<Option<Self>> {
        self.subgroup(view.ranks())
    }

    /// The group of the sub-grid that this rank got from [`Cart::sub`](tensorwire_mesh::Cart::sub).
    pub fn cart_group(&self, sub: &SubCart) -> Result<Self> {
        let group = self.subgroup(sub.parent_ranks())?;
        group.ok_or_else(|| error!(Invalid, "rank {} is not in the sub-grid", self.rank))
    }

    /// This same group, but the tensors that this rank sends through it are compressed: messages,
    /// exchanges of items, and the updates of a [`Reshard`](crate::Reshard) that is planned on it.
    /// Receivers need not know. It pays on a link that is slower than a core compresses.
    #[must_use]
    pub fn with_compression(&self, compress: bool) -> Self {
        Self { compresses: compress, ..self.clone() }
    }

    /// The same ranks as a separate group, such as for a thread that saves checkpoints.
    pub fn duplicate(&self, name: &str) -> Result<Self> {
        Ok(Self { id: digest(&(self.id, 1u8, name))?, ..self.clone() })
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Group(rank {} of {})", self.rank, self.size())
    }
}
