//! An open checkpoint: its items by path, and their data.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tensorwire_blocking_driver::{
    self as driver, Archive, Body, Composite, Head, Item, ItemPath, Key, Limits, Outline, Preamble,
    Result, Value, check_headroom,
};
use tensorwire_checkpoint::{Listed, MANIFEST, Manifest, Stored};

use crate::entry::{Entry, Home};
use crate::parallel;
use crate::place::store_at;
use crate::shard::{Counted, Shard, Shelf};
use crate::store::{Store, error};

/// A sharded checkpoint that is open for reading.
///
/// Opening finds every file to be the one that the manifest lists. After that, a call reads and
/// verifies only what it needs. If a save removes a file that a call needs, it fails as `Replaced`.
#[derive(Debug)]
pub struct Checkpoint {
    manifest: Manifest,
    shards: Vec<Shard>,
    shelf: Arc<Shelf>,
}

impl Checkpoint {
    /// Whether `folder` has a manifest, sound or not.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        let has_manifest = |store: Arc<dyn Store>| match store.head(MANIFEST) {
            Ok(len) => len.is_some(),
            Err(error) => error.kind() == driver::ErrorKind::Damaged,
        };
        store_at(folder.as_ref()).is_ok_and(has_manifest)
    }

    /// Opens the checkpoint in `folder`.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(folder: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        let store = store_at(folder.as_ref())?;
        Self::open_in(store.clone(), &fetch(&*store)?, limits, (0, 1))
    }

    /// The bytes of the manifest, which one rank fetches for all.
    pub fn fetch_manifest(folder: impl AsRef<Path>) -> Result<Vec<u8>> {
        fetch(&*store_at(folder.as_ref())?)
    }

    /// Opens it as one of `rank_count` ranks, which share the checks of the files.
    pub fn open_as(
        folder: impl AsRef<Path>,
        manifest: &[u8],
        (rank, rank_count): (usize, usize),
    ) -> Result<Self> {
        Self::open_in(store_at(folder.as_ref())?, manifest, Limits::default(), (rank, rank_count))
    }

    pub(crate) fn open_in(
        store: Arc<dyn Store>,
        bytes: &[u8],
        limits: Limits,
        (rank, rank_count): (usize, usize),
    ) -> Result<Self> {
        let manifest = Manifest::parse(bytes, limits);
        let manifest = manifest.map_err(|error| error.with_file(store.locate(MANIFEST)))?;
        let bytes_read = if rank == 0 { bytes.len() as u64 } else { 0 }.into();
        let shelf = Arc::new(Shelf { store, id: manifest.id(), limits, bytes_read });
        check_headroom((manifest.seals().len() * size_of::<Shard>()) as u64)?;
        let shard = |(rank, &seal)| Shard::new(&shelf, rank, seal);
        let shards: Vec<_> = manifest.seals().iter().enumerate().map(shard).collect();
        // A run of files, as a rank's part of a tensor lies in a run of them.
        let [start, end] = [rank, rank + 1].map(|n| (n * shards.len()).div_ceil(rank_count.max(1)));
        parallel::for_each(&*shelf.store, shards.iter().take(end).skip(start), Shard::check_seal)?;
        Ok(Self { manifest, shards, shelf })
    }

    /// What it holds, and where.
    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// The metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        self.manifest.preamble()
    }

    /// How many ranks saved it.
    pub fn rank_count(&self) -> usize {
        self.shards.len()
    }

    /// The length of the ranks' files together.
    pub fn byte_len(&self) -> u64 {
        self.manifest.seals().iter().fold(0, |sum, seal| sum.saturating_add(seal.byte_len()))
    }

    /// How many bytes of the folder's files have been read through this value, opening included.
    pub fn bytes_read(&self) -> u64 {
        self.shelf.bytes_read.load(Relaxed)
    }

    /// Every item that the manifest lists, each before its members, without a read of any file. The
    /// members of per-rank maps are left out.
    pub fn listing(&self) -> impl Iterator<Item = Listed<'_>> {
        let mut due = Vec::from_iter(self.manifest.top_level().rev());
        std::iter::from_fn(move || {
            let listed = due.pop()?;
            due.extend(listed.members().rev().filter(|_| !listed.is_per_rank()));
            Some(listed)
        })
    }

    /// What the manifest lists at `path`, if just one item has that path.
    pub fn listed(&self, path: &ItemPath) -> Option<Listed<'_>> {
        self.manifest.find(path).ok().and_then(|(listed, rest)| rest.is_empty().then_some(listed))
    }

    /// The top-level items, in order.
    pub fn top_level(&self) -> Result<Vec<Entry>> {
        collect(self.manifest.top_level().map(|listed| self.listed_entry(listed)))
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        match &entry.home {
            Home::Manifest(number) => match self.item(*number)? {
                listed if listed.is_per_rank() && listed.members().next().is_none() => {
                    collect(listed.stored()?.iter().map(|member| self.whole_entry(member)))
                }
                listed => collect(listed.members().map(|member| self.listed_entry(member))),
            },
            Home::Shard(rank, stored) => {
                let members = self.read_stored(entry, |archive, _| archive.members(stored))?;
                let adopt = |member: driver::Entry| {
                    let path = entry.path.keys().iter().chain(member.path().keys().last());
                    self.stored_entry(path.collect(), *rank, &member, |head| head)
                };
                collect(members.into_iter().map(adopt))
            }
        }
    }

    /// The item with this path. Fails as `NotFound`.
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        let missing =
            || error!(NotFound, "the checkpoint has no such item").with_path(path.clone());
        let (outer, rest) = match self.manifest.find(path)? {
            (listed, [key, rest @ ..]) if !listed.is_whole() => {
                (self.whole_entry(&listed.stored_member(key).ok_or_else(missing)?)?, rest)
            }
            (listed, rest) => (self.listed_entry(listed)?, rest),
        };
        match &outer.home {
            Home::Shard(rank, stored) if !rest.is_empty() => {
                let found = self.shards[*rank].find(stored, rest)?.ok_or_else(missing)?;
                self.stored_entry(path.clone(), *rank, &found, |head| head)
            }
            _ => Ok(outer),
        }
    }

    /// The whole item, with all that is below it. A sharded tensor is put together.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        Ok(match (&entry.home, entry.head.body()) {
            (_, Outline::Value(value)) => {
                check_headroom(head_bytes(&entry.head))?;
                entry.head.with_body(value.clone())
            }
            (Home::Shard(rank, _), _) => {
                let item = self.read_stored(entry, |archive, stored| archive.read(stored))?;
                entry.head.with_body(retie_members(item, *rank)?.into_body())
            }
            (_, Outline::Composite(rule, _)) => {
                let members = self.members(entry)?;
                let members = collect(members.iter().map(|member| self.read(member)))?;
                entry.head.with_body(Composite::new(rule.clone(), members)?)
            }
            _ => entry.head.with_body(self.read_all(entry)?),
        })
    }

    /// Checks every byte of every file, and that the files hold just what the manifest lists.
    pub fn verify(&self) -> Result<()> {
        let all = || (0..).map_while(|number| self.manifest.item(number));
        for (rank, shard) in self.shards.iter().enumerate() {
            shard.verify(|key| {
                let mut stored = all().flat_map(|listed| listed.stored().unwrap_or_default());
                Some(stored.find(|stored| stored.rank() == rank && stored.key() == *key)?.path())
            })?;
        }
        let mut counts = vec![1; self.shards.len()];
        for listed in all() {
            for stored in listed.stored()? {
                self.shards[stored.rank()].item(&stored)?;
                counts[stored.rank()] += 1;
            }
        }
        self.shards.iter().zip(counts).try_for_each(|(shard, listed)| match shard.item_count()? {
            held if held == listed => Ok(()),
            held => Err(shard.blame(error!(Damaged, "it holds {held} items instead of {listed}"))),
        })
    }

    pub(crate) fn store(&self) -> &dyn Store {
        &*self.shelf.store
    }

    pub(crate) fn item(&self, number: usize) -> Result<Listed<'_>> {
        self.manifest.item(number).ok_or_else(foreign_entry)
    }

    pub(crate) fn shard(&self, rank: usize) -> Result<&Shard> {
        self.shards.get(rank).ok_or_else(foreign_entry)
    }

    /// Reads an entry that lies in a shard file.
    pub(crate) fn read_stored<T>(
        &self,
        entry: &Entry,
        action: impl FnOnce(&Archive<Counted>, &driver::Entry) -> Result<T>,
    ) -> Result<T> {
        let Home::Shard(rank, stored) = &entry.home else { return Err(foreign_entry()) };
        self.shard(*rank)?.read(top_path(&entry.path, stored), |archive| action(archive, stored))
    }

    fn listed_entry(&self, listed: Listed<'_>) -> Result<Entry> {
        if listed.is_whole() {
            return self.whole_entry(&listed.stored()?[0]);
        }
        let path = listed.path();
        check_headroom(size_of_val(path.keys()) as u64 + head_bytes(listed.head()))?;
        Ok(Entry { path, head: listed.head().clone(), home: Home::Manifest(listed.number()) })
    }

    fn whole_entry(&self, stored: &Stored<'_>) -> Result<Entry> {
        let item = self.shards[stored.rank()].item(stored)?;
        self.stored_entry(stored.path(), stored.rank(), item, |head| stored.label(head))
    }

    fn stored_entry(
        &self,
        path: ItemPath,
        rank: usize,
        stored: &driver::Entry,
        label: impl FnOnce(Head) -> Head,
    ) -> Result<Entry> {
        check_headroom((2 * size_of_val(path.keys()) + 1024) as u64)?;
        // The index has neither a long value nor the count of a group that was ended by a close.
        let complete = |archive: &Archive<_>| match stored.head().body() {
            Outline::Value(_) if stored.byte_len() > 0 => {
                Ok(archive.read(stored)?.head().into_body())
            }
            Outline::Composite(rule, None) => {
                Ok(Outline::Composite(rule.clone(), Some(archive.members(stored)?.len() as u64)))
            }
            outline => Ok(outline.clone()),
        };
        let outline = self.shards[rank].read(top_path(&path, stored), complete)?;
        let head = label(retie(stored.head().with_body(outline), rank));
        Ok(Entry { path, head, home: Home::Shard(rank, Box::new(stored.clone())) })
    }
}

