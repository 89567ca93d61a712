//! Turns the codec's errors into Python exceptions, and carries exceptions through `io::Error`.

use std::error::Error as _;
use std::sync::Mutex;
use std::{io, iter};

use pyo3::exceptions::{PyBlockingIOError, PyTimeoutError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_blocking_driver::{Error, ErrorKind};

use crate::lease::check_in_use;
use crate::package::hook;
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
                cause.map_or_else(|| of_kind(py, &error), |cause| of_io(py, &error, cause))
            })
            .unwrap_or_else(|failure| failure),
            Exception::Python(error) => error,
        }
    }
}

/// Adds `path` to one of the package's errors that has none.
pub(crate) fn located(error: Exception, path: &Bound<'_, PyTuple>) -> Exception {
    let (py, error) = (path.py(), PyErr::from(error));
    let locate = || -> PyResult<()> {
        if error.value(py).is_instance(&hook!(py, _errors.Error)?)? {
            hook!(py, _errors.located)?.call1((error.value(py), path))?;
        }
        Ok(())
    };
    locate().err().unwrap_or(error).into()
}

fn of_kind(py: Python<'_>, error: &Error) -> PyResult<PyErr> {
    let path = error.path().map(|path| path_to_python(py, path)).transpose()?;
    let arguments = (format!("{:?}", error.kind()), error.to_string(), path, error.offset());
    py.import("tensorwire._errors")?.call_method1("of_kind", arguments).map(PyErr::from_value)
}

fn of_io(py: Python<'_>, error: &Error, cause: &io::Error) -> PyResult<PyErr> {
    let carried = cause.get_ref().and_then(|inner| inner.downcast_ref::<Carried>());
    if let Some(exception) = carried.and_then(|carried| carried.exception.lock().ok()?.take()) {
        return Ok(exception);
    }
    let text = error.to_string();
    let mut causes = iter::successors(error.source(), |&cause| cause.source());
    let errno = causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error());
    let errno = match (errno.filter(|_| cfg!(unix)), errno_name(cause)) {
        (Some(errno), _) => errno,
        (None, Some(name)) => py.import("errno")?.getattr(name)?.extract()?,
        (None, None) => return Ok(io::Error::new(cause.kind(), text).into()),
    };
    py.import("builtins")?.call_method1("OSError", (errno, text)).map(PyErr::from_value)
}

/// An error that did not come straight from the system has only a kind, and Python's callers test `errno`.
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
#[derive(Debug, thiserror::Error)]
#[error("the stream is broken: an earlier call failed with {text}")]
struct Carried {
    exception: Mutex<Option<PyErr>>,
    text: String,
}

/// Runs Python code from within I/O, which has released the GIL.
pub(crate) fn call_python<T>(call: impl FnOnce(Python<'_>) -> PyResult<T>) -> io::Result<T> {
    let outcome = Python::try_attach(|py| {
        call(py).and_then(|value| check_in_use(py).map(|()| value)).map_err(|error| {
            if error.is_instance_of::<PyTimeoutError>(py) {
                return io::ErrorKind::TimedOut.into();
            }
            let text = error.to_string();
            io::Error::other(Carried { exception: Mutex::new(Some(error)), text })
        })
    });
    // A daemon thread may still be waiting when the interpreter ends.
    outcome.unwrap_or_else(|| Err(io::Error::other("Python is shutting down")))
}

/// What a source or sink in non-blocking mode raises when it is not ready.
pub(crate) fn not_ready() -> PyErr {
    PyBlockingIOError::new_err("the source or sink is in non-blocking mode, and not ready")
}
