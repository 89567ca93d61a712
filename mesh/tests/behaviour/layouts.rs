//! Random views of random layouts, all on ranks below [`RANKS`].

use proptest::collection::vec;
use proptest::prelude::*;
use tensorwire_mesh::{DistArray, MeshShape, Placement, Region};

use crate::{solid, span};

pub(crate) const RANKS: usize = 30;

pub(crate) fn shapes() -> impl Strategy<Value = Vec<u64>> {
    prop_oneof![vec(1..30u64, 1), vec(1..8u64, 2), vec(0..4u64, 0..4)]
}

/// A view of the given shape into an array that may be larger.
pub(crate) fn views(shape: &[u64]) -> impl Strategy<Value = DistArray> + use<> {
    let shape = shape.to_vec();
    let margins = prop_oneof![Just((0, 1, 0)), (0..3u64, 1..5u64, 0..3u64)];
    vec(margins, shape.len()).prop_flat_map(move |margins| {
        let axis = |(&len, (start, step, after))| {
            (start + len * step + after, span(start, start + len * step, step))
        };
        let (whole, spans): (Vec<u64>, Vec<_>) = shape.iter().zip(margins).map(axis).unzip();
        let arrays = prop_oneof![2 => on_meshes(whole.clone()), 1 => in_boxes(whole)];
        arrays.prop_map(move |array| array.slice(&spans).unwrap())
    })
}

fn on_meshes(shape: Vec<u64>) -> impl Strategy<Value = DistArray> {
    let dims = vec((1..4usize, 0..=shape.len()), 0..4);
    let in_order = (0..3usize).prop_map(|first| Vec::from_iter(first..RANKS));
    let ranks = prop_oneof![in_order, Just(Vec::from_iter(0..RANKS)).prop_shuffle()];
    (dims, ranks).prop_map(move |(dims, ranks)| {
        let labelled = dims.iter().enumerate().map(|(dim, &(n, _))| (format!("d{dim}"), n));
        let mesh = MeshShape::new(labelled).unwrap();
        let mesh = mesh.with_ranks(ranks.into_iter().take(mesh.size())).unwrap();
        let place = |&(_, choice): &(_, usize)| {
            choice.checked_sub(1).map_or(Placement::Replicate, Placement::Shard)
        };
        DistArray::new(&shape, &mesh, &Vec::from_iter(dims.iter().map(place))).unwrap()
    })
}

/// Boxes that overlap, repeat, are empty or leave gaps.
fn in_boxes(shape: Vec<u64>) -> impl Strategy<Value = DistArray> {
    let edges: Vec<_> = shape.iter().map(|&len| (0..=len, 0..=len)).collect();
    let any_box = edges.prop_map(|edges| {
        let (offset, shape): (Vec<_>, Vec<_>) =
            edges.into_iter().map(|(a, b)| (a.min(b), a.abs_diff(b))).unzip();
        solid(&offset, &shape)
    });
    let tile = prop_oneof![4 => any_box, 1 => Just(Region::whole(&shape).unwrap())];
    vec(vec(tile, 0..4), 0..7)
        .prop_map(move |lists| DistArray::from_boxes(&shape, (0..).zip(lists)).unwrap())
}
