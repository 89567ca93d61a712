//! Applies a [`Quantization`] to a tensor's elements.

use std::iter;

use super::expand::{self, Elements};
use super::float::power_of_two;
use super::number::Number;
use super::unpacked_len;
use crate::error::error;
use crate::{Buffer, DType, Granularity, Quantization, Result, Scheme, Tensor};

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

const NF4_ZERO: u8 = 7;

/// How many elements are in flight as `f64`.
const BATCH: usize = 256;

/// The tensor's real numbers, row-major, in `target`, which is a float type.
pub(super) fn dequantize(tensor: &Tensor, how: &Quantization, target: &DType) -> Result<Buffer> {
    let (dtype, shape) = (tensor.dtype(), tensor.shape());
    let mut result = Buffer::for_overwrite(unpacked_len(target, shape))?;
    if result.is_empty() {
        return Ok(result);
    }
    let (stored, real) = (Number::of(dtype)?, Number::of(target)?);
    let scales = Parameter::scales(tensor, how)?;
    let zero_points = Parameter::zero_points(tensor, how)?;
    let unit = match how.scheme() {
        Scheme::Mx if dtype.is_integer() => power_of_two(2 - dtype.bits() as i32),
        _ => 1.0,
    };
    let level = |element: f64| match how.scheme() {
        Scheme::Nf4 => NF4_LEVELS[element as usize].into(),
        Scheme::Affine | Scheme::Mx => element * unit,
    };

    let elements = expand::elements(tensor)?;
    let mut groups = groups(how.granularity(), shape);
    let (mut scale, mut zero_point, mut left) = (0.0, 0.0, 0);
    let mut batch = [0.0; BATCH];
    let batches = elements.chunks(BATCH * stored.width).zip(result.chunks_mut(BATCH * real.width));
    for (elements, result) in batches {
        let numbers = &mut batch[..elements.len() / stored.width];
        stored.read_all(elements, numbers);
        for number in &mut *numbers {
            if left == 0 {
                let at;
                (at, left) = groups.next().expect("a group for each element");
                scale = scales.read(at);
                zero_point = zero_points.as_ref().map_or(0.0, |zero_points| zero_points.read(at));
            }
            left -= 1;
            let product = scale * (level(*number) - zero_point);
            *number = if *target == DType::Float64 { product } else { (product as f32).into() };
        }
        real.write_all(numbers.iter().copied(), result);
    }
    Ok(result)
}

/// Turns `elements`, row-major and all zero bits, into those that stand for the real number zero.
pub(super) fn fill_with_zeros(tensor: &Tensor, mut elements: &mut [u8]) -> Result<()> {
    let Some(how) = tensor.spec().quantization() else { return Ok(()) };
    if how.scheme() == Scheme::Nf4 {
        elements.fill(NF4_ZERO);
    }
    let Some(zero_points) = Parameter::zero_points(tensor, how)? else { return Ok(()) };
    let stored = Number::of(tensor.dtype())?;
    let mut groups = groups(how.granularity(), tensor.shape());
    while !elements.is_empty() {
        let (at, len) = groups.next().expect("a group for each element");
        let run = elements.split_off_mut(..len * stored.width).expect("groups that add up");
        let zero_point = zero_points.read(at);
        stored.write_all(iter::repeat(zero_point), run);
        if stored.read(run, 0) != zero_point {
            return Err(error!(
                Unsupported,
                "the missing entries of {} have no dense form: no element equals the zero point \
                 {zero_point}",
                tensor.spec()
            ));
        }
    }
    Ok(())
}

/// A tensor's scales or its zero points.
struct Parameter<'a> {
    number: Number,
    elements: Elements<'a>,
}

impl<'a> Parameter<'a> {
    fn scales(tensor: &'a Tensor, how: &Quantization) -> Result<Self> {
        Self::new(tensor, how, how.scale_type(), 0)
    }

    fn zero_points(tensor: &'a Tensor, how: &Quantization) -> Result<Option<Self>> {
        how.zero_point_type().map(|dtype| Self::new(tensor, how, dtype, 1)).transpose()
    }

    fn new(tensor: &'a Tensor, how: &Quantization, dtype: &DType, buffer: usize) -> Result<Self> {
        let count = how.parameter_shape(tensor.shape())?.iter().product();
        let elements = Elements::unpacked(dtype, &tensor.parameters()[buffer], count)?;
        Ok(Self { number: Number::of(dtype)?, elements })
    }

    fn read(&self, index: usize) -> f64 {
        self.number.read(&self.elements, index)
    }
}

/// The runs of row-major elements that share their parameters: the parameters' index, and the
/// run's length. `shape` is not empty.
fn groups(granularity: Granularity, shape: &[u64]) -> Box<dyn Iterator<Item = (usize, usize)>> {
    let size = |extents: &[u64]| extents.iter().product::<u64>() as usize;
    let split =
        |axis: usize| (size(&shape[..axis]), shape[axis] as usize, size(&shape[axis + 1..]));
    match granularity {
        Granularity::Tensor => Box::new([(0, size(shape))].into_iter()),
        Granularity::Channel { axis } => {
            let (_, channels, inner) = split(axis);
            Box::new((0..channels).cycle().map(move |channel| (channel, inner)))
        }
        Granularity::Block { axis, len } => {
            let ((outer, extent, inner), len) = (split(axis), len.min(shape[axis]) as usize);
            let blocks = extent.div_ceil(len);
            let rows = (0..outer * blocks).map(move |at| (at, len.min(extent - at % blocks * len)));
            if inner == 1 {
                return Box::new(rows);
            }
            Box::new(rows.flat_map(move |(at, rows)| {
                (at * inner..(at + 1) * inner).cycle().take(rows * inner).map(|at| (at, 1))
            }))
        }
    }
}
