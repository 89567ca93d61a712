//! The ranges that the archive wants, and what becomes of the bytes that answer them.
//!
//! A [`Batch`] of reads is cut into parts along blocks, and neighbouring parts are joined into
//! [`Request`]s. Each request holds its own piece of the final memory and its own checksums, so it
//! can be answered in any order and on any thread, and is verified where it is answered.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, io};

use smallvec::{SmallVec, smallvec};

use super::blocks::{BlockMap, Run};
use super::source::{Pace, ReadAt};
use crate::error::error;
use crate::memory::reserve;
use crate::strided::runs::Runs;
use crate::{Buffer, Error, ItemPath, Result};

/// So much of the caller's memory is not in cache, and would not stay there.
const COLD_BYTES: usize = 8 << 20;

/// A range of the stream that a [`Task`](super::Task) wants, with the memory that it goes to.
///
/// Answer it in one of three ways: with [`read_from`](Self::read_from); by filling
/// [`buffer`](Self::buffer) and calling [`complete`](Self::complete); or with
/// [`complete_with`](Self::complete_with). Whatever goes wrong is the task's to report.
pub struct Request<'a> {
    offsets: Range<u64>,
    parts: SmallVec<[Part<'a>; 1]>,
    /// Takes a reply that does not go to one place as it is.
    scratch: Option<Buffer>,
    /// Its place among the requests of its batch.
    number: usize,
    tally: &'a Tally,
}

impl Request<'_> {
    /// The offsets that are wanted. It is empty if nothing need be read after all: the archive has
    /// the bytes already, or an earlier request has failed. Answer it all the same.
    pub fn range(&self) -> Range<u64> {
        let Range { start, end } = self.offsets;
        start..if self.is_moot() { start } else { end }
    }

    /// Where the bytes from the start of [`range`](Self::range) go, which is their final memory
    /// unless they are compressed, neighbours were joined, or a copy from cache is the quicker way
    /// there. If it is empty, there is nothing to read.
    pub fn buffer(&mut self) -> &mut [u8] {
        let len = byte_len(&self.range());
        match &mut self.parts[..] {
            _ if len == 0 => &mut [],
            [Part { work: Work::Land(_, target), .. }] => target,
            _ => match self.scratch.take().map_or_else(|| Buffer::for_overwrite(len), Ok) {
                Ok(scratch) => self.scratch.insert(scratch),
                Err(error) => {
                    self.tally.fail(self.number, error);
                    &mut []
                }
            },
        }
    }

    /// Says how the read into [`buffer`](Self::buffer) went.
    pub fn complete(mut self, read: io::Result<()>) {
        let scratch = self.scratch.take();
        self.settle(|request| {
            read.map_err(|error| request.failed(error))?;
            match &mut request.parts[..] {
                [part @ Part { work: Work::Land(..) | Work::Check(..), .. }] => part.check(),
                _ => request.deliver(scratch.as_deref().unwrap_or_default()),
            }
        });
    }

    /// Answers with bytes that lie elsewhere.
    pub fn complete_with(self, reply: &[u8]) {
        self.settle(|request| request.deliver(reply));
    }

    /// Answers from `source`, with one read at most.
    pub fn read_from(mut self, source: &(impl ReadAt + ?Sized)) {
        let Range { start, end } = self.range();
        if let Some(reply) =
            source.as_shared().and_then(|all| all.get(start as usize..end as usize))
        {
            return self.complete_with(reply);
        }
        let read = match self.buffer() {
            [] => Ok(()),
            buffer => source.read_exact_at(buffer, start),
        };
        self.complete(read);
    }

    /// Whether answering it takes decoding, which is worth a thread.
    pub(super) fn decodes(&self) -> bool {
        self.parts.iter().any(|part| matches!(&part.work, Work::Expand(run, _) | Work::Pick { run, .. } if !run.is_plain()))
    }

    fn is_moot(&self) -> bool {
        self.tally.first_failed.load(Relaxed) <= self.number
    }

    fn settle(mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if !self.is_moot()
            && let Err(error) = work(&mut self)
        {
            self.tally.fail(self.number, error);
        }
        self.tally.open.fetch_sub(1, Relaxed);
    }

    fn deliver(&mut self, reply: &[u8]) -> Result<()> {
        let (start, wanted, len) =
            (self.offsets.start, byte_len(&self.offsets), reply.len() as u64);
        if len < wanted {
            return Err(self.failed(io::ErrorKind::UnexpectedEof.into()));
        } else if len > wanted {
            return Err(error!(Misuse, "a request for {wanted} bytes was answered with {len}"));
        }
        self.parts.iter_mut().try_for_each(|part| {
            part.take(
                &reply[(part.offsets.start - start) as usize..(part.offsets.end - start) as usize],
            )
        })
    }

    fn failed(&self, error: io::Error) -> Error {
        self.parts[0].locate(match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                error!(Truncated, "the input shrank, or a reply was cut short").with_cause(error)
            }
            _ => match Error::from(error) {
                // Whatever the source calls its failure, it must not pass for damage to the stream.
                ours if ours.io_error().is_none() => ours.clone().with_cause(io::Error::from(ours)),
                error => error,
            },
        })
    }

    /// Whether one request for this and for `part`, which starts no earlier, is better than two.
    fn joins(&self, part: &Part<'_>, pace: &Pace) -> bool {
        !self.offsets.is_empty()
            && !part.offsets.is_empty()
            && part.offsets.start <= self.offsets.end + pace.gap_bytes
            && part.offsets.end - self.offsets.start <= pace.request_bytes
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({:?})", self.range())
    }
}

