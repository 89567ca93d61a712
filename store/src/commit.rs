//! Replaces a checkpoint without a lock.
//!
//! A save makes its claim before any other file, and can commit only while that exists. So once a
//! save's claim is gone, either the manifest names that save, or no manifest ever will again. Every
//! removal rests on this: delete the claim, *then* read the manifest, and spare the save it names.
//!
//! In a bucket, a save can commit only over the manifest that it began with. So one commit ends all
//! saves that had begun, and their files are those that were listed before it.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind::{NotFound, StaleNetworkFileHandle};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tensorwire_blocking_driver::{Error, ErrorKind, Owner, Result};
use tensorwire_checkpoint::{MANIFEST, SaveId, SavePlan, Seal, Share};

use crate::options::SaveOptions;
use crate::place::store_at;
use crate::shard::{ShardWriter, marked_save};
use crate::store::{Store, error};

const HIDDEN: &str = ".tensorwire-";
const CLAIM: &str = ".pending";

/// Writes one rank's file for the save `id`, and gives what the manifest is to record of it.
pub fn write_shard(
    folder: impl AsRef<Path>,
    id: SaveId,
    share: &Share<'_>,
    options: &SaveOptions,
) -> Result<Seal> {
    let store = &*store_at(folder.as_ref())?;
    let shard = ShardWriter::create(store, id, share.rank(), options);
    let mut shard = shard.map_err(|cause| match cause.io_error().map(std::io::Error::kind) {
        Some(NotFound) if !store.is_remote() => {
            let error = error!(Io, "the folder is missing; all ranks must share the folder");
            error.with_file(store.locate("")).with_cause(cause)
        }
        _ => cause,
    })?;
    share.write(|event| shard.write(event))?;
    finish_shard(store, id, shard)
}

/// A save that takes over may remove the file before it has its name.
pub(crate) fn finish_shard(store: &dyn Store, id: SaveId, shard: ShardWriter) -> Result<Seal> {
    let is_unclaimed = || !store.is_remote() && matches!(store.head(&claim_name(id)), Ok(None));
    shard.finish().map_err(|error| match error.io_error().map(std::io::Error::kind) {
        Some(NotFound | StaleNetworkFileHandle) if is_unclaimed() => {
            overtaken(store).with_cause(error)
        }
        _ => error,
    })
}

fn overtaken(store: &dyn Store) -> Error {
    let error = error!(Replaced, "another save has taken over, so this one was given up");
    error.with_file(store.locate(""))
}

/// A save that has begun. The folder's previous checkpoint stands until it is committed.
///
/// Dropping it removes its own files and no others. In a forked child it does nothing.
#[derive(Debug)]
pub struct PendingSave {
    store: Arc<dyn Store>,
    id: SaveId,
    options: SaveOptions,
    previous: Option<SaveId>,
    /// Whether it has committed, or a request to may still arrive.
    may_stand: bool,
    owner: Owner,
}

impl PendingSave {
    /// Begins a save to `folder`, which is created if need be. In a local folder, earlier saves that
    /// have not committed now never will. In a bucket, the first to commit wins.
    pub fn begin(folder: impl AsRef<Path>, options: &SaveOptions) -> Result<Self> {
        Self::begin_in(store_at(folder.as_ref())?, options)
    }

    pub(crate) fn begin_in(store: Arc<dyn Store>, options: &SaveOptions) -> Result<Self> {
        // A forked child has its parent's keys, and may have its time.
        let id = SaveId(RandomState::new().hash_one((SystemTime::now(), std::process::id())));
        let previous = marked_save(&*store, MANIFEST).map_err(|error| match error.kind() {
            // These say nothing of what is there.
            ErrorKind::Io | ErrorKind::Misuse | ErrorKind::Replaced | ErrorKind::TimedOut => error,
            _ => error!(Invalid, "will not replace it: {}", error.message())
                .with_file(store.locate(MANIFEST))
                .with_cause(error),
        })?;
        store.claim(&claim_name(id), MANIFEST, options.sync)?;
        let (options, owner) = (options.clone(), Owner::current());
        let save = Self { store, id, options, previous, may_stand: false, owner };
        if !save.store.is_remote() {
            // Saves that are killed again and again must not fill the disk.
            save.sweep(save.store.list(), |other, _| other != id);
        }
        Ok(save)
    }

    /// What the ranks name their files after.
    pub fn id(&self) -> SaveId {
        self.id
    }

    /// Makes this the folder's checkpoint, given the seal of each rank's file, and removes the
    /// previous one's files. Fails as `Replaced` if another save has taken over.
    pub fn commit(self, plan: &SavePlan, seals: &[Seal]) -> Result<()> {
        let manifest = plan.manifest(self.id, &self.options.preamble, seals)?;
        self.commit_bytes(&manifest, seals)
    }

