//! The map from a payload's bytes to the stored blocks that hold them.
//!
//! Every read, slice and recovery goes through it: [`BlockMap::run`] says what to fetch, and
//! [`Run::open`] turns what was fetched into verified bytes. A *position* counts the bytes of all of
//! a payload's buffers, and an *offset* those of the stream.

use std::ops::Range;

use smallvec::SmallVec;

use crate::Result;
use crate::memory::out_of_memory;
use crate::wire::frame::{Prefix, check_crc};

/// The blocks of one item or index.
#[derive(Debug, Default)]
pub(crate) struct BlockMap {
    frames: SmallVec<[Frame; 1]>,
    crcs: SmallVec<[[u8; 4]; 4]>,
    len: u64,
}

#[derive(Clone, Debug)]
struct Frame {
    positions: Range<u64>,
    offset: u64,
    block_log2: u8,
    first_crc: usize,
}

/// Blocks that are stored one after another.
pub(super) struct Run<'m> {
    pub(super) positions: Range<u64>,
    pub(super) offsets: Range<u64>,
    block_len: usize,
    crcs: &'m [[u8; 4]],
}

impl BlockMap {
    /// Adds the next frame.
    pub(crate) fn push(&mut self, prefix: &Prefix<'_>) -> Result<()> {
        let header = &prefix.header;
        (self.frames.try_reserve(1).and(self.crcs.try_reserve(prefix.table.len())))
            .map_err(|_| out_of_memory(4 * (self.crcs.len() + prefix.table.len()) as u64))?;
        self.frames.push(Frame {
            positions: self.len..self.len + header.payload_len,
            offset: header.offset + header.prefix_len() as u64,
            block_log2: header.block_log2,
            first_crc: self.crcs.len(),
        });
        self.crcs.extend_from_slice(prefix.table);
        self.len += header.payload_len;
        Ok(())
    }

    /// The length of the payload.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The positions of the block that holds `position`.
    pub(super) fn block(&self, position: u64) -> Range<u64> {
        self.run(position, 0).positions
    }

    /// The block that holds `position`. If it starts there, the run goes on for as many whole
    /// blocks as fit in `room` bytes.
    pub(super) fn run(&self, position: u64, room: u64) -> Run<'_> {
        let Frame { ref positions, offset, block_log2, first_crc } = *self.frame(position);
        let index = (position - positions.start) >> block_log2;
        let start = positions.start + (index << block_log2);
        let (room, left) = (if start == position { room } else { 0 }, positions.end - start);
        let len =
            if left <= room { left } else { left.min((room >> block_log2).max(1) << block_log2) };
        let offset = offset + (index << block_log2);
        Run {
            positions: start..start + len,
            offsets: offset..offset + len,
            block_len: 1 << block_log2,
            crcs: &self.crcs[first_crc + index as usize..],
        }
    }

    /// The offsets from the first to the last block of `positions`, which are not none.
    pub(super) fn extent(&self, positions: &Range<u64>) -> Range<u64> {
        self.run(positions.start, 0).offsets.start..self.run(positions.end - 1, 0).offsets.end
    }

    /// Where the buffer at `positions` is stored just as it is, in one piece, if it is.
    pub(super) fn verbatim(&self, positions: &Range<u64>) -> Option<Range<u64>> {
        let frame = (!positions.is_empty()).then(|| self.frame(positions.start))?;
        (frame.positions == *positions).then(|| self.extent(positions))
    }

    fn frame(&self, position: u64) -> &Frame {
        &self.frames[self.frames.partition_point(|frame| frame.positions.end <= position)]
    }
}

impl Run<'_> {
    /// The payload that the `stored` bytes of this run stand for, once they have been verified.
    pub(super) fn open<'b>(&self, stored: &'b [u8]) -> Result<&'b [u8]> {
        for (i, (block, &crc)) in stored.chunks(self.block_len).zip(self.crcs).enumerate() {
            let offset = self.offsets.start + (i * self.block_len) as u64;
            check_crc("block", block, u32::from_le_bytes(crc))
                .map_err(|e| e.with_offset(offset))?;
        }
        Ok(stored)
    }
}
