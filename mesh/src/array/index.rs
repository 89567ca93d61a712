//! A search tree over non-empty solid boxes.
//!
//! Boxes are stored in tree order, so a subtree is a range of *places*. A subtree whose boxes all
//! meet the query is reported as that range, unvisited: counting a million hits costs no more than
//! finding one. The order depends on nothing but the input, so all ranks build the same tree.

use std::ops::Range;

use crate::Region;

#[derive(Debug)]
pub(super) struct BoxIndex<T> {
    entries: Vec<(Region, T)>,
    root: Option<Node>,
}

#[derive(Debug)]
struct Node {
    places: Range<usize>,
    bounds: Vec<Bounds>,
    /// Absent once the boxes are all the same.
    children: Option<Box<[Node; 2]>>,
}

/// The extremes of a subtree's boxes along one axis.
#[derive(Debug)]
struct Bounds {
    min_start: u64,
    max_start: u64,
    min_stop: u64,
    max_stop: u64,
}

impl<T> BoxIndex<T> {
    pub(super) fn new(mut entries: Vec<(Region, T)>) -> Self {
        let root = (!entries.is_empty()).then(|| Node::build(&mut entries, 0));
        Self { entries, root }
    }

    /// The boxes, by place.
    pub(super) fn entries(&self) -> &[(Region, T)] {
        &self.entries
    }

    /// The places of the boxes that meet the hull of a non-empty `region`, in increasing order.
    pub(super) fn places(&self, region: &Region) -> Vec<Range<usize>> {
        let mut found = Vec::new();
        if let Some(root) = &self.root {
            root.search(region, &mut found);
        }
        found
    }

    pub(super) fn meeting(&self, region: &Region) -> impl Iterator<Item = &(Region, T)> {
        self.places(region).into_iter().flat_map(|places| &self.entries[places])
    }
}

impl Node {
    fn build<T>(entries: &mut [(Region, T)], first: usize) -> Self {
        let ndim = entries[0].0.spans().len();
        let bounds: Vec<_> = (0..ndim).map(|axis| Bounds::of(entries, axis)).collect();
        // Divide along the axis where boxes lie furthest apart for their size.
        let scatter = |&axis: &usize| {
            let total: u128 = entries.iter().map(|e| u128::from(e.0.spans()[axis].len())).sum();
            (bounds[axis].spread() << 32) / (total / entries.len() as u128)
        };
        let axis = (0..ndim).filter(|&axis| bounds[axis].spread() > 0).max_by_key(scatter);
        let children = axis.map(|axis| {
            entries.sort_by(|(a, _), (b, _)| (a.spans()[axis], a).cmp(&(b.spans()[axis], b)));
            let half = entries.len() / 2;
            let (low, high) = entries.split_at_mut(half);
            Box::new([Self::build(low, first), Self::build(high, first + half)])
        });
        Self { places: first..first + entries.len(), bounds, children }
    }

    fn search(&self, region: &Region, found: &mut Vec<Range<usize>>) {
        let axes = || self.bounds.iter().zip(region.spans());
        if axes().any(|(b, span)| b.min_start >= span.stop() || b.max_stop <= span.start()) {
            return;
        }
        let all = axes().all(|(b, span)| b.max_start < span.stop() && b.min_stop > span.start());
        match &self.children {
            Some(children) if !all => children.iter().for_each(|child| child.search(region, found)),
            _ => found.push(self.places.clone()),
        }
    }
}

impl Bounds {
    fn of<T>(entries: &[(Region, T)], axis: usize) -> Self {
        let none = Self { min_start: u64::MAX, max_start: 0, min_stop: u64::MAX, max_stop: 0 };
        entries.iter().map(|(region, _)| region.spans()[axis].hull()).fold(none, |b, hull| Self {
            min_start: b.min_start.min(hull.start),
            max_start: b.max_start.max(hull.start),
            min_stop: b.min_stop.min(hull.end),
            max_stop: b.max_stop.max(hull.end),
        })
    }

    fn spread(&self) -> u128 {
        u128::from(self.max_start - self.min_start) + u128::from(self.max_stop - self.min_stop)
    }
}
