//! A coder that has met a kind of block allocates nothing for it again.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;
use tensorwire_codec::coding::Coder;

use crate::data::{any_block, any_dtype, any_update};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

#[global_allocator]
static COUNTING: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn scratch_memory_is_reused() {
    let rng = &mut Rng::with_seed(1);
    let cases = [(); 40].map(|()| {
        let base = any_block(rng, 4096);
        (any_dtype(rng), any_update(rng, &base), base)
    });
    let (mut coder, mut stored, mut block) = (Coder::new(), Vec::new(), vec![0; 4096]);
    let [first, second] = [(); 2].map(|()| {
        let before = ALLOCATIONS.get();
        for (dtype, new, base) in &cases {
            stored.clear();
            coder.compress(dtype, base, &mut stored);
            coder.decompress(&stored, &mut block).unwrap();
            stored.clear();
            coder.delta(dtype, base, new, &mut stored);
            coder.check(&stored, base).unwrap();
            coder.apply_in_place(&stored, &mut block).unwrap();
            coder.apply(&stored, base, &mut block).unwrap();
        }
        ALLOCATIONS.get() - before
    });
    assert!(first > 0);
    assert_eq!(second, 0);
}
