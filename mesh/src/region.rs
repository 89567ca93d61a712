//! Boxes of array elements. Constructors check that every coordinate and the element count fit in
//! a `u64`, so arithmetic on a region and on its sub-regions cannot overflow.

use std::fmt;
use std::ops::Range;

use crate::Span;
use crate::error::{Result, check_count, error};

/// A box of elements: one [`Span`] per axis. With no axes it is one element, a scalar.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    spans: Vec<Span>,
}

impl Region {
    /// The solid box of the given `shape` whose first element is at `offset`.
    pub fn new(offset: &[u64], shape: &[u64]) -> Result<Self> {
        check_count("offsets for the box's axes", offset.len(), shape.len())?;
        let too_large = || error!(Overflow, "shape {shape:?} at {offset:?} overflows 64 bits");
        shape.iter().try_fold(1u64, |n, &len| n.checked_mul(len.max(1))).ok_or_else(too_large)?;
        let span = |(&start, &len): (&u64, &u64)| Some((start..start.checked_add(len)?).into());
        let spans = offset.iter().zip(shape).map(span).collect::<Option<_>>();
        Ok(Self { spans: spans.ok_or_else(too_large)? })
    }

    /// Every element of an array of the given `shape`.
    pub fn whole(shape: &[u64]) -> Result<Self> {
        Self::new(&vec![0; shape.len()], shape)
    }

    pub(crate) fn of(spans: impl IntoIterator<Item = Span>) -> Self {
        Self { spans: spans.into_iter().collect() }
    }

    /// The indices on each axis.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }

    /// The coordinates of the first element. They mean nothing if the region is empty.
    pub fn offset(&self) -> Vec<u64> {
        self.spans.iter().map(|span| span.start()).collect()
    }

    /// The number of indices on each axis.
    pub fn shape(&self) -> Vec<u64> {
        self.spans.iter().map(|span| span.len()).collect()
    }

    /// The number of elements.
    pub fn len(&self) -> u64 {
        self.spans.iter().map(|span| span.len()).product()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.spans.iter().any(|span| span.is_empty())
    }

    /// Slices the region as NumPy would an array: each span counts from 0 and is clamped, and axes
    /// beyond the last span are kept whole.
    pub fn slice(&self, spans: &[Span]) -> Result<Self> {
        if spans.len() > self.spans.len() {
            let (found, axes) = (spans.len(), self.spans.len());
            return Err(error!(Mismatch, "cannot slice {found} axes of {axes}"));
        }
        let padded = spans.iter().copied().chain(std::iter::repeat((..).into()));
        Ok(Self::of(self.spans.iter().zip(padded).map(|(span, inner)| span.slice(inner))))
    }

    /// Where the elements lie in a row-major array of `shape`: ranges of flat indices, in the
    /// region's row-major order. Refuses a region that reaches outside the array.
    pub fn runs(&self, shape: &[u64]) -> Result<impl Iterator<Item = Range<u64>> + use<>> {
        Self::whole(shape)?;
        self.check_inside(shape)?;
        Ok(Runs::new(self, shape))
    }

    pub(crate) fn check_inside(&self, shape: &[u64]) -> Result<()> {
        check_count("axes in a box", self.spans.len(), shape.len())?;
        if !self.is_empty() && self.spans.iter().zip(shape).any(|(span, &n)| span.stop() > n) {
            return Err(error!(OutOfRange, "box {self} reaches outside shape {shape:?}"));
        }
        Ok(())
    }

    /// The elements at the given `positions` within this region.
    pub(crate) fn at(&self, positions: &Self) -> Self {
        self.zip_with(positions, Span::slice)
    }

    /// The positions within this region of its elements that lie in the box `solid`.
    pub(crate) fn positions_in(&self, solid: &Self) -> Self {
        self.zip_with(solid, |span, bounds| span.positions_in(bounds.hull()))
    }

    /// The elements that lie in the box `solid`.
    pub(crate) fn clip(&self, solid: &Self) -> Self {
        self.zip_with(solid, |span, bounds| span.slice(span.positions_in(bounds.hull())))
    }

    /// The same elements, counted from the corner of `tile`.
    pub(crate) fn relative_to(&self, tile: &Self) -> Self {
        self.zip_with(tile, |span, origin| span.relative_to(origin.start()))
    }

    fn zip_with(&self, other: &Self, f: impl Fn(Span, Span) -> Span) -> Self {
        Self::of(self.spans.iter().zip(&other.spans).map(|(&a, &b)| f(a, b)))
    }
}

/// NumPy's notation: `[0:4, 1:8:3]`.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans: Vec<_> = self.spans.iter().map(Span::to_string).collect();
        write!(f, "[{}]", spans.join(", "))
    }
}

/// The contiguous runs of a region that lies inside a row-major array.
pub(crate) struct Runs {
    /// An odometer over the axes that a run does not span, fastest first.
    wheels: Vec<Wheel>,
    start: u64,
    run_len: u64,
    left: u64,
}

struct Wheel {
    turned: u64,
    len: u64,
    stride: u64,
}

impl Runs {
    pub(crate) fn new(region: &Region, shape: &[u64]) -> Self {
        let mut runs = Self { wheels: Vec::new(), start: 0, run_len: 1, left: 0 };
        if region.is_empty() {
            return runs;
        }
        let mut stride = 1;
        for (span, extent) in region.spans.iter().zip(shape).rev() {
            runs.start += span.start() * stride;
            if runs.run_len == stride && span.step() == 1 {
                runs.run_len *= span.len();
            } else {
                runs.wheels.push(Wheel {
                    turned: 0,
                    len: span.len(),
                    stride: stride * span.step(),
                });
            }
            stride *= extent;
        }
        runs.left = region.len() / runs.run_len;
        runs
    }
}

impl Iterator for Runs {
    type Item = Range<u64>;

    fn next(&mut self) -> Option<Range<u64>> {
        self.left = self.left.checked_sub(1)?;
        let run = self.start..self.start + self.run_len;
        for wheel in &mut self.wheels {
            if wheel.turned + 1 < wheel.len {
                wheel.turned += 1;
                self.start += wheel.stride;
                break;
            }
            self.start -= wheel.turned * wheel.stride;
            wheel.turned = 0;
        }
        Some(run)
    }
}
