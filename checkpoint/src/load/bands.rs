//! Plans one tensor of a load, so that one rank reads each block.
//!
//! A stored piece is cut at block boundaries into *bands*. A band is read by a rank that wants much
//! of it, which passes on what others want. If the reader wants all of it, it is read into the
//! caller's tile and sent from there; otherwise it is staged.
//!
//! How a band is cut and who reads it depend only on the cells that meet its *span*, a fixed run of
//! blocks. So all the ranks that have a part in it come to the same without knowing the rest.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::{Result, check_headroom};
use tensorwire_mesh::Region;

use super::takers::{CellId, Taker, Takers};
use crate::error::broken;
use crate::files::BLOCK_BYTES;
use crate::geometry::{bounds, boxes, contains, hull, overlap, within};
use crate::manifest::stub::box_memory;
use crate::manifest::{Listed, Manifest, Stored};
use crate::mix::mix;

const SPAN_BLOCKS: u64 = 64;
/// A span that more cells meet has few blocks that one cell wants all of. It is one band, and only
/// its reader looks at every cell.
const CROWD: usize = SPAN_BLOCKS as usize;
/// About what an item adds to a shard file's index, which each reader of the file fetches.
const INDEX_BYTES: u64 = 160;

/// How far a round of a load goes. The ranks use the least that any of them proposes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct Horizon {
    turn: usize,
    /// Before the piece, so that a round has work for the readers of many pieces.
    span: u64,
    piece: usize,
    start: u64,
}

impl Horizon {
    /// Past all that there is to do.
    pub const END: Self = Self { turn: usize::MAX, span: 0, piece: 0, start: 0 };
}

/// This rank's part in one band. Its own rank is among the peers.
#[derive(Debug)]
pub(super) struct Band<'a> {
    pub(super) horizon: Horizon,
    pub(super) reader: usize,
    pub(super) reading: Option<Reading<'a>>,
    /// Regions of this rank's tiles.
    pub(super) receives: Vec<(usize, Region)>,
}

#[derive(Debug)]
pub(super) struct Reading<'a> {
    pub(super) piece: Stored<'a>,
    /// In the piece's payload.
    pub(super) bytes: Range<u64>,
    pub(super) element_bytes: usize,
    /// The tile that takes all of it, unless it is staged, with the band's row-major numbers there
    /// if they follow each other.
    pub(super) tile: Option<(usize, Option<Range<u64>>)>,
    /// The band as boxes, counted in that tile if there is one.
    pub(super) parts: Vec<Region>,
    /// A rank, a part, and a region that is counted in the tile, or else in that part.
    pub(super) sends: Vec<(usize, usize, Region)>,
}

/// One tensor as one rank sees it.
pub(super) struct Planner<'a, 'w> {
    pub(super) manifest: &'a Manifest,
    pub(super) source: Listed<'a>,
    pub(super) element_bytes: usize,
    /// The tensor's place in the order that all ranks follow.
    pub(super) turn: usize,
    pub(super) rank: usize,
    pub(super) rank_count: usize,
    pub(super) takers: Takers<'w>,
    /// The cells that this rank wants, each with its tile.
    pub(super) own: BTreeMap<CellId, (usize, Region)>,
}

/// A span of a piece, and this rank's cells that may want some of it.
struct Span<'a, 's> {
    stored: &'s Stored<'a>,
    piece: usize,
    region: &'s Region,
    index: u64,
    numbers: Range<u64>,
    own: Vec<CellId>,
}

