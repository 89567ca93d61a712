//! What the recorded tables leave out: refusals, slot pairing and extreme input.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{Adjacency, Cart, DistGraph, EdgeList, Graph, Topology, dims_create};

use crate::{refusal, seeded};

/// For each receive slot of `rank`, the (rank, slot) that fills it.
fn sources(topology: &impl Topology, rank: usize) -> Vec<(usize, usize)> {
    let slots = topology.neighborhood(rank).unwrap();
    slots.sources().iter().flatten().map(|source| (source.rank(), source.slot())).collect()
}

#[test]
fn bad_grids_and_lookups_are_refused() {
    assert_eq!(refusal(Cart::new(&[2, 0], &[false; 2])), Empty);
    assert_eq!(refusal(Cart::new(&[usize::MAX, 2], &[false; 2])), Overflow);
    assert_eq!(refusal(Cart::new(&[2], &[])), Mismatch);
    assert_eq!(refusal(Cart::in_group(5, &[2, 3], &[false; 2])), Mismatch);
    let cart = Cart::in_group(7, &[2, 3], &[false, true]).unwrap();
    assert_eq!(refusal(cart.coords(6)), BadRank);
    assert_eq!(refusal(cart.shift(0, 2, 1)), OutOfRange);
    assert_eq!(refusal(cart.sub(0, &[true])), Mismatch);
    assert_eq!(cart.shift(0, 1, i64::MIN), Ok((Some(2), Some(1))));
}

#[test]
fn every_rank_gets_a_sub_grid_with_its_own_coordinates() {
    let cart = Cart::new(&[2, 3], &[false, true]).unwrap();
    let column = cart.sub(5, &[true, false]).unwrap();
    assert_eq!((column.cart().dims(), column.rank()), (&[2][..], 1));
    assert_eq!(Vec::from_iter(column.parent_ranks()), [2, 5]);
    let alone = cart.sub(5, &[false, false]).unwrap();
    assert_eq!((alone.cart().size(), Vec::from_iter(alone.parent_ranks())), (1, vec![5]));
}

#[test]
fn slots_pair_up_where_neighbours_repeat() {
    let cart = Cart::new(&[1, 2], &[true, true]).unwrap();
    assert_eq!(sources(&cart, 0), [(0, 1), (0, 0), (1, 3), (1, 2)]);

    let symmetric = Graph::new(&[3, 5, 6], &[2, 1, 1, 0, 0, 0]).unwrap();
    assert_eq!(sources(&symmetric, 0), [(2, 0), (1, 0), (1, 1)]);
    assert_eq!(sources(&symmetric, 1), [(0, 1), (0, 2)]);

    let one_way = Graph::new(&[1, 1, 3], &[1, 0, 1]).unwrap();
    assert_eq!(sources(&one_way, 1), [(0, 0), (2, 1)]);
}

#[test]
fn bad_graphs_are_refused() {
    assert_eq!(refusal(Graph::new(&[1, 2], &[1, 2])), BadRank);
    assert_eq!(refusal(Graph::new(&[2, 1], &[0])), Mismatch);
    assert_eq!(refusal(Graph::new(&[1, 1], &[0, 1])), Mismatch);

    let (out, into) = (Adjacency::new(&[], &[1]), Adjacency::new(&[0], &[]));
    let adjacent = |a: &Adjacency, b| refusal(DistGraph::adjacent(vec![a.clone(), b]));
    assert_eq!(adjacent(&out, Adjacency::default()), UnmatchedEdge);
    assert_eq!(adjacent(&out, into.clone().with_weights(&[1], &[])), Mismatch);
    assert_eq!(adjacent(&out.with_weights(&[], &[1]), into.with_weights(&[1, 1], &[])), Mismatch);

    for list in [
        EdgeList::new(&[0], &[], &[]),
        EdgeList::new(&[0, 0], &[usize::MAX, 2], &[0]),
        EdgeList::new(&[0], &[1], &[0]).with_weights(&[]),
    ] {
        assert_eq!(refusal(DistGraph::general(&[list])), Mismatch);
    }
}

#[test]
fn dims_are_balanced_rather_than_greedy() {
    assert_eq!(dims_create(72, &[0, 0]), Ok(vec![9, 8]));
    assert_eq!(dims_create(9, &[0, 0]), Ok(vec![3, 3]));
    assert_eq!(dims_create(360, &[0, 0, 0]), Ok(vec![9, 8, 5]));
    assert_eq!(refusal(dims_create(24, &[4, 4, 0])), Mismatch);
    assert_eq!(refusal(dims_create(24, &[i64::MAX, i64::MAX, 0])), Mismatch);
    assert_eq!(refusal(dims_create(1 << 31, &[0])), OutOfRange);
}

#[test]
fn the_number_with_the_most_divisors_splits_into_any_count() {
    for count in 1..40 {
        let dims = dims_create(2_095_133_040, &vec![0; count]).unwrap();
        assert_eq!((dims.len(), dims.iter().product()), (count, 2_095_133_040usize));
        assert!(dims.iter().rev().is_sorted());
    }
}

/// Every non-increasing way to write `n` as `count` factors of at most `cap`.
fn factorisations(n: usize, count: usize, cap: usize) -> Vec<Vec<usize>> {
    if count == 0 {
        return Vec::from_iter((n == 1).then(Vec::new));
    }
    let with_first = |d| factorisations(n / d, count - 1, d).into_iter().map(move |rest| (d, rest));
    let splits = (1..=cap.min(n)).filter(|&d| n.is_multiple_of(d)).flat_map(with_first);
    splits.map(|(first, rest)| [vec![first], rest].concat()).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn dims_match_an_exhaustive_search(factors in vec(1..11usize, 5), count in 1..8usize) {
        let n = factors.iter().product();
        let all = factorisations(n, count, n).into_iter();
        let best = all.min_by_key(|dims| (dims[0] - dims[count - 1], dims.clone()));
        prop_assert_eq!(dims_create(n as i64, &vec![0; count]).ok(), best);
    }
}
