//! Strided Python buffers as tiles. The rules of [`crate::memory`] hold here too.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use tensorwire_exchange::{Tile, TileMut};

use crate::overlap::{Footprint, clash};

/// The tiles of one call. No byte that one of them writes belongs to another.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Loan {
    read: Vec<Strided<false>>,
    written: Vec<Strided<true>>,
}

#[pymethods]
impl Loan {
    /// `blame` makes the exception for two tiles that clash, from their places in both lists joined.
    #[new]
    fn new(
        read: Vec<Strided<false>>,
        written: Vec<Strided<true>>,
        blame: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let sources = read.iter().zip(0..).map(|(tile, n)| tile.footprint(n));
        let destinations = written.iter().zip(read.len()..).map(|(tile, n)| tile.footprint(n));
        match clash(sources.chain(destinations).flatten()) {
            Some(pair) => Err(PyErr::from_value(blame.call1(pair)?)),
            None => Ok(Self { read, written }),
        }
    }
}

impl Loan {
    pub(super) fn tiles(&mut self) -> (Vec<Tile<'_>>, Vec<TileMut<'_>>) {
        let sources = self.read.iter().map(Strided::<false>::tile).collect();
        (sources, self.written.iter_mut().map(Strided::<true>::tile).collect())
    }
}

/// A buffer of bytes with one axis more than its tile: the last runs over each element's bytes.
pub(crate) struct Strided<const WRITABLE: bool>(PyBuffer<u8>);

impl<const WRITABLE: bool> FromPyObject<'_, '_> for Strided<WRITABLE> {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let buffer = PyBuffer::get(&object)?;
        let has_bytes = buffer.dimensions() > 0 && buffer.suboffsets().is_none();
        if !has_bytes || (WRITABLE && buffer.readonly()) {
            return Err(PyValueError::new_err("the buffer cannot serve as this tile"));
        }
        Ok(Self(buffer))
    }
}

impl<const WRITABLE: bool> Strided<WRITABLE> {
    /// The bytes from the lowest element to the highest, and the first element's offset in them.
    fn span(&self) -> (NonNull<[u8]>, usize) {
        let first = NonNull::new(self.0.buf_ptr().cast::<u8>()).filter(|_| self.0.len_bytes() > 0);
        let Some(first) = first else {
            return (NonNull::slice_from_raw_parts(NonNull::dangling(), 0), 0);
        };
        let axes = self.0.shape().iter().zip(self.0.strides());
        let reaches = axes.map(|(&len, &step)| (len - 1).cast_signed() * step);
        let before = reaches.clone().map(|reach| reach.min(0).unsigned_abs()).sum();
        let len = reaches.map(isize::unsigned_abs).sum::<usize>() + 1;
        // SAFETY: that is the address of the lowest element, which the export vouches for.
        (NonNull::slice_from_raw_parts(unsafe { first.sub(before) }, len), before)
    }

    fn footprint(&self, number: usize) -> Option<Footprint> {
        Footprint::new(number, WRITABLE, self.0.buf_ptr().addr(), self.0.shape(), self.0.strides())
    }

    fn strides(&self) -> &[isize] {
        &self.0.strides()[..self.0.dimensions() - 1]
    }
}

impl Strided<false> {
    pub(super) fn tile(&self) -> Tile<'_> {
        let (span, first) = self.span();
        // SAFETY: the export keeps the allocation alive. A call that also writes has its tiles from
        // a `Loan`, so none of those shares a byte with this one.
        let tile = unsafe { Tile::from_raw_parts(span.as_ptr().cast(), span.len()) };
        tile.with_strides(first, self.strides())
    }
}

impl Strided<true> {
    pub(super) fn tile(&mut self) -> TileMut<'_> {
        let (span, first) = self.span();
        // SAFETY: the export keeps the allocation alive and allows writes. A call with more tiles
        // than this has them from a `Loan`, so none shares a byte with it.
        let tile = unsafe { TileMut::from_raw_parts(span.as_ptr().cast(), span.len()) };
        tile.with_strides(first, self.strides())
    }
}
