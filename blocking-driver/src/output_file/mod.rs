//! Files that appear whole or not at all.
//!
//! The bytes go to a temporary file beside the target, which the commit renames over it.

mod access;
mod temporary;
mod writeback;

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, ErrorKind, IoSlice, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

pub use access::Access;
use temporary::Temporary;
use writeback::Writeback;

use crate::reserve::Reserve;
use crate::{Owner, refuse_url};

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
    /// final name. Others can follow it as it grows, and the file system need not be able to rename.
    #[must_use]
    pub fn with_atomic(self, atomic: bool) -> Self {
        Self { atomic, ..self }
    }
}

/// A file that replaces its target at [`commit`](Self::commit), and leaves no trace if dropped first.
///
/// A target that may not be written is refused. The result has the old file's permissions, and its
/// owner and group as far as this user may give them. A symlink's target is what gets replaced. A
/// FIFO, a device or an open descriptor such as `/dev/fd/3` is written forward, never renamed over.
///
/// In a forked child every call fails, and dropping it leaves the parent's file alone.
#[derive(Debug)]
pub struct OutputFile {
    state: State,
    target: PathBuf,
    owner: Owner,
}

#[derive(Debug)]
enum State {
    Open(Draft),
    Committed,
    /// A second `fsync` could report success for pages that the first lost.
    Failed,
}

#[derive(Debug)]
struct Draft {
    file: File,
    route: Route,
    /// Present if the commit is to wait for the disk.
    sync: Option<Writeback>,
    reserve: Option<Reserve>,
}

/// What a path stands for.
enum Target {
    /// A regular file or none yet, at a path whose links have been followed.
    Named(PathBuf, Option<Box<Access>>),
    /// A FIFO, a device or an open descriptor.
    Special { is_regular: bool },
}

