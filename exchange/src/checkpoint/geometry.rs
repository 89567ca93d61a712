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

pub(super) fn overlap(a: &Region, b: &Region) -> Option<Region> {
    let both = axes(a).zip(axes(b)).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
    Some(solid(both)).filter(|region| !region.is_empty())
}

/// `inner`, counted from the corner of `outer`.
pub(super) fn within(inner: &Region, outer: &Region) -> Region {
    solid(axes(inner).zip(axes(outer)).map(|(a, b)| a.start - b.start..a.end - b.start))
}

/// The numbers in `outer` from the first element of `inner` to its last.
pub(super) fn hull(inner: &Region, outer: &Region) -> Range<u64> {
    let (first, last) = axes(inner).zip(axes(outer)).fold((0, 0), |(first, last), (a, b)| {
        let extent = b.end - b.start;
        (first * extent + (a.start - b.start), last * extent + (a.end - 1 - b.start))
    });
    first..last + 1
}

/// The elements of `outer` that have these `numbers`, in order, as fewer than two boxes an axis.
pub(super) fn boxes(numbers: Range<u64>, outer: &Region) -> Vec<Region> {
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

/// Up to `count` slabs of about one size, cut across the outermost axis that can be cut.
pub(super) fn slabs(whole: &Region, count: u64) -> Vec<Region> {
    let Some((cut, extent)) = whole.shape().into_iter().enumerate().find(|&(_, len)| len > 1)
    else {
        return vec![whole.clone()];
    };
    let thickness = extent.div_ceil(count);
    let slab = |i: u64| {
        solid(axes(whole).enumerate().map(|(k, axis)| {
            let start = axis.start + i * thickness;
            if k == cut { start..axis.end.min(start + thickness) } else { axis }
        }))
    };
    (0..extent.div_ceil(thickness)).map(slab).collect()
}
