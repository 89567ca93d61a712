//! Python's sources and sinks as `Read` and `Write`, for use while the GIL is released.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::error::{call_python, not_ready};
use crate::memory::{Borrowed, lend, lend_mut};

/// How often I/O takes the GIL to let Python handle signals.
pub(crate) const PULSE: Duration = Duration::from_millis(100);

/// A source or sink that belongs to Python.
pub(crate) trait Channel: Read + Write + Send + Sync {
    /// Takes note of what Python code may have changed since the last call.
    fn refresh(&mut self, _: Python<'_>) -> PyResult<()> {
        Ok(())
    }

    /// Ends a series of reads, after which Python code may look at the source.
    fn settle(&mut self) {}
}

/// The quickest way to use an `Endpoint` of `tensorwire._endpoints`.
pub(crate) fn channel(endpoint: Bound<'_, PyAny>) -> PyResult<Box<dyn Channel>> {
    #[cfg(target_os = "linux")]
    if let Some(socket) = endpoint.getattr("plain_socket")?.extract()? {
        return Ok(Box::new(crate::socket::Socket::new(socket, endpoint.unbind())));
    }
    let fills = endpoint.getattr("fills")?.extract()?;
    Ok(Box::new(Stream { endpoint: endpoint.unbind(), fills }))
}

/// Raises the capacity of a pipe, and leaves any other file alone.
#[pyfunction]
#[allow(unsafe_code)]
pub(crate) fn widen_pipe(descriptor: i32) {
    #[cfg(unix)]
    // SAFETY: the caller's file has this descriptor, and the GIL keeps it from being closed.
    tensorwire_blocking_driver::widen_pipe(unsafe {
        std::os::fd::BorrowedFd::borrow_raw(descriptor)
    });
    let _ = descriptor;
}

/// An endpoint that is used through its methods.
struct Stream {
    endpoint: Py<PyAny>,
    /// Whether it has `readinto` rather than `read`.
    fills: bool,
}

impl Channel for Stream {}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fills {
            return call_python(|py| {
                let readinto = self.endpoint.bind(py).getattr(intern!(py, "readinto"))?;
                transferred(lend_mut(&readinto, buffer)?.extract()?, buffer.len())
            });
        }
        // The copy must wait for `call_python` to find that the buffer is still there.
        let (data, len) = call_python(|py| {
            let data = self.endpoint.bind(py).call_method1(intern!(py, "read"), (buffer.len(),))?;
            let data = data.extract::<Option<Borrowed>>()?.ok_or_else(not_ready)?;
            transferred(Some(data.as_ref().len()), buffer.len()).map(|len| (data, len))
        })?;
        buffer[..len].copy_from_slice(data.as_ref());
        Ok(len)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        call_python(|py| {
            let write = self.endpoint.bind(py).getattr(intern!(py, "write"))?;
            transferred(lend(&write, bytes)?.extract()?, bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        call_python(|py| self.endpoint.call_method0(py, intern!(py, "flush")).map(drop))
    }
}

fn transferred(count: Option<usize>, most: usize) -> PyResult<usize> {
    match count.ok_or_else(not_ready)? {
        count if count <= most => Ok(count),
        count => Err(PyValueError::new_err(format!("a file claims {count} of {most} bytes"))),
    }
}

/// Lets Ctrl-C through to a long call that never blocks.
pub(crate) struct Pulse(Instant);

impl Pulse {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn check(&mut self) -> io::Result<()> {
        if self.0.elapsed() >= PULSE {
            call_python(|py| py.check_signals())?;
            *self = Self::start();
        }
        Ok(())
    }
}

/// Lets Ctrl-C and other threads through to a long walk, which holds the GIL.
#[derive(Default)]
pub(crate) struct Turns(u32);

impl Turns {
    /// Some milliseconds' worth: it may take five to get the GIL back.
    const ITEMS: u32 = 1 << 15;

    /// Counts one item.
    pub(crate) fn take(&mut self, py: Python<'_>) -> PyResult<()> {
        self.0 = (self.0 + 1) % Self::ITEMS;
        if self.0 == 0 {
            py.detach(|| ());
        }
        py.check_signals()
    }
}
