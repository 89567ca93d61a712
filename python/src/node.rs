//! An item as Python sees it: a head, and the data that a reader has put behind it.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorwire_blocking_driver::{
    Body, Budget, Buffer, DType, Error, ErrorKind, Head, IndexType, Item, Key, Layout, Limits,
    Outline, Rule, Tensor, TensorSpec, Value,
};

use crate::cost;
use crate::error::Result;
use crate::mapping::Mapping;
use crate::memory::{Borrowed, Memory};
use crate::package::{attr, hook};
use crate::value::{
    attributes_from_python, attributes_to_python, key_from_python, key_to_python,
    value_from_python, value_to_python,
};

/// The head of an item. One that was read whole also has its data, which can be taken once.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Node {
    pub(crate) head: Head,
    body: Option<Body>,
    origin: Origin,
    /// Whether the Python objects for it have been held to the limits, with those of its tree.
    is_counted: bool,
}

/// What the data's reader has to say about handing it over.
#[derive(Clone, Default)]
pub(crate) struct Origin {
    /// Bounds the dense form.
    pub(crate) limits: Limits,
    /// The file that buffers may lie in.
    pub(crate) mapping: Option<Arc<Mapping>>,
}

impl Origin {
    fn export(&self, buffer: Buffer) -> Memory {
        let mapped = self.mapping.as_ref().and_then(|mapping| mapping.private_view(&buffer));
        mapped.unwrap_or_else(|| buffer.into())
    }

    /// The stored elements of a tensor.
    pub(crate) fn export_values(&self, tensor: Tensor) -> Memory {
        self.export(tensor.into_parts().1.pop().expect("a dense tensor has its values"))
    }
}

impl Node {
    pub(crate) fn of_head(head: Head) -> Self {
        Self { head, body: None, origin: Origin::default(), is_counted: false }
    }

    pub(crate) fn of_item(item: Item, origin: &Origin) -> Self {
        let mut body = None;
        let head = item.map_body(|whole| match whole {
            // Moved, since a value may be large.
            Body::Value(value) => value.into(),
            other => outline(body.insert(other)),
        });
        Self { head, body, origin: origin.clone(), is_counted: false }
    }

    /// For a node whose tree has been held to the limits.
    pub(crate) fn counted(self) -> Self {
        Self { is_counted: true, ..self }
    }

    /// The spec of a tensor, or of the one that a partition or overlay stands for.
    pub(crate) fn spec(&self) -> Result<&TensorSpec> {
        self.head.whole_spec().ok_or_else(|| misuse("the item is not a tensor").into())
    }

    /// Moves all out but the key and attributes.
    pub(crate) fn take(&mut self) -> Self {
        let label = Self::of_head(self.head.with_body(Value::Null));
        std::mem::replace(self, label)
    }

    /// Whether it is a map, a list or a tuple.
    pub(crate) fn is_group(&self) -> bool {
        self.head.is_group()
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.spec().is_ok_and(|spec| spec.shape().is_empty())
            && self.type_name().is_some_and(|name| attr::SCALARS.contains(&name))
    }

    /// The Python type that is recorded for it.
    pub(crate) fn type_name(&self) -> Option<&str> {
        self.head.attributes().get(attr::TYPE)?.as_str()
    }

    /// The last key of its path, if it is at `position` in its group.
    pub(crate) fn step(&self, position: usize) -> Key {
        self.head.key().cloned().unwrap_or((position as i64).into())
    }

    /// The type of the elements that Python gets: a quantized tensor gives real numbers.
    pub(crate) fn elements(&self) -> Result<&DType> {
        Ok(if self.is_quantized()? { &DType::Float32 } else { self.spec()?.dtype() })
    }

    /// A layout whose buffers Python understands, or `None` if it must take the dense form.
    pub(crate) fn known_layout(&self) -> Option<&Layout> {
        let layout = self.head.as_spec().filter(|spec| spec.quantization().is_none())?.layout();
        (!matches!(layout, Layout::Strided { .. } | Layout::Extension { .. })).then_some(layout)
    }

