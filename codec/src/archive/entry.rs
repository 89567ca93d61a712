//! What the index says of an item, and the check of that against the item's frames.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::blocks::BlockMap;
use super::frames::{self, Trail};
use super::index::Record;
use super::stock;
use super::window::Window;
use crate::error::error;
use crate::validate::nesting::Place;
use crate::wire::frame::kind;
use crate::wire::parse::{self, Described};
use crate::{Error, Head, ItemPath, Key, Limits, Outline, Result, TensorSpec, check_headroom};

/// One item of an archive, at any depth, without its data.
#[derive(Clone, Debug)]
pub struct Entry {
    path: ItemPath,
    pub(super) described: Described,
    pub(super) record: Record,
    place: Place,
    /// The item's blocks, once a part of it has been read, so that the next part finds them.
    map: OnceLock<Arc<BlockMap>>,
}

impl Entry {
    pub(super) fn new(record: Record, parent: Option<&Self>, limits: &Limits) -> Result<Self> {
        let described = parse::item_within(&record.descriptor, limits)
            .map_err(|e| e.with_offset(record.offset))?;
        let step = Key::step(described.head.key(), record.position);
        let (path, owner) = match parent {
            Some(parent) => (parent.path.join(step), parent.offset()),
            None => (ItemPath::from([step]), 0),
        };
        check_headroom(size_of_val(path.keys()) as u64)?;
        let place = Place { depth: path.keys().len() as u8 - 1, owner, position: record.position };
        Ok(Self { path, described, record, place, map: OnceLock::new() })
    }

    /// The keys from the top level down to the item.
    pub fn path(&self) -> &ItemPath {
        &self.path
    }

    /// The item's key, attributes and outline.
    ///
    /// A long string, bytes value or packed list travels as payload, so it is empty here and has a
    /// [`byte_len`](Self::byte_len). Reading the item gives it in full.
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

    /// Where the prefix of the item's first frame is likely to lie, unless it has been read.
    pub(super) fn unread_prefix(&self, window: &Window<'_>) -> Option<Range<u64>> {
        let first = self.described.buffer_lens().iter().copied().find(|&len| len > 0);
        let len = stock::prefix_len(
            self.record.descriptor.len(),
            first.unwrap_or(0).min(window.setting.len),
        );
        let (start, end) =
            (self.offset(), self.offset().saturating_add(len).min(window.setting.len));
        (self.map.get().is_none() && start < end).then_some(start..end)
    }

    /// Finds the item's frames, and checks that they are the ones that the index was made for.
    pub(super) async fn open(&self, window: &mut Window<'_>) -> Result<(BlockMap, Trail)> {
        let header = window.header(self.offset()).await?;
        let (prefix, mut map) = (window.prefix(header).await?, BlockMap::default());
        if (header.kind, header.place, prefix.descriptor)
            != (kind::ITEM, self.place, &self.record.descriptor)
        {
            return Err(spliced());
        }
        map.push(&prefix)?;
        let trail = frames::follow(window, &mut map, header, self.described.buffer_lens()).await?;
        if trail.chain != self.record.chain {
            return Err(spliced());
        }
        window.setting.limits.check_item_bytes("an item", map.len())?;
        Ok((map, trail))
    }

    /// As [`open`](Self::open), once for all partial reads.
    pub(super) async fn map(&self, window: &mut Window<'_>) -> Result<Arc<BlockMap>> {
        if let Some(map) = self.map.get() {
            return Ok(map.clone());
        }
        if let Some(Range { start, end }) =
            self.unread_prefix(window).filter(|_| window.setting.pace.is_dear())
        {
            // A long block table would otherwise take a second request, after the header's.
            window.at_least(start, end - start).await?;
        }
        let (map, _) = self.open(window).await?;
        Ok(self.map.get_or_init(|| Arc::new(map)).clone())
    }
}

fn spliced() -> Error {
    error!(
        OutOfSequence,
        "broken chain: the item is intact, but is not the one in the index: streams were spliced"
    )
}
