//! Boxes of elements in the caller's memory, whatever their strides, and the walks over them.
//!
//! Several links fill one tile at once, in pieces that interleave, which slices cannot express. So
//! this module works with pointers. It checks that every piece lies in its tile and that no two
//! elements of a writable tile share a byte. Whoever cuts a writable tile vouches for the rest: its
//! pieces do not overlap.

#![allow(unsafe_code)]

mod copy;
mod cursor;
mod piece;
pub(crate) mod runs;
#[cfg(all(target_arch = "x86_64", not(miri)))]
mod stream;
mod tile;
pub(crate) mod view;

pub use cursor::{Cursor, Sink, Source};
pub use piece::Piece;
pub use tile::{Placed, Tile, TileMut, lie_apart};
