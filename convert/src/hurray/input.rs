//! The bytes of a stream or file, read forward. No memory is spent on bytes that have not arrived.

use std::io::{self, BufRead, BufReader, Read, Seek};

use crate::error::error;
use crate::{Error, Result};

type Skip<R> = fn(&mut BufReader<R>, i64) -> io::Result<()>;

pub(super) struct Input<R> {
    reader: BufReader<R>,
    position: u64,
    /// The length, and how to skip without reading, where the input can seek.
    extent: Option<(u64, Skip<R>)>,
}

impl<R: Read + Seek> Input<R> {
    /// An input of `len` bytes that stands at its start.
    pub(super) fn seekable(reader: R, len: u64) -> Self {
        Self { extent: Some((len, BufReader::seek_relative)), ..Self::pipe(reader) }
    }
}

impl<R: Read> Input<R> {
    pub(super) fn pipe(reader: R) -> Self {
        Self { reader: BufReader::new(reader), position: 0, extent: None }
    }

    pub(super) fn position(&self) -> u64 {
        self.position
    }

    pub(super) fn len(&self) -> Option<u64> {
        self.extent.map(|(len, _)| len)
    }

    pub(super) fn is_at_end(&mut self) -> Result<bool> {
        loop {
            match self.reader.fill_buf() {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                filled => return Ok(filled?.is_empty()),
            }
        }
    }

    /// Refuses at once an offset that is known to lie past the end.
    pub(super) fn check_reaches(&self, offset: u64) -> Result<()> {
        match self.len() {
            Some(len) if len < offset => Err(truncated(len, offset)),
            _ => Ok(()),
        }
    }

    /// Goes forward to `offset`.
    pub(super) fn skip_to(&mut self, offset: u64) -> Result<()> {
        self.check_reaches(offset)?;
        let gap = offset.saturating_sub(self.position);
        let skipped = match self.extent {
            Some((_, skip)) => skip(&mut self.reader, gap.cast_signed()).map(|()| gap)?,
            None => io::copy(&mut self.reader.by_ref().take(gap), &mut io::sink())?,
        };
        self.advance(skipped, gap)
    }

    /// Adds the next `len` bytes to `bytes`.
    pub(super) fn read(&mut self, len: u64, bytes: &mut Vec<u8>) -> Result<()> {
        self.check_reaches(self.position.saturating_add(len))?;
        let found = self.reader.by_ref().take(len).read_to_end(bytes)?;
        self.advance(found as u64, len)
    }

    fn advance(&mut self, found: u64, wanted: u64) -> Result<()> {
        let goal = self.position.saturating_add(wanted);
        self.position += found;
        if found < wanted { Err(truncated(self.position, goal)) } else { Ok(()) }
    }
}

fn truncated(len: u64, needed: u64) -> Error {
    error!(
        Truncated,
        "the Hurray input is truncated: it ends after {len} bytes, but needs {needed}"
    )
}
