//! Random access to a file, and its parallel load. Any number of threads may share an archive.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyTuple};
use tensorwire_blocking_driver::{
    self as wire, Error, Item, ItemPath, Key, Limits, Outline, ReadAt, Rule, Value, check_headroom,
};
use tensorwire_convert::{AnyArchive, Input};
use tensorwire_store::Place;

use crate::contents::{
    Contents, Listed, by_its_name, hinted, is_other_format, may_be_stream, stream_at,
};
use crate::cost;
use crate::endpoint::Pulse;
use crate::error::Result;
use crate::formats::interruptible;
use crate::local_file::LocalFile;
use crate::mapping::MappedFile;
use crate::memory::Memory;
use crate::node::{Node, Origin};
use crate::seekable::Seekable;
use crate::value::{
    PyPreamble, key_from_python, key_to_python, limits_from_python, path_to_python,
    preamble_to_python,
};

/// A group with no more items below it, and no array, is as quick to read as to look into.
const SMALL_GROUP: usize = 256;
/// About what a node, an entry or an exception takes as an object.
pub(crate) const NODE_BYTES: u64 = 1 << 10;

/// A finished stream, or a file or folder of another format.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Archive {
    pub(crate) archive: Contents,
    limits: Limits,
    mapped: Option<MappedFile>,
}

/// One of its items, at any depth, without the data.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Entry(pub(crate) Listed);

#[pymethods]
impl Archive {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, mmap: bool, limits: &Bound<'_, PyAny>) -> Result<Self> {
        let limits = limits_from_python(limits)?;
        Ok(py.detach(|| -> wire::Result<_> {
            if let Place::Remote(remote) = Place::of(&path)? {
                let Some(object) = stream_at(&*remote)? else {
                    return Self::of_other(Input::new(path), limits);
                };
                let limits = limits.with_input_len(object.size());
                return Self::of_stream(Box::new(object), limits, None);
            }
            if is_other_format(&path)? {
                return Self::of_other(Input::new(&path), limits).map_err(by_its_name(&path));
            }
            let file = open(&path)?;
            let limits = limits.with_input_len(file.metadata()?.len());
            let (source, mapped): (Box<dyn ReadAt>, _) = if mmap {
                let mapped = MappedFile::new(file)?;
                (Box::new(mapped.bytes.clone()), Some(mapped))
            } else {
                (Box::new(LocalFile::new(file)), None)
            };
            Self::of_stream(source, limits, mapped)
        })?)
    }

    #[staticmethod]
    fn of_file(py: Python<'_>, file: Py<PyAny>, limits: &Bound<'_, PyAny>) -> Result<Self> {
        let (file, limits) = (Seekable(file), limits_from_python(limits)?);
        Ok(py.detach(|| -> wire::Result<_> {
            let len = file.byte_len()?;
            let start = &mut [0; 8][..len.min(8) as usize];
            file.read_exact_at(start, 0)?;
            match may_be_stream(start) {
                true => Self::of_stream(Box::new(file), limits.with_input_len(len), None),
                false => Self::of_other(Input::seekable("the file", file).map_err(hinted)?, limits),
            }
        })?)
    }

    /// Every item, each before its members.
    fn entries(&self, py: Python<'_>) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.each_entry(py, |entry| {
            check_headroom(NODE_BYTES)?;
            entries.push(Entry(entry));
            Ok(())
        })?;
        Ok(entries)
    }

    /// A stream's length and chain value, which tell it from any other.
    #[getter]
    fn stamp(&self) -> Option<(u64, u64)> {
        let Contents::Stream(archive) = &self.archive else { return None };
        Some((archive.summary().byte_len(), archive.summary().chain()))
    }

    #[getter]
    fn preamble<'py>(&self, py: Python<'py>) -> PyResult<PyPreamble<'py>> {
        preamble_to_python(py, self.archive.preamble())
    }

    /// The top-level keys, with positions for the items that have none.
    fn keys<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyList>> {
        let keys = PyList::empty(py);
        self.each_entry(py, |entry| match entry.depth() {
            0 => Ok(keys.append(last_key(py, &entry)?)?),
            _ => Ok(()),
        })?;
        Ok(keys)
    }

    /// The path of every tensor and value. The paths share the objects of their keys.
    fn paths<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyList>> {
        let (paths, mut keys, mut leaf_depth) = (PyList::empty(py), Vec::new(), None);
        self.each_entry(py, |entry| {
            // What lies below a tensor is the pieces of a partition or overlay.
            if leaf_depth.is_none_or(|depth| entry.depth() <= depth) {
                keys.truncate(entry.depth());
                keys.push(last_key(py, &entry)?);
                let is_leaf =
                    entry.spec().is_some() || matches!(entry.head().body(), Outline::Value(_));
                leaf_depth = is_leaf.then_some(entry.depth());
                if is_leaf {
                    paths.append(PyTuple::new(py, &keys)?)?;
                }
            }
            Ok(())
        })?;
        Ok(paths)
    }

    /// A map's members by key, or a list's by position, unless it is small enough to read whole.
    fn members<'py>(&self, py: Python<'py>, group: &Entry) -> Result<Option<Bound<'py, PyDict>>> {
        let below = py.detach(|| self.archive.descendants(&group.0))?;
        let is_array = |entry: &Listed| entry.spec().is_some_and(|spec| !spec.shape().is_empty());
        if below.len() <= SMALL_GROUP && !below.iter().any(is_array) {
            return Ok(None);
        }
        let members = PyDict::new(py);
        let is_map = matches!(group.0.head().body(), Outline::Composite(Rule::Map, _));
        for member in below.into_iter().filter(|entry| entry.depth() == group.0.depth() + 1) {
            check_headroom(NODE_BYTES)?;
            match is_map {
                true => members.set_item(last_key(py, &member)?, Entry(member))?,
                false => members.set_item(members.len(), Entry(member))?,
            }
        }
        Ok(Some(members))
    }

    fn entry(&self, py: Python<'_>, path: Vec<Bound<'_, PyAny>>) -> Result<Entry> {
        let path: ItemPath = path.iter().map(key_from_python).collect::<PyResult<_>>()?;
        Ok(Entry(py.detach(|| self.archive.entry(&path))?))
    }

    fn entry_by_name(&self, py: Python<'_>, name: &str) -> Result<Entry> {
        Ok(Entry(py.detach(|| self.archive.entry_by_name(name))?))
    }

    fn read(&self, py: Python<'_>, entry: &Entry) -> Result<Node> {
        let item = py.detach(|| self.archive.read(&entry.0))?;
        let origin = self.origin(std::slice::from_ref(&item));
        Ok(Node::of_item(item, &origin))
    }

    /// The row-major elements that a start, a stop and a step along each axis pick.
    fn read_slice(
        &self,
        py: Python<'_>,
        entry: &Entry,
        axes: Vec<(u64, u64, u64)>,
    ) -> Result<Memory> {
        Ok(self.origin(&[]).export_values(py.detach(|| self.archive.read_slice(&entry.0, &axes))?))
    }

    fn load(&self, py: Python<'_>) -> Result<Vec<Node>> {
        let mut pulse = Pulse::start();
        let (bytes, mapping) = self.mapped.as_ref().and_then(MappedFile::map_for_load).unzip();
        let items = py.detach(|| match bytes {
            Some(bytes) => wire::Archive::with_limits(bytes, self.limits)?.load(),
            None => self.archive.load(|| Ok(pulse.check()?)),
        })?;
        items.iter().try_for_each(|item| cost::check_item(item, self.limits))?;
        check_headroom(items.len() as u64 * NODE_BYTES)?;
        let origin = Origin { limits: self.limits, mapping };
        Ok(items.into_iter().map(|item| Node::of_item(item, &origin).counted()).collect())
    }
}

