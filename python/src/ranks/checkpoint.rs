//! Sharded checkpoints.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorwire_exchange::checkpoint::{self, SaveOptions, State, Target};
use tensorwire_exchange::driver::{Head, Item, ItemPath, Outline, TensorSpec};
use tensorwire_exchange::mesh::DistArray;
use tensorwire_exchange::{Error, ErrorKind};

use super::fault::{Report, Result, call_back, detached};
use super::group::{Group, Parts, node};
use super::tiles::{Loan, Strided};
use crate::mesh;
use crate::node::Node;
use crate::value::{key_from_python, path_to_python, preamble_from_python};

/// One item of what a rank saves, in wire order.
#[derive(FromPyObject)]
pub(crate) enum Planned<'py> {
    Group(PyRef<'py, Node>),
    /// Whether it differs by rank, and the item.
    Whole(bool, Parts),
    Tiles(PyRef<'py, Node>, PyRef<'py, mesh::DistArray>, Vec<Strided<false>>),
}

/// A [`Planned`] item that can be used without the GIL.
enum Step {
    Group(Head, u64),
    Whole(bool, Item),
    Tiles(Head, DistArray, Vec<Strided<false>>),
}

/// A tensor's path, type and layout, and how many of a loan's tiles are this rank's of it.
type Wanted<'py> = (Vec<Bound<'py, PyAny>>, String, PyRef<'py, mesh::DistArray>, usize);

/// An item's path and head, whether its members are left out, and whose per-rank state it holds.
type Listed<'py> = (Bound<'py, PyTuple>, Node, bool, Option<Vec<usize>>);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Checkpoint(checkpoint::Checkpoint);

/// Each item of `plan` comes with whether the first of its replicas is taken. `check` runs once this
/// rank's file is written, and its exception fails the save.
#[pyfunction]
pub(crate) fn save(
    group: &Group,
    folder: PathBuf,
    preamble: (String, Bound<'_, PyDict>),
    plan: Vec<(Planned<'_>, bool)>,
    sync: bool,
    check: Py<PyAny>,
) -> Result<()> {
    let (root, metadata) = preamble;
    let preamble = preamble_from_python(Some(&root), &metadata).map_err(PyErr::from)?;
    let options =
        SaveOptions::default().with_preamble(preamble).with_sync(sync).with_changing_memory(true);
    let steps = plan.into_iter().map(|(planned, is_first)| Ok((Step::new(planned)?, is_first)));
    let steps = steps.collect::<Result<Vec<_>>>()?;
    let check = || {
        let failure =
            |py: Python<'_>| Ok(check.call0(py)?.extract::<Option<Report>>(py)?.map(Error::from));
        match call_back(failure) {
            Some(failure) => failure.map_or(Ok(()), Err),
            None => Err(Error::new(ErrorKind::Interrupted, "the save was interrupted")),
        }
    };
    detached(metadata.py(), || {
        let state = group.0.agree(states(&mut steps.iter(), u64::MAX))?;
        checkpoint::save_checked(&group.0, folder, &state, &options, check)
    })
}

impl Step {
    fn new(planned: Planned<'_>) -> Result<Self> {
        Ok(match planned {
            Planned::Group(node) => match *node.head.body() {
                Outline::Composite(_, Some(count)) => Self::Group(node.head.clone(), count),
                _ => Self::Group(node.head.clone(), 0),
            },
            Planned::Whole(per_rank, parts) => Self::Whole(per_rank, parts.into_item(true)?),
            Planned::Tiles(node, array, tiles) => {
                Self::Tiles(node.head.clone(), array.0.clone(), tiles)
            }
        })
    }
}

/// The next `count` items of `steps`, or as many as there are, each with its members.
fn states<'a>(
    steps: &mut std::slice::Iter<'a, (Step, bool)>,
    count: u64,
) -> tensorwire_exchange::Result<Vec<State<'a>>> {
    let mut found = Vec::new();
    while (found.len() as u64) < count
        && let Some((step, is_first)) = steps.next()
    {
        let state = match step {
            Step::Group(head, count) => State::group(head.clone(), states(steps, *count)?)?,
            Step::Whole(true, item) => State::per_rank(item.clone()),
            Step::Whole(false, item) => State::common(item.clone()),
            Step::Tiles(head, array, tiles) => {
                let tiles = Vec::from_iter(tiles.iter().map(|tile| tile.tile()));
                State::sharded(head.clone(), array.clone(), tiles)
            }
        };
        found.push(if *is_first { state.with_first_replica() } else { state });
    }
    Ok(found)
}

#[pymethods]
impl Checkpoint {
    #[new]
    fn new(py: Python<'_>, group: &Group, folder: PathBuf) -> Result<Self> {
        detached(py, || checkpoint::Checkpoint::open_together(&group.0, folder)).map(Self)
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
        group: &Group,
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
        detached(py, || self.0.load(&group.0, &mut targets))
    }
}

fn item_path(keys: &[Bound<'_, PyAny>]) -> PyResult<ItemPath> {
    keys.iter().map(key_from_python).collect()
}
