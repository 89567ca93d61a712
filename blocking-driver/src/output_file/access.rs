//! Who may use a file, carried over to the one that replaces it.

use std::fs::{File, Metadata, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// The owner, group and permissions of a file that this user may write.
#[derive(Debug)]
pub struct Access {
    old: Metadata,
    #[cfg(target_os = "linux")]
    list: Option<Vec<u8>>,
}

/// The permissions to create a file with, if it replaces `old` or nothing.
pub(super) fn mode(old: Option<&Access>) -> u32 {
    old.map_or(0o666, Access::mode)
}

/// Options for writing a file which, if they create it, has at most these permissions.
pub(super) fn with_mode(mode: u32) -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(mode);
    let _ = mode;
    options.write(true).truncate(true);
    options
}

#[cfg(unix)]
impl Access {
    /// Fails where opening the file to write would. A rename asks only the folder.
    pub fn of(path: &Path, old: Metadata) -> io::Result<Self> {
        use rustix::fs::{AtFlags, CWD, accessat};
        use rustix::io::Errno;

        match accessat(CWD, path, rustix::fs::Access::WRITE_OK, AtFlags::EACCESS) {
            Err(refusal @ (Errno::ACCESS | Errno::ROFS)) => Err(refusal.into()),
            // Any other error is about the question, which sandboxes may forbid.
            _ => Ok(Self {
                old,
                #[cfg(target_os = "linux")]
                list: list::read(path),
            }),
        }
    }

    fn mode(&self) -> u32 {
        self.old.mode() & 0o777
    }

    /// A step that fails, as all do on mounts with one fixed owner, is passed over. So `new` is no
    /// more open than the old file only if it was created with that one's mode.
    pub fn give_to(&self, new: &File) -> io::Result<()> {
        let (old, made) = (&self.old, new.metadata()?);
        let keeps_group = made.gid() == old.gid() || fchown(new, None, Some(old.gid())).is_ok();
        #[cfg(target_os = "linux")]
        list::write(new, self.list.as_deref());
        // Members of another group get only what everyone had.
        let withheld = if keeps_group { 0 } else { 0o070 & !(old.mode() << 3) };
        let _ = new.set_permissions(PermissionsExt::from_mode(self.mode() & !withheld));
        if made.uid() != old.uid() {
            // Only root may give a file away.
            let _ = fchown(new, Some(old.uid()), None);
        }
        Ok(())
    }
}

#[cfg(not(unix))]
impl Access {
    /// Fails if the file is read-only.
    pub fn of(_: &Path, old: Metadata) -> io::Result<Self> {
        let writable = !old.permissions().readonly();
        writable.then_some(Self { old }).ok_or(io::ErrorKind::PermissionDenied.into())
    }

    fn mode(&self) -> u32 {
        0o666
    }

    /// Gives `new` the old file's permissions.
    pub fn give_to(&self, new: &File) -> io::Result<()> {
        new.set_permissions(self.old.permissions())
    }
}

/// Access control lists. Where a file has one, its group's bits are the most that any entry gets.
#[cfg(target_os = "linux")]
mod list {
    use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr, getxattr_query};

    use super::{File, Path};

    const NAME: &str = "system.posix_acl_access";

    pub(super) fn read(path: &Path) -> Option<Vec<u8>> {
        let mut list = vec![0; getxattr_query(path, NAME).ok()?];
        let len = getxattr(path, NAME, &mut list).ok()?;
        list.truncate(len);
        Some(list)
    }

    /// `None` removes the list that a new file gets from its folder.
    pub(super) fn write(file: &File, list: Option<&[u8]>) {
        let _ = match list {
            Some(list) => fsetxattr(file, NAME, list, XattrFlags::empty()),
            None => fremovexattr(file, NAME),
        };
    }
}
