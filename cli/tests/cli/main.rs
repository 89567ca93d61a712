//! The `tensorwire` binary, run from a shell as users run it.

#![cfg(target_os = "linux")]

mod conformance;
mod crashes;
mod export;
mod golden;
mod large;
mod limits;
mod manual;
mod memory;
mod recover;
mod shard;
mod support;
mod transfer;
mod usage;
