//! What digests and the flat formats make of items that are not plain tensors.

use std::fs;

use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, diff};

use crate::support::*;

#[test]
fn every_form_of_a_tensor_hashes_and_exports_as_the_plain_one() {
    let scratch = Scratch::new();
    let plain = bytes(&[2, 3], &[1, 0, 0, 0, 1, 1]);
    let (whole, shape) = (plain.spec().clone(), &[2, 3]);
    let placed = |origin: [u64; 2], tensor| Item::new(tensor).with_origin(origin);
    let partition =
        [placed([0, 1], bytes(&[2, 2], &[0, 0, 1, 1])), placed([0, 0], bytes(&[2, 1], &[1, 0]))];
    let base = group("", Rule::Partition(whole.clone()), partition.clone())
        .with_key(None)
        .with_origin([0, 0]);
    let indices: Vec<u8> = [0i32, 1, 1, 0, 1, 2].iter().flat_map(|i| i.to_le_bytes()).collect();
    let coo = Layout::Coo { index_type: IndexType::Int32, entries: 3, sparse_rank: 2 };
    let reversed = Layout::Strided { strides: vec![-3, -1], offset: 5, stored: 6 };
    let bools = Tensor::copy_from(DType::Bool, shape, plain.values()).unwrap();
    let keyed = |tensor| Item::keyed("t", tensor);
    let table = [
        (&plain, keyed(laid_out(DType::UInt8, shape, Layout::ColumnMajor, &[&[1, 0, 0, 1, 0, 1]]))),
        (&plain, keyed(laid_out(DType::UInt8, shape, reversed, &[&[1, 1, 0, 0, 0, 1]]))),
        (&plain, keyed(laid_out(DType::UInt8, shape, coo, &[&indices, &[1, 1, 1]]))),
        (&plain, group("t", Rule::Partition(whole.clone()), partition)),
        (
            &plain,
            group(
                "t",
                Rule::Overlay(whole, Combine::Add),
                [base, placed([0, 0], bytes(&[1, 1], &[0]))],
            ),
        ),
        (&bools, keyed(laid_out(DType::Bit, shape, Layout::RowMajor, &[&[0b110001]]))),
        (&bools, keyed(laid_out(DType::Bit, shape, Layout::ColumnMajor, &[&[0b101001]]))),
    ];
    for (dense, form) in table {
        let expected = scratch.twr("plain.twr", &[keyed(dense.clone()), leaf("after", 9)]);
        let source = scratch.twr("form.twr", &[form.clone(), leaf("after", 9)]);
        let outs = ["out.safetensors", "out.npz"].map(|name| scratch.path(name));
        outs.iter().for_each(|out| assert!(convert(&source, out).unwrap().warnings.is_empty()));
        for path in outs.iter().chain([&source]) {
            assert_eq!(
                digests(Input::new(path)).unwrap(),
                digests(Input::new(&expected)).unwrap(),
                "{form:?}"
            );
            assert!(diff(Input::new(path), Input::new(&expected)).unwrap().is_same());
        }
    }
}

#[test]
fn a_large_tensor_that_is_rearranged_from_disk_equals_one_rearranged_in_memory() {
    let scratch = Scratch::new();
    // Wide elements keep the count low. The second shape's rows are longer than a band.
    let dtype = DType::extension("wide", 8 * 4096).unwrap();
    let stored: Vec<u8> = (0..8400u16).flat_map(|i| i.to_le_bytes().repeat(2048)).collect();
    let backwards = Layout::Strided { strides: vec![-1, 0, 2], offset: 1, stored: 8400 };
    for (shape, layout) in [
        ([7, 30, 40], Layout::ColumnMajor),
        ([2, 60, 70], Layout::ColumnMajor),
        ([2, 1, 4200], backwards),
    ] {
        let tensor = laid_out(dtype.clone(), &shape, layout, &[&stored]);
        let dense =
            scratch.twr("dense.twr", &[Item::new(tensor.to_dense(&Limits::default()).unwrap())]);
        let source = scratch.twr("stored.twr", &[Item::new(tensor)]);
        assert!(diff(Input::new(source), Input::new(dense)).unwrap().is_same(), "{shape:?}");
    }
}

#[test]
fn a_dense_form_past_the_limit_is_refused_quickly() {
    let scratch = Scratch::new();
    let broadcast = Layout::Strided { strides: vec![0, 0], offset: 0, stored: 1 };
    let sparse = Layout::Coo { index_type: IndexType::Int64, entries: 0, sparse_rank: 2 };
    let forms: [(_, &[&[u8]]); 2] = [(broadcast, &[&[1]]), (sparse, &[&[], &[]])];
    for (layout, buffers) in forms {
        let source = scratch.twr(
            "in.twr",
            &[Item::keyed("t", laid_out(DType::UInt8, &[1 << 20, 1 << 20], layout, buffers))],
        );
        assert_refused(digests(Input::new(&source)), &["'t'", "limit"]);
        assert_refused(convert(&source, &scratch.path("out.npy")), &["'t'", "limit"]);
    }
}

#[test]
fn a_quantized_tensors_parameters_are_part_of_its_digest() {
    let scratch = Scratch::new();
    let plain = Tensor::copy_from(DType::Int8, [2], &[1, 2]).unwrap();
    let hashes = [quantized(0.5), quantized(0.5), quantized(0.25), plain].map(|tensor| {
        digests(Input::new(scratch.twr("in.twr", &[Item::new(tensor)]))).unwrap()["tensors"]["0"]["sha256"].clone()
    });
    assert!(hashes[0] == hashes[1] && hashes[0] != hashes[2] && hashes[0] != hashes[3]);
}

