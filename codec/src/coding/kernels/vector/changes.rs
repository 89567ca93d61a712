//! Finding changed words, and translating between their places and their ranks in a class.

use super::planes::transpose;
use super::{LANES, Lanes, Simd, load_words};
use crate::coding::kernels::{Classes, MAX_CLASSES};
use crate::coding::word::Word;

/// The words that one `u64` has a bit for.
pub(super) const ROW: usize = 2 * LANES;
/// The words that are classified at once: as many rows as one comparison can search.
const GROUP: usize = LANES * ROW;

/// Returns how many places it wrote, which is over `most` if it gave up. `places` has room for a row more.
#[inline(always)]
pub(super) fn mismatches<S: Simd, const W: usize>(
    simd: S,
    a: &[u8],
    b: &[u8],
    most: usize,
    places: &mut [u32],
) -> usize {
    let (rows_a, rows_b) = (a.chunks_exact(W * ROW), b.chunks_exact(W * ROW));
    let tails = rows_a.remainder().as_chunks::<W>().0.iter().zip(rows_b.remainder().as_chunks().0);
    let (mut found, mut first) = (0, 0);
    for (a, b) in rows_a.zip(rows_b) {
        let low = equal_words::<S, W>(simd, a, b);
        let high = equal_words::<S, W>(simd, &a[W * LANES..], &b[W * LANES..]);
        let mut bits = !(u64::from(low) | u64::from(high) << LANES);
        let count = bits.count_ones() as usize;
        // Writing four places whether or not there are so many spares a branch that cannot be foreseen.
        for four in places[found..found + ROW].as_chunks_mut::<4>().0 {
            for place in four {
                *place = first + bits.trailing_zeros();
                bits &= bits.wrapping_sub(1);
            }
            if bits == 0 {
                break;
            }
        }
        (found, first) = (found + count, first + ROW as u32);
        if found > most {
            return found;
        }
    }
    for ((a, b), place) in tails.zip(first..) {
        places[found] = place;
        found += usize::from(a != b);
    }
    found
}

/// A bit for each of the first [`LANES`] words.
#[inline(always)]
fn equal_words<S: Simd, const W: usize>(simd: S, a: &[u8], b: &[u8]) -> u32 {
    let (mut differences, b) = (load_words::<S, W>(simd, a), load_words::<S, W>(simd, b));
    for at in 0..W {
        differences[at] = simd.xor(differences[at], b[at]);
    }
    for round in 1..=W.ilog2() {
        for at in 0..W >> round {
            differences[at] = simd.narrow(differences[2 * at], differences[2 * at + 1]);
        }
    }
    simd.mask(simd.equal(differences[0], simd.splat(0)))
}

/// Turns the entries of `lists` from places to ranks, or with `SELECT` from ranks to places. Returns
/// whether it found them all.
#[inline(always)]
pub(super) fn translate<S: Simd, const W: usize, const SELECT: bool>(
    simd: S,
    classes: Classes<'_>,
    base: &[u8],
    lists: &mut [&mut [u32]],
) -> bool {
    let (mut ranks, mut done) = ([0; MAX_CLASSES], [0; MAX_CLASSES]);
    let mut keys = [[0; LANES]; GROUP / LANES];
    let mut class = Class { members: [0; LANES], before: [0; LANES], len: 0 };
    for (words, first) in base.chunks(W * GROUP).zip((0..).step_by(GROUP)) {
        let mut unsorted = load_keys::<S, W>(simd, classes.word, words, &mut keys);
        for (index, list) in lists.iter_mut().enumerate() {
            let bound = classes.bounds.get(index);
            let top = bound.map_or(0xff, |bound| (bound << (8 - classes.word.exponent_bits)) - 1);
            class.gather(simd, &keys, top, &mut unsorted);
            let (rank, mut at) = (ranks[index], done[index]);
            let end = if SELECT { rank + class.len } else { first + GROUP as u32 };
            while let Some(entry) = list.get_mut(at).filter(|entry| **entry < end) {
                *entry = match SELECT {
                    true => first + class.select(simd, *entry - rank),
                    false => rank + class.rank(*entry - first),
                };
                at += 1;
            }
            (ranks[index], done[index]) = (rank + class.len, at);
        }
    }
    lists.iter().zip(done).all(|(list, done)| list.len() == done)
}

/// Gives each of a group's words a signed byte that is ordered as their exponents are. Returns a bit
/// for each word that there is.
#[inline(always)]
fn load_keys<S: Simd, const W: usize>(
    simd: S,
    word: Word,
    words: &[u8],
    keys: &mut [Lanes; GROUP / LANES],
) -> [u64; LANES] {
    let vectors = words.chunks_exact(W * LANES);
    let tail = vectors.remainder();
    for (keys, words) in keys.iter_mut().zip(vectors) {
        *keys = keys_of::<S, W>(simd, word, words);
    }
    let count = words.len() / W;
    if count == GROUP {
        return [u64::MAX; LANES];
    }
    let mut padded = [[0; LANES]; W];
    padded.as_flattened_mut()[..tail.len()].copy_from_slice(tail);
    keys[count / LANES] = keys_of::<S, W>(simd, word, padded.as_flattened());
    std::array::from_fn(|row| !u64::MAX.unbounded_shl(count.saturating_sub(row * ROW) as u32))
}

#[inline(always)]
fn keys_of<S: Simd, const W: usize>(simd: S, word: Word, words: &[u8]) -> Lanes {
    let mut vectors = load_words::<S, W>(simd, words);
    for vector in &mut vectors {
        *vector = simd.shift_left(*vector, word.skip);
    }
    simd.store(simd.xor(transpose(simd, vectors)[W - 1], simd.splat(0x80)))
}

/// The words of one class within a group.
struct Class {
    members: [u64; LANES],
    /// How many members the earlier rows have.
    before: [i16; LANES],
    len: u32,
}

impl Class {
    /// Takes from `unsorted` the words whose keys, unsigned, are at most `top`.
    #[inline(always)]
    fn gather<S: Simd>(
        &mut self,
        simd: S,
        keys: &[Lanes; GROUP / LANES],
        top: u8,
        unsorted: &mut [u64; LANES],
    ) {
        let (top, mut len) = (simd.splat(top ^ 0x80), 0);
        for row in 0..LANES {
            let low = simd.mask(simd.greater(simd.load(&keys[2 * row]), top));
            let high = simd.mask(simd.greater(simd.load(&keys[2 * row + 1]), top));
            let members = unsorted[row] & !(u64::from(low) | u64::from(high) << LANES);
            unsorted[row] ^= members;
            (self.members[row], self.before[row]) = (members, len as i16);
            len += members.count_ones();
        }
        self.len = len;
    }

    #[inline(always)]
    fn rank(&self, place: u32) -> u32 {
        let (row, column) = (place as usize / ROW % LANES, place as usize % ROW);
        self.before[row] as u32 + (self.members[row] & ((1 << column) - 1)).count_ones()
    }

    #[inline(always)]
    fn select<S: Simd>(&self, simd: S, rank: u32) -> u32 {
        let row = (LANES - 1 - simd.count_above(&self.before, rank as i16)) % LANES;
        (row * ROW) as u32 + simd.select_bit(self.members[row], rank - self.before[row] as u32)
    }
}
