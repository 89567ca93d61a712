//! Sharded checkpoints as arithmetic: the manifest, and the plans that save and load one.
//!
//! Nothing here opens a file or talks to a rank. Most programs want `tensorwire-exchange`, which
//! runs these steps in a job, or `tensorwire-store`, which keeps the files. Use this crate to run
//! them over collectives of your own. What ranks tell each other is serialised with [`borsh`], and
//! merges in any order.
//!
//! | Step | Each rank | Then, from all ranks' |
//! |---|---|---|
//! | Snapshot, if the state is to change | copies its [`State`] into a [`Snapshot`] | |
//! | Plan | makes a [`Catalog`] | makes the [`SavePlan`], and takes its [`Share`] |
//! | Compare replicas | makes a [`Digest`] | calls [`SavePlan::check`] |
//! | Write | calls [`Share::write`], which gives its file and so a [`Seal`] | |
//! | Commit | | one rank stores [`SavePlan::manifest`] |
//! | Load | makes the [`Wants`] of its [`Target`]s | makes its [`LoadPlan`], and does its rounds |
//!
//! For tensors that are placed on meshes, a rank's time and memory grow with ranks plus tensors.
//!
//! ```
//! use tensorwire_checkpoint::{Catalog, SavePlan, State};
//! use tensorwire_codec::strided::Tile;
//! use tensorwire_codec::{DType, Event, Head, TensorSpec};
//! use tensorwire_mesh::{DistArray, Placement};
//!
//! let head = Head::keyed("w", TensorSpec::new(DType::UInt8, [2, 2])?);
//! let rows = DistArray::new(&[2, 2], &"x=2".parse()?, &[Placement::Shard(0)])?;
//! let states = [b"ab", b"cd"].map(|row| [State::sharded(head.clone(), rows.clone(), [Tile::new(row)])]);
//!
//! let [first, second] = [0, 1].map(|rank| Catalog::new(&states[rank], &[rank]));
//! let plan = SavePlan::new(first?.merge(second?, |rank| rank)?, 2, |rank| rank)?;
//!
//! let mut stored = Vec::new();
//! plan.share(1, &states[1])?.write(|event| {
//!     if let Event::Block(bytes) = event {
//!         stored.extend_from_slice(bytes);
//!     }
//!     Ok(())
//! })?;
//! assert_eq!(stored, b"cd");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod files;
mod geometry;
mod layout;
mod load;
mod manifest;
mod mix;
mod save;
mod seating;
mod tree;
mod wire;

pub use error::Blame;
pub use files::{BLOCK_BYTES, MANIFEST, SaveId, Seal};
pub use load::{Horizon, LoadPlan, Moves, Read, Target, Wants};
pub use manifest::{Listed, Manifest, PER_RANK, Stored};
pub use save::{Catalog, Cutter, Digest, Fetch, SavePlan, Share, Snapshot, State, Supply};
