//! Where the elements of a dense NumPy array or PyTorch tensor lie.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ops::Range;
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use pyo3::{ffi, intern};
use smallvec::SmallVec;
use tensorwire_blocking_driver::{DType, Layout, TensorSpec, strided};

use crate::error::Result;
use crate::package::{NumPy, Torch, hook, is_exactly};

pub(crate) type Axes<T> = SmallVec<[T; 4]>;

/// How an array shows its memory. Two are equal only if they show the same memory in the same way.
#[pyclass(frozen, eq, hash, module = "tensorwire._native")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct View {
    pub(crate) dtype: DType,
    pub(crate) shape: Axes<usize>,
    /// In bytes.
    pub(crate) strides: Axes<isize>,
    /// That of the first element. A lazy device tells none.
    pub(crate) address: usize,
    home: Home,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Home {
    NumPy {
        is_swapped: bool,
    },
    Torch {
        /// `None` for the CPU.
        device: Option<Box<str>>,
        is_conj: bool,
        is_neg: bool,
        /// Tells the tensors without an address apart.
        id: usize,
    },
}

/// An array or tensor that needs no hook to be described.
pub(crate) struct Dense<'a, 'py> {
    object: &'a Bound<'py, PyAny>,
    pub(crate) view: View,
    hold: Hold<'py>,
}

enum Hold<'py> {
    Array { is_writable: bool },
    Storage(Bound<'py, PyAny>, Range<usize>),
}

/// Host memory that is an array's payload as it stands.
pub(crate) enum Shared {
    Pinned(Pinned),
    /// These bytes of a PyTorch storage, which only a [`Lease`](crate::lease::Lease) may touch.
    Stored(Py<PyAny>, Range<usize>),
}

/// The memory of a NumPy array, which refuses to be resized while anyone else refers to it.
pub(crate) struct Pinned {
    _array: Py<PyAny>,
    address: usize,
    len: usize,
    is_writable: bool,
}

/// The start of NumPy's `PyArrayInterface`.
#[repr(C)]
struct Interface {
    _two: c_int,
    rank: c_int,
    _kind: c_char,
    _item_len: c_int,
    flags: c_int,
    shape: *const usize,
    strides: *const isize,
    data: *mut u8,
}

const NOT_SWAPPED: c_int = 0x200;
const WRITABLE: c_int = 0x400;

impl<'a, 'py> Dense<'a, 'py> {
    /// `None` for all else, and for a tensor whose elements are not simply in its storage.
    pub(crate) fn of(object: &'a Bound<'py, PyAny>) -> Result<Option<Self>> {
        let (py, numpy) = (object.py(), NumPy::get(object.py())?);
        if is_exactly(object, &numpy.ndarray) || is_exactly(object, &numpy.memmap) {
            let (view, is_writable) = View::of_array(object)?;
            return Ok(Some(Self { object, view, hold: Hold::Array { is_writable } }));
        }
        let Some(torch) = Torch::of(object)?.filter(|torch| torch.is_exact(object)) else {
            return Ok(None);
        };
        let is_strided = object.getattr(intern!(py, "layout"))?.is(&torch.strided)
            && !object.getattr(intern!(py, "is_nested"))?.is_truthy()?;
        let Some(dtype) = torch.dtypes.usual(object)?.filter(|_| is_strided) else {
            return Ok(None);
        };
        let view = View::of_tensor(object, dtype)?;
        let hold = view.within_storage(object)?.filter(|_| view.device() != Some("meta"));
        Ok(hold.map(|hold| Self { object, view, hold }))
    }

    pub(crate) fn is_tensor(&self) -> bool {
        matches!(self.hold, Hold::Storage(..))
    }

    /// What the array is stored as.
    pub(crate) fn spec(&self) -> Result<TensorSpec> {
        let mut shape: Axes<_> = self.view.shape.iter().map(|&extent| extent as u64).collect();
        if self.is_tensor() && self.view.is_packed() {
            let refusal = "a float4_e2m1fn_x2 tensor needs an axis to hold its pairs";
            *shape.last_mut().ok_or_else(|| PyTypeError::new_err(refusal))? *= 2;
        }
        let spec = TensorSpec::new(self.view.dtype.clone(), shape)?;
        let by_columns = self.view.is_contiguous(true) && !self.view.is_contiguous(false);
        match by_columns && !self.view.is_packed() {
            true => Ok(spec.with_layout(Layout::ColumnMajor)?),
            false => Ok(spec),
        }
    }

