//! Items that were never Hurray's are written so that its readers take them, or refused by name.

use std::io::{Cursor, Write};
use std::process::Command;
use std::{env, fs};

use hurray_io::file::FileReader;
use hurray_io::stream::StreamReader;
use tensorwire_codec::*;

use crate::support::{self, Kind, block_on, floats, from_twr, ints, items, ramp, twr_of};

const INDEX_TYPE: IndexType = IndexType::Int32;

fn tensor(
    dtype: DType,
    shape: &[u64],
    layout: Layout,
    quantization: Option<Quantization>,
    buffers: &[Vec<u8>],
) -> Tensor {
    let spec = TensorSpec::new(dtype, shape).unwrap().with_layout(layout).unwrap();
    let buffers = buffers.iter().map(|bytes| Buffer::copy_from(bytes).unwrap());
    Tensor::new(spec.with_quantization(quantization).unwrap(), buffers).unwrap()
}

fn plain(dtype: DType, shape: &[u64], values: &[u8]) -> Tensor {
    Tensor::copy_from(dtype, shape, values).unwrap()
}

fn csr(columns: [i32; 3]) -> Tensor {
    let layout = Layout::Csr { index_type: INDEX_TYPE, entries: 3 };
    tensor(
        DType::Float32,
        &[2, 3],
        layout,
        None,
        &[ints([0, 2, 3]), ints(columns), floats([1.0, 2.0, 3.0])],
    )
}

fn paged(lens: [i32; 2]) -> Tensor {
    let layout =
        Layout::Paged { index_type: INDEX_TYPE, page_len: 4, pages: 2, sequences: 2, table_len: 2 };
    let shape = [(lens[0] + lens[1]) as u64, 1, 1];
    tensor(DType::UInt8, &shape, layout, None, &[ints(lens), ints([1, 0]), ramp(8)])
}

fn pieces(rule: fn(TensorSpec) -> Rule, members: [(u64, Body); 2]) -> Composite {
    let members = members.map(|(at, body)| Item::new(body).with_origin([at]));
    Composite::new(rule(TensorSpec::new(DType::UInt8, [4]).unwrap()), members).unwrap()
}

fn run(values: &[u8]) -> Body {
    plain(DType::UInt8, &[values.len() as u64], values).into()
}

fn partition() -> Composite {
    pieces(Rule::Partition, [(1, run(&[2, 3, 4])), (0, run(&[1]))])
}

fn write(items: impl IntoIterator<Item = Item>, kind: Kind) -> tensorwire_convert::Result<Vec<u8>> {
    from_twr(&twr_of(Preamble::default(), items.into_iter().map(Flat::Item)), kind)
}

/// The numbers that an item stands for.
fn numbers(item: &Item) -> Vec<f64> {
    let limits = Limits::default();
    let mut dense = support::dense(item, &limits).unwrap();
    if dense.spec().quantization().is_some() {
        dense = dense.dequantize(&limits).unwrap();
    }
    let mut numbers = vec![0.0; dense.spec().element_count() as usize];
    dense.dtype().read_f64(dense.values(), &mut numbers).unwrap();
    numbers
}

