//! The walk from a reader to Python's state, which can stop wherever input runs out.
//!
//! Without targets it builds whole items. With them it goes head by head, fills the plain ones
//! itself, and leaves each other leaf to its caller, `tensorwire._receive.Receiver`.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_blocking_driver::{Attributes, Coding, Error, ErrorKind, Layout, Outline, Root};

use crate::decode::{Builder, Decoder, Members};
use crate::endpoint::Turns;
use crate::error::Result;
use crate::lease::Lease;
use crate::memory::Borrowed;
use crate::node::Node;
use crate::package::hook;
use crate::reader::Reader;
use crate::value::{key_to_python, root_named};
use crate::view::{Dense, Pinned, Shared};

/// A PyTorch target up to this size is filled from a copy, since its storage could be freed while
/// a read waits. The caller has better ways for a larger one.
const MOST_COPIED: usize = 256 << 10;

/// Reads one top-level item, or all of a stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Walk {
    /// A [`Reader`], or an object with its methods.
    source: Py<PyAny>,
    /// A `tensorwire._filling.Filling`, if the walk goes by heads.
    filling: Option<Py<PyAny>>,
    /// Whether tensors may be deltas, so that every leaf is the caller's.
    has_base: bool,
    goal: Goal,
    top: Level,
    /// The groups that await members, outermost first.
    open: Vec<(Node, Level)>,
    /// A head that was read before the walk began.
    ahead: Option<Node>,
    leaf: Option<(Leaf, Task)>,
    /// Whether the last error came from waiting for input, so that the walk can go on.
    #[pyo3(get)]
    is_waiting: bool,
    /// The state; or the item's key and object, or None at the stream's end.
    #[pyo3(get)]
    result: Option<Py<PyAny>>,
}

enum Goal {
    /// The item at this position.
    Item(usize),
    /// A state whose preamble is still to come.
    Preamble,
    /// A state with this root, and the attributes of its first item.
    State(Option<Root>, Attributes),
}

struct Level {
    path: Py<PyTuple>,
    decoder: Py<Decoder>,
    members: Members,
}

struct Leaf {
    head: Node,
    path: Py<PyTuple>,
    decoder: Py<Decoder>,
}

/// How a leaf gets its object.
enum Task {
    /// The caller reads it, into this target if there is one.
    Caller(Py<PyAny>),
    Build,
    FillArray(Py<PyAny>, Pinned),
    /// Through a copy.
    FillTensor(Py<PyAny>, Lease, Vec<u8>),
}

/// A leaf for the caller: its head, its path, its target or None, and its decoder.
type Handed = (Node, Py<PyTuple>, Py<PyAny>, Py<Decoder>);

#[pymethods]
impl Walk {
    /// With a `position` it reads that top-level item, whose `head` may have been read already.
    #[new]
    #[pyo3(signature = (source, decoder, filling = None, has_base = false, position = None, head = None))]
    fn new(
        source: Bound<'_, PyAny>,
        decoder: Py<Decoder>,
        filling: Option<Py<PyAny>>,
        has_base: bool,
        position: Option<usize>,
        head: Option<&mut Node>,
    ) -> Self {
        Self {
            top: Level { path: PyTuple::empty(source.py()).unbind(), decoder, members: Vec::new() },
            source: source.unbind(),
            filling,
            has_base,
            goal: position.map_or(Goal::Preamble, Goal::Item),
            open: Vec::new(),
            ahead: head.map(Node::take),
            leaf: None,
            is_waiting: false,
            result: None,
        }
    }

    /// Goes on until there is a `result`, or a leaf whose object the caller must `put`.
    fn advance(&mut self, py: Python<'_>) -> Result<Option<Handed>> {
        let mut turns = Turns::default();
        while self.result.is_none() {
            self.is_waiting = true;
            turns.take(py)?;
            match (&mut self.leaf, &self.goal) {
                (Some((Leaf { head, path, decoder }, Task::Caller(target))), _) => {
                    self.is_waiting = false;
                    let (path, target) = (path.clone_ref(py), target.clone_ref(py));
                    return Ok(Some((head.take(), path, target, decoder.clone_ref(py))));
                }
                (Some(_), _) => self.read_leaf(py).and_then(|object| self.put(object))?,
                (None, Goal::Preamble) => self.read_preamble(py)?,
                (None, _) => {
                    let node = if self.is_full() { None } else { self.next(py)? };
                    self.is_waiting = false;
                    match node {
                        Some(node) => self.begin(py, node)?,
                        None => self.close(py)?,
                    }
                }
            }
        }
        Ok(None)
    }

    /// Takes the object for the current leaf.
    fn put(&mut self, object: Bound<'_, PyAny>) -> Result<()> {
        let misuse = || Error::new(ErrorKind::Misuse, "no leaf awaits its object");
        let (leaf, _) = self.leaf.take().ok_or_else(misuse)?;
        self.add(&leaf.head, object)
    }

