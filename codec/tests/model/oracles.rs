//! Agreement with NumPy, SciPy and ml_dtypes, through what `testdata/dense/generate.py` wrote.

use serde_json::Value as Json;

use crate::*;

fn cases(section: &str) -> Vec<Json> {
    let all: Json =
        serde_json::from_str(include_str!("../../../testdata/dense/expected.json")).unwrap();
    let cases = all[section].as_array().unwrap().clone();
    assert!(!cases.is_empty());
    cases
}

fn list<T>(json: &Json, each: impl Fn(&Json) -> T) -> Vec<T> {
    json.as_array().unwrap().iter().map(each).collect()
}

fn dtype(json: &Json) -> DType {
    json["dtype"].as_str().unwrap().parse().unwrap()
}

fn plain(json: &Json) -> Tensor {
    let hex = json["bytes"].as_str().unwrap();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
    Tensor::from_unpacked(dtype(json), list(&json["shape"], |n| n.as_u64().unwrap()), &bytes)
        .unwrap()
}

fn checksum(tensor: &Tensor) -> u32 {
    let mut numbers = vec![0.0; tensor.spec().element_count() as usize];
    tensor.dtype().read_f64(tensor.values(), &mut numbers).unwrap();
    let bits = numbers.iter().map(|x| if x.is_nan() { 0x7ff8 << 48 } else { x.to_bits() });
    crc32fast::hash(&bits.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
}

#[test]
fn every_code_of_every_short_float_reads_and_adds_as_in_ml_dtypes() {
    for case in cases("floats") {
        let dtype = dtype(&case);
        let codes: Vec<u64> = (0..1 << dtype.bits()).collect();
        let terms = match &case["terms"] {
            Json::Null => codes.clone(),
            terms => list(terms, |code| code.as_u64().unwrap()),
        };
        let tensor = |codes: Vec<u64>| {
            let width = dtype.bits().div_ceil(8) as usize;
            let bytes = codes.iter().flat_map(|code| code.to_le_bytes().into_iter().take(width));
            Tensor::from_unpacked(dtype.clone(), [codes.len() as u64], &bytes.collect::<Vec<_>>())
                .unwrap()
        };
        assert_eq!(checksum(&tensor(codes.clone())), case["numbers"], "{dtype}");
        let base = tensor(codes.repeat(terms.len()));
        let patch = tensor(terms.iter().flat_map(|&term| vec![term; codes.len()]).collect());
        let sums = stack(base.spec().clone(), Combine::Add, [base, patch]);
        assert_eq!(checksum(&sums.to_dense(&Limits::default()).unwrap()), case["sums"], "{dtype}");
    }
}

#[test]
fn sparse_tensors_densify_as_in_scipy() {
    for case in cases("sparse") {
        let (values, dense) = (plain(&case["values"]), plain(&case["dense"]));
        let (index_type, entries) = (IndexType::Int64, values.shape()[0]);
        let layout = match case["layout"].as_str().unwrap() {
            "csr" => Layout::Csr { index_type, entries },
            "csc" => Layout::Csc { index_type, entries },
            _ => coo(entries, dense.shape().len()),
        };
        let indices =
            list(&case["indices"], |buffer| int64s(&list(buffer, |i| i.as_i64().unwrap())));
        let buffers: Vec<_> = indices.iter().map(Vec::as_slice).chain([values.values()]).collect();
        let sparse = build(dense.spec().clone().with_layout(layout).unwrap(), &buffers).unwrap();
        assert_eq!(sparse.to_dense(&Limits::default()).unwrap(), dense, "{case}");
    }
}

#[test]
fn quantized_tensors_follow_the_published_formulas() {
    for case in cases("quantized") {
        let (elements, parameters) = (plain(&case["elements"]), list(&case["parameters"], plain));
        let (axis, block) =
            (case["axis"].as_u64().map(|axis| axis as usize), case["block"].as_u64());
        let granularity = match (axis, block) {
            (None, _) => Granularity::Tensor,
            (Some(axis), None) => Granularity::Channel { axis },
            (Some(axis), Some(len)) => Granularity::Block { axis, len },
        };
        let mut types = parameters.iter().map(|parameter| parameter.dtype().clone());
        let quantization = match case["scheme"].as_str().unwrap() {
            "mx" => Quantization::mx(axis.unwrap(), block.unwrap()),
            "nf4" => Quantization::nf4(granularity, types.next().unwrap()),
            _ => Quantization::affine(granularity, types.next().unwrap(), types.next()),
        };
        let spec = elements.spec().clone().with_quantization(quantization).unwrap();
        let buffers: Vec<_> = parameters.iter().chain([&elements]).map(Tensor::values).collect();
        let (tensor, real) = (build(spec, &buffers).unwrap(), list(&case["real"], plain));
        assert_eq!(tensor.dequantize(&Limits::default()).unwrap(), real[0], "{case}");
        for real in real {
            let whole = stack(real.spec().clone(), Combine::Replace, [tensor.clone()]);
            assert_eq!(whole.to_dense(&Limits::default()).unwrap(), real, "{case}");
        }
    }
}
