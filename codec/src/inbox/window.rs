//! The read buffer: bytes that have arrived and that the decoder has not consumed.

use crate::{Buffer, Result};

/// An idle connection holds no more than this.
const INITIAL: usize = 8 << 10;
/// How far the window grows for a busy stream of small items.
const BUSY: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Window {
    bytes: Buffer,
    start: usize,
    end: usize,
}

impl Window {
    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// The last `len` bytes consumed. They stay until the next [`make_room`](Self::make_room).
    #[inline]
    pub(super) fn consumed(&self, len: usize) -> &[u8] {
        &self.bytes[self.start - len..self.start]
    }

    /// Makes room toward holding `wants` bytes. The window grows only when input has filled it, so
    /// a declared size costs no memory until its bytes arrive.
    pub(super) fn make_room(&mut self, wants: usize) -> Result<()> {
        let (len, was_full) = (self.bytes.len(), self.end == self.bytes.len());
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let grown = (2 * len).clamp(INITIAL, wants.max(BUSY));
        if was_full && grown > len {
            let mut bytes = Buffer::for_overwrite(grown as u64)?;
            bytes[..self.end].copy_from_slice(self.unread());
            self.bytes = bytes;
        }
        Ok(())
    }

    /// Where up to `most` more bytes go.
    pub(super) fn room(&mut self, most: usize) -> &mut [u8] {
        let room = &mut self.bytes[self.end..];
        let len = room.len().min(most);
        &mut room[..len]
    }

    pub(super) fn fill(&mut self, len: usize) {
        assert!(self.end + len <= self.bytes.len(), "more bytes than there was room for");
        self.end += len;
    }
}
