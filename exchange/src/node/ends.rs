//! The two ends of a link: the driver's ordinary reader and writer, over a transport's stream.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tensorwire_blocking_driver::{self as driver, Reader, Writer};

use crate::transport::Stream;

/// The sending end of a link.
pub(crate) struct Outlet {
    pub(crate) writer: Writer<Metered>,
    pub(super) memory_may_change: bool,
}

/// The receiving end of a link. A loan finds it just behind the head of a chunk.
pub(crate) struct Inlet {
    pub(crate) reader: Reader<Metered>,
    pub(crate) chunk_len: u64,
}

/// One direction of a link's stream, whose bytes are added to a count.
pub(crate) struct Metered {
    pub(super) stream: Arc<dyn Stream>,
    pub(super) count: Arc<AtomicU64>,
}

impl Outlet {
    /// Writes payload from the caller's memory. A change between its checksum and its write would
    /// pass for damage on the link, so memory that may change is read only once.
    pub(crate) fn write_borrowed(&mut self, payload: &[u8]) -> driver::Result<()> {
        match self.memory_may_change {
            true => self.writer.write_changing(payload),
            false => self.writer.write_payload(payload),
        }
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