pub(crate) fn fetch(store: &dyn Store) -> Result<Vec<u8>> {
    let Some((len, source)) = store.get(MANIFEST)? else {
        // Only a listing tells that the bucket itself is missing.
        let files =
            if store.is_remote() { store.list()? } else { store.list().unwrap_or_default() };
        let advice = if files.iter().any(|name| name.ends_with(".distcp")) {
            "; PyTorch wrote this folder, so use its own reader, or tensorwire.convert"
        } else if store.folders().is_ok_and(|all| all.iter().any(|it| it.starts_with("step-"))) {
            "; name one of the step-N folders in it"
        } else {
            ""
        };
        let none = error!(NotFound, "no checkpoint is here: there is no {MANIFEST}{advice}");
        return Err(none.with_file(store.locate("")));
    };
    let read = || {
        let mut bytes = Vec::new();
        Manifest::check_len(len)?;
        let reserved = bytes.try_reserve_exact(len as usize);
        reserved.map_err(|_| error!(OutOfMemory, "out of memory for its {len} bytes"))?;
        source.take(len).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error: driver::Error| error.with_file(store.locate(MANIFEST)))
}

/// More than the memory of a copy of `head`.
fn head_bytes(head: &Head) -> u64 {
    let len = |value: &Value| match value {
        Value::Numbers(numbers) => numbers.as_bytes().len(),
        _ => value.as_str().map(str::as_bytes).or(value.as_bytes()).map_or(0, <[u8]>::len),
    };
    let attributes = head.attributes().iter().map(|(name, value)| 192 + name.len() + len(value));
    let body = if let Outline::Value(value) = head.body() { len(value) } else { 0 };
    (1024 + body + attributes.sum::<usize>()) as u64
}

