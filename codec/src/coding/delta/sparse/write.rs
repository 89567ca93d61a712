//! Lists the changes between two blocks. The choice of classes and orders is not part of the
//! format.

use arrayvec::ArrayVec;

use super::{Bounds, COUNT_ORDER, SEGMENT_LEN, leap_order, lists};
use crate::coding::delta::bits::{BitWriter, golomb_len};
use crate::coding::kernels::{Ahead, Classes, Kernels, MAX_CLASSES};
use crate::coding::room;
use crate::coding::word::{Word, from_bytes, signed, with_width};

/// Each class costs a pass over the base, and more than these save next to nothing.
const CLASSES: usize = 5;
/// A class must have about so many changes to repay its header.
const MIN_CLASS_CHANGES: usize = 24;
/// The bytes that are compared at once: few enough to be in the nearest cache when their changes
/// are read.
const PIECE_LEN: usize = 8 << 10;

pub(in crate::coding::delta) struct SparseWriter {
    kernels: &'static dyn Kernels,
    places: Vec<u32>,
    /// The changes in the order of their places, and by class.
    found: Vec<Change>,
    sorted: Vec<Change>,
    /// For each of `sorted`, its place and later its rank.
    entries: Vec<u32>,
    leaps: Vec<u32>,
    bytes: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
struct Change {
    place: u32,
    /// A byte, widened so that a copy has no padding to step around.
    exponent: u32,
    difference: i64,
}

impl SparseWriter {
    pub(in crate::coding::delta) fn new(kernels: &'static dyn Kernels) -> Self {
        let [places, entries, leaps] = Default::default();
        let [found, sorted] = Default::default();
        Self { kernels, places, found, sorted, entries, leaps, bytes: Vec::new() }
    }

    /// Appends the body of a sparse delta and returns true, unless over half of a segment changed
    /// or the body would be as long as the block.
    pub(in crate::coding::delta) fn write(
        &mut self,
        word: Word,
        base: &[u8],
        new: &[u8],
        stored: &mut Vec<u8>,
    ) -> bool {
        let header = [word.width as u8, word.skip as u8, word.exponent_bits as u8];
        let mut bytes = std::mem::take(&mut self.bytes);
        let mut out = BitWriter::new(room(&mut bytes, new.len().saturating_sub(header.len()) + 8));
        let len = SEGMENT_LEN * word.width;
        let is_sparse = base.chunks(len).zip(new.chunks(len)).all(|(base, new)| {
            with_width!(word.width, W => self.write_segment::<W>(word, base, new, &mut out))
        });
        let body = out.finish().filter(|_| is_sparse);
        let written = body.map(|body| stored.extend(header.iter().chain(body))).is_some();
        self.bytes = bytes;
        written
    }

    fn write_segment<const W: usize>(
        &mut self,
        word: Word,
        base: &[u8],
        new: &[u8],
        out: &mut BitWriter<'_>,
    ) -> bool {
        let mut counts = [0; 256];
        if !self.find_changes::<W>(word, base, new, &mut counts) {
            return false;
        }
        let Partition { bounds, class_of, ends } = Partition::new(&counts, self.found.len());
        let entries = room(&mut self.entries, self.found.len());
        let changes = room(&mut self.sorted, self.found.len());
        let (mut next, mut all_bits) = ([0; MAX_CLASSES], 0);
        next[1..ends.len()].copy_from_slice(&ends[..ends.len() - 1]);
        for &change in &self.found {
            let next =
                &mut next[usize::from(class_of[change.exponent as usize % 256]) % MAX_CLASSES];
            let at = std::mem::replace(next, *next + 1);
            (entries[at], changes[at]) = (change.place, change);
            all_bits |= change.difference;
        }
        let mut lists = lists(entries, &ends);
        if !bounds.is_empty() {
            self.kernels.rank(
                Classes { word, bounds: &bounds },
                base,
                &mut lists,
                [base, new].map(Ahead::after),
            );
        }

        // A float32 that holds bfloat16 values moves in units of 2¹⁶.
        let unit_log2 = all_bits.trailing_zeros() % 64;
        out.bits(unit_log2.into(), 6);
        out.bits(bounds.len() as u64, 3);
        bounds.iter().for_each(|&bound| out.bits(bound.into(), word.exponent_bits));
        for ranks in &lists {
            out.golomb(ranks.len() as u64, COUNT_ORDER);
            write_gaps(ranks, out);
        }
        for (ranks, end) in lists.iter().zip(ends).filter(|(ranks, _)| !ranks.is_empty()) {
            write_sizes(&changes[end - ranks.len()..end], unit_log2, &mut self.leaps, out);
        }
        true
    }

