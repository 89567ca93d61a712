//! Long CRCs where the carry-less multiplier is the limit, as it is with AVX2 alone.
//!
//! Only the back half of the input is folded by multiplying. The processor's idle units cancel the
//! front half meanwhile, in lanes of 32 bytes. The generator divides x³⁰⁰ + x¹⁵⁵ + x¹¹⁷ + x⁸⁹ + 1,
//! and so the same polynomial in x²⁵⁶. A lane can therefore be dropped once it has been added to
//! those that lie 145, 183, 211 and 300 lanes later. Two streams also come from memory sooner than one.

use crc32fast::Hasher;

use super::short::{Lane, Short, power};

/// The last `SPAN` lanes of the front half are multiplied too, so a shorter input gains little.
pub(super) const MIN_LEN: usize = 96 << 10;

/// The polynomial's degree, and its middle terms.
const SPAN: usize = 300;
const TERMS: [usize; 3] = [89, 117, 155];
/// Lanes are taken four at a time, which keeps the multiplier busy.
const GROUP: usize = 4;
/// The groups in a round of `SPAN` lanes.
const ROUND: usize = SPAN / GROUP;

type Group = [[u8; 32]; GROUP];
type Sums = [Lane; GROUP];
/// The last `SPAN` lanes that were dropped, by their place in a round. The first group is repeated
/// at the end, so that a group can be read from any place.
type Ring = [Lane; SPAN + GROUP];

/// Continues `crc` over `bytes`, of which there are [`MIN_LEN`] at least.
#[inline(always)]
pub(super) fn extend(simd: Short, crc: u32, bytes: &[u8]) -> u32 {
    let groups: &[Group] = bytes.as_chunks().0.as_chunks().0;
    let (front, back) = groups.split_at(groups.len() / 2);
    let (back, tail) = (&back[..front.len()], &bytes[2 * size_of_val(front)..]);
    let (odd, front_rounds) = front.as_rchunks::<ROUND>();
    let (last_front, front_rounds) = front_rounds.split_last().expect("the input is long");
    let (last_back, back_rounds) = back.as_rchunks::<ROUND>().1.split_last().expect("so it is");

    let zero = simd.load(&[0; 32]);
    let (mut ring, mut front_sums, mut back_sums) = ([zero; _], [zero; GROUP], [zero; GROUP]);
    // A CRC's state is added to the first four bytes, as if it were owed to them.
    let mut state = [0; 32];
    state[..4].copy_from_slice(&(!crc).to_le_bytes());
    let first = (ROUND - odd.len()) % ROUND;
    ring[GROUP * first] = simd.load(&state);

    // The first round is the short one, so that the last is whole.
    for ((front, back), number) in odd.iter().zip(back).zip(first..) {
        step(simd, &mut ring, number, front, back, &mut back_sums);
    }
    for (front, back) in front_rounds.iter().zip(back_rounds) {
        // In each stretch the same terms wrap around, so the compiler leaves out the tests.
        macro_rules! stretches {
            ($($numbers:expr),+) => {$(
                for number in $numbers {
                    step(simd, &mut ring, number, &front[number], &back[number], &mut back_sums);
                }
            )+};
        }
        const WRAPS: [usize; 3] = [wraps(TERMS[2]), wraps(TERMS[1]), wraps(TERMS[0])];
        stretches!(0..1, 1..WRAPS[0], WRAPS[0]..WRAPS[1], WRAPS[1]..WRAPS[2], WRAPS[2]..ROUND);
    }
    // No lanes follow that could take those of the last round.
    ring[SPAN..].fill(zero);
    for number in 0..ROUND {
        for lane in 0..GROUP {
            let owed = with_owed(simd, &ring, number, lane, &last_front[number]);
            ring[GROUP * number + lane] = zero;
            front_sums[lane] = fold(simd, front_sums[lane], owed);
            back_sums[lane] = fold(simd, back_sums[lane], simd.load(&last_back[number][lane]));
        }
    }

    // Of each half, one group is left that stands for it all.
    let of_sums = |sums: Sums| {
        let mut hasher = Hasher::new_with_initial(!0);
        hasher.update(sums.map(Short::bytes).as_flattened());
        hasher.finalize()
    };
    let mut whole = Hasher::new_with_initial(!of_sums(front_sums));
    whole.combine(&Hasher::new_with_initial_len(of_sums(back_sums), size_of_val(back) as u64));
    whole.update(tail);
    whole.finalize()
}

/// Drops a group of the front half, which has this number in its round, and folds one of the back.
#[inline(always)]
fn step(simd: Short, ring: &mut Ring, number: usize, front: &Group, back: &Group, sums: &mut Sums) {
    // Lane by lane: a run of multiplications would hold up the additions behind it.
    for lane in 0..GROUP {
        let dropped = with_owed(simd, ring, number, lane, front);
        ring[GROUP * number + lane] = dropped;
        if number == 0 {
            ring[SPAN + lane] = dropped;
        }
        sums[lane] = fold(simd, sums[lane], simd.load(&back[lane]));
    }
}

/// One lane of `group`, with the dropped lanes that are owed to it.
#[inline(always)]
fn with_owed(simd: Short, ring: &Ring, number: usize, lane: usize, group: &Group) -> Lane {
    let mut sum = simd.add(simd.load(&group[lane]), ring[GROUP * number + lane]);
    for term in TERMS {
        let back = if number < wraps(term) { 0 } else { SPAN };
        sum = simd.add(sum, ring[GROUP * number + term - back + lane]);
    }
    sum
}

/// The first group for which this term's place lies past the ring's end.
const fn wraps(term: usize) -> usize {
    (SPAN - term).div_ceil(GROUP)
}

/// Moves `sum` onto the lane that lies a group later.
#[inline(always)]
fn fold(simd: Short, sum: Lane, next: Lane) -> Lane {
    let (low, high) = const { (power(size_of::<Group>()), power(size_of::<Group>() - 8)) };
    simd.add_product(next, sum, &[low, high, low, high])
}
