//! Where a payload's blocks lie, and how to read them so that only verified bytes come out.

use std::ops::Range;

use smallvec::SmallVec;

use super::source::Window;
use crate::error::error;
use crate::wire::frame::{CRITICAL, Header, Prefix, check_crc, kind};
use crate::wire::framing::Framing;
use crate::wire::parse;
use crate::{Buffer, Error, Result};

/// The most that is read before it is checksummed, so that it is still in cache then.
const HOT: u64 = 256 << 10;

/// The frames of one item or index. A *position* counts the bytes of all its buffers.
#[derive(Debug, Default)]
pub(crate) struct Payload {
    frames: SmallVec<[Frame; 1]>,
    crcs: SmallVec<[[u8; 4]; 4]>,
    pub(crate) len: u64,
}

#[derive(Clone, Debug)]
struct Frame {
    positions: Range<u64>,
    offset: u64,
    block_log2: u8,
    first_crc: usize,
}

/// Blocks that follow each other within one frame.
struct Run<'p> {
    positions: Range<u64>,
    offset: u64,
    block_len: usize,
    crcs: &'p [[u8; 4]],
}

impl Run<'_> {
    fn len(&self) -> usize {
        (self.positions.end - self.positions.start) as usize
    }

    fn verify(&self, bytes: &[u8]) -> Result<()> {
        for (i, (block, &crc)) in bytes.chunks(self.block_len).zip(self.crcs).enumerate() {
            check_crc("block", block, u32::from_le_bytes(crc))
                .map_err(|error| error.with_offset(self.offset + (i * self.block_len) as u64))?;
        }
        Ok(())
    }
}

impl Payload {
    /// Adds the next frame.
    pub(crate) fn push(&mut self, prefix: &Prefix<'_>) {
        let header = &prefix.header;
        self.frames.push(Frame {
            positions: self.len..self.len + header.payload_len,
            offset: header.offset + header.prefix_len() as u64,
            block_log2: header.block_log2,
            first_crc: self.crcs.len(),
        });
        self.crcs.extend_from_slice(prefix.table);
        self.len += header.payload_len;
    }

    /// Adds the frames that complete buffers of `lens`, given that `first` has been pushed.
    pub(crate) fn follow(
        &mut self,
        window: &mut Window<'_>,
        first: &Header,
        lens: &[u64],
    ) -> Result<Trail> {
        let (mut framing, mut trail, mut last) = (Framing::new(lens), Trail::after(first), *first);
        loop {
            framing.admit(&last).map_err(|error| error.with_offset(last.offset))?;
            window.check_within(last.offset + last.prefix_len() as u64, last.payload_len)?;
            if framing.left() == 0 {
                return Ok(trail);
            }
            let prefix = trail.next(window)?;
            last = prefix.header;
            if last.kind != kind::DATA {
                return Err(unexpected(&last));
            }
            self.push(&prefix);
        }
    }

    /// The end of the block that holds `position`.
    pub(crate) fn block_end(&self, position: u64) -> u64 {
        self.run(position, 0).positions.end
    }

    /// The buffer of `len` bytes at `position` without a copy, if the source allows. It is unverified.
    pub(crate) fn share(&self, window: &Window<'_>, position: u64, len: u64) -> Option<Buffer> {
        let (bytes, frame) = (window.shared.filter(|_| len > 0)?, self.frame(position));
        let start = frame.offset as usize;
        let whole = frame.positions == (position..position + len);
        let bytes = whole.then(|| bytes.slice(start..start + len as usize))?;
        bytes
            .as_ptr()
            .addr()
            .is_multiple_of(crate::ALIGNMENT)
            .then(|| Buffer::from_bytes(bytes))?
            .ok()
    }

    /// Checks the blocks that hold `positions`, and hands out nothing.
    pub(crate) fn verify(&self, window: &mut Window<'_>, mut positions: Range<u64>) -> Result<()> {
        while !positions.is_empty() {
            let run = self.run(positions.start, positions.end - positions.start);
            run.verify(window.exactly(run.offset, run.len())?)?;
            positions.start = run.positions.end;
        }
        Ok(())
    }

    fn frame(&self, position: u64) -> &Frame {
        &self.frames[self.frames.partition_point(|frame| frame.positions.end <= position)]
    }

