//! New NumPy arrays and PyTorch tensors, over buffers that have the format's bytes.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyTuple};
use tensorwire_blocking_driver::{DType, Error, ErrorKind};

use crate::error::{Exception, Result};
use crate::node::unpack;
use crate::package::{NumPy, Torch, hook};
use crate::view::Axes;

/// An array over `data`. Sub-byte elements are unpacked, which copies them.
pub(crate) fn new_array<'py>(
    data: &Bound<'py, PyAny>,
    dtype: &DType,
    shape: &[u64],
) -> Result<Bound<'py, PyAny>> {
    let (py, numpy) = (data.py(), NumPy::get(data.py())?);
    let element = match numpy.dtypes.object(dtype) {
        Some(element) => element.bind(py).clone(),
        None => hook!(py, _dtypes.numpy_dtype)?.call1((dtype.name(),))?,
    };
    let unpacked = || unpack(py, dtype.name(), data.extract()?, shape.iter().product());
    let data = if dtype.bits() < 8 { &Bound::new(py, unpacked()?)?.into_any() } else { data };
    let shape = PyTuple::new(py, shape)?;
    numpy.ndarray.bind(py).call1((&shape, element, data)).map_err(|error| {
        match error.is_instance_of::<PyValueError>(py) {
            true => {
                unsupported(format!("NumPy cannot hold the shape {shape}: {}", error.value(py)))
            }
            false => error.into(),
        }
    })
}

/// A PyTorch tensor over `data`.
pub(crate) fn new_tensor<'py>(
    data: &Bound<'py, PyAny>,
    dtype: &DType,
    shape: &[u64],
) -> Result<Bound<'py, PyAny>> {
    let (py, torch) = (data.py(), Torch::get(data.py())?);
    let element = match torch.dtypes.object(dtype) {
        Some(element) => element.bind(py).clone(),
        None => hook!(py, _dtypes.torch_dtype)?.call1((dtype.name(),))?,
    };
    let (module, mut extents) = (torch.module.bind(py), Axes::from_slice(shape));
    if *dtype == DType::Float4E2M1Fn {
        let Some(last) = extents.last_mut().filter(|last| last.is_multiple_of(2)) else {
            let shape = PyTuple::new(py, shape)?;
            let message = format!("PyTorch needs an even last axis for {dtype}, not {shape}");
            return Err(unsupported(message));
        };
        *last /= 2;
    }
    if extents.contains(&0) {
        let options = [("dtype", element), ("device", intern!(py, "cpu").clone().into_any())];
        let extents = (PyTuple::new(py, extents)?,);
        return Ok(module.call_method("empty", extents, Some(&options.into_py_dict(py)?))?);
    }
    // Through NumPy it takes a fifth of the time of `frombuffer` and `view`.
    let carrier = carrier(dtype);
    let array = new_array(data, carrier.as_ref().unwrap_or(dtype), &extents)?;
    let tensor = module.call_method1(intern!(py, "from_numpy"), (array,))?;
    Ok(match carrier {
        Some(_) => tensor.call_method1(intern!(py, "view"), (element,))?,
        None => tensor,
    })
}

/// The integers that stand in for a type which PyTorch cannot take from NumPy.
fn carrier(dtype: &DType) -> Option<DType> {
    match dtype {
        DType::BFloat16 => Some(DType::Int16),
        DType::Bit | DType::Bool | DType::Int8 | DType::UInt8 => None,
        _ => (dtype.bits() <= 8).then_some(DType::UInt8),
    }
}

/// As [`new_array`], for Python.
#[pyfunction]
pub(crate) fn to_numpy<'py>(
    data: &Bound<'py, PyAny>,
    dtype: &str,
    shape: Vec<u64>,
) -> Result<Bound<'py, PyAny>> {
    new_array(data, &named(dtype)?, &shape)
}

/// As [`new_tensor`], for Python.
#[pyfunction]
pub(crate) fn to_torch<'py>(
    data: &Bound<'py, PyAny>,
    dtype: &str,
    shape: Vec<u64>,
) -> Result<Bound<'py, PyAny>> {
    new_tensor(data, &named(dtype)?, &shape)
}

/// No framework has an extension type, so its width does not matter.
pub(crate) fn named(dtype: &str) -> Result<DType> {
    Ok(dtype.parse().or_else(|_| DType::extension(dtype, 8))?)
}

fn unsupported(message: String) -> Exception {
    Error::new(ErrorKind::Unsupported, message).into()
}
