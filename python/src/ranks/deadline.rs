//! One time-out for all the native calls that make up a Python call.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyTuple;

pyo3::import_exception!(tensorwire._errors, InvalidError);

thread_local! {
    /// One for each `with` block that this thread is in.
    static DEADLINES: RefCell<Vec<Option<Instant>>> = const { RefCell::new(Vec::new()) };
}

/// A context manager. It is native so that no signal's handler can cut its entry or exit short.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Deadline(Option<Instant>);

#[pymethods]
impl Deadline {
    #[new]
    fn new(timeout: Option<f64>) -> PyResult<Self> {
        let timeout = timeout.map(duration).transpose()?;
        Ok(Self(timeout.and_then(|timeout| Instant::now().checked_add(timeout))))
    }

    fn __enter__(&self) {
        DEADLINES.with_borrow_mut(|deadlines| deadlines.push(self.0));
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        DEADLINES.with_borrow_mut(Vec::pop);
    }
}

/// How much longer this thread may wait.
pub(super) fn time_left() -> Duration {
    let earliest = DEADLINES.with_borrow(|deadlines| deadlines.iter().flatten().min().copied());
    earliest.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
}

/// More seconds than can be counted are for ever.
pub(super) fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(InvalidError::new_err(format!("{seconds} is not a time-out"))),
    }
}
