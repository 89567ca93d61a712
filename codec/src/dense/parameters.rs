//! A quantized tensor's scales and zero points, element by element.

use std::iter;

use super::number::Number;
use super::packing::Elements;
use crate::error::error;
use crate::{Buffer, DType, Granularity, Quantization, Result, Scheme, Tensor};

const NF4_ZERO: u8 = 7;

/// How many elements are in flight as `f64`.
pub(super) const BATCH: usize = 256;

impl Tensor {
    /// The scales, then the zero points if there are any. The layout must not be an extension.
    pub(super) fn parameters(&self) -> &[Buffer] {
        let count = self.spec.quantization().map_or(0, |q| 1 + q.zero_point_type.iter().len());
        let values = self.buffers.len() - 1;
        &self.buffers[values - count..values]
    }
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
pub(super) struct Parameter<'a> {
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
    pub(super) fn scales(tensor: &'a Tensor, how: &Quantization) -> Result<Self> {
        Self::new(tensor, how, how.scale_type(), 0)
    }

    pub(super) fn zero_points(tensor: &'a Tensor, how: &Quantization) -> Result<Option<Self>> {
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

    pub(super) fn read_next(&mut self, mut numbers: &mut [f64]) {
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
