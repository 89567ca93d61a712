//! What hurray-io writes comes back byte for byte after going through our format.

use std::io::Write;
use std::path::PathBuf;
use std::{env, fs};

use hurray_core::{
    CompositionRule, ElementType, LayoutDescriptor, TensorDescriptor, buffer_size_bytes,
};
use hurray_io::file::{FileWriterOptions, KvValue};
use hurray_io::stream::StreamReader;
use tensorwire_codec::{Item, Limits, Value};
use tensorwire_convert::fuzzing::hurray::{self, PIECE_BYTES};

use crate::fixtures::{self, bytes, head, shard, tensor};
use crate::support::*;

#[track_caller]
fn assert_comes_back(name: &str, original: &[u8]) {
    let kind = if original.starts_with(b"HRRYFILE") { Kind::File } else { Kind::Stream };
    let again = to_twr(original).and_then(|twr| from_twr(&twr, kind));
    let again = again.unwrap_or_else(|cause| panic!("{name}: {cause}"));
    let mut expected = original.to_vec();
    // hurray-io leaves out the flag that the spec asks for where a file has metadata.
    if kind == Kind::File && original[original.len() - 16..][..4] != [0; 4] {
        expected[12] |= 1;
    }
    let difference = again.iter().zip(&expected).position(|(a, b)| a != b);
    assert_eq!((difference, again.len()), (None, expected.len()), "{name}");
}

fn assert_both_come_back(name: &str, stored: &[Stored]) {
    assert_comes_back(name, &their_stream(stored));
    assert_comes_back(name, &their_file(stored, &[], vec![], FileWriterOptions::default()));
}

#[test]
fn every_element_type() {
    let types: Vec<_> = (0..0xf0).filter_map(|tag| ElementType::from_tag(tag).ok()).collect();
    assert_eq!(types.len(), 26);
    for (element, count) in types.into_iter().flat_map(|element| (0..9).map(move |n| (element, n)))
    {
        let mut values = vec![0; buffer_size_bytes(element, count) as usize];
        let bits = count as usize * element.bit_width() as usize;
        (0..bits).step_by(3).for_each(|bit| values[bit / 8] |= 1 << (bit % 8));
        let stored = [tensor(element, &[count], LayoutDescriptor::RowMajor, &[values])];
        assert_both_come_back(&format!("{count} of {element}"), &stored);
        let item = item(&stored);
        let spec = item.as_tensor().unwrap().spec();
        assert!(spec.is_plain() && item.attributes().is_empty(), "{item:?}");
        assert!(spec.dtype().name().starts_with(&element.to_string().replace("bool", "bit")));
    }
}

#[test]
fn every_layout_and_scheme() {
    for (name, layout, is_quantized, stored) in fixtures::tensors() {
        let stored = [stored];
        assert_both_come_back(name, &stored);
        let (spec, _) = item(&stored).into_tensor().unwrap().into_parts();
        assert_eq!(
            (spec.layout().name(), spec.quantization().is_some()),
            (layout, is_quantized),
            "{name}"
        );
    }
}

#[test]
fn every_composite_rule() {
    for (name, stored) in fixtures::composites() {
        let stream = their_stream(&stored);
        block_on(StreamReader::new(&stream[..]).next_item()).expect(name);
        assert_both_come_back(name, &stored);
    }
}

#[test]
fn all_together_and_through_a_pipe() {
    let stored = fixtures::everything();
    assert_both_come_back("everything", &stored);
    let stream = their_stream(&stored);
    let piped = copy_to_twr(hurray::open_stream(&stream[..], Limits::default())).unwrap();
    assert!(piped == to_twr(&stream).unwrap());
}

#[test]
fn fields_of_a_newer_version() {
    let (mut descriptor, buffers) = bytes(&[3]);
    descriptor.version_minor = 1;
    let mut encoded = [descriptor.encode().unwrap(), b"more".to_vec()].concat();
    encoded[6] += 4;
    assert_comes_back("tail", &[encoded, buffers.concat()].concat());
}

#[test]
fn names_of_members_and_options_of_files() {
    let stored = [
        head(ElementType::Float32, &[], CompositionRule::Group, 4),
        bytes(&[1]),
        bytes(&[2]),
        bytes(&[3]),
        head(ElementType::Uint8, &[2], CompositionRule::Partition, 2),
        shard(bytes(&[1]), &[2], &[0]),
        shard(bytes(&[1]), &[2], &[1]),
    ];
    let names = ["g", "g.w", "g.b", "b", "g.p", "g.p.0", "right"];
    let options = FileWriterOptions { data_buffer_alignment: 8192, sorted_index: true };
    let file = their_file(&stored, &names, vec![], options);
    assert_comes_back("names", &file);
    let items = items(&file).unwrap();
    let keys: Vec<_> =
        items[0].walk().map(|item| item.key().and_then(|key| key.as_str())).collect();
    assert_eq!(
        keys,
        [Some("g"), Some("w"), Some("g.b"), Some("b"), Some("p"), None, Some("right")]
    );
}

