//! `tensorwire.mesh`: the mesh crate's types as Python classes, described by `mesh.pyi`.
//!
//! A region is a tuple of slices in Python, so that it indexes an array as it is.

mod array;
mod shape;
mod topology;

pub(crate) use array::{DistArray, slices, spans};
use pyo3::prelude::*;
pub(crate) use topology::{Cart, DistGraph, Graph, Halo};

#[pymodule(name = "mesh", submodule)]
pub(crate) mod module {
    #[pymodule_export]
    use super::array::{DistArray, Plan, Transfer};
    #[pymodule_export]
    use super::shape::MeshShape;
    #[pymodule_export]
    use super::topology::{Cart, DistGraph, Graph, Halo, dims_create};
}
