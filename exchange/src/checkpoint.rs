//! Sharded checkpoints: a folder with one stream for each rank, and a manifest that is committed last.
//!
//! | To | Use |
//! |---|---|
//! | save from the ranks of a job | [`save`], [`State`] |
//! | load onto any mesh | [`Checkpoint::open_together`], [`Checkpoint::load`], [`Target`] |
//! | list, read or verify without a job | [`Checkpoint::open`] |
//! | write without a job | [`Writer`] |
//!
//! A save that fails or is killed leaves the folder's previous checkpoint whole. The plans are
//! `tensorwire-checkpoint`'s and the files `tensorwire-store`'s. Here their steps run over a
//! [`Group`], and each ends in an agreement, so that one rank's error is every rank's.

use std::ops::Deref;
use std::path::Path;

use tensorwire_blocking_driver::{Flat, Item, ItemPath, Limits, Tensor};
use tensorwire_checkpoint::{
    Blame, Catalog, Digest, Horizon, LoadPlan, SaveId, SavePlan, Seal, Share,
};
pub use tensorwire_checkpoint::{Fetch, Listed, PER_RANK, Snapshot, State, Supply, Target};
use tensorwire_mesh::{DistArray, Region};
use tensorwire_store::{self as store, PendingSave};
pub use tensorwire_store::{Entry, SaveOptions};

use crate::error::{Error, Result};
use crate::group::{Group, Moves, WINDOW};
use crate::protocol::broken;

const SAVE: &str = "saving a checkpoint";

/// Saves the ranks' `state`, a list of top-level items, in a `folder` that all of them see.
///
/// Replicated data is stored once, after its replicas have been found equal. If any rank fails, all
/// get its error and the folder's previous checkpoint stands. The new one may stand instead only
/// if a rank is lost during the last step, or the folder cannot be synced after it. On success the
/// previous one's files are removed.
pub fn save(
    group: &Group,
    folder: impl AsRef<Path>,
    state: &[State<'_>],
    options: &SaveOptions,
) -> Result<()> {
    save_checked(group, folder, state, options, || Ok(()))
}

/// As [`save`], and each rank runs `check` once its file is written. If that fails on any rank, all
/// get the error and the previous checkpoint stands.
pub fn save_checked(
    group: &Group,
    folder: impl AsRef<Path>,
    state: &[State<'_>],
    options: &SaveOptions,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    while_job_stands(group, || save_to(group, folder.as_ref(), state, options, check))
}

/// Runs `work`, which waits for no stalled server once the job has failed.
pub(crate) fn while_job_stands<T>(group: &Group, work: impl FnOnce() -> T) -> T {
    let node = group.node.clone();
    store::unless_futile(move || node.has_failed(), work)
}

fn save_to(
    group: &Group,
    folder: &Path,
    state: &[State<'_>],
    options: &SaveOptions,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let rank = group.rank();
    let name = |member| group.job_rank(member).unwrap_or(member);
    let own = Catalog::new(state, &[rank]).map_err(Error::from);
    let catalog = group.all_reduce(SAVE, own, |ours, theirs| Ok(ours.merge(theirs, name)?))?;
    let plan =
        group.agree_in(SAVE, SavePlan::new(catalog, group.size(), name).map_err(Error::from))?;
    let share = compare_replicas(group, &plan, state)?;

    let pending = (rank == 0).then(|| PendingSave::begin(folder, options)).transpose();
    let id = pending.as_ref().map(|pending| pending.as_ref().map(PendingSave::id));
    let id = id.map_err(|error| error.clone().into());
    let id: Option<SaveId> = group.all_reduce(SAVE, id, |ours, theirs| Ok(ours.or(theirs)))?;
    let write = || {
        let seal = store::write_shard(folder, id.ok_or_else(broken)?, &share, options)?;
        check().map(|()| vec![(rank, seal)])
    };

    let mut seals = Vec::<(usize, Seal)>::new();
    group.reduce(SAVE, write(), |ours, theirs| Ok([ours, theirs].concat()), |all| seals = all)?;
    seals.sort_unstable_by_key(|&(rank, _)| rank);
    let seals = Vec::from_iter(seals.into_iter().map(|(_, seal)| seal));
    let committed = pending?.map_or(Ok(()), |pending| pending.commit(&plan, &seals));
    group.agree_in(SAVE, committed.map_err(Error::from))
}

/// Gives this rank's share, once all replicas have been found equal.
fn compare_replicas<'a>(
    group: &Group,
    plan: &'a SavePlan,
    state: &'a [State<'_>],
) -> Result<Share<'a>> {
    let merge_all = |own: Result<Digest, _>| {
        group.all_reduce(SAVE, own.map_err(Error::from), |ours, theirs| Ok(ours.merge(theirs)))
    };
    let share = plan.share(group.rank(), state);
    let mut digest = merge_all(share.as_ref().map_err(Clone::clone).and_then(Share::digest))?;
    let share = share?;
    if !digest.agrees() {
        let witnesses = merge_all(share.witness(&digest))?;
        digest = digest.merge(witnesses);
    }
    plan.check(&digest, |member| group.job_rank(member).unwrap_or(member))?;
    Ok(share)
}

