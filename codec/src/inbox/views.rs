//! A stream in smaller parts than trees: flat items, heads, blocks, and the caller's own buffers.

use std::fmt;
use std::ops::Range;
use std::task::{Poll, ready};

use super::{Arrival, Fill, Inbox, State};
use crate::error::error;
use crate::{Error, Flat, Head, Item, Outline, Result, Tensor, TensorSpec};

impl Inbox {
    /// Ready once the [`preamble`](Self::preamble) has come.
    pub fn poll_preamble(&mut self) -> Poll<Result<()>> {
        self.guarded(|inbox| {
            while inbox.preamble.is_none() {
                inbox.check_at_rest()?;
                ready!(inbox.step())?;
            }
            Poll::Ready(Ok(()))
        })
    }

    /// The next tensor, value, composite head or close, or `None` at the end.
    pub fn poll_flat(&mut self) -> Poll<Result<Option<Flat>>> {
        self.guarded(|inbox| {
            // Only a lone item can be taken up here: a half-built tree is refused with the next head.
            if !inbox.is_assembling() || inbox.assembler.depth() > 0 {
                match ready!(inbox.next_head())? {
                    Some(Flat::Head(head)) if matches!(head.body(), Outline::Composite(..)) => {
                        return Poll::Ready(Ok(Some(inbox.announce(head).into())));
                    }
                    Some(leaf @ Flat::Head(_)) => inbox.begin(leaf)?,
                    other => return Poll::Ready(Ok(other)),
                }
            }
            inbox.assemble().map_ok(|item| item.map(Flat::Item))
        })
    }

    /// The next head or close, or `None` at the end. Payload that was not read is verified and dropped.
    pub fn poll_head(&mut self) -> Poll<Result<Option<Flat>>> {
        self.guarded(|inbox| {
            inbox.next_head().map_ok(|part| match part {
                Some(Flat::Head(head)) => Some(inbox.announce(head).into()),
                other => other,
            })
        })
    }

    /// As [`poll_head`](Self::poll_head), for what must be a tensor with this spec. After a
    /// mismatch, the stream goes on behind that head.
    pub fn poll_expected(&mut self, spec: &TensorSpec) -> Poll<Result<Option<Head>>> {
        let found = match ready!(self.poll_head())? {
            None => return Poll::Ready(Ok(None)),
            Some(Flat::Head(head)) if head.as_spec() == Some(spec) => {
                return Poll::Ready(Ok(Some(head)));
            }
            Some(Flat::Head(head)) => {
                head.as_spec().map_or("a value or a composite".into(), TensorSpec::to_string)
            }
            Some(_) => "the end of a group".into(),
        };
        Poll::Ready(Err(self.mismatch(format_args!("a tensor of {spec}"), &found)))
    }

    /// As [`poll_item`](Self::poll_item), for what must be a tensor like the `spare` one. That is
    /// taken once such a head has come, and is given back filled as the item.
    pub fn poll_item_into(&mut self, spare: &mut Option<Tensor>) -> Poll<Result<Option<Item>>> {
        if let Some(tensor) = spare.as_ref().filter(|_| !self.is_assembling()) {
            let Some(head) = ready!(self.poll_expected(tensor.spec()))? else {
                return Poll::Ready(Ok(None));
            };
            let buffers = spare.take().expect("it was just looked at").buffers;
            self.state =
                State::Receiving(Arrival { head, buffers, current: 0, fill: Fill::default() });
        }
        self.poll_item()
    }

    /// Ready once [`take_block`](Self::take_block) has bytes of the current tensor, or that has no
    /// more. It is a `Misuse` if fewer than `needed` are left.
    pub fn poll_block(&mut self, needed: usize) -> Poll<Result<()>> {
        self.guarded(|inbox| {
            inbox.check_payload(needed).and_then(|()| inbox.check_not_delta())?;
            while inbox.window.held() == 0 && inbox.decoder.payload_left() > 0 {
                ready!(inbox.step())?;
            }
            Poll::Ready(Ok(()))
        })
    }

