//! Random access to every format.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io};

use tensorwire_blocking_driver::strided::TileMut;
use tensorwire_blocking_driver::*;
use tensorwire_convert::{AnyArchive, Input, shard};
use tensorwire_mesh::{Placement, Region, Span};

use crate::support::*;

const SHAPE: [u64; 2] = [300, 400];

/// The elements of `region` in a matrix whose every element is its own row-major position.
fn positions(region: &Region) -> Vec<u8> {
    region.runs(&SHAPE).unwrap().flatten().flat_map(|at| (at as u32).to_le_bytes()).collect()
}

fn matrix() -> Tensor {
    Tensor::copy_from(DType::UInt32, SHAPE, &positions(&Region::whole(&SHAPE).unwrap())).unwrap()
}

fn region(spans: [(u64, u64, u64); 2]) -> Region {
    let spans = spans.map(|(start, stop, step)| Span::new(start..stop, step).unwrap());
    Region::whole(&SHAPE).unwrap().slice(&spans).unwrap()
}

#[test]
fn every_format_gives_the_same_slices() {
    let scratch = Scratch::new();
    let source =
        scratch.twr("in.twr", &[leaf("a", 1), group("m", Rule::Map, [Item::keyed("w", matrix())])]);
    let mut inputs = vec![(Input::new(&source), true), (piped(&source), true)];
    for (format, has_checksums) in
        [("safetensors", false), ("hf", false), ("npz", true), ("hrry", false)]
    {
        let options = options().with_format(format.parse().ok()).with_max_shard_bytes(9);
        tensorwire_convert::convert(Input::new(&source), scratch.path(format), &options).unwrap();
        inputs.push((Input::new(scratch.path(format)), has_checksums));
        let held =
            fs::read(scratch.path(format)).map(|bytes| Input::seekable("bytes", bytes).unwrap());
        inputs.extend(held.map(|input| (input, has_checksums)));
    }
    let places = [("m.w".into(), vec![Placement::Shard(1)])];
    let compressed = tensorwire_store::SaveOptions::default().with_compression(true);
    shard(Input::new(&source), scratch.path("ckpt"), &"tp=3".parse().unwrap(), &places, compressed)
        .unwrap();
    inputs.push((Input::new(scratch.path("ckpt")), true));

    for (input, has_checksums) in inputs {
        let label = format!("{input:?}");
        let archive = AnyArchive::open(input).unwrap();
        assert_eq!(archive.is_checksummed(), has_checksums, "{label}");
        let entry = archive.entry_by_name("m.w").unwrap();
        assert!(archive.read(entry).unwrap().into_tensor() == Some(matrix()), "{label}");
        for region in [
            region([(0, 300, 1), (0, 400, 1)]),
            region([(7, 290, 1), (0, 400, 1)]),
            region([(0, 300, 1), (100, 200, 1)]),
            region([(0, 300, 1), (1, 399, 1)]),
            region([(3, 200, 7), (5, 400, 9)]),
            region([(5, 5, 1), (0, 400, 1)]),
        ] {
            let expected = positions(&region);
            assert!(
                archive.read_slice(entry, &region).unwrap().values() == expected,
                "{label} {region}"
            );
            // A tile whose rows lie backwards.
            let (mut memory, row) = (vec![0; expected.len()], 4 * region.shape()[1] as usize);
            let tile = TileMut::new(&mut memory)
                .with_strides(expected.len().saturating_sub(row), &[-(row as isize), 4]);
            archive.read_into(entry, &region, tile).unwrap();
            assert!(memory.chunks(row).rev().eq(expected.chunks(row)), "{label} {region}");
        }
        assert_refused(
            archive.read_slice(entry, &Region::new(&[299, 0], &[2, 1]).unwrap()),
            &["outside", "'m.w'"],
        );
        assert_eq!(archive.entry_by_name("w").unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn numpy_files_in_other_orders_are_sliced_as_their_conversions_are() {
    let scratch = Scratch::new();
    for name in ["fortran_order.npy", "big_endian_v2.npy"] {
        convert(&case(name), &scratch.path("out.safetensors")).unwrap();
        let [found, expected] = [case(name), scratch.path("out.safetensors")].map(|path| {
            let archive = AnyArchive::open(Input::new(path)).unwrap();
            let entry = &archive.entries()[0];
            let whole = Region::whole(entry.spec().unwrap().shape()).unwrap();
            archive.read_slice(entry, &whole.slice(&[Span::new(1.., 2).unwrap()]).unwrap()).unwrap()
        });
        assert!(found == expected && !found.values().is_empty(), "{name}");
    }
}

#[test]
fn a_part_of_a_safetensors_file_costs_its_own_bytes() {
    struct Counted(Vec<u8>, Arc<AtomicUsize>);

    impl ReadAt for Counted {
        fn byte_len(&self) -> io::Result<u64> {
            self.0.byte_len()
        }

        fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
            self.1.fetch_add(buffer.len(), Relaxed);
            self.0.read_exact_at(buffer, offset)
        }
    }

    let (scratch, count) = (Scratch::new(), Arc::new(AtomicUsize::new(0)));
    let out = scratch.path("out.safetensors");
    convert(&scratch.twr("in.twr", &[Item::keyed("w", matrix())]), &out).unwrap();
    let source = Counted(fs::read(out).unwrap(), Arc::clone(&count));
    let archive = AnyArchive::open(Input::seekable("counted", source).unwrap()).unwrap();
    assert!(count.swap(0, Relaxed) < 2048);
    for region in [region([(150, 300, 1), (0, 400, 1)]), region([(0, 300, 1), (200, 400, 1)])] {
        archive.read_slice(&archive.entries()[0], &region).unwrap();
        assert_eq!(count.swap(0, Relaxed), 4 * 60_000);
    }
}

#[test]
fn the_tree_is_walked_by_members_and_paths() {
    let scratch = Scratch::new();
    let inner = group("g", Rule::List, [leaf("", 1), leaf("", 2)]);
    let items = [group("m", Rule::Map, [inner.clone(), leaf("x", 3)]), leaf("m.x", 4)];
    let archive = AnyArchive::open(Input::new(scratch.twr("in.twr", &items))).unwrap();
    let top: Vec<_> = archive.top_level().collect();
    assert_eq!(Vec::from_iter(top.iter().map(|entry| archive.read(entry).unwrap())), items);
    assert_eq!(
        Vec::from_iter(archive.members(top[0]).map(|entry| entry.path().name())),
        ["m.g", "m.x"]
    );
    assert_eq!(archive.members(top[1]).count(), 0);
    assert_eq!(archive.read(archive.entry(&["m", "x"].into()).unwrap()).unwrap(), leaf("x", 3));
    assert_eq!(archive.entry_by_name("m.x").unwrap_err().kind(), ErrorKind::Ambiguous);
    let other = AnyArchive::open(Input::new(case("tiny-llm"))).unwrap();
    assert_eq!(other.read(top[0]).unwrap_err().kind(), ErrorKind::Misuse);
}

#[test]
fn a_shard_that_was_replaced_is_not_read_at_the_old_offsets() {
    let scratch = Scratch::new();
    let export = |key| {
        let source = scratch.twr("in.twr", &[leaf(key, 1), leaf("b", 2)]);
        let options = options().with_format("hf".parse().ok()).with_max_shard_bytes(1);
        tensorwire_convert::convert(Input::new(source), scratch.path("model"), &options).unwrap();
    };
    export("a");
    let archive = AnyArchive::open(Input::new(scratch.path("model"))).unwrap();
    export("a longer name than before");
    assert_refused(archive.read(&archive.entries()[0]), &["model-00001", "changed", "'a'"]);
}
