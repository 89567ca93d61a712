//! Every read here is dropped each time that it has to wait, and then begun again.

use std::io;
use std::task::Poll;

use tensorwire_async_driver::*;
use tensorwire_blocking_driver as blocking;
use tokio::io::ReadBuf;

use crate::samples::{bytes, decode, encode, sample, small_frames};
use crate::support::{Halting, complete, poll_once, retry, with_large};

type View = fn(&mut Reader<Halting>) -> Result<Vec<Item>>;

const VIEWS: [(&str, View); 5] = [
    ("items", items),
    ("flat", flat),
    ("blocks", |reader| heads(reader, blocks)),
    ("payload", |reader| heads(reader, payload)),
    ("rest", rest),
];

fn items(reader: &mut Reader<Halting>) -> Result<Vec<Item>> {
    std::iter::from_fn(|| retry(|| poll_once(reader.read_item())).transpose()).collect()
}

/// What `copy` puts into a blocking writer, read back.
fn copied(copy: impl FnOnce(&mut blocking::Writer<Vec<u8>>) -> Result<()>) -> Result<Vec<Item>> {
    let mut writer = blocking::Writer::new(Vec::new());
    copy(&mut writer)?;
    writer.finish().unwrap();
    Ok(decode(&writer.get_ref()[..]).unwrap())
}

fn flat(reader: &mut Reader<Halting>) -> Result<Vec<Item>> {
    copied(|writer| {
        while let Some(flat) = retry(|| poll_once(reader.read_flat()))? {
            writer.write_flat(&flat).unwrap();
        }
        Ok(())
    })
}

fn heads(
    reader: &mut Reader<Halting>,
    read: fn(&mut Reader<Halting>, usize) -> Result<Vec<u8>>,
) -> Result<Vec<Item>> {
    copied(|writer| {
        while let Some(flat) = retry(|| poll_once(reader.read_head()))? {
            writer.write_flat(&flat).unwrap();
            if let Flat::Head(head) = flat
                && let Some(spec) = head.as_spec()
            {
                writer.write_payload(&read(reader, spec.byte_len() as usize)?).unwrap();
            }
        }
        Ok(())
    })
}

fn blocks(reader: &mut Reader<Halting>, _: usize) -> Result<Vec<u8>> {
    let mut next = || poll_once(reader.read_block()).map_ok(|block| block.map(<[u8]>::to_vec));
    let blocks: Result<Vec<_>> = std::iter::from_fn(|| retry(&mut next).transpose()).collect();
    Ok(blocks?.concat())
}

fn payload(reader: &mut Reader<Halting>, len: usize) -> Result<Vec<u8>> {
    let mut payload = vec![0; len];
    for mut piece in payload.chunks_mut(len * 9 / 10 + 1).map(ReadBuf::new) {
        retry(|| poll_once(reader.read_payload(&mut piece)))?;
    }
    Ok(payload)
}

fn rest(reader: &mut Reader<Halting>) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    while let Some(Flat::Head(head)) = retry(|| poll_once(reader.read_head()))? {
        // Every other future is dropped unpolled.
        let polled = items.len() % 2 == 1;
        items.push(match polled.then_some(reader.read_rest(head)).map(poll_once) {
            Some(Poll::Ready(item)) => item?,
            _ => retry(|| poll_once(reader.read_item()))?.unwrap(),
        });
    }
    Ok(items)
}

#[test]
fn every_split_gives_the_same_items() {
    let (expected, wire) = (sample(1), encode(&sample(1), small_frames()));
    for at in 1..wire.len() {
        // The `Stream` is tried at every split too, beside the adapters.
        let (name, view) = VIEWS[at % 5];
        assert_eq!(view(&mut Reader::new(Halting::split(&wire, at))).unwrap(), expected, "{name}");
    }
}

#[test]
fn every_view_survives_a_cancellation_after_every_byte() {
    for (expected, step) in [(sample(1), 1), (with_large(), 61), (with_large(), usize::MAX)] {
        let wire = encode(&expected, WriteOptions::default().with_index(true));
        for (name, view) in VIEWS {
            let mut reader = Reader::new(Halting::new(&wire, step).interrupted()).expecting_eof();
            assert!(view(&mut reader).unwrap() == expected, "{name} in steps of {step}");
            assert_eq!(reader.summary().unwrap().byte_len(), wire.len() as u64);
        }
    }
}

#[test]
fn every_cut_is_the_error_that_the_blocking_driver_gives() {
    let wire = encode(&sample(1), small_frames());
    for len in 0..wire.len() {
        let expected = decode(&wire[..len]).unwrap_err();
        // Frames start at multiples of 64, where every view is tried; elsewhere they take turns.
        for (name, view) in if len % 64 == 0 { &VIEWS[..] } else { &VIEWS[len % 5..][..1] } {
            let error = view(&mut Reader::new(Halting::new(&wire[..len], 5000))).unwrap_err();
            assert_eq!(
                (error.kind(), error.offset()),
                (expected.kind(), expected.offset()),
                "{name}"
            );
        }
    }
}

#[test]
fn a_flipped_bit_is_a_sticky_error_in_every_view() {
    let mut wire = encode(&with_large(), WriteOptions::default());
    wire[100_000] ^= 4;
    for (name, view) in VIEWS {
        let mut reader = Reader::new(Halting::new(&wire, 5000));
        for error in [view(&mut reader).unwrap_err(), view(&mut reader).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Damaged, "{name}");
            assert_eq!(error.path().unwrap().to_string(), "large");
        }
    }
}

