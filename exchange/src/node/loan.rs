//! Work that a caller has lent to one of a link's threads.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tensorwire_blocking_driver as driver;

use crate::threads::lock;

/// Moves some bytes through one end of a link, and says whether they were the last.
pub(super) type Step<'a, E> = Box<dyn FnMut(&mut E) -> driver::Result<bool> + Send + 'a>;

pub(super) struct Loan<E> {
    /// Locked while it runs, and `None` once it is done or recalled.
    step: Mutex<Option<Step<'static, E>>>,
    done: AtomicBool,
}

impl<E> Loan<E> {
    pub(super) fn new(step: Step<'static, E>) -> Self {
        Self { step: Mutex::new(Some(step)), done: false.into() }
    }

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

    pub(super) fn is_done(&self) -> bool {
        self.done.load(Ordering::Acquire)
    }

    /// Waits for a step that is running, and allows no more.
    pub(super) fn recall(&self) {
        *lock(&self.step) = None;
    }
}
