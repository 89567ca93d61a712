//! The two ends of a link: the driver's ordinary reader and writer, over a transport's stream.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tensorwire_blocking_driver::{self as driver, Reader, SharedMemory, Stores, Writer};

use crate::transport::{Direction, Stream, Window};

/// The sending end of a link.
pub(crate) struct Outlet {
    pub(crate) writer: Writer<Metered>,
    pub(super) memory_may_change: bool,
}

/// The receiving end of a link. A loan finds it just behind the head of a chunk.
pub(crate) struct Inlet {
    pub(crate) reader: Reader<Metered>,
    pub(crate) chunk_len: u64,
    /// Where a chunk is verified between shared memory and places that are not side by side.
    pub(super) block: Vec<u8>,
}

/// One direction of a link's stream, whose bytes are added to a count.
pub(crate) struct Metered {
    pub(super) stream: Arc<dyn Stream>,
    pub(super) direction: Direction,
    pub(super) count: Arc<AtomicU64>,
}

impl Outlet {
    /// Writes payload from the caller's memory. A change between its checksum and its write would
    /// pass for damage on the link, so memory that may change is read only once.
    pub(crate) fn write_borrowed(&mut self, payload: &[u8]) -> driver::Result<()> {
        let rest = self.writer.write_shared(payload)?;
        match self.memory_may_change {
            true => self.writer.write_changing(rest),
            false => self.writer.write_payload(rest),
        }
    }

    /// Writes payload from memory that nothing else can change.
    pub(crate) fn write_own(&mut self, payload: &[u8]) -> driver::Result<()> {
        let rest = self.writer.write_shared(payload)?;
        self.writer.write_payload(rest)
    }
}

impl Inlet {
    /// Shows the chunk's bytes to `take`, once they are verified.
    pub(crate) fn read_blocks(&mut self, mut take: impl FnMut(&[u8])) -> driver::Result<()> {
        if self.chunk_len <= self.reader.get_ref().reach() as u64 {
            let len = self.chunk_len as usize;
            self.block.resize(self.block.len().max(len), 0);
            self.reader.read_shared(&mut self.block[..len], Stores::Cached)?;
            take(&self.block[..len]);
        }
        while let Some(block) = self.reader.read_block()? {
            take(block);
        }
        Ok(())
    }
}

impl SharedMemory for Metered {
    fn reach(&self) -> usize {
        self.stream.window(self.direction).map_or(0, Window::reach)
    }

    fn with_next(
        &mut self,
        len: usize,
        copy: &mut dyn FnMut(&[AtomicU8], Stores),
    ) -> io::Result<()> {
        self.stream
            .window(self.direction)
            .ok_or(io::ErrorKind::Unsupported)?
            .with_next(len, copy)?;
        self.count.fetch_add(len as u64, Relaxed);
        Ok(())
    }
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let len = self.stream.read(buffers)?;
        self.count.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

impl Write for Metered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = self.stream.write(slices)?;
        self.count.fetch_add(len as u64, Relaxed);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
