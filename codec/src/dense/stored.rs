//! The sizes of stored and of unpacked elements, and the entries of index buffers.

use crate::error::error;
use crate::{DType, IndexType, Layout, Result, TensorSpec};

pub(super) const DENSE_FORM: &str = "the dense form";

/// The bytes in one unpacked element.
pub(super) fn width(dtype: &DType) -> usize {
    dtype.bits().div_ceil(8) as usize
}

/// The bytes in the unpacked elements of `shape`, or `u64::MAX` if that overflows.
pub(super) fn unpacked_len(dtype: &DType, shape: &[u64]) -> u64 {
    shape.iter().product::<u64>().saturating_mul(width(dtype) as u64)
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

/// The entries of an index buffer that has been checked.
pub(super) fn indices(index_type: IndexType, buffer: &[u8]) -> impl Iterator<Item = usize> {
    buffer.chunks_exact(index_type.width()).map(move |index| index_type.read(index) as usize)
}
