//! Sharded checkpoints.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorwire_exchange::checkpoint::{self, SaveOptions, State, Target};
use tensorwire_exchange::driver::{Head, Item, ItemPath, Outline, TensorSpec};
use tensorwire_exchange::mesh::DistArray;

use super::fault::{Result, detached};
use super::group::{Group, Parts, node};
use super::reshard::{Boxes, own_boxes};
use super::tiles::Strided;
use crate::node::Node;
use crate::value::{key_from_python, preamble_from_python};

/// One item of what a rank saves, in wire order.
#[derive(FromPyObject)]
pub(crate) enum Planned<'py> {
    Group(PyRef<'py, Node>),
    /// Whether it differs by rank, and the item.
    Whole(bool, Parts),
    Tiles(PyRef<'py, Node>, Boxes, Vec<Strided<false>>),
}

/// A [`Planned`] item that can be used without the GIL.
enum Step {
    Group(Head, u64),
    Whole(bool, Item),
    Tiles(Head, DistArray, Vec<Strided<false>>),
}

/// A tensor's path, type and shape, and the boxes that a rank wants of it with their memory.
type Wanted<'py> = (Vec<Bound<'py, PyAny>>, String, Vec<u64>, Boxes, Vec<Strided<true>>);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Checkpoint(checkpoint::Checkpoint);

#[pyfunction]
pub(crate) fn save(
    py: Python<'_>,
    group: &Group,
    folder: PathBuf,
    root: &str,
    plan: Vec<Planned<'_>>,
    sync: bool,
) -> Result<()> {
    let preamble = preamble_from_python(Some(root), &PyDict::new(py)).map_err(PyErr::from)?;
    let options = SaveOptions::default().with_preamble(preamble).with_sync(sync);
    let steps = plan.into_iter().map(|planned| Step::new(planned, group.0.rank()));
    let steps = steps.collect::<Result<Vec<_>>>()?;
    detached(py, || {
        let state = group.0.agree(states(&mut steps.iter(), u64::MAX))?;
        checkpoint::save(&group.0, folder, &state, &options)
    })
}

impl Step {
    fn new(planned: Planned<'_>, rank: usize) -> Result<Self> {
        Ok(match planned {
            Planned::Group(node) => match *node.head.body() {
                Outline::Composite(_, Some(count)) => Self::Group(node.head.clone(), count),
                _ => Self::Group(node.head.clone(), 0),
            },
            Planned::Whole(per_rank, parts) => Self::Whole(per_rank, parts.into_item(true)?),
            Planned::Tiles(node, boxes, tiles) => {
                let shape = node.head.as_spec().map_or(&[][..], TensorSpec::shape);
                Self::Tiles(node.head.clone(), own_boxes(rank, shape, &boxes)?, tiles)
            }
        })
    }
}

/// The next `count` items of `steps`, or as many as there are, each with its members.
fn states<'a>(
    steps: &mut std::slice::Iter<'a, Step>,
    count: u64,
) -> tensorwire_exchange::Result<Vec<State<'a>>> {
    let next = |_| {
        Some(match steps.next()? {
            Step::Group(head, count) => {
                states(steps, *count).and_then(|members| State::group(head.clone(), members))
            }
            Step::Whole(true, item) => Ok(State::per_rank(item.clone())),
            Step::Whole(false, item) => Ok(State::common(item.clone())),
            Step::Tiles(head, array, tiles) => {
                let tiles = Vec::from_iter(tiles.iter().map(|tile| tile.tile()));
                Ok(State::sharded(head.clone(), array.clone(), tiles))
            }
        })
    };
    (0..count).map_while(next).collect()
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

    fn is_per_rank(&self, path: Vec<Bound<'_, PyAny>>) -> Result<bool> {
        Ok(self.0.entry(&item_path(&path)?)?.is_per_rank())
    }

    fn read(&self, py: Python<'_>, path: Vec<Bound<'_, PyAny>>) -> Result<Node> {
        let path = item_path(&path)?;
        detached(py, || self.0.read(&self.0.entry(&path)?)).map(node)
    }

    fn read_all(&self, py: Python<'_>) -> Result<Vec<Node>> {
        let read = |entry| detached(py, || self.0.read(entry)).map(node);
        self.0.top_level()?.iter().map(read).collect()
    }

    fn load(&self, py: Python<'_>, group: &Group, mut wanted: Vec<Wanted<'_>>) -> Result<()> {
        let targets = wanted.iter_mut().map(|(path, dtype, shape, boxes, tiles)| {
            let spec = TensorSpec::new(dtype.parse()?, &shape)?;
            let array = own_boxes(group.0.rank(), shape, boxes)?;
            let tiles = Vec::from_iter(tiles.iter_mut().map(|tile| tile.tile()));
            Ok(Target::sharded(item_path(path)?, spec, array, tiles))
        });
        let mut targets = targets.collect::<Result<Vec<_>>>()?;
        detached(py, || self.0.load(&group.0, &mut targets))
    }
}

fn item_path(keys: &[Bound<'_, PyAny>]) -> PyResult<ItemPath> {
    keys.iter().map(key_from_python).collect()
}
