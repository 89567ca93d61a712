//! The crate's one error type: a kind to match on, and a message that names the offending value.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Input that describes no valid mesh, topology, array, plan or table.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What was wrong with the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Text or bytes that are not in the expected form.
    Malformed,
    /// A label that the mesh does not have.
    UnknownLabel,
    /// A label or rank that is listed twice.
    Duplicate,
    /// An index, coordinate, axis or box outside its bounds.
    OutOfRange,
    /// A selection of nothing, or a mesh dimension of extent 0.
    Empty,
    /// A step of 0, or a strided box where a solid one is needed.
    BadStep,
    /// A size that does not fit its integer type, or is past a stated limit.
    Overflow,
    /// A rank that is not a member.
    BadRank,
    /// Shapes, lengths or settings that must agree and do not.
    Mismatch,
    /// An edge weight below 0.
    NegativeWeight,
    /// An edge that only one of its two ranks lists.
    UnmatchedEdge,
    /// Elements that a destination needs and no source holds.
    Uncovered,
    /// A message longer than `max_alloc_size`.
    MessageTooLong,
    /// A message whose sender is not the rank that listed it.
    WrongSender,
    /// The wrong number of buffers, or one that is too small.
    BadBuffers,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Self { kind, message }
    }

    /// What was wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// An [`Error`] of the named kind with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

pub(crate) fn check_rank(rank: usize, size: usize) -> Result<()> {
    if rank >= size {
        return Err(error!(BadRank, "rank {rank} is not among the {size} ranks"));
    }
    Ok(())
}

/// Refuses a list of `found` `things` where `expected` are needed.
pub(crate) fn check_count(things: &str, found: usize, expected: usize) -> Result<()> {
    if found != expected {
        return Err(error!(Mismatch, "wrong number of {things}: {found}, expected {expected}"));
    }
    Ok(())
}
