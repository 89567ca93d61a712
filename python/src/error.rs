//! Turns the codec's errors into Python exceptions, and carries exceptions through `io::Error`.

use std::sync::Mutex;
use std::{fmt, io};

use pyo3::exceptions::{PyBlockingIOError, PyTimeoutError};
use pyo3::prelude::*;
use tensorwire_blocking_driver::{Error, ErrorKind};

use crate::value::path_to_python;

/// What a method of this module gives; `?` takes both kinds of error.
pub(crate) type Result<T> = std::result::Result<T, Exception>;

/// An error on its way to Python. It can be made without the GIL.
pub(crate) enum Exception {
    Codec(Error),
    Python(PyErr),
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        Self::Codec(error)
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        match exception {
            Exception::Codec(error) => Python::attach(|py| {
                let cause = error.io_error().filter(|_| error.kind() == ErrorKind::Io);
                cause.map_or_else(|| of_kind(py, &error), |cause| of_io(py, cause))
            })
            .unwrap_or_else(|failure| failure),
            Exception::Python(error) => error,
        }
    }
}

fn of_kind(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let path = error.path().map(|path| path_to_python(py, path)).transpose()?;
    let arguments = (format!("{:?}", error.kind()), error.to_string(), path, error.offset());
    py.import("tensorwire._errors")?.call_method1("of_kind", arguments).map(PyErr::from_value)
}

fn of_io(py: Python<'_>, error: &io::Error) -> PyResult<PyErr> {
    let carried = error.get_ref().and_then(|inner| inner.downcast_ref::<Carried>());
    if let Some(exception) = carried.and_then(|carried| carried.exception.lock().ok()?.take()) {
        return Ok(exception);
    }
    let (errno, text) = match (error.raw_os_error().filter(|_| cfg!(unix)), errno_name(error)) {
        (Some(errno), _) => {
            (errno, py.import("os")?.call_method1("strerror", (errno,))?.extract()?)
        }
        (None, Some(name)) => (py.import("errno")?.getattr(name)?.extract()?, error.to_string()),
        (None, None) => return Ok(io::Error::new(error.kind(), error.to_string()).into()),
    };
    py.import("builtins")?.call_method1("OSError", (errno, text)).map(PyErr::from_value)
}

/// An error that names its file has only its kind left, and Python's callers test `errno`.
fn errno_name(error: &io::Error) -> Option<&'static str> {
    Some(match error.kind() {
        io::ErrorKind::NotFound => "ENOENT",
        io::ErrorKind::PermissionDenied => "EACCES",
        io::ErrorKind::IsADirectory => "EISDIR",
        io::ErrorKind::NotADirectory => "ENOTDIR",
        io::ErrorKind::ReadOnlyFilesystem => "EROFS",
        io::ErrorKind::StorageFull => "ENOSPC",
        io::ErrorKind::QuotaExceeded => "EDQUOT",
        io::ErrorKind::FileTooLarge => "EFBIG",
        _ => return None,
    })
}

/// An exception from a source, a sink or a signal handler. It is raised once: where the failure is
/// sticky, later calls give an `OSError` rather than, say, a second `KeyboardInterrupt`.
#[derive(Debug)]
struct Carried {
    exception: Mutex<Option<PyErr>>,
    text: String,
}

impl fmt::Display for Carried {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the stream is broken: an earlier call failed with {}", self.text)
    }
}

impl std::error::Error for Carried {}

/// Runs Python code from within I/O, which has released the GIL.
pub(crate) fn call_python<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> io::Result<T> {
    Python::attach(|py| {
        call(py).map_err(|error| {
            if error.is_instance_of::<PyTimeoutError>(py) {
                return io::ErrorKind::TimedOut.into();
            }
            let text = error.to_string();
            io::Error::other(Carried { exception: Mutex::new(Some(error)), text })
        })
    })
}

/// What a source or sink in non-blocking mode raises when it is not ready.
pub(crate) fn not_ready() -> PyErr {
    PyBlockingIOError::new_err("the source or sink is in non-blocking mode, and not ready")
}
