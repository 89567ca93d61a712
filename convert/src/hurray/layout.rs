//! The dense and paged layouts, both ways, and the choice between them and the sparse ones.
//!
//! Hurray puts a tensor's values before its indices, and we put them after. The quantization's
//! buffers are no concern of this module.

use std::borrow::Cow;

use hurray_core::layout::StridedLayout;
use hurray_core::{
    BlockPagedLayout, BlockTableIndexType, KvRole, LayoutDescriptor, TensorDescriptor,
};
use tensorwire_codec::{Attributes, DType, Granularity, IndexType, Layout, TensorSpec, Value};

use super::attributes::{self, KV_ROLE, LAYER, LAYOUT, UNPADDED};
use super::elements::{Buffers, read_indices, rearrange, stored_len, take, write_indices};
use super::refusal::{cannot_hold, narrow};
use super::sparse;
use crate::Result;
use crate::error::error;

/// Our layout and its buffers for a descriptor's, or `None` if we have none that means the same.
/// `spec` gives the type, shape and quantization.
pub(super) fn import<'a>(
    descriptor: &TensorDescriptor,
    spec: &TensorSpec,
    buffers: &[&'a [u8]],
    attributes: &mut Attributes,
) -> Result<Option<(Layout, Buffers<'a>)>> {
    let values = |count| take(buffers.first(), "values", spec.dtype(), count);
    let (layout, mut ours, count) = match &descriptor.layout {
        LayoutDescriptor::BlockPaged(paged) => {
            let Some(found) = import_paged(paged, spec, buffers, attributes)? else {
                return Ok(None);
            };
            found
        }
        LayoutDescriptor::Coo(coo) => sparse::import_coo(coo, spec, buffers, attributes)?,
        LayoutDescriptor::Csr(csr) => sparse::import_compressed(0, csr.nnz, spec, buffers)?,
        LayoutDescriptor::Csc(csc) => sparse::import_compressed(1, csc.nnz, spec, buffers)?,
        _ => {
            let len = buffers.first().map_or(0, |buffer| buffer.len() as u64);
            match import_dense(descriptor, spec, len, attributes)? {
                Some(layout @ Layout::Strided { stored, .. }) => (layout, vec![], stored),
                Some(layout) => (layout, vec![], spec.element_count()),
                None => return Ok(None),
            }
        }
    };
    ours.push(values(count)?);
    Ok(Some((layout, ours)))
}

/// Our layout for a row-major, column-major or strided buffer of `len` bytes. One with bytes
/// before, between or after its elements is strided.
pub(super) fn import_dense(
    descriptor: &TensorDescriptor,
    spec: &TensorSpec,
    len: u64,
    attributes: &mut Attributes,
) -> Result<Option<Layout>> {
    let (dtype, count) = (spec.dtype(), spec.element_count());
    let strides = match &descriptor.layout {
        LayoutDescriptor::Strided(strided) => strided.strides.clone(),
        theirs @ (LayoutDescriptor::RowMajor | LayoutDescriptor::ColMajor) => {
            let is_row_major = *theirs == LayoutDescriptor::RowMajor;
            let order = if is_row_major { Layout::RowMajor } else { Layout::ColumnMajor };
            let needed = dtype.byte_len(count).unwrap_or(u64::MAX);
            let usable = len.saturating_sub(descriptor.byte_offset);
            if usable < needed {
                return Err(error!(Invalid, "{spec} needs {needed} bytes, but has {usable}"));
            }
            let is_exact = len == needed || Some(len) == stored_len(dtype, count);
            let padded = padded_shape(spec);
            if descriptor.byte_offset == 0 && is_exact {
                if padded.is_some() {
                    attributes.insert(UNPADDED, true);
                }
                return Ok(Some(order));
            }
            attributes.insert(LAYOUT, order.name());
            let padded =
                padded.filter(|room| dtype.byte_len(room.iter().product()) == Some(usable));
            contiguous_strides(&order, padded.as_deref().unwrap_or(spec.shape()))
        }
        _ => return Ok(None),
    };
    let bits = u128::from(dtype.bits());
    let (start, end) = (u128::from(descriptor.byte_offset) * 8, u128::from(len) * 8);
    let (0, Ok(offset), Ok(stored)) =
        (start % bits, (start / bits).try_into(), (end / bits).try_into())
    else {
        return Ok(None);
    };
    Ok(Some(Layout::Strided { strides, offset, stored }))
}

