//! Lays one tensor's stored elements out row-major, unpacked.
//!
//! Callers check the layout and the result's size first. Indices are trusted: a [`Tensor`] exists
//! only if they are in bounds.

use super::packing::Elements;
use super::parameters::fill_with_zeros;
use super::sparse::Entries;
use super::stored::{indices, unpacked_len, width};
use crate::strided::view::{compact_strides, row_major_strides};
use crate::{Buffer, Layout, Result, StridedView, Tensor, TensorSpec, copy_strided};

/// The tensor's elements, row-major.
pub(super) fn elements(tensor: &Tensor) -> Result<Elements<'_>> {
    match tensor.spec().layout() {
        Layout::RowMajor => Elements::of(tensor),
        _ => row_major(tensor).map(Elements::Made),
    }
}

/// The tensor's elements, row-major, in a new buffer.
pub(super) fn row_major(tensor: &Tensor) -> Result<Buffer> {
    let (shape, width) = (tensor.shape(), width(tensor.dtype()));
    let (len, sparse) = (unpacked_len(tensor.dtype(), shape), Entries::of(tensor));
    let mut dense =
        if sparse.is_some() { Buffer::zeroed(len) } else { Buffer::for_overwrite(len) }?;
    if len == 0 {
        return Ok(dense);
    }
    let values = Elements::of(tensor)?;
    if let Some(entries) = sparse {
        fill_with_zeros(tensor, &mut dense)?;
        entries.scatter(tensor.dtype(), &values, &mut dense)?;
    } else if let Some((offset, strides)) = strides(tensor.spec()) {
        let compact = row_major_strides(shape, width);
        let source = StridedView::new(&*values, offset, &strides);
        copy_strided(shape, width, source, StridedView::new(&mut *dense, 0, &compact))?;
    } else if let Layout::Paged { index_type, page_len, .. } = *tensor.spec().layout() {
        let token = dense.len() / shape[0] as usize;
        let page = token * page_len as usize;
        let mut table = indices(index_type, &tensor.buffers()[1]);
        let mut rest = &mut *dense;
        for tokens in indices(index_type, &tensor.buffers()[0]) {
            let sequence = rest.split_off_mut(..tokens * token).expect("lengths that add up");
            for (piece, id) in sequence.chunks_mut(page).zip(&mut table) {
                piece.copy_from_slice(&values[id * page..][..piece.len()]);
            }
        }
    }
    Ok(dense)
}

/// The offset and strides, in unpacked bytes, of a layout that has them. The tensor is not empty.
pub(super) fn strides(spec: &TensorSpec) -> Option<(u64, Vec<i64>)> {
    let (shape, width) = (spec.shape(), width(spec.dtype()));
    match spec.layout() {
        Layout::RowMajor => Some((0, row_major_strides(shape, width))),
        Layout::ColumnMajor => Some((0, compact_strides(shape.iter(), width))),
        Layout::Strided { strides, offset, .. } => {
            // Only the stride of an axis of one element can overflow, and it is never used.
            let in_bytes = strides.iter().map(|stride| stride.wrapping_mul(width as i64));
            Some((offset * width as u64, in_bytes.collect()))
        }
        _ => None,
    }
}
