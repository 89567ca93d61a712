//! Whole pages for large buffers, on Linux.
//!
//! Buffers are cut one after another from mappings that ask for huge pages, so that tensors smaller
//! than a huge page share one fault. Each cut is unmapped on its own, so none pins its neighbours. A
//! bounded pool keeps the last few that were dropped, which spares a steady reader any fault at all.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr::{self, NonNull};
use std::sync::Mutex;
use std::{mem, slice};

const HUGE_PAGE: usize = 2 << 20;
const ARENA_BYTES: usize = 16 << 20;
const POOL_BYTES: usize = 128 << 20;
const POOL_REGIONS: usize = 256;

/// Only ever locked with `try_lock`: a child of `fork` may inherit it locked.
static SUPPLY: Mutex<Supply> = Mutex::new(Supply { arena: None, pool: VecDeque::new(), pooled: 0 });

/// `len` initialised bytes at the start of a page.
pub(super) struct Pages {
    region: Region,
    len: usize,
}

impl Pages {
    /// The bytes are zeros unless `recycled` allows the pool.
    pub(super) fn new(len: usize, recycled: bool) -> Option<Self> {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let size = len.checked_next_multiple_of(page)?;
        let region = match SUPPLY.try_lock() {
            Ok(mut supply) => supply.take(size, recycled),
            Err(_) => Region::map(size),
        }?;
        Some(Self { region, len })
    }

    pub(super) fn as_slice(&self) -> &[u8] {
        // SAFETY: the region owns at least `len` mapped bytes, which the kernel initialised.
        unsafe { slice::from_raw_parts(self.region.start.as_ptr(), self.len) }
    }

    pub(super) fn as_mut_slice(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` excludes every other borrow.
        unsafe { slice::from_raw_parts_mut(self.region.start.as_ptr(), self.len) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.region.size <= POOL_BYTES
            && let Ok(mut supply) = SUPPLY.try_lock()
        {
            supply.give(mem::replace(&mut self.region, Region::EMPTY));
        }
    }
}

struct Supply {
    /// Pages that were never handed out, and so hold zeros.
    arena: Option<Region>,
    /// Dropped regions, oldest first.
    pool: VecDeque<Region>,
    pooled: usize,
}

impl Supply {
    fn take(&mut self, size: usize, recycled: bool) -> Option<Region> {
        let fits = |region: &Region| (size..=size + size / 8).contains(&region.size);
        if recycled
            && size <= POOL_BYTES
            && let Some(at) = self.pool.iter().rposition(fits)
        {
            return self.pool.remove(at).inspect(|region| self.pooled -= region.size);
        }
        self.cut(size).or_else(|| {
            // What we hoard may be what stands between the process and its memory limit.
            *self = Self { arena: None, pool: VecDeque::new(), pooled: 0 };
            Region::map(size)
        })
    }

    fn cut(&mut self, size: usize) -> Option<Region> {
        if size > ARENA_BYTES / 2 {
            return Region::map(size);
        }
        if self.arena.as_ref().is_none_or(|arena| arena.size < size) {
            self.arena = Region::map(ARENA_BYTES);
        }
        Some(self.arena.as_mut()?.split_front(size))
    }

    fn give(&mut self, region: Region) {
        self.pooled += region.size;
        self.pool.push_back(region);
        while self.pooled > POOL_BYTES || self.pool.len() > POOL_REGIONS {
            self.pooled -= self.pool.pop_front().map_or(0, |oldest| oldest.size);
        }
    }
}

/// Sole ownership of `size` bytes of anonymous mapping; both ends are on page boundaries.
struct Region {
    start: NonNull<u8>,
    size: usize,
}

// SAFETY: a region is plain memory with one owner, like a `Box<[u8]>`.
unsafe impl Send for Region {}
// SAFETY: a shared region only gives shared access to its bytes.
unsafe impl Sync for Region {}

impl Region {
    const EMPTY: Self = Self { start: NonNull::dangling(), size: 0 };

    /// Maps `size` bytes that start on a huge page.
    fn map(size: usize) -> Option<Self> {
        let padded = size.checked_add(HUGE_PAGE)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice aliases nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), padded, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: the range was just mapped. Advice changes no byte, and may fail harmlessly.
        unsafe { libc::madvise(start, padded, libc::MADV_HUGEPAGE) };
        let mut whole = Self { start: NonNull::new(start.cast())?, size: padded };
        drop(whole.split_front(start.addr().wrapping_neg() % HUGE_PAGE));
        Some(whole.split_front(size))
    }

    fn split_front(&mut self, size: usize) -> Self {
        assert!(size <= self.size);
        let front = Self { start: self.start, size };
        // SAFETY: the result is within this region or just past its end.
        self.start = unsafe { self.start.add(size) };
        self.size -= size;
        front
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let start = self.start.as_ptr().cast();
        // SAFETY: this region alone owns these pages, and no borrow of them outlives it.
        unsafe {
            // Cutting a hole fails once a process has too many mappings; free the memory anyway.
            if self.size > 0 && libc::munmap(start, self.size) != 0 {
                libc::madvise(start, self.size, libc::MADV_DONTNEED);
            }
        }
    }
}
