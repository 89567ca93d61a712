//! The codec's error, with the file that it concerns and a hint for the user.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use tensorwire_codec::{Brief, ErrorKind, ItemPath, Key};

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The hint for an input that is incomplete.
pub(crate) const DOWNLOAD_AGAIN: &str = "the download or copy did not finish; fetch it again";

/// The hint for something that the output's format cannot hold.
pub(crate) const KEEP_IN_TWR: &str = "write a .twr file instead, or leave the item out with --only";

/// What went wrong. `Display` gives one line that is safe to show on a terminal.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", self.line())]
pub struct Error {
    #[source]
    cause: tensorwire_codec::Error,
    /// Where the fault lies, outermost first: a file, then perhaps a member of it.
    places: Vec<PathBuf>,
    hint: Option<&'static str>,
}

impl Error {
    /// An error of the given kind. The message should name the cause.
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        tensorwire_codec::Error::new(kind, message).into()
    }

    /// Adds what the user can do about it.
    #[must_use]
    pub(crate) fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Keeps another library's error as the source of this one.
    #[must_use]
    pub(crate) fn with_cause(self, cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { cause: self.cause.with_cause(cause), ..self }
    }

    /// Adds the item's path, unless the error has one.
    #[must_use]
    pub(crate) fn with_path(self, path: ItemPath) -> Self {
        Self { cause: self.cause.with_path(path), ..self }
    }

    /// Adds the byte offset, unless the error has one.
    #[must_use]
    pub(crate) fn with_offset(self, offset: u64) -> Self {
        Self { cause: self.cause.with_offset(offset), ..self }
    }

    /// Names the file, folder or archive member that holds the places named so far.
    #[must_use]
    pub fn within(mut self, place: impl AsRef<Path>) -> Self {
        let place = tensorwire_store::Place::shown(place);
        // The cause may name this place already, or a file in it.
        if !self.cause.file().is_some_and(|file| file.starts_with(&place)) {
            self.places.insert(0, place);
        }
        self
    }

    /// Names `output` in a failure of the system that no input has claimed.
    #[must_use]
    pub fn blame_output(self, output: &Path) -> Self {
        let of_system = self.cause.io_error().and_then(io::Error::raw_os_error).is_some();
        if of_system && self.places.is_empty() { self.within(output) } else { self }
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.cause.kind()
    }

    /// The cause, with its offset, item path and I/O error.
    pub fn cause(&self) -> &tensorwire_codec::Error {
        &self.cause
    }

    /// What the user can do about it.
    pub fn hint(&self) -> Option<&'static str> {
        self.hint
    }

    fn line(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            self.places.iter().try_for_each(|place| write!(f, "{}: ", Brief(place.display())))?;
            // A key shows its text with control characters escaped.
            write!(f, "{}", Key::from(self.cause.to_string()))
        })
    }
}

/// The outermost place becomes the file, and the others go before the message. The hint is dropped.
impl From<Error> for tensorwire_codec::Error {
    fn from(Error { cause, places, .. }: Error) -> Self {
        let Some((file, members)) = places.split_first() else { return cause };
        let within = |error: Self, member: &PathBuf| error.with_context(Brief(member.display()));
        members.iter().rfold(cause, within).with_file(file)
    }
}

impl From<tensorwire_codec::Error> for Error {
    fn from(cause: tensorwire_codec::Error) -> Self {
        Self { cause, places: Vec::new(), hint: None }
    }
}

impl From<tensorwire_mesh::Error> for Error {
    fn from(error: tensorwire_mesh::Error) -> Self {
        Self::new(ErrorKind::Misuse, error.to_string()).with_cause(error)
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| match error.kind() {
            io::ErrorKind::OutOfMemory => {
                Self::new(ErrorKind::OutOfMemory, error.to_string()).with_cause(error)
            }
            _ => tensorwire_codec::Error::from(error).into(),
        })
    }
}

/// Builds an [`Error`] from a kind's name and a format string.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new(tensorwire_codec::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;
