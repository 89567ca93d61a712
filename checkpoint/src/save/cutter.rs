//! Does the work of all ranks in one process, an item at a time.

use std::sync::Arc;

use tensorwire_codec::strided::Tile;
use tensorwire_codec::{
    Composite, Event, Flat, Head, Item, ItemPath, Key, Outline, Preamble, Result, Tensor,
};
use tensorwire_mesh::{DistArray, Region};

use super::holding::Holding;
use super::spread::Spread;
use super::supply::Supplied;
use crate::error::{broken, error, of_mesh};
use crate::files::{SaveId, Seal};
use crate::layout::{Layout, Usher, can_cut};
use crate::manifest::scribe::Scribe;
use crate::manifest::stored;
use crate::manifest::stub::{self, Stub, is_per_rank};
use crate::seating::Seating;
use crate::tree::step;

/// Takes each event of a shard file, with that file's rank.
type Outlet<'o> = dyn FnMut(usize, Event<'_>) -> Result<()> + 'o;

/// Turns a stream of items into a checkpoint's files, as if some number of ranks had saved them.
///
/// It keeps the manifest, and no tensor. After an error it must be dropped.
#[derive(Debug)]
pub struct Cutter {
    rank_count: usize,
    scribe: Scribe,
    spread: Spread,
    usher: Usher,
    /// The usher's seatings so far. The first is of all ranks.
    seatings: Vec<Arc<Seating>>,
    /// The top level, then each composite that still takes members.
    open: Vec<Level>,
    scratch: Vec<u8>,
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

impl Cutter {
    /// Starts a checkpoint of `rank_count` ranks.
    pub fn new(id: SaveId, rank_count: usize, preamble: Preamble) -> Result<Self> {
        if rank_count == 0 {
            return Err(error!(Invalid, "a checkpoint needs at least one rank"));
        }
        let usher = Usher::new(0..rank_count)?;
        Ok(Self {
            rank_count,
            scribe: Scribe::new(id, preamble)?,
            spread: Spread::default(),
            seatings: vec![Seating::new(usher.seatings()[0].clone(), rank_count)?.into()],
            usher,
            open: vec![Level::default()],
            scratch: Vec::new(),
        })
    }

