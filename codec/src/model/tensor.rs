//! Tensors, and the specs that describe them without their data.

use std::sync::Arc;
use std::{fmt, slice};

use smallvec::{SmallVec, smallvec};

use crate::error::error;
use crate::text::Escaped;
use crate::validate::content::ContentCheck;
use crate::{Buffer, DType, Layout, MAX_RANK, Quantization, Result};

/// Holds the dimensions of most tensors without an allocation.
pub(crate) type Dims = SmallVec<[u64; 4]>;

/// All there is to know of a tensor but its bytes. The sizes of its buffers follow from the rest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    dtype: DType,
    shape: Dims,
    byte_len: u64,
    /// `None` for the common case, a row-major tensor that is not quantized.
    detail: Option<Arc<Detail>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Detail {
    layout: Layout,
    quantization: Option<Quantization>,
    buffer_lens: Vec<u64>,
    tail_bits: Vec<u8>,
}

impl TensorSpec {
    /// A dense row-major tensor of at most 64 dimensions.
    #[inline]
    pub fn new(dtype: DType, shape: impl AsRef<[u64]>) -> Result<Self> {
        Self::row_major(dtype, Dims::from_slice(shape.as_ref()))
    }

    #[inline]
    pub(crate) fn row_major(dtype: DType, shape: Dims) -> Result<Self> {
        if shape.len() > MAX_RANK {
            return Err(error!(
                Invalid,
                "a rank of {} is over the limit of {MAX_RANK}",
                shape.len()
            ));
        }
        let byte_len = Extent::of(&dtype, &shape)?.bytes;
        Ok(Self::already_checked(dtype, shape, byte_len))
    }

    #[inline]
    pub(crate) fn already_checked(dtype: DType, shape: Dims, byte_len: u64) -> Self {
        Self { dtype, shape, byte_len, detail: None }
    }

    /// The same elements in another layout, which must fit the shape.
    pub fn with_layout(self, layout: Layout) -> Result<Self> {
        let quantization = self.quantization().cloned();
        self.with_detail(layout, quantization)
    }

    /// The same elements with a quantization, which must fit their type, or with `None` without one.
    pub fn with_quantization(self, quantization: impl Into<Option<Quantization>>) -> Result<Self> {
        let layout = self.layout().clone();
        self.with_detail(layout, quantization.into())
    }

    pub(crate) fn with_detail(
        self,
        layout: Layout,
        quantization: Option<Quantization>,
    ) -> Result<Self> {
        let Self { dtype, shape, .. } = self;
        if layout == Layout::RowMajor && quantization.is_none() {
            return Self::row_major(dtype, shape);
        }
        let [indices, values] = layout.extents(&dtype, &shape)?;
        let parameters = quantization.as_ref().map_or(Ok(vec![]), |q| q.extents(&dtype, &shape))?;
        let extents = [indices, parameters, values].concat();
        let (buffer_lens, tail_bits): (Vec<_>, _) =
            extents.iter().map(|e| (e.bytes, e.tail_bits)).unzip();
        let byte_len = buffer_lens
            .iter()
            .try_fold(0i64, |sum, &len| sum.checked_add_unsigned(len))
            .ok_or_else(|| too_large(&shape))?;
        let detail = Detail { layout, quantization, buffer_lens, tail_bits };
        Ok(Self {
            dtype,
            shape,
            byte_len: byte_len.cast_unsigned(),
            detail: Some(Arc::new(detail)),
        })
    }

    /// The type of the stored elements.
    #[inline]
    pub fn dtype(&self) -> &DType {
        &self.dtype
    }

    /// The extent of each axis.
    #[inline]
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// Where the elements lie in the buffers.
    pub fn layout(&self) -> &Layout {
        self.detail.as_ref().map_or(&Layout::RowMajor, |detail| &detail.layout)
    }

    /// The quantization, if there is one.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.detail.as_ref()?.quantization.as_ref()
    }

    /// Whether the tensor is row-major and not quantized, so that its one buffer is its elements.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.detail.is_none()
    }

    /// The product of the shape.
    pub fn element_count(&self) -> u64 {
        self.shape.iter().product()
    }

    /// The length of each buffer, in the order that [`Layout`] gives.
    #[inline]
    pub fn buffer_lens(&self) -> &[u64] {
        self.detail.as_ref().map_or(slice::from_ref(&self.byte_len), |detail| &detail.buffer_lens)
    }

    /// The length of all buffers together.
    #[inline]
    pub fn byte_len(&self) -> u64 {
        self.byte_len
    }

    /// How many bits of a buffer's last byte hold elements; 0 means all.
    #[inline]
    pub(crate) fn tail_bits(&self, buffer: usize) -> u8 {
        match &self.detail {
            Some(detail) => detail.tail_bits[buffer],
            None => tail_bits(&self.dtype, self.element_count()),
        }
    }

    /// Refuses `self`, a spec that arrived, unless it is what the caller `expected`.
    #[inline]
    pub fn check_matches(&self, expected: &Self) -> Result<()> {
        if self != expected {
            return Err(error!(Mismatch, "expected a tensor of {expected}, found {self}"));
        }
        Ok(())
    }
}

