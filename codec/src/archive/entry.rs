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
use crate::wire::frame::{Prefix, kind};
use crate::wire::index::BLOCK_RECORD_LEN;
use crate::wire::parse::{self, Described};
use crate::{Coding, Error, Head, ItemPath, Key, Limits, Result, TensorSpec, check_headroom};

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
        self.head().whole_spec()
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

    /// How a tensor's blocks are coded, unless they are stored as they are.
    pub fn coding(&self) -> Option<Coding> {
        self.described.coding()
    }

    /// The bytes that the payload takes as it is stored, without its frames' prefixes and padding.
    pub fn stored_len(&self) -> u64 {
        let records = self.record.blocks.as_chunks::<BLOCK_RECORD_LEN>().0.iter();
        let lens = records.map(|record| u64::from((u128::from_le_bytes(*record) >> 64) as u32));
        if self.coding().is_some() { lens.sum() } else { self.byte_len() }
    }

    pub(super) fn locate(&self, error: Error) -> Error {
        error.with_offset(self.offset()).with_path(self.path.clone())
    }

    /// Where the prefix of the item's first frame is likely to lie, unless it has been read.
    pub(super) fn unread_prefix(&self, window: &Window<'_>) -> Option<Range<u64>> {
        let first = self.described.buffer_lens().iter().copied().find(|&len| len > 0);
        // A coded frame has one checksum.
        let first = first.map(|len| if self.coding().is_some() { 1 } else { len });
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
        let header = self.first_prefix(window).await?.header;
        let (map, trail) =
            frames::follow(window, header, self.described.framing(), self.coding()).await?;
        if trail.chain != self.record.chain {
            return Err(spliced());
        }
        window.setting.limits.check_item_bytes("an item", map.len())?;
        Ok((map, trail))
    }

    /// The blocks for reads of the payload's bytes, which a delta has none of.
    pub(super) async fn map(&self, window: &mut Window<'_>) -> Result<Arc<BlockMap>> {
        self.stored_map(window).await.and_then(|map| map.check_standalone().map(|()| map))
    }

    /// As [`open`](Self::open), once for all partial reads. Of a coded tensor, only the first frame
    /// is compared with the index, which has the checksum of every block.
    pub(super) async fn stored_map(&self, window: &mut Window<'_>) -> Result<Arc<BlockMap>> {
        if let Some(map) = self.map.get() {
            return Ok(map.clone());
        }
        if let Some(Range { start, end }) =
            self.unread_prefix(window).filter(|_| window.setting.pace.is_dear())
        {
            // A long block table would otherwise take a second request, after the header's.
            window.at_least(start, end - start).await?;
        }
        let map = match self.record.blocks.is_empty() {
            true => self.open(window).await?.0,
            false => self.recorded_map(window).await?,
        };
        Ok(self.map.get_or_init(|| Arc::new(map)).clone())
    }

    async fn recorded_map(&self, window: &mut Window<'_>) -> Result<BlockMap> {
        window.setting.limits.check_item_bytes("an item", self.byte_len())?;
        let offsets = self.offset()..window.setting.len;
        let map = BlockMap::from_records(&self.described, &self.record.blocks, offsets)?;
        let (prefix, mut first) = (self.first_prefix(window).await?, BlockMap::default());
        first.push(&prefix, self.described.framing().admit(&prefix.header)?)?;
        if map.starts_with(&first) { Ok(map) } else { Err(spliced()) }
    }

    async fn first_prefix<'w>(&self, window: &'w mut Window<'_>) -> Result<Prefix<'w>> {
        let (header, allowed) = (window.header(self.offset()).await?, window.setting.coding);
        let prefix = window.prefix(header).await?;
        if (header.kind, header.place, prefix.descriptor)
            != (kind::ITEM, self.place, &self.record.descriptor)
        {
            return Err(spliced());
        }
        if self.coding() > allowed {
            return Err(error!(Invalid, "the preamble does not allow the item's coding"));
        }
        Ok(prefix)
    }
}

fn spliced() -> Error {
    error!(
        OutOfSequence,
        "broken chain: the item is intact, but is not the one in the index: streams were spliced"
    )
}