    /// The array's own memory, if that is the payload of `spec`, which has its type and shape.
    pub(crate) fn shared(&self, spec: &TensorSpec) -> PyResult<Option<Shared>> {
        let Self { object, view, hold } = self;
        if !view.is_contiguous(*spec.layout() == Layout::ColumnMajor) {
            return Ok(None);
        }
        Ok(match (&view.home, hold) {
            (Home::NumPy { is_swapped: false }, &Hold::Array { is_writable })
                if !view.is_packed() =>
            {
                let len = view.shape.iter().product::<usize>() * view.item_len();
                let (_array, address) = ((*object).clone().unbind(), view.address);
                Some(Shared::Pinned(Pinned { _array, address, len, is_writable }))
            }
            (Home::Torch { is_conj: false, is_neg: false, .. }, Hold::Storage(storage, bytes))
                if hook!(object.py(), _arrays.on_host)?.call1((*object,))?.is_truthy()? =>
            {
                Some(Shared::Stored(storage.clone().unbind(), bytes.clone()))
            }
            _ => None,
        })
    }
}

impl View {
    /// That of an array, a strided tensor or a view.
    pub(crate) fn of(array: &Bound<'_, PyAny>) -> Result<Self> {
        if let Ok(view) = array.cast_exact::<Self>() {
            return Ok(view.get().clone());
        }
        if array.is_instance(NumPy::get(array.py())?.ndarray.bind(array.py()))? {
            return Ok(Self::of_array(array)?.0);
        }
        Ok(Self::of_tensor(array, Torch::get(array.py())?.dtypes.of(array)?)?)
    }

    /// Also says whether the array may be written to.
    fn of_array(array: &Bound<'_, PyAny>) -> Result<(Self, bool)> {
        let py = array.py();
        let dtype = NumPy::get(py)?.dtypes.of(array)?;
        let capsule = array.getattr(intern!(py, "__array_struct__"))?;
        // SAFETY: by NumPy's array interface, the capsule has no name and owns such a struct.
        let interface = unsafe {
            ffi::PyCapsule_GetPointer(capsule.as_ptr(), std::ptr::null())
                .cast::<Interface>()
                .as_ref()
        };
        let interface = interface.ok_or_else(|| PyErr::fetch(py))?;
        let (shape, strides) = match interface.rank as usize {
            0 => (&[][..], &[][..]),
            // SAFETY: the capsule owns an extent and a stride for each axis.
            rank => unsafe {
                let shape = slice::from_raw_parts(interface.shape, rank);
                (shape, slice::from_raw_parts(interface.strides, rank))
            },
        };
        let view = Self {
            dtype,
            shape: Axes::from_slice(shape),
            strides: Axes::from_slice(strides),
            address: interface.data.expose_provenance(),
            home: Home::NumPy { is_swapped: interface.flags & NOT_SWAPPED == 0 },
        };
        Ok((view, interface.flags & WRITABLE != 0))
    }

