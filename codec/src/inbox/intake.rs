//! Steers incoming bytes to where they belong: large blocks straight into their final buffer, and
//! all else through a window.

use std::task::Poll;

use super::window::Window;
use crate::error::error;
use crate::wire::parse::Simple;
use crate::{Decoder, Event, Flat, Limits, Outline, Preamble, Result, Summary, TensorSpec};

/// From this size up, a read of its own costs a block less than a copy out of the window.
const DIRECT: usize = 32 << 10;
/// How far a read goes past a large block: enough for the next prefix, and little to copy if not.
const LOOKAHEAD: usize = 256;

#[derive(Debug)]
pub(super) struct Intake {
    pub(super) decoder: Decoder,
    pub(super) window: Window,
    pub(super) preamble: Option<Preamble>,
    pub(super) summary: Option<Summary>,
    simple: Simple,
    /// Verified payload that has not been handed out: the last bytes that the window consumed.
    held: usize,
    /// Verified bytes at the front of the buffer that is being filled.
    filled: usize,
    /// How much of the next block has been read straight into that buffer, if it goes there.
    landed: Option<usize>,
    /// Whether payloads are large at present, so that reading far ahead would only cause copies.
    large: bool,
}

/// What one step of the decoder came to.
enum Progress {
    Starved,
    /// The step was of no interest to the caller, or gave a block, which is now held.
    Moved,
    Flat(Flat),
}

impl Intake {
    pub(super) fn new(limits: Limits) -> Self {
        let (decoder, window) = (Decoder::new(limits), Window::default());
        Self {
            decoder,
            window,
            preamble: None,
            summary: None,
            simple: Simple::default(),
            held: 0,
            filled: 0,
            landed: None,
            large: false,
        }
    }

    /// The bytes of the current tensor that have not been handed out.
    #[inline]
    pub(super) fn payload_left(&self) -> u64 {
        self.decoder.payload_left() + self.held as u64
    }

    pub(super) fn poll_preamble(&mut self) -> Result<Poll<()>> {
        while self.preamble.is_none() {
            if let Progress::Starved = self.step()? {
                return Ok(Poll::Pending);
            }
        }
        Ok(Poll::Ready(()))
    }

    /// The next head or close. What is left of the current tensor is verified and dropped.
    #[inline]
    pub(super) fn poll_head(&mut self) -> Result<Poll<Option<Flat>>> {
        if self.small_tensor(None) {
            return Ok(Poll::Ready(Some(Flat::Head(self.simple.to_item(Outline::Tensor)))));
        }
        while self.summary.is_none() {
            self.held = 0;
            match self.step()? {
                Progress::Starved => return Ok(Poll::Pending),
                Progress::Moved => {}
                Progress::Flat(flat) => return Ok(Poll::Ready(Some(flat))),
            }
        }
        self.decoder.check_alive().map(|()| Poll::Ready(None))
    }

    /// Takes the next item if it is a small tensor that has arrived whole. Its payload is then held.
    #[inline]
    pub(super) fn small_tensor(&mut self, expected: Option<&TensorSpec>) -> bool {
        let Some(len) = self.decoder.small_tensor(self.window.unread(), &mut self.simple, expected)
        else {
            return false;
        };
        self.window.consume(len);
        self.held = self.simple.byte_len as usize;
        self.large = self.held >= DIRECT;
        true
    }

