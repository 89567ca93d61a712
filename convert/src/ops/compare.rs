//! Compares two tensors of one spec, a chunk at a time, and measures how they differ.
//!
//! Elements are equal if their bits are, so a NaN equals itself and 0.0 is not -0.0.

use tensorwire_codec::{DType, Layout, TensorSpec, check_headroom};

use crate::flat::{Elements, changed};
use crate::{PIECE_BYTES, Result};

/// How the tensors differ, in words; `None` if they are equal.
pub(super) fn compare(
    spec: &TensorSpec,
    a: Elements<'_>,
    b: Elements<'_>,
) -> Result<Option<String>> {
    let (mut a, mut b) = (Chunks::new(a), Chunks::new(b));
    if let Layout::Extension { .. } = spec.layout() {
        return compare_buffer("stored bytes", &DType::UInt8, &[spec.byte_len()], &mut a, &mut b);
    }
    let mut findings = Vec::new();
    if let Some(quantization) = spec.quantization() {
        let shape = quantization.parameter_shape(spec.shape())?;
        let parameters = [
            ("scales", Some(quantization.scale_type())),
            ("zero points", quantization.zero_point_type()),
        ];
        for (noun, dtype) in parameters {
            if let Some(dtype) = dtype {
                findings.extend(compare_buffer(noun, dtype, &shape, &mut a, &mut b)?);
            }
        }
    }
    findings.extend(compare_buffer("elements", spec.dtype(), spec.shape(), &mut a, &mut b)?);
    Ok((!findings.is_empty()).then(|| findings.join("; ")))
}

fn compare_buffer(
    noun: &str,
    dtype: &DType,
    shape: &[u64],
    a: &mut Chunks<'_>,
    b: &mut Chunks<'_>,
) -> Result<Option<String>> {
    let (total, bits) = (shape.iter().product::<u64>(), u64::from(dtype.bits()));
    // Packed elements meet a byte boundary at every eighth.
    let per_chunk = (PIECE_BYTES as u64 / bits * 8).max(1);
    let mut gap = Gap::default();
    for start in (0..total).step_by(per_chunk as usize) {
        let count = per_chunk.min(total - start);
        let len = (count * bits).div_ceil(8) as usize;
        let chunks = [a.take(len)?, b.take(len)?];
        if chunks[0] != chunks[1] {
            gap.measure(dtype, chunks, start, count as usize)?;
        }
    }
    let Some(mut position) = gap.first else { return Ok(None) };
    let mut index = vec![0; shape.len()];
    for (coordinate, extent) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % extent, position / extent);
    }
    let largest =
        gap.largest.map(|largest| format!(", by at most {largest:?}")).unwrap_or_default();
    let nans = if gap.nans > 0 { format!(", {} with a NaN", gap.nans) } else { String::new() };
    Ok(Some(format!("{} of {total} {noun} differ{largest}{nans}, first at {index:?}", gap.count)))
}

/// The differences so far.
#[derive(Default)]
struct Gap {
    count: u64,
    nans: u64,
    first: Option<u64>,
    largest: Option<f64>,
}

impl Gap {
    /// Takes two chunks of `count` elements, the first of which is number `start`.
    fn measure(
        &mut self,
        dtype: &DType,
        chunks: [&[u8]; 2],
        start: u64,
        count: usize,
    ) -> Result<()> {
        let width = dtype.bits().div_ceil(8) as usize;
        let parts = match dtype {
            DType::Extension(_) => 0,
            DType::Complex64 | DType::Complex128 => 2,
            _ => 1,
        };
        // One element of an extension type may be very wide.
        check_headroom(2 * (count * width) as u64)?;
        let [a, b] = chunks.map(|packed| -> Result<_> {
            let (mut bytes, mut numbers) = (vec![0; count * width], vec![0.0; count * parts]);
            dtype.unpack(packed, &mut bytes)?;
            if parts > 0 {
                dtype.read_f64(packed, &mut numbers)?;
            }
            Ok((bytes, numbers))
        });
        let ((a_bytes, a), (b_bytes, b)) = (a?, b?);
        let elements = a_bytes.chunks_exact(width).zip(b_bytes.chunks_exact(width));
        for (i, (a_bytes, b_bytes)) in elements.enumerate().filter(|(_, (a, b))| a != b) {
            self.count += 1;
            self.first.get_or_insert(start + i as u64);
            let distance = match (dtype, a_bytes.try_into(), b_bytes.try_into()) {
                (DType::Extension(_), ..) => continue,
                // Subtracting as floats would lose the low bits.
                (DType::Int64, Ok(a), Ok(b)) => {
                    i64::from_le_bytes(a).abs_diff(i64::from_le_bytes(b)) as f64
                }
                (DType::UInt64, Ok(a), Ok(b)) => {
                    u64::from_le_bytes(a).abs_diff(u64::from_le_bytes(b)) as f64
                }
                _ => (i * parts..(i + 1) * parts).map(|k| a[k] - b[k]).fold(0.0, f64::hypot),
            };
            if distance.is_nan() {
                self.nans += 1;
            } else {
                self.largest = Some(distance.max(self.largest.unwrap_or(0.0)));
            }
        }
        Ok(())
    }
}

/// Cuts a tensor's pieces anew, since two inputs cut theirs in different places.
struct Chunks<'a> {
    elements: Elements<'a>,
    held: Vec<u8>,
    start: usize,
}

impl<'a> Chunks<'a> {
    fn new(elements: Elements<'a>) -> Self {
        Self { elements, held: Vec::new(), start: 0 }
    }

    fn take(&mut self, len: usize) -> Result<&[u8]> {
        while self.held.len() - self.start < len {
            self.held.drain(..std::mem::take(&mut self.start));
            let piece = self.elements.next_piece()?.ok_or_else(changed)?;
            self.held.try_reserve(piece.len()).map_err(std::io::Error::from)?;
            self.held.extend_from_slice(piece);
        }
        self.start += len;
        Ok(&self.held[self.start - len..self.start])
    }
}
