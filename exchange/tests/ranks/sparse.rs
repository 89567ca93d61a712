//! Sparse exchange.

use tensorwire_exchange::mesh::{Message, TableEntry};
use tensorwire_exchange::{ErrorKind, Group, Job, SparseExchange};

use crate::launch::{Transport, on_every_transport, processes, side_by_side};

on_every_transport! {
    any_window_delivers_every_message: 5,
    a_fault_on_one_rank_is_an_error_on_all: 4,
}

/// Self-sends, repeats, empty messages and silent ranks.
fn sends(rank: usize, size: usize) -> Vec<Message> {
    let lens = [0, 7, 300_000, 40_000, 1, 400_000];
    let message = |i: usize| Message::new(rank, (rank + i * i) % size, lens[(rank + i) % 6]);
    (0..if rank % 4 == 3 { 0 } else { 7 }).map(message).collect()
}

fn body(entry: &TableEntry, salt: usize) -> Vec<u8> {
    let pattern = Vec::from_iter((0..251).map(|i| (i + entry.id() + salt) as u8));
    let len = entry.message().byte_len();
    pattern.repeat(len.div_ceil(251))[..len].to_vec()
}

fn buffers(sizes: &[usize]) -> Vec<Vec<u8>> {
    sizes.iter().map(|&size| vec![0; size]).collect()
}

fn exchange_and_check(group: &Group, window: usize, salt: usize) {
    let (rank, size) = (group.rank(), group.size());
    let exchange =
        SparseExchange::new(group, &sends(rank, size), 400_000).unwrap().with_window(window);
    let (outgoing, incoming) = (exchange.table().sends(), exchange.table().receives());
    let expected = (0..size).flat_map(|from| sends(from, size)).filter(|m| m.receiver() == rank);
    assert!(incoming.entries().iter().map(TableEntry::message).eq(expected));

    let (mut sent, mut received) =
        (buffers(outgoing.buffer_sizes()), buffers(incoming.buffer_sizes()));
    for salt in [salt, salt + 1] {
        for entry in outgoing.entries() {
            sent[entry.buffer()][entry.range()].copy_from_slice(&body(entry, salt));
        }
        exchange.run(&sent, &mut received).unwrap();
        for entry in incoming.entries() {
            assert!(received[entry.buffer()][entry.range()] == body(entry, salt), "{entry:?}");
        }
    }
}

/// The exchanges run at once, on groups that share ranks.
fn any_window_delivers_every_message(job: &Job) {
    let groups = [
        (Some(job.world().clone()), 1),
        (Some(job.duplicate("second").unwrap()), 128),
        (job.subgroup([4, 0, 2]).unwrap(), 2),
    ];
    side_by_side(groups, |(group, window)| group.map(|g| exchange_and_check(&g, window, window)));
}

fn a_fault_on_one_rank_is_an_error_on_all(job: &Job) {
    let rank = job.rank();
    let good = Message::new(rank, (rank + 1) % 4, 8);
    for bad in [Message::new(2, 0, 9), Message::new(1, 0, 8), Message::new(2, 4, 8)] {
        let error = SparseExchange::new(job, &[if rank == 2 { bad } else { good }], 8).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains("rank 2"),
            "{error}"
        );
    }

    let new = || SparseExchange::new(job, &[good], 8).unwrap();
    let (exchange, other, closed) = (new(), new(), new().with_window(rank));
    let run = |exchange: &SparseExchange, sizes: &[usize]| {
        let error = exchange.run(&[[1; 8]], &mut buffers(sizes)).unwrap_err();
        (error.kind(), error.rank().unwrap())
    };
    for bad in [&[7][..], &[8, 8], &[]] {
        assert_eq!(run(&exchange, if rank == 3 { bad } else { &[8] }), (ErrorKind::Invalid, 3));
    }
    assert_eq!(run(if rank == 3 { &other } else { &exchange }, &[8]), (ErrorKind::Mismatch, 3));
    assert_eq!(run(&closed, &[8]), (ErrorKind::Invalid, 0));

    let mut received = [[0; 8]];
    exchange.run(&[[rank as u8; 8]], &mut received).unwrap();
    assert_eq!(received, [[(rank as u8 + 3) % 4; 8]]);
}

#[test]
fn thirty_two_ranks() {
    processes(Transport::SharedMemory, 32, |job| exchange_and_check(job, 3, 0));
}

#[test]
fn a_message_may_be_longer_than_31_bits_can_say() {
    processes(Transport::SharedMemory, 2, |job| {
        let len = (1 << 31) + 1;
        let sends = Vec::from_iter((job.rank() == 0).then(|| Message::new(0, 1, len)));
        let exchange = SparseExchange::new(job, &sends, usize::MAX).unwrap();
        let mut sent = buffers(exchange.table().sends().buffer_sizes());
        let mut received = buffers(exchange.table().receives().buffer_sizes());
        sent.iter_mut().for_each(|buffer| buffer[len - 1] = 9);
        exchange.run(&sent, &mut received).unwrap();
        assert_eq!([sent, received][job.rank()][0][len - 2..], [0, 9]);
    });
}
