//! MPI's topologies, and halos on a grid.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use tensorwire_exchange::mesh::{self, Adjacency};

use super::array::slices;
use crate::ranks::Result;

/// A grid of ranks with the extents `dims`, which wraps where `periods` is true.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct Cart(pub(crate) mesh::Cart);

/// MPI's graph: `index` has running totals of degrees, and `edges` the joined neighbour lists.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct Graph(pub(crate) mesh::Graph);

/// A directed graph, from each rank's sources and destinations. Both ends must list each edge.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct DistGraph(pub(crate) mesh::DistGraph);

/// An array whose first axes are sharded over `cart`, with `widths` ghost cells around each tile.
#[pyclass(frozen, eq, hash, module = "tensorwire.mesh")]
#[derive(PartialEq, Hash)]
pub(crate) struct Halo(pub(crate) mesh::Halo);

#[pymethods]
impl Cart {
    #[new]
    #[pyo3(signature = (dims, periods = None))]
    fn new(dims: Vec<usize>, periods: Option<Vec<bool>>) -> Result<Self> {
        Ok(Self(mesh::Cart::new(&dims, &periods.unwrap_or_else(|| vec![false; dims.len()]))?))
    }

    /// Each dimension's extent.
    #[getter]
    fn dims(&self) -> Vec<usize> {
        self.0.dims().to_vec()
    }

    /// Whether each dimension wraps.
    #[getter]
    fn periods(&self) -> Vec<bool> {
        self.0.periods().to_vec()
    }

    /// The coordinates of `rank`.
    fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(self.0.coords(rank)?)
    }

    /// The rank at `coords`. Any coordinate wraps on a periodic dimension.
    fn rank(&self, coords: Vec<i64>) -> Result<usize> {
        Ok(self.0.rank(&coords)?)
    }

    /// The ranks `displacement` before and after `rank` along `dim`; `None` is past an edge.
    #[pyo3(signature = (rank, dim, displacement = 1))]
    fn shift(
        &self,
        rank: usize,
        dim: usize,
        displacement: i64,
    ) -> Result<(Option<usize>, Option<usize>)> {
        Ok(self.0.shift(rank, dim, displacement)?)
    }

    /// For each dimension, the rank on the -1 side and then the one on the +1 side.
    fn neighbors(&self, rank: usize) -> Result<Vec<Option<usize>>> {
        Ok(self.0.neighbors(rank)?)
    }

    /// The sub-grid through `rank` of the dimensions that `remain`, and its members' ranks here.
    fn sub(&self, rank: usize, remain: Vec<bool>) -> Result<(Self, Vec<usize>)> {
        let sub = self.0.sub(rank, &remain)?;
        Ok((Self(sub.cart().clone()), sub.parent_ranks().collect()))
    }

    fn __len__(&self) -> usize {
        self.0.size()
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(index: Vec<usize>, edges: Vec<usize>) -> Result<Self> {
        Ok(Self(mesh::Graph::new(&index, &edges)?))
    }

    /// The neighbours that `rank` lists.
    fn neighbors(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(self.0.neighbors(rank)?.to_vec())
    }
}

#[pymethods]
impl DistGraph {
    #[new]
    fn new(ranks: Vec<(Vec<usize>, Vec<usize>)>) -> Result<Self> {
        let ranks =
            ranks.iter().map(|(sources, destinations)| Adjacency::new(sources, destinations));
        Ok(Self(mesh::DistGraph::adjacent(ranks.collect())?))
    }

    /// The sources and the destinations of `rank`.
    fn neighbors(&self, rank: usize) -> Result<(Vec<usize>, Vec<usize>)> {
        let edges = self.0.neighbors(rank)?;
        Ok((edges.sources().to_vec(), edges.destinations().to_vec()))
    }
}

#[pymethods]
impl Halo {
    #[new]
    #[pyo3(signature = (cart, shape, widths, *, corners = true))]
    fn new(cart: &Cart, shape: Vec<u64>, widths: Vec<u64>, corners: bool) -> Result<Self> {
        Ok(Self(mesh::Halo::new(&cart.0, &shape, &widths)?.with_corners(corners)))
    }

    /// The shape of `rank`'s tile with its ghost cells.
    fn padded_shape<'py>(&self, py: Python<'py>, rank: usize) -> Result<Bound<'py, PyTuple>> {
        Ok(PyTuple::new(py, self.0.interior(rank)?.tile_shape())?)
    }

    /// Where `rank`'s own elements lie: in the whole array, and in its padded tile.
    fn interior<'py>(&self, py: Python<'py>, rank: usize) -> Result<Bound<'py, PyTuple>> {
        let part = self.0.interior(rank)?;
        Ok(PyTuple::new(py, [slices(py, part.global())?, slices(py, part.local())?])?)
    }
}

/// Fills the zeros of `dims` so that the grid has `nodes` ranks and is as balanced as can be.
#[pyfunction]
pub(crate) fn dims_create(nodes: i64, dims: Vec<i64>) -> Result<Vec<usize>> {
    Ok(mesh::dims_create(nodes, &dims)?)
}
