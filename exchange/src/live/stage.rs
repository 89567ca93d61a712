//! The versions that a subscriber has fetched and not yet applied, in their coded form, and how the
//! ranks of a worker choose one of them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::coding::{MAX_DELTA_OVERHEAD, Method};

use super::blocks::{MAX_LAYERS, beats_whole};
use super::message::{Layer, Offer, broken};
use super::plan::Plan;
use crate::Result;

/// The most layers that `apply` is made to go through, however small they are.
const MAX_DEPTH: usize = 256;

/// All that has come for one run of a publisher.
#[derive(Clone)]
pub(super) struct Stage {
    pub(super) plan: Arc<Plan>,
    /// The serial that was last written to the targets, or 0.
    applied: u64,
    /// Whether the targets are thought to hold it still.
    is_sound: bool,
    /// Each is whole, or leads on from the one before. The first may lead on from the targets.
    steps: Vec<Arc<Step>>,
    /// Where the ranks of the worker mean to meet. It is kept even if a whole step follows.
    pub(super) goal: Option<u64>,
}

/// What one fetch has brought.
#[derive(Debug)]
pub(super) struct Step {
    pub(super) offer: Arc<Offer>,
    /// By the publisher's rank and by batch.
    pub(super) layers: BTreeMap<usize, Vec<Vec<Layer>>>,
    pub(super) is_whole: bool,
    pub(super) bytes: usize,
    pub(super) time: Duration,
    depth: usize,
    batches_left: usize,
}

/// What some ranks of a worker have staged.
#[derive(Clone, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Tally {
    /// Theirs, if they all follow the same one.
    run: Option<u64>,
    /// The serials that all can apply.
    common: BTreeSet<u64>,
    /// The least and the greatest of their newest serials.
    heads: [u64; 2],
    /// Each has the goal, or has yet to get there.
    can_meet: bool,
}

impl Stage {
    pub(super) fn new(plan: Plan) -> Self {
        Self { plan: plan.into(), applied: 0, is_sound: false, steps: Vec::new(), goal: None }
    }

    /// The newest serial that has come.
    pub(super) fn head(&self) -> u64 {
        self.steps.last().map_or(self.applied, |step| step.offer.serial)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// What the next fetch is to lead on from, unless it had better start anew.
    pub(super) fn base(&self) -> Option<u64> {
        let chain = || self.steps.iter().rev().take_while(|step| !step.is_whole);
        let (bytes, depth) =
            (chain().map(|it| it.bytes).sum(), chain().map(|it| it.depth).sum::<usize>());
        let is_short = depth < MAX_DEPTH && beats_whole(bytes, self.plan.bytes());
        (is_short && (self.is_sound || !self.is_empty())).then(|| self.head())
    }

    pub(super) fn push(&mut self, step: Step) {
        if step.is_whole {
            let goal = self.steps.iter().position(|it| Some(it.offer.serial) == self.goal);
            self.steps.truncate(goal.map_or(0, |at| at + 1));
        }
        self.steps.push(step.into());
    }

    /// The steps that lead to `serial`, and whether the targets are known to hold an earlier one.
    pub(super) fn path(&self, serial: u64) -> (Vec<Arc<Step>>, bool) {
        let steps = &self.steps[..self.steps.partition_point(|step| step.offer.serial <= serial)];
        (steps[steps.iter().rposition(|step| step.is_whole).unwrap_or(0)..].to_vec(), self.is_sound)
    }

    pub(super) fn note_applied(&mut self, serial: u64) {
        self.steps.retain(|step| step.offer.serial > serial);
        (self.applied, self.is_sound, self.goal) = (serial, true, None);
    }

    /// The targets have failed a check, so nothing that leads on from them is of use.
    pub(super) fn distrust(&mut self) {
        self.steps.clear();
        self.is_sound = false;
    }

    pub(super) fn tally(&self) -> Tally {
        let common = BTreeSet::from_iter(self.steps.iter().map(|step| step.offer.serial));
        let can_meet = self.goal.is_some_and(|goal| common.contains(&goal) || self.head() < goal);
        Tally { run: Some(self.plan.run), common, heads: [self.head(); 2], can_meet }
    }

    /// Ranks that each skip versions might never hold the same one, so they settle on a goal.
    pub(super) fn steer(&mut self, all: &Tally) {
        if all.run == Some(self.plan.run) && all.common.is_empty() && !all.can_meet {
            self.goal = Some(all.heads[1]).filter(|&head| head > self.applied);
        }
    }
}

impl Step {
    pub(super) fn new(offer: Arc<Offer>, plan: &Plan) -> Self {
        Self {
            offer,
            layers: BTreeMap::new(),
            is_whole: true,
            bytes: 0,
            time: Duration::ZERO,
            depth: 1,
            batches_left: plan.supplies.values().map(|supply| supply.blocks.batches()).sum(),
        }
    }

    pub(super) fn is_complete(&self) -> bool {
        self.batches_left == 0
    }

    /// Takes the next batch of a `rank`, if it has the blocks of the plan and no undue length.
    pub(super) fn add(&mut self, plan: &Plan, rank: usize, layers: Vec<Layer>) -> Result<()> {
        let batches = self.layers.entry(rank).or_default();
        let blocks = plan.supplies.get(&rank).map(|supply| &supply.blocks);
        let blocks = blocks.filter(|blocks| batches.len() < blocks.batches());
        let blocks = blocks.ok_or_else(|| broken("it sends more batches than there are"))?;
        let (count, bytes) =
            (blocks.batch(batches.len()).len(), layers.iter().map(Layer::len).sum());
        let most =
            2 * blocks.batch_bytes(batches.len()) + count * (Layer::PREFIX + MAX_DELTA_OVERHEAD);
        if !(1..=MAX_LAYERS).contains(&layers.len())
            || !(..=most).contains(&bytes)
            || layers.iter().any(|layer| layer.blocks().count() != count)
        {
            return Err(broken("a batch does not fit its blocks"));
        }
        self.is_whole &= layers[0].blocks().all(is_whole);
        self.depth = self.depth.max(layers.len());
        self.bytes += bytes;
        self.batches_left -= 1;
        batches.push(layers);
        Ok(())
    }
}

/// Whether a stored block needs no base.
pub(super) fn is_whole(stored: &[u8]) -> bool {
    Method::of(stored).is_ok_and(|method| !method.is_delta())
}

impl Tally {
    pub(super) fn merge(self, other: Self) -> Self {
        if self.run != other.run {
            return Self::default();
        }
        Self {
            run: self.run,
            common: &self.common & &other.common,
            heads: [self.heads[0].min(other.heads[0]), self.heads[1].max(other.heads[1])],
            can_meet: self.can_meet && other.can_meet,
        }
    }

    /// The newest serial that all can apply.
    pub(super) fn choice(&self) -> Option<u64> {
        self.common.last().copied()
    }

    /// Whether these ranks are further on than the last of `all`.
    pub(super) fn leads(&self, all: &Self) -> bool {
        all.run.is_some() && self.heads[0] > all.heads[0]
    }
}
