//! Compressed streams and deltas by random access and in recovery.

use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

const LEN: usize = 10 * BLOCK + 100;

/// Bytes with slack in them, which differ a little from step to step.
fn weights(seed: u64, step: usize) -> Tensor {
    let mut values: Vec<_> = noise(LEN, seed).iter().map(|byte| byte & 0x11).collect();
    values.iter_mut().step_by(997).for_each(|value| *value += step as u8);
    Tensor::copy_from(DType::UInt8, [LEN as u64], &values).unwrap()
}

fn state(step: usize) -> Vec<Item> {
    let layer =
        ["a", "b"].into_iter().zip(1..).map(|(key, seed)| Item::keyed(key, weights(seed, step)));
    vec![Item::keyed("layer", group(Rule::Map, layer)), Item::keyed("head", weights(3, step))]
}

fn compressed(items: &[Item]) -> Vec<u8> {
    encode(items, small_frames().with_compression(true).with_index(true))
}

/// From step 0 to step 1, with one tensor more.
fn delta(index: bool) -> Vec<u8> {
    let mut writer =
        Writer::with_options(Vec::new(), small_frames().with_delta(true).with_index(index))
            .unwrap();
    let (old, new) = (state(0), state(1));
    for (old, new) in old.iter().flat_map(Item::walk).zip(new.iter().flat_map(Item::walk)) {
        match old.as_tensor().zip(new.as_tensor()) {
            Some((base, tensor)) => {
                writer.write_delta_head(&new.head()).unwrap();
                writer.write_delta_payload(base.values(), tensor.values()).unwrap();
            }
            None => writer.write_head(&new.head()).unwrap(),
        }
    }
    writer.write_item(&Item::keyed("extra", weights(4, 0))).unwrap();
    writer.finish().unwrap();
    writer.into_inner()
}

fn applied(archive: &Archive<impl ReadAt>, name: &str, seed: u64) -> Result<Vec<u8>> {
    let mut values = weights(seed, 0).values().to_vec();
    archive.read_delta(&archive.entry_by_name(name)?)?.apply(&mut values).map(|()| values)
}

#[test]
fn a_slice_reads_the_first_prefix_and_its_own_blocks() {
    let wire = compressed(&state(0));
    let source = Recorded::new(&wire[..]).with_pace(Pace::LOCAL);
    let archive = Archive::new(&source).unwrap();
    let entry = archive.entry_by_name("head").unwrap();
    let frames: Vec<_> = spans(&wire)
        .into_iter()
        .skip_while(|span| span.frame.start < entry.offset() as usize)
        .take(11)
        .collect();
    let stored: usize = frames.iter().map(|span| span.payload.len()).sum();
    assert_eq!((entry.coding(), entry.stored_len()), (Some(Coding::Compress), stored as u64));
    assert!(stored < LEN / 2);
    source.take();
    let (start, stop) = (6 * BLOCK + 7, 8 * BLOCK);
    let slice = archive.read_slice(&entry, &[(start as u64..stop as u64).into()]).unwrap();
    assert!(slice.values() == &weights(3, 0).values()[start..stop]);
    let reads = source.take();
    let read = |range: &std::ops::Range<usize>| {
        reads.iter().any(|read| read.contains(&(range.end as u64 - 1)))
    };
    assert_eq!(Vec::from_iter((1..11).filter(|&i| read(&frames[i].payload))), [6, 7]);
    assert!(reads.len() <= 3 && reads[0].start == entry.offset());
}

