//! CRC-32. `crc32fast` is the reference; short and long inputs have quicker ways on some processors.
//!
//! A small tensor needs three short CRCs, on which a routine made for long inputs spends most of its
//! time starting and stopping.

mod copy;
#[cfg(target_arch = "x86_64")]
mod long;
#[cfg(target_arch = "x86_64")]
mod short;

pub use copy::Stores;
pub(crate) use copy::{copy_away, copy_in, copy_out};

/// The CRC-32 of `bytes`.
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    Crc::with(
        #[inline(always)]
        |crc| crc.of(bytes),
    )
}

/// The CRC-32 of some bytes whose own is `crc`, and then `bytes`.
#[inline(never)]
pub(crate) fn extend(crc: u32, bytes: &[u8]) -> u32 {
    // With AVX-512, `crc32fast` multiplies twice as much at a time. Unoptimised, ours is far slower.
    #[cfg(target_arch = "x86_64")]
    if bytes.len() >= long::MIN_LEN
        && !cfg!(debug_assertions)
        && !is_x86_feature_detected!("avx512f")
        && let Some(crc) = extend_long(crc, bytes)
    {
        return crc;
    }
    let mut hasher = crc32fast::Hasher::new_with_initial(crc);
    hasher.update(bytes);
    hasher.finalize()
}

#[cfg(target_arch = "x86_64")]
fn extend_long(crc: u32, bytes: &[u8]) -> Option<u32> {
    short::Short::with(
        #[inline(always)]
        |simd| Some(long::extend(simd?, crc, bytes)),
    )
}

/// The processor's quickest way to a CRC-32.
#[derive(Clone, Copy)]
pub(crate) struct Crc {
    #[cfg(target_arch = "x86_64")]
    short: Option<short::Short>,
}

impl Crc {
    /// Runs `work`, compiled for this processor's instructions. That reaches only what is inlined.
    #[inline(always)]
    pub(crate) fn with<T>(work: impl FnOnce(Self) -> T) -> T {
        #[cfg(target_arch = "x86_64")]
        return short::Short::with(
            #[inline(always)]
            |short| work(Self { short }),
        );
        #[cfg(not(target_arch = "x86_64"))]
        work(Self {})
    }

    #[inline(always)]
    pub(crate) fn of(self, bytes: &[u8]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if let Some(short) = self.short
            && let Some(crc) = short.of(bytes)
        {
            return crc;
        }
        extend(0, bytes)
    }

    /// Also appends `bytes` to `out`.
    #[inline(always)]
    pub(crate) fn of_copied(self, bytes: &[u8], out: &mut Vec<u8>) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if let Some(short) = self.short
            && let Some(crc) = short.of_copied(bytes, out)
        {
            return crc;
        }
        let crc = self.of(bytes);
        out.extend_from_slice(bytes);
        crc
    }

    /// Of a header's little-endian words. Reading them back just after they were stored would stall.
    #[inline(always)]
    pub(crate) fn of_words(self, words: [u64; 7]) -> u32 {
        #[cfg(target_arch = "x86_64")]
        if let Some(short) = self.short {
            return short.of_words(words);
        }
        crc32fast::hash(words.map(u64::to_le_bytes).as_flattened())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_alignment_agrees_with_crc32fast() {
        let noise: Vec<u8> = (1..1500u32)
            .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8)
            .collect();
        for (start, len) in (0..64).flat_map(|start| (0..1400).map(move |len| (start, len))) {
            let bytes = &noise[start..][..len];
            assert_eq!(crc32(bytes), crc32fast::hash(bytes), "{len} bytes from {start}");
            let mut copy = vec![7];
            assert_eq!(Crc::with(|crc| crc.of_copied(bytes, &mut copy)), crc32fast::hash(bytes));
            assert_eq!(copy.split_first(), Some((&7, bytes)));
        }
        for bytes in noise.windows(56) {
            let words = std::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]));
            assert_eq!(Crc::with(|crc| crc.of_words(words)), crc32fast::hash(bytes));
        }
    }

    #[test]
    fn long_inputs_agree_with_crc32fast() {
        let noise: Vec<u8> = (1..300_000u32)
            .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8)
            .collect();
        // These end at every place in the ring, and with tails of many lengths.
        let lens = (0..160).map(|step| (96 << 10) + 257 * step).chain([256 << 10]);
        for (start, len) in lens.enumerate() {
            let (before, bytes) = noise[..start + len].split_at(start);
            let (crc, whole) = (crc32fast::hash(before), crc32fast::hash(&noise[..start + len]));
            assert_eq!(extend(crc, bytes), whole, "{len} bytes from {start}");
            #[cfg(target_arch = "x86_64")]
            assert!(extend_long(crc, bytes).is_none_or(|crc| crc == whole));
        }
    }
}
