//! Finding changed words, and translating between their places and their ranks in a class.

use std::array::from_fn;

use super::planes::transpose;
use super::{LANES, Lanes, Simd, fetch, load_words};
use crate::coding::kernels::{Ahead, Classes, MAX_CLASSES};
use crate::coding::word::Word;

/// The words that one `u64` has a bit for.
pub(super) const ROW: usize = 2 * LANES;
/// The words that are classified at once: as many rows as one comparison can search.
const GROUP: usize = LANES * ROW;

/// Returns how many places it wrote, which is over `most` if it gave up. `places` has room for a
/// row more.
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
        // Writing four places whether or not there are so many spares a branch that cannot be
        // foreseen.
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

/// Turns the entries of `lists` from places to ranks, or with `SELECT` from ranks to places.
/// Returns whether it found them all.
#[inline(always)]
pub(super) fn translate<S: Simd, const W: usize, const SELECT: bool>(
    simd: S,
    classes: Classes<'_>,
    base: &[u8],
    lists: &mut [&mut [u32]],
    mut ahead: [Ahead; 2],
) -> bool {
    let (mut ranks, mut done) = ([0; MAX_CLASSES], [0; MAX_CLASSES]);
    let mut keys = [[0; LANES]; GROUP / LANES];
    // The words of each class and of all above it.
    let mut from = [Set::first(0); MAX_CLASSES + 1];
    for (words, first) in base.chunks(W * GROUP).zip((0..).step_by(GROUP)) {
        load_keys::<S, W>(simd, classes.word, words, &mut keys);
        if from[0].len as usize != words.len() / W {
            from[0] = Set::first(words.len() / W);
        }
        for (set, bound) in from[1..].iter_mut().zip(classes.bounds) {
            let least = bound << (8 - classes.word.exponent_bits);
            set.gather::<S, W>(simd, &keys, least, &mut ahead);
        }
        for (index, list) in lists.iter_mut().enumerate() {
            let class = Class::between(&from[index], &from[index + 1]);
            let (rank, mut at) = (ranks[index], done[index]);
            let end = if SELECT { rank + class.len } else { first + GROUP as u32 };
            for entry in &mut list[at..] {
                *entry = match *entry {
                    later if later >= end => break,
                    entry if SELECT => first + class.select(simd, entry - rank),
                    entry => rank + class.rank(entry - first),
                };
                at += 1;
            }
            (ranks[index], done[index]) = (rank + class.len, at);
        }
    }
    lists.iter().zip(done).all(|(list, done)| list.len() == done)
}

/// Gives each of a group's words a signed byte that is ordered as their exponents are. A short
/// group is filled up with zero words, which reach no bound.
#[inline(always)]
fn load_keys<S: Simd, const W: usize>(
    simd: S,
    word: Word,
    words: &[u8],
    keys: &mut [Lanes; GROUP / LANES],
) {
    let vectors = words.chunks_exact(W * LANES);
    let (whole, tail) = (vectors.len(), vectors.remainder());
    for (keys, words) in keys.iter_mut().zip(vectors) {
        *keys = keys_of::<S, W>(simd, word, words);
    }
    if let [ragged, missing @ ..] = &mut keys[whole..] {
        let mut padded = [[0; LANES]; W];
        missing.fill(keys_of::<S, W>(simd, word, padded.as_flattened()));
        padded.as_flattened_mut()[..tail.len()].copy_from_slice(tail);
        *ragged = keys_of::<S, W>(simd, word, padded.as_flattened());
    }
}

#[inline(always)]
fn keys_of<S: Simd, const W: usize>(simd: S, word: Word, words: &[u8]) -> Lanes {
    let mut vectors = load_words::<S, W>(simd, words);
    for vector in &mut vectors {
        *vector = simd.shift_left(*vector, word.skip);
    }
    simd.store(simd.xor(transpose(simd, vectors)[W - 1], simd.splat(0x80)))
}

/// Some of the words of a group.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct Set {
    members: [u64; LANES],
    /// How many members the earlier rows have.
    before: [i16; LANES],
    len: u32,
}

impl Set {
    fn first(len: usize) -> Self {
        let members = |row| !u64::MAX.unbounded_shl(len.saturating_sub(row * ROW) as u32);
        let before = |row| len.min(row * ROW) as i16;
        Self { members: from_fn(members), before: from_fn(before), len: len as u32 }
    }

    /// Becomes the words whose keys, unsigned, are at least `least`, which is not 0.
    #[inline(always)]
    fn gather<S: Simd, const W: usize>(
        &mut self,
        simd: S,
        keys: &[Lanes; GROUP / LANES],
        least: u8,
        ahead: &mut [Ahead; 2],
    ) {
        let (below, mut len) = (simd.splat((least - 1) ^ 0x80), 0);
        for pair in 0..LANES / 2 {
            // Four bounds, as the writer likes, fetch as many bytes as a group has.
            for ahead in &mut *ahead {
                fetch(simd, ahead, 32 * W);
            }
            for row in [2 * pair, 2 * pair + 1] {
                let low = simd.mask(simd.greater(simd.load(&keys[2 * row]), below));
                let high = simd.mask(simd.greater(simd.load(&keys[2 * row + 1]), below));
                let members = u64::from(low) | u64::from(high) << LANES;
                (self.members[row], self.before[row]) = (members, len as i16);
                len += members.count_ones();
            }
        }
        self.len = len;
    }
}

/// The words of one set that are not in another, which lies within it.
struct Class<'a> {
    sets: [&'a Set; 2],
    before: [i16; LANES],
    len: u32,
}

impl<'a> Class<'a> {
    #[inline(always)]
    fn between(whole: &'a Set, part: &'a Set) -> Self {
        let before = from_fn(|row| whole.before[row].wrapping_sub(part.before[row]));
        Self { sets: [whole, part], before, len: whole.len - part.len }
    }

    /// A row's members, and how many the earlier rows have.
    #[inline(always)]
    fn row(&self, row: usize) -> (u64, u32) {
        let [whole, part] = self.sets;
        (whole.members[row] ^ part.members[row], (whole.before[row] - part.before[row]) as u32)
    }

    #[inline(always)]
    fn rank(&self, place: u32) -> u32 {
        let (members, before) = self.row(place as usize / ROW % LANES);
        before + (members & ((1 << (place as usize % ROW)) - 1)).count_ones()
    }

    #[inline(always)]
    fn select<S: Simd>(&self, simd: S, rank: u32) -> u32 {
        let row = (LANES - 1 - simd.count_above(&self.before, rank as i16)) % LANES;
        let (members, before) = self.row(row);
        (row * ROW) as u32 + simd.select_bit(members, rank - before)
    }
}
