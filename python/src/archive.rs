//! Random access to a file, and its parallel load. Any number of threads may share an archive.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_blocking_driver::{self as wire, AxisSlice, Error, InputFile, ItemPath, ReadAt};

use crate::endpoint::Pulse;
use crate::error::{Exception, Result};
use crate::mapping::Mapping;
use crate::memory::Memory;
use crate::node::{Node, Origin};
use crate::value::{
    PyPreamble, key_from_python, limits_from_python, path_to_python, preamble_to_python,
};

/// A finished stream in a file.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Archive {
    archive: wire::Archive<Box<dyn ReadAt>>,
    origin: Origin,
}

/// One of its items, at any depth, without the data.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Entry(wire::Entry);

#[pymethods]
impl Archive {
    #[new]
    fn new(py: Python<'_>, path: PathBuf, mmap: bool, limits: &Bound<'_, PyAny>) -> Result<Self> {
        let limits = limits_from_python(limits)?;
        Ok(py.detach(|| -> wire::Result<_> {
            let file = open(&path)?;
            let limits = limits.with_input_len(file.metadata()?.len());
            let (source, mapping): (Box<dyn ReadAt>, _) = if mmap {
                let mapping = Mapping::new(file)?;
                (Box::new(mapping.bytes.clone()), Some(Arc::new(mapping)))
            } else {
                (Box::new(Interruptible::new(file)), None)
            };
            let archive = wire::Archive::with_limits(source, limits)?;
            Ok(Self { archive, origin: Origin { limits, mapping } })
        })?)
    }

    #[getter]
    fn preamble<'py>(&self, py: Python<'py>) -> PyResult<PyPreamble<'py>> {
        preamble_to_python(py, self.archive.preamble())
    }

    fn entries(&self, py: Python<'_>) -> Result<Vec<Entry>> {
        py.detach(|| self.archive.entries().map(|entry| Ok(Entry(entry?))).collect())
    }

    fn entry(&self, py: Python<'_>, path: Vec<Bound<'_, PyAny>>) -> Result<Entry> {
        let path: ItemPath = path.iter().map(key_from_python).collect::<PyResult<_>>()?;
        Ok(Entry(py.detach(|| self.archive.entry(&path))?))
    }

    fn entry_by_name(&self, py: Python<'_>, name: &str) -> Result<Entry> {
        Ok(Entry(py.detach(|| self.archive.entry_by_name(name))?))
    }

    fn read(&self, py: Python<'_>, entry: &Entry) -> Result<Node> {
        Ok(Node::of_item(py.detach(|| self.archive.read(&entry.0))?, &self.origin))
    }

    /// The row-major elements that a start, a stop and a step along each axis pick.
    fn read_slice(
        &self,
        py: Python<'_>,
        entry: &Entry,
        axes: Vec<(u64, u64, u64)>,
    ) -> Result<Memory> {
        let axis = |&(start, stop, step)| AxisSlice::from(start..stop).with_step(step);
        let axes: Vec<_> = axes.iter().map(axis).collect();
        Ok(self.origin.export_values(py.detach(|| self.archive.read_slice(&entry.0, &axes))?))
    }

    fn load(&self, py: Python<'_>) -> Result<Vec<Node>> {
        let items = py.detach(|| self.archive.load())?;
        Ok(items.into_iter().map(|item| Node::of_item(item, &self.origin)).collect())
    }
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
}

/// The fields of a `tensorwire.Recovery`, as a dict.
#[derive(IntoPyObject)]
pub(crate) struct Recovery {
    is_sound: bool,
    kept_count: u64,
    orphan_count: u64,
    faults: Vec<PyErr>,
    lost: Vec<PyErr>,
}

/// Saves what is intact of one file as another.
#[pyfunction]
pub(crate) fn recover(py: Python<'_>, input: PathBuf, output: PathBuf) -> Result<Recovery> {
    let recovery = py.detach(|| wire::recover(input, output))?;
    let exceptions = |errors: &[Error]| {
        errors.iter().map(|error| Exception::from(error.clone()).into()).collect()
    };
    Ok(Recovery {
        is_sound: recovery.is_sound(),
        kept_count: recovery.kept_count(),
        orphan_count: recovery.orphan_count(),
        faults: exceptions(recovery.faults()),
        lost: exceptions(recovery.lost()),
    })
}

/// Opens a file to read, with its path in any error.
pub(crate) fn open(path: &Path) -> wire::Result<File> {
    File::open(path).map_err(|error| {
        Error::from(io::Error::new(error.kind(), format!("cannot read {path:?}: {error}")))
    })
}

/// A file whose reads fail at Ctrl-C, on the thread that opened it.
struct Interruptible {
    file: InputFile,
    opener: ThreadId,
    pulse: Mutex<Pulse>,
}

impl Interruptible {
    fn new(file: File) -> Self {
        Self {
            file: file.into(),
            opener: thread::current().id(),
            pulse: Mutex::new(Pulse::start()),
        }
    }
}

impl ReadAt for Interruptible {
    fn byte_len(&self) -> io::Result<u64> {
        self.file.byte_len()
    }

    fn pace(&self) -> wire::Pace {
        self.file.pace()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        // The lock is taken already if a signal handler is what reads.
        if thread::current().id() == self.opener
            && let Ok(mut pulse) = self.pulse.try_lock()
        {
            pulse.check()?;
        }
        self.file.read_exact_at(buffer, offset)
    }
}
