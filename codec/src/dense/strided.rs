//! Copies N-dimensional boxes of elements between byte buffers.
//!
//! Bounds are checked first. Then the loops are ordered by the target's strides, contiguous axes
//! are merged into runs, and a transposition goes tile by tile so that both sides stay in cache.

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::Result;
use crate::error::error;

/// The side of a transposition's tile, in runs.
const TILE: usize = 32;

/// Elements that lie in a byte buffer, as in NumPy: element `i` starts at byte
/// `offset + Σ i[k]·strides[k]`.
#[derive(Clone, Copy, Debug)]
pub struct StridedView<'a, B> {
    bytes: B,
    offset: u64,
    strides: &'a [i64],
}

impl<'a, B: AsRef<[u8]>> StridedView<'a, B> {
    /// A view of `bytes`. The offset and the strides are in bytes; strides may be zero or negative.
    pub fn new(bytes: B, offset: u64, strides: &'a [i64]) -> Self {
        Self { bytes, offset, strides }
    }

    /// Checks that a box, which is not empty, lies within the bytes.
    fn check(&self, side: &str, shape: &[u64], element_bytes: usize) -> Result<()> {
        let (lowest, highest) = reach(shape, self.strides, self.offset);
        let (end, len) = (highest.saturating_add(element_bytes as i128), self.bytes.as_ref().len());
        if lowest < 0 || end > len as i128 {
            return Err(error!(
                Misuse,
                "a copy's {side} is out of bounds: it reaches bytes {lowest} to {end} of {len}"
            ));
        }
        Ok(())
    }
}

/// Copies a box of `shape`, whose elements are `element_bytes` long, from `source` to `target`.
///
/// Nothing is written if either view is out of bounds. Where the target's elements overlap each
/// other, it is unspecified which is written last.
///
/// ```
/// use tensorwire_codec::{StridedView, copy_strided};
///
/// let mut transposed = [0; 6];
/// let source = StridedView::new(&b"abcdef"[..], 0, &[3, 1]);
/// copy_strided(&[2, 3], 1, source, StridedView::new(&mut transposed[..], 0, &[1, 2]))?;
/// assert_eq!(&transposed, b"adbecf");
/// # Ok::<(), tensorwire_codec::Error>(())
/// ```
pub fn copy_strided(
    shape: &[u64],
    element_bytes: usize,
    source: StridedView<'_, &[u8]>,
    target: StridedView<'_, &mut [u8]>,
) -> Result<()> {
    let Some(plan) = Plan::new(shape, element_bytes, &source, &target)? else { return Ok(()) };
    let (from, to) = (source.bytes, target.bytes);
    // A constant length turns `memcpy` into one load and one store.
    match plan.run {
        1 => plan.copy::<1>(from, to),
        2 => plan.copy::<2>(from, to),
        4 => plan.copy::<4>(from, to),
        8 => plan.copy::<8>(from, to),
        16 => plan.copy::<16>(from, to),
        run => plan.visit(|s, t| to[t..t + run].copy_from_slice(&from[s..s + run])),
    }
    Ok(())
}

/// Like [`copy_strided`], but calls `combine` with each run of the target and of the source.
pub(super) fn combine_strided(
    shape: &[u64],
    element_bytes: usize,
    source: StridedView<'_, &[u8]>,
    target: StridedView<'_, &mut [u8]>,
    combine: impl Fn(&mut [u8], &[u8]),
) -> Result<()> {
    if let Some(plan) = Plan::new(shape, element_bytes, &source, &target)? {
        let run = plan.run;
        plan.visit(|s, t| combine(&mut target.bytes[t..t + run], &source.bytes[s..s + run]));
    }
    Ok(())
}

/// The lowest and highest positions of the elements of a box that is not empty.
pub(crate) fn reach(shape: &[u64], strides: &[i64], offset: u64) -> (i128, i128) {
    let spans = shape.iter().zip(strides).map(|(&len, &step)| i128::from(len - 1) * step as i128);
    spans.fold((offset.into(), offset.into()), |(lowest, highest), span| {
        (lowest.saturating_add(span.min(0)), highest.saturating_add(span.max(0)))
    })
}

/// The strides of elements that lie end to end, given the axes' extents from fastest to slowest.
pub(super) fn compact_strides<'a>(
    extents: impl Iterator<Item = &'a u64>,
    element_bytes: usize,
) -> Vec<i64> {
    let next = |step: &mut i64, &extent: &u64| Some(std::mem::replace(step, *step * extent as i64));
    extents.scan(element_bytes as i64, next).collect()
}

/// The strides of a row-major tensor that is not empty and fits in memory.
pub(super) fn row_major_strides(shape: &[u64], element_bytes: usize) -> Vec<i64> {
    let mut strides = compact_strides(shape.iter().rev(), element_bytes);
    strides.reverse();
    strides
}

/// Loops from the outermost in, at least two, around one contiguous run of bytes.
struct Plan {
    axes: SmallVec<[Axis; 4]>,
    run: usize,
    start: Position,
    tiled: bool,
}

/// A byte of the source and a byte of the target.
type Position = (usize, usize);