/// Collects as many as a manifest lists, or finds that there is no memory for them.
fn collect<T>(items: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let (mut all, count) = (Vec::new(), items.size_hint().0);
    all.try_reserve_exact(count)
        .map_err(|_| error!(OutOfMemory, "out of memory for {count} items"))?;
    for item in items {
        all.push(item?);
    }
    Ok(all)
}

/// The path in the checkpoint of the top-level item of a shard file that `stored` lies in.
fn top_path(path: &ItemPath, stored: &driver::Entry) -> impl FnOnce(&Key) -> Option<ItemPath> {
    let len = path.keys().len().saturating_sub(stored.depth());
    move |_| Some(path.keys()[..len].iter().collect())
}

/// Each file has numbered its ties from 0, and the manifest too.
fn retie<B>(item: Item<B>, rank: usize) -> Item<B> {
    match item.tie() {
        Some(tie) => item.with_tie((rank as u64 + 1) << 32 | tie),
        None => item,
    }
}

fn retie_members(item: Item, rank: usize) -> Result<Item> {
    if item.walk().skip(1).all(|member| member.tie().is_none()) {
        return Ok(item);
    }
    let label = item.head();
    let Body::Composite(composite) = item.into_body() else { unreachable!("it has members") };
    let (rule, members) = composite.into_parts();
    let members = members.into_iter().map(|member| retie_members(retie(member, rank), rank));
    Ok(label.with_body(Composite::new(rule, members.collect::<Result<Vec<_>>>()?)?))
}

fn foreign_entry() -> driver::Error {
    error!(Misuse, "the entry is of another checkpoint")
}
