//! The memory of a PyTorch storage, which Python code can free or move at any time.
//!
//! No export pins a storage, and FSDP resizes them as a matter of course. So a lease asks the
//! storage again before each use. The answer holds for as long as no Python code runs.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::{Arc, Weak};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PySlice;
use pyo3::{ffi, intern};
use tensorwire_blocking_driver::{Error, ErrorKind};

use crate::error::Result;
use crate::memory::{Borrowed, export};

thread_local! {
    /// The leases that calls on this thread are reading into.
    static IN_USE: RefCell<Vec<Weak<Py<Lease>>>> = const { RefCell::new(Vec::new()) };
}

/// Some bytes of a storage on the host, as a buffer that refuses to be used once they have moved.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Lease {
    storage: Py<PyAny>,
    /// The storage's address and length when the lease began.
    place: (usize, usize),
    bytes: Range<usize>,
}

#[pymethods]
impl Lease {
    #[new]
    pub(crate) fn new(storage: Bound<'_, PyAny>, start: usize, len: usize) -> Result<Self> {
        let place = place_of(&storage)?;
        let end = start.checked_add(len).filter(|&end| place.0 != 0 && end <= place.1);
        Ok(Self { storage: storage.unbind(), place, bytes: start..end.ok_or_else(moved)? })
    }

    fn __len__(&self) -> usize {
        self.bytes.len()
    }

    fn __getitem__(&self, part: Bound<'_, PySlice>) -> PyResult<Self> {
        let within = part.indices(self.bytes.len().cast_signed())?;
        if within.step != 1 {
            return Err(PyValueError::new_err("a lease is contiguous"));
        }
        let start = self.bytes.start + within.start.cast_unsigned();
        let storage = self.storage.clone_ref(part.py());
        Ok(Self { storage, place: self.place, bytes: start..start + within.slicelength })
    }

    /// Copies `data` here without releasing the GIL.
    fn fill(&self, py: Python<'_>, data: Borrowed) -> Result<()> {
        self.write(py, data.as_ref())
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let start = this.get().start(this.py())?;
        // SAFETY: Python passes a valid `view`. Only this module's calls are given a lease, and
        // they use it as the module's documentation says.
        unsafe { export(this.as_any(), start, this.get().bytes.len(), view, flags) }
    }
}

impl Lease {
    /// Shows the bytes to `look`, which must run no Python code.
    pub(crate) fn read<T>(&self, py: Python<'_>, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        // SAFETY: these bytes are the storage's for as long as no Python code runs.
        Ok(look(unsafe { std::slice::from_raw_parts(self.start(py)?, self.bytes.len()) }))
    }

    pub(crate) fn write(&self, py: Python<'_>, data: &[u8]) -> Result<()> {
        if data.len() != self.bytes.len() {
            return Err(PyValueError::new_err("a lease is filled whole").into());
        }
        // SAFETY: these bytes are the storage's, and no Python code runs before the copy ends.
        unsafe { self.start(py)?.copy_from(data.as_ptr(), data.len()) };
        Ok(())
    }

    /// Has [`check_in_use`] check `object`, if it is a lease, until the result is dropped.
    pub(crate) fn watch(object: &Bound<'_, PyAny>) -> Option<Arc<Py<Self>>> {
        let lease = Arc::new(object.cast::<Self>().ok()?.clone().unbind());
        IN_USE.with_borrow_mut(|leases| {
            leases.retain(|lease| lease.strong_count() > 0);
            leases.push(Arc::downgrade(&lease));
        });
        Some(lease)
    }

    fn start(&self, py: Python<'_>) -> Result<*mut u8> {
        if place_of(self.storage.bind(py))? != self.place {
            return Err(moved().into());
        }
        Ok(std::ptr::with_exposed_provenance_mut(self.place.0 + self.bytes.start))
    }
}

/// Fails if Python code that ran in the middle of a call has moved the memory which that call fills.
pub(crate) fn check_in_use(py: Python<'_>) -> PyResult<()> {
    let leases: Vec<_> =
        IN_USE.with_borrow(|leases| leases.iter().filter_map(Weak::upgrade).collect());
    Ok(leases.iter().try_for_each(|lease| lease.get().start(py).map(drop))?)
}

/// Both methods are compiled, and keep the GIL.
fn place_of(storage: &Bound<'_, PyAny>) -> PyResult<(usize, usize)> {
    let address = storage.call_method0(intern!(storage.py(), "data_ptr"))?.extract()?;
    Ok((address, storage.call_method0(intern!(storage.py(), "nbytes"))?.extract()?))
}

fn moved() -> Error {
    Error::new(ErrorKind::Misuse, "a tensor's storage was resized or freed while it was in use")
}