#[test]
fn metadata_keeps_its_types() {
    use KvValue::*;
    let metadata = [
        ("text", String("größe".into())),
        ("int", Int64(-3)),
        ("small", Uint64(3)),
        ("large", Uint64(u64::MAX)),
        ("float", Float64(0.1)),
        ("flag", Bool(true)),
        ("blob", Bytes(vec![0, 255])),
        ("words", Array(vec![String("a\"".into()), String("".into())])),
        ("ints", Array(vec![Int64(i64::MIN), Int64(4)])),
        ("sizes", Array(vec![Uint64(1), Uint64(u64::MAX)])),
        ("floats", Array([-0.0, 1e-320, 0.1 + 0.2, f64::NAN, f64::INFINITY].map(Float64).into())),
        ("flags", Array(vec![Bool(false)])),
        ("blobs", Array(vec![Bytes(vec![]), Bytes(vec![9])])),
        ("hurray.types", Uint64(1)),
        ("hurray.types_", Int64(2)),
    ];
    let metadata = metadata.map(|(key, value)| (key.to_owned(), value)).into();
    let file = their_file(&[], &[], metadata, FileWriterOptions::default());
    assert_comes_back("metadata", &file);
    let source = hurray::open_bytes(&file, Limits::default()).unwrap();
    let get = |key| source.preamble().metadata().get(key).cloned();
    assert_eq!(
        [get("small"), get("float"), get("flag")],
        [3.into(), 0.1.into(), true.into()].map(Some)
    );
    assert_eq!(get("words"), Some(Value::from(r#"["a\"",""]"#)));
}

#[test]
fn attributes_have_their_promised_names() {
    let (.., stored) =
        fixtures::tensors().into_iter().find(|(name, ..)| *name == "annotated").unwrap();
    let item: Item = item(&[stored]);
    let expected: [(_, Value); _] = [
        ("hurray.alignment", "4096,64".into()),
        ("hurray.device", "1".into()),
        ("hurray.sync_mode", "1,1,2".into()),
        ("hurray.memory_class", "2".into()),
        ("hurray.statistics", 0x3f.into()),
        ("hurray.statistics.value_max", 9.0.into()),
        ("hurray.parent_shape", "9,9".into()),
    ];
    for (name, value) in expected {
        assert_eq!(item.attributes().get(name), Some(&value), "{name}");
    }
    assert_eq!(item.origin(), Some(&[4, 5][..]));
}

#[test]
fn a_plain_tensor_passes_in_pieces() {
    let stream = their_stream(&[bytes(&[4, PIECE_BYTES as u64])]);
    let mut rest = &stream[..];
    let mut source = hurray::open_stream(&mut rest, Limits::default());
    source.next_head().unwrap();
    assert_eq!(source.next_piece().unwrap().unwrap().len(), PIECE_BYTES);
    drop(source);
    assert!(rest.len() > 2 * PIECE_BYTES);
}

#[test]
fn sample_files() {
    for name in ["hurray_file.hrry", "hurray_stream.hrry"] {
        assert_comes_back(name, &fs::read(repository("testdata/cases").join(name)).unwrap());
    }
}

#[test]
fn conformance_vectors() {
    // They are another project's files, so not even CI has them.
    let Some(folder) = env::var_os("TENSORWIRE_HURRAY_VECTORS").map(PathBuf::from) else {
        // The harness would swallow an `eprintln!`.
        _ = writeln!(
            std::io::stderr(),
            "skipped: set TENSORWIRE_HURRAY_VECTORS to Hurray's conformance/vectors folder"
        );
        return;
    };
    let manifest = fs::read(folder.join("manifest.json")).expect("the vectors have a manifest");
    let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
    let read = |entry: &serde_json::Value| {
        let name = entry["file"].as_str().unwrap().to_owned();
        (fs::read(folder.join(&name)).unwrap(), name)
    };
    let listed = |kind: &str| manifest[kind].as_array().filter(|all| !all.is_empty()).unwrap();
    for (file, name) in listed("files").iter().map(read) {
        assert_comes_back(&name, &file);
    }
    // The vectors are descriptors alone, so each gets data or members that fit it.
    for (encoded, name) in listed("descriptors").iter().map(read) {
        let descriptor = TensorDescriptor::decode(&encoded).unwrap();
        let half = |at| {
            let stored =
                tensor(ElementType::Float32, &[4, 8], LayoutDescriptor::RowMajor, &[ramp(128)]);
            shard(stored, &[8, 8], &[at, 0])
        };
        let rest = match descriptor.layout {
            LayoutDescriptor::Composite(_) => their_stream(&[half(0), half(4)]),
            LayoutDescriptor::Csr(_) => [ramp(8), longs([2, 0, 0, 1, 1, 2])].concat(),
            _ => ramp(descriptor.buffers.iter().map(|handle| handle.byte_size() as usize).sum()),
        };
        assert_comes_back(&name, &[encoded, rest].concat());
    }
}
