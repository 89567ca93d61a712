//! Positioned reads, and a window over them that spares a system call for each small frame.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use crate::error::error;
use crate::memory::out_of_memory;
use crate::wire::frame::{HEADER_LEN, Header, Prefix};
use crate::{ALIGNMENT, Error, Limits, Result};

/// Bytes that can be read at any offset, from several threads: a file, memory, an object store.
pub trait ReadAt: Send + Sync {
    /// How many bytes there are. It is asked once.
    fn byte_len(&self) -> io::Result<u64>;

    /// Fills `buffer` with the bytes from `offset` on.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// All the bytes, if they are in memory and tensors may share them instead of holding a copy.
    fn as_shared(&self) -> Option<&Bytes> {
        None
    }
}

macro_rules! in_memory {
    ($($source:ty { $($more:item)? })+) => {$(
        impl ReadAt for $source {
            fn byte_len(&self) -> io::Result<u64> {
                Ok(self.len() as u64)
            }

            fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
                let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
                io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
            }

            $($more)?
        }
    )+};
}

in_memory! {
    [u8] {}
    Vec<u8> {}
    Bytes {
        fn as_shared(&self) -> Option<&Bytes> {
            Some(self)
        }
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),+) => {$(
        impl<T: ReadAt + ?Sized> ReadAt for $pointer {
            fn byte_len(&self) -> io::Result<u64> {
                T::byte_len(self)
            }

            fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
                T::read_exact_at(self, buffer, offset)
            }

            fn as_shared(&self) -> Option<&Bytes> {
                T::as_shared(self)
            }
        }
    )+};
}

through_pointer!(&T, Box<T>, Arc<T>);

/// How far the window reads ahead. It doubles while reads follow each other, and a jump resets it.
const AHEAD: Range<usize> = 512..128 << 10;

/// One operation's view of a source. No read or allocation passes the source's length.
pub(crate) struct Window<'a> {
    source: &'a dyn ReadAt,
    pub(crate) shared: Option<&'a Bytes>,
    pub(crate) len: u64,
    pub(crate) limits: Limits,
    /// The bytes of the source that are at the front of `buffer`.
    held: Range<u64>,
    buffer: Vec<u8>,
    ahead: usize,
}

impl<'a> Window<'a> {
    pub(crate) fn new(source: &'a dyn ReadAt, len: u64, limits: Limits) -> Self {
        let shared = source.as_shared().filter(|bytes| bytes.len() as u64 == len);
        Self { source, shared, len, limits, held: 0..0, buffer: Vec::new(), ahead: AHEAD.start }
    }

    /// Another window on the same source.
    pub(crate) fn fork(&self) -> Self {
        Self::new(self.source, self.len, self.limits)
    }

    /// `len` bytes from `offset`, reading no others.
    #[inline]
    pub(crate) fn exactly(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        if !self.holds(offset, len)? {
            self.load(offset, len)?;
        }
        Ok(&self.held_from(offset)[..len])
    }

    /// `len` bytes from `offset`, and whatever was read ahead of them.
    #[inline]
    pub(crate) fn at_least(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        if !self.holds(offset, len)? {
            let follows = (self.held.start..self.held.end + ALIGNMENT as u64).contains(&offset);
            self.ahead = if follows { AHEAD.end.min(self.ahead * 2) } else { AHEAD.start };
            self.load(offset, len.max((self.len - offset).min(self.ahead as u64) as usize))?;
        }
        Ok(self.held_from(offset))
    }

    /// Fills `target` from `offset`, straight from the source unless the bytes are here already.
    pub(crate) fn copy(&mut self, offset: u64, target: &mut [u8]) -> Result<()> {
        if self.holds(offset, target.len())? {
            target.copy_from_slice(&self.held_from(offset)[..target.len()]);
            return Ok(());
        }
        self.source.read_exact_at(target, offset).map_err(|error| failed(error, offset))
    }

    /// The verified header of the frame at `offset`.
    pub(crate) fn header(&mut self, offset: u64) -> Result<Header> {
        let limits = self.limits;
        let bytes = self.at_least(offset, HEADER_LEN)?;
        Header::parse(bytes.first_chunk().expect("a header was asked for"))
            .and_then(|header| header.check(offset, &limits).map(|()| header))
            .map_err(|error| error.with_offset(offset))
    }

    /// The verified prefix that starts with `header`.
    pub(crate) fn prefix(&mut self, header: Header) -> Result<Prefix<'_>> {
        Prefix::verify(header, self.at_least(header.offset, header.prefix_len())?)
            .map_err(|error| error.with_offset(header.offset))
    }

    /// Refuses a range that passes the end of the source.
    #[inline]
    pub(crate) fn check_within(&self, offset: u64, len: u64) -> Result<()> {
        if offset.saturating_add(len) > self.len {
            return Err(error!(Truncated, "the stream is truncated").with_offset(self.len));
        }
        Ok(())
    }

    #[inline]
    fn holds(&self, offset: u64, len: usize) -> Result<bool> {
        self.check_within(offset, len as u64)?;
        Ok(self.shared.is_some()
            || (self.held.start <= offset && offset + len as u64 <= self.held.end))
    }

    #[inline]
    fn held_from(&self, offset: u64) -> &[u8] {
        let Range { start, end } = self.held;
        match self.shared {
            Some(bytes) => &bytes[offset as usize..],
            None => &self.buffer[(offset - start) as usize..(end - start) as usize],
        }
    }

    fn load(&mut self, offset: u64, len: usize) -> Result<()> {
        self.held = 0..0;
        if let Some(more) = len.checked_sub(self.buffer.len()) {
            self.buffer.try_reserve_exact(more).map_err(|_| out_of_memory(len as u64))?;
            self.buffer.resize(len, 0);
        }
        let read = self.source.read_exact_at(&mut self.buffer[..len], offset);
        read.map_err(|error| failed(error, offset))?;
        self.held = offset..offset + len as u64;
        Ok(())
    }
}

fn failed(error: io::Error, offset: u64) -> Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => error!(Truncated, "the input shrank while it was read"),
        _ => Error::from(error),
    }
    .with_offset(offset)
}
