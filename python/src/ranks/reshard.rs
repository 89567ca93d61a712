//! Declarations of sharded tensors, and the plan between two sets of them.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_exchange as exchange;

use super::fault::{Result, detached};
use super::group::Group;
use super::tiles::Loan;
use crate::mesh::{DistArray, spans};

/// How often the last step of an update may be interrupted before it is given up.
const MAX_INTERRUPTIONS: usize = 64;

/// What one rank says about a tensor that it holds or wants.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Sharded(exchange::Sharded);

#[pyclass(module = "tensorwire._native")]
pub(crate) struct Reshard(exchange::Reshard);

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
        sources: Vec<PyRef<'_, Sharded>>,
        destinations: Vec<PyRef<'_, Sharded>>,
    ) -> Result<Self> {
        let [sources, destinations] =
            [sources, destinations].map(|side| Vec::from_iter(side.iter().map(|t| t.0.clone())));
        detached(py, || exchange::Reshard::new(&group.0, &sources, &destinations)).map(Self)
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
        let (py, (sources, mut destinations)) = (finish.py(), loan.tiles());
        let (mut is_applied, mut dirty) = (false, Vec::new());
        let outcome = detached(py, || {
            let outcome = match in_place {
                true => self.0.update_in_place(version, &sources, &mut destinations),
                false => self.0.update(version, &sources, &mut destinations),
            };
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

/// Repeats a step until it runs to its end, and then raises what first stopped it.
///
/// A signal's handler may raise between any two lines of Python, so Python cannot do this itself.
/// An ordinary exception that comes after another is taken for the step's own.
fn insist(step: impl Fn() -> PyResult<()>) -> PyResult<()> {
    let Err(first) = step() else { return Ok(()) };
    let is_interruption = |e: &PyErr| Python::attach(|py| !e.is_instance_of::<PyException>(py));
    for _ in 0..MAX_INTERRUPTIONS {
        if !step().is_err_and(|exception| is_interruption(&exception)) {
            break;
        }
    }
    Err(first)
}
