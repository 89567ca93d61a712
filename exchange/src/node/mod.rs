//! One rank's end of a job: its links, the mail that has come over them, and how the job ended.
//!
//! Each link has a thread that always reads and one that writes or pings, so no order of calls can
//! deadlock and a rank that computes stays alive. Callers only queue work and [`wait`](Node::wait).
//! The first failure becomes the state, and every link passes it on before it closes.
//!
//! A forked child has none of those threads, and may find the lock held. So whatever a caller can
//! reach first asks whose process this is.

mod dial;
mod ends;
mod link;
mod loan;
mod mail;
mod scope;
mod state;
mod wait;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

pub(crate) use ends::{Inlet, Outlet};
pub(crate) use scope::Scope;
pub(crate) use state::Purpose;
use state::{Link, Order, Stage, State, Wait};
use tensorwire_blocking_driver::net::NetOptions;
use tensorwire_blocking_driver::{Item, Limits, Owner};
pub(crate) use wait::ignore_interrupts;

use crate::deadline;
use crate::error::{Error, ErrorKind, Result, error};
use crate::protocol::{Address, Identity, Run, Topic};
use crate::threads::{lock, sleep};
use crate::transport::Transport;

/// How long the true cause of a failure may take to get here, or from here to the other ranks.
const GRACE: Duration = Duration::from_secs(2);

pub(crate) type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

/// The options that still count once a rank has joined, if only for a publisher or subscriber on it.
#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) net: NetOptions,
    pub(crate) listen: Option<String>,
    pub(crate) host: Option<String>,
    pub(crate) timeout: Duration,
    pub(crate) limits: Limits,
    pub(crate) max_unread_bytes: u64,
    pub(crate) shared_memory: Option<bool>,
    pub(crate) memory_may_change: bool,
    pub(crate) interrupt: Option<Interrupt>,
}

pub(crate) struct Node {
    pub(crate) identity: Identity,
    pub(crate) bytes_sent: Arc<AtomicU64>,
    pub(crate) bytes_received: Arc<AtomicU64>,
    pub(crate) owner: Owner,
    transport: Box<dyn Transport>,
    pub(crate) settings: Settings,
    state: Mutex<State>,
    /// Signalled when anything that a caller may wait for has happened.
    changed: Condvar,
}

impl Node {
    /// `patience` is for ranks that may not be listening yet.
    pub(crate) fn start(
        identity: Identity,
        transport: Box<dyn Transport>,
        settings: Settings,
        patience: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let node = Arc::new(Self {
            identity,
            bytes_sent: Arc::default(),
            bytes_received: Arc::default(),
            owner: Owner::current(),
            transport,
            state: State::new(patience.unwrap_or(GRACE), settings.max_unread_bytes).into(),
            settings,
            changed: Condvar::new(),
        });
        node.transport.serve(node.clone())?;
        Ok(node)
    }

    /// Notes that every rank has appeared, so one that cannot be reached has gone.
    pub(crate) fn joined(&self, run: Run) {
        let mut state = self.state();
        (state.stage, state.run) = (Stage::Working, run);
    }