    /// The next verified bytes, up to `most`, of the block that [`poll_block`](Self::poll_block)
    /// waited for.
    pub fn take_block(&mut self, most: usize) -> &[u8] {
        self.window.take_held(most)
    }

    /// Fills `buffer` with the current tensor's next bytes. Until it is ready, pass the same buffer
    /// and call no other `poll` method. Only then is the buffer verified.
    pub fn poll_payload(&mut self, buffer: &mut [u8]) -> Poll<Result<()>> {
        self.guarded(|inbox| {
            let mut fill = match inbox.state {
                State::Filling(_, fill) => inbox.check_buffer(buffer).map(|()| fill),
                _ => inbox.check_payload(buffer.len()).map(|()| Fill::default()),
            }?;
            if inbox.fill(buffer, &mut fill)?.is_pending() {
                inbox.state = State::Filling(addresses(buffer), fill);
                return Poll::Pending;
            }
            if let State::Filling(..) = inbox.state {
                inbox.state = State::Idle;
            }
            Poll::Ready(Ok(()))
        })
    }

    /// Starts to assemble the item whose head was just read. [`poll_item`](Self::poll_item) then
    /// gives it.
    pub fn resume(&mut self, head: Head) -> Result<()> {
        self.check_at_rest()?;
        let is_last =
            matches!(&self.state, State::Announced(last) if last.as_ref() == pending(&head));
        if !is_last || head.as_spec().map_or(0, TensorSpec::byte_len) != self.payload_left() {
            return Err(error!(
                Misuse,
                "the head is not the last one read, or some of its payload is gone"
            ));
        }
        self.begin(head.into()).map_err(|error| self.fail(error))
    }

    /// Whether an item is being assembled, so that only [`poll_item`](Self::poll_item) can go on.
    pub fn is_assembling(&self) -> bool {
        matches!(self.state, State::Receiving(_) | State::Assembling | State::Assembled(_))
    }

    fn announce(&mut self, head: Head) -> Head {
        self.state = State::Announced(pending(&head).cloned());
        self.shown = self.decoder.top_offset();
        head
    }

    /// The bytes of the current tensor that have not been handed out.
    fn payload_left(&self) -> u64 {
        self.decoder.payload_left() + self.window.held() as u64
    }

    pub(super) fn mismatch(&self, expected: impl fmt::Display, found: &str) -> Error {
        error!(Mismatch, "expected {expected}, found {found}").with_path(self.decoder.path())
    }

    /// Refuses a call that would leave a buffer or an item half done.
    pub(super) fn check_at_rest(&self) -> Result<()> {
        let duty = match &self.state {
            State::Idle | State::Announced(_) | State::Ending(_) | State::Ended(_) => return Ok(()),
            State::Failed(error) => return Err(error.clone()),
            State::Filling(..) => "a buffer is partly filled: finish reading into it first",
            State::Receiving(_) | State::Assembling | State::Assembled(_) => {
                "an item is partly read: finish reading it as a whole item first"
            }
        };
        Err(error!(Misuse, "{duty}").with_path(self.decoder.path()))
    }

    /// Refuses any buffer but the one that is partly filled, if there is one.
    pub(super) fn check_buffer(&self, buffer: &[u8]) -> Result<()> {
        match &self.state {
            State::Filling(begun, _) if *begun != addresses(buffer) => self.check_at_rest(),
            _ => Ok(()),
        }
    }

    fn check_payload(&self, asked: usize) -> Result<()> {
        self.check_at_rest()?;
        let left = self.payload_left();
        if asked as u64 > left {
            let error = error!(Misuse, "{asked} payload bytes were asked for, but {left} are left");
            return Err(error.with_path(self.decoder.path()));
        }
        Ok(())
    }
}

/// What is still to come after `head`. A value is complete, and may be too large to copy.
fn pending(head: &Head) -> Option<&Outline> {
    Some(head.body()).filter(|outline| !matches!(outline, Outline::Value(_)))
}

fn addresses(buffer: &[u8]) -> Range<usize> {
    buffer.as_ptr().addr()..buffer.as_ptr().addr() + buffer.len()
}
