//! Random access to a finished stream. Its core asks for ranges, and takes the bytes.
//!
//! The index is a shortcut, never the truth: an item is read only once its frames have been found
//! to be the ones that the index was made for. A stream without an index gets one from its headers.
//!
//! | Layer | Modules |
//! |---|---|
//! | The loop over a `ReadAt` | `driver` |
//! | What a driver sees | `catalog`, `task`, `request`, `source` |
//! | Operations | `read`, `gather`, `slice`, `payload`, `delta`, `listing`, `search` |
//! | The stream's structure | `entry`, `index`, `frames`, `scan`, `blocks` |
//! | Bytes at hand | `window`, `stock` |

pub(crate) mod blocks;
mod catalog;
pub(crate) mod delta;
mod driver;
mod entry;
pub(crate) mod frames;
mod gather;
pub(crate) mod index;
mod listing;
mod payload;
mod read;
mod request;
pub(crate) mod scan;
mod search;
mod slice;
mod source;
mod stock;
pub(crate) mod task;
pub(crate) mod window;

pub use catalog::Catalog;
pub use driver::{Archive, Blocks};
pub use entry::Entry;
pub use listing::Listing;
pub use payload::PayloadCursor;
pub use request::Request;
pub use slice::AxisSlice;
pub use source::{Pace, ReadAt};
pub use task::{Progress, Task};
