//! The tensorwire data model and codec, free of I/O, clocks and runtimes.
//!
//! Most programs want a driver instead: `tensorwire-blocking-driver` or `tensorwire-async-driver`.
//! Here are the parts that they are made of:
//!
//! - the data model: [`Item`], [`Tensor`], [`Value`], [`Composite`];
//! - the [`Encoder`], which yields slices to write;
//! - the [`Decoder`], a byte state machine that hands out only verified data;
//! - the [`Assembler`], which rebuilds trees from flat items;
//! - the [`Inbox`], which joins the last two to a buffer so that a driver only moves bytes;
//! - the [`ranges`] that random access asks for, and the [`Archive`], which gets them from a [`ReadAt`];
//! - [`Recovery`], which finds what is intact in a damaged one.
//!
//! ```
//! use tensorwire_codec::{DType, Decoder, Encoder, Event, TensorSpec, WriteOptions};
//!
//! let (mut wire, mut encoder) = (Vec::new(), Encoder::new(WriteOptions::default())?);
//! let spec = TensorSpec::new(DType::UInt8, [4])?;
//! let mut payload = encoder.begin_tensor("bias", &spec, &[1, 2, 3, 4])?;
//! while !payload.is_empty() {
//!     let output = encoder.put(payload)?;
//!     output.slices().iter().for_each(|slice| wire.extend_from_slice(slice));
//!     payload = &payload[output.consumed()..];
//! }
//! encoder.finish()?;
//! encoder.flush().slices().iter().for_each(|slice| wire.extend_from_slice(slice));
//!
//! let (mut input, mut decoder, mut blocks) = (&wire[..], Decoder::default(), Vec::new());
//! while (1..=input.len()).contains(&decoder.wants()) {
//!     let step = decoder.decode(input)?;
//!     input = &input[step.consumed()..];
//!     if let Some(Event::Block(block)) = step.into_event() {
//!         blocks.push(block);
//!     }
//! }
//! decoder.finish(input.len())?;
//! assert_eq!(blocks, [[1, 2, 3, 4]]);
//! # Ok::<(), tensorwire_codec::Error>(())
//! ```

#[cfg(feature = "arbitrary")]
mod arbitrary;
mod archive;
mod assembler;
mod budget;
mod cast;
pub mod coding;
mod decoder;
mod delta;
mod dense;
mod encoder;
mod error;
mod inbox;
mod limits;
mod memory;
mod model;
mod recover;
pub mod strided;
mod text;
mod validate;
mod wire;

/// Random access without I/O: what an [`Archive`] is made of.
///
/// A [`Catalog`](ranges::Catalog) makes a [`Task`](ranges::Task) for each operation. A task yields
/// [`Request`](ranges::Request)s for ranges of the stream, and takes their bytes in any order.
pub mod ranges {
    pub use crate::archive::{Catalog, Listing, PayloadCursor, Progress, Request, Task};
}

pub use archive::{Archive, AxisSlice, Blocks, Entry, Pace, ReadAt};
pub use assembler::Assembler;
pub use budget::Budget;
pub use cast::Cast;
pub use decoder::{Decoder, Event, Step};
pub use delta::{Delta, DeltaBlock};
pub use dense::pages::{
    PageAllotment, PageGather, PageGeometry, PageScatter, PageSelection, PageTable,
};
pub use encoder::{Ahead, Encoder, Output, WriteOptions};
pub use error::{Error, ErrorKind, Result};
pub use inbox::{After, Inbox};
pub use limits::{Limit, Limits, MAX_DEPTH, MAX_RANK};
pub use memory::{ALIGNMENT, Buffer, check_headroom};
pub use model::coded::Coding;
pub use model::composite::{Combine, Composite, Rule};
pub use model::dtype::{DType, ExtensionType};
pub use model::item::{Body, Flat, Head, Item, Outline};
pub use model::key::{ItemPath, Key};
pub use model::layout::{IndexType, Layout};
pub use model::numbers::Numbers;
pub use model::preamble::{Preamble, Root, Summary};
pub use model::quantization::{Granularity, Quantization, Scheme};
pub use model::tensor::{Tensor, TensorSpec};
pub use model::value::{Attributes, Integer, Value};
pub use recover::{Recovery, Salvage};
pub use strided::view::{StridedView, copy_strided};
pub use text::Brief;
pub use wire::FORMAT_VERSION;
pub use wire::crc::Stores;
pub use wire::frame::SIGNATURE;
