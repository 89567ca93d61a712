//! What holds for any block, with the vector kernels and the reference alike.

use std::collections::HashSet;

use fastrand::Rng;
use tensorwire_codec::DType;
use tensorwire_codec::coding::{
    Coder, CodingError, DeltaChecksums, MAX_COMPRESSED_OVERHEAD, MAX_DELTA_OVERHEAD, Method,
};

use crate::data::{
    any_block, any_dtype, any_len, any_update, compressed, delta, floats, noise, normal, weights,
};

pub(crate) type Outcome = Result<Vec<u8>, CodingError>;

/// Kept from case to case, so that their scratch memory is stale.
pub(crate) struct Coders([Coder; 2]);

impl Coders {
    pub(crate) fn new() -> Self {
        Self([Coder::new(), Coder::reference()])
    }

    fn agree<T: PartialEq>(&mut self, work: impl FnMut(&mut Coder) -> T) -> T {
        let [vector, reference] = self.0.each_mut().map(work);
        assert!(vector == reference, "the kernels disagree");
        vector
    }

    pub(crate) fn decompress(&mut self, stored: &[u8], len: usize) -> Outcome {
        self.agree(|coder| {
            let mut block = vec![0xa5; len];
            coder.decompress(stored, &mut block).map(|()| block)
        })
    }

    /// Applies a delta in every way, which must all agree.
    pub(crate) fn apply(&mut self, stored: &[u8], base: &[u8]) -> Outcome {
        self.agree(|coder| {
            let (mut new, mut block) = (vec![0xa5; base.len()], base.to_vec());
            let verdict = coder.check(stored, base);
            assert_eq!(coder.apply(stored, base, &mut new), verdict);
            assert_eq!(coder.apply_in_place(stored, &mut block), verdict);
            assert!(block == if verdict.is_ok() { &new[..] } else { base });
            let mut reversible = base.to_vec();
            let back = coder.apply_reversibly(stored, &mut reversible).unwrap_or_else(|error| {
                assert!(Err(error) == verdict && reversible == base);
                None
            });
            assert!(verdict.is_ok() || back.is_none());
            let prepared = coder.prepare(stored, base);
            assert_eq!(prepared.as_ref().err(), verdict.as_ref().err());
            let patch = prepared?;
            let is_listed = matches!(Method::of(stored)?, Method::Unchanged | Method::Sparse);
            assert_eq!(patch.is_some(), is_listed);
            if let Some(patch) = patch {
                block.copy_from_slice(base);
                patch.apply(&mut block);
                assert!(block == new);
            }
            if let Some(back) = back {
                assert!(reversible == new);
                back.apply_checked(&mut reversible).unwrap();
                if new != base {
                    assert_eq!(
                        back.apply_checked(&mut reversible),
                        Err(CodingError::AlreadyApplied)
                    );
                }
            }
            assert!(reversible == base);
            Ok(new)
        })
    }
}

#[test]
fn the_vector_kernels_are_in_use() {
    #[cfg(target_arch = "x86_64")]
    let has_avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2");
    #[cfg(not(target_arch = "x86_64"))]
    let has_avx2 = false;
    let has_neon = cfg!(all(target_arch = "aarch64", target_endian = "little"));
    let expected = [(has_avx2, "avx2"), (has_neon, "neon")].into_iter().find(|found| found.0);
    assert_eq!(Coder::new().instructions(), expected.map_or("scalar", |found| found.1));
    assert_eq!(Coder::reference().instructions(), "scalar");
}

#[test]
fn any_block_comes_back() {
    let (mut coders, mut methods) = (Coders::new(), HashSet::new());
    for seed in 0..600 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (dtype, len) = (any_dtype(rng), any_len(rng));
        let block = any_block(rng, len);
        let stored = coders.agree(|coder| compressed(coder, &dtype, &block));
        assert!(stored.len() <= len + MAX_COMPRESSED_OVERHEAD);
        assert!(coders.decompress(&stored, len) == Ok(block));
        methods.insert(Method::of(&stored).unwrap());
    }
    assert_eq!(methods, [Method::Raw, Method::Planes].into());
}

#[test]
fn any_delta_applies() {
    let (mut coders, mut methods) = (Coders::new(), HashSet::new());
    for seed in 0..400 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (dtype, len) = (any_dtype(rng), any_len(rng));
        let base = any_block(rng, len);
        let new = any_update(rng, &base);
        let stored = coders.agree(|coder| delta(coder, &dtype, &base, &new));
        assert!(stored.len() <= len + MAX_DELTA_OVERHEAD);
        let checksums = DeltaChecksums::of(&stored).unwrap();
        assert_eq!(
            [checksums.base(), checksums.result()],
            [&base, &new].map(|b| crc32fast::hash(b))
        );
        assert!(coders.apply(&stored, &base) == Ok(new));
        methods.insert(Method::of(&stored).unwrap());
    }
    assert_eq!(
        methods,
        [Method::Unchanged, Method::Sparse, Method::Dense, Method::Replaced].into()
    );
}

