//! An open checkpoint: its items by path, and their data, read by this process alone.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tensorwire_blocking_driver::{
    self as driver, AxisSlice, Buffer, Composite, Head, Item, ItemPath, Limits, Outline, Preamble,
    Tensor, TensorSpec,
};
use tensorwire_mesh::Region;

use super::entry::Home;
use super::folder::{MANIFEST, in_file};
use super::manifest::{Manifest, Node};
use super::shard::{Shard, Shelf};
use super::stub::{self, Spot, StoredBox, Stub};
use super::{Entry, Listed, about};
use crate::error::error;
use crate::{Group, Result};

/// A sharded checkpoint that is open for reading.
///
/// Opening finds every file to be the one that the manifest lists. After that, a call reads and
/// verifies only what it needs. Only [`open_together`](Self::open_together) and
/// [`load`](Self::load) are collective.
#[derive(Debug)]
pub struct Checkpoint {
    pub(super) manifest: Manifest,
    pub(super) shards: Vec<Shard>,
    shelf: Arc<Shelf>,
}

impl Checkpoint {
    /// Whether `folder` has a manifest, sound or not.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        folder.as_ref().join(MANIFEST).exists()
    }

    /// Opens the checkpoint in `folder`, without a job.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let manifest = Manifest::fetch(folder.as_ref())?;
        Self::new(folder.as_ref(), &manifest, limits, 0, 1)
    }

    /// Opens it collectively: rank 0 reads the manifest, the ranks share the checks of the files,
    /// and all get any one's error.
    pub fn open_together(group: &Group, folder: impl AsRef<Path>) -> Result<Self> {
        const CALL: &str = "opening a checkpoint";
        let (folder, rank) = (folder.as_ref(), group.rank());
        let fetched = if rank == 0 { Manifest::fetch(folder) } else { Ok(Vec::new()) };
        let manifest = group.broadcast(0, &group.agree_in(CALL, fetched)?)?;
        group.agree_in(CALL, Self::new(folder, &manifest, Limits::default(), rank, group.size()))
    }

    fn new(folder: &Path, bytes: &[u8], limits: Limits, rank: usize, size: usize) -> Result<Self> {
        let manifest = Manifest::parse(bytes, limits).map_err(in_file(MANIFEST))?;
        let bytes_read = if rank == 0 { bytes.len() as u64 } else { 0 }.into();
        let folder = std::path::absolute(folder)?;
        let shelf = Arc::new(Shelf { folder, limits, bytes_read, opened: 0.into() });
        let shard = |(rank, &seal)| Shard::new(&shelf, manifest.id.shard_name(rank), seal);
        let shards: Vec<_> = manifest.seals.iter().enumerate().map(shard).collect();
        shards.iter().skip(rank).step_by(size).try_for_each(|shard| shard.read(|_| Ok(())))?;
        Ok(Self { manifest, shards, shelf })
    }

    /// The metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        &self.manifest.preamble
    }

    /// How many ranks saved it.
    pub fn rank_count(&self) -> usize {
        self.shards.len()
    }

    /// The length of the ranks' files together.
    pub fn byte_len(&self) -> u64 {
        self.manifest.seals.iter().fold(0, |sum, seal| sum.saturating_add(seal.byte_len))
    }

    /// How many bytes of the folder's files have been read through this value, opening included.
    pub fn bytes_read(&self) -> u64 {
        self.shelf.bytes_read.load(Relaxed)
    }

    /// Every item that the manifest lists, each before its members, without a read of any file. The
    /// members of per-rank maps are left out.
    pub fn listing(&self) -> impl Iterator<Item = Listed<'_>> {
        let mut due = Vec::from_iter(self.manifest.top_level.iter().rev());
        std::iter::from_fn(move || {
            let listed =
                Listed { manifest: &self.manifest, node: &self.manifest.nodes[*due.pop()?] };
            due.extend(listed.node.members.iter().rev().filter(|_| !listed.is_per_rank()));
            Some(listed)
        })
    }

    /// What [`listing`](Self::listing) has for `path`, if just one item has that path.
    pub fn listed(&self, path: &ItemPath) -> Option<Listed<'_>> {
        let node = (*self.manifest.by_path.get(path)?)?;
        Some(Listed { manifest: &self.manifest, node: &self.manifest.nodes[node] })
    }

    /// The top-level items, in order.
    pub fn top_level(&self) -> Result<Vec<Entry>> {
        self.manifest.top_level.iter().map(|&node| self.node_entry(node)).collect()
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        match &entry.home {
            Home::Manifest(node) => {
                self.node(*node)?.members.iter().map(|&node| self.node_entry(node)).collect()
            }
            Home::Shard(rank, stored) => {
                let members = self.shard(*rank)?.read(|archive| archive.members(stored))?;
                let adopt = |member: driver::Entry| {
                    let path = entry.path.keys().iter().chain(member.path().keys().last());
                    self.stored_entry(path.collect(), *rank, &member, member.head())
                };
                members.into_iter().map(adopt).collect()
            }
        }
    }

    /// The item with this path. Fails with [`ErrorKind::NotFound`](crate::ErrorKind::NotFound).
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        let missing = || error!(NotFound, "the checkpoint has no '{path}'");
        let keys = path.keys();
        // The manifest does not list the members of an item that is stored whole.
        let listed = (1..=keys.len()).rev().find_map(|len| {
            self.manifest.by_path.get(&keys[..len].iter().collect()).map(|node| (len, node))
        });
        let (len, node) = listed.ok_or_else(missing)?;
        let node = node.ok_or_else(|| error!(Invalid, "several items have the path '{path}'"))?;
        let (outer, rest) = (self.node_entry(node)?, &keys[len..]);
        match &outer.home {
            _ if rest.is_empty() => Ok(outer),
            Home::Manifest(_) => Err(missing()),
            Home::Shard(rank, stored) => {
                let found = self.shards[*rank].find(stored, rest)?.ok_or_else(missing)?;
                self.stored_entry(path.clone(), *rank, &found, found.head())
            }
        }
    }

    /// The whole item, with all that is below it. A sharded tensor is put together.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        Ok(match (&entry.home, entry.head.body()) {
            (_, Outline::Value(value)) => entry.head.with_body(value.clone()),
            (Home::Shard(rank, stored), _) => {
                let item = self.shard(*rank)?.read(|archive| archive.read(stored))?;
                entry.head.with_body(item.into_body())
            }
            (_, Outline::Composite(rule, _)) => {
                let members = self.members(entry)?;
                let members = members.iter().map(|member| self.read(member));
                let members = members.collect::<Result<Vec<_>>>()?;
                entry.head.with_body(Composite::new(rule.clone(), members)?)
            }
            _ => {
                let whole = Region::whole(tensor_spec(entry)?.shape())?;
                entry.head.with_body(self.read_box(entry, &whole)?)
            }
        })
    }

    /// A solid box of a tensor, row-major. A quantized tensor is refused.
    pub fn read_box(&self, entry: &Entry, region: &Region) -> Result<Tensor> {
        let whole = tensor_spec(entry)?;
        let mut axes = region.spans().iter().zip(whole.shape());
        let inside = axes.all(|(span, &extent)| span.step() == 1 && span.stop() <= extent);
        if !inside || region.spans().len() != whole.shape().len() {
            return Err(error!(Invalid, "{region} is no solid box of '{}', {whole}", entry.path));
        }
        match &entry.home {
            Home::Shard(rank, stored) => {
                self.shard(*rank)?.read(|archive| archive.read_slice(stored, &slices(region)))
            }
            Home::Manifest(node) => {
                let spec = TensorSpec::new(whole.dtype().clone(), region.shape())?;
                let mut bytes =
                    Buffer::for_overwrite(spec.byte_len()).map_err(about(&entry.path))?;
                self.fill(*node, region, &mut bytes)?;
                Ok(Tensor::new(spec, [bytes])?)
            }
        }
    }

    /// Checks every byte of every file, and that the files hold just what the manifest lists.
    pub fn verify(&self) -> Result<()> {
        self.shards.iter().try_for_each(Shard::verify)?;
        let mut listed = vec![1; self.shards.len()];
        for (index, node) in self.manifest.nodes.iter().enumerate() {
            match &node.stub {
                Some(Stub::Whole(spot)) => {
                    self.node_entry(index).map(|_| listed[spot.rank] += 1)?
                }
                Some(Stub::Pieces(pieces)) => pieces.iter().try_for_each(|piece| {
                    self.piece_entry(node, piece).map(|_| listed[piece.spot.rank] += 1)
                })?,
                None => {}
            }
        }
        self.shards.iter().zip(listed).try_for_each(|(shard, listed)| match shard.items()?.len() {
            held if held == listed => Ok(()),
            held => Err(shard.blame(error!(Damaged, "it holds {held} items instead of {listed}"))),
        })
    }

    /// Where a piece of `node` is stored, once that item is found to be the piece.
    pub(super) fn piece_entry(&self, node: &Node, piece: &StoredBox) -> Result<&driver::Entry> {
        self.stored(node, piece.spot, |stored| {
            let specs = stored.head().as_spec().zip(node.head.as_spec());
            stored.head().origin() == Some(&piece.region.offset())
                && specs.is_some_and(|(part, whole)| {
                    part.is_plain()
                        && part.dtype() == whole.dtype()
                        && part.shape() == piece.region.shape()
                })
        })
    }

    fn stored(
        &self,
        node: &Node,
        Spot { rank, position }: Spot,
        fits: impl FnOnce(&driver::Entry) -> bool,
    ) -> Result<&driver::Entry> {
        let (shard, path) = (&self.shards[rank], &node.path);
        let stored = shard.items()?.get(position);
        stored.filter(|stored| stored.path().name() == path.name() && fits(stored)).ok_or_else(
            || {
                shard.blame(error!(
                    Damaged,
                    "item {position} is not what the manifest lists for '{path}'"
                ))
            },
        )
    }

    fn node_entry(&self, index: usize) -> Result<Entry> {
        let node @ Node { path, head, .. } = &self.manifest.nodes[index];
        let Some(Stub::Whole(spot)) = node.stub else {
            return Ok(Entry {
                path: path.clone(),
                head: head.clone(),
                home: Home::Manifest(index),
            });
        };
        let fits = |stored: &driver::Entry| {
            stub::shown_spec(stored.head()).ok().as_ref() == head.as_spec()
        };
        self.stored_entry(path.clone(), spot.rank, self.stored(node, spot, fits)?, head)
    }

    /// The entry of a `stored` item, under the key and attributes of `label`.
    fn stored_entry(
        &self,
        path: ItemPath,
        rank: usize,
        stored: &driver::Entry,
        label: &Head,
    ) -> Result<Entry> {
        // The index has neither a long value nor the count of a group that was ended by a close.
        let outline = self.shards[rank].read(|archive| match stored.head().body() {
            Outline::Value(_) if stored.byte_len() > 0 => {
                Ok(archive.read(stored)?.head().into_body())
            }
            Outline::Composite(rule, None) => {
                Ok(Outline::Composite(rule.clone(), Some(archive.members(stored)?.len() as u64)))
            }
            outline => Ok(outline.clone()),
        })?;
        let home = Home::Shard(rank, Box::new(stored.clone()));
        Ok(Entry { path, head: label.with_body(outline), home })
    }

    pub(super) fn node(&self, index: usize) -> Result<&Node> {
        self.manifest.nodes.get(index).ok_or_else(foreign_entry)
    }

    fn shard(&self, rank: usize) -> Result<&Shard> {
        self.shards.get(rank).ok_or_else(foreign_entry)
    }
}

pub(super) fn slices(region: &Region) -> Vec<AxisSlice> {
    region.spans().iter().map(|span| (span.start()..span.stop()).into()).collect()
}

pub(super) fn foreign_entry() -> crate::Error {
    error!(Invalid, "the entry is of another checkpoint")
}

pub(super) fn tensor_spec(entry: &Entry) -> Result<&TensorSpec> {
    entry.spec().ok_or_else(|| error!(Mismatch, "the checkpoint's '{}' is no tensor", entry.path))
}