/// How the bytes get to the target.
#[derive(Debug)]
enum Route {
    Renamed(Temporary),
    /// The file was made under the target's name.
    Created,
    /// The file is the target as it was found.
    Opened,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {path:?}: {source}")]
struct Unwritable {
    path: PathBuf,
    source: io::Error,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0}; if a file cannot be replaced atomically here, write it in place with `atomic=False` \
     (`--no-atomic` for the command, `with_atomic(false)` in Rust)"
)]
struct NotAtomic(#[source] io::Error);

impl OutputFile {
    /// Starts a file that is to be `path`, and removes the temporary files that killed processes
    /// have left in its folder.
    pub fn create(path: impl AsRef<Path>, options: FileOptions) -> io::Result<Self> {
        let path = path.as_ref();
        refuse_url(path)?;
        let (draft, target) = Draft::start(path, options).map_err(unwritable(path))?;
        Ok(Self { state: State::Open(draft), target, owner: Owner::current() })
    }

    /// Fails where [`create`](Self::create) would, as far as that can be told while the target is
    /// left alone. Gives the folder of the temporary file, or `None` if there would be none.
    pub fn probe(path: impl AsRef<Path>, options: FileOptions) -> io::Result<Option<PathBuf>> {
        let path = path.as_ref();
        refuse_url(path)?;
        let probed = Target::find(path).and_then(|target| match target {
            Target::Named(target, old) if options.atomic => {
                start_temporary(&target, old.as_deref()).map(|_| Some(folder(&target).into()))
            }
            Target::Named(target, _) => fs::metadata(folder(&target)).map(|_| None),
            Target::Special { .. } => Ok(None),
        });
        probed.map_err(unwritable(path))
    }

    /// Syncs and closes the file, gives it the target's name, and syncs the folder. The outcome is
    /// final.
    pub fn commit(&mut self) -> io::Result<()> {
        self.owner.check("file")?;
        match std::mem::replace(&mut self.state, State::Failed) {
            State::Open(draft) => draft.publish(&self.target),
            State::Committed => Ok(()),
            State::Failed => Err(io::Error::other("an earlier commit failed")),
        }
        .map(|()| self.state = State::Committed)
        .map_err(unwritable(&self.target))
    }

    /// Removes every temporary file that has a name, and calls `exit` before another can be made.
    ///
    /// This is for a program that is about to die of a signal, which runs no destructors. It takes a
    /// lock, so call it from a thread that waits for signals, never from a handler.
    pub fn discard_all(exit: impl FnOnce()) {
        temporary::discard_all(exit);
    }

    /// Whether the bytes go to a temporary file, which can seek, rather than to the target itself.
    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self.state, State::Open(Draft { route: Route::Renamed(_), .. }))
    }

    /// The file, until the commit.
    #[cfg(unix)]
    pub(crate) fn file(&self) -> Option<&File> {
        let State::Open(draft) = &self.state else { return None };
        Some(&draft.file)
    }

    /// Says that `len` more bytes at least are about to be written. Gives the offset of the first.
    pub(crate) fn expect(&mut self, len: u64) -> io::Result<u64> {
        let Draft { file, reserve, .. } = self.draft()?;
        if let Some(reserve) = reserve {
            reserve.expect(file, len);
        }
        file.stream_position()
    }

    /// Overwrites earlier bytes, and leaves the position at the end.
    pub(crate) fn patch(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.go_back(|file| file.seek(SeekFrom::Start(offset)).and_then(|_| file.write_all(bytes)))
    }

    /// Cuts the file short, and leaves the position at the end.
    pub(crate) fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.go_back(|file| file.set_len(len))
    }

    /// A file system that cannot rename may well refuse this first.
    fn go_back(&mut self, change: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let file = &mut self.draft()?.file;
        let changed = change(file).and_then(|()| file.seek(SeekFrom::End(0)).map(drop));
        changed.map_err(not_atomic).map_err(unwritable(&self.target))
    }

    fn draft(&mut self) -> io::Result<&mut Draft> {
        self.owner.check("file")?;
        match &mut self.state {
            State::Open(draft) => Ok(draft),
            _ => Err(unwritable(&self.target)(io::Error::other("its commit has closed it"))),
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let Draft { file, reserve, sync, .. } = self.draft()?;
        let len = file.write_vectored(slices)?;
        if let Some(reserve) = reserve {
            reserve.note_written(file, len);
        }
        if let Some(writeback) = sync {
            writeback.note_written(file, len);
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for OutputFile {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.draft()?.file.seek(position)
    }
}

impl Target {
    fn find(path: &Path) -> io::Result<Self> {
        let old = fs::metadata(path).ok();
        if old.as_ref().is_some_and(Metadata::is_dir) {
            return Err(ErrorKind::IsADirectory.into());
        }
        let is_regular = old.as_ref().is_none_or(Metadata::is_file);
        let Some(path) = follow_links(std::path::absolute(path)?)?.filter(|_| is_regular) else {
            return Ok(Self::Special { is_regular });
        };
        let old = old.map(|old| Access::of(&path, old).map(Box::new)).transpose()?;
        Ok(Self::Named(path, old))
    }
}

impl Draft {
    /// Also gives the path that is written, with its links followed.
    fn start(
        path: &Path,
        FileOptions { sync, atomic }: FileOptions,
    ) -> io::Result<(Self, PathBuf)> {
        let (target, old) = match Target::find(path)? {
            Target::Named(target, old) => (target, old),
            Target::Special { is_regular } => {
                let (file, sync) =
                    (overwrite(path)?, (sync && is_regular).then(Writeback::default));
                return Ok((Self { file, route: Route::Opened, sync, reserve: None }, path.into()));
            }
        };
        let (file, route) = if atomic {
            let (file, temporary) = start_temporary(&target, old.as_deref())?;
            (file, Route::Renamed(temporary))
        } else if old.is_none() || fs::remove_file(&target).is_ok() {
            // A new file spares those who have mapped the old one, but not every folder allows it.
            (
                access::with_mode(access::mode(old.as_deref())).create(true).open(&target)?,
                Route::Created,
            )
        } else {
            (overwrite(&target)?, Route::Opened)
        };
        if let (Some(old), Route::Renamed(_) | Route::Created) = (old, &route) {
            old.give_to(&file)?;
        }
        // A file that others follow could be left with its reserve by a crash.
        let reserve = Reserve::for_file(&file).filter(|_| atomic);
        Ok((Self { file, route, sync: sync.then(Writeback::default), reserve }, target))
    }

    fn publish(self, target: &Path) -> io::Result<()> {
        let Self { file, route, sync, reserve } = self;
        reserve.map_or(Ok(()), |reserve| reserve.release(&file))?;
        if sync.is_some() {
            file.sync_all()?;
        }
        match route {
            Route::Renamed(temporary) => {
                let name = temporary.into_name(&file, folder(target)).map_err(not_atomic)?;
                close(file)?;
                name.rename(target).map_err(not_atomic)?;
            }
            Route::Created => close(file)?,
            Route::Opened => return close(file),
        }
        if sync.is_some() { sync_folder(folder(target)) } else { Ok(()) }
    }
}

fn start_temporary(target: &Path, old: Option<&Access>) -> io::Result<(File, Temporary)> {
    let started = Temporary::create(folder(target), access::mode(old));
    // The old file may be writable although its folder is not.
    if old.is_some() { started.map_err(not_atomic) } else { started }
}

fn overwrite(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).truncate(true).open(path)
}

/// A network file system may report a failed write only now, which dropping the file would hide.
#[cfg(unix)]
pub fn close(file: File) -> io::Result<()> {
    Ok(nix::unistd::close(file)?)
}

/// Closes the file.
#[cfg(not(unix))]
pub fn close(_: File) -> io::Result<()> {
    Ok(())
}

/// Makes the folder's names outlast a crash, where the file system can be asked to.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, Unsupported};

    // Not every folder can be opened, as none can on Windows, and not every file system syncs them.
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Ok(())
        }
        synced => synced,
    }
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    |source| io::Error::new(source.kind(), Unwritable { path: path.into(), source })
}

/// Adds the way out to an error that says that the file system will not do what was asked.
fn not_atomic(error: io::Error) -> io::Error {
    use ErrorKind::*;

    match error.kind() {
        kind @ (Unsupported | PermissionDenied | InvalidInput | NotSeekable | CrossesDevices
        | ResourceBusy) => io::Error::new(kind, NotAtomic(error)),
        _ => error,
    }
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet. It gives
/// `None` for an open descriptor, whose holder would not see a file that took over its name.
fn follow_links(mut path: PathBuf) -> io::Result<Option<PathBuf>> {
    let lists_descriptors = |folder: PathBuf| {
        folder.ends_with("fd") && (folder.starts_with("/proc") || folder == Path::new("/dev/fd"))
    };
    let is_numbered = |path: &Path| path.file_name()?.to_str()?.parse::<u32>().ok();
    for _ in 0..40 {
        if is_numbered(&path).is_some() && folder(&path).canonicalize().is_ok_and(lists_descriptors)
        {
            return Ok(None);
        }
        match fs::read_link(&path) {
            Ok(next) => path = folder(&path).join(next),
            Err(_) => return Ok(Some(path)),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

fn folder(absolute: &Path) -> &Path {
    absolute.parent().unwrap_or(absolute)
}
