//! Collective calls on small data. All but the all-to-all go up and down one binary tree, so a rank
//! talks to three others at most, and all members get the same outcome.

use borsh::{BorshDeserialize, BorshSerialize};

use super::Group;
use crate::error::error;
use crate::{Error, Result};

impl Group {
    /// Returns once every member has called it.
    pub fn barrier(&self) -> Result<()> {
        self.all_reduce("barrier", Ok(()), |(), ()| Ok(()))
    }

    /// Gives each member its own `outcome` if all are `Ok`. Otherwise all get the same error, that
    /// of one member that failed, and the job goes on.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.agree_in("agree", outcome)
    }

    /// Gives every member the `bytes` of `root`. Those of the others are ignored.
    pub fn broadcast(&self, root: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        let own = self.job_rank(root).map(|_| if root == self.rank { bytes } else { &[] }.to_vec());
        let longer = |a: Vec<u8>, b: Vec<u8>| Ok(if a.is_empty() { b } else { a });
        self.all_reduce(&format!("broadcast from {root}"), own, longer)
    }

    /// Gives rank 0 every member's `bytes`, in rank order, and the others `None`.
    pub fn gather(&self, bytes: &[u8]) -> Result<Option<Vec<Vec<u8>>>> {
        let mut gathered = None;
        let keep = |all| gathered = Some(in_rank_order(all));
        self.reduce("gather", Ok(vec![(self.rank, bytes.to_vec())]), concatenate, keep)?;
        Ok(gathered)
    }

    /// Gives every member each one's `bytes`, in rank order.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.reduce("all_gather", Ok(vec![(self.rank, bytes.to_vec())]), concatenate, in_rank_order)
    }

    /// Takes some bytes for each member, and returns those that each had for this one.
    ///
    /// They are relayed over log₂(size) rounds, so this suits small pieces. For large ones, see
    /// [`SparseExchange`](crate::SparseExchange).
    pub fn all_to_all(&self, mut pieces: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (rank, size) = (self.rank, self.size());
        let counted = match pieces.len() {
            count if count == size => Ok(()),
            count => Err(error!(Invalid, "{count} pieces for {size} ranks")),
        };
        self.agree_in("all_to_all", counted)?;
        // Bruck's algorithm: piece `i` has to go `i` ranks on, and does so one bit at a time.
        pieces.rotate_left(rank);
        for hop in (0..size.next_power_of_two().ilog2()).map(|bit| 1 << bit) {
            let call = self.call("all_to_all")?;
            let moving = || (0..size).filter(|distance| distance & hop != 0);
            let leaving: Vec<_> = moving().map(|i| std::mem::take(&mut pieces[i])).collect();
            call.tell((rank + hop) % size, Ok(&leaving))?;
            let arrived = call.hear::<Vec<Vec<u8>>>((rank + size - hop) % size)?;
            let arrived = arrived.map_err(|error| self.node.give_up(error))?;
            moving().zip(arrived).for_each(|(i, piece)| pieces[i] = piece);
        }
        // Piece `i` has now come from `i` ranks back.
        pieces.reverse();
        pieces.rotate_right((rank + 1) % size);
        Ok(pieces)
    }

    /// As [`agree`](Self::agree), and checks that all members are in the call of this `name`.
    pub(crate) fn agree_in<T>(&self, name: &str, outcome: Result<T>) -> Result<T> {
        let own = outcome.as_ref().map(drop).map_err(Error::clone);
        self.all_reduce(name, own, |(), ()| Ok(())).and(outcome)
    }

    /// Merges every member's value, in no particular order, and gives all the result or an error.
    pub(crate) fn all_reduce<T: BorshSerialize + BorshDeserialize>(
        &self,
        name: &str,
        own: Result<T>,
        merge: impl FnMut(T, T) -> Result<T>,
    ) -> Result<T> {
        self.reduce(name, own, merge, |all| all)
    }

    /// Only rank 0 calls `conclude`.
    fn reduce<T: BorshSerialize + BorshDeserialize, U: BorshSerialize + BorshDeserialize>(
        &self,
        name: &str,
        own: Result<T>,
        mut merge: impl FnMut(T, T) -> Result<T>,
        conclude: impl FnOnce(T) -> U,
    ) -> Result<U> {
        let call = self.call(name)?;
        let children = (2 * self.rank + 1..self.size()).take(2);
        let mut merged = own.map_err(|error| error.at(self.node.identity.rank));
        for child in children.clone() {
            let theirs = call.hear(child)?;
            merged = merged.and_then(|ours| merge(ours, theirs?));
        }
        let outcome = match self.rank.checked_sub(1).map(|before| before / 2) {
            Some(parent) => {
                call.tell(parent, merged.as_ref())?;
                call.hear(parent)?
            }
            None => merged.map(conclude),
        };
        for child in children {
            call.tell(child, outcome.as_ref())?;
        }
        outcome
    }
}

fn concatenate<T>(mut ours: Vec<T>, theirs: Vec<T>) -> Result<Vec<T>> {
    ours.extend(theirs);
    Ok(ours)
}

fn in_rank_order(mut entries: Vec<(usize, Vec<u8>)>) -> Vec<Vec<u8>> {
    entries.sort_unstable_by_key(|&(rank, _)| rank);
    entries.into_iter().map(|(_, bytes)| bytes).collect()
}
