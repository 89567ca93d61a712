//! Gives the codec's archive files to read and threads to read them with.

use std::ops::Deref;
use std::path::Path;

use crate::threads::{spread, threads};
use crate::{InputFile, Item, Limits, ReadAt, Result};

/// A finished stream whose items can be listed, and read in any order and from several threads.
///
/// It is a [`tensorwire_codec::Archive`], with all its methods, that can open a file and has
/// [`threads`]: for a load, for decoding, and for as many requests as a source's
/// [`Pace`](crate::Pace) lets be in flight.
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
        tensorwire_codec::Archive::with_threads(source, limits, threads, spread).map(Self)
    }

    /// Every top-level item, read on the allowed [`threads`]. This checks every byte of the stream.
    pub fn load(&self) -> Result<Vec<Item>> {
        self.0.load()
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
