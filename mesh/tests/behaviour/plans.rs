//! The planner, checked by carrying its plans out element by element.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{DistArray, Plan, Transfer, Transfers, map_ranks};

use crate::layouts::{RANKS, shapes, views};
use crate::{elements, mesh, placed, refusal, seeded, solid, span};

/// Checks that senders and receivers list the same transfers in the same order, and returns those
/// together with the local copies.
pub(crate) fn agreed(ranks: &[Transfers]) -> Vec<Transfer> {
    let sends: Vec<_> = ranks.iter().flat_map(Transfers::sends).collect();
    let mut receives: Vec<_> = ranks.iter().flat_map(Transfers::receives).collect();
    receives.sort_by_key(|t| t.sender());
    assert_eq!(sends, receives);
    for (rank, own) in ranks.iter().enumerate() {
        assert!(own.sends().iter().all(|t| t.sender() == rank && t.receiver() != rank));
        assert!(own.receives().iter().all(|t| t.receiver() == rank));
        assert!(own.local().iter().all(|t| t.sender() == rank && t.receiver() == rank));
    }
    sends.into_iter().chain(ranks.iter().flat_map(Transfers::local)).cloned().collect()
}

/// The buffer of each (rank, tile), holding each element's flat index in the view if it has one.
fn buffers(view: &DistArray, ranks: usize) -> BTreeMap<(usize, usize), Vec<Option<usize>>> {
    let shown = elements(view.view());
    let mut buffers = BTreeMap::new();
    for rank in 0..ranks {
        for (index, tile) in view.tiles(rank).iter().enumerate() {
            let buffer = elements(tile).iter().map(|e| shown.binary_search(e).ok()).collect();
            buffers.insert((rank, index), buffer);
        }
    }
    buffers
}

fn carry_out(plan: &Plan, ranks: usize) {
    let sources = buffers(plan.source(), ranks);
    let mut wanted = buffers(plan.destination(), ranks);
    let held: BTreeSet<_> =
        sources.iter().flat_map(|(id, buffer)| buffer.iter().map(|&value| (id.0, value))).collect();
    let transfers = agreed(&Vec::from_iter((0..ranks).map(|rank| plan.for_rank(rank))));
    assert_eq!(plan.transfers().len(), transfers.len());
    for t in transfers {
        let (from, to) = (t.source(), t.destination());
        assert!(!t.region().is_empty());
        assert_eq!(from.local().shape(), t.region().shape());
        assert_eq!(to.local().shape(), t.region().shape());
        for (read, write) in from.runs().flatten().zip(to.runs().flatten()) {
            let value = sources[&(from.rank(), from.tile())][read as usize];
            // Taking the expected value out makes a second delivery fail.
            let slot = wanted.get_mut(&(to.rank(), to.tile())).unwrap()[write as usize].take();
            assert!(value.is_some() && value == slot, "{t:?}");
            assert_eq!(held.contains(&(to.rank(), value)), from.rank() == to.rank(), "{t:?}");
        }
    }
    assert!(wanted.values().flatten().all(Option::is_none), "elements are missing");
}

fn pairs() -> impl Strategy<Value = (DistArray, DistArray)> {
    shapes().prop_flat_map(|shape| (views(&shape), views(&shape)))
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn each_element_arrives_once((source, destination) in pairs(), rotation in any::<usize>()) {
        let values = |view| BTreeSet::from_iter(buffers(view, RANKS).into_values().flatten().flatten());
        if values(&destination).is_subset(&values(&source)) {
            carry_out(&Plan::new(&source, &destination).unwrap().with_rotation(rotation), RANKS);
        } else {
            prop_assert_eq!(refusal(Plan::new(&source, &destination)), Uncovered);
        }
    }
}

fn send_counts(plan: &Plan) -> Vec<usize> {
    plan.source().ranks().map(|rank| plan.for_rank(rank).sends().len()).collect()
}

#[test]
fn replicas_share_an_all_gather_equally() {
    for (dp, tp) in (1..7).flat_map(|dp| (1..7).map(move |tp| (dp, tp))) {
        for (ranks, placements) in [
            (format!("dp={dp},tp={tp}"), "replicate,shard:0"),
            (format!("tp={tp},dp={dp}"), "shard:0,replicate"),
        ] {
            let source = placed(&[60], &mesh(&ranks), placements);
            let whole = placed(&[60], &mesh(&ranks), "replicate,replicate");
            for rotation in 0..3 {
                let plan = Plan::new(&source, &whole).unwrap().with_rotation(rotation);
                assert_eq!(send_counts(&plan), vec![tp - 1; dp * tp], "{ranks}");
            }
        }
    }
}