    fn of_tensor<'py>(tensor: &Bound<'py, PyAny>, dtype: DType) -> PyResult<Self> {
        let py = tensor.py();
        let ask = |name: &Bound<'py, PyString>| tensor.call_method0(name);
        let axes = |tuple: Bound<'_, PyAny>| -> PyResult<Axes<usize>> {
            tuple.cast::<PyTuple>()?.iter_borrowed().map(|axis| axis.extract()).collect()
        };
        let device = match tensor.getattr(intern!(py, "is_cpu"))?.is_truthy()? {
            true => None,
            false => Some(tensor.getattr(intern!(py, "device"))?.str()?.to_str()?.into()),
        };
        let address = ask(intern!(py, "data_ptr"))?.extract()?;
        let home = Home::Torch {
            device,
            is_conj: ask(intern!(py, "is_conj"))?.is_truthy()?,
            is_neg: ask(intern!(py, "is_neg"))?.is_truthy()?,
            id: if address == 0 { tensor.as_ptr().addr() } else { 0 },
        };
        let (strides, item_len) = (axes(ask(intern!(py, "stride"))?)?, item_len(&dtype));
        let strides = strides.iter().map(|stride| stride.wrapping_mul(item_len).cast_signed());
        let shape = axes(tensor.getattr(intern!(py, "shape"))?)?;
        Ok(Self { dtype, shape, strides: strides.collect(), address, home })
    }

    /// The storage of the `tensor` that this shows and the bytes that it spans there, unless the
    /// storage has been freed or shrunk.
    fn within_storage<'py>(&self, tensor: &Bound<'py, PyAny>) -> PyResult<Option<Hold<'py>>> {
        let py = tensor.py();
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
        if self.is_empty() {
            return Ok(Some(Hold::Storage(storage, 0..0)));
        }
        let offset: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
        let start = offset.saturating_mul(self.item_len());
        let steps = self.shape.iter().zip(&self.strides);
        let steps =
            steps.map(|(extent, stride)| (extent - 1).saturating_mul(stride.unsigned_abs()));
        let end = steps.chain([self.item_len()]).fold(start, usize::saturating_add);
        let fits = end <= storage.call_method0(intern!(py, "nbytes"))?.extract()?
            && (self.address != 0 || self.device().is_some());
        Ok(fits.then_some(Hold::Storage(storage, start..end)))
    }

    /// `None` for the host.
    pub(crate) fn device(&self) -> Option<&str> {
        match &self.home {
            Home::NumPy { .. } => None,
            Home::Torch { device, .. } => device.as_deref(),
        }
    }

    pub(crate) fn item_len(&self) -> usize {
        item_len(&self.dtype)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// Whether the format packs several elements into a byte.
    pub(crate) fn is_packed(&self) -> bool {
        self.dtype.bits() < 8
    }

    fn lies_apart(&self) -> bool {
        let axes = self.strides.iter().copied().zip(self.shape.iter().copied());
        self.is_empty() || strided::lie_apart(axes, self.item_len())
    }

    fn is_contiguous(&self, by_columns: bool) -> bool {
        let mut run = self.item_len();
        let mut follows = |(&extent, &stride): (&usize, &isize)| {
            let expected = run.cast_signed();
            run = run.saturating_mul(extent);
            extent == 1 || stride == expected
        };
        let mut axes = self.shape.iter().zip(&self.strides);
        self.is_empty() || if by_columns { axes.all(follows) } else { axes.rev().all(&mut follows) }
    }
}

fn item_len(dtype: &DType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

impl Pinned {
    /// Python's threads may write to these bytes at any time.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the array, which we hold, has its contiguous elements there.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }

    /// `None` if the array is read-only.
    pub(crate) fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        // SAFETY: as for `bytes`, and the array allows writes.
        self.is_writable.then(|| unsafe { slice::from_raw_parts_mut(self.start(), self.len) })
    }

    /// An empty array may start at null, which a slice may not.
    fn start(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address.max(1))
    }
}

/// Equal for two arrays only if they show the same memory in the same way.
#[pyfunction]
pub(crate) fn identity(array: &Bound<'_, PyAny>) -> Result<View> {
    View::of(array)
}

/// Whether a strided tensor's storage still has all its elements.
#[pyfunction]
pub(crate) fn fits_storage(tensor: &Bound<'_, PyAny>) -> Result<bool> {
    Ok(View::of(tensor)?.within_storage(tensor)?.is_some())
}

/// Whether `array` is a plain array or tensor that can be read into.
#[pyfunction]
pub(crate) fn is_fillable(array: &Bound<'_, PyAny>) -> bool {
    let Ok(Some(dense)) = Dense::of(array) else { return false };
    !matches!(dense.hold, Hold::Array { is_writable: false })
        && dense.view.lies_apart()
        && dense.spec().is_ok()
}

/// Whether no two elements of `array` can share a byte.
#[pyfunction]
pub(crate) fn lies_apart(array: &Bound<'_, PyAny>) -> Result<bool> {
    Ok(View::of(array)?.lies_apart())
}
