//! Locks that outlive a panic, and threads with names.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, thread};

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
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    spare_address_space();
    thread::Builder::new().name(name).spawn(work).map(drop)
}

/// glibc reserves 64 MiB of addresses for each thread's arena, so under `ulimit -v` a few links would
/// leave nothing for the next thread's stack. There, arenas get an eighth of the limit.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn spare_address_space() {
    use nix::libc::{M_ARENA_MAX, mallopt};
    use rustix::process::{Resource, getrlimit};

    let arenas = getrlimit(Resource::As).current.map(|limit| limit / (512 << 20));
    if let Some(arenas @ ..32) = arenas
        && std::env::var_os("MALLOC_ARENA_MAX").is_none()
    {
        // SAFETY: it only sets a number, under the allocator's lock.
        unsafe { mallopt(M_ARENA_MAX, arenas.max(1) as i32) };
    }
}
