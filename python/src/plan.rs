//! The walk from Python's state to heads in wire order.
//!
//! The whole state is checked before a byte is written, and no array is read until then. The walk
//! knows dicts, lists, tuples, scalars and dense arrays. It asks a `tensorwire._encode.Reducer`
//! what to store for anything else.

use std::iter;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::{HashMap, HashMapExt};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyString, PyTuple};
use tensorwire_blocking_driver::{
    Attributes, Error, ErrorKind, Head, Key, Layout, MAX_DEPTH, Outline, Root, Rule, Value,
};

use crate::endpoint::Turns;
use crate::error::{Exception, Result, located};
use crate::feed::Slot;
use crate::node::Node;
use crate::package::{Torch, attr, hook, is_exactly};
use crate::value::{
    exact_scalar, key_from_python, keys_to_python, numbers_from_python, root_name,
    value_from_python,
};
use crate::view::{Dense, Shared, View};

/// A longer list or tuple of numbers of one type is one value, and not an item for each number.
const LONGEST_UNPACKED: usize = 1024;

/// One stream may have many plans, whose ties must stay apart.
static NEXT_TIE: AtomicU64 = AtomicU64::new(0);

/// Heads in wire order, each with the arrays whose elements make its payload.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Plan {
    steps: Vec<Step>,
    /// What the top-level items make together, if they are a whole state.
    pub(crate) root: Option<Root>,
}

pub(crate) struct Step {
    pub(crate) head: Head,
    pub(crate) payload: Payload,
    /// The number of its group's step.
    parent: Option<usize>,
    position: usize,
}

pub(crate) enum Payload {
    /// One dense array, and its memory if that is the payload as it stands.
    Dense(Py<PyAny>, Option<Shared>),
    /// What the reducer gave. Values and groups have none.
    Arrays(Vec<Py<PyAny>>),
}

#[pymethods]
impl Plan {
    /// Plans one item. Messages place it at its key, within `parent`.
    #[staticmethod]
    #[pyo3(signature = (item, key = None, parent = vec![]))]
    fn of_item<'py>(
        item: &Bound<'py, PyAny>,
        key: Option<&Bound<'py, PyAny>>,
        parent: Vec<Bound<'py, PyAny>>,
    ) -> Result<Self> {
        let path = parent.iter().map(key_from_python).collect::<PyResult<_>>()?;
        let mut planner = Planner::new(item, path, MAX_DEPTH, None);
        let label = key.map(|key| planner.label(key, None)).transpose()?;
        planner.path.extend(label.iter().map(|label| label.key.clone()));
        planner.root_len = planner.path.len();
        planner.add(item, label, None, 0)?;
        Ok(Self { steps: planner.steps, root: None })
    }

    /// Plans a state, with its members as the top-level items. A `reducer` that is given is asked
    /// about every item.
    #[staticmethod]
    #[pyo3(signature = (state, reducer = None))]
    fn of_root<'py>(state: &Bound<'py, PyAny>, reducer: Option<Bound<'py, PyAny>>) -> Result<Self> {
        // A root is not written itself, so it takes no level.
        let mut planner = Planner::new(state, Vec::new(), MAX_DEPTH + 1, reducer);
        planner.add(state, None, None, 0)?;
        let mut steps = planner.steps;
        let attributes = steps[0].head.attributes();
        let root = match steps[0].head.body() {
            _ if !attributes.is_empty() && steps.len() == 1 => Root::Single,
            Outline::Composite(Rule::Map, _) => Root::Map,
            Outline::Composite(Rule::List, _) => Root::List,
            Outline::Composite(Rule::Tuple, _) => Root::Tuple,
            _ => Root::Single,
        };
        if root != Root::Single {
            let group = steps.remove(0).head;
            for step in &mut steps {
                step.parent = step.parent.and_then(|parent| parent.checked_sub(1));
            }
            for (name, value) in group.attributes().iter() {
                let name = format!("{}{name}", attr::ROOT);
                steps[0].head = steps[0].head.clone().with_attribute(name, value.clone());
            }
        }
        Ok(Self { steps, root: Some(root) })
    }

    /// Plans a head that has no payload. A group without a count stays open.
    #[staticmethod]
    fn of_head(node: &Node) -> Self {
        let (head, payload) = (node.head.clone(), Payload::Arrays(Vec::new()));
        Self { steps: vec![Step { head, payload, parent: None, position: 0 }], root: None }
    }

    #[getter(root)]
    fn root_name(&self) -> Option<&'static str> {
        root_name(self.root)
    }

    /// About how many bytes it takes to write.
    #[getter]
    fn weight(&self) -> u64 {
        let weight = |step: &Step| step.head_weight() as u64 + step.payload_len();
        self.steps.iter().map(weight).fold(0, u64::saturating_add)
    }

    /// The path, head and arrays of each step.
    #[pyo3(name = "steps")]
    fn listed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let listed = PyList::empty(py);
        for (number, step) in self.steps.iter().enumerate() {
            let path = keys_to_python(py, &self.path(number, &Slot::default()))?;
            listed.append((path, Node::of_head(step.head.clone()), step.arrays(py)?))?;
        }
        Ok(listed)
    }
}

