//! No damage, splice or forgery gets a wrong byte out of an archive or a recovery, and damage costs
//! only the items that it touched.

use std::ops::Range;

use fastrand::Rng;
use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

/// A checkpoint whose tensors all differ.
fn checkpoint(seed: u64) -> Vec<Item> {
    let layer = |i: u64| {
        let tensors = (0..3).map(|j| Item::new(bytes(100 + 3000 * j + i as usize, seed + i)));
        Item::keyed(format!("layer{i}"), group(Rule::List, tensors))
    };
    sample(seed).into_iter().chain((0..3).map(layer)).collect()
}

/// For each item in wire order, its own frames without the padding that ends them.
fn extents(wire: &[u8]) -> Vec<Vec<Range<usize>>> {
    let mut extents: Vec<Vec<_>> = Vec::new();
    for span in spans(wire).into_iter().take_while(|span| span.kind != INDEX) {
        let own = span.frame.start..span.payload.end;
        match span.kind {
            ITEM => extents.push(vec![own]),
            DATA => extents.last_mut().unwrap().push(own),
            _ => {}
        }
    }
    extents
}

fn damage(random: &mut Rng, wire: &mut Vec<u8>, layout: &[Span]) {
    let frame = &layout[random.usize(..layout.len())].frame;
    let (anywhere, in_header) = (random.usize(..wire.len()), frame.start + random.usize(..64));
    match random.u8(..7) {
        0..=1 => wire[anywhere] ^= 1 << random.u8(..8),
        2..=3 => wire.get_mut(in_header).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8)),
        4..=5 => wire.chunks_mut(4096).nth(anywhere / 4096).unwrap().fill(0),
        _ => wire.truncate(anywhere + 1),
    }
}

fn is_leaf(item: &Item) -> bool {
    item.as_composite().is_none() && item.as_value() != Some(&Value::Null)
}

#[test]
fn damage_costs_only_the_items_that_it_touched() {
    let (items, mut random) = (checkpoint(1), Rng::with_seed(1));
    let all = by_path(&items);
    for case in 0..1500 {
        let frame_bytes = [BLOCK as u64, 1 << 20][case % 2];
        let sound = encode(
            &items,
            small_frames().with_max_frame_bytes(frame_bytes).with_index(case % 3 > 0),
        );
        let (mut wire, layout) = (sound.clone(), spans(&sound));
        (0..random.u8(1..4)).for_each(|_| damage(&mut random, &mut wire, &layout));
        let spared = |range: &Range<usize>| wire.get(range.clone()) == Some(&sound[range.clone()]);
        let intact: Vec<_> = extents(&sound).iter().map(|own| own.iter().all(spared)).collect();

        let index = layout.iter().find(|span| span.kind == INDEX);
        let opens = index.is_some_and(|index| {
            spared(&layout[0].frame) && spared(&(index.frame.start..sound.len()))
        });
        let archive = Archive::new(paced(&wire, case));
        for (number, (path, item)) in all.iter().enumerate() {
            match archive.as_ref().map_err(Error::clone).and_then(|a| a.read(&a.entry(path)?)) {
                Ok(read) => assert_eq!(read, **item, "case {case}"),
                Err(error) => {
                    let whole =
                        intact[number..][..item.walk().count()].iter().all(|&intact| intact);
                    assert!(!(opens && whole), "case {case}: {error}");
                }
            }
        }
        assert_eq!(archive.and_then(|archive| archive.load_on(2)).is_ok(), wire == sound);

        let expected =
            all.iter().zip(&intact).filter(|((_, item), intact)| **intact && is_leaf(item));
        let mut expected: Vec<_> = expected.map(|((_, item), _)| item.body()).collect();
        if let Ok((recovery, kept)) = recovered(&wire) {
            assert_eq!(recovery.is_sound(), wire == sound, "case {case}");
            assert_eq!(recovery.kept_count(), expected.len() as u64, "case {case}");
            for (path, item) in by_path(&kept).into_iter().filter(|(_, item)| is_leaf(item)) {
                expected
                    .swap_remove(expected.iter().position(|body| *body == item.body()).unwrap());
                let is_orphan = path.keys()[0] == "lost+found".into();
                assert!(
                    is_orphan || all.contains(&(path, item)),
                    "case {case}: {item:?} has moved"
                );
            }
        }
        assert!(expected.is_empty(), "case {case}: {expected:?}");
    }
}

#[test]
fn an_unfinished_file_gives_the_streaming_readers_error() {
    for index in [true, false] {
        let (items, options) = (sample(1), small_frames().with_index(index));
        let wire = encode(&items, options.clone());
        let mut writer = Writer::with_options(Vec::new(), options).unwrap();
        writer.write_item(&items[1]).and(writer.abort("out of memory")).unwrap();
        let others =
            [writer.into_inner(), wire.repeat(2), [&wire[..], &[0]].concat(), b"{}".into()];
        for bad in (0..wire.len()).step_by(3).map(|len| wire[..len].to_vec()).chain(others) {
            let expected = decode(&bad[..]).unwrap_err();
            let error = Archive::new(bad).unwrap_err();
            assert_eq!(
                (error.kind(), error.offset()),
                (expected.kind(), expected.offset()),
                "{error}"
            );
        }
    }
}

