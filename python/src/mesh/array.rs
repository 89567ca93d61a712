//! Distributed arrays, and the plans between them.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};
use tensorwire_exchange::mesh::{self, Placement, Region, Span};
use tensorwire_exchange::{Error, ErrorKind};

use super::shape::MeshShape;
use crate::ranks::Result;

/// The layout of an array over ranks, or of a view of one. It holds no elements.
///
/// `placements` has `replicate` or `shard:AXIS` for each dimension of the mesh, joined by commas.
/// They apply from left to right, as in PyTorch's DTensor. Indexing with slices gives a view.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct DistArray(pub(crate) mesh::DistArray);

/// Who sends what to whom for `destination = source`, which are arrays or views of one shape.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct Plan(mesh::Plan);

/// One box of elements on its way from one rank to another, or to the same.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct Transfer(mesh::Transfer);

#[pymethods]
impl DistArray {
    #[new]
    fn new(shape: Vec<u64>, mesh: &MeshShape, placements: &str) -> Result<Self> {
        Ok(Self(mesh::DistArray::new(&shape, &mesh.0, &Placement::parse_list(placements)?)?))
    }

    /// An array whose tiles are listed for each rank. They may repeat, overlap and leave gaps.
    #[staticmethod]
    fn from_boxes(shape: Vec<u64>, boxes: BTreeMap<usize, Vec<Bound<'_, PyAny>>>) -> Result<Self> {
        let whole = Region::whole(&shape)?;
        let region = |index: &Bound<'_, PyAny>| Ok(whole.slice(&spans(index, &shape)?)?);
        let list = |(&rank, tiles): (_, &Vec<_>)| {
            Ok((rank, tiles.iter().map(region).collect::<Result<_>>()?))
        };
        let boxes = boxes.iter().map(list).collect::<Result<Vec<_>>>()?;
        Ok(Self(mesh::DistArray::from_boxes(&shape, boxes)?))
    }

    /// The shape of the view.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.0.shape())
    }

    /// The ranks that take part.
    #[getter]
    fn ranks(&self) -> Vec<usize> {
        self.0.ranks().collect()
    }

    /// The boxes of the whole array that `rank` stores, whatever the view.
    fn tiles<'py>(&self, py: Python<'py>, rank: usize) -> PyResult<Vec<Bound<'py, PyTuple>>> {
        self.0.tiles(rank).iter().map(|tile| slices(py, tile)).collect()
    }

    /// The rank that holds the element at `index` in the view; of several, the first replica.
    fn owner(&self, index: Vec<u64>) -> Result<usize> {
        Ok(self.0.owner(&index)?)
    }

    /// Whether reducing over `axes` takes communication. No axes means all.
    #[pyo3(signature = (axes = vec![]))]
    fn need_reduce(&self, axes: Vec<usize>) -> Result<bool> {
        Ok(self.0.need_reduce(&axes)?)
    }

    fn __getitem__(&self, index: &Bound<'_, PyAny>) -> Result<Self> {
        Ok(Self(self.0.slice(&spans(index, &self.0.shape())?)?))
    }

    fn __repr__(&self) -> String {
        format!("<DistArray {} on {} ranks>", self.0.view(), self.0.ranks().count())
    }
}

#[pymethods]
impl Plan {
    #[new]
    fn new(source: &DistArray, destination: &DistArray) -> Result<Self> {
        Ok(Self(mesh::Plan::new(&source.0, &destination.0)?))
    }

    /// The whole job's transfers, or one rank's: its sends, its receives, then its local copies.
    #[pyo3(signature = (rank = None))]
    fn transfers(&self, rank: Option<usize>) -> Vec<Transfer> {
        let transfers = match rank.map(|rank| self.0.for_rank(rank)) {
            Some(own) => [own.sends(), own.receives(), own.local()].concat(),
            None => self.0.transfers(),
        };
        transfers.into_iter().map(Transfer).collect()
    }
}

#[pymethods]
impl Transfer {
    /// The rank that sends.
    #[getter]
    fn sender(&self) -> usize {
        self.0.sender()
    }

    /// The rank that receives.
    #[getter]
    fn receiver(&self) -> usize {
        self.0.receiver()
    }

    /// The elements, in the coordinates of the views.
    #[getter]
    fn region<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        slices(py, self.0.region())
    }

    /// Which of the sender's tiles has the elements, and where in it.
    #[getter]
    fn source<'py>(&self, py: Python<'py>) -> PyResult<(usize, Bound<'py, PyTuple>)> {
        Ok((self.0.source().tile(), slices(py, self.0.source().local())?))
    }

    /// Which of the receiver's tiles takes the elements, and where in it.
    #[getter]
    fn destination<'py>(&self, py: Python<'py>) -> PyResult<(usize, Bound<'py, PyTuple>)> {
        Ok((self.0.destination().tile(), slices(py, self.0.destination().local())?))
    }

    fn __repr__(&self) -> String {
        format!("<Transfer of {} from {} to {}>", self.0.region(), self.sender(), self.receiver())
    }
}

/// What a slice, or a tuple of them, takes of an array of this `shape`, as in NumPy.
pub(crate) fn spans(index: &Bound<'_, PyAny>, shape: &[u64]) -> Result<Vec<Span>> {
    let slices = index.cast::<PyTuple>().map_or_else(|_| vec![index.clone()], Vec::from_iter);
    let invalid = || {
        let message = format!("{index} is not one forward slice for each first axis of {shape:?}");
        Error::new(ErrorKind::Invalid, message)
    };
    let span = |(axis, slice): (usize, &Bound<'_, PyAny>)| {
        let slice = slice.cast::<PySlice>().map_err(|_| invalid())?;
        let extent = shape.get(axis).ok_or_else(invalid)?;
        let (start, stop, step) =
            slice.call_method1("indices", (extent,))?.extract::<(_, _, _)>()?;
        let [start, stop, step] = [start, stop, step].map(|n: i128| u64::try_from(n));
        let step = step.map_err(|_| invalid())?;
        Ok(Span::new(start.unwrap_or(0)..stop.unwrap_or(0), step)?)
    };
    slices.iter().enumerate().map(span).collect()
}

pub(crate) fn slices<'py>(py: Python<'py>, region: &Region) -> PyResult<Bound<'py, PyTuple>> {
    let slice = |span: &Span| {
        let step = Some(span.step()).filter(|&step| step != 1);
        py.get_type::<PySlice>().call1((span.start(), span.stop(), step))
    };
    PyTuple::new(py, region.spans().iter().map(slice).collect::<PyResult<Vec<_>>>()?)
}