impl Plan {
    pub(crate) fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The path of a step, if the plan begins at `slot`.
    pub(crate) fn path(&self, number: usize, slot: &Slot) -> Vec<Key> {
        let numbers = iter::successors(Some(number), |&number| self.steps[number].parent);
        let keys = numbers.map(|number| &self.steps[number]).map(|step| {
            let position = step.position + if step.parent.is_none() { slot.position } else { 0 };
            step.head.key().cloned().unwrap_or((position as i64).into())
        });
        let mut path: Vec<_> = keys.chain(slot.parent.iter().rev().cloned()).collect();
        path.reverse();
        path
    }
}

impl Step {
    /// The arrays whose elements, in row-major order, make the payload.
    pub(crate) fn arrays<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Ok(match &self.payload {
            Payload::Dense(array, _) if self.layout() == Some(&Layout::ColumnMajor) => {
                vec![hook!(py, _arrays.transposed)?.call1((array,))?]
            }
            Payload::Dense(array, _) => vec![array.bind(py).clone()],
            Payload::Arrays(arrays) => arrays.iter().map(|array| array.bind(py).clone()).collect(),
        })
    }

    pub(crate) fn layout(&self) -> Option<&Layout> {
        self.head.as_spec().map(|spec| spec.layout())
    }

    pub(crate) fn payload_len(&self) -> u64 {
        self.head.as_spec().map_or(0, |spec| spec.byte_len())
    }

    /// About how many bytes the head takes, with a value's own.
    pub(crate) fn head_weight(&self) -> usize {
        match self.head.body() {
            Outline::Value(value) => 64 + value.payload().len(),
            _ => 64,
        }
    }
}

struct Planner<'a, 'py> {
    state: &'a Bound<'py, PyAny>,
    steps: Vec<Step>,
    path: Vec<Key>,
    /// How much of the path leads to the state.
    root_len: usize,
    /// The address of each open container, and the length of its path.
    open: Vec<(usize, usize)>,
    max_depth: usize,
    /// Unless it was given, it is made for the first item that needs it.
    reducer: Option<Bound<'py, PyAny>>,
    reduces_all: bool,
    /// The first step for each array.
    views: HashMap<View, usize>,
    /// The same, for the identities that the reducer gives.
    identities: Option<Bound<'py, PyDict>>,
    turns: Turns,
}

/// A key as the format holds it, and the type that it had, if another.
struct Label {
    key: Key,
    type_name: Option<String>,
}

/// What an object is stored as.
struct Planned<'py> {
    head: Head,
    payload: Payload,
    /// A copy of a group's container, since a hook could change the original.
    members: Option<Bound<'py, PyAny>>,
}

/// `tensorwire._encode.Stored`.
#[derive(FromPyObject)]
struct Stored<'py>(Bound<'py, PyAny>, Bound<'py, PyDict>, Vec<Py<PyAny>>, Bound<'py, PyAny>);

impl<'a, 'py> Planner<'a, 'py> {
    fn new(
        state: &'a Bound<'py, PyAny>,
        path: Vec<Key>,
        max_depth: usize,
        reducer: Option<Bound<'py, PyAny>>,
    ) -> Self {
        Self {
            state,
            steps: Vec::new(),
            root_len: path.len(),
            path,
            open: Vec::new(),
            max_depth,
            reduces_all: reducer.is_some(),
            reducer,
            views: HashMap::new(),
            identities: None,
            turns: Turns::default(),
        }
    }

