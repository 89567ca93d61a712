//! A delta that has been verified and decoded, so that making it is quick and cannot fail.

use super::DeltaChecksums;
use super::sparse::SparseReader;
use crate::coding::CodingError;
use crate::coding::word::with_width;

/// The words of a block that change, and their new values.
/// [`Coder::prepare`](crate::coding::Coder::prepare) makes one, and
/// [`Coder::apply_reversibly`](crate::coding::Coder::apply_reversibly) one that leads back.
#[derive(Clone, Debug)]
pub struct Patch {
    checksums: DeltaChecksums,
    block_len: usize,
    width: usize,
    places: Vec<u32>,
    words: Vec<u8>,
}

impl Patch {
    pub(super) fn unchanged(checksums: DeltaChecksums, block_len: usize) -> Self {
        Self { checksums, block_len, width: 1, places: Vec::new(), words: Vec::new() }
    }

    /// Picks the changed words from `result`.
    pub(super) fn new(checksums: DeltaChecksums, changes: &SparseReader, result: &[u8]) -> Self {
        let (width, places) = changes.places();
        let words = with_width!(width, W => {
            let words = result.as_chunks::<W>().0;
            places.iter().map(|&place| words[place as usize]).collect::<Vec<_>>().into_flattened()
        });
        Self { checksums, block_len: result.len(), width, places, words }
    }

    /// Writes the new words. It verifies nothing: `block` must still be the base that was prepared
    /// for.
    ///
    /// # Panics
    ///
    /// If `block` does not have that base's length.
    pub fn apply(&self, block: &mut [u8]) {
        assert_eq!(block.len(), self.block_len, "a patch is for blocks of one length");
        with_width!(self.width, W => {
            let words = block.as_chunks_mut::<W>().0;
            for (&place, &word) in self.places.iter().zip(self.words.as_chunks().0) {
                words[place as usize] = word;
            }
        });
    }

    /// As [`apply`](Self::apply), but verifies first that `block` is still the base.
    pub fn apply_checked(&self, block: &mut [u8]) -> Result<(), CodingError> {
        self.checksums.verify_base(block).map(|()| self.apply(block))
    }

    /// The memory that it holds.
    pub fn size_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.places[..]) + self.words.len()
    }
}
