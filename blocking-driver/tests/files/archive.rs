//! Every way of reading an archive gives what was written, whatever the framing and the source.

use std::thread;

use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

fn entries(archive: &Archive<impl ReadAt>) -> Vec<Entry> {
    archive.entries().collect::<Result<_>>().unwrap()
}

fn check_all_views(archive: &Archive<impl ReadAt>, items: &[Item]) {
    let (expected, listed) = (by_path(items), entries(archive));
    assert!(listed.iter().map(Entry::path).eq(expected.iter().map(|(path, _)| path)));
    for ((path, item), listed) in expected.into_iter().zip(listed) {
        let entry = archive.entry(&path).unwrap();
        assert_eq!(entry.offset(), listed.offset());
        assert_eq!(archive.entry_by_name(&path.name()).unwrap().offset(), listed.offset());
        assert_eq!(archive.read(&entry).unwrap(), *item);
        let members = archive.members(&entry).unwrap();
        let members: Vec<_> = members.iter().map(|member| archive.read(member).unwrap()).collect();
        assert_eq!(members, item.as_composite().map_or(&[][..], Composite::members));
        assert_eq!(archive.descendants(&entry).unwrap().len(), item.walk().count() - 1);
        if item.as_tensor().is_some() {
            assert_eq!(*entry.head(), item.head());
            check_payload(
                archive,
                &entry,
                &item.buffers().iter().map(|b| &b[..]).collect::<Vec<_>>().concat(),
            );
        }
    }
    for threads in [1, 3] {
        assert!(archive.load_on(threads).unwrap() == items);
    }
    assert_eq!(archive.summary().item_count(), items.len() as u64);
}

fn check_payload(archive: &Archive<impl ReadAt>, entry: &Entry, payload: &[u8]) {
    let mut whole = vec![0; payload.len()];
    archive.read_into(entry, &mut whole).unwrap();
    assert!(whole == payload);

    let (mut blocks, mut streamed) = (archive.blocks(entry).unwrap(), vec![0; payload.len() / 3]);
    blocks.read_payload(&mut streamed).unwrap();
    while let Some(block) = blocks.read_block().unwrap() {
        streamed.extend_from_slice(block);
    }
    assert!(streamed == payload);

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let start = random.usize(..=payload.len());
        let part = &mut whole[..random.usize(..=payload.len() - start)];
        archive.read_range(entry, start as u64, part).unwrap();
        assert!(payload[start..].starts_with(part));
    }
    let past = archive.read_range(entry, payload.len() as u64, &mut [0]);
    assert_eq!(past.unwrap_err().kind(), ErrorKind::Misuse);
}

fn save(items: &[Item]) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let options = WriteOptions::default().with_preamble(Preamble::default().with_entry("by", "us"));
    let mut writer =
        Writer::create_with(&path, options, FileOptions::default().with_sync(false)).unwrap();
    items.iter().for_each(|item| writer.write_item(item).unwrap());
    writer.finish().unwrap();
    path
}

#[test]
fn every_framing_gives_the_same_items() {
    for items in [vec![], sample(1), large_sample()] {
        for wire in [
            indexed(&items),
            encode(&items, small_frames()),
            encode(&items, WriteOptions::default().with_index(true)),
            encode(&items, small_frames().with_compression(true).with_index(true)),
            encode(&items, WriteOptions::default().with_compression(true)),
            eventful(&items, true),
            eventful(&items, false),
        ] {
            let mut reader = Reader::new(&wire[..]);
            assert!(reader.by_ref().map(Result::unwrap).eq(items.iter().cloned()));
            let archive = Archive::new(&wire[..]).unwrap();
            assert_eq!(Some(archive.summary()), reader.summary());
            check_all_views(&archive, &items);
            let remote =
                Recorded::new(&wire[..]).with_pace(Pace::REMOTE.with_request_bytes(1 << 20));
            check_all_views(&Archive::new(remote).unwrap(), &items);
        }
    }
}

#[test]
fn threads_share_one_file() {
    let items = large_sample();
    let archive = Archive::open(save(&items)).unwrap();
    assert_eq!(archive.preamble().metadata().get("by"), Some(&"us".into()));
    thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| check_all_views(&archive, &items)))
    });
    assert!(archive.load().unwrap() == items);
}

#[test]
#[allow(unsafe_code)]
fn a_mapping_is_shared_and_outlives_its_archive() {
    let items = large_sample();
    let path = save(&items);
    // SAFETY: no one else knows of the file.
    let archive = Archive::new(unsafe { InputFile::map(&path) }.unwrap()).unwrap();
    check_all_views(&archive, &items);
    let mapping = archive.get_ref().as_shared().unwrap().as_ptr_range();
    let (read, loaded) = (archive.read(&archive.entry_by_name("huge").unwrap()), archive.load());
    drop(archive);
    for item in [&read.unwrap(), &loaded.unwrap()[6]] {
        assert!(mapping.contains(&item.buffers()[0].as_ptr()) && *item == items[6]);
    }
}

