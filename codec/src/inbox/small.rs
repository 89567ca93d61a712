//! Hands out what the decoder's shortcut takes: a small top-level tensor that has arrived whole.

use std::cell::Cell;
use std::io::{IoSliceMut, Read};
use std::task::Poll;

use super::{Inbox, State};
use crate::{Head, Item, Result};

impl Inbox {
    /// As [`poll_item`](Self::poll_item), for input that is in memory: it reads from the front of
    /// `input`, and is pending only once that is empty. Small tensors are copied once, not twice.
    #[inline]
    pub fn poll_item_from(&mut self, input: &mut &[u8]) -> Poll<Result<Option<Item>>> {
        if matches!(self.state, State::Idle)
            && self.window.is_spent()
            && let Some((len, tensor)) = self.decoder.small_tensor(input)
        {
            let (frame, rest) = input.split_at(len);
            *input = rest;
            return Poll::Ready(Ok(Some(tensor.to_item(frame))));
        }
        self.copy_and_poll(input)
    }

    fn copy_and_poll(&mut self, input: &mut &[u8]) -> Poll<Result<Option<Item>>> {
        let most = Cell::new(0);
        let poll = |inbox: &mut Self, _: &mut [u8]| {
            let item = inbox.poll_item();
            // Between top-level items, what is read ahead could have been decoded where it lies.
            let missing = inbox.decoder.wants().saturating_sub(inbox.arrived());
            most.set(if inbox.decoder.depth() == 0 { missing.max(1) } else { usize::MAX });
            item
        };
        self.drive(&mut [], poll, |slices: &mut [IoSliceMut<'_>]| {
            if input.is_empty() {
                return Poll::Pending;
            }
            let mut front = &input[..most.get().min(input.len())];
            Poll::Ready(front.read_vectored(slices).inspect(|&len| *input = &input[len..]))
        })
    }

    #[inline]
    pub(super) fn small_item(&mut self) -> Option<Item> {
        let State::Idle = self.state else { return None };
        let (len, tensor) = self.decoder.small_tensor(self.window.unread())?;
        let item = tensor.to_item(&self.window.unread()[..len]);
        self.window.consume(len);
        self.window.expect_payload(tensor.byte_len);
        self.window.hold(0);
        Some(item)
    }

    /// The payload is then held in the window.
    pub(super) fn small_head(&mut self) -> Option<Head> {
        let (len, tensor) = self.decoder.small_tensor(self.window.unread())?;
        self.window.consume(len);
        self.window.expect_payload(tensor.byte_len);
        self.window.hold(tensor.byte_len as usize);
        Some(tensor.to_head())
    }
}
