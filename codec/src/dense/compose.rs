//! Makes a partition or overlay dense by painting each member onto one canvas.
//!
//! A first pass over the heads refuses what is unsupported or too large. Recursion is bounded by
//! [`MAX_DEPTH`](crate::MAX_DEPTH).

use std::collections::{HashMap, HashSet};

use super::dequantize::dequantize;
use super::expand;
use super::number::Number;
use super::packing::{self, Elements};
use super::sparse::Entries;
use super::stored::{DENSE_FORM, stored_count, unpacked_len, width};
use crate::strided::view::{combine_strided, row_major_strides};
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
            let stored = stored_count(tensor.spec())?;
            let grown = tensor.spec().element_count().saturating_sub(stored);
            Ok(if in_patch { unpacked_len(dtype, &[grown]) } else { 0 })
        }
        Body::Composite(composite) => {
            let (mut sum, mut swept) = (0u64, HashSet::new());
            for (member, patch) in members(composite) {
                if patch == Some(Combine::Add) {
                    Number::of(dtype)?;
                }
                if sparse_term(member, patch).is_none_or(|(place, _)| swept.insert(place)) {
                    sum = sum.saturating_add(growth(member, dtype, in_patch || patch.is_some())?);
                }
            }
            Ok(sum)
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

/// A patch's origin and shape, and how many axes each of its entries spans.
type Place<'a> = (&'a [u64], &'a [u64], usize);

/// The place and the tensor of a sparse patch that adds, and whose missing entries are `+0`.
///
/// Adding `+0` changes only a `-0`. So once one such patch has swept a place, the next there need
/// visit only its own entries and the last one's, and a long run of deltas costs only their size.
fn sparse_term(member: &Item, patch: Option<Combine>) -> Option<(Place<'_>, &Tensor)> {
    let tensor = member.as_tensor().filter(|_| patch == Some(Combine::Add))?;
    let place = (member.origin()?, tensor.shape(), Entries::of(tensor)?.dense_shape.len());
    let has_zero =
        tensor.spec().quantization().is_none() && *tensor.dtype() != DType::Float8E8M0Fnu;
    has_zero.then_some((place, tensor))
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
                let mut swept = HashMap::new();
                for (member, patch) in members(inner).filter(|(m, _)| !shape_of(m).contains(&0)) {
                    let origin = member.origin().expect("a member's origin").iter();
                    let offset = origin.zip(&self.strides).map(|(&at, &step)| at * step as u64);
                    let corner = corner + offset.sum::<u64>();
                    let term = sparse_term(member, patch);
                    match term
                        .and_then(|(place, tensor)| swept.insert(place, tensor).zip(Some(tensor)))
                    {
                        Some((last, tensor)) => self.add_entries(tensor, last, corner)?,
                        None => self.paint(member, corner, patch.unwrap_or(how))?,
                    }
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

    /// Adds a [`sparse_term`] to a place that `last` was added to before.
    fn add_entries(&mut self, tensor: &Tensor, last: &Tensor, corner: u64) -> Result<()> {
        let entries = |tensor| Entries::of(tensor).expect("a sparse tensor");
        let mut visited: Vec<_> = entries(tensor).slots.chain(entries(last).slots).collect();
        visited.sort_unstable();
        visited.dedup();
        let Entries { slots, dense_shape } = entries(tensor);
        let len = unpacked_len(self.dtype, dense_shape);
        let mut terms = Buffer::zeroed(len * visited.len() as u64)?;
        let slots = Box::new(slots.map(|slot| visited.partition_point(|&other| other < slot)));
        Entries { slots, dense_shape }.scatter(self.dtype, &Elements::of(tensor)?, &mut terms)?;

        let sparse_shape = &tensor.shape()[..tensor.shape().len() - dense_shape.len()];
        let entry_shape = [&vec![1; sparse_shape.len()], dense_shape].concat();
        let strides = row_major_strides(&entry_shape, width(self.dtype));
        for (&slot, term) in visited.iter().zip(terms.chunks_exact(len as usize)) {
            let (mut rest, mut at) = (slot as u64, corner);
            for (&extent, &step) in sparse_shape.iter().zip(&self.strides).rev() {
                (rest, at) = (rest / extent, at + rest % extent * step as u64);
            }
            self.blend(&entry_shape, StridedView::new(term, 0, &strides), at, Combine::Add)?;
        }
        Ok(())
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
