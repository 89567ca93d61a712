//! Reads a plan's arrays a batch at a time, so that each batch can be written without the GIL.
//!
//! Python's threads may write to any payload at any time, so each byte is copied before it is
//! checksummed. NumPy's memory stays in place, and the writer copies it block by block. PyTorch's
//! could be freed, so it is copied here, with the GIL held. Any other array, such as one on a
//! device, comes in pieces from `tensorwire._arrays.payload`, and each piece has been copied or
//! written before the next is asked for.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::slice;

use pyo3::exceptions::PyMemoryError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyIterator;
use tensorwire_blocking_driver::{self as wire, Error, ErrorKind, Head, Key, Layout};

use crate::error::Result;
use crate::lease::Lease;
use crate::memory::Borrowed;
use crate::node::Node;
use crate::package::hook;
use crate::plan::{Payload, Plan, Step};
use crate::value::keys_to_python;
use crate::view::Shared;

/// A shorter piece is copied. A longer one is written from where it lies, and so ends its batch.
const WORTH_LENDING: usize = 256 << 10;

/// Where in a stream the next item goes.
#[derive(Default)]
pub(crate) struct Slot {
    pub(crate) parent: Vec<Key>,
    pub(crate) position: usize,
}

/// How far a plan has been read.
pub(crate) struct Feed {
    /// The base of each step that is written as a delta.
    bases: BTreeMap<usize, Py<PyAny>>,
    /// A `tensorwire._versions.Versions`, if any array may be a tensor.
    versions: Option<Py<PyAny>>,
    /// The step whose head comes next.
    next: usize,
    /// What is left of the payload of the step before it.
    left: usize,
    source: Option<Source>,
}

enum Source {
    Pinned,
    Leased(Lease),
    /// An iterator of buffers, and one of which so much has been taken.
    Pieces(Py<PyIterator>, Option<(Py<PyAny>, usize)>),
    /// An iterator of the same bytes of a base and of the new tensor.
    Pairs(Py<PyIterator>),
}

/// Heads and pieces of payload, for one release of the GIL.
pub(crate) struct Batch<'a> {
    parts: Vec<Part<'a>>,
    copies: &'a mut Vec<u8>,
    /// How many more bytes it may take.
    room: usize,
}

