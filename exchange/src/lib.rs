//! Ranks at work: join a job, then move verified tensors between its processes.
//!
//! | To | Use |
//! |---|---|
//! | join over TCP and shared memory, the caller's streams or MPI | [`JoinOptions`], [`Job`] |
//! | send, receive, gather and agree | [`Group`] |
//! | move a set of tensors from one mesh to another | [`Reshard`] |
//! | publish versions of tensors to workers that come and go | [`live`] |
//! | assign one view of a distributed array to another | [`Group::assign`] |
//! | fill ghost cells, or trade items with neighbours | [`HaloExchange`], [`NeighborExchange`] |
//! | exchange messages that only their senders know of | [`SparseExchange`] |
//! | save and load sharded checkpoints | [`checkpoint`] |
//! | save a run's steps in the background | [`Checkpointer`] |
//!
//! Calls block. A rank that dies or falls silent fails the job: every other rank's calls then give
//! an [`Error`] that names it.
//!
//! ```
//! use tensorwire_exchange::driver::DType;
//! use tensorwire_exchange::mesh::{DistArray, Placement};
//! use tensorwire_exchange::{JoinOptions, Reshard, Result, Sharded, Tile, TileMut};
//!
//! // Two ranks hold a row each of a 2 by 2 matrix, and want a column each.
//! fn rank_main(options: JoinOptions) -> Result<[u8; 2]> {
//!     let job = options.join()?;
//!     let split = |axis| -> Result<_> {
//!         let array = DistArray::new(&[2, 2], &"x=2".parse()?, &[Placement::Shard(axis)])?;
//!         Ok([Sharded::new("w", DType::UInt8, array)])
//!     };
//!     let mut plan = Reshard::new(&job, &split(0)?, &split(1)?)?;
//!     let (row, mut column) = ([[1, 2], [3, 4]][job.rank()], [0; 2]);
//!     plan.update(1, &[Tile::new(&row)], &mut [TileMut::new(&mut column)])?;
//!     Ok(column)
//! }
//!
//! // Threads stand in for processes, which would use `JoinOptions::from_env`.
//! let folder = tempfile::tempdir()?;
//! let options = [0, 1].map(|rank| JoinOptions::new(rank, 2).with_folder(folder.path()));
//! let ranks = options.map(|options| std::thread::spawn(|| rank_main(options)));
//! assert_eq!(ranks.map(|rank| rank.join().unwrap()), [Ok([1, 3]), Ok([2, 4])]);
//! # Ok::<(), tensorwire_exchange::Error>(())
//! ```

pub mod checkpoint;
mod checkpointer;
mod deadline;
mod error;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod group;
mod job;
mod join;
pub mod live;
mod neighbors;
mod node;
mod protocol;
mod reshard;
mod schedule;
mod sparse;
mod threads;
mod transport;

pub use checkpointer::{Checkpointer, Saving};
pub use deadline::within;
pub use error::{Error, ErrorKind, Result};
pub use group::Group;
pub use job::{Job, Traffic};
pub use join::JoinOptions;
pub use neighbors::{HaloExchange, NeighborExchange};
pub use reshard::{Reshard, Run, Sharded, Stage};
pub use sparse::SparseExchange;
pub use tensorwire_blocking_driver::strided::{Tile, TileMut};
pub use {tensorwire_blocking_driver as driver, tensorwire_mesh as mesh};

#[cfg(doctest)]
#[doc = include_str!("../../docs/ranks.md")]
struct Manual;