fn batches(len: usize) -> (Vec<Item>, Vec<u8>) {
    let items: Vec<_> = (0..3).map(|seed| Item::keyed("batch", bytes(len, seed))).collect();
    let wire = encode(&items, WriteOptions::default());
    (items, wire)
}

#[test]
fn read_into_fills_the_same_memory_wherever_it_is_dropped() {
    let (expected, wire) = batches(40 << 10);
    for polls in 0..200 {
        let mut reader = Reader::new(Halting::new(&wire, if polls < 100 { 7 } else { 401 }));
        let mut tensor = bytes(40 << 10, 9);
        let address = tensor.values().as_ptr();
        for expected in &expected {
            let mut read = Box::pin(reader.read_into(tensor));
            assert!((0..polls % 100).all(|_| poll_once(&mut read).is_pending()));
            drop(read);
            let item = complete(reader.read_item()).unwrap().unwrap();
            assert!(item == *expected, "dropped after {polls} polls");
            tensor = item.into_tensor().unwrap();
            assert_eq!(tensor.values().as_ptr(), address);
        }
        assert_eq!(complete(reader.read_into(tensor)).unwrap(), None);
        assert_eq!(reader.reclaim().unwrap().values().as_ptr(), address);
    }
}

#[test]
fn read_into_may_be_begun_again_with_another_tensor() {
    let (expected, wire) = batches(300);
    let mut reader = Reader::new(Halting::new(&wire, 1));
    let next = || retry(|| poll_once(reader.read_into(bytes(300, 9)))).unwrap();
    assert_eq!(std::iter::from_fn(next).collect::<Vec<_>>(), expected);
}

#[test]
fn a_tensor_comes_back_untouched_if_nothing_fits_it() {
    let (expected, wire) = batches(300);
    let (mut reader, odd) = (Reader::new(Halting::new(&wire, 64)), bytes(299, 9));
    assert!(poll_once(reader.read_into(odd.clone())).is_pending());
    assert_eq!(reader.reclaim().unwrap(), odd);
    assert_eq!(complete(reader.read_item()).unwrap().unwrap(), expected[0]);

    drop(reader.read_into(odd.clone()));
    assert_eq!(complete(reader.read_item()).unwrap_err().kind(), ErrorKind::Mismatch);
    assert_eq!(reader.reclaim().unwrap(), odd);
    assert_eq!(items(&mut reader).unwrap(), expected[2..]);
}

#[test]
fn no_other_read_loses_the_item_that_a_dropped_one_began() {
    let (expected, wire) = batches(300);
    let mut reader = Reader::new(Halting::new(&wire, 64));
    while reader.path().keys().is_empty() {
        assert!(poll_once(reader.read_into(bytes(300, 9))).is_pending());
    }
    assert_eq!(complete(reader.read_head()).unwrap_err().kind(), ErrorKind::Misuse);
    assert_eq!(complete(reader.read_into(bytes(1, 9))).unwrap_err().kind(), ErrorKind::Misuse);
    assert_eq!(reader.reclaim().unwrap(), bytes(1, 9));
    assert_eq!(items(&mut reader).unwrap(), expected);
}

#[test]
fn asking_for_too_much_payload_consumes_none() {
    let (expected, wire) = batches(300);
    let mut reader = Reader::new(Halting::new(&wire, 64));
    complete(reader.read_head()).unwrap();
    let error = complete(reader.read_payload(&mut ReadBuf::new(&mut [0; 301]))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misuse);
    assert_eq!(payload(&mut reader, 300).unwrap(), expected[0].as_tensor().unwrap().values());
}

#[test]
fn a_read_may_be_tried_again_after_the_source_fails() {
    let (expected, wire) = batches(40 << 10);
    for offset in [10, 30_000] {
        let source = Halting::new(&wire, 5000).failing(offset, io::ErrorKind::TimedOut);
        let mut reader = Reader::new(source);
        let error = complete(reader.read_into(bytes(40 << 10, 9))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert!(items(&mut reader).unwrap() == expected);
        assert_eq!(reader.reclaim(), None);
    }
}

#[test]
fn a_connection_cut_under_tls_is_judged_by_the_end_frame() {
    let (_, wire) = batches(300);
    for (offset, kind) in [(500, Some(ErrorKind::Truncated)), (wire.len(), None)] {
        let source = Halting::new(&wire, 64).failing(offset, io::ErrorKind::UnexpectedEof);
        let outcome = items(&mut Reader::new(source).expecting_eof());
        assert_eq!(outcome.err().map(|error| error.kind()), kind);
    }
}

#[test]
fn streams_follow_one_another() {
    let first = encode(&sample(1), small_frames());
    let wire = [first.clone(), encode(&sample(2), small_frames()), b"tail".into()].concat();
    for step in [64, first.len(), usize::MAX] {
        let mut reader = Reader::new(Halting::new(&wire, step));
        assert_eq!(complete(reader.preamble()).unwrap(), &Preamble::default());
        assert_eq!(items(&mut reader).unwrap(), sample(1));
        let mut reader = reader.next_stream().unwrap();
        assert_eq!(items(&mut reader).unwrap(), sample(2));
        let (mut source, mut tail) = reader.into_parts();
        complete(tokio::io::AsyncReadExt::read_to_end(&mut source, &mut tail)).unwrap();
        assert_eq!(tail, b"tail");

        let error = items(&mut Reader::new(Halting::new(&wire, step)).expecting_eof()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TrailingBytes);
    }
}
