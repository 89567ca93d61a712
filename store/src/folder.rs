//! A local or mounted folder as a store. It needs renaming, and neither locks nor permissions.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tensorwire_blocking_driver::{
    self as driver, Access, Error, FileOptions, InputFile, Pace, ReadAt, Result, WriteOptions,
    close, sync_folder,
};

use crate::options::SaveOptions;
use crate::store::{Store, Stream, Upload, error};

/// Files beyond this many take turns on one descriptor, to stay within the least usual limit.
const KEPT_OPEN: usize = 64;

#[derive(Debug)]
pub(crate) struct Folder {
    root: PathBuf,
    opened: AtomicUsize,
    last: Arc<Slot>,
}

/// The file that was read last of those that are not kept open, with its number.
type Slot = Mutex<Option<(usize, Arc<InputFile>)>>;

fn about(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::from(error).with_file(path)
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Store for Folder {
    fn is_remote(&self) -> bool {
        false
    }

    fn locate(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.root.clone() } else { self.root.join(name) }
    }

    fn list(&self) -> Result<Vec<String>> {
        let files = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let files = files.map_err(about(&self.root))?.into_iter();
        let files = files.filter(|file| file.file_type().is_ok_and(|kind| kind.is_file()));
        Ok(files.filter_map(|file| file.file_name().into_string().ok()).collect())
    }

    fn folders(&self) -> Result<Vec<String>> {
        let found = fs::read_dir(&self.root).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let found = if_found(found).map_err(about(&self.root))?.into_iter().flatten();
        let folders = found.filter(|entry| entry.path().is_dir());
        Ok(folders.filter_map(|folder| folder.file_name().into_string().ok()).collect())
    }

    fn tidy(&self) {
        _ = fs::remove_dir(&self.root);
    }

    fn head(&self, name: &str) -> Result<Option<u64>> {
        let path = self.locate(name);
        match if_found(fs::metadata(&path)).map_err(about(&path))? {
            Some(found) if !found.is_file() => {
                Err(error!(Damaged, "not a regular file").with_file(path))
            }
            found => Ok(found.map(|found| found.len())),
        }
    }

    fn get(&self, name: &str) -> Result<Option<(u64, Box<dyn Read>)>> {
        let Some(file) = self.open(name)? else { return Ok(None) };
        Ok(Some((file.metadata().map_err(about(&self.locate(name)))?.len(), Box::new(file))))
    }

    fn ranges(&self, name: &str) -> Result<Option<Box<dyn ReadAt>>> {
        let Some(file) = self.open(name)?.map(InputFile::from) else { return Ok(None) };
        let number = self.opened.fetch_add(1, Relaxed);
        if number < KEPT_OPEN {
            return Ok(Some(Box::new(file)));
        }
        let closed = Closed { path: self.locate(name), number, last: self.last.clone() };
        closed.keep(file.into());
        Ok(Some(Box::new(closed)))
    }

    fn put(&self, name: &str, write: WriteOptions, save: &SaveOptions) -> Result<Box<dyn Upload>> {
        let file = FileOptions::default().with_sync(save.sync);
        let writer = driver::Writer::create_with(self.locate(name), write, file)?;
        Ok(Box::new(Stream { writer, copies: save.copies, commit: |_| Ok(()) }))
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        let remove =
            |path: PathBuf| if_found(fs::remove_file(&path)).map(drop).map_err(about(&path));
        // One that cannot be removed does not keep the rest.
        let outcomes = Vec::from_iter(names.iter().map(|name| remove(self.locate(name))));
        outcomes.into_iter().collect()
    }

    fn claim(&self, claim: &str, name: &str, sync: bool) -> Result<()> {
        create_folder(&self.root, sync).map_err(about(&self.root))?;
        let (claim, target) = (self.locate(claim), self.locate(name));
        let old = if_found(fs::symlink_metadata(&target)).map_err(about(&target))?;
        if old.as_ref().is_some_and(fs::Metadata::is_symlink) {
            // What it points to belongs with the files of another folder.
            return Err(error!(Invalid, "will not replace a symbolic link").with_file(target));
        }
        // A rename would override a protection that the user has set.
        let access = old.filter(fs::Metadata::is_file).map(|old| Access::of(&target, old));
        let access = access.transpose().map_err(about(&target))?;
        let file = File::create_new(&claim).map_err(about(&claim))?;
        access.map_or(Ok(()), |access| access.give_to(&file)).map_err(about(&claim))
    }

    fn commit(&self, claim: &str, name: &str, bytes: &[u8], sync: bool) -> Result<bool> {
        let (claim, target) = (self.locate(claim), self.locate(name));
        let commit = || {
            // Creating it would bring back a claim that was lost.
            let mut file = OpenOptions::new().write(true).open(&claim)?;
            file.write_all(bytes)?;
            if sync {
                file.sync_all()?;
            }
            close(file)?;
            fs::rename(&claim, &target)
        };
        Ok(if_found(commit()).map_err(about(&target))?.is_some())
    }

    fn sync(&self) -> Result<()> {
        sync_folder(&self.root).map_err(about(&self.root))
    }

    fn scratch(&self) -> Result<File> {
        // Beside the checkpoint, since a temporary folder is often small or in memory.
        tempfile::tempfile_in(&self.root).map_err(about(&self.root))
    }
}

impl Folder {
    pub(crate) fn new(path: &Path) -> Result<Self> {
        let root = std::path::absolute(path).map_err(about(path))?;
        Ok(Self { root, opened: 0.into(), last: Arc::default() })
    }

    /// Anything but a regular file is refused unopened, since opening a FIFO would block.
    fn open(&self, name: &str) -> Result<Option<File>> {
        let path = self.locate(name);
        let open = |_| if_found(File::open(&path)).map_err(about(&path));
        self.head(name)?.map_or(Ok(None), open)
    }
}

/// A file that is opened again unless it was the last to be read.
struct Closed {
    path: PathBuf,
    number: usize,
    last: Arc<Slot>,
}

impl Closed {
    // The slot is never waited for, since a forked child may find it held for ever.
    fn file(&self) -> io::Result<Arc<InputFile>> {
        let last = self.last.try_lock().ok().and_then(|last| last.clone());
        match last {
            Some((number, file)) if number == self.number => Ok(file),
            _ => Ok(self.keep(InputFile::from(File::open(&self.path)?).into())),
        }
    }

    fn keep(&self, file: Arc<InputFile>) -> Arc<InputFile> {
        if let Ok(mut last) = self.last.try_lock() {
            *last = Some((self.number, file.clone()));
        }
        file
    }
}

impl ReadAt for Closed {
    fn byte_len(&self) -> io::Result<u64> {
        self.file()?.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file()?.read_exact_at(buffer, offset)
    }

    fn pace(&self) -> Pace {
        Pace::LOCAL
    }
}

/// A new folder outlasts a crash of the machine only once its parent has been synced.
fn create_folder(folder: &Path, sync: bool) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(if sync { missing } else { 0 }).try_for_each(sync_folder)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_folder_that_cannot_be_synced_is_no_error() {
        let folder = std::path::Path::new("/proc");
        assert!(std::fs::File::open(folder).unwrap().sync_all().is_err());
        super::sync_folder(folder).unwrap();
    }
}