    pub(crate) fn commit_bytes(mut self, manifest: &[u8], seals: &[Seal]) -> Result<()> {
        self.owner.check("save")?;
        let (store, claim, sync) = (&*self.store, claim_name(self.id), self.options.sync);
        let before = store.is_remote().then(|| store.list()).transpose()?;
        self.check_files(seals, before.as_deref())?;
        match store.commit(&claim, MANIFEST, manifest, sync) {
            Ok(true) => {}
            // A server may do it and lose the reply.
            _ if marked_save(store, MANIFEST).is_ok_and(|found| found == Some(self.id)) => {}
            Ok(false) => return Err(overtaken(store)),
            Err(error) => {
                self.may_stand = store.is_remote();
                return Err(error);
            }
        }
        self.may_stand = true;
        if sync {
            store.sync()?;
        }
        // Whoever has a claim now began after this save, and goes on.
        let names = before.map_or_else(|| store.list(), Ok);
        self.sweep(names, |other, has_claim| other != self.id && !has_claim);
        Ok(())
    }

    /// Finds each rank's file in the `listing`, or else in the store.
    fn check_files(&self, seals: &[Seal], listing: Option<&[String]>) -> Result<()> {
        let (store, listing) = (&*self.store, listing.map(HashSet::<_>::from_iter));
        for (rank, seal) in seals.iter().enumerate() {
            let name = self.id.shard_name(rank);
            let is_there = match &listing {
                Some(listing) => listing.contains(&name),
                None => store.head(&name)? == Some(seal.byte_len()),
            };
            if is_there {
                continue;
            }
            let is_overtaken = match listing {
                Some(_) => marked_save(store, MANIFEST)? != self.previous,
                None => store.head(&claim_name(self.id))?.is_none(),
            };
            let error = error!(Damaged, "the file is missing; all ranks must share the folder");
            return Err(if is_overtaken {
                overtaken(store)
            } else {
                error.with_file(store.locate(&name))
            });
        }
        Ok(())
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub(crate) fn options(&self) -> &SaveOptions {
        &self.options
    }

    pub(crate) fn check_owner(&self) -> Result<()> {
        self.owner.check("writer")
    }

    /// Ends the saves that are `chosen`, given whether each has a claim, and removes their files.
    /// What cannot be removed harms nobody, and is tried again by the next save.
    fn sweep(&self, names: Result<Vec<String>>, chosen: impl Fn(SaveId, bool) -> bool) {
        let (store, mut ended) = (&*self.store, Vec::new());
        for (id, Traces { has_claim, files }) in traces(store, names.unwrap_or_default()) {
            // A name is proof only if it holds an id that is known to be a save's.
            let is_proof = |name: &String| match marked_save(store, name) {
                Ok(marked) => marked == Some(id),
                Err(error) => error.kind() == ErrorKind::Empty,
            };
            let is_known = has_claim || id == self.id || Some(id) == self.previous;
            if chosen(id, has_claim)
                && (is_known || files.iter().any(is_proof))
                && (store.is_remote() || store.delete(&[claim_name(id)]).is_ok())
            {
                ended.push((id, files));
            }
        }
        if ended.is_empty() {
            return;
        }
        let Ok(standing) = marked_save(store, MANIFEST) else { return };
        ended.retain(|(id, files)| Some(*id) != standing && !files.is_empty());
        // Until the last commit is on the disk, a crash can bring back the manifest before it.
        if ended.is_empty() || (self.options.sync && store.sync().is_err()) {
            return;
        }
        _ = store.delete(&Vec::from_iter(ended.into_iter().flat_map(|(_, files)| files)));
    }
}

impl Drop for PendingSave {
    fn drop(&mut self) {
        if !self.may_stand && !self.owner.is_inherited() {
            self.sweep(self.store.list(), |id, _| id == self.id);
        }
    }
}

fn claim_name(id: SaveId) -> String {
    format!("{HIDDEN}{id}{CLAIM}")
}

#[derive(Default)]
struct Traces {
    has_claim: bool,
    files: Vec<String>,
}

/// What the objects with these `names` are of each save.
fn traces(store: &dyn Store, names: Vec<String>) -> BTreeMap<SaveId, Traces> {
    let mut saves = BTreeMap::<_, Traces>::new();
    for name in names {
        let hidden = name.strip_prefix(HIDDEN);
        let claimed =
            hidden.and_then(|rest| u64::from_str_radix(rest.strip_suffix(CLAIM)?, 16).ok());
        if let Some(id) = claimed.map(SaveId).filter(|&id| claim_name(id) == name) {
            saves.entry(id).or_default().has_claim = true;
            continue;
        }
        // A shard file that was still being written says what it is only by its mark.
        let unfinished = hidden.filter(|rest| rest.ends_with(".tmp"));
        let marked = || unfinished.and_then(|_| marked_save(store, &name).ok()?);
        if let Some(id) = SaveId::of_shard_name(&name).or_else(marked) {
            saves.entry(id).or_default().files.push(name);
        }
    }
    saves
}

/// Removes the checkpoint in `store`, and what unfinished saves have left there. It takes the right
/// to, as a save does, and the manifest goes first, so that no part of a checkpoint ever stands.
pub(crate) fn clear(store: Arc<dyn Store>, options: &SaveOptions) -> Result<()> {
    let save = PendingSave::begin_in(store.clone(), options)?;
    store.delete(&[MANIFEST.into()])?;
    save.sweep(store.list(), |other, _| other != save.id);
    drop(save);
    store.tidy();
    Ok(())
}
