//! Each rule of the model's constructors, with a case on either side of it.

use DType::*;
use ErrorKind::*;

use crate::*;

const INT64: IndexType = IndexType::Int64;

fn csr(entries: u64) -> Layout {
    Layout::Csr { index_type: INT64, entries }
}

fn paged(page_len: u64, sequences: u64, table_len: u64) -> Layout {
    Layout::Paged { index_type: INT64, page_len, pages: 2, sequences, table_len }
}

fn zeros(dtype: DType, shape: &[u64]) -> Tensor {
    Tensor::zeroed(dtype, shape).unwrap()
}

/// Expects success where `cause` is empty, and an invalid input with that cause otherwise.
#[track_caller]
fn expect<T: Debug>(result: Result<T>, cause: &str) {
    match cause {
        "" => drop(result.unwrap()),
        _ => assert_refused(result, Invalid, cause),
    }
}

#[test]
fn types() {
    for dtype in DType::ALL {
        assert_eq!(dtype.name().parse::<DType>().unwrap(), *dtype);
    }
    assert_refused("float128".parse::<DType>(), Unsupported, "float128");
    for (name, bits, cause) in [
        ("posit", 7, ""),
        ("posit", 24, ""),
        ("posit", 0, "0 bits"),
        ("posit", 12, "12 bits"),
        ("", 8, "cannot name"),
        ("int8", 8, "cannot name"),
    ] {
        expect(DType::extension(name, bits), cause);
    }
}

#[test]
fn shapes() {
    for (dtype, shape, cause) in [
        (Int8, &[1; MAX_RANK][..], ""),
        (Int8, &[1; MAX_RANK + 1], "rank of 65"),
        (Int8, &[(1 << 63) - 1], ""),
        (Bit, &[1 << 63], "overflows"),
        (Int16, &[1 << 62], "overflows"),
        (Int8, &[1 << 32, 0, 1 << 32], "overflows"),
    ] {
        expect(TensorSpec::new(dtype, shape), cause);
    }
}

#[test]
fn layouts() {
    let strided = |strides: &[i64], offset, stored| Layout::Strided {
        strides: strides.into(),
        offset,
        stored,
    };
    let extension = |name: &str, buffer_lens| Layout::Extension {
        name: name.into(),
        parameters: vec![],
        buffer_lens,
    };
    for (shape, layout, cause) in [
        (&[2, 3][..], strided(&[-3, 1], 3, 6), ""),
        (&[2, 3], strided(&[-3, 1], 2, 6), "values -1 to 4"),
        (&[2, 3], strided(&[-3, 1], 3, 5), "values 0 to 5 of 5"),
        (&[2, 3], strided(&[i64::MAX, i64::MAX], 0, 6), "out of bounds"),
        (&[2, 3], strided(&[1], 0, 6), "1 strides"),
        (&[0, 3], strided(&[9, 9], 9, 0), ""),
        (&[], strided(&[], 0, 0), "out of bounds"),
        (&[2], coo(1, 0), ""),
        (&[2], coo(1, 2), "2 sparse axes"),
        (&[2], coo(u64::MAX, 1), "overflows"),
        (&[2], csr(0), "rank 2, not 1"),
        (&[1 << 62, 1], csr(0), "overflows"),
        (&[0], paged(1, 0, 0), ""),
        (&[], paged(1, 1, 1), "token axis"),
        (&[1], paged(0, 1, 1), "hold tokens"),
        (&[1], paged(1, 0, 0), "without sequences"),
        (&[0], paged(1, 0, 1), "without sequences"),
        (&[], extension("x", vec![0; 255]), ""),
        (&[], extension("x", vec![0; 256]), "255 buffers"),
        (&[], extension("", vec![]), "needs a name"),
        (&[], extension("x", vec![1 << 62; 2]), "overflows"),
    ] {
        expect(spec(Int8, shape).with_layout(layout), cause);
    }
}

