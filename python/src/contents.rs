//! What can be read in any order, behind one interface: a stream, or any format of the converters.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use tensorwire_blocking_driver::{
    self as wire, AxisSlice, Error, ErrorKind, Head, Item, ItemPath, Preamble, ReadAt, Result,
    SIGNATURE, Tensor, TensorSpec,
};
use tensorwire_convert::{self as convert, AnyArchive};
use tensorwire_exchange::mesh::{Region, Span};
use tensorwire_store::{Object, Place, Remote};

#[allow(clippy::large_enum_variant, reason = "there is one for each open file")]
pub(crate) enum Contents {
    Stream(Box<wire::Archive<Box<dyn ReadAt>>>),
    Other(Box<AnyArchive>),
}

/// An item at any depth, without its data.
pub(crate) enum Listed {
    Stream(wire::Entry),
    Other(convert::Entry),
}

impl Contents {
    pub(crate) fn preamble(&self) -> &Preamble {
        match self {
            Self::Stream(archive) => archive.preamble(),
            Self::Other(archive) => archive.preamble(),
        }
    }

    /// Every item, each before its members.
    pub(crate) fn entries(&self) -> Box<dyn Iterator<Item = Result<Listed>> + Send + '_> {
        match self {
            Self::Stream(archive) => Box::new(archive.entries().map(|it| it.map(Listed::Stream))),
            Self::Other(archive) => Box::new(archive.entries().iter().map(|it| Ok(it.into()))),
        }
    }

    pub(crate) fn descendants(&self, group: &Listed) -> Result<Vec<Listed>> {
        match (self, group) {
            (Self::Stream(archive), Listed::Stream(entry)) => {
                Ok(archive.descendants(entry)?.into_iter().map(Listed::Stream).collect())
            }
            (Self::Other(archive), Listed::Other(entry)) => {
                let later = archive.entries().iter().skip(entry.number() + 1).map(Listed::from);
                Ok(later.take_while(|it| it.depth() > group.depth()).collect())
            }
            _ => Err(foreign()),
        }
    }

    pub(crate) fn entry(&self, path: &ItemPath) -> Result<Listed> {
        match self {
            Self::Stream(archive) => archive.entry(path).map(Listed::Stream),
            Self::Other(archive) => archive.entry(path).map(Listed::from).map_err(hinted),
        }
    }

    pub(crate) fn entry_by_name(&self, name: &str) -> Result<Listed> {
        match self {
            Self::Stream(archive) => archive.entry_by_name(name).map(Listed::Stream),
            Self::Other(archive) => archive.entry_by_name(name).map(Listed::from).map_err(hinted),
        }
    }

    pub(crate) fn read(&self, entry: &Listed) -> Result<Item> {
        match (self, entry) {
            (Self::Stream(archive), Listed::Stream(entry)) => {
                waiting(archive, || archive.read(entry))
            }
            (Self::Other(archive), Listed::Other(entry)) => archive.read(entry).map_err(hinted),
            _ => Err(foreign()),
        }
    }

    /// The elements that a start, a stop and a step along each axis pick.
    pub(crate) fn read_slice(&self, entry: &Listed, axes: &[(u64, u64, u64)]) -> Result<Tensor> {
        match (self, entry) {
            (Self::Stream(archive), Listed::Stream(entry)) => {
                let axis = |&(start, stop, step)| AxisSlice::from(start..stop).with_step(step);
                waiting(archive, || {
                    archive.read_slice(entry, &Vec::from_iter(axes.iter().map(axis)))
                })
            }
            (Self::Other(archive), Listed::Other(entry)) => {
                let spans = axes.iter().map(|&(start, stop, step)| Span::new(start..stop, step));
                let whole = Region::whole(entry.spec().map_or(&[], TensorSpec::shape));
                let region = spans.collect::<std::result::Result<Vec<_>, _>>();
                let region = region.and_then(|spans| whole?.slice(&spans));
                archive.read_slice(entry, &region.map_err(hinted)?).map_err(hinted)
            }
            _ => Err(foreign()),
        }
    }

    /// Every top-level item. `pulse` is asked between two of them, where the source cannot be.
    pub(crate) fn load(&self, mut pulse: impl FnMut() -> Result<()>) -> Result<Vec<Item>> {
        match self {
            Self::Stream(archive) => waiting(archive, || archive.load()),
            Self::Other(archive) => {
                let read = |entry| pulse().and_then(|()| archive.read(entry).map_err(hinted));
                archive.top_level().map(read).collect()
            }
        }
    }
}

