//! The crate's one error type, which can travel from the rank that met it to the others.

use std::error::Error as StdError;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io, iter};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{self as driver, Brief, ItemPath, Key};
use tensorwire_mesh as mesh;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, at which rank, and in which file, item and byte where those are known.
///
/// All of that reaches the other ranks. The [`source`](StdError::source) stays on the rank that met
/// it, unless it is the system's error code, and plays no part in comparisons.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{facts}")]
pub struct Error {
    facts: Box<Facts>,
    #[source]
    cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Facts {
    kind: ErrorKind,
    message: String,
    rank: Option<usize>,
    file: Option<PathBuf>,
    path: Option<ItemPath>,
    offset: Option<u64>,
    os_error: Option<i32>,
    message_has_place: bool,
    dirty: Vec<String>,
}

/// Not an error itself, unlike an `Arc` of one, so that the source can be downcast.
#[derive(Clone, Debug)]
struct Cause(Arc<dyn StdError + Send + Sync>);

/// The class of an [`Error`]. Match on this; the wording of messages may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller's own work failed, or the cause is of a kind that this version does not know.
    Other,
    /// Arguments, buffers or settings that make no sense.
    Invalid,
    /// Ranks disagree on a call, a type, a shape, a layout or a version.
    Mismatch,
    /// A rank has another secret, protocol version, job name, size or epoch.
    Refused,
    /// A rank gave no sign of life within the time-out.
    TimedOut,
    /// A rank's connection broke, or could not be made.
    Disconnected,
    /// A rank has left the job, and the call needed it.
    Left,
    /// A rank aborted the job, or panicked.
    Aborted,
    /// A rank's interrupt check asked it to stop waiting.
    Interrupted,
    /// Bytes failed their checks.
    Damaged,
    /// No tensor has the given name.
    NotFound,
    /// The data needs a type or version that is not supported here.
    Unsupported,
    /// The system refused a file, a socket, a thread or memory.
    Io,
    /// The data is past a limit.
    OverLimit,
    /// Another save replaced the checkpoint that was being read, or took over from this one.
    Replaced,
    /// A publisher has closed, and no version is left to apply.
    Closed,
}

/// Each kind's place here is its number between ranks, so new kinds go last.
const KINDS: [ErrorKind; 16] = {
    use ErrorKind::*;
    [
        Other,
        Invalid,
        Mismatch,
        Refused,
        TimedOut,
        Disconnected,
        Left,
        Aborted,
        Interrupted,
        Damaged,
        NotFound,
        Unsupported,
        Io,
        OverLimit,
        Replaced,
        Closed,
    ]
};

/// `ENFILE` and `EMFILE`, or Windows' `WSAEMFILE`, for which the standard library has no kind.
const NO_DESCRIPTORS: &[i32] = if cfg!(windows) { &[10024] } else { &[23, 24] };

/// An [`Error`] on its way to another rank.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Report {
    kind: u8,
    rank: Option<usize>,
    message: String,
    file: Option<String>,
    path: Vec<ReportedKey>,
    offset: Option<u64>,
    os_error: Option<i32>,
    message_has_place: bool,
}

#[derive(BorshSerialize, BorshDeserialize)]
enum ReportedKey {
    Int(i64),
    Text(String),
}

