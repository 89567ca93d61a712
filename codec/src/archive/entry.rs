//! What the index says of an item, and the listing that holds those claims to the model's rules.

use std::sync::{Arc, OnceLock};

use super::index::{Record, Records};
use super::payload::{Payload, Trail};
use super::source::Window;
use crate::error::error;
use crate::validate::nesting::{Nesting, Place};
use crate::wire::frame::{Prefix, kind};
use crate::wire::index::{NO_PARENT, disagreement};
use crate::wire::parse::{self, Described};
use crate::{Error, Head, ItemPath, Key, Outline, Result, TensorSpec};

/// One item of an [`Archive`](super::Archive), at any depth, without its data.
#[derive(Clone, Debug)]
pub struct Entry {
    path: ItemPath,
    pub(super) described: Described,
    pub(super) record: Record,
    place: Place,
    /// The item's frames, once a part of it has been read, so that the next part finds them.
    frames: OnceLock<Arc<Payload>>,
}

impl Entry {
    pub(crate) fn new(record: Record, parent: Option<&Self>) -> Result<Self> {
        let described =
            parse::item(&record.descriptor).map_err(|e| e.with_offset(record.offset))?;
        let step = Key::step(described.head.key(), record.position);
        let (path, owner) = match parent {
            Some(parent) => (parent.path.join(step), parent.offset()),
            None => (ItemPath::from([step]), 0),
        };
        let place = Place { depth: path.keys().len() as u8 - 1, owner, position: record.position };
        Ok(Self { path, described, record, place, frames: OnceLock::new() })
    }

    /// The keys from the top level down to the item.
    pub fn path(&self) -> &ItemPath {
        &self.path
    }

    /// The item's key, attributes and outline.
    ///
    /// A long string or bytes value travels as payload, so it is empty here and has a
    /// [`byte_len`](Self::byte_len). [`Archive::read`](super::Archive::read) gives it in full.
    pub fn head(&self) -> &Head {
        &self.described.head
    }

    /// The spec of a tensor, or of the tensor that a partition or overlay stands for.
    pub fn spec(&self) -> Option<&TensorSpec> {
        match self.head().body() {
            Outline::Composite(rule, _) => rule.spec(),
            _ => self.head().as_spec(),
        }
    }

    /// How many composites are around the item.
    pub fn depth(&self) -> usize {
        self.place.depth.into()
    }

    /// The offset of the item's first frame.
    pub fn offset(&self) -> u64 {
        self.record.offset
    }

    /// The length of the item's own payload. A composite has none.
    pub fn byte_len(&self) -> u64 {
        self.described.buffer_lens().iter().sum()
    }

    pub(super) fn locate(&self, error: Error) -> Error {
        error.with_offset(self.offset()).with_path(self.path.clone())
    }

    /// Finds the item's frames, and checks that they are the ones that the index was made for.
    pub(super) fn open(&self, window: &mut Window<'_>) -> Result<(Payload, Trail)> {
        let header = window.header(self.offset())?;
        let (prefix, mut payload) = (window.prefix(header)?, Payload::default());
        let Prefix { descriptor, .. } = prefix;
        if (header.kind, header.place, descriptor)
            != (kind::ITEM, self.place, &self.record.descriptor)
        {
            return Err(spliced());
        }
        payload.push(&prefix);
        let trail = payload.follow(window, &header, self.described.buffer_lens())?;
        if trail.chain != self.record.chain {
            return Err(spliced());
        }
        window.limits.check_item_bytes("an item", payload.len)?;
        Ok((payload, trail))
    }

    /// As [`open`](Self::open), once for all partial reads.
    pub(super) fn frames(&self, window: &mut Window<'_>) -> Result<Arc<Payload>> {
        if let Some(frames) = self.frames.get() {
            return Ok(frames.clone());
        }
        let (payload, _) = self.open(window)?;
        Ok(self.frames.get_or_init(|| Arc::new(payload)).clone())
    }
}

fn spliced() -> Error {
    error!(
        OutOfSequence,
        "broken chain: the item is intact, but is not the one in the index: streams were spliced"
    )
}

/// Entries in wire order, each validated against the composites around it.
pub(super) struct Listing<'a> {
    records: Records<'a>,
    nesting: Nesting,
    /// The composites that still take members.
    open: Vec<Entry>,
    /// Where the next record starts, and the offset that its frame must come after.
    next: (u64, u64),
    scope: Scope,
}

enum Scope {
    /// The whole stream, which has this many top-level items.
    Stream(u64),
    Subtree,
    Ended,
}

impl<'a> Listing<'a> {
    pub(super) fn of_stream(records: Records<'a>, item_count: u64) -> Self {
        let nesting = Nesting::new(records.window.limits.max_depth());
        Self { records, nesting, open: Vec::new(), next: (0, 0), scope: Scope::Stream(item_count) }
    }

    /// The entries below `root`.
    pub(super) fn below(records: Records<'a>, root: &Entry) -> Result<Self> {
        let nesting = Nesting::new(records.window.limits.max_depth().saturating_sub(root.depth()));
        let mut listing =
            Self { records, nesting, open: Vec::new(), next: (0, 0), scope: Scope::Subtree };
        listing.admit(root)?;
        Ok(listing)
    }

    fn advance(&mut self) -> Result<Option<Entry>> {
        if self.is_over() {
            return Ok(None);
        }
        let record = self.records.record(self.next.0)?;
        // The index has no entry for a close: a group ends where the next entry is not its member.
        let parent = record.as_ref().map_or(NO_PARENT, |record| record.parent);
        while self.open.last().is_some_and(|open| open.record.at != parent) {
            self.nesting.close().map_err(|_| disagreement())?;
            self.open.truncate(self.nesting.depth());
        }
        let position = self.nesting.next_place().position;
        let record = match (record, &self.scope) {
            _ if self.is_over() => return Ok(None),
            (None, &Scope::Stream(item_count)) if item_count == position => return Ok(None),
            (record, _) => record.ok_or_else(disagreement)?,
        };
        let orphan = self.open.is_empty() && parent != NO_PARENT;
        if orphan || record.position != position || record.offset <= self.next.1 {
            return Err(disagreement());
        }
        let entry = Entry::new(record, self.open.last())?;
        self.admit(&entry)?;
        Ok(Some(entry))
    }

    fn admit(&mut self, entry: &Entry) -> Result<()> {
        self.nesting.admit(&entry.head().node(), entry.offset()).map_err(|error| {
            // The validator's path starts at the subtree's root, the entry's at the top level.
            let above = entry.depth() - self.open.len();
            let len = above + error.path().map_or(0, |path| path.keys().len());
            let path = entry.path.keys().iter().take(len).collect();
            Error::new(error.kind(), error.message()).with_path(path).with_offset(entry.offset())
        })?;
        if self.nesting.depth() > self.open.len() {
            self.open.push(entry.clone());
        }
        self.open.truncate(self.nesting.depth());
        self.next = (entry.record.end(), entry.offset());
        Ok(())
    }

    fn is_over(&self) -> bool {
        match self.scope {
            Scope::Stream(_) => false,
            Scope::Subtree => self.open.is_empty(),
            Scope::Ended => true,
        }
    }
}

impl Iterator for Listing<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        self.advance().inspect_err(|_| self.scope = Scope::Ended).transpose()
    }
}