impl From<&convert::Entry> for Listed {
    fn from(entry: &convert::Entry) -> Self {
        Self::Other(entry.clone())
    }
}

impl Listed {
    pub(crate) fn path(&self) -> &ItemPath {
        match self {
            Self::Stream(entry) => entry.path(),
            Self::Other(entry) => entry.path(),
        }
    }

    pub(crate) fn head(&self) -> &Head {
        match self {
            Self::Stream(entry) => entry.head(),
            Self::Other(entry) => entry.head(),
        }
    }

    pub(crate) fn spec(&self) -> Option<&TensorSpec> {
        match self {
            Self::Stream(entry) => entry.spec(),
            Self::Other(entry) => entry.spec(),
        }
    }

    pub(crate) fn depth(&self) -> usize {
        self.path().keys().len() - 1
    }

    /// What tells the item from every other of its file.
    pub(crate) fn place(&self) -> u64 {
        match self {
            Self::Stream(entry) => entry.offset(),
            Self::Other(entry) => entry.number() as u64,
        }
    }
}

/// Does a `read`, which for a URL waits on other threads, so that Ctrl-C ends it.
fn waiting<T: Send>(
    archive: &wire::Archive<Box<dyn ReadAt>>,
    read: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    match archive.get_ref().pace().in_flight() {
        1 => read(),
        _ => tensorwire_store::interruptibly(read),
    }
}

/// Whether input that begins with `start` is a stream, or so short that it may have been one.
pub(crate) fn may_be_stream(start: &[u8]) -> bool {
    start.iter().zip(SIGNATURE).all(|(&found, expected)| found == expected)
}

/// Whether `path` is a folder, or a regular file that is no stream. A file that cannot be read is neither.
pub(crate) fn is_other_format(path: &Path) -> Result<bool> {
    Ok(match Place::of(path)? {
        Place::Local(path) => {
            path.is_dir() || (path.is_file() && File::open(path).is_ok_and(is_no_stream))
        }
        Place::Remote(remote) => stream_at(&*remote)?.is_none(),
    })
}

/// The object at a URL, if it is a stream. The converters say what else is there, or is wrong.
pub(crate) fn stream_at(remote: &dyn Remote) -> Result<Option<Arc<dyn Object>>> {
    match remote.open("") {
        Ok(found) => Ok(found.filter(|object| !is_no_stream(object.reader()))),
        Err(error) if convert::may_be_folder(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_no_stream(source: impl Read) -> bool {
    let mut start = Vec::new();
    source.take(SIGNATURE.len() as u64).read_to_end(&mut start).is_ok() && !may_be_stream(&start)
}

/// A converter's error. One about the file as a whole keeps its advice.
pub(crate) fn hinted<E: Into<convert::Error>>(error: E) -> Error {
    let error = error.into();
    let (hint, error) = (error.hint(), Error::from(error));
    match hint {
        Some(hint)
            if error.kind() != ErrorKind::Io
                && error.offset().is_none()
                && error.path().is_none() =>
        {
            Error::new(error.kind(), format!("{error}; {hint}")).with_cause(error)
        }
        _ => error,
    }
}

/// For a file that has the name of a stream, a fault as some other format is that it is no stream.
pub(crate) fn by_its_name(path: &Path) -> impl Fn(Error) -> Error {
    move |error| {
        let is_named = path.extension().is_some_and(|it| it == "twr") && path.is_file();
        match error.kind() {
            ErrorKind::NotAStream => error.with_offset(0),
            ErrorKind::Truncated if is_named => {
                error.with_kind(ErrorKind::NotAStream).with_offset(0)
            }
            _ => error,
        }
    }
}

fn foreign() -> Error {
    Error::new(ErrorKind::Misuse, "the entry is another file's")
}