#[test]
fn tensors_keep_their_values() {
    let bools = [1, 0, 0, 1, 1, 1, 0, 1, 0, 1, 1];
    let strided = |strides: &[i64], offset, stored| Layout::Strided {
        strides: strides.into(),
        offset,
        stored,
    };
    let hybrid = Layout::Coo { index_type: INDEX_TYPE, entries: 2, sparse_rank: 1 };
    let affine =
        |granularity, scales, zeros| Some(Quantization::affine(granularity, scales, zeros));
    let short_blocks = affine(Granularity::Block { axis: 0, len: 2 }, DType::Float32, None);
    let channels = affine(Granularity::Channel { axis: 0 }, DType::BFloat16, Some(DType::Int8));
    let scales = || floats([1.0, 2.0, 3.0, 4.0]);
    let cases: [Body; _] = [
        plain(DType::Bool, &[11], &bools).into(),
        tensor(DType::Bool, &[3], strided(&[-3], 9, 11), None, &[bools.into()]).into(),
        tensor(DType::UInt4, &[2], strided(&[2], 1, 4), None, &[vec![0x21, 0x43]]).into(),
        tensor(DType::UInt8, &[], strided(&[], 2, 3), None, &[ramp(3)]).into(),
        plain(DType::Float6E2M3Fn, &[1], &[0x09]).into(),
        tensor(DType::UInt8, &[3, 2, 2], hybrid, None, &[ints([2, 0]), ramp(8)]).into(),
        csr([2, 0, 1]).into(),
        paged([4, 4]).into(),
        tensor(DType::Int8, &[3, 2], Layout::RowMajor, short_blocks.clone(), &[scales(), ramp(6)])
            .into(),
        tensor(DType::Int8, &[3, 2], Layout::ColumnMajor, short_blocks, &[scales(), ramp(6)])
            .into(),
        tensor(
            DType::Int8,
            &[2],
            Layout::RowMajor,
            channels,
            &[vec![0, 0x40, 0, 0x3f], vec![0xfe, 5], ramp(2)],
        )
        .into(),
        tensor(
            DType::Int8,
            &[2],
            Layout::RowMajor,
            affine(Granularity::Tensor, DType::Float16, None),
            &[vec![0, 0x40], ramp(2)],
        )
        .into(),
        partition().into(),
        pieces(
            |whole| Rule::Overlay(whole, Combine::Add),
            [(0, run(&[1, 1, 1, 1])), (2, run(&[5]))],
        )
        .into(),
    ];
    for ours in cases.map(Item::new) {
        for kind in [Kind::File, Kind::Stream] {
            let bytes = write([ours.clone()], kind).unwrap();
            if kind == Kind::Stream {
                block_on(StreamReader::new(&bytes[..]).next_item()).unwrap();
            }
            let again = items(&bytes).unwrap().remove(0);
            assert_eq!(numbers(&again), numbers(&ours), "{ours:?}");
            // Only a tensor that keeps Hurray's rules is read into a native layout.
            assert!(
                again.as_tensor().is_none_or(|tensor| tensor.spec().layout().name() != "hurray")
            );
        }
    }
}

#[test]
fn groups_of_unknown_length_get_their_count() {
    let leaf = |key: Option<&str>| Item::new(run(&[1, 2, 3])).with_key(key.map(Key::from));
    let list = Composite::new(Rule::List, [leaf(None), leaf(None)]).unwrap();
    let map = Composite::new(Rule::Map, [Item::keyed("layers", list), leaf(Some("bias"))]).unwrap();
    let open = |key: &str, rule| Flat::Head(Head::keyed(key, Outline::Composite(rule, None)));
    let flats = [
        leaf(Some("first")).into(),
        open("model", Rule::Map),
        open("layers", Rule::List),
        leaf(None).into(),
        leaf(None).into(),
        Flat::Close,
        leaf(Some("bias")).into(),
        Flat::Close,
        leaf(Some("last")).into(),
    ];
    let twr = twr_of(Preamble::default(), flats);
    for kind in [Kind::File, Kind::Stream] {
        let counted = [leaf(Some("first")), Item::keyed("model", map.clone()), leaf(Some("last"))];
        assert!(from_twr(&twr, kind).unwrap() == write(counted, kind).unwrap());
    }
    let mut file =
        block_on(FileReader::open(Cursor::new(from_twr(&twr, Kind::File).unwrap()))).unwrap();
    let names = "first model model.layers model.layers.0 model.layers.1 model.bias last";
    assert!(file.tensor_names().eq(names.split(' ')));
    assert_eq!(block_on(file.read_composite("model")).unwrap().members.len(), 2);
}