/// The shape that Hurray makes room for where the last quantization block of a line is short.
fn padded_shape(spec: &TensorSpec) -> Option<Vec<u64>> {
    let Granularity::Block { axis, len } = spec.quantization()?.granularity() else { return None };
    let mut shape = spec.shape().to_vec();
    shape[axis] = shape[axis].checked_next_multiple_of(len)?;
    (shape != spec.shape() && TensorSpec::new(DType::Bit, &shape).is_ok()).then_some(shape)
}

fn contiguous_strides(order: &Layout, shape: &[u64]) -> Vec<i64> {
    let faster = |k: usize| if *order == Layout::RowMajor { &shape[k + 1..] } else { &shape[..k] };
    (0..shape.len()).map(|k| faster(k).iter().product::<u64>().cast_signed()).collect()
}

fn import_paged<'a>(
    paged: &BlockPagedLayout,
    spec: &TensorSpec,
    buffers: &[&'a [u8]],
    attributes: &mut Attributes,
) -> Result<Option<(Layout, Buffers<'a>, u64)>> {
    let is_wide = paged.block_table_index_type == BlockTableIndexType::U64;
    let index_type = if is_wide { IndexType::UInt64 } else { IndexType::UInt32 };
    let (dtype, sequences) = (index_type.dtype(), u64::from(paged.num_seqs));
    let pointers = take(buffers.get(2), "sequence pointers", &dtype, sequences + 1)?;
    let pointers = read_indices(&dtype, &pointers);
    if pointers[0] != 0 || !pointers.is_sorted() {
        return Err(error!(Invalid, "the sequence pointers are out of order: they rise from 0"));
    }
    let (page_len, pages) = (u64::from(paged.page_size), paged.num_pages);
    let table_len = pointers[pointers.len() - 1];
    let table = take(buffers.get(1), "block table pages", &dtype, table_len)?;
    if let Some(page) = read_indices(&dtype, &table).into_iter().find(|&page| page >= pages) {
        return Err(error!(Invalid, "block table page {page} is out of bounds: there are {pages}"));
    }
    let Some(lens) = sequence_lens(&pointers, page_len, spec.shape()[0]) else { return Ok(None) };
    if paged.kv_role != KvRole::Fused {
        attributes.insert(KV_ROLE, u32::from(paged.kv_role.wire_byte()));
    }
    if let Some(layer) = paged.layer_index {
        attributes.insert(LAYER, layer);
    }
    let pool = TensorSpec::new(DType::Bit, [&[pages, page_len], &spec.shape()[1..]].concat())?;
    let layout = Layout::Paged { index_type, page_len, pages, sequences, table_len };
    Ok(Some((layout, vec![write_indices(&dtype, lens), table], pool.element_count())))
}

/// The length of each sequence, if only one set of lengths fits: Hurray records each sequence's
/// pages, but only the sum of their tokens.
fn sequence_lens(pointers: &[u64], page_len: u64, tokens: u64) -> Option<Vec<u64>> {
    let unused = pointers.last()?.checked_mul(page_len)?.checked_sub(tokens)?;
    let room = pointers.windows(2).map(|pair| (pair[1] - pair[0]) * page_len);
    let occupied = room.clone().filter(|&slots| slots > 0).count() as u64;
    let unused_each = match unused {
        0 => 0,
        _ if occupied == 1 && unused < page_len => unused,
        _ if unused == occupied * (page_len - 1) => page_len - 1,
        _ => return None,
    };
    Some(room.map(|slots| slots.saturating_sub(unused_each)).collect())
}

