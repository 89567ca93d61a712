//! A plain Python socket, used through its descriptor so that a transfer needs no GIL.
//!
//! No call blocks in the kernel for longer than a pulse: a signal that went to another thread, or
//! came just before the call, would not wake it. The socket's mode is left as it is.
//!
//! A reader asks only for bytes that it knows to be its own, which takes three reads for a small
//! tensor. So small reads are served from a peek, and what they took is then received in one call.

#![allow(unsafe_code)]

use std::io::{self, Cursor, IoSlice, IoSliceMut, Read, Write};
use std::mem::{self, MaybeUninit};
use std::os::fd::{BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::endpoint::{Channel, PULSE};
use crate::error::{call_python, not_ready};

/// How far a peek sees. A read of this much is worth a call of its own.
const PEEK: usize = 4 << 10;

pub(crate) struct Socket {
    object: Py<PyAny>,
    /// Its `timeout`, if it has one, goes before the socket's.
    endpoint: Py<PyAny>,
    descriptor: RawFd,
    timeout: Option<Duration>,
    is_blocking: bool,
    /// What the last peek saw. The socket still has it from `received` on.
    seen: Cursor<Vec<u8>>,
    received: usize,
}

impl Socket {
    pub(crate) fn new(object: Py<PyAny>, endpoint: Py<PyAny>) -> Self {
        Self {
            object,
            endpoint,
            descriptor: -1,
            timeout: None,
            is_blocking: true,
            seen: Cursor::default(),
            received: 0,
        }
    }

    /// Takes off the socket what has been read from the last peek.
    fn catch_up(&mut self) -> io::Result<()> {
        let mut scratch = [MaybeUninit::uninit(); PEEK];
        while self.received < self.seen.position() as usize {
            let owed = &mut scratch[..self.seen.position() as usize - self.received];
            let receive =
                |socket: BorrowedFd<'_>| Ok(net::recv(socket, &mut *owed, RecvFlags::DONTWAIT)?.1);
            match self.transfer(PollFlags::IN, receive)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                len => self.received += len,
            }
        }
        Ok(())
    }

    fn peek(&mut self) -> io::Result<()> {
        let mut seen = mem::take(&mut self.seen).into_inner();
        seen.clear();
        seen.reserve_exact(PEEK);
        self.received = 0;
        self.transfer(PollFlags::IN, |socket| {
            let flags = RecvFlags::DONTWAIT | RecvFlags::PEEK;
            Ok(net::recv(socket, spare_capacity(&mut seen), flags)?.0)
        })?;
        self.seen = Cursor::new(seen);
        Ok(())
    }

    fn transfer(
        &mut self,
        readiness: PollFlags,
        mut attempt: impl FnMut(BorrowedFd<'_>) -> Result<usize, Errno>,
    ) -> io::Result<usize> {
        let mut stalled = None;
        loop {
            if self.descriptor < 0 {
                return Err(Errno::BADF.into());
            }
            // SAFETY: the socket object, which we hold, had this descriptor at the last `refresh`.
            // Closing it from another thread in mid-call is a race that Python's own methods share.
            let socket = unsafe { BorrowedFd::borrow_raw(self.descriptor) };
            match attempt(socket) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                done => return Ok(done?),
            }
            let waited = stalled.get_or_insert_with(Instant::now).elapsed();
            let wait = match self.timeout {
                _ if !self.is_blocking => return call_python(|_| Err(not_ready())),
                Some(timeout) => timeout.checked_sub(waited).ok_or(io::ErrorKind::TimedOut)?,
                None => PULSE,
            };
            let wait = Timespec::try_from(wait.min(PULSE)).expect("a pulse is short");
            match poll(&mut [PollFd::new(&socket, readiness)], Some(&wait)) {
                Ok(0) | Err(Errno::INTR) => {
                    call_python(|py| py.check_signals().and_then(|()| self.refresh(py)))?;
                }
                ready => _ = ready?,
            }
        }
    }
}

impl Channel for Socket {
    fn refresh(&mut self, py: Python<'_>) -> PyResult<()> {
        let socket = self.object.bind(py);
        self.descriptor = socket.call_method0(pyo3::intern!(py, "fileno"))?.extract()?;
        let own: Option<f64> = socket.call_method0(pyo3::intern!(py, "gettimeout"))?.extract()?;
        let given: Option<f64> =
            self.endpoint.bind(py).getattr(pyo3::intern!(py, "timeout"))?.extract()?;
        self.is_blocking = given.is_some() || own != Some(0.0);
        self.timeout = given.or(own).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(())
    }

    fn settle(&mut self) {
        // What was read is sound. The next read that needs the socket tries again, and reports.
        _ = self.catch_up();
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_vectored(&mut [IoSliceMut::new(buffer)])
    }

    fn read_vectored(&mut self, slices: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        if self.seen.position() as usize == self.seen.get_ref().len() {
            self.catch_up()?;
            if slices.iter().map(|slice| slice.len()).sum::<usize>() >= PEEK {
                return self.transfer(PollFlags::IN, |socket| {
                    Ok(net::recvmsg(socket, slices, &mut Default::default(), RecvFlags::DONTWAIT)?
                        .bytes)
                });
            }
            self.peek()?;
        }
        self.seen.read_vectored(slices)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.transfer(PollFlags::OUT, |socket| {
            net::sendmsg(socket, slices, &mut Default::default(), flags)
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