impl fmt::Display for TensorSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.dtype, self.shape())?;
        if *self.layout() != Layout::RowMajor {
            write!(f, " {}", Escaped(self.layout().name()))?;
        }
        self.quantization().map_or(Ok(()), |q| write!(f, " quantized ({:?})", q.scheme()))
    }
}

/// The size of one buffer.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    bytes: u64,
    tail_bits: u8,
}

impl Extent {
    #[inline]
    pub(super) fn of(dtype: &DType, dims: &[u64]) -> Result<Self> {
        let count = element_count(dims)?;
        let bytes = dtype.byte_len(count).ok_or_else(|| too_large(dims))?;
        Ok(Self { bytes, tail_bits: tail_bits(dtype, count) })
    }
}

#[inline]
fn tail_bits(dtype: &DType, count: u64) -> u8 {
    (count.wrapping_mul(dtype.bits().into()) % 8) as u8
}

/// The product of `dims`. The nonzero ones must multiply to less than 2⁶³ even where another is
/// zero, so that no stride or partial product can overflow later.
#[inline]
pub(super) fn element_count(dims: &[u64]) -> Result<u64> {
    let span = dims.iter().try_fold(1u64, |span, &extent| span.checked_mul(extent.max(1)));
    match span {
        Some(span) if span < 1 << 63 => Ok(dims.iter().product()),
        _ => Err(too_large(dims)),
    }
}

#[cold]
fn too_large(dims: &[u64]) -> crate::Error {
    error!(Invalid, "the size of the shape {dims:?} overflows the limit of 2^63")
}

/// A spec and the buffers that it describes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub(crate) spec: TensorSpec,
    pub(crate) buffers: SmallVec<[Buffer; 1]>,
}

impl Tensor {
    /// Checks the buffers' sizes, and that indices are in bounds and tail bits are zero.
    pub fn new(spec: TensorSpec, buffers: impl IntoIterator<Item = Buffer>) -> Result<Self> {
        let buffers: SmallVec<[Buffer; 1]> = buffers.into_iter().collect();
        let lens = buffers.iter().map(|buffer| buffer.len() as u64);
        if !lens.clone().eq(spec.buffer_lens().iter().copied()) {
            let (needed, found) = (spec.buffer_lens(), lens.collect::<Vec<_>>());
            return Err(error!(Invalid, "{spec} needs buffers of {needed:?} bytes, not {found:?}"));
        }
        if let Some(mut check) = ContentCheck::for_spec(&spec) {
            buffers.iter().try_for_each(|buffer| check.feed(buffer))?;
        }
        Ok(Self { spec, buffers })
    }

    /// A dense row-major tensor that holds a copy of `bytes`.
    pub fn copy_from(dtype: DType, shape: impl AsRef<[u64]>, bytes: &[u8]) -> Result<Self> {
        Self::new(TensorSpec::new(dtype, shape)?, [Buffer::copy_from(bytes)?])
    }

    /// A dense row-major tensor whose bytes are all zero.
    pub fn zeroed(dtype: DType, shape: impl AsRef<[u64]>) -> Result<Self> {
        let spec = TensorSpec::new(dtype, shape)?;
        Ok(Self { buffers: smallvec![Buffer::zeroed(spec.byte_len())?], spec })
    }

    /// The type, shape, layout and quantization.
    #[inline]
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// The type of the stored elements.
    pub fn dtype(&self) -> &DType {
        self.spec.dtype()
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[u64] {
        self.spec.shape()
    }

    /// Every buffer, in the order that [`Layout`] gives.
    #[inline]
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The last buffer, which holds the stored elements.
    #[inline]
    pub fn values(&self) -> &[u8] {
        self.buffers.last().map_or(&[], |buffer| buffer)
    }

    /// The stored elements, to change in place. A writer refuses tail bits that are not zero.
    pub fn values_mut(&mut self) -> &mut [u8] {
        self.buffers.last_mut().map_or(&mut [], |buffer| buffer)
    }

    /// Takes the tensor apart.
    pub fn into_parts(self) -> (TensorSpec, Vec<Buffer>) {
        (self.spec, self.buffers.into_vec())
    }
}
