//! [`Simd`] for x86-64 processors with AVX2.
//!
//! Memory is reached only through references to arrays, so each `unsafe` block rests on one fact:
//! an [`Avx2`] exists only where the processor has the instructions.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::mem::transmute;

use super::Kernels;
use super::vector::{LANES, Lanes, SQUEEZE, Simd, Vector, intrinsics};

/// Proof that the processor has the features that [`Simd::enabled`] names.
#[derive(Clone, Copy)]
struct Avx2(());

pub(super) fn detect() -> Option<&'static dyn Kernels> {
    let found = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi1")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt");
    found.then_some(&Vector(Avx2(())))
}

impl Avx2 {
    intrinsics! {
        fn join(self, low: &[u8], high: &[u8]) -> __m256i {
            let half = |bytes: &[u8]| *bytes.first_chunk().expect("half a vector is left");
            let [low, high] = transmute::<[[u8; 16]; 2], [__m128i; 2]>([half(low), half(high)]);
            _mm256_set_m128i(high, low)
        }

        // Packing works within halves, which leaves the middle quarters swapped.
        fn swap_middle(self, vector: __m256i) -> __m256i {
            _mm256_permute4x64_epi64::<0b11_01_10_00>(vector)
        }
    }
}

impl Simd for Avx2 {
    type Vector = __m256i;
    const NAME: &'static str = "avx2";

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn load(self, bytes: &Lanes) -> __m256i { transmute::<Lanes, __m256i>(*bytes) }
        fn store(self, vector: __m256i) -> Lanes { transmute::<__m256i, Lanes>(vector) }
        fn splat(self, byte: u8) -> __m256i { _mm256_set1_epi8(byte.cast_signed()) }
        fn prefetch(self, address: *const u8) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }

        fn and(self, a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(self, a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(self, a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }

        fn shift_left(self, pairs: __m256i, bits: u32) -> __m256i {
            _mm256_sll_epi16(pairs, _mm_cvtsi32_si128(bits.cast_signed()))
        }

        fn shift_right(self, pairs: __m256i, bits: u32) -> __m256i {
            _mm256_srl_epi16(pairs, _mm_cvtsi32_si128(bits.cast_signed()))
        }

        fn equal(self, a: __m256i, b: __m256i) -> __m256i { _mm256_cmpeq_epi8(a, b) }
        fn greater(self, a: __m256i, b: __m256i) -> __m256i { _mm256_cmpgt_epi8(a, b) }
        fn mask(self, comparison: __m256i) -> u32 { _mm256_movemask_epi8(comparison).cast_unsigned() }

        fn look_up(self, table: &[u8; 16], indices: __m256i) -> __m256i {
            _mm256_shuffle_epi8(self.join(table, table), indices)
        }

        fn unzip(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
            let low = _mm256_set1_epi16(0xff);
            let even = _mm256_packus_epi16(self.and(a, low), self.and(b, low));
            let odd = _mm256_packus_epi16(_mm256_srli_epi16::<8>(a), _mm256_srli_epi16::<8>(b));
            [self.swap_middle(even), self.swap_middle(odd)]
        }

        fn zip(self, even: __m256i, odd: __m256i) -> [__m256i; 2] {
            let (low, high) = (_mm256_unpacklo_epi8(even, odd), _mm256_unpackhi_epi8(even, odd));
            [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
        }

        fn narrow(self, a: __m256i, b: __m256i) -> __m256i {
            self.swap_middle(_mm256_packs_epi16(a, b))
        }

        fn squeeze(self, vector: __m256i, mask: u32, out: &mut Lanes) {
            let (low, high) = (_mm256_castsi256_si128(vector), _mm256_extracti128_si256::<1>(vector));
            let quarters = [low, _mm_srli_si128::<8>(low), high, _mm_srli_si128::<8>(high)];
            for (quarter, first) in quarters.into_iter().zip([0, 8, 16, 24]) {
                let order = i64::from_le_bytes(SQUEEZE[(mask >> first) as usize % 256]);
                let kept = _mm_cvtsi128_si64(_mm_shuffle_epi8(quarter, _mm_cvtsi64_si128(order)));
                let at = (mask & ((1 << first) - 1)).count_ones() as usize;
                out[at..at + 8].copy_from_slice(&kept.to_le_bytes());
            }
        }

        fn expand(self, source: &Lanes, lanes: __m256i) -> __m256i {
            // Each lane of a comparison is 0 or -1, so running sums count down within each half.
            let mut sums = _mm256_add_epi8(lanes, _mm256_slli_epi64::<8>(lanes));
            sums = _mm256_add_epi8(sums, _mm256_slli_epi64::<16>(sums));
            sums = _mm256_add_epi8(sums, _mm256_slli_epi64::<32>(sums));
            let carry = _mm256_set_epi64x(0x0707_0707_0707_0707, -1, 0x0707_0707_0707_0707, -1);
            sums = _mm256_add_epi8(sums, _mm256_shuffle_epi8(sums, carry));
            // The complement of -n is n - 1, and that of 0 makes the shuffle give zero.
            let order = self.xor(self.and(sums, lanes), self.splat(0xff));
            let second = &source[(self.mask(lanes) & 0xffff).count_ones() as usize..];
            _mm256_shuffle_epi8(self.join(source, second), order)
        }

        fn count_above(self, counts: &[i16; LANES], limit: i16) -> usize {
            let [a, b] = transmute::<[i16; LANES], [__m256i; 2]>(*counts);
            let limit = _mm256_set1_epi16(limit);
            let above = _mm256_packs_epi16(_mm256_cmpgt_epi16(a, limit), _mm256_cmpgt_epi16(b, limit));
            self.mask(above).count_ones() as usize
        }

        fn select_bit(self, bits: u64, rank: u32) -> u32 { _pdep_u64(1 << rank, bits).trailing_zeros() }
    }
}