    /// The block that holds `position`, and as many after it as fit in `room` and in cache.
    fn run(&self, position: u64, room: u64) -> Run<'_> {
        let Frame { ref positions, offset, block_log2, first_crc } = *self.frame(position);
        let index = (position - positions.start) >> block_log2;
        let (skip, len) = (index << block_log2, (room.min(HOT) >> block_log2).max(1) << block_log2);
        let start = positions.start + skip;
        Run {
            positions: start..positions.end.min(start + len),
            offset: offset + skip,
            block_len: 1 << block_log2,
            crcs: &self.crcs[first_crc + index as usize..],
        }
    }
}

/// Reads one payload at any position. It keeps the last block that it read a part of, so rising
/// positions read and verify each block once.
#[derive(Default)]
pub(crate) struct Cursor {
    /// The positions of that block, which the window holds, and its offset.
    kept: (Range<u64>, u64),
}

impl Cursor {
    /// Gives `sink` each block in turn.
    pub(crate) fn each_block(
        payload: &Payload,
        window: &mut Window<'_>,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut cursor, mut position) = (Self::default(), 0);
        while position < payload.len {
            let block = cursor.block(payload, window, position)?;
            position += block.len() as u64;
            sink(block)?;
        }
        Ok(())
    }

    /// The rest of the block that holds `position`.
    #[inline]
    pub(crate) fn block<'w>(
        &mut self,
        payload: &Payload,
        window: &'w mut Window<'_>,
        position: u64,
    ) -> Result<&'w [u8]> {
        if !self.kept.0.contains(&position) {
            let run = payload.run(position, 0);
            *self = Self::default();
            run.verify(window.exactly(run.offset, run.len())?)?;
            self.kept = (run.positions, run.offset);
        }
        let (Range { start, end }, offset) = self.kept;
        window.exactly(offset + (position - start), (end - position) as usize)
    }

    /// Fills `target` from `position`. Whole blocks go straight there.
    #[inline]
    pub(crate) fn read(
        &mut self,
        payload: &Payload,
        window: &mut Window<'_>,
        mut position: u64,
        mut target: &mut [u8],
    ) -> Result<()> {
        while !target.is_empty() {
            let run = (!self.kept.0.contains(&position))
                .then(|| payload.run(position, target.len() as u64))
                .filter(|run| run.positions.start == position && run.len() <= target.len());
            let len = if let Some(run) = run {
                window.copy(run.offset, &mut target[..run.len()])?;
                run.verify(&target[..run.len()])?;
                run.len()
            } else {
                let block = self.block(payload, window, position)?;
                let len = block.len().min(target.len());
                target[..len].copy_from_slice(&block[..len]);
                len
            };
            (position, target) = (position + len as u64, &mut target[len..]);
        }
        Ok(())
    }
}

/// A place between two frames, from which the next ones are followed along their chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trail {
    pub(crate) offset: u64,
    pub(crate) chain: u64,
}

impl Trail {
    pub(crate) fn after(header: &Header) -> Self {
        Self { offset: header.end(), chain: header.chain }
    }

    /// The next frame that is neither a ping nor a skippable extension.
    pub(crate) fn next<'w>(&mut self, window: &'w mut Window<'_>) -> Result<Prefix<'w>> {
        loop {
            let header = window.header(self.offset)?;
            if header.is_known() && header.kind != kind::PING {
                return self.take(window.prefix(header)?);
            }
            check_skippable(&self.take(window.prefix(header)?)?)?;
        }
    }

    fn take<'w>(&mut self, prefix: Prefix<'w>) -> Result<Prefix<'w>> {
        prefix.check_chain(self.chain).map_err(|error| error.with_offset(self.offset))?;
        *self = Self::after(&prefix.header);
        Ok(prefix)
    }
}

/// Refuses a critical frame of an unknown kind.
pub(crate) fn check_skippable(prefix: &Prefix<'_>) -> Result<()> {
    let header = &prefix.header;
    if !header.is_known() && header.flags & CRITICAL != 0 {
        let error = parse::extension_name(prefix.descriptor).map(parse::critical);
        return Err(error.unwrap_or_else(|error| error).with_offset(header.offset));
    }
    Ok(())
}

pub(crate) fn unexpected(header: &Header) -> Error {
    error!(Invalid, "a frame of kind {} cannot come here", header.kind).with_offset(header.offset)
}