    pub(crate) fn value<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let Outline::Value(value) = self.head.body() else {
            return Err(misuse("the item is not a value").into());
        };
        if !self.is_counted {
            let mut budget = Budget::new(self.origin.limits);
            budget.charge(&self.head).and_then(|()| cost::charge_head(&self.head, &mut budget))?;
        }
        Ok(value_to_python(py, value)?)
    }

    pub(crate) fn take_members(&mut self) -> Result<impl Iterator<Item = Self> + use<>> {
        let item = self.body.take().map(Item::<Body>::new);
        if let Some(item) = item.as_ref().filter(|_| !self.is_counted) {
            cost::check_item(item, self.origin.limits)?;
        }
        let Some(Body::Composite(group)) = item.map(Item::into_body) else {
            return Err(misuse("the item has no members to take").into());
        };
        let (members, origin) = (group.into_parts().1.into_iter(), self.origin.clone());
        Ok(members.map(move |item| Self::of_item(item, &origin).counted()))
    }

    fn update(&mut self, change: impl FnOnce(Head) -> Head) {
        let placeholder = Head::new(Outline::Composite(Rule::List, None));
        self.head = change(std::mem::replace(&mut self.head, placeholder));
    }
}

#[pymethods]
impl Node {
    #[staticmethod]
    #[pyo3(signature = (dtype, shape, layout = "row-major", index_type = "int64", counts = vec![]))]
    fn tensor(
        dtype: &str,
        shape: Vec<u64>,
        layout: &str,
        index_type: &str,
        counts: Vec<u64>,
    ) -> Result<Self> {
        let index_type =
            IndexType::from_dtype(&index_type.parse()?).ok_or_else(|| misuse("bad index type"))?;
        let layout = match (layout, &counts[..]) {
            ("row-major", []) => Layout::RowMajor,
            ("column-major", []) => Layout::ColumnMajor,
            ("coo", &[entries, rank]) => {
                Layout::Coo { index_type, entries, sparse_rank: rank as usize }
            }
            ("csr", &[entries]) => Layout::Csr { index_type, entries },
            ("csc", &[entries]) => Layout::Csc { index_type, entries },
            _ => return Err(misuse("bad layout").into()),
        };
        Ok(Self::of_head(Head::new(TensorSpec::new(dtype.parse()?, shape)?.with_layout(layout)?)))
    }

