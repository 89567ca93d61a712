//! The one error type of the codec and its drivers: opaque, located, and cheap to repeat.

use std::sync::Arc;
use std::{fmt, io};

use crate::ItemPath;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, with the byte offset and the item's path where they are known.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    offset: Option<u64>,
    path: Option<ItemPath>,
    io: Option<Arc<io::Error>>,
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
    /// The source or sink made no progress within its time-out.
    TimedOut,
    /// The source or sink failed; see [`Error::io_error`].
    Io,
}

impl Error {
    /// An error of the given kind. The message should name the cause.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            offset: None,
            path: None,
            io: None,
        }))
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

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The cause, without the path and offset that `Display` adds.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The offset in the stream of the frame or block at fault.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The path of the item at fault.
    pub fn path(&self) -> Option<&ItemPath> {
        self.0.path.as_ref()
    }

    /// The failure of the source or sink, if that was the cause.
    pub fn io_error(&self) -> Option<&io::Error> {
        self.0.io.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message())?;
        match (self.path(), self.offset()) {
            (Some(path), Some(offset)) => write!(f, " (in '{path}', at byte {offset})"),
            (Some(path), None) => write!(f, " (in '{path}')"),
            (None, Some(offset)) => write!(f, " (at byte {offset})"),
            (None, None) => Ok(()),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {
    // The message has the text of the I/O error already, so the chain goes on with its cause.
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.io_error()?.source()
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast::<Self>().unwrap_or_else(|error| {
            let mut ours = match error.kind() {
                // A socket's time-out is `WouldBlock` on Unix and `TimedOut` on Windows.
                io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
                    Self::new(ErrorKind::TimedOut, "timed out: the other end made no progress")
                }
                _ => Self::new(ErrorKind::Io, error.to_string()),
            };
            ours.0.io = Some(Arc::new(error));
            ours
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
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