#[test]
fn what_a_format_cannot_hold_is_refused_by_name() {
    let (scratch, outs) = (Scratch::new(), Scratch::new());
    let zeros = |dtype, len| Item::keyed("t", Tensor::zeroed(dtype, [len]).unwrap());
    let clash = vec![leaf("a.b", 1), group("a", Rule::Map, [leaf("b", 2)])];
    let table: [(_, _, &[_]); 12] = [
        ("npy", vec![zeros(DType::BFloat16, 2)], &["'t'", "bfloat16"]),
        ("npz", vec![leaf("a", 1), zeros(DType::Int4, 2)], &["'t'", "int4"]),
        ("npy", vec![leaf("a", 1), leaf("b", 2)], &["one tensor", "'a'", "'b'"]),
        ("npy", vec![], &["one tensor"]),
        ("npz", vec![leaf("a\0b", 1)], &["NUL"]),
        ("npz", vec![Item::keyed("t", quantized(1.0))], &["'t'", "quantized"]),
        ("safetensors", vec![zeros(DType::Complex128, 2)], &["'t'", "complex128"]),
        ("safetensors", vec![zeros(DType::Float4E2M1Fn, 3)], &["'t'", "within a byte"]),
        ("safetensors", vec![leaf("__metadata__", 1)], &["__metadata__"]),
        ("safetensors", vec![Item::keyed("step", Value::from(3))], &["'step'", "value"]),
        ("safetensors", clash.clone(), &[r#"["a.b"]"#, r#"["a", "b"]"#]),
        ("bin", vec![], &["extension", "safetensors"]),
    ];
    for (format, items, words) in table {
        assert_refused(
            convert(&scratch.twr("in.twr", &items), &outs.path(&format!("out.{format}"))),
            words,
        );
    }
    assert!(outs.is_empty());
    assert_refused(
        digests(Input::new(scratch.twr("in.twr", &clash))),
        &[r#"["a.b"]"#, r#"["a", "b"]"#],
    );
}

#[test]
fn what_is_left_out_or_changed_is_said() {
    let scratch = Scratch::new();
    let items = [
        leaf("typed", 1).with_attribute("py.type", "torch"),
        leaf("a", 1).with_attribute("unit", "m"),
        leaf("b", 1).with_tie(0),
        group("none", Rule::List, []),
    ];
    let source = scratch.twr_with("in.twr", Preamble::default().with_entry("epoch", 3), &items);
    for (out, metadata) in
        [("out.npz", "cannot hold metadata"), ("out.safetensors", "written as text")]
    {
        let warnings = convert(&source, &scratch.path(out)).unwrap().warnings;
        let expected = [
            ["attributes", "'a'"],
            ["ties", "'b'"],
            ["empty groups", "'none'"],
            [metadata, "epoch"],
        ];
        assert_eq!(warnings.len(), expected.len());
        for (warning, words) in warnings.iter().zip(expected) {
            assert!(words.iter().all(|word| warning.contains(word)), "{warning}");
        }
    }
    assert_eq!(
        digests(Input::new(scratch.path("out.safetensors"))).unwrap()["metadata"]["epoch"],
        "3"
    );
}

#[test]
fn files_from_numpy_and_safetensors_come_back_byte_for_byte() {
    for name in [
        "embeddings.npy",
        "fortran_order.npy",
        "mask.npy",
        "no_rows.npy",
        "lora_with_metadata.safetensors",
    ] {
        let scratch = Scratch::new();
        convert(&case(name), &scratch.path("between.twr")).unwrap();
        convert(&scratch.path("between.twr"), &scratch.path(name)).unwrap();
        assert!(fs::read(scratch.path(name)).unwrap() == fs::read(case(name)).unwrap(), "{name}");
    }
}

#[test]
fn safetensors_are_aligned_and_reordered_only_if_they_must_be() {
    use DType::{Complex64, Float16, Float32, Float64, UInt8};

    let scratch = Scratch::new();
    let table: [(&[_], _); 6] = [
        (&[(Float32, 1), (UInt8, 3)], "01"),
        (&[(UInt8, 3), (UInt8, 1), (Float32, 1)], "012"),
        (&[(UInt8, 3), (Float32, 4)], "10"),
        (&[(UInt8, 3), (Float32, 0), (UInt8, 4)], "120"),
        (&[(Float32, 1), (Complex64, 1)], "10"),
        (&[(UInt8, 1), (Float16, 3), (UInt8, 8), (Float32, 1), (Float64, 1), (UInt8, 5)], "243105"),
    ];
    for (tensors, order) in table {
        let items = tensors.iter().zip(0..).map(|((dtype, len), at): (_, u8)| {
            let data = vec![at + 1; dtype.byte_len(*len).unwrap() as usize];
            Item::new(Tensor::copy_from(dtype.clone(), [*len], &data).unwrap())
        });
        let source = scratch.twr("in.twr", &items.collect::<Vec<_>>());
        let out = scratch.path("out.safetensors");
        convert(&source, &out).unwrap();
        assert_eq!(names(&out).concat(), order);
        assert!(diff(Input::new(&source), Input::new(&out)).unwrap().is_same());

        let (mut bytes, options) = (Vec::new(), options().with_format("safetensors".parse().ok()));
        tensorwire_convert::convert_to_writer(piped(&source), &mut bytes, &options).unwrap();
        assert!(bytes == fs::read(out).unwrap());
    }
}
