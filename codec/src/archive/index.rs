//! Finds a stream's index or makes one, and reads its records. Their bytes are verified, but what
//! they say is not believed until it has been compared with the frames.

use std::collections::HashMap;

use super::Entry;
use super::payload::{Cursor, Payload, Trail, unexpected};
use super::scan::Scan;
use super::source::Window;
use crate::error::error;
use crate::validate::nesting::Place;
use crate::wire::frame::{Header, kind};
use crate::wire::index::{ENTRY_PREFIX_LEN, Ledger, NO_PARENT, SLOT_LEN, Slot, disagreement};
use crate::wire::parse;
use crate::{ALIGNMENT, Event, Outline, Result, Summary};

#[derive(Debug)]
pub(crate) struct Index {
    store: Store,
    entries_len: u64,
    count: u64,
}

#[derive(Debug)]
enum Store {
    InStream(Payload),
    Made(Vec<u8>),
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
    pub(crate) chain: u64,
}

impl Record {
    /// Where the next record starts.
    pub(crate) fn end(&self) -> u64 {
        self.at + (ENTRY_PREFIX_LEN + self.descriptor.len() + 8) as u64
    }
}

impl Index {
    /// The index that the last frame points to, or `None` if that is no such end frame.
    pub(super) fn at_end(window: &mut Window<'_>) -> Result<Option<(Self, Summary)>> {
        let end = match window.header(window.len.saturating_sub(ALIGNMENT as u64)) {
            Ok(end) if end.kind == kind::END && end.place.owner > 0 => end,
            Err(error) if error.io_error().is_some() => return Err(error),
            _ => return Ok(None),
        };
        let first = window.header(end.place.owner)?;
        let (index, mut trail) = Self::at(window, first)?;
        let last = trail.next(window)?.header;
        if last.offset != end.offset || (end.descriptor_len, end.payload_len) != (0, 0) {
            return Err(unexpected(&last));
        }
        if end.place.depth != 0 || end.place.position > index.count {
            return Err(disagreement().with_offset(end.offset));
        }
        let (byte_len, item_count) = (window.len, end.place.position);
        Ok(Some((index, Summary { byte_len, item_count, chain: end.chain })))
    }

    /// The index whose first frame has this header, and the place after its last.
    pub(crate) fn at(window: &mut Window<'_>, first: Header) -> Result<(Self, Trail)> {
        let count = first.place.position;
        if first.kind != kind::INDEX
            || first.place != (Place { position: count, ..Place::default() })
        {
            return Err(unexpected(&first));
        }
        let (prefix, mut payload) = (window.prefix(first)?, Payload::default());
        let entries_len =
            parse::index(prefix.descriptor).map_err(|e| e.with_offset(first.offset))?;
        payload.push(&prefix);
        let lens = [entries_len, count.saturating_mul(SLOT_LEN as u64)];
        let trail = payload.follow(window, &first, &lens)?;
        Ok((Self { store: Store::InStream(payload), entries_len, count }, trail))
    }

    /// Makes the index from the headers of the rest of the stream.
    pub(super) fn from_scan(scan: &mut Scan<'_>) -> Result<(Self, Summary)> {
        let (mut ledger, mut left) = (Ledger::keeping(), 0);
        let summary = loop {
            if let Some(Event::End(summary)) = scan.step()? {
                break summary;
            }
            let Some(prefix) = scan.skip_frame()? else { continue };
            let header = &prefix.header;
            match header.kind {
                kind::ITEM => {
                    let described = parse::item(prefix.descriptor)?;
                    ledger.begin(header, described.head.key(), prefix.descriptor);
                    left = described.buffer_lens().iter().sum();
                }
                kind::DATA if left > 0 => {}
                kind::CANCEL => {
                    ledger.cancel();
                    left = 0;
                    continue;
                }
                _ => continue,
            }
            left -= header.payload_len;
            if left == 0 {
                ledger.end(header.chain);
            }
        };
        let count = ledger.count();
        let [mut bytes, table] = ledger.into_buffers();
        let entries_len = bytes.len() as u64;
        bytes.extend(table);
        Ok((Self { store: Store::Made(bytes), entries_len, count }, summary))
    }

    pub(crate) fn records<'a>(&'a self, window: Window<'a>) -> Records<'a> {
        Records { index: self, window, cursor: Cursor::default() }
    }