impl<'a> Planner<'a, '_> {
    /// The bands that this rank reads or wants some of, in order.
    pub(super) fn bands(&self) -> Result<Vec<Band<'a>>> {
        let (pieces, mut met) = (self.source.pieces()?.ok_or_else(broken)?, BTreeMap::new());
        let span_len = self.block_len() * SPAN_BLOCKS;
        for (&id, (_, cell)) in &self.own {
            let meeting = pieces.tiles_meeting(cell);
            check_headroom(3 * box_memory(meeting.len(), cell.spans().len()))?;
            for (piece, region) in meeting {
                let numbers = hull(&overlap(cell, &region).ok_or_else(broken)?, &region);
                let (_, spans) = met.entry(piece).or_insert((region, BTreeMap::<_, Vec<_>>::new()));
                for index in numbers.start / span_len..numbers.end.div_ceil(span_len) {
                    spans.entry(index).or_default().push(id);
                }
            }
        }
        let mut bands = Vec::new();
        for (piece, (region, spans)) in met {
            let stored = &self.source.piece(piece, region.clone());
            for (index, own) in spans {
                let numbers = index * span_len..region.len().min((index + 1) * span_len);
                self.plan(
                    &Span { stored, piece, region: &region, index, numbers, own },
                    &mut bands,
                );
            }
        }
        bands.sort_unstable_by_key(|band| band.horizon);
        Ok(bands)
    }

    fn block_len(&self) -> u64 {
        (u64::from(BLOCK_BYTES) / self.element_bytes as u64).max(1)
    }

    fn plan(&self, span: &Span<'a, '_>, bands: &mut Vec<Band<'a>>) {
        let parts = boxes(span.numbers.clone(), span.region);
        let around = bounds(&parts);
        if self.takers.count(&around) > CROWD {
            return bands.extend(self.crowded(span, parts, &around));
        }
        let takers = self.takers.meeting(&around);
        let hulls = takers.iter().filter_map(|taker| overlap(&taker.region, span.region));
        let hulls = Vec::from_iter(hulls.map(|part| hull(&part, span.region)));
        // A block in which a taker's part starts or ends is a band of its own.
        let (block, Range { start, end }) = (self.block_len(), span.numbers.clone());
        let ends = hulls.iter().flat_map(|hull| [hull.start, hull.end]);
        let ends = ends.filter(|&at| start < at && at < end);
        let cuts = ends.flat_map(|at| [at - at % block, end.min(at.next_multiple_of(block))]);
        let cuts = Vec::from_iter(BTreeSet::from_iter(cuts.chain([start, end])));
        for (index, ends) in cuts.windows(2).enumerate() {
            let near =
                takers.iter().zip(&hulls).filter(|(_, h)| h.start < ends[1] && ends[0] < h.end);
            let near = Vec::from_iter(near.map(|(taker, _)| taker));
            if near.iter().any(|taker| self.own.contains_key(&taker.id)) {
                bands.extend(self.shared(span, index, ends[0]..ends[1], &near));
            }
        }
    }

    /// Has one of the cells that want most of a band read it.
    fn shared(
        &self,
        span: &Span<'a, '_>,
        index: usize,
        numbers: Range<u64>,
        takers: &[&Taker],
    ) -> Option<Band<'a>> {
        let (len, parts) = (numbers.end - numbers.start, boxes(numbers.clone(), span.region));
        let share = |taker: &Taker| -> u64 {
            parts
                .iter()
                .filter_map(|part| overlap(part, &taker.region))
                .map(|both| both.len())
                .sum()
        };
        let shares = Vec::from_iter(takers.iter().map(|taker| (share(taker), taker.id)));
        let most = shares.iter().map(|share| share.0).max().filter(|&most| most > 0)?;
        let enough = if most == len { len } else { most / 2 + 1 };
        let keen = Vec::from_iter(shares.iter().filter(|share| share.0 >= enough).map(|s| s.1));
        let reader = self.choose(span, index, keen.len(), |number| keen.get(number).copied())?;
        self.band(span, numbers, parts, reader, || takers.iter().copied().cloned().collect())
    }

    /// Has a cell that meets the largest part of a span read all of that.
    fn crowded(
        &self,
        span: &Span<'a, '_>,
        parts: Vec<Region>,
        around: &Region,
    ) -> Option<Band<'a>> {
        let counts = parts.iter().map(|part| (part, self.takers.count(part)));
        let (part, count) = counts.filter(|met| met.1 > 0).max_by_key(|met| met.0.len())?;
        let reader =
            self.choose(span, 0, count, |number| Some(self.takers.nth(part, number)?.id))?;
        self.band(span, span.numbers.clone(), parts, reader, || self.takers.meeting(around))
    }

    /// One of `count` cells, and one of the ranks that want it.
    fn choose(
        &self,
        span: &Span<'a, '_>,
        index: usize,
        count: usize,
        cell: impl Fn(usize) -> Option<CellId>,
    ) -> Option<(CellId, usize)> {
        let seats = count as u64 * self.takers.holders(cell(0)?).len() as u64;
        let turn = (mix(self.turn as u64) >> 8) + span.index + (span.piece + index) as u64;
        let file = span.stored.rank();
        let seat = match self.most_readers(file) {
            readers if readers < seats => (file as u64 * readers + turn % readers) % seats,
            _ => turn % seats,
        } as usize;
        let id = cell(seat % count)?;
        let holders = self.takers.holders(id);
        Some((id, holders[seat / count % holders.len()].rank()))
    }

    /// Among how many ranks the reads of a file are spread. Each fetches its index, and that may
    /// come to a twentieth of the file and half a MiB for each rank.
    fn most_readers(&self, file: usize) -> u64 {
        let (seals, items) = (self.manifest.seals(), self.manifest.items().nodes.len() as u64);
        let index_bytes = (8 << 10) + INDEX_BYTES * items;
        let opens = self.rank_count as u64 * ((512 << 10) / index_bytes).max(1);
        seals[file].byte_len() / (20 * index_bytes) + opens.div_ceil(seals.len() as u64)
    }

    fn band(
        &self,
        span: &Span<'a, '_>,
        numbers: Range<u64>,
        parts: Vec<Region>,
        (cell, reader): (CellId, usize),
        takers: impl FnOnce() -> Vec<Taker>,
    ) -> Option<Band<'a>> {
        let is_own = reader == self.rank;
        let home = self.own.get(&cell).filter(|_| is_own);
        let home = home.filter(|(_, tile)| parts.iter().all(|part| contains(tile, part)));
        let is_filled = |id: CellId, rank| home.is_some() && (id, rank) == (cell, reader);
        let mut receives = Vec::new();
        for part in &parts {
            for &id in span.own.iter().filter(|&&id| !is_filled(id, self.rank)) {
                let (tile, region) = &self.own[&id];
                receives.extend(overlap(part, region).map(|both| (*tile, within(&both, region))));
            }
        }
        let reading = is_own.then(|| {
            let (takers, mut sends) = (takers(), Vec::new());
            for (index, part) in parts.iter().enumerate() {
                for Taker { id, region } in &takers {
                    let Some(both) = overlap(part, region) else { continue };
                    let sent = within(&both, home.map_or(part, |(_, tile)| tile));
                    let ranks = self.takers.holders(*id).iter().map(|seat| seat.rank());
                    let ranks = ranks.filter(|&rank| !is_filled(*id, rank));
                    sends.extend(ranks.map(|rank| (rank, index, sent.clone())));
                }
            }
            self.reading(span, &numbers, parts, home, sends)
        });
        let Span { index, piece, .. } = *span;
        let horizon = Horizon { turn: self.turn, span: index, piece, start: numbers.start };
        (is_own || !receives.is_empty()).then_some(Band { horizon, reader, reading, receives })
    }

    fn reading(
        &self,
        span: &Span<'a, '_>,
        numbers: &Range<u64>,
        mut parts: Vec<Region>,
        home: Option<&(usize, Region)>,
        sends: Vec<(usize, usize, Region)>,
    ) -> Reading<'a> {
        let tile = home.map(|(tile, region)| {
            let [first, last] = [0, parts.len() - 1].map(|index| hull(&parts[index], region));
            let follows = last.end - first.start == numbers.end - numbers.start;
            parts.iter_mut().for_each(|part| *part = within(part, region));
            (*tile, follows.then_some(first.start..last.end))
        });
        let element_bytes = self.element_bytes;
        let bytes = numbers.start * element_bytes as u64..numbers.end * element_bytes as u64;
        Reading { piece: span.stored.clone(), bytes, element_bytes, tile, parts, sends }
    }
}