    /// Refuses new work once the job has failed or this rank has left it.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_process()?;
        let outcome = self.state().check(self.identity.rank);
        outcome.inspect_err(|_| self.settle())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state().failure.is_some()
    }

    /// How many links are open, and how many of those are in shared memory.
    pub(crate) fn link_counts(&self) -> [usize; 2] {
        let count = |()| {
            let state = self.state();
            [Link::is_up, Link::is_shared_memory]
                .map(|is| state.links.values().filter(|it| is(it)).count())
        };
        self.check_process().map_or([0; 2], count)
    }

    /// The number of `group`'s next collective call.
    pub(crate) fn next_call(&self, group: u64) -> u64 {
        let mut state = self.state();
        let count = state.calls.entry(group).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// Queues a whole top-level item for `peer`.
    pub(crate) fn post(self: &Arc<Self>, peer: usize, item: Item) {
        self.link(&mut self.state(), peer).push(Order::Item(item));
    }

    /// Whether mail from `peer` may come in at `address`. What a caller waits for always may.
    pub(crate) fn check_room(&self, peer: usize, address: Address) -> Result<()> {
        let Topic::Tag(_) = address.topic else { return Ok(()) };
        let state = self.state();
        let is_awaited = state.waits.iter().any(|wait| {
            *wait == Wait { peer, purpose: Purpose::Mail(address) }
                || wait.purpose == Purpose::AnyMail(address)
        });
        if is_awaited { Ok(()) } else { state.mail.check_room() }
    }

    /// Files mail of so many `bytes` that has come from `peer`.
    pub(crate) fn deliver(&self, peer: usize, address: Address, item: Item, bytes: u64) {
        self.state().mail.put(peer, address, item, bytes);
        self.changed.notify_all();
    }

    /// Waits until there is mail from `peer` at `address`.
    pub(crate) fn probe(self: &Arc<Self>, peer: usize, address: Address) -> Result<()> {
        self.wait(peer, Purpose::Mail(address), |state| state.mail.has(peer, address).then_some(()))
    }

    /// Waits until there is mail at `address`, and gives the sender of the oldest. It fails if
    /// `witness` has left, so that a caller who tries each possible sender in turn cannot hang.
    pub(crate) fn probe_any(self: &Arc<Self>, witness: usize, address: Address) -> Result<usize> {
        self.wait(witness, Purpose::AnyMail(address), |state| state.mail.first_sender(address))
    }

    /// Waits for the oldest mail from `peer` at `address`.
    pub(crate) fn collect(self: &Arc<Self>, peer: usize, address: Address) -> Result<Item> {
        self.wait(peer, Purpose::Mail(address), |state| state.mail.take(peer, address))
    }

    /// Fails the job, unless it has failed already, and waits until the neighbours know. Returns
    /// the job's first failure.
    pub(crate) fn give_up(&self, error: Error) -> Error {
        if let Err(inherited) = self.check_process() {
            return inherited;
        }
        let first = self.fail(error);
        self.settle();
        first
    }

    /// Sends what is queued, ends every link and stops listening.
    pub(crate) fn leave(&self) -> Result<()> {
        self.check_process()?;
        let mut state = self.state();
        if std::mem::replace(&mut state.stage, Stage::Leaving) == Stage::Leaving {
            return Ok(());
        }
        state.links.values().for_each(Link::wake);
        self.changed.notify_all();
        while state.failure.is_none()
            && let Some((&peer, _)) = state.links.iter().find(|(_, link)| link.is_busy())
        {
            let left = deadline::current().map(|at| at.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                let error = error!(TimedOut, "did not end its link within the time-out");
                self.fail_in(&mut state, error.at(peer));
            } else {
                state = sleep(&self.changed, state, left.unwrap_or(Duration::MAX));
            }
        }
        // A call that needed a rank which had left has had its error. To the others it is no fault.
        let failure = state.failure.clone().filter(|(error, _)| error.kind() != ErrorKind::Left);
        drop(state);
        self.settle();
        self.transport.close(failure.is_none());
        failure.map_or(Ok(()), |(error, _)| Err(error))
    }

    fn check_process(&self) -> Result<()> {
        Ok(self.owner.check("job")?)
    }

    /// As [`give_up`](Self::give_up), without the wait.
    fn fail(&self, error: Error) -> Error {
        self.fail_in(&mut self.state(), error)
    }

    fn fail_in(&self, state: &mut State, error: Error) -> Error {
        self.changed.notify_all();
        state.fail(error.at(self.identity.rank))
    }

    /// After a failure, gives the links time to pass it on, and then cuts them. A process that
    /// exits next has told its neighbours why, and no link thread stays blocked.
    fn settle(&self) {
        let mut state = self.state();
        let Some((_, since)) = state.failure else { return };
        while state.links.values().any(Link::is_up)
            && let Some(left) = GRACE.checked_sub(since.elapsed())
        {
            state = sleep(&self.changed, state, left);
        }
        state.links.values().for_each(Link::cut);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}
