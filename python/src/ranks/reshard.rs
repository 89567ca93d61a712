//! Declarations of sharded tensors, and the plan between two sets of them.

use pyo3::prelude::*;
use tensorwire_exchange as exchange;
use tensorwire_exchange::mesh::{DistArray, Region};

use super::fault::{Result, detached};
use super::group::Group;
use super::tiles::Strided;
use crate::mesh::spans;

/// The offset and shape of each tile.
pub(super) type Boxes = Vec<(Vec<u64>, Vec<u64>)>;

/// What one rank says about a tensor that it holds or wants.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Sharded(exchange::Sharded);

#[pyclass(module = "tensorwire._native")]
pub(crate) struct Reshard(exchange::Reshard);

/// An array of which `rank` holds `boxes`.
pub(super) fn own_boxes(rank: usize, shape: &[u64], boxes: &Boxes) -> Result<DistArray> {
    let tiles = boxes.iter().map(|(offset, shape)| Ok(Region::new(offset, shape)?));
    Ok(DistArray::from_boxes(shape, [(rank, tiles.collect::<Result<_>>()?)])?)
}

#[pymethods]
impl Sharded {
    #[new]
    fn new(
        rank: usize,
        name: &str,
        dtype: &str,
        shape: Vec<u64>,
        boxes: Boxes,
        sources: Vec<(String, Bound<'_, PyAny>)>,
    ) -> Result<Self> {
        let tensor = exchange::Sharded::new(name, dtype.parse()?, own_boxes(rank, &shape, &boxes)?);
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

    fn update(
        &mut self,
        py: Python<'_>,
        version: Option<u64>,
        in_place: bool,
        sources: Vec<Strided<false>>,
        mut destinations: Vec<Strided<true>>,
    ) -> Result<u64> {
        let sources: Vec<_> = sources.iter().map(|source| source.tile()).collect();
        let mut destinations: Vec<_> = destinations.iter_mut().map(|d| d.tile()).collect();
        detached(py, || match in_place {
            true => self.0.update_in_place(version, &sources, &mut destinations),
            false => self.0.update(version, &sources, &mut destinations),
        })
    }
}
