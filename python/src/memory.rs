//! The buffer protocol in both directions.
//!
//! An export keeps memory alive and in place, but Python's threads may write to it while the GIL is
//! released. Whoever needs the bytes to stay as they are copies them first.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ops::DerefMut;
use std::ptr::NonNull;
use std::sync::Arc;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::lease::Lease;

/// Bytes that Rust allocated or mapped, as a writable Python buffer.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Memory {
    /// Never touched again but to be dropped, so that `address` stays good.
    _owner: Box<dyn Send + Sync>,
    address: usize,
    len: usize,
}

impl<T: DerefMut<Target = [u8]> + Send + Sync + 'static> From<T> for Memory {
    fn from(owner: T) -> Self {
        let mut owner = Box::new(owner);
        let address = owner.as_mut_ptr().expose_provenance();
        Self { address, len: owner.len(), _owner: owner }
    }
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let start = std::ptr::with_exposed_provenance_mut(this.get().address);
        // SAFETY: Python passes a valid `view`, and `this` owns the bytes.
        unsafe { export(this.as_any(), start, this.get().len, view, flags) }
    }
}

/// Answers a request for a buffer with `len` writable bytes. The view holds a reference to `owner`.
///
/// # Safety
///
/// `view` must be Python's argument to `__getbuffer__`, and the bytes valid while it is used.
pub(crate) unsafe fn export(
    owner: &Bound<'_, PyAny>,
    start: *mut u8,
    len: usize,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    let (start, len) = (start.cast(), len.cast_signed());
    // SAFETY: the caller's promise.
    match unsafe { ffi::PyBuffer_FillInfo(view, owner.as_ptr(), start, len, 0, flags) } {
        0 => Ok(()),
        _ => Err(PyErr::fetch(owner.py())),
    }
}

/// The contiguous bytes of a Python object, which can be read without the GIL.
pub(crate) struct Borrowed(PyBuffer<u8>);

/// As [`Borrowed`], to be written.
pub(crate) struct BorrowedMut {
    bytes: Borrowed,
    _watched: Option<Arc<Py<Lease>>>,
}

impl FromPyObject<'_, '_> for Borrowed {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyBuffer::get(&object)?;
        if !buffer.is_c_contiguous() {
            return Err(PyValueError::new_err("the buffer is not contiguous"));
        }
        Ok(Self(buffer))
    }
}

impl FromPyObject<'_, '_> for BorrowedMut {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let borrowed = Borrowed::extract(object)?;
        if borrowed.0.readonly() {
            return Err(PyValueError::new_err("the buffer is read-only"));
        }
        Ok(Self { bytes: borrowed, _watched: Lease::watch(&object) })
    }
}

impl Borrowed {
    /// An empty buffer may start at null, which a slice may not.
    fn raw(&self) -> NonNull<[u8]> {
        let start = NonNull::new(self.0.buf_ptr().cast()).unwrap_or(NonNull::dangling());
        NonNull::slice_from_raw_parts(start, self.0.len_bytes())
    }
}

impl AsRef<[u8]> for Borrowed {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the export keeps these contiguous bytes alive until it is dropped.
        unsafe { self.raw().as_ref() }
    }
}

impl AsMut<[u8]> for BorrowedMut {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `Borrowed`, and the exporter allows writes.
        unsafe { self.bytes.raw().as_mut() }
    }
}

/// Calls `callable` with a read-only `memoryview` of `bytes`, which is released afterwards.
pub(crate) fn lend<'py>(callable: &Bound<'py, PyAny>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    call_with_view(callable, bytes.as_ptr().cast_mut(), bytes.len(), ffi::PyBUF_READ)
}

/// As [`lend`], with a view that can be written.
pub(crate) fn lend_mut<'py>(
    callable: &Bound<'py, PyAny>,
    bytes: &mut [u8],
) -> PyResult<Bound<'py, PyAny>> {
    call_with_view(callable, bytes.as_mut_ptr(), bytes.len(), ffi::PyBUF_WRITE)
}

fn call_with_view<'py>(
    callable: &Bound<'py, PyAny>,
    start: *mut u8,
    len: usize,
    access: c_int,
) -> PyResult<Bound<'py, PyAny>> {
    // SAFETY: the bytes outlive the call. A slice of the view would survive its release, so it goes
    // only to the package's endpoints, which keep none and show it to no one else's code.
    let view = unsafe {
        let view = ffi::PyMemoryView_FromMemory(start.cast(), len.cast_signed(), access);
        Bound::from_owned_ptr_or_err(callable.py(), view)?
    };
    let result = callable.call1((&view,));
    let released = view.call_method0(pyo3::intern!(callable.py(), "release"));
    result.and_then(|result| released.map(|_| result))
}
