//! Blocks that are like real ones, and blocks that are like none. They are made with integers and exactly
//! rounded arithmetic alone, so every machine makes the same.

use fastrand::Rng;
use tensorwire_codec::DType;
use tensorwire_codec::coding::Coder;

pub(crate) const BLOCK_LEN: usize = 256 << 10;

/// About normal, with a deviation of 1.
pub(crate) fn normal(rng: &mut Rng) -> f32 {
    (0..12).map(|_| rng.f32()).sum::<f32>() - 6.0
}

pub(crate) fn weights(rng: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 0.15 * normal(rng)).collect()
}

/// The bytes of `values` in a floating-point type, rounded toward zero. The narrow ones must be in range.
pub(crate) fn floats(dtype: &DType, values: &[f32]) -> Vec<u8> {
    let narrow = |value: f32, exponent_bits: u32, mantissa_bits: u32| {
        // Scaling moves the exponent to the narrow type's bias, and its subnormals onto float32's.
        let scaled = value.abs() * f32::from_bits(((1 << (exponent_bits - 1)) - 1) << 23);
        let sign = u32::from(value < 0.0) << (exponent_bits + mantissa_bits);
        u64::from(sign | scaled.to_bits() >> (23 - mantissa_bits))
    };
    let bits = |&value: &f32| match dtype {
        DType::Float8E4M3Fn => narrow(value, 4, 3),
        DType::Float16 => narrow(value, 5, 10),
        DType::BFloat16 => (value.to_bits() >> 16).into(),
        DType::Float32 => value.to_bits().into(),
        DType::Float64 => (f64::from(value) / 0.999_999_123_456_789).to_bits(),
        _ => panic!("{dtype} is not made here"),
    };
    let width = dtype.bits() as usize / 8;
    values.iter().map(bits).flat_map(|bits| bits.to_le_bytes().into_iter().take(width)).collect()
}

pub(crate) fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

pub(crate) fn any_dtype(rng: &mut Rng) -> DType {
    match rng.u8(..16) {
        0 => DType::extension("odd", rng.choice([3, 24, 48, 96, 256]).unwrap()).unwrap(),
        1..4 => DType::BFloat16,
        _ => DType::ALL[rng.u32(..DType::ALL.len() as u32) as usize].clone(),
    }
}

/// Mostly short, and now and then beside the end of a tile, a span or a segment.
pub(crate) fn any_len(rng: &mut Rng) -> usize {
    let scale = rng.u32(2..14);
    match rng.u8(..40) {
        0 => (rng.u32(1..=5) * 65536 + rng.u32(..3) * 8 - 8) as usize,
        1..10 => rng.u32(..1 << scale) as usize,
        _ => rng.u32(..1 << scale) as usize / 8 * 8,
    }
}

/// Stretches in which each byte of a word has a character of its own.
pub(crate) fn any_block(rng: &mut Rng, len: usize) -> Vec<u8> {
    let (mut block, width) = (Vec::new(), 1 << rng.u32(..4));
    while block.len() < len {
        let planes: Vec<_> = (0..width).map(|_| (rng.u8(..6), rng.u8(..), rng.u8(..))).collect();
        let words = if rng.bool() { len } else { rng.u32(1..=len as u32) as usize };
        for at in 0..words.div_ceil(width) {
            block.extend(planes.iter().map(|&(character, value, mask)| match character {
                0 => value,
                1 => rng.u8(..),
                2 => value ^ rng.u8(..) & mask,
                3 => value.wrapping_add(rng.u32(..).leading_zeros() as u8),
                4 if rng.u8(..) < mask / 16 => rng.u8(..),
                4 => value,
                _ => (at / (usize::from(mask) + 1)) as u8,
            }));
        }
    }
    block.truncate(len);
    block
}

/// Changes anything from none of `base` to all of it.
pub(crate) fn any_update(rng: &mut Rng, base: &[u8]) -> Vec<u8> {
    if rng.u8(..10) == 0 {
        return any_block(rng, base.len());
    }
    let (mut new, width) = (base.to_vec(), 1 << rng.u32(..4));
    let (odds, cluster, kinds) = (1 << rng.u32(..10), 1 << (4 * rng.u32(..2)), rng.u8(1..=5));
    let byte = if rng.bool() { 0 } else { rng.u32(..width as u32) as usize };
    for words in new.chunks_mut(width * cluster) {
        if rng.u32(..odds) > 0 {
            continue;
        }
        for word in words.chunks_exact_mut(width) {
            match rng.u8(..kinds) {
                0 => word[byte] = word[byte].wrapping_add(1),
                1 => word[byte] = word[byte].wrapping_sub(1),
                2 => word[byte] = rng.u8(..),
                3 => word[width - 1] ^= 0x80,
                _ => word.fill_with(|| rng.u8(..)),
            }
        }
    }
    new
}

pub(crate) fn compressed(coder: &mut Coder, dtype: &DType, block: &[u8]) -> Vec<u8> {
    appended(|stored| coder.compress(dtype, block, stored))
}

pub(crate) fn delta(coder: &mut Coder, dtype: &DType, base: &[u8], new: &[u8]) -> Vec<u8> {
    appended(|stored| coder.delta(dtype, base, new, stored))
}

fn appended(write: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut stored = b"earlier".to_vec();
    write(&mut stored);
    stored.strip_prefix(b"earlier").expect("earlier bytes stay").to_vec()
}
