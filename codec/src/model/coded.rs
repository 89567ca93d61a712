//! Whether a tensor's blocks are stored compressed or as deltas (`spec/coded.md`).

use std::ops::RangeInclusive;

use crate::coding::{MAX_COMPRESSED_OVERHEAD, MAX_DELTA_OVERHEAD, Method};
use crate::error::error;
use crate::{Result, TensorSpec};

/// How a tensor's blocks are stored, if not as they are. Of a stream, the most that its tensors use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Coding {
    /// Compressed. Readers undo that by themselves.
    Compress,
    /// As changes to a base, which a reader's caller must have.
    Delta,
}

impl Coding {
    /// The name of its critical field.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Compress => "compress",
            Self::Delta => "delta",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        [Self::Compress, Self::Delta].into_iter().find(|coding| coding.name() == name)
    }
}

/// What a coded tensor's field says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Coded {
    pub(crate) coding: Coding,
    /// Of a logical block.
    pub(crate) block_log2: u8,
}

impl Coded {
    /// A block has a frame of its own, so the upper end bounds how far a stream can expand.
    pub(crate) const BLOCK_LOG2: RangeInclusive<u8> = 12..=18;
    /// The least that a frame with a payload takes.
    pub(crate) const MIN_FRAME_LEN: u64 = 128;

    pub(crate) fn block_len(self) -> u64 {
        1 << self.block_log2
    }

    /// The `block_log2` of its frames, under which any stored form has one checksum.
    pub(crate) fn frame_log2(self) -> u8 {
        self.block_log2 + 1
    }

    pub(crate) fn block_count(self, buffer_lens: &[u64]) -> u64 {
        buffer_lens.iter().map(|len| len.div_ceil(self.block_len())).sum()
    }

    /// The most that a block of `len` logical bytes may take.
    pub(crate) fn max_stored_len(self, len: u64) -> u64 {
        len + match self.coding {
            Coding::Compress => MAX_COMPRESSED_OVERHEAD,
            Coding::Delta => MAX_DELTA_OVERHEAD,
        } as u64
    }

    /// Refuses a stored block of the other coding, or of none.
    pub(crate) fn check_method(self, stored: &[u8]) -> Result<()> {
        if Method::of(stored)?.is_delta() != (self.coding == Coding::Delta) {
            let name = self.coding.name();
            return Err(error!(Invalid, "a block's method does not fit the field {name:?}"));
        }
        Ok(())
    }
}

impl TensorSpec {
    /// Whether such a tensor can be stored as a delta: it has one buffer, in which any bytes are valid.
    pub fn takes_delta(&self) -> bool {
        self.buffer_lens().len() == 1 && self.quantization().is_none() && self.tail_bits(0) == 0
    }
}
