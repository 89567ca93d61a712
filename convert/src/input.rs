//! Where items come from: a file, a folder, a pipe or a socket. A format is recognised by content.
//!
//! An [`Input`] is opened once for each pass over it. A pipe can be read only once, so it is
//! spooled to an unnamed temporary file when a second pass or random access is needed.

use std::fmt::{self, Debug};
use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::mem;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use tensorwire_blocking_driver::ReadAt;
use tensorwire_codec::{Coding, Key, Limits, Summary, WriteOptions, check_headroom};
use tensorwire_store::{Object, Place, Remote};

use crate::context::{Context, Progress};
use crate::delta::{Applied, Base};
use crate::error::error;
use crate::memory::attribute_bytes;
use crate::numpy::{self, npy, npz};
use crate::place::Folder;
use crate::pump::{Discard, pump};
use crate::safetensors::{self, folder};
pub(crate) use crate::twr::Access;
use crate::walk::Walk;
use crate::window::Window;
use crate::{Result, Sink, Source, Totals, checkpoint, hurray, sniff, twr};

const EXPECTED: &str = "a tensorwire, safetensors, NumPy or Hurray file";

/// Something to read. Nothing is opened until an operation needs it.
#[derive(Debug)]
pub struct Input {
    origin: Origin,
    context: Context,
    base: Option<Box<Self>>,
    /// Whether a delta may be read without a base, by a caller that does not need its tensors' bytes.
    takes_lone_delta: bool,
}

enum Origin {
    Path(PathBuf),
    /// With its object once that is open, so that every pass reads one version.
    Url(PathBuf, Arc<dyn Remote>, Option<Arc<dyn Object>>),
    /// A path that cannot be used.
    Refused(tensorwire_codec::Error),
    /// Any format, to the end of the input.
    Pipe(Box<dyn Read>),
    /// A tensorwire stream, to its end frame.
    Connection(Box<dyn Read>),
    /// Any format but ours, with random access.
    Seekable(Window),
    /// A pipe's bytes.
    Copied(File),
    /// A tensorwire stream that we wrote ourselves, from verified items.
    Spooled(File),
    Spent,
}

impl Input {
    /// A file or a folder, by its path or URL, or, for `-`, standard input.
    pub fn new(path: impl AsRef<Path>) -> Self {
        match path.as_ref() {
            path if path == "-" => Self::pipe("standard input", io::stdin()),
            path => match Place::of(path) {
                Ok(Place::Local(path)) => Self::named(&path, Origin::Path(path.clone())),
                Ok(Place::Remote(remote)) => {
                    Self::named(Place::shown(path), Origin::Url(path.into(), remote, None))
                }
                Err(refusal) => Self::named("", Origin::Refused(refusal)),
            },
        }
    }

    /// Any format, read to the end of `reader`. Errors call it `name`.
    pub fn pipe(name: &str, reader: impl Read + 'static) -> Self {
        Self::named(name, Origin::Pipe(Box::new(reader)))
    }

    /// Any one-file format, in bytes or a file that the caller holds. Errors call it `name`.
    pub fn seekable(name: &str, source: impl ReadAt + 'static) -> Result<Self> {
        let file = Window::new(source)?;
        Ok(match twr::recognise(&sniff::read_start(file.clone())?) {
            true => Self::pipe(name, file),
            false => Self::named(name, Origin::Seekable(file)),
        })
    }

    /// One tensorwire stream from a connection that stays open after it. Errors call it `name`.
    pub fn connection(name: &str, reader: impl Read + 'static) -> Self {
        Self::named(name, Origin::Connection(Box::new(reader)))
    }

    /// Reports to `progress` as payloads are read.
    #[must_use]
    pub fn with_progress(mut self, progress: impl Progress + 'static) -> Self {
        self.context.progress = Some(Rc::new(progress));
        self
    }

