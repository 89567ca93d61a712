//! Strided ranges: the one way to pick indices along a mesh dimension or an array axis.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeTo};

use crate::error::{Result, error};

/// The indices `start`, `start + step`, … below a stop, like a Python slice without negatives.
///
/// Plain ranges convert with `into`. A span of fewer than two indices has step 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    start: u64,
    len: u64,
    step: u64,
}

impl Span {
    /// Every `step`-th index of `range`. Refuses a step of 0.
    pub fn new(range: impl RangeBounds<u64>, step: u64) -> Result<Self> {
        if step == 0 {
            return Err(error!(BadStep, "a step must be at least 1"));
        }
        Ok(Self::stepping(range, step))
    }

    fn stepping(range: impl RangeBounds<u64>, step: u64) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let stop = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&stop) => stop,
            Bound::Unbounded => u64::MAX,
        };
        let len = stop.saturating_sub(start).div_ceil(step);
        Self { start, len, step: if len > 1 { step } else { 1 } }
    }

    /// The first index.
    pub fn start(self) -> u64 {
        self.start
    }

    /// One past the last index, or `start` if there is none.
    pub fn stop(self) -> u64 {
        self.len.checked_sub(1).map_or(self.start, |last| self.at(last) + 1)
    }

    /// The distance between neighbouring indices.
    pub fn step(self) -> u64 {
        self.step
    }

    /// The number of indices.
    pub fn len(self) -> u64 {
        self.len
    }

    /// Whether there are no indices.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The `position`-th index, for `position < len`.
    pub(crate) fn at(self, position: u64) -> u64 {
        self.start + position * self.step
    }

    pub(crate) fn hull(self) -> Range<u64> {
        self.start..self.stop()
    }

    /// The indices at the given `positions`, of which those past the end are dropped.
    pub fn slice(self, positions: Self) -> Self {
        match positions.positions_in(0..self.len).len {
            0 => Self { len: 0, step: 1, ..self },
            1 => Self { start: self.at(positions.start), len: 1, step: 1 },
            len => Self { start: self.at(positions.start), len, step: self.step * positions.step },
        }
    }

    /// The positions of the indices that lie in `range`.
    pub fn positions_in(self, range: Range<u64>) -> Self {
        let below = |bound: u64| bound.saturating_sub(self.start).div_ceil(self.step).min(self.len);
        (below(range.start)..below(range.end)).into()
    }

    /// The same indices, counted from `origin`.
    pub fn relative_to(self, origin: u64) -> Self {
        // Only an empty span can start before the origin.
        Self { start: self.start.saturating_sub(origin), ..self }
    }
}

macro_rules! span_from {
    ($($range:ty),+) => {$(
        impl From<$range> for Span {
            fn from(range: $range) -> Self {
                Self::stepping(range, 1)
            }
        }
    )+};
}
span_from!(Range<u64>, RangeFrom<u64>, RangeTo<u64>, RangeFull);

/// `start:stop`, then `:step` unless that is 1.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.start, self.stop())?;
        if self.step > 1 {
            write!(f, ":{}", self.step)?;
        }
        Ok(())
    }
}