    /// Takes the next step: a whole item, which every rank is taken to hold, the head of a value or
    /// composite, or a close. `outlet` gets what follows from it for each rank's file.
    pub fn push(
        &mut self,
        flat: &Flat,
        mut outlet: impl FnMut(usize, Event<'_>) -> Result<()>,
    ) -> Result<()> {
        match flat {
            Flat::Item(item) => self.add_item(item, &mut outlet),
            Flat::Head(head) if head.as_spec().is_some() => {
                Err(error!(Invalid, "a tensor must come as a whole item"))
            }
            Flat::Head(head) => self.add(head.clone(), None, &mut outlet),
            _ => self.close(&mut outlet),
        }
    }

    /// As [`push`](Self::push), for a tensor that is cut as `array` says.
    pub fn push_sharded(
        &mut self,
        item: &Item,
        array: &DistArray,
        mut outlet: impl FnMut(usize, Event<'_>) -> Result<()>,
    ) -> Result<()> {
        let (path, level) = (self.next_path(item), self.level());
        let stray = array.ranks().find(|&rank| rank >= self.rank_count);
        match (item.as_tensor(), stray) {
            _ if level.rank.is_some() || level.is_per_rank => {
                Err(error!(Invalid, "it is part of an item that is stored whole"))
            }
            (None, _) => Err(error!(Invalid, "only a tensor can be cut")),
            (_, Some(rank)) => {
                Err(error!(Invalid, "it is placed on rank {rank}, which has no file"))
            }
            (Some(tensor), None) => self.cut(item.head(), tensor, Some(array), &mut outlet),
        }
        .map_err(|error| error.with_path(path))
    }

    /// Refuses to end while a composite still takes members.
    pub fn check_complete(&self) -> Result<()> {
        match &self.open[1..] {
            [] => Ok(()),
            [.., Level { path, .. }] => {
                Err(error!(Invalid, "the item is still open").with_path(path.clone()))
            }
        }
    }

    /// The bytes of the manifest, given each rank's seal in order.
    pub fn manifest(self, seals: &[Seal]) -> Result<Vec<u8>> {
        self.check_complete()?;
        if seals.len() != self.rank_count {
            return Err(error!(Misuse, "{} seals for {} ranks", seals.len(), self.rank_count));
        }
        self.scribe.finish(seals)
    }

    fn level(&self) -> &Level {
        &self.open[self.open.len() - 1]
    }

    fn next_path<B>(&self, item: &Item<B>) -> ItemPath {
        self.level().path.join(step(item.key(), self.level().seen))
    }

    fn add_item(&mut self, item: &Item, outlet: &mut Outlet<'_>) -> Result<()> {
        self.add(item.head(), item.as_tensor(), outlet)?;
        let members = item.as_composite().map_or(&[][..], Composite::members);
        members.iter().try_for_each(|member| self.add_item(member, outlet))
    }

    /// Adds one head, and the `tensor` that it is the head of.
    fn add(&mut self, head: Head, tensor: Option<&Tensor>, outlet: &mut Outlet<'_>) -> Result<()> {
        let &Level { rank: inside, is_per_rank, .. } = self.level();
        let is_listed = head.is_group() || matches!(head.body(), Outline::Value(_));
        let (rank, stored) = match (inside, tensor) {
            (Some(rank), _) => (rank, head.clone()),
            _ if is_listed && !is_per_rank => {
                return self.scribe.item(&head, None).map(|()| self.advance(&head, None));
            }
            (_, Some(tensor)) if !is_per_rank && can_cut(tensor.spec()) => {
                return self.cut(head, tensor, None, outlet);
            }
            _ => {
                let bytes = head.as_spec().unwrap_or(&stub::shown_spec(&head)?).byte_len();
                let rank = match head.key().and_then(Key::as_int).filter(|_| is_per_rank) {
                    Some(owner) => owner as usize % self.rank_count,
                    None => self.spread.whole(self.seatings[0].seats(), bytes),
                };
                let (path, number) = (self.next_path(&head), self.scribe.next_number());
                self.scribe.item(&head, Some(&Stub::Whole(rank.into())))?;
                (
                    rank,
                    Head::keyed(stored::key(path.keys().iter(), number, None), head.body().clone()),
                )
            }
        };
        outlet(rank, Event::Head(stored))?;
        for buffer in tensor.map_or(&[][..], Tensor::buffers) {
            outlet(rank, Event::Block(buffer))?;
        }
        self.advance(&head, Some(rank));
        Ok(())
    }

    /// Stores each box of a tensor with some of the ranks that hold it.
    fn cut(
        &mut self,
        head: Head,
        tensor: &Tensor,
        array: Option<&DistArray>,
        outlet: &mut Outlet<'_>,
    ) -> Result<()> {
        let (spec, mut layout) = (tensor.spec(), Layout::default());
        self.usher.add(&mut layout, spec, array)?;
        for seats in &self.usher.seatings()[self.seatings.len()..] {
            self.seatings.push(Seating::new(seats.clone(), self.rank_count)?.into());
        }
        let (stub, _) = self.spread.tensor(spec, &layout, &self.seatings, false)?;
        let (path, number) = (self.next_path(&head), self.scribe.next_number());
        self.scribe.item(&head, Some(&stub))?;

        let whole = Region::whole(spec.shape()).map_err(of_mesh)?;
        let tile = Supplied::of_tile(&Tile::new(tensor.values()), spec, whole.clone())?;
        let holding = Holding::Tile(spec.dtype().clone(), tile);
        let mut write = |rank, row, region: &Region| {
            let key = stored::key(path.keys().iter(), number, row);
            holding.write(key, Some(region), &mut self.scratch, &mut |event| outlet(rank, event))
        };
        match &stub {
            Stub::Grid(grid) => (grid.array(spec.shape())?.tiles_meeting(&whole))
                .try_for_each(|(piece, region)| write(grid.rank_of(piece), None, &region))?,
            Stub::Boxes(boxes) => (boxes.pieces.iter().enumerate())
                .try_for_each(|(row, (spot, region))| write(spot.rank, Some(row), region))?,
            _ => return Err(broken()),
        }
        self.advance(&head, None);
        Ok(())
    }

    fn close(&mut self, outlet: &mut Outlet<'_>) -> Result<()> {
        match *self.level() {
            Level { declared: Some(_), .. } => {
                Err(error!(Misuse, "only a group without a count is closed"))
            }
            Level { rank: Some(rank), .. } => outlet(rank, Event::Close),
            _ => self.scribe.close(),
        }?;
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
