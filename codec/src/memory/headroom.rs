//! Turns a lack of memory into an error before a small allocation can abort the process.
//!
//! Rust's boxes and strings cannot fail, and an input may call for millions of them. So those who
//! make them count them here, and now and then one large allocation, which can fail, shows that
//! there is room for many more.

use std::cell::Cell;
use std::hint::black_box;

use crate::Result;
use crate::error::error;

/// How much may be allocated between two probes.
const STEP: u64 = 8 << 20;
/// Several steps, since the counts are rough and other threads allocate too. It is also past the
/// size that glibc would keep when it is freed, so a probe's pages are never touched.
const HEADROOM: u64 = 40 << 20;

thread_local! {
    static SINCE_PROBE: Cell<u64> = const { Cell::new(0) };
}

/// Says that the caller is about to make some `bytes` of allocations that cannot fail. Gives
/// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the process is too near its limit for that.
///
/// Most calls cost an addition.
#[inline]
pub fn check_headroom(bytes: u64) -> Result<()> {
    if is_probe_due(bytes) { probe(bytes) } else { Ok(()) }
}

/// As [`check_headroom`], for `bytes` that have been allocated and may have been nearly the last.
pub(super) fn check_after(bytes: u64) -> Result<()> {
    if is_probe_due(bytes) { probe(0) } else { Ok(()) }
}

#[inline]
fn is_probe_due(bytes: u64) -> bool {
    let total = SINCE_PROBE.get().saturating_add(bytes);
    SINCE_PROBE.set(total);
    total >= STEP
}

#[cold]
fn probe(bytes: u64) -> Result<()> {
    let (mut room, len) = (Vec::<u8>::new(), bytes.saturating_add(HEADROOM));
    if !usize::try_from(len).is_ok_and(|len| room.try_reserve_exact(len).is_ok()) {
        return Err(error!(OutOfMemory, "out of memory: this process is at its memory limit"));
    }
    // An allocation that nothing uses may be compiled away.
    black_box(&mut room);
    SINCE_PROBE.set(0);
    Ok(())
}
