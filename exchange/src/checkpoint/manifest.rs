//! The manifest: a stream of the save's mark, the items with stubs in place of their data, and a
//! table of the files. It holds no file names, so it cannot point out of its folder.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tensorwire_blocking_driver::{
    self as driver, Body, DType, Head, Item, ItemPath, Key, Limits, OutputFile, Preamble, Reader,
    TensorSpec, WriteOptions,
};

use super::folder::{Claim, MANIFEST, SaveId, in_file, regular_len, stored};
use super::shard::Seal;
use super::stub::{self, Spot, Stub};
use super::{SaveOptions, about, path_of};
use crate::Result;
use crate::error::error;

const FILES: &str = "tensorwire.files";
/// Every rank holds the manifest in memory, and gets it in one collective call.
const MAX_BYTES: u64 = 2 << 30;

#[derive(Debug)]
pub(crate) struct Manifest {
    pub(super) preamble: Preamble,
    pub(super) id: SaveId,
    pub(super) seals: Vec<Seal>,
    pub(super) nodes: Vec<Node>,
    pub(super) top_level: Vec<usize>,
    /// `None` for a path that is repeated, as top-level keys may be.
    pub(super) by_path: HashMap<ItemPath, Option<usize>>,
}

/// A group, a value or a stub.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) path: ItemPath,
    /// For a stub, with the plain spec that it shows.
    pub(super) head: Head,
    pub(super) members: Vec<usize>,
    pub(super) stub: Option<Stub>,
}

/// The items of the files that stubs have claimed, and the bytes that are left in each file.
struct Ledger {
    taken: HashSet<Spot>,
    room: Vec<u64>,
}

impl Manifest {
    pub(super) fn fetch(folder: &Path) -> Result<Vec<u8>> {
        let path = folder.join(MANIFEST);
        if !path.try_exists().map_err(|cause| error!(Io, "cannot read {path:?}: {cause}"))? {
            return Err(error!(NotFound, "{folder:?} holds no checkpoint: it has no {MANIFEST}"));
        }
        let read = |len| check_len(len).and_then(|()| Ok(std::fs::read(&path)?));
        regular_len(&path).and_then(read).map_err(in_file(MANIFEST))
    }

    pub(crate) fn parse(bytes: &[u8], limits: Limits) -> Result<Self> {
        let mut reader =
            Reader::with_limits(bytes, limits.with_input_len(bytes.len() as u64)).expecting_eof();
        let preamble = reader.preamble().map_err(stored)?.clone();
        let id = SaveId::of(reader.read_head().map_err(stored)?)?;
        let mut items = reader.collect::<Result<Vec<_>, _>>().map_err(stored)?;
        let seals = items.pop().as_ref().and_then(seals);
        let seals = seals.ok_or_else(|| error!(Damaged, "the last item is no table of files"))?;
        let room = seals.iter().map(|seal| seal.byte_len).collect();
        let mut ledger = Ledger { taken: HashSet::new(), room };
        let (nodes, top_level, by_path) = Default::default();
        let mut manifest = Self { preamble, id, seals, nodes, top_level, by_path };
        manifest.top_level = manifest.add(&items, &ItemPath::default(), &mut ledger)?;
        Ok(manifest)
    }

    fn add(
        &mut self,
        items: &[Item],
        parent: &ItemPath,
        ledger: &mut Ledger,
    ) -> Result<Vec<usize>> {
        let mut added = Vec::new();
        for (position, item) in items.iter().enumerate() {
            let path = path_of(item, parent, position);
            let (head, members, stub) = match item.body() {
                Body::Tensor(tensor) => {
                    let (stub, spec) = Stub::decode(tensor).map_err(about(&path))?;
                    ledger.admit(&stub, &spec).map_err(about(&path))?;
                    (item.with_body(spec), Vec::new(), Some(stub))
                }
                Body::Composite(group) if group.rule().spec().is_none() => {
                    (item.head(), self.add(group.members(), &path, ledger)?, None)
                }
                Body::Value(_) => (item.head(), Vec::new(), None),
                _ => return Err(error!(Damaged, "'{path}' is no group, value or stub")),
            };
            let index = self.nodes.len();
            self.by_path.entry(path.clone()).and_modify(|seen| *seen = None).or_insert(Some(index));
            self.nodes.push(Node { path, head, members, stub });
            added.push(index);
        }
        Ok(added)
    }
}