#[test]
fn two_saves_spliced_at_any_frame_are_reported() {
    let saves = [checkpoint(1), checkpoint(2)];
    let save = |number: usize, index| {
        let preamble = Preamble::default().with_entry("save", number as u64);
        encode(&saves[number], small_frames().with_preamble(preamble).with_index(index))
    };
    for index in [true, false] {
        let (old, new) = (save(0, index), save(1, index));
        for at in spans(&old)[1..].iter().map(|span| span.frame.start) {
            let wire = [&old[..at], &new[at..]].concat();
            match Archive::new(&wire[..]) {
                Err(error) => assert_eq!(error.kind(), ErrorKind::OutOfSequence),
                Ok(archive) => {
                    assert_eq!(archive.load().unwrap_err().kind(), ErrorKind::OutOfSequence);
                    // The index is the new save's, so only that one's items may come out.
                    for ((path, item), own) in by_path(&saves[1]).into_iter().zip(extents(&old)) {
                        let read = archive.read(&archive.entry(&path).unwrap());
                        let expected = if own[0].start >= at {
                            Ok(item)
                        } else {
                            Err(ErrorKind::OutOfSequence)
                        };
                        assert_eq!(read.as_ref().map_err(Error::kind), expected);
                    }
                }
            }
            let (recovery, kept) = recovered(&wire).unwrap();
            let faults: Vec<_> = recovery.faults().iter().map(|f| (f.kind(), f.offset())).collect();
            assert_eq!(faults, [(ErrorKind::OutOfSequence, Some(at as u64))]);
            let is_tensor = |item: &&Item| item.to_dense(&Limits::default()).is_ok();
            for tensor in kept.iter().flat_map(Item::walk).filter(is_tensor) {
                assert!(
                    saves
                        .iter()
                        .flatten()
                        .flat_map(Item::walk)
                        .any(|saved| saved.body() == tensor.body())
                );
            }
            let inside =
                extents(&old).iter().any(|own| own[1..].iter().any(|frame| frame.start == at));
            let leaves = saves[0].iter().flat_map(Item::walk).filter(|item| is_leaf(item)).count();
            assert_eq!(recovery.kept_count() as usize, leaves - usize::from(inside));
        }
    }
}

/// Uses an archive in every way, and returns the items if it gives them all.
fn exercise(source: impl ReadAt) -> Result<Vec<Item>> {
    let limits = Limits::default().with_max_item_bytes(1 << 20);
    let (archive, mut items) = (Archive::with_limits(source, limits)?, Vec::new());
    for (path, _) in by_path(&sample(1)) {
        let Ok(entry) = archive.entry(&path) else { continue };
        let slice = archive.read_slice(&entry, &[]);
        if let (Ok(slice), Ok(item)) = (slice, archive.read(&entry)) {
            assert_eq!(slice, item.to_dense(&limits).unwrap());
        }
    }
    for entry in archive.entries() {
        let entry = entry?;
        items.extend(Some(archive.read(&entry)?).filter(|_| entry.depth() == 0));
    }
    Ok(items)
}

#[test]
fn forgeries_with_valid_checksums_never_show_what_a_stream_does_not_hold() {
    let (items, mut random) = (sample(1), Rng::with_seed(2));
    let streams = [indexed(&items), encode(&items, small_frames()), eventful(&items[1..2], true)];
    let mut refused = 0;
    for case in 0..1500 {
        let (mut wire, layout) = (streams[case % 3].clone(), spans(&streams[case % 3]));
        let index = layout.iter().position(|span| span.kind == INDEX).filter(|_| random.bool());
        let span = &layout[random.usize(index.unwrap_or(0)..layout.len())];
        let at = match index {
            Some(_) if !span.payload.is_empty() => random.usize(span.payload.clone()),
            _ => span.frame.start + random.usize(4..span.frame.len().min(132)),
        };
        let value = [0, 1, 64, 1 << 40, u64::MAX, random.u64(..)][random.usize(..6)].to_le_bytes();
        let len = [1, 1, 8][random.usize(..3)].min(wire.len() - at);
        wire[at..at + len].copy_from_slice(&value[..len]);
        reseal(&mut wire, &layout);

        let streamed = decode(&wire[..]).ok();
        refused += usize::from(streamed.is_none());
        assert_eq!(
            Archive::new(paced(&wire, case)).and_then(|archive| archive.load()).ok(),
            streamed,
            "case {case}"
        );
        match exercise(paced(&wire, case)) {
            Ok(read) if index.is_some() => {
                assert_eq!(read, decode(&streams[case % 3][..]).unwrap())
            }
            Ok(read) => {
                assert!(streamed.as_ref().is_none_or(|streamed| *streamed == read), "case {case}")
            }
            Err(error) => assert_ne!(error.kind(), ErrorKind::OutOfMemory, "case {case}"),
        }
        if let Ok((recovery, _)) = recovered(&wire) {
            assert_eq!(recovery.is_sound(), streamed.is_some(), "case {case}");
        }
    }
    assert!((750..1450).contains(&refused), "{refused} forgeries broke a rule");
}

#[test]
fn content_rules_hold() {
    let mut wire = indexed(&sample(1));
    let layout = spans(&wire);
    let coordinates =
        layout.iter().find(|span| wire[span.payload.clone()] == [2, 0, 0, 0]).unwrap();
    wire[coordinates.payload.start] = 3;
    reseal(&mut wire, &layout);
    let archive = Archive::new(&wire[..]).unwrap();
    let entry = archive.entry_by_name("layer.cut.1").unwrap();
    let shared = Archive::new(bytes::Bytes::from(wire.clone())).unwrap();
    for error in [
        archive.read(&entry).unwrap_err(),
        archive.read_into(&entry, &mut [0; 5]).unwrap_err(),
        archive.read_slice(&entry, &[]).unwrap_err(),
        archive.blocks(&entry).unwrap().read_block().unwrap_err(),
        archive.load().unwrap_err(),
        shared.load().unwrap_err(),
        recovered(&wire).unwrap().0.lost().last().unwrap().clone(),
    ] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Invalid, Some(entry.path())));
    }
}
