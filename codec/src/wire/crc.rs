//! CRC-32. Blocks go to `crc32fast`; short inputs have a quicker way on processors with AVX-512.
//!
//! A small tensor needs three short CRCs, on which a routine made for long inputs spends most of its
//! time starting and stopping.

/// The CRC-32 of `bytes`.
#[inline(always)]
pub(crate) fn crc32(bytes: &[u8]) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if let Some(crc) = short::crc32(bytes) {
        return crc;
    }
    crc32fast::hash(bytes)
}

/// A CRC is linear, so each 8-byte word can be multiplied by its own power of x, all at once, and the
/// sum reduced a single time. Polynomials are bit-reversed throughout, as the CRC's are.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod short {
    use std::arch::x86_64::*;
    use std::sync::LazyLock;

    const LINE: usize = 64;
    const MAX_LEN: usize = 16 * LINE;
    /// The generator, with its x³² term in bit 0.
    const POLYNOMIAL: u64 = 0x1_db71_0641;

    static SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("vpclmulqdq")
    });

    #[inline(always)]
    pub(super) fn crc32(bytes: &[u8]) -> Option<u32> {
        let of_zeros = OF_ZEROS.get(bytes.len())?;
        // SAFETY: the processor has the features that the function enables.
        SUPPORTED.then(|| unsafe { remainder(bytes) } ^ of_zeros)
    }

    /// The CRC of at most `MAX_LEN` bytes without its two inversions, which leading zeros leave as it is.
    #[target_feature(enable = "avx512bw,vpclmulqdq")]
    fn remainder(bytes: &[u8]) -> u32 {
        let add = |sum, words, powers: &[u64; 8]| {
            // SAFETY: `powers` is 64 readable bytes.
            let powers = unsafe { _mm512_loadu_si512(powers.as_ptr().cast()) };
            let even = _mm512_clmulepi64_epi128::<0x00>(words, powers);
            let odd = _mm512_clmulepi64_epi128::<0x11>(words, powers);
            _mm512_xor_si512(sum, _mm512_xor_si512(even, odd))
        };
        let (head, lines) = bytes.as_rchunks::<LINE>();
        let mut sum = _mm512_setzero_si512();
        if !head.is_empty() {
            let line = head.as_ptr().wrapping_sub(LINE - head.len());
            // SAFETY: the mask selects the last `head.len()` bytes of `line`, which are `head`. A
            // masked load does not touch the others.
            let words = unsafe { _mm512_maskz_loadu_epi8(!(u64::MAX >> head.len()), line.cast()) };
            sum = add(sum, words, &POWERS[lines.len()]);
        }
        for (line, powers) in lines.iter().rev().zip(&POWERS) {
            // SAFETY: `line` is 64 readable bytes.
            sum = add(sum, unsafe { _mm512_loadu_si512(line.as_ptr().cast()) }, powers);
        }
        let half =
            _mm256_xor_si256(_mm512_castsi512_si256(sum), _mm512_extracti64x4_epi64::<1>(sum));
        let sum = _mm_xor_si128(_mm256_castsi256_si128(half), _mm256_extracti128_si256::<1>(half));
        // Add the multiple of the generator that clears the first 64 of the sum's 96 bits.
        let constants = _mm_set_epi64x(POLYNOMIAL.cast_signed(), INVERSE.cast_signed());
        let multiple =
            _mm_clmulepi64_si128::<0x10>(_mm_clmulepi64_si128::<0x00>(sum, constants), constants);
        _mm_extract_epi32::<2>(_mm_xor_si128(sum, multiple)).cast_unsigned()
    }

    /// Multiplies a remainder by x to the power of `bits`.
    const fn shift(mut remainder: u64, mut bits: usize) -> u64 {
        while bits > 0 {
            remainder = (remainder ^ ((remainder & 1) * POLYNOMIAL)) >> 1;
            bits -= 1;
        }
        remainder
    }

    /// For each line from the end, x³² times the power of x that follows each of its words.
    static POWERS: [[u64; 8]; MAX_LEN / LINE] = {
        let (mut powers, mut power, mut word) = ([[0; 8]; MAX_LEN / LINE], shift(1 << 31, 32), 0);
        while word < MAX_LEN / 8 {
            // A product of reversed polynomials comes out one place low.
            powers[word / 8][7 - word % 8] = power << 1;
            (power, word) = (shift(power, 64), word + 1);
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
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_and_alignment_agrees_with_crc32fast() {
        let noise: Vec<u8> = (1..1300u32)
            .map(|i| (i.wrapping_mul(i).wrapping_mul(0x9e37_79b9) >> 24) as u8)
            .collect();
        for (start, len) in (0..64).flat_map(|start| (0..1100).map(move |len| (start, len))) {
            let bytes = &noise[start..][..len];
            assert_eq!(super::crc32(bytes), crc32fast::hash(bytes), "{len} bytes from {start}");
        }
    }
}
