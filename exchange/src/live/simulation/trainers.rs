//! One run of a publisher, whose ranks commit and code when the schedule lets them.

use std::collections::HashMap;
use std::time::Duration;

use fastrand::Rng;
use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Placement};

use crate::live::harness::{self, Sizes};
use crate::live::message::Reply;
use crate::live::server::{Server, Work};
use crate::{Sharded, Tile};

/// "head" is a copy of "embed" in some runs, and a further name of it in others.
pub(super) const TENSORS: [(&str, DType, [u64; 2]); 4] = [
    ("q", DType::BFloat16, [18, 28]),
    ("k", DType::BFloat16, [8, 28]),
    ("embed", DType::UInt8, [5, 3]),
    ("head", DType::UInt8, [5, 3]),
];

/// A run and one of its versions.
pub(super) type Stamp = (u64, u64);
/// Every whole tensor that was ever published.
pub(super) type History = HashMap<Stamp, [Vec<u8>; 4]>;

pub(super) struct Trainers {
    run: u64,
    version: u64,
    tensors: Vec<Sharded>,
    weights: [Vec<u8>; 4],
    pub(super) ranks: Vec<Rank>,
    pub(super) is_closed: bool,
}

pub(super) struct Rank {
    pub(super) server: Server,
    /// It has agreed to a version and to this victim, and is still copying.
    due: Option<Option<u64>>,
    ahead: Option<Work>,
}

impl Trainers {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let (run, ranks, is_tied) = (rng.u64(..), rng.usize(1..=3), rng.bool());
        let declare = |(name, dtype, shape): &(&str, DType, [u64; 2])| {
            Sharded::new(*name, dtype.clone(), any_layout(rng, shape, ranks))
        };
        let tensors = Vec::from_iter(TENSORS[..4 - usize::from(is_tied)].iter().map(declare));
        let aliases = is_tied.then(|| ("head".into(), "embed".into())).into_iter().collect();
        let (block_bytes, budget) =
            ([24, 64, 256, 1024, 1024, 1024][rng.usize(..6)], [0, 3000, 1 << 20][rng.usize(..3)]);
        let servers =
            harness::servers(run, &tensors, aliases, Sizes { ranks, block_bytes, budget });
        let rank = |server| Rank { server, due: None, ahead: None };
        let weights = TENSORS.map(|(_, dtype, [rows, columns])| {
            (0..dtype.byte_len(rows * columns).unwrap()).map(|_| rng.u8(..)).collect()
        });
        let ranks = servers.unwrap().into_iter().map(rank).collect();
        Self { run, version: 0, tensors, weights, ranks, is_closed: false }
    }

    /// The last version, once every rank has it.
    pub(super) fn newest(&self) -> Option<Stamp> {
        self.ranks.iter().all(|rank| rank.due.is_none()).then_some((self.run, self.version))
    }

    pub(super) fn close(&mut self) -> Option<Stamp> {
        self.is_closed = true;
        self.ranks.iter_mut().for_each(|rank| rank.server.close());
        self.newest()
    }

    pub(super) fn tick(&mut self, rng: &mut Rng, history: &mut History, publishes: bool) {
        for (number, rank) in self.ranks.iter_mut().enumerate() {
            if let Some(victim) = rank.due.take_if(|_| rng.bool()) {
                let tile = |(tensor, whole): (&Sharded, &Vec<u8>)| cut(tensor, number, whole);
                let tiles = Vec::from_iter(self.tensors.iter().zip(&self.weights).map(tile));
                let tiles = Vec::from_iter(tiles.iter().map(|tile| Tile::new(tile)));
                harness::publish(&mut rank.server, victim, self.version, &tiles);
            }
            if rng.bool() {
                rank.ahead.take().map(|work| rank.finish(work));
                rank.ahead = rank.server.work_ahead();
            }
        }
        if publishes && self.newest().is_some() {
            for _ in 0..[0, 1, 3, 200][rng.usize(..4)] {
                let tensor = &mut self.weights[rng.usize(..3)];
                let at = rng.usize(..tensor.len());
                tensor[at] = rng.u8(..);
            }
            self.weights[3] = self.weights[2].clone();
            self.version += 1;
            history.insert((self.run, self.version), self.weights.clone());
            let victim = self.ranks[0].server.victim();
            self.ranks.iter_mut().for_each(|rank| rank.due = Some(victim));
        }
    }
}

impl Rank {
    pub(super) fn finish(&mut self, work: Work) -> Option<Reply> {
        let layer = harness::run_plainly(&work.task);
        let reply = self.server.finish(work, layer, Duration::ZERO);
        harness::check_bounds(&self.server);
        reply
    }
}

pub(super) fn any_layout(rng: &mut Rng, shape: &[u64], ranks: usize) -> DistArray {
    let placement =
        [Placement::Shard(0), Placement::Shard(1), Placement::Replicate][rng.usize(..3)];
    DistArray::new(shape, &format!("x={ranks}").parse().unwrap(), &[placement]).unwrap()
}

/// The tile that `rank` has of a `whole` tensor.
pub(super) fn cut(tensor: &Sharded, rank: usize, whole: &[u8]) -> Vec<u8> {
    let (array, width) = (tensor.array(), tensor.dtype().bits() as usize / 8);
    let runs = array.tiles(rank)[0].runs(array.array_shape()).unwrap();
    Vec::from_iter(runs.map(|run| &whole[run.start as usize * width..run.end as usize * width]))
        .concat()
}
