//! Lays a list of messages into buffers of bounded size: in order, without gaps, none split.

use std::ops::Range;

use super::Message;
use crate::error::{Result, error};

/// One rank's sends, or its receives, in global order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Packing {
    entries: Vec<TableEntry>,
    buffer_sizes: Vec<usize>,
}

/// A message and its place in this rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TableEntry {
    message: Message,
    id: usize,
    tag: usize,
    buffer: usize,
    offset: usize,
}

impl Packing {
    /// Appends a message of at most `cap` bytes, to a new buffer if the last has no room for it.
    pub(super) fn push(&mut self, message: Message, id: usize, tag: usize, cap: usize) {
        if self.buffer_sizes.last().is_none_or(|used| message.byte_len > cap - used) {
            self.buffer_sizes.push(0);
        }
        let buffer = self.buffer_sizes.len() - 1;
        self.entries.push(TableEntry {
            message,
            id,
            tag,
            buffer,
            offset: self.buffer_sizes[buffer],
        });
        self.buffer_sizes[buffer] += message.byte_len;
    }

    /// The messages.
    pub fn entries(&self) -> &[TableEntry] {
        &self.entries
    }

    /// The bytes used in each buffer. With no messages there are no buffers.
    pub fn buffer_sizes(&self) -> &[usize] {
        &self.buffer_sizes
    }

    /// Checks that buffers of the given lengths are as many as needed, and each large enough.
    pub fn check_buffers(&self, lengths: impl IntoIterator<Item = usize>) -> Result<()> {
        let lengths: Vec<_> = lengths.into_iter().collect();
        let (found, expected) = (lengths.len(), self.buffer_sizes.len());
        if found != expected {
            return Err(error!(BadBuffers, "the table needs {expected} buffers, not {found}"));
        }
        for (buffer, (len, size)) in lengths.iter().zip(&self.buffer_sizes).enumerate() {
            if len < size {
                return Err(error!(BadBuffers, "buffer {buffer} has {len} bytes and needs {size}"));
            }
        }
        Ok(())
    }
}

impl TableEntry {
    /// The message's ranks and length.
    pub fn message(&self) -> Message {
        self.message
    }

    /// The message's place in global order. Ranks that start their transfers in this order cannot
    /// deadlock, however few they keep in flight.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The message's place in its sender's list.
    pub fn tag(&self) -> usize {
        self.tag
    }

    /// The index of the buffer that holds the message.
    pub fn buffer(&self) -> usize {
        self.buffer
    }

    /// The message's bytes within that buffer.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.message.byte_len
    }
}
