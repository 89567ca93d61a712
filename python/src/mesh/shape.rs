//! Labelled meshes.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PySlice};
use tensorwire_exchange::mesh::{self, Span};

use crate::ranks::Result;

/// Labelled dimensions, and the rank at each coordinate.
///
/// `dims` is text such as `"dp=2,tp=4"`, or a dict of extents by label. `ranks` lists the ranks in
/// row-major order; they count from 0 by default.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct MeshShape(pub(super) mesh::MeshShape);

#[pymethods]
impl MeshShape {
    #[new]
    #[pyo3(signature = (dims, ranks = None))]
    fn new(dims: &Bound<'_, PyAny>, ranks: Option<Vec<usize>>) -> Result<Self> {
        let shape = match dims.cast::<PyDict>() {
            Ok(dims) => mesh::MeshShape::new(dims.items().extract::<Vec<(String, usize)>>()?)?,
            Err(_) => dims.extract::<String>()?.parse()?,
        };
        Ok(Self(match ranks {
            Some(ranks) => shape.with_ranks(ranks)?,
            None => shape,
        }))
    }

    /// Each dimension's extent, by label.
    #[getter]
    fn dims<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        pyo3::types::IntoPyDict::into_py_dict(self.0.dims(), py)
    }

    /// The ranks, by position.
    #[getter]
    fn ranks(&self) -> Vec<usize> {
        self.0.ranks().collect()
    }

    /// The view of a slice, without negative numbers, of one dimension. It keeps this mesh's ranks.
    fn select(&self, label: &str, indices: &Bound<'_, PySlice>) -> Result<Self> {
        let field = |name: &str| indices.getattr(name)?.extract::<Option<u64>>();
        let range = field("start")?.unwrap_or(0)..field("stop")?.unwrap_or(u64::MAX);
        Ok(Self(self.0.select(label, Span::new(range, field("step")?.unwrap_or(1))?)?))
    }

    /// The view with `label` fixed at `index`, and that dimension removed.
    fn at(&self, label: &str, index: usize) -> Result<Self> {
        Ok(Self(self.0.at(label, index)?))
    }

    /// The rank at `coords`.
    fn rank(&self, coords: Vec<usize>) -> Result<usize> {
        Ok(self.0.rank(&coords)?)
    }

    /// The coordinates of `rank` in this view.
    fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(self.0.coords(rank)?)
    }

    /// The position of `rank` in this view.
    fn position(&self, rank: usize) -> Result<usize> {
        Ok(self.0.position(rank)?)
    }

    fn __len__(&self) -> usize {
        self.0.size()
    }

    fn __contains__(&self, rank: usize) -> bool {
        self.0.contains(rank)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn __repr__(&self) -> String {
        format!("<MeshShape {}>", self.0)
    }
}
