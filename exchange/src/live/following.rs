//! Drives a [`Client`] over links, with two threads for each.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tensorwire_blocking_driver as driver;
use tensorwire_blocking_driver::net::{Side, connect};

use super::client::{Client, Dial};
use super::link::Link;
use super::options::Settled;
use super::{NAP, PARTING, PROBE};
use crate::error::{Error, ErrorKind, Result};
use crate::threads::{lock, sleep, spawn};

pub(super) struct Following {
    pub(super) settled: Settled,
    start: Instant,
    state: Mutex<State>,
    /// Signalled when the client's news has changed, or a thread has ended.
    changed: Condvar,
}

pub(super) struct State {
    pub(super) client: Client,
    pub(super) bytes_received: u64,
    /// By link, once it runs: the thread that dials and writes, and what it has dialled.
    links: BTreeMap<u64, (Option<Thread>, Option<Arc<Link>>)>,
    /// A caller is waiting for the next dial, so that is not to be put off.
    is_urgent: bool,
}

impl Following {
    pub(super) fn start(client: Client, settled: Settled) -> Arc<Self> {
        let state = State { client, bytes_received: 0, links: BTreeMap::new(), is_urgent: false };
        let (start, state, changed) = (Instant::now(), state.into(), Condvar::new());
        let following = Arc::new(Self { settled, start, state, changed });
        following.tell(|_| ());
        following
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Gives the client an event, and does what follows from it.
    pub(super) fn tell<T>(self: &Arc<Self>, event: impl FnOnce(&mut Client) -> T) -> T {
        let State { client, links, .. } = &mut *self.state();
        let (before, outcome) = (client.news(), event(client));
        if client.news() != before {
            self.changed.notify_all();
        }
        for (&id, (writer, link)) in links.iter().filter(|(id, _)| !client.is_idle(**id)) {
            writer.iter().for_each(Thread::unpark);
            link.iter().filter(|_| !client.wants(id)).for_each(|link| link.cut());
        }
        for dial in client.take_dials() {
            let (id, following) = (dial.link, self.clone());
            match spawn("tensorwire-live".into(), move || following.run(dial)) {
                Ok(()) => _ = links.insert(id, (None, None)),
                // It is dialled again at the next event, which a caller's wait is too.
                Err(error) => client.lost(id, error.into()),
            }
        }
        outcome
    }

    /// Sleeps until the client's news is other than `seen`, or for `limit`.
    pub(super) fn nap(&self, seen: (u64, u64), limit: Duration) {
        let state = self.state();
        if state.client.news() == seen {
            drop(sleep(&self.changed, state, limit));
        }
    }

    /// What is known of a publisher that has gone holds only if no other has taken its place, so
    /// this looks.
    pub(super) fn probe(&self) {
        let (mut state, start) = (self.state(), Instant::now());
        let (client, attempts) = (&state.client, state.client.attempts());
        if client.is_away() && (client.has_ended() || client.has_staged()) {
            state.is_urgent = true;
            state.links.values().flat_map(|(writer, _)| writer).for_each(Thread::unpark);
            while state.client.attempts() == attempts && start.elapsed() < PROBE {
                state = sleep(&self.changed, state, NAP);
            }
            state.is_urgent = false;
        }
    }

    pub(super) fn stop(self: &Arc<Self>) {
        self.tell(Client::close);
        // Nothing can wake a thread that is dialling, so one may be left to its time-out.
        let (mut state, start) = (self.state(), Instant::now());
        while !state.links.is_empty() && start.elapsed() < PARTING {
            state = sleep(&self.changed, state, NAP);
        }
    }

    fn run(self: Arc<Self>, dial: Dial) {
        if let Err(error) = self.follow(&dial) {
            self.tell(|client| client.lost(dial.link, error));
        }
        self.state().links.remove(&dial.link);
        self.changed.notify_all();
    }

    fn follow(self: &Arc<Self>, &Dial { link: id, ref address, delay }: &Dial) -> Result<()> {
        let (start, mut state) = (Instant::now(), self.state());
        state.links.insert(id, (Some(thread::current()), None));
        while !state.is_urgent && state.client.wants(id) && start.elapsed() < delay {
            drop(state);
            thread::park_timeout(delay.saturating_sub(start.elapsed()));
            state = self.state();
        }
        if !state.client.wants(id) {
            return Ok(());
        }
        state.is_urgent = false;
        drop(state);

        let Settled { net, terms, sharing, .. } = &self.settled;
        let connection = connect(address, net).map_err(unreachable)?;
        let link = Arc::new(Link::new(connection, Side::Dialer, *terms, sharing)?);
        self.state().links.insert(id, (Some(thread::current()), Some(link.clone())));
        self.tell(|client| client.opened(id, self.start.elapsed()));
        let receive = |len, reply| {
            self.state().bytes_received += len as u64;
            let Some(reply) = reply else { return Ok(()) };
            self.tell(|client| client.receive(id, reply, self.start.elapsed()))
        };
        link.run(receive, || self.state().client.next(id))
    }
}

fn unreachable(error: driver::Error) -> Error {
    match error.kind() {
        driver::ErrorKind::Refused => error.into(),
        _ => Error::new(ErrorKind::Disconnected, error.message()).with_cause(error),
    }
}
