//! Lays one tensor's stored elements out row-major, unpacked.
//!
//! Callers check the layout and the result's size first. Indices are trusted: a [`Tensor`] exists
//! only if they are in bounds.

use std::ops::Deref;

use super::dequantize::fill_with_zeros;
use super::sparse::Entries;
use super::strided::{compact_strides, row_major_strides};
use super::{packing, unpacked_len, width};
use crate::error::error;
use crate::{
    Buffer, DType, IndexType, Layout, Result, StridedView, Tensor, TensorSpec, copy_strided,
};

/// Unpacked elements, borrowed where the stored ones will do.
pub(super) enum Elements<'a> {
    Stored(&'a [u8]),
    Made(Buffer),
}

impl<'a> Elements<'a> {
    pub(super) fn unpacked(dtype: &DType, packed: &'a [u8], count: u64) -> Result<Self> {
        match dtype.bits() {
            ..8 => packing::unpacked(dtype, packed, count).map(Self::Made),
            _ => Ok(Self::Stored(packed)),
        }
    }

    /// A tensor's values in the order they are stored.
    pub(super) fn of(tensor: &'a Tensor) -> Result<Self> {
        Self::unpacked(tensor.dtype(), tensor.values(), stored_count(tensor.spec())?)
    }
}

impl Deref for Elements<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Made(buffer) => buffer,
        }
    }
}

/// Refuses an extension layout.
pub(super) fn check_layout(spec: &TensorSpec) -> Result<()> {
    stored_count(spec).map(drop)
}

/// How many elements the values buffer holds.
pub(super) fn stored_count(spec: &TensorSpec) -> Result<u64> {
    let after = |axes: usize| spec.shape()[axes..].iter().product::<u64>();
    Ok(match *spec.layout() {
        Layout::RowMajor | Layout::ColumnMajor => after(0),
        Layout::Strided { stored, .. } => stored,
        Layout::Coo { entries, sparse_rank, .. } => entries * after(sparse_rank),
        Layout::Csr { entries, .. } | Layout::Csc { entries, .. } => entries,
        Layout::Paged { pages, page_len, .. } => pages * page_len * after(1),
        Layout::Extension { ref name, .. } => {
            return Err(error!(
                Unsupported,
                "the elements of the extension layout {name:?} cannot be located"
            ));
        }
    })
}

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

/// The entries of an index buffer that has been checked.
pub(super) fn indices(index_type: IndexType, buffer: &[u8]) -> impl Iterator<Item = usize> {
    buffer.chunks_exact(index_type.width()).map(move |index| index_type.read(index) as usize)
}
