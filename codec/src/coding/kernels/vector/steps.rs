//! Taking and undoing a step. The values whose codes have one shift are a *pass*. A pass ends with
//! a whole vector that runs into the next pass, or into the buffers' slack, with its extra lanes
//! masked.

use std::ops::Range;

use super::{LANES, Lanes, Simd, fetch};
use crate::coding::compress::step::Step;
use crate::coding::kernels::Ahead;

/// The bytes that are fetched ahead for each vector.
const PACE: usize = 42;

/// The shift and the values of each pass.
#[inline(always)]
fn passes(step: Step, count: usize) -> impl Iterator<Item = (u32, Range<usize>)> {
    let (stride, bits) = (step.stride(count), step.bits());
    let start = move |pass: u32| (pass as usize * stride).min(count);
    (0..8 / bits).map(move |pass| (pass * bits, start(pass)..start(pass + 1)))
}

#[inline(always)]
fn lanes(bytes: &[u8], at: usize) -> &Lanes {
    bytes[at..at + LANES].try_into().expect("the range is one vector long")
}

#[inline(always)]
fn lanes_mut(bytes: &mut [u8], at: usize) -> &mut Lanes {
    (&mut bytes[at..at + LANES]).try_into().expect("the range is one vector long")
}

/// All ones in the first `count` lanes.
#[inline(always)]
fn first_lanes<S: Simd>(simd: S, count: usize) -> S::Vector {
    static EDGE: [Lanes; 2] = [[0xff; LANES], [0; LANES]];
    simd.load(lanes(EDGE.as_flattened(), LANES - count))
}

#[inline(always)]
pub(super) fn take<S: Simd>(
    simd: S,
    step: Step,
    values: &[u8],
    count: usize,
    codes: &mut [u8],
    rest: &mut [u8],
    ahead: &mut Ahead,
) -> usize {
    let room = rest.len();
    let mut taker = Taker { simd, rest, ahead: *ahead };
    let field = match step {
        Step::Field(_) => {
            [0, 4].map(|shift| std::array::from_fn(|n| step.code((n as u8) << shift)))
        }
        _ => [[0; 16]; 2],
    };
    for (shift, range) in passes(step, count) {
        let (values, len) = (&values[range.start..], range.len());
        match step {
            Step::Field(mask) => {
                taker.pass(Field { mask, codes: field, shift }, values, len, codes)
            }
            Step::One(symbol) => taker.pass(Names { symbols: [symbol], shift }, values, len, codes),
            Step::Three(symbols) => taker.pass(Names { symbols, shift }, values, len, codes),
        }
    }
    *ahead = taker.ahead;
    room - taker.rest.len()
}

struct Taker<'a, S> {
    simd: S,
    /// What is still unwritten.
    rest: &'a mut [u8],
    ahead: Ahead,
}

impl<S: Simd> Taker<'_, S> {
    #[inline(always)]
    fn pass(&mut self, rule: impl Rule, values: &[u8], len: usize, codes: &mut [u8]) {
        let (simd, whole) = (self.simd, len / LANES * LANES);
        for (values, codes) in values[..whole].as_chunks().0.iter().zip(codes.as_chunks_mut().0) {
            fetch(simd, &mut self.ahead, PACE);
            let new = self.codes(&rule, values, u32::MAX);
            *codes = simd.store(simd.or(simd.load(codes), new));
        }
        let new = self.codes(&rule, lanes(values, whole), (1 << (len % LANES)) - 1);
        let (new, codes) = (simd.and(new, first_lanes(simd, len % LANES)), lanes_mut(codes, whole));
        *codes = simd.store(simd.or(simd.load(codes), new));
    }

    #[inline(always)]
    fn codes(&mut self, rule: &impl Rule, values: &Lanes, live: u32) -> S::Vector {
        let (simd, rest) = (self.simd, std::mem::take(&mut self.rest));
        let (codes, passed) = rule.take(simd, simd.load(values), live, lanes_mut(rest, 0));
        self.rest = &mut rest[passed..];
        codes
    }
}

/// A step at one shift.
trait Rule {
    /// Gives the shifted codes of `values`, and how many of the `live` lanes it passed on to
    /// `rest`.
    fn take<S: Simd>(
        &self,
        simd: S,
        values: S::Vector,
        live: u32,
        rest: &mut Lanes,
    ) -> (S::Vector, usize);
}

