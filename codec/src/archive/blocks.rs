//! The map from a payload's bytes to the stored blocks that hold them.
//!
//! Every read, slice and recovery goes through it: [`BlockMap::run`] says what to fetch, and the
//! [`Run`] turns what was fetched into verified bytes. A *position* counts the logical bytes of all
//! of a payload's buffers, and an *offset* the stored bytes of the stream.

use std::cell::RefCell;
use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::coding::Coder;
use crate::delta::needs_base;
use crate::memory::out_of_memory;
use crate::model::coded::Coded;
use crate::wire::crc::copy_away;
use crate::wire::frame::{Prefix, check_crc};
use crate::wire::index::{BLOCK_RECORD_LEN, disagreement};
use crate::wire::parse::Described;
use crate::{ALIGNMENT, Buffer, Coding, Error, Result};

thread_local! {
    /// Requests are answered on any thread, and a coder is only scratch memory.
    static CODER: RefCell<Coder> = RefCell::default();
}

/// The blocks of one item or index.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct BlockMap {
    /// With one, each frame is a single block.
    pub(crate) coding: Option<Coding>,
    frames: SmallVec<[Frame; 1]>,
    crcs: SmallVec<[[u8; 4]; 4]>,
    len: u64,
}

#[derive(Clone, Debug, PartialEq)]
struct Frame {
    positions: Range<u64>,
    offsets: Range<u64>,
    block_log2: u8,
    first_crc: usize,
}

/// Plain blocks that are stored one after another, or one coded block.
pub(crate) struct Run<'m> {
    pub(crate) positions: Range<u64>,
    pub(crate) offsets: Range<u64>,
    coding: Option<Coding>,
    block_len: usize,
    crcs: &'m [[u8; 4]],
}

impl Described {
    pub(crate) fn coding(&self) -> Option<Coding> {
        self.coded.map(|coded| coded.coding)
    }
}

impl BlockMap {
    pub(crate) fn new(coding: Option<Coding>) -> Self {
        Self { coding, ..Self::default() }
    }

    /// The blocks of a coded tensor as the index has their `records`. They must lie within `offsets`,
    /// each in a frame of its own, which bounds what they can expand to.
    pub(super) fn from_records(
        described: &Described,
        records: &[u8],
        mut offsets: Range<u64>,
    ) -> Result<Self> {
        let coded = described.coded.ok_or_else(disagreement)?;
        let (mut map, block_len) = (Self::new(Some(coded.coding)), coded.block_len());
        let in_blocks = |&len: &u64| {
            (0..len.div_ceil(block_len)).map(move |i| block_len.min(len - i * block_len))
        };
        let lens = described.buffer_lens().iter().flat_map(in_blocks);
        for (len, record) in lens.zip(records.as_chunks::<BLOCK_RECORD_LEN>().0) {
            let record = u128::from_le_bytes(*record);
            let (start, stored_len, crc) =
                (record as u64, u64::from((record >> 64) as u32), (record >> 96) as u32);
            let stored = start..start.saturating_add(stored_len);
            let is_placed = start.is_multiple_of(ALIGNMENT as u64)
                && start.saturating_sub(offsets.start) >= ALIGNMENT as u64
                && stored.end <= offsets.end;
            if !is_placed || !(1..=coded.max_stored_len(len)).contains(&stored_len) {
                return Err(disagreement());
            }
            offsets.start = stored.end;
            map.add(len, stored, coded.frame_log2(), &[crc.to_le_bytes()])?;
        }
        Ok(map)
    }

    /// Adds the next frame, which stands for `len` bytes.
    pub(crate) fn push(&mut self, prefix: &Prefix<'_>, len: u64) -> Result<()> {
        let header = &prefix.header;
        let start = header.offset + header.prefix_len() as u64;
        self.add(len, start..start + header.payload_len, header.block_log2, prefix.table)
    }

    fn add(
        &mut self,
        len: u64,
        offsets: Range<u64>,
        block_log2: u8,
        crcs: &[[u8; 4]],
    ) -> Result<()> {
        (self.frames.try_reserve(1).and(self.crcs.try_reserve(crcs.len())))
            .map_err(|_| out_of_memory(4 * (self.crcs.len() + crcs.len()) as u64))?;
        let (positions, first_crc) = (self.len..self.len + len, self.crcs.len());
        self.frames.push(Frame { positions, offsets, block_log2, first_crc });
        self.crcs.extend_from_slice(crcs);
        self.len += len;
        Ok(())
    }

    /// The length of the payload.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// Whether this map begins with the one frame of `first`.
    pub(super) fn starts_with(&self, first: &Self) -> bool {
        self.frames.starts_with(&first.frames) && self.crcs.starts_with(&first.crcs)
    }

    /// The positions of the block that holds `position`.
    pub(super) fn block(&self, position: u64) -> Range<u64> {
        self.run(position, 0).positions
    }

