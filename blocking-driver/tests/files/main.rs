//! Files through the blocking driver: random access, damage, recovery and atomic writes.

mod archive;
mod bulk;
mod coded;
mod damage;
mod fixtures;
mod large;
#[cfg(unix)]
mod output;
mod recover;
mod requests;
mod slices;
#[allow(dead_code, reason = "shared with the stream tests")]
#[path = "../stream/support.rs"]
mod support;
