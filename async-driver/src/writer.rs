//! Moves the encoder's output to an `AsyncWrite`.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

use crate::{
    Encoder, Error, ErrorKind, Flat, Head, Item, Key, Output, PageGeometry, PageTable, Result,
    Summary, TensorSpec, WriteOptions,
};

/// Writes one stream.
///
/// Small items gather in a batch, so the sink need not buffer; call [`flush`](Self::flush) before
/// waiting for a reply. Only [`finish`](Self::finish) completes the stream: a writer that is dropped
/// leaves one that every reader refuses. Once the sink has failed, each call repeats that error.
///
/// # Cancel safety
///
/// No method is cancel-safe, since large payloads are written from the caller's memory. A future
/// that is dropped while it waits may leave part of a frame behind, so it poisons the writer: each
/// later call fails with [`ErrorKind::Misuse`]. One that was never polled does nothing. To write
/// inside `select!`, use an [`ItemSink`](crate::ItemSink), which owns its items.
#[derive(Debug)]
pub struct Writer<W> {
    encoder: Encoder,
    outlet: Outlet<W>,
}

#[derive(Debug)]
struct Outlet<W> {
    sink: W,
    state: State,
}

#[derive(Debug)]
enum State {
    Idle,
    /// Awaiting the sink. A call that finds this state knows that the one before it was dropped.
    Waiting,
    Failed(Error),
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    /// A writer that only ever appends to `sink`.
    pub fn new(sink: W) -> Self {
        Self::with_options(sink, WriteOptions::default()).expect("the default options are valid")
    }

    /// As [`new`](Self::new), with other options.
    pub fn with_options(sink: W, options: WriteOptions) -> Result<Self> {
        Ok(Self { encoder: Encoder::new(options)?, outlet: Outlet { sink, state: State::Idle } })
    }

    /// Turns [compression](WriteOptions::with_compression) off or on again, for the tensors that
    /// begin afterwards. It stays off in a stream whose options do not allow it.
    pub fn set_compressing(&mut self, compress: bool) {
        self.encoder.set_compressing(compress);
    }

    /// Writes a whole item: at the top level, or as the next member of an open composite.
    ///
    /// Not cancel-safe.
    #[inline]
    pub async fn write_item(&mut self, item: &Item) -> Result<()> {
        for part in item.walk() {
            for payload in self.encoder()?.begin_item(part)? {
                self.write_payload(payload).await?;
            }
        }
        Ok(())
    }

    /// Writes a tensor from the caller's memory. `payload` is all its buffers, one after another.
    ///
    /// Not cancel-safe.
    #[inline]
    pub async fn write_tensor(
        &mut self,
        key: impl Into<Key>,
        spec: &TensorSpec,
        payload: &[u8],
    ) -> Result<()> {
        let rest = self.encoder()?.begin_tensor(key, spec, payload)?;
        self.write_payload(rest).await
    }

    /// Writes the sequences of `table` as one paged tensor. Only its pages leave `pool`, each once.
    ///
    /// Not cancel-safe.
    pub async fn write_pages(
        &mut self,
        key: impl Into<Key>,
        geometry: &PageGeometry,
        pool: &[u8],
        table: &PageTable,
    ) -> Result<()> {
        let gather = geometry.gather(pool, table)?;
        self.write_head(&Head::keyed(key, gather.spec().clone())).await?;
        for piece in gather.pieces() {
            self.write_payload(piece).await?;
        }
        Ok(())
    }

    /// Writes one step of a flat sequence.
    ///
    /// Not cancel-safe.
    pub async fn write_flat(&mut self, flat: &Flat) -> Result<()> {
        match flat {
            Flat::Item(item) => self.write_item(item).await,
            Flat::Head(head) => self.write_head(head).await,
            _ => self.close_group().await,
        }
    }

    /// Begins an item. A tensor's payload or a composite's members come next.
    ///
    /// Not cancel-safe.
    pub async fn write_head(&mut self, head: &Head) -> Result<()> {
        let long_value = self.encoder()?.begin(head)?;
        self.write_payload(long_value).await
    }

    /// Writes the next bytes of the current tensor. The stream does not depend on how they are cut,
    /// but pieces that are multiples of 256 KiB are never copied.
    ///
    /// Not cancel-safe.
    #[inline]
    pub async fn write_payload(&mut self, mut payload: &[u8]) -> Result<()> {
        self.outlet.check()?;
        loop {
            let output = self.encoder.put(payload)?;
            payload = &payload[output.consumed()..];
            if !output.is_empty() {
                self.outlet.send(output).await?;
            }
            if payload.is_empty() {
                return Ok(());
            }
        }
    }

