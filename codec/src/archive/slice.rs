//! Reads a strided box out of a tensor. Elements are taken in the order that they are stored, so
//! each block that holds one is read once, and no other is read.

use std::ops::{Range, RangeFrom, RangeFull};

use super::payload::Cursor;
use super::{Archive, Entry, ReadAt};
use crate::error::error;
use crate::model::tensor::Dims;
use crate::{Buffer, Composite, Item, Layout, Outline, Result, Rule, Tensor, TensorSpec};

/// The indices that a slice takes along one axis: from a start up to a stop, by a step.
///
/// Make one from `2..5`, `2..` or `..`, and add a step with [`with_step`](Self::with_step).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AxisSlice {
    start: u64,
    stop: Option<u64>,
    step: u64,
}

impl AxisSlice {
    /// Takes every `step`th index, where 1 is the default.
    #[must_use]
    pub fn with_step(self, step: u64) -> Self {
        Self { step, ..self }
    }
}

impl From<Range<u64>> for AxisSlice {
    fn from(range: Range<u64>) -> Self {
        Self { start: range.start, stop: Some(range.end), step: 1 }
    }
}

impl From<RangeFrom<u64>> for AxisSlice {
    fn from(range: RangeFrom<u64>) -> Self {
        Self { start: range.start, stop: None, step: 1 }
    }
}

impl From<RangeFull> for AxisSlice {
    fn from(_: RangeFull) -> Self {
        Self::from(0..)
    }
}

/// An [`AxisSlice`] that fits its axis.
#[derive(Clone, Copy)]
pub(super) struct Pick {
    start: u64,
    count: u64,
    step: u64,
}

impl Pick {
    /// The part of this pick in a member at `origin`, and how many of its indices come before that.
    fn within(self, origin: u64, extent: u64) -> (Self, u64) {
        let before =
            |index: u64| index.saturating_sub(self.start).div_ceil(self.step).min(self.count);
        let (skipped, end) = (before(origin), before(origin + extent));
        let start = if skipped < end { self.start + skipped * self.step - origin } else { 0 };
        (Self { start, count: end - skipped, ..self }, skipped)
    }
}

/// Fits `axes` to the entry's shape, and gives the spec of the result.
pub(super) fn fit(entry: &Entry, axes: &[AxisSlice]) -> Result<(Vec<Pick>, TensorSpec)> {
    let spec = entry.spec().ok_or_else(|| error!(Mismatch, "only a tensor can be sliced"))?;
    if spec.quantization().is_some() {
        return Err(error!(
            Unsupported,
            "{spec} cannot be sliced: read it whole and dequantize it"
        ));
    }
    if axes.len() > spec.shape().len() {
        return Err(error!(Misuse, "a slice of {} axes does not fit {spec}", axes.len()));
    }
    let fit_axis = |(axis, &extent): (usize, &u64)| {
        let AxisSlice { start, stop, step } = axes.get(axis).copied().unwrap_or((..).into());
        let stop = stop.unwrap_or(extent);
        if start > stop || stop > extent || step == 0 {
            return Err(error!(
                Misuse,
                "the slice {start}:{stop}:{step} does not fit axis {axis} of {spec}"
            ));
        }
        let count = (stop - start).div_ceil(step);
        Ok(Pick { start, count, step: if count > 1 { step } else { 1 } })
    };
    let picks = spec.shape().iter().enumerate().map(fit_axis).collect::<Result<Vec<_>>>()?;
    let result = picked(spec, &picks)?;
    Ok((picks, result))
}

fn picked(whole: &TensorSpec, picks: &[Pick]) -> Result<TensorSpec> {
    TensorSpec::row_major(whole.dtype().clone(), picks.iter().map(|pick| pick.count).collect())
}

impl<R: ReadAt> Archive<R> {
    /// The picked elements of `entry` with the type of `result`, in any layout or composite.
    pub(super) fn slice_item(
        &self,
        entry: &Entry,
        picks: &[Pick],
        result: TensorSpec,
    ) -> Result<Item> {
        self.limits.check_item_bytes("the slice", result.byte_len())?;
        match entry.head().body() {
            _ if result.element_count() == 0 => filled(result, |_| Ok(())),
            Outline::Tensor(spec) if is_dense(spec) => {
                let result = result.with_layout(spec.layout().clone())?;
                // Nothing is allocated until the frames have shown that the tensor is there.
                entry.frames(&mut self.window())?;
                filled(result, |target| self.gather(entry, spec, picks, target))
            }
            Outline::Tensor(spec) => {
                // As a partition's only member, a quantized tensor takes the type of the whole.
                let whole = TensorSpec::new(result.dtype().clone(), spec.shape())?;
                let only = self.read(entry)?.with_origin(vec![0; picks.len()]);
                let dense = Composite::new(Rule::Partition(whole), [only])?;
                let dense = Item::new(dense).to_dense(&self.limits)?;
                let read = |position, target: &mut [u8]| {
                    ReadAt::read_exact_at(dense.values(), target, position).map_err(Into::into)
                };
                filled(result, |target| gather(dense.spec(), picks, target, read))
            }
            Outline::Composite(rule, _) => {
                entry.frames(&mut self.window())?;
                let mut members = Vec::new();
                for member in self.members(entry)? {
                    let part = self.slice_member(&member, picks, &result);
                    members.extend(part.map_err(|error| member.locate(error))?);
                }
                let rule = match *rule {
                    Rule::Overlay(_, combine) => Rule::Overlay(result, combine),
                    _ => Rule::Partition(result),
                };
                Composite::new(rule, members).map(Item::new)
            }
            Outline::Value(_) => unreachable!("a value has no spec"),
        }
    }

