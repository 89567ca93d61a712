//! The reading side of a driver, without its I/O: a decoder, its buffer, and the three views.
//!
//! Partial work is kept here between calls, so a driver may stop after any read and resume.

/// Returns from the function unless the poll is ready.
macro_rules! ready {
    ($poll:expr) => {
        match $poll {
            Poll::Ready(value) => value,
            Poll::Pending => return Ok(Poll::Pending),
        }
    };
}

mod assembly;
mod intake;
mod window;

use std::io;
use std::task::Poll;

use assembly::Partial;
use intake::Intake;
use smallvec::SmallVec;

use crate::assembler::Tree;
use crate::error::error;
use crate::wire::parse::Simple;
use crate::{
    Buffer, ErrorKind, Flat, Head, Item, ItemPath, Limits, Outline, Preamble, Result, Summary,
    Tensor, TensorSpec,
};

/// All of a reader but its I/O; for those who write a driver.
///
/// Each `poll` method is `Pending` when it needs more input. Then read into the
/// [`destination`](Self::destination), call [`advance`](Self::advance), and poll again.
///
/// An error is sticky, but for those that leave the stream sound: `Cancelled`, `Mismatch` and `Misuse`.
/// A poll fails with `Cancelled` exactly if an earlier one gave a part of the withdrawn item.
#[derive(Debug)]
pub struct Inbox {
    intake: Intake,
    tree: Tree,
    partial: Option<Box<Partial>>,
    /// The offset of the last top-level item of which the caller has seen a part.
    shown: u64,
    /// Whether [`poll_payload`](Self::poll_payload) is pending.
    filling: bool,
    /// What the last head announced, so that no other can be resumed with its payload or members.
    /// It comes with the offset behind it, since the shortcuts do not stop to clear it.
    last_outline: Option<(u64, Outline)>,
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
            intake: Intake::new(limits),
            tree: Tree::new(limits),
            partial: None,
            shown: 0,
            filling: false,
            last_outline: None,
        }
    }

    /// Where the next read should go, as the two slices of a vectored read; not both are empty.
    /// `buffer` is the one that a pending [`poll_payload`](Self::poll_payload) was given, or empty.
    ///
    /// # Panics
    ///
    /// It may if `buffer` is another, or if the last poll was not pending and the stream has not ended.
    pub fn destination<'a>(&'a mut self, buffer: &'a mut [u8]) -> Result<[&'a mut [u8]; 2]> {
        match &mut self.partial {
            Some(partial) => self.intake.destination(&mut partial.tensor.buffers[partial.buffer]),
            None => self.intake.destination(buffer),
        }
    }

    /// How many more bytes a pending poll needs for its next step. A driver that never reads more
    /// than this takes nothing from beyond the end frame.
    pub fn missing(&self) -> usize {
        self.intake.decoder.wants().saturating_sub(self.intake.arrived())
    }

    /// Notes that `len` bytes were read into the destination. 0 means that the input has ended,
    /// which is an error unless the stream has too.
    ///
    /// # Panics
    ///
    /// If `len` is more than the destination holds.
    pub fn advance(&mut self, len: usize) -> Result<()> {
        self.intake.advance(len).inspect_err(|_| self.discard())
    }

    /// As [`advance`](Self::advance), given all that a read of the source returned.
    ///
    /// A read that failed can be tried again, unless [`poll_payload`](Self::poll_payload) is
    /// pending: its caller could not tell how far it came.
    #[inline]
    pub fn received(&mut self, read: io::Result<usize>) -> Result<()> {
        let error = match read {
            Ok(len) => return self.advance(len),
            Err(error) => error,
        };
        match error.kind() {
            // TLS reports a cut connection so. The end frame decides whether anything was lost.
            io::ErrorKind::UnexpectedEof => self.advance(0),
            _ if self.filling => Err(self.intake.decoder.fail(error.into())),
            _ => Err(self.intake.decoder.locate(error.into())),
        }
    }

    /// Ready once the [`preamble`](Self::preamble) has come.
    pub fn poll_preamble(&mut self) -> Result<Poll<()>> {
        self.intake.poll_preamble()
    }

    /// The next whole item, or `None` at the end. A close in its place is a `Mismatch`.
    pub fn poll_item(&mut self) -> Result<Poll<Option<Item>>> {
        self.show(Self::assemble)
    }

    /// The next item, if it is a small tensor that has arrived whole. A driver that tries this before
    /// [`poll_item`](Self::poll_item) gets the same items several times faster.
    #[inline(always)]
    pub fn ready_item(&mut self) -> Option<Item> {
        if self.is_assembling() || !self.intake.small_tensor(None) {
            return None;
        }
        let (simple, payload) = self.intake.take_small();
        Some(small_item(simple, payload))
    }

    /// As [`ready_item`](Self::ready_item), from the front of `input`, which it then moves past. That
    /// is the input which has not been read yet, so nothing is copied twice.
    #[inline(always)]
    pub fn ready_item_in(&mut self, input: &mut &[u8]) -> Option<Item> {
        if self.is_assembling() {
            return None;
        }
        let (simple, payload) = self.intake.small_tensor_in(input)?;
        Some(small_item(simple, payload))
    }

    /// As [`ready_item`](Self::ready_item), for a tensor with this spec, whose payload is copied to
    /// `buffer`. It is a shortcut for [`poll_expected`](Self::poll_expected) and
    /// [`poll_payload`](Self::poll_payload).
    #[inline(always)]
    pub fn ready_into(&mut self, spec: &TensorSpec, buffer: &mut [u8]) -> Option<Head> {
        if self.is_assembling()
            || buffer.len() as u64 != spec.byte_len()
            || !self.intake.small_tensor(Some(spec))
        {
            return None;
        }
        let (simple, payload) = self.intake.take_small();
        buffer.copy_from_slice(payload);
        Some(simple.to_item(Outline::Tensor))
    }

    /// The next tensor, value, composite head or close, or `None` at the end.
    pub fn poll_flat(&mut self) -> Result<Poll<Option<Flat>>> {
        self.show(Self::next_flat)
    }

    /// The next head or close, or `None` at the end. Payload that was not read is verified and dropped.
    #[inline]
    pub fn poll_head(&mut self) -> Result<Poll<Option<Flat>>> {
        self.show(Self::next_head)
    }

    /// The next head, which must be that of a tensor with this spec. After a mismatch, the stream
    /// goes on behind that head.
    #[inline]
    pub fn poll_expected(&mut self, spec: &TensorSpec) -> Result<Poll<Option<Head>>> {
        let Some(flat) = ready!(self.poll_head()?) else { return Ok(Poll::Ready(None)) };
        let error = match flat {
            Flat::Head(head) => match head.as_spec().map(|found| found.check_matches(spec)) {
                Some(Ok(())) => return Ok(Poll::Ready(Some(head))),
                Some(Err(error)) => error,
                None => {
                    error!(Mismatch, "expected a tensor of {spec}, found a value or a composite")
                }
            },
            _ => error!(Mismatch, "expected a tensor of {spec}, found the end of a group"),
        };
        Err(error.with_path(self.path()))
    }

    /// Ready once [`take_block`](Self::take_block) has the next block, or the tensor has no more.
    #[inline]
    pub fn poll_block(&mut self) -> Result<Poll<()>> {
        self.check_idle()?;
        self.intake.poll_block()
    }

    /// The verified bytes that [`poll_block`](Self::poll_block) waited for.
    #[inline]
    pub fn take_block(&mut self) -> Option<&[u8]> {
        Some(self.intake.take_block()).filter(|block| !block.is_empty())
    }

    /// Fills `buffer` with the current tensor's next bytes. Until it is ready, pass the same buffer
    /// and call no other `poll` method. Only then is the buffer verified.
    #[inline]
    pub fn poll_payload(&mut self, buffer: &mut [u8]) -> Result<Poll<()>> {
        self.intake.decoder.check_alive()?;
        self.check_not_assembling()?;
        let poll = self.intake.poll_fill(buffer);
        self.filling = matches!(poll, Ok(Poll::Pending));
        poll
    }

    /// Copies some of the bytes that would fill `buffer` to its front, and says how many. Unlike
    /// [`poll_payload`](Self::poll_payload) it leaves nothing in `buffer` while it is pending.
    pub fn poll_some_payload(&mut self, buffer: &mut [u8]) -> Result<Poll<usize>> {
        self.check_idle()?;
        self.intake.poll_copy(buffer)
    }

    /// Starts to assemble the item whose head was just read. Returns it if that takes no more
    /// input; otherwise [`poll_item`](Self::poll_item) will.
    pub fn resume(&mut self, head: Head) -> Result<Option<Item>> {
        self.check_unread(&head)?;
        self.start(head)
    }

    /// Has the payload of the tensor whose head was just read go into `tensor`, whose spec must
    /// match. [`poll_item`](Self::poll_item) then gives it back.
    pub fn resume_into(&mut self, head: Head, tensor: Tensor) -> Result<()> {
        self.check_unread(&head)?;
        let spec = head.as_spec().ok_or_else(|| error!(Mismatch, "the item is not a tensor"))?;
        spec.check_matches(tensor.spec())?;
        self.partial = Some(Box::new(Partial { label: head.parts.label, tensor, buffer: 0 }));
        Ok(())
    }

    /// Whether an item is partly assembled, so that only [`poll_item`](Self::poll_item) can go on.
    #[inline]
    pub fn is_assembling(&self) -> bool {
        self.partial.is_some() || !self.tree.is_empty()
    }

    /// The preamble, once it has come.
    pub fn preamble(&self) -> Option<&Preamble> {
        self.intake.preamble.as_ref()
    }

    /// What the stream came to, once it has ended.
    pub fn summary(&self) -> Option<Summary> {
        self.intake.summary
    }

    /// The path of the last item that began.
    pub fn path(&self) -> ItemPath {
        self.intake.decoder.path()
    }

    /// How many composites still await members.
    #[inline]
    pub fn depth(&self) -> usize {
        self.intake.decoder.depth()
    }

    /// How many bytes of the stream have been verified.
    pub fn offset(&self) -> u64 {
        self.intake.decoder.offset()
    }

    /// Bytes that were read but not decoded: after the end, those that follow the stream.
    pub fn unread(&self) -> &[u8] {
        self.intake.window.unread()
    }

    /// After the end, an inbox for the stream that follows, which starts with the unread bytes.
    pub fn next_stream(self) -> Result<Self> {
        self.intake.decoder.check_alive()?;
        self.summary().ok_or_else(|| error!(Misuse, "the current stream has not ended"))?;
        let mut next = Self::new(self.tree.limits);
        next.intake.window = self.intake.window;
        Ok(next)
    }

    /// Refuses bytes after the end. Call it once a read after the end frame has been advanced over.
    pub fn check_no_trailing_bytes(&mut self) -> Result<()> {
        if self.unread().is_empty() {
            return Ok(());
        }
        Err(self
            .intake
            .decoder
            .fail(error!(TrailingBytes, "trailing bytes follow the end of the stream")))
    }

    /// Runs `poll` past the cancels of items that the caller has seen nothing of. Told of one, it
    /// would drop the item before.
    #[inline]
    fn show<T>(&mut self, poll: impl Fn(&mut Self) -> Result<Poll<T>>) -> Result<Poll<T>> {
        loop {
            let (polled, current) = (poll(self), self.intake.decoder.top_offset());
            match &polled {
                Err(error) if error.kind() == ErrorKind::Cancelled && self.shown != current => {
                    continue;
                }
                Ok(Poll::Ready(_)) => self.shown = current,
                _ => {}
            }
            return polled;
        }
    }

    #[inline]
    fn next_head(&mut self) -> Result<Poll<Option<Flat>>> {
        self.check_idle()?;
        let poll = self.intake.poll_head();
        self.last_outline = match &poll {
            Ok(Poll::Ready(Some(Flat::Head(head))))
                if !matches!(head.parts.body, Outline::Value(_)) =>
            {
                Some((self.offset(), head.parts.body.clone()))
            }
            _ => None,
        };
        poll
    }

    fn next_flat(&mut self) -> Result<Poll<Option<Flat>>> {
        // Only a lone tensor can be taken up here: a half-built tree is refused with the next head.
        if self.partial.is_none() || !self.tree.is_empty() {
            match ready!(self.next_head()?) {
                Some(Flat::Head(head)) if !matches!(head.parts.body, Outline::Composite(..)) => {
                    if let Some(item) = self.start(head)? {
                        self.last_outline = None;
                        return Ok(Poll::Ready(Some(item.into())));
                    }
                }
                other => return Ok(Poll::Ready(other)),
            }
        }
        Ok(self.assemble()?.map(|item| item.map(Flat::Item)))
    }

    /// Checks that `head` can be the last one read, with none of its payload taken.
    fn check_unread(&mut self, head: &Head) -> Result<()> {
        self.check_idle()?;
        let is_last = matches!(head.parts.body, Outline::Value(_))
            || self
                .last_outline
                .take()
                .is_some_and(|(at, last)| at == self.offset() && last == head.parts.body);
        if !is_last || head.as_spec().map_or(0, TensorSpec::byte_len) != self.intake.payload_left()
        {
            return Err(error!(
                Misuse,
                "the head is not the last one read, or some of its payload is gone"
            ));
        }
        Ok(())
    }

    #[inline]
    fn check_idle(&self) -> Result<()> {
        self.check_not_filling().and_then(|()| self.check_not_assembling())
    }

    #[inline]
    fn check_not_filling(&self) -> Result<()> {
        self.intake.decoder.check_alive()?;
        if self.filling {
            return Err(error!(Misuse, "a buffer is partly filled: finish reading into it first"));
        }
        Ok(())
    }

    #[inline]
    fn check_not_assembling(&self) -> Result<()> {
        if self.is_assembling() {
            return Err(error!(
                Misuse,
                "an item is partly read: finish reading it as a whole item first"
            ));
        }
        Ok(())
    }
}

#[inline(always)]
fn small_item(simple: &Simple, payload: &[u8]) -> Item {
    simple.to_item(
        #[inline(always)]
        |spec| Tensor { spec, buffers: SmallVec::from_buf([Buffer::copy_small(payload)]) }.into(),
    )
}