enum Part<'a> {
    Head(&'a Head),
    Pinned(&'a [u8]),
    Lent(Borrowed, Range<usize>),
    Copied(Range<usize>),
    DeltaHead(&'a Head),
    Delta(Range<usize>, Range<usize>),
}

impl Feed {
    /// `base` is a `tensorwire._base.Base`.
    pub(crate) fn new(
        py: Python<'_>,
        plan: &Plan,
        slot: &Slot,
        base: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        let (mut bases, mut watched) = (BTreeMap::new(), Vec::new());
        for (number, step) in plan.steps().iter().enumerate() {
            let arrays = match (&step.payload, step.layout()) {
                // A pool's other pages may change.
                (_, None | Some(Layout::Paged { .. })) => continue,
                (Payload::Dense(_, Some(Shared::Pinned(_))), _) if base.is_none() => continue,
                (Payload::Dense(array, _), _) => slice::from_ref(array),
                (Payload::Arrays(arrays), _) => arrays,
            };
            let path = keys_to_python(py, &plan.path(number, slot))?;
            watched.extend(arrays.iter().map(|array| (path.clone(), array.bind(py).clone())));
            let Some(base) = base else { continue };
            let head = Node::of_head(step.head.clone());
            let old = base.call_method1(intern!(py, "like"), (&path, head))?;
            if !old.is_none() {
                watched.push((path, old.clone()));
                bases.insert(number, old.unbind());
            }
        }
        let versions = match watched.is_empty() {
            true => None,
            false => Some(hook!(py, _versions.Versions)?.call1((watched,))?.unbind()),
        };
        Ok(Self { bases, versions, next: 0, left: 0, source: None })
    }

    /// The next batch, of about `size` bytes at most. The last is refused if a tensor has changed,
    /// since an item can be withdrawn only until that is written.
    pub(crate) fn batch<'a>(
        &mut self,
        py: Python<'_>,
        plan: &'a Plan,
        size: usize,
        copies: &'a mut Vec<u8>,
    ) -> Result<Batch<'a>> {
        copies.clear();
        let mut batch = Batch { parts: Vec::new(), copies, room: size };
        while batch.room > 0 && !self.is_spent(plan) {
            if self.left == 0 {
                self.begin(py, &plan.steps()[self.next], size, &mut batch)?;
            } else {
                let len = self.take(py, &plan.steps()[self.next - 1], &mut batch)?;
                self.left = self.left.checked_sub(len).ok_or_else(reshaped)?;
            }
        }
        if self.is_spent(plan) {
            self.check(py)?;
        }
        Ok(batch)
    }

    pub(crate) fn is_spent(&self, plan: &Plan) -> bool {
        self.left == 0 && self.next == plan.steps().len()
    }

    /// Fails if PyTorch shows that a tensor has been written to since the feed began.
    pub(crate) fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.versions.iter().try_for_each(|it| it.call_method0(py, intern!(py, "check")).map(drop))
    }

    fn begin<'a>(
        &mut self,
        py: Python<'_>,
        step: &'a Step,
        size: usize,
        batch: &mut Batch<'a>,
    ) -> Result<()> {
        let (base, len) = (self.bases.remove(&self.next), step.payload_len() as usize);
        let head = if base.is_some() { Part::DeltaHead } else { Part::Head };
        batch.push(head(&step.head), step.head_weight());
        // The last array's pieces are let go of before the next one's are made.
        self.source = None;
        let iterator = |made: Bound<'_, PyAny>| made.try_iter().map(Bound::unbind);
        self.source = match (base, &step.payload) {
            _ if len == 0 => None,
            (Some(old), _) => {
                let arguments = (old, step.arrays(py)?.remove(0), size / 2);
                Some(Source::Pairs(iterator(hook!(py, _base.in_step)?.call1(arguments)?)?))
            }
            (_, Payload::Dense(_, Some(Shared::Pinned(_)))) => Some(Source::Pinned),
            (_, Payload::Dense(_, Some(Shared::Stored(storage, bytes)))) => {
                Some(Source::Leased(Lease::new(storage.bind(py).clone(), bytes.start, len)?))
            }
            _ => {
                let pieces = hook!(py, _encode.pieces)?.call1((step.arrays(py)?,))?;
                Some(Source::Pieces(iterator(pieces)?, None))
            }
        };
        (self.next, self.left) = (self.next + 1, len);
        Ok(())
    }

    /// Adds some of the current payload to the batch, and says how much.
    fn take<'a>(&mut self, py: Python<'_>, step: &'a Step, batch: &mut Batch<'a>) -> Result<usize> {
        let next = |iterator: &Py<PyIterator>| -> Result<_> {
            Ok(iterator.bind(py).clone().next().ok_or_else(reshaped)??)
        };
        let start = step.payload_len() as usize - self.left;
        let span = start..start + self.left.min(batch.room);
        let (part, len) = match (&mut self.source, &step.payload) {
            (Some(Source::Pinned), Payload::Dense(_, Some(Shared::Pinned(pinned)))) => {
                (Part::Pinned(&pinned.bytes()[span.clone()]), span.len())
            }
            (Some(Source::Leased(lease)), _) => {
                let copied = lease.read(py, |bytes| batch.copy(&bytes[span.clone()]))??;
                (Part::Copied(copied), span.len())
            }
            (Some(Source::Pairs(pairs)), _) => {
                let pair = next(pairs)?;
                let mut copy = |n| batch.copy(pair.get_item(n)?.extract::<Borrowed>()?.as_ref());
                let (old, new) = (copy(0)?, copy(1)?);
                batch.room = batch.room.saturating_sub(old.len());
                (Part::Delta(old, new.clone()), new.len())
            }
            (Some(Source::Pieces(pieces, begun)), _) => {
                let (piece, start) = match begun.take() {
                    Some((piece, start)) => (piece.into_bound(py), start),
                    None => (next(pieces)?, 0),
                };
                let (bytes, is_lease) =
                    (piece.extract::<Borrowed>()?, piece.is_instance_of::<Lease>());
                let span = start..bytes.as_ref().len().min(start.saturating_add(batch.room));
                *begun = (span.end < bytes.as_ref().len()).then(|| (piece.unbind(), span.end));
                if is_lease || span.len() < WORTH_LENDING {
                    (Part::Copied(batch.copy(&bytes.as_ref()[span.clone()])?), span.len())
                } else {
                    batch.room = 0;
                    (Part::Lent(bytes, span.clone()), span.len())
                }
            }
            _ => unreachable!("a payload that has begun has its source"),
        };
        batch.push(part, len);
        Ok(len)
    }
}

impl<'a> Batch<'a> {
    pub(crate) fn write_to(&self, writer: &mut wire::Writer<impl Write>) -> wire::Result<()> {
        let copy = |range: &Range<usize>| &self.copies[range.clone()];
        self.parts.iter().try_for_each(|part| match part {
            Part::Head(head) => writer.write_head(head),
            Part::Pinned(bytes) => writer.write_changing(bytes),
            Part::Lent(bytes, span) => writer.write_changing(&bytes.as_ref()[span.clone()]),
            Part::Copied(range) => writer.write_payload(copy(range)),
            Part::DeltaHead(head) => writer.write_delta_head(head),
            Part::Delta(old, new) => writer.write_delta_payload(copy(old), copy(new)),
        })
    }

    fn push(&mut self, part: Part<'a>, weight: usize) {
        self.parts.push(part);
        self.room = self.room.saturating_sub(weight);
    }

    fn copy(&mut self, bytes: &[u8]) -> PyResult<Range<usize>> {
        let start = self.copies.len();
        self.copies.try_reserve(bytes.len()).map_err(|_| PyMemoryError::new_err(()))?;
        self.copies.extend_from_slice(bytes);
        Ok(start..self.copies.len())
    }
}

fn reshaped() -> Error {
    Error::new(ErrorKind::Misuse, "an array changed its size while it was being saved")
}
