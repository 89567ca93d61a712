//! The crate's one error type, which can travel from the rank that met it to the others.

use std::{fmt, io};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver as driver;
use tensorwire_mesh as mesh;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and at which rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    rank: Option<usize>,
    dirty: Vec<String>,
}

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
}

/// Each kind's place here is its number between ranks, so new kinds go last.
const KINDS: [ErrorKind; 14] = {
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
    ]
};

/// An [`Error`] on its way to another rank.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Report {
    kind: u8,
    rank: Option<usize>,
    message: String,
}

impl Error {
    /// An error of the caller's own, for [`Group::agree`](crate::Group::agree) or an all-gather.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), rank: None, dirty: Vec::new() }
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The rank at fault, counted in the whole job.
    pub fn rank(&self) -> Option<usize> {
        self.rank
    }

    /// After a failed update in place, this rank's destinations that were written to. They hold
    /// unspecified bytes; the others are unchanged.
    pub fn dirty(&self) -> &[String] {
        &self.dirty
    }

    /// Names the rank at fault, unless one is named already.
    pub(crate) fn at(mut self, rank: usize) -> Self {
        self.rank.get_or_insert(rank);
        self
    }

    /// Adds to the message.
    pub(crate) fn noting(self, note: impl fmt::Display) -> Self {
        Self { message: format!("{}; {note}", self.message), ..self }
    }

    pub(crate) fn with_dirty(self, dirty: Vec<String>) -> Self {
        Self { dirty, ..self }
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
        error.at(peer)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rank) = self.rank {
            write!(f, "rank {rank}: ")?;
        }
        f.write_str(&self.message)?;
        match &self.dirty[..] {
            [] => Ok(()),
            [name] => write!(f, " ({name:?} is dirty)"),
            [name, rest @ ..] => write!(f, " ({name:?} and {} more are dirty)", rest.len()),
        }
    }
}

impl std::error::Error for Error {}

impl From<&Error> for Report {
    fn from(error: &Error) -> Self {
        let kind = KINDS.iter().position(|&kind| kind == error.kind).unwrap_or(0) as u8;
        Self { kind, rank: error.rank, message: error.message.clone() }
    }
}

impl From<Report> for Error {
    fn from(Report { kind, rank, message }: Report) -> Self {
        let kind = KINDS.get(usize::from(kind)).copied().unwrap_or(ErrorKind::Other);
        Self { rank, ..Self::new(kind, message) }
    }
}

impl From<driver::Error> for Error {
    fn from(error: driver::Error) -> Self {
        use driver::ErrorKind::*;
        let kind = match error.kind() {
            Empty | NotAStream | Truncated | TornComposite | Damaged | OutOfSequence
            | TrailingBytes | Aborted => ErrorKind::Damaged,
            Mismatch => ErrorKind::Mismatch,
            NotFound => ErrorKind::NotFound,
            Unsupported => ErrorKind::Unsupported,
            OverLimit => ErrorKind::OverLimit,
            Refused => ErrorKind::Refused,
            TimedOut => ErrorKind::TimedOut,
            Io | OutOfMemory => ErrorKind::Io,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<mesh::Error> for Error {
    fn from(error: mesh::Error) -> Self {
        let kind = match error.kind() {
            mesh::ErrorKind::Mismatch => ErrorKind::Mismatch,
            _ => ErrorKind::Invalid,
        };
        Self::new(kind, error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

/// Builds an [`Error`] from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
