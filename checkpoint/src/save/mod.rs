//! A save, from what each rank holds to what each writes.
//!
//! The ranks merge their [`Catalog`]s, and each works out the same [`SavePlan`] from the result, so
//! no orders are sent. A [`Cutter`] does all ranks' work in one process.

mod catalog;
mod cutter;
mod digest;
mod holding;
mod plan;
mod share;
mod snapshot;
mod spread;
mod state;
mod supply;

pub use catalog::Catalog;
pub use cutter::Cutter;
pub use digest::Digest;
pub use plan::SavePlan;
pub use share::Share;
pub use snapshot::Snapshot;
pub use state::State;
pub use supply::{Fetch, Supply};
