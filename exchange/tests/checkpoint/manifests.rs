//! Manifests that are built here from the specification, with sound checksums and wrong contents.

use std::path::Path;

use tempfile::TempDir;
use tensorwire_exchange::checkpoint::Checkpoint;
use tensorwire_exchange::driver::{
    Buffer, DType, FileOptions, Item, Layout, Summary, Tensor, TensorSpec, Value, WriteOptions,
    Writer,
};
use tensorwire_exchange::{ErrorKind, Result};

use crate::support::{assert_refused, job};

fn mark(version: u64) -> Item {
    Item::keyed("tensorwire.checkpoint", Value::from(version)).with_attribute("save", 0xabc_u64)
}

fn table(rows: &[&[u64]]) -> Vec<u8> {
    rows.concat().into_iter().flat_map(u64::to_le_bytes).collect()
}

fn stub(kind: &str, len: u64, rows: &[&[u64]]) -> Item {
    let (name, table) = (format!("tensorwire.{kind}"), table(rows));
    let layout =
        Layout::Extension { name, parameters: vec![], buffer_lens: vec![table.len() as u64] };
    let spec = TensorSpec::new(DType::UInt8, [len]).unwrap().with_layout(layout).unwrap();
    Item::keyed("w", Tensor::new(spec, [Buffer::copy_from(&table).unwrap()]).unwrap())
}

fn write(path: &Path, items: &[Item]) -> Summary {
    let file = FileOptions::default().with_sync(false);
    let mut writer = Writer::create_with(path, WriteOptions::default(), file).unwrap();
    items.iter().for_each(|item| writer.write_item(item).unwrap());
    writer.finish().unwrap()
}

/// One rank's file with the two halves of `w`, under a manifest that `edit` has changed.
fn folder(edit: impl FnOnce(&mut Vec<Item>)) -> TempDir {
    let folder = TempDir::new().unwrap();
    let half = |at: u64, bytes| {
        Item::keyed("w", Tensor::copy_from(DType::UInt8, [2], bytes).unwrap()).with_origin([at])
    };
    let items = [mark(1), half(0, b"ab"), half(2, b"cd")];
    let file = write(&folder.path().join("shard-00000-0000000000000abc.twr"), &items);
    let files =
        Tensor::copy_from(DType::UInt64, [1, 2], &table(&[&[file.byte_len(), file.chain()]]));
    let w = stub("pieces", 4, &[&[0, 1, 0, 2], &[0, 2, 2, 2]]);
    let mut manifest = vec![mark(1), w, Item::keyed("tensorwire.files", files.unwrap())];
    edit(&mut manifest);
    write(&folder.path().join("manifest.twr"), &manifest);
    folder
}

fn read(checkpoint: Checkpoint) -> Result<Item> {
    checkpoint.read(&checkpoint.entry(&["w"].into())?)
}

#[test]
fn a_checkpoint_made_from_the_specification_is_read() {
    let folder = folder(|_| ());
    let checkpoint = Checkpoint::open(&folder).unwrap();
    checkpoint.verify().unwrap();
    assert_eq!(read(checkpoint).unwrap().as_tensor().unwrap().values(), b"abcd");
}

#[test]
fn a_hostile_manifest_is_refused() {
    let halves = |second: &[u64]| stub("pieces", 4, &[&[0, 1, 0, 2], second]);
    let no_files = Tensor::zeroed(DType::UInt64, [0, 2]).unwrap();
    let more_files = Tensor::zeroed(DType::UInt64, [10_000, 2]).unwrap();
    let cases = [
        ("not part of a sharded checkpoint", 0, Item::keyed("w", Value::from(1))),
        ("not part of a sharded checkpoint", 0, mark(1).with_attribute("save", "../../outside")),
        ("shard-00000-0000000000000001.twr", 0, mark(1).with_attribute("save", 1)),
        ("no table of files", 2, Item::keyed("tensorwire.files", Value::from("../outside.twr"))),
        ("no table of files", 2, Item::keyed("tensorwire.files", no_files)),
        ("can hold", 2, Item::keyed("tensorwire.files", more_files)),
        ("no file of rank 1", 1, halves(&[1, 2, 2, 2])),
        ("no file of rank", 1, stub("whole", 4, &[&[u64::MAX, 1]])),
        ("used twice", 1, halves(&[0, 1, 2, 2])),
        ("used twice", 1, halves(&[0, 0, 2, 2])),
        ("item 9 is not what", 1, halves(&[0, 9, 2, 2])),
        ("is not what", 1, stub("pieces", 4, &[&[0, 2, 0, 2], &[0, 1, 2, 2]])),
        ("is not what", 1, stub("pieces", 4, &[&[0, 1, 0, 4]])),
        ("is not what", 1, stub("whole", 1 << 60, &[&[0, 1]])),
        ("gap", 1, halves(&[0, 2, 3, 1])),
        ("gap", 1, stub("pieces", 4, &[])),
        ("overlap", 1, halves(&[0, 2, 1, 3])),
        ("out of bounds", 1, halves(&[0, 2, 2, 3])),
        ("can hold", 1, stub("pieces", 1 << 60, &[&[0, 1, 0, 1 << 60]])),
        ("malformed", 1, halves(&[0, 2, u64::MAX, 2])),
        ("malformed", 1, halves(&[0, 2, 2, 0])),
        ("malformed", 1, halves(&[0, 2, 2])),
        ("malformed", 1, stub("whole", 4, &[])),
        ("malformed", 1, stub("elsewhere", 4, &[&[0, 1]])),
        ("malformed", 1, Item::keyed("w", Tensor::zeroed(DType::UInt8, [4]).unwrap())),
    ];
    let folders = cases.map(|(cause, at, item)| (cause, folder(|manifest| manifest[at] = item)));
    job(2, |group| {
        for (cause, folder) in &folders {
            assert_refused(Checkpoint::open(folder).and_then(read), ErrorKind::Damaged, cause);
            let together = Checkpoint::open_together(group, folder);
            assert_refused(together.and_then(read), ErrorKind::Damaged, cause);
        }
    });
}

