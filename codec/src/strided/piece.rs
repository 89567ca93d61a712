//! A strided box in the caller's memory, which is read or written from any offset.

use std::marker::PhantomData;
use std::slice;

use super::copy::Copier;
use super::runs::Runs;
use crate::Stores;

/// Some elements of a tile, in row-major order.
#[derive(Debug)]
pub struct Piece<'a, const WRITABLE: bool> {
    first: *mut u8,
    runs: Runs,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: a piece is a borrow of plain bytes, exclusive if it is writable.
unsafe impl<const W: bool> Send for Piece<'_, W> {}

impl<'a> From<&'a [u8]> for Piece<'a, false> {
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the piece is the slice, and is not writable.
        unsafe { Self::new(bytes.as_ptr().cast_mut(), bytes.len(), [].into_iter()) }
    }
}

impl<'a> From<&'a mut [u8]> for Piece<'a, true> {
    fn from(bytes: &'a mut [u8]) -> Self {
        // SAFETY: the piece is the slice.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len(), [].into_iter()) }
    }
}

impl<'a> From<Piece<'a, true>> for Piece<'a, false> {
    fn from(Piece { first, runs, borrow }: Piece<'a, true>) -> Self {
        Self { first, runs, borrow }
    }
}

impl<const W: bool> Piece<'_, W> {
    /// # Safety
    /// Every element that the `axes` (count and stride, outermost first) reach from `first` must be
    /// valid for the piece's lifetime: for reads, and for writes if the piece is writable.
    pub(super) unsafe fn new(
        first: *mut u8,
        element_bytes: usize,
        axes: impl DoubleEndedIterator<Item = (usize, isize)>,
    ) -> Self {
        let axes = axes.rev().map(|(count, stride)| (count as u64, stride as i64));
        Self { first, runs: Runs::new(0, element_bytes as u64, axes), borrow: PhantomData }
    }

    /// How many bytes there are.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.runs.len() as usize
    }

    /// How many bytes from `at` on lie side by side.
    pub fn run_left(&self, at: usize) -> usize {
        self.runs.run_left(at as u64) as usize
    }

    fn address(&self, at: usize) -> *mut u8 {
        self.first.wrapping_offset(self.runs.position(at as u64) as isize)
    }
}

impl<'a> Piece<'a, false> {
    /// The `len` bytes from `at`.
    ///
    /// # Panics
    /// Unless they lie side by side.
    pub fn bytes(&self, at: usize, len: usize) -> &'a [u8] {
        assert!(at < self.len() && len <= self.run_left(at));
        // SAFETY: the bytes are part of one run, which is valid for `'a`.
        unsafe { slice::from_raw_parts(self.address(at), len) }
    }

    /// Fills `block` with the bytes from `at` on.
    ///
    /// # Panics
    /// If there are too few.
    pub fn read(&self, at: usize, block: &mut [u8]) {
        self.read_with(at, block, Stores::Cached);
    }

    /// As [`read`](Self::read), with a say in where the bytes are left.
    pub fn read_with(&self, at: usize, block: &mut [u8], stores: Stores) {
        self.runs.for_each_box(at as u64, block.len(), |position, done, run, axes| {
            let copier = Copier::new(axes.iter().copied(), run);
            let (from, to) = (self.first.wrapping_offset(position as isize), &mut block[done..]);
            // SAFETY: the box is part of this piece, and packs into `block`, which is exclusive.
            unsafe { copier.copy_with(from, to.as_mut_ptr(), stores) }
        });
    }

    /// The `len` bytes from `at`: where they lie if that is side by side, or else copied to `scratch`.
    ///
    /// # Panics
    /// If they are none, or reach past the piece.
    pub fn view<'b>(&self, at: usize, len: usize, scratch: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        if len <= self.run_left(at) {
            return self.bytes(at, len);
        }
        scratch.resize(scratch.len().max(len), 0);
        self.read(at, &mut scratch[..len]);
        &scratch[..len]
    }
}

impl Piece<'_, true> {
    /// The `len` bytes from `at`.
    ///
    /// # Panics
    /// Unless they lie side by side.
    pub fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at < self.len() && len <= self.run_left(at));
        // SAFETY: the bytes are part of one run, which no other piece of the call has.
        unsafe { slice::from_raw_parts_mut(self.address(at), len) }
    }

    /// Sets the bytes from `at` on to `block`.
    ///
    /// # Panics
    /// If there are too few.
    pub fn write(&mut self, at: usize, block: &[u8]) {
        self.write_with(at, block, Stores::Cached);
    }

    pub(super) fn write_with(&mut self, at: usize, block: &[u8], stores: Stores) {
        self.runs.for_each_box(at as u64, block.len(), |position, done, run, axes| {
            let copier = Copier::new(axes.iter().map(|axis| axis.reversed()), run);
            let (from, to) = (&block[done..], self.first.wrapping_offset(position as isize));
            // SAFETY: the box is part of this piece and of no other, and lies packed in `block`.
            unsafe { copier.copy_with(from.as_ptr(), to, stores) }
        });
    }
}
