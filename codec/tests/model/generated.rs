//! Generated items of every kind, densified and compared with the spec read one element at a time.

use std::collections::BTreeSet;

use arbitrary::Unstructured;

use crate::*;

/// One unpacked element for each row-major position.
type Elements = Vec<Vec<u8>>;

fn items(count: u64) -> impl Iterator<Item = Item> {
    (0..count).map(|seed| {
        let mut bytes = [0; 4096];
        fastrand::Rng::with_seed(seed).fill(&mut bytes);
        Unstructured::new(&bytes).arbitrary().unwrap()
    })
}

fn position(index: &[u64], shape: &[u64]) -> u64 {
    index.iter().zip(shape).fold(0, |position, (i, extent)| position * extent + i)
}

fn split(tensor: &Tensor) -> Elements {
    let width = tensor.dtype().bits().div_ceil(8) as usize;
    tensor.to_unpacked().unwrap().chunks(width).map(Vec::from).collect()
}

/// The sum of two elements, by the route that the oracles check.
fn add(dtype: &DType, a: &[u8], b: &[u8]) -> Vec<u8> {
    let scalars = [a, b].map(|element| Tensor::from_unpacked(dtype.clone(), [], element).unwrap());
    let sum = stack(spec(dtype.clone(), &[]), Combine::Add, scalars);
    sum.to_dense(&Limits::default()).unwrap().to_unpacked().unwrap().to_vec()
}

/// The stored values that make up the element at `index`.
fn sources(tensor: &Tensor, index: &[u64]) -> Vec<u64> {
    let shape = tensor.shape();
    let read = |index_type: IndexType, buffer: usize, at: u64| {
        let width = index_type.dtype().bits() as usize / 8;
        u64::from(tensor.buffers()[buffer][at as usize * width])
    };
    let within = |entry: u64, axes: usize| {
        entry * shape[axes..].iter().product::<u64>() + position(&index[axes..], &shape[axes..])
    };
    match *tensor.spec().layout() {
        Layout::RowMajor => vec![position(index, shape)],
        Layout::ColumnMajor => vec![index.iter().zip(shape).rev().fold(0, |at, (i, n)| at * n + i)],
        Layout::Strided { ref strides, offset, .. } => {
            let steps = index.iter().zip(strides).map(|(&i, stride)| i as i64 * stride);
            vec![offset.wrapping_add_signed(steps.sum())]
        }
        Layout::Coo { index_type, entries, sparse_rank } => (0..entries)
            .filter(|e| {
                (0..sparse_rank).all(|k| read(index_type, 0, k as u64 * entries + e) == index[k])
            })
            .map(|entry| within(entry, sparse_rank))
            .collect(),
        ref layout @ (Layout::Csr { index_type, .. } | Layout::Csc { index_type, .. }) => {
            let major = usize::from(layout.name() == "csc");
            (read(index_type, 0, index[major])..read(index_type, 0, index[major] + 1))
                .filter(|&entry| read(index_type, 1, entry) == index[1 - major])
                .collect()
        }
        Layout::Paged { index_type, page_len, .. } => {
            let (mut token, mut sequence, mut first_page) = (index[0], 0, 0);
            while token >= read(index_type, 0, sequence) {
                token -= read(index_type, 0, sequence);
                first_page += read(index_type, 0, sequence).div_ceil(page_len);
                sequence += 1;
            }
            let page = read(index_type, 1, first_page + token / page_len);
            vec![within(page * page_len + token % page_len, 1)]
        }
        _ => unreachable!("extension layouts are refused"),
    }
}

