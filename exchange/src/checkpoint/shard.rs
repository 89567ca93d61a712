//! One rank's file: the save's mark, then pieces and whole items. Every error names the file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{
    self as driver, Archive, DType, Head, InputFile, ItemPath, Key, Limits, OutputFile, ReadAt,
    Reader, Summary, TensorSpec, WriteOptions,
};
use tensorwire_mesh::Region;

use super::SaveOptions;
use super::folder::{SaveId, in_file, regular_len, stored};
use crate::error::error;
use crate::{Error, Result};
use tensorwire_blocking_driver::strided::{Piece, Source};

/// A block that two ranks want a part of is read by one and passed on, so blocks are small.
pub(super) const BLOCK_BYTES: u32 = 64 << 10;
/// Files beyond this many are opened for each read, to stay within the usual limit on descriptors.
const KEPT_OPEN: usize = 128;

/// What the manifest records of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(super) struct Seal {
    pub(super) byte_len: u64,
    pub(super) chain: u64,
}

impl From<Summary> for Seal {
    fn from(summary: Summary) -> Self {
        Self { byte_len: summary.byte_len(), chain: summary.chain() }
    }
}

#[derive(Debug)]
pub(super) struct ShardWriter {
    name: String,
    stream: driver::Writer<OutputFile>,
}

impl ShardWriter {
    pub(super) fn create(
        folder: &Path,
        id: SaveId,
        rank: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        let name = id.shard_name(rank);
        let write = WriteOptions::default().with_block_bytes(BLOCK_BYTES);
        let mut writer = Self { stream: options.create(&folder.join(&name), write)?, name };
        // Flushed, so that the file is known for ours if the process is killed.
        writer.write(|stream| stream.write_item(&id.mark()).and_then(|()| stream.flush()))?;
        Ok(writer)
    }

    pub(super) fn write<T>(
        &mut self,
        action: impl FnOnce(&mut driver::Writer<OutputFile>) -> driver::Result<T>,
    ) -> Result<T> {
        action(&mut self.stream).map_err(in_file(&self.name))
    }

    pub(super) fn finish(mut self) -> Result<Seal> {
        self.write(driver::Writer::finish).map(Seal::from)
    }
}

/// Writes the box `region` of a tensor. Only short runs are copied, through `scratch`.
pub(super) fn write_piece(
    stream: &mut driver::Writer<impl Write>,
    (path, dtype, region): (&ItemPath, &DType, &Region),
    elements: Piece<'_, false>,
    scratch: &mut Vec<u8>,
    copies: bool,
) -> driver::Result<()> {
    let spec = TensorSpec::new(dtype.clone(), region.shape())?;
    stream.write_head(&Head::keyed(path.name(), spec).with_origin(region.offset()))?;
    let mut source = Source::from_iter([elements]);
    while source.left() > 0 {
        put(stream, source.next_chunk(scratch), copies)?;
    }
    Ok(())
}

/// Writes payload, which with `copies` is read only once.
pub(super) fn put(
    stream: &mut driver::Writer<impl Write>,
    bytes: &[u8],
    copies: bool,
) -> driver::Result<()> {
    match copies {
        true => bytes.chunks(256 << 10).try_for_each(|c| stream.write_payload(&Vec::from(c))),
        false => stream.write_payload(bytes),
    }
}

/// Begins an item that is stored whole. Its attributes and tie stay in the manifest.
pub(super) fn begin_whole(
    stream: &mut driver::Writer<impl Write>,
    path: &ItemPath,
    head: Head,
) -> driver::Result<()> {
    stream.write_head(&Head::keyed(path.name(), head.into_body()))
}

/// What the files of one open checkpoint have in common.
#[derive(Debug)]
pub(super) struct Shelf {
    pub(super) folder: PathBuf,
    pub(super) limits: Limits,
    pub(super) bytes_read: AtomicU64,
    pub(super) opened: AtomicUsize,
}

/// A file that is opened, and compared with the manifest, when it is first needed.
#[derive(Debug)]
pub(super) struct Shard {
    shelf: Arc<Shelf>,
    name: String,
    seal: Seal,
    archive: OnceLock<Result<Archive<CountedFile>>>,
    items: OnceLock<Result<Vec<driver::Entry>>>,
}