    /// Plans `item` and all that is in it. The path leads to it already.
    fn add(
        &mut self,
        item: &Bound<'py, PyAny>,
        label: Option<Label>,
        parent: Option<usize>,
        position: usize,
    ) -> Result<()> {
        self.turns.take(item.py())?;
        let Planned { mut head, payload, members } =
            self.planned(item).map_err(|error| self.named(error))?;
        if let Some(Label { key, type_name }) = label {
            head = head.with_key(key);
            head = type_name.into_iter().fold(head, |head, it| head.with_attribute(attr::KEY, it));
        }
        let number = self.steps.len();
        self.steps.push(Step { head, payload, parent, position });
        let Some(members) = members else { return Ok(()) };
        self.enter(item)?;
        let add = |planner: &mut Self, position, label: Option<Label>, member| {
            let key = label.as_ref().map_or((position as i64).into(), |label| label.key.clone());
            planner.path.push(key);
            planner.add(&member, label, Some(number), position).map(|()| drop(planner.path.pop()))
        };
        match members.cast::<PyDict>() {
            Ok(map) => map.iter().enumerate().try_for_each(|(position, (key, member))| {
                let label = self.label(&key, Some(map))?;
                add(self, position, Some(label), member)
            })?,
            Err(_) => (members.try_iter()?.enumerate())
                .try_for_each(|(position, member)| add(self, position, None, member?))?,
        }
        self.open.pop();
        Ok(())
    }

