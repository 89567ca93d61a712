//! A local file as an archive's source, for a process in which Python may run meanwhile.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};

use tensorwire_blocking_driver::{InputFile, Pace, ReadAt};

use crate::endpoint::Pulse;

/// Its reads fail at Ctrl-C, on the thread that opened it.
pub(crate) struct LocalFile {
    file: InputFile,
    opener: ThreadId,
    pulse: Mutex<Pulse>,
    is_hurried: AtomicBool,
}

impl LocalFile {
    pub(crate) fn new(file: File) -> Self {
        let (opener, pulse) = (thread::current().id(), Mutex::new(Pulse::start()));
        Self { file: file.into(), opener, pulse, is_hurried: AtomicBool::new(false) }
    }

    /// Runs `reads` with no signal handler in between, so that this thread runs no Python code.
    pub(crate) fn undisturbed<T>(&self, reads: impl FnOnce() -> T) -> T {
        let _held = self.pulse.lock().unwrap_or_else(PoisonError::into_inner);
        reads()
    }

    /// Likewise, and they fail rather than wait for the disk.
    pub(crate) fn hurried<T>(&self, reads: impl FnOnce() -> T) -> T {
        self.undisturbed(|| {
            self.is_hurried.store(true, Relaxed);
            let result = reads();
            self.is_hurried.store(false, Relaxed);
            result
        })
    }
}

impl ReadAt for LocalFile {
    fn byte_len(&self) -> io::Result<u64> {
        self.file.byte_len()
    }

    fn pace(&self) -> Pace {
        self.file.pace()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        if self.is_hurried.load(Relaxed) {
            return self.file.read_cached_at(buffer, offset);
        }
        // The lock is also taken if a signal handler is what reads.
        if thread::current().id() == self.opener
            && let Ok(mut pulse) = self.pulse.try_lock()
        {
            pulse.check()?;
        }
        self.file.read_exact_at(buffer, offset)
    }
}
