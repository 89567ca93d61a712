//! Errors are the codec's. Where ranks disagree, one of them is named too.

use tensorwire_codec::{Error, ErrorKind, ItemPath};

/// An error in what the ranks hold together, and the rank at fault if there is just one.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}{error}", rank.map_or(String::new(), |rank| format!("rank {rank}: ")))]
pub struct Blame {
    rank: Option<usize>,
    #[source]
    error: Error,
}

impl Blame {
    pub(crate) fn new(rank: usize, error: Error) -> Self {
        Self { rank: Some(rank), error }
    }

    pub(crate) fn with_path(self, path: ItemPath) -> Self {
        Self { error: self.error.with_path(path), ..self }
    }

    /// The rank at fault, and what is wrong.
    pub fn into_parts(self) -> (Option<usize>, Error) {
        (self.rank, self.error)
    }
}

impl From<Error> for Blame {
    fn from(error: Error) -> Self {
        Self { rank: None, error }
    }
}

/// Builds an [`Error`] from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        tensorwire_codec::Error::new(tensorwire_codec::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

pub(crate) fn of_mesh(cause: tensorwire_mesh::Error) -> Error {
    Error::new(ErrorKind::Invalid, cause.to_string()).with_cause(cause)
}

/// For what no rank that follows the protocol would have sent.
pub(crate) fn broken() -> Error {
    error!(Damaged, "what the ranks have merged contradicts itself, or what this rank declared")
}

pub(crate) fn differs(rank: usize, from: usize, part: &str) -> Blame {
    let error = error!(
        Mismatch,
        "its replica{part} differs from rank {from}'s; state that differs by rank must be marked \
         per-rank"
    );
    Blame::new(rank, error)
}
