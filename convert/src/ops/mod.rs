//! What the commands do. Each operation returns a report whose `Display` is the command's output.

pub(crate) mod compare;
pub(crate) mod convert;
pub(crate) mod diff;
pub(crate) mod digest;
pub(crate) mod list;
pub(crate) mod moments;
pub(crate) mod shard;
pub(crate) mod stats;
pub(crate) mod verify;
