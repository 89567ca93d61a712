//! A source over tensors whose places in files are all known ahead: safetensors, `.npy` and `.npz`.
//!
//! The format's parser fills the table. This module reads the bytes, inflating them, checking their
//! CRC and swapping them to little-endian where an entry says so.

use std::fmt::{self, Debug};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tensorwire_codec::{Flat, Head, Preamble, TensorSpec};

use crate::error::error;
use crate::window::{Window, read_error};
use crate::{Error, PIECE_BYTES, Result, Source};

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

    fn byte_len(&self) -> u64 {
        self.head.as_spec().map_or(0, TensorSpec::byte_len)
    }
}

/// One of a folder's files, as it was when its header was read.
#[derive(Debug)]
pub(crate) struct Shard {
    pub(crate) name: PathBuf,
    version: (u64, Option<SystemTime>),
}

impl Shard {
    pub(crate) fn open(folder: &Path, name: &Path) -> Result<(Self, Window)> {
        let file = File::open(folder.join(name))?;
        let found = file.metadata()?;
        let version = (found.len(), found.modified().ok());
        Ok((Self { name: name.into(), version }, Window::of_file(file)?))
    }

    /// Without checksums, only this keeps a later export's bytes from passing for the listed ones.
    fn reopen(&self, folder: &Path) -> Result<Window> {
        match Self::open(folder, &self.name)? {
            (now, file) if now.version == self.version => Ok(file),
            _ => Err(error!(Mismatch, "the shard was changed while the folder was being read")),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Table {
    preamble: Preamble,
    entries: Vec<Entry>,
    /// The shards and their folder. They are opened one at a time.
    shards: (PathBuf, Vec<Shard>),
    open: Option<(usize, Window)>,
    next: usize,
    payload: Payload,
    piece: Vec<u8>,
}

enum Payload {
    Untouched,
    Reading { bytes: Box<dyn Read>, left: u64, crc: crc32fast::Hasher },
    Done,
}

impl Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Payload")
    }
}

impl Table {
    /// The tensors of one file.
    pub(crate) fn new(preamble: Preamble, entries: Vec<Entry>, file: Window) -> Self {
        Self { open: Some((0, file)), ..Self::sharded(preamble, entries, PathBuf::new(), vec![]) }
    }

    /// The tensors of several files in one folder.
    pub(crate) fn sharded(
        preamble: Preamble,
        entries: Vec<Entry>,
        folder: PathBuf,
        shards: Vec<Shard>,
    ) -> Self {
        let (shards, piece) = ((folder, shards), vec![0; PIECE_BYTES]);
        Self { preamble, entries, shards, open: None, next: 0, payload: Payload::Done, piece }
    }

    fn start_payload(&mut self) -> Result<Payload> {
        let entry = &self.entries[self.next - 1];
        let file = match &mut self.open {
            Some((shard, file)) if *shard == entry.shard => file,
            open => {
                let file = self.shards.1[entry.shard].reopen(&self.shards.0)?;
                &mut open.insert((entry.shard, file)).1
            }
        };
        let mut bytes =
            file.slice(entry.span.clone()).inflate(entry.member.is_some_and(|m| m.deflated));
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
        Ok(Payload::Reading { bytes, left: entry.byte_len(), crc })
    }

    /// Fills the front of `self.piece`, and gives the length filled.
    fn fill_piece(&mut self) -> Result<usize> {
        if matches!(self.payload, Payload::Untouched) {
            self.payload = self.start_payload()?;
        }
        let Payload::Reading { bytes, left, crc } = &mut self.payload else { return Ok(0) };
        let entry = &self.entries[self.next - 1];
        let piece = &mut self.piece[..(*left).min(PIECE_BYTES as u64) as usize];
        bytes.read_exact(piece).map_err(read_error)?;
        *left -= piece.len() as u64;
        if let Some(member) = entry.member {
            crc.update(piece);
            if *left == 0 && crc.clone().finalize() != member.crc {
                return Err(error!(Damaged, "damaged: the member's CRC-32 checksum is wrong"));
            }
        }
        if entry.swap_bytes > 1 {
            piece.chunks_exact_mut(entry.swap_bytes).for_each(<[u8]>::reverse);
        }
        if *left == 0 {
            self.payload = Payload::Done;
        }
        Ok(piece.len())
    }
}

impl Source for Table {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        self.payload = Payload::Done;
        let Some(entry) = self.entries.get(self.next) else { return Ok(None) };
        (self.next, self.payload) = (self.next + 1, Payload::Untouched);
        Ok(Some(entry.head.clone().into()))
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let len = self.fill_piece().map_err(|error| {
            let entry = &self.entries[self.next - 1];
            let error = error.with_offset(entry.span.start);
            self.shards
                .1
                .get(entry.shard)
                .map(|shard| &shard.name)
                .into_iter()
                .fold(error, Error::within)
        })?;
        Ok((len > 0).then(|| &self.piece[..len]))
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.entries.iter().map(Entry::byte_len).fold(0, u64::saturating_add))
    }

    fn is_checksummed(&self) -> bool {
        self.entries.first().is_some_and(|entry| entry.member.is_some())
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        (self.next, self.payload) = (head, Payload::Done);
        Ok(true)
    }
}
