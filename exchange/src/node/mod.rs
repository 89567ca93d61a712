//! One rank's end of a job: its links, the mail that has come over them, and how the job ended.
//!
//! Each link has a thread that always reads and one that writes or pings, so no order of calls can
//! deadlock and a rank that computes stays alive. Callers only queue work and [`wait`](Node::wait).
//! The first failure becomes the state, and every link passes it on before it closes.

mod dial;
mod link;
mod loan;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

pub(crate) use link::{Inlet, Outlet};
use link::{Link, Order, Phase};
pub(crate) use loan::{Loan, Scope};
use tensorwire_blocking_driver::{Item, Limits};

use crate::error::error;
use crate::protocol::{Address, Identity};
use crate::transport::Transport;
use crate::{Error, ErrorKind, Result};

/// How long the true cause of a failure may take to get here, or from here to the other ranks.
const GRACE: Duration = Duration::from_secs(2);
/// How often a waiting caller runs the interrupt check.
const INTERRUPT_PERIOD: Duration = Duration::from_millis(100);

pub(crate) type Interrupt = Arc<dyn Fn() -> bool + Send + Sync>;

/// A sender, and the ticket that it was given.
type Landing = (usize, i64);

pub(crate) struct Node {
    pub(crate) identity: Identity,
    pub(crate) bytes_sent: AtomicU64,
    pub(crate) bytes_received: AtomicU64,
    transport: Box<dyn Transport>,
    limits: Limits,
    interrupt: Option<Interrupt>,
    state: Mutex<State>,
    /// Signalled when anything that a caller may wait for has happened.
    changed: Condvar,
}

pub(crate) struct State {
    stage: Stage,
    failure: Option<(Error, Instant)>,
    links: HashMap<usize, Link>,
    mail: HashMap<(usize, Address), VecDeque<Item>>,
    /// Where the chunks of each expected transfer go.
    landings: HashMap<Landing, Arc<Loan<Inlet>>>,
    tickets: i64,
    /// How many collective calls each group has made.
    calls: HashMap<u64, u64>,
    next_interrupt_check: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Other ranks may take this long to appear.
    Joining(Duration),
    Working,
    Leaving,
}

impl Node {
    pub(crate) fn start(
        identity: Identity,
        transport: Box<dyn Transport>,
        limits: Limits,
        interrupt: Option<Interrupt>,
        patience: Option<Duration>,
    ) -> Result<Arc<Self>> {
        let state = State {
            stage: Stage::Joining(patience.unwrap_or(GRACE)),
            failure: None,
            links: HashMap::new(),
            mail: HashMap::new(),
            landings: HashMap::new(),
            tickets: 0,
            calls: HashMap::new(),
            next_interrupt_check: Instant::now(),
        };
        let node = Arc::new(Self {
            identity,
            bytes_sent: 0.into(),
            bytes_received: 0.into(),
            transport,
            limits,
            interrupt,
            state: state.into(),
            changed: Condvar::new(),
        });
        node.transport.serve(&node)?;
        Ok(node)
    }

    /// Notes that every rank has appeared, so one that cannot be reached has failed.
    pub(crate) fn joined(&self) {
        self.state().stage = Stage::Working;
    }

    /// Refuses new work once the job has failed or this rank has left it.
    pub(crate) fn check(&self) -> Result<()> {
        let outcome = self.state().check(self.identity.rank);
        outcome.inspect_err(|_| self.settle())
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.state().failure.is_some()
    }

