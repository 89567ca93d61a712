//! The indices of the sparse layouts, both ways.
//!
//! Hurray's indices are `uint64`, and ours are read as `int64`, which has the same bytes and is what
//! SciPy and PyTorch take. Hurray allows no repeats, and wants each compressed line in order.

use std::borrow::Cow;

use hurray_core::layout::{CooLayout, CscLayout, CsrLayout};
use hurray_core::{CsfLayout, LayoutDescriptor};
use tensorwire_codec::{Attributes, DType, IndexType, Layout, TensorSpec, check_headroom};

use super::attributes::{self, UNSORTED};
use super::elements::{Buffers, read_indices, rearrange, take, transpose, write_indices};
use super::refusal::cannot_hold;
use crate::error::error;
use crate::{Error, Result};

const INDEX_TYPE: IndexType = IndexType::Int64;
const INDEX: &DType = &DType::Int64;

/// A layout, its index buffers, and how many values it stores.
type Imported<'a> = (Layout, Buffers<'a>, u64);

pub(super) fn import_coo<'a>(
    coo: &CooLayout,
    spec: &TensorSpec,
    buffers: &[&'a [u8]],
    attributes: &mut Attributes,
) -> Result<Imported<'a>> {
    let (entries, rank) = (coo.nnz, spec.shape().len());
    let tuples = take(buffers.get(1), "coordinates", INDEX, entries.saturating_mul(rank as u64))?;
    if !coo.is_sorted {
        attributes.insert(UNSORTED, true);
    }
    let layout = Layout::Coo { index_type: INDEX_TYPE, entries, sparse_rank: rank };
    Ok((layout, vec![transpose(INDEX, tuples, entries, rank as u64)], entries))
}

/// CSR if `axis` is 0, and CSC if it is 1.
pub(super) fn import_compressed<'a>(
    axis: usize,
    entries: u64,
    spec: &TensorSpec,
    buffers: &[&'a [u8]],
) -> Result<Imported<'a>> {
    let pointers = take(buffers.get(2), "pointers", INDEX, spec.shape()[axis] + 1)?;
    let indices = take(buffers.get(1), "indices", INDEX, entries)?;
    let layout = match axis {
        0 => Layout::Csr { index_type: INDEX_TYPE, entries },
        _ => Layout::Csc { index_type: INDEX_TYPE, entries },
    };
    Ok((layout, vec![pointers, indices], entries))
}

/// The coordinates of a CSF tree's leaves, as a COO layout. The tree has as many levels as the
/// tensor has axes.
pub(super) fn import_csf(csf: &CsfLayout, buffers: &[&[u8]]) -> Result<Imported<'static>> {
    let level = |at: usize, what, count| {
        Ok::<_, Error>(read_indices(INDEX, &take(buffers.get(at), what, INDEX, count)?))
    };
    let (mut levels, mut nodes) = (Vec::new(), 1);
    for depth in 0..csf.mode_order.len() {
        let pointers = level(2 * depth + 1, "CSF pointers", nodes + 1)?;
        if pointers[0] != 0 || !pointers.is_sorted() {
            return Err(error!(Invalid, "the pointers of CSF level {depth} do not rise from 0"));
        }
        nodes = pointers[pointers.len() - 1];
        levels.push((pointers, level(2 * depth + 2, "CSF coordinates", nodes)?));
    }
    if nodes != csf.nnz {
        return Err(error!(Invalid, "the CSF tree has {nodes} leaves, not {}", csf.nnz));
    }
    // Levels share their nodes, but each leaf gets a coordinate for every axis.
    check_headroom(nodes.saturating_mul(32 * levels.len() as u64))?;
    let mut axes = vec![Cow::default(); levels.len()];
    let mut ancestors: Vec<_> = (0..nodes).collect();
    for ((pointers, coordinates), &axis) in levels.iter().zip(&csf.mode_order).rev() {
        let column = ancestors.iter().map(|&node| coordinates[node as usize]);
        axes[axis as usize] = write_indices(INDEX, column);
        for node in &mut ancestors {
            *node = pointers.partition_point(|first_child| first_child <= node) as u64 - 1;
        }
    }
    let layout = Layout::Coo { index_type: INDEX_TYPE, entries: nodes, sparse_rank: axes.len() };
    Ok((layout, vec![axes.concat().into()], nodes))
}

