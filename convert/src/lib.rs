//! The file formats and operations behind the `tensorwire` command.
//!
//! This crate serves the command line. It is **not** a promised Rust API: anything in it may change
//! in any release. `docs/formats.md` says what is read, written and refused.
//!
//! ```
//! use tensorwire_convert::{ConvertOptions, Input, convert, diff};
//!
//! let folder = tempfile::tempdir()?;
//! let (model, copy) = ("../testdata/cases/tiny-llm", folder.path().join("tiny.twr"));
//! let converted = convert(Input::new(model), &copy, &ConvertOptions::default())?;
//! assert_eq!(converted.totals.tensors, 6);
//! assert!(diff(Input::new(model), Input::new(&copy))?.is_same());
//! # Ok::<(), tensorwire_convert::Error>(())
//! ```

mod archive;
mod checkpoint;
mod context;
mod delta;
mod error;
mod flat;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod hurray;
mod input;
mod limits;
mod memory;
mod numpy;
mod ops;
mod place;
mod pump;
mod random;
mod recast;
mod safetensors;
mod select;
mod show;
mod sniff;
mod stream;
mod table;
mod traffic;
mod twr;
mod walk;
mod window;

pub use archive::{AnyArchive, Entry};
pub use context::Progress;
pub use error::{Error, Result};
pub use format::Format;
pub use input::{Input, Items, may_be_folder};
pub use ops::convert::{
    ConvertOptions, Converted, convert, convert_to_writer, delta, delta_to_writer,
};
pub use ops::diff::{Diff, DiffOptions, diff, diff_with};
pub use ops::digest::{Digests, TensorDigest, digest};
pub use ops::list::{Listing, list, list_with};
pub use ops::moments::Moments;
pub use ops::shard::shard;
pub use ops::stats::{Stats, TensorStats, stats};
pub use ops::verify::{Verified, verify};
pub use pump::Totals;
pub use safetensors::stage::discard_outputs;
pub use show::{counted, share, size};
pub use stream::Sink;
use stream::{PIECE_BYTES, Source, read_tensor};
pub use traffic::Traffic;