    /// The block that holds `position`. If it is plain and starts there, the run goes on for as many
    /// whole blocks as fit in `room` bytes.
    pub(crate) fn run(&self, position: u64, room: u64) -> Run<'_> {
        let Frame { mut positions, mut offsets, block_log2, mut first_crc } =
            self.frame(position).clone();
        if self.coding.is_none() {
            let index = (position - positions.start) >> block_log2;
            let (start, offset) =
                (positions.start + (index << block_log2), offsets.start + (index << block_log2));
            let (room, left) = (if start == position { room } else { 0 }, positions.end - start);
            let len = if left <= room {
                left
            } else {
                left.min((room >> block_log2).max(1) << block_log2)
            };
            (positions, offsets) = (start..start + len, offset..offset + len);
            first_crc += index as usize;
        }
        Run {
            positions,
            offsets,
            coding: self.coding,
            block_len: 1 << block_log2,
            crcs: &self.crcs[first_crc..],
        }
    }

    /// Each block of `positions`, which start with one.
    pub(crate) fn blocks(&self, mut positions: Range<u64>) -> impl Iterator<Item = Run<'_>> {
        std::iter::from_fn(move || {
            let run = (!positions.is_empty()).then(|| self.run(positions.start, 0))?;
            positions.start = run.positions.end;
            Some(run)
        })
    }

    /// The offsets from the first to the last block of `positions`, which are not none.
    pub(super) fn extent(&self, positions: &Range<u64>) -> Range<u64> {
        self.run(positions.start, 0).offsets.start..self.run(positions.end - 1, 0).offsets.end
    }

    /// Where the buffer at `positions` is stored just as it is, in one piece, if it is.
    pub(super) fn verbatim(&self, positions: &Range<u64>) -> Option<Range<u64>> {
        let frame = (self.coding.is_none() && !positions.is_empty())
            .then(|| self.frame(positions.start))?;
        (frame.positions == *positions).then(|| frame.offsets.clone())
    }

    /// Refuses a delta, whose bytes cannot be had without its base.
    pub(super) fn check_standalone(&self) -> Result<()> {
        match self.coding {
            Some(Coding::Delta) => Err(needs_base()),
            _ => Ok(()),
        }
    }

    fn frame(&self, position: u64) -> &Frame {
        &self.frames[self.frames.partition_point(|frame| frame.positions.end <= position)]
    }
}

impl Run<'_> {
    /// Whether the stored bytes are the payload's own.
    pub(super) fn is_plain(&self) -> bool {
        self.coding.is_none()
    }

    /// Checks the `stored` bytes of this run, as far as that takes no decoding.
    pub(crate) fn verify(&self, stored: &[u8]) -> Result<()> {
        for (i, (block, &crc)) in stored.chunks(self.block_len).zip(self.crcs).enumerate() {
            let offset = self.offsets.start + (i * self.block_len) as u64;
            check_crc("block", block, u32::from_le_bytes(crc))
                .map_err(|e| e.with_offset(offset))?;
        }
        let coded = self
            .coding
            .map(|coding| Coded { coding, block_log2: self.block_len.ilog2() as u8 - 1 });
        let checked = coded.map_or(Ok(()), |coded| coded.check_method(stored));
        checked.map_err(|error| error.with_offset(self.offsets.start))
    }

    /// Copies a plain run to a `target` that is not in cache, and verifies it on the way.
    pub(super) fn relay(&self, stored: &[u8], target: &mut [u8]) -> Result<()> {
        let blocks = stored.chunks(self.block_len).zip(target.chunks_mut(self.block_len));
        let crcs = blocks.map(|(from, to)| copy_away(from, to).to_le_bytes());
        // The usual check says what is wrong, once it has all that was stored.
        if crcs.zip(self.crcs).filter(|(found, crc)| found != *crc).count() == 0 {
            return Ok(());
        }
        self.verify(target)
    }

    /// Verifies a compressed block, and only then decodes it into `target`.
    pub(super) fn expand(&self, stored: &[u8], target: &mut [u8]) -> Result<()> {
        self.verify(stored)?;
        let decoded = CODER.with_borrow_mut(|coder| coder.decompress(stored, target));
        decoded.map_err(|error| Error::from(error).with_offset(self.offsets.start))
    }

    /// Verifies the run. Returns its payload, unless that is the `stored` bytes themselves.
    pub(super) fn open(&self, stored: &[u8]) -> Result<Option<Buffer>> {
        if self.is_plain() {
            return self.verify(stored).map(|()| None);
        }
        let mut payload = Buffer::for_overwrite(self.positions.end - self.positions.start)?;
        self.expand(stored, &mut payload).map(|()| Some(payload))
    }

    /// The verified payload.
    pub(super) fn payload(&self, stored: Bytes) -> Result<Bytes> {
        Ok(self.open(&stored)?.map_or(stored, Bytes::from))
    }
}