/// The elements of `item`, with `None` where a lone tensor has no entry.
fn expected(item: &Item) -> Vec<Option<Vec<u8>>> {
    let Some(composite) = item.as_composite() else {
        let tensor = item.as_tensor().unwrap();
        let values = split(tensor);
        let element = |index: &Vec<u64>| {
            let terms = sources(tensor, index).into_iter().map(|at| values[at as usize].clone());
            terms.reduce(|sum, term| add(tensor.dtype(), &sum, &term))
        };
        return coordinates(tensor.shape()).iter().map(element).collect();
    };
    let whole = composite.rule().spec().unwrap();
    let zero = vec![0; whole.dtype().bits().div_ceil(8) as usize];
    let mut canvas = vec![None::<Vec<u8>>; whole.element_count() as usize];
    for member in composite.members() {
        let part = spec_of(member).unwrap();
        let elements: Elements = match member.as_tensor().filter(|_| part.quantization().is_some())
        {
            Some(quantized) => {
                let real = spec(whole.dtype().clone(), part.shape());
                let alone = stack(real, Combine::Replace, [quantized.clone()]);
                split(&alone.to_dense(&Limits::default()).unwrap())
            }
            None => expected(member).into_iter().map(|e| e.unwrap_or(zero.clone())).collect(),
        };
        for (index, element) in coordinates(part.shape()).iter().zip(elements) {
            let index: Vec<_> =
                index.iter().zip(member.origin().unwrap()).map(|(i, o)| i + o).collect();
            let place = &mut canvas[position(&index, whole.shape()) as usize];
            *place = Some(match (&*place, composite.rule()) {
                (Some(sum), Rule::Overlay(_, Combine::Add)) => add(whole.dtype(), sum, &element),
                _ => element,
            });
        }
    }
    canvas
}

fn spec_of(item: &Item) -> Option<&TensorSpec> {
    item.as_tensor().map(Tensor::spec).or(item.as_composite().and_then(|c| c.rule().spec()))
}

/// Whether the item has a part that the spec allows densifying to refuse.
fn may_refuse(item: &Item) -> bool {
    item.walk().filter_map(spec_of).any(|spec| {
        matches!(spec.layout(), Layout::Extension { .. })
            || matches!(spec.dtype(), DType::Extension(_))
            || (["coo", "csr", "csc"].contains(&spec.layout().name())
                && spec.quantization().is_some_and(|q| q.zero_point_type().is_some()))
    })
}

#[test]
fn densifying_agrees_with_the_spec_read_one_element_at_a_time() {
    let mut compared = 0;
    for item in items(3000).filter(|item| spec_of(item).is_some()) {
        let dense = match item.to_dense(&Limits::default()) {
            Err(error) if error.kind() == ErrorKind::Unsupported && may_refuse(&item) => continue,
            dense => dense.unwrap(),
        };
        let whole = spec_of(&item).unwrap();
        assert_eq!(*dense.spec(), whole.clone().with_layout(Layout::RowMajor).unwrap());
        for (found, expected) in split(&dense).into_iter().zip(expected(&item)) {
            let missing = whole.quantization().map_or(vec![0; found.len()], |_| found.clone());
            assert_eq!(found, expected.unwrap_or(missing), "{item:?}");
        }
        if whole.quantization().is_some() {
            let real = item.as_tensor().unwrap().dequantize(&Limits::default()).unwrap();
            assert_eq!(dense.dequantize(&Limits::default()).unwrap(), real);
        }
        compared += 1;
    }
    assert!(compared > 1000, "{compared}");
}

#[test]
fn generated_items_span_the_model() {
    let mut seen = BTreeSet::new();
    for item in items(2000) {
        for item in item.walk() {
            seen.extend(item.as_composite().map(|composite| composite.rule().name().to_owned()));
            let Some(spec) = item.as_tensor().map(Tensor::spec) else { continue };
            seen.extend([spec.dtype().name(), spec.layout().name()].map(str::to_owned));
            seen.extend(spec.quantization().map(|q| format!("{:?}", q.scheme())));
        }
    }
    let kinds = "list tuple map partition overlay row-major column-major strided coo csr csc paged \
                 x custom Affine Nf4 Mx";
    for name in kinds.split(' ').chain(DType::ALL.iter().map(DType::name)) {
        assert!(seen.contains(name), "{name}");
    }
}

#[test]
fn generation_survives_any_short_input() {
    for (byte, len) in (0..=255).flat_map(|byte| [0, 1, 3, 10, 300].map(|len| (byte, len))) {
        let bytes = vec![byte; len];
        assert!(Unstructured::new(&bytes).arbitrary::<(Preamble, Item)>().is_ok());
    }
}