struct Field {
    mask: u8,
    /// The part of the code that each low nibble gives, and each high one.
    codes: [[u8; 16]; 2],
    shift: u32,
}

impl Rule for Field {
    #[inline(always)]
    fn take<S: Simd>(
        &self,
        simd: S,
        values: S::Vector,
        live: u32,
        rest: &mut Lanes,
    ) -> (S::Vector, usize) {
        *rest = simd.store(simd.and(values, simd.splat(!self.mask)));
        let low = simd.and(values, simd.splat(15));
        let high = simd.and(simd.shift_right(values, 4), simd.splat(15));
        let codes = simd.or(simd.look_up(&self.codes[0], low), simd.look_up(&self.codes[1], high));
        (simd.shift_left(codes, self.shift), live.count_ones() as usize)
    }
}

/// The symbols differ.
struct Names<const N: usize> {
    symbols: [u8; N],
    shift: u32,
}

impl<const N: usize> Rule for Names<N> {
    #[inline(always)]
    fn take<S: Simd>(
        &self,
        simd: S,
        values: S::Vector,
        live: u32,
        rest: &mut Lanes,
    ) -> (S::Vector, usize) {
        let mut codes = simd.splat(0);
        for at in 0..N {
            let is_named = simd.equal(values, simd.splat(self.symbols[at]));
            codes = simd.or(codes, simd.and(is_named, simd.splat((at as u8 + 1) << self.shift)));
        }
        let others = simd.mask(simd.equal(codes, simd.splat(0))) & live;
        simd.squeeze(values, others, rest);
        (codes, others.count_ones() as usize)
    }
}

#[inline(always)]
pub(super) fn put<S: Simd>(
    simd: S,
    step: Step,
    codes: &[u8],
    rest: &[u8],
    values: &mut [u8],
    count: usize,
    ahead: &mut Ahead,
) -> usize {
    let (codes, tail) = codes.as_chunks();
    let mut last = [0; LANES];
    last[..tail.len()].copy_from_slice(tail);
    let (meanings, ones) = (step.meanings(), (1 << step.bits()) - 1);
    let mut putter = Putter { simd, meanings, ones, rest, ahead: *ahead };
    for (shift, range) in passes(step, count) {
        let (values, len) = (&mut values[range.start..], range.len());
        let last = codes.get(len / LANES).unwrap_or(&last);
        match step {
            Step::Field(_) => putter.pass::<true>(shift, codes, last, values, len),
            _ => putter.pass::<false>(shift, codes, last, values, len),
        }
    }
    *ahead = putter.ahead;
    rest.len() - putter.rest.len()
}

struct Putter<'a, S> {
    simd: S,
    meanings: [u8; 16],
    /// The bits of one code.
    ones: u8,
    /// What is still unread.
    rest: &'a [u8],
    ahead: Ahead,
}

impl<S: Simd> Putter<'_, S> {
    #[inline(always)]
    fn pass<const IS_FIELD: bool>(
        &mut self,
        shift: u32,
        codes: &[Lanes],
        last: &Lanes,
        values: &mut [u8],
        len: usize,
    ) {
        let whole = len / LANES * LANES;
        for (values, codes) in values[..whole].as_chunks_mut().0.iter_mut().zip(codes) {
            fetch(self.simd, &mut self.ahead, PACE);
            *values = self.values::<IS_FIELD>(shift, codes, u32::MAX);
        }
        *lanes_mut(values, whole) = self.values::<IS_FIELD>(shift, last, (1 << (len % LANES)) - 1);
    }

    #[inline(always)]
    fn values<const IS_FIELD: bool>(&mut self, shift: u32, codes: &Lanes, live: u32) -> Lanes {
        let (simd, rest) = (self.simd, lanes(self.rest, 0));
        let codes = simd.and(simd.shift_right(simd.load(codes), shift), simd.splat(self.ones));
        let (others, rest) = if IS_FIELD {
            (live, simd.load(rest))
        } else {
            let others = simd.equal(codes, simd.splat(0));
            (simd.mask(others) & live, simd.expand(rest, others))
        };
        self.rest = &self.rest[others.count_ones() as usize..];
        simd.store(simd.xor(simd.look_up(&self.meanings, codes), rest))
    }
}
