//! Compares two tensors, a chunk at a time, and measures how they differ.
//!
//! Elements are equal if their bits are, so a NaN equals itself and 0.0 is not -0.0. With a
//! tolerance, floats are compared by value instead.

use tensorwire_codec::{DType, Layout, TensorSpec, check_headroom};

use crate::flat::{Chunks, Doubles, Elements, coordinates};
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
    Ok(gap.describe(noun, shape))
}

/// How two tensors of floats, with one shape, differ by more than `tolerance`.
pub(super) fn compare_values(
    sides: [(&TensorSpec, Elements<'_>); 2],
    tolerance: Tolerance,
) -> Result<Option<String>> {
    let shape = sides[0].0.shape();
    let mut sides =
        sides.map(|(spec, elements)| (Doubles::new(spec.dtype()), Chunks::new(elements)));
    let (total, parts, mut gap) =
        (shape.iter().product::<u64>(), sides[0].0.parts(), Gap::default());
    for start in (0..total).step_by(Doubles::CHUNK as usize) {
        let count = Doubles::CHUNK.min(total - start) as usize;
        let [a, b] = (sides.each_mut())
            .map(|(doubles, chunks)| doubles.read(chunks.take(doubles.byte_len(count))?, count));
        let (a, b) = (a?, b?);
        if a == b {
            continue;
        }
        for (position, (a, b)) in (start..).zip(a.chunks_exact(parts).zip(b.chunks_exact(parts))) {
            if let Some(distance) = tolerance.excess(a, b) {
                gap.add(position, Some(distance));
            }
        }
    }
    Ok(gap.describe("elements", shape))
}

/// How far a float may be from its counterpart `b`: `absolute + relative * |b|`, as in NumPy.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tolerance {
    pub(super) absolute: f64,
    pub(super) relative: f64,
}

impl Tolerance {
    /// The distance between two real or complex numbers, if it is too great. A NaN is close to a
    /// NaN alone, and an infinity to itself.
    #[inline]
    pub(super) fn excess(self, a: &[[u8; 8]], b: &[[u8; 8]]) -> Option<f64> {
        let (mut distance, mut size) = (0.0, 0.0);
        let grow = |sum: f64, part: f64| if sum == 0.0 { part.abs() } else { sum.hypot(part) };
        for (a, b) in a.iter().zip(b).map(|(a, b)| (f64::from_le_bytes(*a), f64::from_le_bytes(*b)))
        {
            if a != b && !(a.is_nan() && b.is_nan()) {
                distance = grow(distance, a - b);
            }
            if b.is_finite() {
                size = grow(size, b);
            }
        }
        let is_close = distance.is_finite() && distance <= self.absolute + self.relative * size;
        (!is_close).then_some(distance)
    }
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
    fn add(&mut self, position: u64, distance: Option<f64>) {
        self.count += 1;
        self.first.get_or_insert(position);
        match distance {
            Some(distance) if distance.is_nan() => self.nans += 1,
            Some(distance) => self.largest = Some(distance.max(self.largest.unwrap_or(0.0))),
            None => {}
        }
    }

    fn describe(self, noun: &str, shape: &[u64]) -> Option<String> {
        let (index, total) = (coordinates(self.first?, shape), shape.iter().product::<u64>());
        let largest =
            self.largest.map(|largest| format!(", by at most {largest:?}")).unwrap_or_default();
        let nans =
            if self.nans > 0 { format!(", {} with a NaN", self.nans) } else { String::new() };
        Some(format!("{} of {total} {noun} differ{largest}{nans}, first at {index:?}", self.count))
    }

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
            let distance = match (dtype, a_bytes.try_into(), b_bytes.try_into()) {
                // Subtracting as floats would lose the low bits.
                (DType::Int64, Ok(a), Ok(b)) => {
                    i64::from_le_bytes(a).abs_diff(i64::from_le_bytes(b)) as f64
                }
                (DType::UInt64, Ok(a), Ok(b)) => {
                    u64::from_le_bytes(a).abs_diff(u64::from_le_bytes(b)) as f64
                }
                _ => (i * parts..(i + 1) * parts).map(|k| a[k] - b[k]).fold(0.0, f64::hypot),
            };
            self.add(start + i as u64, (parts > 0).then_some(distance));
        }
        Ok(())
    }
}
