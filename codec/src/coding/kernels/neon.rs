//! [`Simd`] for little-endian 64-bit Arm, with two NEON registers for each vector.
//!
//! Memory is reached only through references to arrays, so each `unsafe` block rests on one fact: a
//! [`Neon`] exists only where the processor has the instructions.

#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::Kernels;
use super::vector::{LANES, Lanes, SQUEEZE, Simd, Vector, intrinsics};

/// Proof that the processor has NEON.
#[derive(Clone, Copy)]
struct Neon(());

type Pair = [uint8x16_t; 2];

pub(super) fn detect() -> Option<&'static dyn Kernels> {
    is_aarch64_feature_detected!("neon").then_some(&Vector(Neon(())))
}

/// Applies an intrinsic to the first registers of some pairs, and to the second.
macro_rules! both {
    ($operation:expr, $($pair:ident),+) => {
        [$operation($($pair[0]),+), $operation($($pair[1]),+)]
    };
}

/// A one in each byte.
const BYTES: u64 = u64::MAX / 255;

impl Neon {
    intrinsics! {
        fn half(self, bytes: [u8; 8]) -> uint8x8_t { transmute::<[u8; 8], uint8x8_t>(bytes) }
        fn bytes(self, half: uint8x8_t) -> [u8; 8] { transmute::<uint8x8_t, [u8; 8]>(half) }

        // How many set bits lie below each byte of `bits`. One count and one product give all
        // eight.
        fn counts_below(self, bits: u64) -> [u8; 8] {
            let counts = u64::from_le_bytes(self.bytes(vcnt_u8(vcreate_u8(bits))));
            (counts.wrapping_mul(BYTES) << 8).to_le_bytes()
        }

        // A negative count shifts right.
        fn shift(self, pairs: Pair, bits: i16) -> Pair {
            let bits = vdupq_n_s16(bits);
            both!(|half| vreinterpretq_u8_u16(vshlq_u16(vreinterpretq_u16_u8(half), bits)), pairs)
        }
    }
}

impl Simd for Neon {
    type Vector = Pair;
    const NAME: &'static str = "neon";

    #[inline(always)]
    fn enabled<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "neon")]
        fn enabled<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` proves the feature.
        unsafe { enabled(work) }
    }

    intrinsics! {
        fn load(self, bytes: &Lanes) -> Pair { transmute::<Lanes, Pair>(*bytes) }
        fn store(self, vector: Pair) -> Lanes { transmute::<Pair, Lanes>(vector) }
        fn splat(self, byte: u8) -> Pair { [vdupq_n_u8(byte); 2] }

        fn prefetch(self, address: *const u8) {
            asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
        }

        fn and(self, a: Pair, b: Pair) -> Pair { both!(vandq_u8, a, b) }
        fn or(self, a: Pair, b: Pair) -> Pair { both!(vorrq_u8, a, b) }
        fn xor(self, a: Pair, b: Pair) -> Pair { both!(veorq_u8, a, b) }
        fn equal(self, a: Pair, b: Pair) -> Pair { both!(vceqq_u8, a, b) }

        fn greater(self, a: Pair, b: Pair) -> Pair {
            both!(|a, b| vcgtq_s8(vreinterpretq_s8_u8(a), vreinterpretq_s8_u8(b)), a, b)
        }

        fn mask(self, comparison: Pair) -> u32 {
            let weights = vreinterpretq_u8_u64(vdupq_n_u64(0x8040_2010_0804_0201));
            let twos = vpaddq_u8(vandq_u8(comparison[0], weights), vandq_u8(comparison[1], weights));
            let fours = vpaddq_u8(twos, twos);
            vgetq_lane_u32::<0>(vreinterpretq_u32_u8(vpaddq_u8(fours, fours)))
        }

        fn look_up(self, table: &[u8; 16], indices: Pair) -> Pair {
            let table = transmute::<[u8; 16], uint8x16_t>(*table);
            both!(|indices| vqtbl1q_u8(table, indices), indices)
        }

        fn unzip(self, a: Pair, b: Pair) -> [Pair; 2] {
            let (first, second) = ([a[0], b[0]], [a[1], b[1]]);
            [both!(vuzp1q_u8, first, second), both!(vuzp2q_u8, first, second)]
        }

        fn zip(self, even: Pair, odd: Pair) -> [Pair; 2] {
            both!(|even, odd| [vzip1q_u8(even, odd), vzip2q_u8(even, odd)], even, odd)
        }

        fn narrow(self, a: Pair, b: Pair) -> Pair { [vpmaxq_u8(a[0], a[1]), vpmaxq_u8(b[0], b[1])] }

        fn squeeze(self, vector: Pair, mask: u32, out: &mut Lanes) {
            let (lanes, starts) = (self.store(vector), self.counts_below(mask.into()));
            for (quarter, mask) in mask.to_le_bytes().into_iter().enumerate() {
                let order = self.half(SQUEEZE[usize::from(mask)]);
                let kept = vtbl1_u8(self.half(lanes.as_chunks().0[quarter]), order);
                let at = usize::from(starts[quarter]).min(LANES - 8);
                out[at..at + 8].copy_from_slice(&self.bytes(kept));
            }
        }

        fn expand(self, source: &Lanes, lanes: Pair) -> Pair {
            let source = self.load(source);
            // Each lane of a comparison is 0 or -1, so running sums count down.
            let sums = |lanes| {
                let zero = vdupq_n_u8(0);
                let sums = vaddq_u8(lanes, vextq_u8::<15>(zero, lanes));
                let sums = vaddq_u8(sums, vextq_u8::<14>(zero, sums));
                let sums = vaddq_u8(sums, vextq_u8::<12>(zero, sums));
                vaddq_u8(sums, vextq_u8::<8>(zero, sums))
            };
            let [low, high] = both!(sums, lanes);
            let sums = [low, vaddq_u8(high, vdupq_laneq_u8::<15>(low))];
            // The complement of -n is n - 1, and that of 0 makes the look-up give zero.
            let orders = self.xor(self.and(sums, lanes), self.splat(0xff));
            both!(|order| vqtbl2q_u8(uint8x16x2_t(source[0], source[1]), order), orders)
        }

        fn count_above(self, counts: &[i16; LANES], limit: i16) -> usize {
            let counts = transmute::<[i16; LANES], [int16x8_t; 4]>(*counts);
            let subtract = |sum, counts| vsubq_u16(sum, vcgtq_s16(counts, vdupq_n_s16(limit)));
            vaddvq_u16(counts.into_iter().fold(vdupq_n_u16(0), subtract)).into()
        }

        fn select_bit(self, bits: u64, rank: u32) -> u32 {
            let below = self.counts_below(bits);
            let above = self.bytes(vcgt_u8(self.half(below), vdup_n_u8(rank as u8)));
            let byte = (u64::from_le_bytes(above).trailing_zeros() as usize / 8).wrapping_sub(1) % 8;
            let places = SQUEEZE[usize::from(bits.to_le_bytes()[byte])];
            8 * byte as u32 + u32::from(places[(rank as usize - usize::from(below[byte])) % 8])
        }
    }

    #[inline(always)]
    fn shift_left(self, pairs: Pair, bits: u32) -> Pair {
        self.shift(pairs, bits as i16)
    }

    #[inline(always)]
    fn shift_right(self, pairs: Pair, bits: u32) -> Pair {
        self.shift(pairs, -(bits as i16))
    }
}
