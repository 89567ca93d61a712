//! A `Sink` of items. It keeps the write in progress, so its caller's futures may be dropped freely.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_sink::Sink;
use tokio::io::AsyncWrite;
use tokio_util::sync::ReusableBoxFuture;

use crate::{Error, ErrorKind, Item, Result, Writer};

/// A [`Writer`] as a `Sink` of items. Closing it finishes the stream and shuts the connection down;
/// dropping it does neither.
///
/// Cancel-safe: an item that the sink has accepted is written whole, without a copy, by whichever
/// call comes next. That call also reports the item's error, if it has one.
///
/// ```
/// use futures_util::{SinkExt, TryStreamExt};
/// use tensorwire_async_driver::{Item, ItemSink, Reader, Value, Writer};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> tensorwire_async_driver::Result<()> {
/// let (mut wire, step) = (Vec::new(), Item::keyed("step", Value::from(7)));
/// let mut sink = ItemSink::new(Writer::new(&mut wire));
/// sink.send(step.clone()).await?;
/// sink.close().await?;
/// drop(sink);
/// assert_eq!(Reader::new(&wire[..]).try_collect::<Vec<_>>().await?, [step]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct ItemSink<'a, W> {
    /// `None` while `work` has it.
    writer: Option<Box<Writer<W>>>,
    work: ReusableBoxFuture<'a, (Box<Writer<W>>, Result<()>)>,
    phase: Phase,
}

/// What the sink last set out to do.
#[derive(Debug, PartialEq)]
enum Phase {
    Writing,
    Flushing,
    Closing,
}

impl<'a, W: AsyncWrite + Unpin + Send + 'a> ItemSink<'a, W> {
    /// A sink that goes on from whatever `writer` has written.
    pub fn new(writer: Writer<W>) -> Self {
        let work = ReusableBoxFuture::new(std::future::pending());
        Self { writer: Some(Box::new(writer)), work, phase: Phase::Writing }
    }

    /// The writer, as for [`Writer::abort`]; or `None` if a write is in progress. Flush first.
    pub fn into_writer(self) -> Option<Writer<W>> {
        self.writer.map(|writer| *writer)
    }

    fn start(&mut self, phase: Phase, item: Option<Item>) -> Result<()> {
        let mut writer = self.writer.take().ok_or_else(|| {
            Error::new(ErrorKind::Misuse, "an item was sent before the sink was ready")
        })?;
        let closes = phase == Phase::Closing;
        self.phase = phase;
        // Every job is the same type of future, so the box is allocated once.
        self.work.set(async move {
            let result = match item {
                Some(item) => writer.write_item(&item).await,
                None if closes => close(&mut writer).await,
                None => writer.flush().await,
            };
            (writer, result)
        });
        Ok(())
    }

    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if self.writer.is_some() {
            return Poll::Ready(Ok(()));
        }
        let (writer, result) = ready!(self.work.poll(cx));
        self.writer = Some(writer);
        if result.is_err() {
            self.phase = Phase::Writing;
        }
        Poll::Ready(result)
    }

    /// Completes the work in progress, and then that of `phase`, unless that is done already.
    fn poll_reach(&mut self, cx: &mut Context<'_>, phase: Phase) -> Poll<Result<()>> {
        ready!(self.poll_idle(cx))?;
        if self.phase != phase && self.phase != Phase::Closing {
            self.start(phase, None)?;
        }
        self.poll_idle(cx)
    }
}

async fn close<W: AsyncWrite + Unpin>(writer: &mut Writer<W>) -> Result<()> {
    writer.finish().await?;
    writer.shut_down().await
}

impl<'a, W: AsyncWrite + Unpin + Send + 'a> Sink<Item> for ItemSink<'a, W> {
    type Error = Error;

    fn poll_ready(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_idle(cx)
    }

    fn start_send(mut self: Pin<&mut Self>, item: Item) -> Result<()> {
        self.start(Phase::Writing, Some(item))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_reach(cx, Phase::Flushing)
    }

    fn poll_close(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        self.poll_reach(cx, Phase::Closing)
    }
}