    /// Sets the bounds on what is accepted, and on dense forms.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.context.limits = limits;
        self
    }

    /// Makes this input, which must be a delta, stand for the state that it turns `base` into. The
    /// base may have any format, or be a delta with a base of its own.
    ///
    /// A wrong base is a `Mismatch` that names the tensor.
    #[must_use]
    pub fn with_base(self, base: Self) -> Self {
        Self { base: Some(Box::new(base)), ..self }
    }

    /// Opens the input for a caller that has a sink of its own.
    pub fn into_items(mut self) -> Result<Items> {
        self.open(Access::Stream).map(Items)
    }

    fn named(name: impl Into<PathBuf>, origin: Origin) -> Self {
        let context = Context { name: Some(name.into()), ..Context::default() };
        Self { origin, context, base: None, takes_lone_delta: false }
    }

    pub(crate) fn taking_lone_delta(self) -> Self {
        Self { takes_lone_delta: true, ..self }
    }

    pub(crate) fn has_base(&self) -> bool {
        self.base.is_some()
    }

    /// Tries a delta on its base, for an output that could not be taken back.
    pub(crate) fn check_base(&mut self) -> Result<()> {
        if !self.has_base() {
            Ok(())
        } else if self.is_pipe() {
            self.spool_pipe()
        } else {
            pump(&mut self.open(Access::Stream)?, &mut Discard).map(drop)
        }
    }

    /// Puts temporary files in `folder` instead of the system's.
    pub(crate) fn spool_in(&mut self, folder: &Path) {
        self.context.spool_folder = Some(folder.into());
        self.base.iter_mut().for_each(|base| base.spool_in(folder));
    }

    /// Whether `file` is a regular file that this reads, or lies in the folder that this reads.
    pub(crate) fn includes(&self, file: &Path) -> bool {
        if self.base.as_ref().is_some_and(|base| base.includes(file)) {
            return true;
        }
        let Origin::Path(own) = &self.origin else { return false };
        let (Ok(own), Ok(file)) = (own.canonicalize(), file.canonicalize()) else { return false };
        file.is_file() && file.starts_with(own)
    }

    /// Starts a pass.
    pub(crate) fn open(&mut self, access: Access) -> Result<Walk> {
        let is_indexed = access == Access::Random && !self.is_pipe();
        let walk = self.open_as_stored(access, self.has_base())?;
        let refusal = match (walk.preamble().coding() == Some(Coding::Delta), &mut self.base) {
            (true, Some(base)) => {
                let base = Base::new(base.open_seekable()?.0)?;
                if is_indexed {
                    // The index would pass over damage to a link of a chain, and a delta is short.
                    let mut whole = self.open_as_stored(Access::Stream, true)?;
                    whole.verify_ahead()?;
                    pump(&mut whole, &mut Discard)?;
                }
                let context = Context { name: None, ..self.context.clone() };
                return Ok(Walk::new(Box::new(Applied::new(walk, base)), context));
            }
            (true, None) if !self.takes_lone_delta => {
                error!(Unsupported, "this is a delta, and needs its base").with_hint(
                    "`tensorwire apply BASE DELTA OUT` gives the state that it stands for",
                )
            }
            (false, Some(_)) => error!(Mismatch, "this is not a delta")
                .with_hint("name the base first, and then its deltas"),
            _ => return Ok(walk),
        };
        Err(self.context.locate(refusal))
    }

    fn open_as_stored(&mut self, access: Access, is_quiet: bool) -> Result<Walk> {
        if let Origin::Refused(refusal) = &self.origin {
            return Err(refusal.clone().into());
        }
        let source = self.source(access).map_err(|error| self.context.locate(error))?;
        // Selections and writers take copies of the preamble as soon as they start.
        check_headroom(2 * attribute_bytes(source.preamble().metadata()))
            .map_err(|error| self.context.locate(error.into()))?;
        Ok(Walk::new(
            source,
            Context { is_quiet: is_quiet || self.context.is_quiet, ..self.context.clone() },
        ))
    }

    /// Starts a pass that reads heads only, and so shows no progress.
    pub(crate) fn survey(&mut self) -> Result<Walk> {
        self.context.is_quiet = true;
        let walk = self.open(Access::Random);
        self.context.is_quiet = false;
        walk
    }

    /// Whether there can be only one pass.
    pub(crate) fn is_pipe(&self) -> bool {
        match &self.origin {
            Origin::Path(path) => path.metadata().is_ok_and(|m| !m.is_file() && !m.is_dir()),
            Origin::Url(..) | Origin::Refused(_) => false,
            Origin::Seekable(_) | Origin::Copied(_) | Origin::Spooled(_) => false,
            Origin::Pipe(_) | Origin::Connection(_) | Origin::Spent => true,
        }
    }

    /// Turns a pipe into a temporary file, so that there can be any number of passes.
    pub(crate) fn spool_pipe(&mut self) -> Result<()> {
        self.spool_pipe_with(Ok).map(drop)
    }

    /// Likewise, keeping only what `select` passes on of a stream. Gives that stream's summary.
    pub(crate) fn spool_pipe_with(
        &mut self,
        select: impl FnOnce(Walk) -> Result<Walk>,
    ) -> Result<Option<Summary>> {
        if !self.is_pipe() {
            return Ok(None);
        }
        let walk = self.open(Access::Stream)?;
        // Opening has spooled it already unless it is a stream.
        if !self.is_pipe() {
            return Ok(None);
        }
        let mut walk = select(walk)?;
        self.spool(&mut walk)?;
        Ok(walk.summary())
    }

    /// Starts a pass that can jump, after spooling an input that can only be read forward. Also says
    /// whether the input's own format has checksums.
    pub(crate) fn open_seekable(&mut self) -> Result<(Walk, bool)> {
        let mut walk = self.open(Access::Random)?;
        let is_checksummed = walk.is_checksummed();
        if !walk.jump(0)? {
            self.spool(&mut walk)?;
            walk = self.open(Access::Random)?;
        }
        Ok((walk, is_checksummed))
    }

    /// Makes the items of `walk` this input's, in a temporary file with random access.
    pub(crate) fn spool(&mut self, walk: &mut Walk) -> Result<()> {
        let mut file = self.context.spool_file()?;
        twr::spool(walk, &mut file)?;
        (self.origin, self.base) = (Origin::Spooled(file), None);
        Ok(())
    }

    fn source(&mut self, access: Access) -> Result<Box<dyn Source>> {
        let limits = self.context.limits;
        if let Origin::Url(url, remote, object) = &mut self.origin {
            let as_folder = || open_folder(url, &Folder::remote(remote.clone()), limits);
            let object =
                match object.clone().map_or_else(|| remote.open(""), |known| Ok(Some(known))) {
                    Ok(Some(found)) => object.insert(found).clone(),
                    Ok(None) => return as_folder(),
                    Err(error) if may_be_folder(&error) => {
                        return as_folder().map_err(|_| error.into());
                    }
                    Err(error) => return Err(error.into()),
                };
            if twr::recognise(&sniff::read_start(object.reader())?) {
                return twr::open_object(object, access, limits);
            }
            let (parent, name) = remote.split();
            let home = (Folder::remote(parent), name.as_ref());
            return open_foreign(Window::new(object.in_order())?, Some(home), limits);
        }
        match &self.origin {
            Origin::Path(path) if path.is_dir() => {
                return open_folder(path, &Folder::local(path)?, limits);
            }
            Origin::Path(path) if !self.is_pipe() => {
                return open_file(File::open(path)?, Some(path), access, limits);
            }
            Origin::Seekable(file) => return open_foreign(file.clone(), None, limits),
            Origin::Copied(file) => return open_file(file.try_clone()?, None, access, limits),
            Origin::Spooled(file) => {
                return twr::open_file(file.try_clone()?, Access::Random, limits);
            }
            _ => {}
        }
        match mem::replace(&mut self.origin, Origin::Spent) {
            Origin::Path(path) => self.open_pipe(Box::new(File::open(path)?)),
            Origin::Pipe(pipe) => self.open_pipe(pipe),
            Origin::Connection(connection) => twr::open_connection(connection, limits),
            _ => Err(error!(Misuse, "a pipe can be read only once")),
        }
    }

    fn open_pipe(&mut self, mut pipe: Box<dyn Read>) -> Result<Box<dyn Source>> {
        let start = sniff::read_start(&mut pipe)?;
        let kind = Kind::of(&start);
        let mut pipe = Box::new(Cursor::new(start.clone()).chain(pipe));
        match kind {
            Some(Kind::Twr) => twr::open_pipe(pipe, self.context.limits),
            Some(Kind::Hurray) if !hurray::is_file(&start) => {
                Ok(hurray::open_stream(pipe, self.context.limits))
            }
            None | Some(Kind::Index) => Err(sniff::refusal(&start, EXPECTED)),
            Some(_) => {
                let mut file = self.context.spool_file()?;
                io::copy(&mut pipe, &mut file)?;
                self.origin = Origin::Copied(file);
                self.source(Access::Random)
            }
        }
    }
}

