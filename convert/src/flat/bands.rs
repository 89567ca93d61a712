//! Rearranges a large column-major or strided tensor in bounded memory. Its stored values go to a
//! temporary file, which is mapped, and row-major bands are gathered from there one at a time.

use std::io::{BufWriter, Write};

use memmap2::Mmap;
use tensorwire_codec::{Layout, StridedView, TensorSpec, check_headroom, copy_strided};

use crate::limits::check_item_bytes;
use crate::walk::Walk;
use crate::{Result, Source};

/// Larger bands mean fewer sweeps over the stored values; `diff` holds two.
const BAND_BYTES: u64 = 16 << 20;

#[derive(Debug)]
pub(super) struct Bands {
    stored: Mmap,
    shape: Vec<u64>,
    width: u64,
    /// The stored values' offset and strides, in bytes.
    offset: i64,
    strides: Vec<i64>,
    /// The row-major strides, in bytes.
    steps: Vec<i64>,
    /// The outermost axis of which one step fits in a band. Bands run along it.
    axis: usize,
    /// Bytes of the dense form given out so far, and in all.
    done: u64,
    total: u64,
    band: Vec<u8>,
}

impl Bands {
    /// Whether the tensor is of a layout that this can rearrange, and large enough to need it.
    pub(super) fn suit(spec: &TensorSpec) -> bool {
        let bits = spec.dtype().bits();
        matches!(spec.layout(), Layout::ColumnMajor | Layout::Strided { .. })
            && spec.quantization().is_none()
            && bits.is_multiple_of(8)
            && u64::from(bits / 8) <= BAND_BYTES
            && spec.dtype().byte_len(spec.element_count()).is_some_and(|len| len > BAND_BYTES)
    }

    /// Spools the payload of the walk's last head.
    pub(super) fn new(walk: &mut Walk, spec: &TensorSpec) -> Result<Self> {
        let (shape, width) = (spec.shape().to_vec(), i64::from(spec.dtype().bits() / 8));
        let total = spec.element_count() * width.cast_unsigned();
        if total > spec.byte_len() {
            check_item_bytes(&walk.context().limits, "the dense form", total)?;
        }
        let bytes_in = |axes: &[u64]| axes.iter().product::<u64>().cast_signed() * width;
        let (offset, strides) = match spec.layout() {
            // Only the stride of an axis of extent 1, which is never taken, can overflow.
            Layout::Strided { strides, offset, .. } => (
                offset.cast_signed() * width,
                strides.iter().map(|s| s.checked_mul(width).unwrap_or(0)).collect(),
            ),
            _ => (0, (0..shape.len()).map(|axis| bytes_in(&shape[..axis])).collect()),
        };
        let steps: Vec<_> = (0..shape.len()).map(|axis| bytes_in(&shape[axis + 1..])).collect();
        let axis = steps.partition_point(|step| step.cast_unsigned() > BAND_BYTES);
        let (stored, width) = (spool(walk)?, width.cast_unsigned());
        check_headroom(2 * BAND_BYTES)?;
        Ok(Self {
            stored,
            shape,
            width,
            offset,
            strides,
            steps,
            axis,
            done: 0,
            total,
            band: Vec::new(),
        })
    }

    pub(super) fn next_band(&mut self) -> Result<Option<&[u8]>> {
        if self.done == self.total {
            return Ok(None);
        }
        let axis = self.axis;
        let index = |axis: usize| self.done / self.steps[axis].cast_unsigned() % self.shape[axis];
        let corner: i64 = (0..=axis).map(|k| index(k).cast_signed() * self.strides[k]).sum();
        let step = self.steps[axis].cast_unsigned();
        let mut shape = self.shape[axis..].to_vec();
        shape[0] = (shape[0] - index(axis)).min(BAND_BYTES / step);
        self.band.resize((shape[0] * step) as usize, 0);
        copy_strided(
            &shape,
            self.width as usize,
            StridedView::new(
                &self.stored,
                (self.offset + corner).cast_unsigned(),
                &self.strides[axis..],
            ),
            StridedView::new(&mut self.band, 0, &self.steps[axis..]),
        )?;
        self.done += self.band.len() as u64;
        Ok(Some(&self.band))
    }
}

#[expect(unsafe_code, reason = "mapping a file")]
fn spool(walk: &mut Walk) -> Result<Mmap> {
    let mut file = BufWriter::new(walk.context().spool_file()?);
    while let Some(piece) = walk.next_piece()? {
        file.write_all(piece)?;
    }
    file.flush()?;
    // SAFETY: the file has no name and this is its only handle, which is closed on return, so
    // nothing can change or shorten it under the mapping.
    Ok(unsafe { Mmap::map(file.get_ref()) }?)
}
