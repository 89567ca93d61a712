//! The corners of densifying: exact bits, refusals and limits.

use DType::*;
use ErrorKind::*;

use crate::*;

fn floats(numbers: &[f32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}

/// A vector of `len` elements with entries at `indices`.
fn sparse(dtype: DType, len: u64, indices: &[i64], values: &[u8]) -> Tensor {
    let spec = spec(dtype, &[len]).with_layout(coo(indices.len() as u64, 1)).unwrap();
    build(spec, &[&int64s(indices), values]).unwrap()
}

fn dense(item: Item) -> Result<Vec<u8>> {
    Ok(item.to_dense(&Limits::default())?.to_unpacked()?.to_vec())
}

#[test]
fn a_lone_entry_keeps_its_bits() {
    let signalling = f32::from_bits(0xff80_0123);
    let tensor = sparse(Float32, 4, &[2, 3, 0, 3], &floats(&[signalling, 1.0, -0.0, 2.0]));
    assert_eq!(dense(Item::new(tensor)).unwrap(), floats(&[-0.0, 0.0, signalling, 3.0]));
}

#[test]
fn each_kind_of_type_adds_in_its_own_way() {
    let nan = |bits: u32| bits.to_le_bytes().to_vec();
    for (dtype, a, b, sum) in [
        (Bool, vec![1], vec![1], vec![1]),
        (Bit, vec![1], vec![1], vec![1]),
        (Bit, vec![0], vec![0], vec![0]),
        (Int4, vec![7], vec![2], vec![9]),
        (UInt2, vec![3], vec![2], vec![1]),
        (Int16, vec![0xff, 0x7f], vec![1, 0], vec![0, 0x80]),
        (UInt64, vec![0xff; 8], int64s(&[3]), int64s(&[2])),
        (Float32, floats(&[16777216.0]), floats(&[3.0]), floats(&[16777220.0])),
        (Float32, floats(&[f32::INFINITY]), floats(&[-f32::INFINITY]), nan(0x7fc0_0000)),
        (Float32, nan(0xff80_0001), nan(0x7fc0_0002), nan(0xff80_0001)),
        (Float32, floats(&[1.0]), nan(0x7f80_0002), nan(0x7f80_0002)),
        (Complex64, floats(&[1.0, 2.0]), floats(&[4.0, 8.0]), floats(&[5.0, 10.0])),
    ] {
        let terms = [a, b].map(|bytes| Tensor::copy_from(dtype.clone(), [], &bytes).unwrap());
        assert_eq!(
            dense(stack(spec(dtype.clone(), &[]), Combine::Add, terms)).unwrap(),
            sum,
            "{dtype}"
        );
    }
}

#[test]
fn a_sparse_patch_acts_on_its_whole_box() {
    let base = Tensor::copy_from(Float32, [4], &floats(&[-0.0, -0.0, -0.0, 1.0])).unwrap();
    let first = sparse(Float32, 4, &[0, 1], &floats(&[-0.0, -0.0]));
    // Its repeats are summed first: added to 1 in turn, they would give 0.
    let second = sparse(Float32, 4, &[0, 3, 3], &floats(&[-0.0, 1e9, -1e9]));
    for (combine, result) in
        [(Combine::Add, [-0.0, 0.0, 0.0, 1.0]), (Combine::Replace, [-0.0, 0.0, 0.0, 0.0])]
    {
        let members = [base.clone(), first.clone(), second.clone()];
        assert_eq!(dense(stack(base.spec().clone(), combine, members)).unwrap(), floats(&result));
    }
}

#[test]
fn the_missing_entries_of_a_quantized_tensor_stand_for_zero() {
    let quantized = |quantization, buffers: &[&[u8]]| {
        let spec =
            spec(UInt4, &[3]).with_layout(coo(1, 1)).unwrap().with_quantization(quantization);
        let (index, scale) = (int64s(&[1]), floats(&[2.0]));
        build(spec.unwrap(), &[&[&index[..], &scale], buffers].concat()).unwrap()
    };
    let affine = Quantization::affine(Granularity::Tensor, Float32, Some(UInt8));
    for (tensor, codes, real) in [
        (quantized(Quantization::nf4(Granularity::Tensor, Float32), &[&[15]]), [7, 15, 7], 2.0),
        (quantized(affine.clone(), &[&[8], &[3]]), [8, 3, 8], -10.0),
    ] {
        assert_eq!(
            tensor.dequantize(&Limits::default()).unwrap().values(),
            floats(&[0.0, real, 0.0])
        );
        assert_eq!(dense(Item::new(tensor)).unwrap(), codes);
    }
    assert_refused(
        dense(Item::new(quantized(affine, &[&[16], &[3]]))),
        Unsupported,
        "zero point 16",
    );
}

#[test]
fn each_element_of_a_large_tensor_finds_its_scale() {
    let shape = [3, 5, 301];
    let channels = (0..3).map(|axis| Granularity::Channel { axis });
    let blocks =
        (0..3).flat_map(|axis| [2, 290, u64::MAX].map(|len| Granularity::Block { axis, len }));
    for granularity in channels.chain(blocks) {
        let quantization = Quantization::affine(granularity, Float32, None);
        let scale_shape = quantization.parameter_shape(&shape).unwrap();
        let scales: Vec<_> = (0..scale_shape.iter().product::<u64>()).map(|at| at as f32).collect();
        let spec = spec(Int8, &shape).with_quantization(quantization).unwrap();
        let ones = build(spec, &[&floats(&scales), &[1; 3 * 5 * 301]]).unwrap();
        let scale = |mut index: Vec<u64>| {
            if let Granularity::Block { axis, len } = granularity {
                index[axis] /= len;
            }
            index.iter().zip(&scale_shape).fold(0, |at, (i, extent)| at * extent + i % extent)
                as f32
        };
        let expected: Vec<_> = coordinates(&shape).into_iter().map(scale).collect();
        let real = ones.dequantize(&Limits::default()).unwrap();
        assert!(real.values() == floats(&expected), "{granularity:?}");
    }
}

#[test]
fn mx_scales_reach_both_ends_of_float32_and_nan() {
    let spec = spec(Float4E2M1Fn, &[6]).with_quantization(Quantization::mx(0, 2)).unwrap();
    let tensor = build(spec, &[&[0, 254, 255], &[0xf1, 0x72, 0x20]]).unwrap();
    let (least, nan) = (f32::MIN_POSITIVE / 2.0, f32::from_bits(0x7fc0_0000));
    let real = [least / 2.0, -6.0 * least, 1.0 / least, f32::INFINITY, nan, nan];
    assert_eq!(tensor.dequantize(&Limits::default()).unwrap().values(), floats(&real));
}

#[test]
fn what_has_no_dense_form_is_refused_by_name() {
    let posit = DType::extension("posit8", 8).unwrap();
    let morton =
        Layout::Extension { name: "morton".into(), parameters: vec![], buffer_lens: vec![] };
    let opaque = build(spec(Int8, &[2]).with_layout(morton).unwrap(), &[]).unwrap();
    let one = sparse(posit.clone(), 2, &[1], &[5]);
    assert_eq!(dense(Item::new(one.clone())).unwrap(), [0, 5]);
    for (item, kind, cause) in [
        (Item::new(opaque.clone()), Unsupported, "morton"),
        (stack(spec(Int8, &[2]), Combine::Replace, [opaque]), Unsupported, "morton"),
        (Item::new(sparse(posit.clone(), 2, &[1, 1], &[5, 6])), Unsupported, "posit8"),
        (stack(spec(posit, &[2]), Combine::Add, [one.clone(), one.clone()]), Unsupported, "posit8"),
        (Item::new(Value::Null), Mismatch, "value"),
        (Item::new(Composite::new(Rule::List, []).unwrap()), Mismatch, "list"),
    ] {
        assert_refused(dense(item), kind, cause);
    }
    assert_refused(one.dequantize(&Limits::default()), Mismatch, "not quantized");
}

#[test]
fn a_small_input_cannot_ask_for_much_memory_or_time() {
    let gibibyte = broadcast(UInt8, &[1 << 30], &[1]);
    let whole = spec(UInt8, &[1 << 30]);
    let nested = (0..62).fold(at(&[0], gibibyte.clone()), |inner, _| {
        let members = [at(&[0], gibibyte.clone()), at(&[0], gibibyte.clone()), inner];
        at(&[0], Composite::new(Rule::Overlay(whole.clone(), Combine::Add), members).unwrap())
    });
    for item in [
        Item::new(broadcast(Float32, &[1 << 30, 1 << 30], &[0; 4])),
        Item::new(broadcast(Bit, &[1 << 38], &[1])),
        Item::new(sparse(Int8, 1 << 62, &[7], &[1])),
        stack(whole.clone(), Combine::Replace, vec![gibibyte.clone(); 1000]),
        nested,
    ] {
        assert_refused(dense(item), OverLimit, "max_item_bytes");
    }
    let nf4 = Quantization::nf4(Granularity::Tensor, Float32);
    let spec = broadcast(UInt4, &[1 << 62], &[0]).spec().clone().with_quantization(nf4).unwrap();
    let tensor = build(spec, &[&[0; 4], &[0]]).unwrap();
    assert_refused(tensor.dequantize(&Limits::default()), OverLimit, "max_item_bytes");
}

#[test]
fn the_limit_is_exact_and_spares_patches_that_cost_only_their_size() {
    let full = Tensor::copy_from(Int8, [100], &[1; 100]).unwrap();
    let deltas = (0..1000).map(|i| sparse(Int8, 100, &[i % 100], &[1]));
    let whole = || full.spec().clone();
    for (item, bytes, element) in [
        (Item::new(full.clone()), 100, 1),
        (Item::new(broadcast(Int8, &[100], &[3])), 100, 3),
        (stack(whole(), Combine::Add, vec![full.clone(); 50]), 100, 50),
        (stack(whole(), Combine::Add, [full.clone()].into_iter().chain(deltas)), 199, 11),
    ] {
        let within = |bytes| item.to_dense(&Limits::default().with_max_item_bytes(bytes));
        assert_eq!(within(bytes).unwrap().values(), [element; 100]);
        assert_refused(within(bytes - 1), OverLimit, "max_item_bytes");
    }
}

#[test]
fn an_empty_tensor_with_vast_axes_takes_no_time() {
    let shape = [1 << 31, 0, 1 << 31];
    let empty = broadcast(Complex128, &shape, &[0; 16]);
    assert_eq!(dense(Item::new(empty.clone())).unwrap(), [0; 0]);
    let sum = stack(spec(Complex128, &shape), Combine::Add, [empty.clone(), empty]);
    assert_eq!(dense(sum).unwrap(), [0; 0]);
}
