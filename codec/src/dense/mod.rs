//! Computation on tensors, done only on request: densifying, dequantizing and packing.
//!
//! `spec/dense.md` fixes every result to the bit. Work happens on *unpacked* elements, where one
//! that is narrower than a byte has a byte to itself, and results are packed at the end.

mod compose;
mod dequantize;
mod expand;
mod float;
mod number;
mod packing;
pub(crate) mod pages;
mod parameters;
mod sparse;
mod stored;

use stored::{DENSE_FORM, unpacked_len};

use crate::error::error;
use crate::{Body, DType, Item, Layout, Limits, Result, Tensor, TensorSpec};

impl Tensor {
    /// The same elements, row-major. A quantized tensor stays quantized, with its parameters.
    ///
    /// A result over [`Limits::max_item_bytes`] is refused before anything is allocated; elements
    /// that must be rearranged count as at least a byte each. An extension layout is refused.
    pub fn to_dense(&self, limits: &Limits) -> Result<Self> {
        if *self.spec.layout() == Layout::RowMajor {
            limits.check_item_bytes(DENSE_FORM, self.spec.byte_len())?;
            return Ok(self.clone());
        }
        stored::check_layout(&self.spec)?;
        let spec = self.spec.clone().with_layout(Layout::RowMajor)?;
        let parameters = self.parameters();
        let kept = parameters.iter().map(|buffer| buffer.len() as u64).sum();
        let len = unpacked_len(self.dtype(), self.shape());
        limits.check_item_bytes(DENSE_FORM, len.saturating_add(kept))?;
        let values = packing::packed(self.dtype(), expand::row_major(self)?)?;
        Ok(Self { spec, buffers: parameters.iter().cloned().chain([values]).collect() })
    }

    /// The real numbers that a quantized tensor stands for, as row-major `float32`.
    ///
    /// Limits apply as in [`to_dense`](Self::to_dense). A tensor that is not quantized is refused.
    pub fn dequantize(&self, limits: &Limits) -> Result<Self> {
        let Some(quantization) = self.spec.quantization() else {
            return Err(error!(Mismatch, "a tensor of {} is not quantized", self.spec));
        };
        stored::check_layout(&self.spec)?;
        limits.check_item_bytes(DENSE_FORM, unpacked_len(&DType::Float32, self.shape()))?;
        let values = dequantize::dequantize(self, quantization, &DType::Float32)?;
        Self::new(TensorSpec::new(DType::Float32, self.shape())?, [values])
    }
}

impl Item {
    /// The row-major tensor that a tensor, partition or overlay stands for.
    ///
    /// A lone tensor gives what [`Tensor::to_dense`] does. Quantized members of a partition or
    /// overlay are dequantized to its type. What an overlay's patches grow by when they are made
    /// dense counts towards [`Limits::max_item_bytes`] too, so a small input cannot take long.
    pub fn to_dense(&self, limits: &Limits) -> Result<Tensor> {
        match self.body() {
            Body::Tensor(tensor) => tensor.to_dense(limits),
            Body::Composite(composite) => match composite.rule().spec() {
                Some(whole) => compose::to_dense(self, whole, limits),
                None => Err(error!(Mismatch, "a {} is not a tensor", composite.rule().name())),
            },
            Body::Value(_) => Err(error!(Mismatch, "a value is not a tensor")),
        }
    }
}