    /// Not inlined, so that the frames of the recursion stay small.
    #[inline(never)]
    fn planned(&mut self, item: &Bound<'py, PyAny>) -> Result<Planned<'py>> {
        if !self.reduces_all
            && let Some(planned) = self.known(item, false)?
        {
            return Ok(planned);
        }
        let py = item.py();
        let reducer = match &self.reducer {
            Some(reducer) => reducer,
            None => {
                let arguments = (self.state, keys_to_python(py, &self.path[..self.root_len])?);
                self.reducer.insert(hook!(py, _encode.Reducer)?.call1(arguments)?)
            }
        };
        let stored = reducer.call1((item, keys_to_python(py, &self.path)?))?;
        let Stored(data, attributes, arrays, identity) = stored.extract()?;
        let mut planned = match data.cast::<Node>() {
            Ok(node) => {
                let head = self.tied_by(&identity, node.borrow().head.clone())?;
                Planned { head, payload: Payload::Arrays(arrays), members: None }
            }
            Err(_) => self
                .known(&data, true)?
                .ok_or_else(|| PyTypeError::new_err("it changed while it was being looked at"))?,
        };
        for (name, value) in attributes {
            let name: String = name.extract()?;
            planned.head = planned.head.with_attribute(name, value_from_python(&value)?);
        }
        Ok(planned)
    }

    /// Plans what needs no reducer.
    fn known(
        &mut self,
        item: &Bound<'py, PyAny>,
        is_reduced: bool,
    ) -> Result<Option<Planned<'py>>> {
        let bare = |head, members| Planned { head, payload: Payload::Arrays(Vec::new()), members };
        let group = |rule, members: Bound<'py, PyAny>| {
            let head = Head::new(Outline::Composite(rule, Some(members.len()? as u64)));
            Ok(Some(bare(head, Some(members))))
        };
        if let Some(value) = exact_scalar(item) {
            return Ok(Some(bare(Head::new(value), None)));
        }
        if let Ok(dict) = item.cast_exact::<PyDict>() {
            return group(Rule::Map, dict.copy()?.into_any());
        }
        let is_sequence =
            item.is_exact_instance_of::<PyList>() || item.is_exact_instance_of::<PyTuple>();
        if is_sequence
            && item.len()? > LONGEST_UNPACKED
            && let Some(numbers) = numbers_from_python(item)?
        {
            return Ok(Some(bare(Head::new(Value::from(numbers)), None)));
        }
        match item.cast_exact::<PyList>() {
            Ok(list) => group(Rule::List, list.to_tuple().into_any()),
            _ if is_sequence || (is_reduced && item.is_instance_of::<PyTuple>()) => {
                group(Rule::Tuple, item.clone())
            }
            _ => Dense::of(item)?.map(|dense| self.dense(item, dense)).transpose(),
        }
    }

    fn dense(&mut self, array: &Bound<'py, PyAny>, dense: Dense<'_, 'py>) -> Result<Planned<'py>> {
        let (py, spec) = (array.py(), dense.spec()?);
        let shared = dense.shared(&spec)?;
        let mut head = Head::new(spec);
        if dense.is_tensor() {
            let is_plain = is_exactly(array, &Torch::get(py)?.tensor);
            let type_name = if is_plain { attr::TENSOR } else { attr::PARAMETER };
            let mut attributes = Attributes::new();
            attributes.insert(attr::TYPE, type_name);
            if array.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
                attributes.insert(attr::REQUIRES_GRAD, true);
            }
            head = head.with_attributes(attributes);
        }
        if !dense.view.is_empty() {
            let first = *self.views.entry(dense.view).or_insert(self.steps.len());
            head = self.tied_to(first, head);
        }
        let payload = Payload::Dense(array.clone().unbind(), shared);
        Ok(Planned { head, payload, members: None })
    }

    fn tied_by(&mut self, identity: &Bound<'py, PyAny>, head: Head) -> PyResult<Head> {
        if identity.is_none() {
            return Ok(head);
        }
        let firsts = self.identities.get_or_insert_with(|| PyDict::new(identity.py()));
        let first = firsts.call_method1("setdefault", (identity, self.steps.len()))?;
        Ok(self.tied_to(first.extract()?, head))
    }

    /// Ties `head` to the step `first`, unless that is to be its own.
    fn tied_to(&mut self, first: usize, head: Head) -> Head {
        let Some(Step { head: first, .. }) = self.steps.get_mut(first) else { return head };
        let tie = first.tie().unwrap_or_else(|| NEXT_TIE.fetch_add(1, Ordering::Relaxed));
        *first = first.clone().with_tie(tie);
        head.with_tie(tie)
    }

    fn enter(&mut self, container: &Bound<'py, PyAny>) -> Result<()> {
        let (py, address) = (container.py(), container.as_ptr().addr());
        if let Some(&(_, len)) = self.open.iter().find(|(open, _)| *open == address) {
            let (inner, outer) = (self.name(self.path.len())?, self.name(len)?);
            let message = format!("cannot save {inner}: it is {outer}, so it contains itself");
            return Err(PyValueError::new_err(message).into());
        }
        if self.open.len() == self.max_depth {
            let message = format!("containers nest past the limit of {MAX_DEPTH} levels of depth");
            let error = Error::new(ErrorKind::OverLimit, message).into();
            return Err(located(error, &keys_to_python(py, &self.path)?));
        }
        self.open.push((address, self.path.len()));
        Ok(())
    }

    fn label(&self, key: &Bound<'py, PyAny>, map: Option<&Bound<'py, PyDict>>) -> PyResult<Label> {
        let is_plain =
            key.is_exact_instance_of::<PyString>() || key.is_exact_instance_of::<PyInt>();
        if is_plain && let Ok(key) = key_from_python(key) {
            return Ok(Label { key, type_name: None });
        }
        let arguments = (key, map, keys_to_python(key.py(), &self.path)?);
        let (key, type_name) = hook!(key.py(), _encode.member_key)?.call1(arguments)?.extract()?;
        Ok(Label { key: key_from_python(&key)?, type_name })
    }

    /// Says in a `TypeError` which item it is about.
    fn named(&self, error: Exception) -> Exception {
        let py = self.state.py();
        match error {
            Exception::Python(error) if error.is_instance_of::<PyTypeError>(py) => {
                let message = |name| format!("cannot save {name}: {}", error.value(py));
                self.name(self.path.len())
                    .map_or_else(|e| e, |it| PyTypeError::new_err(message(it)))
                    .into()
            }
            other => other,
        }
    }

    /// The first `len` keys of the path, for a message.
    fn name(&self, len: usize) -> PyResult<String> {
        let py = self.state.py();
        hook!(py, _errors.name_of)?.call1((keys_to_python(py, &self.path[..len])?,))?.extract()
    }
}
