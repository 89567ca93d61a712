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

/// Bounds what the long names of an input come to in all.
pub(crate) fn check_name_bytes(limits: &Limits, bytes: u64) -> Result<()> {
    const DESCRIPTORS: u64 = 16;
    let limit = (limits.max_descriptor_bytes() as u64).saturating_mul(DESCRIPTORS);
    if bytes > limit {
        return Err(error!(
            OverLimit,
            "the items' names come to over {limit} bytes, which is {DESCRIPTORS} times the limit on one (max_descriptor_bytes)"
        ));
    }
    Ok(())
}