/// Equal to the reference is not enough: that too must not depend on the processor. A deliberate change
/// to the writer's choices changes this number.
#[test]
fn every_processor_writes_the_same_bytes() {
    let (mut coder, mut stored, rng) = (Coder::new(), Vec::new(), &mut Rng::with_seed(1));
    let old = weights(rng, 40_000);
    let new: Vec<_> = old.iter().map(|value| value + 1e-5 * normal(rng)).collect();
    for dtype in
        [DType::Float8E4M3Fn, DType::Float16, DType::BFloat16, DType::Float32, DType::Float64]
    {
        let [base, new] = [&old, &new].map(|values| floats(&dtype, values));
        coder.compress(&dtype, &base, &mut stored);
        coder.delta(&dtype, &base, &new, &mut stored);
    }
    assert_eq!(crc32fast::hash(&stored), 1_815_490_481);
}

#[test]
fn special_values_come_back_bit_for_bit() {
    let mut coders = Coders::new();
    for (dtype, mantissa_bits) in [
        (DType::Float8E4M3Fn, 3),
        (DType::Float8E5M2, 2),
        (DType::Float16, 10),
        (DType::BFloat16, 7),
        (DType::Float32, 23),
        (DType::Float64, 52),
    ] {
        let (sign, width) = (1u64 << (dtype.bits() - 1), dtype.bits() as usize / 8);
        let infinity = sign - (1 << mantissa_bits);
        // Zero, the least subnormal, the greatest number, infinity and two NaNs, with either sign.
        let specials = [0, 1, infinity - 1, infinity, infinity + 1, sign - 1];
        let specials = [specials, specials.map(|bits| bits | sign)].concat();
        let pairs = specials.iter().flat_map(|&old| specials.iter().map(move |&new| [old, new]));
        let [mut base, mut new] = [(); 2].map(|()| Vec::new());
        for pair in pairs {
            let padding = noise(&mut Rng::with_seed(pair[0] ^ pair[1]), 40 * width);
            for (block, bits) in [&mut base, &mut new].into_iter().zip(pair) {
                block.extend(bits.to_le_bytes()[..width].iter().chain(&padding));
            }
        }
        let stored = coders.agree(|coder| delta(coder, &dtype, &base, &new));
        assert_eq!(Method::of(&stored), Ok(Method::Sparse), "{dtype}");
        assert!(coders.apply(&stored, &base) == Ok(new), "{dtype}");
    }
}

#[test]
fn a_wrong_base_is_refused_whatever_the_method() {
    let (mut coders, rng) = (Coders::new(), &mut Rng::with_seed(1));
    let base = floats(&DType::Float32, &weights(rng, 1000));
    let nudge =
        |every: usize| base.iter().zip(0..).map(move |(b, at)| b ^ u8::from(at % every == 0));
    for (method, new) in [
        (Method::Unchanged, base.clone()),
        (Method::Sparse, nudge(400).collect()),
        (Method::Dense, nudge(4).collect()),
        (Method::Replaced, vec![0; base.len()]),
    ] {
        let stored = delta(&mut Coder::new(), &DType::Float32, &base, &new);
        assert_eq!(Method::of(&stored), Ok(method));
        let mut other = base.clone();
        other[2001] ^= 4;
        for other in [&other[..], &base[4..], &[]] {
            let (expected, found) = (crc32fast::hash(&base), crc32fast::hash(other));
            assert_eq!(
                coders.apply(&stored, other),
                Err(CodingError::WrongBase { expected, found })
            );
        }
        if method != Method::Unchanged {
            assert_eq!(coders.apply(&stored, &new), Err(CodingError::AlreadyApplied));
        }
    }
}

/// `stored` with one bit flipped, in some hundred places of which most are near its start.
fn flips(rng: &mut Rng, stored: &[u8]) -> Vec<Vec<u8>> {
    let flip = |index: u32| {
        let mut flipped = stored.to_vec();
        let at = if index < 60 { index } else { rng.u32(..) };
        flipped[at as usize % stored.len()] ^= 1 << rng.u8(..8);
        flipped
    };
    (0..90).map(flip).collect()
}

#[test]
fn damage_is_handled_alike_and_a_delta_never_gives_a_wrong_block() {
    let mut coders = Coders::new();
    for seed in 0..40 {
        println!("seed {seed}");
        let rng = &mut Rng::with_seed(seed);
        let (dtype, len) = (any_dtype(rng), 8 * rng.u32(20..120) as usize);
        let base = any_block(rng, len);
        let new = any_update(rng, &base);
        let packed = compressed(&mut Coder::new(), &dtype, &base);
        let stored = delta(&mut Coder::new(), &dtype, &base, &new);
        for flipped in flips(rng, &packed) {
            // Only a checksum can tell that the block is wrong, but the kernels must agree on it.
            coders.decompress(&flipped, len).ok();
        }
        for flipped in flips(rng, &stored) {
            assert!(coders.apply(&flipped, &base).ok().is_none_or(|block| block == new));
        }
        for cut in 0..packed.len() {
            assert!(coders.decompress(&packed[..cut], len).is_err());
        }
        for cut in (0..stored.len()).rev().take(30) {
            assert!(coders.apply(&stored[..cut], &base).is_err());
        }
        assert!(coders.decompress(&[&packed[..], &[0]].concat(), len).is_err());
        assert!(coders.apply(&[&stored[..], &[0]].concat(), &base).is_err());
    }
}
