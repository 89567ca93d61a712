//! A list of the words that changed.
//!
//! Training moves every weight by a like amount, so small weights change far more often than large
//! ones, and by more units in the last place. Both ends have the base, so both can sort its words
//! into classes by exponent. Within a class changes are about independent, and a Rice code of their
//! gaps is close to the entropy. Most changes are of one unit; the others, the *leaps*, are listed
//! apart.

mod read;
mod write;

use arrayvec::ArrayVec;

pub(super) use self::read::SparseReader;
pub(super) use self::write::SparseWriter;
use crate::coding::kernels::MAX_CLASSES;

/// The words that are classified and listed together.
const SEGMENT_LEN: usize = 1 << 17;
/// The Golomb order of a class's count of changes.
const COUNT_ORDER: u32 = 6;

type Bounds = ArrayVec<u8, { MAX_CLASSES - 1 }>;

/// The Golomb order for the size of a leap. A unit is half as large at each lower exponent.
fn leap_order(pivot: u32, exponent: u32) -> u32 {
    pivot.saturating_sub(exponent).min(63)
}

/// Cuts `entries` into one list for each class, given where each ends.
fn lists<'a>(mut entries: &'a mut [u32], ends: &[usize]) -> ArrayVec<&'a mut [u32], MAX_CLASSES> {
    let mut start = 0;
    let lists = ends.iter().map(|&end| {
        let len = end - std::mem::replace(&mut start, end);
        entries.split_off_mut(..len).expect("the lists lie within the entries")
    });
    lists.collect()
}
