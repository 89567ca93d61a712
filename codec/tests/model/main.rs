//! The data model: its rules, and what can be computed from it.

mod cover;
mod dense;
mod generated;
mod oracles;
mod pages;
mod rules;
mod slices;

use std::fmt::Debug;

use tensorwire_codec::*;

fn spec(dtype: DType, shape: &[u64]) -> TensorSpec {
    TensorSpec::new(dtype, shape).unwrap()
}

fn build(spec: TensorSpec, buffers: &[&[u8]]) -> Result<Tensor> {
    Tensor::new(spec, buffers.iter().map(|bytes| Buffer::copy_from(bytes).unwrap()))
}

fn int64s(indices: &[i64]) -> Vec<u8> {
    indices.iter().flat_map(|index| index.to_le_bytes()).collect()
}

/// A tensor of `shape` that stores one element.
fn broadcast(dtype: DType, shape: &[u64], element: &[u8]) -> Tensor {
    let layout = Layout::Strided { strides: vec![0; shape.len()], offset: 0, stored: 1 };
    build(spec(dtype, shape).with_layout(layout).unwrap(), &[element]).unwrap()
}

fn coo(entries: u64, sparse_rank: usize) -> Layout {
    Layout::Coo { index_type: IndexType::Int64, entries, sparse_rank }
}

fn at(origin: &[u64], body: impl Into<Body>) -> Item {
    Item::new(body).with_origin(origin)
}

/// An overlay of members that are all as large as the base.
fn stack(whole: TensorSpec, combine: Combine, members: impl IntoIterator<Item = Tensor>) -> Item {
    let origin = vec![0; whole.shape().len()];
    let members = members.into_iter().map(|member| at(&origin, member));
    Item::new(Composite::new(Rule::Overlay(whole, combine), members).unwrap())
}

/// The coordinates of every element of `shape`, in row-major order.
fn coordinates(shape: &[u64]) -> Vec<Vec<u64>> {
    shape.iter().fold(vec![vec![]], |fronts, &extent| {
        fronts.iter().flat_map(|front| (0..extent).map(|i| [&front[..], &[i]].concat())).collect()
    })
}

#[track_caller]
fn assert_refused<T: Debug>(result: Result<T>, kind: ErrorKind, cause: &str) {
    let error = result.expect_err(cause);
    assert!(error.kind() == kind && error.message().contains(cause), "{error:?} lacks {cause:?}");
}
