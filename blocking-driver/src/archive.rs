//! Gives the codec's archive files to read and threads to read them with.

use std::ops::Deref;
use std::path::Path;

use crate::threads::{spread, threads};
use crate::{InputFile, Item, Limits, ReadAt, Result};

/// A shorter stream loads in less time than it takes to start threads.
const WORTH_THREADS: u64 = 4 << 20;

/// A finished stream whose items can be listed, and read in any order and from several threads.
///
/// It is a [`tensorwire_codec::Archive`], with all its methods, that can open a file and has threads:
/// for a load, and for the requests that a source's [`Pace`](crate::Pace) lets be in flight.
#[derive(Debug)]
pub struct Archive<R = InputFile>(tensorwire_codec::Archive<R>);

impl Archive {
    /// Opens a file. To map it instead, give [`InputFile::map`] to [`new`](Self::new).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        Self::with_limits(InputFile::open(path)?, limits)
    }
}

impl<R: ReadAt> Archive<R> {
    /// Opens the stream that is all of `source`. Without an index, this reads every frame's header.
    pub fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Result<Self> {
        tensorwire_codec::Archive::with_threads(source, limits, spread).map(Self)
    }

    /// Every top-level item. This checks every byte of the stream. It has a thread for each core, up
    /// to 16, or for each request that may be in flight.
    pub fn load(&self) -> Result<Vec<Item>> {
        if self.summary().byte_len() <= WORTH_THREADS {
            return self.0.load();
        }
        self.load_on(threads().max(self.get_ref().pace().in_flight()))
    }
}

impl<R> Deref for Archive<R> {
    type Target = tensorwire_codec::Archive<R>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/files.md")]
struct Manual;
