//! Finds where a sparse tensor's entries go, and sums those that go to the same place.

use super::number::Number;
use super::stored::{indices, unpacked_len};
use crate::{Buffer, DType, Layout, Result, Tensor};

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

    /// Copies the first entry for each slot, so that a lone one keeps its bits, and adds the rest.
    pub(super) fn scatter(self, dtype: &DType, values: &[u8], dense: &mut [u8]) -> Result<()> {
        let len = unpacked_len(dtype, self.dense_shape) as usize;
        let taken = &mut *Buffer::zeroed((dense.len() / len).div_ceil(8) as u64)?;
        for (slot, entry) in self.slots.zip(values.chunks_exact(len)) {
            let (place, bit) = (&mut dense[slot * len..][..len], 1 << (slot % 8));
            match taken[slot / 8] & bit {
                0 => place.copy_from_slice(entry),
                _ => Number::of(dtype)?.add(place, entry),
            }
            taken[slot / 8] |= bit;
        }
        Ok(())
    }
}
