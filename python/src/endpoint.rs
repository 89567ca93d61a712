//! Python's sources and sinks as `Read` and `Write`, for use while the GIL is released.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::error::{call_python, not_ready};
use crate::memory::{lend, lend_mut};

/// How often I/O takes the GIL to let Python handle signals.
pub(crate) const PULSE: Duration = Duration::from_millis(100);

/// A source or sink that belongs to Python.
pub(crate) trait Channel: Read + Write + Send + Sync {
    /// Takes note of what Python code may have changed since the last call.
    fn refresh(&mut self, _: Python<'_>) -> PyResult<()> {
        Ok(())
    }
}

/// The quickest way to use an `Endpoint` of `tensorwire._endpoints`.
pub(crate) fn channel(endpoint: Bound<'_, PyAny>) -> PyResult<Box<dyn Channel>> {
    #[cfg(target_os = "linux")]
    if let Some(socket) = endpoint.getattr("plain_socket")?.extract()? {
        return Ok(Box::new(crate::socket::Socket::new(socket)));
    }
    Ok(Box::new(Stream(endpoint.unbind())))
}

/// An endpoint that is used through its `readinto`, `write` and `flush`.
struct Stream(Py<PyAny>);

impl Channel for Stream {}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        call_python(|py| {
            let read = lend_mut(&self.0.bind(py).getattr(pyo3::intern!(py, "readinto"))?, buffer)?;
            transferred(&read, buffer.len())
        })
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        call_python(|py| {
            let written = lend(&self.0.bind(py).getattr(pyo3::intern!(py, "write"))?, bytes)?;
            transferred(&written, bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        call_python(|py| self.0.call_method0(py, pyo3::intern!(py, "flush")).map(drop))
    }
}

fn transferred(count: &Bound<'_, PyAny>, most: usize) -> PyResult<usize> {
    match count.extract::<Option<usize>>()?.ok_or_else(not_ready)? {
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