    #[staticmethod]
    fn scalar(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self::of_head(Head::new(value_from_python(value)?)))
    }

    #[staticmethod]
    fn group(kind: &str, count: Option<u64>) -> Result<Self> {
        let rule =
            [Rule::List, Rule::Tuple, Rule::Map].into_iter().find(|rule| rule.name() == kind);
        let rule = rule.ok_or_else(|| misuse("a group is a list, a tuple or a map"))?;
        Ok(Self::of_head(Head::new(Outline::Composite(rule, count))))
    }

    #[getter]
    fn key<'py>(&self, py: Python<'py>) -> Option<Bound<'py, PyAny>> {
        self.head.key().map(|key| key_to_python(py, key))
    }

    /// The key that the item had in Python.
    #[getter]
    pub(crate) fn own_key<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let key = self.key(py).into_pyobject(py)?;
        match self.head.attributes().get(attr::KEY) {
            Some(_) => hook!(py, _plain.restored_key)?.call1((key, self.attributes(py)?)),
            None => Ok(key),
        }
    }

    #[setter]
    fn set_key(&mut self, key: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let key = key.map(key_from_python).transpose()?;
        self.update(|head| head.with_key(key));
        Ok(())
    }

    #[getter]
    fn attributes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        attributes_to_python(py, self.head.attributes())
    }

    #[setter]
    fn set_attributes(&mut self, attributes: &Bound<'_, PyDict>) -> Result<()> {
        let attributes = attributes_from_python(attributes)?;
        self.update(|head| head.with_attributes(attributes));
        Ok(())
    }

    #[getter]
    fn tie(&self) -> Option<u64> {
        self.head.tie()
    }

    #[setter]
    fn set_tie(&mut self, tie: u64) {
        self.update(|head| head.with_tie(tie));
    }

    #[getter]
    fn kind(&self) -> &'static str {
        match self.head.body() {
            Outline::Value(_) => "value",
            Outline::Composite(rule, _) if rule.spec().is_none() => rule.name(),
            _ => "tensor",
        }
    }

    #[getter]
    pub(crate) fn count(&self) -> Option<u64> {
        match self.head.body() {
            Outline::Composite(_, count) => *count,
            _ => None,
        }
    }

    #[getter]
    fn dtype(&self) -> Result<&str> {
        Ok(self.elements()?.name())
    }

    #[getter]
    fn is_quantized(&self) -> Result<bool> {
        Ok(self.spec()?.quantization().is_some())
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(py, self.spec()?.shape())?)
    }

    #[getter]
    fn layout(&self) -> Option<&str> {
        self.known_layout().map(Layout::name)
    }

    /// How many pages a paged tensor stores, and their length.
    #[getter]
    fn paging(&self) -> Option<(u64, u64)> {
        match *self.head.as_spec()?.layout() {
            Layout::Paged { pages, page_len, .. } => Some((pages, page_len)),
            _ => None,
        }
    }

    /// The index type and the counts that [`tensor`](Self::tensor) takes for this layout.
    #[getter]
    fn indexing(&self) -> Result<(String, Vec<u64>)> {
        let (index_type, counts) = match *self.spec()?.layout() {
            Layout::Coo { index_type, entries, sparse_rank } => {
                (index_type, vec![entries, sparse_rank as u64])
            }
            Layout::Csr { index_type, entries } | Layout::Csc { index_type, entries } => {
                (index_type, vec![entries])
            }
            _ => return Err(misuse("the layout has no indices").into()),
        };
        Ok((index_type.dtype().name().into(), counts))
    }

    /// Whether `new` can be stored as a delta from this tensor.
    fn takes_delta_to(&self, new: &Self) -> bool {
        let spec = self.head.as_spec().filter(|spec| spec.takes_delta() && spec.byte_len() > 0);
        spec.is_some() && spec == new.head.as_spec()
    }

    pub(crate) fn take_buffers(&mut self) -> Result<Vec<Memory>> {
        let Some(Body::Tensor(tensor)) = self.body.take() else {
            return Err(misuse("the item has no buffers to take").into());
        };
        Ok(tensor.into_parts().1.into_iter().map(|buffer| self.origin.export(buffer)).collect())
    }

    /// The elements in row-major order, whatever the layout, quantization or composition.
    pub(crate) fn take_dense(&mut self, py: Python<'_>) -> Result<Memory> {
        let limits = &self.origin.limits;
        let dense = match self.body.take().ok_or_else(|| misuse("the item has no data to take"))? {
            Body::Tensor(tensor) if tensor.spec().is_plain() => tensor,
            Body::Tensor(tensor) if tensor.spec().quantization().is_some() => {
                py.detach(|| tensor.dequantize(limits))?
            }
            other => py.detach(|| Item::<Body>::new(other).to_dense(limits))?,
        };
        Ok(self.origin.export_values(dense))
    }
}

/// Packs elements that have a byte each.
#[pyfunction]
pub(crate) fn pack(py: Python<'_>, dtype: &str, unpacked: Borrowed) -> Result<Memory> {
    let (dtype, unpacked): (DType, _) = (dtype.parse()?, unpacked.as_ref());
    let len = dtype.byte_len(unpacked.len() as u64).ok_or_else(|| misuse("too many elements"))?;
    let mut packed = Buffer::for_overwrite(len)?;
    py.detach(|| dtype.pack(unpacked, &mut packed))?;
    Ok(packed.into())
}

/// Gives each of `count` packed elements a byte.
#[pyfunction]
pub(crate) fn unpack(py: Python<'_>, dtype: &str, packed: Borrowed, count: u64) -> Result<Memory> {
    let (dtype, mut unpacked): (DType, _) = (dtype.parse()?, Buffer::for_overwrite(count)?);
    py.detach(|| dtype.unpack(packed.as_ref(), &mut unpacked))?;
    Ok(unpacked.into())
}

fn outline(body: &Body) -> Outline {
    match body {
        Body::Tensor(tensor) => tensor.spec().clone().into(),
        Body::Composite(whole) => {
            Outline::Composite(whole.rule().clone(), Some(whole.members().len() as u64))
        }
        _ => unreachable!("a value has no body apart from its head"),
    }
}

/// Whether a tensor stands for one of NumPy's or Python's numbers.
#[pyfunction]
pub(crate) fn is_scalar(head: &Node) -> bool {
    head.is_scalar()
}

fn misuse(message: &str) -> Error {
    Error::new(ErrorKind::Misuse, message)
}