#[test]
fn quantizations() {
    let (tensor, affine) = (Granularity::Tensor, Quantization::affine);
    for (dtype, quantization, cause) in [
        (Int4, affine(tensor, Float8E4M3Fn, Some(Float16)), ""),
        (Float32, affine(tensor, Float32, None), "float32 elements"),
        (Bool, affine(tensor, Float32, None), "bool elements"),
        (Int8, affine(tensor, Int8, None), "int8 scales"),
        (Int8, affine(tensor, Float32, Some(Bool)), "bool zero points"),
        (Int8, affine(Granularity::Channel { axis: 2 }, Float32, None), "axis 2"),
        (UInt4, Quantization::nf4(tensor, Float16), ""),
        (Int4, Quantization::nf4(tensor, Float16), "int4 elements"),
        (Int8, Quantization::mx(1, 32), ""),
        (UInt8, Quantization::mx(1, 32), "uint8 elements"),
        (Int8, Quantization::mx(1, 0), "block is empty"),
        (Int8, Quantization::mx(2, 32), "axis 2"),
    ] {
        expect(spec(dtype, &[2, 5]).with_quantization(quantization), cause);
    }
    let blocks = affine(Granularity::Block { axis: 1, len: 2 }, Float16, Some(UInt4));
    let spec = spec(Int4, &[3, 5]).with_quantization(blocks).unwrap().with_layout(csr(7)).unwrap();
    assert_eq!(spec.buffer_lens(), [32, 56, 18, 5, 4]);
}

#[test]
fn indices() {
    let csc = Layout::Csc { index_type: INT64, entries: 1 };
    let cases: [(_, &[&[i64]], _); _] = [
        (coo(2, 2), &[&[2, 0, 1, 1]], ""),
        (coo(2, 2), &[&[3, 0, 1, 1]], "coordinate 3 at entry 0"),
        (coo(2, 2), &[&[2, 0, 1, 2]], "coordinate 2 at entry 1"),
        (coo(1, 1), &[&[-1]], "coordinate -1"),
        (csr(2), &[&[0, 2, 2, 2], &[1, 1]], ""),
        (csr(2), &[&[1, 2, 2, 2], &[1, 1]], "pointer 1 at entry 0"),
        (csr(2), &[&[0, 2, 1, 2], &[1, 1]], "pointer 1 at entry 2"),
        (csr(2), &[&[0, 1, 1, 1], &[1, 1]], "pointer 1 at entry 3"),
        (csr(2), &[&[0, 3, 3, 3], &[1, 1]], "pointer 3 at entry 1"),
        (csr(2), &[&[0, 2, 2, 2], &[1, 2]], "column 2 at entry 1"),
        (csc.clone(), &[&[0, 0, 1], &[2]], ""),
        (csc.clone(), &[&[0, 0, 0], &[2]], "pointer 0 at entry 2"),
        (csc, &[&[0, 0, 1], &[3]], "row 3"),
        (paged(2, 2, 2), &[&[1, 2], &[1, 1]], ""),
        (paged(2, 2, 2), &[&[1, 2], &[1, 2]], "page 2 at entry 1"),
        (paged(2, 2, 2), &[&[1, 1], &[1, 1]], "hold 2 tokens"),
        (paged(2, 2, 2), &[&[2, 2], &[1, 1]], "length 2 at entry 1"),
        (paged(2, 2, 2), &[&[-1, 4], &[1, 1]], "length -1"),
        (paged(2, 2, 1), &[&[1, 2], &[1]], "in 2 pages"),
    ];
    for (layout, indices, cause) in cases {
        let spec = spec(Int8, &[3, 2]).with_layout(layout).unwrap();
        let values = Buffer::zeroed(*spec.buffer_lens().last().unwrap()).unwrap();
        let indices = indices.iter().map(|list| Buffer::copy_from(&int64s(list)).unwrap());
        expect(Tensor::new(spec, indices.chain([values])), cause);
    }
}

