//! Neighbour and halo exchange.

use bytemuck::cast_slice_mut;
use tensorwire_exchange::driver::{DType, Item, Value};
use tensorwire_exchange::mesh::{Adjacency, Cart, DistGraph, Graph, Halo, Topology};
use tensorwire_exchange::{ErrorKind, HaloExchange, Job, NeighborExchange, TileMut};

use crate::launch::{on_every_transport, threads};

on_every_transport! {
    items_follow_the_edges: 4,
    ghost_cells_get_their_neighbours_values: 6,
}

/// Sends `10 * rank + slot` from each slot, and gives what arrives.
fn trade(job: &Job, topology: &impl Topology) -> Vec<Option<usize>> {
    let exchange = NeighborExchange::new(job, topology).unwrap();
    let slots = 0..exchange.slots().destinations().len();
    let items =
        Vec::from_iter(slots.map(|slot| Item::new(Value::from((10 * job.rank() + slot) as u64))));
    let number = |item: Option<Item>| item.map(|item| item.as_value().unwrap().as_int().unwrap());
    exchange.run(&items).unwrap().into_iter().map(number).collect()
}

fn items_follow_the_edges(job: &Job) {
    let rank = job.rank();
    // Both neighbours are one rank on the first dimension, and the rank itself on the last.
    let grid = Cart::new(&[2, 2, 1], &[true, false, true]).unwrap();
    let (across, beside, own) = (10 * (rank ^ 2), 10 * (rank ^ 1), 10 * rank);
    let (left, right) =
        ((rank % 2 == 1).then_some(beside + 3), (rank % 2 != 1).then_some(beside + 2));
    let expected = [Some(across + 1), Some(across), left, right, Some(own + 5), Some(own + 4)];
    assert_eq!(trade(job, &grid), expected);

    let graph = Graph::new(&[3, 5, 6], &[2, 1, 1, 0, 0, 0]).unwrap();
    let expected: [&[usize]; 4] = [&[20, 10, 11], &[1, 2], &[0], &[]];
    assert!(trade(job, &graph).into_iter().flatten().eq(expected[rank].iter().copied()));

    let ring = |step| {
        let edges = |rank: usize| Adjacency::new(&[(rank + 4 - step) % 4], &[(rank + step) % 4]);
        DistGraph::adjacent((0..4).map(edges).collect()).unwrap()
    };
    assert_eq!(trade(job, &ring(1)), [Some(10 * ((rank + 3) % 4))]);
    let error = NeighborExchange::new(job, &ring(1 + rank / 3)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    let error = NeighborExchange::new(job, &Cart::new(&[5], &[true]).unwrap()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

fn ghost_cells_get_their_neighbours_values(job: &Job) {
    // Wider than the next tile; an axis that wraps onto itself; ranks beyond the grid.
    for (dims, periods, shape, widths) in [
        ([2, 3], [true, false], [9, 7], [1, 4]),
        ([1, 5], [true, true], [300, 400], [30, 2]),
        ([3, 2], [false, true], [4, 5], [2, 5]),
    ] {
        let halo = Halo::new(&Cart::new(&dims, &periods).unwrap(), &shape, &widths).unwrap();
        let exchange = HaloExchange::new(job, &halo, &DType::Int64).unwrap();
        let Ok(own) = halo.interior(job.rank()) else {
            exchange.run(TileMut::new(&mut [])).unwrap();
            continue;
        };
        let (padded, corner) = (own.tile_shape(), own.global().offset());
        let index = |axis: usize, local: u64| {
            let (index, len) =
                ((corner[axis] + local) as i64 - widths[axis] as i64, shape[axis] as i64);
            (periods[axis] || (0..len).contains(&index)).then(|| index.rem_euclid(len))
        };
        let value = |at: u64| Some(1000 * index(0, at / padded[1])? + index(1, at % padded[1])?);
        let mut tile = vec![-1; (padded[0] * padded[1]) as usize];
        own.runs().flatten().for_each(|at| tile[at as usize] = value(at).unwrap());
        exchange.run(TileMut::new(cast_slice_mut(&mut tile))).unwrap();
        let expected = |at| value(at).filter(|_| !own.global().is_empty()).unwrap_or(-1);
        assert!(tile.iter().zip(0..).all(|(&found, at)| found == expected(at)), "{dims:?}");
    }
    let line = Cart::new(&[6], &[true]).unwrap();
    let halo = Halo::new(&line, &[24], &[1 + job.rank() as u64 / 5]).unwrap();
    assert_eq!(
        HaloExchange::new(job, &halo, &DType::Int8).unwrap_err().kind(),
        ErrorKind::Mismatch
    );
}

#[test]
fn a_bad_tile_or_another_plan_leaves_no_rank_waiting() {
    for (plan, len, kind) in [(0, 3, ErrorKind::Invalid), (1, 4, ErrorKind::Mismatch)] {
        let kinds = threads(5, |options| {
            let job = options.join().unwrap();
            let halo = Halo::new(&Cart::new(&[5], &[false]).unwrap(), &[10], &[1]).unwrap();
            let plans = [0, 1].map(|_| HaloExchange::new(&job, &halo, &DType::Int8).unwrap());
            let (plan, len) = if job.rank() == 4 { (plan, len) } else { (0, 4) };
            let outcome = plans[plan].run(TileMut::new(&mut vec![0; len]));
            outcome.and_then(|()| job.barrier()).unwrap_err().kind()
        });
        assert_eq!(kinds, [kind; 5]);
    }
}