    /// The first two entries that have this name and that `accepts` takes.
    pub(super) fn search(
        &self,
        window: Window<'_>,
        name: &str,
        accepts: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>> {
        let hash = u64::from(crc32fast::hash(name.as_bytes()));
        let mut table = self.records(window.fork());
        let (mut low, mut high) = (0, self.count);
        while low < high {
            let middle = low.midpoint(high);
            if table.slot(middle)?.hash < hash { low = middle + 1 } else { high = middle }
        }
        let records = self.records(window);
        let mut lineage =
            Lineage { records, parents: HashMap::new(), budget: 2 * self.entries_len };
        let mut found = Vec::new();
        for number in low..self.count {
            let slot = table.slot(number)?;
            if slot.hash != hash || found.len() == 2 {
                break;
            }
            found.extend(Some(lineage.entry(slot.entry, 0)?).filter(&accepts));
        }
        Ok(found)
    }
}

/// Reads the records and slots of an index.
pub(crate) struct Records<'a> {
    index: &'a Index,
    pub(super) window: Window<'a>,
    cursor: Cursor,
}

impl Records<'_> {
    /// The record that starts at `at`, or `None` if the entries end there.
    pub(crate) fn record(&mut self, at: u64) -> Result<Option<Record>> {
        const FIXED: u64 = ENTRY_PREFIX_LEN as u64 + 8;
        let room = match self.index.entries_len.checked_sub(at) {
            Some(0) => return Ok(None),
            room => room.and_then(|room| room.checked_sub(FIXED)).ok_or_else(disagreement)?,
        };
        let mut words = [[0; 8]; 4];
        self.read(at, &mut words.as_flattened_mut()[..ENTRY_PREFIX_LEN])?;
        let [offset, parent, position, len] = words.map(u64::from_le_bytes);
        self.window.limits.check_descriptor_bytes(len as usize)?;
        if len > room {
            return Err(disagreement());
        }
        let mut descriptor = vec![0; len as usize + 8];
        self.read(at + ENTRY_PREFIX_LEN as u64, &mut descriptor)?;
        let chain = u64::from_le_bytes(*descriptor.last_chunk().expect("room for the chain value"));
        descriptor.truncate(len as usize);
        Ok(Some(Record { at, offset, parent, position, descriptor, chain }))
    }

    fn slot(&mut self, number: u64) -> Result<Slot> {
        let mut bytes = [0; SLOT_LEN];
        self.read(self.index.entries_len + number * SLOT_LEN as u64, &mut bytes)?;
        Ok(Slot::from_bytes(&bytes))
    }

    fn read(&mut self, position: u64, target: &mut [u8]) -> Result<()> {
        match &self.index.store {
            Store::InStream(payload) => {
                self.cursor.read(payload, &mut self.window, position, target)?
            }
            Store::Made(bytes) => {
                target.copy_from_slice(&bytes[position as usize..][..target.len()])
            }
        }
        Ok(())
    }
}

/// Makes entries of records, by way of their parents.
struct Lineage<'a> {
    records: Records<'a>,
    parents: HashMap<u64, Entry>,
    /// A sound index has each record read at most twice: as a candidate and as a parent.
    budget: u64,
}

impl Lineage<'_> {
    fn entry(&mut self, at: u64, descent: usize) -> Result<Entry> {
        let record = self.records.record(at)?.ok_or_else(disagreement)?;
        self.budget = self.budget.checked_sub(record.end() - at).ok_or_else(disagreement)?;
        let (parent, max_depth) = (record.parent, self.records.window.limits.max_depth());
        if parent == NO_PARENT {
            return Entry::new(record, None);
        }
        if !self.parents.contains_key(&parent) && parent < at && descent < max_depth {
            let entry = self.entry(parent, descent + 1)?;
            self.parents.insert(parent, entry);
        }
        match self.parents.get(&parent) {
            Some(parent) if !matches!(parent.head().body(), Outline::Composite(..)) => {
                Err(disagreement())
            }
            Some(parent) if parent.depth() < max_depth => Entry::new(record, Some(parent)),
            _ if parent >= at => Err(disagreement()),
            _ => Err(error!(
                OverLimit,
                "composites nest past the limit of {max_depth} levels (max_depth)"
            )),
        }
    }
}