impl Error {
    /// An error of the caller's own, for [`Group::agree`](crate::Group::agree) or an all-gather.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        let facts = Facts {
            kind,
            message: message.into(),
            rank: None,
            file: None,
            path: None,
            offset: None,
            os_error: None,
            message_has_place: false,
            dirty: Vec::new(),
        };
        Self { facts: Box::new(facts), cause: None }
    }

    /// Adds the file or URL, unless the error has one.
    #[must_use]
    pub fn with_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.facts.file.get_or_insert(file.into());
        self
    }

    /// Adds the item's path, unless the error has one or the path is empty.
    #[must_use]
    pub fn with_path(mut self, path: ItemPath) -> Self {
        if !path.keys().is_empty() {
            self.facts.path.get_or_insert(path);
        }
        self
    }

    /// Adds the byte offset, unless the error has one.
    #[must_use]
    pub fn with_offset(mut self, offset: u64) -> Self {
        self.facts.offset.get_or_insert(offset);
        self
    }

    /// Says that the message names the file, item and offset, so `Display` does not repeat them.
    #[must_use]
    pub fn with_place_in_message(mut self) -> Self {
        self.facts.message_has_place = true;
        self
    }

    /// Sets the error from which this one follows.
    #[must_use]
    pub fn with_cause(mut self, cause: impl StdError + Send + Sync + 'static) -> Self {
        self.cause = Some(Cause(Arc::new(cause)));
        self.facts.os_error = self.io_cause().and_then(io::Error::raw_os_error);
        self
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.facts.kind
    }

    /// What went wrong, without the rank and the place that `Display` adds.
    pub fn message(&self) -> &str {
        &self.facts.message
    }

    /// The rank at fault, counted in the whole job.
    pub fn rank(&self) -> Option<usize> {
        self.facts.rank
    }

    /// The file or URL at fault.
    pub fn file(&self) -> Option<&Path> {
        self.facts.file.as_deref()
    }

    /// The path of the item at fault.
    pub fn path(&self) -> Option<&ItemPath> {
        self.facts.path.as_ref()
    }

    /// The offset, in the file or on the link, of the frame or block at fault.
    pub fn offset(&self) -> Option<u64> {
        self.facts.offset
    }

    /// The system's error code on the rank at fault, if the system was the cause.
    pub fn raw_os_error(&self) -> Option<i32> {
        self.facts.os_error
    }

    /// After a failed update in place, this rank's destinations that were written to. They hold
    /// unspecified bytes; the others are unchanged.
    pub fn dirty(&self) -> &[String] {
        &self.facts.dirty
    }

    /// Names the rank at fault, unless one is named already.
    pub(crate) fn at(mut self, rank: usize) -> Self {
        self.facts.rank.get_or_insert(rank);
        self
    }

    /// Adds to the message.
    pub(crate) fn noting(mut self, note: impl fmt::Display) -> Self {
        self.facts.message += &format!("; {note}");
        self
    }

    /// Drops the first `count` keys of the item's path.
    pub(crate) fn below(mut self, count: usize) -> Self {
        let path = self.facts.path.take().unwrap_or_default();
        self.with_path(path.keys().iter().skip(count).cloned().collect())
    }

    pub(crate) fn with_dirty(mut self, dirty: Vec<String>) -> Self {
        self.facts.dirty = dirty;
        self
    }

    /// The innermost failure of I/O from which this follows.
    pub(crate) fn io_cause(&self) -> Option<&io::Error> {
        self.causes().filter_map(|cause| cause.downcast_ref()).last()
    }

    /// Whether this process lacked memory or descriptors, which is no peer's fault.
    pub(crate) fn is_own_shortage(&self) -> bool {
        let lacks = |cause: &driver::Error| cause.kind() == driver::ErrorKind::OutOfMemory;
        self.causes().filter_map(|cause| cause.downcast_ref()).any(lacks)
            || self.io_cause().is_some_and(|cause| cause.kind() == io::ErrorKind::OutOfMemory)
            || self.raw_os_error().is_some_and(|code| NO_DESCRIPTORS.contains(&code))
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        iter::successors(self.source(), |&error| error.source())
    }

    /// What a fault on the link to `peer` says about that rank.
    pub(crate) fn on_link(peer: usize, fault: &driver::Error) -> Self {
        use driver::ErrorKind::*;
        let error = match fault.kind() {
            TimedOut => error!(TimedOut, "no sign of life within the time-out"),
            Io => error!(Disconnected, "connection failed: {}", fault.message()),
            Empty | Truncated | TornComposite => {
                error!(Disconnected, "the connection closed before the rank had left the job")
            }
            _ => fault.clone().into(),
        };
        error.with_cause(fault.clone()).at(peer)
    }
}

impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        self.facts == other.facts
    }
}

impl Eq for Error {}

impl std::ops::Deref for Cause {
    type Target = dyn StdError + Send + Sync;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl fmt::Display for Facts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank {
            write!(f, "rank {rank}: ")?;
        }
        let shows_place = !self.message_has_place;
        if let Some(file) = self.file.as_ref().filter(|_| shows_place) {
            write!(f, "{}: ", Brief(file.display()))?;
        }
        f.write_str(&self.message)?;
        match (self.path.as_ref().map(Brief), self.offset) {
            _ if !shows_place => {}
            (Some(path), Some(offset)) => write!(f, " (in '{path}', at byte {offset})")?,
            (Some(path), None) => write!(f, " (in '{path}')")?,
            (None, Some(offset)) => write!(f, " (at byte {offset})")?,
            (None, None) => {}
        }
        match &self.dirty[..] {
            [] => Ok(()),
            [name] => write!(f, " ({name:?} is dirty)"),
            [name, rest @ ..] => write!(f, " ({name:?} and {} more are dirty)", rest.len()),
        }
    }
}

impl From<&Error> for Report {
    fn from(error: &Error) -> Self {
        let key = |key: &Key| match key.as_int() {
            Some(number) => ReportedKey::Int(number),
            None => ReportedKey::Text(key.as_str().unwrap_or_default().to_owned()),
        };
        Self {
            kind: KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0) as u8,
            rank: error.rank(),
            message: error.message().to_owned(),
            file: error.file().map(|file| file.display().to_string()),
            path: error.path().iter().flat_map(|path| path.keys()).map(key).collect(),
            offset: error.offset(),
            os_error: error.raw_os_error(),
            message_has_place: error.facts.message_has_place,
        }
    }
}

impl From<Report> for Error {
    fn from(report: Report) -> Self {
        let Report { kind, rank, message, file, path, offset, os_error, message_has_place } =
            report;
        let kind = KINDS.get(usize::from(kind)).copied().unwrap_or(ErrorKind::Other);
        let keys = path.into_iter().map(|key| match key {
            ReportedKey::Int(number) => Key::from(number),
            ReportedKey::Text(text) => Key::from(text),
        });
        let mut error = Self::new(kind, message).with_path(keys.collect());
        let file = file.map(PathBuf::from);
        *error.facts = Facts { rank, file, offset, message_has_place, ..*error.facts };
        os_error.map(io::Error::from_raw_os_error).into_iter().fold(error, Self::with_cause)
    }
}

impl From<driver::Error> for Error {
    fn from(cause: driver::Error) -> Self {
        use driver::ErrorKind::*;
        let kind = match cause.kind() {
            Empty | NotAStream | Truncated | TornComposite | Damaged | OutOfSequence
            | TrailingBytes | Aborted => ErrorKind::Damaged,
            Mismatch => ErrorKind::Mismatch,
            NotFound => ErrorKind::NotFound,
            Unsupported => ErrorKind::Unsupported,
            OverLimit => ErrorKind::OverLimit,
            Refused => ErrorKind::Refused,
            Replaced => ErrorKind::Replaced,
            TimedOut => ErrorKind::TimedOut,
            Io | OutOfMemory => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        let mut error = Self::new(kind, cause.message());
        (error.facts.path, error.facts.offset) = (cause.path().cloned(), cause.offset());
        error.facts.file = cause.file().map(Path::to_owned);
        error.with_cause(cause)
    }
}

impl From<mesh::Error> for Error {
    fn from(cause: mesh::Error) -> Self {
        let kind = match cause.kind() {
            mesh::ErrorKind::Mismatch => ErrorKind::Mismatch,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, cause.to_string()).with_cause(cause)
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::new(ErrorKind::Io, cause.to_string()).with_cause(cause)
    }
}

/// Builds an [`Error`] from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
