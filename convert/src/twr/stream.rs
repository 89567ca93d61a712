//! A tensorwire stream, read in order with every byte verified.

use std::collections::VecDeque;
use std::fmt::{self, Debug};
use std::io::Read;

use tensorwire_blocking_driver::Reader;
use tensorwire_codec::{Coding, DeltaBlock, ErrorKind, Flat, Preamble, Summary};

use crate::{Result, Source};

pub(super) struct Stream {
    reader: Reader<Box<dyn Read>>,
    preamble: Preamble,
    len: Option<u64>,
    /// The offsets of the top-level items to come that are not cancelled, if those are known.
    kept: Option<VecDeque<u64>>,
    /// Whether a delta's blocks are only to be verified, which the reader does as it passes them.
    passes_deltas: bool,
}

impl Stream {
    pub(super) fn new(mut reader: Reader<Box<dyn Read>>, len: Option<u64>) -> Result<Self> {
        Ok(Self {
            preamble: reader.preamble()?.clone(),
            reader,
            len,
            kept: None,
            passes_deltas: false,
        })
    }

    /// Passes over the top-level items that are not at one of these offsets.
    pub(super) fn keeping(self, kept: Option<VecDeque<u64>>) -> Self {
        Self { kept, ..self }
    }
}

impl Source for Stream {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        let Some(kept) = self.kept.as_mut().filter(|_| self.reader.depth() == 0) else {
            return Ok(self.reader.read_head()?);
        };
        // Within a cancelled item the next kept one still lies ahead, so this drops members too.
        loop {
            match self.reader.read_head() {
                Ok(Some(_))
                    if kept.pop_front_if(|start| *start < self.reader.offset()).is_none() => {}
                Err(error) if error.kind() == ErrorKind::Cancelled => {}
                next => return Ok(next?),
            }
        }
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        if self.passes_deltas && self.coding() == Some(Coding::Delta) {
            return Ok(None);
        }
        Ok(self.reader.read_block()?)
    }

    fn coding(&self) -> Option<Coding> {
        self.reader.coding()
    }

    fn next_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        Ok(self.reader.read_delta_block()?)
    }

    fn verify_ahead(&mut self) -> Result<()> {
        self.passes_deltas = true;
        Ok(())
    }

    fn total_bytes(&self) -> Option<u64> {
        self.len
    }

    fn is_checksummed(&self) -> bool {
        true
    }

    fn summary(&self) -> Option<Summary> {
        self.reader.summary()
    }
}

impl Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("offset", &self.reader.offset()).finish_non_exhaustive()
    }
}
