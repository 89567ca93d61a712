//! Where sharded checkpoints are kept: reading them, writing their files, and replacing one with
//! the next so that a whole one always stands. The place is a local folder.
//!
//! | To | Use |
//! |---|---|
//! | list, read, load or verify in one process | [`Checkpoint`] |
//! | write all ranks' files from one process | [`Writer`] |
//! | run a save's steps on several ranks | [`PendingSave`] on one, [`write_shard`] on each |
//!
//! The plans come from `tensorwire-checkpoint`, and `tensorwire-exchange` runs them in a job.
//! Nothing is locked. Of two saves to one folder, the later takes over and the earlier fails.
//!
//! ```
//! use tensorwire_blocking_driver::{DType, Item, Tensor};
//! use tensorwire_mesh::{DistArray, Placement};
//! use tensorwire_store::{Checkpoint, SaveOptions, Writer};
//!
//! let folder = tempfile::tempdir()?;
//! let weight = Item::keyed("w", Tensor::copy_from(DType::UInt8, [2, 3], b"abcdef")?);
//! let mut writer = Writer::create(&folder, 3, &SaveOptions::default())?;
//! writer.write_sharded(&weight, &DistArray::new(&[2, 3], &"tp=3".parse()?, &[Placement::Shard(1)])?)?;
//! writer.finish()?;
//!
//! let checkpoint = Checkpoint::open(&folder)?;
//! assert_eq!(checkpoint.read(&checkpoint.entry(&["w"].into())?)?, weight);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod commit;
mod entry;
mod folder;
mod load;
mod options;
mod reader;
mod shard;
mod spool;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use commit::{PendingSave, write_shard};
pub use entry::Entry;
pub use options::SaveOptions;
pub use reader::Checkpoint;
pub use writer::Writer;
