//! What is written comes back, through every view, however the bytes are cut.

use std::io::Read;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensorwire_blocking_driver::*;

use crate::support::*;

/// Sizes on both sides of each threshold of the encoder and the inbox.
fn large_sample() -> Vec<Item> {
    let lens = [(32 << 10) - 1, 32 << 10, 1, 256 << 10, (256 << 10) + 1, 64, 700_001, 1 << 20];
    let tensors = lens.into_iter().map(|len| Item::keyed(len as i64, bytes(len, 3)));
    tensors.chain([Item::new(Value::from(noise(600_000, 4)))]).chain(sample(1)).collect()
}

fn framings() -> [WriteOptions; 4] {
    let default = WriteOptions::default;
    [
        default(),
        small_frames().with_index(true),
        default().with_max_frame_bytes(u64::MAX),
        default().with_block_bytes(1 << 20),
    ]
}

/// Copies a stream through the block view, `piece` bytes at a time and flushing after each.
fn copy_in_pieces<W: std::io::Write>(source: impl Read, writer: &mut Writer<W>, piece: usize) {
    let mut reader = Reader::new(source);
    while let Some(flat) = reader.read_head().unwrap() {
        writer.write_flat(&flat).unwrap();
        let Flat::Head(head) = flat else { continue };
        let mut payload = vec![0; head.as_spec().map_or(0, TensorSpec::byte_len) as usize];
        for chunk in payload.chunks_mut(piece) {
            reader.read_payload(chunk).unwrap();
            writer.write_payload(chunk).unwrap();
            writer.flush().unwrap();
        }
    }
    assert_eq!(writer.finish().unwrap().item_count(), reader.summary().unwrap().item_count());
}

#[test]
fn every_split_gives_the_same_items() {
    let wire = encode(&sample(1), small_frames().with_index(true));
    for at in 0..=wire.len() {
        assert_eq!(decode(wire[..at].chain(&wire[at..])).unwrap(), sample(1), "split at {at}");
    }
    assert_eq!(decode(Choppy::new(&wire[..], 1)).unwrap(), sample(1));
}

#[test]
fn the_decoder_gives_the_same_events_for_every_piece_size() {
    let wire = encode(&sample(1), small_frames().with_index(true));
    let events = |piece: usize| {
        let (mut decoder, mut events, mut start) = (Decoder::default(), Vec::new(), 0);
        for end in (0..wire.len()).step_by(piece).chain([wire.len()]) {
            while let step = decoder.decode(&wire[start..end]).unwrap()
                && step.consumed() > 0
            {
                start += step.consumed();
                events.extend(step.into_event());
            }
        }
        decoder.finish(wire.len() - start).unwrap();
        events
    };
    let whole = events(wire.len());
    assert!(matches!(whole[..], [Event::Preamble(_), .., Event::End(_)]));
    (1..300).for_each(|piece| assert_eq!(events(piece), whole, "pieces of {piece}"));
}

#[test]
fn short_and_interrupted_calls_change_nothing() {
    let items = large_sample();
    for (options, most) in framings().into_iter().zip([63, 4097, 100_000, 300_000]) {
        let mut writer =
            Writer::with_options(Choppy::new(Vec::new(), most), options.clone()).unwrap();
        items.iter().for_each(|item| writer.write_item(item).unwrap());
        let summary = writer.finish().unwrap();
        let wire = writer.into_inner().inner;
        assert!(wire == encode(&items, options) && wire.len() as u64 == summary.byte_len());
        assert!(
            decode(Choppy::new(&wire[..], most)).unwrap() == items
                && decode(&wire[..]).unwrap() == items
        );
    }
}

#[test]
fn flat_items_assemble_into_the_trees() {
    let wire = encode(&large_sample(), WriteOptions::default());
    let (mut reader, mut assembler, mut items) =
        (Reader::new(&wire[..]), Assembler::default(), Vec::new());
    while let Some(flat) = reader.read_flat().unwrap() {
        items.extend(assembler.push(flat).unwrap());
        assert_eq!(assembler.depth(), reader.depth());
    }
    assembler.finish().unwrap();
    assert!(items == large_sample());
}

