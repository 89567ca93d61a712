//! One item of a checkpoint, without its data.

use tensorwire_blocking_driver::{self as driver, Head, ItemPath, TensorSpec, Value};
use tensorwire_checkpoint::PER_RANK;

/// An item of a [`Checkpoint`](crate::Checkpoint), at any depth, as it was before it was sharded.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(crate) path: ItemPath,
    pub(crate) head: Head,
    pub(crate) home: Home,
}

#[derive(Clone, Debug)]
pub(crate) enum Home {
    /// A group, a value or a tensor in pieces: the item of the manifest that has this number.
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
        self.head.whole_spec()
    }

    /// Whether this is a map of each rank's own state, keyed by rank.
    pub fn is_per_rank(&self) -> bool {
        self.head.attributes().get(PER_RANK) == Some(&Value::Bool(true))
    }
}
