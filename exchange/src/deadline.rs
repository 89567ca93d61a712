//! A bound on how long one thread's calls wait for other ranks.

use std::cell::Cell;
use std::time::{Duration, Instant};

thread_local! {
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs `calls`, which together may wait for other ranks until `timeout` has passed. One that would
/// wait longer gives [`TimedOut`](crate::ErrorKind::TimedOut), and names the rank that is late.
///
/// A [`receive`](crate::Group::receive) that timed out can be tried again. Any other call is half
/// made, and fails the job. This bounds no work of the rank's own, such as writing a file, and no
/// other thread. Where bounds nest, the earliest counts.
///
/// ```
/// use std::time::Duration;
/// use tensorwire_exchange::{ErrorKind, JoinOptions, within};
///
/// let job = JoinOptions::new(0, 1).join()?;
/// let error = within(Duration::from_millis(10), || job.receive(0, 7)).unwrap_err();
/// assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(0)));
/// job.barrier()?;
/// # Ok::<(), tensorwire_exchange::Error>(())
/// ```
pub fn within<T>(timeout: Duration, calls: impl FnOnce() -> T) -> T {
    struct Restore(Option<Instant>);

    impl Drop for Restore {
        fn drop(&mut self) {
            DEADLINE.set(self.0);
        }
    }

    let outer = Restore(current());
    DEADLINE.set(Instant::now().checked_add(timeout).into_iter().chain(outer.0).min());
    calls()
}

pub(crate) fn current() -> Option<Instant> {
    DEADLINE.get()
}
