//! Writes runs past the caches, so that the lines which they replace need not be fetched first.

use std::arch::x86_64::{_MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128};
use std::ptr;

use super::copy::Copier;

const LINE: usize = 64;
/// A shorter run has too few whole lines to gain.
pub(super) const MIN_RUN: usize = 3 * LINE;
/// How many runs ahead the lines that a run only partly covers are asked for.
const AHEAD: isize = 8;
/// How many bytes ahead a long run's source is asked for. The processor's own guess stops at each page.
const LEAD: usize = 2 << 10;

/// # Safety
/// As for [`Copier::copy`], and a run must have [`MIN_RUN`] bytes at least.
pub(super) unsafe fn copy(copier: &Copier, from: *const u8, to: *mut u8) {
    let (run, mut last) = (copier.run, 0);
    // SAFETY: the caller vouches for every run. Its three parts make it up, and the middle one is
    // aligned. A prefetch of any address is harmless.
    unsafe {
        copier.visit(|source, target| {
            let (from, to) = (from.offset(source), to.offset(target));
            let start = to.addr().wrapping_neg() % LINE;
            let end = run - (run - start) % LINE;
            if end - start < run {
                let later = to.wrapping_offset((target - last).wrapping_mul(AHEAD));
                _mm_prefetch::<_MM_HINT_T0>(later.cast());
                _mm_prefetch::<_MM_HINT_T0>(later.wrapping_add(run - 1).cast());
                ptr::copy_nonoverlapping(from, to, start);
                ptr::copy_nonoverlapping(from.add(end), to.add(end), run - end);
            }
            for line in (start..end).step_by(LINE) {
                if run > LEAD {
                    _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(line + LEAD).cast());
                }
                for at in [0, 16, 32, 48].map(|at| line + at) {
                    _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                }
            }
            last = target;
        });
        // Nothing else orders those stores before what follows.
        _mm_sfence();
    }
}
