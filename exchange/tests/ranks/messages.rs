//! Typed messages, groups and the small collectives.

use std::time::Duration;

use tensorwire_exchange::driver::{Composite, DType, Item, Rule, Tensor, TensorSpec, Value};
use tensorwire_exchange::mesh::{Cart, MeshShape};
use tensorwire_exchange::{Error, ErrorKind, Job};

use crate::launch::{Transport, on_every_transport, processes, side_by_side, threads};

on_every_transport! {
    items_arrive_whole_and_in_order: 3,
    collectives_give_every_rank_the_same: 6,
    groups_keep_their_traffic_apart: 6,
}

fn samples(rank: usize) -> Vec<Item> {
    let large = Vec::from_iter((0..250).map(|i| (i + rank) as u8)).repeat(12_000);
    let tensor = |dtype, shape: &[u64], bytes| Tensor::copy_from(dtype, shape, bytes).unwrap();
    let members = [
        Item::keyed("empty", tensor(DType::BFloat16, &[0, 4], &[])),
        Item::keyed("blob", Value::Bytes(large[..100_000].to_vec())),
    ];
    vec![
        Item::new(Value::from(rank as u64)),
        Item::keyed("failure", tensor(DType::Float32, &[750, 1000], &large))
            .with_attribute("tag", 1),
        Item::keyed(3, Composite::new(Rule::Map, members).unwrap()),
    ]
}

fn items_arrive_whole_and_in_order(job: &Job) {
    let spec = TensorSpec::new(DType::Int8, [2]).unwrap();
    for to in 0..job.size() {
        samples(job.rank()).iter().for_each(|item| job.send(to, 1, item).unwrap());
        job.send_tensor(to, u64::MAX, &spec, &[job.rank() as u8, to as u8]).unwrap();
    }
    for from in 0..job.size() {
        let last = job.receive(from, u64::MAX).unwrap().into_tensor().unwrap();
        assert_eq!((last.spec(), last.values()), (&spec, &[from as u8, job.rank() as u8][..]));
        samples(from).into_iter().for_each(|item| assert!(job.receive(from, 1).unwrap() == item));
    }
    assert_eq!(job.send_tensor(0, 1, &spec, &[0]).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(job.receive(job.size(), 1).unwrap_err().kind(), ErrorKind::Invalid);

    // An item that the format refuses costs nothing but that send.
    let (next, previous) = ((job.rank() + 1) % 3, (job.rank() + 2) % 3);
    let too_wordy = Item::new(Value::Null).with_attribute("note", "x".repeat(17 << 20));
    assert_eq!(job.send(next, 2, &too_wordy).unwrap_err().kind(), ErrorKind::OverLimit);
    job.send(next, 2, &Item::new(Value::from(true))).unwrap();
    assert_eq!(job.receive(previous, 2).unwrap(), Item::new(Value::from(true)));
}

fn collectives_give_every_rank_the_same(job: &Job) {
    let (rank, size) = (job.rank(), job.size());
    let bytes = |rank: usize| vec![rank as u8; rank];
    let everyones = Vec::from_iter((0..size).map(bytes));
    assert_eq!(job.all_gather(&bytes(rank)).unwrap(), everyones);
    assert_eq!(job.gather(&bytes(rank)).unwrap(), (rank == 0).then_some(everyones));
    (0..size).for_each(|root| assert_eq!(job.broadcast(root, &bytes(rank)).unwrap(), bytes(root)));
    for size in 1..=size {
        let Some(group) = job.subgroup(0..size).unwrap() else { continue };
        let pieces = (0..size).map(|to| vec![rank as u8, to as u8]).collect();
        let expected = Vec::from_iter((0..size).map(|from| vec![from as u8, rank as u8]));
        assert_eq!(group.all_to_all(pieces).unwrap(), expected);
    }

    let add = |ours: Vec<u8>, theirs: Vec<u8>| Ok(vec![ours[0] + theirs[0]]);
    assert_eq!(job.reduce_bytes(vec![rank as u8], add).unwrap(), [15]);
    assert_eq!(job.distinct([bytes(rank % 2), bytes(2)]).unwrap(), [0, 1, 2].map(bytes).into());
    let number = |n: usize| Item::new(Value::from(n as u64));
    let arrived = job.exchange(&[(rank / 3, &number(rank)), (rank / 3, &number(9))]).unwrap();
    let senders = (0..size).filter(|from| from / 3 == rank);
    let expected = senders.flat_map(|from| [(from, number(from)), (from, number(9))]);
    assert_eq!(arrived, Vec::from_iter(expected));

    let outcome = if rank == 4 { Err(Error::new(ErrorKind::Io, "disk full")) } else { Ok(rank) };
    let error = job.agree(outcome).unwrap_err();
    assert_eq!((error.kind(), &*error.to_string()), (ErrorKind::Io, "rank 4: disk full"));

    let out_of_step = if rank == 5 { job.all_gather(&[]).map(drop) } else { job.barrier() };
    let error = out_of_step.unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Mismatch, Some(5)));
    assert_eq!(job.agree(Ok(rank)), Ok(rank));
}

