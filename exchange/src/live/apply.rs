//! Turns staged steps into the targets' new contents: all blocks are checked, and only then written.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tensorwire_blocking_driver::coding::{CodingError, Method, Patch};
use tensorwire_blocking_driver::strided::Placed;
use tensorwire_blocking_driver::{Buffer, check_headroom, spread, threads};

use super::blocks::{Block, Segment};
use super::message::{Layer, Offer};
use super::plan::{Plan, Rival};
use super::report::Update;
use super::stage::{Stage, Step, is_whole};
use super::store::Scratch;
use crate::error::error;
use crate::threads::lock;
use crate::{Result, Sharded, TileMut};

/// Patches, which spare decoding a delta twice, may take the targets' bytes divided by this.
const PATCH_SHARE: usize = 4;
/// The least work that is worth starting a thread for.
const THREAD_BYTES: usize = 4 << 20;

/// A version that has all come, and that every rank of the worker has chosen.
#[derive(Clone, Debug)]
pub struct Staged {
    pub(super) plan: Arc<Plan>,
    pub(super) offer: Arc<Offer>,
    pub(super) steps: Vec<Arc<Step>>,
    /// Whether the targets were thought to hold an earlier serial of the same run.
    is_sequel: bool,
}

/// Proof that a version fits the targets. They stay borrowed until it is written.
pub(super) struct Checked<'a> {
    targets: Targets<'a>,
    /// For each block of each batch, what its check has left to write.
    patches: Vec<Vec<Option<Patch>>>,
}

struct Targets<'a> {
    staged: &'a Staged,
    tiles: Vec<Placed<'a, true>>,
}

/// A rank of the publisher, and one of its batches.
type BatchId = (usize, usize);
/// What each rival would be, and the tile that it must equal.
type Copies = BTreeMap<usize, Mutex<Buffer>>;

impl Staged {
    pub(super) fn new(stage: &Stage, serial: u64) -> Option<Self> {
        let (steps, is_sequel) = stage.path(serial);
        let offer = steps.last().filter(|step| step.offer.serial == serial)?.offer.clone();
        Some(Self { plan: stage.plan.clone(), offer, steps, is_sequel })
    }

    /// The number that the publisher gave it.
    pub fn version(&self) -> u64 {
        self.offer.version
    }

    /// The tensors that it fills: the subscriber's targets, or if it has none, all that are
    /// published, whole.
    pub fn targets(&self) -> &[Sharded] {
        &self.plan.targets
    }

    /// The further names of published tensors, each with the tensor's first.
    pub fn aliases(&self) -> &BTreeMap<String, String> {
        &self.plan.aliases
    }

    /// The distinct notes that the publisher's ranks have sent along.
    pub fn notes(&self) -> impl Iterator<Item = &[u8]> {
        self.offer.notes.iter().map(Vec::as_slice)
    }

