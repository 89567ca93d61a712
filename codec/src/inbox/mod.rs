//! The reading side of a driver, without its I/O: a decoder, its buffer, and the three views.
//!
//! Partial work is kept here between calls, so a driver may stop after any read and resume.

mod intake;
mod window;

use std::task::Poll;

use intake::Intake;
use smallvec::{SmallVec, smallvec};

use crate::assembler::Tree;
use crate::error::error;
use crate::model::item::Label;
use crate::{
    Buffer, Error, ErrorKind, Flat, Head, Item, ItemPath, Limits, Outline, Preamble, Result,
    Summary, Tensor, TensorSpec,
};

/// Returns from the function unless the poll is ready.
macro_rules! ready {
    ($poll:expr) => {
        match $poll {
            Poll::Ready(value) => value,
            Poll::Pending => return Ok(Poll::Pending),
        }
    };
}

/// All of a reader but its I/O; for those who write a driver.
///
/// Each `poll` method is `Pending` when it needs more input. Then read into the
/// [`destination`](Self::destination), call [`advance`](Self::advance), and poll again.
///
/// An error is sticky, but for those that leave the stream sound: `Cancelled`, `Mismatch` and `Misuse`.
#[derive(Debug)]
pub struct Inbox {
    intake: Intake,
    tree: Tree,
    /// The tensor whose buffers are being filled.
    partial: Option<Box<Partial>>,
    /// Whether the caller has seen part of the item under construction, and so must hear of a cancel.
    announced: bool,
    /// What the last head announced, so that no other can be resumed with its payload or members.
    /// It comes with the offset behind it, since the shortcuts do not stop to clear it.
    last_outline: Option<(u64, Outline)>,
}

