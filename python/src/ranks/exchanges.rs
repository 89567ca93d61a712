//! Sparse, neighbour and halo exchange.

use pyo3::prelude::*;
use tensorwire_exchange as exchange;
use tensorwire_exchange::mesh::{Message, Packing, TableEntry};

use super::fault::{Result, detached};
use super::group::{Group, Parts, node};
use super::tiles::Strided;
use crate::memory::{Borrowed, BorrowedMut};
use crate::mesh::{Cart, DistGraph, Graph, Halo};
use crate::node::Node;

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct SparseExchange(exchange::SparseExchange);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct NeighborExchange(exchange::NeighborExchange);

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct HaloExchange(exchange::HaloExchange);

/// Each buffer's size, and each message's peer, buffer, start and stop.
type PyPacking = (Vec<usize>, Vec<[usize; 4]>);

#[derive(FromPyObject)]
enum Topology<'py> {
    Cart(Bound<'py, Cart>),
    Graph(Bound<'py, Graph>),
    DistGraph(Bound<'py, DistGraph>),
}

#[pymethods]
impl SparseExchange {
    #[new]
    fn new(
        py: Python<'_>,
        group: &Group,
        sends: Vec<(usize, usize)>,
        max_alloc_size: usize,
    ) -> Result<Self> {
        let message = |&(to, bytes): &(_, _)| Message::new(group.0.rank(), to, bytes);
        let sends: Vec<_> = sends.iter().map(message).collect();
        detached(py, || exchange::SparseExchange::new(&group.0, &sends, max_alloc_size)).map(Self)
    }

    #[getter]
    fn sends(&self) -> PyPacking {
        packing(self.0.table().sends(), Message::receiver)
    }

    #[getter]
    fn receives(&self) -> PyPacking {
        packing(self.0.table().receives(), Message::sender)
    }

    fn run(
        &self,
        py: Python<'_>,
        sends: Vec<Borrowed>,
        mut receives: Vec<BorrowedMut>,
    ) -> Result<()> {
        detached(py, || self.0.run(&sends, &mut receives))
    }
}

fn packing(packing: &Packing, peer: fn(Message) -> usize) -> PyPacking {
    let row = |entry: &TableEntry| {
        [peer(entry.message()), entry.buffer(), entry.range().start, entry.range().end]
    };
    (packing.buffer_sizes().to_vec(), packing.entries().iter().map(row).collect())
}

#[pymethods]
impl NeighborExchange {
    #[new]
    fn new(py: Python<'_>, group: &Group, topology: Topology<'_>) -> Result<Self> {
        fn plan(
            py: Python<'_>,
            group: &Group,
            topology: &(impl exchange::mesh::Topology + Sync),
        ) -> Result<NeighborExchange> {
            detached(py, || exchange::NeighborExchange::new(&group.0, topology))
                .map(NeighborExchange)
        }
        match topology {
            Topology::Cart(cart) => plan(py, group, &cart.get().0),
            Topology::Graph(graph) => plan(py, group, &graph.get().0),
            Topology::DistGraph(graph) => plan(py, group, &graph.get().0),
        }
    }

    #[getter]
    fn sources(&self) -> Vec<Option<usize>> {
        self.0.slots().sources().iter().map(|slot| slot.map(|slot| slot.rank())).collect()
    }

    #[getter]
    fn destinations(&self) -> Vec<Option<usize>> {
        self.0.slots().destinations().to_vec()
    }

    fn run(&self, py: Python<'_>, items: Vec<Parts>) -> Result<Vec<Option<Node>>> {
        let received = detached(py, || {
            // A rank may be its own neighbour, and would then keep what it shared.
            let items = items.into_iter().map(|parts| Ok(parts.into_item(false)?));
            self.0.run(&items.collect::<exchange::Result<Vec<_>>>()?)
        })?;
        Ok(received.into_iter().map(|item| item.map(node)).collect())
    }
}

#[pymethods]
impl HaloExchange {
    #[new]
    fn new(py: Python<'_>, group: &Group, halo: &Halo, dtype: &str) -> Result<Self> {
        let dtype = dtype.parse()?;
        detached(py, || exchange::HaloExchange::new(&group.0, &halo.0, &dtype)).map(Self)
    }

    fn run(&self, py: Python<'_>, mut tile: Strided<true>) -> Result<()> {
        let tile = tile.tile();
        detached(py, || self.0.run(tile))
    }
}
