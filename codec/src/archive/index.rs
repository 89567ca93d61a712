//! Finds a stream's index or makes one, and reads its records. Their bytes are verified, but what
//! they say is not believed until it has been compared with the frames.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::blocks::BlockMap;
use super::frames::{self, Trail, unexpected};
use super::scan::Scan;
use super::task::damage;
use super::window::Window;
use crate::memory::reserve;
use crate::validate::nesting::Place;
use crate::wire::frame::{Header, kind};
use crate::wire::framing::Framing;
use crate::wire::index::{
    BLOCK_RECORD_LEN, ENTRY_PREFIX_LEN, Ledger, SLOT_LEN, Slot, disagreement,
};
use crate::wire::{parse, tag};
use crate::{ALIGNMENT, Buffer, Event, Limits, Result, Summary, check_headroom};

/// An index is fetched whole and kept if it is as short as this many gaps, or as one of its blocks.
const KEPT_GAPS: u64 = 128;
const KEPT_BYTES: u64 = 4 << 10;

#[derive(Clone, Debug)]
pub(crate) struct Index {
    store: Store,
    /// Where the items' frames end.
    pub(super) offset: u64,
    pub(super) entries_len: u64,
    pub(super) count: u64,
}

#[derive(Clone, Debug)]
enum Store {
    InStream(Arc<BlockMap>),
    Made(Bytes),
}

/// An entry as the index spells it.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    /// Where it starts among the entries.
    pub(crate) at: u64,
    pub(crate) offset: u64,
    pub(crate) parent: u64,
    pub(crate) position: u64,
    pub(crate) descriptor: Vec<u8>,
    /// The records of a coded tensor's blocks.
    pub(super) blocks: Bytes,
    pub(crate) chain: u64,
}

impl Record {
    /// Where the next record starts.
    pub(crate) fn end(&self) -> u64 {
        self.at + (ENTRY_PREFIX_LEN + self.descriptor.len() + self.blocks.len() + 8) as u64
    }
}

impl Index {
    /// The index that the last frame points to, or `None` if that is no such end frame.
    pub(super) async fn at_end(window: &mut Window<'_>) -> Result<Option<(Self, Summary)>> {
        let (byte_len, pace) = (window.setting.len, window.setting.pace);
        let end = match damage(window.header(byte_len.saturating_sub(ALIGNMENT as u64)).await)? {
            Ok(end) if end.kind == kind::END && end.place.owner > 0 => end,
            _ => return Ok(None),
        };
        let index_len = byte_len.checked_sub(end.place.owner);
        if index_len.is_some_and(|len| len <= KEPT_BYTES.max(KEPT_GAPS * pace.gap_bytes)) {
            window.keep_from(end.place.owner).await?;
        }
        let first = window.header(end.place.owner).await?;
        let (index, mut trail) = Self::at(window, first).await?;
        let last = trail.next(window).await?.header;
        if last.offset != end.offset || (end.descriptor_len, end.payload_len) != (0, 0) {
            return Err(unexpected(&last));
        }
        if end.place.depth != 0 || end.place.position > index.count {
            return Err(disagreement().with_offset(end.offset));
        }
        Ok(Some((index, Summary { byte_len, item_count: end.place.position, chain: end.chain })))
    }

    /// The index whose first frame has this header, and the place after its last.
    pub(crate) async fn at(window: &mut Window<'_>, first: Header) -> Result<(Self, Trail)> {
        let (count, offset) = (first.place.position, first.offset);
        if first.kind != kind::INDEX
            || first.place != (Place { position: count, ..Place::default() })
        {
            return Err(unexpected(&first));
        }
        let descriptor = window.prefix(first).await?.descriptor;
        let entries_len = parse::index(descriptor).map_err(|e| e.with_offset(offset))?;
        let framing = Framing::new(&[entries_len, count.saturating_mul(SLOT_LEN as u64)]);
        let (map, trail) = frames::follow(window, first, framing, None).await?;
        Ok((Self { store: Store::InStream(map.into()), offset, entries_len, count }, trail))
    }

