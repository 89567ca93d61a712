//! A source over tensors whose places in files are all known ahead: safetensors, `.npy` and `.npz`.
//! The format's parser fills the table.

mod random;
mod stored;

use std::fmt::{self, Debug};

use tensorwire_codec::{Flat, Preamble};

pub(crate) use self::stored::{ENTRY_BYTES, Entry, Member};
use self::stored::{Files, Payload, Stored};
use crate::place::{Folder, Shard};
use crate::random::Random;
use crate::window::Window;
use crate::{PIECE_BYTES, Result, Source};

pub(crate) struct Table {
    preamble: Preamble,
    stored: Stored,
    next: usize,
    /// The entry whose head came last, and its payload once that is asked for.
    current: Option<(usize, Option<Payload>)>,
    piece: Vec<u8>,
}

impl Table {
    /// The tensors of one file.
    pub(crate) fn new(preamble: Preamble, entries: Vec<Entry>, file: Window) -> Self {
        Self::of(preamble, Stored { entries, files: Files::One(file) })
    }

    /// The tensors of several files in one folder.
    pub(crate) fn sharded(
        preamble: Preamble,
        entries: Vec<Entry>,
        folder: Folder,
        shards: Vec<Shard>,
    ) -> Self {
        Self::of(preamble, Stored { entries, files: Files::Shards(folder, shards) })
    }

    fn of(preamble: Preamble, stored: Stored) -> Self {
        Self { preamble, stored, next: 0, current: None, piece: vec![0; PIECE_BYTES] }
    }
}

impl Source for Table {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        self.current = None;
        let Some(entry) = self.stored.entries.get(self.next) else { return Ok(None) };
        (self.current, self.next) = (Some((self.next, None)), self.next + 1);
        Ok(Some(entry.head.clone().into()))
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let Some((number, payload)) = &mut self.current else { return Ok(None) };
        let entry = &self.stored.entries[*number];
        let locate = |error| self.stored.locate(entry, error);
        let payload = match payload {
            Some(payload) => payload,
            unopened => unopened.insert(Payload::start(&self.stored, entry).map_err(locate)?),
        };
        let piece = &mut self.piece[..payload.left.min(PIECE_BYTES as u64) as usize];
        payload.fill(entry, piece).map_err(locate)?;
        Ok((!piece.is_empty()).then_some(piece))
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.stored.entries.iter().map(Entry::byte_len).fold(0, u64::saturating_add))
    }

    fn is_checksummed(&self) -> bool {
        self.stored.entries.first().is_some_and(|entry| entry.member.is_some())
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        (self.next, self.current) = (head, None);
        Ok(true)
    }

    fn into_random(self: Box<Self>) -> Result<Option<Box<dyn Random>>> {
        Ok(Some(Box::new(self.stored)))
    }
}

impl Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("next", &self.next).finish_non_exhaustive()
    }
}
