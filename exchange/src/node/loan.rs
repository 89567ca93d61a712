//! Lends work that borrows the caller's memory to the threads of a link, for the length of a call.
//!
//! This is what scoped threads do, without starting threads for each call. A scope cannot end while
//! a link can still run what it was lent.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use tensorwire_blocking_driver as driver;

use super::link::Order;
use super::{Inlet, Landing, Node, Outlet, lock};
use crate::Result;
use crate::error::error;

/// Moves some bytes through one end of a link, and says whether they were the last.
type Step<'a, E> = Box<dyn FnMut(&mut E) -> driver::Result<bool> + Send + 'a>;

pub(crate) struct Loan<E> {
    /// Locked while it runs, and `None` once it is done or recalled.
    step: Mutex<Option<Step<'static, E>>>,
    done: AtomicBool,
}

/// The loans of one call.
pub(crate) struct Scope<'env> {
    node: Arc<Node>,
    sends: Vec<(usize, Arc<Loan<Outlet>>)>,
    receives: Vec<(Landing, Arc<Loan<Inlet>>)>,
    /// Invariant, so that nothing shorter-lived than the call can be lent.
    env: PhantomData<&'env mut &'env ()>,
}

impl<E> Loan<E> {
    /// Returns whether there is nothing more to do.
    pub(super) fn step(&self, end: &mut E) -> driver::Result<bool> {
        let mut slot = lock(&self.step);
        if let Some(step) = &mut *slot
            && step(end)?
        {
            *slot = None;
            self.done.store(true, Ordering::Release);
        }
        Ok(slot.is_none())
    }

    fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }

    /// Waits for a step that is running, and allows no more.
    fn recall(&self) {
        *lock(&self.step) = None;
    }
}

impl<'env> Scope<'env> {
    /// Runs `work`, and then waits for all that it lent. An error leaves transfers half done, so it
    /// fails the job.
    pub(crate) fn run(node: &Arc<Node>, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut scope =
            Self { node: node.clone(), sends: Vec::new(), receives: Vec::new(), env: PhantomData };
        work(&mut scope).and_then(|()| scope.wait()).map_err(|error| node.give_up(error))
    }

    /// Has the link to `peer` call `step` until it returns `true`.
    pub(crate) fn send(
        &mut self,
        peer: usize,
        step: impl FnMut(&mut Outlet) -> driver::Result<bool> + Send + 'env,
    ) {
        let loan = Self::lend(Box::new(step));
        self.sends.push((peer, loan.clone()));
        self.node.link(&mut self.node.state(), peer).push(Order::Loan(loan));
    }

    /// Has `step` called for each chunk from `peer` that bears the ticket which this returns.
    pub(crate) fn receive(
        &mut self,
        peer: usize,
        step: impl FnMut(&mut Inlet) -> driver::Result<bool> + Send + 'env,
    ) -> i64 {
        let (loan, mut state) = (Self::lend(Box::new(step)), self.node.state());
        state.tickets += 1;
        let ticket = state.tickets;
        self.receives.push(((peer, ticket), loan.clone()));
        state.landings.insert((peer, ticket), loan);
        ticket
    }

    /// Waits until fewer than `window` sends are under way.
    pub(crate) fn wait_for_room(&mut self, window: usize) -> Result<()> {
        if self.sends.len() >= window {
            let any_done = || self.sends.iter().any(|(_, loan)| loan.is_done());
            self.node.wait(self.sends[0].0, |_| any_done().then_some(()))?;
            self.sends.retain(|(_, loan)| !loan.is_done());
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        for (peer, loan) in &self.sends {
            self.node.wait(*peer, |_| loan.is_done().then_some(()))?;
        }
        for ((peer, _), loan) in &self.receives {
            self.node.wait(*peer, |_| loan.is_done().then_some(()))?;
        }
        Ok(())
    }

    fn lend<E>(step: Step<'env, E>) -> Arc<Loan<E>> {
        // SAFETY: only the lifetime changes. The scope keeps each loan until it is done, and
        // recalls the others when dropped; either drops the step. Only `run` makes a scope, and it
        // drops it before `'env` ends.
        let step = unsafe { mem::transmute::<Step<'env, E>, Step<'static, E>>(step) };
        Arc::new(Loan { step: Mutex::new(Some(step)), done: false.into() })
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            // This cuts any link on which a step is blocked.
            self.node.give_up(error!(Aborted, "panicked"));
        }
        self.sends.iter().for_each(|(_, loan)| loan.recall());
        for (key, loan) in &self.receives {
            loan.recall();
            self.node.state().landings.remove(key);
        }
    }
}