#[test]
fn the_rest_is_refused() {
    let keyed = |body: Body| vec![Item::keyed("x", body)];
    let foreign =
        Layout::Extension { name: "other".into(), parameters: vec![], buffer_lens: vec![] };
    let fixed_point = tensor(
        DType::Int8,
        &[32],
        Layout::RowMajor,
        Some(Quantization::mx(0, 32)),
        &[vec![127], ramp(32)],
    );
    let long = Granularity::Block { axis: 0, len: 1 << 60 };
    let long = Some(Quantization::affine(long, DType::Float32, None));
    let long_block = tensor(DType::Int8, &[2], Layout::RowMajor, long, &[floats([1.0]), ramp(2)]);
    let nested = pieces(
        |whole| Rule::Overlay(whole, Combine::Add),
        [(0, partition().into()), (0, run(&[1]))],
    );
    let cases = [
        (keyed(Value::from(1).into()), "a value"),
        (keyed(plain(DType::Float8E5M2Fnuz, &[1], &[0]).into()), "float8_e5m2fnuz"),
        (keyed(plain(DType::extension("posit8", 8).unwrap(), &[1], &[0]).into()), "posit8"),
        (keyed(tensor(DType::UInt8, &[1], foreign, None, &[]).into()), "other"),
        (keyed(csr([1, 1, 0]).into()), "repeated coordinates"),
        (keyed(paged([2, 3]).into()), "sequences"),
        (keyed(fixed_point.into()), "fixed-point"),
        (keyed(long_block.into()), "a block's length"),
        (keyed(nested.into()), "member of an overlay"),
        (vec![Item::new(run(&[1])).with_origin([3])], "origin"),
        (vec![Item::keyed("", run(&[1]))], "empty name"),
        ([keyed(run(&[1])), keyed(run(&[2]))].concat(), "two items"),
    ];
    for (items, cause) in cases {
        let refusal = write(items, Kind::File).unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Unsupported && refusal.to_string().contains(cause),
            "{cause}: {refusal}"
        );
    }
    let null = twr_of(Preamble::default().with_entry("nothing", Value::Null), []);
    assert!(from_twr(&null, Kind::File).unwrap_err().to_string().contains("\"nothing\""));
}

const PYHURRAY_CHECK: &str = r#"
import sys, hurray, numpy
file, stream = sys.argv[1:]
assert hurray.load_kv(file) == {"step": 7, "note": "größe"}
named = hurray.load(file)
assert sorted(named) == ["mask", "pieces", "sparse", "weight"]
in_order = [named[name] for name in ("weight", "mask", "sparse", "pieces")]
for weight, mask, sparse, pieces in (in_order, hurray.StreamReader(stream)):
    assert numpy.asarray(weight).tolist() == [[1, 2], [3, 4]]
    assert (mask.dtype, mask.shape) == (hurray.bool, (3,))
    assert numpy.asarray(mask.buffer(0)).tolist() == [0b101]
    assert sparse.to_scipy().toarray().tolist() == [[2, 0, 1], [0, 3, 0]]
    assert [numpy.asarray(member).tolist() for member in pieces.members] == [[2, 3, 4], [1]]
"#;

#[test]
fn pyhurray_reads_what_we_write() {
    let python = |script: &str| {
        let mut command = Command::new("python3");
        command.args(["-c", script]);
        command
    };
    if !python("import hurray, numpy, scipy").output().is_ok_and(|found| found.status.success()) {
        assert!(env::var("CI").as_deref() != Ok("true"), "pyhurray, NumPy or SciPy is missing");
        // The harness would swallow an `eprintln!`.
        _ = writeln!(std::io::stderr(), "skipped: python3 lacks pyhurray, NumPy or SciPy");
        return;
    }
    let items = [
        Item::keyed("weight", plain(DType::Float32, &[2, 2], &floats([1.0, 2.0, 3.0, 4.0]))),
        Item::keyed("mask", plain(DType::Bool, &[3], &[1, 0, 1])),
        Item::keyed("sparse", csr([2, 0, 1])),
        Item::keyed("pieces", partition()),
    ];
    let twr = twr_of(
        Preamble::default().with_entry("step", 7).with_entry("note", "größe"),
        items.map(Flat::Item),
    );
    let folder = tempfile::tempdir().unwrap();
    let paths = [("file", Kind::File), ("stream", Kind::Stream)].map(|(name, kind)| {
        fs::write(folder.path().join(name), from_twr(&twr, kind).unwrap()).unwrap();
        folder.path().join(name)
    });
    let outcome = python(PYHURRAY_CHECK).args(paths).output().unwrap();
    assert!(outcome.status.success(), "{}", String::from_utf8_lossy(&outcome.stderr));
}
