//! Files that appear whole or not at all.
//!
//! The bytes go to a temporary file beside the target. On Linux it has no name until the commit, so
//! not even a killed process leaves anything behind.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::reserve::Reserve;

/// How an [`OutputFile`] is written.
#[derive(Clone, Copy, Debug)]
pub struct FileOptions {
    sync: bool,
    atomic: bool,
}

impl Default for FileOptions {
    fn default() -> Self {
        Self { sync: true, atomic: true }
    }
}

impl FileOptions {
    /// With `false`, the commit does not wait for the disk. A crash of the process still leaves the
    /// old file or the new one, but a crash of the machine may leave neither.
    #[must_use]
    pub fn with_sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// With `false`, the old file is removed at once and the new one is written forward under its
    /// final name, so that others can follow it as it grows.
    #[must_use]
    pub fn with_atomic(self, atomic: bool) -> Self {
        Self { atomic, ..self }
    }
}

/// A file that replaces its target at [`commit`](Self::commit), and leaves no trace if dropped first.
///
/// The result keeps the old file's permissions, or has the usual ones. A symlink's target is what
/// gets replaced. A FIFO or device is written forward, never renamed over.
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    target: PathBuf,
    stage: Stage,
    sync: bool,
    reserve: Option<Reserve>,
}

#[derive(Debug)]
enum Stage {
    Nameless,
    Named(TemporaryName),
    /// The file is the target itself.
    Final,
    /// A commit has failed. A second `fsync` could report success for pages that the first lost.
    Failed,
}

impl OutputFile {
    /// Starts a file that is to be `path`.
    pub fn create(path: impl AsRef<Path>, options: FileOptions) -> io::Result<Self> {
        let path = path.as_ref();
        crate::refuse_url(path)?;
        Self::start(path, options).map_err(|error| unwritable(path, &error))
    }

    fn start(path: &Path, FileOptions { sync, atomic }: FileOptions) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(|old| !old.is_file()) {
            let file = OpenOptions::new().write(true).open(path)?;
            return Ok(Self {
                file,
                target: path.into(),
                stage: Stage::Final,
                sync: false,
                reserve: None,
            });
        }
        let target = follow_links(std::path::absolute(path)?)?;
        let (file, stage) = if let Some(file) = nameless::create(folder(&target)) {
            (file, Stage::Nameless)
        } else {
            let (file, name) = TemporaryName::make(&target, |name| File::create_new(name))?;
            (file, Stage::Named(name))
        };
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        // A file that others follow could be left with its reserve by a crash.
        let reserve = Reserve::for_file(&file).filter(|_| atomic);
        let mut output = Self { file, target, stage, sync, reserve };
        if !atomic {
            output.rename()?;
        }
        Ok(output)
    }

    /// Whether the bytes go to a temporary file, which can seek, rather than to the target itself.
    pub fn is_temporary(&self) -> bool {
        !matches!(self.stage, Stage::Final)
    }

    /// Syncs the file, gives it the target's name, and syncs the folder. A failure is final.
    pub fn commit(&mut self) -> io::Result<()> {
        self.publish().map_err(|error| {
            self.stage = Stage::Failed;
            unwritable(&self.target, &error)
        })
    }

    /// Removes every temporary file that has a name, and calls `exit` before another can be made.
    ///
    /// This is for a program that is about to die of a signal, which runs no destructors. It takes a
    /// lock, so call it from a thread that waits for signals, never from a handler.
    pub fn discard_all(exit: impl FnOnce()) {
        let names = TemporaryName::all();
        names.iter().for_each(|name| _ = fs::remove_file(name));
        exit();
    }

    /// Overwrites earlier bytes, and leaves the position at the end.
    pub(crate) fn patch(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(bytes)?;
        self.file.seek(SeekFrom::End(0)).map(drop)
    }

    /// Cuts the file short, and leaves the position at the end.
    pub(crate) fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)?;
        self.file.seek(SeekFrom::End(0)).map(drop)
    }

    fn publish(&mut self) -> io::Result<()> {
        self.reserve.take().map_or(Ok(()), |reserve| reserve.release(&self.file))?;
        if self.sync {
            self.file.sync_all()?;
        }
        self.rename()?;
        // Windows cannot open a folder, and journals the rename itself.
        if !self.sync || cfg!(not(unix)) {
            return Ok(());
        }
        match File::open(folder(&self.target))?.sync_all() {
            // POSIX's answer for a folder that cannot be synced, as on some network file systems.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            synced => synced,
        }
    }

    fn rename(&mut self) -> io::Result<()> {
        let name = match std::mem::replace(&mut self.stage, Stage::Final) {
            Stage::Final => return Ok(()),
            Stage::Failed => return Err(io::Error::other("an earlier commit failed")),
            Stage::Named(name) => name,
            Stage::Nameless => {
                TemporaryName::make(&self.target, |name| nameless::link(&self.file, name))?.1
            }
        };
        name.rename(&self.target)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let len = self.file.write_vectored(slices)?;
        if let Some(reserve) = &mut self.reserve {
            reserve.note_written(&self.file, len);
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for OutputFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}

fn unwritable(path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write {path:?}: {error}"))
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(mut path: PathBuf) -> io::Result<PathBuf> {
    for _ in 0..40 {
        match fs::read_link(&path) {
            Ok(next) => path = folder(&path).join(next),
            Err(_) => return Ok(path),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn folder(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}

/// A hidden file beside a target. Dropping this removes it, unless it was renamed.
#[derive(Debug)]
struct TemporaryName(PathBuf);

impl TemporaryName {
    fn all() -> MutexGuard<'static, BTreeSet<PathBuf>> {
        static ALL: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
        ALL.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn make<T>(target: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, Self)> {
        let mut all = Self::all();
        let mut builder = tempfile::Builder::new();
        builder.prefix(".tensorwire-").suffix(".tmp").disable_cleanup(true);
        let (made, name) = builder.make_in(folder(target), create)?.into_parts();
        all.insert(name.to_path_buf());
        Ok((made, Self(name.to_path_buf())))
    }

    fn rename(self, target: &Path) -> io::Result<()> {
        let mut all = Self::all();
        fs::rename(&self.0, target).map(|()| _ = all.remove(&self.0))
    }
}

impl Drop for TemporaryName {
    fn drop(&mut self) {
        let mut all = Self::all();
        if all.remove(&self.0) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    use super::{File, Path, io};

    /// `None` where the file system has no such files, as NFS has not, or they could not be linked.
    pub(super) fn create(folder: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(0o666)).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use super::{File, Path, io};

    pub(super) fn create(_: &Path) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
