//! An input as named leaves, which is how `digest`, `diff` and the flat formats see it.
//!
//! Groups become prefixes of names. A partition, an overlay or a tensor of any layout is one
//! row-major tensor, and `bit` is `bool`. A quantized tensor stays quantized, and a Hurray tensor
//! whose elements cannot be known stays as it is stored.

mod bands;
mod elements;
mod export;
mod leaf;

pub(crate) use elements::Elements;
pub(crate) use export::{Export, Planned, WriteFlat, changed};
pub(crate) use leaf::{Content, Leaf, by_name, dense_spec};

pub(crate) use crate::walk::stored_spec;
