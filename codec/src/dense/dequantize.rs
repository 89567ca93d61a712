//! Applies a [`Quantization`] to a tensor's elements.

use std::iter::zip;

use super::expand;
use super::float::power_of_two;
use super::number::Number;
use super::parameters::{BATCH, Parameter};
use super::stored::unpacked_len;
use crate::{Buffer, DType, Quantization, Result, Scheme, Tensor};

/// The levels of NormalFloat4, from QLoRA (Dettmers et al., 2023).
const NF4_LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// The tensor's real numbers, row-major, in `target`, which is a float type.
pub(super) fn dequantize(tensor: &Tensor, how: &Quantization, target: &DType) -> Result<Buffer> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let mut result = Buffer::for_overwrite(unpacked_len(target, shape))?;
    if result.is_empty() {
        return Ok(result);
    }
    let (stored, real) = (Number::of(dtype)?, Number::of(target)?);
    let mut scales = Parameter::scales(tensor, how)?;
    let mut zero_points = Parameter::zero_points(tensor, how)?;
    let table = (stored.width == 1).then(|| levels(how.scheme(), dtype, stored));

    let elements = expand::elements(tensor)?;
    let [mut levels, mut factors, mut zeros] = [[0.0; BATCH]; 3];
    let batches = elements.chunks(BATCH * stored.width).zip(result.chunks_mut(BATCH * real.width));
    for (elements, result) in batches {
        let count = elements.len() / stored.width;
        match &table {
            Some(table) => zip(&mut levels, elements).for_each(|(to, &q)| *to = table[q as usize]),
            None => stored.read_all(elements, &mut levels),
        }
        scales.read_next(&mut factors[..count]);
        if let Some(zero_points) = &mut zero_points {
            zero_points.read_next(&mut zeros[..count]);
        }
        let products = (0..count).map(|i| factors[i] * (levels[i] - zeros[i]));
        match target {
            DType::Float64 => real.write_all(products, result),
            _ => real.write_all(products.map(|product| (product as f32).into()), result),
        }
    }
    Ok(result)
}

/// What each code of a type of at most a byte stands for, before scales and zero points.
fn levels(scheme: Scheme, dtype: &DType, stored: Number) -> Vec<f64> {
    let unit = match scheme {
        Scheme::Nf4 => return NF4_LEVELS.map(f64::from).into(),
        Scheme::Mx if dtype.is_integer() => power_of_two(2 - dtype.bits() as i32),
        Scheme::Mx | Scheme::Affine => 1.0,
    };
    (0..1 << dtype.bits()).map(|code: u32| stored.read(&[code as u8], 0) * unit).collect()
}