/// Memory to fill: the archive's own, or the caller's.
pub(super) enum Memory<'a> {
    Owned(Buffer),
    Lent(&'a mut [u8]),
}

impl Memory<'_> {
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Lent(bytes) => bytes,
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Lent(bytes) => bytes,
        }
    }

    pub(super) fn into_buffer(self) -> Buffer {
        match self {
            Self::Owned(buffer) => buffer,
            Self::Lent(_) => unreachable!("only memory that was allocated is asked back"),
        }
    }
}

/// One piece of memory and what belongs in it.
pub(super) struct Read<'a> {
    pub(super) memory: Memory<'a>,
    pub(super) content: Content,
    /// The item that an error is about.
    pub(super) path: Option<ItemPath>,
}

pub(super) enum Content {
    /// The stream's bytes from this offset, unverified.
    Stored(u64),
    /// These bytes of a payload, whose positions rise.
    Picked(Arc<BlockMap>, Runs),
    /// The buffer at this position of a payload. The memory has it, but it is unverified.
    Unchecked(Arc<BlockMap>, u64),
    /// The memory is filled and verified.
    Ready,
}

impl Read<'_> {
    pub(super) fn stored(offsets: Range<u64>) -> Result<Self> {
        let memory = Memory::Owned(Buffer::for_overwrite(byte_len(&offsets))?);
        Ok(Self { memory, content: Content::Stored(offsets.start), path: None })
    }

    fn lent_len(&self) -> usize {
        if let Memory::Lent(bytes) = &self.memory { bytes.len() } else { 0 }
    }

    fn cut<'r>(&'r mut self, most: u64, relays: bool, parts: &mut Vec<Part<'r>>) -> Result<()> {
        let path = self.path.as_ref();
        let mut add =
            |offsets, work| reserve(parts, 1).map(|()| parts.push(Part { offsets, work, path }));
        match &self.content {
            Content::Stored(offset) => {
                let starts = (*offset..).step_by(most as usize);
                for (target, start) in self.memory.bytes_mut().chunks_mut(most as usize).zip(starts)
                {
                    add(start..start + target.len() as u64, Work::Land(None, target))?;
                }
            }
            Content::Picked(map, picks) => {
                let (mut rest, mut at) = (self.memory.bytes_mut(), 0);
                while !rest.is_empty() {
                    let run = map.run(picks.position(at) as u64, picks.run_left(at).min(most));
                    let len = picks.count_before(run.positions.end) - at;
                    let target = rest.split_off_mut(..len as usize).expect("room for the picks");
                    add(
                        run.offsets.clone(),
                        match len == byte_len(&run.positions) {
                            true if run.is_plain() && relays => Work::Relay(run, target),
                            true if run.is_plain() => Work::Land(Some(run), target),
                            true => Work::Expand(run, target),
                            false => Work::Pick { run, picks, at, target },
                        },
                    )?;
                    at += len;
                }
            }
            Content::Unchecked(map, position) => {
                let (mut rest, mut position) = (self.memory.bytes(), *position);
                while !rest.is_empty() {
                    let run = map.run(position, most);
                    let stored = rest.split_off(..byte_len(&run.offsets) as usize);
                    position = run.positions.end;
                    let nothing = run.offsets.start..run.offsets.start;
                    add(nothing, Work::Check(run, stored.expect("whole blocks")))?;
                }
            }
            Content::Ready => {}
        }
        Ok(())
    }
}

