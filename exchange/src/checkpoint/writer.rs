//! Writes all the files of a checkpoint from one process, an item at a time.

use std::collections::BTreeMap;
use std::path::Path;

use tensorwire_blocking_driver::{Composite, Flat, Head, Item, ItemPath, Key, Outline};
use tensorwire_mesh::{DistArray, Region};

use super::folder::{MANIFEST, in_file};
use super::manifest::Draft;
use super::shard::{self, ShardWriter};
use super::spread::Spread;
use super::state::check_array;
use super::stub::{self, Stub};
use super::{SaveOptions, about, is_per_rank, path_of};
use crate::error::error;
use crate::schedule::element_bytes;
use crate::{Error, Result, Tile};

/// Writes a checkpoint without a job, as if some number of ranks had saved it.
///
/// It keeps no item, and one open file for each rank. The folder's previous checkpoint stands, and
/// can be read, until [`finish`](Self::finish). After an error, every call repeats it.
#[derive(Debug)]
pub struct Writer {
    shards: Vec<ShardWriter>,
    draft: Draft,
    spread: Spread,
    /// The top level, then each composite that still takes members.
    open: Vec<Level>,
    scratch: Vec<u8>,
    failure: Option<Error>,
}

#[derive(Debug, Default)]
struct Level {
    path: ItemPath,
    declared: Option<u64>,
    seen: usize,
    is_per_rank: bool,
    /// The file that holds the composite, unless the manifest does.
    rank: Option<usize>,
}

impl Writer {
    /// Starts a checkpoint of `rank_count` ranks in `folder`, which is created if need be.
    pub fn create(
        folder: impl AsRef<Path>,
        rank_count: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        if rank_count == 0 {
            return Err(error!(Invalid, "a checkpoint needs at least one rank"));
        }
        let draft = Draft::create(folder.as_ref(), options)?;
        let shard = |rank| ShardWriter::create(folder.as_ref(), draft.claim.id, rank, options);
        let shards = (0..rank_count).map(shard).collect::<Result<_>>()?;
        let (spread, open) = (Spread::new(rank_count), vec![Level::default()]);
        Ok(Self { shards, draft, spread, open, scratch: Vec::new(), failure: None })
    }

    /// Writes the next step: a whole item, which every rank is taken to hold, the head of a value
    /// or composite, or a close. Each member of a [`PER_RANK`](super::PER_RANK) map is stored whole.
    pub fn write_flat(&mut self, flat: &Flat) -> Result<()> {
        self.attempt(|writer| match flat {
            Flat::Item(item) => writer.add_item(item),
            Flat::Head(head) if head.as_spec().is_some() => {
                Err(error!(Invalid, "a tensor must come as a whole item"))
            }
            Flat::Head(head) => writer.add(head.clone(), None),
            _ => writer.close(),
        })
    }

    /// Writes the next item, a row-major tensor of a whole-byte type, cut as `array` says. The
    /// array's boxes must cover it, and any two must be equal or apart.
    pub fn write_sharded(&mut self, item: &Item, array: &DistArray) -> Result<()> {
        self.attempt(|writer| {
            let path = writer.next_path(item);
            let (level, mut boxes) = (writer.level(), BTreeMap::<_, Vec<_>>::new());
            if level.rank.is_some() || level.is_per_rank {
                return Err(error!(Invalid, "'{path}' is part of an item that is stored whole"));
            }
            let tensor =
                item.as_tensor().ok_or_else(|| error!(Invalid, "'{path}' is no tensor"))?;
            check_array(tensor.spec(), Some(array)).map_err(about(&path))?;
            for rank in array.ranks() {
                if rank >= writer.shards.len() {
                    return Err(error!(
                        Invalid,
                        "'{path}' is placed on rank {rank}, which has no file"
                    ));
                }
                let tiles = array.tiles(rank).into_iter().filter(|tile| !tile.is_empty());
                tiles.for_each(|tile| boxes.entry(tile).or_default().push(rank));
            }
            let uncovered = |cause| error!(Invalid, "the boxes do not tile '{path}': {cause}");
            stub::check_cover(tensor.spec(), boxes.keys()).map_err(uncovered)?;
            writer.cut(item, boxes)
        })
    }

    /// Commits the files and then the manifest, and removes the previous checkpoint's files.
    pub fn finish(mut self) -> Result<()> {
        self.attempt(|writer| match &writer.open[1..] {
            [] => Ok(()),
            [.., Level { path, .. }] => Err(error!(Invalid, "'{path}' is still open")),
        })?;
        let seals = self.shards.into_iter().map(ShardWriter::finish).collect::<Result<Vec<_>>>()?;
        self.draft.commit(&seals)
    }

