//! Temporary files that do not outlive their process for long, however it ends.
//!
//! Where Linux allows, one has no name until its commit. Elsewhere, as on NFS, its hidden name says
//! which process of which machine made it, and a later file in that folder sweeps it away.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{io, process};

use super::access;
use crate::Owner;

const PREFIX: &str = ".tensorwire-";
const SUFFIX: &str = ".tmp";

/// Another machine's file is abandoned if it is not locked. Locks do not reach across every mount,
/// so it must also have been left alone for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(6 * 60 * 60);

/// How many of a folder's entries each new file looks at, on average, so that filling a large
/// folder takes linear time.
const ENTRIES_PER_FILE: usize = 256;

/// The name of a temporary file, if it has one yet.
#[derive(Debug)]
pub(super) struct Temporary(Option<Name>);

impl Temporary {
    pub(super) fn create(folder: &Path, mode: u32) -> io::Result<(File, Self)> {
        sweep(folder);
        if let Some(file) = system::create_nameless(folder, mode) {
            return Ok((file, Self(None)));
        }
        let create = |path: &Path| access::with_mode(mode).create_new(true).open(path);
        let (file, name) = Name::make(folder, create)?;
        // Where locks are mandatory or missing, the file's age alone speaks for it.
        #[cfg(unix)]
        let _ = file.try_lock();
        Ok((file, Self(Some(name))))
    }

    pub(super) fn into_name(self, file: &File, folder: &Path) -> io::Result<Name> {
        self.0.map_or_else(|| Ok(Name::make(folder, |path| system::link(file, path))?.1), Ok)
    }
}

/// The path of a hidden file. Dropping this removes the file, unless it was renamed.
#[derive(Debug)]
pub(super) struct Name(Option<PathBuf>, Owner);

impl Name {
    fn make<T>(
        folder: &Path,
        create: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let (machine, random) = (system::machine().unwrap_or_default(), getrandom::u64()?);
        let path = folder.join(format!("{PREFIX}{machine}-{}-{random:x}{SUFFIX}", process::id()));
        let names = names();
        let made = create(&path)?;
        names.map(|mut names| names.insert(path.clone()));
        Ok((made, Self(Some(path), Owner::current())))
    }

    pub(super) fn rename(mut self, target: &Path) -> io::Result<()> {
        self.give_up(|path| fs::rename(path, target))
    }

    fn give_up(&mut self, how: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let Some(path) = self.0.as_ref().filter(|_| !self.1.is_inherited()) else { return Ok(()) };
        how(path)?;
        names().map(|mut names| names.remove(path));
        self.0 = None;
        Ok(())
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = self.give_up(|path| fs::remove_file(path));
    }
}

pub(super) fn discard_all(exit: impl FnOnce()) {
    let names = names();
    names.iter().flat_map(|names| names.iter()).for_each(|path| _ = fs::remove_file(path));
    exit();
}

/// Every [`Name`] of this process. A forked child goes without: it may have inherited the lock held.
fn names() -> Option<MutexGuard<'static, BTreeSet<PathBuf>>> {
    static PROCESS: AtomicU32 = AtomicU32::new(0);
    static NAMES: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

    let own = process::id();
    let first = PROCESS.compare_exchange(0, own, Ordering::SeqCst, Ordering::SeqCst);
    (first.is_ok() || first == Err(own))
        .then(|| NAMES.lock().unwrap_or_else(PoisonError::into_inner))
}

/// Removes the abandoned temporary files of a folder. What cannot be removed harms no one's save.
fn sweep(folder: &Path) {
    static TO_SKIP: AtomicUsize = AtomicUsize::new(0);

    if TO_SKIP.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
    {
        return;
    }
    let mut count = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().map_while(Result::ok) {
        count += 1;
        if maker(&entry.file_name()).is_some_and(|maker| is_abandoned(&entry, maker)) {
            let _ = fs::remove_file(entry.path());
        }
    }
    TO_SKIP.store(count / ENTRIES_PER_FILE, Ordering::Relaxed);
}

/// The part of a temporary file's name that says who made it.
fn maker(name: &OsStr) -> Option<&str> {
    name.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)
}

fn is_abandoned(entry: &fs::DirEntry, maker: &str) -> bool {
    let mut fields = maker.split('-');
    if system::machine().is_some_and(|own| fields.next() == Some(&own))
        && let Some(process) = fields.next().and_then(|id| id.parse().ok())
    {
        return system::has_ended(process);
    }
    let Ok(found) = entry.metadata() else { return false };
    let idle = found.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
    let is_locked =
        |file: File| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
    found.is_file()
        && idle > ABANDONED_AFTER
        && File::open(entry.path()).is_ok_and(|file| !is_locked(file))
}

#[cfg(target_os = "linux")]
mod system {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::MetadataExt;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};
    use rustix::io::Errno;
    use rustix::process::{Pid, test_kill_process};

    use super::{File, Path, fs, io};

    /// `None` where the file system has no such files, or they could not be linked.
    pub(super) fn create_nameless(folder: &Path, mode: u32) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(folder, flags, Mode::from(mode)).ok()?);
        Path::new(&handle(&file)).exists().then_some(file)
    }

    pub(super) fn link(file: &File, path: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, handle(file), CWD, path, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    /// Equal for two processes only if they mean the same by a process id.
    pub(super) fn machine() -> Option<String> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        let namespace = fs::metadata("/proc/self/ns/pid").ok()?.ino();
        Some(format!("{}{namespace:x}", boot.trim().rsplit('-').next()?))
    }

    pub(super) fn has_ended(process: u32) -> bool {
        let process = process.try_into().ok().and_then(Pid::from_raw);
        process.is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use super::{File, Path, io};

    pub(super) fn create_nameless(_: &Path, _: u32) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub(super) fn machine() -> Option<String> {
        None
    }

    pub(super) fn has_ended(_: u32) -> bool {
        false
    }
}
