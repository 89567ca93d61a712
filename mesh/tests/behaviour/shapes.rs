//! Mesh shapes, their views and their text form.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{Mesh, MeshShape, NodeMesh, Placement, Span};

use crate::{mesh, refusal, seeded, span};

#[test]
fn a_step_need_not_divide_the_next_stride() {
    let view = mesh("{host=2,gpu=8}").select("gpu", span(1, 8, 3)).unwrap();
    assert_eq!(Vec::from_iter(view.ranks()), [1, 4, 7, 9, 12, 15]);
    assert_eq!((view.position(12), view.coords(12)), (Ok(4), Ok(vec![1, 1])));
    assert_eq!(view.rank(&[1, 1]), Ok(12));
    assert_eq!(refusal(view.position(10)), BadRank);
    let huge_step = view.select("host", Span::new(1.., u64::MAX).unwrap()).unwrap();
    assert_eq!(Vec::from_iter(huge_step.ranks()), [9, 12, 15]);
}

#[test]
fn select_reports_its_first_fault() {
    let shape = mesh("host=2,gpu=8");
    for (label, start, stop, kind) in [
        ("cpu", 9, 0, UnknownLabel),
        ("gpu", 8, 0, OutOfRange),
        ("gpu", 3, 3, Empty),
        ("gpu", 3, 1, Empty),
    ] {
        assert_eq!(refusal(shape.select(label, start..stop)), kind);
    }
    assert_eq!(refusal(Span::new(0..4, 0)), BadStep);
    assert_eq!(refusal(shape.at("gpu", usize::MAX)), OutOfRange);
}

#[test]
fn coordinates_are_checked() {
    let shape = mesh("host=2,gpu=8");
    assert_eq!(refusal(shape.rank(&[0, 8])), OutOfRange);
    assert_eq!(refusal(shape.rank(&[0])), Mismatch);
    assert_eq!(refusal(shape.rank_at(16)), OutOfRange);
}

#[test]
fn text_forms() {
    for text in ["{dp=2,tp=3}", "dp=2,tp=3", " { dp = 2, tp=3 }\n"] {
        assert_eq!(mesh(text), MeshShape::new([("dp", 2), ("tp", 3)]).unwrap());
    }
    assert_eq!(format!("{0} {0:#}", mesh("dp=2,tp=3")), "{dp=2,tp=3} dp=2,tp=3");
    assert_eq!((mesh("{}").size(), mesh("").to_string()), (1, "{}".into()));
    for (text, kind) in [
        ("a=2,a=3", Duplicate),
        ("a=0", Empty),
        ("a=4000000000,b=4000000000,c=4000000000", Overflow),
        ("a=-1", Malformed),
        ("a=2,", Malformed),
        ("=2", Malformed),
        ("{a=2", Malformed),
        ("a\u{1b}=2", Malformed),
    ] {
        assert_eq!(refusal(text.parse::<MeshShape>()), kind, "{text}");
    }

    let placements = Placement::parse_list("replicate, shard:1").unwrap();
    assert_eq!(placements, [Placement::Replicate, Placement::Shard(1)]);
    assert_eq!(format!("{},{}", placements[0], placements[1]), "replicate,shard:1");
    for text in ["partial", "shard", "shard:-1", "replicate,"] {
        assert_eq!(refusal(Placement::parse_list(text)), Malformed, "{text}");
    }
}

#[test]
fn a_mesh_can_lie_on_any_ranks() {
    let shape = mesh("a=2,b=2");
    let row = shape.with_ranks([7, 0, 9, 4]).unwrap().at("a", 1).unwrap();
    assert_eq!((Vec::from_iter(row.ranks()), row.position(4)), (vec![9, 4], Ok(1)));
    assert!(!row.contains(7));
    assert_eq!(shape.with_ranks(4..8), shape.with_first_rank(4));
    assert_eq!(refusal(shape.with_ranks([1, 2, 1, 3])), Duplicate);
    assert_eq!(refusal(shape.with_ranks([1, 2])), Mismatch);
    assert_eq!(refusal(shape.with_ranks(0..)), Mismatch);
    assert_eq!(refusal(shape.with_first_rank(usize::MAX)), Overflow);
}

#[test]
fn a_view_of_nodes_is_indexed_by_position() {
    let root = NodeMesh::new("letters", &mesh("row=2,col=4"), ('a'..='h').collect()).unwrap();
    let view = root.select("col", span(1, 4, 2)).unwrap();
    assert_eq!(String::from_iter(view.iter()), "bdfh");
    assert_eq!((view.get(1), view.get(4), view.id()), (Some(&'d'), None, "letters"));
    assert_eq!(String::from_iter(view.at("row", 1).unwrap().iter()), "fh");
    assert_eq!(refusal(NodeMesh::new("short", &mesh("a=2"), vec![0])), Mismatch);
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn selections_match_filtered_lists(
        extents in vec(1..8usize, 3),
        selections in vec((0..3usize, 0..3usize, 1..9usize, 1..5usize), 0..5),
    ) {
        let labels = ["a", "b", "c"];
        let root = MeshShape::new(labels.into_iter().zip(extents.clone())).unwrap();
        let mut view = root.clone();
        let mut kept: Vec<Vec<_>> = extents.iter().map(|&n| (0..n).collect()).collect();
        for (dim, start, stop, step) in selections {
            let left = Vec::from_iter(kept[dim].iter().copied().take(stop).skip(start).step_by(step));
            let selected = view.select(labels[dim], span(start as u64, stop as u64, step as u64));
            prop_assert_eq!(selected.is_err(), left.is_empty());
            if let Ok(selected) = selected {
                (view, kept[dim]) = (selected, left);
            }
        }
        let expected = kept.iter().zip(&extents).fold(vec![0], |ranks, (kept, extent)| {
            ranks.iter().flat_map(|rank| kept.iter().map(move |i| rank * extent + i)).collect()
        });
        prop_assert_eq!(&Vec::from_iter(view.ranks()), &expected);
        for rank in 0..=root.size() {
            prop_assert_eq!(view.position(rank).ok(), expected.iter().position(|&r| r == rank));
            if let Ok(coords) = view.coords(rank) {
                prop_assert_eq!(view.rank(&coords), Ok(rank));
            }
        }
    }
}
