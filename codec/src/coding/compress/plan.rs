//! Chooses a plane's steps from a sample of its values. Nothing here is part of the format: a poor
//! plan costs bytes, and never the data.

use arrayvec::ArrayVec;

use super::plane::{MAX_STEPS, MIN_RUN};
use super::step::{Step, ones};
use crate::coding::room;
use crate::coding::word::with_width;

/// The most words in a sample.
const SAMPLE_LEN: usize = 4096;
/// A sample is made of clumps of neighbours. Rows differ in scale, so it needs many.
const CLUMP_LEN: usize = 16;
/// The most values that steps name. Rarer ones stay raw.
const MAX_SYMBOLS: usize = 24;

/// Costs are in sixty-fourths of a bit, summed over the sample.
const BIT: u32 = 64;
/// What a step must save on each value to be worth its time.
const TOLL: u32 = 1;

type Counts = [u32; 256];
type Steps = ArrayVec<Step, MAX_STEPS>;

/// Replaces `sample` with words from all over `span`.
pub(super) fn sample(span: &[u8], width: usize, sample: &mut Vec<u8>) {
    const CLUMPS: usize = SAMPLE_LEN / CLUMP_LEN;
    if span.len() <= SAMPLE_LEN * width {
        return span.clone_into(sample);
    }
    sample.truncate(SAMPLE_LEN * width);
    let sample = room(sample, SAMPLE_LEN * width);
    with_width!(width, W => {
        let clumps = span.as_chunks::<{ CLUMP_LEN * W }>().0;
        for (index, clump) in sample.as_chunks_mut().0.iter_mut().enumerate() {
            // Jitter keeps the sample from following one column.
            let jitter = index * 157 % 256;
            *clump = clumps[(index * 256 + jitter) * clumps.len() / (CLUMPS * 256)];
        }
    });
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Steps,
    pub(super) may_have_runs: bool,
    /// The expected cost of one value.
    cost: u32,
}

impl Plan {
    /// A plan for planes of `count` values that are like `sample`, which is not empty.
    pub(super) fn new(sample: &[u8], count: usize) -> Self {
        let len = sample.len() as u32;
        let breaks = breaks(sample);
        // Some neighbours in the sample are the ends of two clumps.
        let may_have_runs = breaks <= sample.len() / CLUMP_LEN + 2 * sample.len() / MIN_RUN;
        let mut plan = Self { steps: Steps::new(), may_have_runs, cost: 8 * BIT };
        if looks_random(sample) {
            return plan;
        }
        let counts = match breaks {
            0 => std::array::from_fn(|value| len * u32::from(value == usize::from(sample[0]))),
            _ => histogram(sample),
        };
        let best = Search { header: 5 * 8 * BIT * len / count as u32 }.best(&counts);
        if best.cost < (8 * BIT - BIT / 8) * len {
            // Where the sample is constant but the plane is not, its value still gets a code.
            (plan.steps, plan.cost) = match best.steps.is_empty() {
                true => (Steps::from_iter([Step::One(sample[0])]), BIT),
                false => (best.steps, best.cost / len),
            };
        }
        plan
    }

    /// The bytes that the steps should make of `count` values.
    pub(super) fn expected(&self, count: usize) -> usize {
        count * self.cost as usize / (8 * BIT) as usize
    }

    /// The fewest bytes that `count` values can be hoped to take.
    pub(super) fn least(&self, count: usize) -> usize {
        match (self.may_have_runs, self.steps.is_empty()) {
            (true, _) => 0,
            (false, true) => count,
            (false, false) => self.expected(count) * 15 / 16,
        }
    }
}

/// How many values differ from the one before.
fn breaks(values: &[u8]) -> usize {
    // Sums that fit a byte are many times faster.
    let sum = |(a, b): (&[u8], &[u8])| a.iter().zip(b).map(|(a, b)| u8::from(a != b)).sum::<u8>();
    values.chunks(224).zip(values[1..].chunks(224)).map(sum).map(usize::from).sum()
}

/// Whether equal values are so rare in part of the sample that no plan can save a quarter of a bit.
fn looks_random(sample: &[u8]) -> bool {
    let Ok(sample) = <&[u8; SAMPLE_LEN]>::try_from(sample) else { return false };
    let (mut counts, mut pairs) = ([0u16; 256], 0);
    // An odd stride meets every place in a clump.
    for &value in sample.iter().step_by(7) {
        pairs += usize::from(counts[usize::from(value)]);
        counts[usize::from(value)] += 1;
    }
    let by_chance = (SAMPLE_LEN / 7).pow(2) / 2 / 256;
    pairs < by_chance + by_chance / 5
}

fn histogram(values: &[u8]) -> Counts {
    // Separate tables keep equal neighbours from waiting on each other.
    let mut tables = [[0u16; 256]; 4];
    let (groups, tail) = values.as_chunks::<4>();
    for group in groups {
        for (table, &value) in tables.iter_mut().zip(group) {
            table[usize::from(value)] += 1;
        }
    }
    tail.iter().for_each(|&value| tables[0][usize::from(value)] += 1);
    std::array::from_fn(|value| tables.iter().map(|table| u32::from(table[value])).sum())
}

struct Candidate {
    steps: Steps,
    cost: u32,
}

struct Search {
    /// The cost of a step's header.
    header: u32,
}

