//! Turns the exchange crate's errors into Python exceptions, and carries exceptions through it.

use std::cell::RefCell;

use pyo3::prelude::*;
use tensorwire_exchange::{Error, ErrorKind, driver, mesh};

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

/// Runs `call` with the GIL released.
pub(super) fn detached<T: Send>(
    py: Python<'_>,
    call: impl FnOnce() -> tensorwire_exchange::Result<T> + Send,
) -> Result<T> {
    let outcome = py.detach(call);
    RAISED.take().map_or(outcome.map_err(Fault::Exchange), |raised| Err(raised.into()))
}

/// The error that other ranks get for an exception of this one.
pub(super) fn reported(kind: &str, message: String) -> Error {
    use ErrorKind::*;
    let kinds = [Invalid, Mismatch, NotFound, Unsupported, OverLimit, Damaged, Io, Interrupted];
    Error::new(kinds.into_iter().find(|k| format!("{k:?}") == kind).unwrap_or(Other), message)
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
        let kind = format!("{:?}", error.kind());
        let arguments = (kind, error.to_string(), error.rank(), error.dirty());
        Python::attach(|py| {
            let errors = py.import("tensorwire.distributed._errors")?;
            errors.call_method1("of_kind", arguments).map(PyErr::from_value)
        })
        .unwrap_or_else(|failure| failure)
    }
}
