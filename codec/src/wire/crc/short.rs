//! Short CRCs with AVX2 and VPCLMULQDQ.
//!
//! A CRC is linear, so each 8-byte word can be multiplied by its own power of x, all at once, and the
//! sum reduced a single time. Polynomials are bit-reversed throughout, as the CRC's are.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

const LANE: usize = 32;
const MAX_LEN: usize = 1024;
/// How far ahead memory is asked for.
pub(super) const AHEAD: usize = 2 << 10;
const WORDS: usize = MAX_LEN / 8;
/// The generator, with its x³² term in bit 0.
const POLYNOMIAL: u64 = 0x1_db71_0641;

pub(super) type Lane = __m256i;

/// Proof that the processor has both features.
#[derive(Clone, Copy)]
pub(super) struct Short(());

impl Short {
    #[inline(always)]
    pub(super) fn with<T>(work: impl FnOnce(Option<Self>) -> T) -> T {
        #[target_feature(enable = "avx2,vpclmulqdq")]
        fn enabled<T>(work: impl FnOnce(Option<Short>) -> T) -> T {
            work(Some(Short(())))
        }
        #[inline(never)]
        fn portable<T>(work: impl FnOnce(Option<Short>) -> T) -> T {
            work(None)
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq") {
            // SAFETY: both features were just found.
            return unsafe { enabled(work) };
        }
        portable(work)
    }

    /// `None` unless there are from `LANE` to `MAX_LEN` bytes.
    #[inline(always)]
    pub(super) fn of(self, bytes: &[u8]) -> Option<u32> {
        static MASKS: [[u8; LANE]; 2] = [[0; LANE], [0xff; LANE]];
        let (of_zeros, last) = (OF_ZEROS.get(bytes.len())?, bytes.last_chunk()?);
        let (lanes, tail) = bytes.as_chunks();
        let powers = POWERS[bytes.len() % 8][WORDS - bytes.len() / 8..].as_chunks().0;
        // SAFETY: `self` proves the features.
        let mut sum = unsafe { _mm256_setzero_si256() };
        if !tail.is_empty() {
            let mask = self.load(MASKS.as_flattened()[tail.len()..].first_chunk()?);
            // SAFETY: likewise.
            let words = unsafe { _mm256_and_si256(self.load(last), mask) };
            sum = self.add_product(sum, words, POWERS[0].last_chunk()?);
        }
        for (lane, powers) in lanes.iter().zip(powers) {
            sum = self.add_product(sum, self.load(lane), powers);
        }
        Some(self.reduce(sum) ^ of_zeros)
    }

    #[inline(always)]
    pub(super) fn of_words(self, words: [u64; 7]) -> u32 {
        let [a, b, c, d, e, f, g] = words;
        let [.., early, late] = POWERS[0].as_chunks().0 else { unreachable!("there are many") };
        // SAFETY: both are plain bytes.
        let [zero, first, last] = unsafe {
            transmute::<[[u64; 4]; 3], [__m256i; 3]>([[0; 4], [0, a, b, c], [d, e, f, g]])
        };
        let sum = self.add_product(self.add_product(zero, first, early), last, late);
        self.reduce(sum) ^ OF_ZEROS[size_of_val(&words)]
    }

