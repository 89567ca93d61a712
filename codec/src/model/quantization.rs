//! How stored elements map to the real numbers that they stand for.

use super::tensor::Extent;
use crate::error::error;
use crate::{DType, Result};

/// How stored elements map to real numbers. It adds a buffer of scales, and perhaps one of zero
/// points, each row-major in the [`parameter_shape`](Self::parameter_shape).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    pub(crate) scheme: Scheme,
    pub(crate) granularity: Granularity,
    pub(crate) scale_type: DType,
    pub(crate) zero_point_type: Option<DType>,
}

/// The formula of a [`Quantization`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scheme {
    /// `scale × (element − zero point)`.
    Affine,
    /// `scale × level[element]`, with the 16 levels of NormalFloat4.
    Nf4,
    /// `scale × element`, with `float8_e8m0fnu` scales, as in OCP Microscaling. Integer elements
    /// are fixed-point numbers with two bits before the point.
    Mx,
}

/// Which elements share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// All of them.
    Tensor,
    /// Those with the same index on `axis`.
    Channel {
        /// The axis of the channels.
        axis: usize,
    },
    /// Runs of `len` along `axis`; the last run of each line may be short.
    Block {
        /// The axis that the runs lie along.
        axis: usize,
        /// The elements in a run.
        len: u64,
    },
}

impl Quantization {
    /// Affine quantization of integers or narrow floats. Without zero points it is symmetric.
    pub fn affine(
        granularity: Granularity,
        scale_type: DType,
        zero_point_type: Option<DType>,
    ) -> Self {
        Self { scheme: Scheme::Affine, granularity, scale_type, zero_point_type }
    }

    /// NormalFloat4 codes, stored as `uint4`, whose scales are the absolute maxima.
    pub fn nf4(granularity: Granularity, scale_type: DType) -> Self {
        Self { scheme: Scheme::Nf4, granularity, scale_type, zero_point_type: None }
    }

    /// MX block scales: one power of two for each `len` elements along `axis`.
    pub fn mx(axis: usize, len: u64) -> Self {
        let granularity = Granularity::Block { axis, len };
        Self {
            scheme: Scheme::Mx,
            granularity,
            scale_type: DType::Float8E8M0Fnu,
            zero_point_type: None,
        }
    }

    /// The formula.
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Which elements share a scale.
    pub fn granularity(&self) -> Granularity {
        self.granularity
    }

    /// The type of the scales.
    pub fn scale_type(&self) -> &DType {
        &self.scale_type
    }

    /// The type of the zero points, if there are any.
    pub fn zero_point_type(&self) -> Option<&DType> {
        self.zero_point_type.as_ref()
    }

    /// The shape of the scales and zero points of a tensor of `shape`. It has the same rank.
    pub fn parameter_shape(&self, shape: &[u64]) -> Result<Vec<u64>> {
        let extent = |(k, &extent): (usize, &u64)| match self.granularity {
            Granularity::Channel { axis } if axis == k => extent,
            Granularity::Tensor | Granularity::Channel { .. } => 1,
            Granularity::Block { axis, len } if axis == k => extent.div_ceil(len),
            Granularity::Block { .. } => extent,
        };
        match self.granularity {
            Granularity::Block { len: 0, .. } => {
                Err(error!(Invalid, "a quantization block is empty"))
            }
            Granularity::Channel { axis } | Granularity::Block { axis, .. }
                if axis >= shape.len() =>
            {
                Err(error!(
                    Invalid,
                    "quantization axis {axis} is out of bounds for the shape {shape:?}"
                ))
            }
            _ => Ok(shape.iter().enumerate().map(extent).collect()),
        }
    }

    /// Checks the types against the scheme, and sizes the parameter buffers.
    pub(super) fn extents(&self, dtype: &DType, shape: &[u64]) -> Result<Vec<Extent>> {
        let Self { scheme, granularity, scale_type, zero_point_type } = self;
        let numeric = dtype.is_integer() || dtype.is_narrow_float();
        let float_scales = scale_type.is_wide_float() || scale_type.is_narrow_float();
        let fits = match (scheme, zero_point_type) {
            (Scheme::Affine, zero) => {
                numeric
                    && float_scales
                    && zero.as_ref().is_none_or(|t| t.is_integer() || t.is_wide_float())
            }
            (Scheme::Nf4, None) => *dtype == DType::UInt4 && float_scales,
            (Scheme::Mx, None) => {
                (dtype.is_narrow_float()
                    || matches!(dtype, DType::Int2 | DType::Int4 | DType::Int8))
                    && *scale_type == DType::Float8E8M0Fnu
                    && matches!(granularity, Granularity::Block { .. })
            }
            (_, Some(_)) => false,
        };
        if !fits {
            let zero = zero_point_type.as_ref().map_or("no".into(), DType::to_string);
            return Err(error!(
                Invalid,
                "{scheme:?} quantization by {granularity:?} cannot have {dtype} elements, \
                 {scale_type} scales and {zero} zero points"
            ));
        }
        let dims = self.parameter_shape(shape)?;
        [scale_type].into_iter().chain(zero_point_type).map(|t| Extent::of(t, &dims)).collect()
    }
}