#[test]
fn damage_to_a_block_costs_what_needs_it_and_recovery_keeps_the_rest_compressed() {
    let (items, mut wire) = (state(0), compressed(&state(0)));
    let block = spans(&wire).into_iter().filter(|span| span.kind == DATA).nth(12).unwrap().payload;
    wire[block.end - 1] ^= 1;
    for pace in [Pace::LOCAL, Pace::default(), Pace::REMOTE] {
        let archive = Archive::new(Recorded::new(&wire[..]).with_pace(pace)).unwrap();
        let entry = archive.entry_by_name("layer.b").unwrap();
        let whole = archive.read(&archive.entry_by_name("layer").unwrap());
        for error in [
            archive.load().unwrap_err(),
            whole.unwrap_err(),
            archive.read_slice(&entry, &[]).unwrap_err(),
        ] {
            let expected = (ErrorKind::Damaged, Some(entry.path()), Some(block.start as u64));
            assert_eq!((error.kind(), error.path(), error.offset()), expected, "{pace:?}");
        }
        archive.read_range(&entry, 0, &mut [0; 3 * BLOCK]).unwrap();
        assert!(archive.read(&archive.entry_by_name("head").unwrap()).unwrap() == items[1]);
    }
    let (recovery, kept) = recovered(&wire).unwrap();
    assert_eq!(
        (recovery.kept_count(), recovery.lost()[0].path()),
        (2, Some(&["layer", "b"].into()))
    );
    assert!(kept[1] == items[1] && encode(&kept, recovery.write_options()).len() < LEN);
}

#[test]
fn every_flipped_bit_of_a_compressed_file_fails_a_load_and_shows_no_wrong_byte() {
    let values = [vec![0; BLOCK], noise(90, 1)].concat();
    let item =
        Item::keyed("w", Tensor::copy_from(DType::UInt8, [values.len() as u64], &values).unwrap());
    let sound = compressed(&[item]);
    for at in 0..sound.len() {
        let mut wire = sound.clone();
        wire[at] ^= 1 << (at % 8);
        let Ok(archive) = Archive::new(paced(&wire, at)) else { continue };
        assert!(archive.load().is_err(), "byte {at}");
        if let Ok(slice) =
            archive.entry_by_name("w").and_then(|entry| archive.read_slice(&entry, &[]))
        {
            assert!(slice.values() == values, "byte {at}");
        }
    }
}

#[test]
fn a_block_of_another_save_is_refused() {
    let (old, mut wire) =
        (compressed(&[Item::new(bytes(LEN, 1))]), compressed(&[Item::new(bytes(LEN, 2))]));
    for (number, kind) in [(5, ErrorKind::Damaged), (1, ErrorKind::OutOfSequence)] {
        let frame = spans(&old).swap_remove(number).frame;
        wire[frame.clone()].copy_from_slice(&old[frame]);
        let slice = Archive::new(&wire[..])
            .and_then(|archive| archive.read_slice(&archive.entry_by_name("0")?, &[]));
        assert_eq!(slice.unwrap_err().kind(), kind);
    }
}

#[test]
fn what_a_file_expands_to_is_held_to_the_limits() {
    let zeros = Item::keyed("zeros", Tensor::zeroed(DType::UInt8, [4 << 20]).unwrap());
    let wire = encode(
        std::slice::from_ref(&zeros),
        WriteOptions::default().with_compression(true).with_index(true),
    );
    assert!(wire.len() < 8 << 10 && Archive::new(&wire[..]).unwrap().load().unwrap() == [zeros]);
    for case in [0, 6] {
        let limits = Limits::default().with_max_item_bytes(1 << 20);
        let archive = Archive::with_limits(paced(&wire, case), limits).unwrap();
        let entry = archive.entry_by_name("zeros").unwrap();
        for error in [
            archive.load().unwrap_err(),
            archive.read(&entry).unwrap_err(),
            archive.blocks(&entry).unwrap_err(),
        ] {
            assert_eq!(error.kind(), ErrorKind::OverLimit);
        }
    }
}

