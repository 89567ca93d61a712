//! Writing sharded checkpoints: at once, in the background, or a step at a time for PyTorch's own
//! collectives.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorwire_checkpoint::{Catalog, SaveId, SavePlan, Seal};
use tensorwire_exchange::checkpoint::{self, SaveOptions, State};
use tensorwire_exchange::driver::{Head, Item, ItemPath, Outline};
use tensorwire_exchange::mesh::DistArray;
use tensorwire_exchange::{self as exchange, Error, ErrorKind};
use tensorwire_store::{self as store, Series};

use super::checkpoint::item_path;
use super::device::Given;
use super::fault::{Report, Result, call_back, detached};
use super::group::{Group, Parts};
use crate::mesh;
use crate::node::Node;
use crate::value::preamble_from_python;

/// How a checkpoint is written.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Manner(SaveOptions);

/// One item of what a rank saves, in wire order.
#[derive(FromPyObject)]
pub(crate) enum Planned<'py> {
    /// First, since it is the commonest and each variant that fails makes an exception.
    Tiles(PyRef<'py, Node>, PyRef<'py, mesh::DistArray>, Vec<Given>),
    Group(PyRef<'py, Node>),
    /// Whether it differs by rank, and the item.
    Item(bool, Parts),
    /// The path of an item that is one entry whatever it holds, the rank that has it, and the item.
    Held(Vec<Bound<'py, PyAny>>, usize, Parts),
}

/// A [`Planned`] item that can be used without the GIL.
enum Step {
    Group(Head, u64),
    Item(bool, Item),
    Held(ItemPath, usize, Item),
    Tiles(Head, DistArray, Vec<Given>),
}

/// Items, each with whether the first of its replicas is taken.
type Plan<'py> = Vec<(Planned<'py>, bool)>;

struct Steps(Vec<(Step, bool)>);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Checkpointer {
    /// Apart from the rest, so that another thread can list the steps while one waits.
    series: Series,
    saver: Mutex<exchange::Checkpointer>,
}

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Saving(exchange::Saving);

/// Empty once it is committed.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct PendingSave(SaveId, Mutex<Option<store::PendingSave>>);

#[pymethods]
impl Manner {
    #[new]
    fn new(
        root: &str,
        metadata: &Bound<'_, PyDict>,
        sync: bool,
        compress: Option<bool>,
    ) -> PyResult<Self> {
        let options = SaveOptions::default()
            .with_compression(compress)
            .with_sync(sync)
            .with_changing_memory(true);
        Ok(Self(options.with_preamble(preamble_from_python(Some(root), metadata)?)))
    }
}

/// `check` runs once this rank's file is written, and the report that it may give fails the save.
#[pyfunction]
pub(crate) fn save(
    py: Python<'_>,
    group: &Group,
    folder: PathBuf,
    manner: &Manner,
    plan: Plan<'_>,
    check: Py<PyAny>,
) -> Result<()> {
    let steps = Steps::new(plan, true);
    detached(py, || {
        let state = group.0.agree(steps.as_ref().map_err(Error::clone).and_then(Steps::state))?;
        checkpoint::save_checked(&group.0, folder, &state, &manner.0, || ask(&check))
    })
}

#[pymethods]
impl Checkpointer {
    #[new]
    fn new(group: &Group, root: PathBuf, keep: Option<usize>) -> Result<Self> {
        let saver = exchange::Checkpointer::new(&group.0, &root)?;
        let saver = keep.into_iter().fold(saver, exchange::Checkpointer::with_keep).into();
        Ok(Self { series: Series::new(root)?, saver })
    }

    fn steps(&self, py: Python<'_>) -> Result<Vec<u64>> {
        detached(py, || Ok(self.series.steps()?))
    }

    fn latest(&self, py: Python<'_>) -> Result<Option<u64>> {
        detached(py, || Ok(self.series.latest()?))
    }

    fn locate(&self, py: Python<'_>, step: Option<u64>) -> Result<std::ffi::OsString> {
        self.with_saver(py, |saver| saver.locate(step)).map(PathBuf::into_os_string)
    }

    /// `check` is as for [`save`], and runs once the state is copied.
    fn save(
        &self,
        py: Python<'_>,
        step: u64,
        manner: &Manner,
        plan: Plan<'_>,
        check: Py<PyAny>,
    ) -> Result<Saving> {
        let steps = Steps::new(plan, false);
        let start = |saver: &mut exchange::Checkpointer| match steps
            .as_ref()
            .map_err(Error::clone)
            .and_then(Steps::state)
        {
            Ok(state) => saver.save_with(step, &state, &manner.0, || ask(&check)),
            Err(error) => saver.save_with(step, &[], &manner.0, || Err(error)),
        };
        self.with_saver(py, start).map(Saving)
    }

    fn wait(&self, py: Python<'_>) -> Result<()> {
        self.with_saver(py, exchange::Checkpointer::wait)
    }

    fn wait_together(&self, py: Python<'_>) -> Result<()> {
        self.with_saver(py, exchange::Checkpointer::wait_together)
    }
}

impl Checkpointer {
    /// To wait for the lock could hang a signal's handler, or a forked child.
    fn with_saver<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut exchange::Checkpointer) -> exchange::Result<T> + Send,
    ) -> Result<T> {
        let outcome =
            detached(py, || self.saver.try_lock().ok().map(|mut it| call(&mut it)).transpose());
        outcome?
            .ok_or_else(|| PyRuntimeError::new_err("the checkpointer is in another call").into())
    }
}

