//! What makes a pipe fast: a large capacity, and writes much smaller than that.

use std::io::{self, IoSlice, Write};
use std::os::fd::AsFd;

/// Raises a pipe's capacity to 1 MiB where the system allows, which more than doubles its speed.
/// Either end will do. Does nothing to anything but a pipe.
pub fn widen_pipe(pipe: impl AsFd) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
    let _ = pipe;
}

/// The writing end of a pipe, at its fastest for a [`Writer`](crate::Writer).
///
/// A writer offers several frames at once, which suits a socket. A pipe's reader is locked out for
/// the whole of a write, so this passes on one frame at a time.
#[derive(Debug)]
pub struct PipeSink<W>(W);

impl<W: Write + AsFd> PipeSink<W> {
    /// Also [widens](widen_pipe) the pipe.
    pub fn new(pipe: W) -> Self {
        widen_pipe(&pipe);
        Self(pipe)
    }

    /// The pipe. Nothing is buffered here.
    pub fn into_inner(self) -> W {
        self.0
    }
}

impl<W: Write> Write for PipeSink<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        // A prefix and its payload. Were both empty, the caller would take the pipe for closed.
        let first = slices.iter().take_while(|slice| slice.is_empty()).count();
        self.0.write_vectored(&slices[first..slices.len().min(first + 2)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_write_takes_two_slices_from_the_first_that_has_bytes() {
        let (mut source, sink) = io::pipe().unwrap();
        let slices = ["", "", "ab", "c", "d"].map(|text| IoSlice::new(text.as_bytes()));
        assert_eq!(PipeSink::new(sink).write_vectored(&slices).unwrap(), 3);
        let mut arrived = String::new();
        source.read_to_string(&mut arrived).unwrap();
        assert_eq!(arrived, "abc");
    }
}
