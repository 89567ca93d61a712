//! The memory of one ring, which the other process can change but cannot take away.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicU8;
use std::{io, ptr, slice};

use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rustix::fs::{self, FallocateFlags, MemfdFlags, Mode, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};
use tensorwire_blocking_driver::Owner;

pub(super) const RING_BYTES: usize = 2 << 20;

/// A ring mapped twice in a row, so that any stretch of it is one slice.
pub(super) struct Mapping {
    start: *mut c_void,
    owner: Owner,
}

// SAFETY: it owns the mapping, and shows that only as atomics.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

/// Memory for one ring. It has no name, and ends with the last process that holds it.
pub(super) fn allocate() -> io::Result<OwnedFd> {
    // Past this limit comes a signal, and no error.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < RING_BYTES as u64) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let memory = fs::memfd_create("tensorwire", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fchmod(&memory, Mode::RUSR | Mode::WUSR)?;
    // Likewise for a page that cannot be had when it is first touched.
    fs::fallocate(&memory, FallocateFlags::empty(), 0, RING_BYTES as u64)?;
    fs::fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
    Ok(memory)
}

impl Mapping {
    /// Refuses `memory` that the other end could take away, since to touch it then raises `SIGBUS`.
    pub(super) fn new(memory: &OwnedFd) -> io::Result<Self> {
        // Huge pages can be sealed too, and yet be punched out and not come back.
        if !fs::fcntl_get_seals(memory)?.contains(SealFlags::SHRINK)
            || fstatfs(memory)?.filesystem_type() != TMPFS_MAGIC
            || fs::fstat(memory)?.st_size != RING_BYTES as i64
        {
            return Err(io::Error::other("the memory is not sealed at the size of a ring"));
        }
        let (access, shared) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED);
        // SAFETY: the system picks the addresses, and only the second half of them is replaced.
        unsafe {
            let start = mm::mmap(ptr::null_mut(), 2 * RING_BYTES, access, shared, memory, 0)?;
            let (mapping, again) = (Self { start, owner: Owner::current() }, start.add(RING_BYTES));
            mm::mmap(again, RING_BYTES, access, shared | MapFlags::FIXED, memory, 0)?;
            // A forked child that outlived this process would keep the memory.
            mm::madvise(start, 2 * RING_BYTES, Advice::LinuxDontFork)?;
            Ok(mapping)
        }
    }

    pub(super) fn twice(&self) -> &[AtomicU8] {
        // SAFETY: the mapping lasts as long as the borrow, and the seal keeps its pages there. No
        // call of a forked child gets as far as a link.
        unsafe { slice::from_raw_parts(self.start.cast(), 2 * RING_BYTES) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a forked child the addresses are free, and may be something else's by now.
        if !self.owner.is_inherited() {
            // SAFETY: nothing borrows the mapping any more.
            _ = unsafe { mm::munmap(self.start, 2 * RING_BYTES) };
        }
    }
}

/// Copies as many bytes as both have, and says how many.
pub(super) fn load(from: &[AtomicU8], to: &mut [u8]) -> usize {
    let len = from.len().min(to.len());
    // SAFETY: both have `len` bytes. They are plain bytes whatever the peer does to them meanwhile.
    unsafe { ptr::copy_nonoverlapping(from.as_ptr().cast(), to.as_mut_ptr(), len) };
    len
}

/// As [`load`], the other way.
pub(super) fn store(from: &[u8], to: &[AtomicU8]) -> usize {
    let len = from.len().min(to.len());
    // SAFETY: both have `len` bytes, and atomics may be written through a shared borrow.
    unsafe { ptr::copy_nonoverlapping(from.as_ptr(), to.as_ptr().cast_mut().cast(), len) };
    len
}
