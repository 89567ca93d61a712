//! A strided box of bytes, seen as one sequence that can be entered at any offset.

use std::marker::PhantomData;
use std::{ptr, slice};

/// Some elements of a tile, in row-major order.
#[derive(Debug)]
pub struct Piece<'a, const WRITABLE: bool> {
    first: *mut u8,
    /// The bytes that lie side by side.
    run: usize,
    /// The count and stride of each loop around a run, innermost first.
    loops: Vec<(usize, isize)>,
    len: usize,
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
    fn from(Piece { first, run, loops, len, borrow }: Piece<'a, true>) -> Self {
        Self { first, run, loops, len, borrow }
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
        let (mut run, mut len, mut loops) = (element_bytes, element_bytes, Vec::new());
        for (count, stride) in axes.rev().filter(|&(count, _)| count > 1) {
            len *= count;
            if loops.is_empty() && stride == run as isize {
                run *= count;
            } else {
                loops.push((count, stride));
            }
        }
        Self { first, run, loops, len, borrow: PhantomData }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// How many bytes from `at` on lie side by side.
    pub(super) fn run_left(&self, at: usize) -> usize {
        self.run - at % self.run
    }

    fn address(&self, at: usize) -> *mut u8 {
        let (mut index, mut offset) = (at / self.run, (at % self.run) as isize);
        for &(count, stride) in &self.loops {
            offset += (index % count) as isize * stride;
            index /= count;
        }
        self.first.wrapping_offset(offset)
    }

    /// Calls `copy` with the address, the offset from `at` and the length of each run, or part of
    /// one, in the `len` bytes from `at`.
    fn for_each_run(&self, at: usize, len: usize, mut copy: impl FnMut(*mut u8, usize, usize)) {
        assert!(at + len <= self.len);
        let (columns, stride) = self.loops.first().copied().unwrap_or((1, 0));
        let mut done = 0;
        while done < len {
            let (here, left) = (at + done, len - done);
            let (address, part) = (self.address(here), self.run_left(here).min(left));
            if part < self.run {
                copy(address, done, part);
                done += part;
                continue;
            }
            let count = (columns - here / self.run % columns).min(left / self.run);
            macro_rules! row {
                ($run:expr) => {
                    for i in 0..count {
                        copy(address.wrapping_offset(i as isize * stride), done + i * $run, $run);
                    }
                };
            }
            // A constant length turns `memcpy` into one load and one store.
            match self.run {
                1 => row!(1),
                2 => row!(2),
                4 => row!(4),
                8 => row!(8),
                run => row!(run),
            }
            done += count * self.run;
        }
    }
}

impl<'a> Piece<'a, false> {
    pub(super) fn bytes(&self, at: usize, len: usize) -> &'a [u8] {
        assert!(at < self.len && len <= self.run_left(at));
        // SAFETY: the bytes are part of one run, which is valid for `'a`.
        unsafe { slice::from_raw_parts(self.address(at), len) }
    }

    pub(super) fn read(&self, at: usize, block: &mut [u8]) {
        let to = block.as_mut_ptr();
        self.for_each_run(at, block.len(), |from, offset, len| {
            // SAFETY: runs are valid, offsets stay within `block`, and that is borrowed exclusively.
            unsafe { ptr::copy_nonoverlapping(from, to.add(offset), len) }
        });
    }
}

impl Piece<'_, true> {
    pub(super) fn bytes_mut(&mut self, at: usize, len: usize) -> &mut [u8] {
        assert!(at < self.len && len <= self.run_left(at));
        // SAFETY: the bytes are part of one run, which no other piece of the call has.
        unsafe { slice::from_raw_parts_mut(self.address(at), len) }
    }

    pub(super) fn write(&mut self, at: usize, block: &[u8]) {
        self.for_each_run(at, block.len(), |to, offset, len| {
            // SAFETY: runs are valid and this piece's alone, and offsets stay within `block`.
            unsafe { ptr::copy_nonoverlapping(block.as_ptr().add(offset), to, len) }
        });
    }
}
