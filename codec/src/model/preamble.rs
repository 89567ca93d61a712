//! What a stream says of itself before its first item, and what it comes to at its end.

use super::item::Extension;
use crate::{Attributes, Coding, Value};

/// The stream's metadata, and the kind of its root if it has one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preamble {
    pub(crate) metadata: Attributes,
    pub(crate) root: Option<Root>,
    pub(crate) extensions: Vec<Extension>,
    pub(crate) coding: Option<Coding>,
}

/// What the top-level items were members of when they were saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Root {
    /// A list.
    List,
    /// A tuple.
    Tuple,
    /// A map; the items have keys.
    Map,
    /// Nothing: the stream's one item is what was saved.
    Single,
}

impl Preamble {
    /// Replaces the metadata.
    #[must_use]
    pub fn with_metadata(self, metadata: Attributes) -> Self {
        Self { metadata, ..self }
    }

    /// Sets one entry of the metadata.
    #[must_use]
    pub fn with_entry(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.metadata.insert(name, value);
        self
    }

    /// Records the root's kind, or with `None` clears it.
    #[must_use]
    pub fn with_root(self, root: impl Into<Option<Root>>) -> Self {
        Self { root: root.into(), ..self }
    }

    /// The stream's metadata.
    pub fn metadata(&self) -> &Attributes {
        &self.metadata
    }

    /// The root's kind, if the writer recorded one.
    pub fn root(&self) -> Option<Root> {
        self.root
    }

    /// Whether the stream that this was read from may hold compressed tensors, or deltas too. A
    /// writer ignores it, and goes by its [options](crate::WriteOptions::with_compression).
    pub fn coding(&self) -> Option<Coding> {
        self.coding
    }
}

/// What a finished stream came to. Streams with equal summaries hold the same bytes, accidents aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Summary {
    pub(crate) byte_len: u64,
    pub(crate) item_count: u64,
    pub(crate) chain: u64,
}

impl Summary {
    /// The stream's length.
    pub fn byte_len(&self) -> u64 {
        self.byte_len
    }

    /// How many top-level items it holds.
    pub fn item_count(&self) -> u64 {
        self.item_count
    }

    /// The end frame's chain value, which depends on every frame before it.
    pub fn chain(&self) -> u64 {
        self.chain
    }
}
