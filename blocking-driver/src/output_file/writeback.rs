//! Starts a file on its way to the disk while it is still being written, so that the sync at its
//! end has less to wait for.

use std::fs::File;

/// A multiple of the largest folio, so that none is sent while it is still being filled.
const STEP: u64 = 8 << 20;

#[derive(Debug, Default)]
pub(super) struct Writeback {
    written: u64,
    started: u64,
}

impl Writeback {
    pub(super) fn note_written(&mut self, file: &File, len: usize) {
        self.written += len as u64;
        let due = self.written - self.written % STEP;
        if due > self.started {
            start(file, self.started, due - self.started);
            self.started = due;
        }
    }
}

/// This does not wait, so it takes no report of a failure away from the sync.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn start(file: &File, offset: u64, len: u64) {
    use std::os::fd::AsRawFd;

    // SAFETY: the call takes no memory, and the descriptor is open.
    unsafe {
        libc::sync_file_range(file.as_raw_fd(), offset as _, len as _, libc::SYNC_FILE_RANGE_WRITE)
    };
}

#[cfg(not(target_os = "linux"))]
fn start(_: &File, _: u64, _: u64) {}
