//! What the benchmark asks of the allocator and the operating system.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs::{self, File};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use anyhow::Result;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
/// Off in timed trials, where two threads would contend for the count.
static COUNTING: AtomicBool = AtomicBool::new(false);
static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);

struct Counting;

#[inline]
fn count() {
    if COUNTING.load(Relaxed) {
        ALLOCATIONS.fetch_add(1, Relaxed);
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count();
        // SAFETY: the caller's contract is the same.
        unsafe { System.realloc(old, layout, size) }
    }

    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(old, layout) }
    }
}

/// How often the process asks the heap for memory during `work`.
pub(crate) fn allocations(work: impl FnOnce() -> Result<()>) -> Result<u64> {
    COUNTING.store(true, Relaxed);
    let result = work();
    COUNTING.store(false, Relaxed);
    let allocations = ALLOCATIONS.swap(0, Relaxed);
    result.map(|()| allocations)
}

/// Runs `work`, and says by how many KiB resident memory grew at most, where Linux's `/proc` tells.
pub(crate) fn peak_growth<T>(work: impl FnOnce() -> T) -> (T, Option<u64>) {
    let peak = || field("/proc/self/status", "VmHWM")?.strip_suffix(" kB")?.parse::<u64>().ok();
    release_free_memory();
    // Writing 5 brings the peak down to the present size.
    let before = fs::write("/proc/self/clear_refs", "5").ok().and_then(|()| peak());
    (work(), peak().zip(before).map(|(after, before)| after.saturating_sub(before)))
}

/// Has the allocator give its free pages back.
pub(crate) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// Allocates the first `len` bytes of a file, where the file system can.
pub(crate) fn reserve_disk(file: &File, len: usize) {
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len as u64);
    let _ = (file, len);
}

/// Runs `work`, and the threads that it starts, on one of the cores that this thread may use: the
/// `nth`, or the last if there are fewer.
#[cfg(target_os = "linux")]
pub(crate) fn on_core<T>(nth: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
    let (allowed, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    one.set(cores.take(nth + 1).last().expect("a thread runs somewhere"));
    sched_setaffinity(None, &one)?;
    let result = work();
    sched_setaffinity(None, &allowed)?;
    result
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn on_core<T>(_: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    work()
}

/// The hardware and the system, in a phrase.
pub(crate) fn describe() -> String {
    use std::env::consts::{ARCH, OS};
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let model = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "a processor".into());
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let version: Vec<_> = release.split('.').take(2).collect();
    format!("{cores} cores of {model} ({ARCH}), {OS} {}", version.join(".")).trim_end().into()
}

/// The value of the first `name: value` line of a file.
fn field(path: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().find(|line| line.starts_with(name))?.split_once(':')?;
    Some(value.trim().into())
}
