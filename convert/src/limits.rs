//! Refusals of a size. Each says which limit to raise.

use tensorwire_codec::{ErrorKind, Limit, Limits};

use crate::Result;

pub(crate) fn check_item_bytes(limits: &Limits, what: &str, bytes: u64) -> Result<()> {
    Ok(limits.check_item_bytes(what, bytes)?)
}

pub(crate) fn check_descriptor_bytes(limits: &Limits, what: &str, bytes: u64) -> Result<()> {
    check(what, bytes, limits.max_descriptor_bytes() as u64, "max_descriptor_bytes")
}

/// Bounds what the long names of an input come to in all.
pub(crate) fn check_name_bytes(limits: &Limits, bytes: u64) -> Result<()> {
    let limit = (limits.max_descriptor_bytes() as u64).saturating_mul(16);
    check("spelling out the names", bytes, limit, "16 times max_descriptor_bytes")
}

fn check(what: &str, bytes: u64, limit: u64, name: &str) -> Result<()> {
    if bytes > limit {
        let message = format!("{what} needs {bytes} bytes, over the limit of {limit} ({name})");
        let error = tensorwire_codec::Error::new(ErrorKind::OverLimit, message);
        return Err(error.with_limit(Limit::DescriptorBytes).into());
    }
    Ok(())
}
