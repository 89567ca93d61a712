//! What `diff` says.

use std::path::Path;

use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, diff};

use crate::support::*;

fn floats(key: &str, values: [f32; 4]) -> Item {
    let bytes = values.map(f32::to_le_bytes);
    Item::keyed(key, Tensor::copy_from(DType::Float32, [2, 2], bytes.as_flattened()).unwrap())
}

#[test]
fn each_kind_of_difference_is_named_and_measured() {
    let scratch = Scratch::new();
    let of = |key: &str, dtype, len, bytes: &[u8]| {
        Item::keyed(key, Tensor::copy_from(dtype, [len], bytes).unwrap())
    };
    let a = [
        floats("w", [f32::NAN, 1.0, 2.0, 3.0]),
        of("id", DType::Int64, 1, &(1i64 << 60).to_le_bytes()),
        of("packed", DType::Int4, 3, &[0x21, 0x3]),
        leaf("type", 1),
        leaf("shape", 1),
        Item::keyed("q", quantized(0.5)),
        Item::keyed("step", Value::from(1)),
        leaf("gone", 1),
        floats("same", [f32::NAN; 4]),
    ];
    let b = [
        floats("same", [f32::NAN; 4]),
        leaf("new", 1),
        Item::keyed("step", Value::from(2)),
        Item::keyed("q", quantized(0.25)),
        of("shape", DType::UInt8, 2, &[1, 1]),
        of("type", DType::Int8, 1, &[1]),
        of("packed", DType::Int4, 3, &[0x21, 0xf]),
        of("id", DType::Int64, 1, &((1i64 << 60) + 1).to_le_bytes()),
        floats("w", [f32::NAN, 1.0, 2.5, f32::NAN]),
    ];
    let a = scratch.twr_with("a.twr", Preamble::default().with_entry("by", "me"), &a);
    let b = scratch.twr("b.twr", &b);
    let expected = "\
w: 2 of 4 elements differ, by at most 0.5, 1 with a NaN, first at [1, 0]
id: 1 of 1 elements differ, by at most 1.0, first at [0]
packed: 1 of 3 elements differ, by at most 4.0, first at [2]
type: dtype differs: uint8 [1] in A, int8 [1] in B
shape: shape differs: uint8 [1] in A, uint8 [2] in B
q: 1 of 1 scales differ, by at most 0.25, first at [0]
step: value differs: 1 in A, 2 in B
gone: only in A
new: only in B
note: metadata by: \"me\" in A, absent in B
different: 9 of 10 items
";
    assert_eq!(diff(Input::new(&a), Input::new(&b)).unwrap().to_string(), expected);
    assert_eq!(diff(piped(&a), piped(&b)).unwrap().to_string(), expected);
}

#[test]
fn one_changed_byte_is_found_whatever_the_format_order_and_nesting() {
    let scratch = Scratch::new();
    let mut values = vec![1; 700_000];
    let large = |values: &[u8]| Item::keyed("large", bytes(&[7, 100_000], values));
    let a = scratch.twr("a.twr", &[leaf("g.x", 1), large(&values), leaf("g.y", 2)]);
    values[600_001] = 4;
    let b = scratch
        .twr("b.twr", &[group("g", Rule::Map, [leaf("y", 2), leaf("x", 1)]), large(&values)]);
    let check = |b: &Path| {
        for b in [Input::new(b), piped(b)] {
            let found = diff(Input::new(&a), b).unwrap();
            let how = "1 of 700000 elements differ, by at most 3.0, first at [6, 1]";
            assert_eq!((found.differences, found.equal), (vec![(["large"].into(), how.into())], 2));
        }
    };
    check(&b);
    for out in ["b.safetensors", "b.npz", "b.hrry"].map(|name| scratch.path(name)) {
        convert(&b, &out).unwrap();
        check(&out);
    }
}
