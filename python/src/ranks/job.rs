//! Joining a job, and leaving it.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tensorwire_exchange::{self as exchange, Error, ErrorKind, JoinOptions};

use super::deadline::duration;
use super::fault::{Result, call_back, detached, is_interrupted, logged};
use super::group::Group;
use crate::log;
use crate::value::limits_from_python;

/// Who this rank is, and how it finds the others.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Options(JoinOptions);

/// Empty once the rank has left.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Job(Mutex<Option<Arc<exchange::Job>>>);

#[pymethods]
impl Options {
    /// `place` is the rank and size, which take the launcher's if the rest is `from_env`. `given`
    /// has the arguments of `join` that override the defaults.
    #[new]
    fn new(
        place: Option<(usize, usize)>,
        from_env: bool,
        given: &Bound<'_, PyDict>,
    ) -> Result<Self> {
        let mut options = match place {
            Some((rank, size)) if from_env => JoinOptions::from_env_as(rank, size)?,
            Some((rank, size)) => JoinOptions::new(rank, size),
            None => JoinOptions::from_env()?,
        };
        for (name, value) in given {
            options = match &*name.extract::<String>()? {
                "folder" => options.with_folder(value.extract::<PathBuf>()?),
                "addresses" => options.with_addresses(value.extract::<Vec<String>>()?),
                "job" => options.with_job(value.extract::<String>()?),
                "epoch" => options.with_epoch(value.extract()?),
                "secret" => options.with_secret(value.extract::<Vec<u8>>()?),
                "listen" => options.with_listen(value.extract::<String>()?),
                "host" => options.with_host(value.extract::<String>()?),
                "timeout" => options.with_timeout(duration(value.extract()?)?),
                "join_timeout" => options.with_join_timeout(duration(value.extract()?)?),
                "limits" => options.with_limits(limits_from_python(&value)?),
                "insecure" => options.with_insecure(value.extract()?),
                "shared_memory" => options.with_shared_memory(value.extract()?),
                "max_unread_bytes" => options.with_max_unread_bytes(value.extract()?),
                other => return Err(PyTypeError::new_err(format!("no option {other:?}")).into()),
            };
        }
        log::install();
        Ok(Self(options.with_changing_memory(true).with_interrupt(is_interrupted)))
    }

    #[staticmethod]
    fn launch_size() -> Option<usize> {
        JoinOptions::launch_size()
    }

    #[getter]
    fn place(&self) -> (usize, usize) {
        (self.0.rank(), self.0.size())
    }

    fn join(&self, py: Python<'_>, all_gather: Option<Py<PyAny>>) -> Result<Job> {
        let job = logged(py, || match &all_gather {
            None => self.0.join(),
            Some(all_gather) => self.0.join_all_gather(|card| {
                call_back(|py| all_gather.bind(py).call1((PyBytes::new(py, card),))?.extract())
                    .ok_or_else(|| Error::new(ErrorKind::Other, "the all-gather failed"))
            }),
        })?;
        Ok(Job(Mutex::new(Some(Arc::new(job)))))
    }
}

#[pymethods]
impl Job {
    fn world(&self) -> Result<Group> {
        Ok(Group(self.joined()?.world().clone()))
    }

    fn traffic(&self) -> Result<(u64, u64, usize)> {
        let traffic = self.joined()?.traffic();
        Ok((traffic.bytes_sent(), traffic.bytes_received(), traffic.shared_memory_link_count()))
    }

    fn abort(&self, py: Python<'_>, reason: &str) -> Result<()> {
        let job = self.joined();
        detached(py, || {
            job.iter().for_each(|job| job.abort(reason));
            Ok(())
        })
    }

    fn leave(&self, py: Python<'_>) -> Result<()> {
        let job = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        // If another thread is aborting the job, it has the last reference, and leaves.
        logged(py, || job.and_then(Arc::into_inner).map_or(Ok(()), exchange::Job::leave))
    }
}

impl Job {
    fn joined(&self) -> exchange::Result<Arc<exchange::Job>> {
        let job = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        job.ok_or_else(|| Error::new(ErrorKind::Left, "this rank has left the job"))
    }
}
