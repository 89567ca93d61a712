//! Copies and checksums in one pass.
//!
//! Each byte is read once, so the checksum is that of the bytes that were stored, even if another
//! thread or process changes their source.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU8;
use std::{hint, ptr};

/// Where a copy leaves its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// In this core's cache, for bytes that it will soon use.
    Cached,
    /// In main memory, if the processor can. That spares it from first fetching the lines that are
    /// overwritten, which takes longest where they are in another core's cache.
    Streaming,
}

/// Fills `to` from shared memory, and continues `crc` over it.
pub(crate) fn copy_out(crc: u32, from: &[AtomicU8], to: &mut [u8], stores: Stores) -> u32 {
    assert_eq!(from.len(), to.len());
    // SAFETY: both have this length, and `to` is exclusive.
    unsafe { copy(crc, from.as_ptr().cast(), to.as_mut_ptr(), to.len(), stores) }
}

/// Fills shared memory, and gives the checksum of what it has stored.
pub(crate) fn copy_in(from: &[u8], to: &[AtomicU8], stores: Stores) -> u32 {
    assert_eq!(from.len(), to.len());
    // SAFETY: both have this length. Atomics may be written through a shared borrow, and so are no
    // part of a `&[u8]`.
    unsafe { copy(0, from.as_ptr(), to.as_ptr().cast_mut().cast(), to.len(), stores) }
}

/// Fills `to` past the caches, and gives the checksum of what it has stored.
pub(crate) fn copy_away(from: &[u8], to: &mut [u8]) -> u32 {
    assert_eq!(from.len(), to.len());
    // SAFETY: both have this length, and `to` is exclusive.
    unsafe { copy(0, from.as_ptr(), to.as_mut_ptr(), to.len(), Stores::Streaming) }
}

/// # Safety
/// `len` bytes must be readable at `from`, and as many others writable at `to`.
unsafe fn copy(crc: u32, from: *const u8, to: *mut u8, len: usize, stores: Stores) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if len >= 2 * x86::STRIDE && x86::is_supported() {
        let start = to.addr().wrapping_neg() % crate::ALIGNMENT;
        let count = (len - start) / x86::STRIDE;
        let end = start + count * x86::STRIDE;
        let strides = match stores {
            Stores::Cached => x86::copy::<false>,
            Stores::Streaming => x86::copy::<true>,
        };
        // SAFETY: the three parts make up the whole, and the middle one is aligned and not empty.
        return unsafe {
            let crc = relay::<{ crate::ALIGNMENT }>(crc, from, to, start);
            let crc = strides(crc, from.add(start), to.add(start), count);
            relay::<{ x86::STRIDE }>(crc, from.add(end), to.add(end), len - end)
        };
    }
    let _ = stores;
    // SAFETY: the caller vouches for both.
    unsafe { relay::<{ 8 << 10 }>(crc, from, to, len) }
}

/// Copies through a buffer of `N` bytes, which stays in the nearest cache.
///
/// # Safety
/// As for [`copy`].
unsafe fn relay<const N: usize>(crc: u32, from: *const u8, to: *mut u8, len: usize) -> u32 {
    let (mut buffer, mut hasher) = ([0; N], crc32fast::Hasher::new_with_initial(crc));
    for at in (0..len).step_by(N) {
        let part = &mut buffer[..N.min(len - at)];
        // SAFETY: the part lies within both.
        unsafe {
            ptr::copy_nonoverlapping(from.add(at), part.as_mut_ptr(), part.len());
            // Or the compiler could take `from` for a copy of it.
            let part = hint::black_box(part);
            hasher.update(part);
            ptr::copy_nonoverlapping(part.as_ptr(), to.add(at), part.len());
        }
    }
    hasher.finalize()
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;

    use super::super::short::{AHEAD, Lane, Short, power};

    const LANES: usize = 4;
    pub(super) const STRIDE: usize = size_of::<[Lane; LANES]>();

    #[repr(C, packed)]
    struct Unaligned(Lane);

    pub(super) fn is_supported() -> bool {
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("vpclmulqdq")
    }

    /// # Safety
    /// As for [`super::copy`], with `count` strides, which is not 0. `to` must be aligned for a
    /// lane, and [`is_supported`] true.
    #[target_feature(enable = "avx2,vpclmulqdq")]
    pub(super) unsafe fn copy<const STREAMING: bool>(
        crc: u32,
        from: *const u8,
        to: *mut u8,
        count: usize,
    ) -> u32 {
        // SAFETY: it is called only for lanes of those strides.
        let pass = |lane: usize| unsafe {
            let Unaligned(bytes) = from.cast::<Unaligned>().add(lane).read_volatile();
            let place = to.cast::<Lane>().add(lane);
            if STREAMING {
                _mm256_stream_si256(place, bytes)
            } else {
                place.write(bytes)
            }
            bytes
        };
        let mut sums = [pass(0), pass(1), pass(2), pass(3)];
        // A CRC's state is added to the first four bytes.
        let state = _mm256_zextsi128_si256(_mm_cvtsi32_si128((!crc).cast_signed()));
        sums[0] = _mm256_xor_si256(sums[0], state);
        // These move both words of 16 bytes onto the 16 that lie a stride later.
        let [low, high] = const { [power(STRIDE), power(STRIDE - 8)] }.map(u64::cast_signed);
        let powers = _mm256_setr_epi64x(low, high, low, high);
        for stride in 1..count {
            for line in [AHEAD, AHEAD + 64] {
                _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(stride * STRIDE + line).cast());
            }
            for (lane, sum) in (stride * LANES..).zip(&mut sums) {
                let even = _mm256_clmulepi64_epi128::<0x00>(*sum, powers);
                let odd = _mm256_clmulepi64_epi128::<0x11>(*sum, powers);
                *sum = _mm256_xor_si256(pass(lane), _mm256_xor_si256(even, odd));
            }
        }
        if STREAMING {
            // Nothing else orders those stores before the news that they are done.
            _mm_sfence();
        }
        let mut hasher = crc32fast::Hasher::new_with_initial(!0);
        hasher.update(sums.map(Short::bytes).as_flattened());
        hasher.finalize()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn every_length_and_alignment_is_copied_exactly_and_agrees_with_crc32fast() {
        let noise: Vec<u8> = (1..20_000u32)
            .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8)
            .collect();
        let lens = (0..700).chain([8 << 10, 19_001]);
        for (len, stores) in lens.flat_map(|len| [(len, Stores::Cached), (len, Stores::Streaming)])
        {
            let (start, (before, bytes)) =
                (len * 7 % 65, noise[..len % 61 + len].split_at(len % 61));
            let expected = [&vec![0; start], bytes, &[0; 64]].concat();
            let shared = Vec::from_iter(expected.iter().map(|_| AtomicU8::new(0)));
            let place = &shared[start..][..len];
            assert_eq!(copy_in(bytes, place, stores), crc32fast::hash(bytes), "{len}");
            assert!(shared.iter().map(|byte| byte.load(Relaxed)).eq(expected.iter().copied()));

            let (crc, whole) =
                (crc32fast::hash(before), crc32fast::hash(&[before, bytes].concat()));
            let mut copy = vec![0; expected.len()];
            assert_eq!(copy_out(crc, place, &mut copy[start..][..len], stores), whole, "{len}");
            assert_eq!(copy, expected);

            copy.fill(0);
            // SAFETY: both have `len` bytes from there.
            let crc =
                unsafe { relay::<4096>(crc, bytes.as_ptr(), copy[start..].as_mut_ptr(), len) };
            assert_eq!((crc, copy), (whole, expected));
        }
    }
}
