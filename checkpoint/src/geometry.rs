//! Arithmetic on solid boxes that are not empty, and on their elements in row-major order.

use std::ops::Range;

use tensorwire_mesh::Region;

/// Every box here lies within one that is known to be valid.
fn solid(axes: impl Iterator<Item = Range<u64>>) -> Region {
    let (offset, shape): (Vec<_>, Vec<_>) =
        axes.map(|axis| (axis.start, axis.end.saturating_sub(axis.start))).unzip();
    Region::new(&offset, &shape).expect("a part of a box is a box")
}

fn axes(region: &Region) -> impl Iterator<Item = Range<u64>> {
    region.spans().iter().map(|span| span.start()..span.stop())
}

pub(crate) fn overlap(a: &Region, b: &Region) -> Option<Region> {
    let both = axes(a).zip(axes(b)).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
    Some(solid(both)).filter(|region| !region.is_empty())
}

/// Whether `outer` has every element of `inner`.
pub(crate) fn contains(outer: &Region, inner: &Region) -> bool {
    axes(outer).zip(axes(inner)).all(|(a, b)| a.start <= b.start && b.end <= a.end)
}

/// `inner`, counted from the corner of `outer`.
pub(crate) fn within(inner: &Region, outer: &Region) -> Region {
    solid(axes(inner).zip(axes(outer)).map(|(a, b)| a.start - b.start..a.end - b.start))
}

/// The numbers in `outer` from the first element of `inner` to its last.
pub(crate) fn hull(inner: &Region, outer: &Region) -> Range<u64> {
    let (first, last) = axes(inner).zip(axes(outer)).fold((0, 0), |(first, last), (a, b)| {
        let extent = b.end - b.start;
        (first * extent + (a.start - b.start), last * extent + (a.end - 1 - b.start))
    });
    first..last + 1
}

/// The elements of `outer` that have these `numbers`, in order, as fewer than two boxes an axis.
pub(crate) fn boxes(numbers: Range<u64>, outer: &Region) -> Vec<Region> {
    let (mut boxes, mut at) = (Vec::new(), numbers.start);
    while at < numbers.end {
        let (mut stride, mut opened, left) = (outer.len(), false, numbers.end - at);
        let next = solid(axes(outer).map(|axis| {
            let extent = axis.end - axis.start;
            stride /= extent;
            let index = at / stride % extent;
            let fits = at.is_multiple_of(stride) && stride <= left;
            let count = if opened || fits { (left / stride).min(extent - index) } else { 1 };
            opened |= fits;
            axis.start + index..axis.start + index + count
        }));
        at += next.len();
        boxes.push(next);
    }
    boxes
}

/// The least box around `regions`, which are not none.
pub(crate) fn bounds(regions: &[Region]) -> Region {
    let join = |a: Region, b: &Region| {
        solid(axes(&a).zip(axes(b)).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)))
    };
    regions[1..].iter().fold(regions[0].clone(), join)
}

/// Up to `count` slabs of about one size, cut across the axis `cut`.
pub(crate) fn slabs(whole: &Region, cut: usize, count: u64) -> Vec<Region> {
    if count == 1 {
        return vec![whole.clone()];
    }
    let extent = whole.spans()[cut].len();
    let thickness = extent.div_ceil(count);
    let slab = |i: u64| {
        solid(axes(whole).enumerate().map(|(k, axis)| {
            let start = axis.start + i * thickness;
            if k == cut { start..axis.end.min(start + thickness) } else { axis }
        }))
    };
    (0..extent.div_ceil(thickness)).map(slab).collect()
}