impl Search {
    /// Tries naming the commonest values, with and without first taking the noisy bits as fields.
    fn best(&self, counts: &Counts) -> Candidate {
        let ranked = Ranked::new(counts);
        let mut best = self.with_fields(counts, &ranked);
        // The zeros of pruned weights or of activations should not pay for the others' noise.
        if ranked.len() > MAX_SYMBOLS && ranked.share(1) > ranked.total() / 3 {
            let mut others = *counts;
            others[usize::from(ranked.symbol(0))] = 0;
            let mut rest = self.with_fields(&others, &Ranked::new(&others));
            rest.steps.insert(0, Step::One(ranked.symbol(0)));
            rest.cost += self.step_cost(1, ranked.total());
            best = cheaper(best, rest);
        }
        best
    }

    fn with_fields(&self, counts: &Counts, ranked: &Ranked) -> Candidate {
        let first = ranked.symbol(0);
        let varying = (1..ranked.len()).fold(0, |bits, rank| bits | ranked.symbol(rank) ^ first);
        let mut best = cheaper(self.naming(ranked), self.fields(varying, ranked.total()));
        // An exponent by itself, the common case, has no noisy bits to look for.
        if ranked.share(3) > ranked.total() / 2 && ranked.share(12) > ranked.total() / 16 * 15 {
            return best;
        }
        // Noise is in the low bits, and perhaps in the highest: a sign.
        let sign = ones(varying).next_back().map_or(0, |place| 1 << place);
        for start in [sign, 0] {
            let (mut folded, mut mask) = (*counts, 0);
            for bit in [start].into_iter().chain(ones(varying & !sign).map(|place| 1 << place)) {
                mask |= bit;
                fold(&mut folded, bit);
                if mask != 0 && folded.iter().filter(|&&count| count > 0).count() <= 64 {
                    let mut both = self.fields(mask, ranked.total());
                    let names = self.naming(&Ranked::new(&folded));
                    both.steps.extend(names.steps);
                    both.cost += names.cost;
                    best = cheaper(best, both);
                }
            }
        }
        best
    }

    /// Takes the bits of `mask` in as few fields as can be.
    fn fields(&self, mask: u8, total: u32) -> Candidate {
        let (mut steps, mut cost, mut left) = (Steps::new(), 0, mask);
        while left != 0 {
            let bits = 1 << left.count_ones().min(4).ilog2();
            let field = ones(left).take(bits).map(|place| 1 << place).sum();
            steps.push(Step::Field(field));
            cost += self.step_cost(bits as u32, total);
            left ^= field;
        }
        Candidate { steps, cost }
    }

    /// The cheapest chain of steps that name values, one or three at a time, commonest first.
    fn naming(&self, ranked: &Ranked) -> Candidate {
        let symbols = ranked.len().min(MAX_SYMBOLS);
        // For the values from each rank on: their least cost, and how many its first step names.
        let mut from = [(0, 0); MAX_SYMBOLS + 1];
        let mut left = ranked.total() - ranked.share(symbols);
        from[symbols].0 = 8 * BIT * left;
        for rank in (0..symbols).rev() {
            left += ranked.count(rank);
            // A last value is one run. If it is rare, there will be others that the sample missed.
            let is_run = rank + 1 == ranked.len() && (left > 32 || rank == 0);
            from[rank] = (if is_run { 0 } else { 8 * BIT * left }, 0);
            for (bits, named) in [(2, 3), (1, 1)] {
                if rank + named <= symbols {
                    let cost = self.step_cost(bits, left) + from[rank + named].0;
                    if cost < from[rank].0 {
                        from[rank] = (cost, named);
                    }
                }
            }
        }
        let (mut steps, mut rank) = (Steps::new(), 0);
        loop {
            steps.push(match from[rank].1 {
                0 => return Candidate { steps, cost: from[0].0 },
                1 => Step::One(ranked.symbol(rank)),
                _ => Step::Three([0, 1, 2].map(|next| ranked.symbol(rank + next))),
            });
            rank += from[rank].1;
        }
    }

    fn step_cost(&self, bits: u32, values: u32) -> u32 {
        self.header + (bits * BIT + TOLL) * values
    }
}

fn cheaper(first: Candidate, second: Candidate) -> Candidate {
    if second.cost < first.cost { second } else { first }
}

/// Counts each value that has `bit` as the value without it.
fn fold(counts: &mut Counts, bit: u8) {
    let bit = usize::from(bit);
    if bit != 0 {
        for pair in counts.chunks_exact_mut(2 * bit) {
            let (without, with) = pair.split_at_mut(bit);
            without.iter_mut().zip(with).for_each(|(to, from)| *to += std::mem::take(from));
        }
    }
}

/// The values that occur, commonest first, each below its count in one number.
struct Ranked {
    entries: ArrayVec<u32, 256>,
    total: u32,
}

impl Ranked {
    fn new(counts: &Counts) -> Self {
        let present = counts.iter().zip(0..).filter(|(count, _)| **count > 0);
        let mut entries: ArrayVec<_, 256> =
            present.map(|(count, value)| count << 8 | value).collect();
        entries.sort_unstable_by(|a, b| b.cmp(a));
        Self { entries, total: counts.iter().sum() }
    }

    fn len(&self) -> usize {
        self.entries.len()
    }

    fn total(&self) -> u32 {
        self.total
    }

    fn symbol(&self, rank: usize) -> u8 {
        self.entries[rank] as u8
    }

    fn count(&self, rank: usize) -> u32 {
        self.entries[rank] >> 8
    }

    /// How often the `symbols` commonest values occur.
    fn share(&self, symbols: usize) -> u32 {
        self.entries.iter().take(symbols).map(|entry| entry >> 8).sum()
    }
}
