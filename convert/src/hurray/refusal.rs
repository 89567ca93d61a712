//! The errors that every part of the Hurray reader and writer gives.

use crate::error::error;
use crate::{Error, Result};

/// hurray-core's objection to what was read.
pub(super) fn invalid(cause: hurray_core::Error) -> Error {
    error!(Invalid, "bad Hurray descriptor: {cause}").with_cause(cause)
}

/// The refusal of what was to be written.
pub(super) fn cannot_hold(what: impl std::fmt::Display) -> Error {
    error!(Unsupported, "Hurray cannot hold {what}")
}

/// `number` in the narrower type of a Hurray field.
pub(super) fn narrow<T: TryFrom<u64>>(number: u64, field: &str) -> Result<T> {
    number.try_into().map_err(|_| cannot_hold(format_args!("{number} as {field}")))
}
