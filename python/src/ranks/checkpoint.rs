//! Reading sharded checkpoints.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_exchange::checkpoint::{self, Target};
use tensorwire_exchange::driver::{ItemPath, TensorSpec};

use super::fault::{Result, detached};
use super::group::{Group, node};
use super::tiles::Loan;
use crate::mesh;
use crate::node::Node;
use crate::value::{key_from_python, path_to_python};

/// A tensor's path, type and layout, and how many of a loan's tiles are this rank's of it.
type Wanted<'py> = (Vec<Bound<'py, PyAny>>, String, PyRef<'py, mesh::DistArray>, usize);

/// An item's path and head, whether its members are left out, and whose per-rank state it holds.
type Listed<'py> = (Bound<'py, PyTuple>, Node, bool, Option<Vec<usize>>);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Checkpoint(checkpoint::Checkpoint);

#[pymethods]
impl Checkpoint {
    /// Without a `group`, this process opens it, and later loads, alone.
    #[new]
    fn new(py: Python<'_>, group: Option<&Group>, folder: PathBuf) -> Result<Self> {
        let open = || match group {
            Some(group) => checkpoint::Checkpoint::open_together(&group.0, folder),
            None => checkpoint::Checkpoint::open(folder),
        };
        detached(py, open).map(Self)
    }

    #[getter]
    fn id(&self) -> u64 {
        self.0.manifest().id().0
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.0.rank_count()
    }

    #[getter]
    fn root(&self, py: Python<'_>) -> PyResult<Option<String>> {
        let (root, _) = crate::value::preamble_to_python(py, self.0.preamble())?;
        Ok(root.map(String::from))
    }

    fn listing<'py>(&self, py: Python<'py>) -> PyResult<Vec<Listed<'py>>> {
        let describe = |item: checkpoint::Listed<'_>| {
            let owners = item.is_per_rank().then(|| item.ranks());
            let is_closed = item.is_whole() || item.is_per_rank();
            Ok((
                path_to_python(py, &item.path())?,
                Node::of_head(item.head().clone()),
                is_closed,
                owners,
            ))
        };
        self.0.listing().map(describe).collect()
    }

    fn read(&self, py: Python<'_>, path: Vec<Bound<'_, PyAny>>) -> Result<Node> {
        let path = item_path(&path)?;
        detached(py, || self.0.read(&self.0.entry(&path)?)).map(node)
    }

    fn read_all(&self, py: Python<'_>) -> Result<Vec<Node>> {
        let read = |entry| detached(py, || self.0.read(entry)).map(node);
        self.0.top_level()?.iter().map(read).collect()
    }

    fn load(
        &self,
        py: Python<'_>,
        group: Option<&Group>,
        wanted: Vec<Wanted<'_>>,
        loan: &mut Loan,
    ) -> Result<()> {
        let mut tiles = loan.tiles().1.into_iter();
        let targets = wanted.iter().map(|(path, dtype, array, count)| {
            let spec = TensorSpec::new(dtype.parse()?, array.0.array_shape())?;
            let tiles = Vec::from_iter(tiles.by_ref().take(*count));
            Ok(Target::sharded(item_path(path)?, spec, array.0.clone(), tiles))
        });
        let mut targets = targets.collect::<Result<Vec<_>>>()?;
        detached(py, || match group {
            Some(group) => self.0.load(&group.0, &mut targets),
            None => Ok(tensorwire_store::Checkpoint::load(&self.0, &mut targets)?),
        })
    }
}

pub(super) fn item_path(keys: &[Bound<'_, PyAny>]) -> PyResult<ItemPath> {
    keys.iter().map(key_from_python).collect()
}
