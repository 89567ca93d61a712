//! Lays one tensor's stored elements out row-major, unpacked.
//!
//! Callers check the layout and the result's size first. Indices are trusted: a [`Tensor`] exists
//! only if they are in bounds.

use std::ops::Deref;

use super::number::Number;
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
        scatter(tensor.dtype(), entries, &values, &mut dense)?;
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

/// Where a sparse tensor's entries go, in the order they are stored.
pub(super) struct Entries<'a> {
    /// Each entry's row-major position, counted in entries.
    pub(super) slots: Box<dyn Iterator<Item = usize> + 'a>,
    /// How many trailing axes an entry spans; more than none for hybrid COO.
    pub(super) dense_shape: &'a [u64],
}

impl<'a> Entries<'a> {
    /// `None` unless the layout is sparse.
    pub(super) fn of(tensor: &'a Tensor) -> Option<Self> {
        let (shape, buffers) = (tensor.shape(), tensor.buffers());
        match *tensor.spec().layout() {
            Layout::Coo { index_type, entries, sparse_rank } => {
                let (sparse_shape, dense_shape) = shape.split_at(sparse_rank);
                let (entries, width) = (entries as usize, index_type.width());
                let slot = move |entry: usize| {
                    sparse_shape.iter().enumerate().fold(0, |slot, (axis, &extent)| {
                        let index = &buffers[0][(axis * entries + entry) * width..][..width];
                        slot * extent as usize + index_type.read(index) as usize
                    })
                };
                Some(Self { slots: Box::new((0..entries).map(slot)), dense_shape })
            }
            ref layout @ (Layout::Csr { index_type, .. } | Layout::Csc { index_type, .. }) => {
                let (columns, width) = (shape[1] as usize, index_type.width());
                let by_rows = matches!(layout, Layout::Csr { .. });
                let (major_step, minor_step) = if by_rows { (columns, 1) } else { (1, columns) };
                let pointers = || indices(index_type, &buffers[0]);
                let lines = pointers().zip(pointers().skip(1)).enumerate();
                let slots = lines.flat_map(move |(major, (start, end))| {
                    indices(index_type, &buffers[1][start * width..end * width])
                        .map(move |minor| major * major_step + minor * minor_step)
                });
                Some(Self { slots: Box::new(slots), dense_shape: &[] })
            }
            _ => None,
        }
    }
}

/// Copies the first entry for each slot, so that a lone one keeps its bits, and adds the rest.
fn scatter(dtype: &DType, entries: Entries<'_>, values: &[u8], dense: &mut [u8]) -> Result<()> {
    let len = unpacked_len(dtype, entries.dense_shape) as usize;
    let taken = &mut *Buffer::zeroed((dense.len() / len).div_ceil(8) as u64)?;
    for (slot, entry) in entries.slots.zip(values.chunks_exact(len)) {
        let (place, bit) = (&mut dense[slot * len..][..len], 1 << (slot % 8));
        match taken[slot / 8] & bit {
            0 => place.copy_from_slice(entry),
            _ => Number::of(dtype)?.add(place, entry),
        }
        taken[slot / 8] |= bit;
    }
    Ok(())
}

/// The entries of an index buffer that has been checked.
pub(super) fn indices(index_type: IndexType, buffer: &[u8]) -> impl Iterator<Item = usize> {
    buffer.chunks_exact(index_type.width()).map(move |index| index_type.read(index) as usize)
}
