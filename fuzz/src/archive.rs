//! Random access, held to the result of the streaming decoder.

use std::ops::Range;

use bytes::Bytes;
use fastrand::Rng;
use tensorwire_codec::{
    Archive, AxisSlice, Buffer, Entry, ErrorKind, Item, Limits, ReadAt, Result,
};

use crate::reference::{self, Reading, is_tree_too_large, payload};
use crate::{any_len, dense, recovery, rng_of, sketch, small_limits};

/// Four bytes that choose some damage, and a [`sketch`]. Random access and recovery agree with the
/// streaming decoder on a sound stream, and give no wrong byte of a damaged one.
pub fn archive(input: &[u8]) {
    let Some((&harm, rest)) = input.split_first_chunk() else { return };
    let (mut wire, rng) = (sketch::seal(rest), &mut rng_of(input));
    let reading = reference::decode_whole(&wire, small_limits());
    agree(&wire, small_limits(), &reading, rng);
    recovery::agree(&wire, &reading);
    if !damage(&mut wire, harm) {
        return;
    }
    let damaged = reference::decode_whole(&wire, small_limits());
    let survivors = agree(&wire, small_limits(), &damaged, rng);
    let saved = recovery::agree(&wire, &damaged);
    if reading.end.is_ok() && damaged.end.is_err() {
        assert!(survivors.iter().all(|item| reading.items.contains(item)), "a wrong item was read");
        recovery::check_no_wrong_tensor(&saved, &reading);
    }
}

/// Flips a bit, zeroes a range or cuts the end off. Returns `false` if it chose to do nothing.
fn damage(wire: &mut Vec<u8>, [choice, low, high, amount]: [u8; 4]) -> bool {
    let Some(at) = usize::from(u16::from_le_bytes([low, high])).checked_rem(wire.len()) else {
        return false;
    };
    let end = wire.len().min(at + 16 * usize::from(amount));
    match choice % 4 {
        1 => wire[at] ^= 1 << (amount % 8),
        2 => wire[at..end].fill(0),
        3 => wire.truncate(at),
        _ => return false,
    }
    true
}

/// Reads `wire` by its index in every way, and returns the top-level items that could be read.
pub(crate) fn agree(wire: &[u8], limits: Limits, expected: &Reading, rng: &mut Rng) -> Vec<Item> {
    // Tensors share aligned memory, as they do a mapping, and are copied from other sources.
    let shared = Bytes::from(Buffer::copy_from(wire).unwrap());
    let source: &dyn ReadAt = if rng.bool() { &shared } else { &wire };
    let is_sound = expected.end.is_ok();
    let archive = match Archive::with_limits(source, limits) {
        Ok(archive) => archive,
        Err(error) if is_sound => panic!("a sound stream does not open: {error}"),
        Err(_) => return Vec::new(),
    };
    match archive.load() {
        Ok(items) => assert_eq!((Ok(archive.summary()), &items), (expected.end, &expected.items)),
        Err(error) => assert!(!is_sound || is_tree_too_large(&error), "{error}"),
    }
    let entries: Vec<_> = archive.entries().map_while(Result::ok).collect();
    let parts: Vec<_> = expected.items.iter().flat_map(Item::walk).collect();
    if is_sound {
        assert_eq!(Some(archive.preamble()), expected.preamble.as_ref());
        assert_eq!(entries.len(), parts.len());
    }
    let mut items = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        for found in [archive.entry(entry.path()), archive.entry_by_name(&entry.path().name())] {
            match found {
                Ok(found) => assert!(!is_sound || found.offset() == entry.offset()),
                Err(error) => assert!(!is_sound || error.kind() == ErrorKind::Ambiguous, "{error}"),
            }
        }
        let item = archive.read(entry);
        match &item {
            Ok(item) if is_sound => assert_eq!(item, parts[at]),
            Ok(_) => {}
            Err(error) => assert!(!is_sound || is_tree_too_large(error), "{error}"),
        }
        check_payload(&archive, entry, item.as_ref().ok(), rng);
        check_slice(&archive, entry, item.as_ref().ok(), rng);
        items.extend(item.ok().filter(|_| entry.depth() == 0));
    }
    if !is_sound {
        reference::check_rewrite(&items);
    }
    items
}

/// A tensor's blocks, and a range of its bytes, are those of the whole `item` if that could be read.
fn check_payload(
    archive: &Archive<impl ReadAt>,
    entry: &Entry,
    item: Option<&Item>,
    rng: &mut Rng,
) {
    let position = rng.u64(..=entry.byte_len());
    let mut range = vec![0xaa; any_len(rng, (entry.byte_len() - position) as usize)];
    let ranged = archive.read_range(entry, position, &mut range);
    let all = archive.blocks(entry).and_then(|mut blocks| {
        let mut all = Vec::new();
        while let Some(block) = blocks.read_block()? {
            all.extend_from_slice(block);
        }
        Ok(all)
    });
    if let Some(expected) = item.filter(|item| item.as_tensor().is_some()).map(payload) {
        ranged.unwrap();
        assert!(expected[position as usize..].starts_with(&range), "a range differs");
        assert!(all.unwrap() == expected, "the blocks differ");
    }
}

/// A slice holds the elements that indexing the dense form of `item` gives.
fn check_slice(archive: &Archive<impl ReadAt>, entry: &Entry, item: Option<&Item>, rng: &mut Rng) {
    let Some(spec) = entry.spec() else { return };
    let pick = |&extent: &u64| {
        let start = rng.u64(..=extent / 2);
        (start..rng.u64(start + (extent - start) / 2..=extent), rng.u64(1..=3))
    };
    let picks: Vec<_> = spec.shape().iter().map(pick).collect();
    let axis = |(range, step): &(Range<u64>, _)| AxisSlice::from(range.clone()).with_step(*step);
    let slice = archive.read_slice(entry, &picks.iter().map(axis).collect::<Vec<_>>());
    let Some(Ok(whole)) = item.map(|item| item.to_dense(&dense::limits())) else { return };
    let slice = match slice {
        Err(_) if spec.quantization().is_some() => return,
        Err(error) if error.kind() == ErrorKind::OverLimit => return,
        slice => slice.unwrap(),
    };
    let mut indices = vec![0; whole.spec().element_count().min(1) as usize];
    for ((range, step), &extent) in picks.iter().zip(spec.shape()) {
        let along = |outer| range.clone().step_by(*step as usize).map(move |i| outer * extent + i);
        indices = indices.into_iter().flat_map(along).collect();
    }
    let (elements, width) =
        (whole.to_unpacked().unwrap(), spec.dtype().bits().div_ceil(8) as usize);
    let picked = indices.into_iter().flat_map(|index| &elements[index as usize * width..][..width]);
    assert!(
        picked.eq(slice.to_unpacked().unwrap().iter()),
        "the slice {picks:?} of {spec} differs"
    );
}
