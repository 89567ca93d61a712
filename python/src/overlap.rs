//! Whether strided arrays share a byte that one of them writes.
//!
//! The answer is exact. Arrays whose spans are apart cost a sort. Views that interleave, as those of
//! a fused tensor do, are folded on to one row; only where that cannot part them are their runs
//! visited, once each.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use pyo3::prelude::*;

use crate::error::Result;
use crate::view::View;

/// The bytes of one array.
pub(crate) struct Footprint {
    /// Its place in the caller's list.
    number: usize,
    is_written: bool,
    start: usize,
    /// The bytes that lie side by side.
    run: usize,
    /// The stride and count of each loop around a run, innermost first. Each stride passes all
    /// that is inside it, so the runs come in order of address.
    loops: Vec<(usize, usize)>,
}

/// The positions of two arrays that share a byte, on whatever device they are. So many of the
/// first as are `only_read` may share with each other.
#[pyfunction]
#[pyo3(signature = (arrays, only_read = 0))]
pub(crate) fn overlapping(
    arrays: Vec<Bound<'_, PyAny>>,
    only_read: usize,
) -> Result<Option<(usize, usize)>> {
    let mut devices = BTreeMap::<_, Vec<_>>::new();
    for (number, array) in arrays.iter().enumerate() {
        let mut view = View::of(array)?;
        // A last axis runs over an element's bytes.
        view.shape.push(view.item_len());
        view.strides.push(1);
        let print =
            Footprint::new(number, number >= only_read, view.address, &view.shape, &view.strides);
        let prints = devices.entry(view.device().map(str::to_owned)).or_default();
        prints.extend(print.filter(|_| view.address != 0));
    }
    Ok(devices.into_values().find_map(clash))
}

/// The numbers of two footprints that share a byte, of which at least one is written.
pub(crate) fn clash(all: impl IntoIterator<Item = Footprint>) -> Option<(usize, usize)> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|print| print.start);
    let mut reach = 0;
    let mut clusters = all.chunk_by(|earlier, later| {
        reach = earlier.end().max(reach);
        later.start < reach
    });
    clusters.find_map(|cluster| {
        let is_at_risk = cluster.len() > 1 && cluster.iter().any(|print| print.is_written);
        let is_apart = !is_at_risk || fold(cluster).is_some_and(|row| clash(row).is_none());
        if is_apart { None } else { sweep(cluster) }
    })
}

/// The footprints modulo their longest stride, if none wraps around. What is apart there is apart.
fn fold(cluster: &[Footprint]) -> Option<Vec<Footprint>> {
    let (period, _) = *cluster.iter().filter_map(|print| print.loops.last()).max()?;
    let folded = |print: &Footprint| {
        let loops = print.loops.iter().copied().filter(|&(stride, _)| stride != period).collect();
        let print = Footprint { start: (print.start - cluster[0].start) % period, loops, ..*print };
        (print.end() <= period).then_some(print)
    };
    cluster.iter().map(folded).collect()
}

/// Visits all runs in order of address.
fn sweep(cluster: &[Footprint]) -> Option<(usize, usize)> {
    let firsts = cluster.iter().enumerate().map(|(i, print)| Reverse((print.start, i, 0)));
    let mut runs = BinaryHeap::from_iter(firsts);
    // The furthest end so far, and whose it is.
    let (mut any, mut written) = ((0, 0), (0, 0));
    while let Some(Reverse((start, i, nth))) = runs.pop() {
        let print = &cluster[i];
        let (end, earlier) = if print.is_written { any } else { written };
        if start < end {
            return Some((print.number.min(earlier), print.number.max(earlier)));
        }
        let own = (start + print.run, print.number);
        any = any.max(own);
        if print.is_written {
            written = own;
        }
        runs.extend(print.run_start(nth + 1).map(|next| Reverse((next, i, nth + 1))));
    }
    None
}

impl Footprint {
    /// An empty array has none. One whose own elements overlap counts as its whole span.
    pub(crate) fn new(
        number: usize,
        is_written: bool,
        first: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Option<Self> {
        if shape.contains(&0) {
            return None;
        }
        let axes = strides.iter().zip(shape).filter(|&(&stride, &count)| stride != 0 && count > 1);
        let mut axes = Vec::from_iter(axes.map(|(&stride, &count)| (stride, count)));
        axes.sort_unstable_by_key(|(stride, _)| stride.unsigned_abs());
        let (mut start, mut run, mut span, mut loops) = (first, 1, 1, Vec::new());
        for (stride, count) in axes {
            let (step, inner) = (stride.unsigned_abs(), span);
            span += step * (count - 1);
            start -= if stride < 0 { span - inner } else { 0 };
            if step < inner || (step == inner && loops.is_empty()) {
                (run, loops) = (span, Vec::new());
            } else {
                loops.push((step, count));
            }
        }
        Some(Self { number, is_written, start, run, loops })
    }

    fn end(&self) -> usize {
        let reach: usize = self.loops.iter().map(|(stride, count)| stride * (count - 1)).sum();
        self.start + reach + self.run
    }

    fn run_start(&self, mut nth: usize) -> Option<usize> {
        let mut start = self.start;
        for (stride, count) in &self.loops {
            start += nth % count * stride;
            nth /= count;
        }
        (nth == 0).then_some(start)
    }
}
