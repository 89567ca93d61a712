//! Replaces the weights in a Hugging Face folder, so that no moment shows a mix of old and new.
//!
//! Old and new shards have the same names, and no checksums. So the new files are completed in a
//! hidden folder. Then the old index goes, the old shards go, the new shards come, and the new index
//! comes last. Without an index nothing loads, and that lasts for a few renames.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorwire_blocking_driver::{Access, FileOptions, OutputFile, sync_folder};

use super::folder::read_index;
use super::rules::{INDEX_FILE, SINGLE_FILE};
use crate::Result;
use crate::error::error;
use crate::memory::Grow;

const PREFIX: &str = ".tensorwire-export-";

/// New weights on their way into a folder. Dropping this before the commit removes them.
#[derive(Debug)]
pub(crate) struct Stage {
    folder: PathBuf,
    /// Whether the folder was made for this export.
    is_new: bool,
    hidden: PathBuf,
    /// In the order in which they are to appear.
    names: Vec<String>,
    /// Keeps other exports out, where the file system has locks.
    lock: Option<File>,
}

/// The hidden folders of this process. A commit holds the lock, so that a signal cannot cut it short.
fn unfinished() -> MutexGuard<'static, BTreeSet<PathBuf>> {
    static ALL: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    ALL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Removes every unfinished output that has a name, and calls `exit` before another can be made.
///
/// This is for a program that is about to die of a signal. Call it from a thread, not a handler.
pub fn discard_outputs(exit: impl FnOnce()) {
    let folders = unfinished();
    OutputFile::discard_all(|| {
        folders.iter().for_each(|hidden| _ = fs::remove_dir_all(hidden));
        tensorwire_store::abort_uploads();
        exit();
    });
}

impl Stage {
    pub(super) fn begin(folder: &Path) -> Result<Self> {
        let is_new = !folder.exists();
        fs::create_dir_all(folder)?;
        let folder = std::path::absolute(folder)?;
        let lock = File::open(&folder).ok().filter(|handle| handle.lock().is_ok());
        for (name, _) in old_weights(&folder)?.iter().filter(|(_, found)| found.is_file()) {
            OutputFile::probe(folder.join(name), FileOptions::default())?;
        }
        let mut all = unfinished();
        let hidden = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&folder)?.keep();
        all.insert(hidden.clone());
        drop(all);
        let stage = Self { folder, is_new, hidden, names: Vec::new(), lock };
        // After a kill within a commit, what was left may be the only copy.
        if [INDEX_FILE, SINGLE_FILE].iter().any(|name| stage.folder.join(name).exists()) {
            stage.sweep();
        }
        Ok(stage)
    }

    /// Where to write the file that is to be called `name`.
    pub(super) fn add(&mut self, name: &str) -> Result<PathBuf> {
        self.names.grow(name.len())?.push(name.into());
        Ok(self.hidden.join(name))
    }

    pub(crate) fn commit(self) -> Result<()> {
        let old = old_weights(&self.folder)?;
        if let Some((name, like)) = old.iter().rfind(|(_, found)| found.is_file()) {
            let access = Access::of(&self.folder.join(name), like.clone())?;
            for name in &self.names {
                access.give_to(&File::options().write(true).open(self.hidden.join(name))?)?;
            }
        }
        let mut all = unfinished();
        // From here on the new files outlive a failure, since the old ones may be gone.
        all.remove(&self.hidden);
        self.swap(old.iter().map(|(name, _)| name)).map_err(|cause| {
            let hidden = self.hidden.display();
            error!(Io, "{cause}; the new files that are not in place are in {hidden}")
                .with_cause(cause)
        })?;
        _ = fs::remove_dir(&self.hidden);
        drop(all);
        self.sweep();
        Ok(())
    }

    fn swap<'a>(&self, old: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
        let Some((last, shards)) = self.names.split_last() else { return Ok(()) };
        // A lone file takes its forerunner's place in one step.
        for name in old.filter(|name| !shards.is_empty() || **name != *SINGLE_FILE) {
            fs::remove_file(self.folder.join(name))?;
        }
        // Each step reaches the disk before the next, or a crash could reorder them.
        for step in [shards, std::slice::from_ref(last)] {
            sync_folder(&self.folder)?;
            for name in step {
                fs::rename(self.hidden.join(name), self.folder.join(name))?;
            }
        }
        sync_folder(&self.folder)
    }

    /// Removes what killed exports have left. Only the lock shows that they are not running.
    fn sweep(&self) {
        let entries = self.lock.iter().flat_map(|_| fs::read_dir(&self.folder)).flatten().flatten();
        for entry in entries.filter(|entry| entry.path() != self.hidden) {
            if entry.file_name().to_string_lossy().starts_with(PREFIX) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if unfinished().remove(&self.hidden) {
            _ = fs::remove_dir_all(&self.hidden);
            _ = self.is_new.then(|| fs::remove_dir(&self.folder));
        }
        // Closing it is not enough while a child that was forked meanwhile lives.
        _ = self.lock.as_ref().map(File::unlock);
    }
}

/// The files of an earlier export, its index first. A symlink, as in a download cache, stands for
/// itself: what it leads to is never touched.
fn old_weights(folder: &Path) -> Result<Vec<(PathBuf, Metadata)>> {
    let mut listed = BTreeSet::new();
    if let Ok(index) = File::open(folder.join(INDEX_FILE)) {
        // A faulty index is replaced like any other, with the shards that it could name.
        _ = read_index(index, |_, shard| {
            if !listed.contains(shard) && folder.join(shard).is_file() {
                listed.insert(shard.to_owned());
            }
            Ok(())
        });
    }
    let mut old = Vec::new();
    for entry in fs::read_dir(folder)? {
        let (name, found) =
            entry.and_then(|e| Ok((PathBuf::from(e.file_name()), e.metadata()?)))?;
        let is_listed =
            listed.contains(&name) && name.extension().is_some_and(|e| e == "safetensors");
        if is_listed || name.to_str().is_some_and(is_usual_name) {
            if found.is_dir() {
                return Err(error!(Misuse, "a folder has the name of a file of weights")
                    .within(folder.join(name)));
            }
            old.grow(0)?.push((name, found));
        }
    }
    old.sort_unstable_by_key(|(name, _)| *name != *INDEX_FILE);
    Ok(old)
}

pub(super) fn is_usual_name(name: &str) -> bool {
    let numbers = name.strip_prefix("model-").and_then(|rest| rest.strip_suffix(".safetensors"));
    let numbers = numbers.and_then(|numbers| numbers.split_once("-of-"));
    [INDEX_FILE, SINGLE_FILE].contains(&name)
        || numbers.is_some_and(|(n, of)| n.parse::<u64>().is_ok() && of.parse::<u64>().is_ok())
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_has_the_lock_s_descriptor_keeps_no_export_out() {
        let folder = tempfile::tempdir().unwrap();
        let stage = Stage::begin(folder.path()).unwrap();
        let _inherited = stage.lock.as_ref().unwrap().try_clone().unwrap();
        drop(stage);
        File::open(&folder).unwrap().try_lock().unwrap();
    }
}
