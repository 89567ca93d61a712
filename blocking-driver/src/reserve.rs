//! Allocates a new file's blocks ahead of its writes.
//!
//! ext4 otherwise books each page on its own as it is written, which costs a third of the time. Other
//! file systems are left alone: some zero what is reserved, and some stop compressing it.

use std::fs::File;
use std::io;

/// Smaller files are not worth the calls.
const FIRST_STEP: u64 = 1 << 20;
/// The most disk that is held on a guess.
const MAX_STEP: u64 = 64 << 20;

#[derive(Debug)]
pub(crate) struct Reserve {
    written: u64,
    /// Where the reserved blocks end, or 0.
    end: u64,
    /// Once this much has been written, more is likely to follow.
    next_step: u64,
}

impl Reserve {
    /// `None` where reserving does not pay.
    pub(crate) fn for_file(file: &File) -> Option<Self> {
        is_on_ext4(file).then_some(Self { written: 0, end: 0, next_step: FIRST_STEP })
    }

    /// Reserves just what is sure to be written next. That leaves nothing to give back, for which
    /// the file system may wait on the disk.
    pub(crate) fn expect(&mut self, file: &File, len: u64) {
        self.extend(file, self.written + len);
        // The margin is for prefixes and an index.
        self.next_step = self.end + len / 32;
    }

    pub(crate) fn note_written(&mut self, file: &File, len: usize) {
        self.written += len as u64;
        if self.written >= self.next_step {
            self.extend(file, self.written + self.written.saturating_mul(2).min(MAX_STEP));
            self.next_step = self.end;
        }
    }

    fn extend(&mut self, file: &File, end: u64) {
        if end > self.end {
            allocate(file, self.written, end - self.written);
            self.end = end;
        }
    }

    /// Gives back the blocks past the file's end.
    pub(crate) fn release(self, file: &File) -> io::Result<()> {
        let len = file.metadata()?.len();
        if self.end > len { file.set_len(len) } else { Ok(()) }
    }
}

#[cfg(target_os = "linux")]
fn is_on_ext4(file: &File) -> bool {
    const EXT4_SUPER_MAGIC: rustix::fs::FsWord = 0xef53;
    rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == EXT4_SUPER_MAGIC)
}

/// A failure is of no account: if the disk is really full, a write will say so.
#[cfg(target_os = "linux")]
fn allocate(file: &File, offset: u64, len: u64) {
    let _ = rustix::fs::fallocate(file, rustix::fs::FallocateFlags::KEEP_SIZE, offset, len);
}

#[cfg(not(target_os = "linux"))]
fn is_on_ext4(_: &File) -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &File, _: u64, _: u64) {}
