//! The parsers of what ranks send and store, as functions of bytes, for fuzzers. No part of the API.

use tensorwire_blocking_driver::{Head, Limits, Value};

use crate::Result;
use crate::checkpoint::manifest::Manifest;
use crate::protocol::{Arrival, Identity, decode};

/// Reads a greeting and the address that follows it on a card, and checks it as a peer's.
pub fn card(mut bytes: &[u8]) -> Result<String> {
    let own = Identity { job: "job".into(), epoch: 1, size: 2, rank: 0, timeout_ms: 1 };
    own.check(&Identity::from_greeting(&mut bytes)?, 1)?;
    decode(bytes)
}

/// Reads a checkpoint's manifest.
pub fn manifest(bytes: &[u8], limits: Limits) -> Result<()> {
    Manifest::parse(bytes, limits).map(drop)
}

/// Reads a notice of failure, and returns the failure.
pub fn failure(bytes: &[u8]) -> Result<()> {
    match Arrival::of(&Head::keyed("failure", Value::from(bytes.to_vec()))) {
        Some(Arrival::Failure(error)) => Err(error),
        _ => Ok(()),
    }
}
