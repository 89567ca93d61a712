//! Compressed streams and deltas.

use std::task::Poll;

use super::inbox::{Ask, Fed, Got, check, head, whole};
use super::*;

const LEN: usize = 2 * BLOCK + 10;

fn of_bytes(bytes: &[u8]) -> Item {
    Item::new(Tensor::copy_from(DType::UInt8, [bytes.len() as u64], bytes).unwrap())
}

/// Bytes that shrink to a quarter or so.
fn slack(len: usize) -> Vec<u8> {
    noise(len).into_iter().map(|byte| byte % 3).collect()
}

/// [`noise`] with a few changes in its first and last block.
fn stepped(len: usize) -> Vec<u8> {
    let mut bytes = noise(len);
    [1, 70, len - 1].into_iter().for_each(|at| bytes[at] = bytes[at].wrapping_add(1));
    bytes
}

fn recorded(options: WriteOptions, calls: &[Call]) -> Vec<u8> {
    Recorder::new(Encoder::new(options).unwrap()).record(&[calls, &[Call::Finish]].concat())
}

fn compressed(calls: &[Call]) -> Vec<u8> {
    recorded(options().with_compression(true).with_index(true), calls)
}

/// A changed tensor, and a new one.
fn delta() -> Vec<u8> {
    let calls =
        [Call::Delta(of_bytes(&stepped(LEN)), noise(LEN)), Call::Item(of_bytes(&[7; BLOCK]))];
    recorded(options().with_delta(true).with_index(true), &calls)
}

#[test]
fn every_view_decompresses() {
    use {Ask::*, Got::*};
    let (payload, small) = (slack(LEN), tensor(3));
    let (large, bytes) =
        (of_bytes(&payload), |range: std::ops::Range<usize>| Bytes(payload[range].into()));
    let wire = compressed(&[Call::Item(large.clone()), Call::Item(small.clone())]);
    assert!(wire.len() < LEN / 2);
    for (name, mut script) in [
        ("an item", vec![(Item, whole(&large))]),
        ("a spare tensor", vec![(Into(LEN), whole(&large))]),
        ("the head alone", vec![(Head, head(&large))]),
        ("one buffer", vec![(Head, head(&large)), (Payload(LEN), bytes(0..LEN))]),
        (
            "parts",
            vec![
                (Head, head(&large)),
                (Applied(LEN), Fault(ErrorKind::Misuse)),
                (Payload(5), bytes(0..5)),
                (Block, bytes(5..BLOCK)),
                (Payload(BLOCK + 1), bytes(BLOCK..2 * BLOCK + 1)),
            ],
        ),
    ] {
        script.extend([(Item, whole(&small)), (Item, End)]);
        check(name, &wire, &script);
    }
}

#[test]
fn a_delta_gives_its_result_only_with_its_base() {
    use {Ask::*, ErrorKind::*, Got::*};
    let (new, added) = (of_bytes(&stepped(LEN)), whole(&of_bytes(&[7; BLOCK])));
    let begun = (Head, head(&new));
    for (name, script) in [
        (
            "applied",
            vec![begun.clone(), (Applied(LEN), Bytes(stepped(LEN))), (Item, added.clone())],
        ),
        ("alone", vec![begun.clone(), (Item, added.clone()), (Item, End)]),
        ("a longer base", vec![begun.clone(), (Applied(LEN + 1), Fault(Mismatch)), (Item, added)]),
        ("as an item", vec![(Item, Fault(Unsupported)), (Head, Fault(Unsupported))]),
        ("as blocks", vec![begun.clone(), (Block, Fault(Unsupported))]),
        ("into a buffer", vec![begun, (Payload(LEN), Fault(Unsupported))]),
    ] {
        check(name, &delta(), &script);
    }
}

