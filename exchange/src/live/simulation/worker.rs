//! A worker of some ranks, which waits and applies as a `Subscriber` does, and checks what it holds.

use fastrand::Rng;
use tensorwire_blocking_driver::DType;

use super::Seen;
use super::trainers::{History, Stamp, TENSORS, any_layout, cut};
use crate::live::Staged;
use crate::live::client::Client;
use crate::live::plan::Wishes;
use crate::live::stage::{Stage, Tally};
use crate::{Sharded, TileMut};

pub(super) struct Worker {
    pub(super) ranks: Vec<Rank>,
    /// A fusion of "q" and "k", and "embed", to which "head" is tied.
    targets: [Sharded; 2],
    holds: Option<Stamp>,
    /// What a wait has chosen. The world goes on before it is applied.
    chosen: Option<Vec<Staged>>,
    /// It looks for a version with a chance of one in so many.
    busyness: u32,
}

pub(super) struct Rank {
    pub(super) client: Client,
    /// Its links move with a chance of one in so many.
    pub(super) slowness: u32,
    tiles: [Vec<u8>; 2],
}

impl Worker {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let size = rng.usize(1..=3);
        let fused = Sharded::new("qk", DType::BFloat16, any_layout(rng, &[26, 28], size));
        let fused = fused.with_source("q", &[(..18).into()]).with_source("k", &[(18..).into()]);
        let tied = any_layout(rng, &TENSORS[2].2, size);
        let [embed, head] =
            ["embed", "head"].map(|name| Sharded::new(name, DType::UInt8, tied.clone()));
        let (targets, twins) = ([fused, embed], vec![("embed".to_owned(), head)]);
        let rank = |rank| {
            let wishes = Wishes { rank, targets: Some(targets.to_vec()), twins: twins.clone() };
            let tiles = targets.each_ref().map(|target| cut(target, rank, &[0; 26 * 28 * 2]));
            Rank {
                client: Client::new("0".into(), wishes),
                slowness: [1, 1, 2, 5][rng.usize(..4)],
                tiles,
            }
        };
        let ranks = (0..size).map(rank).collect();
        Self { ranks, targets, holds: None, chosen: None, busyness: [1, 4, 20][rng.usize(..3)] }
    }

    pub(super) fn holds(&self) -> Option<Stamp> {
        self.holds
    }

    pub(super) fn is_connected(&self) -> bool {
        self.ranks.iter().all(|rank| rank.client.is_linked())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.ranks.iter().all(|rank| rank.client.has_ended())
    }

    pub(super) fn alter(&mut self, rng: &mut Rng) {
        let rank = rng.usize(..self.ranks.len());
        let tile = &mut self.ranks[rank].tiles[rng.usize(..2)];
        rng.choice(tile).into_iter().for_each(|byte| *byte ^= 0x10);
    }

    pub(super) fn tick(&mut self, rng: &mut Rng, history: &History, seen: &mut Seen) {
        match self.chosen.take() {
            Some(chosen) => self.apply(&chosen, history, seen),
            None if rng.u32(..self.busyness) == 0 => self.choose(seen),
            None => {}
        }
    }

    fn choose(&mut self, seen: &mut Seen) {
        let stages = || self.ranks.iter().map(|rank| rank.client.stage());
        let tallies = stages().map(|stage| stage.map(Stage::tally).unwrap_or_default());
        let all = tallies.reduce(Tally::merge).unwrap();
        let staged =
            |serial| stages().map(|it| Staged::new(it.unwrap(), serial).unwrap()).collect();
        self.chosen = all.choice().map(staged);
        seen.goals +=
            stages().flatten().filter(|it| it.goal.is_some() && it.goal == all.choice()).count();
        self.ranks.iter_mut().for_each(|rank| rank.client.steer(&all));
    }

    fn apply(&mut self, chosen: &[Staged], history: &History, seen: &mut Seen) {
        let mut memories = Vec::from_iter(self.ranks.iter().map(|rank| rank.tiles.clone()));
        let lent = memories.iter_mut().map(|tiles| tiles.each_mut().map(|tile| TileMut::new(tile)));
        let mut lent = Vec::from_iter(lent);
        let checked =
            chosen.iter().zip(&mut lent).map(|(staged, tiles)| staged.check(tiles).unwrap());
        let checked = Vec::from_iter(checked);
        if checked.iter().any(Option::is_none) {
            let fits = Vec::from_iter(checked.into_iter().map(|it| it.is_some()));
            for ((rank, memory), fits) in self.ranks.iter_mut().zip(&memories).zip(fits) {
                assert_eq!(rank.tiles, *memory);
                if !fits {
                    rank.client.distrust();
                }
            }
            return seen.repairs += 1;
        }

        let updates = Vec::from_iter(checked.into_iter().map(|it| it.unwrap().write().unwrap()));
        let stamp = (chosen[0].plan.run, chosen[0].version());
        assert!(self.holds.is_none_or(|held| held.0 != stamp.0 || held.1 < stamp.1));
        let [q, k, embed, _] = &history[&stamp];
        for (number, (rank, memory)) in self.ranks.iter_mut().zip(memories).enumerate() {
            let wholes = [&[&q[..], k].concat(), embed];
            for (index, target) in self.targets.iter().enumerate() {
                assert_eq!(memory[index], cut(target, number, wholes[index]));
                let is_named = updates[number].changed().iter().any(|name| name == target.name());
                assert!(is_named || memory[index] == rank.tiles[index]);
            }
            assert_eq!(updates[number].version(), stamp.1);
            rank.tiles = memory;
            rank.client.note_applied(stamp.0, chosen[number].offer.serial);
        }
        self.holds = Some(stamp);
        seen.applied += 1;
        seen.chains += usize::from(chosen[0].steps.len() > 1);
    }
}