    /// Decodes and verifies every block, and writes nothing. It gives `None` if the targets are not
    /// the base of the deltas.
    pub(super) fn check<'a>(&'a self, tiles: &'a mut [TileMut<'_>]) -> Result<Option<Checked<'a>>> {
        let targets = Targets { staged: self, tiles: self.plan.holdings.place_mut(tiles)? };
        let copies = self.copies()?;
        match targets.check(&copies) {
            Ok(patches) => self.compare(&copies).map(|()| Some(Checked { targets, patches })),
            Err(CodingError::WrongBase { .. } | CodingError::AlreadyApplied)
                if !self.steps[0].is_whole =>
            {
                Ok(None)
            }
            Err(cause) => {
                let error =
                    error!(Damaged, "version {} cannot be decoded: {cause}", self.version());
                Err(error.with_cause(cause))
            }
        }
    }

    fn copies(&self) -> Result<Copies> {
        let (slots, rivals) = (self.plan.holdings.slots(), &self.plan.rivals);
        let numbers = (slots.len()..).zip(rivals).flat_map(|(number, it)| [number, it.tile]);
        let copy = |number| {
            let len = slots[self.plan.tile(number)].byte_len();
            Ok((number, Buffer::zeroed(len as u64)?.into()))
        };
        BTreeSet::from_iter(numbers).into_iter().map(copy).collect()
    }

    fn compare(&self, copies: &Copies) -> Result<()> {
        let slots = self.plan.holdings.slots();
        for (rival, Rival { name, tile }) in (slots.len()..).zip(&self.plan.rivals) {
            if lock(&copies[&rival])[..] != lock(&copies[tile])[..] {
                return Err(error!(
                    Mismatch,
                    "{:?} and {name:?} are one tensor in the target, but differ in the source: \
                     untie them, or leave one out",
                    slots[*tile].name
                ));
            }
        }
        Ok(())
    }

    fn batches(&self) -> impl Iterator<Item = BatchId> {
        let supplies = self.plan.supplies.iter();
        supplies.flat_map(|(&rank, it)| (0..it.blocks.batches()).map(move |batch| (rank, batch)))
    }

    /// Each block, with the stored ones that make it: deltas, after a whole one if there is any.
    fn blocks(&self, (rank, batch): BatchId) -> impl Iterator<Item = (Block<'_>, Vec<&[u8]>)> {
        let layers = self.steps.iter().flat_map(|step| &step.layers[&rank][batch]);
        let mut layers = Vec::from_iter(layers.map(Layer::blocks));
        self.plan.supplies[&rank].blocks.batch(batch).map(move |block| {
            let mut stored = Vec::from_iter(layers.iter_mut().filter_map(Iterator::next));
            stored.drain(..stored.iter().rposition(|it| is_whole(it)).unwrap_or(0));
            (block, stored)
        })
    }
}

impl Checked<'_> {
    /// It can fail only if another thread has written to the targets since the check.
    pub(super) fn write(self) -> Result<Update> {
        let Self { mut targets, patches } = self;
        let staged @ Staged { plan, steps, is_sequel, offer } = targets.staged;
        let (mut changed, mut scratch) =
            (vec![!is_sequel; targets.tiles.len()], Scratch::default());
        let blocks = staged.batches().flat_map(|batch| staged.blocks(batch));
        for ((block, stored), patch) in blocks.zip(patches.into_iter().flatten()) {
            let is_rival = block.segments().any(|it| it.spot.tile >= changed.len());
            if !is_rival && stored.iter().any(|it| Method::of(it) != Ok(Method::Unchanged)) {
                targets.write(&block, &stored, patch, &mut changed, &mut scratch).map_err(
                    |_| {
                        let names = plan.targets.iter().map(|target| target.name().to_owned());
                        error!(Invalid, "the targets were written to during apply")
                            .with_dirty(names.collect())
                    },
                )?;
            }
        }
        let slots = plan.holdings.slots().iter().zip(changed);
        let mut changed = Vec::from_iter(slots.filter(|it| it.1).map(|it| it.0.name.clone()));
        changed.dedup();
        Ok(Update {
            version: offer.version,
            bytes: steps.iter().map(|step| step.bytes as u64).sum(),
            dense_bytes: plan.bytes() as u64,
            fetch_time: steps.iter().map(|step| step.time).sum(),
            apply_time: Duration::ZERO,
            changed,
        })
    }
}

