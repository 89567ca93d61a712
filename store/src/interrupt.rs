//! Lets a program's Ctrl-C end the waits for requests, on whichever threads they are.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::Result;

pub(crate) const PULSE: Duration = Duration::from_millis(100);
/// How long a request of futile work may take: enough for a sound server to clean up after it.
const GRACE: Duration = Duration::from_secs(2);

type Futility = Arc<dyn Fn() -> bool + Send + Sync>;

static CHECK: OnceLock<fn() -> io::Result<()>> = OnceLock::new();
/// When this changes, the waits end on threads that work for another.
static INTERRUPTS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// It is the thread's and not a wait's, so that a run of quick requests is interrupted too.
    static LAST_CHECK: Cell<Instant> = Cell::new(Instant::now());
    /// Whether this thread has named a URL, as one that only helps with another's read never does.
    static IS_OWN_MASTER: Cell<bool> = const { Cell::new(false) };
    static IS_FUTILE: RefCell<Option<Futility>> = const { RefCell::new(None) };
}

/// Has every thread that waits for a request call `check` ten times a second. Its error ends that
/// wait, and those of threads that help with a read. A save on another thread goes on. Only the
/// first call in a process counts.
pub fn set_interrupt_check(check: fn() -> io::Result<()>) {
    _ = CHECK.set(check);
}

/// Runs `work`, whose requests are made by threads that it waits for, on a thread of its own. So the
/// caller's is free to make [the check](set_interrupt_check).
pub fn interruptibly<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if CHECK.get().is_none() {
        return work();
    }
    let (done, ending) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || (work(), drop(done)).0)?;
        let mut checked = Ok(());
        while ending.recv_timeout(PULSE) == Err(mpsc::RecvTimeoutError::Timeout) {
            // Once interrupted, so are the requests that it goes on to.
            checked = checked
                .inspect_err(|_| _ = INTERRUPTS.fetch_add(1, Relaxed))
                .and_then(|()| check());
        }
        checked.and(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// Runs `work`. Once `is_futile` says so, it no longer waits for a server that has stalled.
pub fn unless_futile<T>(
    is_futile: impl Fn() -> bool + Send + Sync + 'static,
    work: impl FnOnce() -> T,
) -> T {
    struct Restore(Option<Futility>);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_FUTILE.set(self.0.take());
        }
    }

    let _outer = Restore(IS_FUTILE.replace(Some(Arc::new(is_futile))));
    work()
}

/// This thread's test for [`unless_futile`], to pass on to those that work for it.
pub(crate) fn futility() -> impl Fn() -> bool + Clone + Send + Sync + 'static {
    let is_futile = IS_FUTILE.with_borrow(Clone::clone);
    move || is_futile.as_ref().is_some_and(|is_futile| is_futile())
}

/// Whether this thread is to give up a wait that began at `start`.
pub(crate) fn is_hopeless(start: Instant) -> bool {
    start.elapsed() > GRACE && futility()()
}

/// Makes the program's check, if that is due on this thread.
pub(crate) fn check() -> Result<()> {
    if let Some(check) = CHECK.get().filter(|_| LAST_CHECK.get().elapsed() >= PULSE) {
        LAST_CHECK.set(Instant::now());
        check().inspect_err(|_| _ = INTERRUPTS.fetch_add(1, Relaxed))?;
    }
    Ok(())
}

/// From now on, only this thread's own check ends its waits.
pub(crate) fn ignore_others() {
    IS_OWN_MASTER.set(true);
}

/// Changes when a wait of this thread is to end for the interrupt of another.
pub(crate) fn count() -> u64 {
    if IS_OWN_MASTER.get() { 0 } else { INTERRUPTS.load(Relaxed) }
}
