//! A stream made of two bounded queues, which a transport's own threads fill and empty.
//!
//! A read on a pipe or in MPI can be neither timed out nor cut short, so it must never be given the
//! caller's memory. These queues can be, at the price of a copy.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::net::{self, NetOptions, Side};

use super::{Channel, Dial, Stream};
use crate::error::{Error, Result};
use crate::protocol::Identity;
use crate::threads::{lock, sleep};

/// The most bytes in one packet: a whole frame, with room for its prefix.
pub(super) const PACKET: usize = 260 << 10;
/// The bytes in a queue from which it takes no more.
const CAPACITY: usize = 1 << 20;

pub(super) struct Duplex {
    pub(super) inbound: Queue,
    pub(super) outbound: Queue,
    timeout: Duration,
    /// Tells the transport that there is something to send.
    on_write: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
pub(super) struct Queue {
    contents: Mutex<Contents>,
    changed: Condvar,
}

#[derive(Default)]
struct Contents {
    packets: VecDeque<Vec<u8>>,
    /// How much of the first packet has been read.
    front_read: usize,
    /// The bytes that were pushed and not yet released.
    len: usize,
    closed: bool,
}

impl Duplex {
    pub(super) fn new(timeout: Duration, on_write: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        let (inbound, outbound) = Default::default();
        Arc::new(Self { inbound, outbound, timeout, on_write: Box::new(on_write) })
    }

    /// Shakes hands with `peer`, which does the same. The lower rank speaks first.
    pub(super) fn greet(
        self: Arc<Self>,
        own: &Identity,
        peer: usize,
        options: &NetOptions,
    ) -> Result<Dial> {
        let side = if own.rank < peer { Side::Dialer } else { Side::Listener };
        let greeting = net::handshake(&mut (&*self as &dyn Stream), side, options);
        let peer_timeout = greeting
            .map_err(|fault| Error::on_link(peer, &fault))
            .and_then(|greeting| own.check_greeting(&greeting, peer));
        let channel =
            peer_timeout.map(|peer_timeout| Channel { stream: self.clone(), peer_timeout });
        channel.map(Dial::Open).inspect_err(|_| {
            // The other end learns of a refusal from the last bytes written.
            let _ = Stream::flush(&*self);
            self.cut();
        })
    }
}

impl Queue {
    /// Appends a packet, however full the queue is. A closed queue drops it.
    pub(super) fn push(&self, packet: Vec<u8>) {
        let mut contents = lock(&self.contents);
        if !contents.closed && !packet.is_empty() {
            contents.len += packet.len();
            contents.packets.push_back(packet);
            self.changed.notify_all();
        }
    }

    pub(super) fn wait_for_room(&self, limit: Duration) -> io::Result<()> {
        self.wait(limit, |contents| contents.len < CAPACITY)?.check_open()
    }

    /// Takes the next packet. It counts as queued until it is [released](Self::release).
    pub(super) fn pop(&self, limit: Duration) -> io::Result<Vec<u8>> {
        let mut contents = self.wait(limit, |contents| !contents.packets.is_empty())?;
        contents.packets.pop_front().ok_or(io::ErrorKind::BrokenPipe.into())
    }

    pub(super) fn release(&self, len: usize) {
        lock(&self.contents).len -= len;
        self.changed.notify_all();
    }

    /// What is queued can still be taken.
    pub(super) fn close(&self) {
        lock(&self.contents).closed = true;
        self.changed.notify_all();
    }

    fn wait(
        &self,
        limit: Duration,
        ready: impl Fn(&Contents) -> bool,
    ) -> io::Result<MutexGuard<'_, Contents>> {
        let (mut contents, since) = (lock(&self.contents), Instant::now());
        while !contents.closed && !ready(&contents) {
            let left = limit.checked_sub(since.elapsed()).filter(|left| !left.is_zero());
            contents = sleep(&self.changed, contents, left.ok_or(io::ErrorKind::TimedOut)?);
        }
        Ok(contents)
    }
}

impl Contents {
    fn check_open(&self) -> io::Result<()> {
        if self.closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

impl Stream for Duplex {
    fn read(&self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let mut contents = self.inbound.wait(self.timeout, |queue| !queue.packets.is_empty())?;
        let Some(packet) = contents.packets.front() else { return Ok(0) };
        let mut rest = &packet[contents.front_read..];
        let len = rest.read_vectored(buffers)?;
        if rest.is_empty() {
            contents.packets.pop_front();
            contents.front_read = 0;
        } else {
            contents.front_read += len;
        }
        drop(contents);
        self.inbound.release(len);
        Ok(len)
    }

    fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.outbound.wait_for_room(self.timeout)?;
        let len = slices.iter().map(|slice| slice.len()).sum::<usize>().min(PACKET);
        let mut packet = Vec::with_capacity(len);
        for slice in slices {
            packet.extend_from_slice(&slice[..slice.len().min(len - packet.len())]);
        }
        self.outbound.push(packet);
        (self.on_write)();
        Ok(len)
    }

    fn flush(&self) -> io::Result<()> {
        let contents = self.outbound.wait(self.timeout, |contents| contents.len == 0)?;
        if contents.len == 0 { Ok(()) } else { contents.check_open() }
    }

    fn cut(&self) {
        self.inbound.close();
        self.outbound.close();
    }
}
