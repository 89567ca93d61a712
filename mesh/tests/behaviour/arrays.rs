//! Tiles, views, owners and contiguity.

use std::hash::{BuildHasher, RandomState};

use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{DistArray, Placement, Region};

use crate::layouts::{RANKS, shapes, views};
use crate::{elements, mesh, placed, refusal, seeded, solid, span};

#[test]
fn trailing_tiles_are_short_or_empty() {
    for (len, ranks, placements, expected, even) in [
        (10, "a=4", "shard:0", [3, 3, 3, 1], false),
        (5, "a=4", "shard:0", [2, 2, 1, 0], false),
        (0, "a=4", "shard:0", [0; 4], true),
        (8, "a=4", "shard:0", [2; 4], true),
        (5, "a=4", "replicate", [5; 4], true),
        (10, "a=2,b=2", "shard:0,shard:0", [3, 2, 3, 2], false),
        (u64::MAX, "a=4", "shard:0", [1 << 62, 1 << 62, 1 << 62, (1 << 62) - 1], false),
    ] {
        let array = placed(&[len], &mesh(ranks), placements);
        assert_eq!([0, 1, 2, 3].map(|rank| array.tiles(rank)[0].len()), expected);
        assert_eq!(array.is_even(), even, "{len} over {ranks}");
        assert_eq!(array.tiles(4), []);
    }
}

#[test]
fn a_view_of_a_view_stays_inside_it() {
    let view = placed(&[20], &mesh("a=2"), "shard:0").slice(&[span(2, 11, 2)]).unwrap();
    assert_eq!(view.slice(&[span(1, 99, 3)]).unwrap().view().spans(), [span(4, 11, 6)]);
    assert_eq!(view.slice(&[(7..).into()]).unwrap().shape(), [0]);
}

#[test]
fn contiguity_is_judged_in_the_tile_for_any_split_axis() {
    let array = placed(&[4, 8], &mesh("a=2"), "shard:1");
    for (rows, columns, expected) in [
        (span(1, 3, 1), span(0, 8, 1), true),
        (span(1, 2, 1), span(5, 7, 1), true),
        (span(1, 3, 1), span(5, 7, 1), false),
        (span(0, 4, 2), span(0, 8, 1), false),
        (span(0, 4, 2), span(0, 3, 1), true),
    ] {
        let parts = array.slice(&[rows, columns]).unwrap().parts(1);
        assert_eq!(parts[0].is_contiguous(), expected, "[{rows}, {columns}]");
    }
}

#[test]
fn only_a_split_axis_needs_a_collective_reduction() {
    let halves = [(0, vec![solid(&[0, 0], &[4, 2])]), (1, vec![solid(&[0, 2], &[4, 2])])];
    let listed = DistArray::from_boxes(&[4, 4], halves).unwrap();
    for array in [placed(&[4, 4], &mesh("a=2,b=2"), "replicate,shard:1"), listed] {
        let needs = [&[][..], &[0], &[1], &[0, 1]].map(|axes| array.need_reduce(axes).unwrap());
        assert_eq!(needs, [true, false, true, true]);
        assert_eq!(refusal(array.need_reduce(&[2])), OutOfRange);
        assert!(array.is_even());
    }
    assert_eq!(placed(&[4], &mesh("a=2"), "replicate").need_reduce(&[]), Ok(false));
}

#[test]
fn bad_layouts_are_refused() {
    let new = |shape: &[u64], placements: &[_]| DistArray::new(shape, &mesh("a=2"), placements);
    assert_eq!(refusal(new(&[4], &[])), Mismatch);
    assert_eq!(refusal(new(&[4], &[Placement::Shard(1)])), OutOfRange);
    assert_eq!(refusal(new(&[0, 1 << 32, 1 << 32], &[Placement::Replicate])), Overflow);
    assert_eq!(refusal(Region::new(&[u64::MAX], &[1])), Overflow);

    let listed = |tile| refusal(DistArray::from_boxes(&[4], [(0, vec![tile])]));
    assert_eq!(listed(solid(&[2], &[3])), OutOfRange);
    assert_eq!(listed(solid(&[0, 0], &[1, 1])), Mismatch);
    assert_eq!(listed(solid(&[0], &[4]).slice(&[span(0, 4, 2)]).unwrap()), BadStep);
    assert_eq!(refusal(DistArray::from_boxes(&[4], [(0, vec![]), (0, vec![])])), Duplicate);

    let array = placed(&[4], &mesh("a=2"), "shard:0");
    assert_eq!(refusal(array.owner(&[4])), OutOfRange);
    assert_eq!(refusal(array.slice(&[(..).into(), (..).into()])), Mismatch);
}

#[test]
fn equal_lists_hash_alike_in_any_order_of_ranks() {
    let listed = |ranks: [usize; 2], len| {
        let list = |rank: usize| (rank, vec![solid(&[rank as u64], &[len])]);
        DistArray::from_boxes(&[4], ranks.map(list)).unwrap()
    };
    let (a, same, other) = (listed([0, 1], 1), listed([1, 0], 1), listed([0, 1], 2));
    let hasher = RandomState::new();
    assert!(a == same && hasher.hash_one(&a) == hasher.hash_one(&same));
    assert!(a != other && hasher.hash_one(&a) != hasher.hash_one(&other));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn parts_and_owners_match_the_tiles(view in shapes().prop_flat_map(|shape| views(&shape))) {
        let shown = elements(view.view());
        let mut holders = vec![Vec::new(); shown.len()];
        for rank in 0..RANKS {
            for (tile, part) in view.tiles(rank).iter().zip(view.parts(rank)) {
                let mut offsets = Vec::new();
                for (offset, element) in (0u64..).zip(elements(tile)) {
                    if let Ok(index) = shown.binary_search(&element) {
                        holders[index].push(rank);
                        offsets.push(offset);
                    }
                }
                prop_assert_eq!(part.is_contiguous(), offsets.windows(2).all(|w| w[0] + 1 == w[1]));
                prop_assert_eq!(Vec::from_iter(part.runs().flatten()), offsets);
            }
        }
        for (index, holders) in elements(&Region::whole(&view.shape()).unwrap()).iter().zip(holders) {
            match view.owner(index) {
                Ok(owner) => prop_assert!(holders.contains(&owner)),
                Err(error) => prop_assert_eq!((error.kind(), holders), (Uncovered, vec![])),
            }
        }
    }
}