#[test]
fn replicas_share_separate_receivers_equally() {
    let source = placed(&[12], &mesh("a=3"), "replicate");
    let receivers = mesh("b=4,c=2").with_first_rank(3).unwrap();
    let placed = placed(&[12], &receivers, "shard:0,replicate");
    let listed = DistArray::from_boxes(&[12], placed.ranks().map(|r| (r, placed.tiles(r))));
    for destination in [placed, listed.unwrap()] {
        assert_eq!(send_counts(&Plan::new(&source, &destination).unwrap()), [3, 3, 2]);
    }
}

#[test]
fn rotation_spreads_tensors_over_more_replicas_than_receivers() {
    let source = placed(&[12], &mesh("a=6"), "replicate");
    let destination = placed(&[12], &mesh("b=2").with_first_rank(6).unwrap(), "shard:0");
    let plan = Plan::new(&source, &destination).unwrap();
    let transfers = (0..3).flat_map(|tensor| plan.clone().with_rotation(tensor).transfers());
    assert_eq!(Vec::from_iter(transfers.map(|t| t.sender())), [0, 1, 2, 3, 4, 5]);
}

#[test]
fn meshes_that_overlap_but_for_a_few_ranks_agree() {
    for (replicas, shift) in (12..22).flat_map(|replicas| [(replicas, 1), (replicas, 2)]) {
        let source = placed(&[1], &mesh(&format!("a={replicas}")), "replicate");
        let receivers = mesh("b=40").with_first_rank(shift).unwrap();
        let plan = Plan::new(&source, &placed(&[1], &receivers, "replicate")).unwrap();
        carry_out(&plan, 42);
        assert!(send_counts(&plan).iter().all(|&sends| sends <= 40usize.div_ceil(replicas)));
    }
}

#[test]
fn one_element_moves_between_different_rank_counts() {
    let source = placed(&[9], &mesh("a=3"), "shard:0").slice(&[span(7, 8, 1)]).unwrap();
    let destination = placed(&[5], &mesh("a=5"), "shard:0");
    assert_eq!(refusal(map_ranks(&source, &destination, 2)), Mismatch);
    let transfers = map_ranks(&source, &destination.slice(&[span(4, 5, 1)]).unwrap(), 2).unwrap();
    let [send] = transfers.sends() else { panic!("{transfers:?}") };
    assert_eq!((send.receiver(), send.source().local()), (4, &solid(&[1], &[1])));
}

#[test]
fn gather_and_broadcast_is_counted_between_ranks() {
    let source = placed(&[10, 7], &mesh("a=2,b=2"), "shard:0,shard:1");
    for (first, copies) in [(4, 3), (0, 2)] {
        let destination = placed(&[10, 7], &mesh("c=3").with_first_rank(first).unwrap(), "shard:0");
        let plan = Plan::new(&source, &destination).unwrap();
        assert_eq!(plan.gather_broadcast_elements(), (70 - 5 * 4) + 70 * copies);
    }
}

/// A planner that visited every rank, replica or tile would not finish.
#[test]
#[cfg(target_pointer_width = "64")]
fn a_trillion_ranks_cost_nothing_extra() {
    let n = 1 << 20;
    let square = mesh("a=1048576,b=1048576");
    let apart = square.with_first_rank(square.size()).unwrap();
    let all = |ranks, placements| placed(&[n * n], ranks, placements);
    let every_millionth = all(&square, "shard:0,shard:0").slice(&[span(0, n * n, n)]).unwrap();
    for (source, destination, expected) in [
        (all(&square, "shard:0,shard:0"), all(&apart, "shard:0,shard:0"), (1, 0)),
        (all(&square, "replicate,shard:0"), all(&apart, "shard:0,replicate"), (1, 0)),
        (all(&square, "replicate,shard:0"), all(&square, "shard:0,shard:0"), (0, 1)),
        (all(&square, "replicate,replicate"), all(&square, "shard:0,shard:0"), (0, 1)),
        (placed(&[n], &apart, "replicate,shard:0"), every_millionth, (0, 1)),
    ] {
        let own = map_ranks(&source, &destination, 0).unwrap();
        assert_eq!((own.sends().len(), own.receives().len() + own.local().len()), expected);
    }
}

/// Comparing every pair of these boxes would take minutes.
#[test]
fn long_lists_of_boxes_are_searched() {
    let n = 10_000;
    let rows = (0..2 * n).map(|rank| (rank as usize, vec![solid(&[rank % n, 0], &[1, n])]));
    let columns = (0..n).map(|i| ((2 * n + i) as usize, vec![solid(&[0, i], &[n, 1])]));
    let source = DistArray::from_boxes(&[n, n], rows).unwrap();
    let plan = Plan::new(&source, &DistArray::from_boxes(&[n, n], columns).unwrap()).unwrap();
    assert_eq!(plan.for_rank(0).sends().len(), 5_000);
    assert_eq!(plan.for_rank(20_000).receives().len(), 10_000);
}
