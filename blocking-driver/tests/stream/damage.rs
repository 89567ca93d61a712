//! No flip, cut, reordering or splice passes for a stream, or yields an item that was not written.

use std::collections::HashSet;

use tensorwire_blocking_driver::*;

use crate::support::*;

/// The error that `wire` ends in, after only items that begin one of the `originals`.
fn refusal(wire: &[u8], originals: &[&[Item]]) -> Error {
    refusal_by(Reader::from_slice(wire), originals);
    refusal_by(Reader::new(wire).expecting_eof(), originals)
}

fn refusal_by(mut reader: Reader<&[u8]>, originals: &[&[Item]]) -> Error {
    let mut items = Vec::new();
    let error = loop {
        match reader.read_item() {
            Ok(item) => items.push(item.expect("the stream passed")),
            Err(error) => break error,
        }
    };
    assert!(
        originals.iter().any(|original| original.starts_with(&items)),
        "a wrong item came before: {error}"
    );
    assert_eq!(reader.read_item().unwrap_err().to_string(), error.to_string(), "errors are sticky");
    error
}

fn indexed(items: &[Item]) -> Vec<u8> {
    encode(items, small_frames().with_index(true))
}

fn token_batch(seed: u64) -> Vec<Item> {
    let ids: Vec<u8> =
        noise(33, seed).into_iter().flat_map(|id| u32::from(id).to_le_bytes()).collect();
    let tensor = |bytes| Tensor::copy_from(DType::UInt32, [32], bytes).unwrap();
    let pair = [Item::keyed("ids", tensor(&ids[..128])), Item::keyed("labels", tensor(&ids[4..]))];
    vec![Item::keyed("batch", group(Rule::Map, pair)), Item::keyed("step", Value::from(1))]
}

/// Two tensors that differ by the swap of two elements at the same place in their blocks.
fn swapped_across_blocks() -> [Vec<Item>; 2] {
    let original = bytes(3 * BLOCK, 1);
    let mut swapped = original.clone();
    swapped.values_mut().swap(9, BLOCK + 9);
    assert_ne!(original, swapped);
    [original, swapped].map(|tensor| vec![Item::new(tensor), Item::new(bytes(8, 2))])
}

#[test]
fn every_flipped_bit_is_an_error_at_or_before_it() {
    let items = sample(1);
    let mut wire = indexed(&items);
    for bit in 0..wire.len() * 8 {
        wire[bit / 8] ^= 1 << (bit % 8);
        let error = refusal(&wire, &[&items]);
        assert_eq!(
            error.kind(),
            if bit < 32 { ErrorKind::NotAStream } else { ErrorKind::Damaged },
            "bit {bit}"
        );
        assert!((bit / 8 - error.offset().unwrap() as usize) < BLOCK, "bit {bit}: {error}");
        wire[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn a_damaged_block_is_reported_with_its_tensor_and_offset() {
    let mut wire = indexed(&sample(1));
    let block = wire.windows(16).position(|window| window == &noise(BLOCK, 1)[..16]).unwrap();
    wire[block + 100] ^= 1;
    let error = decode(&wire[..]).unwrap_err();
    assert_eq!((error.path(), error.offset()), (Some(&["layer", "w"].into()), Some(block as u64)));
}

#[test]
fn every_cut_is_an_error_at_the_cut() {
    let items = sample(1);
    let wire = indexed(&items);
    for len in 0..wire.len() {
        let error = refusal(&wire[..len], &[&items]);
        let expected: &[_] = if len == 0 {
            &[ErrorKind::Empty]
        } else {
            &[ErrorKind::Truncated, ErrorKind::TornComposite]
        };
        assert!(
            expected.contains(&error.kind()) && error.offset() == Some(len as u64),
            "{len}: {error:?}"
        );
    }
}

#[test]
fn every_dropped_repeated_or_swapped_frame_is_an_error() {
    let [swap, _] = swapped_across_blocks();
    for items in [sample(1), token_batch(1), swap] {
        let wire = indexed(&items);
        let frames = frames(&wire);
        let refuse = |edit: &dyn Fn(&mut Vec<&[u8]>)| {
            let mut edited = frames.clone();
            edit(&mut edited);
            refusal(&edited.concat(), &[&items]);
        };
        for i in 0..frames.len() {
            refuse(&|frames| _ = frames.remove(i));
            (0..=frames.len()).for_each(|j| refuse(&|frames| frames.insert(j, frames[i])));
            (0..i).for_each(|j| refuse(&|frames| frames.swap(i, j)));
        }
    }
}

#[test]
fn every_splice_is_an_error_or_an_original() {
    for [a, b] in
        [[sample(1), sample(2)], [token_batch(1), token_batch(2)], swapped_across_blocks()]
    {
        for options in [
            small_frames(),
            small_frames().with_index(true),
            small_frames().with_max_frame_bytes(1 << 20),
        ] {
            let [first, second] = [&a, &b].map(|items| encode(items, options.clone()));
            let check = |spliced: Vec<u8>| {
                if spliced != first && spliced != second {
                    refusal(&spliced, &[&a, &b]);
                }
            };
            (0..first.len()).for_each(|at| check([&first[..at], &second[at..]].concat()));
            let (ours, theirs) = (frames(&first), frames(&second));
            for end in 1..=ours.len() {
                (0..end).for_each(|start| {
                    check([&ours[..start], &theirs[start..end], &ours[end..]].concat().concat())
                });
            }
        }
    }
}

#[test]
fn structured_batches_have_distinct_chains() {
    let end = |seed| {
        encode(&token_batch(seed), WriteOptions::default()).rchunks(64).next().unwrap()[40..48]
            .to_vec()
    };
    assert_eq!((0..1000).map(end).collect::<HashSet<_>>().len(), 1000);
}