/// A sharded checkpoint that is open for reading.
///
/// It has all the methods of [`tensorwire_store::Checkpoint`], with this crate's errors. Only
/// [`open_together`](Self::open_together) and [`load`](Self::load) are collective.
#[derive(Debug)]
pub struct Checkpoint(store::Checkpoint);

impl Checkpoint {
    /// Opens the checkpoint in `folder` collectively: rank 0 reads the manifest, the ranks share the
    /// checks of the files, and all get any one's error.
    pub fn open_together(group: &Group, folder: impl AsRef<Path>) -> Result<Self> {
        const CALL: &str = "opening a checkpoint";
        let fetched = (group.rank() == 0).then(|| store::Checkpoint::fetch_manifest(&folder));
        let fetched = group.agree_in(CALL, fetched.transpose().map_err(Error::from))?;
        let manifest = group.broadcast(0, &fetched.unwrap_or_default())?;
        let opened = store::Checkpoint::open_as(folder, &manifest, (group.rank(), group.size()));
        group.agree_in(CALL, opened.map(Self).map_err(Error::from))
    }

    /// Fills every rank's `targets` collectively. Each block is read by one rank, which passes on
    /// what the others want of it.
    ///
    /// Ranks may ask for different tensors, and for any subset. If one is missing or has another
    /// type or shape, all ranks get an error that names it, and no tile is touched. After any other
    /// error, the tiles hold unspecified bytes.
    pub fn load(&self, group: &Group, targets: &mut [Target<'_>]) -> Result<()> {
        let (call, rank) = (&format!("loading checkpoint {}", self.manifest().id()), group.rank());
        let own = self.wants(rank, targets).map_err(Error::from);
        let wants = group.all_reduce(call, own, |ours, theirs| Ok(ours.merge(theirs)?))?;
        let least = |own: Result<Horizon, _>| {
            group.all_reduce(call, own.map_err(Error::from), |ours, theirs| Ok(ours.min(theirs)))
        };
        let mut plan = LoadPlan::new(self.manifest(), wants, (rank, group.size()), targets);
        let first = plan.as_mut().map_err(|error| error.clone()).and_then(LoadPlan::horizon);
        let (mut horizon, mut plan) = (least(first)?, plan?);
        loop {
            let fill = |reads| while_job_stands(group, || self.fill(reads));
            let read = plan.reads(horizon).and_then(fill);
            let next = least(read.and_then(|()| plan.horizon()))?;
            let moves = plan.moves().map_err(|error| group.node.give_up(error.into()))?;
            let mut moves = Moves { sends: moves.sends, receives: moves.receives };
            group.transfer(call, &mut moves, WINDOW)?;
            if std::mem::replace(&mut horizon, next) == Horizon::END {
                return group.agree_in(call, self.finish(plan).map_err(Error::from));
            }
        }
    }

    /// Whether `folder` has a manifest, sound or not.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        store::Checkpoint::exists(folder)
    }

    /// Opens the checkpoint in `folder`, without a job.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        Ok(Self(store::Checkpoint::open_with(folder, limits)?))
    }

    /// The top-level items, in order.
    pub fn top_level(&self) -> Result<Vec<Entry>> {
        Ok(self.0.top_level()?)
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        Ok(self.0.members(entry)?)
    }

    /// The item with this path. Fails with [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        Ok(self.0.entry(path)?)
    }

    /// The whole item, with all that is below it. A sharded tensor is put together.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        Ok(self.0.read(entry)?)
    }

    /// A solid box of a tensor, row-major. A quantized tensor is refused.
    pub fn read_box(&self, entry: &Entry, region: &Region) -> Result<Tensor> {
        Ok(self.0.read_box(entry, region)?)
    }

    /// Checks every byte of every file, and that the files hold just what the manifest lists.
    pub fn verify(&self) -> Result<()> {
        Ok(self.0.verify()?)
    }
}

impl Deref for Checkpoint {
    type Target = store::Checkpoint;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// Writes a checkpoint without a job: [`tensorwire_store::Writer`], with this crate's errors.
#[derive(Debug)]
pub struct Writer(store::Writer);

impl Writer {
    /// Starts a checkpoint of `rank_count` ranks in `folder`, which is created if need be.
    pub fn create(
        folder: impl AsRef<Path>,
        rank_count: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        Ok(Self(store::Writer::create(folder, rank_count, options)?))
    }

    /// Writes a whole item, the head of a value or composite, or a close.
    pub fn write_flat(&mut self, flat: &Flat) -> Result<()> {
        Ok(self.0.write_flat(flat)?)
    }

    /// Writes a tensor, cut as `array` says.
    pub fn write_sharded(&mut self, item: &Item, array: &DistArray) -> Result<()> {
        Ok(self.0.write_sharded(item, array)?)
    }

    /// Commits the files and then the manifest, and removes the previous checkpoint's files.
    pub fn finish(self) -> Result<()> {
        Ok(self.0.finish()?)
    }
}

impl From<Blame> for Error {
    fn from(blame: Blame) -> Self {
        let (rank, error) = blame.into_parts();
        rank.into_iter().fold(error.into(), Self::at)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/checkpoints.md")]
struct Manual;
