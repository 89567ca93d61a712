//! One box of a distributed array, as it lies in the caller's memory.

use std::marker::PhantomData;
use std::ops::Range;

use smallvec::SmallVec;
use tensorwire_mesh::Region;

use super::piece::Piece;
use crate::Result;
use crate::error::error;

/// The memory of a tile that is read. Its shape and element type come from the plan.
#[derive(Clone, Debug)]
pub struct Tile<'a>(Memory, PhantomData<&'a [u8]>);

/// The memory of a tile that is written. Its shape and element type come from the plan.
#[derive(Debug)]
pub struct TileMut<'a>(Memory, PhantomData<&'a mut [u8]>);

#[derive(Clone, Debug)]
struct Memory {
    base: *mut u8,
    len: usize,
    /// The first element's offset and each axis's stride; `None` for row-major.
    strided: Option<(usize, Vec<isize>)>,
}

// SAFETY: it stands for the slice that the tile around it borrows, which is `Send`.
unsafe impl Send for Memory {}
// SAFETY: likewise; and nothing is written through a shared tile.
unsafe impl Sync for Memory {}

/// A tile whose every element is known to lie in its memory.
#[derive(Debug)]
pub struct Placed<'a, const WRITABLE: bool> {
    first: *mut u8,
    shape: Vec<u64>,
    strides: Vec<isize>,
    element_bytes: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a borrow of plain bytes, and no safe method writes through `&self`.
unsafe impl<const W: bool> Sync for Placed<'_, W> {}

impl<'a> Tile<'a> {
    /// A row-major tile that fills `bytes` exactly.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(
            Memory { base: bytes.as_ptr().cast_mut(), len: bytes.len(), strided: None },
            PhantomData,
        )
    }

    /// As [`new`](Self::new), for a strided tile that interleaves with one that is written.
    ///
    /// # Safety
    /// The `len` bytes at `base` must be one allocation that is valid for reads for `'a`. During
    /// that time, nothing may write the tile's *elements*. The bytes between them are never read.
    pub unsafe fn from_raw_parts(base: *const u8, len: usize) -> Self {
        Self(Memory { base: base.cast_mut(), len, strided: None }, PhantomData)
    }

    /// Says that element `i` starts at byte `offset + Σ i[k]·strides[k]`, as in NumPy. Strides are
    /// in bytes, and may be zero or negative.
    #[must_use]
    pub fn with_strides(self, offset: usize, strides: &[isize]) -> Self {
        Self(Memory { strided: Some((offset, strides.to_vec())), ..self.0 }, PhantomData)
    }

    /// Checks that the memory holds a box of `shape`.
    pub fn place(&self, shape: &[u64], element_bytes: usize) -> Result<Placed<'a, false>> {
        self.0.place(shape, element_bytes)
    }
}

impl<'a> TileMut<'a> {
    /// A row-major tile that fills `bytes` exactly.
    pub fn new(bytes: &'a mut [u8]) -> Self {
        Self(Memory { base: bytes.as_mut_ptr(), len: bytes.len(), strided: None }, PhantomData)
    }

    /// As [`new`](Self::new), for strided tiles that interleave in one allocation, so that each
    /// cannot have a slice of its own.
    ///
    /// # Safety
    /// The `len` bytes at `base` must be one allocation that is valid for reads and writes for
    /// `'a`. During that time, nothing else may read or write the tile's *elements*, which
    /// includes other tiles of the same call. The bytes between them are never touched.
    pub unsafe fn from_raw_parts(base: *mut u8, len: usize) -> Self {
        Self(Memory { base, len, strided: None }, PhantomData)
    }

    /// As [`Tile::with_strides`], but strides that could make two elements overlap are refused.
    #[must_use]
    pub fn with_strides(self, offset: usize, strides: &[isize]) -> Self {
        Self(Memory { strided: Some((offset, strides.to_vec())), ..self.0 }, PhantomData)
    }

    /// Checks that the memory holds a box of `shape`, whose elements are apart.
    pub fn place(&mut self, shape: &[u64], element_bytes: usize) -> Result<Placed<'_, true>> {
        let placed = self.0.place(shape, element_bytes)?;
        let axes = placed.strides.iter().zip(shape).map(|(&stride, &len)| (stride, len as usize));
        match shape.contains(&0) || lie_apart(axes, element_bytes) {
            true => Ok(placed),
            false => Err(error!(Invalid, "strides {:?} make elements overlap", placed.strides)),
        }
    }
}

