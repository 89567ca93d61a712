//! A byte stream through a ring of shared memory in each direction.
//!
//! The memory holds nothing but the stream's bytes, which are copied out before anyone looks at
//! them. So a peer that scribbles on it only damages the stream, and the checksums show that. The
//! counts of bytes written and read go over a socket beside each ring. An end that must wait sleeps
//! on that socket, which also gives it time-outs and the news of a peer's death.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::AtomicU8;
use std::time::Instant;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, SendFlags};
use tensorwire_blocking_driver::Stores;

use super::Seat;
use super::gauge::Gauge;
use super::memory::{self, Mapping, RING_BYTES};
use crate::threads::lock;
use crate::transport::{Direction, Stream, Window};

/// How much an end gets done before it tells the other unasked. Each count may cost a wake-up, and
/// where the two share a core, a switch from one to the other and back.
const TELL_AT: usize = RING_BYTES / 4;
/// The most that an end waits for at once: little enough that the two never wait for each other.
const REACH: usize = RING_BYTES / 4;
/// The most that one read copies. A reader that looks further ahead would take a large block out of
/// the ring before it knows where that belongs.
const MAX_READ: usize = 16 << 10;

/// Both directions of a link.
pub(super) struct Rings {
    inbound: Ring,
    outbound: Ring,
    _seat: Seat,
}

/// One end of one direction.
pub(super) struct Ring {
    direction: Direction,
    socket: UnixStream,
    memory: Mapping,
    cursor: Mutex<Cursor>,
    gauge: Mutex<Gauge>,
}

/// The two ends take turns with each byte of the ring: the writer fills it, and the reader empties it.
struct Cursor {
    at: usize,
    /// How many bytes from there on it is this end's turn for.
    ahead: usize,
    /// How many before it this end is done with, and has not told the other of.
    behind: usize,
}

impl Rings {
    pub(super) fn new(inbound: Ring, outbound: Ring, seat: Seat) -> Self {
        Self { inbound, outbound, _seat: seat }
    }
}

impl Stream for Rings {
    fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let there = match self.inbound.wait(1) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(0),
            there => there?,
        };
        let there = &there[..there.len().min(MAX_READ)];
        let len = buffers.iter_mut().fold(0, |len, it| len + memory::load(&there[len..], it));
        self.inbound.pass(len).map(|()| len)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let room = self.outbound.wait(1)?;
        // The reader can work on this much while the next is written.
        let room = &room[..room.len().min(TELL_AT)];
        let len = slices.iter().fold(0, |len, it| len + memory::store(it, &room[len..]));
        self.outbound.pass(len).map(|()| len)
    }

    fn flush(&self) -> io::Result<()> {
        self.outbound.tell(&mut lock(&self.outbound.cursor))
    }

    fn cut(&self) {
        for ring in [&self.inbound, &self.outbound] {
            _ = ring.socket.shutdown(Shutdown::Both);
        }
    }

    fn window(&self, direction: Direction) -> Option<&dyn Window> {
        Some(if direction == Direction::In { &self.inbound } else { &self.outbound })
    }
}

impl Ring {
    pub(super) fn new(direction: Direction, socket: UnixStream, memory: Mapping) -> Self {
        let ahead = if direction == Direction::Out { RING_BYTES } else { 0 };
        let cursor = Cursor { at: 0, ahead, behind: 0 }.into();
        Self { direction, socket, memory, cursor, gauge: Mutex::default() }
    }

    /// Sleeps until the other end gives this one its turn for more bytes, up to `most`.
    fn hear(&self, most: usize) -> io::Result<usize> {
        use io::ErrorKind::*;
        let gone = if self.direction == Direction::In { UnexpectedEof } else { BrokenPipe };
        let mut bytes = [0; 256];
        let len = match (&self.socket).read(&mut bytes) {
            Ok(0) => return Err(gone.into()),
            // It left counts unread, as a writer usually does.
            Err(error) if error.kind() == ConnectionReset => return Err(gone.into()),
            Err(error) if error.kind() == Interrupted => return Ok(0),
            len => len?,
        };
        let (counts, torn) = bytes[..len].as_chunks();
        let sum: u64 = counts.iter().map(|&count| u64::from(u32::from_le_bytes(count))).sum();
        if !torn.is_empty() || !(1..=most as u64).contains(&sum) {
            return Err(io::Error::new(InvalidData, "the other end miscounts the shared memory"));
        }
        Ok(sum as usize)
    }

    /// Gives the other end its turn for the bytes that this one is done with.
    fn tell(&self, cursor: &mut Cursor) -> io::Result<()> {
        if cursor.behind == 0 {
            return Ok(());
        }
        let count = (cursor.behind as u32).to_le_bytes();
        match retry_on_intr(|| net::send(&self.socket, &count, SendFlags::NOSIGNAL)) {
            // What a writer sent before it went away is still to be read.
            Err(Errno::PIPE | Errno::CONNRESET) if self.direction == Direction::In => {}
            sent => _ = sent?,
        }
        cursor.behind = 0;
        Ok(())
    }

    /// Waits until it is this end's turn for `least` bytes, and gives all for which it is.
    fn wait(&self, least: usize) -> io::Result<&[AtomicU8]> {
        let mut cursor = lock(&self.cursor);
        while cursor.ahead < least {
            if self.direction == Direction::Out {
                self.tell(&mut cursor)?;
            }
            cursor.ahead += self.hear(RING_BYTES - cursor.ahead - cursor.behind)?;
        }
        Ok(&self.memory.twice()[cursor.at..][..cursor.ahead])
    }

    /// Moves past `len` of those bytes.
    fn pass(&self, len: usize) -> io::Result<()> {
        let mut cursor = lock(&self.cursor);
        let Cursor { at, ahead, behind } = *cursor;
        *cursor = Cursor { at: (at + len) % RING_BYTES, ahead: ahead - len, behind: behind + len };
        if cursor.behind >= TELL_AT { self.tell(&mut cursor) } else { Ok(()) }
    }
}

impl Window for Ring {
    fn reach(&self) -> usize {
        REACH
    }

    fn with_next(&self, len: usize, copy: &mut dyn FnMut(&[AtomicU8], Stores)) -> io::Result<()> {
        let bytes = &self.wait(len)?[..len];
        if self.direction == Direction::In {
            copy(bytes, Stores::Cached);
        } else {
            let (mut gauge, start) = (lock(&self.gauge), Instant::now());
            copy(bytes, gauge.choice());
            gauge.record(len, start.elapsed());
        }
        self.pass(len)
    }
}
