//! Declarations of sharded tensors, and the plan between two sets of them.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_convert::Traffic;
use tensorwire_exchange as exchange;

use super::device::Stage;
use super::fault::{Result, detached};
use super::group::Group;
use super::tiles::Loan;
use crate::mesh::{DistArray, spans};

/// How often the last step of an update may be interrupted before it is given up.
const MAX_INTERRUPTIONS: usize = 64;

/// What one rank says about a tensor that it holds or wants.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Sharded(pub(super) exchange::Sharded);

#[pyclass(module = "tensorwire._native")]
pub(crate) struct Reshard(exchange::Reshard, Traffic);

#[pymethods]
impl Sharded {
    #[new]
    fn new(
        name: &str,
        dtype: &str,
        array: &DistArray,
        sources: Vec<(String, Bound<'_, PyAny>)>,
    ) -> Result<Self> {
        let tensor = exchange::Sharded::new(name, dtype.parse()?, array.0.clone());
        let shape = array.0.shape();
        let add = |tensor: exchange::Sharded, (source, view): (String, Bound<'_, PyAny>)| {
            Ok(tensor.with_source(source, &spans(&view, &shape)?))
        };
        sources.into_iter().try_fold(tensor, add).map(Self)
    }
}

#[pymethods]
impl Reshard {
    #[new]
    fn new(
        py: Python<'_>,
        group: &Group,
        cast: bool,
        sources: Vec<PyRef<'_, Sharded>>,
        destinations: Vec<PyRef<'_, Sharded>>,
    ) -> Result<Self> {
        let (sources, destinations) = (declared(&sources), declared(&destinations));
        let new = if cast { exchange::Reshard::casting } else { exchange::Reshard::new };
        detached(py, || {
            let plan = new(&group.0, &sources, &destinations)?;
            traffic(&group.0, &plan).map(|traffic| Self(plan, traffic))
        })
    }

    fn traffic(&self) -> String {
        self.1.to_string()
    }

    /// Whatever happens, `finish` then learns whether the update was applied, and which version the
    /// destinations hold.
    fn update(
        &mut self,
        version: Option<u64>,
        in_place: bool,
        loan: &mut Loan,
        finish: &Bound<'_, PyAny>,
    ) -> PyResult<u64> {
        let (sources, mut destinations) = loan.tiles();
        self.updating(finish, |plan| match in_place {
            true => plan.update_in_place(version, &sources, &mut destinations),
            false => plan.update(version, &sources, &mut destinations),
        })
    }

    fn update_through(
        &mut self,
        version: Option<u64>,
        round_bytes: usize,
        stage: Py<PyAny>,
        finish: &Bound<'_, PyAny>,
    ) -> PyResult<u64> {
        self.updating(finish, |plan| {
            plan.update_through(version, round_bytes, &mut Stage::new(stage))
        })
    }
}

impl Reshard {
    fn updating(
        &mut self,
        finish: &Bound<'_, PyAny>,
        update: impl FnOnce(&mut exchange::Reshard) -> exchange::Result<u64> + Send,
    ) -> PyResult<u64> {
        let (py, mut is_applied, mut dirty) = (finish.py(), false, Vec::new());
        let outcome = detached(py, || {
            let outcome = update(&mut self.0);
            is_applied = outcome.is_ok();
            outcome.inspect_err(|error| dirty = error.dirty().to_vec())
        });
        let finished = insist(|| finish.call1((is_applied, self.0.version())).map(drop));
        let outcome = outcome.map_err(PyErr::from);
        if let Err(exception) = &outcome {
            // Ctrl-C is no error of ours, but its catcher needs this as much.
            exception.value(py).setattr("dirty", PyTuple::new(py, dirty)?)?;
        }
        finished.and(outcome)
    }
}

pub(super) fn declared(tensors: &[PyRef<'_, Sharded>]) -> Vec<exchange::Sharded> {
    tensors.iter().map(|tensor| tensor.0.clone()).collect()
}

/// What crosses between ranks, collectively. The matrix has few cells however many ranks there are.
fn traffic(group: &exchange::Group, plan: &exchange::Reshard) -> exchange::Result<Traffic> {
    let (rank, mut traffic) = (group.rank(), Traffic::new(group.size(), group.size()));
    for (to, bytes) in plan.bytes_sent().filter(|&(to, _)| to != rank) {
        traffic.add(rank, to, bytes);
    }
    let cells =
        |bytes: &[u8]| Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
    let own = traffic.cells_mut().iter().flat_map(|cell| cell.to_le_bytes()).collect();
    let sum = group.reduce_bytes(own, |ours, theirs| {
        let pairs = cells(&ours).into_iter().zip(cells(&theirs));
        Ok(pairs.flat_map(|(a, b)| a.saturating_add(b).to_le_bytes()).collect())
    })?;
    traffic.cells_mut().iter_mut().zip(cells(&sum)).for_each(|(cell, bytes)| *cell = bytes);
    Ok(traffic)
}

/// Repeats a step until it runs to its end, and then raises what first stopped it.
///
/// A signal's handler may raise between any two lines of Python, so Python cannot do this itself.
/// An ordinary exception that comes after another is taken for the step's own.
pub(super) fn insist(step: impl Fn() -> PyResult<()>) -> PyResult<()> {
    let Err(first) = step() else { return Ok(()) };
    let is_interruption = |e: &PyErr| Python::attach(|py| !e.is_instance_of::<PyException>(py));
    for _ in 0..MAX_INTERRUPTIONS {
        if !step().is_err_and(|exception| is_interruption(&exception)) {
            break;
        }
    }
    Err(first)
}
