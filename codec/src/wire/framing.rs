//! How one item's buffers are spread over frames.
//!
//! No frame spans two buffers and an empty buffer has none. A buffer's frames are equally long but
//! for the last, and hold whole blocks, so that any byte's frame and block follow by division. A
//! coded tensor has a frame for each block instead. Lengths here are of logical bytes.

use super::frame::{Header, kind};
use crate::Result;
use crate::error::error;
use crate::model::coded::Coded;
use crate::model::tensor::Dims;
use crate::validate::nesting::Place;

#[derive(Debug)]
pub(crate) struct Framing {
    /// The offset of the item's first frame.
    owner: u64,
    /// The lengths of the buffers after the current one, last first and without the empty ones.
    later: Dims,
    /// The bytes of the current buffer that no frame has covered yet.
    left: u64,
    /// The bytes of all buffers that frames have covered.
    position: u64,
    /// The payload length and block size of the current buffer's first frame, once it has come.
    stride: Option<(u64, u8)>,
    coded: Option<Coded>,
}

impl Framing {
    #[inline]
    pub(crate) fn new(buffer_lens: &[u64]) -> Self {
        let (mut later, mut left) = (Dims::new(), 0);
        for &len in buffer_lens.iter().rev().filter(|&&len| len > 0) {
            if left > 0 {
                later.push(left);
            }
            left = len;
        }
        Self { owner: 0, later, left, position: 0, stride: None, coded: None }
    }

    #[inline]
    pub(crate) fn coded(self, coded: Option<Coded>) -> Self {
        Self { coded, ..self }
    }

    pub(crate) fn in_last_buffer(&self) -> bool {
        self.later.is_empty()
    }

    /// The bytes of the current buffer that still need frames; 0 once all buffers are covered.
    #[inline]
    pub(crate) fn left(&self) -> u64 {
        self.left
    }

    /// The place of the next data frame.
    #[inline]
    pub(crate) fn next_place(&self) -> Place {
        Place { depth: 0, owner: self.owner, position: self.position }
    }

    /// Takes the item's first frame, then each of its data frames. Returns the bytes that it covers.
    #[inline]
    pub(crate) fn admit(&mut self, header: &Header) -> Result<u64> {
        let (stored, left) = (header.payload_len, self.left);
        let len = self.coded.map_or(stored, |coded| coded.block_len().min(left));
        if header.kind != kind::DATA {
            self.owner = header.offset;
        } else if header.place != self.next_place() || header.descriptor_len != 0 {
            return Err(error!(Invalid, "a data frame does not continue the item before it"));
        }
        let fits = match (self.coded, self.stride) {
            (Some(coded), _) if left > 0 => {
                header.block_log2 == coded.frame_log2() && stored <= coded.max_stored_len(len)
            }
            (Some(_), _) => stored == 0,
            (None, Some((stride, block_log2))) => {
                len == stride.min(left) && header.block_log2 == block_log2
            }
            (None, None) => {
                len == left || (0 < len && len < left && len.is_multiple_of(header.block_len()))
            }
        };
        if !fits {
            return Err(error!(
                Invalid,
                "a frame of {stored} bytes does not fit a buffer with {left} to come"
            ));
        }
        self.position += len;
        self.left -= len;
        if self.left == 0 {
            (self.left, self.stride) = (self.later.pop().unwrap_or(0), None);
        } else {
            self.stride.get_or_insert((len, header.block_log2));
        }
        Ok(len)
    }
}
