//! Input that is cut, damaged or too large gets an error that names the cause.

use hurray_core::LayoutDescriptor::RowMajor;
use hurray_core::layout::{InnerStrides, OuterStrides, TiledLayout};
use hurray_core::{
    BufferHandle, CombineOp, CompositionRule, DeviceTag, ElementType, MemberRole, SyncMode,
};
use hurray_io::file::{FileWriterOptions, KvValue};
use tensorwire_codec::{ErrorKind, Limits};
use tensorwire_convert::Result;
use tensorwire_convert::fuzzing::{self, hurray};

use crate::fixtures::*;
use crate::support::*;

/// Reads, densifies and writes back all of `bytes`.
fn exercise(bytes: &[u8]) -> Result<()> {
    fuzzing::hurray(bytes)?;
    let kind = if bytes.starts_with(b"HRRYFILE") { Kind::File } else { Kind::Stream };
    from_twr(&to_twr(bytes)?, kind).expect("what was read can be written");
    Ok(())
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let refusal = result.expect_err(cause);
    assert!(refusal.kind() == kind && refusal.to_string().contains(cause), "{cause}: {refusal:?}");
}

fn small_file() -> Vec<u8> {
    let metadata = vec![("k".to_owned(), KvValue::Array(vec![KvValue::String("v".into())]))];
    their_file(&[bytes(&[3]), bytes(&[5])], &[], metadata, FileWriterOptions::default())
}

#[test]
fn every_cut() {
    let stream = their_stream(&partition());
    for len in 1..stream.len() {
        let piped = copy_to_twr(hurray::open_stream(&stream[..len], Limits::default()));
        for refusal in [to_twr(&stream[..len]).unwrap_err(), piped.unwrap_err()] {
            assert!(
                matches!(refusal.kind(), ErrorKind::Truncated | ErrorKind::TornComposite),
                "{refusal}"
            );
        }
    }
    let file = small_file();
    for len in 8..file.len() {
        // A cut just after a descriptor's signature leaves what looks like a trailer.
        let refusal = to_twr(&file[..len]).unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Truncated || file[..len].ends_with(b"HRRY"),
            "{refusal}"
        );
    }
}

#[test]
fn a_changed_byte_never_panics() {
    let tensors = tensors().into_iter().map(|(.., stored)| vec![stored]);
    let streams = tensors.chain(composites().into_iter().map(|(_, stored)| stored));
    let mut refused = 0;
    for mut bytes in streams.map(|stored| their_stream(&stored)).chain([small_file()]) {
        for at in (0..bytes.len()).filter(|at| !(200..=8192).contains(at)) {
            for mask in [0x01, 0x40, 0xff] {
                bytes[at] ^= mask;
                refused += usize::from(exercise(&bytes).is_err());
                bytes[at] ^= mask;
            }
        }
    }
    assert!(refused > 5000, "{refused}");
}

#[test]
fn the_index_is_checked() {
    let file = small_file();
    let trailer = file.len() - 40;
    let index = u64::from_le_bytes(file[trailer..][..8].try_into().unwrap()) as usize;
    for at in index..trailer {
        let mut damaged = file.clone();
        damaged[at] ^= 1;
        assert_refused(to_twr(&damaged), ErrorKind::Damaged, "checksum");
    }
    // An entry is a length, the name `t0`, and then its offsets and lengths.
    let cases: [(_, &[u8], _, _); _] = [
        (index, &[0xff; 8], ErrorKind::Invalid, "ends inside an entry"),
        (index, &[1], ErrorKind::Invalid, "more entries than it counts"),
        (index + 11, b"1", ErrorKind::Invalid, "duplicate name"),
        (index + 20, &[9], ErrorKind::Damaged, "the index says 9"),
        (index + 32, &[0xff; 8], ErrorKind::Invalid, "out of bounds"),
        (index + 32, &[2], ErrorKind::Damaged, "the index says 2"),
        (trailer + 8, &[0xff; 8], ErrorKind::Invalid, "the index is out of bounds"),
        (trailer + 24, &[0xff; 4], ErrorKind::Invalid, "the metadata is out of bounds"),
        (16, &[0; 4], ErrorKind::Invalid, "align"),
        (8, &[2], ErrorKind::Unsupported, "version 2"),
    ];
    for (at, bytes, kind, cause) in cases {
        let mut damaged = file.clone();
        damaged[at..at + bytes.len()].copy_from_slice(bytes);
        let crc = crc32c::crc32c(&damaged[index..trailer]);
        damaged[trailer + 28..][..4].copy_from_slice(&crc.to_le_bytes());
        assert_refused(to_twr(&damaged), kind, cause);
    }
}

