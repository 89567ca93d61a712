//! The file formats and operations behind the `tensorwire` command.
//!
//! This crate serves the command line. It is **not** a promised Rust API: anything in it may change
//! in any release.

#![forbid(unsafe_code)]

mod error;
pub mod hurray;
#[expect(dead_code)]
mod registry;
mod stream;

pub use error::{Error, Result};
pub use stream::{PIECE_BYTES, Sink, Source, read_tensor};