    /// Writes the picked elements of a dense tensor to `target`, in the tensor's own order.
    pub(super) fn gather(
        &self,
        entry: &Entry,
        spec: &TensorSpec,
        picks: &[Pick],
        target: &mut [u8],
    ) -> Result<()> {
        let (mut window, mut cursor) = (self.window(), Cursor::default());
        let payload = entry.frames(&mut window)?;
        gather(spec, picks, target, |position, run| {
            cursor.read(&payload, &mut window, position, run)
        })
    }

    fn slice_member(
        &self,
        member: &Entry,
        picks: &[Pick],
        whole: &TensorSpec,
    ) -> Result<Option<Item>> {
        let (origin, spec) = member.head().origin().zip(member.spec()).expect("it was validated");
        let (picks, origin): (Vec<_>, Vec<_>) = (picks.iter().zip(origin).zip(spec.shape()))
            .map(|((pick, &origin), &extent)| pick.within(origin, extent))
            .unzip();
        let part = picked(whole, &picks)?;
        if part.element_count() == 0 {
            return Ok(None);
        }
        Ok(Some(self.slice_item(member, &picks, part)?.with_origin(origin)))
    }
}

fn is_dense(spec: &TensorSpec) -> bool {
    matches!(spec.layout(), Layout::RowMajor | Layout::ColumnMajor) && spec.quantization().is_none()
}

fn filled(spec: TensorSpec, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Item> {
    let mut buffer = Buffer::for_overwrite(spec.byte_len())?;
    fill(&mut buffer)?;
    Tensor::new(spec, [buffer]).map(Item::new)
}

/// Calls `read` with rising positions in a row-major or column-major tensor of `spec`.
fn gather(
    spec: &TensorSpec,
    picks: &[Pick],
    target: &mut [u8],
    mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
) -> Result<()> {
    if target.is_empty() {
        return Ok(());
    }
    let mut axes: Vec<_> = picks.iter().zip(spec.shape()).collect();
    if *spec.layout() == Layout::RowMajor {
        axes.reverse();
    }
    // All in bits, from the fastest axis out. Axes that continue the run merge into it.
    let mut stride = u64::from(spec.dtype().bits());
    let (mut from, mut run, mut loops) = (0, stride, Vec::new());
    for (pick, &extent) in axes {
        from += pick.start * stride;
        if loops.is_empty() && pick.step * stride == run {
            run *= pick.count;
        } else if pick.count > 1 {
            loops.push((pick.count, pick.step * stride));
        }
        stride *= extent;
    }
    let (mut counters, mut to) = (Dims::from_elem(0, loops.len()), 0);
    'runs: loop {
        copy_bits(&mut read, from, target, to, run)?;
        to += run;
        for (counter, &(count, step)) in counters.iter_mut().zip(&loops) {
            *counter += 1;
            if *counter < count {
                from += step;
                continue 'runs;
            }
            (*counter, from) = (0, from - (count - 1) * step);
        }
        return Ok(());
    }
}

/// Appends `len` bits to the `to` that `target` holds, and leaves the rest of their last byte zero.
#[inline]
fn copy_bits(
    read: &mut impl FnMut(u64, &mut [u8]) -> Result<()>,
    mut from: u64,
    target: &mut [u8],
    mut to: u64,
    mut len: u64,
) -> Result<()> {
    while len > 0 {
        let taken = if (from | to).is_multiple_of(8) && len >= 8 {
            read(from / 8, &mut target[(to / 8) as usize..][..(len / 8) as usize])?;
            len / 8 * 8
        } else {
            let (taken, mut byte) = (len.min(8 - (from % 8).max(to % 8)), [0]);
            read(from / 8, &mut byte)?;
            let slot = &mut target[(to / 8) as usize];
            let bits = byte[0] >> (from % 8) & u8::MAX >> (8 - taken);
            *slot = *slot & !(u8::MAX << (to % 8)) | bits << (to % 8);
            taken
        };
        (from, to, len) = (from + taken, to + taken, len - taken);
    }
    Ok(())
}
