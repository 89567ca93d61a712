//! Fills the callers' tiles from a checkpoint, by the plan that `bands` makes.

use std::collections::BTreeMap;

use tensorwire_blocking_driver::{self as driver, Buffer, ItemPath, TensorSpec};
use tensorwire_mesh::{DistArray, Region};

use super::bands::{Home, Landing, Planner, Read, Round, Wants};
use super::reader::{foreign_entry, slices, tensor_spec};
use super::state::own_boxes;
use super::stub::Stub;
use super::{Checkpoint, about, entry};
use crate::error::error;
use crate::group::{Moves, WINDOW};
use crate::protocol::{broken, decode, encode};
use crate::schedule::element_bytes;
use crate::{Group, Result, Tile, TileMut};
use tensorwire_blocking_driver::strided::{Piece, Placed, Sink};

/// Bytes that cannot be read into place pass through a buffer of this size, which stays in cache.
const BOUNCE_BYTES: usize = 256 << 10;

/// A tensor that a rank wants a part of, and the memory for that part.
#[derive(Debug)]
pub struct Target<'a> {
    path: ItemPath,
    spec: TensorSpec,
    array: Option<DistArray>,
    tiles: Vec<TileMut<'a>>,
}

impl<'a> Target<'a> {
    /// The stored tensor at `path`, which must have the type and shape of `spec`, laid out as
    /// `array`. The `tiles` are this rank's, in the order of [`DistArray::tiles`].
    ///
    /// An array made from boxes need list only this rank's. They may overlap or leave gaps.
    pub fn sharded(
        path: ItemPath,
        spec: TensorSpec,
        array: DistArray,
        tiles: impl Into<Vec<TileMut<'a>>>,
    ) -> Self {
        Self { path, spec, array: Some(array), tiles: tiles.into() }
    }

    /// As [`sharded`](Self::sharded), for a tensor that this rank wants all of.
    pub fn replicated(path: ItemPath, spec: TensorSpec, tile: TileMut<'a>) -> Self {
        Self { path, spec, array: None, tiles: vec![tile] }
    }
}

/// A rank's tiles of tensors that are stored in pieces, and for each its node, offset and shape.
#[derive(Default)]
struct Shared<'a> {
    tiles: Vec<Placed<'a, true>>,
    boxes: Vec<(usize, [Vec<u64>; 2])>,
}

/// A tile of a tensor that is stored whole, which its rank reads alone.
struct Private<'a> {
    /// Whose file holds it.
    rank: usize,
    stored: Box<driver::Entry>,
    region: Region,
    tile: Placed<'a, true>,
}