#[derive(Debug)]
struct Partial {
    label: Label,
    tensor: Tensor,
    /// The buffer that is being filled.
    buffer: usize,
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
            announced: false,
            last_outline: None,
        }
    }

    /// Where the next read should go, as the two slices of a vectored read; not both are empty.
    /// `buffer` is the one that a pending [`poll_payload`](Self::poll_payload) was given, or empty.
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
    pub fn advance(&mut self, len: usize) -> Result<()> {
        self.intake.advance(len)
    }

    /// Adds the offset and path to a failure of the source. The read can be tried again, unless a
    /// caller's buffer was partly filled.
    pub fn source_failed(&mut self, error: std::io::Error) -> Error {
        let resumable = self.partial.is_some() || !self.intake.is_filling();
        if resumable {
            self.intake.decoder.locate(error.into())
        } else {
            self.intake.decoder.fail(error.into())
        }
    }

    /// Ready once the [`preamble`](Self::preamble) has come.
    pub fn poll_preamble(&mut self) -> Result<Poll<()>> {
        self.intake.poll_preamble()
    }

    /// The next whole item, or `None` at the end. Cancelled items are passed over.
    pub fn poll_item(&mut self) -> Result<Poll<Option<Item>>> {
        loop {
            let announced = self.announced || (self.tree.is_empty() && self.depth() > 0);
            match self.assemble(announced) {
                Err(error) if error.kind() == ErrorKind::Cancelled && !announced => {}
                other => return other,
            }
        }
    }

    /// The next item, if it is a small tensor that has arrived whole. A driver that tries this before
    /// [`poll_item`](Self::poll_item) gets the same items several times faster.
    #[inline(always)]
    pub fn ready_item(&mut self) -> Option<Item> {
        if self.is_assembling() || !self.intake.small_tensor(None) {
            return None;
        }
        let buffer = Buffer::copy_from(self.intake.take_block())
            .map_err(|error| self.intake.decoder.fail(error))
            .ok()?;
        Some(
            self.intake
                .simple
                .to_item(|spec| Tensor { spec, buffers: SmallVec::from_buf([buffer]) }.into()),
        )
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
        buffer.copy_from_slice(self.intake.take_block());
        Some(self.intake.simple.to_item(Outline::Tensor))
    }

    /// The next tensor, value, composite head or close, or `None` at the end.
    pub fn poll_flat(&mut self) -> Result<Poll<Option<Flat>>> {
        if self.partial.is_none() {
            match ready!(self.poll_head()?) {
                Some(Flat::Head(head)) if !matches!(head.body, Outline::Composite(..)) => {
                    if let Some(item) = self.resume(head)? {
                        return Ok(Poll::Ready(Some(item.into())));
                    }
                }
                other => return Ok(Poll::Ready(other)),
            }
        }
        Ok(self.poll_item()?.map(|item| item.map(Flat::Item)))
    }

    /// The next head or close, or `None` at the end. Payload that was not read is verified and dropped.
    #[inline]
    pub fn poll_head(&mut self) -> Result<Poll<Option<Flat>>> {
        self.check_idle()?;
        let poll = self.intake.poll_head();
        self.last_outline = match &poll {
            Ok(Poll::Ready(Some(Flat::Head(head)))) if !matches!(head.body, Outline::Value(_)) => {
                Some((self.offset(), head.body.clone()))
            }
            _ => None,
        };
        poll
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
        self.check_idle()?;
        self.intake.poll_fill(buffer)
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
        let item = self.start(head)?;
        self.announced = item.is_none();
        Ok(item)
    }

    /// Has the payload of the tensor whose head was just read go into `tensor`, whose spec must
    /// match. [`poll_item`](Self::poll_item) then gives it back.
    pub fn resume_into(&mut self, head: Head, tensor: Tensor) -> Result<()> {
        self.check_unread(&head)?;
        let spec = head.as_spec().ok_or_else(|| error!(Mismatch, "the item is not a tensor"))?;
        spec.check_matches(tensor.spec())?;
        self.partial = Some(Box::new(Partial { label: head.label, tensor, buffer: 0 }));
        self.announced = true;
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

    #[inline]
    fn assemble(&mut self, announced: bool) -> Result<Poll<Option<Item>>> {
        self.last_outline = None;
        let poll = self.next_item();
        self.announced = announced && matches!(poll, Ok(Poll::Pending));
        if poll.is_err() {
            self.partial = None;
            self.tree.clear();
        }
        poll
    }

    #[inline]
    fn next_item(&mut self) -> Result<Poll<Option<Item>>> {
        loop {
            let complete = if let Some(partial) = &mut self.partial {
                while let Some(buffer) = partial.tensor.buffers.get_mut(partial.buffer) {
                    ready!(self.intake.poll_fill(buffer)?);
                    partial.buffer += 1;
                }
                let Partial { label, tensor, .. } = *self.partial.take().expect("matched above");
                self.tree.add(Item { label, body: tensor.into() })
            } else {
                match ready!(self.intake.poll_head()?) {
                    Some(Flat::Head(head)) => self.start(head)?,
                    Some(_) => self.tree.close(),
                    None => return Ok(Poll::Ready(None)),
                }
            };
            if complete.is_some() {
                return Ok(Poll::Ready(complete));
            }
        }
    }

    #[inline]
    fn start(&mut self, head: Head) -> Result<Option<Item>> {
        self.tree.charge(&head).map_err(|error| self.intake.decoder.fail(error))?;
        let Head { label, body } = head;
        let spec = match body {
            Outline::Tensor(spec) => spec,
            Outline::Value(value) => return Ok(self.tree.add(Item { label, body: value.into() })),
            Outline::Composite(rule, count) => return Ok(self.tree.open(label, rule, count)),
        };
        if spec.is_plain()
            && let Some(payload) = self.intake.take_if_whole(spec.byte_len())?
        {
            let buffer =
                Buffer::copy_from(payload).map_err(|error| self.intake.decoder.fail(error))?;
            return Ok(self
                .tree
                .add(Item { label, body: Tensor { spec, buffers: smallvec![buffer] }.into() }));
        }
        let buffers: Result<SmallVec<_>> =
            spec.buffer_lens().iter().map(|&len| Buffer::for_overwrite(len)).collect();
        let buffers = buffers.map_err(|error| self.intake.decoder.fail(error))?;
        self.partial =
            Some(Box::new(Partial { label, tensor: Tensor { spec, buffers }, buffer: 0 }));
        Ok(None)
    }

    /// Checks that `head` can be the last one read, with none of its payload taken.
    fn check_unread(&mut self, head: &Head) -> Result<()> {
        self.check_idle()?;
        let is_last = matches!(head.body, Outline::Value(_))
            || self
                .last_outline
                .take()
                .is_some_and(|(at, last)| at == self.offset() && last == head.body);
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
        if self.is_assembling() {
            return Err(error!(
                Misuse,
                "an item is partly read: finish reading it as a whole item first"
            ));
        }
        Ok(())
    }
}
