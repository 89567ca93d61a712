//! How bytes get from one rank to another. A transport gives plain byte streams whose ends have
//! greeted each other; frames, pings and failures are the same on all of them.

pub(crate) mod directory;
#[cfg(feature = "mpi")]
pub(crate) mod mpi;
mod queue;
pub(crate) mod sharing;
pub(crate) mod streams;
pub(crate) mod tcp;

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::time::Duration;

use tensorwire_blocking_driver::Stores;

use crate::error::{Error, Result};
use crate::protocol::Run;

pub(crate) trait Transport: Send + Sync {
    /// Starts to bring `host` the links that other ranks ask for.
    fn serve(&self, host: Arc<dyn Host>) -> Result<()>;

    /// Tries once to reach `peer`. An error means that another try would be of no use.
    fn dial(&self, peer: usize, run: Run) -> Result<Dial>;

    /// Stops serving, after the job has ended well or has failed.
    fn close(&self, ended_well: bool);
}

/// The rank that a transport serves.
pub(crate) trait Host: Send + Sync {
    /// Starts to dial `peer`, unless there is a link.
    fn connect(self: Arc<Self>, peer: usize);

    /// Whether to take a connection that `peer` has dialled. If so, `attach` must follow.
    fn admit(&self, peer: usize, run: Run) -> bool;

    /// Makes `channel` the link to `peer`.
    fn attach(self: Arc<Self>, peer: usize, channel: Channel);

    fn has_failed(&self) -> bool;
}

pub(crate) enum Dial {
    Open(Channel),
    /// The peer keeps the connection that it has dialled itself, or is not in this run.
    Declined,
    /// The peer is not listening: not yet, or no longer.
    Absent(Error),
    Failed(Error),
}

pub(crate) struct Channel {
    pub(crate) stream: Arc<dyn Stream>,
    pub(crate) peer_timeout: Duration,
}

/// A two-way byte stream that one thread reads while another writes. Each call fails with a
/// time-out if it makes no progress.
pub(crate) trait Stream: Send + Sync {
    fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize>;

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Returns once what was written is on its way, and would outlive this process.
    fn flush(&self) -> io::Result<()>;

    /// Makes blocked and later calls return at once.
    fn cut(&self);

    /// One direction's bytes where they lie, if that is in shared memory.
    fn window(&self, _: Direction) -> Option<&dyn Window> {
        None
    }

    fn is_shared_memory(&self) -> bool {
        self.window(Direction::In).is_some()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// The next bytes to be read, or the room for those to be written.
pub(crate) trait Window {
    /// The most that may be waited for.
    fn reach(&self) -> usize;

    /// As [`SharedMemory::with_next`](tensorwire_blocking_driver::SharedMemory::with_next).
    fn with_next(&self, len: usize, copy: &mut dyn FnMut(&[AtomicU8], Stores)) -> io::Result<()>;
}

impl dyn Stream {
    /// Writes all of `bytes`, and flushes.
    pub(crate) fn send(&self, bytes: &[u8]) -> io::Result<()> {
        Write::write_all(&mut &*self, bytes).and_then(|()| self.flush())
    }
}

impl Read for &dyn Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Stream::read(*self, &mut [IoSliceMut::new(buffer)])
    }
}

impl Write for &dyn Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Stream::write(*self, &[IoSlice::new(bytes)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Stream::flush(*self)
    }
}
