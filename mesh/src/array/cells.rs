//! Cuts boxes that may overlap into disjoint cells, each wholly inside or outside every box.
//!
//! A box that overlaps no other, copies of itself aside, stays whole and costs one search.

use super::index::BoxIndex;
use crate::{Region, Span};

/// The cells of the given non-empty solid boxes.
pub(super) fn cut_into_cells<'a>(boxes: impl Iterator<Item = &'a Region>) -> Vec<Region> {
    // Shared elements go to the first box that has them. Small ones come first, and so are not
    // shredded by the cuts that a large one needs elsewhere.
    let mut boxes: Vec<_> = boxes.map(|region| (region.len(), region)).collect();
    boxes.sort_unstable();
    boxes.dedup();
    let index = BoxIndex::new(boxes.iter().map(|&(_, region)| region.clone()).zip(0..).collect());
    let mut cells = Vec::new();
    for (order, &(_, region)) in boxes.iter().enumerate() {
        let others = index.meeting(region).map(|(other, theirs)| (other, *theirs < order));
        cut(region.clone(), &others.collect::<Vec<_>>(), &mut cells);
    }
    cells
}

/// Halves `region` until no box ends inside it. Each box says whether it claims what it covers.
fn cut(region: Region, boxes: &[(&Region, bool)], cells: &mut Vec<Region>) {
    let mut crossing = Vec::new();
    for &(other, claims) in boxes {
        match region.positions_in(other).len() {
            0 => {}
            shared if shared < region.len() => crossing.push((other, claims)),
            _ if claims => return,
            _ => {}
        }
    }
    let inner_edges = |(axis, span): (usize, &Span)| {
        let sides = crossing.iter().map(|(other, _)| other.spans()[axis]);
        let edges = sides.flat_map(|side| [side.start(), side.stop()]);
        (axis, edges.filter(|&edge| span.start() < edge && edge < span.stop()).collect::<Vec<_>>())
    };
    let busiest = region.spans().iter().enumerate().map(inner_edges).max_by_key(|(_, e)| e.len());
    let Some((axis, mut edges)) = busiest.filter(|(_, edges)| !edges.is_empty()) else {
        cells.push(region);
        return;
    };
    edges.sort_unstable();
    let (span, middle) = (region.spans()[axis], edges[edges.len() / 2]);
    for half in [span.start()..middle, middle..span.stop()] {
        let mut spans = region.spans().to_vec();
        spans[axis] = half.into();
        cut(Region::of(spans), &crossing, cells);
    }
}
