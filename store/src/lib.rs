//! Where sharded checkpoints are kept: reading them, writing their files, and replacing one with
//! the next so that a whole one always stands. A place is a local folder or, with the feature
//! `cloud`, a URL. All calls block, so keep them off an async runtime's own threads.
//!
//! | To | Use |
//! |---|---|
//! | list, read, load or verify in one process | [`Checkpoint`] |
//! | write all ranks' files from one process | [`Writer`] |
//! | run a save's steps on several ranks | [`PendingSave`] on one, [`write_shard`] on each |
//! | read or write any object by its URL | [`Place`], [`StorageOptions`] |
//! | list and prune the steps of a run | [`Series`] |
//!
//! The plans come from `tensorwire-checkpoint`, and `tensorwire-exchange` runs them in a job.
//! Nothing is locked. Of two saves to one place, one wins whole and the other fails.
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

#[cfg(feature = "cloud")]
mod cloud;
mod commit;
mod entry;
mod folder;
#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
mod interrupt;
mod load;
mod options;
mod parallel;
mod place;
mod reader;
#[cfg_attr(not(feature = "cloud"), allow(dead_code))]
mod remote;
mod series;
mod shard;
mod spool;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use commit::{PendingSave, write_shard};
pub use entry::Entry;
pub use interrupt::{interruptibly, set_interrupt_check, unless_futile};
pub use options::SaveOptions;
pub use place::Place;
pub use reader::Checkpoint;
pub use remote::{NewObject, Object, Remote, StorageOptions, for_upload};
pub use series::Series;
pub use writer::Writer;

/// Aborts this process's unfinished uploads, for a program that is about to die of a signal.
pub fn abort_uploads() {
    #[cfg(feature = "cloud")]
    cloud::abort_uploads();
}
