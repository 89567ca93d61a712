//! Works through many files at once where each is a round trip away.

use std::sync::{Mutex, PoisonError};
use std::thread;

use tensorwire_blocking_driver::Result;

use crate::interrupt::{futility, interruptibly, unless_futile};
use crate::store::Store;

const THREADS: usize = 16;

/// Calls `work` for each of `jobs`, and begins no more after an error.
pub(crate) fn for_each<T>(
    store: &dyn Store,
    mut jobs: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    if !store.is_remote() {
        return jobs.try_for_each(work);
    }
    let threads = jobs.len().min(THREADS);
    let queue = Mutex::new(Some(jobs));
    let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let is_futile = futility();
    let run = || {
        let mut jobs = std::iter::from_fn(|| queue().as_mut()?.next());
        unless_futile(is_futile.clone(), || jobs.try_for_each(&work))
            .inspect_err(|_| *queue() = None)
    };
    interruptibly(|| {
        thread::scope(|scope| {
            // A thread that cannot start leaves its share to the others.
            let others = Vec::from_iter(
                (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, run)),
            );
            let join = |other: thread::ScopedJoinHandle<'_, _>| {
                other.join().unwrap_or_else(|p| std::panic::resume_unwind(p))
            };
            others.into_iter().map(join).fold(run(), Result::and)
        })
    })
}
