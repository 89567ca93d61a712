//! The walk from whole items to Python's state.
//!
//! It builds scalars, dicts, lists, tuples and dense arrays. Where an item records some other type,
//! it calls a method of its subclass, `tensorwire._decode.Decoder`.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use tensorwire_blocking_driver::{
    Attributes, DType, Error, ErrorKind, Head, Key, Layout, Outline, Root, Rule, Value,
};

use crate::arrays::{named, new_array, new_tensor};
use crate::endpoint::Turns;
use crate::error::{Result, located};
use crate::formats::{cast, is_cast};
use crate::memory::Borrowed;
use crate::node::Node;
use crate::package::{attr, hook};
use crate::value::{attributes_to_python, key_to_python, root_named};
use crate::view::Axes;

/// The key, or None, and the object of each member of a group.
pub(crate) type Members = Vec<(Py<PyAny>, Py<PyAny>)>;

/// Builds Python objects, and ties the equal copies among those that it has built.
#[pyclass(frozen, subclass, module = "tensorwire._native")]
pub(crate) struct Decoder {
    #[pyo3(get)]
    framework: Option<&'static str>,
    #[pyo3(get)]
    pub(crate) device: Option<Py<PyAny>>,
    /// What floats are cast to.
    dtype: Option<DType>,
    ties: Mutex<BTreeMap<u64, Arc<Tied>>>,
}

/// The first copy of a tied weight.
struct Tied {
    form: Form,
    data: Py<PyAny>,
    array: Py<PyAny>,
    attributes: Attributes,
    result: Py<PyAny>,
}

/// How a buffer is to be shown.
#[derive(PartialEq)]
struct Form {
    dtype: DType,
    /// The slowest axis first.
    extents: Axes<u64>,
    by_columns: bool,
    is_torch: bool,
}

#[pymethods]
impl Decoder {
    #[new]
    #[pyo3(signature = (framework = None, device = None, dtype = None))]
    fn new(
        framework: Option<Bound<'_, PyAny>>,
        device: Option<Py<PyAny>>,
        dtype: Option<Bound<'_, PyAny>>,
    ) -> Result<Self> {
        let known = |given: Bound<'_, PyAny>| {
            let name = given.extract::<&str>().ok();
            let known = ["numpy", "torch", "jax"].into_iter().find(|&known| Some(known) == name);
            let message = || format!("framework is 'numpy', 'torch', 'jax' or None, not {given:?}");
            known.ok_or_else(|| PyValueError::new_err(message()))
        };
        let framework = framework.map(known).transpose()?;
        if device.is_some() && framework == Some("numpy") {
            let message = "NumPy has no devices: leave out framework or device";
            return Err(PyValueError::new_err(message).into());
        }
        let target = |given: Bound<'_, PyAny>| -> Result<DType> {
            let name = hook!(given.py(), _dtypes.name_of_given)?.call1((given,))?;
            is_cast("float32", name.extract()?)?;
            named(name.extract()?)
        };
        Ok(Self {
            framework: framework.or(device.as_ref().map(|_| "torch")),
            device,
            dtype: dtype.map(target).transpose()?,
            ties: Mutex::default(),
        })
    }

    #[getter]
    fn dtype(&self) -> Option<&str> {
        self.dtype.as_ref().map(DType::name)
    }

    /// The object for a node that was read whole.
    fn item<'py>(
        this: &Bound<'py, Self>,
        node: &mut Node,
        path: &Bound<'py, PyTuple>,
    ) -> Result<Bound<'py, PyAny>> {
        Builder::new(this, path).item(node)
    }

    /// The object for all of a stream's top-level items, which were read whole.
    fn state<'py>(
        this: &Bound<'py, Self>,
        kind: Option<&str>,
        nodes: Vec<Bound<'py, Node>>,
    ) -> Result<Bound<'py, PyAny>> {
        let top = PyTuple::empty(this.py());
        let mut builder = Builder::new(this, &top);
        let members = nodes.iter().enumerate();
        let members =
            members.map(|(position, node)| builder.member(&mut node.borrow_mut(), position));
        let members = members.collect::<Result<_>>()?;
        let first = nodes.first().map(|node| node.borrow().head.attributes().clone());
        builder.root(root_named(kind), &first.unwrap_or_default(), members)
    }

    /// Whether this tensor goes to PyTorch.
    fn wants_torch(&self, node: &Node) -> bool {
        match self.framework {
            Some(framework) => framework == "torch",
            None => matches!(node.type_name(), Some(attr::TENSOR | attr::PARAMETER)),
        }
    }

    /// The type that a tensor's elements are to have.
    fn dtype_of(&self, node: &Node) -> Result<String> {
        Ok(self.elements_of(node)?.name().into())
    }

    /// A tensor's elements, as `dtype_of` it.
    fn cast<'py>(&self, node: &Node, data: Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        let (py, stored, wanted) = (data.py(), node.elements()?, self.elements_of(node)?);
        if stored == wanted {
            return Ok(data);
        }
        Ok(Bound::new(py, cast(py, data.extract()?, stored.name(), wanted.name())?)?.into_any())
    }

    /// An array over row-major bytes, or a tensor on the device.
    fn dense<'py>(
        &self,
        data: &Bound<'py, PyAny>,
        dtype: &str,
        shape: Vec<u64>,
        torch: bool,
    ) -> Result<Bound<'py, PyAny>> {
        let (dtype, extents) = (named(dtype)?, shape.into());
        self.array(data, &Form { dtype, extents, by_columns: false, is_torch: torch })
    }
}

