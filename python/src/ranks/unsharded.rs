//! A file or folder that is no checkpoint, as a source from which each rank reads only its tiles.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_blocking_driver::{self as wire, ItemPath, Outline};
use tensorwire_convert::{AnyArchive, Entry, Input};

use super::tiles::Loan;
use crate::contents::hinted;
use crate::endpoint::Pulse;
use crate::error::Result;
use crate::mesh::DistArray;
use crate::node::{Node, Origin};
use crate::value::{key_from_python, path_to_python, preamble_to_python};

/// It has the methods of a checkpoint, none of which is collective.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Unsharded(AnyArchive);

/// A tensor's path, type and layout, and how many of a loan's tiles are this rank's of it.
type Wanted<'py> = (Vec<Bound<'py, PyAny>>, String, PyRef<'py, DistArray>, usize);

/// An item's path and head, whether its members are left out, and whose per-rank state it holds.
type Listed<'py> = (Bound<'py, PyTuple>, Node, bool, Option<Vec<usize>>);

#[pymethods]
impl Unsharded {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| AnyArchive::open(Input::new(path)).map_err(hinted))?))
    }

    #[getter]
    fn root(&self, py: Python<'_>) -> PyResult<Option<String>> {
        Ok(preamble_to_python(py, self.0.preamble())?.0.map(String::from))
    }

    fn listing<'py>(&self, py: Python<'py>) -> PyResult<Vec<Listed<'py>>> {
        let (mut listed, mut closed_at) = (Vec::new(), usize::MAX);
        for entry in self.0.entries() {
            let depth = entry.path().keys().len();
            if depth <= closed_at {
                // What lies below a tensor is the pieces of a partition or overlay.
                let is_closed =
                    entry.spec().is_some() && matches!(entry.head().body(), Outline::Composite(..));
                closed_at = if is_closed { depth } else { usize::MAX };
                let head = Node::of_head(entry.head().clone());
                listed.push((path_to_python(py, entry.path())?, head, is_closed, None));
            }
        }
        Ok(listed)
    }

    fn read(&self, py: Python<'_>, path: Vec<Bound<'_, PyAny>>) -> Result<Node> {
        self.node(py, self.entry(&path)?)
    }

    fn read_all(&self, py: Python<'_>) -> Result<Vec<Node>> {
        self.0.top_level().map(|entry| self.node(py, entry)).collect()
    }

    /// The caller has checked each tensor's type and shape.
    fn load(
        &self,
        py: Python<'_>,
        rank: usize,
        wanted: Vec<Wanted<'_>>,
        loan: &mut Loan,
    ) -> Result<()> {
        let mut reads = Vec::new();
        for (path, _, array, _) in &wanted {
            let entry = self.entry(path)?;
            reads.extend(array.0.tiles(rank).into_iter().map(|region| (entry, region)));
        }
        let (mut pulse, mut reads) = (Pulse::start(), reads.into_iter().zip(loan.tiles().1));
        Ok(py.detach(|| {
            reads.try_for_each(|((entry, region), tile)| -> wire::Result<()> {
                pulse.check()?;
                self.0.read_into(entry, &region, tile).map_err(hinted)
            })
        })?)
    }
}

impl Unsharded {
    fn entry(&self, keys: &[Bound<'_, PyAny>]) -> Result<&Entry> {
        let path: ItemPath = keys.iter().map(key_from_python).collect::<PyResult<_>>()?;
        Ok(self.0.entry(&path).map_err(hinted)?)
    }

    fn node(&self, py: Python<'_>, entry: &Entry) -> Result<Node> {
        Ok(Node::of_item(py.detach(|| self.0.read(entry).map_err(hinted))?, &Origin::default()))
    }
}
