//! The two threads of a link. Each direction is one stream of the ordinary format.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::{self as driver, Body, Flat, Item, Reader, WriteOptions, Writer};

use super::ends::{Inlet, Metered, Outlet};
use super::loan::Loan;
use super::state::{Order, Phase, Stage, State};
use super::{GRACE, Node};
use crate::error::{Error, Result, error};
use crate::protocol::{self, Arrival};
use crate::threads::{sleep, spawn};
use crate::transport::{Channel, Direction};

/// Frequent pings make all of a silent rank's neighbours notice at nearly the same time.
const LONGEST_PING_PERIOD: Duration = Duration::from_secs(1);

impl Node {
    /// Starts the threads of the link to `peer`.
    pub(super) fn start_link(self: &Arc<Self>, peer: usize, channel: Channel) {
        let Channel { stream, peer_timeout } = channel;
        let mut state = self.state();
        let link = state.links.entry(peer).or_default();
        (link.phase, link.stream) = (Phase::Up { threads: 2 }, Some(stream.clone()));
        drop(state);
        self.changed.notify_all();

        let sink = Metered {
            stream: stream.clone(),
            direction: Direction::Out,
            count: self.bytes_sent.clone(),
        };
        self.start_thread("write", peer, move |node| {
            let memory_may_change = node.settings.memory_may_change;
            // Each loan says whether its own tensors are compressed.
            let writer = Writer::with_options(sink, WriteOptions::default().with_compression(true));
            let outlet =
                Outlet { writer: writer.expect("the options are valid"), memory_may_change };
            let ping_period = (peer_timeout / 8).min(LONGEST_PING_PERIOD);
            if let Err(fault) = node.write_all(peer, outlet, ping_period) {
                node.writer_failed(peer, &fault);
            }
        });
        let source =
            Metered { stream, direction: Direction::In, count: self.bytes_received.clone() };
        self.start_thread("read", peer, move |node| {
            let reader = Reader::with_limits(source, node.settings.limits);
            let mut inlet = Inlet { reader, chunk_len: 0, block: Vec::new() };
            let Err(error) = node.read_all(peer, &mut inlet) else { return };
            let is_peers_fault = error.rank() == Some(peer);
            node.fail(error);
            if !is_peers_fault {
                // To close with bytes unread would reset the link, and lose the notice of why.
                let _ = io::copy(inlet.reader.get_mut(), &mut io::sink());
            }
        });
    }

    /// A thread that is missing would leave callers waiting on a link that still looks alive.
    fn start_thread(
        self: &Arc<Self>,
        role: &str,
        peer: usize,
        work: impl FnOnce(&Self) + Send + 'static,
    ) {
        let node = self.clone();
        let started = spawn(format!("tw-{role}-{peer}"), move || {
            if panic::catch_unwind(AssertUnwindSafe(|| work(&node))).is_err() {
                node.fail(error!(Aborted, "panicked"));
            }
            node.thread_ended(peer);
        });
        if let Err(cause) = started {
            self.fail(Error::from(cause).noting("a thread could not be started"));
            self.thread_ended(peer);
        }
    }

    fn read_all(&self, peer: usize, inlet: &mut Inlet) -> Result<()> {
        let (blame, broken) = (|fault| self.blame(peer, &fault), || protocol::broken().at(peer));
        loop {
            let start = inlet.reader.offset();
            let head = match inlet.reader.read_head().map_err(blame)? {
                Some(Flat::Head(head)) => head,
                Some(_) => return Err(broken()),
                None => return Ok(()),
            };
            match Arrival::of(&head).ok_or_else(broken)? {
                Arrival::Mail(address) => {
                    self.check_room(peer, address)?;
                    let item = match inlet.reader.read_rest(head) {
                        Err(fault) if fault.kind() == driver::ErrorKind::Cancelled => continue,
                        envelope => unwrap(envelope.map_err(blame)?).ok_or_else(broken)?,
                    };
                    self.deliver(peer, address, item, inlet.reader.offset() - start);
                }
                Arrival::Chunk { ticket, len } => {
                    inlet.chunk_len = len;
                    let landing = self.state().landings.get(&(peer, ticket)).cloned();
                    match landing {
                        Some(loan) => _ = self.step(&loan, inlet).map_err(blame)?,
                        None if self.has_failed() => {}
                        None => return Err(broken()),
                    }
                }
                Arrival::Failure(error) => _ = self.fail(error.at(peer)),
                Arrival::Overdue(overdue) => self.overdue(overdue),
            }
        }
    }

    fn write_all(&self, peer: usize, mut outlet: Outlet, period: Duration) -> driver::Result<()> {
        let mut unfinished = None;
        loop {
            match self.next_order(peer, unfinished.take(), period) {
                Order::Item(item) => {
                    outlet.writer.write_item(&item)?;
                    outlet.writer.flush()?;
                }
                Order::Loan(loan) => {
                    if !self.step(&loan, &mut outlet)? {
                        unfinished = Some(Order::Loan(loan));
                    }
                }
                Order::Ping => outlet.writer.ping()?,
                Order::End(failure) => {
                    if let Some(Ok(notice)) = failure.as_ref().map(protocol::failure_notice) {
                        outlet.writer.write_item(&notice)?;
                    }
                    return outlet.writer.finish().map(drop);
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
            self.notify();
        }
        Ok(over)
    }

    /// The reader may yet find that the peer left, or why it gave up, so it has the first word.
    fn writer_failed(&self, peer: usize, fault: &driver::Error) {
        let (mut state, since) = (self.state(), Instant::now());
        while state.failure.is_none() && !state.links[&peer].peer_ended {
            let Some(left) = GRACE.checked_sub(since.elapsed()) else {
                self.fail_in(&mut state, self.blame(peer, fault));
                return;
            };
            state = sleep(&self.changed, state, left);
        }
    }

    /// A fault on a link is the peer's, unless this rank has run short.
    fn blame(&self, peer: usize, fault: &driver::Error) -> Error {
        let error = match Error::from(fault.clone()) {
            own if own.is_own_shortage() => own.at(self.identity.rank),
            _ => Error::on_link(peer, fault),
        };
        // The first two keys are those of the envelope and of the message in it.
        error.below(2)
    }

    fn thread_ended(&self, peer: usize) {
        let mut state = self.state();
        let link = state.links.get_mut(&peer).expect("links are never removed");
        link.peer_ended = true;
        link.wake();
        if link.phase == (Phase::Up { threads: 2 }) {
            link.phase = Phase::Up { threads: 1 };
        } else {
            link.close();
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
