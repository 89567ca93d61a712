//! A tensor's elements in chunks of a chosen length, as bytes or as numbers.

use tensorwire_codec::{Cast, DType};

use super::elements::{Elements, Feed};
use super::export::changed;
use crate::Result;
use crate::walk::Walk;

/// Cuts a tensor's pieces anew, since an input cuts them where it likes.
pub(crate) struct Chunks<'a> {
    elements: Elements<'a>,
    pending: Pending,
}

/// What has come of a tensor and has not been taken.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    held: Vec<u8>,
    start: usize,
}

impl<'a> Chunks<'a> {
    pub(crate) fn new(elements: Elements<'a>) -> Self {
        Self { elements, pending: Pending::default() }
    }

    /// Calls `visit` with each `len` bytes, and with the rest. Most are not copied.
    pub(crate) fn for_each(
        mut elements: Elements<'_>,
        len: usize,
        mut visit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut held = Vec::new();
        while let Some(piece) = elements.next_piece()? {
            let (front, rest) = piece.split_at(((len - held.len()) % len).min(piece.len()));
            held.extend_from_slice(front);
            if held.len() == len {
                visit(&held)?;
                held.clear();
            }
            let mut chunks = rest.chunks_exact(len);
            chunks.try_for_each(&mut visit)?;
            held.extend_from_slice(chunks.remainder());
        }
        if held.is_empty() { Ok(()) } else { visit(&held) }
    }

    pub(crate) fn take(&mut self, len: usize) -> Result<&[u8]> {
        Ok(self.pending.take(len, &mut self.elements.feed, self.elements.walk)?)
    }
}

impl Pending {
    pub(crate) fn clear(&mut self) {
        self.start = self.held.len();
    }

    /// The next `len` bytes that `feed` gives of `walk`.
    pub(crate) fn take(
        &mut self,
        len: usize,
        feed: &mut Feed,
        walk: &mut Walk,
    ) -> Result<&mut [u8]> {
        while self.held.len() - self.start < len {
            self.held.drain(..std::mem::take(&mut self.start));
            let piece = feed.next_piece(walk)?.ok_or_else(changed)?;
            self.held.try_reserve(piece.len()).map_err(std::io::Error::from)?;
            self.held.extend_from_slice(piece);
        }
        self.start += len;
        Ok(&mut self.held[self.start - len..self.start])
    }
}

/// Reads elements as little-endian `f64`s. A complex element is two of them.
pub(crate) struct Doubles {
    dtype: DType,
    /// The fast way, for the types that have one.
    cast: Option<Cast>,
    doubles: Vec<[u8; 8]>,
}

impl Doubles {
    /// A good count to take: it stays in the first-level cache, and packed types end on a byte.
    pub(crate) const CHUNK: u64 = 2048;

    pub(crate) fn new(dtype: &DType) -> Self {
        let cast = Cast::new(dtype, &DType::Float64).ok();
        Self { dtype: dtype.clone(), cast, doubles: Vec::new() }
    }

    /// How many numbers make an element.
    pub(crate) fn parts(&self) -> usize {
        1 + usize::from(matches!(self.dtype, DType::Complex64 | DType::Complex128))
    }

    /// The bytes of `count` elements.
    pub(crate) fn byte_len(&self, count: usize) -> usize {
        (count * self.dtype.bits() as usize).div_ceil(8)
    }

    /// The numbers of the `count` elements that are `packed`.
    pub(crate) fn read(&mut self, packed: &[u8], count: usize) -> Result<&[[u8; 8]]> {
        self.doubles.resize(count * self.parts(), [0; 8]);
        if let Some(cast) = self.cast {
            cast.apply(packed, self.doubles.as_flattened_mut())?;
        } else {
            let mut numbers = vec![0.0; self.doubles.len()];
            self.dtype.read_f64(packed, &mut numbers)?;
            self.doubles = numbers.into_iter().map(f64::to_le_bytes).collect();
        }
        Ok(&self.doubles)
    }
}

/// Whether the type is a real float of any width.
pub(crate) fn is_float(dtype: &DType) -> bool {
    use DType::*;
    matches!(dtype, Float8E8M0Fnu | Float6E2M3Fn | Float6E3M2Fn | Float4E2M1Fn)
        || Cast::new(dtype, dtype).is_ok()
}

/// The index of the element at this row-major `position`.
pub(crate) fn coordinates(mut position: u64, shape: &[u64]) -> Vec<u64> {
    let mut index = vec![0; shape.len()];
    for (coordinate, extent) in index.iter_mut().zip(shape).rev() {
        (*coordinate, position) = (position % extent, position / extent);
    }
    index
}
