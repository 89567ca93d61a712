//! Decides which replica of a source cell serves each destination tile that needs some of it.
//!
//! The *holders* are the tiles that have the cell, and the *takers* those that need it. Taker `k`
//! starts in *slot* `k`, and slots are dealt to holders in turn, like cards. So a taker finds its
//! holder by one remainder, and a holder finds its takers by stepping, with no list of either.
//!
//! A taker whose rank also holds the cell copies it locally and vacates its slot. Left at that, the
//! vacancies could all fall to one holder: in an all-gather on a 2x2 mesh, one replica would send
//! everything. So a holder that serves itself passes the taker of its first slot on to the slot that
//! it vacated, whose holder may pass it on again. Each holder then serves as many takers as it has
//! slots, itself included.

use crate::array::{TileId, TileSet};

/// A taker that would be passed on this often stays in its own slot, which bounds the cost for one
/// rank. Such chains arise where two meshes overlap but for a few ranks. A slot never has two
/// takers, so no holder sends more than its share either way.
const MAX_PASSES: usize = 16;

pub(super) struct Deal<'a> {
    holders: TileSet<'a>,
    takers: TileSet<'a>,
    /// The holder of slot 0.
    lead: usize,
}

impl<'a> Deal<'a> {
    pub(super) fn new(holders: TileSet<'a>, takers: TileSet<'a>, rotation: usize) -> Self {
        // Start where `rotation` deals like this one would have left off.
        let lead = (rotation as u128 * takers.len() as u128 % holders.len() as u128) as usize;
        Self { holders, takers, lead }
    }

    /// The tile that serves `taker`.
    pub(super) fn holder_for(&self, taker: TileId) -> TileId {
        self.holders.get(self.holders.first_of(taker.rank).unwrap_or_else(|| {
            let number = self.takers.number_of(taker).expect("the tile meets the cell");
            self.holder_of(self.slot_of(number))
        }))
    }

    /// The tiles of other ranks that `holder` serves.
    pub(super) fn takers_for(&self, holder: TileId) -> impl Iterator<Item = TileId> {
        let number = self.holders.number_of(holder).expect("the tile holds the cell");
        let slots = (self.first_slot(number)..self.takers.len()).step_by(self.holders.len());
        slots.filter_map(|slot| self.taker_in(slot)).map(|taker| self.takers.get(taker))
    }

    fn holder_of(&self, slot: usize) -> usize {
        ((slot as u128 + self.lead as u128) % self.holders.len() as u128) as usize
    }

    fn first_slot(&self, holder: usize) -> usize {
        holder.checked_sub(self.lead).unwrap_or_else(|| self.holders.len() - self.lead + holder)
    }

    /// With at most one slot each, the holders are as even as they can be.
    fn passes(&self) -> bool {
        self.takers.len() > self.holders.len()
    }

    /// Where the holder of `slot` passes its taker on to, if it does.
    fn passed_to(&self, slot: usize) -> Option<usize> {
        if !self.passes() || slot >= self.holders.len() {
            return None;
        }
        let holder = self.holder_of(slot);
        let rank = self.holders.get(holder).rank;
        // A rank that holds the cell in two tiles still has only one vacancy to offer.
        self.takers.first_of(rank).filter(|_| self.holders.first_of(rank) == Some(holder))
    }

    /// The slot in which a taker that must be sent the cell ends up.
    fn slot_of(&self, taker: usize) -> usize {
        let mut slot = taker;
        for _ in 0..MAX_PASSES {
            match self.passed_to(slot) {
                Some(next) => slot = next,
                None => return slot,
            }
        }
        taker
    }

    /// The inverse of `slot_of`: retraces the passes that lead to `slot`.
    fn taker_in(&self, slot: usize) -> Option<usize> {
        let mut taker = slot;
        for _ in 0..MAX_PASSES {
            let Some(holder) = self.holders.first_of(self.takers.get(taker).rank) else {
                return (self.slot_of(taker) == slot).then_some(taker);
            };
            if !self.passes() || (taker == slot && self.passed_to(slot).is_some()) {
                return None;
            }
            taker = self.first_slot(holder);
        }
        None
    }
}
