//! The one error type of the codec and its drivers: opaque, located, and cheap to repeat.

use std::error::Error as StdError;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use crate::text::abridged;
use crate::{Brief, ItemPath, Limit};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the file, item, byte offset and cause where they are known.
///
/// `Display` says all of it, the cause included, and shortens long names.
#[derive(Clone, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.located())]
struct Details {
    kind: ErrorKind,
    message: String,
    file: Option<PathBuf>,
    path: Option<ItemPath>,
    offset: Option<u64>,
    limit: Option<Limit>,
    #[source]
    cause: Option<Cause>,
}

/// Not an error itself, as an `Arc` would be, so that `source` gives the cause's own type.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn StdError + Send + Sync>);

impl Deref for Cause {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

/// The class of an [`Error`]. Match on this; the wording of messages may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input ended before its first byte.
    Empty,
    /// The input does not start with the format's signature.
    NotAStream,
    /// The input ended before the end frame.
    Truncated,
    /// The input or the stream ended while a composite was still open.
    TornComposite,
    /// A checksum, a sync word or padding is wrong.
    Damaged,
    /// An intact frame is in the wrong place: frames were dropped, repeated, swapped or spliced.
    OutOfSequence,
    /// The data breaks a rule of the format or of the data model.
    Invalid,
    /// The data needs a version, type or extension that this build lacks, or the target cannot hold it.
    Unsupported,
    /// A size, count or depth passes one of the [`Limits`](crate::Limits).
    OverLimit,
    /// An allocation failed.
    OutOfMemory,
    /// Bytes follow the end frame where none may.
    TrailingBytes,
    /// The writer gave up on the stream, and said why.
    Aborted,
    /// The writer withdrew the current top-level item. The stream goes on.
    Cancelled,
    /// An item does not have the kind, type or shape that the caller asked for.
    Mismatch,
    /// No item has the given path or name.
    NotFound,
    /// Several items have the given path or name.
    Ambiguous,
    /// The calls came in an order, or with arguments, that make no sense.
    Misuse,
    /// A peer failed the handshake, or a listener was asked to be unsafe.
    Refused,
    /// Another writer replaced what was being read, or took over the place that was being written.
    Replaced,
    /// The source or sink made no progress within its time-out.
    TimedOut,
    /// The source or sink failed; see [`Error::io_error`].
    Io,
}

impl Error {
    /// An error of the given kind. The message should name the cause. One that runs to thousands
    /// of characters loses its middle.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::formatted(kind, format_args!("{}", message.into()))
    }

    /// As [`new`](Self::new), without ever holding all of a long message.
    #[cold]
    pub(crate) fn formatted(kind: ErrorKind, message: fmt::Arguments<'_>) -> Self {
        let message = abridged(message, 1500, 500);
        Self(Box::new(Details {
            kind,
            message,
            file: None,
            path: None,
            offset: None,
            limit: None,
            cause: None,
        }))
    }

    /// Keeps `cause` as the error's [`source`](StdError::source). The message stays as it is.
    #[must_use]
    pub fn with_cause(mut self, cause: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.cause = Some(Cause(cause.into().into()));
        self
    }

    /// Puts `context` and a colon before the message.
    #[must_use]
    pub fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.0.message = format!("{}: {}", abridged(context, 1500, 500), self.0.message);
        self
    }

    /// Adds the file that the error concerns, unless it has one.
    #[must_use]
    pub fn with_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.file.get_or_insert_with(|| file.into());
        self
    }

    /// Adds the byte offset, unless the error has one.
    #[must_use]
    pub fn with_offset(mut self, offset: u64) -> Self {
        self.0.offset.get_or_insert(offset);
        self
    }

    /// Adds the item's path, unless the error has one or the path is empty.
    #[must_use]
    pub fn with_path(mut self, path: ItemPath) -> Self {
        if !path.keys().is_empty() {
            self.0.path.get_or_insert(path);
        }
        self
    }

    /// Says which limit refused.
    #[must_use]
    pub fn with_limit(mut self, limit: Limit) -> Self {
        self.0.limit = Some(limit);
        self
    }

    /// Drops the item's path, for a caller that knows the item by another.
    #[must_use]
    pub fn without_path(mut self) -> Self {
        self.0.path = None;
        self
    }

    /// Changes the class, for a caller that knows whose fault it is.
    #[must_use]
    pub fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind = kind;
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the file, path and offset that `Display` adds.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The offset in the stream of the frame or block at fault.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The file at fault, which the offset counts in.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The whole path of the item at fault.
    pub fn path(&self) -> Option<&ItemPath> {
        self.0.path.as_ref()
    }

    /// The limit to raise, if that would get past an [`OverLimit`](ErrorKind::OverLimit).
    pub fn limit(&self) -> Option<Limit> {
        self.0.limit
    }

    /// The failure of the source or sink, if that was the cause.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.cause.as_ref()?.downcast_ref()
    }
}

impl Details {
    fn located(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            if let Some(file) = &self.file {
                write!(f, "{}: ", Brief(file.display()))?;
            }
            f.write_str(&self.message)?;
            match (self.path.as_ref().map(Brief), self.offset) {
                (Some(path), Some(offset)) => write!(f, " (in '{path}', at byte {offset})"),
                (Some(path), None) => write!(f, " (in '{path}')"),
                (None, Some(offset)) => write!(f, " (at byte {offset})"),
                (None, None) => Ok(()),
            }
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| {
            let ours = match error.kind() {
                // A socket's time-out is `WouldBlock` on Unix and `TimedOut` on Windows.
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                    Self::new(ErrorKind::TimedOut, "timed out: the other end made no progress")
                }
                _ => Self::new(ErrorKind::Io, error.to_string()),
            };
            ours.with_cause(error)
        })
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match (error.io_error(), error.kind()) {
            (Some(cause), _) => cause.kind(),
            (_, ErrorKind::Empty | ErrorKind::Truncated) => io::ErrorKind::UnexpectedEof,
            (_, ErrorKind::Unsupported) => io::ErrorKind::Unsupported,
            (_, ErrorKind::OutOfMemory) => io::ErrorKind::OutOfMemory,
            (_, ErrorKind::NotFound) => io::ErrorKind::NotFound,
            (_, ErrorKind::Misuse) => io::ErrorKind::InvalidInput,
            (_, ErrorKind::Refused) => io::ErrorKind::PermissionDenied,
            (_, ErrorKind::TimedOut) => io::ErrorKind::TimedOut,
            (_, ErrorKind::Io) => io::ErrorKind::Other,
            _ => io::ErrorKind::InvalidData,
        };
        Self::new(kind, error)
    }
}

/// Builds an [`Error`] from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::formatted($crate::ErrorKind::$kind, format_args!($($message)+))
    };
}
pub(crate) use error;
