//! The one strided copier: a box of elements from any strides to any others.
//!
//! The loops are ordered by the target's strides, contiguous axes are merged into runs, and a
//! transposition goes tile by tile so that both sides stay in cache.

use std::cmp::Reverse;
use std::ptr;

use smallvec::SmallVec;

use crate::Stores;

/// The side of a transposition's tile, in runs.
const TILE: usize = 32;

/// One loop of a copy: its length, and its stride in bytes on either side.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) len: usize,
    pub(super) source: isize,
    pub(super) target: isize,
}

/// A byte of the source and a byte of the target, each counted from the box's first element.
type Position = (isize, isize);

impl Axis {
    pub(super) fn reversed(self) -> Self {
        Self { source: self.target, target: self.source, ..self }
    }

    #[inline]
    fn step(self, (source, target): Position, count: usize) -> Position {
        (source + self.source * count as isize, target + self.target * count as isize)
    }

    fn continues(self, inner: Self) -> bool {
        let span = |stride: isize| stride.checked_mul(inner.len as isize);
        (span(inner.source), span(inner.target)) == (Some(self.source), Some(self.target))
    }
}

/// Loops from the outermost in, at least two, around one contiguous run of bytes.
pub(super) struct Copier {
    axes: SmallVec<[Axis; 4]>,
    pub(super) run: usize,
    tiled: bool,
}

impl Copier {
    /// For a box that is not empty.
    pub(super) fn new(axes: impl Iterator<Item = Axis>, element_bytes: usize) -> Self {
        let mut axes: SmallVec<[_; 4]> = axes.filter(|axis| axis.len > 1).collect();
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
        Self { axes, run, tiled: nearest.is_some() }
    }

    /// Copies the box whose first element is at `from` to the one whose first is at `to`.
    ///
    /// # Safety
    /// The source's elements must be valid for reads and the target's for writes, and no byte may
    /// belong to both.
    pub(super) unsafe fn copy(&self, from: *const u8, to: *mut u8) {
        // SAFETY: the caller vouches for every run that is visited.
        unsafe {
            // A constant length turns `memcpy` into one load and one store.
            match self.run {
                1 => self.copy_short::<1>(from, to),
                2 => self.copy_short::<2>(from, to),
                4 => self.copy_short::<4>(from, to),
                8 => self.copy_short::<8>(from, to),
                16 => self.copy_short::<16>(from, to),
                run => {
                    self.visit(|s, t| ptr::copy_nonoverlapping(from.offset(s), to.offset(t), run))
                }
            }
        }
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(super) unsafe fn copy_with(&self, from: *const u8, to: *mut u8, stores: Stores) {
        // SAFETY: the caller's contract is the same.
        unsafe {
            match stores {
                #[cfg(all(target_arch = "x86_64", not(miri)))]
                Stores::Streaming if self.run >= super::stream::MIN_RUN => {
                    super::stream::copy(self, from, to)
                }
                _ => self.copy(from, to),
            }
        }
    }

    /// Calls `run` with the position of each run.
    pub(super) fn visit(&self, mut run: impl FnMut(isize, isize)) {
        self.tiles(&self.axes, (0, 0), &mut |corner, rows, columns| {
            for left in (0..rows.len).map(|row| rows.step(corner, row)) {
                (0..columns.len)
                    .map(|column| columns.step(left, column))
                    .for_each(|(s, t)| run(s, t));
            }
        });
    }

    /// # Safety
    /// As for [`copy`](Self::copy), and `RUN` must be the length of a run.
    unsafe fn copy_short<const RUN: usize>(&self, from: *const u8, to: *mut u8) {
        // SAFETY: both are called only with the positions of runs, and bytes need no alignment.
        let (read, write) = unsafe {
            (
                move |s| from.offset(s).cast::<[u8; RUN]>().read(),
                move |t, run| to.offset(t).cast::<[u8; RUN]>().write(run),
            )
        };
        if !self.tiled {
            return self.visit(move |s, t| write(t, read(s)));
        }
        // Lines a power of two apart evict each other, so each is used up in one go.
        let mut staged = [[[0; RUN]; TILE]; TILE];
        self.tiles(&self.axes, (0, 0), &mut |corner, rows, columns| {
            for (column, line) in staged[..columns.len].iter_mut().enumerate() {
                let top = columns.step(corner, column);
                for (row, run) in line[..rows.len].iter_mut().enumerate() {
                    *run = read(rows.step(top, row).0);
                }
            }
            for row in 0..rows.len {
                let left = rows.step(corner, row);
                for (column, line) in staged[..columns.len].iter().enumerate() {
                    write(columns.step(left, column).1, line[row]);
                }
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