#[derive(Debug)]
pub(super) struct CountedFile {
    shelf: Arc<Shelf>,
    path: PathBuf,
    byte_len: u64,
    kept: Option<InputFile>,
}

impl Shard {
    pub(super) fn new(shelf: &Arc<Shelf>, name: String, seal: Seal) -> Self {
        Self { shelf: shelf.clone(), name, seal, archive: OnceLock::new(), items: OnceLock::new() }
    }

    pub(super) fn read<T>(
        &self,
        action: impl FnOnce(&Archive<CountedFile>) -> driver::Result<T>,
    ) -> Result<T> {
        let archive = self.archive.get_or_init(|| self.open().map_err(in_file(&self.name)));
        action(archive.as_ref().map_err(Error::clone)?).map_err(|error| self.blame(stored(error)))
    }

    pub(super) fn blame(&self, error: Error) -> Error {
        in_file(&self.name)(error)
    }

    /// The top-level items, of which the first is the mark.
    pub(super) fn items(&self) -> Result<&[driver::Entry]> {
        let is_top = |entry: &driver::Result<_>| !entry.as_ref().is_ok_and(is_member);
        let list = || self.read(|archive| archive.entries().filter(is_top).collect());
        self.items.get_or_init(list).as_deref().map_err(Error::clone)
    }

    /// The item that `keys` lead to from a top-level `item`.
    pub(super) fn find(&self, item: &driver::Entry, keys: &[Key]) -> Result<Option<driver::Entry>> {
        let path = item.path().keys().iter().chain(keys).collect();
        let items = self.items()?;
        let next = items.get(items.partition_point(|other| other.offset() <= item.offset()));
        let inside = item.offset()..next.map_or(u64::MAX, driver::Entry::offset);
        self.read(|archive| match archive.entry(&path) {
            Ok(found) if inside.contains(&found.offset()) => Ok(Some(found)),
            // Top-level items can share a name, and then the search cannot tell their members apart.
            _ => Ok(archive.descendants(item)?.into_iter().find(|below| *below.path() == path)),
        })
    }

    /// Checks every byte, in constant memory.
    pub(super) fn verify(&self) -> Result<()> {
        let walk = || {
            let mut reader = Reader::open_with(self.path(), self.shelf.limits)?;
            while reader.read_head()?.is_some() {}
            Ok(reader.summary().map(Seal::from))
        };
        let seal = walk().map_err(stored).and_then(|seal| self.check(seal));
        self.shelf.bytes_read.fetch_add(self.seal.byte_len, Relaxed);
        seal.map_err(in_file(&self.name))
    }

    fn path(&self) -> PathBuf {
        self.shelf.folder.join(&self.name)
    }

    fn open(&self) -> Result<Archive<CountedFile>> {
        let (path, listed) = (self.path(), self.seal.byte_len);
        let byte_len = regular_len(&path)?;
        if byte_len != listed {
            return Err(foreign(format_args!("it has {byte_len} bytes instead of {listed}")));
        }
        let keep = self.shelf.opened.fetch_add(1, Relaxed) < KEPT_OPEN;
        let kept = keep.then(|| InputFile::open(&path)).transpose()?;
        let file = CountedFile { shelf: self.shelf.clone(), path, byte_len, kept };
        let archive = Archive::with_limits(file, self.shelf.limits).map_err(stored)?;
        self.check(Some(archive.summary().into())).map(|()| archive)
    }

    fn check(&self, found: Option<Seal>) -> Result<()> {
        match found == Some(self.seal) {
            true => Ok(()),
            false => Err(foreign("it is intact, but of another rank or save")),
        }
    }
}

fn is_member(entry: &driver::Entry) -> bool {
    entry.depth() > 0
}

fn foreign(why: impl std::fmt::Display) -> Error {
    error!(Damaged, "not the file that the manifest lists: {why}")
}

impl ReadAt for CountedFile {
    fn byte_len(&self) -> io::Result<u64> {
        Ok(self.byte_len)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.shelf.bytes_read.fetch_add(buffer.len() as u64, Relaxed);
        match &self.kept {
            Some(file) => file.read_exact_at(buffer, offset),
            None => InputFile::open(&self.path)?.read_exact_at(buffer, offset),
        }
    }
}
