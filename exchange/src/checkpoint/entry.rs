//! One item of a checkpoint, without its data.

use tensorwire_blocking_driver::{self as driver, Head, ItemPath, Outline, TensorSpec};

use super::manifest::{Manifest, Node};
use super::stub::Stub;

/// What the manifest alone says of an item.
#[derive(Clone, Copy, Debug)]
pub struct Listed<'a> {
    pub(super) manifest: &'a Manifest,
    pub(super) node: &'a Node,
}

impl<'a> Listed<'a> {
    /// The keys from the top level down to the item.
    pub fn path(&self) -> ItemPath {
        self.node.path.clone()
    }

    /// The item's key, attributes and outline. An item that is stored whole shows as a row-major
    /// tensor of its type and shape, or of `uint8` and `[0]` if it has none.
    pub fn head(&self) -> &'a Head {
        &self.node.head
    }

    /// Whether the item is stored whole, so that the manifest does not list its members.
    pub fn is_whole(&self) -> bool {
        matches!(self.node.stub, Some(Stub::Whole(_)))
    }

    /// Whether this is a map of each rank's own state, keyed by rank.
    pub fn is_per_rank(&self) -> bool {
        super::is_per_rank(&self.node.head)
    }

    /// The ranks whose state a per-rank map holds. Other items have none.
    pub fn ranks(&self) -> Vec<usize> {
        let members = self.node.members.iter().filter(|_| self.is_per_rank());
        let keys = members.filter_map(|&member| self.manifest.nodes[member].head.key());
        keys.filter_map(|key| key.as_int()?.try_into().ok()).collect()
    }
}

/// An item of a [`Checkpoint`](super::Checkpoint), at any depth, as it was before it was sharded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) path: ItemPath,
    pub(super) head: Head,
    pub(super) home: Home,
}

#[derive(Clone, Debug)]
pub(super) enum Home {
    /// A group, a value or a tensor in pieces: this node of the manifest.
    Manifest(usize),
    /// An item that is stored whole in the file of this rank, or a member of one.
    Shard(usize, Box<driver::Entry>),
}

impl Entry {
    /// The keys from the top level down to the item.
    pub fn path(&self) -> &ItemPath {
        &self.path
    }

    /// The item's key, attributes and outline. A value is complete, and a composite has its count.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The spec of a tensor, or of the tensor that a partition or overlay stands for.
    pub fn spec(&self) -> Option<&TensorSpec> {
        match self.head.body() {
            Outline::Composite(rule, _) => rule.spec(),
            _ => self.head.as_spec(),
        }
    }

    /// Whether this is a map of each rank's own state, keyed by rank.
    pub fn is_per_rank(&self) -> bool {
        super::is_per_rank(&self.head)
    }
}
