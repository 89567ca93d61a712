//! A folder of files to read, on a disk or behind a URL.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use tensorwire_store::{Object, Remote};

use crate::Result;
use crate::error::error;
use crate::window::Window;

#[derive(Clone, Debug)]
pub(crate) enum Folder {
    Local(PathBuf),
    /// With the file that was read last, whose requests run ahead.
    Remote(Arc<dyn Remote>, Arc<Mutex<Option<(PathBuf, Window)>>>),
}

/// One of a folder's files, as it was when it was first opened.
#[derive(Debug)]
pub(crate) struct Shard {
    pub(crate) name: PathBuf,
    version: Version,
}

#[derive(Debug)]
enum Version {
    File(u64, Option<SystemTime>),
    Object(Arc<dyn Object>),
}

impl Folder {
    pub(crate) fn local(path: &Path) -> io::Result<Self> {
        std::path::absolute(path.join(".")).map(Self::Local)
    }

    pub(crate) fn remote(remote: Arc<dyn Remote>) -> Self {
        Self::Remote(remote, Arc::default())
    }

    /// The names in it. A web server lists none, so it is asked for the `usual` ones.
    pub(crate) fn names(&self, usual: &[&str]) -> Result<Vec<String>> {
        let remote = match self {
            Self::Remote(remote, _) => remote,
            Self::Local(path) => {
                let names =
                    fs::read_dir(path)?.map(|e| Ok(e?.file_name().to_string_lossy().into_owned()));
                return Ok(names.collect::<io::Result<_>>()?);
            }
        };
        let found = |name: &&str| Ok(remote.open(name)?.map(|_| name.to_string()));
        let names = match remote.list()? {
            Some(names) => names,
            None => usual.iter().map(found).filter_map(Result::transpose).collect::<Result<_>>()?,
        };
        match names.is_empty() {
            true => {
                Err(io::Error::new(io::ErrorKind::NotFound, "no object or folder has this URL")
                    .into())
            }
            false => Ok(names),
        }
    }

    /// `None` if it has no regular file of that name.
    pub(crate) fn open(&self, name: &Path) -> Result<Option<(Shard, Window)>> {
        let (version, window) = match self {
            Self::Local(folder) if !folder.join(name).is_file() => return Ok(None),
            Self::Local(folder) => {
                let file = File::open(folder.join(name))?;
                let found = file.metadata()?;
                (Version::File(found.len(), found.modified().ok()), Window::of_file(file)?)
            }
            Self::Remote(remote, _) => {
                let key = Vec::from_iter(name.iter().map(|part| part.to_string_lossy())).join("/");
                let Some(object) = remote.open(&key)? else { return Ok(None) };
                let window = Window::new(object.in_order())?;
                (Version::Object(object), window)
            }
        };
        Ok(Some((Shard { name: name.into(), version }, window)))
    }

    /// As [`open`](Self::open), for a file that was just listed.
    pub(crate) fn open_listed(&self, name: &str) -> Result<Window> {
        let missing = || error!(NotFound, "the file is missing, or is no regular file");
        Ok(self.open(name.as_ref())?.ok_or_else(missing)?.1)
    }

    /// Without checksums, only this keeps a later export's bytes from passing for the listed ones.
    pub(crate) fn reopen(&self, Shard { name, version }: &Shard) -> Result<Window> {
        match (self, version) {
            (Self::Remote(_, last), Version::Object(object)) => {
                let window = Window::new(object.in_order())?;
                // A forked child may find it held for ever.
                let Ok(mut last) = last.try_lock() else { return Ok(window) };
                last.take_if(|(known, _)| known != name);
                Ok(last.get_or_insert((name.clone(), window)).1.clone())
            }
            _ => match (self.open(name)?, version) {
                (
                    Some((Shard { version: Version::File(len, time), .. }, file)),
                    Version::File(old_len, old_time),
                ) if (len, time) == (*old_len, *old_time) => Ok(file),
                _ => Err(error!(Mismatch, "the shard was changed while the folder was being read")),
            },
        }
    }
}
