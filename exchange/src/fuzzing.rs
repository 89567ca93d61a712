//! The parsers of what ranks send, as functions of bytes, for fuzzers. No part of the API.

use tensorwire_blocking_driver::{DType, Head, Value};
use tensorwire_mesh::{DistArray, Placement};

pub use crate::live::fuzzing::{live_replies, live_requests, live_seeds};
use crate::protocol::{Arrival, Identity, Note, decode, read_note};
use crate::reshard::{Catalog, Member};
use crate::{Result, Sharded, Tile, TileMut};

/// Reads a greeting and the address that follows it on a card, and checks it as a peer's.
pub fn card(mut bytes: &[u8]) -> Result<String> {
    let own = Identity { job: "job".into(), epoch: 1, size: 2, rank: 0, timeout_ms: 10 };
    own.check(&Identity::from_greeting(&mut bytes)?, 1)?;
    decode(bytes)
}

/// Reads a notice of failure, and returns the failure.
pub fn failure(bytes: &[u8]) -> Result<()> {
    match Arrival::of(&Head::keyed("failure", Value::from(bytes.to_vec()))) {
        Some(Arrival::Failure(error)) => Err(error),
        _ => Ok(()),
    }
}

/// Reads a note of the call named `call`, as the most deeply nested of the small values.
pub fn note(bytes: &[u8]) -> Result<()> {
    match read_note::<Vec<(usize, Vec<u8>)>>("call", bytes)? {
        Note::News(news) => news.map(drop),
        Note::OutOfStep(_) => Ok(()),
    }
}

/// Plans a reshard as rank 1 of 4, and finds the plan in that rank's tiles. The catalog is taken
/// for a child's, to be merged with the rank's own, or else for the whole group's.
pub fn catalog(bytes: &[u8], is_childs: bool) -> Result<()> {
    let tensor = |axis| -> Result<_> {
        let array = DistArray::new(&[4, 4], &"x=2".parse()?, &[Placement::Shard(axis)])?;
        Ok([Sharded::new("w", DType::UInt8, array)])
    };
    let (sources, destinations) = (&tensor(0)?, &tensor(1)?);
    let member = Member { rank: 1, job_rank: 1, group_size: 4, sources, destinations };
    let told: Catalog = decode(bytes)?;
    let share = member.share(&if is_childs { member.catalog()?.merge(told)? } else { told })?;
    share.bind(&[Tile::new(&[0; 8])], &[], &mut [TileMut::new(&mut [0; 8])]).map(drop)
}
