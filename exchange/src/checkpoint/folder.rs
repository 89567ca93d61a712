//! The files of a checkpoint's folder: what they are called, how ours are told from others, and when
//! they are removed.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{self as driver, Flat, Head, Item, Key, Outline, Reader, Value};

use crate::error::error;
use crate::{Error, ErrorKind, Result};

pub(super) const MANIFEST: &str = "manifest.twr";
const MARK: &str = "tensorwire.checkpoint";
const VERSION: u64 = 1;

/// Tells one save's files from any other's. It is random, so that not even a straggler of a killed
/// job can write under a name that a later save uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) struct SaveId(pub(super) u64);

impl SaveId {
    /// The first item of each of the save's files.
    pub(super) fn mark(self) -> Item {
        Item::keyed(MARK, Value::from(VERSION)).with_attribute("save", self.0)
    }

    /// The save that a stream's first head is the mark of.
    pub(super) fn of(first: Option<Flat>) -> Result<Self> {
        let unmarked = || error!(Damaged, "the stream is not part of a sharded checkpoint");
        let head: Head = match first {
            Some(Flat::Head(head)) if head.key().and_then(Key::as_str) == Some(MARK) => head,
            _ => return Err(unmarked()),
        };
        let Outline::Value(version) = head.body() else { return Err(unmarked()) };
        match version.as_int::<u64>().ok_or_else(unmarked)? {
            VERSION => {
                let id = head.attributes().get("save").and_then(Value::as_int);
                id.map(Self).ok_or_else(unmarked)
            }
            other => Err(error!(
                Unsupported,
                "the checkpoint has version {other}, and this build reads version {VERSION}"
            )),
        }
    }

    pub(super) fn of_file(path: &Path) -> Result<Self> {
        regular_len(path)?;
        Self::of(Reader::open(path).and_then(|mut reader| reader.read_head()).map_err(stored)?)
    }

    pub(super) fn shard_name(self, rank: usize) -> String {
        format!("shard-{rank:05}-{:016x}.twr", self.0)
    }

    fn of_shard_name(name: &str) -> Option<Self> {
        let (rank, id) = name.strip_prefix("shard-")?.strip_suffix(".twr")?.split_once('-')?;
        let id = Self(u64::from_str_radix(id, 16).ok()?);
        (id.shard_name(rank.parse().ok()?) == name).then_some(id)
    }
}

/// A file's length. Anything else is refused unopened, since opening a FIFO would block.
pub(super) fn regular_len(path: &Path) -> Result<u64> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => Ok(found.len()),
        Ok(_) => Err(error!(Damaged, "not a regular file")),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(error!(Damaged, "the file is missing"))
        }
        Err(error) => Err(error.into()),
    }
}

/// In stored bytes, a broken rule is damage and no fault of the caller's.
pub(super) fn stored(error: driver::Error) -> Error {
    match error.kind() {
        driver::ErrorKind::Invalid => Error::new(ErrorKind::Damaged, error.to_string()),
        _ => error.into(),
    }
}

/// Puts a file's name before an error.
pub(super) fn in_file<E: Into<Error>>(name: &str) -> impl Fn(E) -> Error {
    move |error| {
        let error = error.into();
        Error::new(error.kind(), format!("{name}: {error}"))
    }
}

/// A folder that one save has to itself. Dropping it removes our files that the manifest does not
/// name: the previous save's after a commit, and this one's without.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) folder: PathBuf,
    pub(super) id: SaveId,
    previous: Option<SaveId>,
    /// Whether the manifest has been replaced, or `None` if a commit failed and either may last.
    committed: Option<bool>,
    lock: Option<File>,
}

impl Claim {
    pub(super) fn new(folder: &Path, sync: bool) -> Result<Self> {
        create(folder, sync).map_err(|cause| error!(Io, "cannot create {folder:?}: {cause}"))?;
        // Where folders cannot be locked, keeping saves apart is left to the caller.
        let lock = File::open(folder).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            return Err(error!(Io, "another save to {folder:?} is under way"));
        }
        let manifest = folder.join(MANIFEST);
        let previous = match fs::symlink_metadata(&manifest) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            // Its target belongs with the files of another folder.
            Ok(found) if found.is_symlink() => Err(error!(Invalid, "it is a symbolic link")),
            _ => SaveId::of_file(&manifest).map(Some),
        };
        let previous =
            previous.map_err(|cause| error!(Invalid, "will not replace {manifest:?}: {cause}"))?;
        // The last save may have died before it synced its rename. Until that lasts, a crash can
        // bring back the manifest whose files are about to be swept.
        if sync && previous.is_some() {
            sync_folder(folder).map_err(|cause| error!(Io, "cannot sync {folder:?}: {cause}"))?;
        }
        let id = SaveId(RandomState::new().hash_one(SystemTime::now()));
        let claim = Self { folder: folder.into(), id, previous, committed: Some(false), lock };
        // Saves that are killed again and again must not fill the disk.
        claim.sweep(previous);
        Ok(claim)
    }

    /// Has `commit` replace the manifest.
    pub(super) fn commit(mut self, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        self.committed = None;
        commit().inspect(|()| self.committed = Some(true))
    }

    /// What cannot be removed harms nobody, and is tried again by the next save.
    fn sweep(&self, keep: Option<SaveId>) {
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let is_regular = file.file_type().is_ok_and(|kind| kind.is_file());
            if is_regular && self.owner(&file).is_some_and(|id| Some(id) != keep) {
                _ = fs::remove_file(file.path());
            }
        }
    }

    /// The save that wrote `file`. A name is proof only if it holds an id that we know.
    fn owner(&self, file: &fs::DirEntry) -> Option<SaveId> {
        let name = file.file_name().into_string().ok()?;
        let marked = || SaveId::of_file(&file.path()).ok();
        match SaveId::of_shard_name(&name) {
            Some(id) if Some(id) == self.previous => Some(id),
            Some(id) => marked().filter(|&marked| marked == id),
            None if name.starts_with(".tensorwire-") && name.ends_with(".tmp") => marked(),
            None => None,
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(committed) = self.committed {
            self.sweep(if committed { Some(self.id) } else { self.previous });
        }
        // Closing is not enough: a process that was forked meanwhile shares the lock.
        self.lock.as_ref().map(File::unlock);
    }
}

/// A new folder outlasts a crash of the machine only once its parent has been synced.
fn create(folder: &Path, sync: bool) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(&folder)?;
    folder.ancestors().skip(1).take(if sync { missing } else { 0 }).try_for_each(sync_folder)
}

/// Windows cannot open a folder, and some network file systems answer `EINVAL`.
fn sync_folder(folder: &Path) -> io::Result<()> {
    if cfg!(not(unix)) {
        return Ok(());
    }
    match File::open(folder)?.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::Claim;

    #[test]
    #[cfg(target_os = "linux")]
    fn a_folder_that_cannot_be_synced_is_no_error() {
        let folder = std::path::Path::new("/proc");
        assert!(std::fs::File::open(folder).unwrap().sync_all().is_err());
        super::sync_folder(folder).unwrap();
    }

    #[test]
    fn a_forked_process_does_not_keep_the_folder_locked() {
        let folder = tempfile::tempdir().unwrap();
        let claim = Claim::new(folder.path(), false).unwrap();
        let _inherited = claim.lock.as_ref().unwrap().try_clone().unwrap();
        assert!(Claim::new(folder.path(), false).is_err());
        drop(claim);
        Claim::new(folder.path(), false).unwrap();
    }
}
