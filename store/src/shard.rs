//! One rank's file: the save's mark, then pieces and whole items. Every error names the file.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use tensorwire_blocking_driver::{
    self as driver, Archive, Error, ErrorKind, Event, Flat, ItemPath, Key, Limits, Pace, ReadAt,
    Reader, Result, WriteOptions, check_headroom,
};
use tensorwire_checkpoint::{BLOCK_BYTES, MANIFEST, SaveId, Seal, Stored};

use crate::options::SaveOptions;
use crate::store::{Store, Upload, error};

/// The save whose mark an object starts with, or `None` if there is no such object.
pub(crate) fn marked_save(store: &dyn Store, name: &str) -> Result<Option<SaveId>> {
    let Some((len, bytes)) = store.get(name)? else { return Ok(None) };
    let first = Reader::with_limits(bytes, Limits::default().with_input_len(len)).read_head();
    let id = first.and_then(|first| match &first {
        Some(Flat::Head(head)) => SaveId::of_mark(Some(head)),
        _ => SaveId::of_mark(None),
    });
    id.map(Some).map_err(|error| error.with_file(store.locate(name)))
}

#[derive(Debug)]
pub(crate) struct ShardWriter {
    file: PathBuf,
    upload: Box<dyn Upload>,
}

impl ShardWriter {
    pub(crate) fn create(
        store: &dyn Store,
        id: SaveId,
        rank: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        let (name, compresses) =
            (id.shard_name(rank), options.compression.unwrap_or(store.is_remote()));
        let write =
            WriteOptions::default().with_block_bytes(BLOCK_BYTES).with_compression(compresses);
        let mut shard =
            Self { file: store.locate(&name), upload: store.put(&name, write, options)? };
        shard.write(Event::Head(id.mark()))?;
        // So that the file is known for ours if the process is killed.
        shard.upload.flush().map_err(|error| error.with_file(&shard.file))?;
        Ok(shard)
    }

    pub(crate) fn write(&mut self, event: Event<'_>) -> Result<()> {
        self.upload.write(event).map_err(|error| error.with_file(&self.file))
    }

    pub(crate) fn finish(mut self) -> Result<Seal> {
        self.upload.finish().map(Seal::from).map_err(|error| error.with_file(self.file))
    }
}

/// What the files of one open checkpoint have in common.
#[derive(Debug)]
pub(crate) struct Shelf {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) id: SaveId,
    pub(crate) limits: Limits,
    pub(crate) bytes_read: AtomicU64,
}

/// A file that is opened, and compared with the manifest, when it is first needed.
#[derive(Debug)]
pub(crate) struct Shard {
    shelf: Arc<Shelf>,
    rank: usize,
    seal: Seal,
    archive: OnceLock<Box<Archive<Counted>>>,
    contents: OnceLock<Contents>,
}

/// The top-level items, of which the first is the mark, and their positions in order of their keys.
#[derive(Debug)]
struct Contents {
    items: Vec<driver::Entry>,
    by_key: Vec<usize>,
}

pub(crate) struct Counted {
    shelf: Arc<Shelf>,
    source: Box<dyn ReadAt>,
}

impl Shard {
    pub(crate) fn new(shelf: &Arc<Shelf>, rank: usize, seal: Seal) -> Self {
        Self {
            shelf: shelf.clone(),
            rank,
            seal,
            archive: OnceLock::new(),
            contents: OnceLock::new(),
        }
    }

    /// Reads the file. An error is about the item that has this `path` in the checkpoint, if that
    /// gives one for the file's own name for it.
    pub(crate) fn read<T>(
        &self,
        path: impl FnOnce(&Key) -> Option<ItemPath>,
        action: impl FnOnce(&Archive<Counted>) -> Result<T>,
    ) -> Result<T> {
        let archive = cached(&self.archive, || self.open().map(Box::new));
        archive.and_then(|archive| action(archive)).map_err(|error| {
            let renamed = error
                .path()
                .and_then(|own| own.keys().split_first())
                .and_then(|(top, below)| Some(path(top)?.keys().iter().chain(below).collect()));
            self.blame(match renamed {
                Some(path) => error.without_path().with_path(path),
                None => error,
            })
        })
    }

    pub(crate) fn check_seal(&self) -> Result<()> {
        self.read(|_| None, |_| Ok(()))
    }

    pub(crate) fn item_count(&self) -> Result<usize> {
        self.contents().map(|contents| contents.items.len())
    }

    /// The item that the manifest lists as `stored`, once it is found to be that.
    pub(crate) fn item(&self, stored: &Stored<'_>) -> Result<&driver::Entry> {
        let Contents { items, by_key } = self.contents()?;
        let position = stored.position().or_else(|| {
            let key = stored.key();
            let found = by_key.binary_search_by_key(&key.as_str(), |&at| text_key(&items[at]));
            found.ok().map(|found| by_key[found])
        });
        let item = position.and_then(|position| items.get(position));
        stored.check(item.map(driver::Entry::head)).map_err(|error| self.blame(error))?;
        Ok(item.expect("it passed the check"))
    }

