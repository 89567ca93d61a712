//! The caller's buffers, and the walks over them that links read from and write to.
//!
//! Several links fill one tile at once, in pieces that interleave, which slices cannot express. So
//! this module works with pointers. It checks that every piece lies in its tile and that no two
//! elements of a writable tile share a byte. It relies on plans for the rest: the pieces that one
//! call writes overlap neither each other nor those that it reads.

#![allow(unsafe_code)]

mod cursor;
mod piece;
mod tile;

pub(crate) use cursor::{Sink, Source};
pub(crate) use piece::Piece;
pub(crate) use tile::Placed;
pub use tile::{Tile, TileMut};