impl Archive {
    pub(crate) fn of_stream(
        source: Box<dyn ReadAt>,
        limits: Limits,
        mapped: Option<MappedFile>,
    ) -> wire::Result<Self> {
        let archive = Contents::Stream(wire::Archive::with_limits(source, limits)?.into());
        Ok(Self { archive, limits, mapped })
    }

    fn of_other(input: Input, limits: Limits) -> wire::Result<Self> {
        let archive = AnyArchive::open(interruptible(input).with_limits(limits)).map_err(hinted)?;
        Ok(Self { archive: Contents::Other(archive.into()), limits, mapped: None })
    }

    /// For handing over `items`, which were just read.
    fn origin(&self, items: &[Item]) -> Origin {
        let mapping = self.mapped.as_ref().and_then(|mapped| mapped.map_again(items));
        Origin { limits: self.limits, mapping }
    }

    /// Calls `visit` with each entry of the index. The GIL is released while it is read.
    fn each_entry(
        &self,
        py: Python<'_>,
        mut visit: impl FnMut(Listed) -> Result<()>,
    ) -> Result<()> {
        let mut entries = self.archive.entries();
        loop {
            let page =
                py.detach(|| entries.by_ref().take(256).collect::<wire::Result<Vec<_>>>())?;
            if page.is_empty() {
                return Ok(());
            }
            py.check_signals()?;
            page.into_iter().try_for_each(&mut visit)?;
        }
    }
}

/// The last key of an entry's path, once there is room for it and for that path.
fn last_key<'py>(py: Python<'py>, entry: &Listed) -> Result<Bound<'py, PyAny>> {
    let keys = entry.path().keys();
    check_room(&keys[keys.len() - 1..], 8 * keys.len() as u64)?;
    Ok(key_to_python(py, &keys[keys.len() - 1]))
}

/// Refuses to make objects of `keys`, and `more` bytes of others, if the memory is not there.
pub(crate) fn check_room(keys: &[Key], more: u64) -> wire::Result<()> {
    // Every character of a `str` is as wide as its widest.
    let cost = |key: &Key| 128 + 4 * key.as_str().map_or(0, str::len) as u64;
    check_headroom(more + keys.iter().map(cost).sum::<u64>())
}

#[pymethods]
impl Entry {
    #[getter]
    fn path<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        path_to_python(py, self.0.path())
    }

    #[getter]
    fn head(&self) -> Node {
        Node::of_head(self.0.head().clone())
    }

    /// Where the item lies, which tells it from every other of its file.
    #[getter]
    fn offset(&self) -> u64 {
        self.0.place()
    }

    #[getter]
    fn depth(&self) -> usize {
        self.0.depth()
    }

    /// Whether it is a list or tuple of numbers that is stored as one value.
    #[getter]
    fn is_packed(&self) -> bool {
        matches!(self.0.head().body(), Outline::Value(Value::Numbers(_)))
    }
}

/// Opens a file to read, with its path in any error.
pub(crate) fn open(path: &Path) -> wire::Result<File> {
    File::open(path).map_err(|error| {
        Error::from(io::Error::new(error.kind(), format!("cannot read {path:?}: {error}")))
    })
}