    /// Fills `found`, and counts its changes by exponent. Returns false if over half of the words
    /// changed.
    fn find_changes<const W: usize>(
        &mut self,
        word: Word,
        base: &[u8],
        new: &[u8],
        counts: &mut [u32; 256],
    ) -> bool {
        self.found.clear();
        let most = (base.len() / W).div_ceil(2);
        let pieces = base.chunks(PIECE_LEN).zip(new.chunks(PIECE_LEN));
        for ((base, new), first) in pieces.zip((0..).step_by(PIECE_LEN / W)) {
            let most = (most - self.found.len()).min(PIECE_LEN);
            let Some(places) = self.kernels.mismatches(W, base, new, most, &mut self.places) else {
                return false;
            };
            let (base, new) = (base.as_chunks::<W>().0, new.as_chunks::<W>().0);
            self.found.extend(places.iter().map(|&place| {
                let (old, new) = (base[place as usize], new[place as usize]);
                let difference = signed::<W>(from_bytes(new).wrapping_sub(from_bytes(old)));
                let exponent = word.exponent(old);
                counts[usize::from(exponent)] += 1;
                Change { place: first + place, exponent: exponent.into(), difference }
            }));
        }
        true
    }
}

/// Classes with about equal shares of the changes.
struct Partition {
    bounds: Bounds,
    class_of: [u8; 256],
    /// How many changes each class and those before it have.
    ends: ArrayVec<usize, MAX_CLASSES>,
}

impl Partition {
    /// From how many of the `total` changes have each exponent.
    fn new(counts: &[u32; 256], total: usize) -> Self {
        let classes = (total / MIN_CLASS_CHANGES).clamp(1, CLASSES);
        let mut this = Self { bounds: Bounds::new(), class_of: [0; 256], ends: ArrayVec::new() };
        let mut below = 0;
        for (exponent, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            let (count, start) = (count as usize, this.ends.last().copied().unwrap_or(0));
            let share = (total - start) / (classes - this.ends.len());
            if below > start && this.ends.len() + 1 < classes && below + count / 2 > start + share {
                this.bounds.push(exponent as u8);
                this.ends.push(below);
            }
            this.class_of[exponent] = this.ends.len() as u8;
            below += count;
        }
        this.ends.push(total);
        this
    }
}

/// Writes the direction of each change of a class, and the size of each leap.
fn write_sizes(changes: &[Change], unit_log2: u32, leaps: &mut Vec<u32>, out: &mut BitWriter<'_>) {
    let units = |change: &Change| change.difference.unsigned_abs() >> unit_log2;
    let (leaps, mut count, mut at) = (room(leaps, changes.len()), 0, 0);
    for changes in changes.chunks(32) {
        let mut signs = 0;
        for (bit, change) in changes.iter().enumerate() {
            signs |= u64::from(change.difference < 0) << bit;
            leaps[count] = at;
            (count, at) = (count + usize::from(units(change) > 1), at + 1);
        }
        out.bits(signs, changes.len() as u32);
    }
    out.golomb(count as u64, 0);
    if count == 0 {
        return;
    }
    let leaps = &leaps[..count];
    write_gaps(leaps, out);
    let leaps = leaps.iter().map(|&at| &changes[at as usize]);
    let scale = |leap: &Change| (units(leap) - 1).ilog2() + leap.exponent;
    let pivot = leaps.clone().map(scale).sum::<u32>() / count as u32;
    out.bits(pivot.into(), 9);
    for leap in leaps {
        out.golomb(units(leap) - 2, leap_order(pivot, leap.exponent));
    }
}

/// Writes ascending numbers by the gaps between them.
fn write_gaps(numbers: &[u32], out: &mut BitWriter<'_>) {
    if numbers.is_empty() {
        return;
    }
    let pairs = numbers.iter().zip(&numbers[1..]);
    let gaps = || [numbers[0]].into_iter().chain(pairs.clone().map(|(a, b)| b - a - 1));
    let len = numbers.len() as u32;
    let sum = numbers[numbers.len() - 1] + 1 - len;
    let rice_len = |order: u32| len * (order + 1) + gaps().map(|gap| gap >> order).sum::<u32>();
    let guess = (sum / len).max(1).ilog2().min(15);
    let lower = guess.saturating_sub(1);
    let (least, order) = (rice_len(guess), guess).min((rice_len(lower), lower));
    // Where whole rows change, as in an embedding, most gaps are zero and the others vast.
    let is_clustered = gaps().filter(|&gap| gap == 0).count() > numbers.len() / 2
        && gaps().map(|gap| golomb_len(gap.into(), 0)).sum::<u32>() < least;
    // A local writer stays in registers.
    let mut local = std::mem::take(out);
    local.bits(is_clustered.into(), 1);
    if is_clustered {
        local.bits(0, 4);
        gaps().for_each(|gap| local.golomb(gap.into(), 0));
    } else {
        local.bits(order.into(), 4);
        local.rice(numbers[0].into(), order);
        for (a, b) in pairs.clone() {
            local.rice((b - a - 1).into(), order);
        }
    }
    *out = local;
}