/// One pass over all of an input, in order.
#[derive(Debug)]
pub struct Items(Walk);

impl Items {
    /// The options for a tensorwire stream of these items, with the input's preamble.
    pub fn write_options(&self) -> WriteOptions {
        self.0.write_options()
    }

    /// Passes every item to `sink`, which is left unfinished.
    pub fn copy_to(mut self, sink: &mut dyn Sink) -> Result<Totals> {
        pump(&mut self.0, sink)
    }
}

/// The formats that are one file.
enum Kind {
    Twr,
    Npy,
    Npz,
    Hurray,
    Safetensors,
    /// The index of a Hugging Face folder.
    Index,
}

impl Kind {
    /// Formats with a signature come before those without.
    fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            _ if twr::recognise(start) => Self::Twr,
            _ if hurray::recognise(start) => Self::Hurray,
            _ if start.starts_with(numpy::MAGIC) => Self::Npy,
            _ if safetensors::recognise(start) => Self::Safetensors,
            _ if sniff::is_zip(start) => Self::Npz,
            _ if sniff::as_text(start).starts_with('{') => Self::Index,
            _ => return None,
        })
    }
}

/// Whether a URL that failed to open with `error` may still be a folder's. A web server answers for
/// one with a page, or with a refusal.
pub fn may_be_folder(error: &tensorwire_codec::Error) -> bool {
    error.kind() == tensorwire_codec::ErrorKind::Unsupported
        || error.io_error().is_some_and(|cause| cause.kind() == io::ErrorKind::PermissionDenied)
}

