//! Plans a load, alike on every rank, so that one rank reads each block.
//!
//! A stored piece is cut at block boundaries into *bands*. A band is read by a rank that wants much
//! of it, which passes on what others want. If the reader wants all of it, it is read into the
//! caller's tile and sent from there; otherwise it is staged. Rounds bound the staging memory.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use tensorwire_blocking_driver::TensorSpec;
use tensorwire_mesh::{DistArray, Plan, Region};

use super::geometry::{boxes, hull, overlap, within};
use super::shard::BLOCK_BYTES;
use super::stub::StoredBox;
use crate::Result;
use crate::schedule::element_bytes;

const BAND_BLOCKS: u64 = 64;
/// A rank's round ends once it has read this much.
const ROUND_BYTES: usize = 16 << 20;

/// The boxes of one tensor that each rank wants, each with its number among that rank's tiles.
pub(super) type Wants = BTreeMap<usize, Vec<(usize, Region)>>;

/// What this rank reads, and then exchanges. Its own rank is among the peers.
#[derive(Default)]
pub(super) struct Round<'a> {
    pub(super) reads: Vec<Read<'a>>,
    pub(super) sends: BTreeMap<usize, Vec<(Home, Region)>>,
    pub(super) receives: BTreeMap<usize, Vec<(usize, Region)>>,
}

pub(super) struct Read<'a> {
    pub(super) node: usize,
    pub(super) piece: &'a StoredBox,
    /// In the piece's payload.
    pub(super) bytes: Range<u64>,
    pub(super) landing: Landing,
}

pub(super) enum Landing {
    /// These boxes of a tile, which have these row-major numbers if they follow each other there.
    Tile(usize, Vec<Region>, Option<Range<u64>>),
    /// From this offset of the staging memory.
    Staged(usize),
}

/// The memory in which a region that is sent is counted.
pub(super) enum Home {
    Tile(usize),
    Staged { bytes: Range<usize>, shape: Vec<u64>, element_bytes: usize },
}

pub(super) struct Planner<'a> {
    rank: usize,
    readers: Vec<Reader>,
    pub(super) rounds: Vec<Round<'a>>,
    pub(super) staging_bytes: usize,
}

#[derive(Clone, Default)]
struct Reader {
    total: u64,
    round: usize,
    /// The bytes read in that round, and those of them that are staged.
    read: usize,
    staged: usize,
}

/// A tile, and the part of a piece that it wants.
struct Taker<'w> {
    rank: usize,
    tile: usize,
    bounds: &'w Region,
    part: &'w Region,
}

impl<'a> Planner<'a> {
    pub(super) fn new(rank: usize, size: usize) -> Self {
        Self { rank, readers: vec![Reader::default(); size], rounds: Vec::new(), staging_bytes: 0 }
    }

    /// Adds a tensor. All ranks must add theirs in one order.
    pub(super) fn add(
        &mut self,
        node: usize,
        spec: &TensorSpec,
        pieces: &'a [StoredBox],
        wants: &Wants,
    ) -> Result<()> {
        // Each piece poses as a rank, so that the plan's senders are the pieces.
        let stored = pieces.iter().map(|piece| vec![piece.region.clone()]).enumerate();
        let wanted =
            wants.iter().map(|(&rank, own)| (rank, own.iter().map(|w| w.1.clone()).collect()));
        let source = DistArray::from_boxes(spec.shape(), stored)?;
        let transfers =
            Plan::new(&source, &DistArray::from_boxes(spec.shape(), wanted)?)?.transfers();
        for transfers in transfers.chunk_by(|a, b| a.sender() == b.sender()) {
            let takers = transfers.iter().map(|transfer| {
                let (tile, bounds) = &wants[&transfer.receiver()][transfer.destination().tile()];
                Taker { rank: transfer.receiver(), tile: *tile, bounds, part: transfer.region() }
            });
            let piece = &pieces[transfers[0].sender()];
            self.add_piece(node, piece, element_bytes(spec.dtype())?, &Vec::from_iter(takers));
        }
        Ok(())
    }

