//! Bytes that were fetched before they were needed, because requests are dear.
//!
//! Where a payload lies is known only from the frame's prefix before it, and a request for each
//! prefix would cost more than the payloads do. So a long read fetches its whole stretch in waves,
//! and the index gives a guess at each large buffer's place, which then arrives in memory of its
//! own. A compressed buffer is decoded there as its blocks arrive, by the index's records of them.
//! Nothing here is trusted: the frames are checked as ever, and a wrong guess costs a copy.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::blocks::BlockMap;
use super::request::byte_len;
use super::source::Pace;
use crate::Buffer;
use crate::wire::frame::Header;

/// The block sizes of files and of checkpoints' shards, unless their writer chose another.
const USUAL_BLOCK_LOG2: [u8; 2] = [18, 16];

/// Something to fetch into memory of its own.
pub(super) enum Piece {
    /// The bytes at these offsets.
    Stored(Range<u64>),
    /// The compressed buffer at these positions, and apart from it what lies between its blocks.
    Decoded(Arc<BlockMap>, Range<u64>),
}

impl Piece {
    fn offsets(&self) -> Range<u64> {
        match self {
            Self::Stored(offsets) => offsets.clone(),
            Self::Decoded(map, positions) => map.extent(positions),
        }
    }
}

#[derive(Default)]
pub(super) struct Stock {
    /// By their offsets.
    pieces: BTreeMap<u64, Buffer>,
    /// By the offsets of their first blocks, with the maps that they were decoded by.
    decoded: BTreeMap<u64, (Arc<BlockMap>, Buffer)>,
    /// What is left to fetch of the stretch that will be read.
    due: Range<u64>,
    /// Where buffers are thought to lie in that stretch, in order.
    guesses: VecDeque<Piece>,
}

impl Stock {
    /// Says that `stretch` will be read from front to back.
    pub(super) fn expect(&mut self, stretch: Range<u64>, guesses: Vec<Piece>) {
        (self.due, self.guesses) = (stretch, guesses.into());
    }

    /// Whether some of the stretch that comes before `end` has yet to be fetched.
    pub(super) fn is_due(&self, end: u64) -> bool {
        self.due.start < self.due.end.min(end)
    }

    /// The pieces to fetch next. A guessed buffer is final memory, so it does not count.
    pub(super) fn next_wave(&mut self, pace: &Pace) -> Vec<Piece> {
        let (mut wave, mut room) = (Vec::new(), pace.wave_bytes());
        while room > 0 && !self.due.is_empty() {
            let start = self.due.start;
            let piece = self
                .guesses
                .pop_front_if(|guess| guess.offsets().start == start)
                .unwrap_or_else(|| {
                    let end =
                        self.guesses.front().map_or(self.due.end, |guess| guess.offsets().start);
                    let len = (end - start).min(pace.request_bytes);
                    room = room.saturating_sub(len);
                    Piece::Stored(start..start + len)
                });
            self.due.start = piece.offsets().end;
            wave.push(piece);
        }
        wave
    }

    /// The offset of the next wave.
    pub(super) fn due_from(&self) -> u64 {
        self.due.start
    }

    /// Goes back to `offset`, and guesses no more.
    pub(super) fn retreat(&mut self, offset: u64) {
        (self.due.start, self.guesses) = (offset, VecDeque::new());
    }

    pub(super) fn add_decoded(&mut self, map: Arc<BlockMap>, position: u64, buffer: Buffer) {
        self.decoded.insert(map.run(position, 0).offsets.start, (map, buffer));
    }

    /// The buffer at `positions`, if it was decoded from just the blocks that the frames have shown.
    pub(super) fn take_decoded(
        &mut self,
        map: &BlockMap,
        positions: &Range<u64>,
    ) -> Option<Buffer> {
        let (guessed, buffer) = self.decoded.remove(&map.extent(positions).start)?;
        (*guessed == *map && buffer.len() as u64 == byte_len(positions)).then_some(buffer)
    }

    pub(super) fn add(&mut self, offset: u64, piece: Buffer) {
        self.pieces.insert(offset, piece);
    }

    /// Drops the pieces that end by `offset`.
    pub(super) fn release(&mut self, offset: u64) {
        while let Some(first) = self.pieces.first_entry()
            && first.key() + first.get().len() as u64 <= offset
        {
            first.remove();
        }
    }

    /// The piece that is just these `offsets`.
    pub(super) fn take(&mut self, offsets: &Range<u64>) -> Option<Buffer> {
        self.pieces.get(&offsets.start).filter(|piece| piece.len() as u64 == byte_len(offsets))?;
        self.pieces.remove(&offsets.start)
    }

    /// The bytes of `offsets`, for as far as they are here without a hole.
    pub(super) fn slices(&self, mut offsets: Range<u64>) -> impl Iterator<Item = &[u8]> + Clone {
        std::iter::from_fn(move || {
            let (start, piece) = self.pieces.range(..=offsets.start).next_back()?;
            let rest = piece.get((offsets.start - start) as usize..)?;
            let len = byte_len(&offsets).min(rest.len() as u64);
            offsets.start += len;
            (len > 0).then(|| &rest[..len as usize])
        })
    }

    /// How many bytes [`slices`](Self::slices) gives.
    pub(super) fn held(&self, offsets: Range<u64>) -> u64 {
        self.slices(offsets).map(|slice| slice.len() as u64).sum()
    }
}

/// The length of the prefix of a frame that has blocks of a usual size.
pub(super) fn prefix_len(descriptor_len: usize, payload_len: u64) -> u64 {
    frame(0, descriptor_len, payload_len, USUAL_BLOCK_LOG2[0]).prefix_len() as u64
}

/// Where an item's buffers lie, if one frame for each would fill just these `offsets`.
pub(super) fn guess(offsets: Range<u64>, descriptor_len: usize, lens: &[u64]) -> Vec<Range<u64>> {
    let with_blocks = |block_log2| {
        let (mut buffers, mut offset) = (Vec::new(), offsets.start);
        for &len in lens.iter().filter(|&&len| len > 0) {
            (len <= offsets.end.checked_sub(offset)?).then_some(())?;
            let descriptor_len = if buffers.is_empty() { descriptor_len } else { 0 };
            let header = frame(offset, descriptor_len, len, block_log2);
            let start = offset + header.prefix_len() as u64;
            buffers.push(start..start + len);
            offset = header.end();
        }
        (offset == offsets.end).then_some(buffers)
    };
    USUAL_BLOCK_LOG2.into_iter().find_map(with_blocks).unwrap_or_default()
}

fn frame(offset: u64, descriptor_len: usize, payload_len: u64, block_log2: u8) -> Header {
    let descriptor_len = descriptor_len as u32;
    Header { offset, descriptor_len, payload_len, block_log2, ..Header::default() }
}