/// Hurray's layout and index buffers for a COO, CSR or CSC tensor. Sorts `values` if it must.
pub(super) fn export(
    spec: &TensorSpec,
    indices: &[&[u8]],
    (dtype, values): (&DType, &mut Cow<'_, [u8]>),
    attributes: &Attributes,
) -> Result<(LayoutDescriptor, Buffers<'static>)> {
    let (index_type, layout) = match *spec.layout() {
        Layout::Coo { index_type, entries, sparse_rank } => {
            let coordinates = read_indices(&index_type.dtype(), indices[0]);
            return export_coo(
                spec.shape().split_at(sparse_rank),
                &coordinates,
                entries,
                attributes,
            );
        }
        Layout::Csr { index_type, entries } => {
            (index_type, LayoutDescriptor::Csr(CsrLayout::new(entries)))
        }
        Layout::Csc { index_type, entries } => {
            (index_type, LayoutDescriptor::Csc(CscLayout::new(entries)))
        }
        _ => unreachable!("only sparse layouts come here"),
    };
    let [pointers, minor] = [0, 1].map(|at| read_indices(&index_type.dtype(), indices[at]));
    let mut order: Vec<_> = (0..minor.len()).collect();
    for line in pointers.windows(2) {
        let line = &mut order[line[0] as usize..line[1] as usize];
        line.sort_unstable_by_key(|&entry| minor[entry]);
        if line.windows(2).any(|pair| minor[pair[0]] == minor[pair[1]]) {
            return Err(repeats());
        }
    }
    if !order.is_sorted() {
        let moves = order.iter().map(|&entry| entry as u64).zip(0..);
        *values = rearrange(dtype, values, order.len() as u64, moves).into();
    }
    let minor = write_indices(INDEX, order.iter().map(|&entry| minor[entry]));
    Ok((layout, vec![minor, write_indices(INDEX, pointers)]))
}

/// Gives each element of the `dense` axes coordinates of its own. The values keep their order.
fn export_coo(
    (sparse, dense): (&[u64], &[u64]),
    coordinates: &[u64],
    entries: u64,
    attributes: &Attributes,
) -> Result<(LayoutDescriptor, Buffers<'static>)> {
    let per_entry: u64 = dense.iter().product();
    let entries = if per_entry == 0 { 0 } else { entries as usize };
    let of_entry = |entry: usize| coordinates.iter().skip(entry).step_by(entries).copied();
    let position = |entry| of_entry(entry).zip(sparse).fold(0, |at, (i, extent)| at * extent + i);
    let mut positions: Vec<_> = (0..entries).map(position).collect();
    let is_sorted = positions.is_sorted() && !attributes::flag(attributes, UNSORTED);
    positions.sort_unstable();
    if positions.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(repeats());
    }
    // A byte of values can call for hundreds of bytes of coordinates, in a vector that doubles.
    let rank = (sparse.len() + dense.len()) as u64;
    check_headroom((entries as u64 * per_entry).saturating_mul(16 * rank))?;
    let within = |at: u64| {
        (0..dense.len()).map(move |k| at / dense[k + 1..].iter().product::<u64>() % dense[k])
    };
    let tuples = (0..entries)
        .flat_map(|entry| (0..per_entry).flat_map(move |at| of_entry(entry).chain(within(at))));
    let layout = LayoutDescriptor::Coo(CooLayout::new(entries as u64 * per_entry, is_sorted));
    Ok((layout, vec![write_indices(INDEX, tuples)]))
}

fn repeats() -> Error {
    cannot_hold("a sparse tensor with repeated coordinates").with_hint("sum the repeats first")
}
