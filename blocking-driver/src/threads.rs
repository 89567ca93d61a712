//! How many threads a large tensor may take.

use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

/// More than this would only wait for memory.
const MAX_DEFAULT: usize = 16;

static THREADS: LazyLock<AtomicUsize> = LazyLock::new(|| {
    let variable = |name| env::var(name).ok()?.parse::<NonZeroUsize>().ok().map(usize::from);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let share = cores / variable("LOCAL_WORLD_SIZE").unwrap_or(1);
    variable("TENSORWIRE_THREADS").unwrap_or(share.clamp(1, MAX_DEFAULT)).into()
});

/// How many threads may code or load at once. Unless it has been [set](set_threads), that is
/// `TENSORWIRE_THREADS`, or this process's share of the cores: they are divided by torchrun's
/// `LOCAL_WORLD_SIZE`, and 16 at most.
pub fn threads() -> usize {
    THREADS.load(Ordering::Relaxed)
}

/// Sets [`threads`] for the writers and loads that begin afterwards. 0 counts as 1.
pub fn set_threads(count: usize) {
    THREADS.store(count.max(1), Ordering::Relaxed);
}

/// Runs `task` on this thread and `threads - 1` others, and waits for all.
pub fn spread(threads: usize, task: &(dyn Fn() + Sync)) {
    thread::scope(|scope| {
        for _ in 1..threads {
            // A thread that cannot start leaves its share to the others.
            let _ = thread::Builder::new().spawn_scoped(scope, task);
        }
        task();
    });
}
