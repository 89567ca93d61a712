//! Reads a strided box out of a tensor. Elements are taken in the order that they are stored, so
//! each block that holds one is read once, and no other is read.

use std::ops::{Range, RangeFrom, RangeFull};
use std::pin::Pin;

use tensorwire_mesh::Span;

use super::entry::Entry;
use super::index::Index;
use super::listing::Listing;
use super::request::{Content, Memory, Read};
use super::window::Window;
use super::{frames, read};
use crate::error::error;
use crate::memory::reserve;
use crate::strided::runs::Runs;
use crate::{
    Body, Budget, Buffer, Composite, Item, Layout, Outline, Result, Rule, Tensor, TensorSpec,
};

/// The indices that a slice takes along one axis: from a start up to a stop, by a step.
///
/// Make one from `2..5`, `2..`, `..` or a mesh's [`Span`], and add a step with [`with_step`](Self::with_step).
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

    /// The indices on an axis of `extent`. Unlike a span, a slice is refused if it does not fit.
    fn fit(self, extent: u64) -> Option<Span> {
        let stop = self.stop.unwrap_or(extent);
        Span::new(self.start..stop, self.step).ok().filter(|_| self.start <= stop && stop <= extent)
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

impl From<Span> for AxisSlice {
    fn from(span: Span) -> Self {
        Self::from(span.start()..span.stop()).with_step(span.step())
    }
}

/// The indices that a slice picks of one entry, and the row-major tensor that they make.
pub(super) struct Slice<'e> {
    entry: &'e Entry,
    spans: Vec<Span>,
    pub(super) result: TensorSpec,
}

impl<'e> Slice<'e> {
    pub(super) fn new(entry: &'e Entry, axes: &[AxisSlice]) -> Result<Self> {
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
        let fit = |(axis, &extent): (usize, &u64)| {
            let slice @ AxisSlice { start, stop, step } =
                axes.get(axis).copied().unwrap_or((..).into());
            slice.fit(extent).ok_or_else(|| {
                let stop = stop.unwrap_or(extent);
                error!(Misuse, "the slice {start}:{stop}:{step} does not fit axis {axis} of {spec}")
            })
        };
        Self::of(entry, spec.shape().iter().enumerate().map(fit).collect::<Result<_>>()?, spec)
    }

    /// With the element type of `whole`.
    fn of(entry: &'e Entry, spans: Vec<Span>, whole: &TensorSpec) -> Result<Self> {
        let shape = spans.iter().map(|span| span.len()).collect();
        Ok(Self { entry, spans, result: TensorSpec::row_major(whole.dtype().clone(), shape)? })
    }

    pub(super) async fn read(&self, window: &mut Window<'_>, index: &Index) -> Result<Tensor> {
        let part = self.item(window, index).await?;
        match part.parts.body {
            Body::Tensor(tensor) if tensor.spec().is_plain() => Ok(tensor),
            _ => part.to_dense(&window.setting.limits),
        }
    }