    /// Appends `bytes` to `out` in the same pass, so that the copy hides in the wait for memory.
    /// Declines those that [`of`](Self::of) is for.
    #[inline(always)]
    pub(super) fn of_copied(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<u32> {
        const STRIDE: usize = 4 * LANE;
        if bytes.len() <= MAX_LEN {
            return None;
        }
        let ([first, strides @ ..], tail) = bytes.as_chunks::<STRIDE>() else { return None };
        out.reserve(bytes.len());
        out.extend_from_slice(first);
        // A CRC starts from all ones.
        let mut first = *first;
        first[..4].iter_mut().for_each(|byte| *byte = !*byte);
        // SAFETY: both are plain bytes.
        let mut sums = unsafe { transmute::<[u8; STRIDE], [__m256i; 4]>(first) };
        // These move both words of 16 bytes onto the 16 that lie a stride later.
        let (low, high) = const { (power(STRIDE), power(STRIDE - 8)) };
        for stride in strides {
            for line in [AHEAD, AHEAD + 64] {
                self.prefetch(stride.as_ptr().wrapping_add(line));
            }
            out.extend_from_slice(stride);
            for (sum, lane) in sums.iter_mut().zip(stride.as_chunks().0) {
                *sum = self.add_product(self.load(lane), *sum, &[low, high, low, high]);
            }
        }
        // SAFETY: both are plain bytes.
        let mut rest = [unsafe { transmute::<[__m256i; 4], [u8; STRIDE]>(sums) }, [0; STRIDE]];
        rest[1][..tail.len()].copy_from_slice(tail);
        out.extend_from_slice(tail);
        let rest = &rest.as_flattened()[..STRIDE + tail.len()];
        self.of(rest).map(|crc| !(crc ^ OF_ZEROS[rest.len()]))
    }

    #[inline(always)]
    pub(super) fn load(self, lane: &[u8; LANE]) -> Lane {
        // SAFETY: `self` proves the features, and the array is 32 readable bytes.
        unsafe { _mm256_loadu_si256(lane.as_ptr().cast()) }
    }

    #[inline(always)]
    pub(super) fn bytes(lane: Lane) -> [u8; LANE] {
        // SAFETY: both are plain bytes.
        unsafe { transmute(lane) }
    }

    #[inline(always)]
    pub(super) fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch of any address is harmless.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    pub(super) fn add(self, first: Lane, second: Lane) -> Lane {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_xor_si256(first, second) }
    }

    #[inline(always)]
    pub(super) fn add_product(self, sum: Lane, words: Lane, powers: &[u64; 4]) -> Lane {
        // SAFETY: `self` proves the features, and the array is 32 readable bytes.
        unsafe {
            let powers = _mm256_loadu_si256(powers.as_ptr().cast());
            let even = _mm256_clmulepi64_epi128::<0x00>(words, powers);
            let odd = _mm256_clmulepi64_epi128::<0x11>(words, powers);
            _mm256_xor_si256(sum, _mm256_xor_si256(even, odd))
        }
    }

    /// Adds the multiple of the generator that clears the first 64 of the sum's 96 bits.
    #[inline(always)]
    fn reduce(self, sum: __m256i) -> u32 {
        // SAFETY: `self` proves the features.
        unsafe {
            let sum =
                _mm_xor_si128(_mm256_castsi256_si128(sum), _mm256_extracti128_si256::<1>(sum));
            let constants = _mm_set_epi64x(POLYNOMIAL.cast_signed(), INVERSE.cast_signed());
            let factor = _mm_clmulepi64_si128::<0x00>(sum, constants);
            let multiple = _mm_clmulepi64_si128::<0x10>(factor, constants);
            _mm_extract_epi32::<2>(_mm_xor_si128(sum, multiple)).cast_unsigned()
        }
    }
}

/// Multiplies a remainder by x to the power of `bits`.
const fn shift(mut remainder: u64, mut bits: usize) -> u64 {
    while bits > 0 {
        remainder = (remainder ^ ((remainder & 1) * POLYNOMIAL)) >> 1;
        bits -= 1;
    }
    remainder
}

/// What moves a word that `after` bytes follow to the end.
pub(super) const fn power(after: usize) -> u64 {
    POWERS[after % 8][WORDS - 1 - after / 8]
}

/// For each count of odd bytes at the end, x³² times the power of x that follows each word.
static POWERS: [[u64; WORDS]; 8] = {
    let (mut powers, mut power, mut after) = ([[0; WORDS]; 8], shift(1 << 31, 32), 0);
    while after < MAX_LEN {
        // A product of reversed polynomials comes out one place low.
        powers[after % 8][WORDS - 1 - after / 8] = power << 1;
        (power, after) = (shift(power, 8), after + 1);
    }
    powers
};

/// The CRC of so many zeros, which is what the two inversions add.
static OF_ZEROS: [u32; MAX_LEN + 1] = {
    let (mut crcs, mut state, mut len) = ([0; MAX_LEN + 1], u32::MAX as u64, 0);
    while len <= MAX_LEN {
        crcs[len] = !(state as u32);
        (state, len) = (shift(state, 8), len + 1);
    }
    crcs
};

/// The number whose carry-less product with the generator is 1, in the low 64 bits.
const INVERSE: u64 = {
    let (mut inverse, mut rest, mut bit) = (0, 1u64, 0);
    while bit < 64 {
        if rest >> bit & 1 == 1 {
            (inverse, rest) = (inverse | 1 << bit, rest ^ POLYNOMIAL << bit);
        }
        bit += 1;
    }
    inverse
};