#[test]
fn a_later_version_an_unlisted_item_and_an_empty_folder_are_told_apart() {
    let later = folder(|manifest| manifest[0] = mark(3));
    assert_refused(Checkpoint::open(&later), ErrorKind::Unsupported, "version 3");
    let unlisted = folder(|manifest| drop(manifest.remove(1)));
    assert_refused(Checkpoint::open(&unlisted).unwrap().verify(), ErrorKind::Damaged, "3 items");
    assert_refused(Checkpoint::open(TempDir::new().unwrap()), ErrorKind::NotFound, "manifest.twr");
}

/// The example of the specification, but one column wide, under a manifest that `edit` has changed.
fn grid_folder(edit: impl FnOnce(&mut Vec<Item>)) -> TempDir {
    let (folder, mut seals) = (TempDir::new().unwrap(), Vec::new());
    for (rank, piece) in [None, None, Some((0, &b"abc"[..])), Some((3, b"de"))].iter().enumerate() {
        let piece = piece.map(|(at, bytes)| {
            let tensor = Tensor::copy_from(DType::UInt8, [bytes.len() as u64], bytes).unwrap();
            Item::keyed("w#0", tensor).with_origin([at])
        });
        let path = folder.path().join(format!("shard-0000{rank}-0000000000000abc.twr"));
        let file = write(&path, &Vec::from_iter([mark(2)].into_iter().chain(piece)));
        seals.extend([file.byte_len(), file.chain()]);
    }
    let files = Tensor::copy_from(DType::UInt64, [4, 2], &table(&[&seals])).unwrap();
    let seats = seats(&[[0, 0, 0], [0, 0, 2], [0, 1, 1], [0, 1, 3]]);
    let w = stub("grid", 5, &[&[0, 1, 0, 1, 0, 2]]);
    let mut manifest = vec![mark(2), w, seats, Item::keyed("tensorwire.files", files)];
    edit(&mut manifest);
    write(&folder.path().join("manifest.twr"), &manifest);
    folder
}

fn seats(rows: &[[u32; 3]]) -> Item {
    let bytes = Vec::from_iter(rows.as_flattened().iter().flat_map(|n| n.to_le_bytes()));
    let table = Tensor::copy_from(DType::UInt32, [rows.len() as u64, 3], &bytes).unwrap();
    Item::keyed("tensorwire.seats", table)
}

#[test]
fn a_grid_made_from_the_specification_is_read() {
    let folder = grid_folder(|_| ());
    let checkpoint = Checkpoint::open(&folder).unwrap();
    checkpoint.verify().unwrap();
    assert_eq!(read(checkpoint).unwrap().as_tensor().unwrap().values(), b"abcde");
}

#[test]
fn a_wrong_grid_is_refused() {
    let grid = |numbers: &[u64]| stub("grid", 5, &[numbers]);
    for (cause, at, item) in [
        ("no table of seats", 2, Item::keyed("tensorwire.seats", Value::from(1))),
        ("out of order", 2, seats(&[[1, 0, 0]])),
        ("malformed seating", 2, seats(&[[0, 1, 1], [0, 0, 0]])),
        ("malformed seating", 2, seats(&[[0, 0, 0], [0, 0, 0]])),
        ("no file of rank 4", 2, seats(&[[0, 0, 0], [0, 1, 4]])),
        ("does not fit", 2, seats(&[[0, 0, 2], [0, 2, 3]])),
        ("does not fit", 2, seats(&[])),
        ("does not fit", 1, grid(&[1, 1, 0, 1, 0, 2])),
        ("does not fit", 1, grid(&[0, 1, 0, 1])),
        ("does not fit", 1, grid(&[0, 1, 0, 1, 1, 2])),
        ("does not fit", 1, grid(&[0, 1, 0, 1, 0, 2, 0, 1])),
        ("does not fit", 1, grid(&[0, 1, 0, 1, 0, 1 << 63, 0, 2])),
        ("does not fit", 1, stub("ranks", 0, &[&[0]]).with_attribute("tensorwire.per_rank", true)),
        ("malformed", 1, stub("ranks", 0, &[&[0]])),
        ("malformed", 1, grid(&[0, 1, 0, 1, 0])),
        ("malformed", 1, grid(&[0, 1, 0, 0, 0, 2])),
        ("malformed", 1, grid(&[0, 1, 0, 3, 0, 2])),
        ("malformed", 1, grid(&[0, 1, 1, 2, 0, 2])),
        ("malformed", 1, grid(&[0, u64::MAX, 0, 1, 0, 2])),
        ("can hold", 1, stub("grid", 1 << 60, &[&[0, 1, 0, 1, 0, 2]])),
        ("is not what", 1, grid(&[0, 0, 0, 1, 0, 2])),
        ("is not what", 1, stub("grid", 4, &[&[0, 1, 0, 1, 0, 2]])),
        ("is not what", 1, stub("pieces", 5, &[&[2, 0, 3], &[3, 3, 2]])),
    ] {
        let folder = grid_folder(|manifest| manifest[at] = item);
        assert_refused(Checkpoint::open(&folder).and_then(read), ErrorKind::Damaged, cause);
    }
}
