//! What makes a pipe fast: a large capacity, and writes much smaller than that.
//!
//! A reader or a writer sees to both once it has much to move. Not sooner, since a user's pipes
//! share a quota of pages.

use std::fs::File;
use std::io::{self, IoSlice, PipeReader, PipeWriter, Stdin, StdinLock, Stdout, StdoutLock, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{ChildStdin, ChildStdout};

use rustix::fs::{FileType, fstat};

use crate::OutputFile;
use crate::downcast::{behind, is};

/// Raises a pipe's capacity to 1 MiB where the system allows, which more than doubles its speed.
/// Either end will do. Does nothing to anything but a pipe.
///
/// A [`Reader`](crate::Reader) or a [`Writer`](crate::Writer) does this by itself to a `File`, a
/// standard stream, and the pipes of `std::io` and `std::process`.
pub fn widen_pipe(pipe: impl AsFd) {
    #[cfg(target_os = "linux")]
    if rustix::pipe::fcntl_getpipe_size(&pipe).is_ok_and(|capacity| capacity < 1 << 20) {
        let _ = rustix::pipe::fcntl_setpipe_size(&pipe, 1 << 20);
    }
    let _ = pipe;
}

/// Says whether a source or sink is a pipe, as far as its type lets that be seen, and widens it.
#[cold]
pub(crate) fn widen_if_pipe<E>(end: &E) -> bool {
    let widen = |descriptor: BorrowedFd<'_>| {
        widen_pipe(descriptor);
        fstat(descriptor).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo)
    };
    if is::<StdinLock<'_>, E>() || is::<&mut StdinLock<'_>, E>() {
        return widen(io::stdin().as_fd());
    } else if is::<StdoutLock<'_>, E>() || is::<&mut StdoutLock<'_>, E>() {
        return widen(io::stdout().as_fd());
    }
    let descriptors = [
        behind(end).map(File::as_fd),
        behind(end).and_then(OutputFile::file).map(File::as_fd),
        behind(end).map(PipeReader::as_fd),
        behind(end).map(PipeWriter::as_fd),
        behind(end).map(ChildStdin::as_fd),
        behind(end).map(ChildStdout::as_fd),
        behind(end).map(Stdin::as_fd),
        behind(end).map(Stdout::as_fd),
    ];
    descriptors.into_iter().flatten().any(widen)
}

/// A pipe's writing end, for where a [`Writer`](crate::Writer) cannot see that it is one, as behind
/// a `dyn Write`.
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

    #[cfg(target_os = "linux")]
    #[test]
    fn a_bare_pipe_is_widened_by_either_end_once_it_is_busy() {
        use crate::{DType, Item, Reader, Tensor, Writer};

        let capacity = |end: BorrowedFd<'_>| rustix::pipe::fcntl_getpipe_size(end).unwrap();
        let item = |len| Item::new(Tensor::zeroed(DType::UInt8, [len]).unwrap());
        let (source, mut sink) = io::pipe().unwrap();
        let (usual, mut writer) = (capacity(source.as_fd()), Writer::new(&mut sink));
        writer.write_item(&item(100)).and(writer.flush()).unwrap();
        assert_eq!(capacity(source.as_fd()), usual);
        writer.write_item(&item(40_000)).and(writer.finish()).unwrap();
        assert_eq!(capacity(source.as_fd()), 1 << 20);

        let (source, sink) = io::pipe().unwrap();
        let mut writer = Writer::new(Box::new(sink) as Box<dyn Write>);
        writer.write_item(&item(50_000)).and(writer.finish()).unwrap();
        assert_eq!(capacity(source.as_fd()), usual);
        assert_eq!(Reader::new(&source).read_item().unwrap(), Some(item(50_000)));
        assert_eq!(capacity(source.as_fd()), 1 << 20);
    }

    #[test]
    fn only_a_pipe_is_taken_for_one() {
        let (source, sink) = io::pipe().unwrap();
        let as_file = File::from(std::os::fd::OwnedFd::from(source));
        assert!(widen_if_pipe(&sink) && widen_if_pipe(&as_file) && widen_if_pipe(&&as_file));
        assert!(!widen_if_pipe(&tempfile::tempfile().unwrap()) && !widen_if_pipe(&[0u8; 4]));
    }
}
