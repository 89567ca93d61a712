//! Replaces a checkpoint without a lock.
//!
//! A save makes its claim before any other file, and can commit only while that exists. So once a
//! save's claim is gone, either the manifest names that save, or no manifest ever will again. Every
//! removal rests on this: delete the claim, *then* read the manifest, and spare the save it names.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::ErrorKind::{NotFound, StaleNetworkFileHandle};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tensorwire_blocking_driver::{Error, Owner, Result};
use tensorwire_checkpoint::{MANIFEST, SaveId, SavePlan, Seal, Share};

use crate::folder::store_at;
use crate::options::SaveOptions;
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
    let mut shard = ShardWriter::create(store, id, share.rank(), options)?;
    share.write(|event| shard.write(event))?;
    finish_shard(store, id, shard)
}

/// A save that takes over may remove the file before it has its name.
pub(crate) fn finish_shard(store: &dyn Store, id: SaveId, shard: ShardWriter) -> Result<Seal> {
    shard.finish().map_err(|error| match (error.io_error(), store.head(&claim_name(id))) {
        (Some(cause), Ok(None)) if matches!(cause.kind(), NotFound | StaleNetworkFileHandle) => {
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
    is_committed: bool,
    owner: Owner,
}

impl PendingSave {
    /// Begins a save to `folder`, which is created if need be. Earlier saves to it that have not
    /// committed now never will, and their files are removed.
    pub fn begin(folder: impl AsRef<Path>, options: &SaveOptions) -> Result<Self> {
        Self::begin_in(store_at(folder.as_ref())?, options)
    }

    pub(crate) fn begin_in(store: Arc<dyn Store>, options: &SaveOptions) -> Result<Self> {
        // A forked child has its parent's keys, and may have its time.
        let id = SaveId(RandomState::new().hash_one((SystemTime::now(), std::process::id())));
        let previous = marked_save(&*store, MANIFEST).map_err(|error| match error.io_error() {
            Some(_) => error,
            None => error!(Invalid, "will not replace it: {}", error.message())
                .with_file(store.locate(MANIFEST))
                .with_cause(error),
        })?;
        store.claim(&claim_name(id), MANIFEST, options.sync)?;
        let (options, owner) = (options.clone(), Owner::current());
        let save = Self { store, id, options, previous, is_committed: false, owner };
        // Saves that are killed again and again must not fill the disk.
        save.sweep(|other, _| other != id);
        Ok(save)
    }

    /// What the ranks name their files after.
    pub fn id(&self) -> SaveId {
        self.id
    }

    /// Makes this the folder's checkpoint, given the seal of each rank's file, and removes the
    /// previous one's files. Fails as `Replaced` if a later save has taken over.
    pub fn commit(self, plan: &SavePlan, seals: &[Seal]) -> Result<()> {
        let manifest = plan.manifest(self.id, &self.options.preamble, seals)?;
        self.commit_bytes(&manifest, seals)
    }

    pub(crate) fn commit_bytes(mut self, manifest: &[u8], seals: &[Seal]) -> Result<()> {
        self.owner.check("save")?;
        let (store, claim, sync) = (&*self.store, claim_name(self.id), self.options.sync);
        for (rank, seal) in seals.iter().enumerate() {
            let name = self.id.shard_name(rank);
            if store.head(&name)? != Some(seal.byte_len()) {
                store.head(&claim)?.ok_or_else(|| overtaken(store))?;
                let error = error!(Damaged, "the file is missing; all ranks must share the folder");
                return Err(error.with_file(store.locate(&name)));
            }
        }
        match store.commit(&claim, MANIFEST, manifest, sync) {
            Ok(true) => {}
            // A network file system may do a rename and lose the reply.
            _ if marked_save(store, MANIFEST).is_ok_and(|found| found == Some(self.id)) => {}
            Ok(false) => return Err(overtaken(store)),
            Err(error) => return Err(error),
        }
        self.is_committed = true;
        if sync {
            store.sync()?;
        }
        // Whoever has a claim now began after this save, and goes on.
        self.sweep(|other, has_claim| other != self.id && !has_claim);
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
    fn sweep(&self, chosen: impl Fn(SaveId, bool) -> bool) {
        let (store, mut ended) = (&*self.store, Vec::new());
        for (id, Traces { has_claim, files }) in traces(store) {
            // A name is proof only if it holds an id that is known to be a save's.
            let is_proof = |name: &String| {
                store.head(name).is_ok_and(|len| len == Some(0))
                    || marked_save(store, name).is_ok_and(|marked| marked == Some(id))
            };
            let is_known = has_claim || id == self.id || Some(id) == self.previous;
            if chosen(id, has_claim)
                && (is_known || files.iter().any(is_proof))
                && store.delete(&claim_name(id)).is_ok()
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
        ended.iter().flat_map(|(_, files)| files).for_each(|name| _ = store.delete(name));
    }
}

impl Drop for PendingSave {
    fn drop(&mut self) {
        if !self.is_committed && !self.owner.is_inherited() {
            self.sweep(|id, _| id == self.id);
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

/// What the store holds of each save, going by names.
fn traces(store: &dyn Store) -> BTreeMap<SaveId, Traces> {
    let mut saves = BTreeMap::<_, Traces>::new();
    for name in store.list().unwrap_or_default() {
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
