//! Where a table's tensors lie, and how their bytes are read: inflated, checked against a CRC and
//! swapped to little-endian where an entry says so.

use std::io::Read;
use std::ops::Range;

use tensorwire_codec::{Head, TensorSpec};

use crate::error::error;
use crate::place::{Folder, Shard};
use crate::window::{Window, read_error};
use crate::{Error, Result};

/// At most what an entry's head takes on the heap, besides its name.
pub(crate) const ENTRY_BYTES: usize = 1024;

/// One tensor, and where its bytes are.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) head: Head,
    /// An index into the table's shards, if it has any.
    pub(crate) shard: usize,
    pub(crate) span: Range<u64>,
    /// The width of the numbers whose bytes are reversed; 1 for little-endian data.
    pub(crate) swap_bytes: usize,
    pub(crate) member: Option<Member>,
}

/// How an entry's span is packed, if it is a member of a zip archive.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Member {
    pub(crate) deflated: bool,
    /// The length of the header before the payload. The CRC covers both.
    pub(crate) header_bytes: u64,
    pub(crate) crc: u32,
}

impl Entry {
    pub(crate) fn new(head: Head, span: Range<u64>) -> Self {
        Self { head, shard: 0, span, swap_bytes: 1, member: None }
    }

    /// Makes whole elements little-endian.
    pub(super) fn swap(&self, bytes: &mut [u8]) {
        if self.swap_bytes > 1 {
            bytes.chunks_exact_mut(self.swap_bytes).for_each(<[u8]>::reverse);
        }
    }

    pub(super) fn byte_len(&self) -> u64 {
        self.head.as_spec().map_or(0, TensorSpec::byte_len)
    }
}

/// A table's entries, and their files.
#[derive(Debug)]
pub(super) struct Stored {
    pub(super) entries: Vec<Entry>,
    pub(super) files: Files,
}

#[derive(Debug)]
pub(super) enum Files {
    One(Window),
    /// A folder's. Each is open only while it is read, so there may be any number.
    Shards(Folder, Vec<Shard>),
}

impl Stored {
    /// The entry's span.
    pub(super) fn open(&self, entry: &Entry) -> Result<Window> {
        Ok(match &self.files {
            Files::One(file) => file.slice(entry.span.clone()),
            Files::Shards(folder, shards) => {
                folder.reopen(&shards[entry.shard])?.slice(entry.span.clone())
            }
        })
    }

    /// Gives an error in reading `entry` its place.
    pub(super) fn locate(&self, entry: &Entry, error: Error) -> Error {
        let error = error.with_offset(entry.span.start);
        match &self.files {
            Files::One(_) => error,
            Files::Shards(_, shards) => error.within(&shards[entry.shard].name),
        }
    }
}

/// An entry's payload, as far as it has not been read.
pub(super) struct Payload {
    bytes: Box<dyn Read>,
    pub(super) left: u64,
    crc: crc32fast::Hasher,
}

impl Payload {
    pub(super) fn start(stored: &Stored, entry: &Entry) -> Result<Self> {
        let mut bytes = stored.open(entry)?.inflate(entry.member.is_some_and(|m| m.deflated));
        let mut crc = crc32fast::Hasher::new();
        if let Some(member) = entry.member {
            let mut header = Vec::new();
            bytes
                .by_ref()
                .take(member.header_bytes)
                .read_to_end(&mut header)
                .map_err(read_error)?;
            crc.update(&header);
        }
        Ok(Self { bytes, left: entry.byte_len(), crc })
    }

    /// Fills `piece` with the next bytes, which are whole elements.
    pub(super) fn fill(&mut self, entry: &Entry, piece: &mut [u8]) -> Result<()> {
        self.bytes.read_exact(piece).map_err(read_error)?;
        self.left -= piece.len() as u64;
        if let Some(member) = entry.member {
            self.crc.update(piece);
            if self.left == 0 && self.crc.clone().finalize() != member.crc {
                return Err(error!(Damaged, "damaged: the member's CRC-32 checksum is wrong"));
            }
        }
        entry.swap(piece);
        Ok(())
    }
}
