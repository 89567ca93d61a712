//! Applies a [`Quantization`] to a tensor's elements.

use std::iter::{self, zip};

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

/// Turns `elements`, row-major and all zero bits, into those that stand for the real number zero.
pub(super) fn fill_with_zeros(tensor: &Tensor, elements: &mut [u8]) -> Result<()> {
    let Some(how) = tensor.spec().quantization() else { return Ok(()) };
    if how.scheme() == Scheme::Nf4 {
        elements.fill(NF4_ZERO);
    }
    let Some(mut zero_points) = Parameter::zero_points(tensor, how)? else { return Ok(()) };
    let (stored, mut batch) = (Number::of(tensor.dtype())?, [0.0; BATCH]);
    for elements in elements.chunks_mut(BATCH * stored.width) {
        let batch = &mut batch[..elements.len() / stored.width];
        zero_points.read_next(batch);
        stored.write_all(batch.iter().copied(), elements);
        if let Some(at) = (0..batch.len()).find(|&at| stored.read(elements, at) != batch[at]) {
            let (spec, zero_point) = (tensor.spec(), batch[at]);
            return Err(error!(
                Unsupported,
                "the missing entries of {spec} have no dense form: no element equals the zero \
                 point {zero_point}"
            ));
        }
    }
    Ok(())
}

/// Reads the scale, or the zero point, of each element of a tensor in row-major order.
struct Parameter<'a> {
    number: Number,
    stored: Elements<'a>,
    runs: Box<dyn Iterator<Item = Run>>,
    run: Run,
}

/// Neighbouring elements that all use the parameter `first`, or each the one after the last.
#[derive(Clone, Copy, Default)]
struct Run {
    first: usize,
    len: usize,
    shared: bool,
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
        Ok(Self {
            number: Number::of(dtype)?,
            stored: Elements::unpacked(dtype, &tensor.parameters()[buffer], count)?,
            runs: runs(how.granularity(), tensor.shape()),
            run: Run::default(),
        })
    }

    fn read_next(&mut self, mut numbers: &mut [f64]) {
        let Self { number, stored, runs, run } = self;
        while !numbers.is_empty() {
            if run.len == 0 {
                *run = runs.next().expect("a run for each element");
            }
            let (now, later) = numbers.split_at_mut(run.len.min(numbers.len()));
            if run.shared {
                now.fill(number.read(stored, run.first));
            } else {
                number.read_all(&stored[run.first * number.width..], now);
                run.first += now.len();
            }
            (run.len, numbers) = (run.len - now.len(), later);
        }
    }
}

/// The runs of a tensor that is not empty. They may go on past its end.
fn runs(granularity: Granularity, shape: &[u64]) -> Box<dyn Iterator<Item = Run>> {
    let size = |extents: &[u64]| extents.iter().product::<u64>() as usize;
    let shared = |first, len| Run { first, len, shared: true };
    let each = |first, len| Run { first, len, shared: false };
    match granularity {
        Granularity::Tensor => Box::new(iter::once(shared(0, size(shape)))),
        Granularity::Channel { axis } => match (shape[axis] as usize, size(&shape[axis + 1..])) {
            (channels, 1) => Box::new(iter::repeat(each(0, channels))),
            (channels, inner) => Box::new((0..channels).cycle().map(move |at| shared(at, inner))),
        },
        Granularity::Block { axis, len } => {
            let (extent, len) = (shape[axis] as usize, len.min(shape[axis]) as usize);
            let lens = (0..extent).step_by(len).map(move |start| len.min(extent - start));
            let blocks = lens.cycle().enumerate();
            match size(&shape[axis + 1..]) {
                1 => Box::new(blocks.map(move |(at, len)| shared(at, len))),
                inner => Box::new(
                    blocks.flat_map(move |(at, len)| iter::repeat_n(each(at * inner, inner), len)),
                ),
            }
        }
    }
}
