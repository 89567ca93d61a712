//! The two threads of a link. Each direction is one stream of the ordinary format.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::{self as driver, Body, Flat, Item, Reader, Writer};

use super::{GRACE, Loan, Node, Stage, State, sleep, spawn};
use crate::protocol::{self, Arrival};
use crate::transport::{Channel, Stream};
use crate::{Error, Result};

/// Frequent pings make all of a silent rank's neighbours notice at nearly the same time.
const LONGEST_PING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Link {
    pub(super) phase: Phase,
    orders: VecDeque<Order>,
    has_orders: Arc<Condvar>,
    stream: Option<Arc<dyn Stream>>,
    /// Whether the peer's stream has ended, so that ours should too.
    peer_ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Dialling,
    /// The peer's connection was chosen, and is about to be attached.
    Admitted,
    Up {
        threads: u8,
    },
    Closed,
}

pub(super) enum Order {
    Item(Item),
    Loan(Arc<Loan<Outlet>>),
    Ping,
    End(Option<Error>),
}

/// The sending end of a link, as a loan sees it.
pub(crate) type Outlet = Writer<Metered>;

/// The receiving end of a link, just behind the head of a chunk.
pub(crate) struct Inlet {
    pub(crate) reader: Reader<Metered>,
    pub(crate) chunk_len: u64,
}

impl Link {
    pub(super) fn push(&mut self, order: Order) {
        self.orders.push_back(order);
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.has_orders.notify_one();
    }

    pub(super) fn cut(&self) {
        self.stream.as_deref().map(Stream::cut);
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Admitted | Phase::Up { .. })
    }

    /// Whether to leave now would lose something, or look like a crash.
    pub(super) fn is_busy(&self) -> bool {
        self.is_up() || (self.phase == Phase::Dialling && !self.orders.is_empty())
    }
}

impl Node {
    /// Starts the threads of the link to `peer`.
    pub(crate) fn attach(self: &Arc<Self>, peer: usize, channel: Channel) -> Result<()> {
        let Channel { stream, peer_timeout } = channel;
        let mut state = self.state();
        let link = state.links.entry(peer).or_default();
        (link.phase, link.stream) = (Phase::Up { threads: 2 }, Some(stream.clone()));
        drop(state);
        self.changed.notify_all();

        let [source, sink] =
            [(); 2].map(|()| Metered { node: self.clone(), stream: stream.clone() });
        let node = self.clone();
        let read = move || {
            let reader = Reader::with_limits(source, node.limits);
            let outcome = node.read_all(peer, Inlet { reader, chunk_len: 0 });
            if let Err(fault) = outcome {
                node.link_failed(peer, &fault);
            }
            node.thread_ended(peer);
        };
        let node = self.clone();
        let write = move || {
            let ping_period = (peer_timeout / 8).min(LONGEST_PING_PERIOD);
            if let Err(fault) = node.write_all(peer, Writer::new(sink), ping_period) {
                node.writer_failed(peer, &fault);
            }
            node.thread_ended(peer);
        };
        let started = spawn(format!("tw-read-{peer}"), read)
            .and_then(|()| spawn(format!("tw-write-{peer}"), write));
        started.map_err(|cause| Error::from(cause).at(self.identity.rank))
    }

    fn read_all(&self, peer: usize, mut inlet: Inlet) -> driver::Result<()> {
        let broken =
            || driver::Error::new(driver::ErrorKind::Damaged, protocol::broken().to_string());
        while let Some(flat) = inlet.reader.read_head()? {
            let Flat::Head(head) = flat else { return Err(broken()) };
            match Arrival::of(&head).ok_or_else(broken)? {
                Arrival::Mail(address) => match inlet.reader.read_rest(head) {
                    Ok(item) => self.deliver(peer, address, unwrap(item).ok_or_else(broken)?),
                    Err(fault) if fault.kind() == driver::ErrorKind::Cancelled => {}
                    Err(fault) => return Err(fault),
                },
                Arrival::Chunk { ticket, len } => {
                    inlet.chunk_len = len;
                    let landing = self.state().landings.get(&(peer, ticket)).cloned();
                    match landing {
                        Some(loan) => _ = self.step(&loan, &mut inlet)?,
                        None if self.has_failed() => {}
                        None => return Err(broken()),
                    }
                }
                Arrival::Failure(error) => _ = self.fail(error.at(peer)),
            }
        }
        Ok(())
    }

