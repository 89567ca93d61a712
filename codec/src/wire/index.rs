//! The index: an entry for each item in wire order, then a table of slots sorted by name hash.
//!
//! The index is a function of the frames before it. So one [`Ledger`] serves the encoder, which
//! keeps the bytes, and the decoder, which keeps only their fingerprints and so needs no memory.

use super::frame::{Header, mix};
use crate::error::error;
use crate::memory::reserve;
use crate::{Key, Result};

/// An entry's offset, parent, position and descriptor length. Its descriptor and chain value follow.
pub(crate) const ENTRY_PREFIX_LEN: usize = 28;
/// The place, length and checksum of a coded block. They follow the descriptor.
pub(crate) const BLOCK_RECORD_LEN: usize = 16;
/// The parent of a top-level item.
pub(crate) const NO_PARENT: u64 = u64::MAX;
/// A name's hash and where its entry starts.
pub(crate) const SLOT_LEN: usize = 16;

/// What the index must say of the items so far.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    tally: Tally,
    /// The tally before the current top-level item, to go back to if that is cancelled.
    settled: Tally,
    /// The slots of the last item and the composites around it.
    ancestors: Vec<Slot>,
    kept: Option<(Vec<u8>, Vec<Slot>)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Tally {
    count: u64,
    entries_len: u64,
    entries_crc: u32,
    /// A sum, since the table holds the slots in another order.
    slots_sum: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    /// The CRC-32 of the item's name.
    pub(crate) hash: u64,
    pub(crate) entry: u64,
}

impl Slot {
    pub(crate) fn from_bytes(bytes: &[u8; SLOT_LEN]) -> Self {
        let both = u128::from_le_bytes(*bytes);
        Self { hash: both as u64, entry: (both >> 64) as u64 }
    }

    fn to_bytes(self) -> [u8; SLOT_LEN] {
        (u128::from(self.hash) | u128::from(self.entry) << 64).to_le_bytes()
    }
}

impl Tally {
    fn add_bytes(&mut self, bytes: &[u8]) {
        self.entries_len += bytes.len() as u64;
        self.entries_crc = resume_crc(self.entries_crc, bytes);
    }

    fn add_slot(&mut self, slot: Slot) {
        self.count += 1;
        self.slots_sum = self.slots_sum.wrapping_add(mix(mix(1, slot.hash), slot.entry));
    }
}

impl Ledger {
    /// A ledger that keeps the index itself, for [`into_buffers`](Self::into_buffers).
    pub(crate) fn keeping() -> Self {
        Self { kept: Some(Default::default()), ..Self::default() }
    }

    /// Makes sure that an entry with a descriptor, and block records, of this length can be kept.
    pub(crate) fn make_room(&mut self, descriptor_len: usize) -> Result<()> {
        let Some((entries, slots)) = &mut self.kept else { return Ok(()) };
        reserve(entries, descriptor_len.saturating_add(ENTRY_PREFIX_LEN + 8))
            .and_then(|()| reserve(slots, 1))
    }

    /// Starts the entry of the item whose first frame this is.
    pub(crate) fn begin(&mut self, header: &Header, key: Option<&Key>, descriptor: &[u8]) {
        self.ancestors.truncate(header.place.depth.into());
        let (parent, before) = match self.ancestors.last() {
            Some(parent) => (parent.entry, resume_crc(parent.hash as u32, b".")),
            None => {
                self.settled = self.tally;
                (NO_PARENT, 0)
            }
        };
        let hash = resume_crc(before, Key::step(key, header.place.position).text().as_bytes());
        let slot = Slot { hash: hash.into(), entry: self.tally.entries_len };
        self.ancestors.push(slot);
        self.tally.add_slot(slot);
        if let Some((_, slots)) = &mut self.kept {
            slots.push(slot);
        }
        let words = [header.offset, parent, header.place.position, header.descriptor_len.into()];
        self.append(&words.map(u64::to_le_bytes).as_flattened()[..ENTRY_PREFIX_LEN]);
        self.append(descriptor);
    }

    /// Adds to that entry the record of a coded block, whose frame this is.
    pub(crate) fn block(&mut self, header: &Header, crc: u32) {
        let words =
            [header.offset + header.prefix_len() as u64, header.payload_len | u64::from(crc) << 32];
        self.append(words.map(u64::to_le_bytes).as_flattened());
    }

    /// Ends that entry with the chain value of the item's last own frame.
    pub(crate) fn end(&mut self, chain: u64) {
        self.append(&chain.to_le_bytes());
    }

    /// Forgets the current top-level item.
    pub(crate) fn cancel(&mut self) {
        self.tally = self.settled;
        if let Some((entries, slots)) = &mut self.kept {
            entries.truncate(self.tally.entries_len as usize);
            slots.truncate(self.tally.count as usize);
        }
    }

    pub(crate) fn count(&self) -> u64 {
        self.tally.count
    }

    /// The entries and the table.
    pub(crate) fn into_buffers(self) -> [Vec<u8>; 2] {
        let (entries, mut slots) = self.kept.unwrap_or_default();
        slots.sort_unstable();
        [entries, slots.into_iter().flat_map(Slot::to_bytes).collect()]
    }

    /// Starts to check an index that declares `count` entries in `entries_len` bytes.
    pub(crate) fn audit(&self, count: u64, entries_len: u64) -> Result<Audit> {
        if (count, entries_len) != (self.tally.count, self.tally.entries_len) {
            return Err(disagreement());
        }
        Ok(Audit { expected: self.tally, found: Tally::default(), last: None })
    }

    fn append(&mut self, bytes: &[u8]) {
        match &mut self.kept {
            Some((entries, _)) => {
                entries.extend_from_slice(bytes);
                self.tally.entries_len += bytes.len() as u64;
            }
            None => self.tally.add_bytes(bytes),
        }
    }
}

/// Checks an index's blocks against a ledger.
#[derive(Debug)]
pub(crate) struct Audit {
    expected: Tally,
    found: Tally,
    last: Option<Slot>,
}

impl Audit {
    pub(crate) fn buffer_lens(&self) -> [u64; 2] {
        [self.expected.entries_len, self.expected.count * SLOT_LEN as u64]
    }

    pub(crate) fn feed(&mut self, block: &[u8]) -> Result<()> {
        if self.found.entries_len < self.expected.entries_len {
            self.found.add_bytes(block);
            return Ok(());
        }
        for slot in block.as_chunks().0.iter().map(Slot::from_bytes) {
            if self.last.replace(slot) >= Some(slot) {
                return Err(error!(Invalid, "the index's table is not sorted"));
            }
            self.found.add_slot(slot);
        }
        if self.found.count == self.expected.count && self.found != self.expected {
            return Err(disagreement());
        }
        Ok(())
    }
}

pub(crate) fn disagreement() -> crate::Error {
    error!(Invalid, "the index does not list exactly the stream's items")
}

fn resume_crc(crc: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}