/// Sets the layout and byte offset of `descriptor` to those of `spec`, and gives its buffers.
/// `dtype` is the type of `values`, which are packed if they are bools.
pub(super) fn export<'a>(
    descriptor: &mut TensorDescriptor,
    spec: &TensorSpec,
    indices: &[&'a [u8]],
    (dtype, mut values): (&DType, Cow<'a, [u8]>),
    attributes: &Attributes,
) -> Result<Buffers<'a>> {
    let theirs;
    (descriptor.layout, theirs) = match *spec.layout() {
        ref order @ (Layout::RowMajor | Layout::ColumnMajor) => {
            // Hurray allows no block longer than its axis, so padding never doubles a tensor.
            if let Some(room) = padded_shape(spec)
                && room.iter().zip(spec.shape()).all(|(room, extent)| room / 2 <= *extent)
                && !attributes::flag(attributes, UNPADDED)
            {
                values = pad(spec, &room, &values).into();
            }
            (contiguous(order), vec![])
        }
        Layout::Strided { ref strides, offset, stored } => {
            // Hurray's offset is in bytes, so the first element must start one.
            let bits = u128::from(dtype.bits());
            let start = |shift: u64| (u128::from(offset) + u128::from(shift)) * bits;
            let shift = (0..8).find(|&shift| start(shift) % 8 == 0).unwrap_or(0);
            if shift > 0 {
                let moves = (0..stored).map(|at| (at, at + shift));
                values = rearrange(dtype, &values, stored + shift, moves).into();
            }
            descriptor.byte_offset = (start(shift) / 8).try_into().map_err(cannot_hold)?;
            (export_strides(spec, strides, attributes)?, vec![])
        }
        Layout::Coo { .. } | Layout::Csr { .. } | Layout::Csc { .. } => {
            sparse::export(spec, indices, (dtype, &mut values), attributes)?
        }
        Layout::Paged { index_type, page_len, pages, sequences, .. } => {
            let index = index_type.dtype();
            let lens = read_indices(&index, indices[0]);
            let mut pointers = vec![0];
            lens.iter().for_each(|len| {
                pointers.push(pointers[pointers.len() - 1] + len.div_ceil(page_len))
            });
            if sequence_lens(&pointers, page_len, spec.shape()[0]) != Some(lens) {
                return Err(cannot_hold(
                    "the lengths of several sequences whose last pages are not full",
                ));
            }
            let role =
                attributes::typed(attributes, KV_ROLE, |role| KvRole::from_wire(role.as_int()?))?;
            let paged = BlockPagedLayout::new(
                narrow(page_len, "a page's length")?,
                pages,
                0,
                narrow(sequences, "a count of sequences")?,
                role.unwrap_or(KvRole::Fused),
                attributes::integer(attributes, LAYER)?,
                if index.bits() == 64 {
                    BlockTableIndexType::U64
                } else {
                    BlockTableIndexType::U32
                },
            );
            let buffers = vec![indices[1].into(), write_indices(&index, pointers)];
            (LayoutDescriptor::BlockPaged(paged), buffers)
        }
        ref other => return Err(cannot_hold(format_args!("the layout {:?}", other.name()))),
    };
    if dtype.bits() == 6 && !values.len().is_multiple_of(3) {
        let len = values.len().next_multiple_of(3);
        values.to_mut().resize(len, 0);
    }
    Ok([values].into_iter().chain(theirs).collect())
}

/// Hurray's name for a row-major or column-major `order`.
pub(super) fn contiguous(order: &Layout) -> LayoutDescriptor {
    if *order == Layout::RowMajor { LayoutDescriptor::RowMajor } else { LayoutDescriptor::ColMajor }
}

/// Gives a tensor back the layout that it had before [`import_dense`] made it strided.
fn export_strides(
    spec: &TensorSpec,
    strides: &[i64],
    attributes: &Attributes,
) -> Result<LayoutDescriptor> {
    let was = attributes::typed(attributes, LAYOUT, Value::as_str)?;
    let order = [Layout::RowMajor, Layout::ColumnMajor].into_iter().find(|order| {
        let mut shapes = [Some(spec.shape().to_vec()), padded_shape(spec)].into_iter().flatten();
        was == Some(order.name())
            && shapes.any(|shape| contiguous_strides(order, &shape) == strides)
    });
    Ok(match order {
        Some(order) => contiguous(&order),
        // Hurray has no strided scalar.
        None if strides.is_empty() => LayoutDescriptor::RowMajor,
        None => LayoutDescriptor::Strided(StridedLayout::new(strides.to_vec())),
    })
}

/// The contiguous `values` of `spec`, with zeros to fill the larger shape `room`.
fn pad(spec: &TensorSpec, room: &[u64], values: &[u8]) -> Vec<u8> {
    let (count, padded_count) = (spec.element_count(), room.iter().product());
    let axis = room.iter().zip(spec.shape()).take_while(|(a, b)| a == b).count();
    let stride = contiguous_strides(spec.layout(), room)[axis].cast_unsigned();
    let (run, padded_run) = (stride * spec.shape()[axis], stride * room[axis]);
    let moves = (0..count).map(|at| (at, at / run * padded_run + at % run));
    rearrange(spec.dtype(), values, padded_count, moves)
}
