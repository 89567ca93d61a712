//! A load, from what each rank wants to what each reads and passes on.
//!
//! The ranks merge their [`Wants`]. Each then works out its own [`LoadPlan`], a tensor at a time and
//! only for the pieces that it wants some of, and the plans agree.

mod bands;
mod plan;
mod takers;
mod wants;

pub use bands::Horizon;
pub use plan::{LoadPlan, Moves, Read};
pub use wants::{Target, Wants};
