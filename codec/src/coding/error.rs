//! Why a stored block was refused.

use crate::{Error, ErrorKind};

/// Why a stored block cannot be decoded or applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CodingError {
    /// The stored bytes break the rule of the coding that the text names.
    #[error("a coded block is malformed: {0}")]
    Malformed(&'static str),
    /// The base is not the block that the delta was made from.
    #[error("the delta was made from a base with CRC {expected:#010x}, not {found:#010x}")]
    WrongBase {
        /// The CRC that the delta gives for its base.
        expected: u32,
        /// The CRC of the base that was offered.
        found: u32,
    },
    /// The base is not the delta's base but its result.
    #[error("the delta has already been applied to this base")]
    AlreadyApplied,
    /// The delta fits its base, but does not give the block that it promises.
    #[error("the delta gives a block with CRC {found:#010x} instead of {expected:#010x}")]
    WrongResult {
        /// The CRC that the delta gives for its result.
        expected: u32,
        /// The CRC of what it gave.
        found: u32,
    },
}

impl CodingError {
    /// The kind of the [`Error`] that this converts to.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Malformed(_) => ErrorKind::Invalid,
            Self::WrongBase { .. } | Self::AlreadyApplied => ErrorKind::Mismatch,
            Self::WrongResult { .. } => ErrorKind::Damaged,
        }
    }
}

impl From<CodingError> for Error {
    fn from(error: CodingError) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}

pub(super) type Result<T> = std::result::Result<T, CodingError>;

pub(super) const ENDS_EARLY: CodingError = CodingError::Malformed("it ends early");

/// Refuses a block, for the given `fault`, unless a rule `holds`.
#[inline]
pub(super) fn require(holds: bool, fault: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(CodingError::Malformed(fault)) }
}
