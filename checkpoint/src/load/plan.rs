//! One rank's part in a load, a round at a time, bound to the caller's tiles.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use tensorwire_codec::strided::{Piece, Placed, Sink, Source, Tile};
use tensorwire_codec::{Buffer, ItemPath, Result};
use tensorwire_mesh::Region;

use super::bands::{Band, Horizon, Planner, Reading};
use super::takers::Takers;
use super::wants::{Target, Wants};
use crate::error::broken;
use crate::geometry::within;
use crate::layout::{Layout, OwnCell, element_bytes, own_cells};
use crate::manifest::{Listed, Manifest, Stored};
use crate::seating::Seating;

/// A rank proposes to end a round once it would have read, staged or listed this much.
const ROUND_READ_BYTES: u64 = 256 << 20;
const ROUND_STAGED_BYTES: u64 = 16 << 20;
const ROUND_STEPS: usize = 16 << 10;

/// What one rank reads and exchanges in a load. It plans little more than one round ahead.
///
/// Each round, all ranks take the least of their [`horizon`](Self::horizon)s, fill their
/// [`reads`](Self::reads) and exchange their [`moves`](Self::moves). After the round that goes to
/// [`Horizon::END`], each calls [`finish`](Self::finish).
#[derive(Debug)]
pub struct LoadPlan<'a> {
    manifest: &'a Manifest,
    rank: usize,
    rank_count: usize,
    seatings: Vec<Arc<Seating>>,
    tiles: Vec<Placed<'a, true>>,
    /// The tensors that are still to be planned, last first.
    tensors: Vec<Wanted<'a>>,
    planned: VecDeque<Band<'a>>,
    round: Vec<Band<'a>>,
    staging: Buffer,
    /// Tiles of one cell: the first is filled, and copied to the second. With the box of all of it.
    twins: Vec<(usize, usize, Region)>,
    /// Tiles of what is stored whole.
    uncut: Vec<(&'a ItemPath, Region, usize)>,
}

#[derive(Debug)]
struct Wanted<'a> {
    source: Listed<'a>,
    turn: usize,
    layout: Layout,
    own: Vec<(OwnCell, usize)>,
}

/// Bytes that a rank is to fetch, and their memory.
#[derive(Debug)]
#[non_exhaustive]
pub struct Read<'a> {
    /// The piece that holds them.
    pub piece: &'a Stored<'a>,
    /// Where they start in its payload, which is at a block's start.
    pub position: u64,
    /// Takes them.
    pub sink: Sink<'a>,
}

