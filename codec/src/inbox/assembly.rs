//! Builds whole items from the intake's heads, and has their payloads land in their own buffers.

use std::task::Poll;

use smallvec::{SmallVec, smallvec};

use super::Inbox;
use crate::error::error;
use crate::model::item::{Label, Parts};
use crate::{Buffer, Flat, Head, Item, Outline, Result, Tensor};

/// A tensor whose buffers are being filled.
#[derive(Debug)]
pub(super) struct Partial {
    pub(super) label: Label,
    pub(super) tensor: Tensor,
    /// The buffer that is being filled.
    pub(super) buffer: usize,
}

impl Inbox {
    /// Goes on with the item under construction, or starts on the next.
    #[inline]
    pub(super) fn assemble(&mut self) -> Result<Poll<Option<Item>>> {
        self.check_not_filling()?;
        self.last_outline = None;
        self.next_item().inspect_err(|_| self.discard())
    }

    /// Drops the item under construction.
    pub(super) fn discard(&mut self) {
        self.partial = None;
        self.tree.clear();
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
                self.tree.add(Item::from_parts(label, tensor.into()))
            } else {
                match ready!(self.intake.poll_head()?) {
                    Some(Flat::Head(head)) => self.start(head)?,
                    Some(_) if self.tree.is_empty() => {
                        let error = error!(Mismatch, "expected an item, found the end of a group");
                        return Err(error.with_path(self.path()));
                    }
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
    pub(super) fn start(&mut self, head: Head) -> Result<Option<Item>> {
        self.tree.charge(&head).map_err(|error| self.intake.decoder.fail(error))?;
        let Parts { label, body } = *head.parts;
        let spec = match body {
            Outline::Tensor(spec) => spec,
            Outline::Value(value) => {
                return Ok(self.tree.add(Item::from_parts(label, value.into())));
            }
            Outline::Composite(rule, count) => return Ok(self.tree.open(label, rule, count)),
        };
        if spec.is_plain()
            && let Some(payload) = self.intake.take_if_whole(spec.byte_len())?
        {
            let buffer =
                Buffer::copy_from(payload).map_err(|error| self.intake.decoder.fail(error))?;
            return Ok(self
                .tree
                .add(Item::from_parts(label, Tensor { spec, buffers: smallvec![buffer] }.into())));
        }
        let buffers: Result<SmallVec<_>> =
            spec.buffer_lens().iter().map(|&len| Buffer::for_overwrite(len)).collect();
        let buffers = buffers.map_err(|error| self.intake.decoder.fail(error))?;
        self.partial =
            Some(Box::new(Partial { label, tensor: Tensor { spec, buffers }, buffer: 0 }));
        Ok(None)
    }
}
