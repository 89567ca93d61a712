//! The reading side of a driver, without its I/O. Partial work is kept here between calls, so a
//! driver may stop after any read and resume.
//!
//! This file has the states, the read loop, and a tensor's way from the input into a tree: the
//! [`Decoder`] verifies it, [`Inbox::fill`] places it, and the [`Assembler`] gives it a parent.
//! [`views`] hands a stream out in smaller parts instead, [`coded`] has what is particular to
//! compressed blocks and deltas, [`shared`] to shared memory, and [`small`] the shortcuts.
//!
//! ```text
//!   ┌─▶ Announced ──▶ Filling ──▶ Idle
//!   │       │ resume
//!   │       ▼
//! Idle ─▶ Receiving ◀─▶ Assembling ──▶ Assembled ──▶ Idle
//!   │
//!   └─▶ Ending ──▶ Ended                 a cancel ──▶ Idle        a fault ──▶ Failed
//! ```

mod coded;
mod shared;
mod small;
mod views;
mod window;

use std::io::{self, IoSliceMut};
use std::mem;
use std::ops::{DerefMut, Range};
use std::task::{Poll, ready};

use arrayvec::ArrayVec;
use smallvec::SmallVec;
use window::{DIRECT, Window};

use crate::error::error;
use crate::{
    ALIGNMENT, Assembler, Buffer, Coding, Decoder, Error, ErrorKind, Event, Flat, Head, Item,
    Limits, Outline, Preamble, Result, Summary, TensorSpec,
};

/// All of a reader but its I/O; for those who write a driver.
///
/// Each `poll` method is `Pending` when it needs more input. Then read into the
/// [`destination`](Self::destination), call [`advance`](Self::advance), and poll again.
/// [`drive`](Self::drive) is that loop.
///
/// An error is sticky, but for those that leave the stream sound: `Cancelled`, `Mismatch` and `Misuse`.
/// A poll fails with `Cancelled` exactly if an earlier one gave a part of the withdrawn item.
///
/// ```
/// use std::{io::Read, task::Poll};
/// use tensorwire_codec::{Encoder, Inbox, Item, Value, WriteOptions};
///
/// let (step, mut wire) = (Item::keyed("step", Value::from(7)), Vec::new());
/// let mut encoder = Encoder::new(WriteOptions::default())?;
/// encoder.begin(&step.head())?;
/// encoder.flush().slices().iter().for_each(|slice| wire.extend_from_slice(slice));
///
/// let (mut source, mut inbox) = (&wire[..], Inbox::default());
/// let item = loop {
///     if let Poll::Ready(item) = inbox.poll_item() {
///         break item?;
///     }
///     let read = source.read_vectored(&mut inbox.destination(&mut [])?);
///     inbox.advance(read)?;
/// };
/// assert_eq!(item, Some(step));
/// # Ok::<(), tensorwire_codec::Error>(())
/// ```
#[derive(Debug)]
pub struct Inbox {
    state: State,
    window: Window,
    decoder: Decoder,
    assembler: Assembler,
    after: After,
    preamble: Option<Preamble>,
    /// The offset of the last top-level item of which the caller has seen a head.
    shown: u64,
}

/// What may come after the stream that an [`Inbox`] reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum After {
    /// Anything. What has been read of it is left as [`unread`](Inbox::unread).
    #[default]
    Buffered,
    /// Anything, and none of it is read. That takes more and smaller reads.
    Untouched,
    /// Nothing: a further byte is an error.
    Nothing,
}

#[derive(Debug, Default)]
enum State {
    /// Between items, or in a tensor that is handed out by blocks.
    #[default]
    Idle,
    /// The caller has a head that it may resume. This is its outline, unless it is a value's.
    Announced(Option<Outline>),
    /// The caller's buffer at these addresses is partly filled.
    Filling(Range<usize>, Fill),
    /// A tensor's own buffers are partly filled.
    Receiving(Arrival),
    /// The assembler awaits a member.
    Assembling,
    /// An item is whole, and has not been handed out.
    Assembled(Item),
    /// The stream has ended, and the input may go on.
    Ending(Summary),
    /// The input has ended too.
    Ended(Summary),
    Failed(Error),
}

#[derive(Debug)]
struct Arrival {
    head: Head,
    buffers: SmallVec<[Buffer; 1]>,
    /// The buffer that is being filled.
    current: usize,
    fill: Fill,
}

