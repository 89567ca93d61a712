//! Reads a list of changes in full, before any of them is made.

use arrayvec::ArrayVec;

use super::{Bounds, COUNT_ORDER, SEGMENT_LEN, leap_order, lists};
use crate::coding::delta::bits::BitReader;
use crate::coding::error::{Result, require};
use crate::coding::input::Input;
use crate::coding::kernels::{Ahead, Classes, Kernels, MAX_CLASSES};
use crate::coding::word::{Word, from_bytes, to_bytes, with_width};

/// How far the base is fetched ahead of its classification, in bytes.
const LEAD: usize = 8 << 10;

/// Holds the changes that it read last. Each lies within their base.
pub(in crate::coding::delta) struct SparseReader {
    kernels: &'static dyn Kernels,
    width: usize,
    /// For each change: its place in its segment, and what to add there.
    places: Vec<u32>,
    differences: Vec<u64>,
    /// How many changes each segment and those before it have.
    ends: Vec<usize>,
    leaps: Vec<u32>,
}

impl SparseReader {
    pub(in crate::coding::delta) fn new(kernels: &'static dyn Kernels) -> Self {
        let [places, leaps] = Default::default();
        Self { kernels, width: 1, places, differences: Vec::new(), ends: Vec::new(), leaps }
    }

    /// `target` is where the changes will be made. It is only fetched into the cache.
    pub(in crate::coding::delta) fn read(
        &mut self,
        body: &[u8],
        base: &[u8],
        target: &[u8],
    ) -> Result<()> {
        let mut input = Input(body);
        let [width, skip, exponent_bits] = input.array()?;
        let word = Word::parse(width, skip, exponent_bits)?.fitting(base)?;
        let mut bits = BitReader::new(input.0);
        self.places.clear();
        self.differences.clear();
        self.ends.clear();
        let len = SEGMENT_LEN * word.width;
        for (base, target) in base.chunks(len).zip(target.chunks(len)) {
            with_width!(word.width, W => self.read_segment::<W>(word, base, Ahead::at(target), &mut bits))?;
            self.ends.push(self.places.len());
        }
        bits.finish()?;
        self.width = word.width;
        Ok(())
    }

    fn read_segment<const W: usize>(
        &mut self,
        word: Word,
        base: &[u8],
        target: Ahead,
        bits: &mut BitReader<'_>,
    ) -> Result<()> {
        let words = base.as_chunks::<W>().0;
        let unit_log2 = bits.bits(6) as u32;
        require(unit_log2 < 8 * W as u32, "a unit is wider than its word")?;
        let bounds: Bounds =
            (0..bits.bits(3)).map(|_| bits.bits(word.exponent_bits) as u8).collect();
        require([0].iter().chain(&bounds).is_sorted_by(|a, b| a < b), "a class is out of order")?;

        let (first, mut ends) = (self.places.len(), ArrayVec::<_, MAX_CLASSES>::new());
        for _ in 0..=bounds.len() {
            let (count, listed) = (bits.golomb(COUNT_ORDER)?, self.places.len() - first);
            require(count <= (words.len() - listed) as u64, "there are more changes than words")?;
            read_gaps(bits, count as usize, words.len(), &mut self.places)?;
            ends.push(self.places.len() - first);
        }
        let places = &mut self.places[first..];
        if !bounds.is_empty() {
            let classes = Classes { word, bounds: &bounds };
            let ahead = [Ahead::after(&base[..base.len().min(LEAD)]), target];
            let found = self.kernels.select(classes, base, &mut lists(places, &ends), ahead);
            require(found, "a change lies past the end of its class")?;
        }

        for places in lists(places, &ends).into_iter().filter(|places| !places.is_empty()) {
            let first = self.differences.len();
            for chunk in places.chunks(32) {
                let signs = bits.bits(chunk.len() as u32);
                let unit = |bit: usize| ((signs >> bit & 1).wrapping_neg() | 1) << unit_log2;
                self.differences.extend((0..chunk.len()).map(unit));
            }
            let count = bits.golomb(0)?;
            require(count <= places.len() as u64, "there are more leaps than changes")?;
            self.leaps.clear();
            read_gaps(bits, count as usize, places.len(), &mut self.leaps)?;
            let pivot = if count > 0 { bits.bits(9) as u32 } else { 0 };
            let most = 1 << (8 * W as u32 - 1 - unit_log2);
            for at in self.leaps.iter().map(|&at| at as usize) {
                let exponent = word.exponent(words[places[at] as usize]);
                let units = bits.golomb(leap_order(pivot, exponent.into()))?.saturating_add(2);
                require(units <= most, "a leap is over half the range of its word")?;
                let difference = &mut self.differences[first + at];
                *difference = difference.wrapping_mul(units);
            }
        }
        Ok(())
    }

    pub(in crate::coding::delta) fn add_to(&self, block: &mut [u8]) {
        with_width!(self.width, W => self.combine::<W>(block, u64::wrapping_add));
    }

    /// Undoes [`add_to`](Self::add_to).
    pub(in crate::coding::delta) fn take_from(&self, block: &mut [u8]) {
        with_width!(self.width, W => self.combine::<W>(block, u64::wrapping_sub));
    }

    fn combine<const W: usize>(&self, block: &mut [u8], operation: impl Fn(u64, u64) -> u64) {
        let Self { places, differences, ends, .. } = self;
        let mut start = 0;
        for (words, &end) in block.as_chunks_mut::<W>().0.chunks_mut(SEGMENT_LEN).zip(ends) {
            for (&place, &difference) in places[start..end].iter().zip(&differences[start..end]) {
                let word = &mut words[place as usize];
                *word = to_bytes(operation(from_bytes(*word), difference));
            }
            start = end;
        }
    }

    /// The bytes that a list of the changed words and their places takes.
    pub(in crate::coding::delta) fn listed_bytes(&self) -> usize {
        self.places.len() * (size_of::<u32>() + self.width)
    }

    /// The width of a word, and the places of those that change in a block of under 4 GiB.
    pub(in crate::coding::delta) fn places(&self) -> (usize, Vec<u32>) {
        let mut places = Vec::with_capacity(self.places.len());
        for (&end, first) in self.ends.iter().zip((0..).step_by(SEGMENT_LEN)) {
            places.extend(self.places[places.len()..end].iter().map(|&place| first + place));
        }
        (self.width, places)
    }
}

/// Appends `count` ascending numbers, all below `end`.
fn read_gaps(
    bits: &mut BitReader<'_>,
    count: usize,
    end: usize,
    numbers: &mut Vec<u32>,
) -> Result<()> {
    if count == 0 {
        return Ok(());
    }
    let (is_golomb, order) = (bits.bits(1) == 1, bits.bits(4) as u32);
    let first = numbers.len();
    numbers.resize(first + count, 0);
    let numbers = &mut numbers[first..];
    if is_golomb {
        for gap in &mut *numbers {
            *gap = bits.golomb(order)?.try_into().unwrap_or(u32::MAX);
        }
    } else {
        bits.rice(order, numbers)?;
    }
    let mut next = 0;
    for number in numbers {
        next += u64::from(*number) + 1;
        *number = (next - 1) as u32;
    }
    require(next <= end as u64, "a gap passes the end of its list")
}
