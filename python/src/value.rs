//! Keys, scalars, attributes and limits, to and from Python.

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use tensorwire_blocking_driver::{
    Attributes, Integer, ItemPath, Key, Limits, Numbers, Preamble, Root, Value,
};

use crate::error::Result;

const ROOTS: [(&str, Root); 4] =
    [("list", Root::List), ("tuple", Root::Tuple), ("map", Root::Map), ("single", Root::Single)];

pub(crate) fn key_from_python(key: &Bound<'_, PyAny>) -> PyResult<Key> {
    match key.cast::<PyString>() {
        Ok(text) => Ok(text.to_str()?.into()),
        Err(_) => Ok(key.extract::<i64>()?.into()),
    }
}

pub(crate) fn key_to_python<'py>(py: Python<'py>, key: &Key) -> Bound<'py, PyAny> {
    match key.as_int() {
        Some(int) => PyInt::new(py, int).into_any(),
        None => PyString::new(py, key.as_str().unwrap_or_default()).into_any(),
    }
}

pub(crate) fn path_to_python<'py>(
    py: Python<'py>,
    path: &ItemPath,
) -> PyResult<Bound<'py, PyTuple>> {
    keys_to_python(py, path.keys())
}

pub(crate) fn keys_to_python<'py>(py: Python<'py>, keys: &[Key]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, keys.iter().map(|key| key_to_python(py, key)))
}

/// `None` for a subclass, which would lose its type, and for what the format has no value for.
pub(crate) fn exact_scalar(object: &Bound<'_, PyAny>) -> Option<Value> {
    let is_exact = object.is_none()
        || object.is_exact_instance_of::<PyBool>()
        || object.is_exact_instance_of::<PyInt>()
        || object.is_exact_instance_of::<PyFloat>()
        || object.is_exact_instance_of::<PyString>()
        || object.is_exact_instance_of::<PyBytes>();
    is_exact.then(|| value_from_python(object).ok()).flatten()
}

pub(crate) fn value_from_python(value: &Bound<'_, PyAny>) -> PyResult<Value> {
    Ok(if value.is_none() {
        Value::Null
    } else if let Ok(flag) = value.cast::<PyBool>() {
        flag.is_true().into()
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i64>() {
            Ok(small) => small.into(),
            Err(_) => Integer::new(value.lt(0)?, value.abs()?.extract()?).into(),
        }
    } else if let Ok(float) = value.cast::<PyFloat>() {
        float.value().into()
    } else if let Ok(text) = value.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        bytes.as_bytes().to_vec().into()
    } else {
        let found = value.get_type().name()?;
        let message = format!("expected None, a bool, int, float, str or bytes, not {found}");
        return Err(PyTypeError::new_err(message));
    })
}

/// Packs a list or tuple, if it holds only bools, only ints or only floats.
pub(crate) fn numbers_from_python(sequence: &Bound<'_, PyAny>) -> Result<Option<Numbers>> {
    Ok(match sequence.cast::<PyList>() {
        Ok(list) => Numbers::pack(list.iter().map(exact_number))?,
        Err(_) => {
            let tuple = sequence.cast::<PyTuple>().map_err(PyErr::from)?;
            Numbers::pack(tuple.iter().map(exact_number))?.map(Numbers::into_tuple)
        }
    })
}

/// Null for all but a number of 64 bits. That goes for a subclass too, which would lose its type.
fn exact_number(object: Bound<'_, PyAny>) -> Value {
    if object.is_exact_instance_of::<PyInt>() {
        let signed = object.extract::<i64>().map(Value::from);
        signed.or_else(|_| object.extract::<u64>().map(Value::from)).unwrap_or(Value::Null)
    } else if let Ok(float) = object.cast_exact::<PyFloat>() {
        float.value().into()
    } else {
        object.cast::<PyBool>().map_or(Value::Null, |flag| flag.is_true().into())
    }
}

fn number_to_python(py: Python<'_>, number: Value) -> Bound<'_, PyAny> {
    match (number.as_int::<i64>(), number) {
        (Some(int), _) => PyInt::new(py, int).into_any(),
        (_, Value::Float(float)) => PyFloat::new(py, float).into_any(),
        (_, Value::Bool(flag)) => PyBool::new(py, flag).to_owned().into_any(),
        (_, large) => PyInt::new(py, large.as_int::<u64>().unwrap_or_default()).into_any(),
    }
}

pub(crate) fn value_to_python<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(flag) => flag.into_bound_py_any(py),
        _ if let Some(small) = value.as_int::<i64>() => small.into_bound_py_any(py),
        Value::Int(int) if int.is_negative() => int.magnitude().into_bound_py_any(py)?.neg(),
        Value::Int(int) => int.magnitude().into_bound_py_any(py),
        Value::Float(float) => float.into_bound_py_any(py),
        Value::String(text) => text.into_bound_py_any(py),
        Value::Bytes(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        Value::Numbers(numbers) => {
            let objects = numbers.iter().map(|number| number_to_python(py, number));
            Ok(match numbers.is_tuple() {
                true => PyTuple::new(py, objects)?.into_any(),
                false => PyList::new(py, objects)?.into_any(),
            })
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

pub(crate) fn attributes_from_python(attributes: &Bound<'_, PyDict>) -> Result<Attributes> {
    let entries =
        attributes.iter().map(|(name, value)| Ok((name.extract()?, value_from_python(&value)?)));
    Ok(Attributes::from_entries(entries.collect::<PyResult<_>>()?)?)
}

pub(crate) fn attributes_to_python<'py>(
    py: Python<'py>,
    attributes: &Attributes,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, value) in attributes.iter() {
        dict.set_item(name, value_to_python(py, value)?)?;
    }
    Ok(dict)
}

/// The name of the root's kind, and the metadata.
pub(crate) type PyPreamble<'py> = (Option<&'static str>, Bound<'py, PyDict>);

pub(crate) fn preamble_from_python(
    root: Option<&str>,
    metadata: &Bound<'_, PyDict>,
) -> Result<Preamble> {
    let root = root_named(root);
    Ok(Preamble::default().with_root(root).with_metadata(attributes_from_python(metadata)?))
}

pub(crate) fn preamble_to_python<'py>(
    py: Python<'py>,
    preamble: &Preamble,
) -> PyResult<PyPreamble<'py>> {
    Ok((root_name(preamble.root()), attributes_to_python(py, preamble.metadata())?))
}

pub(crate) fn root_named(name: Option<&str>) -> Option<Root> {
    ROOTS.iter().find(|(known, _)| Some(*known) == name).map(|(_, kind)| *kind)
}

pub(crate) fn root_name(root: Option<Root>) -> Option<&'static str> {
    ROOTS.iter().find(|(_, kind)| Some(*kind) == root).map(|(name, _)| *name)
}

/// Reads a `tensorwire.Limits`, or takes `None` for the defaults.
pub(crate) fn limits_from_python(given: &Bound<'_, PyAny>) -> PyResult<Limits> {
    if given.is_none() {
        return Ok(Limits::default());
    }
    Ok(Limits::default()
        .with_max_depth(given.getattr("max_depth")?.extract()?)
        .with_max_descriptor_bytes(given.getattr("max_descriptor_bytes")?.extract()?)
        .with_max_item_bytes(given.getattr("max_item_bytes")?.extract()?))
}