    /// `buffer` is as long as the result.
    pub(super) async fn read_into<'a>(
        &self,
        window: &mut Window<'a>,
        index: &Index,
        buffer: &'a mut [u8],
    ) -> Result<()> {
        match self.entry.head().as_spec() {
            Some(spec) if spec.is_plain() => {
                self.gather(window, spec, Memory::Lent(buffer)).await.map(drop)
            }
            _ => self.read(window, index).await.map(|part| buffer.copy_from_slice(part.values())),
        }
    }

    /// The picked elements, in any layout or composite. It is boxed because it recurses.
    fn item<'f>(
        &'f self,
        window: &'f mut Window<'_>,
        index: &'f Index,
    ) -> Pin<Box<dyn Future<Output = Result<Item>> + Send + 'f>> {
        Box::pin(async move {
            let (result, limits) = (self.result.clone(), window.setting.limits);
            limits.check_item_bytes("the slice", result.byte_len())?;
            let (spec, values) = match self.entry.head().body() {
                _ if result.element_count() == 0 => (result, Buffer::default()),
                Outline::Tensor(spec) if is_dense(spec) => {
                    // Nothing is allocated until the frames have shown that the tensor is there.
                    self.entry.map(window).await?;
                    let memory = Memory::Owned(Buffer::for_overwrite(result.byte_len())?);
                    let values = self.gather(window, spec, memory).await?.into_buffer();
                    (result.with_layout(spec.layout().clone())?, values)
                }
                Outline::Tensor(spec) => {
                    // As a partition's only member, a quantized tensor takes the type of the whole.
                    let whole = TensorSpec::new(result.dtype().clone(), spec.shape())?;
                    let only = read::subtree(window.fork(), index, self.entry).await?;
                    let only = only.with_origin(vec![0; self.spans.len()]);
                    let dense = Item::new(Composite::new(Rule::Partition(whole), [only])?)
                        .to_dense(&limits)?;
                    let mut values = Buffer::for_overwrite(result.byte_len())?;
                    let bits = self.bits(dense.spec());
                    match bits.in_bytes() {
                        Some(bytes) => bytes.gather(0, dense.values(), 0, &mut values),
                        None => _ = gather_bits(&bits, 0, dense.values(), 0, &mut values),
                    }
                    (result, values)
                }
                Outline::Composite(rule, _) => {
                    let rule = match *rule {
                        Rule::Overlay(_, combine) => Rule::Overlay(result, combine),
                        _ => Rule::Partition(result),
                    };
                    return Composite::new(rule, self.members(window, index).await?).map(Item::new);
                }
                Outline::Value(_) => unreachable!("a value has no spec"),
            };
            Tensor::new(spec, [values]).map(Item::new)
        })
    }

    /// The picked elements of each member of a partition or overlay that has any.
    async fn members(&self, window: &mut Window<'_>, index: &Index) -> Result<Vec<Item>> {
        self.entry.map(window).await?;
        let mut below = Listing::below(index, &window.setting.limits, self.entry)?;
        let (mut index_window, mut parts) = (window.fork(), Vec::new());
        // An overlay's patches may each be as large as the slice, and take next to nothing as stored.
        let mut budget = Budget::new(window.setting.limits);
        while let Some(member) = below.next(&mut index_window).await? {
            if member.depth() > self.entry.depth() + 1 {
                continue;
            }
            let (origin, spec) =
                member.head().origin().zip(member.spec()).expect("it was validated");
            let within = |((span, &origin), &extent): ((&Span, &u64), &u64)| {
                let positions = span.positions_in(origin..origin + extent);
                (span.slice(positions).relative_to(origin), positions.start())
            };
            let (spans, origin): (_, Vec<_>) =
                self.spans.iter().zip(origin).zip(spec.shape()).map(within).unzip();
            let slice = Slice::of(&member, spans, &self.result)?;
            if slice.result.element_count() > 0 {
                let part = slice.item(window, index).await.map_err(|error| member.locate(error))?;
                budget.charge_item(&part)?;
                reserve(&mut parts, 1)?;
                parts.push(part.with_origin(origin));
            }
        }
        Ok(parts)
    }

    /// Fills `memory` with the picked elements of a dense tensor, in the tensor's own order.
    async fn gather<'a>(
        &self,
        window: &mut Window<'a>,
        spec: &TensorSpec,
        mut memory: Memory<'a>,
    ) -> Result<Memory<'a>> {
        let map = self.entry.map(window).await?;
        if memory.bytes().is_empty() {
            return Ok(memory);
        }
        let bits = self.bits(spec);
        if let Some(bytes) = bits.in_bytes() {
            let read = Read { memory, content: Content::Picked(map, bytes), path: None };
            return Ok(window.fetch_one(read).await?.memory);
        }
        // The picks of two blocks may share a byte, so they are taken in order.
        let mut at = 0;
        while at < bits.len() {
            let (block, held) =
                frames::read_block(window, &map, bits.position(at) as u64 / 8).await?;
            at = gather_bits(&bits, at, &block, held.start, memory.bytes_mut());
        }
        Ok(memory)
    }

    /// The bits that are picked of a row-major or column-major tensor, which are not none.
    fn bits(&self, spec: &TensorSpec) -> Runs {
        let mut axes: Vec<_> = self.spans.iter().zip(spec.shape()).collect();
        if *spec.layout() == Layout::RowMajor {
            axes.reverse();
        }
        let element = u64::from(spec.dtype().bits());
        let (mut first, mut stride, mut loops) = (0, element, Vec::new());
        for (span, &extent) in axes {
            first += span.start() * stride;
            loops.push((span.len(), (span.step() * stride) as i64));
            stride *= extent;
        }
        Runs::new(first as i64, element, loops.into_iter())
    }
}

fn is_dense(spec: &TensorSpec) -> bool {
    matches!(spec.layout(), Layout::RowMajor | Layout::ColumnMajor) && spec.quantization().is_none()
}

/// Appends to the `at` bits that `target` has the next of `bits` that lie in `source`, which starts
/// at byte `origin`. Returns how many `target` then has; the rest of their last byte is zero.
fn gather_bits(bits: &Runs, mut at: u64, source: &[u8], origin: u64, target: &mut [u8]) -> u64 {
    let end = bits.count_before(8 * (origin + source.len() as u64));
    while at < end {
        let (mut from, run_end) =
            (bits.position(at) as u64 - 8 * origin, end.min(at + bits.run_left(at)));
        while at < run_end {
            let (source, target) =
                (&source[(from / 8) as usize..], &mut target[(at / 8) as usize..]);
            let taken = if (from | at).is_multiple_of(8) && run_end - at >= 8 {
                let len = ((run_end - at) / 8) as usize;
                target[..len].copy_from_slice(&source[..len]);
                8 * len as u64
            } else {
                let taken = (run_end - at).min(8 - (from % 8).max(at % 8));
                let picked = source[0] >> (from % 8) & u8::MAX >> (8 - taken);
                target[0] = target[0] & !(u8::MAX << (at % 8)) | picked << (at % 8);
                taken
            };
            (from, at) = (from + taken, at + taken);
        }
    }
    end
}
