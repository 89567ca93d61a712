//! The three views of a stream, each of which may be dropped at any await and taken up again.
//!
//! All progress lives in the reader and none in a future, which is what makes that safe.

mod pages;

use std::future::poll_fn;
use std::io::IoSliceMut;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::stream::{FusedStream, Stream};
use tokio::io::{AsyncRead, ReadBuf};

use crate::{
    After, Coding, DeltaBlock, Error, ErrorKind, Flat, Head, Inbox, Item, ItemPath, Limits,
    Preamble, Result, Summary, Tensor, TensorSpec,
};

/// Reads one stream, and hands out only what it has verified.
///
/// | View | Methods | Memory |
/// |---|---|---|
/// | whole trees | [`read_item`](Self::read_item), or use it as a `Stream` | one top-level item |
/// | flat items | [`read_flat`](Self::read_flat) | one tensor |
/// | blocks | [`read_head`](Self::read_head), then [`read_block`](Self::read_block) or [`read_payload`](Self::read_payload) | constant |
///
/// The views may be mixed, but an item that a dropped read left half assembled must be taken first:
/// until then the block view fails with [`ErrorKind::Misuse`]. The source need not buffer. Faults in
/// the stream are sticky, and a failed read of the source may be tried again. When the writer
/// withdraws an item that the caller has seen part of, one call fails with [`ErrorKind::Cancelled`].
#[derive(Debug)]
pub struct Reader<R> {
    source: R,
    inbox: Inbox,
    unfinished: Unfinished,
    /// A tensor that [`read_into`](Self::read_into) was given and has not begun to fill.
    spare: Option<Tensor>,
    /// Whether the `Stream` has given its end or its error.
    terminated: bool,
}