#[test]
fn so_is_a_slice_of_many_patches() {
    let zeros = Tensor::zeroed(DType::UInt8, [1 << 19]).unwrap();
    let rule = Rule::Overlay(zeros.spec().clone(), Combine::Replace);
    let overlay = Item::new(group(rule, vec![Item::new(zeros).with_origin([0]); 4]));
    let wire = encode(&[overlay], WriteOptions::default().with_compression(true));
    let archive =
        Archive::with_limits(wire, Limits::default().with_max_item_bytes(1 << 20)).unwrap();
    let entry = archive.entry_by_name("0").unwrap();
    assert_eq!(archive.read_slice(&entry, &[(0..9).into()]).unwrap().values(), [0; 9]);
    assert_eq!(archive.read_slice(&entry, &[]).unwrap_err().kind(), ErrorKind::OverLimit);
}

#[test]
fn shared_bytes_are_decoded_into_memory_of_their_own() {
    let wire = bytes::Bytes::from(Buffer::copy_from(&compressed(&state(0))).unwrap());
    assert!(Archive::new(wire).unwrap().load().unwrap() == state(0));
}

#[test]
fn a_delta_is_read_in_any_order_and_only_as_a_delta() {
    for (case, index) in [(0, true), (6, true), (0, false)] {
        let wire = delta(index);
        let archive = Archive::new(paced(&wire, case)).unwrap();
        for (name, seed) in [("head", 3), ("layer.a", 1), ("layer.b", 2)] {
            assert!(applied(&archive, name, seed).unwrap() == weights(seed, 1).values());
        }
        let wrong = applied(&archive, "head", 1).unwrap_err();
        assert_eq!((wrong.kind(), wrong.path()), (ErrorKind::Mismatch, Some(&["head"].into())));

        let (head, extra) =
            (archive.entry_by_name("head").unwrap(), archive.entry_by_name("extra").unwrap());
        assert!(head.coding() == Some(Coding::Delta) && head.stored_len() < LEN as u64 / 20);
        let mut blocks = archive.blocks(&head).unwrap();
        let one_by_one: Delta = std::iter::from_fn(|| blocks.read_delta_block().unwrap()).collect();
        assert_eq!(one_by_one, archive.read_delta(&head).unwrap());
        for error in [
            archive.read(&head).unwrap_err(),
            archive.read_slice(&head, &[(0..1).into()]).unwrap_err(),
            archive.read_into(&head, &mut [0; LEN]).unwrap_err(),
            archive.read_range(&head, 0, &mut [0]).unwrap_err(),
            archive.blocks(&head).unwrap().read_block().unwrap_err(),
            archive.load().unwrap_err(),
        ] {
            assert!(error.kind() == ErrorKind::Unsupported && error.path().is_some(), "{error}");
        }
        assert!(archive.read(&extra).unwrap() == Item::keyed("extra", weights(4, 0)));
        assert_eq!(archive.read_delta(&extra).unwrap_err().kind(), ErrorKind::Mismatch);
    }
}

#[test]
fn a_recovered_delta_applies_where_its_path_is_intact() {
    let sound = delta(true);
    let items = spans(&sound).into_iter().filter(|span| span.kind == ITEM).collect::<Vec<_>>();
    // Damage to `layer.a`, and then to the head of `layer`, without which its members have no base.
    for (at, lost) in [
        (items[1].payload.start, &["layer.a"][..]),
        (items[0].frame.start, &["layer", "layer.a", "layer.b"]),
    ] {
        let mut wire = sound.clone();
        wire[at] ^= 1;
        let recovery = Recovery::new(&wire[..]).unwrap();
        assert_eq!(
            Vec::from_iter(recovery.lost().iter().map(|error| error.path().unwrap().name())),
            lost
        );
        let mut writer = Writer::with_options(Vec::new(), recovery.write_options()).unwrap();
        writer.write_recovered(&recovery).and_then(|()| writer.finish()).unwrap();
        let saved = Archive::new(writer.into_inner()).unwrap();
        assert!(applied(&saved, "head", 3).unwrap() == weights(3, 1).values());
        assert_eq!(applied(&saved, "layer.b", 2).is_ok(), lost.len() == 1);
    }
    assert!(Recovery::new(&sound[..]).unwrap().is_sound());
}
