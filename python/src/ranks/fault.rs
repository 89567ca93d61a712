//! Turns the exchange crate's errors into Python exceptions, and carries exceptions through it.

use std::cell::RefCell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_exchange::{Error, ErrorKind, driver, mesh, within};

use super::deadline::time_left;
use crate::log;
use crate::places::INTERRUPT;
use crate::value::{key_from_python, path_to_python};

pub(crate) type Result<T> = std::result::Result<T, Fault>;

/// An error on its way to Python. It can be made without the GIL.
pub(crate) enum Fault {
    Exchange(Error),
    Python(PyErr),
}

thread_local! {
    /// What Python code raised inside the call that this thread is making.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

/// Runs Python code from within a call that has released the GIL. If it raises, so will that call.
pub(super) fn call_back<T>(code: impl FnOnce(Python<'_>) -> PyResult<T>) -> Option<T> {
    Python::try_attach(code)?.map_err(|exception| RAISED.set(Some(exception))).ok()
}

/// Runs `call` with the GIL released, within the time-out of the Python call that it is part of.
pub(super) fn detached<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> tensorwire_exchange::Result<T> + Send,
) -> Result<T> {
    INTERRUPT.take();
    let outcome = py.detach(|| panic::catch_unwind(AssertUnwindSafe(|| within(time_left(), call))));
    match (outcome, RAISED.take().or(INTERRUPT.take())) {
        (Ok(outcome), None) => Ok(outcome?),
        // Unlike an `Error`, this has the Python layer fail the job.
        (Err(_), None) => Err(PyRuntimeError::new_err("an internal error in tensorwire").into()),
        (outcome, Some(raised)) => {
            if let Ok(Err(error)) = outcome
                && !error.dirty().is_empty()
            {
                raised.value(py).setattr("dirty", PyTuple::new(py, error.dirty())?)?;
            }
            Err(raised.into())
        }
    }
}

/// As [`detached`], and then passes on what has been logged.
pub(super) fn logged<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> tensorwire_exchange::Result<T> + Send,
) -> Result<T> {
    let outcome = detached(py, call);
    log::forward(py)?;
    outcome
}

/// What a call that waits does now and then: it passes on the log, and runs signal handlers.
pub(super) fn is_interrupted() -> bool {
    call_back(|py| log::forward(py).and_then(|()| py.check_signals())).is_none()
}

/// An exception of this rank, as `_errors.Report` describes it for the others.
#[derive(FromPyObject)]
pub(crate) struct Report<'py> {
    kind: String,
    message: String,
    file: Option<PathBuf>,
    path: Vec<Bound<'py, PyAny>>,
    offset: Option<u64>,
    errno: Option<i32>,
}

impl From<Report<'_>> for Error {
    fn from(Report { kind, message, file, path, offset, errno }: Report<'_>) -> Self {
        use ErrorKind::*;
        let kinds =
            [Invalid, Mismatch, NotFound, Unsupported, OverLimit, Damaged, Io, TimedOut, Replaced];
        let kind = kinds.into_iter().find(|known| format!("{known:?}") == kind).unwrap_or(Other);
        // A key that the format cannot hold may be the very fault.
        let path = path.iter().map_while(|key| key_from_python(key).ok()).collect();
        let error =
            file.into_iter().fold(Self::new(kind, message).with_path(path), Self::with_file);
        let error = offset.into_iter().fold(error, Self::with_offset).with_place_in_message();
        errno.map(io::Error::from_raw_os_error).into_iter().fold(error, Self::with_cause)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Exchange(error)
    }
}

impl From<mesh::Error> for Fault {
    fn from(error: mesh::Error) -> Self {
        Self::Exchange(error.into())
    }
}

impl From<driver::Error> for Fault {
    fn from(error: driver::Error) -> Self {
        Self::Exchange(error.into())
    }
}

impl From<PyErr> for Fault {
    fn from(error: PyErr) -> Self {
        Self::Python(error)
    }
}

impl From<Fault> for PyErr {
    fn from(fault: Fault) -> Self {
        let error = match fault {
            Fault::Exchange(error) => error,
            Fault::Python(exception) => return exception,
        };
        Python::attach(|py| {
            let path = error.path().map(|path| path_to_python(py, path)).transpose()?;
            let place = (error.file().map(Path::as_os_str), path, error.offset());
            let (kind, errno) = (format!("{:?}", error.kind()), error.raw_os_error());
            let arguments = (kind, error.to_string(), error.rank(), place, errno, error.dirty());
            let errors = py.import("tensorwire.distributed._errors")?;
            errors.call_method1("of_kind", arguments).map(PyErr::from_value)
        })
        .unwrap_or_else(|failure| failure)
    }
}