/// What a rank passes on in a round, and is passed. Each list has a rank at most once, in rising
/// order, and may have this rank itself. What a rank sends is as long as what its peer receives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Moves<'a> {
    /// For each rank, its bytes.
    pub sends: Vec<(usize, Source<'a>)>,
    /// From each rank, the memory for its bytes.
    pub receives: Vec<(usize, Sink<'a>)>,
}

impl<'a> LoadPlan<'a> {
    /// Binds the `targets` of `rank`, given the `wants` of all `rank_count` ranks. No tile is
    /// touched before the first round's reads.
    pub fn new(
        manifest: &'a Manifest,
        Wants { layouts, seatings }: Wants,
        (rank, rank_count): (usize, usize),
        targets: &'a mut [Target<'_>],
    ) -> Result<Self> {
        let (mut tiles, mut uncut, mut cut) = (Vec::new(), Vec::new(), HashMap::new());
        for target in targets {
            let source = target.source(manifest)?;
            let Target { path, spec, array, tiles: memory, .. } = target;
            let locate = |error: tensorwire_codec::Error| error.with_path(path.clone());
            let cells = own_cells(spec, array.as_ref(), rank, memory.len()).map_err(locate)?;
            for (own, tile) in cells.into_iter().zip(memory) {
                tiles.push(tile.place(&own.region.shape(), element_bytes(spec)).map_err(locate)?);
                match (source, tiles.len() - 1) {
                    _ if own.region.is_empty() => {}
                    (None, tile) => uncut.push((&*path, own.region, tile)),
                    (Some(source), tile) => {
                        cut.entry(source.number())
                            .or_insert((source, Vec::new()))
                            .1
                            .push((own, tile));
                    }
                }
            }
        }
        let mut tensors = Vec::new();
        for (turn, (item, layout)) in in_turn(layouts).into_iter().enumerate().rev() {
            tensors.extend(cut.remove(&item).map(|(source, own)| Wanted {
                source,
                turn,
                layout,
                own,
            }));
        }
        if !cut.is_empty() {
            return Err(broken());
        }
        let (seatings, staging) = (seatings.check(rank_count)?, Buffer::zeroed(0)?);
        let (planned, round, twins) = Default::default();
        Ok(Self {
            manifest,
            rank,
            rank_count,
            seatings,
            tiles,
            tensors,
            planned,
            round,
            staging,
            twins,
            uncut,
        })
    }

    /// How far this rank can go in the next round. It may be asked before this round's moves.
    pub fn horizon(&mut self) -> Result<Horizon> {
        let (mut read, mut staged, mut steps, mut next) = (0, 0, 0, 0);
        loop {
            let Some(band) = self.planned.get(next) else {
                let Some(tensor) = self.tensors.pop() else { return Ok(Horizon::END) };
                let source = tensor.source;
                self.plan(tensor).map_err(|error| error.with_path(source.path()))?;
                continue;
            };
            if read >= ROUND_READ_BYTES || staged >= ROUND_STAGED_BYTES || steps >= ROUND_STEPS {
                return Ok(band.horizon);
            }
            if let Some(reading) = &band.reading {
                read += reading.bytes.end - reading.bytes.start;
                staged += reading.staged_len() as u64;
                steps += 1 + reading.sends.len();
            }
            (steps, next) = (steps + band.receives.len(), next + 1);
        }
    }

    /// Begins the round that goes to `horizon`, which is no further than this rank proposed.
    pub fn reads(&mut self, horizon: Horizon) -> Result<Vec<Read<'_>>> {
        let len = self.planned.partition_point(|band| band.horizon < horizon);
        if len == self.planned.len() && !self.tensors.is_empty() {
            return Err(broken());
        }
        self.round = self.planned.drain(..len).collect();
        let readings = || self.round.iter().filter_map(|band| band.reading.as_ref());
        let staged: usize = readings().map(Reading::staged_len).sum();
        if self.staging.len() < staged {
            self.staging = Buffer::zeroed(0)?;
            self.staging = Buffer::for_overwrite(staged as u64)?;
        }
        let (mut staging, mut reads) = (&mut self.staging[..], Vec::new());
        for reading @ Reading { piece, bytes, tile, parts, .. } in readings() {
            let sink = match tile {
                None => {
                    let memory =
                        staging.split_off_mut(..reading.staged_len()).ok_or_else(broken)?;
                    Sink::from_iter([Piece::from(memory)])
                }
                Some((tile, numbers)) => {
                    let tile = &self.tiles[*tile];
                    match numbers.clone().and_then(|numbers| run(tile, numbers)) {
                        Some(run) => Sink::from_iter([run]),
                        None => parts.iter().map(|region| part(tile, region)).collect(),
                    }
                }
            };
            reads.push(Read { piece, position: bytes.start, sink });
        }
        Ok(reads)
    }

    /// What is to be exchanged once the round's reads are filled.
    pub fn moves(&mut self) -> Result<Moves<'_>> {
        let (mut sends, mut receives) =
            (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        let mut staging = &self.staging[..];
        for Band { reader, reading, receives: regions, .. } in &self.round {
            for (tile, region) in regions {
                receives.entry(*reader).or_default().push(part(&self.tiles[*tile], region));
            }
            let Some(Reading { element_bytes, tile, parts, sends: regions, .. }) = reading else {
                continue;
            };
            let mut staged = Vec::new();
            for part in parts.iter().filter(|_| tile.is_none()) {
                let bytes = staging.split_off(..part.len() as usize * element_bytes);
                staged.push(
                    Tile::new(bytes.ok_or_else(broken)?).place(&part.shape(), *element_bytes)?,
                );
            }
            for (rank, index, region) in regions {
                sends.entry(*rank).or_default().push(match tile {
                    Some((tile, _)) => part(&self.tiles[*tile], region).into(),
                    None => staged[*index].piece(region),
                });
            }
        }
        Ok(Moves {
            sends: sends.into_iter().map(|(to, all)| (to, Source::from_iter(all))).collect(),
            receives: receives
                .into_iter()
                .map(|(from, all)| (from, Sink::from_iter(all)))
                .collect(),
        })
    }

    /// Fills the tiles that no round does. `read` is given each box that this rank wants of a
    /// tensor that is stored whole, and its memory.
    pub fn finish(
        self,
        mut read: impl FnMut(&ItemPath, &Region, Sink<'_>) -> Result<()>,
    ) -> Result<()> {
        for (filled, twin, all) in &self.twins {
            let mut source = Source::from_iter([part(&self.tiles[*filled], all).into()]);
            Sink::from_iter([part(&self.tiles[*twin], all)]).fill_from(&mut source);
        }
        self.uncut.iter().try_for_each(|(path, region, tile)| {
            read(path, region, Sink::from_iter([part(&self.tiles[*tile], &within(region, region))]))
        })
    }

    fn plan(&mut self, Wanted { source, turn, layout, own: cells }: Wanted<'a>) -> Result<()> {
        let spec = source.cut_spec().ok_or_else(broken)?;
        let (takers, mut own) =
            (Takers::new(spec.shape(), &layout, &self.seatings)?, BTreeMap::new());
        for (OwnCell { pattern, cell, region }, tile) in cells {
            let id = takers.find(&pattern, cell, self.rank)?;
            let (filled, region) = own.entry(id).or_insert((tile, region));
            self.twins.extend((*filled != tile).then(|| (*filled, tile, within(region, region))));
        }
        let Self { manifest, rank, rank_count, .. } = *self;
        let element_bytes = element_bytes(spec);
        let planner =
            Planner { manifest, source, element_bytes, turn, rank, rank_count, takers, own };
        self.planned.extend(planner.bands()?);
        Ok(())
    }
}

