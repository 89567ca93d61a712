//! Drives a [`Server`] over links: a thread that accepts, one that codes ahead, and two for each link.
//!
//! No thread holds the lock while it codes or waits for a socket, so `publish` never waits for one.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::net::Listener;
use tensorwire_blocking_driver::{self as driver, Buffer, check_headroom};
use tracing::{debug, warn};

use super::link::{Link, Next};
use super::message::{Notes, Reply, Request};
use super::options::Settled;
use super::server::{Server, Step, Work};
use super::store::Scratch;
use super::{NAP, PARTING, Publication};
use crate::error::{ErrorKind, Report, Result, error};
use crate::threads::{lock, sleep, spawn};

/// The most that coding one batch allocates.
const WORK_BYTES: u64 = 12 << 20;

pub(super) struct Serving {
    pub(super) settled: Settled,
    listener: Listener<Result<Link>>,
    max_subscribers: usize,
    state: Mutex<State>,
    /// Signalled when work has ended, or a thread.
    changed: Condvar,
}

struct State {
    server: Server,
    /// By session, each with the thread that writes to it once that runs.
    links: BTreeMap<u64, (Arc<Link>, Option<Thread>)>,
    coder: Option<Thread>,
    threads: usize,
    is_stopped: bool,
}

impl Serving {
    pub(super) fn start(
        server: Server,
        listener: Listener<Result<Link>>,
        settled: Settled,
        max_subscribers: usize,
    ) -> Result<Arc<Self>> {
        let state =
            State { server, links: BTreeMap::new(), coder: None, threads: 0, is_stopped: false };
        let (state, changed) = (state.into(), Condvar::new());
        let serving = Arc::new(Self { settled, listener, max_subscribers, state, changed });
        let started = serving.spawn(Self::accept).and_then(|()| serving.spawn(Self::code_ahead));
        started.inspect_err(|_| serving.stop()).map(|()| serving)
    }

    pub(super) fn inspect<T>(&self, look: impl FnOnce(&Server) -> T) -> T {
        look(&self.state().server)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self.inspect(Server::is_closing) {
            true => Err(error!(Invalid, "the publisher is closed")),
            false => Ok(()),
        }
    }

    /// Takes back a snapshot's memory, once the batches that are being coded from it are done.
    pub(super) fn reclaim(&self, serial: u64) -> Option<Buffer> {
        let mut state = self.state();
        let bytes = state.server.evict(serial)?;
        while Arc::strong_count(&bytes) > 1 {
            state = sleep(&self.changed, state, NAP);
        }
        Arc::into_inner(bytes)
    }

    pub(super) fn commit(&self, snapshot: Buffer, report: Publication, notes: Notes) {
        let mut state = self.state();
        state.server.commit(snapshot, report, notes);
        state.wake_all();
    }

    /// Takes no more subscribers, and waits until those that are here have hung up.
    pub(super) fn linger(&self, limit: Duration) -> Result<()> {
        let (mut state, start) = (self.state(), Instant::now());
        state.server.close();
        state.wake_all();
        self.listener.close();
        // Even with no time to fetch, they are to hear that this is no crash.
        while !state.links.is_empty() && start.elapsed() < limit.max(NAP) {
            drop(sleep(&self.changed, state, NAP));
            self.settled.check_interrupt()?;
            state = self.state();
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.listener.close();
        let (mut state, start) = (self.state(), Instant::now());
        state.is_stopped = true;
        state.server.stop();
        state.links.values().for_each(|(link, _)| link.cut());
        state.wake_all();
        while state.threads > 0 && start.elapsed() < PARTING {
            state = sleep(&self.changed, state, NAP);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn spawn(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> Result<()> {
        let (serving, mut state) = (self.clone(), self.state());
        spawn("tensorwire-live".into(), move || {
            work(&serving);
            serving.state().threads -= 1;
            serving.changed.notify_all();
        })?;
        state.threads += 1;
        Ok(())
    }

    fn accept(self: &Arc<Self>) {
        loop {
            let admitted = match self.listener.accept() {
                Err(error) if error.kind() == driver::ErrorKind::Misuse => return,
                accepted => accepted.map_err(Into::into).and_then(|it| self.admit(it?)),
            };
            if let Err(error) = admitted {
                warn!("turned a subscriber away: {error}");
            }
        }
    }

    fn admit(self: &Arc<Self>, link: Link) -> Result<()> {
        let (link, mut state) = (Arc::new(link), self.state());
        if state.links.len() >= self.max_subscribers {
            drop(state);
            let error = error!(
                OverLimit,
                "the publisher serves {} subscribers at most", self.max_subscribers
            );
            link.send(Some(&Reply::Refusal(Report::from(&error))), &mut Vec::new())?;
            return Err(error);
        }
        if state.is_stopped {
            return Ok(());
        }
        let session = state.server.open();
        state.links.insert(session, (link.clone(), None));
        drop(state);
        self.spawn(move |serving| serving.serve(session, &link))
            .inspect_err(|_| self.hang_up(session))
    }

    fn serve(&self, session: u64, link: &Link) {
        let (writer, mut scratch) = (thread::current(), Scratch::default());
        self.state().links.entry(session).and_modify(|(_, it)| *it = Some(writer.clone()));
        let peer = link.peer;
        debug!("subscriber {peer} has come");
        let receive = |_, request: Option<Request>| {
            let Some(request) = request else { return Ok(()) };
            let mut state = self.state();
            let outcome = state.server.receive(session, request);
            state.coder.iter().chain([&writer]).for_each(Thread::unpark);
            drop(state);
            // The link stays up until the writer has sent the refusal.
            outcome.unwrap_or_else(|error| warn!("refused subscriber {peer}: {error}"));
            Ok(())
        };
        let next = || {
            if let Err(error) = check_headroom(WORK_BYTES) {
                warn!("dropped subscriber {peer}: {error}");
                return Next::HangUp;
            }
            let step = self.state().server.next(session);
            match step {
                Step::Link(next) => next,
                Step::Work(work) => self.work(work, &mut scratch).map_or(Next::Idle, Next::Send),
            }
        };
        match link.run(receive, next) {
            Err(error) if error.kind() != ErrorKind::Disconnected => {
                warn!("dropped subscriber {peer}: {error}");
            }
            _ => debug!("subscriber {peer} has gone"),
        }
        self.hang_up(session);
    }

    fn hang_up(&self, session: u64) {
        let mut state = self.state();
        state.server.hang_up(session);
        state.links.remove(&session);
    }

    fn code_ahead(self: &Arc<Self>) {
        let mut scratch = Scratch::default();
        self.state().coder = Some(thread::current());
        loop {
            let (has_room, mut state) = (check_headroom(WORK_BYTES).is_ok(), self.state());
            if state.is_stopped {
                return;
            }
            let work = has_room.then(|| state.server.work_ahead()).flatten();
            drop(state);
            work.map_or_else(thread::park, |work| _ = self.work(work, &mut scratch));
        }
    }

    fn work(&self, work: Work, scratch: &mut Scratch) -> Option<Reply> {
        let start = Instant::now();
        let layer = work.task.run(scratch);
        let mut state = self.state();
        let reply = state.server.finish(work, layer, start.elapsed());
        for session in state.server.waiting() {
            state.links.get(&session).and_then(|it| it.1.as_ref()).inspect(|it| it.unpark());
        }
        self.changed.notify_all();
        reply
    }
}

impl State {
    fn wake_all(&self) {
        self.links
            .values()
            .flat_map(|(_, writer)| writer)
            .chain(&self.coder)
            .for_each(Thread::unpark);
    }
}
