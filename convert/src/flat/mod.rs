//! An input as named leaves, which is how `digest`, `diff` and the flat formats see it.
//!
//! Groups become prefixes of names. A partition, an overlay or a tensor of any layout is one
//! row-major tensor, and `bit` is `bool`. A quantized tensor stays quantized, and a Hurray tensor
//! whose elements cannot be known stays as it is stored.

mod bands;
mod chunks;
mod elements;
mod export;
mod leaf;
mod ties;

pub(crate) use chunks::{Chunks, Doubles, Pending, coordinates, is_float};
pub(crate) use elements::{Elements, Feed, Held, densify};
pub(crate) use export::{Abilities, Export, Planned, WriteFlat, changed};
pub(crate) use leaf::{Content, Leaf, by_name, dense_spec};
