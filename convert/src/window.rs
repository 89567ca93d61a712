//! Ranges of one file that are read side by side, as the members of an archive are.

use std::cell::RefCell;
use std::fmt::{self, Debug};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use flate2::read::DeflateDecoder;

use crate::Error;
use crate::error::error;

/// Tells an early end and a broken deflate stream from a failure of the disk.
pub(crate) fn read_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => error!(Truncated, "truncated: the data ends early"),
        io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
            error!(Damaged, "damaged: {error}")
        }
        _ => error.into(),
    }
}

/// A range of a file, with a position of its own. All windows on a file share one read buffer.
#[derive(Clone)]
pub(crate) struct Window {
    file: Rc<RefCell<Buffered>>,
    range: Range<u64>,
    position: u64,
}

struct Buffered {
    reader: BufReader<Box<dyn ReadSeek>>,
    position: u64,
}

trait ReadSeek: Read + Seek {}
impl<T: Read + Seek> ReadSeek for T {}

impl Window {
    /// All of `file`.
    pub(crate) fn new(mut file: impl Read + Seek + 'static) -> io::Result<Self> {
        let len = file.seek(SeekFrom::End(0))?;
        let file = Buffered { reader: BufReader::new(Box::new(file)), position: len };
        Ok(Self { file: Rc::new(RefCell::new(file)), range: 0..len, position: 0 })
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Another window on the same file; `range` counts from the file's start.
    pub(crate) fn slice(&self, range: Range<u64>) -> Self {
        Self { file: Rc::clone(&self.file), range, position: 0 }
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
        let (file, start) = (&mut *self.file.borrow_mut(), self.range.start + self.position);
        file.reader.seek_relative(start.wrapping_sub(file.position).cast_signed())?;
        file.position = start;
        let len = file.reader.read(&mut out[..wanted])?;
        file.position += len as u64;
        self.position += len as u64;
        Ok(len)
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