    /// As [`small_tensor`](Self::small_tensor) and [`take_small`](Self::take_small), from input that
    /// has not come through the window.
    #[inline(always)]
    pub(super) fn small_tensor_in<'a>(
        &mut self,
        input: &mut &'a [u8],
    ) -> Option<(&Simple, &'a [u8])> {
        if !self.window.is_empty() {
            return None;
        }
        let len = self.decoder.small_tensor(input, &mut self.simple, None)?;
        self.held = 0;
        let frame = input.split_off(..len)?;
        Some((&self.simple, &frame[len - self.simple.byte_len as usize..]))
    }

    /// The descriptor and payload of the small tensor that was just taken.
    #[inline]
    pub(super) fn take_small(&mut self) -> (&Simple, &[u8]) {
        (&self.simple, self.window.consumed(std::mem::take(&mut self.held)))
    }

    /// Ready once a block is held, or the current tensor has no more.
    #[inline]
    pub(super) fn poll_block(&mut self) -> Result<Poll<()>> {
        self.decoder.check_alive()?;
        while self.held == 0 && self.decoder.payload_left() > 0 {
            if let Progress::Starved = self.step()? {
                return Ok(Poll::Pending);
            }
        }
        Ok(Poll::Ready(()))
    }

    #[inline]
    pub(super) fn take_block(&mut self) -> &[u8] {
        self.window.consumed(std::mem::take(&mut self.held))
    }

    /// The current tensor's whole payload, if it is one block that has arrived already.
    #[inline]
    pub(super) fn take_if_whole(&mut self, len: u64) -> Result<Option<&[u8]>> {
        let wants = self.decoder.wants();
        let whole = wants as u64 == len && self.payload_left() == len && self.decoder.wants_block();
        if !whole || self.window.unread().len() < wants {
            return Ok(None);
        }
        self.step()?;
        Ok(Some(self.take_block()))
    }

    /// Fills `buffer` with the next payload bytes. Until it is ready, each call takes the same buffer.
    #[inline]
    pub(super) fn poll_fill(&mut self, buffer: &mut [u8]) -> Result<Poll<()>> {
        let poll = self.fill(buffer);
        if !matches!(poll, Ok(Poll::Pending)) {
            (self.filled, self.landed) = (0, None);
        }
        poll
    }

    /// Copies verified bytes to the front of `buffer`, at most a block, and says how many.
    pub(super) fn poll_copy(&mut self, buffer: &mut [u8]) -> Result<Poll<usize>> {
        self.check_left(buffer.len())?;
        if self.poll_block()?.is_pending() {
            return Ok(Poll::Pending);
        }
        let len = self.held.min(buffer.len());
        Ok(self.poll_fill(&mut buffer[..len])?.map(|()| len))
    }

    #[inline]
    fn check_left(&self, asked: usize) -> Result<()> {
        let left = self.payload_left();
        if asked as u64 > left {
            self.decoder.check_alive()?;
            let error = error!(Misuse, "{asked} payload bytes were asked for, but {left} are left");
            return Err(error.with_path(self.decoder.path()));
        }
        Ok(())
    }

    #[inline]
    fn fill(&mut self, buffer: &mut [u8]) -> Result<Poll<()>> {
        self.check_left(buffer.len() - self.filled)?;
        while self.filled < buffer.len() {
            let (rest, wants) = (&mut buffer[self.filled..], self.decoder.wants());
            if self.held > 0 {
                let len = self.held.min(rest.len());
                rest[..len].copy_from_slice(&self.window.consumed(self.held)[..len]);
                (self.held, self.filled) = (self.held - len, self.filled + len);
            } else if self.decoder.wants_block() && (DIRECT..=rest.len()).contains(&wants) {
                let landed = self.landed.unwrap_or(0);
                let len = self.window.unread().len().min(wants - landed);
                rest[landed..][..len].copy_from_slice(&self.window.unread()[..len]);
                self.window.consume(len);
                self.landed = Some(landed + len);
                if landed + len < wants {
                    return Ok(Poll::Pending);
                }
                self.decoder.decode(&rest[..wants])?;
                (self.landed, self.filled) = (None, self.filled + wants);
            } else if let Progress::Starved = self.step()? {
                return Ok(Poll::Pending);
            }
        }
        Ok(Poll::Ready(()))
    }

    /// Where the next read goes: the rest of a block in `buffer`, if any, and then the window.
    pub(super) fn destination<'a>(&'a mut self, buffer: &'a mut [u8]) -> Result<[&'a mut [u8]; 2]> {
        let wants = self.decoder.wants();
        let (block, missing) = match self.landed {
            Some(landed) => (&mut buffer[self.filled..][landed..wants], 0),
            None => (&mut [][..], wants.saturating_sub(self.window.unread().len())),
        };
        // Making room moves the window, so what a caller left unread of a block is gone.
        self.held = 0;
        let in_window = if block.is_empty() { wants } else { 0 };
        self.window.make_room(in_window + LOOKAHEAD).map_err(|error| self.decoder.fail(error))?;
        Ok([block, self.window.room(if self.large { missing + LOOKAHEAD } else { usize::MAX })])
    }

    /// Notes that `len` bytes were read into the destination; 0 means that the input has ended.
    pub(super) fn advance(&mut self, len: usize) -> Result<()> {
        if len == 0 {
            return self.decoder.finish(self.arrived());
        }
        let direct = self.landed.as_mut().map_or(0, |landed| {
            let direct = len.min(self.decoder.wants() - *landed);
            *landed += direct;
            direct
        });
        self.window.fill(len - direct);
        Ok(())
    }

    /// The bytes that have been read and that the decoder has not consumed.
    pub(super) fn arrived(&self) -> usize {
        self.landed.unwrap_or(0) + self.window.unread().len()
    }

    #[inline]
    fn step(&mut self) -> Result<Progress> {
        let step = self.decoder.decode(self.window.unread())?;
        let consumed = step.consumed();
        let progress = match step.into_event() {
            Some(Event::Head(head)) => {
                self.large = self.decoder.payload_left() >= DIRECT as u64;
                Ok(Progress::Flat(Flat::Head(head)))
            }
            Some(Event::Block(block)) => {
                self.held = block.len();
                Ok(Progress::Moved)
            }
            Some(Event::Close) => Ok(Progress::Flat(Flat::Close)),
            Some(Event::Cancel) => Err(error!(Cancelled, "the writer cancelled the item")
                .with_offset(self.decoder.offset())),
            Some(Event::Preamble(preamble)) => {
                self.preamble = Some(preamble);
                Ok(Progress::Moved)
            }
            Some(Event::End(summary)) => {
                self.summary = Some(summary);
                Ok(Progress::Moved)
            }
            None if consumed == 0 => Ok(Progress::Starved),
            None | Some(Event::Ping) => Ok(Progress::Moved),
        };
        self.window.consume(consumed);
        progress
    }
}