#[test]
fn blocks_are_the_payload_and_paths_say_whose() {
    let wire = encode(&sample(1), small_frames());
    let (mut reader, mut seen) = (Reader::new(&wire[..]), Vec::new());
    while reader.read_head().unwrap().is_some() {
        let mut blocks = Vec::new();
        while let Some(block) = reader.read_block().unwrap() {
            blocks.push(block.len());
        }
        seen.push(format!("{} {blocks:?}", reader.path()));
    }
    let expected = "step [], layer [], layer.w [4096, 5], layer.-7 [], layer.-7.0 [], layer.-7.1 [], layer.cut [], \
                    layer.cut.0 [2], layer.cut.1 [4, 1], 2 [], notes [], naïve [3], last [70]";
    assert_eq!(seen.join(", "), expected);
}

#[test]
fn a_head_can_be_read_first_and_the_rest_later() {
    let wire = encode(&large_sample(), WriteOptions::default());
    let mut reader = Reader::new(&wire[..]);
    for item in large_sample() {
        let Some(Flat::Head(head)) = reader.read_head().unwrap() else { panic!("no head") };
        assert_eq!(head, item.head());
        assert!(reader.read_rest(head).unwrap() == item);
    }
}

#[test]
fn streams_follow_each_other_on_one_source() {
    let [a, b] = [1, 2].map(|seed| encode(&sample(seed), WriteOptions::default()));
    let wire = [&a, &b, &b"more"[..]].concat();
    let mut reader = Reader::new(&wire[..]);
    assert_eq!(reader.by_ref().collect::<Result<Vec<_>>>().unwrap(), sample(1));
    let mut reader = reader.next_stream().unwrap();
    assert_eq!(reader.by_ref().collect::<Result<Vec<_>>>().unwrap(), sample(2));
    let (rest, unread) = reader.into_parts();
    assert_eq!([&unread, rest].concat(), b"more");
    let error = decode(&wire[..]).unwrap_err();
    assert_eq!((error.kind(), error.offset()), (ErrorKind::TrailingBytes, Some(a.len() as u64)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_bytes_do_not_depend_on_pieces_or_flushes(framing in 0..4usize, piece in 500..1_000_000usize) {
        let (items, options) = (large_sample(), framings()[framing].clone());
        let wire = encode(&items, options.clone());
        let mut writer = Writer::with_options(Vec::new(), options.clone()).unwrap();
        copy_in_pieces(&wire[..], &mut writer, piece);
        prop_assert!(writer.into_inner() == wire);

        let folder = tempfile::tempdir().unwrap();
        let files = [piece, usize::MAX].map(|piece| {
            let path = folder.path().join("file.twr");
            let mut writer = Writer::create_with(&path, options.clone(), FileOptions::default().with_sync(false)).unwrap();
            copy_in_pieces(&wire[..], &mut writer, piece);
            std::fs::read(path).unwrap()
        });
        prop_assert!(files[0] == files[1] && decode(&files[0][..]).unwrap() == items);
    }
}

/// Writers and readers take shortcuts for these, which heads and payloads written apart do not.
#[test]
fn small_tensors_give_the_same_bytes_and_items_by_every_way() {
    let keys = ["", "é", "\0", &"k".repeat(48), &"k".repeat(49), &"é".repeat(24)].map(Key::from);
    let lens = [1, 31, 32, 64, 127, 128, 1024, 1025, 16_384, 65_535, 65_536, 100_001];
    let items = Vec::from_iter(lens.iter().flat_map(|&len| {
        let keys = keys.iter().cloned().map(Some).chain([None, Some(7.into())]);
        keys.map(move |key| Item::new(bytes(len, 1)).with_key(key))
    }));
    for index in [false, true] {
        let options = WriteOptions::default().with_index(index);
        let wire = written(options.clone(), |writer| {
            for item in &items {
                writer.write_head(&item.head())?;
                writer.write_payload(&item.buffers()[0])?;
            }
            writer.finish().map(drop)
        });
        assert!(encode(&items, options) == wire);
        assert_eq!(decode(&wire[..]).unwrap(), items);
        assert_eq!(Reader::from_slice(&wire).collect::<Result<Vec<_>>>().unwrap(), items);
    }
}
