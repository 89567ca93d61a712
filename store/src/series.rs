//! The checkpoints of one run: a folder for each step, below one root.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tensorwire_blocking_driver::Result;
use tensorwire_checkpoint::MANIFEST;

use crate::commit::clear;
use crate::options::SaveOptions;
use crate::place::{Place, store_at};
use crate::remote::StorageOptions;
use crate::store::Store;

/// Checkpoints named `step-N`. Nothing else under their root is ever read or touched.
#[derive(Clone, Debug)]
pub struct Series {
    root: PathBuf,
    storage: StorageOptions,
}

impl Series {
    /// The series under `root`, which need not exist yet. A URL keeps this thread's storage options.
    pub fn new(root: impl AsRef<Path>) -> Result<Self> {
        let root = match Place::of(&root)? {
            Place::Local(path) => std::path::absolute(path)?,
            Place::Remote(_) => root.as_ref().into(),
        };
        Ok(Self { root, storage: StorageOptions::current() })
    }

    /// The root as messages may show it.
    pub fn shown(&self) -> PathBuf {
        Place::shown(&self.root)
    }

    /// Runs `calls` with the storage options that this was made with.
    pub fn with_storage<T>(&self, calls: impl FnOnce() -> T) -> T {
        self.storage.clone().apply(calls)
    }

    /// Where the checkpoint of `step` is, or will be.
    pub fn folder(&self, step: u64) -> PathBuf {
        self.root.join(name(step))
    }

    /// The steps that are committed, in rising order. A failure to find out is an error, since a
    /// run that took it for "none" would start again from nothing.
    pub fn steps(&self) -> Result<Vec<u64>> {
        self.committed()?.collect()
    }

    /// The last of the [`steps`](Self::steps), found without a look at those below it.
    pub fn latest(&self) -> Result<Option<u64>> {
        self.committed()?.next_back().transpose()
    }

    /// Removes the steps below `newest`, which must be committed, but for the `others` highest that
    /// are, or all if that is `usize::MAX`. Unfinished ones go too. What cannot be removed stays.
    pub fn prune(&self, newest: u64, mut others: usize, options: &SaveOptions) {
        let mut older = self.begun().unwrap_or_default();
        // What a link leads to is another run's.
        older.retain(|&step| step < newest && !self.folder(step).is_symlink());
        let keeps_all = others == usize::MAX;
        for step in older.into_iter().rev() {
            match self.is_committed(step) {
                // Its own save has removed the unfinished ones below it.
                Ok(true) if keeps_all => break,
                Ok(true) if others > 0 => others -= 1,
                Ok(_) => _ = self.store(&self.folder(step)).and_then(|store| clear(store, options)),
                Err(_) => {}
            }
        }
    }

    fn committed(&self) -> Result<impl DoubleEndedIterator<Item = Result<u64>>> {
        let committed = |step| self.is_committed(step).map(|is| is.then_some(step)).transpose();
        Ok(self.begun()?.into_iter().filter_map(committed))
    }

    fn store(&self, place: &Path) -> Result<Arc<dyn Store>> {
        self.with_storage(|| store_at(place))
    }

    fn begun(&self) -> Result<Vec<u64>> {
        let step = |found: &String| {
            found.strip_prefix("step-")?.parse().ok().filter(|&step| name(step) == *found)
        };
        let mut steps = Vec::from_iter(self.store(&self.root)?.folders()?.iter().filter_map(step));
        steps.sort_unstable();
        Ok(steps)
    }

    fn is_committed(&self, step: u64) -> Result<bool> {
        Ok(self.store(&self.folder(step))?.head(MANIFEST)?.is_some())
    }
}

fn name(step: u64) -> String {
    format!("step-{step}")
}