    fn attempt(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        action(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn level(&self) -> &Level {
        &self.open[self.open.len() - 1]
    }

    fn next_path<B>(&self, item: &Item<B>) -> ItemPath {
        path_of(item, &self.level().path, self.level().seen)
    }

    fn add_item(&mut self, item: &Item) -> Result<()> {
        self.add(item.head(), Some(item))?;
        let members = item.as_composite().map_or(&[][..], Composite::members);
        members.iter().try_for_each(|member| self.add_item(member))
    }

    /// Adds one head, with the payload that `item` has for it.
    fn add(&mut self, head: Head, item: Option<&Item>) -> Result<()> {
        let (path, everyone) = (self.next_path(&head), 0..self.shards.len());
        let &Level { rank: inside, is_per_rank, .. } = self.level();
        let is_listed = match head.body() {
            Outline::Composite(rule, _) => rule.spec().is_none(),
            outline => matches!(outline, Outline::Value(_)),
        };
        let rank = match (inside, item) {
            (Some(rank), _) => {
                self.shards[rank].write(|stream| stream.write_head(&head))?;
                rank
            }
            _ if is_listed && !is_per_rank => {
                self.draft.stream.write_head(&head).map_err(in_file(MANIFEST))?;
                self.advance(&head, None);
                return Ok(());
            }
            (_, Some(item)) if !is_per_rank && head.as_spec().is_some_and(stub::can_cut) => {
                let whole = Region::whole(stub::shown_spec(&head)?.shape())?;
                let boxes = Some((whole, everyone.collect())).filter(|(all, _)| !all.is_empty());
                return self.cut(item, boxes);
            }
            _ => {
                let owner = head.key().and_then(Key::as_int).filter(|_| is_per_rank);
                let owner = owner.map(|rank| rank as usize % everyone.len());
                let rank = owner.unwrap_or_else(|| self.spread.lightest(everyone));
                let spec = stub::shown_spec(&head)?;
                let spot = self.spread.give(rank, head.as_spec().unwrap_or(&spec).byte_len());
                let stub = head.with_body(Stub::Whole(spot).encode(&spec)?);
                self.draft.stream.write_item(&stub).map_err(in_file(MANIFEST))?;
                self.shards[rank]
                    .write(|stream| shard::begin_whole(stream, &path, head.clone()))?;
                rank
            }
        };
        for buffer in item.map_or(&[][..], Item::buffers) {
            self.shards[rank].write(|stream| stream.write_payload(buffer))?;
        }
        self.advance(&head, Some(rank));
        Ok(())
    }

    /// Stores each box of a tensor with some of the ranks that hold it.
    fn cut(
        &mut self,
        item: &Item,
        boxes: impl IntoIterator<Item = (Region, Vec<usize>)>,
    ) -> Result<()> {
        let (path, tensor) =
            (self.next_path(item), item.as_tensor().expect("only tensors are cut"));
        let (element_bytes, mut pieces) = (element_bytes(tensor.dtype())?, Vec::new());
        let whole = Tile::new(tensor.values()).place(tensor.shape(), element_bytes)?;
        for (region, holders) in boxes {
            pieces.extend(self.spread.share(&region, element_bytes, holders));
        }
        for piece in &pieces {
            let (what, elements) =
                ((&path, tensor.dtype(), &piece.region), whole.piece(&piece.region));
            self.shards[piece.spot.rank].write(|stream| {
                shard::write_piece(stream, what, elements, &mut self.scratch, false)
            })?;
        }
        let stub = item.with_body(Stub::Pieces(pieces).encode(tensor.spec())?);
        self.draft.stream.write_item(&stub).map_err(in_file(MANIFEST))?;
        self.advance(&item.head(), None);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        match self.level().rank {
            Some(rank) => self.shards[rank].write(|stream| stream.close_group())?,
            None => self.draft.stream.close_group()?,
        }
        self.open.pop();
        self.leave_full();
        Ok(())
    }

    /// Moves past a head that went to the file of `rank`, or to the manifest.
    fn advance(&mut self, head: &Head, rank: Option<usize>) {
        let (path, parent) = (self.next_path(head), self.open.len() - 1);
        self.open[parent].seen += 1;
        if let Outline::Composite(_, declared) = *head.body() {
            self.open.push(Level { path, declared, seen: 0, is_per_rank: is_per_rank(head), rank });
        }
        self.leave_full();
    }

    fn leave_full(&mut self) {
        while self.open.pop_if(|level| level.declared == Some(level.seen as u64)).is_some() {}
    }
}
