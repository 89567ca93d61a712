//! Collective calls on small data. All but the all-to-all go up and down one binary tree, so a rank
//! talks to three others at most, and all members get the same outcome.

use std::collections::BTreeSet;

use borsh::{BorshDeserialize, BorshSerialize};

use super::Group;
use crate::error::error;
use crate::protocol::broken;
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
        gathered.map(|all| self.check_gathered(all, bytes)).transpose()
    }

    /// Gives every member each one's `bytes`, in rank order.
    pub fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let own = Ok(vec![(self.rank, bytes.to_vec())]);
        self.check_gathered(self.reduce("all_gather", own, concatenate, in_rank_order)?, bytes)
    }

    /// Gives every member the result of merging all their `bytes`, two at a time and in no
    /// particular order. A rank merges twice at most, whatever the group's size. If `merge` fails
    /// on any member, all get that error, and the job goes on.
    pub fn reduce_bytes(
        &self,
        bytes: Vec<u8>,
        merge: impl FnMut(Vec<u8>, Vec<u8>) -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        self.all_reduce("reduce_bytes", Ok(bytes), merge)
    }

    /// Gives every member the set of all their `items`. Equal ones merge on the way, so the cost
    /// follows the size of the set, and not that of the group.
    pub fn distinct(&self, items: impl IntoIterator<Item = Vec<u8>>) -> Result<BTreeSet<Vec<u8>>> {
        self.all_reduce("distinct", Ok(BTreeSet::from_iter(items)), |mut ours, mut theirs| {
            ours.append(&mut theirs);
            Ok(ours)
        })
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
            let arrived =
                arrived.and_then(|a| (a.len() == leaving.len()).then_some(a).ok_or_else(broken));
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

    /// Callers index `all` by rank, and take this rank's entry for what it gave.
    fn check_gathered(&self, all: Vec<Vec<u8>>, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        if all.len() != self.size() || all[self.rank] != own {
            return Err(self.node.give_up(broken()));
        }
        Ok(all)
    }

    /// As [`all_reduce`](Self::all_reduce), but all get what rank 0 concludes from the result.
    pub(crate) fn reduce<
        T: BorshSerialize + BorshDeserialize,
        U: BorshSerialize + BorshDeserialize,
    >(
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

#[cfg(test)]
mod tests {
    use crate::{ErrorKind, Group, JoinOptions, Result};

    fn tell(group: &Group, call: &str, value: impl borsh::BorshSerialize) -> Result<()> {
        group.call(call)?.tell(1 - group.rank(), Ok(&value))
    }

    #[test]
    fn a_note_that_breaks_the_protocol_fails_the_job() {
        type Step = fn(&Group) -> Result<()>;
        let all_gather: Step = |group| group.all_gather(b"own").map(drop);
        let cases: [(usize, Step, Step); 5] = [
            (0, |group| tell(group, "barrier", 7u8), Group::barrier),
            (0, |group| tell(group, "all_gather", vec![b"own".to_vec(); 3]), all_gather),
            (0, |group| tell(group, "all_gather", vec![b"not".to_vec(); 2]), all_gather),
            (1, |group| tell(group, "gather", 0u32), |group| group.gather(b"").map(drop)),
            (
                1,
                |group| group.agree_in("all_to_all", Ok(())).and(tell(group, "all_to_all", 0u32)),
                |group| group.all_to_all(vec![Vec::new(); 2]).map(drop),
            ),
        ];
        for (faulty, fault, call) in cases {
            let folder = tempfile::tempdir().unwrap();
            let join = |rank| JoinOptions::new(rank, 2).with_folder(folder.path()).join().unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let job = join(faulty);
                    fault(&job).unwrap();
                    assert_eq!(job.receive(1 - faulty, 0).unwrap_err().kind(), ErrorKind::Damaged);
                });
                assert_eq!(call(&join(1 - faulty)).unwrap_err().kind(), ErrorKind::Damaged);
            });
        }
    }
}