fn open_folder(path: &Path, folder: &Folder, limits: Limits) -> Result<Box<dyn Source>> {
    if let Some(source) = checkpoint::open(path, limits)? {
        return Ok(source);
    }
    let name = folder::main_file(folder)?;
    let open = |file| open_foreign(file, Some((folder.clone(), name.as_ref())), limits);
    folder.open_listed(&name).and_then(open).map_err(|error| error.within(&name))
}

fn open_file(
    mut file: File,
    path: Option<&Path>,
    access: Access,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    file.rewind()?;
    if twr::recognise(&sniff::read_start(&file)?) {
        file.rewind()?;
        return twr::open_file(file, access, limits);
    }
    let parent = path.and_then(Path::parent).map(Folder::local).transpose()?;
    open_foreign(Window::of_file(file)?, parent.zip(path), limits)
}

/// `home` is the file's folder and name, if it has them.
fn open_foreign(
    file: Window,
    home: Option<(Folder, &Path)>,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    let (parent, path) = home.unzip();
    let start = sniff::read_start(file.clone())?;
    let table = match (Kind::of(&start), parent) {
        (Some(Kind::Hurray), _) => return hurray::open_file(file, limits),
        (Some(Kind::Npy), _) => {
            let stem = path.and_then(Path::file_stem);
            npy::open(file, stem.map(|stem| Key::from(&*stem.to_string_lossy())))?
        }
        (Some(Kind::Npz), _) => npz::open(file)?,
        (Some(Kind::Safetensors), _) => safetensors::open(file, &limits)?,
        (Some(Kind::Index), Some(parent)) => folder::open_index(file, &parent, &limits)?,
        _ if path.and_then(Path::extension).is_some_and(|extension| extension == "json") => {
            return Err(sniff::refusal(&start, "a valid JSON index of safetensors shards"));
        }
        _ => return Err(sniff::refusal(&start, EXPECTED)),
    };
    Ok(Box::new(table))
}

impl Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        mem::discriminant(self).fmt(f)
    }
}
