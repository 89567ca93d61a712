//! How both ends of a link cut the pieces that it carries into blocks.
//!
//! A *lane* is some pieces of one type, laid end to end and cut every so many bytes, so small
//! pieces share a block. A *batch* is the blocks that are coded, kept and sent together.

use std::ops::Range;

use tensorwire_blocking_driver::DType;
use tensorwire_blocking_driver::strided::Piece;
use tensorwire_mesh::Region;

/// Enough that waking a thread for each batch costs little, and few enough to overlap with sending.
const BATCH_BLOCKS: usize = 16;
/// The longest chain of layers that one batch is sent as.
pub(super) const MAX_LAYERS: usize = 64;

#[derive(Debug)]
pub(super) struct Blocks {
    block_bytes: usize,
    lanes: Vec<Lane>,
    count: usize,
}

#[derive(Debug)]
struct Lane {
    dtype: DType,
    first_block: usize,
    /// Each with the offset in the lane at which it ends.
    spots: Vec<(Spot, usize)>,
}

/// Some elements of one of this end's tiles.
#[derive(Debug)]
pub(super) struct Spot {
    pub(super) tile: usize,
    pub(super) region: Region,
}

pub(super) struct Block<'a> {
    lane: &'a Lane,
    bytes: Range<usize>,
}

/// What one piece gives to one block.
pub(super) struct Segment<'a> {
    pub(super) spot: &'a Spot,
    /// The offset in the piece.
    pub(super) at: usize,
    pub(super) in_block: Range<usize>,
}

impl Blocks {
    pub(super) fn new(block_bytes: usize) -> Self {
        Self { block_bytes, lanes: Vec::new(), count: 0 }
    }

    pub(super) fn add_lane(&mut self, dtype: &DType, spots: Vec<Spot>) {
        let (element_bytes, mut end) = (dtype.bits() as usize / 8, 0);
        let spots = Vec::from_iter(spots.into_iter().map(|spot| {
            end += spot.region.len() as usize * element_bytes;
            (spot, end)
        }));
        self.lanes.push(Lane { dtype: dtype.clone(), first_block: self.count, spots });
        self.count += end.div_ceil(self.block_bytes);
    }

    pub(super) fn batches(&self) -> usize {
        self.count.div_ceil(BATCH_BLOCKS)
    }

    pub(super) fn batch(&self, batch: usize) -> impl ExactSizeIterator<Item = Block<'_>> {
        (batch * BATCH_BLOCKS..self.count).take(BATCH_BLOCKS).map(|number| {
            let lane = &self.lanes[self.lanes.partition_point(|it| it.first_block <= number) - 1];
            let start = (number - lane.first_block) * self.block_bytes;
            Block { lane, bytes: start..lane.len().min(start + self.block_bytes) }
        })
    }

    pub(super) fn batch_bytes(&self, batch: usize) -> usize {
        self.batch(batch).map(|block| block.len()).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.lanes.iter().map(Lane::len).sum()
    }
}

impl Lane {
    fn len(&self) -> usize {
        self.spots.last().map_or(0, |&(_, end)| end)
    }
}

impl<'a> Block<'a> {
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn dtype(&self) -> &DType {
        &self.lane.dtype
    }

    pub(super) fn segments(&self) -> impl Iterator<Item = Segment<'a>> + use<'a> {
        let (spots, Range { start, end }) = (&self.lane.spots, self.bytes.clone());
        let first = spots.partition_point(|&(_, stop)| stop <= start);
        (first..spots.len()).map_while(move |index| {
            let begin = index.checked_sub(1).map_or(0, |before| spots[before].1);
            let (spot, stop) = &spots[index];
            let (from, to) = (begin.max(start), end.min(*stop));
            (from < to).then(|| Segment {
                spot,
                at: from - begin,
                in_block: from - start..to - start,
            })
        })
    }

    /// Its bytes: where they lie if that is side by side, and otherwise gathered in `scratch`.
    pub(super) fn read<'b>(
        &self,
        piece: impl Fn(&Spot) -> Piece<'b, false>,
        scratch: &'b mut Vec<u8>,
    ) -> &'b [u8] {
        for Segment { spot, at, in_block } in self.segments() {
            let piece = piece(spot);
            if in_block.len() == self.len() {
                return piece.view(at, self.len(), scratch);
            }
            scratch.resize(scratch.len().max(self.len()), 0);
            piece.read(at, &mut scratch[in_block]);
        }
        &scratch[..self.len()]
    }
}

/// Whether deltas of `coded` bytes are better than compressing the `logical` ones, as far as can be
/// told without doing so. Trained weights compress to about two thirds.
pub(super) fn beats_whole(coded: usize, logical: usize) -> bool {
    coded < logical - logical / 3
}