impl Decoder {
    pub(crate) fn elements_of<'a>(&'a self, node: &'a Node) -> Result<&'a DType> {
        let stored = node.elements()?;
        Ok(match &self.dtype {
            Some(wanted) if !node.is_scalar() && is_cast(stored.name(), wanted.name())? => wanted,
            _ => stored,
        })
    }

    fn array<'py>(&self, data: &Bound<'py, PyAny>, form: &Form) -> Result<Bound<'py, PyAny>> {
        let (py, make) = (data.py(), if form.is_torch { new_tensor } else { new_array });
        let mut array = make(data, &form.dtype, &form.extents)?;
        if let Some(device) = self.device.as_ref().filter(|_| form.is_torch) {
            array = array.call_method1(intern!(py, "to"), (device,))?;
        }
        if form.by_columns {
            array = hook!(py, _arrays.transposed)?.call1((array,))?;
        }
        Ok(array)
    }

    fn ties(&self) -> impl std::ops::DerefMut<Target = BTreeMap<u64, Arc<Tied>>> {
        self.ties.lock().expect("nothing panics while it is held")
    }
}

/// One walk down from `parent`.
pub(crate) struct Builder<'a, 'py> {
    decoder: &'a Bound<'py, Decoder>,
    parent: &'a Bound<'py, PyTuple>,
    /// The rest of the current item's path. An error leaves it where that arose.
    below: Vec<Key>,
    turns: Turns,
}

impl<'a, 'py> Builder<'a, 'py> {
    pub(crate) fn new(decoder: &'a Bound<'py, Decoder>, parent: &'a Bound<'py, PyTuple>) -> Self {
        Self { decoder, parent, below: Vec::new(), turns: Turns::default() }
    }

