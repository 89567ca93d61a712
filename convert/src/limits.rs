//! Refusals of a size, in the codec's words: the command finds its hint by the limit's name.

use tensorwire_codec::Limits;

use crate::Result;
use crate::error::error;

pub(crate) fn check_item_bytes(limits: &Limits, what: &str, bytes: u64) -> Result<()> {
    check_limit(what, bytes, limits.max_item_bytes(), "max_item_bytes")
}

pub(crate) fn check_descriptor_bytes(limits: &Limits, what: &str, bytes: u64) -> Result<()> {
    check_limit(what, bytes, limits.max_descriptor_bytes() as u64, "max_descriptor_bytes")
}

pub(crate) fn check_limit(what: &str, bytes: u64, limit: u64, name: &str) -> Result<()> {
    if bytes > limit {
        return Err(error!(
            OverLimit,
            "{what} needs {bytes} bytes, over the limit of {limit} ({name})"
        ));
    }
    Ok(())
}
