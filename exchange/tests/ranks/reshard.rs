//! Resharding and assignment between views.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorwire_exchange::driver::DType;
use tensorwire_exchange::mesh::{DistArray, Region, Span};
use tensorwire_exchange::{ErrorKind, Job, Reshard, Sharded, Tile, TileMut};

use crate::arrays::{contents, numbered, placed, tensor, tiles, tiles_mut};
use crate::launch::{on_every_transport, threads};

on_every_transport! {
    one_plan_serves_many_updates: 5,
    a_view_is_assigned_to_another: 4,
    disagreement_is_an_error_on_every_rank: 3,
}

fn one_plan_serves_many_updates(job: &Job) {
    let rank = job.rank();
    let cases: [(_, &[u64], _, _); 6] = [
        ("columns", &[700, 600], "shard:0,shard:1", "shard:1"),
        ("rows", &[900, 500], "replicate,shard:0", "shard:0"),
        ("long runs", &[6, 40_000], "shard:1,shard:1", "shard:0"),
        ("few", &[2, 3, 2], "shard:2,shard:0", "shard:0"),
        ("scalar", &[], "replicate,replicate", "replicate"),
        ("empty", &[0, 3], "shard:0,shard:1", "replicate"),
    ];
    // The meshes share ranks 2 and 3, and each knows only its own layout.
    let mut from = Vec::from_iter(cases.map(|c| tensor(c.0, placed(c.1, "a=2,b=2", 0, c.2))));
    let mut to = Vec::from_iter(cases.map(|c| tensor(c.0, placed(c.1, "c=3", 2, c.3))));
    from.retain(|_| rank < 4);
    to.retain(|_| rank >= 2);
    to.reverse();
    // Interleaved rows, of which each rank lists its own: three, two or none.
    let rows = (0..7)
        .filter(|row| row % 3 == rank as u64)
        .map(|row| Region::new(&[row, 0], &[1, 4]).unwrap());
    from.push(tensor("boxes", DistArray::from_boxes(&[7, 4], [(rank, rows.collect())]).unwrap()));
    to.push(tensor("boxes", placed(&[7, 4], "c=5", 0, "shard:1")));

    let mut plan = Reshard::new(job, &from, &to).unwrap();
    let mut held = contents(&to, rank, 0);
    for (given, version) in [(None, 1), ((rank == 3).then_some(5), 5), (Some(6), 6), (None, 7)] {
        let source = contents(&from, rank, version as u32);
        let update = if version < 6 { Reshard::update } else { Reshard::update_in_place };
        let applied = update(&mut plan, given, &tiles(&source), &mut tiles_mut(&mut held));
        assert_eq!((applied, plan.version()), (Ok(version), Some(version)));
        assert!(held == contents(&to, rank, version as u32), "version {version}");
    }
}

fn a_view_is_assigned_to_another(job: &Job) {
    // `target[1:9:2, 2:] = origin[3:7, ::3]`
    let origin = placed(&[7, 9], "x=4", 0, "shard:1");
    let target = placed(&[10, 5], "x=3", 1, "shard:0");
    let from = origin.slice(&[(3..7).into(), Span::new(.., 3).unwrap()]).unwrap();
    let to = target.slice(&[Span::new(1..9, 2).unwrap(), (2..).into()]).unwrap();
    let number = |array: &DistArray, base| {
        Vec::from_iter(
            array.tiles(job.rank()).iter().map(|t| numbered(t, array.array_shape(), base)),
        )
    };
    let (source, before) = (number(&origin, 1000), number(&target, 0));
    let mut after = before.clone();
    job.assign(&DType::UInt32, (&from, &tiles(&source)), (&to, &mut tiles_mut(&mut after)))
        .unwrap();
    let expected = |&index: &u32| match (index / 5, index % 5) {
        (row @ (1 | 3 | 5 | 7), column @ 2..) => 1000 + 9 * (3 + row / 2) + 3 * (column - 2),
        _ => index,
    };
    assert_eq!(after.concat(), Vec::from_iter(before.concat().iter().map(expected)));
}