fn check_len(len: u64) -> Result<()> {
    if len > MAX_BYTES {
        return Err(error!(OverLimit, "a manifest of {len} bytes is over the limit of 2 GiB"));
    }
    Ok(())
}

fn seals(item: &Item) -> Option<Vec<Seal>> {
    let table = item.as_tensor().filter(|_| item.key().and_then(Key::as_str) == Some(FILES))?;
    let fits = table.spec().is_plain() && *table.dtype() == DType::UInt64;
    let seal = |row: &[u64]| Seal { byte_len: row[0], chain: row[1] };
    (fits && matches!(table.shape(), [1..=u64::MAX, 2]))
        .then(|| stub::from_bytes(table.values()).chunks(2).map(seal).collect())
}

impl Ledger {
    /// After this, what a manifest describes is no larger than its files.
    fn admit(&mut self, stub: &Stub, spec: &TensorSpec) -> Result<()> {
        match stub {
            Stub::Whole(spot) => self.take(*spot, 0),
            Stub::Pieces(pieces) => {
                stub::check_cover(spec, pieces.iter().map(|piece| &piece.region))?;
                let element_bytes = u64::from(spec.dtype().bits() / 8);
                pieces.iter().try_for_each(|p| self.take(p.spot, p.region.len() * element_bytes))
            }
        }
    }

    fn take(&mut self, spot: Spot, bytes: u64) -> Result<()> {
        let Spot { rank, position } = spot;
        let room = self.room.get_mut(rank);
        let room = room.ok_or_else(|| error!(Damaged, "there is no file of rank {rank}"))?;
        let overfull = || error!(Damaged, "more is listed than the file of rank {rank} can hold");
        *room = room.checked_sub(bytes).ok_or_else(overfull)?;
        if position == 0 || !self.taken.insert(spot) {
            return Err(error!(Damaged, "item {position} of rank {rank}'s file is used twice"));
        }
        Ok(())
    }
}

/// A manifest that is being written. Until the commit, the folder's old one stands.
#[derive(Debug)]
pub(super) struct Draft {
    pub(super) stream: driver::Writer<OutputFile>,
    pub(super) claim: Claim,
}

impl Draft {
    pub(super) fn create(folder: &Path, options: &SaveOptions) -> Result<Self> {
        let claim = Claim::new(folder, options.sync)?;
        let write = WriteOptions::default().with_preamble(options.preamble.clone());
        let mut stream = options.create(&folder.join(MANIFEST), write.with_index(false))?;
        stream.write_item(&claim.id.mark()).and_then(|()| stream.flush())?;
        Ok(Self { stream, claim })
    }

    /// Makes this the folder's checkpoint, given that every rank's file has been committed.
    pub(super) fn commit(self, seals: &[Seal]) -> Result<()> {
        let Self { mut stream, claim } = self;
        for rank in 0..seals.len() {
            let name = claim.id.shard_name(rank);
            let unshared = |error| in_file(&name)(error).noting("all ranks must share the folder");
            regular_len(&claim.folder.join(&name)).map_err(unshared)?;
        }
        let table = stub::to_bytes(seals.iter().flat_map(|seal| [seal.byte_len, seal.chain]));
        let spec = TensorSpec::new(DType::UInt64, [seals.len() as u64, 2])?;
        let written = stream.write_tensor(FILES, &spec, &table).and_then(|()| stream.flush());
        written.map_err(in_file(MANIFEST))?;
        // The end frame is short, and still to come.
        check_len(std::io::Seek::stream_position(stream.get_mut())? + 1024)?;
        claim.commit(|| stream.finish().map(drop).map_err(in_file(MANIFEST)))
    }
}