#[test]
fn declared_sizes_cost_nothing() {
    let declare = |len: u64| {
        let (mut descriptor, _) =
            quantized(tensor(ElementType::Uint8, &[len], RowMajor, &[vec![]]), per_tensor(1.0, 0));
        descriptor.buffers[0] =
            BufferHandle::new(len, 64, DeviceTag::Cpu, SyncMode::ProducerSynced).unwrap();
        descriptor.encode().unwrap()
    };
    let piped = |bytes: &[u8]| copy_to_twr(hurray::open_stream(bytes, Limits::default()));
    assert_refused(piped(&declare(1 << 62)), ErrorKind::OverLimit, "max_item_bytes");
    assert_refused(piped(&declare(60 << 30)), ErrorKind::Truncated, "truncated");
    assert_refused(to_twr(&declare(u64::MAX - 1)), ErrorKind::Truncated, "truncated");
    assert_refused(
        piped(b"HRRY\x01\x00\xff\xff\xff\xff"),
        ErrorKind::OverLimit,
        "max_descriptor_bytes",
    );

    let group = |members| head(ElementType::Uint8, &[], CompositionRule::Group, members);
    assert_refused(
        piped(&their_stream(&[group(u32::MAX - 1)])),
        ErrorKind::TornComposite,
        "0 of its",
    );
    assert_refused(piped(&their_stream(&vec![group(1); 65])), ErrorKind::OverLimit, "nest");

    let (outer, inner) = (OuterStrides::new(vec![0; 2]), InnerStrides::new(vec![0; 2]));
    let broadcast =
        tiled(TiledLayout::new(vec![1, 1], 3, 3, Some(outer), Some(inner), None).unwrap());
    let vast = item(&[tensor(ElementType::Uint8, &[1 << 30, 1 << 30], broadcast, &[ramp(1)])]);
    assert_refused(dense(&vast, &Limits::default()), ErrorKind::OverLimit, "max_item_bytes");
}

#[test]
fn broken_rules_are_named() {
    let halves = |second| {
        let member = |at| shard(bytes(&[2]), &[4], &[at]);
        vec![
            head(ElementType::Uint8, &[4], CompositionRule::Partition, 2),
            member(0),
            member(second),
        ]
    };
    let mut no_base = overlay(CombineOp::Add);
    no_base[1] = role(no_base[1].clone(), MemberRole::Correction);
    let cases = [
        (vec![tensor(ElementType::Float32, &[4], RowMajor, &[ramp(15)])], "needs 16 bytes"),
        (vec![tensor(ElementType::Uint8, &[2], strided(&[-1]), &[ramp(2)])], "out of bounds"),
        (vec![coo([0, 1, 1, 0, 1, 3], true)], "out of bounds"),
        (vec![csr([1, 0, u64::MAX], [0, 1, 3])], "out of bounds"),
        (vec![csr([1, 0, 2], [0, 3, 2])], "out of order"),
        (vec![paged(9, &[0, 4, 0], &[0, 2, 3])], "out of bounds"),
        (vec![affine(&[2, 3], RowMajor, 6, 2, per_channel(1, 1, 2))], "scales has 8 bytes"),
        (vec![affine(&[2, 3], RowMajor, 6, 3, per_channel(1, 1, 7))], "zero points is missing"),
        (halves(1), "in a partition"),
        (no_base, "base comes first"),
    ];
    for (stored, cause) in cases {
        assert_refused(exercise(&their_stream(&stored)), ErrorKind::Invalid, cause);
    }
    let trailing = [their_stream(&[bytes(&[1])]), b"not a descriptor".to_vec()].concat();
    assert_refused(to_twr(&trailing), ErrorKind::Damaged, "signature");
}

#[test]
fn addresses_are_checked_before_use() {
    let mut crooked = csf(&[2, 3, 4], &[0, 1, 2]);
    crooked.1[3] = longs([0, 3, 2]);
    let cases = [
        (
            tensor(ElementType::Uint8, &[4, 4], morton(&[2, 2]), &[ramp(15)]),
            "[3, 3] is out of bounds",
        ),
        (tensor(ElementType::Uint8, &[4, 4], morton(&[u32::MAX, 2]), &[ramp(16)]), "Morton"),
        (tensor(ElementType::Uint8, &[4, 4], hilbert(2, 2), &[ramp(9)]), "out of bounds"),
        (
            tensor(ElementType::Uint8, &[3, 3], tiled(tiles(&[2, 2], 1, 1)), &[ramp(9)]),
            "out of bounds",
        ),
        (csf(&[2, 3, 3], &[0, 1, 2]), "out of bounds"),
        (crooked, "do not rise"),
    ];
    for (stored, cause) in cases {
        assert_refused(dense(&item(&[stored]), &Limits::default()), ErrorKind::Invalid, cause);
    }
}