impl Targets<'_> {
    fn check(&self, copies: &Copies) -> Result<Vec<Vec<Option<Patch>>>, CodingError> {
        let (staged, bytes) = (self.staged, self.staged.plan.bytes());
        let batches = Vec::from_iter(staged.batches().map(|batch| (batch, OnceLock::new())));
        let (queue, spent) = (Mutex::new(batches.iter()), AtomicUsize::new(0));
        let take = || lock(&queue).next();
        let has_room = |patch: &Patch| {
            spent.fetch_add(patch.size_bytes(), Ordering::Relaxed) < bytes / PATCH_SHARE
                && check_headroom(patch.size_bytes() as u64).is_ok()
        };
        spread(threads().min(bytes / THREAD_BYTES), &|| {
            let mut scratch = Scratch::default();
            while let Some((batch, outcome)) = take() {
                let patches = staged.blocks(*batch).map(|(block, stored)| {
                    Ok(self.check_block(&block, &stored, copies, &mut scratch)?.filter(has_room))
                });
                _ = outcome.set(patches.collect());
            }
        });
        let outcomes = batches.into_iter().map(|(_, outcome)| outcome.into_inner());
        outcomes.map(|outcome| outcome.expect("every batch is taken")).collect()
    }

    fn check_block(
        &self,
        block: &Block<'_>,
        stored: &[&[u8]],
        copies: &Copies,
        scratch: &mut Scratch,
    ) -> Result<Option<Patch>, CodingError> {
        let plan = &self.staged.plan;
        let is_compared = block.segments().any(|it| copies.contains_key(&it.spot.tile));
        if let ([delta], false) = (stored, is_compared || is_whole(stored[0])) {
            let Scratch { coder, base, .. } = scratch;
            let base = block.read(|spot| self.tiles[plan.tile(spot.tile)].read(&spot.region), base);
            return coder.prepare(delta, base);
        }
        self.decode(block, stored, scratch)?;
        for Segment { spot, at, in_block } in block.segments() {
            let Some(mut copy) = copies.get(&spot.tile).map(lock) else { continue };
            let (slot, mut copy) =
                (&plan.holdings.slots()[plan.tile(spot.tile)], TileMut::new(&mut copy));
            let mut copy =
                copy.place(&slot.shape, slot.element_bytes).expect("it has the tile's size");
            copy.piece(&spot.region).write(at, &scratch.new[in_block]);
        }
        Ok(None)
    }

    fn write(
        &mut self,
        block: &Block<'_>,
        stored: &[&[u8]],
        patch: Option<Patch>,
        changed: &mut [bool],
        scratch: &mut Scratch,
    ) -> Result<(), CodingError> {
        match (patch, block.segments().next()) {
            (Some(patch), Some(Segment { spot, at, in_block })) => {
                let mut piece = self.tiles[spot.tile].piece(&spot.region);
                if in_block.len() == block.len() && piece.run_left(at) >= block.len() {
                    patch.apply(piece.bytes_mut(at, block.len()));
                    changed[spot.tile] = true;
                    return Ok(());
                }
                self.gather(block, &mut scratch.new);
                patch.apply(&mut scratch.new);
            }
            _ => self.decode(block, stored, scratch)?,
        }
        for Segment { spot, at, in_block } in block.segments() {
            let (tile, new) = (&mut self.tiles[spot.tile], &scratch.new[in_block]);
            changed[spot.tile] = changed[spot.tile]
                || tile.read(&spot.region).view(at, new.len(), &mut scratch.base) != new;
            tile.piece(&spot.region).write(at, new);
        }
        Ok(())
    }

    /// Makes the block's new bytes in the scratch memory.
    fn decode(
        &self,
        block: &Block<'_>,
        stored: &[&[u8]],
        Scratch { coder, new, .. }: &mut Scratch,
    ) -> Result<(), CodingError> {
        let (whole, deltas) = stored.split_at(usize::from(is_whole(stored[0])));
        new.resize(block.len(), 0);
        match whole.first() {
            Some(whole) => coder.decompress(whole, new)?,
            None => self.gather(block, new),
        }
        deltas.iter().try_for_each(|delta| coder.apply_in_place(delta, new))
    }

    /// Copies the block's present bytes.
    fn gather(&self, block: &Block<'_>, bytes: &mut Vec<u8>) {
        bytes.resize(block.len(), 0);
        for Segment { spot, at, in_block } in block.segments() {
            let piece = self.tiles[self.staged.plan.tile(spot.tile)].read(&spot.region);
            piece.read(at, &mut bytes[in_block]);
        }
    }
}