    /// Drops the top-level item that is under way, and gives the path that it had come to.
    fn abandon(&mut self, py: Python<'_>) -> Py<PyTuple> {
        let leaf = self.leaf.take().map(|(leaf, _)| leaf.path);
        let path = leaf.unwrap_or_else(|| self.level().path.clone_ref(py));
        self.open.clear();
        path
    }
}

/// The state in `bytes`. With no target and no waiting, the walk needs nothing of a caller.
#[pyfunction]
pub(crate) fn from_bytes(
    bytes: Borrowed,
    decoder: Py<Decoder>,
    limits: &Bound<'_, PyAny>,
) -> Result<Option<Py<PyAny>>> {
    let reader = Bound::new(limits.py(), Reader::of_bytes(bytes, limits)?)?;
    let mut walk = Walk::new(reader.into_any(), decoder, None, false, None, None);
    walk.advance(limits.py())?;
    Ok(walk.result)
}

impl Walk {
    fn level(&mut self) -> &mut Level {
        self.open.last_mut().map_or(&mut self.top, |(_, level)| level)
    }

    fn is_full(&self) -> bool {
        match self.open.last() {
            Some((head, level)) => head.count() == Some(level.members.len() as u64),
            None => matches!(self.goal, Goal::Item(_)) && !self.top.members.is_empty(),
        }
    }