impl Checkpoint {
    /// Fills every rank's `targets` collectively. Each block is read by one rank, which passes on
    /// what the others want of it.
    ///
    /// Ranks may ask for different tensors, and for any subset. If one is missing or has another
    /// type or shape, all ranks get an error that names it, and no tile is touched. After any other
    /// error, the tiles hold unspecified bytes.
    pub fn load(&self, group: &Group, targets: &mut [Target<'_>]) -> Result<()> {
        let call = format!("loading checkpoint {:016x}", self.manifest.id.0);
        let bound = self.bind(group.rank(), targets).and_then(|b| Ok((encode(&b.0.boxes)?, b)));
        let (own, (shared, private)) = group.agree_in(&call, bound)?;
        let all = group.all_gather(&own)?;
        let planned = wants(&all).and_then(|wants| self.plan(group.rank(), group.size(), &wants));
        let (rounds, mut staging) = group.agree_in(&call, planned)?;
        for round in &rounds {
            let read = self.read_round(round, &shared.tiles, &mut staging);
            let moves = read.and_then(|()| moves(round, &shared.tiles, &staging));
            group.transfer(&call, &mut group.agree_in(&call, moves)?, WINDOW)?;
        }
        group.agree_in(&call, private.iter().try_for_each(|tile| self.read_private(tile)))
    }

    /// Fills `bytes` with a box of the tensor at `node`, as a load by one rank.
    pub(super) fn fill(&self, node: usize, region: &Region, bytes: &mut [u8]) -> Result<()> {
        let spec = self.node(node)?.head.as_spec().ok_or_else(foreign_entry)?;
        let mut tile = TileMut::new(bytes);
        let tiles = [tile.place(&region.shape(), element_bytes(spec.dtype())?)?];
        let wants = Wants::from([(0, vec![(0, region.clone())])]);
        let (rounds, mut staging) = self.plan(0, 1, &[(node, wants)].into())?;
        for round in &rounds {
            self.read_round(round, &tiles, &mut staging)?;
            let Moves { sends, receives } = moves(round, &tiles, &staging)?;
            for ((_, mut source), (_, mut sink)) in sends.into_iter().zip(receives) {
                sink.fill_from(&mut source);
            }
        }
        Ok(())
    }

    fn bind<'a>(
        &self,
        rank: usize,
        targets: &'a mut [Target<'_>],
    ) -> Result<(Shared<'a>, Vec<Private<'a>>)> {
        let (mut shared, mut private) = (Shared::default(), Vec::new());
        for Target { path, spec, array, tiles } in targets {
            let entry = self.entry(path)?;
            let stored = tensor_spec(&entry)?;
            let is_same = (stored.dtype(), stored.shape()) == (spec.dtype(), spec.shape());
            if !is_same || stored.quantization().is_some() {
                return Err(error!(Mismatch, "wants '{path}' as {spec}, but it is {stored}"));
            }
            let regions =
                own_boxes(spec, array.as_ref(), rank, tiles.len()).map_err(about(path))?;
            for (region, tile) in regions.into_iter().zip(tiles) {
                let tile = tile.place(&region.shape(), element_bytes(spec.dtype())?);
                let tile = tile.map_err(about(path))?;
                match entry.home {
                    _ if region.is_empty() => {}
                    entry::Home::Shard(rank, ref stored) => {
                        private.push(Private { rank, stored: stored.clone(), region, tile })
                    }
                    entry::Home::Manifest(node) => {
                        shared.tiles.push(tile);
                        shared.boxes.push((node, [region.offset(), region.shape()]));
                    }
                }
            }
        }
        Ok((shared, private))
    }

    /// The rounds of `rank`, and its staging memory.
    fn plan(
        &self,
        rank: usize,
        size: usize,
        wants: &BTreeMap<usize, Wants>,
    ) -> Result<(Vec<Round<'_>>, Buffer)> {
        let mut planner = Planner::new(rank, size);
        for (&index, wants) in wants {
            let node = self.node(index)?;
            let (Some(spec), Some(Stub::Pieces(pieces))) = (node.head.as_spec(), &node.stub) else {
                return Err(broken());
            };
            planner.add(index, spec, pieces, wants).map_err(about(&node.path))?;
        }
        Ok((planner.rounds, Buffer::for_overwrite(planner.staging_bytes as u64)?))
    }

    fn read_private(&self, Private { rank, stored, region, tile }: &Private<'_>) -> Result<()> {
        let mut sink = Sink::from_iter([part(tile, &Region::whole(&region.shape())?)]);
        let axes = slices(region);
        self.shards[*rank].read(|archive| match sink.take_contiguous(sink.left()) {
            Some(target) => archive.read_slice_into(stored, &axes, target),
            None => archive.read_slice(stored, &axes).map(|part| sink.write(part.values())),
        })
    }

    fn read_round(
        &self,
        round: &Round<'_>,
        tiles: &[Placed<'_, true>],
        staging: &mut [u8],
    ) -> Result<()> {
        let mut bounce = Vec::new();
        for Read { node, piece, bytes, landing } in &round.reads {
            let len = (bytes.end - bytes.start) as usize;
            let mut sink: Sink<'_> = match landing {
                Landing::Staged(at) => {
                    [Piece::from(&mut staging[*at..][..len])].into_iter().collect()
                }
                Landing::Tile(tile, boxes, run) => {
                    match run.clone().and_then(|run| row_major_part(&tiles[*tile], run)) {
                        Some(run) => [run].into_iter().collect(),
                        None => boxes.iter().map(|region| part(&tiles[*tile], region)).collect(),
                    }
                }
            };
            let entry = self.piece_entry(&self.manifest.nodes[*node], piece)?;
            self.shards[piece.spot.rank].read(|archive| {
                if let Some(target) = sink.take_contiguous(len) {
                    return archive.read_range(entry, bytes.start, target);
                }
                bounce.resize(BOUNCE_BYTES, 0);
                bytes.clone().step_by(BOUNCE_BYTES).try_for_each(|position| {
                    let chunk = &mut bounce[..sink.left().min(BOUNCE_BYTES)];
                    archive.read_range(entry, position, chunk).map(|()| sink.write(chunk))
                })
            })?;
        }
        Ok(())
    }
}

/// What the ranks want, by node.
fn wants(all: &[Vec<u8>]) -> Result<BTreeMap<usize, Wants>> {
    let mut wants = BTreeMap::<_, Wants>::new();
    for (rank, bytes) in all.iter().enumerate() {
        let boxes: Vec<(usize, [Vec<u64>; 2])> = decode(bytes)?;
        for (tile, (node, [offset, shape])) in boxes.iter().enumerate() {
            let own = wants.entry(*node).or_default().entry(rank).or_default();
            own.push((tile, Region::new(offset, shape)?));
        }
    }
    Ok(wants)
}

#[allow(unsafe_code)]
fn part<'a>(tile: &Placed<'a, true>, region: &Region) -> Piece<'a, true> {
    // SAFETY: a load writes each element once, and sends it on only after that.
    unsafe { tile.piece_unchecked(region) }
}

#[allow(unsafe_code)]
fn row_major_part<'a>(
    tile: &Placed<'a, true>,
    numbers: std::ops::Range<u64>,
) -> Option<Piece<'a, true>> {
    // SAFETY: as for `part`.
    unsafe { tile.run_unchecked(numbers) }
}

/// What a round sends is what this rank has read in it, and so apart from all that it receives.
fn moves<'a>(
    round: &Round<'_>,
    tiles: &[Placed<'a, true>],
    staging: &'a [u8],
) -> Result<Moves<'a>> {
    let sent = |(home, region): &(Home, Region)| match home {
        Home::Tile(tile) => Ok(part(&tiles[*tile], region).into()),
        Home::Staged { bytes, shape, element_bytes } => {
            Ok(Tile::new(&staging[bytes.clone()]).place(shape, *element_bytes)?.piece(region))
        }
    };
    let received = |(tile, region): &(usize, Region)| part(&tiles[*tile], region);
    let sends = round.sends.iter();
    let sends = sends.map(|(&to, all)| Ok((to, all.iter().map(sent).collect::<Result<_>>()?)));
    let receives =
        round.receives.iter().map(|(&from, all)| (from, all.iter().map(received).collect()));
    Ok(Moves { sends: sends.collect::<Result<_>>()?, receives: receives.collect() })
}