#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    source: isize,
    target: isize,
}

impl Axis {
    #[inline]
    fn step(self, (source, target): Position, count: usize) -> Position {
        let moved = |at: usize, stride: isize| at.wrapping_add_signed(stride * count as isize);
        (moved(source, self.source), moved(target, self.target))
    }

    fn continues(self, inner: Self) -> bool {
        let span = |stride: isize| stride.checked_mul(inner.len as isize);
        (span(inner.source), span(inner.target)) == (Some(self.source), Some(self.target))
    }
}

impl Plan {
    /// `None` if there is nothing to copy.
    fn new(
        shape: &[u64],
        element_bytes: usize,
        source: &StridedView<'_, &[u8]>,
        target: &StridedView<'_, &mut [u8]>,
    ) -> Result<Option<Self>> {
        let (from, to) = (source.strides, target.strides);
        if from.len() != shape.len() || to.len() != shape.len() {
            return Err(error!(
                Misuse,
                "strides {from:?} and {to:?} do not fit the shape {shape:?}"
            ));
        }
        if element_bytes == 0 || shape.contains(&0) {
            return Ok(None);
        }
        source.check("source", shape, element_bytes)?;
        target.check("target", shape, element_bytes)?;
        // Zero strides would otherwise let a small target take any amount of time.
        let total =
            shape.iter().fold(element_bytes as u64, |total, &len| total.saturating_mul(len));
        if total > target.bytes.len() as u64 {
            return Err(error!(Misuse, "a copy's target is too small for the shape {shape:?}"));
        }

        let axis = |k: usize| Axis {
            len: shape[k] as usize,
            source: from[k] as isize,
            target: to[k] as isize,
        };
        let mut axes: SmallVec<[_; 4]> = (0..shape.len()).map(axis).filter(|a| a.len > 1).collect();
        axes.sort_by_key(|axis| Reverse(axis.target.unsigned_abs()));
        axes.push(Axis { len: element_bytes, source: 1, target: 1 });
        axes.dedup_by(|inner, outer| {
            let merges = outer.continues(*inner);
            if merges {
                *outer = Axis { len: outer.len * inner.len, ..*inner };
            }
            merges
        });
        let run = axes.pop().expect("the axis of an element's bytes").len;

        // The innermost loop writes neighbours. If another reads neighbours, tile the two.
        let nearest = (0..axes.len()).rev().min_by_key(|&k| axes[k].source.unsigned_abs());
        let nearest = nearest.filter(|&k| k + 1 < axes.len());
        if let Some(k) = nearest {
            let end = axes.len() - 1;
            axes[k..end].rotate_left(1);
        }
        while axes.len() < 2 {
            axes.insert(0, Axis { len: 1, source: 0, target: 0 });
        }
        let start = (source.offset as usize, target.offset as usize);
        Ok(Some(Self { axes, run, start, tiled: nearest.is_some() }))
    }

    fn copy<const RUN: usize>(&self, from: &[u8], to: &mut [u8]) {
        if !self.tiled {
            return self.visit(move |s, t| to[t..t + RUN].copy_from_slice(&from[s..s + RUN]));
        }
        // Lines a power of two apart evict each other, so each is used up in one go.
        let mut staged = [[[0; RUN]; TILE]; TILE];
        self.tiles(&self.axes, self.start, &mut |corner, rows, columns| {
            for (column, line) in staged[..columns.len].iter_mut().enumerate() {
                let top = columns.step(corner, column);
                for (row, run) in line[..rows.len].iter_mut().enumerate() {
                    run.copy_from_slice(&from[rows.step(top, row).0..][..RUN]);
                }
            }
            for row in 0..rows.len {
                let left = rows.step(corner, row);
                for (column, line) in staged[..columns.len].iter().enumerate() {
                    to[columns.step(left, column).1..][..RUN].copy_from_slice(&line[row]);
                }
            }
        });
    }

    /// Calls `run` with the position of each run.
    fn visit(&self, mut run: impl FnMut(usize, usize)) {
        self.tiles(&self.axes, self.start, &mut |corner, rows, columns| {
            for left in (0..rows.len).map(|row| rows.step(corner, row)) {
                (0..columns.len)
                    .map(|column| columns.step(left, column))
                    .for_each(|(s, t)| run(s, t));
            }
        });
    }

    /// Calls `tile` with the corner and the sides of each piece of the two innermost loops.
    fn tiles(&self, axes: &[Axis], start: Position, tile: &mut impl FnMut(Position, Axis, Axis)) {
        match *axes {
            [rows, columns] if !self.tiled => tile(start, rows, columns),
            [rows, columns] => {
                let side =
                    |axis: Axis, from: usize| Axis { len: TILE.min(axis.len - from), ..axis };
                for top in (0..rows.len).step_by(TILE) {
                    for left in (0..columns.len).step_by(TILE) {
                        let corner = columns.step(rows.step(start, top), left);
                        tile(corner, side(rows, top), side(columns, left));
                    }
                }
            }
            _ => {
                (0..axes[0].len).for_each(|i| self.tiles(&axes[1..], axes[0].step(start, i), tile))
            }
        }
    }
}
