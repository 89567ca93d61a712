//! All that a checkpoint needs of a place: named objects that never change, and one that is
//! replaced at a stroke. The calls are those that an object store has too.

use std::fmt::Debug;
use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use tensorwire_blocking_driver::{self as driver, Event, ReadAt, Result, Summary, WriteOptions};

use crate::options::SaveOptions;

/// Objects by name. An error says which one it concerns, and one that is missing is no error.
pub(crate) trait Store: Debug + Send + Sync {
    /// Whether each call is a request. Such a store keeps no claims: there a commit ends them all.
    fn is_remote(&self) -> bool;

    /// What errors call an object, or with an empty name the store.
    fn locate(&self, name: &str) -> PathBuf;

    /// The names of all objects, in any order.
    fn list(&self) -> Result<Vec<String>>;

    /// The names of the stores directly below this one, in any order. A missing one has none.
    fn folders(&self) -> Result<Vec<String>>;

    /// Removes the store itself, if it is a thing apart from its objects and has none.
    fn tidy(&self) {}

    /// An object's length.
    fn head(&self, name: &str) -> Result<Option<u64>>;

    /// The length and the bytes of one version of an object.
    fn get(&self, name: &str) -> Result<Option<(u64, Box<dyn Read>)>>;

    /// An object that never changes, to be read by ranges. Any number can be open.
    fn ranges(&self, name: &str) -> Result<Option<Box<dyn ReadAt>>>;

    /// Starts a stream that appears under `name` when it is finished.
    fn put(&self, name: &str, write: WriteOptions, save: &SaveOptions) -> Result<Box<dyn Upload>>;

    fn delete(&self, names: &[String]) -> Result<()>;

    /// Claims the right to replace `name`. It lasts until someone deletes the object `claim`, or
    /// in a remote store until another save commits.
    fn claim(&self, claim: &str, name: &str, sync: bool) -> Result<()>;

    /// Replaces `name` with `bytes` and ends the claim, both or neither. Gives `false` if the claim
    /// was lost. After that or an error, only reading `name` tells what happened.
    fn commit(&self, claim: &str, name: &str, bytes: &[u8], sync: bool) -> Result<bool>;

    /// Makes the commits and deletions so far outlast a crash.
    fn sync(&self) -> Result<()>;

    /// A file that vanishes when it is closed.
    fn scratch(&self) -> Result<File>;
}

/// A stream on its way into a store. Dropping it unfinished leaves nothing.
pub(crate) trait Upload: Debug + Send + Sync {
    fn write(&mut self, event: Event<'_>) -> Result<()>;

    fn flush(&mut self) -> Result<()>;

    fn finish(&mut self) -> Result<Summary>;
}

/// The upload to any sink.
#[derive(Debug)]
pub(crate) struct Stream<W> {
    pub(crate) writer: driver::Writer<W>,
    /// Whether payloads may change while they are read.
    pub(crate) copies: bool,
    /// Completes a sink that the writer does not.
    pub(crate) commit: fn(&mut W) -> Result<()>,
}

impl<W: Write + Debug + Send + Sync + 'static> Upload for Stream<W> {
    fn write(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Head(head) => self.writer.write_head(&head),
            Event::Block(bytes) if self.copies => self.writer.write_changing(bytes),
            Event::Block(bytes) => self.writer.write_payload(bytes),
            Event::Close => self.writer.close_group(),
            _ => unreachable!("a plan yields only heads, payloads and closes"),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.writer.flush()
    }

    fn finish(&mut self) -> Result<Summary> {
        let summary = self.writer.finish()?;
        (self.commit)(self.writer.get_mut()).map(|()| summary)
    }
}

/// Builds an error from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        tensorwire_blocking_driver::Error::new(
            tensorwire_blocking_driver::ErrorKind::$kind,
            format!($($message)+),
        )
    };
}
pub(crate) use error;