/// The share of one read that lies in one run of blocks.
struct Part<'a> {
    offsets: Range<u64>,
    work: Work<'a>,
    path: Option<&'a ItemPath>,
}

enum Work<'a> {
    /// The stored bytes go to the target as they are.
    Land(Option<Run<'a>>, &'a mut [u8]),
    /// The same, by way of a buffer that stays in cache. A read straight to the target would first
    /// fetch each line that it overwrites.
    Relay(Run<'a>, &'a mut [u8]),
    /// They are decoded into it.
    Expand(Run<'a>, &'a mut [u8]),
    /// Some of the run's bytes go there: the picks from `at` on.
    Pick { run: Run<'a>, picks: &'a Runs, at: u64, target: &'a mut [u8] },
    /// The stored bytes are here already.
    Check(Run<'a>, &'a [u8]),
}

impl Part<'_> {
    fn take(&mut self, stored: &[u8]) -> Result<()> {
        let taken = match &mut self.work {
            Work::Land(_, target) => {
                target.copy_from_slice(stored);
                return self.check();
            }
            Work::Check(..) => return self.check(),
            Work::Relay(run, target) => run.relay(stored, target),
            Work::Expand(run, target) => run.expand(stored, target),
            Work::Pick { run, picks, at, target } => run.open(stored).map(|decoded| {
                picks.gather(
                    *at,
                    decoded.as_deref().unwrap_or(stored),
                    run.positions.start,
                    target,
                );
            }),
        };
        taken.map_err(|error| self.locate(error))
    }

    /// Verifies bytes that are in their final memory.
    fn check(&self) -> Result<()> {
        let checked = match &self.work {
            Work::Land(Some(run), target) => run.verify(target),
            Work::Check(run, stored) => run.verify(stored),
            _ => return Ok(()),
        };
        checked.map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        error.with_offset(self.offsets.start).with_path(self.path.cloned().unwrap_or_default())
    }
}

/// Reads that are under way together.
pub(super) struct Batch<'a> {
    reads: Vec<Read<'a>>,
    tally: Tally,
}

/// What has become of a batch's requests. A failure stops only the later ones, so the one that is
/// reported is the first in the stream, whatever the order of the answers.
struct Tally {
    open: AtomicUsize,
    first_failed: AtomicUsize,
    failure: Mutex<Option<Error>>,
}

impl Tally {
    fn fail(&self, number: usize, error: Error) {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        if self.first_failed.fetch_min(number, Relaxed) > number {
            *failure = Some(error);
        }
    }
}

impl<'a> Batch<'a> {
    pub(super) fn new(reads: Vec<Read<'a>>) -> Self {
        let (open, first_failed) = (0.into(), usize::MAX.into());
        Self { reads, tally: Tally { open, first_failed, failure: None.into() } }
    }

    /// The requests, by rising offsets.
    pub(super) fn requests(&mut self, pace: &Pace) -> Result<Vec<Request<'_>>> {
        let (mut parts, mut requests) = (Vec::new(), Vec::<Request<'_>>::new());
        let lent: usize = self.reads.iter().map(Read::lent_len).sum();
        let relays = lent >= COLD_BYTES && pace.request_bytes <= Pace::LOCAL.request_bytes;
        (self.reads.iter_mut())
            .try_for_each(|it| it.cut(pace.request_bytes, relays, &mut parts))?;
        parts.sort_unstable_by_key(|part| part.offsets.start);
        reserve(&mut requests, parts.len())?;
        for part in parts {
            match requests.last_mut() {
                Some(last) if last.joins(&part, pace) => {
                    last.offsets.end = last.offsets.end.max(part.offsets.end);
                    last.parts.push(part);
                }
                _ => requests.push(Request {
                    offsets: part.offsets.clone(),
                    parts: smallvec![part],
                    scratch: None,
                    number: requests.len(),
                    tally: &self.tally,
                }),
            }
        }
        self.tally.open.store(requests.len(), Relaxed);
        Ok(requests)
    }

    /// The reads with their memory filled, if every request was answered soundly.
    pub(super) fn finish(self) -> Result<Vec<Read<'a>>> {
        let failure = self.tally.failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        match (failure, self.tally.open.into_inner()) {
            (Some(error), _) => Err(error),
            (None, 0) => Ok(self.reads),
            (None, open) => Err(error!(Misuse, "{open} of the task's requests were not answered")),
        }
    }
}

pub(super) fn byte_len(range: &Range<u64>) -> u64 {
    range.end - range.start
}
