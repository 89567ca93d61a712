//! Coded batches, kept so that subscribers of one layout share the work, and so that one that lags
//! finds a chain of deltas after the snapshots have gone. It never holds more than its budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::blocks::Blocks;
use super::message::Layer;

/// What an entry costs besides its bytes.
const ENTRY_BYTES: usize = 512;

/// A digest of the lanes that a link has asked for.
pub(super) type FeedId = [u8; 32];

/// A delta between two serials, or without `from` a whole one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Hop {
    pub(super) from: Option<u64>,
    pub(super) to: u64,
}

pub(super) enum Entry {
    /// A thread is at it.
    Coding,
    Coded(Layer),
}

pub(super) struct Cache {
    feeds: BTreeMap<FeedId, Feed>,
    budget: usize,
    used: usize,
}

/// What is kept for all the links that have asked for the same lanes.
pub(super) struct Feed {
    pub(super) blocks: Arc<Blocks>,
    hops: BTreeMap<Hop, Batches>,
}

type Batches = BTreeMap<usize, Entry>;

impl Cache {
    pub(super) fn new(budget: usize) -> Self {
        Self { feeds: BTreeMap::new(), budget, used: 0 }
    }

    pub(super) fn open(&mut self, id: FeedId, blocks: Blocks) {
        self.feeds.entry(id).or_insert(Feed { blocks: blocks.into(), hops: BTreeMap::new() });
    }

    pub(super) fn close(&mut self, id: &FeedId) {
        self.retain(id, |_| false);
        self.feeds.remove(id);
    }

    /// # Panics
    /// If it is not open.
    pub(super) fn feed(&self, id: &FeedId) -> &Feed {
        &self.feeds[id]
    }

    pub(super) fn retain(&mut self, id: &FeedId, keep: impl Fn(Hop) -> bool) {
        let Some(feed) = self.feeds.get_mut(id) else { return };
        let dropped = feed.hops.extract_if(.., |&hop, _| !keep(hop));
        self.used -=
            dropped.flat_map(|(_, it)| it.into_values()).map(|it| it.cost()).sum::<usize>();
    }

    /// Tells others to wait for a batch rather than code it too.
    pub(super) fn claim(&mut self, id: &FeedId, hop: Hop, batch: usize) {
        if let Some(feed) = self.feeds.get_mut(id) {
            feed.hops.entry(hop).or_default().insert(batch, Entry::Coding);
        }
    }

    /// Keeps a claimed batch, if dropping what is worth less makes room for it.
    pub(super) fn fill(&mut self, id: &FeedId, hop: Hop, batch: usize, layer: Layer) {
        let entry = Entry::Coded(layer);
        // A whole batch can be made again from one snapshot, and a delta often cannot.
        let worth = |hop: Hop| (hop.from.is_some(), hop.to);
        while self.used + entry.cost() > self.budget {
            let all = self.feeds.iter().flat_map(|(id, it)| it.hops.keys().map(|&hop| (*id, hop)));
            match all.min_by_key(|&(_, hop)| worth(hop)) {
                Some((id, least)) if worth(least) < worth(hop) => {
                    self.retain(&id, |it| it != least)
                }
                _ => break,
            }
        }
        let Some(feed) = self.feeds.get_mut(id) else { return };
        let Some(batches) = feed.hops.get_mut(&hop) else { return };
        if let Some(Entry::Coding) = batches.get(&batch) {
            if self.used + entry.cost() <= self.budget {
                self.used += entry.cost();
                batches.insert(batch, entry);
            } else if batches.remove(&batch).is_some() && batches.is_empty() {
                feed.hops.remove(&hop);
            }
        }
    }

    /// The bytes that are held, counted anew, and the budget.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn audit(&self) -> (usize, usize) {
        let entries = self.feeds.values().flat_map(|it| it.hops.values()).flat_map(Batches::values);
        assert_eq!(entries.map(Entry::cost).sum::<usize>(), self.used);
        (self.used, self.budget)
    }
}

impl Feed {
    pub(super) fn entry(&self, hop: Hop, batch: usize) -> Option<&Entry> {
        self.hops.get(&hop)?.get(&batch)
    }

    /// The deltas that have been begun from `from` to a serial up to `limit`, longest first.
    pub(super) fn hops(&self, from: u64, limit: u64) -> impl Iterator<Item = Hop> {
        let hop = |to| Hop { from: Some(from), to };
        self.hops.range(hop(0)..=hop(limit)).rev().map(|(&hop, _)| hop)
    }
}

impl Entry {
    fn cost(&self) -> usize {
        match self {
            Self::Coding => 0,
            Self::Coded(layer) => ENTRY_BYTES + layer.len(),
        }
    }
}
