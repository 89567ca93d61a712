//! Coded blocks. Each comes through the window, where its stored bytes are verified.

use std::mem;
use std::task::{Poll, ready};

use super::Inbox;
use crate::delta::needs_base;
use crate::error::error;
use crate::{Coding, DeltaBlock, Result, check_headroom};

impl Inbox {
    /// The next block of the current tensor, whose [`coding`](crate::Decoder::coding) must be
    /// [`Coding::Delta`], or `None` once it has no more.
    pub fn poll_delta_block(&mut self) -> Poll<Result<Option<DeltaBlock>>> {
        self.guarded(|inbox| {
            inbox.check_at_rest()?;
            if inbox.decoder.coding() != Some(Coding::Delta) {
                let error = error!(Misuse, "the item is not stored as a delta");
                return Poll::Ready(Err(error.with_path(inbox.decoder.path())));
            }
            while inbox.decoder.payload_left() > 0 {
                let Some((_, len)) = inbox.decoder.wants_coded() else {
                    ready!(inbox.step())?;
                    continue;
                };
                let (offset, stored_len) = (inbox.decoder.offset(), inbox.decoder.wants());
                let start = inbox.decoder.payload_done() as usize;
                ready!(inbox.step())?;
                check_headroom(stored_len as u64 + 256)?;
                inbox.window.hold(stored_len);
                let (stored, path) = (inbox.window.take_held(stored_len), inbox.decoder.path());
                let block = DeltaBlock::new(stored.into(), start..start + len, path, offset);
                return Poll::Ready(Ok(Some(block)));
            }
            Poll::Ready(Ok(None))
        })
    }

    /// Decodes the next block, which is compressed, into `place`.
    pub(super) fn expand(&mut self, place: &mut [u8]) -> Poll<Result<()>> {
        match self.decoder.expand(self.window.unread(), place)? {
            0 => return Poll::Pending,
            consumed => self.window.consume(consumed),
        }
        Poll::Ready(Ok(()))
    }

    /// As [`expand`](Self::expand), for `len` bytes that have no place yet. They are then held.
    pub(super) fn expand_and_hold(&mut self, len: usize) -> Poll<Result<()>> {
        let mut expanded = mem::take(&mut self.window.expanded);
        expanded.resize(len, 0);
        let poll = self.expand(&mut expanded);
        self.window.expanded = expanded;
        poll.map_ok(|()| self.window.hold_expanded())
    }

    /// Refuses to give the bytes of a delta.
    pub(super) fn check_not_delta(&self) -> Result<()> {
        if self.decoder.coding() == Some(Coding::Delta) && self.decoder.payload_left() > 0 {
            return Err(needs_base());
        }
        Ok(())
    }
}