/// Whether each of the `axes`, a stride in bytes and an extent, steps past all the shorter ones.
/// Then no two elements share a byte.
pub fn lie_apart(axes: impl Iterator<Item = (isize, usize)>, element_bytes: usize) -> bool {
    let axes = axes.filter(|&(_, len)| len > 1).map(|(stride, len)| (stride.unsigned_abs(), len));
    let mut axes = SmallVec::<[_; 4]>::from_iter(axes);
    axes.sort_unstable();
    let nest = |inner, &(step, len): &(usize, usize)| {
        (step >= inner).then(|| step.saturating_mul(len - 1).saturating_add(inner))
    };
    axes.iter().try_fold(element_bytes, nest).is_some()
}

impl Memory {
    fn place<'a, const W: bool>(
        &self,
        shape: &[u64],
        element_bytes: usize,
    ) -> Result<Placed<'a, W>> {
        let needed = shape.iter().fold(element_bytes as u64, |n, &len| n.saturating_mul(len));
        let (offset, strides) = match &self.strided {
            None if needed == self.len as u64 => (0, row_major(shape, element_bytes)),
            None => {
                return Err(error!(
                    Invalid,
                    "shape {shape:?} takes {needed} bytes, not {}", self.len
                ));
            }
            Some((_, strides)) if strides.len() != shape.len() || needed > isize::MAX as u64 => {
                return Err(error!(Invalid, "strides {strides:?} do not fit shape {shape:?}"));
            }
            Some(strided) => strided.clone(),
        };
        if needed > 0 {
            let spans =
                shape.iter().zip(&strides).map(|(&len, &step)| (len - 1) as i128 * step as i128);
            let low = offset as i128 + spans.clone().map(|span| span.min(0)).sum::<i128>();
            let high = offset as i128 + spans.map(|span| span.max(0)).sum::<i128>();
            let (end, len) = (high + element_bytes as i128, self.len);
            if low < 0 || end > len as i128 {
                return Err(error!(
                    Invalid,
                    "shape {shape:?} reaches bytes {low} to {end} of {len}"
                ));
            }
        }
        let first = self.base.wrapping_add(offset);
        Ok(Placed { first, shape: shape.to_vec(), strides, element_bytes, borrow: PhantomData })
    }
}

impl<'a> Placed<'a, false> {
    /// The elements of `region`, in row-major order.
    ///
    /// # Panics
    /// If the region is empty or reaches past the tile.
    pub fn piece(&self, region: &Region) -> Piece<'a, false> {
        self.cut(region)
    }
}

impl<'a> Placed<'a, true> {
    /// The elements of `region`, in row-major order.
    ///
    /// # Panics
    /// If the region is empty or reaches past the tile.
    pub fn piece(&mut self, region: &Region) -> Piece<'_, true> {
        self.cut(region)
    }

    /// As [`piece`](Self::piece), for reading only.
    pub fn read(&self, region: &Region) -> Piece<'_, false> {
        self.cut(region).into()
    }

    /// As [`piece`](Self::piece), for pieces that are in use at one time.
    ///
    /// # Safety
    /// While an element of the piece is written, no other piece may read or write it.
    pub unsafe fn piece_unchecked(&self, region: &Region) -> Piece<'a, true> {
        self.cut(region)
    }

    /// The elements that have these `numbers`, which are not none, if the tile is row-major.
    ///
    /// # Safety
    /// As for [`piece_unchecked`](Self::piece_unchecked).
    pub unsafe fn run_unchecked(&self, numbers: Range<u64>) -> Option<Piece<'a, true>> {
        self.run(numbers)
    }
}

impl<'a, const W: bool> Placed<'a, W> {
    fn cut(&self, region: &Region) -> Piece<'a, W> {
        let spans = region.spans();
        let inside = spans.iter().zip(&self.shape).all(|(span, &len)| span.stop() <= len);
        assert!(inside && spans.len() == self.shape.len() && !region.is_empty());
        let axes = || spans.iter().zip(&self.strides);
        let offset = axes().map(|(span, step)| span.start() as isize * step).sum();
        let loops = axes().map(|(span, step)| (span.len() as usize, span.step() as isize * step));
        // SAFETY: the region lies in the tile, whose elements `place` found to lie in its memory.
        unsafe { Piece::new(self.first.offset(offset), self.element_bytes, loops) }
    }

    fn run(&self, numbers: Range<u64>) -> Option<Piece<'a, W>> {
        assert!(numbers.start < numbers.end && numbers.end <= self.shape.iter().product());
        let [start, end] = [numbers.start, numbers.end].map(|n| n as usize * self.element_bytes);
        // SAFETY: a row-major tile's elements lie side by side from its first, and these are some.
        let run = || unsafe { Piece::new(self.first.add(start), end - start, [].into_iter()) };
        (self.strides == row_major(&self.shape, self.element_bytes)).then(run)
    }
}

fn row_major(shape: &[u64], element_bytes: usize) -> Vec<isize> {
    let mut strides = vec![element_bytes as isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        // Only an empty tile can overflow, and its strides are not used.
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
    }
    strides
}