#[test]
fn shared_bytes_are_verified_when_they_are_read() {
    let mut wire = std::fs::read(save(&large_sample())).unwrap();
    wire[2 << 20] ^= 1;
    let archive = Archive::new(bytes::Bytes::from(Buffer::copy_from(&wire).unwrap())).unwrap();
    let read = archive.read(&archive.entry_by_name("huge").unwrap());
    for error in [read.unwrap_err(), archive.load().unwrap_err()] {
        assert_eq!((error.kind(), error.path()), (ErrorKind::Damaged, Some(&["huge"].into())));
        assert_eq!(error.offset(), decode(&wire[..]).unwrap_err().offset());
    }
}

#[test]
fn a_look_up_reads_little_of_the_index_and_a_listing_no_item() {
    let items: Vec<_> = (0..20_000).map(|i| Item::keyed(format!("t{i}"), bytes(4, i))).collect();
    let wire = indexed(&items);
    let index = spans(&wire).into_iter().find(|span| span.kind == INDEX).unwrap().frame.start;
    let source = Recorded::new(&wire[..]);
    let archive = Archive::new(&source).unwrap();
    assert_eq!(archive.read(&archive.entry_by_name("t12345").unwrap()).unwrap(), items[12345]);
    assert!(source.take_byte_count() < 16 * BLOCK as u64 && wire.len() - index > 250 * BLOCK);
    assert_eq!(archive.entries().count(), items.len());
    assert!(source.take().iter().all(|read| read.start >= index as u64));
}

#[test]
fn a_look_up_finds_exactly_one_item() {
    let null = |key: &str| Item::keyed(key, Value::Null);
    let nested = Item::keyed("a", group(Rule::Map, [null("b")]));
    // These two names have one CRC-32.
    let wire =
        indexed(&[nested, null("a.b"), null("x"), null("x"), null("plumless"), null("buckeroo")]);
    let archive = Archive::new(wire).unwrap();
    for path in [["a", "b"].into(), ["a.b"].into(), ["plumless"].into(), ["buckeroo"].into()] {
        assert_eq!(*archive.entry(&path).unwrap().path(), path);
    }
    assert_eq!(archive.entry_by_name("buckeroo").unwrap().path().name(), "buckeroo");
    let both = archive.entry_by_name("a.b").unwrap_err();
    assert!(both.message().contains(r#"["a", "b"]"#) && both.message().contains(r#"["a.b"]"#));
    assert_eq!(both.kind(), ErrorKind::Ambiguous);
    assert_eq!(archive.entry(&["x"].into()).unwrap_err().kind(), ErrorKind::Ambiguous);
    assert_eq!(archive.entry_by_name("b").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn limits_hold() {
    let wire = indexed(&sample(1));
    let limited = |limits| Archive::with_limits(&wire[..], limits).unwrap();
    let shallow = limited(Limits::default().with_max_depth(1));
    let small = limited(Limits::default().with_max_item_bytes(BLOCK as u64 + 4));
    for error in [
        shallow.entries().find_map(Result::err).unwrap(),
        shallow.entry_by_name("layer.cut.0").unwrap_err(),
        shallow.read(&shallow.entry_by_name("layer").unwrap()).unwrap_err(),
        shallow.load().unwrap_err(),
        small.read(&small.entry_by_name("layer.w").unwrap()).unwrap_err(),
        small.load().unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::OverLimit, "{error}");
    }
}

#[test]
fn the_conformance_suite_reads_as_it_streams() {
    for folder in ["valid", "invalid", "coded/valid", "coded/invalid"] {
        let suite = std::path::Path::new("../testdata/conformance").join(folder);
        let paths = suite.read_dir().unwrap().map(|file| file.unwrap().path());
        let streams: Vec<_> =
            paths.filter(|path| path.extension() == Some("twr".as_ref())).collect();
        assert!(streams.len() >= if folder.starts_with("coded") { 5 } else { 60 });
        for path in streams {
            let wire = std::fs::read(&path).unwrap();
            // A delta has no items to compare without its base, but it is sound or it is not.
            if let Ok(recovery) = Recovery::new(&wire[..])
                && recovery.coding().max(recovery.preamble().coding()) == Some(Coding::Delta)
            {
                let mut reader = Reader::from_slice(&wire);
                let mut heads = std::iter::from_fn(|| reader.read_head().transpose());
                let is_fault =
                    |head: Result<_>| head.is_err_and(|e| e.kind() != ErrorKind::Cancelled);
                assert_eq!(recovery.is_sound(), !heads.any(is_fault), "{path:?}");
                continue;
            }
            let (streamed, archive) = (decode(&wire[..]), Archive::new(&wire[..]));
            let loaded = archive.as_ref().map_err(Error::clone).and_then(Archive::load);
            assert_eq!(loaded.ok(), streamed.clone().ok(), "{path:?}");
            let sound = recovered(&wire).ok().filter(|(recovery, _)| recovery.is_sound());
            // A writer renumbers ties, so compare what it makes of both.
            let rewritten = streamed.as_ref().ok().map(|items| indexed(items));
            assert_eq!(sound.map(|(_, kept)| indexed(&kept)), rewritten, "{path:?}");
            if let (Ok(archive), Ok(items)) = (archive, streamed) {
                let read = entries(&archive).into_iter().map(|entry| archive.read(&entry).unwrap());
                assert!(read.eq(items.iter().flat_map(Item::walk).cloned()), "{path:?}");
            }
        }
    }
}
