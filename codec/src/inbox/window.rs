//! The read buffer: bytes that have arrived and that the decoder has not consumed, and before them
//! those of a verified block that have not been handed out.

use crate::{Buffer, Result};

/// An idle connection holds no more than this.
const INITIAL: usize = 8 << 10;
/// How far the window grows for a busy stream of small items.
const BUSY: usize = 256 << 10;
/// From this size up, a read of its own costs a block less than a copy out of the window.
pub(super) const DIRECT: usize = 32 << 10;
/// How far a read goes past a large block: enough for the next prefix, and little to copy if not.
const LOOKAHEAD: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Window {
    bytes: Buffer,
    start: usize,
    end: usize,
    /// How many bytes of verified payload have not been handed out. They end at `start`, or they
    /// end the block that was `expanded`.
    held: usize,
    holds_expanded: bool,
    pub(super) expanded: Vec<u8>,
    /// Whether payloads are large at present, so that reading far ahead would only cause copies.
    large: bool,
}

impl Window {
    #[inline]
    pub(super) fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// Whether nothing is unread or held.
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.start == self.end && self.held == 0
    }

    #[inline]
    pub(super) fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Moves unread bytes to the front of `place`, and says how many.
    pub(super) fn move_to(&mut self, place: &mut [u8]) -> usize {
        let len = place.len().min(self.end - self.start);
        place[..len].copy_from_slice(&self.unread()[..len]);
        self.consume(len);
        len
    }

    /// Says that the last `len` bytes consumed are payload. They stay until room is made.
    #[inline]
    pub(super) fn hold(&mut self, len: usize) {
        (self.held, self.holds_expanded) = (len, false);
    }

    pub(super) fn hold_expanded(&mut self) {
        (self.held, self.holds_expanded) = (self.expanded.len(), true);
    }

    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn take_held(&mut self, most: usize) -> &[u8] {
        let block =
            if self.holds_expanded { &self.expanded[..] } else { &self.bytes[..self.start] };
        let taken = &block[block.len() - self.held..][..self.held.min(most)];
        self.held -= taken.len();
        taken
    }

    /// Makes room toward holding `wants` bytes. The window grows only when input has filled it, so
    /// a declared size costs no memory until its bytes arrive.
    pub(super) fn make_room(&mut self, wants: usize) -> Result<()> {
        self.held = 0;
        let (len, was_full) = (self.bytes.len(), self.end == self.bytes.len());
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let grown = (2 * len).clamp(INITIAL, (wants + LOOKAHEAD).max(BUSY));
        if was_full && grown > len {
            let mut bytes = Buffer::for_overwrite(grown as u64)?;
            bytes[..self.end].copy_from_slice(self.unread());
            self.bytes = bytes;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn expect_payload(&mut self, len: u64) {
        self.large = len >= DIRECT as u64;
    }

    /// The most that a read should bring, when the next step lacks `missing` bytes.
    pub(super) fn worth_reading(&self, missing: usize) -> usize {
        if self.large { missing + LOOKAHEAD } else { usize::MAX }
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
