//! Tiles on a device. Rust says which elements it wants, and `distributed/_staging.py` copies them.

use std::sync::Arc;

use bytes::Bytes;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_exchange::checkpoint::{Fetch, Supply};
use tensorwire_exchange::driver::{self, Buffer};
use tensorwire_exchange::mesh::Region;
use tensorwire_exchange::{self as exchange, Run};

use super::fault::{Result, call_back};
use super::tiles::Strided;
use crate::memory::{Borrowed, BorrowedMut};
use crate::mesh::slices;

/// Bytes that Python will not write to for as long as Rust holds their export.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Frozen(Borrowed);

/// Unlike an export, a reference can be dropped without waiting for the GIL.
struct Holder(Py<Frozen>);

/// A tile to save.
pub(crate) enum Given {
    Lent(Strided<false>),
    Frozen(Arc<Buffer>),
    Fetched(Fetcher),
}

/// Takes a box's slices, and gives an iterator of its bytes.
#[derive(Debug)]
pub(crate) struct Fetcher(Py<PyAny>);

/// An object with the methods of a [`Stage`](exchange::Stage), and what it has lent.
pub(super) struct Stage(Py<PyAny>, Option<(Borrowed, BorrowedMut)>);

#[pymethods]
impl Frozen {
    #[new]
    fn new(bytes: Borrowed) -> Self {
        Self(bytes)
    }
}

impl Frozen {
    pub(super) fn share(this: Py<Self>) -> driver::Result<Buffer> {
        Buffer::from_bytes(Bytes::from_owner(Holder(this)))
    }
}

impl AsRef<[u8]> for Holder {
    fn as_ref(&self) -> &[u8] {
        self.0.get().0.as_ref()
    }
}

impl FromPyObject<'_, '_> for Given {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if let Ok(frozen) = object.cast::<Frozen>() {
            let shared: Result<_> = Frozen::share(frozen.to_owned().unbind()).map_err(Into::into);
            Ok(Self::Frozen(shared?.into()))
        } else if object.is_callable() {
            Ok(Self::Fetched(Fetcher(object.to_owned().unbind())))
        } else {
            object.extract().map(Self::Lent)
        }
    }
}

impl Given {
    pub(super) fn supply(&self) -> Supply<'_> {
        match self {
            Self::Lent(tile) => Supply::Lent(tile.tile()),
            Self::Frozen(bytes) => Supply::Frozen(bytes.clone()),
            Self::Fetched(fetcher) => Supply::Fetched(fetcher),
        }
    }
}

impl Fetch for Fetcher {
    fn fetch(
        &self,
        region: &Region,
        take: &mut dyn FnMut(&[u8]) -> driver::Result<()>,
    ) -> driver::Result<()> {
        let pieces =
            copying(|py| Ok(self.0.bind(py).call1((slices(py, region)?,))?.try_iter()?.unbind()))?;
        let next =
            |py: Python<'_>| pieces.bind(py).clone().next().map(|it| it?.extract()).transpose();
        while let Some(piece) = copying::<Option<Borrowed>>(next)? {
            take(piece.as_ref())?;
        }
        Ok(())
    }
}

impl Stage {
    pub(super) fn new(stage: Py<PyAny>) -> Self {
        Self(stage, None)
    }

    fn start(&self, method: &str, runs: &[Run<'_>]) -> exchange::Result<()> {
        Ok(copying(|py| {
            let runs = runs.iter().map(|Run { tile, region, elements, dtype, .. }| {
                Ok((*tile, slices(py, region)?, elements.start, elements.end, dtype.to_string()))
            });
            let runs = PyTuple::new(py, runs.collect::<PyResult<Vec<_>>>()?)?;
            self.0.call_method1(py, method, (runs,)).map(drop)
        })?)
    }
}

impl exchange::Stage for Stage {
    fn request(&mut self, runs: &[Run<'_>]) -> exchange::Result<()> {
        self.start("request", runs)
    }

    fn lend(&mut self, len: usize) -> exchange::Result<(&[u8], &mut [u8])> {
        let lent = copying(|py| self.0.call_method1(py, intern!(py, "lend"), (len,))?.extract(py))?;
        let (bytes, room) = self.1.insert(lent);
        Ok(((*bytes).as_ref(), room.as_mut()))
    }

    fn deliver(&mut self, runs: &[Run<'_>]) -> exchange::Result<()> {
        self.1 = None;
        self.start("deliver", runs)
    }
}

/// The error is for other ranks: this one's call raises what `code` did.
pub(super) fn copying<T>(code: impl FnOnce(Python<'_>) -> PyResult<T>) -> driver::Result<T> {
    let failed =
        || driver::Error::new(driver::ErrorKind::Misuse, "a copy to or from a device failed");
    call_back(code).ok_or_else(failed)
}