    /// The item that `keys` lead to from a top-level `item`.
    pub(crate) fn find(&self, item: &driver::Entry, keys: &[Key]) -> Result<Option<driver::Entry>> {
        let path = item.path().keys().iter().chain(keys).collect();
        let items = &self.contents()?.items;
        let next = items.get(items.partition_point(|other| other.offset() <= item.offset()));
        let inside = item.offset()..next.map_or(u64::MAX, driver::Entry::offset);
        let find = |archive: &Archive<_>| match archive.entry(&path) {
            Ok(found) if inside.contains(&found.offset()) => Ok(Some(found)),
            // In version 1, top-level items can share a name, and the search cannot tell their
            // members apart.
            _ => Ok(archive.descendants(item)?.into_iter().find(|below| *below.path() == path)),
        };
        self.read(|_| None, find)
    }

    /// Checks every byte, in constant memory. An error is about the item that `path` gives.
    pub(crate) fn verify(&self, path: impl FnOnce(&Key) -> Option<ItemPath>) -> Result<()> {
        self.read(path, |_| {
            let (len, bytes) = self.shelf.store.get(&self.name())?.ok_or_else(missing)?;
            let mut reader =
                Reader::with_limits(bytes, self.shelf.limits.with_input_len(len)).expecting_eof();
            while reader.read_head()?.is_some() {}
            self.shelf.bytes_read.fetch_add(len, Relaxed);
            self.compare(reader.summary().map(Seal::from))
        })
    }

    /// Names the file, and tells damage from a save that has removed it.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let Shelf { store, id, .. } = &*self.shelf;
        let is_gone = || store.head(&self.name()).is_ok_and(|len| len.is_none());
        // An interrupt, or a store that cannot be reached, is not worth another request.
        let may_be_gone = error.io_error().is_none() || !store.is_remote();
        if may_be_gone
            && is_gone()
            && let Ok(standing) = marked_save(&**store, MANIFEST)
            && standing != Some(*id)
        {
            let why = match standing {
                Some(_) => "another save replaced the checkpoint while it was read; open it again",
                None => "the checkpoint was removed while it was read, or this rank cannot see it",
            };
            return error!(Replaced, "{why}").with_file(store.locate("")).with_cause(error);
        }
        match error.kind() {
            // In stored bytes, a broken rule is damage and no fault of the caller's.
            ErrorKind::Invalid => error.with_kind(ErrorKind::Damaged),
            _ => error,
        }
        .with_file(store.locate(&self.name()))
    }

    fn name(&self) -> String {
        self.shelf.id.shard_name(self.rank)
    }

    fn open(&self) -> Result<Archive<Counted>> {
        check_headroom(4 << 10)?;
        let source = self.shelf.store.ranges(&self.name())?.ok_or_else(missing)?;
        let (found, listed) = (source.byte_len()?, self.seal.byte_len());
        if found != listed {
            return Err(foreign(format_args!("it has {found} bytes instead of {listed}")));
        }
        let file = Counted { shelf: self.shelf.clone(), source };
        let archive = Archive::with_limits(file, self.shelf.limits)?;
        self.compare(Some(archive.summary().into())).map(|()| archive)
    }

    fn contents(&self) -> Result<&Contents> {
        let list = |archive: &Archive<_>| {
            let mut items = Vec::new();
            for entry in archive.entries().filter(|e| !e.as_ref().is_ok_and(|e| e.depth() > 0)) {
                check_headroom(1 << 10)?;
                items
                    .try_reserve(1)
                    .map_err(|_| error!(OutOfMemory, "out of memory for its items"))?;
                items.push(entry?);
            }
            items.shrink_to_fit();
            let mut by_key = Vec::from_iter(0..items.len());
            by_key.sort_by_cached_key(|&at| text_key(&items[at]));
            Ok(Contents { items, by_key })
        };
        cached(&self.contents, || self.read(|_| None, list))
    }

    fn compare(&self, found: Option<Seal>) -> Result<()> {
        match found == Some(self.seal) {
            true => Ok(()),
            false => Err(foreign("it is intact, but of another rank or save")),
        }
    }
}

/// Keeps only success, so that a passing failure is not repeated for ever.
fn cached<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get().map_or_else(|| make().map(|made| cell.get_or_init(|| made)), Ok)
}

fn text_key(item: &driver::Entry) -> Option<&str> {
    item.head().key()?.as_str()
}

fn missing() -> Error {
    error!(Damaged, "the file is missing")
}

fn foreign(why: impl fmt::Display) -> Error {
    error!(Damaged, "not the file that the manifest lists: {why}")
}

impl ReadAt for Counted {
    fn byte_len(&self) -> io::Result<u64> {
        self.source.byte_len()
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.shelf.bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        self.source.read_exact_at(buffer, offset)
    }

    fn pace(&self) -> Pace {
        self.source.pace()
    }
}

impl fmt::Debug for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Counted").finish_non_exhaustive()
    }
}
