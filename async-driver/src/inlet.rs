//! Moves bytes from an `AsyncRead` into the codec's inbox.
//!
//! All progress lives in the inbox and none in a future, which is what makes reads cancel-safe.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

use crate::{Inbox, Result};

#[derive(Debug)]
pub(crate) struct Inlet<R> {
    pub(crate) source: R,
    pub(crate) inbox: Inbox,
    /// Whether the end of the stream must be the end of the input, and that has yet to be checked.
    pub(crate) expects_eof: bool,
}

impl<R: AsyncRead + Unpin> Inlet<R> {
    /// Reads until `poll` is ready.
    #[inline]
    pub(crate) fn drive<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Inbox) -> Result<Poll<T>>,
    ) -> Poll<Result<T>> {
        loop {
            if let Poll::Ready(value) = poll(&mut self.inbox)? {
                return Poll::Ready(Ok(value));
            }
            ready!(self.receive(cx))?;
        }
    }

    /// As [`drive`](Self::drive), for a poll whose `None` is the stream's end.
    #[inline]
    pub(crate) fn next_or_end<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnMut(&mut Inbox) -> Result<Poll<Option<T>>>,
    ) -> Poll<Result<Option<T>>> {
        let next = ready!(self.drive(cx, poll))?;
        if self.expects_eof && next.is_none() {
            self.inbox.check_no_trailing_bytes()?;
            ready!(self.receive(cx))?;
            self.inbox.check_no_trailing_bytes()?;
            self.expects_eof = false;
        }
        Poll::Ready(Ok(next))
    }

    fn receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        loop {
            let mut room = ReadBuf::new(destination(&mut self.inbox)?);
            let read = ready!(Pin::new(&mut self.source).poll_read(cx, &mut room));
            return Poll::Ready(match read.map(|()| room.filled().len()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                read => self.inbox.received(read),
            });
        }
    }
}

/// Where the next bytes go. It is never empty. Tokio has no vectored read, so it is one slice.
pub(crate) fn destination(inbox: &mut Inbox) -> Result<&mut [u8]> {
    let [block, window] = inbox.destination(&mut [])?;
    Ok(if block.is_empty() { window } else { block })
}
