//! What the walks take from the Python package: its hooks, and its tables of NumPy's and PyTorch's
//! types. Each is fetched at its first use, so that nothing imports PyTorch before a tensor does.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;
use tensorwire_blocking_driver::DType;

use crate::error::Result;

/// An object of the package, such as `hook!(py, _arrays.payload)`.
macro_rules! hook {
    ($py:expr, $module:ident . $name:ident) => {{
        static MODULE: pyo3::sync::PyOnceLock<Py<PyModule>> = pyo3::sync::PyOnceLock::new();
        let import = || Ok($py.import(concat!("tensorwire.", stringify!($module)))?.unbind());
        $crate::package::cached($py, &MODULE, import)
            .and_then(|module| module.bind($py).getattr(pyo3::intern!($py, stringify!($name))))
    }};
}
pub(crate) use hook;

/// The attributes and recorded types of `_attributes.py` that the walks act on.
pub(crate) mod attr {
    pub(crate) const TYPE: &str = "py.type";
    pub(crate) const REQUIRES_GRAD: &str = "py.requires_grad";
    pub(crate) const KEY: &str = "py.key";
    /// The root has no item of its own, so the first item has its attributes under this prefix.
    pub(crate) const ROOT: &str = "root.";
    pub(crate) const ROOT_TYPE: &str = "root.py.type";

    pub(crate) const TENSOR: &str = "torch.Tensor";
    pub(crate) const PARAMETER: &str = "torch.nn.Parameter";
    pub(crate) const SCALARS: [&str; 2] = ["numpy.generic", "complex"];
}

/// Holds no lock while `make` runs, since an import may wait for another thread.
pub(crate) fn cached<T>(
    py: Python<'_>,
    cell: &'static PyOnceLock<T>,
    make: impl FnOnce() -> PyResult<T>,
) -> PyResult<&'static T> {
    if let Some(known) = cell.get(py) {
        return Ok(known);
    }
    make().map(|made| cell.get_or_init(py, || made))
}

pub(crate) struct NumPy {
    pub(crate) ndarray: Py<PyAny>,
    pub(crate) memmap: Py<PyAny>,
    pub(crate) dtypes: DTypes,
}

pub(crate) struct Torch {
    pub(crate) module: Py<PyAny>,
    pub(crate) tensor: Py<PyAny>,
    pub(crate) parameter: Py<PyAny>,
    pub(crate) strided: Py<PyAny>,
    pub(crate) dtypes: DTypes,
}

/// A framework's usual object for each element type that it has.
pub(crate) struct DTypes(Vec<(DType, Py<PyAny>)>);

impl NumPy {
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static NUMPY: PyOnceLock<NumPy> = PyOnceLock::new();
        cached(py, &NUMPY, || {
            let module = py.import("numpy")?;
            Ok(Self {
                ndarray: module.getattr("ndarray")?.unbind(),
                memmap: module.getattr("memmap")?.unbind(),
                dtypes: DTypes::new(hook!(py, _dtypes.NUMPY_DTYPES)?.cast()?)?,
            })
        })
    }
}

static TORCH: PyOnceLock<Torch> = PyOnceLock::new();

impl Torch {
    /// Imports PyTorch if need be.
    pub(crate) fn get(py: Python<'_>) -> PyResult<&'static Self> {
        cached(py, &TORCH, || {
            let module = hook!(py, _dtypes.library)?.call1(("torch",))?;
            Ok(Self {
                tensor: module.getattr("Tensor")?.unbind(),
                parameter: module.getattr("nn")?.getattr("Parameter")?.unbind(),
                strided: module.getattr("strided")?.unbind(),
                dtypes: DTypes::new(hook!(py, _dtypes.torch_dtypes)?.call0()?.cast()?)?,
                module: module.unbind(),
            })
        })
    }

    /// PyTorch, if `object` is one of its tensors. This never imports it.
    pub(crate) fn of(object: &Bound<'_, PyAny>) -> PyResult<Option<&'static Self>> {
        let py = object.py();
        match TORCH.get(py) {
            Some(torch) => Ok(object.is_instance(torch.tensor.bind(py))?.then_some(torch)),
            None if hook!(py, _arrays.is_torch)?.call1((object,))?.is_truthy()? => {
                Self::get(py).map(Some)
            }
            None => Ok(None),
        }
    }

    /// Whether `object` is a `Tensor` or a `Parameter`, and not of some other subclass.
    pub(crate) fn is_exact(&self, object: &Bound<'_, PyAny>) -> bool {
        is_exactly(object, &self.tensor) || is_exactly(object, &self.parameter)
    }
}

impl DTypes {
    fn new(by_name: &Bound<'_, PyDict>) -> Result<Self> {
        let entry = |(name, object): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
            Ok((name.extract::<&str>()?.parse()?, object.unbind()))
        };
        by_name.iter().map(entry).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn object(&self, dtype: &DType) -> Option<&Py<PyAny>> {
        self.0.iter().find_map(|(known, object)| (known == dtype).then_some(object))
    }

    /// The type of `array`, if it has the usual object for that.
    pub(crate) fn usual(&self, array: &Bound<'_, PyAny>) -> PyResult<Option<DType>> {
        let own = array.getattr(intern!(array.py(), "dtype"))?;
        Ok(self.0.iter().find_map(|(dtype, object)| own.is(object).then(|| dtype.clone())))
    }

    /// The type of `array`, or a `TypeError` if the format has none for it.
    pub(crate) fn of(&self, array: &Bound<'_, PyAny>) -> Result<DType> {
        if let Some(dtype) = self.usual(array)? {
            return Ok(dtype);
        }
        let name = hook!(array.py(), _dtypes.name_of_dtype)?.call1((array.getattr("dtype")?,))?;
        Ok(name.extract::<&str>()?.parse()?)
    }
}

pub(crate) fn is_exactly(object: &Bound<'_, PyAny>, class: &Py<PyAny>) -> bool {
    object.get_type_ptr().cast() == class.as_ptr()
}
