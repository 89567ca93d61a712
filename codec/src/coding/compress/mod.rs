//! Compression: a block is cut into tiles and each tile into byte planes, which are coded apart.

mod buffer;
mod plan;
mod plane;
pub(super) mod step;

use std::array;

use self::buffer::Buffer;
use self::plan::Plan;
use self::plane::PlaneCoder;
use super::error::{CodingError, Result, require};
use super::input::Input;
use super::kernels::{Ahead, Kernels, SLACK};
use super::word::Word;
use super::{MAX_COMPRESSED_OVERHEAD, Method};
use crate::DType;

/// The logical bytes of a tile. It keeps scratch memory small, whatever the block.
const TILE_LEN: usize = 1 << 16;
/// The logical bytes that share one sample, and so one plan for each plane.
const SPAN_LEN: usize = 4 * TILE_LEN;
const MAX_PLANES: usize = 8;

/// How a tile is cut into planes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cut {
    /// The low half of each byte, and the high half.
    Nibbles,
    /// One plane for each byte of a word. The last takes the 8 bits below the top `skip`, and those
    /// fill the gap that this leaves in the plane before it.
    Words { width: usize, skip: u32 },
}

impl Cut {
    pub(super) fn of(dtype: &DType) -> Self {
        match Word::of(dtype) {
            _ if dtype.bits() == 4 => Self::Nibbles,
            Word { width, skip, exponent_bits: 8 } => Self::Words { width, skip },
            // A short exponent already lies within one byte.
            Word { width, .. } => Self::Words { width, skip: 0 },
        }
    }

    fn parse([width, skip]: [u8; 2]) -> Result<Self> {
        match (width, skip) {
            (0, 0) => Ok(Self::Nibbles),
            (1, 0) | (2 | 4 | 8, 0..8) => {
                Ok(Self::Words { width: width.into(), skip: skip.into() })
            }
            _ => Err(CodingError::Malformed("its planes have no valid width and skip")),
        }
    }

    fn to_bytes(self) -> [u8; 2] {
        match self {
            Self::Nibbles => [0, 0],
            Self::Words { width, skip } => [width as u8, skip as u8],
        }
    }

    /// The logical bytes that give one value to each plane.
    pub(super) fn width(self) -> usize {
        match self {
            Self::Nibbles => 1,
            Self::Words { width, .. } => width,
        }
    }

    fn planes(self) -> usize {
        match self {
            Self::Nibbles => 2,
            Self::Words { width, .. } => width,
        }
    }
}

pub(super) struct Compressor {
    pub(super) kernels: &'static dyn Kernels,
    planes: [Buffer; MAX_PLANES],
    sample: Vec<u8>,
    coder: PlaneCoder,
}

impl Compressor {
    pub(super) fn new(kernels: &'static dyn Kernels) -> Self {
        let coder = PlaneCoder::new(kernels);
        Self { kernels, planes: Default::default(), sample: Vec::new(), coder }
    }

    pub(super) fn compress(&mut self, cut: Cut, block: &[u8], stored: &mut Vec<u8>) {
        if !self.compress_within(block.len(), cut, block, stored) {
            stored.push(Method::Raw as u8);
            stored.extend_from_slice(block);
        }
    }

    /// Appends `block` in planes if that takes at most `limit` bytes, and says whether it did.
    pub(super) fn compress_within(
        &mut self,
        limit: usize,
        cut: Cut,
        block: &[u8],
        stored: &mut Vec<u8>,
    ) -> bool {
        let start = stored.len();
        stored.push(Method::Planes as u8);
        stored.extend(cut.to_bytes());
        let (words, tail) = block.split_at(block.len() - block.len() % cut.width());
        for span in words.chunks(SPAN_LEN) {
            let plans = self.plan(cut, span);
            let plans = &plans[..cut.planes()];
            let least: usize = plans.iter().map(|plan| plan.least(span.len() / cut.width())).sum();
            // What will not shrink enough costs no more than its sample.
            if stored.len() - start + least > limit {
                stored.truncate(start);
                return false;
            }
            for tile in span.chunks(TILE_LEN) {
                let count = self.split(cut, tile);
                let mut ahead = Ahead::after(tile);
                for (plane, plan) in self.planes.iter_mut().zip(plans) {
                    self.coder.encode(plan, plane.first(count + SLACK), count, &mut ahead, stored);
                }
            }
        }
        stored.extend_from_slice(tail);
        let fits = stored.len() - start <= limit;
        if !fits {
            stored.truncate(start);
        }
        fits
    }

    fn plan(&mut self, cut: Cut, span: &[u8]) -> [Plan; MAX_PLANES] {
        let mut sample = std::mem::take(&mut self.sample);
        plan::sample(span, cut.width(), &mut sample);
        let count = self.split(cut, &sample);
        self.sample = sample;
        let tile_count = span.len().min(TILE_LEN) / cut.width();
        array::from_fn(|plane| match plane < cut.planes() {
            true => Plan::new(self.planes[plane].first(count), tile_count),
            false => Plan::default(),
        })
    }

    /// Fills the planes from `tile`, and returns how many values each has.
    fn split(&mut self, cut: Cut, tile: &[u8]) -> usize {
        let count = tile.len() / cut.width();
        let mut planes: [&mut [u8]; MAX_PLANES] = Default::default();
        for (plane, buffer) in planes.iter_mut().zip(&mut self.planes).take(cut.planes()) {
            *plane = buffer.first(count);
        }
        self.kernels.split(cut, tile, &mut planes[..cut.planes()]);
        count
    }

    pub(super) fn decompress(&mut self, stored: &[u8], block: &mut [u8]) -> Result<()> {
        let method = Method::of(stored)?;
        require(!method.is_delta(), "it is a delta, which needs a base")?;
        require(stored.len() <= block.len() + MAX_COMPRESSED_OVERHEAD, "it is longer than raw")?;
        let mut input = Input(&stored[1..]);
        let mut raw = block;
        if method == Method::Planes {
            let cut = Cut::parse(input.array()?)?;
            let words;
            (words, raw) = raw.split_at_mut(raw.len() - raw.len() % cut.width());
            for tile in words.chunks_mut(TILE_LEN) {
                self.decode_tile(cut, &mut input, tile)?;
            }
        }
        raw.copy_from_slice(input.bytes(raw.len())?);
        input.finish()
    }

    fn decode_tile(&mut self, cut: Cut, input: &mut Input<'_>, tile: &mut [u8]) -> Result<()> {
        let count = tile.len() / cut.width();
        let mut ahead = Ahead::at(tile);
        let mut planes: [&[u8]; MAX_PLANES] = Default::default();
        for (plane, buffer) in planes.iter_mut().zip(&mut self.planes).take(cut.planes()) {
            *plane = self.coder.decode(input, count, &mut ahead, buffer)?;
        }
        let planes = &planes[..cut.planes()];
        if cut == Cut::Nibbles {
            let bits = planes.iter().flat_map(|plane| plane.iter()).fold(0, |all, one| all | one);
            require(bits < 16, "a nibble is over 15")?;
        }
        self.kernels.merge(cut, planes, tile);
        Ok(())
    }
}
