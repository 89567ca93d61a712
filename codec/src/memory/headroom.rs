//! Turns a lack of memory into an error before a small allocation can abort the process.
//!
//! Rust's boxes and strings cannot fail, and an input may call for millions of them. So those who
//! make them count them here, and now and then one large allocation, which can fail, shows that
//! there is room for many more.

use std::cell::Cell;
use std::hint::black_box;

use crate::Result;
use crate::error::error;

/// The room that a probe looks for, in order. The first makes probes rare, and is past the size that
/// glibc would keep when it is freed. The second serves a process that lives near its limit.
const HEADROOMS: [u64; 2] = [40 << 20, 4 << 20];

thread_local! {
    /// How much may be allocated before the next probe.
    static ALLOWANCE: Cell<u64> = const { Cell::new(1 << 20) };
}

/// Says that the caller is about to make some `bytes` of allocations that cannot fail. Gives
/// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the process is too near its limit for that.
///
/// Most calls cost a subtraction.
#[inline]
pub fn check_headroom(bytes: u64) -> Result<()> {
    if is_allowed(bytes) { Ok(()) } else { probe(bytes) }
}

/// As [`check_headroom`], for `bytes` that have been allocated and may have been nearly the last.
pub(super) fn check_after(bytes: u64) -> Result<()> {
    if is_allowed(bytes) { Ok(()) } else { probe(0) }
}

#[inline]
fn is_allowed(bytes: u64) -> bool {
    let left = ALLOWANCE.get().saturating_sub(bytes);
    ALLOWANCE.set(left);
    left > 0
}

#[cold]
fn probe(bytes: u64) -> Result<()> {
    let fits = |headroom: &u64| {
        let len = usize::try_from(bytes.saturating_add(*headroom)).unwrap_or(usize::MAX);
        // An allocation that nothing uses may be compiled away.
        black_box(&mut Vec::<u8>::new()).try_reserve_exact(len).is_ok()
    };
    let headroom = (HEADROOMS.into_iter().find(fits))
        .ok_or_else(|| error!(OutOfMemory, "out of memory: this process is at its memory limit"))?;
    // Only a part of it, since the counts are rough and other threads allocate too.
    ALLOWANCE.set(headroom / 5);
    Ok(())
}
