//! Decides which replica stores what, so that the ranks' files come out about equally long.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use tensorwire_codec::{Result, TensorSpec};
use tensorwire_mesh::Region;

use crate::error::{broken, error};
use crate::geometry;
use crate::layout::{Layout, Pattern, can_cut, element_bytes};
use crate::manifest::stub::{Boxes, Grid, Stub, check_cover};
use crate::seating::{Cut, Seat, Seating};

/// A replicated box is cut only into slabs of at least this size.
const MIN_SLAB_BYTES: u64 = 4 << 20;
/// How many replicas are weighed against each other. Where there are more, they take turns.
const CANDIDATES: usize = 16;

/// The bytes that each rank has been given so far.
///
/// All cells of a grid go to the holders in the same places, so those of cell 0 stand for the rest,
/// and are booked apart under the grid's seating.
#[derive(Debug, Default)]
pub(super) struct Spread {
    loads: HashMap<(Option<usize>, u32), u64>,
    turn: usize,
}

/// Who holds each part of an item.
#[derive(Debug)]
pub(super) struct Replicas {
    pub(super) seating: Arc<Seating>,
    /// Unless the item is a grid: each box's cell in the seating, and its rows of the stub.
    pub(super) boxes: BTreeMap<Region, (usize, Range<usize>)>,
}

impl Spread {
    /// Gives `bytes` to one of `holders`.
    pub(super) fn whole(&mut self, holders: &[Seat], bytes: u64) -> usize {
        holders[self.give(None, holders, 1, bytes)].rank()
    }

    /// Shares out a tensor. With `first_wins`, the lowest holder of each box stores it.
    pub(super) fn tensor(
        &mut self,
        spec: &TensorSpec,
        layout: &Layout,
        seatings: &[Arc<Seating>],
        first_wins: bool,
    ) -> Result<(Stub, Replicas)> {
        let seating = |number: usize| seatings.get(number).ok_or_else(broken);
        if !can_cut(spec) {
            return Err(broken());
        }
        if let (Some((Pattern::Grid(cuts), &number)), 1) =
            (layout.0.first_key_value(), layout.0.len())
            && let seating = seating(number)?
            && seating.fills(cuts, spec.shape().len())
        {
            // No cell is larger than the first.
            let cell = cuts.array(spec.shape())?.tiles(0).pop().ok_or_else(broken)?;
            let holders =
                &seating.holders(0)[..if first_wins { 1 } else { seating.least_holders() }];
            let book = (!cuts.0.is_empty()).then_some(number);
            let (first, slabs) = self.share(book, holders, &cell, spec);
            let grid = Grid { cuts: cuts.clone(), seating: seating.clone(), first, slabs };
            return Ok((Stub::Grid(grid), Replicas::of(seating.clone())));
        }
        let mut boxes = BTreeMap::<_, Vec<_>>::new();
        for (pattern, &number) in &layout.0 {
            for (region, holders) in pattern.cells(spec.shape(), seating(number)?)? {
                boxes.entry(region).or_default().extend(holders.iter().map(|seat| seat.rank()));
            }
        }
        self.boxes(spec, boxes, first_wins)
    }

    fn boxes(
        &mut self,
        spec: &TensorSpec,
        held: BTreeMap<Region, Vec<usize>>,
        first_wins: bool,
    ) -> Result<(Stub, Replicas)> {
        check_cover(spec, held.keys()).map_err(|cause| match cause.kind() {
            tensorwire_codec::ErrorKind::Invalid => {
                error!(Mismatch, "the ranks' boxes do not tile the tensor: {}", cause.message())
            }
            _ => cause,
        })?;
        let (mut pieces, mut seats, mut boxes) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (cell, (region, mut ranks)) in held.into_iter().enumerate() {
            ranks.sort_unstable();
            ranks.dedup();
            let holders = ranks.iter().map(|&rank| Seat::new(cell, rank));
            let holders = holders.collect::<Result<Vec<_>>>()?;
            let chosen = &holders[..if first_wins { 1 } else { holders.len() }];
            let ((first, slabs), start) = (self.share(None, chosen, &region, spec), pieces.len());
            let takers = chosen.iter().cycle().skip(first).map(|seat| seat.rank().into());
            pieces.extend(takers.zip(geometry::slabs(&region, slabs.axis, slabs.chunks as u64)));
            boxes.insert(region, (cell, start..pieces.len()));
            seats.extend(holders);
        }
        // A tensor of no elements has no holders, and a seating must have one.
        seats.extend(seats.is_empty().then_some(Seat { cell: 0, rank: 0 }));
        let seating = Seating::new(seats, usize::MAX)?.into();
        Ok((Stub::Boxes(Boxes::new(pieces)), Replicas { seating, boxes }))
    }

    /// Cuts a box across its outermost axis, and gives the place of the first slab's holder.
    fn share(
        &mut self,
        book: Option<usize>,
        holders: &[Seat],
        region: &Region,
        spec: &TensorSpec,
    ) -> (usize, Cut) {
        let bytes = region.len() * element_bytes(spec) as u64;
        let mut lens = region.spans().iter().map(|span| span.len()).enumerate();
        let (axis, len) = lens.find(|&(_, len)| len > 1).unwrap_or((0, 1));
        let chunks = (bytes / MIN_SLAB_BYTES).clamp(1, len.min(holders.len() as u64)) as usize;
        (self.give(book, holders, chunks, bytes), Cut { axis, chunks })
    }

    /// Divides `bytes` among `count` holders in a row, and gives the place of the first.
    fn give(&mut self, book: Option<usize>, holders: &[Seat], count: usize, bytes: u64) -> usize {
        let account = |place: usize| (book, holders[place % holders.len()].rank);
        let candidates = (self.turn..).take(holders.len().min(CANDIDATES));
        let first = candidates.min_by_key(|&place| self.loads.get(&account(place)).copied());
        let first = first.unwrap_or(0);
        for place in first..first + count {
            let load = self.loads.entry(account(place)).or_default();
            *load = load.saturating_add(bytes / count as u64 + 1);
        }
        if holders.len() > CANDIDATES {
            self.turn = first + count;
        }
        first % holders.len()
    }
}

impl Replicas {
    pub(super) fn of(seating: Arc<Seating>) -> Self {
        Self { seating, boxes: BTreeMap::new() }
    }
}
