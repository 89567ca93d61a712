//! Halo plans, checked ghost cell by ghost cell.

use proptest::collection::vec;
use proptest::prelude::*;
use tensorwire_mesh::ErrorKind::*;
use tensorwire_mesh::{Cart, Halo, Part, Region};

use crate::plans::agreed;
use crate::{elements, refusal, seeded};

/// A padded buffer in which each cell holds the coordinates of the element that belongs there, if
/// it is outside the tile on a number of axes that `keep` accepts.
fn buffer(
    interior: &Part,
    shape: &[u64],
    periods: &[bool],
    keep: impl Fn(usize) -> bool,
) -> Vec<Option<Vec<u64>>> {
    let (corner, ghosts) = (interior.global().offset(), interior.local().offset());
    let cell = |local: &Vec<u64>| {
        let (mut global, mut outside) = (Vec::new(), 0);
        for (axis, span) in interior.local().spans().iter().enumerate() {
            let index = (corner[axis] + local[axis]) as i64 - ghosts[axis] as i64;
            let wrapped = index.rem_euclid(shape[axis] as i64);
            if wrapped != index && !periods[axis] {
                return None;
            }
            global.push(wrapped as u64);
            outside += usize::from(!(span.start()..span.stop()).contains(&local[axis]));
        }
        (keep(outside) && !interior.global().is_empty()).then_some(global)
    };
    elements(&Region::whole(interior.tile_shape()).unwrap()).iter().map(cell).collect()
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn each_ghost_cell_is_filled_once(
        axes in prop_oneof![
            vec((1..10u64, 1..6usize, 0..5u64, any::<bool>()), 0..3),
            vec((1..4u64, 1..3usize, 0..2u64, any::<bool>()), 3),
        ],
        channels in vec(1..3u64, 0..2),
        corners in any::<bool>(),
    ) {
        let shape = Vec::from_iter(axes.iter().map(|axis| axis.0).chain(channels));
        let periods = Vec::from_iter(axes.iter().map(|axis| axis.3));
        let widths = axes.iter().map(|&(len, _, w, periodic)| if periodic { w.min(len) } else { w });
        let cart = Cart::new(&Vec::from_iter(axes.iter().map(|axis| axis.1)), &periods).unwrap();
        let halo = Halo::new(&cart, &shape, &Vec::from_iter(widths)).unwrap().with_corners(corners);

        let (mut owned, mut wanted, mut ranks) = (Vec::new(), Vec::new(), Vec::new());
        for rank in 0..cart.size() {
            let interior = halo.interior(rank).unwrap();
            owned.push(buffer(&interior, &shape, &periods, |outside| outside == 0));
            wanted.push(buffer(&interior, &shape, &periods, |n| n == 1 || (n > 1 && corners)));
            ranks.push(halo.for_rank(rank).unwrap());
        }
        prop_assert_eq!(owned.iter().flatten().flatten().count() as u64, shape.iter().product::<u64>());
        for t in agreed(&ranks) {
            prop_assert!(!t.region().is_empty());
            let cells = t.source().runs().flatten().zip(t.destination().runs().flatten());
            for ((read, write), element) in cells.zip(elements(t.region())) {
                prop_assert_eq!(owned[t.sender()][read as usize].as_ref(), Some(&element));
                prop_assert_eq!(wanted[t.receiver()][write as usize].take(), Some(element));
            }
        }
        prop_assert!(wanted.iter().flatten().all(Option::is_none));
    }
}

#[test]
fn bad_halos_are_refused() {
    let cart = Cart::new(&[2, 2], &[true, false]).unwrap();
    assert_eq!(refusal(Halo::new(&cart, &[4, 4], &[1])), Mismatch);
    assert_eq!(refusal(Halo::new(&cart, &[4], &[1, 1])), Mismatch);
    assert_eq!(refusal(Halo::new(&cart, &[4, 4], &[5, 1])), OutOfRange);
    assert_eq!(refusal(Halo::new(&cart, &[4, 4], &[1, u64::MAX])), Overflow);
    assert_eq!(refusal(Halo::new(&cart, &[4, 4], &[1, 1]).unwrap().for_rank(4)), BadRank);
}
