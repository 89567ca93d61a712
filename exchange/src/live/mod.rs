//! Live weights: trainers publish versions, workers come and go, and only changes travel.
//!
//! A [`Publisher`] is a server on every rank of the trainers' job. A [`Subscriber`] is a client
//! outside that job, so it may start first, join late, lag or die without the trainers noticing.
//! Each piece goes from a rank that holds it to one that wants it, as a verified delta from the
//! version that the subscriber has, or else compressed.
//!
//! ```
//! use std::time::Duration;
//! use tensorwire_exchange::driver::DType;
//! use tensorwire_exchange::live::{LiveOptions, Publisher, Subscriber};
//! use tensorwire_exchange::mesh::{DistArray, Placement};
//! use tensorwire_exchange::{JoinOptions, Sharded, Tile, TileMut};
//!
//! let whole = DistArray::new(&[2], &"x=1".parse()?, &[Placement::Replicate])?;
//! let declare = |dtype| [Sharded::new("w", dtype, whole.clone())];
//!
//! let job = JoinOptions::new(0, 1).join()?;
//! let options = LiveOptions::default().with_dtype(DType::BFloat16);
//! let publisher = Publisher::new(&job, &declare(DType::Float32), &options)?;
//! publisher.publish(7, &[Tile::new([1f32, -2.].map(f32::to_le_bytes).as_flattened())])?;
//!
//! let (targets, mut weights) = (declare(DType::BFloat16), [0; 4]);
//! let subscriber = Subscriber::new(publisher.address(), None, Some(&targets), &Default::default())?;
//! assert_eq!(subscriber.wait(Duration::MAX)?, Some(7));
//! subscriber.apply(&mut [TileMut::new(&mut weights)])?;
//! assert_eq!(weights, [0x80, 0x3f, 0x00, 0xc0]);
//! publisher.close(Duration::from_secs(10))?;
//! # Ok::<(), tensorwire_exchange::Error>(())
//! ```
//!
//! Both ends log each version, and each lost or refused link, through `tracing`.

// The protocol's two machines are `server` and `client`, which `simulation` runs on simulated time.
// `serving` and `following` drive them over TCP or shared memory.
mod apply;
mod blocks;
mod cache;
mod client;
mod following;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
#[cfg(any(test, feature = "fuzzing"))]
mod harness;
mod link;
mod message;
mod options;
mod plan;
mod publisher;
mod report;
mod server;
mod serving;
#[cfg(test)]
mod simulation;
mod snapshot;
mod stage;
mod store;
mod subscriber;

use std::time::Duration;

pub use apply::Staged;
pub use options::LiveOptions;
pub use publisher::Publisher;
pub use report::{Publication, Update};
pub use subscriber::Subscriber;

/// The longest that a caller sleeps before it looks for an interrupt.
const NAP: Duration = Duration::from_millis(100);
/// How long closing waits for its threads to end.
const PARTING: Duration = Duration::from_secs(1);
/// How long a caller waits to learn what has become of a publisher that went away.
const PROBE: Duration = Duration::from_secs(1);
