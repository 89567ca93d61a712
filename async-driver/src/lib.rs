//! Verified tensor streams over any tokio [`AsyncRead`](tokio::io::AsyncRead) or
//! [`AsyncWrite`](tokio::io::AsyncWrite).
//!
//! [`Reader`] and [`Writer`] mirror those of `tensorwire-blocking-driver`, and move the same bytes.
//! The reader is also a `Stream` of items, [`ItemSink`] is a `Sink` of them, and [`ItemCodec`] fits
//! tokio-util's `Framed`. The data model is re-exported from `tensorwire-codec`.
//!
//! Every read is cancel-safe. A write that is dropped midway poisons the writer, unless it went
//! through the sink. Each future is `Send` if its source or sink is. Wrap one that is not `Unpin`
//! in [`Box::pin`].
//!
//! ```
//! use tensorwire_async_driver::{DType, Item, Reader, Tensor, Writer};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> tensorwire_async_driver::Result<()> {
//! let (near, far) = tokio::io::duplex(64);
//! let bias = Item::keyed("bias", Tensor::copy_from(DType::Int8, [3], &[1, 2, 3])?);
//! let send = async {
//!     let mut writer = Writer::new(near);
//!     writer.write_item(&bias).await?;
//!     writer.finish().await
//! };
//! let receive = async {
//!     let (mut reader, mut items) = (Reader::new(far), Vec::new());
//!     while let Some(item) = reader.read_item().await? {
//!         items.push(item);
//!     }
//!     Ok(items)
//! };
//! let (_, items) = tokio::try_join!(send, receive)?;
//! assert_eq!(items, [bias]);
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod archive;
mod framed;
mod reader;
mod sink;
mod writer;

pub use archive::{Archive, AsyncReadAt};
pub use framed::{ItemCodec, Message};
pub use reader::Reader;
pub use sink::ItemSink;
pub use tensorwire_codec::{
    ALIGNMENT, After, Assembler, Attributes, AxisSlice, Body, Buffer, Coding, Combine, Composite,
    DType, Decoder, Delta, DeltaBlock, Encoder, Entry, Error, ErrorKind, Event, ExtensionType,
    FORMAT_VERSION, Flat, Granularity, Head, Inbox, IndexType, Integer, Item, ItemPath, Key,
    Layout, Limit, Limits, MAX_DEPTH, MAX_RANK, Numbers, Outline, Output, Pace, PageGeometry,
    PageTable, Preamble, Quantization, Result, Root, Rule, Scheme, Step, StridedView, Summary,
    Tensor, TensorSpec, Value, WriteOptions, coding, copy_strided,
};
pub use writer::Writer;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
