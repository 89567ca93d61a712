//! Ranges of one file that are read side by side, as the members of an archive are.

use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use flate2::read::DeflateDecoder;
use tensorwire_blocking_driver::{InputFile, ReadAt};

use crate::Error;
use crate::error::error;

/// Tells an early end and a broken deflate stream from a failure of the disk.
pub(crate) fn read_error(error: io::Error) -> Error {
    match error.kind() {
        // A source behind a URL has said what is wrong already.
        _ if error.get_ref().is_some_and(|inner| inner.is::<tensorwire_codec::Error>()) => {
            error.into()
        }
        io::ErrorKind::UnexpectedEof => error!(Truncated, "truncated: the data ends early"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            error!(Damaged, "damaged: {error}").with_cause(error)
        }
        _ => error.into(),
    }
}

/// A range of a file, with a position of its own, so that threads and forks do not disturb it.
#[derive(Clone)]
pub(crate) struct Window {
    file: Arc<dyn ReadAt>,
    range: Range<u64>,
    position: u64,
}

impl Window {
    /// All of `file`.
    pub(crate) fn new(file: impl ReadAt + 'static) -> io::Result<Self> {
        Ok(Self { range: 0..file.byte_len()?, file: Arc::new(file), position: 0 })
    }

    pub(crate) fn of_file(file: File) -> io::Result<Self> {
        Self::new(InputFile::from(file))
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Another window on the same file; `range` counts from the file's start.
    pub(crate) fn slice(&self, range: Range<u64>) -> Self {
        Self { file: Arc::clone(&self.file), range, position: 0 }
    }

    /// The window's bytes, inflated if they are `deflated`.
    pub(crate) fn inflate(self, deflated: bool) -> Box<dyn Read> {
        if deflated { Box::new(DeflateDecoder::new(self)) } else { Box::new(self) }
    }
}

impl Read for Window {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let wanted = self.len().saturating_sub(self.position).min(out.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        self.file.read_exact_at(&mut out[..wanted], self.range.start + self.position)?;
        self.position += wanted as u64;
        Ok(wanted)
    }
}

impl Seek for Window {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(step) => self.len().checked_add_signed(step),
            SeekFrom::Current(step) => self.position.checked_add_signed(step),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Window").field(&self.range).finish()
    }
}