    fn add_piece(
        &mut self,
        node: usize,
        piece: &'a StoredBox,
        element: usize,
        takers: &[Taker<'_>],
    ) {
        let block = (u64::from(BLOCK_BYTES) / element as u64).max(1);
        let (len, band) = (piece.region.len(), block * BAND_BLOCKS);
        let hulls: Vec<_> = takers.iter().map(|taker| hull(taker.part, &piece.region)).collect();
        // A block in which a taker's part starts or ends is a band of its own.
        let around =
            |at: u64| [if at == len { at } else { at - at % block }, at.next_multiple_of(block)];
        let ends = hulls.iter().flat_map(|hull| [hull.start, hull.end]).flat_map(around);
        let cuts = ends.chain((0..len.div_ceil(band)).map(|i| i * band)).map(|at| at.min(len));
        let cuts = Vec::from_iter(BTreeSet::from_iter(cuts));
        let mut meeting = vec![Vec::new(); cuts.len() - 1];
        for (taker, hull) in takers.iter().zip(&hulls) {
            let first = cuts.partition_point(|&at| at <= hull.start) - 1;
            let end = cuts.partition_point(|&at| at < hull.end);
            meeting[first..end].iter_mut().for_each(|takers| takers.push(taker));
        }
        for (ends, takers) in cuts.windows(2).zip(meeting) {
            self.add_band(node, piece, element, ends[0]..ends[1], &takers);
        }
    }

    fn add_band(
        &mut self,
        node: usize,
        piece: &'a StoredBox,
        element_bytes: usize,
        band: Range<u64>,
        takers: &[&Taker<'_>],
    ) {
        let (len, parts) = (band.end - band.start, boxes(band.clone(), &piece.region));
        let share = |taker: &Taker<'_>| -> u64 {
            parts.iter().filter_map(|part| overlap(part, taker.part)).map(|both| both.len()).sum()
        };
        let shares: Vec<_> = takers.iter().map(|taker| (share(taker), *taker)).collect();
        let Some(most) = shares.iter().map(|s| s.0).max().filter(|&most| most > 0) else { return };
        let enough = if most == len { len } else { most / 2 + 1 };
        let keen = shares.iter().filter(|&&(share, _)| share >= enough).map(|&(_, taker)| taker);
        let Some(reader) = keen.min_by_key(|taker| self.readers[taker.rank].total) else { return };
        let is_direct = most == len;
        let (round, mut offset) = self.book(reader.rank, len as usize * element_bytes, is_direct);
        let (is_own, round) = (reader.rank == self.rank, &mut self.rounds[round]);

        if is_own {
            let landing = if is_direct {
                let [first, last] = [0, parts.len() - 1].map(|i| hull(&parts[i], reader.bounds));
                let run = Some(first.start..last.end).filter(|run| run.end - run.start == len);
                let local = parts.iter().map(|part| within(part, reader.bounds));
                Landing::Tile(reader.tile, local.collect(), run)
            } else {
                Landing::Staged(offset)
            };
            let bytes = band.start * element_bytes as u64..band.end * element_bytes as u64;
            round.reads.push(Read { node, piece, bytes, landing });
        }
        for part in &parts {
            let bytes = offset..offset + part.len() as usize * element_bytes;
            offset = bytes.end;
            let involved = takers.iter().filter(|taker| is_own || taker.rank == self.rank);
            for taker in involved.filter(|&&taker| !(is_direct && std::ptr::eq(taker, reader))) {
                let Some(both) = overlap(part, taker.part) else { continue };
                if is_own {
                    let (bytes, shape) = (bytes.clone(), part.shape());
                    round.sends.entry(taker.rank).or_default().push(match is_direct {
                        true => (Home::Tile(reader.tile), within(&both, reader.bounds)),
                        false => {
                            (Home::Staged { bytes, shape, element_bytes }, within(&both, part))
                        }
                    });
                }
                if taker.rank == self.rank {
                    let spot = (taker.tile, within(&both, taker.bounds));
                    round.receives.entry(reader.rank).or_default().push(spot);
                }
            }
        }
    }

    /// Has `rank` read that many more `bytes`. Gives their round, and their offset if staged.
    fn book(&mut self, rank: usize, bytes: usize, is_direct: bool) -> (usize, usize) {
        let reader = &mut self.readers[rank];
        if reader.read >= ROUND_BYTES {
            *reader = Reader { round: reader.round + 1, read: 0, staged: 0, ..*reader };
        }
        let offset = reader.staged;
        (reader.total, reader.read) = (reader.total + bytes as u64, reader.read + bytes);
        reader.staged += if is_direct { 0 } else { bytes };
        if rank == self.rank {
            self.staging_bytes = self.staging_bytes.max(reader.staged);
        }
        self.rounds.resize_with(self.rounds.len().max(reader.round + 1), Round::default);
        (reader.round, offset)
    }
}
