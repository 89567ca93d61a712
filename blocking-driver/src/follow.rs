//! Reads a file while another process writes it forward.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use crate::input_file::open_to_read;
use crate::{Reader, Result};

/// The file is polled, since change notifications do not cross network file systems.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A source that waits at the end of a file for more to be written.
#[derive(Debug)]
pub struct GrowingFile {
    file: File,
    timeout: Duration,
}

impl GrowingFile {
    /// Reads `file` from where it stands. A read fails once nothing has come for `timeout`.
    pub fn new(file: File, timeout: Duration) -> Self {
        Self { file, timeout }
    }
}

impl Read for GrowingFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = Instant::now();
        loop {
            let len = self.file.read(buffer)?;
            // A file that has shrunk will not go on from here, so that is its end.
            if len > 0
                || buffer.is_empty()
                || self.file.metadata()?.len() < self.file.stream_position()?
            {
                return Ok(len);
            }
            let left = self.timeout.checked_sub(start.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
            thread::sleep(left.min(POLL_INTERVAL));
        }
    }
}

impl Reader<GrowingFile> {
    /// Follows a file that is being written with [`with_atomic(false)`](crate::FileOptions::with_atomic),
    /// and gives each item once the writer has flushed it. A read fails with
    /// [`TimedOut`](crate::ErrorKind::TimedOut) if the file has not grown for `timeout`, and may be
    /// tried again.
    pub fn follow(path: impl AsRef<Path>, timeout: Duration) -> Result<Self> {
        Ok(Self::new(GrowingFile::new(open_to_read(path.as_ref())?, timeout)))
    }
}
