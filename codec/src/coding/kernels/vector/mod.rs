//! The kernels over 32 bytes at a time, for any processor that supplies [`Simd`].
//!
//! Everything that [`Simd::enabled`] runs must be inlined into it to get the processor's
//! instructions, which is why functions here are `inline(always)` and loops are plain.

mod changes;
mod planes;
mod steps;

use super::{Ahead, Classes, Kernels, scalar};
use crate::coding::compress::Cut;
use crate::coding::compress::step::Step;
use crate::coding::room;
use crate::coding::word::with_width;

pub(super) const LANES: usize = 32;
pub(super) type Lanes = [u8; LANES];

/// Operations on vectors of [`LANES`] bytes. A value of the type proves that the processor has
/// them.
pub(super) trait Simd: Copy + Sync {
    type Vector: Copy;
    const NAME: &'static str;

    /// Runs `work` where the compiler may use the instructions.
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T;

    fn load(self, bytes: &Lanes) -> Self::Vector;
    fn store(self, vector: Self::Vector) -> Lanes;
    fn splat(self, byte: u8) -> Self::Vector;
    /// Asks for the cache line at any address.
    fn prefetch(self, address: *const u8);

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Shifts each pair of bytes, as one little-endian number.
    fn shift_left(self, pairs: Self::Vector, bits: u32) -> Self::Vector;
    /// Shifts each pair of bytes, as one little-endian number.
    fn shift_right(self, pairs: Self::Vector, bits: u32) -> Self::Vector;

    /// All ones in the lanes that are equal.
    fn equal(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// All ones in the lanes where `a` is greater, as a signed byte.
    fn greater(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// One bit for each lane of a comparison.
    fn mask(self, comparison: Self::Vector) -> u32;
    /// The entry of `table` for each lane, which is below 16.
    fn look_up(self, table: &[u8; 16], indices: Self::Vector) -> Self::Vector;

    /// The even bytes of `a` and `b`, and the odd ones.
    fn unzip(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];
    /// Undoes [`unzip`](Self::unzip).
    fn zip(self, even: Self::Vector, odd: Self::Vector) -> [Self::Vector; 2];
    /// One byte for each pair in `a` and `b`, which is zero exactly if both of the pair are.
    fn narrow(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// Writes the lanes in `mask` to the start of `out`, and anything after them.
    fn squeeze(self, vector: Self::Vector, mask: u32, out: &mut Lanes);
    /// Deals the first bytes of `source` to the `lanes` that a comparison set, and zero to the
    /// others.
    fn expand(self, source: &Lanes, lanes: Self::Vector) -> Self::Vector;

    /// How many of `counts` are above `limit`.
    fn count_above(self, counts: &[i16; LANES], limit: i16) -> usize;
    /// The place of the set bit of `bits` that has `rank` others below it.
    fn select_bit(self, bits: u64, rank: u32) -> u32;
}

/// Defines methods of a processor's [`Simd`] whose bodies use intrinsics.
macro_rules! intrinsics {
    ($(fn $name:ident($this:ident $(, $argument:ident: $type:ty)*) $(-> $result:ty)? $body:block)+) => {$(
        #[inline(always)]
        fn $name($this $(, $argument: $type)*) $(-> $result)? {
            // SAFETY: `self` proves the features. No pointer is followed, and every
            // transmutation is between plain bytes of one size.
            unsafe { $body }
        }
    )+};
}
pub(super) use intrinsics;

/// For each mask of 8 lanes, the lanes that it has.
pub(super) static SQUEEZE: [[u8; 8]; 256] = {
    let (mut table, mut at) = ([[0; 8]; 256], 0usize);
    while at < 256 * 8 {
        let (mask, lane) = (at / 8, at % 8);
        if mask >> lane & 1 == 1 {
            table[mask][(mask & ((1 << lane) - 1)).count_ones() as usize] = lane as u8;
        }
        at += 1;
    }
    table
};

pub(super) struct Vector<S>(pub(super) S);

/// Evaluates `$work` with the instructions enabled.
macro_rules! enabled {
    ($simd:expr, $work:expr) => {
        $simd.enabled(
            #[inline(always)]
            || $work,
        )
    };
}

impl<S: Simd> Kernels for Vector<S> {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn split(&self, cut: Cut, tile: &[u8], planes: &mut [&mut [u8]]) {
        let &Self(simd) = self;
        match cut {
            Cut::Nibbles => enabled!(simd, planes::split_nibbles(simd, tile, planes)),
            Cut::Words { width, skip } => with_width!(width, W => {
                enabled!(simd, planes::split::<S, W>(simd, skip, tile, planes))
            }),
        }
        scalar::split_from(planes[0].len() / LANES * LANES, cut, tile, planes);
    }

    fn merge(&self, cut: Cut, planes: &[&[u8]], tile: &mut [u8]) {
        let &Self(simd) = self;
        match cut {
            Cut::Nibbles => enabled!(simd, planes::merge_nibbles(simd, planes, tile)),
            Cut::Words { width, skip } => with_width!(width, W => {
                enabled!(simd, planes::merge::<S, W>(simd, skip, planes, tile))
            }),
        }
        scalar::merge_from(planes[0].len() / LANES * LANES, cut, planes, tile);
    }

    fn take(
        &self,
        step: Step,
        values: &[u8],
        count: usize,
        codes: &mut [u8],
        rest: &mut [u8],
        ahead: &mut Ahead,
    ) -> usize {
        enabled!(self.0, steps::take(self.0, step, values, count, codes, rest, ahead))
    }

    fn put(
        &self,
        step: Step,
        codes: &[u8],
        rest: &[u8],
        values: &mut [u8],
        count: usize,
        ahead: &mut Ahead,
    ) -> usize {
        enabled!(self.0, steps::put(self.0, step, codes, rest, values, count, ahead))
    }

    fn mismatches<'a>(
        &self,
        width: usize,
        a: &[u8],
        b: &[u8],
        most: usize,
        places: &'a mut Vec<u32>,
    ) -> Option<&'a [u32]> {
        let places = room(places, most + changes::ROW);
        let found = with_width!(width, W => {
            enabled!(self.0, changes::mismatches::<S, W>(self.0, a, b, most, places))
        });
        (found <= most).then(|| &places[..found])
    }

    fn rank(&self, classes: Classes<'_>, base: &[u8], lists: &mut [&mut [u32]], ahead: [Ahead; 2]) {
        with_width!(classes.word.width, W => {
            enabled!(self.0, changes::translate::<S, W, false>(self.0, classes, base, lists, ahead))
        });
    }

    fn select(
        &self,
        classes: Classes<'_>,
        base: &[u8],
        lists: &mut [&mut [u32]],
        ahead: [Ahead; 2],
    ) -> bool {
        with_width!(classes.word.width, W => {
            enabled!(self.0, changes::translate::<S, W, true>(self.0, classes, base, lists, ahead))
        })
    }
}

/// Asks for one cache line, and moves on by `pace` bytes.
#[inline(always)]
fn fetch<S: Simd>(simd: S, ahead: &mut Ahead, pace: usize) {
    simd.prefetch(ahead.0);
    ahead.0 = ahead.0.wrapping_add(pace);
}

/// The `W` vectors at the start of `bytes`.
#[inline(always)]
fn load_words<S: Simd, const W: usize>(simd: S, bytes: &[u8]) -> [S::Vector; W] {
    let mut vectors = [simd.splat(0); W];
    for (vector, lanes) in vectors.iter_mut().zip(&bytes.as_chunks().0[..W]) {
        *vector = simd.load(lanes);
    }
    vectors
}
