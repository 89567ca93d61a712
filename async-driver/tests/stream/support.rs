//! A connection that makes its caller wait before every step, and ways to poll without a runtime.

use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use tensorwire_async_driver::*;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::samples::{bytes, sample};

/// The samples, and a tensor whose blocks are large enough to be read and written in place.
pub(crate) fn with_large() -> Vec<Item> {
    [sample(1), vec![Item::keyed("large", bytes((300 << 10) + 1, 2))], sample(3)].concat()
}

/// Polls once and drops the future, as `select!` does to a branch that loses.
pub(crate) fn poll_once<T>(future: impl Future<Output = T> + Send) -> Poll<T> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Polls to the end. Every future in these tests passes here or above, and so is proved `Send`.
pub(crate) fn complete<T>(future: impl Future<Output = T> + Send) -> T {
    let mut future = pin!(future);
    retry(|| poll_once(&mut future))
}

pub(crate) fn retry<T>(mut attempt: impl FnMut() -> Poll<T>) -> T {
    for _ in 0..10_000_000 {
        if let Poll::Ready(value) = attempt() {
            return value;
        }
    }
    panic!("no end of waiting");
}

/// Before each step it is pending, and then interrupted if asked to be.
#[derive(Default)]
pub(crate) struct Halting {
    pub(crate) wire: Vec<u8>,
    pub(crate) shut_down: bool,
    /// Whether it has waited since its last step.
    waited: bool,
    interrupts: Option<bool>,
    /// The size of the first step, and of the others.
    steps: [usize; 2],
    read: usize,
    /// The failure at this offset; it happens once.
    fault: Option<(usize, io::ErrorKind)>,
}

impl Halting {
    pub(crate) fn new(wire: &[u8], step: usize) -> Self {
        Self { wire: wire.to_vec(), steps: [step; 2], ..Self::default() }
    }

    pub(crate) fn split(wire: &[u8], at: usize) -> Self {
        Self { steps: [at, usize::MAX], ..Self::new(wire, 0) }
    }

    pub(crate) fn interrupted(self) -> Self {
        Self { interrupts: Some(true), ..self }
    }

    pub(crate) fn failing(self, offset: usize, kind: io::ErrorKind) -> Self {
        Self { fault: Some((offset, kind)), ..self }
    }

    /// How many bytes may move from `offset` on.
    fn step(&mut self, offset: usize) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.waited, true) {
            return Poll::Pending;
        }
        if self.interrupts == Some(true) {
            self.interrupts = Some(false);
            return Poll::Ready(Err(io::ErrorKind::Interrupted.into()));
        }
        (self.waited, self.interrupts) = (false, self.interrupts.map(|_| true));
        if let Some((_, kind)) = self.fault.take_if(|(at, _)| *at == offset) {
            return Poll::Ready(Err(kind.into()));
        }
        let step = self.steps[0].checked_sub(offset).filter(|&left| left > 0);
        let to_fault = self.fault.map_or(usize::MAX, |(at, _)| at - offset);
        Poll::Ready(Ok(step.unwrap_or(self.steps[1]).min(to_fault)))
    }
}

impl AsyncRead for Halting {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        room: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        assert!(room.remaining() > 0, "an empty read would look like the end of input");
        let len = ready!(this.step(this.read))?;
        let len = len.min(room.remaining()).min(this.wire.len() - this.read);
        room.put_slice(&this.wire[this.read..][..len]);
        this.read += len;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Halting {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let len = ready!(this.step(this.wire.len()))?.min(bytes.len());
        this.wire.extend_from_slice(&bytes[..len]);
        Poll::Ready(Ok(len))
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let offset = self.wire.len();
        self.step(offset).map_ok(drop)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(cx))?;
        self.shut_down = true;
        Poll::Ready(Ok(()))
    }
}