#[pymethods]
impl Saving {
    fn wait(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.0.wait())
    }
}

#[pymethods]
impl PendingSave {
    #[new]
    fn new(py: Python<'_>, folder: PathBuf, manner: &Manner) -> Result<Self> {
        let save = detached(py, || Ok(store::PendingSave::begin(folder, &manner.0)?))?;
        Ok(Self(save.id(), Some(save).into()))
    }

    #[getter]
    fn id(&self) -> u64 {
        self.0.0
    }

    /// `plan` is that of all ranks, and `seals` has each one's.
    fn commit(&self, py: Python<'_>, plan: Plan<'_>, seals: Vec<Vec<u8>>) -> Result<()> {
        let steps = Steps::new(plan, true)?;
        let save = lock(&self.1).take();
        detached(py, || {
            let save = save.ok_or_else(|| Error::new(ErrorKind::Invalid, "the save is over"))?;
            let seals = seals.iter().map(|seal| borsh::from_slice::<Seal>(seal));
            let seals = seals.collect::<std::io::Result<Vec<_>>>()?;
            Ok(save.commit(&steps.plan_for(seals.len(), &steps.state()?)?, &seals)?)
        })
    }
}

/// Writes the file of a rank for the save `id`, and gives its seal. `plan` is that of all ranks,
/// with only this one's data.
#[pyfunction]
pub(crate) fn write_shard(
    py: Python<'_>,
    folder: PathBuf,
    id: u64,
    place: (usize, usize),
    manner: &Manner,
    plan: Plan<'_>,
) -> Result<Vec<u8>> {
    let (steps, (rank, size)) = (Steps::new(plan, true)?, place);
    detached(py, || {
        let state = steps.state()?;
        let plan = steps.plan_for(size, &state)?;
        let seal = store::write_shard(folder, SaveId(id), &plan.share(rank, &state)?, &manner.0)?;
        Ok(borsh::to_vec(&seal)?)
    })
}

impl Steps {
    /// With `share`, items show Python's memory, as tiles always do.
    fn new(plan: Plan<'_>, share: bool) -> exchange::Result<Self> {
        let step = |planned| {
            Ok::<_, Error>(match planned {
                Planned::Group(node) => match *node.head.body() {
                    Outline::Composite(_, Some(count)) => Step::Group(node.head.clone(), count),
                    _ => Step::Group(node.head.clone(), 0),
                },
                Planned::Item(per_rank, parts) => Step::Item(per_rank, parts.into_item(share)?),
                Planned::Held(path, rank, parts) => {
                    let path = item_path(&path).map_err(|cause| {
                        Error::new(ErrorKind::Invalid, "a key cannot be stored").with_cause(cause)
                    })?;
                    Step::Held(path, rank, parts.into_item(share)?)
                }
                Planned::Tiles(node, array, tiles) => {
                    Step::Tiles(node.head.clone(), array.0.clone(), tiles)
                }
            })
        };
        let steps = plan.into_iter().map(|(planned, is_first)| Ok((step(planned)?, is_first)));
        steps.collect::<exchange::Result<_>>().map(Self)
    }

    fn state(&self) -> exchange::Result<Vec<State<'_>>> {
        states(&mut self.0.iter(), u64::MAX)
    }

    /// The plan of `size` ranks, given a `state` that says what each of them holds.
    fn plan_for(&self, size: usize, state: &[State<'_>]) -> exchange::Result<SavePlan> {
        let catalog = Catalog::new(state, &Vec::from_iter(0..size))?;
        let plan = SavePlan::new(catalog, size, |rank| rank)?;
        Ok(self.0.iter().fold(plan, |plan, (step, _)| match step {
            Step::Held(path, rank, _) => plan.with_holder(path, *rank),
            _ => plan,
        }))
    }
}

/// The next `count` items of `steps`, or as many as there are, each with its members.
fn states<'a>(
    steps: &mut std::slice::Iter<'a, (Step, bool)>,
    count: u64,
) -> exchange::Result<Vec<State<'a>>> {
    let mut found = Vec::new();
    while (found.len() as u64) < count
        && let Some((step, is_first)) = steps.next()
    {
        let state = match step {
            Step::Group(head, count) => State::group(head.clone(), states(steps, *count)?)?,
            Step::Item(true, item) => State::per_rank(item.clone()),
            Step::Item(false, item) => State::common(item.clone()),
            Step::Held(.., item) => State::whole(item.clone()),
            Step::Tiles(head, array, tiles) => State::supplied(
                head.clone(),
                array.clone(),
                tiles.iter().map(Given::supply).collect(),
            ),
        };
        found.push(if *is_first { state.with_first_replica() } else { state });
    }
    Ok(found)
}

fn ask(check: &Py<PyAny>) -> exchange::Result<()> {
    let failure =
        |py: Python<'_>| Ok(check.call0(py)?.extract::<Option<Report>>(py)?.map(Error::from));
    match call_back(failure) {
        Some(failure) => failure.map_or(Ok(()), Err),
        None => Err(Error::new(ErrorKind::Interrupted, "the save was interrupted")),
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
