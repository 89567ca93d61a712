//! A publisher's ranks without sockets or threads, for the simulation and for fuzzers.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorwire_blocking_driver::coding::Method;
use tensorwire_blocking_driver::{Buffer, DType};

use super::Publication;
use super::message::{Directory, Layer, Notes};
use super::server::{SNAPSHOTS, Server};
use super::snapshot::Shelf;
use super::store::Task;
use crate::protocol::encode;
use crate::reshard::Catalog;
use crate::{Result, Sharded, Tile};

/// What a test makes small, so that a few bytes reach every path.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) ranks: usize,
    pub(super) block_bytes: u32,
    pub(super) budget: usize,
}

/// Each rank's address is its number.
pub(super) fn servers(
    run: u64,
    tensors: &[Sharded],
    aliases: BTreeMap<String, String>,
    Sizes { ranks, block_bytes, budget }: Sizes,
) -> Result<Vec<Server>> {
    let catalog = Catalog::new(0, ranks, tensors, &[])?;
    let (sources, addresses) =
        (catalog.sources(ranks)?, (0..ranks).map(|it| it.to_string()).collect());
    let directory = encode(&Directory { run, block_bytes, addresses, aliases, catalog })?;
    let server = |rank| {
        let shelf = Shelf::new(rank, [tensors, tensors, &sources], block_bytes as usize)?;
        Ok(Server::new(run, rank, directory.clone(), Arc::new(shelf), budget))
    };
    (0..ranks).map(server).collect()
}

/// One rank's part of a `publish`.
pub(super) fn publish(server: &mut Server, victim: Option<u64>, version: u64, tiles: &[Tile<'_>]) {
    assert!(victim.is_none_or(|serial| server.evict(serial).is_some()));
    let shelf = &server.store().shelf;
    let mut snapshot = Buffer::zeroed(shelf.byte_len() as u64).unwrap();
    shelf.fill(&mut snapshot, &shelf.given.place(tiles).unwrap()).unwrap();
    server.commit(snapshot, Publication { version, ..Publication::default() }, Notes::new());
    check_bounds(server);
}

pub(super) fn check_bounds(server: &Server) {
    let (used, budget) = server.store().cache.audit();
    assert!(server.store().snapshots.len() <= SNAPSHOTS && used <= budget);
    assert!(server.session_count() > 0 || used == 0);
}

/// Gives valid stored blocks without the real coder's search, which would take most of the time.
pub(super) fn run_plainly(task: &Task) -> Layer {
    task.run_with([&mut Vec::new(), &mut Vec::new()], code_plainly)
}

fn code_plainly(_: &DType, base: Option<&[u8]>, new: &[u8], stored: &mut Vec<u8>) {
    let crc = |bytes| crc32fast::hash(bytes).to_le_bytes();
    let [raw, unchanged, replaced] =
        [Method::Raw, Method::Unchanged, Method::Replaced].map(|it| [it as u8]);
    stored.extend(match base {
        None => [&raw, new].concat(),
        Some(base) if base == new => [&unchanged[..], &crc(base)].concat(),
        Some(base) => [&replaced[..], &crc(base), &crc(new), &raw, new].concat(),
    });
}