#[test]
fn buffers() {
    expect(Tensor::copy_from(Int4, [3], &[0xff, 0x0f]), "");
    expect(Tensor::copy_from(Int4, [3], &[0xff, 0x1f]), "bits after the last");
    expect(Tensor::copy_from(Int4, [3], &[0]), "[2] bytes, not [1]");
    expect(build(spec(Int8, &[0]), &[]), "[0] bytes, not []");
    let packed_zero_point = Quantization::affine(Granularity::Tensor, Float16, Some(UInt4));
    let spec = spec(Int8, &[1]).with_quantization(packed_zero_point).unwrap();
    expect(build(spec.clone(), &[&[0xff; 2], &[0x0f], &[0xff]]), "");
    expect(build(spec, &[&[0xff; 2], &[0x1f], &[0xff]]), "bits after the last");
}

#[test]
fn groups_and_attributes() {
    let (bare, named) = (Item::new(Value::Null), Item::keyed("0", Value::Null));
    for (rule, members, cause) in [
        (Rule::List, [bare.clone(), bare.clone()], ""),
        (Rule::List, [bare.clone(), named.clone()], "member 1 of a list or tuple has the key"),
        (Rule::Tuple, [named.clone(), bare.clone()], "member 0 of a list or tuple has the key"),
        (Rule::Map, [named.clone(), Item::keyed(0, Value::Null)], ""),
        (Rule::Map, [named.clone(), bare.clone()], "member 1 of a map has no key"),
        (Rule::Map, [named.clone(), named], "duplicate key \"0\""),
    ] {
        expect(Composite::new(rule, members), cause);
    }
    let deepest =
        (0..MAX_DEPTH).fold(bare, |item, _| Item::new(Composite::new(Rule::List, [item]).unwrap()));
    assert_refused(Composite::new(Rule::List, [deepest]), OverLimit, "64 levels");
    expect(Attributes::from_entries(vec![("a".into(), Value::Null); 2]), "duplicate attribute");
}

#[test]
fn partitions_and_overlays() {
    let partition = |dtype, len| Rule::Partition(spec(dtype, &[len]));
    let overlay = || Rule::Overlay(spec(Int8, &[2]), Combine::Add);
    let (one, two) = (|| zeros(Int8, &[1]), || zeros(Int8, &[2]));
    let mx = spec(Int8, &[2]).with_quantization(Quantization::mx(0, 2)).unwrap();
    let quantized = || at(&[0], build(mx.clone(), &[&[0], &[0, 0]]).unwrap());
    let nested = || at(&[0], Composite::new(overlay(), [at(&[0], two())]).unwrap());
    for (rule, members, cause) in [
        (partition(Int8, 0), vec![], ""),
        (partition(Int8, 2), vec![], "gap"),
        (partition(Int8, 2), vec![nested()], ""),
        (partition(UInt8, 2), vec![nested()], "does not match"),
        (partition(UInt8, 2), vec![at(&[0], two())], "does not match"),
        (partition(BFloat16, 2), vec![quantized()], ""),
        (partition(Int8, 2), vec![quantized()], "does not match"),
        (partition(Int8, 2), vec![Item::new(two())], "with an origin"),
        (partition(Int8, 2), vec![at(&[0], Value::Null)], "not a tensor"),
        (
            partition(Int8, 2),
            vec![at(&[0], Composite::new(Rule::List, []).unwrap())],
            "not a tensor",
        ),
        (partition(Int8, 2), vec![at(&[0], one()), at(&[1], two())], "member 1 is out of bounds"),
        (partition(Int8, 2), vec![at(&[u64::MAX], two())], "out of bounds"),
        (partition(Int8, 2), vec![at(&[], two())], "out of bounds"),
        (partition(Int8, 2), vec![at(&[0], zeros(Int8, &[2, 1]))], "out of bounds"),
        (Rule::Partition(mx.clone()), vec![quantized()], "and no more"),
        (overlay(), vec![at(&[0], two()), at(&[1], one()), at(&[1], one())], ""),
        (overlay(), vec![], "no base"),
        (overlay(), vec![at(&[1], one()), at(&[0], two())], "base comes first"),
        (overlay(), vec![at(&[0], two()), at(&[2], one())], "member 1 is out of bounds"),
    ] {
        expect(Composite::new(rule, members), cause);
    }
}