impl Reading<'_> {
    fn staged_len(&self) -> usize {
        if self.tile.is_some() { 0 } else { (self.bytes.end - self.bytes.start) as usize }
    }
}

/// Deals the tensors that different sets of ranks want in turn, so that the stages of a pipeline
/// have work in the same rounds.
fn in_turn(layouts: BTreeMap<usize, Layout>) -> Vec<(usize, Layout)> {
    let mut dealt = HashMap::<_, usize>::new();
    let mut all = Vec::from_iter(layouts.into_iter().map(|(item, layout)| {
        let count = dealt.entry(layout.0.values().next().copied()).or_default();
        *count += 1;
        (*count, item, layout)
    }));
    all.sort_by_key(|&(count, ..)| count);
    all.into_iter().map(|(_, item, layout)| (item, layout)).collect()
}

#[allow(unsafe_code)]
fn part<'t>(tile: &'t Placed<'_, true>, region: &Region) -> Piece<'t, true> {
    // SAFETY: the pieces that are in use together come from one call, which borrows the plan
    // exclusively. Stored pieces are apart and so are their bands, and each band meets a tile once,
    // as a read or as a receive. What is sent has been read, and twins are different tiles.
    unsafe { tile.piece_unchecked(region) }
}

#[allow(unsafe_code)]
fn run<'t>(tile: &'t Placed<'_, true>, numbers: std::ops::Range<u64>) -> Option<Piece<'t, true>> {
    // SAFETY: as for `part`.
    unsafe { tile.run_unchecked(numbers) }
}
