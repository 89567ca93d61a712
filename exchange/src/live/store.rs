//! What a publisher's rank can make a batch from: its snapshots, and what it has coded before.

use std::sync::Arc;

use tensorwire_blocking_driver::coding::Coder;
use tensorwire_blocking_driver::{Buffer, DType};

use super::blocks::{Block, Blocks, MAX_LAYERS, beats_whole};
use super::cache::{Cache, Entry, FeedId, Hop};
use super::message::{Fetch, Layer};
use super::snapshot::{Shelf, Snapshot};

pub(super) struct Store {
    pub(super) shelf: Arc<Shelf>,
    /// Oldest first.
    pub(super) snapshots: Vec<Snapshot>,
    pub(super) cache: Cache,
}

/// The best way to one batch of a fetch.
pub(super) enum Route {
    Ready(Vec<Layer>),
    /// These layers, and then one that has yet to be coded.
    Code(Vec<Layer>, Task),
    /// Another thread is coding a layer of it.
    Wait,
    Gone,
}

/// A layer to be coded, with all that it takes. The snapshots are not reused while it lives.
pub(super) struct Task {
    feed: FeedId,
    pub(super) hop: Hop,
    batch: usize,
    shelf: Arc<Shelf>,
    blocks: Arc<Blocks>,
    base: Option<Arc<Buffer>>,
    new: Arc<Buffer>,
}

/// One thread's memory for coding.
#[derive(Default)]
pub(super) struct Scratch {
    pub(super) coder: Coder,
    pub(super) base: Vec<u8>,
    pub(super) new: Vec<u8>,
}

/// How far the chain of deltas for one link has been coded.
#[derive(Clone, Copy)]
pub(super) struct Ahead {
    from: u64,
    /// The end of the hop that is under way, and its next batch.
    under_way: Option<(u64, usize)>,
}

impl Store {
    pub(super) fn newest(&self) -> u64 {
        self.snapshots.last().map_or(0, |snapshot| snapshot.offer.serial)
    }

    pub(super) fn snapshot(&self, serial: u64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.offer.serial == serial)
    }

    /// Prefers a chain of deltas that exists, then a new delta, and then the whole batch.
    pub(super) fn route(&mut self, id: &FeedId, fetch: Fetch, batch: usize) -> Route {
        let (feed, to) = (self.cache.feed(id), fetch.target);
        let (mut at, mut layers) = (fetch.base, Vec::new());
        while let Some(from) = at.filter(|&from| from < to) {
            match feed.hops(from, to).find_map(|hop| Some((hop.to, feed.entry(hop, batch)?))) {
                Some((_, Entry::Coding)) => return Route::Wait,
                Some((end, Entry::Coded(layer))) => {
                    layers.push(layer.clone());
                    at = Some(end);
                }
                None => break,
            }
        }
        let (coded, logical) =
            (layers.iter().map(Layer::len).sum(), feed.blocks.batch_bytes(batch));
        let is_short = layers.len() < MAX_LAYERS && beats_whole(coded, logical);
        if at == Some(to) && (is_short || layers.len() == 1) {
            return Route::Ready(layers);
        }
        let chained = at.filter(|_| is_short).map(|at| (layers, at));
        for (layers, from) in chained.into_iter().chain(fetch.base.map(|base| (Vec::new(), base))) {
            if let Some(task) = self.task(id, Hop { from: Some(from), to }, batch) {
                return Route::Code(layers, task);
            }
        }
        let whole = Hop { from: None, to };
        match self.cache.feed(id).entry(whole, batch) {
            Some(Entry::Coding) => Route::Wait,
            Some(Entry::Coded(layer)) => Route::Ready(vec![layer.clone()]),
            None => {
                self.task(id, whole, batch).map_or(Route::Gone, |it| Route::Code(Vec::new(), it))
            }
        }
    }

    /// The next delta that a link will want: to `target`, and from there on to the newest serial.
    /// Each is tried once, so a full cache costs no work that is done over and over.
    pub(super) fn task_ahead(
        &mut self,
        id: &FeedId,
        ahead: &mut Ahead,
        target: u64,
    ) -> Option<Task> {
        loop {
            let (feed, from) = (self.cache.feed(id), ahead.from);
            let limit = if from < target { target } else { self.newest() };
            if from >= limit || limit > self.newest() {
                return None;
            }
            let begun = feed.hops(from, limit).next().map_or(limit, |hop| hop.to);
            let (to, first) = ahead.under_way.unwrap_or((begun, 0));
            let hop = Hop { from: Some(from), to };
            let missing = (first..feed.blocks.batches()).find(|&it| feed.entry(hop, it).is_none());
            if let Some(task) = missing.and_then(|batch| self.task(id, hop, batch)) {
                ahead.under_way = Some((to, task.batch + 1));
                return Some(task);
            }
            *ahead = Ahead::from(to);
        }
    }

    pub(super) fn finish(&mut self, task: Task, layer: Layer) {
        self.cache.fill(&task.feed, task.hop, task.batch, layer);
    }

    /// Claims a layer, if its snapshots are here.
    fn task(&mut self, id: &FeedId, hop: Hop, batch: usize) -> Option<Task> {
        let bytes = |serial| Some(self.snapshot(serial)?.bytes.clone());
        let (new, base) = match hop.from {
            Some(from) => (bytes(hop.to)?, Some(bytes(from)?)),
            None => (bytes(hop.to)?, None),
        };
        let (shelf, blocks) = (self.shelf.clone(), self.cache.feed(id).blocks.clone());
        self.cache.claim(id, hop, batch);
        Some(Task { feed: *id, hop, batch, shelf, blocks, base, new })
    }
}

impl From<u64> for Ahead {
    fn from(from: u64) -> Self {
        Self { from, under_way: None }
    }
}

impl Task {
    pub(super) fn run(&self, scratch: &mut Scratch) -> Layer {
        let Scratch { coder, base, new } = scratch;
        self.run_with([base, new], |dtype, base, new, stored| match base {
            Some(base) => coder.delta(dtype, base, new, stored),
            None => coder.compress(dtype, new, stored),
        })
    }

    /// `code` is given each block's type, its base if it has one, its new bytes, and the output.
    pub(super) fn run_with(
        &self,
        [base, new]: [&mut Vec<u8>; 2],
        mut code: impl FnMut(&DType, Option<&[u8]>, &[u8], &mut Vec<u8>),
    ) -> Layer {
        Layer::new(self.blocks.batch(self.batch), |block, stored| {
            let base = self.base.as_ref().map(|old| self.read(&block, old, base));
            code(block.dtype(), base, self.read(&block, &self.new, new), stored);
        })
    }

    fn read<'a>(&self, block: &Block<'_>, snapshot: &'a [u8], room: &'a mut Vec<u8>) -> &'a [u8] {
        block.read(|spot| self.shelf.piece(snapshot, spot), room)
    }
}
