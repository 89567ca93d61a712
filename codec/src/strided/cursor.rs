//! All the pieces for one peer as one sequence of bytes, cut into chunks that suit a link.

use super::piece::Piece;
use crate::Stores;

/// The longest chunk: one frame, which stays in cache from its packing to its write.
const CHUNK: usize = 256 << 10;
/// From this size up, a write of their own costs bytes less than a copy into a batch.
const LARGE: usize = 32 << 10;

/// Pieces that are read.
pub type Source<'a> = Cursor<'a, false>;
/// Pieces that are written.
pub type Sink<'a> = Cursor<'a, true>;

/// A place in the bytes of some pieces, laid end to end.
#[derive(Debug)]
pub struct Cursor<'a, const WRITABLE: bool> {
    pieces: Vec<Piece<'a, WRITABLE>>,
    index: usize,
    /// The offset in the current piece, which is never its end.
    at: usize,
    left: usize,
}

impl<'a, const W: bool> FromIterator<Piece<'a, W>> for Cursor<'a, W> {
    fn from_iter<I: IntoIterator<Item = Piece<'a, W>>>(pieces: I) -> Self {
        let pieces: Vec<_> = pieces.into_iter().filter(|piece| piece.len() > 0).collect();
        Self { left: pieces.iter().map(Piece::len).sum(), pieces, index: 0, at: 0 }
    }
}

impl<const W: bool> Cursor<'_, W> {
    /// How many bytes are still to come.
    pub fn left(&self) -> usize {
        self.left
    }

    /// How many pieces have been passed, wholly or in part.
    pub fn pieces_begun(&self) -> usize {
        self.index + usize::from(self.at > 0)
    }

    /// Moves past up to `most` bytes of the current piece. Returns its index, and the offset and
    /// length of those bytes.
    fn advance(&mut self, most: usize) -> (usize, usize, usize) {
        let (index, at) = (self.index, self.at);
        let len = most.min(self.pieces[index].len() - at);
        (self.at, self.left) = (at + len, self.left - len);
        if self.at == self.pieces[index].len() {
            (self.index, self.at) = (index + 1, 0);
        }
        (index, at, len)
    }
}

impl<'a> Source<'a> {
    /// The next chunk: long runs from where they lie, and the rest packed into `block`. A large
    /// piece shares no chunk, so that the receiver can read it into place.
    pub fn next_chunk<'b>(&mut self, block: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        let piece = &self.pieces[self.index];
        let (run, is_large) = (piece.run_left(self.at), piece.len() >= LARGE);
        if is_large && (run >= LARGE || self.at + run == piece.len()) {
            let (index, at, len) = self.advance(run.min(CHUNK));
            return self.pieces[index].bytes(at, len);
        }
        block.resize(block.len().max(self.left.min(CHUNK)), 0);
        let mut filled = 0;
        loop {
            let (index, at, len) = self.advance(CHUNK - filled);
            self.pieces[index].read(at, &mut block[filled..][..len]);
            filled += len;
            let batches = |next: &Piece<'_, false>| next.len() < LARGE.min(CHUNK - filled);
            if is_large || !self.pieces.get(self.index).is_some_and(batches) {
                return &block[..filled];
            }
        }
    }
}

impl Sink<'_> {
    /// The next `len` bytes, to be filled by the caller, if they lie side by side.
    pub fn take_contiguous(&mut self, len: usize) -> Option<&mut [u8]> {
        if self.pieces.get(self.index)?.run_left(self.at) < len {
            return None;
        }
        let (index, at, len) = self.advance(len);
        Some(self.pieces[index].bytes_mut(at, len))
    }

    /// Takes the next bytes, which are no more than are [`left`](Self::left).
    pub fn write(&mut self, bytes: &[u8]) {
        self.write_with(bytes, Stores::Cached);
    }

    /// As [`write`](Self::write), with a say in where the bytes are left.
    pub fn write_with(&mut self, mut bytes: &[u8], stores: Stores) {
        while !bytes.is_empty() {
            let (index, at, len) = self.advance(bytes.len());
            self.pieces[index].write_with(at, &bytes[..len], stores);
            bytes = &bytes[len..];
        }
    }

    /// Takes all that is left of `source`.
    pub fn fill_from(&mut self, source: &mut Source<'_>) {
        let mut block = Vec::new();
        while source.left > 0 {
            self.write(source.next_chunk(&mut block));
        }
    }
}