    pub(crate) fn link_count(&self) -> usize {
        self.state().links.values().filter(|link| link.is_up()).count()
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

    /// Files mail that has come from `peer`.
    pub(crate) fn deliver(&self, peer: usize, address: Address, item: Item) {
        self.state().mail.entry((peer, address)).or_default().push_back(item);
        self.changed.notify_all();
    }

    /// Waits for the oldest mail from `peer` at `address`.
    pub(crate) fn collect(self: &Arc<Self>, peer: usize, address: Address) -> Result<Item> {
        self.wait(peer, |state| {
            let queue = state.mail.get_mut(&(peer, address))?;
            let item = queue.pop_front();
            if queue.is_empty() {
                state.mail.remove(&(peer, address));
            }
            item
        })
    }

    /// Sleeps until `ready` gives a value, which depends on `peer`. There is no deadline: the link
    /// to `peer` fails the job if that rank falls silent.
    pub(crate) fn wait<T>(
        self: &Arc<Self>,
        peer: usize,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        let mut state = self.state();
        loop {
            if let Some(value) = ready(&mut state) {
                return Ok(value);
            }
            if let Err(error) = state.check(self.identity.rank) {
                drop(state);
                self.settle();
                return Err(error);
            }
            if peer != self.identity.rank && self.link(&mut state, peer).phase == Phase::Closed {
                return Err(error!(Left, "has left the job").at(peer));
            }
            let left =
                crate::deadline::current().map(|at| at.saturating_duration_since(Instant::now()));
            let left = left.unwrap_or(Duration::MAX);
            if left.is_zero() {
                return Err(error!(TimedOut, "did not answer within the call's time-out").at(peer));
            }
            let due_in = state.next_interrupt_check.saturating_duration_since(Instant::now());
            state = match &self.interrupt {
                None => sleep(&self.changed, state, left),
                Some(_) if !due_in.is_zero() => sleep(&self.changed, state, due_in.min(left)),
                Some(interrupted) => {
                    state.next_interrupt_check = Instant::now() + INTERRUPT_PERIOD;
                    drop(state);
                    if interrupted() {
                        return Err(error!(Interrupted, "was interrupted").at(self.identity.rank));
                    }
                    self.state()
                }
            };
        }
    }

    /// Fails the job, unless it has failed already, and waits until the neighbours know. Returns
    /// the job's first failure.
    pub(crate) fn give_up(&self, error: Error) -> Error {
        let first = self.fail(error);
        self.settle();
        first
    }

    /// As [`give_up`](Self::give_up), without the wait.
    pub(crate) fn fail(&self, error: Error) -> Error {
        let mut state = self.state();
        let error = error.at(self.identity.rank);
        let (first, _) = state.failure.get_or_insert((error, Instant::now())).clone();
        let unreachable = matches!(first.kind(), ErrorKind::TimedOut | ErrorKind::Disconnected);
        for (&peer, link) in &state.links {
            if unreachable && first.rank() == Some(peer) {
                link.cut();
            }
            link.wake();
        }
        self.changed.notify_all();
        first
    }

    /// Sends what is queued, ends every link and stops listening.
    pub(crate) fn leave(&self) -> Result<()> {
        let mut state = self.state();
        if std::mem::replace(&mut state.stage, Stage::Leaving) == Stage::Leaving {
            return Ok(());
        }
        state.links.values().for_each(Link::wake);
        self.changed.notify_all();
        while state.failure.is_none() && state.links.values().any(Link::is_busy) {
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        let failure = state.failure.clone();
        drop(state);
        self.settle();
        self.transport.close(failure.is_none());
        failure.map_or(Ok(()), |(error, _)| Err(error))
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

impl State {
    fn check(&self, own: usize) -> Result<()> {
        match (&self.failure, self.stage) {
            (Some((error, _)), _) => Err(error.clone()),
            (None, Stage::Leaving) => Err(error!(Left, "has left the job").at(own)),
            (None, _) => Ok(()),
        }
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for `signal`, at most for `limit`.
pub(crate) fn sleep<'a, T>(
    signal: &Condvar,
    guard: MutexGuard<'a, T>,
    limit: Duration,
) -> MutexGuard<'a, T> {
    signal.wait_timeout(guard, limit).unwrap_or_else(PoisonError::into_inner).0
}

pub(crate) fn spawn(name: String, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).spawn(work).map(drop)
}
