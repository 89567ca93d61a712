//! The one place where a caller waits for another rank, and the ways in which a wait can end.
//!
//! In a collective call the rank waited for is often just waiting too. So a time-out is passed along
//! the waiting ranks, and the one at the end of the line fails the job in its own name.

use std::cell::Cell;
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};

use super::state::{Link, Order, Phase, Purpose, State, Wait};
use super::{GRACE, Node};
use crate::deadline;
use crate::error::{Result, error};
use crate::protocol::Overdue;
use crate::threads::sleep;

/// How often a waiting caller runs the interrupt check.
const INTERRUPT_PERIOD: Duration = Duration::from_millis(100);
/// How much sooner each rank in a line gives up on the next, so that the last is heard first.
const LEAD: Duration = Duration::from_millis(50);

thread_local! {
    /// Kept across waits, since a call may be many short ones, and for each thread, since only one
    /// may be able to see a signal.
    static NEXT_INTERRUPT_CHECK: Cell<Option<Instant>> = Cell::new(Some(Instant::now()));
}

/// Keeps this thread, which is none of the caller's, from running the caller's interrupt check.
pub(crate) fn ignore_interrupts() {
    NEXT_INTERRUPT_CHECK.set(None);
}

impl Node {
    /// Sleeps until `ready` gives a value, which depends on `peer`. It needs no deadline: the link
    /// to `peer` fails the job if that rank falls silent.
    pub(super) fn wait<T>(
        self: &Arc<Self>,
        peer: usize,
        purpose: Purpose,
        mut ready: impl FnMut(&mut State) -> Option<T>,
    ) -> Result<T> {
        self.check_process()?;
        let (own, wait, mut is_overdue) = (self.identity.rank, Wait { peer, purpose }, false);
        let mut state = self.state();
        state.waits.push(wait);
        let outcome = loop {
            // Once the others have been told of a time-out, the job is about to fail.
            if !is_overdue && let Some(value) = ready(&mut state) {
                break Ok(value);
            }
            self.raise_suspicion(&mut state);
            if let Err(error) = state.check(own) {
                break Err(error);
            }
            if peer != own && self.link(&mut state, peer).phase == Phase::Closed {
                break Err(error!(Left, "has left the job").at(peer));
            }
            let deadline = deadline::current().filter(|_| !is_overdue);
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                let Some(group) = purpose.collective() else {
                    break Err(match purpose {
                        Purpose::AnyMail(_) => {
                            error!(TimedOut, "no message came within the time-out")
                        }
                        _ => error!(TimedOut, "did not answer within the time-out").at(peer),
                    });
                };
                self.pass_on(&mut state, peer, Overdue { group, line: Vec::new() });
                is_overdue = true;
                continue;
            }
            let is_interrupted;
            (state, is_interrupted) = self.nap(state, deadline);
            if is_interrupted {
                break Err(error!(Interrupted, "was interrupted").at(own));
            }
        };
        state.waits.iter().position(|other| *other == wait).map(|at| state.waits.swap_remove(at));
        drop(state);
        outcome.inspect_err(|_| self.settle())
    }

    /// Sleeps until `ready` gives the result of some `work` on another thread, which then calls
    /// [`notify`](Self::notify). That work ends by itself if the job fails.
    pub(crate) fn wait_for_own<T>(&self, work: &str, ready: impl Fn() -> Option<T>) -> Result<T> {
        self.check_process()?;
        let (mut state, deadline, mut is_interrupted) = (self.state(), deadline::current(), false);
        loop {
            if is_interrupted {
                return Err(error!(Interrupted, "was interrupted").at(self.identity.rank));
            } else if let Some(value) = ready() {
                return Ok(value);
            } else if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                return Err(error!(TimedOut, "{work} did not end within the time-out"));
            }
            self.raise_suspicion(&mut state);
            (state, is_interrupted) = self.nap(state, deadline);
        }
    }

    /// Has those that wait look again.
    pub(crate) fn notify(&self) {
        // Under the lock, so that a caller cannot miss this between its check and its sleep.
        let _state = self.state();
        self.changed.notify_all();
    }

    /// Takes a time-out from the rank that waits for this one.
    pub(super) fn overdue(&self, overdue: Overdue) {
        let mut state = self.state();
        let is_in_group = |wait: &&Wait| wait.purpose.collective() == Some(overdue.group);
        let error = match state.waits.iter().find(is_in_group).map(|wait| wait.peer) {
            Some(next) if !overdue.line.contains(&next) => {
                return self.pass_on(&mut state, next, overdue);
            }
            Some(next) => error!(TimedOut, "and rank {next} wait for each other past the time-out"),
            None => {
                let first = overdue.line.first().unwrap_or(&self.identity.rank);
                error!(TimedOut, "did not come to a collective call within rank {first}'s time-out")
            }
        };
        self.fail_in(&mut state, error);
    }

    /// Tells `peer` of a time-out, and blames that rank unless the job fails soon for another.
    fn pass_on(&self, state: &mut State, peer: usize, mut overdue: Overdue) {
        let mut patience = Duration::ZERO;
        overdue.line.push(self.identity.rank);
        if let Some(link) = state.links.get_mut(&peer).filter(|link| Link::is_up(link))
            && let Ok(notice) = overdue.notice()
        {
            link.push(Order::Item(notice));
            patience = GRACE.saturating_sub(LEAD.saturating_mul(overdue.line.len() as u32));
        }
        let due = Instant::now() + patience;
        if state.suspicion.as_ref().is_none_or(|&(_, earlier)| due < earlier) {
            let error = error!(TimedOut, "did not answer a collective call within its time-out");
            state.suspicion = Some((error.at(peer), due));
            self.changed.notify_all();
        }
    }

    fn raise_suspicion(&self, state: &mut State) {
        if let Some((error, _)) = state.suspicion.take_if(|(_, due)| *due <= Instant::now()) {
            self.fail_in(state, error);
        }
    }

    /// Sleeps until there is news or something is due, and says whether the caller was interrupted.
    fn nap<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
        deadline: Option<Instant>,
    ) -> (MutexGuard<'a, State>, bool) {
        let check = self.settings.interrupt.as_ref().zip(NEXT_INTERRUPT_CHECK.get());
        let now = Instant::now();
        if let Some((is_interrupted, _)) = check.filter(|&(_, due)| due <= now) {
            NEXT_INTERRUPT_CHECK.set(Some(now + INTERRUPT_PERIOD));
            drop(state);
            let answer = is_interrupted();
            return (self.state(), answer);
        }
        let due = [deadline, check.map(|it| it.1), state.suspicion.as_ref().map(|it| it.1)];
        let left = due.into_iter().flatten().map(|due| due.saturating_duration_since(now)).min();
        (sleep(&self.changed, state, left.unwrap_or(Duration::MAX)), false)
    }
}
