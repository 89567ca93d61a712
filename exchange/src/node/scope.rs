//! Lends work that borrows the caller's memory to the threads of a link, for the length of a call.
//!
//! This is what scoped threads do, without starting threads for each call. A scope cannot end while
//! a link can still run what it was lent.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::{mem, thread};

use tensorwire_blocking_driver as driver;

use super::Node;
use super::ends::{Inlet, Outlet};
use super::loan::{Loan, Step};
use super::state::{Landing, Order, Purpose};
use crate::error::{ErrorKind, Result, error};

/// The loans of one call.
pub(crate) struct Scope<'env> {
    node: Arc<Node>,
    purpose: Purpose,
    sends: Vec<(usize, Arc<Loan<Outlet>>)>,
    receives: Vec<(Landing, Arc<Loan<Inlet>>)>,
    /// Invariant, so that nothing shorter-lived than the call can be lent.
    env: PhantomData<&'env mut &'env ()>,
}

impl<'env> Scope<'env> {
    /// Runs `work`, and then waits for all that it lent. An error leaves transfers half done, so it
    /// fails the job, unless it is only that a message's receiver has left.
    pub(crate) fn run(
        node: &Arc<Node>,
        purpose: Purpose,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (sends, receives) = (Vec::new(), Vec::new());
        let mut scope = Self { node: node.clone(), purpose, sends, receives, env: PhantomData };
        work(&mut scope).and_then(|()| scope.wait()).map_err(|error| match error.kind() {
            ErrorKind::Left if purpose == Purpose::Link => error,
            _ => node.give_up(error),
        })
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
            self.node.wait(self.sends[0].0, self.purpose, |_| any_done().then_some(()))?;
            self.sends.retain(|(_, loan)| !loan.is_done());
        }
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        for (peer, loan) in &self.sends {
            self.node.wait(*peer, self.purpose, |_| loan.is_done().then_some(()))?;
        }
        for ((peer, _), loan) in &self.receives {
            self.node.wait(*peer, self.purpose, |_| loan.is_done().then_some(()))?;
        }
        Ok(())
    }

    fn lend<E>(step: Step<'env, E>) -> Arc<Loan<E>> {
        // SAFETY: only the lifetime changes. The scope keeps each loan until it is done, and
        // recalls the others when dropped; either drops the step. Only `run` makes a scope, and it
        // drops it before `'env` ends.
        let step = unsafe { mem::transmute::<Step<'env, E>, Step<'static, E>>(step) };
        Arc::new(Loan::new(step))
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