/// The first item's head and blocks.
fn first_delta(mut wire: &[u8]) -> (Head, Vec<DeltaBlock>) {
    use std::io::Read;
    let mut inbox = Inbox::default();
    let mut read = |slices: &mut [std::io::IoSliceMut<'_>]| Poll::Ready(wire.read_vectored(slices));
    let head = inbox.drive(&mut [], |inbox, _| inbox.poll_head(), &mut read);
    let Poll::Ready(Ok(Some(Flat::Head(head)))) = head else { panic!("{head:?}") };
    let next = || match inbox.drive(&mut [], |inbox, _| inbox.poll_delta_block(), &mut read) {
        Poll::Ready(block) => block.unwrap(),
        Poll::Pending => panic!("no read was pending"),
    };
    (head, std::iter::from_fn(next).collect())
}

#[test]
fn a_wrong_base_is_refused_before_a_byte_of_it_is_written() {
    let (_, blocks) = first_delta(&delta());
    let delta = Delta::from_iter(blocks.clone());
    for mut base in [flipped(&noise(LEN), BLOCK), flipped(&noise(LEN), LEN - 2), stepped(LEN)] {
        let before = base.clone();
        let error = delta.apply(&mut base).unwrap_err();
        assert_eq!((error.kind(), error.path()), (ErrorKind::Mismatch, Some(&[0].into())));
        assert!(base == before);
    }
    let with_a_gap = Delta::from_iter(blocks.into_iter().skip(1));
    assert_eq!(with_a_gap.check(&noise(LEN)).unwrap_err().kind(), ErrorKind::Misuse);
}

#[test]
fn a_deltas_blocks_can_be_copied_in_order() {
    let (head, blocks) = first_delta(&delta());
    let mut recorder =
        Recorder::new(Encoder::new(options().with_delta(true).with_index(true)).unwrap());
    recorder.encoder.begin_delta(&head).unwrap();
    assert_eq!(recorder.encoder.put_delta_block(&blocks[1]).unwrap_err().kind(), ErrorKind::Misuse);
    assert_eq!(recorder.put(&[0]).unwrap_err().kind(), ErrorKind::Misuse);
    blocks.iter().for_each(|block| recorder.encoder.put_delta_block(block).unwrap());
    assert!(recorder.record(&[Call::Item(of_bytes(&[7; BLOCK])), Call::Finish]) == delta());
}

#[test]
fn every_flipped_bit_and_every_cut_is_an_error() {
    let mut sparse = vec![0; BLOCK + 9];
    sparse[100] = 1;
    for wire in [compressed(&[Call::Item(of_bytes(&sparse))]), delta()] {
        let is_refused = |wire: &[u8]| {
            let mut fed = Fed::new(vec![wire], After::Nothing);
            std::iter::repeat_with(|| fed.ask(Ask::Head)).find(|got| !matches!(got, Got::Part(_)))
                != Some(Got::End)
        };
        assert!(!is_refused(&wire));
        for at in 0..wire.len() {
            assert!(is_refused(&wire[..at]), "cut at {at}");
            for bit in 0..8 {
                let mut wire = wire.clone();
                wire[at] ^= 1 << bit;
                assert!(is_refused(&wire), "bit {bit} of byte {at}");
            }
        }
    }
}

#[test]
fn the_bytes_depend_neither_on_cuts_nor_on_threads_nor_on_the_sink() {
    fn spread(count: usize, task: &(dyn Fn() + Sync)) {
        std::thread::scope(|scope| (0..count).for_each(|_| _ = scope.spawn(task)));
    }
    let len = (3 << 19) + 77;
    let calls =
        [Call::Item(of_bytes(&slack(len))), Call::Delta(of_bytes(&stepped(len)), noise(len))];
    let options = WriteOptions::default().with_delta(true).with_index(true);
    let (wire, calls) = (recorded(options.clone(), &calls), [&calls[..], &[Call::Finish]].concat());
    for (threads, piece) in [(1, 100_003), (2, usize::MAX), (3, usize::MAX), (2, (1 << 20) + 5)] {
        let encoder = Encoder::seekable(options.clone().with_threads(threads, spread)).unwrap();
        assert!(
            Recorder { piece, ..Recorder::new(encoder) }.record(&calls) == wire,
            "{threads}, {piece}"
        );
    }
}

#[test]
fn a_cancel_drops_a_block_that_had_come_in_part() {
    let (torn, next) = (of_bytes(&slack(LEN)), of_bytes(&slack(BLOCK)));
    let calls = [
        Call::Begin(torn.head()),
        Call::Put(slack(BLOCK + 9)),
        Call::Cancel,
        Call::Item(next.clone()),
    ];
    check("a cancel", &compressed(&calls), &[(Ask::Item, whole(&next)), (Ask::Item, Got::End)]);
}

#[test]
fn each_buffer_is_compressed_and_held_to_its_rules() {
    let entries = BLOCK as u64 / 2;
    let coo = Layout::Coo { index_type: IndexType::Int32, entries, sparse_rank: 1 };
    let (spec, indices) = (spec(3).with_layout(coo).unwrap(), vec![0; 2 * BLOCK]);
    let buffers = [&indices, &slack(BLOCK / 2)].map(|bytes| Buffer::copy_from(bytes).unwrap());
    let item = Item::new(Tensor::new(spec, buffers).unwrap());
    let wire = compressed(&[Call::Item(item.clone())]);
    assert!(wire.len() < BLOCK);
    check("two buffers", &wire, &[(Ask::Item, whole(&item)), (Ask::Item, Got::End)]);

    let mut recorder = Recorder::new(Encoder::new(options().with_delta(true)).unwrap());
    assert_eq!(recorder.encoder.begin_delta(&item.head()).unwrap_err().kind(), ErrorKind::Misuse);
    recorder.call(&Call::Begin(item.head())).unwrap();
    assert_eq!(recorder.put(&[3, 0, 0, 0]).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn what_a_stream_expands_to_counts_against_the_limits() {
    let (zeros, options) =
        (of_bytes(&vec![0; 1 << 20]), WriteOptions::default().with_compression(true));
    let wire = recorded(options, &[Call::Item(zeros.clone())]);
    assert!(wire.len() < (1 << 20) / 500);
    let read = |limits: Limits, mut wire| match Inbox::new(limits).poll_item_from(&mut wire) {
        Poll::Ready(item) => item.map_err(|error| error.kind()),
        Poll::Pending => Ok(None),
    };
    let of_file = |len: usize| Limits::default().with_input_len(len as u64);
    assert!(read(of_file(wire.len()), &wire[..]) == Ok(Some(zeros)));
    assert_eq!(
        read(Limits::default().with_max_item_bytes(1 << 19), &wire),
        Err(ErrorKind::OverLimit)
    );

    // A file too short for the frames that it declares gives no head, so nothing is allocated.
    let (mut inbox, mut short) = (Inbox::new(of_file(512)), &wire[..512]);
    assert!(inbox.poll_item_from(&mut short).is_pending() && !inbox.is_assembling());
}

#[test]
fn a_bare_decoder_refuses_what_it_could_not_lend() {
    for wire in [compressed(&[]), delta()] {
        assert_eq!(Decoder::default().decode(&wire).unwrap_err().kind(), ErrorKind::Unsupported);
    }
}