    /// The object for the item at the current path.
    pub(crate) fn item(&mut self, node: &mut Node) -> Result<Bound<'py, PyAny>> {
        self.build(node).or_else(|error| {
            let py = self.decoder.py();
            let keys =
                self.parent.iter().chain(self.below.iter().map(|key| key_to_python(py, key)));
            Err(located(error, &PyTuple::new(py, Vec::from_iter(keys))?))
        })
    }

    /// The key and object of a member of the item at the current path.
    pub(crate) fn member(
        &mut self,
        node: &mut Node,
        position: usize,
    ) -> Result<(Py<PyAny>, Py<PyAny>)> {
        self.turns.take(self.decoder.py())?;
        self.below.push(node.step(position));
        let object = self.item(node);
        self.below.pop();
        Ok((node.own_key(self.decoder.py())?.unbind(), object?.unbind()))
    }

    /// A map, list or tuple of objects that have been built, or what it stands for.
    #[inline(never)]
    pub(crate) fn group(&self, head: &Head, members: Members) -> Result<Bound<'py, PyAny>> {
        let Outline::Composite(rule, _) = head.body() else { unreachable!("it has members") };
        self.restored(self.container(rule, &members)?, head.attributes())
    }

    /// What a stream's top-level items make together. `first` has the first one's attributes.
    pub(crate) fn root(
        &self,
        kind: Option<Root>,
        first: &Attributes,
        mut members: Members,
    ) -> Result<Bound<'py, PyAny>> {
        let py = self.decoder.py();
        let rule = match kind {
            Some(Root::Single) if members.len() == 1 => {
                return Ok(members.remove(0).1.into_bound(py));
            }
            Some(Root::List) => Rule::List,
            Some(Root::Tuple) => Rule::Tuple,
            // The format lets a root's kind not fit the items. It then counts as not recorded.
            _ if members.iter().any(|(key, _)| key.is_none(py)) => Rule::List,
            _ => Rule::Map,
        };
        let container = self.container(&rule, &members)?;
        if container.len()? < members.len() {
            let key = repeated(py, &members)?;
            let message = format!("the key {key:?} repeats: use Reader to get every item");
            return Err(Error::new(ErrorKind::Ambiguous, message).into());
        }
        if first.get(attr::ROOT_TYPE).is_none() {
            return Ok(container);
        }
        let inherited = first.iter().filter_map(|(name, value)| {
            Some((name.strip_prefix(attr::ROOT)?.to_owned(), value.clone()))
        });
        self.restored(container, &Attributes::from_entries(inherited.collect())?)
    }

    fn build(&mut self, node: &mut Node) -> Result<Bound<'py, PyAny>> {
        match node.head.body() {
            Outline::Value(_) => {
                self.restored(node.value(self.decoder.py())?, node.head.attributes())
            }
            _ if node.is_group() => {
                let members = node.take_members()?.enumerate();
                let members = members.map(|(position, mut node)| self.member(&mut node, position));
                let members = members.collect::<Result<_>>()?;
                self.group(&node.head, members)
            }
            _ => self.tensor(node),
        }
    }

    fn container(&self, rule: &Rule, members: &Members) -> PyResult<Bound<'py, PyAny>> {
        let (py, objects) = (self.decoder.py(), members.iter().map(|(_, object)| object));
        Ok(match rule {
            Rule::Map => {
                let map = PyDict::new(py);
                members.iter().try_for_each(|(key, object)| map.set_item(key, object))?;
                map.into_any()
            }
            Rule::List => PyList::new(py, objects)?.into_any(),
            _ => PyTuple::new(py, objects)?.into_any(),
        })
    }

    #[inline(never)]
    fn restored(
        &self,
        data: Bound<'py, PyAny>,
        attributes: &Attributes,
    ) -> Result<Bound<'py, PyAny>> {
        if attributes.get(attr::TYPE).is_none() {
            return Ok(data);
        }
        let arguments = (&data, attributes_to_python(data.py(), attributes)?);
        Ok(self.decoder.call_method1(intern!(data.py(), "_restored"), arguments)?)
    }

    /// Not inlined, so that the frames of the recursion stay small.
    #[inline(never)]
    fn tensor(&self, node: &mut Node) -> Result<Bound<'py, PyAny>> {
        let (py, decoder) = (self.decoder.py(), self.decoder.get());
        let layout = node.known_layout();
        let is_sparse =
            matches!(layout, Some(Layout::Coo { .. } | Layout::Csr { .. } | Layout::Csc { .. }));
        let by_columns = layout == Some(&Layout::ColumnMajor) && node.elements()?.bits() >= 8;
        if is_sparse || node.is_scalar() {
            let lent = Bound::new(py, node.take())?;
            let rare = self.decoder.call_method1(intern!(py, "_rare_tensor"), (&lent,))?;
            *node = lent.borrow_mut().take();
            if !rare.is_none() {
                return Ok(rare);
            }
        }
        let data = if by_columns { node.take_buffers()?.remove(0) } else { node.take_dense(py)? };
        let data = decoder.cast(node, Bound::new(py, data)?.into_any())?;
        let (dtype, is_torch) = (decoder.elements_of(node)?.clone(), decoder.wants_torch(node));
        let mut extents = Axes::from_slice(node.spec()?.shape());
        if by_columns {
            extents.reverse();
        }
        let form = Form { dtype, extents, by_columns, is_torch };
        match node.head.tie() {
            Some(tie) => self.tied(tie, node, form, data),
            None => self.dressed(decoder.array(&data, &form)?, node),
        }
    }

    /// The object for the first name of a tie, if `data` is the same as that one's.
    fn tied(
        &self,
        tie: u64,
        node: &Node,
        form: Form,
        data: Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyAny>> {
        let (py, decoder, attributes) = (data.py(), self.decoder.get(), node.head.attributes());
        let first = decoder.ties().get(&tie).cloned();
        if let Some(first) = first.as_ref().filter(|first| first.form == form) {
            let (ours, theirs): (Borrowed, Borrowed) = (data.extract()?, first.data.extract(py)?);
            if py.detach(|| ours.as_ref() == theirs.as_ref()) {
                let is_alike = |name| attributes.get(name) == first.attributes.get(name);
                return match is_alike(attr::TYPE) && is_alike(attr::REQUIRES_GRAD) {
                    true => Ok(first.result.bind(py).clone()),
                    false => self.dressed(first.array.bind(py).clone(), node),
                };
            }
        }
        let array = decoder.array(&data, &form)?;
        let result = self.dressed(array.clone(), node)?;
        if first.is_none() {
            let (data, array, attributes) = (data.unbind(), array.unbind(), attributes.clone());
            let tied = Tied { form, data, array, attributes, result: result.clone().unbind() };
            let _raced = decoder.ties().insert(tie, Arc::new(tied));
        }
        Ok(result)
    }

    fn dressed(&self, array: Bound<'py, PyAny>, node: &Node) -> Result<Bound<'py, PyAny>> {
        let (py, attributes) = (array.py(), node.head.attributes());
        let is_bare = matches!(node.type_name(), None | Some(attr::TENSOR))
            && attributes.get(attr::REQUIRES_GRAD) != Some(&Value::Bool(true))
            && self.decoder.get().framework != Some("jax");
        if is_bare {
            return Ok(array);
        }
        let arguments = (array, attributes_to_python(py, attributes)?);
        Ok(self.decoder.call_method1(intern!(py, "dressed"), arguments)?)
    }
}

/// The first key that comes again.
fn repeated<'py>(py: Python<'py>, members: &Members) -> PyResult<Bound<'py, PyAny>> {
    let last = PyDict::new(py);
    members.iter().enumerate().try_for_each(|(position, (key, _))| last.set_item(key, position))?;
    for (position, (key, _)) in members.iter().enumerate() {
        if last.as_any().get_item(key)?.ne(position)? {
            return Ok(key.bind(py).clone());
        }
    }
    Ok(py.None().into_bound(py))
}