    fn write_all(&self, peer: usize, mut outlet: Outlet, period: Duration) -> driver::Result<()> {
        let mut unfinished = None;
        loop {
            match self.next_order(peer, unfinished.take(), period) {
                Order::Item(item) => outlet.write_item(&item).and_then(|()| outlet.flush())?,
                Order::Loan(loan) => {
                    if !self.step(&loan, &mut outlet)? {
                        unfinished = Some(Order::Loan(loan));
                    }
                }
                Order::Ping => outlet.ping()?,
                Order::End(failure) => {
                    if let Some(Ok(notice)) = failure.as_ref().map(protocol::failure_notice) {
                        outlet.write_item(&notice)?;
                    }
                    return outlet.finish().map(drop);
                }
            }
        }
    }

    /// An `unfinished` order goes to the back, so a long transfer holds up nothing else.
    fn next_order(&self, peer: usize, mut unfinished: Option<Order>, period: Duration) -> Order {
        let (mut state, ping_at) = (self.state(), Instant::now() + period);
        loop {
            let State { failure, stage, links, .. } = &mut *state;
            let link = links.get_mut(&peer).expect("links are never removed");
            if let Some((error, _)) = failure {
                // An outcome that was settled before the failure still reaches the peer.
                link.orders.retain(|order| matches!(order, Order::Item(_)));
                return link.orders.pop_front().unwrap_or_else(|| Order::End(Some(error.clone())));
            }
            link.orders.extend(unfinished.take());
            if link.peer_ended || (*stage == Stage::Leaving && link.orders.is_empty()) {
                return Order::End(None);
            }
            if let Some(order) = link.orders.pop_front() {
                return order;
            }
            let Some(left) = ping_at.checked_duration_since(Instant::now()) else {
                return Order::Ping;
            };
            state = sleep(&link.has_orders.clone(), state, left);
        }
    }

    /// Returns whether the loan needs no further step.
    fn step<E>(&self, loan: &Loan<E>, end: &mut E) -> driver::Result<bool> {
        let over = loan.step(end)?;
        if over {
            // Under the lock, so that a caller cannot miss this between its check and its sleep.
            let _state = self.state();
            self.changed.notify_all();
        }
        Ok(over)
    }

    /// The reader may yet find that the peer left, or why it gave up, so it has the first word.
    fn writer_failed(&self, peer: usize, fault: &driver::Error) {
        let (mut state, since) = (self.state(), Instant::now());
        while state.failure.is_none() && !state.links[&peer].peer_ended {
            let Some(left) = GRACE.checked_sub(since.elapsed()) else {
                drop(state);
                return self.link_failed(peer, fault);
            };
            state = sleep(&self.changed, state, left);
        }
    }

    fn link_failed(&self, peer: usize, fault: &driver::Error) {
        self.fail(Error::on_link(peer, fault));
    }

    fn thread_ended(&self, peer: usize) {
        let mut state = self.state();
        let link = state.links.get_mut(&peer).expect("links are never removed");
        link.peer_ended = true;
        link.wake();
        if link.phase == (Phase::Up { threads: 2 }) {
            link.phase = Phase::Up { threads: 1 };
        } else {
            link.cut();
            *link = Link { phase: Phase::Closed, ..Link::default() };
        }
        self.changed.notify_all();
    }
}

/// A note is its own envelope; a caller's item is the only member of one.
fn unwrap(envelope: Item) -> Option<Item> {
    match envelope.into_body() {
        Body::Composite(composite) => composite.into_parts().1.pop(),
        note => Some(Item::new(note)),
    }
}

/// A link's stream, whose bytes are added to the node's counts.
pub(crate) struct Metered {
    node: Arc<Node>,
    stream: Arc<dyn Stream>,
}

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let len = self.stream.read(buffers)?;
        self.node.bytes_received.fetch_add(len as u64, Relaxed);
        Ok(len)
    }
}

impl Write for Metered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = self.stream.write(slices)?;
        self.node.bytes_sent.fetch_add(len as u64, Relaxed);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}
