//! `--dtype`. The Python tests compare the rounding with PyTorch's.

use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, convert as convert_input, diff};

use crate::support::*;

/// A tensor in each form that a cast treats apart. `encode` gives the bytes of floats of `dtype`.
fn forms(dtype: DType, encode: impl Fn(&[f32]) -> Vec<u8>) -> Vec<Item> {
    let coo = Layout::Coo { index_type: IndexType::Int32, entries: 1, sparse_rank: 1 };
    let long: Vec<_> = (0..200_001).map(|at| (at % 256) as f32).collect();
    let tensor = |key: &str, shape: &[u64], layout, buffers: &[&[u8]]| {
        Item::keyed(key, laid_out(dtype.clone(), shape, layout, buffers))
    };
    vec![
        tensor("long", &[200_001], Layout::RowMajor, &[&encode(&long)]).with_tie(0),
        tensor("columns", &[1, 2], Layout::ColumnMajor, &[&encode(&[1.0, f32::INFINITY])]),
        tensor("sparse", &[9], coo, &[&[7, 0, 0, 0], &encode(&[-2.0])]),
        tensor("none", &[0], Layout::RowMajor, &[&[]]),
        leaf("integers", 3),
        Item::keyed("narrow", Tensor::copy_from(DType::Float8E5M2, [1], &[9]).unwrap()),
        Item::keyed("quantized", quantized(0.1)),
        Item::keyed("rate", Value::from(0.1)),
    ]
}

fn bfloats(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| ((number.to_bits() >> 16) as u16).to_le_bytes()).collect()
}

#[test]
fn wide_floats_change_in_their_layouts_and_all_else_stays() {
    let scratch = Scratch::new();
    let (source, out) =
        (scratch.twr("in.twr", &forms(DType::Float32, singles)), scratch.path("out.twr"));
    for input in [Input::new(&source), piped(&source)] {
        convert_input(input, &out, &options().with_dtype(DType::BFloat16)).unwrap();
        assert!(read(&out).1 == forms(DType::BFloat16, bfloats));
    }
}

#[test]
fn an_overlay_is_summed_before_it_is_rounded() {
    let scratch = Scratch::new();
    let part = |number| {
        Item::new(Tensor::copy_from(DType::Float32, [1], &singles(&[number])).unwrap())
            .with_origin([0])
    };
    let whole = TensorSpec::new(DType::Float32, [1]).unwrap();
    let overlay = group("sum", Rule::Overlay(whole, Combine::Add), [part(257.0), part(1.0)]);
    let source = scratch.twr("in.twr", &[overlay, leaf("after", 1)]);
    let sum = Tensor::copy_from(DType::BFloat16, [1], &bfloats(&[258.0])).unwrap();
    let expected = scratch.twr("expected.twr", &[Item::keyed("sum", sum), leaf("after", 1)]);
    for out in ["out.twr", "out.safetensors", "out.hrry"].map(|name| scratch.path(name)) {
        convert_input(Input::new(&source), &out, &options().with_dtype(DType::BFloat16)).unwrap();
        assert!(diff(Input::new(&out), Input::new(&expected)).unwrap().is_same(), "{out:?}");
    }
}

#[test]
fn an_overflow_or_a_wrong_type_is_refused_and_leaves_nothing() {
    let (scratch, outs) = (Scratch::new(), Scratch::new());
    let source = scratch.twr("in.twr", &[doubles("w", &[f64::NAN, 70_000.0])]);
    for (dtype, words) in [
        (DType::Float16, ["'w'", "70000.0 overflows float16"]),
        (DType::Int8, ["int8", "bfloat16"]),
    ] {
        for out in ["out.twr", "out.npz"].map(|name| outs.path(name)) {
            let options = options().with_dtype(dtype.clone());
            assert_refused(convert_input(Input::new(&source), out, &options), &words);
        }
    }
    assert!(outs.is_empty());
}