fn disagreement_is_an_error_on_every_rank(job: &Job) {
    use ErrorKind::{Invalid, Mismatch, NotFound, Unsupported};
    let (rank, split) = (job.rank(), |shape, how| placed(shape, "x=3", 0, how));
    let good = tensor("w", split(&[6, 3], "shard:0"));
    let only_on_2 = |other: Sharded| vec![if rank == 2 { other } else { good.clone() }];
    let overlapping = good.clone().with_source("w", &[]).with_source("w", &[(5..).into()]);
    for (destinations, kind) in [
        (only_on_2(tensor("w", split(&[6, 4], "shard:0"))), Mismatch),
        (only_on_2(tensor("w", split(&[6, 3], "shard:1"))), Mismatch),
        (only_on_2(tensor("w", placed(&[6, 3], "x=4", 0, "shard:0"))), Invalid),
        (only_on_2(overlapping), Invalid),
        (Vec::from_iter((rank != 2).then(|| good.clone())), Mismatch),
        (vec![tensor("w", split(&[3, 6], "shard:0"))], Mismatch),
        (vec![Sharded::new("w", DType::Float32, good.array().clone())], Mismatch),
        (vec![Sharded::new("w", DType::Int4, good.array().clone())], Unsupported),
        (vec![good.clone().with_source("absent", &[])], NotFound),
        (vec![good.clone(), good.clone()], Invalid),
    ] {
        let error = Reshard::new(job, std::slice::from_ref(&good), &destinations).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains("\"w\""), "{error:?}");
    }

    let (from, to) = ([good], [tensor("w", split(&[6, 3], "shard:1"))]);
    let mut plan = Reshard::new(job, &from, &to).unwrap();
    let (source, mut held) = (contents(&from, rank, 1), contents(&to, rank, 0));
    let mut spare = [0; 24];
    for bad in 0..4 {
        let tile = match bad {
            _ if rank != 1 => tiles_mut(&mut held),
            0 => vec![],
            1 => vec![TileMut::new(&mut spare[1..])],
            2 => vec![TileMut::new(&mut spare).with_strides(4, &[4, 4])],
            _ => vec![TileMut::new(&mut spare).with_strides(0, &[2, 4])],
        };
        let error = plan.update_in_place(1, &tiles(&source), &mut { tile }).unwrap_err();
        assert_eq!((error.kind(), error.rank(), error.dirty()), (Invalid, Some(1), &[][..]));
    }
    let mut update =
        |version: u64| plan.update(version, &tiles(&source), &mut tiles_mut(&mut held));
    assert_eq!(update(1 + rank as u64 / 2).unwrap_err().kind(), Mismatch);
    assert_eq!(update(4), Ok(4));
    assert_eq!(update(4).unwrap_err().kind(), Mismatch);
    assert_eq!(held, contents(&to, rank, 1));
}

#[test]
fn a_fused_and_transposed_destination_takes_several_sources() {
    threads(4, |options| {
        let (job, rows) = (options.join().unwrap(), 300);
        let from = ["q", "kv"].map(|name| tensor(name, placed(&[rows, 200], "x=4", 0, "shard:0")));
        let fused = tensor("fused", placed(&[rows, 400], "x=4", 0, "replicate"))
            .with_source("q", &[(..).into(), Span::new(0.., 2).unwrap()])
            .with_source("kv", &[(..).into(), Span::new(1.., 2).unwrap()]);
        let mut plan = Reshard::new(&job, &from, &[fused]).unwrap();

        // The sources lie backwards in memory, and the destination column by column.
        let mut source = contents(&from, job.rank(), 1);
        source.iter_mut().for_each(|tile| tile.reverse());
        let backwards =
            |tile| Tile::new(cast_slice(tile)).with_strides(4 * 75 * 200 - 4, &[-800, -4]);
        let source: Vec<_> = source.iter().map(|tile| backwards(&tile[..])).collect();
        let mut held = vec![0u32; 300 * 400];
        let by_column = TileMut::new(cast_slice_mut(&mut held)).with_strides(0, &[4, 4 * 300]);
        plan.update_in_place(None, &source, &mut [by_column]).unwrap();

        let whole =
            contents(&["q", "kv"].map(|name| tensor(name, placed(&[rows, 200], "", 0, ""))), 0, 1);
        let expected = |at: usize| whole[at / 300 % 2][at % 300 * 200 + at / 600];
        assert!(held.iter().enumerate().all(|(at, &found)| found == expected(at)));
    });
}

#[test]
fn replicas_share_the_sending_and_small_tensors_travel_in_batches() {
    let sent = threads(5, |options| {
        let job = options.join().unwrap();
        let all = |mesh, first| {
            Vec::from_iter(
                (0..400).map(|i| tensor(&i.to_string(), placed(&[500], mesh, first, "replicate"))),
            )
        };
        let (from, to) = (all("x=4", 0), all("x=1", 4));
        let mut plan = Reshard::new(&job, &from, &to).unwrap();
        let (source, mut held) = (contents(&from, job.rank(), 1), contents(&to, job.rank(), 0));
        job.barrier().unwrap();
        let before = job.traffic().bytes_sent();
        plan.update(None, &tiles(&source), &mut tiles_mut(&mut held)).unwrap();
        assert!(held == contents(&to, job.rank(), 1));
        job.traffic().bytes_sent() - before
    });
    assert!(sent[..4].iter().all(|bytes| (200_000..204_000).contains(bytes)), "{sent:?}");
}
