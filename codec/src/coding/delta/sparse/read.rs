//! Reads a list of changes in full, before any of them is made.

use arrayvec::ArrayVec;

use super::{Bounds, COUNT_ORDER, SEGMENT_LEN, leap_order, lists};
use crate::coding::delta::bits::BitReader;
use crate::coding::error::{Result, require};
use crate::coding::input::Input;
use crate::coding::kernels::{Classes, Kernels, MAX_CLASSES};
use crate::coding::word::{Word, from_bytes, to_bytes, with_width};

pub(in crate::coding::delta) struct SparseReader {
    kernels: &'static dyn Kernels,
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
        Self { kernels, places, differences: Vec::new(), ends: Vec::new(), leaps }
    }

    pub(in crate::coding::delta) fn read(
        &mut self,
        body: &[u8],
        base: &[u8],
    ) -> Result<Changes<'_>> {
        let mut input = Input(body);
        let [width, skip, exponent_bits] = input.array()?;
        let word = Word::parse(width, skip, exponent_bits)?.fitting(base)?;
        let mut bits = BitReader::new(input.0);
        self.places.clear();
        self.differences.clear();
        self.ends.clear();
        for base in base.chunks(SEGMENT_LEN * word.width) {
            with_width!(word.width, W => self.read_segment::<W>(word, base, &mut bits))?;
            self.ends.push(self.places.len());
        }
        bits.finish()?;
        Ok(Changes { width: word.width, list: self })
    }

    fn read_segment<const W: usize>(
        &mut self,
        word: Word,
        base: &[u8],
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
            let found = self.kernels.select(classes, base, &mut lists(places, &ends));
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
                let units = bits.golomb(leap_order(pivot, exponent))?.saturating_add(2);
                require(units <= most, "a leap is over half the range of its word")?;
                let difference = &mut self.differences[first + at];
                *difference = difference.wrapping_mul(units);
            }
        }
        Ok(())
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
    // A local reader stays in registers.
    let mut local = *bits;
    let (is_golomb, order) = (local.bits(1) == 1, local.bits(4) as u32);
    let (first, mut next) = (numbers.len(), 0u64);
    numbers.resize(first + count, 0);
    for number in &mut numbers[first..] {
        let gap = if is_golomb { local.golomb(order)? } else { local.rice(order)? };
        require(gap < end as u64 - next, "a gap passes the end of its list")?;
        *number = (next + gap) as u32;
        next += gap + 1;
    }
    *bits = local;
    Ok(())
}

/// The changes to one base. Each lies within it.
pub(in crate::coding::delta) struct Changes<'a> {
    width: usize,
    list: &'a SparseReader,
}

impl Changes<'_> {
    pub(in crate::coding::delta) fn add_to(&self, block: &mut [u8]) {
        with_width!(self.width, W => self.combine::<W>(block, u64::wrapping_add));
    }

    /// Undoes [`add_to`](Self::add_to).
    pub(in crate::coding::delta) fn take_from(&self, block: &mut [u8]) {
        with_width!(self.width, W => self.combine::<W>(block, u64::wrapping_sub));
    }

    fn combine<const W: usize>(&self, block: &mut [u8], operation: impl Fn(u64, u64) -> u64) {
        let SparseReader { places, differences, ends, .. } = self.list;
        let mut start = 0;
        for (words, &end) in block.as_chunks_mut::<W>().0.chunks_mut(SEGMENT_LEN).zip(ends) {
            for (&place, &difference) in places[start..end].iter().zip(&differences[start..end]) {
                let word = &mut words[place as usize];
                *word = to_bytes(operation(from_bytes(*word), difference));
            }
            start = end;
        }
    }
}
