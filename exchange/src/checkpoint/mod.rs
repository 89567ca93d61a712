//! Sharded checkpoints: a folder with one stream for each rank, and a manifest that is committed last.
//!
//! | To | Use |
//! |---|---|
//! | save from the ranks of a job | [`save`], [`State`] |
//! | load onto any mesh | [`Checkpoint::open_together`], [`Checkpoint::load`], [`Target`] |
//! | list, read or verify without a job | [`Checkpoint::open`] |
//! | write without a job | [`Writer`] |
//!
//! A save that fails or is killed leaves the folder's previous checkpoint whole. `docs/checkpoints.md`
//! has examples, and `spec/checkpoint.md` the stored layout.

mod bands;
mod entry;
mod folder;
mod geometry;
mod load;
pub(crate) mod manifest;
mod merge;
mod reader;
mod save;
mod shard;
mod spread;
mod state;
mod stub;
mod writer;

pub use entry::{Entry, Listed};
pub use load::Target;
pub use reader::Checkpoint;
pub use save::{SaveOptions, save, save_checked};
pub use state::State;
use tensorwire_blocking_driver::{Item, ItemPath, Value};
pub use writer::Writer;

use crate::Error;

/// The attribute, set to `true`, of a map that holds one member for each rank, keyed by that rank.
pub const PER_RANK: &str = "tensorwire.per_rank";

fn is_per_rank<B>(item: &Item<B>) -> bool {
    item.attributes().get(PER_RANK) == Some(&Value::Bool(true))
}

/// Adds an item's name to an error.
fn about<E: Into<Error>>(path: &ItemPath) -> impl Fn(E) -> Error {
    move |error| error.into().noting(format_args!("the item is '{path}'"))
}

/// The path of the item at `position` among the members of `parent`.
fn path_of<B>(item: &Item<B>, parent: &ItemPath, position: usize) -> ItemPath {
    parent.join(item.key().cloned().unwrap_or((position as i64).into()))
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/checkpoints.md")]
struct Manual;