/// What a read has left for a later one to complete, beyond what the inbox keeps.
#[derive(Debug, Default)]
enum Unfinished {
    #[default]
    Nothing,
    /// The next item must be a tensor of this spec.
    Into(TensorSpec),
    Pages(Box<pages::Arrival>),
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// A reader that stops at the end frame, so that another stream may follow.
    pub fn new(source: R) -> Self {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Self {
        let inbox = Inbox::new(limits);
        Self { source, inbox, unfinished: Unfinished::Nothing, spare: None, terminated: false }
    }

    /// Makes it an error for any byte to follow the end frame.
    #[must_use]
    pub fn expecting_eof(self) -> Self {
        Self { inbox: self.inbox.with_after(After::Nothing), ..self }
    }

    /// The stream's metadata and root kind, which are read first if need be.
    ///
    /// Cancel-safe.
    pub async fn preamble(&mut self) -> Result<&Preamble> {
        self.wait(Inbox::poll_preamble).await?;
        Ok(self.inbox.preamble().expect("it was waited for"))
    }

    /// The next whole item, or `None` at the stream's end. Where a group without a count ends
    /// instead, this is a [`Mismatch`](ErrorKind::Mismatch), and the stream goes on.
    ///
    /// Cancel-safe. It also completes a [`read_into`](Self::read_into) or
    /// [`read_rest`](Self::read_rest) that was dropped.
    #[inline]
    pub async fn read_item(&mut self) -> Result<Option<Item>> {
        poll_fn(|cx| self.poll_item(cx)).await
    }

    /// The next tensor, value, composite head or close, or `None` at the stream's end.
    ///
    /// Cancel-safe.
    pub async fn read_flat(&mut self) -> Result<Option<Flat>> {
        self.unfinished = Unfinished::Nothing;
        self.wait(Inbox::poll_flat).await
    }

    /// The next head or close, or `None` at the stream's end. Payload that was not read is verified
    /// and dropped.
    ///
    /// Cancel-safe.
    pub async fn read_head(&mut self) -> Result<Option<Flat>> {
        self.start_afresh()?;
        self.wait(Inbox::poll_head).await
    }

    /// The current tensor's next block, or `None` once it has no more.
    ///
    /// Cancel-safe.
    pub async fn read_block(&mut self) -> Result<Option<&[u8]>> {
        self.start_afresh()?;
        self.wait(|inbox| inbox.poll_block(0)).await?;
        Ok(Some(self.inbox.take_block(usize::MAX)).filter(|block| !block.is_empty()))
    }

    /// Fills the rest of `buffer` with the next bytes of the current tensor, whose buffers follow
    /// one another. Each block is verified and then copied, which [`read_into`](Self::read_into) avoids.
    ///
    /// Cancel-safe: `buffer` records how far it is filled, so call again with the same one.
    pub async fn read_payload(&mut self, buffer: &mut ReadBuf<'_>) -> Result<()> {
        self.start_afresh()?;
        while buffer.remaining() > 0 {
            let needed = buffer.remaining();
            buffer.put_slice(next_bytes(&mut self.inbox, &mut self.source, needed).await?);
        }
        Ok(())
    }

    /// The whole item whose head [`read_head`](Self::read_head) has just given.
    ///
    /// Cancel-safe: the reader takes `head` at once, and if the future is dropped, even unpolled,
    /// [`read_item`](Self::read_item) gives the item.
    pub fn read_rest(&mut self, head: Head) -> impl Future<Output = Result<Item>> {
        let begun = self.start_afresh().and_then(|()| self.inbox.resume(head));
        async move {
            begun?;
            Ok(self.read_item().await?.expect("a stream cannot end inside an item"))
        }
    }

    /// Reads the next item, which must be a tensor with the same spec, straight into `tensor`, and
    /// gives that back inside the item. `None` is the stream's end.
    ///
    /// After the end or a mismatch, [`reclaim`](Self::reclaim) returns `tensor` untouched. A tensor
    /// that an error left half filled is dropped.
    ///
    /// Cancel-safe: the reader takes `tensor` at once, and if the future is dropped, even unpolled,
    /// [`read_item`](Self::read_item) completes the same read. So does this method, given another
    /// tensor of that spec, which replaces the first unless that is being filled already.
    ///
    /// ```
    /// # use tensorwire_async_driver::*;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<()> {
    /// # let mut writer = Writer::new(Vec::new());
    /// # writer.write_tensor("batch", &TensorSpec::new(DType::UInt8, [2])?, &[4, 5]).await?;
    /// # writer.finish().await?;
    /// # let wire = writer.into_inner();
    /// let mut reader = Reader::new(&wire[..]);
    /// let mut batch = Tensor::zeroed(DType::UInt8, [2])?;
    /// while let Some(item) = reader.read_into(batch).await? {
    ///     batch = item.into_tensor().expect("the spec matched");
    /// }
    /// assert_eq!(reader.reclaim().expect("the stream ended").values(), [4, 5]);
    /// # Ok(())
    /// # }
    /// ```
    #[inline]
    pub fn read_into(&mut self, tensor: Tensor) -> impl Future<Output = Result<Option<Item>>> {
        let begun = match &self.unfinished {
            Unfinished::Into(spec) if spec == tensor.spec() => Ok(()),
            _ => self.start_afresh().map(|()| {
                self.unfinished = Unfinished::Into(tensor.spec().clone());
            }),
        };
        self.spare = Some(tensor);
        async move {
            begun?;
            self.read_item().await
        }
    }

    /// The last tensor given to [`read_into`](Self::read_into), unless its filling has begun.
    /// Taking it calls off a dropped read that still waits for its head.
    pub fn reclaim(&mut self) -> Option<Tensor> {
        if matches!(self.unfinished, Unfinished::Into(_)) && !self.inbox.is_assembling() {
            self.unfinished = Unfinished::Nothing;
        }
        self.spare.take()
    }

    /// The next block of the current tensor, whose [`coding`](Self::coding) must be
    /// [`Coding::Delta`], or `None` once it has no more. Collect them to make a [`Delta`](crate::Delta).
    ///
    /// Cancel-safe.
    pub async fn read_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        self.start_afresh()?;
        self.wait(Inbox::poll_delta_block).await
    }

    /// How the last item that began is stored, unless that is as it is.
    pub fn coding(&self) -> Option<Coding> {
        self.inbox.decoder().coding()
    }

    /// The path of the last item that began.
    pub fn path(&self) -> ItemPath {
        self.inbox.decoder().path()
    }