/// How far a buffer has been filled.
#[derive(Clone, Copy, Debug, Default)]
struct Fill {
    verified: usize,
    /// How much of the next block lies behind those bytes, if it is read straight to there.
    landed: Option<usize>,
}

impl Default for Inbox {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Inbox {
    /// An inbox at the start of a stream.
    pub fn new(limits: Limits) -> Self {
        Self {
            state: State::Idle,
            window: Window::default(),
            decoder: Decoder::new(limits).with_codings(),
            assembler: Assembler::trusting(limits),
            after: After::default(),
            preamble: None,
            shown: 0,
        }
    }

    /// Says what may follow the stream.
    #[must_use]
    pub fn with_after(self, after: After) -> Self {
        Self { after, ..self }
    }

    /// Calls `read` until `poll` is ready, or until `read` itself is pending. `buffer` is passed on
    /// to `poll`; it is empty except for [`poll_payload`](Self::poll_payload).
    #[inline]
    pub fn drive<T>(
        &mut self,
        buffer: &mut [u8],
        mut poll: impl FnMut(&mut Self, &mut [u8]) -> Poll<Result<T>>,
        mut read: impl FnMut(&mut [IoSliceMut<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<Result<T>> {
        loop {
            if let Poll::Ready(outcome) = poll(self, buffer) {
                return Poll::Ready(outcome);
            }
            let outcome = ready!(read(&mut self.destination(buffer)?));
            self.advance(outcome)?;
        }
    }

    /// Where the next read goes after a pending poll: one slice or two, and neither is empty. A
    /// source without vectored reads may use the first alone. `buffer` is as for [`drive`](Self::drive).
    pub fn destination<'a>(
        &'a mut self,
        buffer: &'a mut [u8],
    ) -> Result<impl DerefMut<Target = [IoSliceMut<'a>]> + use<'a>> {
        self.check_buffer(buffer)?;
        let (wants, landed) = (self.decoder.wants(), self.landed());
        let for_window = if landed.is_some() { 0 } else { wants };
        self.window.make_room(for_window).map_err(|error| self.fail(error))?;
        let missing = for_window.saturating_sub(self.window.unread().len());
        let most = match (self.after, landed) {
            (After::Untouched, None) => missing,
            // Some frame follows a block, and none is shorter than this.
            (After::Untouched, Some(_)) => ALIGNMENT,
            _ => self.window.worth_reading(missing),
        };
        let block = match (&mut self.state, landed) {
            (State::Receiving(Arrival { buffers, current, fill, .. }), Some(landed)) => {
                &mut buffers[*current][fill.verified..][landed..wants]
            }
            (State::Filling(_, fill), Some(landed)) => &mut buffer[fill.verified..][landed..wants],
            _ => &mut [],
        };
        let slices = [block, self.window.room(most)].into_iter().filter(|slice| !slice.is_empty());
        Ok(slices.map(IoSliceMut::new).collect::<ArrayVec<_, 2>>())
    }

    /// Takes the outcome of a read into the destination. `Ok(0)` is the input's end, which is an
    /// error unless the stream has ended too.
    ///
    /// A read that failed can be tried again, unless [`poll_payload`](Self::poll_payload) is
    /// pending: its caller could not tell how far it came.
    ///
    /// # Panics
    ///
    /// If more was read than the destination holds.
    pub fn advance(&mut self, read: io::Result<usize>) -> Result<()> {
        let mut len = match read {
            Ok(0) => return self.end_input(),
            Ok(len) => len,
            Err(error) => return self.read_failed(error),
        };
        if let State::Filling(_, fill) | State::Receiving(Arrival { fill, .. }) = &mut self.state
            && let Some(landed) = &mut fill.landed
        {
            let direct = len.min(self.decoder.wants() - *landed);
            (*landed, len) = (*landed + direct, len - direct);
        }
        self.window.fill(len);
        Ok(())
    }

    /// The next whole item, or `None` at the end. A close in its place is a `Mismatch`.
    #[inline]
    pub fn poll_item(&mut self) -> Poll<Result<Option<Item>>> {
        match self.small_item() {
            Some(item) => Poll::Ready(Ok(Some(item))),
            None => self.guarded(Self::assemble),
        }
    }

    /// What has been verified so far: the offset, and the path and depth of the last item.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The preamble, once it has come.
    pub fn preamble(&self) -> Option<&Preamble> {
        self.preamble.as_ref()
    }

    /// What the stream came to, once it has ended.
    pub fn summary(&self) -> Option<Summary> {
        match self.state {
            State::Ending(summary) | State::Ended(summary) => Some(summary),
            _ => None,
        }
    }

    /// Bytes that were read but not decoded: after the end, those that follow the stream.
    pub fn unread(&self) -> &[u8] {
        self.window.unread()
    }

    /// After the end, an inbox for the stream that follows, which starts with the unread bytes.
    pub fn next_stream(self) -> Result<Self> {
        match self.state {
            State::Ending(_) | State::Ended(_) => Ok(Self {
                window: self.window,
                after: self.after,
                ..Self::new(self.decoder.limits())
            }),
            State::Failed(error) => Err(error),
            _ => Err(error!(Misuse, "the current stream has not ended")),
        }
    }

    /// Goes on with the item under construction, or starts on the next.
    fn assemble(&mut self) -> Poll<Result<Option<Item>>> {
        loop {
            match mem::take(&mut self.state) {
                State::Assembled(item) => return Poll::Ready(Ok(Some(item))),
                State::Receiving(arrival) => ready!(self.receive(arrival))?,
                State::Assembling => {
                    self.state = State::Assembling;
                    let member = ready!(self.next_part())?;
                    self.begin(member.expect("a stream cannot end inside a composite"))?;
                }
                state => {
                    self.state = state;
                    match ready!(self.next_head())? {
                        Some(head @ Flat::Head(_)) => self.begin(head)?,
                        Some(_) => {
                            let error = self.mismatch("an item", "the end of a group");
                            return Poll::Ready(Err(error));
                        }
                        None => return Poll::Ready(Ok(None)),
                    }
                }
            }
        }
    }

    /// Gives a tensor its buffers, and anything else to the assembler.
    fn begin(&mut self, part: Flat) -> Result<()> {
        self.state = match part {
            Flat::Head(head) if head.as_spec().is_some() => {
                self.assembler.announce(&head)?;
                let lens = head.as_spec().map_or(&[][..], TensorSpec::buffer_lens);
                let buffers = lens.iter().map(|&len| Buffer::for_overwrite(len));
                let buffers = buffers.collect::<Result<_>>()?;
                State::Receiving(Arrival { head, buffers, current: 0, fill: Fill::default() })
            }
            other => self.assembler.push(other)?.map_or(State::Assembling, State::Assembled),
        };
        Ok(())
    }

    /// Fills a tensor's buffers, and then gives it to the assembler.
    fn receive(&mut self, mut arrival: Arrival) -> Poll<Result<()>> {
        while let Some(buffer) = arrival.buffers.get_mut(arrival.current) {
            if self.fill(buffer, &mut arrival.fill)?.is_pending() {
                self.state = State::Receiving(arrival);
                return Poll::Pending;
            }
            (arrival.current, arrival.fill) = (arrival.current + 1, Fill::default());
        }
        let tree = self.assembler.add(arrival.head.with_buffers(arrival.buffers))?;
        self.state = tree.map_or(State::Assembling, State::Assembled);
        Poll::Ready(Ok(()))
    }

    /// Fills `buffer` with the next payload bytes. A large block that is stored as it is to be kept
    /// is read straight to its place and verified there. Any other comes through the window.
    fn fill(&mut self, buffer: &mut [u8], fill: &mut Fill) -> Poll<Result<()>> {
        self.check_not_delta()?;
        while fill.verified < buffer.len() {
            let (rest, wants) = (&mut buffer[fill.verified..], self.decoder.wants());
            if self.window.held() > 0 {
                let bytes = self.window.take_held(rest.len());
                rest[..bytes.len()].copy_from_slice(bytes);
                fill.verified += bytes.len();
            } else if self.decoder.wants_block() && (DIRECT..=rest.len()).contains(&wants) {
                let landed = fill.landed.get_or_insert(0);
                *landed += self.window.move_to(&mut rest[*landed..wants]);
                if *landed < wants {
                    return Poll::Pending;
                }
                self.decoder.decode(&rest[..wants])?;
                *fill = Fill { verified: fill.verified + wants, landed: None };
            } else if let Some((_, len)) = self.decoder.wants_coded()
                && len <= rest.len()
            {
                ready!(self.expand(&mut rest[..len]))?;
                fill.verified += len;
            } else {
                ready!(self.step())?;
            }
        }
        Poll::Ready(Ok(()))
    }

    /// As [`next_part`](Self::next_part), unless something is left half done.
    fn next_head(&mut self) -> Poll<Result<Option<Flat>>> {
        self.check_at_rest()?;
        if let State::Announced(_) = self.state {
            self.state = State::Idle;
        }
        self.next_part()
    }

    /// The next head or close. What is left of the current tensor is verified and dropped.
    fn next_part(&mut self) -> Poll<Result<Option<Flat>>> {
        if let Some(head) = self.small_head() {
            return Poll::Ready(Ok(Some(Flat::Head(head))));
        }
        while self.summary().is_none() {
            self.window.hold(0);
            if let Some(part) = ready!(self.step())? {
                return Poll::Ready(Ok(Some(part)));
            }
        }
        match (&self.state, self.after, self.window.unread()) {
            (State::Ending(_), After::Nothing, []) => Poll::Pending,
            (_, After::Nothing, [_, ..]) => {
                let error = error!(TrailingBytes, "trailing bytes follow the end of the stream");
                Poll::Ready(Err(error))
            }
            _ => Poll::Ready(Ok(None)),
        }
    }

    /// One step of the decoder over the window. A block that it verifies is held there.
    fn step(&mut self) -> Poll<Result<Option<Flat>>> {
        if let Some((Coding::Compress, len)) = self.decoder.wants_coded() {
            return self.expand_and_hold(len).map_ok(|()| None);
        }
        let step = self.decoder.decode(self.window.unread())?;
        let (consumed, mut part) = (step.consumed(), Ok(None));
        match step.into_event() {
            Some(Event::Preamble(preamble)) => self.preamble = Some(preamble),
            Some(Event::Head(head)) => {
                self.window.expect_payload(self.decoder.payload_left());
                part = Ok(Some(Flat::Head(head)));
            }
            Some(Event::Block(_)) => self.window.hold(consumed),
            Some(Event::Close) => part = Ok(Some(Flat::Close)),
            Some(Event::Cancel) => part = Err(error!(Cancelled, "the writer cancelled the item")),
            Some(Event::End(summary)) => self.state = State::Ending(summary),
            None if consumed == 0 => return Poll::Pending,
            None | Some(Event::Ping) => {}
        }
        self.window.consume(consumed);
        Poll::Ready(part)
    }

    /// Runs `poll`, and makes a fault the state. Every poll comes through here.
    fn guarded<T>(
        &mut self,
        mut poll: impl FnMut(&mut Self) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        loop {
            let error = match poll(self) {
                Poll::Ready(Err(error)) => error,
                sound => return sound,
            };
            return Poll::Ready(Err(match error.kind() {
                ErrorKind::Mismatch | ErrorKind::Misuse => error,
                ErrorKind::Cancelled => {
                    self.state = State::Idle;
                    self.assembler.cancel();
                    // A caller who has seen nothing of the item would drop the one before.
                    if self.shown != self.decoder.top_offset() {
                        continue;
                    }
                    error.with_offset(self.decoder.offset())
                }
                _ => self.fail(error),
            }));
        }
    }

    /// Makes `error` the last word, unless there is one, and frees what was half built.
    #[cold]
    fn fail(&mut self, error: Error) -> Error {
        if let State::Failed(first) = &self.state {
            return first.clone();
        }
        self.assembler.cancel();
        let error = self.decoder.locate(error);
        self.state = State::Failed(error.clone());
        error
    }

    fn end_input(&mut self) -> Result<()> {
        self.decoder.finish(self.arrived()).map_err(|error| self.fail(error))?;
        if let State::Ending(summary) = self.state {
            self.state = State::Ended(summary);
        }
        Ok(())
    }

    #[cold]
    fn read_failed(&mut self, error: io::Error) -> Result<()> {
        match (error.kind(), &self.state) {
            (io::ErrorKind::Interrupted, _) => Ok(()),
            // TLS reports a cut connection so. The end frame decides whether anything was lost.
            (io::ErrorKind::UnexpectedEof, _) => self.end_input(),
            (_, State::Filling(..)) => Err(self.fail(error.into())),
            _ => Err(self.decoder.locate(error.into())),
        }
    }

    fn landed(&self) -> Option<usize> {
        match self.state {
            State::Filling(_, fill) | State::Receiving(Arrival { fill, .. }) => fill.landed,
            _ => None,
        }
    }

    /// The bytes that have been read and that the decoder has not consumed.
    fn arrived(&self) -> usize {
        self.landed().unwrap_or(0) + self.window.unread().len()
    }
}
