//! How a command fails: one `error:` line, perhaps a `hint:` line, and an exit status.

use std::{fmt, io};

use tensorwire_blocking_driver::{Error as StreamError, Limit};

use crate::show::{escaped, note};

pub(crate) type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// Why a command stopped early.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    message: String,
    #[source]
    cause: Option<StreamError>,
    hint: Option<String>,
    status: u8,
    quiet: bool,
}

impl Failure {
    /// Something was damaged, refused or failed.
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), cause: None, hint: None, status: 1, quiet: false }
    }

    /// The arguments make no sense.
    pub(crate) fn usage(message: impl fmt::Display) -> Self {
        Self::new(message).into_usage()
    }

    /// An exit status alone, for a command that has already said all there is to say.
    pub(crate) fn status(status: u8) -> Self {
        Self { status, quiet: true, ..Self::new("") }
    }

    pub(crate) fn into_usage(self) -> Self {
        Self { status: 2, ..self }
    }

    pub(crate) fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Tells the user, and returns the exit status.
    pub(crate) fn report(self) -> u8 {
        if !self.quiet {
            note!("error: {}", escaped(&self.message));
            self.hint.inspect(|hint| note!("hint: {}", escaped(hint)));
        }
        self.status
    }

    fn caused_by(cause: &StreamError, message: impl fmt::Display) -> Self {
        let failure = Self { cause: Some(cause.clone()), ..Self::new(message) };
        let flag = match cause.limit() {
            Some(Limit::ItemBytes) => "--max-item-bytes",
            Some(Limit::DescriptorBytes) => "--max-descriptor-bytes",
            _ => return failure,
        };
        failure.with_hint(format!("if you trust the input, raise the limit with {flag}"))
    }
}

impl From<tensorwire_convert::Error> for Failure {
    fn from(error: tensorwire_convert::Error) -> Self {
        let failure = Self::caused_by(error.cause(), &error);
        Self { hint: error.hint().map(Into::into).or(failure.hint), ..failure }
    }
}

impl From<StreamError> for Failure {
    fn from(error: StreamError) -> Self {
        Self::caused_by(&error, &error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        StreamError::from(error).into()
    }
}
