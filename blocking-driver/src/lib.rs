//! Verified tensor streams over any [`Read`](std::io::Read) or [`Write`](std::io::Write), over
//! atomic files, and over TCP.
//!
//! The data model is re-exported from `tensorwire-codec`, so this is the only dependency needed.
//!
//! ```
//! use tensorwire_blocking_driver::{DType, Item, Reader, Tensor, Writer};
//!
//! let bias = Item::keyed("bias", Tensor::copy_from(DType::Int8, [3], &[1, 2, 3])?);
//! let mut writer = Writer::new(Vec::new());
//! writer.write_item(&bias)?;
//! writer.finish()?;
//!
//! let wire = writer.into_inner();
//! let items: Vec<_> = Reader::new(&wire[..]).collect::<Result<_, _>>()?;
//! assert_eq!(items, [bias]);
//! # Ok::<(), tensorwire_blocking_driver::Error>(())
//! ```

mod archive;
mod downcast;
mod follow;
mod input_file;
pub mod net;
mod output_file;
mod owner;
mod pages;
#[cfg(unix)]
mod pipe;
mod reader;
mod recover;
mod reserve;
mod shared;
mod threads;
mod url;
mod writer;

pub use archive::Archive;
pub use follow::GrowingFile;
pub use input_file::InputFile;
pub use output_file::{FileOptions, OutputFile};
#[cfg(unix)]
pub use pipe::{PipeSink, widen_pipe};
pub use reader::Reader;
pub use recover::recover;
pub use tensorwire_codec::{
    ALIGNMENT, After, Assembler, Attributes, AxisSlice, Blocks, Body, Buffer, Cast, Coding,
    Combine, Composite, DType, Decoder, Delta, DeltaBlock, Encoder, Entry, Error, ErrorKind, Event,
    ExtensionType, FORMAT_VERSION, Flat, Granularity, Head, Inbox, IndexType, Integer, Item,
    ItemPath, Key, Layout, Limit, Limits, MAX_DEPTH, MAX_RANK, Numbers, Outline, Output, Pace,
    PageAllotment, PageGather, PageGeometry, PageScatter, PageSelection, PageTable, Preamble,
    Quantization, ReadAt, Recovery, Result, Root, Rule, Scheme, Step, StridedView, Summary, Tensor,
    TensorSpec, Value, WriteOptions, copy_strided,
};
pub use threads::{set_threads, threads};
pub use writer::Writer;

/// A source or sink that moves this much at once is asked whether it is a pipe.
#[cfg(unix)]
const BUSY_BYTES: usize = 32 << 10;

// For the crates that are released with this one, and no part of its interface.
#[doc(hidden)]
pub use {
    output_file::{Access, close, sync_folder},
    owner::Owner,
    shared::SharedMemory,
    tensorwire_codec::{Brief, Budget, SIGNATURE, Stores, check_headroom, coding, ranges, strided},
    threads::spread,
    url::refuse_url,
};

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
#[doc = include_str!("../../docs/limits-and-errors.md")]
struct Manual;