    /// Makes the index from the headers of the rest of the stream.
    pub(super) async fn from_scan(scan: &mut Scan<'_>) -> Result<(Self, Summary)> {
        let (mut ledger, limits) = (Ledger::keeping(), scan.window.setting.limits);
        // The frames of the item under way, and whether it is coded.
        let mut item = None;
        let summary = loop {
            if let Some(Event::End(summary)) = scan.step().await? {
                break summary;
            }
            let Some((prefix, _)) = scan.skip_frame().await? else { continue };
            let header = &prefix.header;
            match header.kind {
                kind::ITEM => {
                    let described = parse::item_within(prefix.descriptor, &limits)?;
                    ledger.make_room(prefix.descriptor.len())?;
                    ledger.begin(header, described.head.key(), prefix.descriptor);
                    item = Some((described.framing(), described.coded.is_some()));
                }
                kind::DATA => {}
                kind::CANCEL => {
                    ledger.cancel();
                    item = None;
                }
                _ => continue,
            }
            let Some((framing, is_coded)) = &mut item else { continue };
            framing.admit(header)?;
            if let (true, &[crc]) = (*is_coded, prefix.table) {
                ledger.make_room(BLOCK_RECORD_LEN)?;
                ledger.block(header, u32::from_le_bytes(crc));
            }
            if item.take_if(|(framing, _)| framing.left() == 0).is_some() {
                ledger.end(header.chain);
            }
        };
        let count = ledger.count();
        check_headroom(count * SLOT_LEN as u64)?;
        let [mut bytes, table] = ledger.into_buffers();
        let entries_len = bytes.len() as u64;
        reserve(&mut bytes, table.len())?;
        bytes.extend(table);
        let (store, offset) = (Store::Made(bytes.into()), summary.byte_len());
        Ok((Self { store, offset, entries_len, count }, summary))
    }

    /// For reads here and there, which fetch only the blocks that they need.
    pub(super) fn records(&self) -> Records {
        let kept = match &self.store {
            Store::InStream(_) => Default::default(),
            Store::Made(bytes) => (bytes.clone(), 0..bytes.len() as u64),
        };
        Records { index: self.clone(), kept, reads_ahead: false }
    }

    /// For reads from one record to the next.
    pub(crate) fn records_in_order(&self) -> Records {
        Records { reads_ahead: true, ..self.records() }
    }
}

/// Reads the records and slots of an index.
pub(crate) struct Records {
    index: Index,
    /// The last block that was read, and its positions.
    kept: (Bytes, Range<u64>),
    reads_ahead: bool,
}

impl Records {
    /// The record that starts at `at`, or `None` if the entries end there.
    pub(crate) async fn record(
        &mut self,
        window: &mut Window<'_>,
        at: u64,
    ) -> Result<Option<Record>> {
        const FIXED: u64 = ENTRY_PREFIX_LEN as u64 + 8;
        let room = match self.index.entries_len.checked_sub(at) {
            Some(0) => return Ok(None),
            room => room.and_then(|room| room.checked_sub(FIXED)).ok_or_else(disagreement)?,
        };
        let mut words = [[0; 8]; 4];
        self.read(window, at, &mut words.as_flattened_mut()[..ENTRY_PREFIX_LEN]).await?;
        let [offset, parent, position, len] = words.map(u64::from_le_bytes);
        window.setting.limits.check_descriptor_bytes(len as usize)?;
        if len > room {
            return Err(disagreement());
        }
        check_headroom(len)?;
        let (mut descriptor, mut blocks, mut chain) = (vec![0; len as usize], Bytes::new(), [0; 8]);
        let mut next = at + ENTRY_PREFIX_LEN as u64;
        self.read(window, next, &mut descriptor).await?;
        next += len;
        let count =
            block_count(&descriptor, &window.setting.limits).map_err(|e| e.with_offset(offset))?;
        if count > (room - len) / BLOCK_RECORD_LEN as u64 {
            return Err(disagreement());
        } else if count > 0 {
            let mut records = Buffer::for_overwrite(count * BLOCK_RECORD_LEN as u64)?;
            self.read(window, next, &mut records).await?;
            (next, blocks) = (next + records.len() as u64, records.into());
        }
        self.read(window, next, &mut chain).await?;
        let chain = u64::from_le_bytes(chain);
        Ok(Some(Record { at, offset, parent, position, descriptor, blocks, chain }))
    }

    pub(super) async fn slot(&mut self, window: &mut Window<'_>, number: u64) -> Result<Slot> {
        let mut bytes = [0; SLOT_LEN];
        self.read(window, self.index.entries_len + number * SLOT_LEN as u64, &mut bytes).await?;
        Ok(Slot::from_bytes(&bytes))
    }

    async fn read(
        &mut self,
        window: &mut Window<'_>,
        mut position: u64,
        mut target: &mut [u8],
    ) -> Result<()> {
        while !target.is_empty() {
            if let (Store::InStream(map), false) =
                (&self.index.store, self.kept.1.contains(&position))
            {
                if self.reads_ahead {
                    let Range { start, end } = map.run(position, 0).offsets;
                    window.at_least(start, end - start).await?;
                }
                self.kept = frames::read_block(window, map, position).await?;
            }
            let rest = &self.kept.0[(position - self.kept.1.start) as usize..];
            let len = rest.len().min(target.len());
            target[..len].copy_from_slice(&rest[..len]);
            (position, target) = (position + len as u64, &mut target[len..]);
        }
        Ok(())
    }
}

/// How many records of blocks follow a descriptor. Only one with extension fields can have any.
fn block_count(descriptor: &[u8], limits: &Limits) -> Result<u64> {
    match descriptor.first() {
        Some(parts) if parts & tag::EXTENSIONS != 0 => {
            Ok(parse::item_within(descriptor, limits)?.block_count())
        }
        _ => Ok(0),
    }
}