    /// How many composites still await members.
    pub fn depth(&self) -> usize {
        self.inbox.decoder().depth()
    }

    /// How many bytes of the stream have been verified.
    pub fn offset(&self) -> u64 {
        self.inbox.decoder().offset()
    }

    /// What the stream came to, once it has ended.
    pub fn summary(&self) -> Option<Summary> {
        self.inbox.summary()
    }

    /// The source.
    pub fn get_ref(&self) -> &R {
        &self.source
    }

    /// The source. Reading from it would take bytes from the stream.
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.source
    }

    /// The source, and the bytes read from it but not decoded: after the end, those that follow.
    pub fn into_parts(self) -> (R, Vec<u8>) {
        (self.source, self.inbox.unread().to_vec())
    }

    /// After the end, a reader of the stream that follows on the same source.
    pub fn next_stream(self) -> Result<Self> {
        Ok(Self { inbox: self.inbox.next_stream()?, terminated: false, ..self })
    }

    #[inline]
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Item>>> {
        let Self { source, inbox, unfinished, spare, .. } = self;
        let next = match unfinished {
            Unfinished::Into(_) => {
                ready!(drive(inbox, source, cx, |inbox| inbox.poll_item_into(spare)))
            }
            _ => {
                *unfinished = Unfinished::Nothing;
                return drive(inbox, source, cx, Inbox::poll_item);
            }
        };
        self.settle(&next);
        Poll::Ready(next)
    }

    async fn wait<T>(&mut self, mut poll: impl FnMut(&mut Inbox) -> Poll<Result<T>>) -> Result<T> {
        poll_fn(|cx| drive(&mut self.inbox, &mut self.source, cx, &mut poll)).await
    }

    /// Ends the unfinished read, unless the source failed, after which it can be tried again.
    #[inline]
    fn settle<T>(&mut self, outcome: &Result<T>) {
        if !outcome.as_ref().is_err_and(|error| error.io_error().is_some()) {
            self.unfinished = Unfinished::Nothing;
        }
    }

    fn error(&self, kind: ErrorKind, message: &str) -> Error {
        Error::new(kind, message).with_path(self.path())
    }

    /// Calls off a dropped read, unless that would lose an item.
    fn start_afresh(&mut self) -> Result<()> {
        if self.inbox.is_assembling() {
            let message = "a dropped read left an item unfinished: take it with `read_item` first";
            return Err(self.error(ErrorKind::Misuse, message));
        }
        self.unfinished = Unfinished::Nothing;
        Ok(())
    }
}

/// Reads until `poll` is ready. Tokio has no vectored read, so the first slice has to do.
#[inline]
fn drive<T>(
    inbox: &mut Inbox,
    source: &mut (impl AsyncRead + Unpin),
    cx: &mut Context<'_>,
    mut poll: impl FnMut(&mut Inbox) -> Poll<Result<T>>,
) -> Poll<Result<T>> {
    let read = |slices: &mut [IoSliceMut<'_>]| {
        let mut room = ReadBuf::new(&mut slices[0]);
        Pin::new(&mut *source).poll_read(cx, &mut room).map_ok(|()| room.filled().len())
    };
    inbox.drive(&mut [], |inbox, _| poll(inbox), read)
}

/// The first verified bytes of the `needed` that come next in the current tensor.
async fn next_bytes<'a>(
    inbox: &'a mut Inbox,
    source: &mut (impl AsyncRead + Unpin),
    needed: usize,
) -> Result<&'a [u8]> {
    poll_fn(|cx| drive(inbox, source, cx, |inbox| inbox.poll_block(needed))).await?;
    Ok(inbox.take_block(needed))
}

/// Whole items, until the stream's end or the first error. Cancel-safe.
impl<R: AsyncRead + Unpin> Stream for Reader<R> {
    type Item = Result<Item>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Item>>> {
        if self.terminated {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_item(cx)).transpose();
        self.terminated = !matches!(next, Some(Ok(_)));
        Poll::Ready(next)
    }
}

impl<R: AsyncRead + Unpin> FusedStream for Reader<R> {
    fn is_terminated(&self) -> bool {
        self.terminated
    }
}
