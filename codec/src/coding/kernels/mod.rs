//! The loops that touch every byte.
//!
//! [`Scalar`] states each one plainly, and is the reference. `vector` writes them once more, in
//! safe code, over a few operations on 32 bytes that `avx2` and `neon` supply. Only those two are
//! `unsafe`.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(all(target_arch = "aarch64", target_endian = "little"))]
mod neon;
mod scalar;
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
mod vector;

pub(super) use self::scalar::Scalar;
use super::compress::Cut;
use super::compress::step::Step;
use super::word::Word;

/// The bytes after a buffer's values that a kernel may read and overwrite, to finish with a whole
/// vector.
pub(super) const SLACK: usize = 32;

pub(super) fn fastest() -> &'static dyn Kernels {
    #[cfg(target_arch = "x86_64")]
    let vector = avx2::detect();
    #[cfg(all(target_arch = "aarch64", target_endian = "little"))]
    let vector = neon::detect();
    #[cfg(not(any(
        target_arch = "x86_64",
        all(target_arch = "aarch64", target_endian = "little")
    )))]
    let vector = None;
    vector.unwrap_or(&Scalar)
}

pub(super) trait Kernels: Sync {
    fn name(&self) -> &'static str;

    /// Cuts `tile` into `planes`, each of which is as long as the tile has words.
    fn split(&self, cut: Cut, tile: &[u8], planes: &mut [&mut [u8]]);

    /// Undoes [`split`](Self::split).
    fn merge(&self, cut: Cut, planes: &[&[u8]], tile: &mut [u8]);

    /// Takes a step over `count` values: fills `codes`, which are zeros, and returns how many
    /// values it passed on to `rest`. All three buffers have [`SLACK`], and `rest` has room for
    /// every value.
    fn take(
        &self,
        step: Step,
        values: &[u8],
        count: usize,
        codes: &mut [u8],
        rest: &mut [u8],
        ahead: &mut Ahead,
    ) -> usize;

    /// Undoes [`take`](Self::take), and returns how many values of `rest` the codes asked for. Both
    /// `rest` and `values` have room for `count` and [`SLACK`]; `codes` has none to spare.
    fn put(
        &self,
        step: Step,
        codes: &[u8],
        rest: &[u8],
        values: &mut [u8],
        count: usize,
        ahead: &mut Ahead,
    ) -> usize;

    /// The places where the words of `a` and `b` differ, in order, unless there are more than
    /// `most`.
    fn mismatches<'a>(
        &self,
        width: usize,
        a: &[u8],
        b: &[u8],
        most: usize,
        places: &'a mut Vec<u32>,
    ) -> Option<&'a [u32]>;

    /// Turns places in `base` into ranks: how many earlier words have the same class. `lists` has
    /// the ascending places of each class. It fetches about as much as `base` from each of `ahead`.
    fn rank(&self, classes: Classes<'_>, base: &[u8], lists: &mut [&mut [u32]], ahead: [Ahead; 2]);

    /// Undoes [`rank`](Self::rank). Returns false if a class has too few words for one of its
    /// ranks.
    fn select(
        &self,
        classes: Classes<'_>,
        base: &[u8],
        lists: &mut [&mut [u32]],
        ahead: [Ahead; 2],
    ) -> bool;
}

pub(super) const MAX_CLASSES: usize = 8;

/// Sorts words by their exponents.
#[derive(Clone, Copy)]
pub(super) struct Classes<'a> {
    pub(super) word: Word,
    /// The least exponent of each class but the first, ascending from 1.
    pub(super) bounds: &'a [u8],
}

impl Classes<'_> {
    pub(super) fn of(self, exponent: u8) -> usize {
        self.bounds.iter().filter(|&&bound| bound <= exponent).count()
    }
}

/// The address of memory that will be wanted next. A kernel that works in the cache fetches it
/// meanwhile, so that computing and waiting for memory overlap. It is only ever a hint.
#[derive(Clone, Copy)]
pub(super) struct Ahead(*const u8);

impl Ahead {
    pub(super) fn at(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr())
    }

    pub(super) fn after(bytes: &[u8]) -> Self {
        Self(bytes.as_ptr_range().end)
    }
}