    fn reader<'py>(&self, py: Python<'py>) -> PyResult<Option<PyRefMut<'py, Reader>>> {
        let reader = self.source.bind(py).cast_exact::<Reader>().ok();
        Ok(reader.map(Bound::try_borrow_mut).transpose()?)
    }

    fn read_preamble(&mut self, py: Python<'_>) -> Result<()> {
        let (root, is_delta) = match self.reader(py)? {
            Some(mut reader) => {
                let preamble = reader.preamble(py)?;
                (preamble.root(), preamble.coding() == Some(Coding::Delta))
            }
            None => {
                let root = self.source.bind(py).call_method0("read_preamble")?.get_item(0)?;
                (root_named(root.extract()?), false)
            }
        };
        if is_delta && !self.has_base {
            let message = "the stream is a delta, and needs its base: pass base=";
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        self.goal = Goal::State(root, Attributes::new());
        Ok(())
    }

    fn next(&mut self, py: Python<'_>) -> Result<Option<Node>> {
        let by_heads = self.filling.is_some();
        match (self.ahead.take(), self.reader(py)?) {
            (Some(head), _) => Ok(Some(head)),
            (_, Some(mut reader)) if by_heads => reader.read_head(py),
            (_, Some(mut reader)) => reader.read_item(py),
            (_, None) => {
                let method = if by_heads { "read_head" } else { "read_item" };
                let node = self.source.bind(py).call_method0(method)?;
                Ok(node.cast::<Node>().ok().map(|node| node.borrow_mut().take()))
            }
        }
    }

    fn begin(&mut self, py: Python<'_>, mut head: Node) -> Result<()> {
        let path = self.path_of(py, &head)?;
        let mut decoder = self.level().decoder.bind(py).clone();
        let Some(filling) = self.filling.as_ref().map(|filling| filling.bind(py).clone()) else {
            let object = Builder::new(&decoder, &path).item(&mut head)?;
            return self.add(&head, object);
        };
        if self.open.is_empty() && matches!(self.goal, Goal::Item(_)) {
            filling.setattr(intern!(py, "root"), &path)?;
        }
        if filling.call_method1(intern!(py, "is_object"), (&path,))?.is_truthy()? {
            decoder = decoder.call_method0("as_stored")?.cast_into().map_err(PyErr::from)?;
        }
        let target = filling.call_method1(intern!(py, "take"), (&path,))?;
        let (path, decoder) = (path.unbind(), decoder.unbind());
        if target.is_none() && head.is_group() {
            self.open.push((head, Level { path, decoder, members: Vec::new() }));
            return Ok(());
        }
        let leaf = Leaf { head, path, decoder };
        let task = self.task(&leaf, &target, &filling);
        // The leaf is noted first, since an error is located by it.
        let (_, noted) = self.leaf.insert((leaf, Task::Caller(target.unbind())));
        if let Some(task) = task? {
            *noted = task;
        }
        Ok(())
    }

    fn path_of<'py>(&mut self, py: Python<'py>, head: &Node) -> PyResult<Bound<'py, PyTuple>> {
        let first = match self.goal {
            _ if !self.open.is_empty() => 0,
            Goal::Item(position) => position,
            Goal::State(Some(Root::Single), _) => return Ok(PyTuple::empty(py)),
            _ => 0,
        };
        let Level { path, members, .. } = self.level();
        let (parent, key) = (path.bind(py), key_to_python(py, &head.step(first + members.len())));
        let keys = (0..parent.len() + 1).map(|at| match at < parent.len() {
            true => parent.get_item(at).expect("it is within the tuple"),
            false => key.clone(),
        });
        PyTuple::new(py, keys)
    }

    /// How to read a leaf here, unless it is for the caller.
    fn task(
        &self,
        leaf: &Leaf,
        target: &Bound<'_, PyAny>,
        filling: &Bound<'_, PyAny>,
    ) -> Result<Option<Task>> {
        let (py, Leaf { head, path, decoder }) = (target.py(), leaf);
        let Some(mut reader) = self.reader(py)?.filter(|_| !self.has_base) else { return Ok(None) };
        if target.is_none() {
            let is_value = matches!(head.head.body(), Outline::Value(_));
            if !is_value && decoder.get().device.is_some() {
                return Ok(None);
            }
            return reader.resume_head(&head.head).map(|_| Some(Task::Build));
        }
        let (Some(Layout::RowMajor | Layout::ColumnMajor), Some(dense)) =
            (head.known_layout(), Dense::of(target)?)
        else {
            return Ok(None);
        };
        let (spec, view) = (head.spec()?, &dense.view);
        let fits = [spec.dtype(), decoder.get().elements_of(head)?] == [&view.dtype; 2]
            && !view.is_packed()
            && !view.is_empty()
            && view.shape.iter().map(|&extent| extent as u64).eq(spec.shape().iter().copied());
        if !fits || !filling.call_method1(intern!(py, "twin_of"), (path,))?.is_none() {
            return Ok(None);
        }
        let target = target.clone().unbind();
        Ok(match dense.shared(spec)? {
            Some(Shared::Pinned(array)) => Some(Task::FillArray(target, array)),
            Some(Shared::Stored(storage, bytes)) if bytes.len() <= MOST_COPIED => {
                let lease = Lease::new(storage.into_bound(py), bytes.start, bytes.len())?;
                Some(Task::FillTensor(target, lease, vec![0; bytes.len()]))
            }
            _ => None,
        })
    }

    fn read_leaf<'py>(&mut self, py: Python<'py>) -> Result<Bound<'py, PyAny>> {
        let mut reader = self.reader(py)?.expect("only a native reader's leaves are read here");
        let (Leaf { head, path, decoder }, task) = self.leaf.as_mut().expect("a leaf has begun");
        let mut whole = None;
        match task {
            Task::FillArray(_, array) => {
                let read_only = || Error::new(ErrorKind::Misuse, "the array has become read-only");
                reader.read_into(py, array.bytes_mut().ok_or_else(read_only)?)?;
            }
            Task::FillTensor(_, _, copy) => reader.read_into(py, copy)?,
            _ if matches!(head.head.body(), Outline::Value(_)) => {}
            _ => whole = reader.read_item(py)?,
        }
        self.is_waiting = false;
        if let Task::FillTensor(target, lease, copy) = task {
            hook!(py, _arrays.count_write)?.call1((&*target,))?;
            lease.write(py, copy)?;
        }
        match (task, &self.filling) {
            (Task::FillArray(target, _) | Task::FillTensor(target, ..), Some(filling)) => {
                filling.call_method1(py, intern!(py, "filled"), (&*path,))?;
                Ok(target.bind(py).clone())
            }
            _ => Builder::new(decoder.bind(py), path.bind(py)).item(whole.as_mut().unwrap_or(head)),
        }
    }

    /// Gives the innermost open group, or the top level, its next member.
    fn add(&mut self, head: &Node, object: Bound<'_, PyAny>) -> Result<()> {
        if let Goal::State(_, first) = &mut self.goal
            && self.open.is_empty()
            && self.top.members.is_empty()
        {
            first.clone_from(head.head.attributes());
        }
        let member = (head.own_key(object.py())?.unbind(), object.unbind());
        self.level().members.push(member);
        Ok(())
    }

    /// Ends the innermost open group, or the walk.
    fn close(&mut self, py: Python<'_>) -> Result<()> {
        let Level { path, decoder, members } = self.level();
        let (path, decoder) = (path.bind(py).clone(), decoder.bind(py).clone());
        let (builder, mut members) = (Builder::new(&decoder, &path), std::mem::take(members));
        if let Some((head, _)) = self.open.last() {
            let group = builder.group(&head.head, members)?;
            let (head, _) = self.open.pop().expect("it was just looked at");
            return self.add(&head, group);
        }
        let result = match &self.goal {
            Goal::State(root, first) => builder.root(*root, first, members)?,
            _ => members.pop().into_pyobject(py)?,
        };
        self.result = Some(result.unbind());
        Ok(())
    }
}
