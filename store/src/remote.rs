//! Objects in a bucket or on a web server, as blocking calls. Nothing here names a cloud crate.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::io::{self, Read, Write};
use std::sync::Arc;

use tensorwire_blocking_driver::{ReadAt, Result, WriteOptions};

/// What a URL names: an object, or a folder of them. An empty `name` is the URL itself.
///
/// Passing failures are retried. No error holds a key, a token or a URL's query. A forked child may
/// use its parent's, and makes connections of its own.
pub trait Remote: Debug + Send + Sync {
    /// The object as it is now, or `None` if there is none. This is one request.
    fn open(&self, name: &str) -> Result<Option<Arc<dyn Object>>>;

    /// The object of the URL itself, or else an error that says what is missing.
    fn open_existing(&self) -> Result<Arc<dyn Object>>;

    /// The names of the objects directly in the folder. `None` for a web server, which lists nothing.
    fn list(&self) -> Result<Option<Vec<String>>>;

    /// Starts an object, which replaces any other of that name at its commit.
    fn create(&self, name: &str) -> Result<Box<dyn NewObject>>;

    /// Deletes those of these objects that exist.
    fn delete(&self, names: &[String]) -> Result<()>;

    /// The folder that the URL lies in, and its name there.
    fn split(&self) -> (Arc<dyn Remote>, String);
}

/// One version of an object, where each read is a request. Once it is replaced, reads fail as `Replaced`.
pub trait Object: ReadAt + Debug {
    /// Its length.
    fn size(&self) -> u64;

    /// The same bytes for reads that mostly follow each other, with several requests running ahead.
    fn in_order(&self) -> Box<dyn ReadAt>;

    /// The same bytes from front to back.
    fn reader(&self) -> Box<dyn Read + Send + Sync> {
        Box::new(Forward { source: self.in_order(), at: 0, len: self.size() })
    }
}

/// An object that is uploaded in parts as it is written, in bounded memory. Dropping it before the
/// commit aborts the upload. In a forked child every call fails, and dropping it does nothing.
pub trait NewObject: Write + Debug + Send + Sync {
    /// Uploads all that was written, so that the commit is one quick request. No write may follow.
    fn prepare(&mut self) -> Result<()>;

    /// Makes the object appear, whole.
    fn commit(&mut self) -> Result<()>;
}

/// The options that suit a stream in a bucket: an index, and few frames for a reader to look up.
pub fn for_upload(options: WriteOptions) -> WriteOptions {
    options.with_index(true).with_max_frame_bytes(8 << 20)
}

/// How much of an object comes with its opening.
pub(crate) const START_BYTES: u64 = 32 << 10;

struct Forward {
    source: Box<dyn ReadAt>,
    at: u64,
    len: u64,
}

impl Read for Forward {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A reader that wants only the start makes no request, however large its buffer.
        let end = if self.at < START_BYTES { self.len.min(START_BYTES) } else { self.len };
        let len = (end - self.at).min(buffer.len() as u64) as usize;
        self.source.read_exact_at(&mut buffer[..len], self.at)?;
        self.at += len as u64;
        Ok(len)
    }
}

/// Settings for buckets and web servers, which take precedence over each cloud's variables.
///
/// The names are those of the `object_store` crate, such as `aws_endpoint_url`, `aws_region` or
/// `read_timeout`. One that the URL's service does not know is refused.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StorageOptions(pub(crate) BTreeMap<String, String>);

thread_local! {
    static CURRENT: RefCell<StorageOptions> = RefCell::default();
}

impl StorageOptions {
    /// Sets one of them.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<String>) -> Self {
        self.0.insert(name.to_ascii_lowercase(), value.into());
        self
    }

    /// Those that apply on this thread, for handing to another.
    pub fn current() -> Self {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Applies them to every URL that this thread opens during `calls`. What was opened keeps them.
    pub fn apply<T>(self, calls: impl FnOnce() -> T) -> T {
        struct Restore(StorageOptions);

        impl Drop for Restore {
            fn drop(&mut self) {
                std::mem::take(&mut self.0).install();
            }
        }

        let _restore = Restore(self.install());
        calls()
    }

    /// As [`apply`](Self::apply), until others are installed. Gives those that applied before.
    pub fn install(self) -> Self {
        CURRENT.replace(self)
    }
}

/// Only the names, since the values may be secret.
impl Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
