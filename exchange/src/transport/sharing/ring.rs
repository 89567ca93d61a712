//! A byte stream through a ring of shared memory in each direction.
//!
//! The memory holds nothing but the stream's bytes, which are copied out before anyone looks at
//! them. So a peer that scribbles on it only damages the stream, and the checksums show that. The
//! counts of bytes written and read go over a socket beside each ring. An end that must wait sleeps
//! on that socket, which also gives it time-outs and the news of a peer's death.

#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::ManuallyDrop;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::ptr;
use std::sync::Mutex;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, SealFlags};
use rustix::net::{self, SendFlags};
use rustix::process::{Resource, getrlimit};
use tensorwire_blocking_driver::Owner;

use super::Seat;
use crate::threads::lock;
use crate::transport::Stream;

pub(super) const RING_BYTES: usize = 1 << 20;
/// The most that one call copies, so that the other end can work meanwhile.
const STRIDE: usize = RING_BYTES / 2;
/// How much the reader takes before it tells the writer.
const RETURN_AT: usize = RING_BYTES / 4;

/// Both directions of a link.
pub(super) struct Rings {
    inbound: Ring,
    outbound: Ring,
    _seat: Seat,
}

/// One end of one direction.
pub(super) struct Ring {
    socket: UnixStream,
    memory: ManuallyDrop<MmapRaw>,
    cursor: Mutex<Cursor>,
    owner: Owner,
}

/// The two ends take turns with each byte of the ring: the writer fills it, and the reader empties it.
#[derive(Default)]
struct Cursor {
    at: usize,
    /// How many bytes from there on it is this end's turn for.
    ahead: usize,
    /// How many before it this end is done with, and has not told the other of.
    behind: usize,
}

/// Memory for one ring. It has no name, and ends with the last process that holds it.
pub(super) fn allocate() -> io::Result<OwnedFd> {
    // Past this limit comes a signal, and no error.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < RING_BYTES as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let memory = fs::memfd_create("tensorwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fchmod(&memory, Mode::RUSR | Mode::WUSR)?;
    // Likewise for a page that cannot be had when it is first touched.
    fs::fallocate(&memory, FallocateFlags::empty(), 0, RING_BYTES as u64)?;
    fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(memory)
}

impl Rings {
    pub(super) fn new(inbound: Ring, outbound: Ring, seat: Seat) -> Self {
        lock(&outbound.cursor).ahead = RING_BYTES;
        Self { inbound, outbound, _seat: seat }
    }
}

impl Stream for Rings {
    fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let (ring, mut cursor) = (&self.inbound, lock(&self.inbound.cursor));
        if !ring.wait(&mut cursor)? {
            return Ok(0);
        }
        let mut len = 0;
        for buffer in buffers {
            len += ring.pass(&mut cursor, buffer.len().min(STRIDE - len), |from, done, len| {
                // SAFETY: `pass` gives `len` bytes of the ring, which no slice can overlap. They are
                // plain bytes whatever the peer does to them, and only the copy is ever used.
                unsafe { ptr::copy_nonoverlapping(from, buffer[done..][..len].as_mut_ptr(), len) }
            });
        }
        if cursor.behind >= RETURN_AT {
            // What a writer sent before it went away is still to be read.
            _ = ring.tell(&mut cursor, SendFlags::DONTWAIT);
        }
        Ok(len)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (ring, mut cursor) = (&self.outbound, lock(&self.outbound.cursor));
        if !ring.wait(&mut cursor)? {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let mut len = 0;
        for slice in slices {
            len += ring.pass(&mut cursor, slice.len().min(STRIDE - len), |to, done, len| {
                // SAFETY: `pass` gives `len` bytes of the ring, which no slice can overlap.
                unsafe { ptr::copy_nonoverlapping(slice[done..][..len].as_ptr(), to, len) }
            });
        }
        ring.tell(&mut cursor, SendFlags::empty()).map(|()| len)
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    fn cut(&self) {
        for ring in [&self.inbound, &self.outbound] {
            _ = ring.socket.shutdown(Shutdown::Both);
        }
    }

    fn is_shared_memory(&self) -> bool {
        true
    }
}

impl Ring {
    /// Refuses `memory` that the other end could take away, since to touch it then raises `SIGBUS`.
    pub(super) fn new(socket: UnixStream, memory: &OwnedFd) -> io::Result<Self> {
        // Huge pages can be sealed too, and yet be punched out and not come back.
        if !fs::fcntl_get_seals(memory)?.contains(SealFlags::SHRINK)
            || fstatfs(memory)?.filesystem_type() != TMPFS_MAGIC
            || fs::fstat(memory)?.st_size != RING_BYTES as i64
        {
            return Err(io::Error::other("the memory is not sealed at the size of a ring"));
        }
        let memory = MmapOptions::new().len(RING_BYTES).populate().map_raw(memory)?;
        // A forked child that outlived this process would keep the memory.
        memory.advise(Advice::DontFork)?;
        let (memory, cursor) = (ManuallyDrop::new(memory), Mutex::default());
        Ok(Self { socket, memory, cursor, owner: Owner::current() })
    }

    /// Sleeps until it is this end's turn for some bytes. Returns `false` if the other has gone.
    fn wait(&self, cursor: &mut Cursor) -> io::Result<bool> {
        if cursor.ahead > 0 {
            return Ok(true);
        }
        let mut bytes = [0; 256];
        let len = match (&self.socket).read(&mut bytes) {
            Ok(0) => return Ok(false),
            // It left counts unread, as a writer usually does.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(false),
            len => len?,
        };
        let (counts, torn) = bytes[..len].as_chunks();
        let sum: u64 = counts.iter().map(|&count| u64::from(u32::from_le_bytes(count))).sum();
        if !torn.is_empty() || !(1..=(RING_BYTES - cursor.behind) as u64).contains(&sum) {
            let message = "the other end miscounts the bytes in shared memory";
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        cursor.ahead = sum as usize;
        Ok(true)
    }

    /// Moves past up to `most` bytes, and says how many. `copy` gets each stretch of them: its
    /// address, how many came before it, and its length.
    fn pass(
        &self,
        cursor: &mut Cursor,
        most: usize,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) -> usize {
        let Cursor { at, ahead, behind } = *cursor;
        let len = most.min(ahead);
        let first = len.min(RING_BYTES - at);
        copy(self.memory.as_mut_ptr().wrapping_add(at), 0, first);
        copy(self.memory.as_mut_ptr(), first, len - first);
        *cursor = Cursor { at: (at + len) % RING_BYTES, ahead: ahead - len, behind: behind + len };
        len
    }

    /// Gives the other end its turn for the bytes that this one is done with.
    fn tell(&self, cursor: &mut Cursor, flags: SendFlags) -> io::Result<()> {
        if cursor.behind > 0 {
            let (count, flags) =
                ((cursor.behind as u32).to_le_bytes(), flags | SendFlags::NOSIGNAL);
            rustix::io::retry_on_intr(|| net::send(&self.socket, &count, flags))?;
            cursor.behind = 0;
        }
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // In a forked child the addresses are free, and may be something else's by now.
        if !self.owner.is_inherited() {
            // SAFETY: this is its last use.
            unsafe { ManuallyDrop::drop(&mut self.memory) }
        }
    }
}