    /// Writes a tensor as its changes from `base`, the payload that it had in an earlier state.
    /// The stream must be [a delta](WriteOptions::with_delta).
    ///
    /// Not cancel-safe.
    pub async fn write_delta(
        &mut self,
        key: impl Into<Key>,
        spec: &TensorSpec,
        base: &[u8],
        new: &[u8],
    ) -> Result<()> {
        if let Some(len) =
            [base.len(), new.len()].into_iter().find(|&len| len as u64 != spec.byte_len())
        {
            let message = format!("{spec} takes {} bytes, not {len}", spec.byte_len());
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let head = Head::keyed(key, spec.clone());
        self.write_delta_head(&head).await?;
        self.write_delta_payload(base, new).await
    }

    /// Begins a tensor that [takes a delta](TensorSpec::takes_delta), for
    /// [`write_delta_payload`](Self::write_delta_payload).
    ///
    /// Not cancel-safe.
    pub async fn write_delta_head(&mut self, head: &Head) -> Result<()> {
        self.encoder()?.begin_delta(head)?;
        self.write_payload(&[]).await
    }

    /// Writes the next bytes of such a tensor, given the same bytes of its base.
    ///
    /// Not cancel-safe.
    pub async fn write_delta_payload(&mut self, mut base: &[u8], mut new: &[u8]) -> Result<()> {
        loop {
            self.outlet.check()?;
            let output = self.encoder.put_delta(base, new)?;
            (base, new) = (&base[output.consumed()..], &new[output.consumed()..]);
            if !output.is_empty() {
                self.outlet.send(output).await?;
            }
            if new.is_empty() {
                return Ok(());
            }
        }
    }

    /// Ends the innermost group, which began without a count.
    ///
    /// Not cancel-safe.
    pub async fn close_group(&mut self) -> Result<()> {
        self.encoder()?.close_group()?;
        self.write_payload(&[]).await
    }

    /// Sends every complete frame, and flushes the sink.
    ///
    /// Not cancel-safe.
    pub async fn flush(&mut self) -> Result<()> {
        self.outlet.send(self.encoder.flush()).await?;
        self.outlet.attempt(W::poll_flush).await
    }

    /// Tells the reader that the writer is alive, and flushes.
    ///
    /// Not cancel-safe.
    pub async fn ping(&mut self) -> Result<()> {
        self.encoder()?.ping()?;
        self.flush().await
    }

    /// Withdraws the unfinished top-level item, if there is one, and flushes. The stream goes on.
    ///
    /// Not cancel-safe.
    pub async fn cancel(&mut self) -> Result<()> {
        self.encoder()?.cancel()?;
        self.flush().await
    }

    /// Ends the stream as a failure, tells the reader why, and flushes.
    ///
    /// Not cancel-safe.
    pub async fn abort(&mut self, reason: &str) -> Result<()> {
        self.encoder()?.abort(reason)?;
        self.flush().await
    }

    /// Completes the stream and flushes. The sink is not shut down, so another stream may follow.
    ///
    /// Not cancel-safe.
    pub async fn finish(&mut self) -> Result<Summary> {
        let summary = self.encoder()?.finish()?;
        self.flush().await.map(|()| summary)
    }

    /// The sink.
    pub fn get_ref(&self) -> &W {
        &self.outlet.sink
    }

    /// The sink. Writing to it would damage the stream.
    pub fn get_mut(&mut self) -> &mut W {
        &mut self.outlet.sink
    }

    /// The sink. Whatever has not been flushed is dropped.
    pub fn into_inner(self) -> W {
        self.outlet.sink
    }

    pub(crate) async fn shut_down(&mut self) -> Result<()> {
        self.outlet.attempt(W::poll_shutdown).await
    }

    /// The encoder, unless the writer is poisoned: that cause says more than any that follows from it.
    #[inline]
    fn encoder(&mut self) -> Result<&mut Encoder> {
        self.outlet.check().map(|()| &mut self.encoder)
    }
}

impl<W: AsyncWrite + Unpin> Outlet<W> {
    #[inline]
    fn check(&self) -> Result<()> {
        match &self.state {
            State::Idle => Ok(()),
            State::Waiting => Err(Error::new(
                ErrorKind::Misuse,
                "an earlier write was dropped midway, so the stream cannot go on",
            )),
            State::Failed(error) => Err(error.clone()),
        }
    }

    /// Part of a frame may have left before a failure or a drop, so nothing can follow either.
    async fn attempt<T>(
        &mut self,
        mut poll: impl FnMut(Pin<&mut W>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Result<T> {
        self.check()?;
        self.state = State::Waiting;
        let result = loop {
            match poll_fn(|cx| poll(Pin::new(&mut self.sink), cx)).await {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => break result.map_err(Error::from),
            }
        };
        self.state = result.as_ref().map_or_else(|e| State::Failed(e.clone()), |_| State::Idle);
        result
    }

    async fn send(&mut self, output: Output<'_>) -> Result<()> {
        let mut slices = &mut output.slices()[..];
        while !slices.is_empty() {
            let written = self.attempt(|sink, cx| match sink.poll_write_vectored(cx, slices) {
                Poll::Ready(Ok(0)) => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                other => other,
            });
            let written = written.await?;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }
}
