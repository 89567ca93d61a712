//! Copies N-dimensional boxes of elements between byte slices, once their bounds have been checked.

use super::copy::{Axis, Copier};
use crate::Result;
use crate::error::error;

/// Elements that lie in a byte buffer, as in NumPy: element `i` starts at byte
/// `offset + Σ i[k]·strides[k]`.
#[derive(Clone, Copy, Debug)]
pub struct StridedView<'a, B> {
    bytes: B,
    offset: u64,
    strides: &'a [i64],
}

impl<'a, B: AsRef<[u8]>> StridedView<'a, B> {
    /// A view of `bytes`. The offset and the strides are in bytes; strides may be zero or negative.
    pub fn new(bytes: B, offset: u64, strides: &'a [i64]) -> Self {
        Self { bytes, offset, strides }
    }

    /// Checks that a box, which is not empty, lies within the bytes.
    fn check(&self, side: &str, shape: &[u64], element_bytes: usize) -> Result<()> {
        let (lowest, highest) = reach(shape, self.strides, self.offset);
        let (end, len) = (highest.saturating_add(element_bytes as i128), self.bytes.as_ref().len());
        if lowest < 0 || end > len as i128 {
            return Err(error!(
                Misuse,
                "a copy's {side} is out of bounds: it reaches bytes {lowest} to {end} of {len}"
            ));
        }
        Ok(())
    }
}

/// Copies a box of `shape`, whose elements are `element_bytes` long, from `source` to `target`.
///
/// Nothing is written if either view is out of bounds. Where the target's elements overlap each
/// other, it is unspecified which is written last.
///
/// ```
/// use tensorwire_codec::{StridedView, copy_strided};
///
/// let mut transposed = [0; 6];
/// let source = StridedView::new(&b"abcdef"[..], 0, &[3, 1]);
/// copy_strided(&[2, 3], 1, source, StridedView::new(&mut transposed[..], 0, &[1, 2]))?;
/// assert_eq!(&transposed, b"adbecf");
/// # Ok::<(), tensorwire_codec::Error>(())
/// ```
pub fn copy_strided(
    shape: &[u64],
    element_bytes: usize,
    source: StridedView<'_, &[u8]>,
    target: StridedView<'_, &mut [u8]>,
) -> Result<()> {
    if let Some(copier) = copier(shape, element_bytes, &source, &target)? {
        let from = source.bytes.as_ptr().wrapping_add(source.offset as usize);
        let to = target.bytes.as_mut_ptr().wrapping_add(target.offset as usize);
        // SAFETY: each box was found to lie in its slice, and the target's is borrowed exclusively.
        unsafe { copier.copy(from, to) }
    }
    Ok(())
}

/// Like [`copy_strided`], but calls `combine` with each run of the target and of the source.
pub(crate) fn combine_strided(
    shape: &[u64],
    element_bytes: usize,
    source: StridedView<'_, &[u8]>,
    target: StridedView<'_, &mut [u8]>,
    combine: impl Fn(&mut [u8], &[u8]),
) -> Result<()> {
    if let Some(copier) = copier(shape, element_bytes, &source, &target)? {
        let run = |first: u64, at: isize| {
            let start = (first as usize).wrapping_add_signed(at);
            start..start + copier.run
        };
        let (from, to) = (source.offset, target.offset);
        copier.visit(|s, t| combine(&mut target.bytes[run(to, t)], &source.bytes[run(from, s)]));
    }
    Ok(())
}

/// The lowest and highest positions of the elements of a box that is not empty.
pub(crate) fn reach(shape: &[u64], strides: &[i64], offset: u64) -> (i128, i128) {
    let spans = shape.iter().zip(strides).map(|(&len, &step)| i128::from(len - 1) * step as i128);
    spans.fold((offset.into(), offset.into()), |(lowest, highest), span| {
        (lowest.saturating_add(span.min(0)), highest.saturating_add(span.max(0)))
    })
}

/// The strides of elements that lie end to end, given the axes' extents from fastest to slowest.
pub(crate) fn compact_strides<'a>(
    extents: impl Iterator<Item = &'a u64>,
    element_bytes: usize,
) -> Vec<i64> {
    let next = |step: &mut i64, &extent: &u64| Some(std::mem::replace(step, *step * extent as i64));
    extents.scan(element_bytes as i64, next).collect()
}

/// The strides of a row-major tensor that is not empty and fits in memory.
pub(crate) fn row_major_strides(shape: &[u64], element_bytes: usize) -> Vec<i64> {
    let mut strides = compact_strides(shape.iter().rev(), element_bytes);
    strides.reverse();
    strides
}

/// `None` if there is nothing to copy.
fn copier(
    shape: &[u64],
    element_bytes: usize,
    source: &StridedView<'_, &[u8]>,
    target: &StridedView<'_, &mut [u8]>,
) -> Result<Option<Copier>> {
    let (from, to) = (source.strides, target.strides);
    if from.len() != shape.len() || to.len() != shape.len() {
        return Err(error!(Misuse, "strides {from:?} and {to:?} do not fit the shape {shape:?}"));
    }
    if element_bytes == 0 || shape.contains(&0) {
        return Ok(None);
    }
    source.check("source", shape, element_bytes)?;
    target.check("target", shape, element_bytes)?;
    // Zero strides would otherwise let a small target take any amount of time.
    let total = shape.iter().fold(element_bytes as u64, |total, &len| total.saturating_mul(len));
    if total > target.bytes.len() as u64 {
        return Err(error!(Misuse, "a copy's target is too small for the shape {shape:?}"));
    }
    let axis = |k: usize| Axis {
        len: shape[k] as usize,
        source: from[k] as isize,
        target: to[k] as isize,
    };
    Ok(Some(Copier::new((0..shape.len()).map(axis), element_bytes)))
}
