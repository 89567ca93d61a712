//! Makes a partition or overlay dense by painting each member onto one canvas.
//!
//! A first pass over the heads refuses what is unsupported or too large. Recursion is bounded by
//! [`MAX_DEPTH`](crate::MAX_DEPTH).

use super::dequantize::dequantize;
use super::expand::{self, Elements};
use super::number::Number;
use super::strided::{combine_strided, row_major_strides};
use super::{DENSE_FORM, packing, unpacked_len, width};
use crate::{
    Body, Buffer, Combine, Composite, DType, Item, Limits, Result, Rule, StridedView, Tensor,
    TensorSpec, copy_strided,
};

pub(super) fn to_dense(item: &Item, whole: &TensorSpec, limits: &Limits) -> Result<Tensor> {
    let dtype = whole.dtype();
    let len = unpacked_len(dtype, whole.shape());
    limits.check_item_bytes(DENSE_FORM, len)?;
    let work = len.saturating_add(growth(item, dtype, false)?);
    limits.check_item_bytes("the dense form with its patches", work)?;
    Tensor::new(whole.clone(), [packing::packed(dtype, render(item, dtype, whole.shape())?)?])
}

/// The bytes that the patches in `item` have beyond those stored, once they are dense.
fn growth(item: &Item, dtype: &DType, in_patch: bool) -> Result<u64> {
    match item.body() {
        Body::Tensor(tensor) => {
            let stored = expand::stored_count(tensor.spec())?;
            let grown = tensor.spec().element_count().saturating_sub(stored);
            Ok(if in_patch { unpacked_len(dtype, &[grown]) } else { 0 })
        }
        Body::Composite(composite) => {
            members(composite).try_fold(0, |sum: u64, (member, patch)| {
                if patch == Some(Combine::Add) {
                    Number::of(dtype)?;
                }
                Ok(sum.saturating_add(growth(member, dtype, in_patch || patch.is_some())?))
            })
        }
        Body::Value(_) => unreachable!("members of partitions and overlays are tensors"),
    }
}

/// Each member, and how it combines if it is a patch.
fn members(composite: &Composite) -> impl Iterator<Item = (&Item, Option<Combine>)> {
    composite.members().iter().enumerate().map(|(at, member)| match composite.rule() {
        Rule::Overlay(_, combine) if at > 0 => (member, Some(*combine)),
        _ => (member, None),
    })
}

/// The unpacked elements of a partition or overlay of `shape`, row-major.
fn render(item: &Item, dtype: &DType, shape: &[u64]) -> Result<Buffer> {
    let mut bytes = Buffer::for_overwrite(unpacked_len(dtype, shape))?;
    if !bytes.is_empty() {
        let strides = row_major_strides(shape, width(dtype));
        Canvas { dtype, bytes: &mut bytes, strides }.paint(item, 0, Combine::Replace)?;
    }
    Ok(bytes)
}

struct Canvas<'a> {
    dtype: &'a DType,
    bytes: &'a mut [u8],
    strides: Vec<i64>,
}

impl Canvas<'_> {
    /// Paints `item` with its first element at byte `corner`.
    fn paint(&mut self, item: &Item, corner: u64, how: Combine) -> Result<()> {
        let shape = shape_of(item);
        match item.body() {
            Body::Tensor(tensor) => self.paint_tensor(tensor, corner, how),
            // An overlay is one term of the sum, so it is worked out apart.
            Body::Composite(inner)
                if how == Combine::Add && matches!(inner.rule(), Rule::Overlay(..)) =>
            {
                self.paint_row_major(shape, &render(item, self.dtype, shape)?, corner, how)
            }
            Body::Composite(inner) => {
                for (member, patch) in members(inner).filter(|(m, _)| !shape_of(m).contains(&0)) {
                    let origin = member.origin().expect("a member's origin").iter();
                    let offset = origin.zip(&self.strides).map(|(&at, &step)| at * step as u64);
                    self.paint(member, corner + offset.sum::<u64>(), patch.unwrap_or(how))?;
                }
                Ok(())
            }
            Body::Value(_) => unreachable!("members of partitions and overlays are tensors"),
        }
    }

    fn paint_tensor(&mut self, tensor: &Tensor, corner: u64, how: Combine) -> Result<()> {
        let (spec, shape) = (tensor.spec(), tensor.shape());
        let dense = match (spec.quantization(), expand::strides(spec)) {
            (Some(quantization), _) => dequantize(tensor, quantization, self.dtype)?,
            (None, None) => expand::row_major(tensor)?,
            (None, Some((offset, strides))) => {
                let values = Elements::of(tensor)?;
                return self.blend(shape, StridedView::new(&values, offset, &strides), corner, how);
            }
        };
        self.paint_row_major(shape, &dense, corner, how)
    }

    fn paint_row_major(
        &mut self,
        shape: &[u64],
        dense: &[u8],
        corner: u64,
        how: Combine,
    ) -> Result<()> {
        let strides = row_major_strides(shape, width(self.dtype));
        self.blend(shape, StridedView::new(dense, 0, &strides), corner, how)
    }

    fn blend(
        &mut self,
        shape: &[u64],
        source: StridedView<'_, &[u8]>,
        corner: u64,
        how: Combine,
    ) -> Result<()> {
        let (width, target) =
            (width(self.dtype), StridedView::new(&mut *self.bytes, corner, &self.strides));
        match how {
            Combine::Replace => copy_strided(shape, width, source, target),
            Combine::Add => {
                let number = Number::of(self.dtype)?;
                combine_strided(shape, width, source, target, |sums, terms| number.add(sums, terms))
            }
        }
    }
}

fn shape_of(member: &Item) -> &[u64] {
    let whole = member.as_composite().and_then(|composite| composite.rule().spec());
    member.as_tensor().map(Tensor::spec).or(whole).expect("a member's spec").shape()
}