fn groups_keep_their_traffic_apart(job: &Job) {
    let (rank, mesh) = (job.rank(), "host=2,gpu=3".parse::<MeshShape>().unwrap());
    let host = job.mesh_group(&mesh.at("host", rank / 3).unwrap()).unwrap().unwrap();
    let grid = Cart::new(&[2, 3], &[false, false]).unwrap();
    let column = job.cart_group(&grid.sub(rank, &[true, false]).unwrap()).unwrap();
    assert_eq!((host.rank(), column.rank()), (rank % 3, rank / 3));
    assert!(job.mesh_group(&mesh.at("host", 1 - rank / 3).unwrap()).unwrap().is_none());
    assert_eq!(job.subgroup([1, 1]).unwrap_err().kind(), ErrorKind::Invalid);

    let groups = [host, column, job.duplicate("other").unwrap(), job.world().clone()];
    side_by_side(groups.iter().zip(0u8..), |(group, number)| {
        let members = (0..group.size()).map(|member| group.job_rank(member).unwrap() as u8);
        let expected: Vec<_> = members.map(|member| vec![member, number]).collect();
        for _ in 0..20 {
            assert_eq!(group.all_gather(&[rank as u8, number]).unwrap(), expected);
            let item = Item::new(Value::from(u64::from(number)));
            group.send((group.rank() + 1) % group.size(), 0, &item).unwrap();
            assert_eq!(
                group.receive((group.rank() + group.size() - 1) % group.size(), 0),
                Ok(item)
            );
        }
    });
}

#[test]
fn two_ranks_send_each_other_a_gibibyte_at_once() {
    processes(Transport::Tcp, 2, |job| {
        let (other, page) = (1 - job.rank(), |rank| vec![rank as u8 + 1; 1 << 20]);
        let spec = TensorSpec::new(DType::UInt8, [1 << 30]).unwrap();
        let payload = page(job.rank()).repeat(1 << 10);
        job.barrier().unwrap();
        job.send_tensor(other, 0, &spec, &payload).unwrap();
        let (received, expected) =
            (job.receive(other, 0).unwrap().into_tensor().unwrap(), page(other));
        assert_eq!(received.spec(), &spec);
        assert!(received.values().chunks(1 << 20).all(|part| part == expected));
    });
}

#[test]
fn a_rank_has_links_to_its_peers_only() {
    let links = threads(24, |options| {
        let job = options.with_timeout(Duration::from_secs(120)).join().unwrap();
        job.all_gather(&[1]).unwrap();
        let links = job.traffic().link_count();
        job.barrier().map(|()| links).unwrap()
    });
    assert_eq!((links.iter().max(), links.iter().sum::<usize>()), (Some(&3), 2 * 23));
}
