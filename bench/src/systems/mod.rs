//! Each system in its best documented use, behind one trait.
//!
//! A system builds its descriptors in [`System::prepare`], outside every timer.

mod arrow;
mod hurray;
mod raw;
mod safetensors;
mod tensorwire;

use std::io::{BufReader, BufWriter, Read, Write};
use std::marker;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;

pub(crate) use self::arrow::Arrow;
pub(crate) use self::hurray::Hurray;
pub(crate) use self::raw::Raw;
pub(crate) use self::safetensors::{Safetensors, map};
pub(crate) use self::tensorwire::Tensorwire;
use crate::workload::Workload;

/// The size of write and of buffer that suits loopback, pipes and the page cache.
const PIECE: usize = 256 << 10;

/// What a sender is told to do.
pub(crate) enum Send {
    /// Send the sample with this index.
    Tensor(usize),
    Flush,
    Finish,
}

pub(crate) enum Received<T> {
    Owned(T),
    /// The tensor's bytes are these of the buffer that was offered.
    InPlace(Range<usize>),
    End,
}

type Next<S> = Result<Received<<S as System>::Tensor>>;

pub(crate) trait System: Sized + Sync + 'static {
    const NAME: &'static str;
    /// Whether [`view`](Self::view) checksums the payload itself.
    const VERIFIES: bool = false;
    /// Whether it makes the most of a bare pipe. The others get one that has been tuned for them.
    const TUNES_PIPES: bool = false;
    /// A received tensor that owns its memory.
    type Tensor;

    /// The system, in each variant that may be its fastest for this workload.
    fn prepare(workload: &Arc<Workload>) -> Result<Vec<Self>>;

    fn workload(&self) -> &Workload;

    fn bytes(tensor: &Self::Tensor) -> &[u8];

    /// The buffer that the system needs between itself and the operating system.
    fn buffer_bytes(&self) -> usize {
        PIECE
    }

    fn sender(&self, sink: impl Write) -> Result<impl FnMut(Send) -> Result<()>>;

    /// Each call takes one tensor: into the offered buffer, if there is one and the system can.
    fn receiver(&self, source: impl Read) -> Result<impl FnMut(Option<&mut [u8]>) -> Next<Self>>;

    /// As [`receiver`](Self::receiver), for a stream in memory.
    fn decoder(&self, wire: &[u8]) -> Result<impl FnMut(Option<&mut [u8]>) -> Next<Self>> {
        self.receiver(wire)
    }

    /// Shows every payload byte of a stream in memory, in order and without a copy.
    fn view(&self, wire: &Bytes, show: impl FnMut(&[u8])) -> Result<()>;

    /// Writes the system's file format, without waiting for the disk.
    fn write_file(&self, path: &Path) -> Result<()>;

    /// Copies every tensor out of such a file.
    fn read_file(&self, path: &Path) -> Result<Vec<Self::Tensor>>;

    fn send_all(&self, sink: impl Write) -> Result<()> {
        let mut send = self.sender(sink)?;
        self.workload().order().try_for_each(|index| send(Send::Tensor(index)))?;
        send(Send::Finish)
    }

    fn keep_all(&self, source: impl Read) -> Result<Vec<Self::Tensor>> {
        let (mut receive, mut kept) = (self.receiver(source)?, Vec::new());
        while let Received::Owned(tensor) = receive(None)? {
            kept.push(tensor);
        }
        Ok(kept)
    }

    fn buffered_sink(&self, sink: impl Write + marker::Send) -> impl Write + marker::Send {
        BufWriter::with_capacity(self.buffer_bytes(), sink)
    }

    fn buffered_source(&self, source: impl Read) -> impl Read {
        BufReader::with_capacity(self.buffer_bytes(), source)
    }
}
