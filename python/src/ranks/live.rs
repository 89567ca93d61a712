//! Publishers and subscribers of live weights.

use std::collections::BTreeMap;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tensorwire_exchange::live::{self, LiveOptions};

use super::deadline::duration;
use super::device::{Frozen, copying};
use super::fault::{Result, detached, is_interrupted, logged};
use super::group::Group;
use super::reshard::{Sharded, declared, insist};
use super::tiles::Loan;
use crate::log;
use crate::value::limits_from_python;

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Publisher(live::Publisher);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Subscriber(live::Subscriber);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Staged(live::Staged);

/// A version, its bytes and bytes saved, and two times in seconds.
type Figures = (u64, u64, u64, f64, f64);

#[pymethods]
impl Publisher {
    #[new]
    fn new(
        group: &Group,
        tensors: Vec<PyRef<'_, Sharded>>,
        options: &Bound<'_, Options>,
    ) -> Result<Self> {
        let (py, tensors, options) = (options.py(), declared(&tensors), &options.get().0);
        logged(py, || live::Publisher::new(&group.0, &tensors, options)).map(Self)
    }

    #[getter]
    fn address(&self) -> &str {
        self.0.address()
    }

    #[getter]
    fn subscribers(&self) -> usize {
        self.0.subscribers()
    }

    fn publish(
        &self,
        py: Python<'_>,
        version: Option<u64>,
        loan: &mut Loan,
        note: Option<&[u8]>,
    ) -> Result<u64> {
        let (tiles, _) = loan.tiles();
        logged(py, || self.0.publish_with_note(version, &tiles, note))
    }

    fn places(&self) -> Vec<(usize, usize, String)> {
        self.0.places().map(|(at, dtype)| (at.start, at.end, dtype.to_string())).collect()
    }

    fn publish_packed(
        &self,
        py: Python<'_>,
        version: Option<u64>,
        pack: Py<PyAny>,
        note: Option<&[u8]>,
    ) -> Result<u64> {
        let pack = || Ok(Frozen::share(copying(|py| Ok(pack.call0(py)?.extract(py)?))?)?);
        logged(py, || self.0.publish_packed(version, note, pack))
    }

    fn reports(&self) -> Vec<Figures> {
        let figures = |it: &live::Publication| {
            let [publishing, coding] =
                [it.publish_time(), it.coding_time()].map(|it| it.as_secs_f64());
            (it.version(), it.bytes(), it.bytes_saved(), publishing, coding)
        };
        self.0.reports().iter().map(figures).collect()
    }

    fn close(&self, py: Python<'_>, linger: f64) -> Result<()> {
        let linger = duration(linger)?;
        logged(py, || self.0.close(linger))
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| self.0.abort());
    }
}

#[pymethods]
impl Subscriber {
    #[new]
    fn new(
        address: &str,
        group: Option<&Group>,
        targets: Option<Vec<PyRef<'_, Sharded>>>,
        options: &Options,
    ) -> Result<Self> {
        let (group, targets) = (group.map(|group| &group.0), targets.as_deref().map(declared));
        Ok(Self(live::Subscriber::new(address, group, targets.as_deref(), &options.0)?))
    }

    #[getter]
    fn version(&self) -> Option<u64> {
        self.0.version()
    }

    #[getter]
    fn bytes_received(&self) -> u64 {
        self.0.bytes_received()
    }

    fn wait(&self, py: Python<'_>, timeout: f64) -> Result<Option<u64>> {
        let timeout = duration(timeout)?;
        logged(py, || self.0.wait(timeout))
    }

    fn staged(&self, py: Python<'_>) -> Result<Staged> {
        logged(py, || self.0.staged()).map(Staged)
    }

    /// Returns whether the tiles were written. If so, `finish` has been given the figures and the
    /// names that changed, and has run to its end whatever is raised.
    fn try_apply(
        &self,
        staged: &Staged,
        loan: &mut Loan,
        finish: &Bound<'_, PyAny>,
    ) -> Result<bool> {
        let (py, (_, mut tiles), mut applied) = (finish.py(), loan.tiles(), None);
        let outcome =
            detached(py, || self.0.try_apply(&staged.0, &mut tiles).map(|it| applied = it));
        if let Some(it) = &applied {
            let [fetching, applying] =
                [it.fetch_time(), it.apply_time()].map(|it| it.as_secs_f64());
            let figures: Figures = (it.version(), it.bytes(), it.bytes_saved(), fetching, applying);
            insist(|| finish.call1((figures, it.changed())).map(drop))?;
        }
        outcome.and(log::forward(py).map_err(Into::into)).map(|()| applied.is_some())
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.close());
        log::forward(py)
    }
}

#[pymethods]
impl Staged {
    /// The name, type and shape of each.
    fn targets(&self) -> Vec<(&str, &str, Vec<u64>)> {
        let targets = self.0.targets().iter();
        targets.map(|it| (it.name(), it.dtype().name(), it.array().shape())).collect()
    }

    fn aliases(&self) -> &BTreeMap<String, String> {
        self.0.aliases()
    }

    fn notes<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyBytes>> {
        self.0.notes().map(|note| PyBytes::new(py, note)).collect()
    }
}

/// The settings of either end.
#[pyclass(frozen, name = "LiveOptions", module = "tensorwire._native")]
pub(crate) struct Options(LiveOptions);

#[pymethods]
impl Options {
    /// In `given`, `None` leaves the default.
    #[new]
    fn new(twins: Vec<(String, PyRef<'_, Sharded>)>, given: &Bound<'_, PyDict>) -> Result<Self> {
        let mut options = LiveOptions::default().with_interrupt(is_interrupted);
        for (name, twin) in twins {
            options = options.with_twin(name, twin.0.clone());
        }
        for (name, value) in given.iter().filter(|(_, value)| !value.is_none()) {
            options = match &*name.extract::<String>()? {
                "listen" => options.with_listen(value.extract::<String>()?),
                "host" => options.with_host(value.extract::<String>()?),
                "dtype" => options.with_dtype(value.extract::<String>()?.parse()?),
                "max_subscribers" => options.with_max_subscribers(value.extract()?),
                "secret" => options.with_secret(value.extract::<Vec<u8>>()?),
                "insecure" => options.with_insecure(value.extract()?),
                "shared_memory" => options.with_shared_memory(value.extract()?),
                "timeout" => options.with_timeout(duration(value.extract()?)?),
                "limits" => options.with_limits(limits_from_python(&value)?),
                other => return Err(PyTypeError::new_err(format!("no option {other:?}")).into()),
            };
        }
        log::install();
        Ok(Self(options))
    }
}
