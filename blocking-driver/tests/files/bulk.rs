//! Large and borrowed payloads take another way into a file, and give the same bytes.

use std::fs;
use std::path::Path;

use tensorwire_blocking_driver::*;

use crate::support::*;

const MIB: usize = 1 << 20;
/// On both sides of each size at which a payload is treated differently.
const LENS: [usize; 12] =
    [100, 16_383, 16_384, 65_536, 0, 262_145, 524_288, 524_289, 5 * MIB + 1, 7, 65_536, 2 * MIB];

fn spec(payload: &[u8]) -> TensorSpec {
    TensorSpec::new(DType::UInt8, [payload.len() as u64]).unwrap()
}

fn file_of(
    path: &Path,
    options: &WriteOptions,
    write: impl FnOnce(&mut Writer<OutputFile>) -> Result<()>,
) -> Vec<u8> {
    let unsynced = FileOptions::default().with_sync(false);
    let mut writer = Writer::create_with(path, options.clone(), unsynced).unwrap();
    write(&mut writer).and(writer.finish()).unwrap();
    fs::read(path).unwrap()
}

/// Never enough at once for the other way.
fn in_pieces(writer: &mut Writer<OutputFile>, head: &Head, payload: &[u8]) -> Result<()> {
    writer.write_head(head)?;
    payload.chunks(MIB).try_for_each(|piece| writer.write_payload(piece))
}

#[test]
fn many_tensors_in_one_call_are_the_same_as_one_by_one() {
    let (folder, memory) = (tempfile::tempdir().unwrap(), noise(6 * MIB, 1));
    let path = folder.path().join("out");
    // They overlap, and two are one and the same.
    let payloads = LENS.map(|len| &memory[len % 1000..][..len]);
    let specs = payloads.map(spec);
    let tensors = || (0i64..).zip(&specs).zip(payloads).map(|((key, spec), it)| (key, spec, it));
    let usual = WriteOptions::default();
    for options in [
        usual.clone(),
        usual.clone().with_block_bytes(4096),
        usual.clone().with_block_bytes(4 << 20),
        usual.clone().with_max_frame_bytes(768 << 10),
    ] {
        let expected = file_of(&path, &options, |writer| {
            tensors().try_for_each(|(key, spec, it)| {
                in_pieces(writer, &Head::keyed(key, spec.clone()), it)
            })
        });
        assert!(file_of(&path, &options, |writer| writer.write_tensors(tensors())) == expected);
        let one_by_one = file_of(&path, &options, |writer| {
            tensors().try_for_each(|(key, spec, it)| writer.write_tensor(key, spec, it))
        });
        assert!(one_by_one == expected);
    }
}

#[test]
fn a_large_piece_may_start_anywhere_and_be_cancelled() {
    let (folder, payload) = (tempfile::tempdir().unwrap(), noise(5 * MIB, 2));
    let (path, head, options) =
        (folder.path().join("out"), Head::new(spec(&payload)), WriteOptions::default());
    let expected = file_of(&path, &options, |writer| in_pieces(writer, &head, &payload));
    let found = file_of(&path, &options, |writer| {
        writer.write_head(&head).and(writer.write_payload(&payload[1..])).and(writer.cancel())?;
        writer.write_head(&head)?;
        [0..1001, 1001..5 * MIB - 3, 5 * MIB - 3..5 * MIB]
            .into_iter()
            .try_for_each(|piece| writer.write_payload(&payload[piece]))
    });
    assert!(found == expected);
}

#[test]
fn a_large_tree_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let members = LENS.map(|len| {
        Item::new(Tensor::copy_from(DType::UInt8, [len as u64], &noise(len, 3)).unwrap())
    });
    let text = Item::new(Value::from("s".repeat(100_000)));
    let tree = Item::new(Composite::new(Rule::List, members.into_iter().chain([text])).unwrap());
    let bytes =
        file_of(&folder.path().join("out"), &WriteOptions::default(), |it| it.write_item(&tree));
    assert!(Reader::from_slice(&bytes).collect::<Result<Vec<_>>>().unwrap() == [tree]);
}

#[test]
fn the_tensors_before_one_that_is_refused_are_kept() {
    let (folder, payload) = (tempfile::tempdir().unwrap(), noise(5 * MIB, 4));
    let (path, spec, options) =
        (folder.path().join("out"), spec(&payload), WriteOptions::default());
    let expected = file_of(&path, &options, |writer| writer.write_tensor("a", &spec, &payload));
    let found = file_of(&path, &options, |writer| {
        let tensors =
            [("a", &spec, &payload[..]), ("b", &spec, &payload[1..]), ("c", &spec, &payload)];
        assert_eq!(writer.write_tensors(tensors).unwrap_err().kind(), ErrorKind::Mismatch);
        Ok(())
    });
    assert!(found == expected);
}

#[test]
fn a_file_that_goes_to_the_disk_early_is_whole() {
    let (folder, payload) = (tempfile::tempdir().unwrap(), noise(9 * MIB, 5));
    let path = folder.path().join("out");
    let mut writer = Writer::create(&path).unwrap();
    writer.write_tensor("a", &spec(&payload), &payload).and(writer.finish()).unwrap();
    let items = Archive::open(&path).unwrap().load().unwrap();
    assert!(items[0].as_tensor().unwrap().values() == payload);
}

#[test]
fn the_frames_and_the_entries_together_cover_every_byte() {
    let wire = encode(&sample(1), WriteOptions::default().with_index(true));
    let read_all = |wire: &[u8]| {
        let archive = Archive::new(wire)?;
        assert!(archive.verify_frames()?);
        archive.entries().try_for_each(|entry| {
            let entry = entry?;
            archive.load_ranges([(&entry, 0, &mut vec![0; entry.byte_len() as usize][..])])
        })
    };
    read_all(&wire).unwrap();
    for at in (0..wire.len()).step_by(wire.len() / 500 + 1) {
        let mut damaged = wire.clone();
        damaged[at] ^= 1;
        assert!(read_all(&damaged).is_err(), "byte {at}");
    }

    let mut writer = Writer::new(Vec::new());
    writer.write_head(&Head::new(Outline::Composite(Rule::List, None))).unwrap();
    writer.cancel().and(writer.finish()).unwrap();
    assert!(!Archive::new(writer.into_inner()).unwrap().verify_frames().unwrap());
}

#[test]
fn a_large_range_is_filled_exactly_and_its_damage_is_placed() {
    let (folder, payload) = (tempfile::tempdir().unwrap(), noise(9 * MIB + 77, 6));
    let path = folder.path().join("out");
    let write = |writer: &mut Writer<_>| writer.write_tensor("a", &spec(&payload), &payload);
    let wire = file_of(&path, &WriteOptions::default(), write);
    let load = |position: usize| {
        let (archive, mut memory) = (Archive::open(&path)?, vec![0; payload.len() - position + 6]);
        let (entry, end) = (archive.entries().next().unwrap()?, memory.len() - 3);
        archive.load_ranges([(&entry, position as u64, &mut memory[3..end])]).map(|()| memory)
    };
    for position in [0, 1, 300_000] {
        assert!(load(position).unwrap() == [&[0; 3], &payload[position..], &[0; 3]].concat());
    }
    let start = wire.windows(64).position(|bytes| bytes == &payload[..64]).unwrap();
    for at in [0, 5 * MIB + 129, payload.len() - 1] {
        let mut damaged = wire.clone();
        damaged[start + at] ^= 1;
        fs::write(&path, damaged).unwrap();
        let (error, block) = (load(0).unwrap_err(), at - at % (256 << 10));
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert_eq!(error.offset(), Some((start + block) as u64));
    }
}
