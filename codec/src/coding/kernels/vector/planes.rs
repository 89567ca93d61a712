//! Words to byte planes and back, in whole vectors. The caller does the words that are left over.

use super::{LANES, Lanes, Simd, load_words};

/// From the vectors of [`LANES`] words to one vector for each of their bytes.
#[inline(always)]
pub(super) fn transpose<S: Simd, const W: usize>(
    simd: S,
    mut vectors: [S::Vector; W],
) -> [S::Vector; W] {
    for _ in 0..W.ilog2() {
        let before = vectors;
        for at in 0..W / 2 {
            [vectors[at], vectors[W / 2 + at]] = simd.unzip(before[2 * at], before[2 * at + 1]);
        }
    }
    vectors
}

/// The bits of `a` under `mask`, and the others of `b`.
#[inline(always)]
fn blend<S: Simd>(simd: S, mask: u8, a: S::Vector, b: S::Vector) -> S::Vector {
    simd.or(simd.and(a, simd.splat(mask)), simd.and(b, simd.splat(!mask)))
}

#[inline(always)]
pub(super) fn split<S: Simd, const W: usize>(
    simd: S,
    skip: u32,
    tile: &[u8],
    planes: &mut [&mut [u8]],
) {
    let (len, mut planes) = (tile.len() / (W * LANES), planes.iter_mut());
    let planes: [&mut [Lanes]; W] = std::array::from_fn(|_| {
        planes.next().map_or(&mut [][..], |p| &mut p.as_chunks_mut().0[..len])
    });
    for (at, words) in tile.chunks_exact(W * LANES).enumerate() {
        let mut bytes = transpose(simd, load_words::<S, W>(simd, words));
        if W > 1 {
            let (low, high) = (bytes[W - 2], bytes[W - 1]);
            let (above, below) = (simd.shift_left(high, skip), simd.shift_right(low, 8 - skip));
            bytes[W - 1] = blend(simd, 0xff << skip, above, below);
            bytes[W - 2] = blend(simd, 0xff >> skip, low, high);
        }
        for plane in 0..W {
            planes[plane][at] = simd.store(bytes[plane]);
        }
    }
}

#[inline(always)]
pub(super) fn merge<S: Simd, const W: usize>(
    simd: S,
    skip: u32,
    planes: &[&[u8]],
    tile: &mut [u8],
) {
    let len = tile.len() / (W * LANES);
    let planes: [&[Lanes]; W] = std::array::from_fn(|plane| &planes[plane].as_chunks().0[..len]);
    for (at, words) in tile.chunks_exact_mut(W * LANES).enumerate() {
        let mut vectors = [simd.splat(0); W];
        for plane in 0..W {
            vectors[plane] = simd.load(&planes[plane][at]);
        }
        if W > 1 {
            let (others, exponent) = (vectors[W - 2], vectors[W - 1]);
            vectors[W - 1] = blend(simd, 0xff >> skip, simd.shift_right(exponent, skip), others);
            vectors[W - 2] = blend(simd, 0xff >> skip, others, simd.shift_left(exponent, 8 - skip));
        }
        for _ in 0..W.ilog2() {
            let before = vectors;
            for at in 0..W / 2 {
                [vectors[2 * at], vectors[2 * at + 1]] = simd.zip(before[at], before[W / 2 + at]);
            }
        }
        for (lanes, vector) in words.as_chunks_mut().0.iter_mut().zip(vectors) {
            *lanes = simd.store(vector);
        }
    }
}

#[inline(always)]
pub(super) fn split_nibbles<S: Simd>(simd: S, tile: &[u8], planes: &mut [&mut [u8]]) {
    for (plane, shift) in planes.iter_mut().zip([0, 4]) {
        for (nibbles, bytes) in plane.as_chunks_mut().0.iter_mut().zip(tile.as_chunks().0) {
            let shifted = simd.shift_right(simd.load(bytes), shift);
            *nibbles = simd.store(simd.and(shifted, simd.splat(15)));
        }
    }
}

#[inline(always)]
pub(super) fn merge_nibbles<S: Simd>(simd: S, planes: &[&[u8]], tile: &mut [u8]) {
    let pairs = planes[0].as_chunks().0.iter().zip(planes[1].as_chunks().0);
    for (bytes, (low, high)) in tile.as_chunks_mut().0.iter_mut().zip(pairs) {
        *bytes = simd.store(simd.or(simd.load(low), simd.shift_left(simd.load(high), 4)));
    }
}
