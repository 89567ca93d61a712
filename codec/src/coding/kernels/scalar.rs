//! The reference kernels: one value at a time, in the words of the spec.

use super::{Ahead, Classes, Kernels, MAX_CLASSES};
use crate::coding::compress::Cut;
use crate::coding::compress::step::Step;
use crate::coding::word::with_width;

pub(in crate::coding) struct Scalar;

impl Kernels for Scalar {
    fn name(&self) -> &'static str {
        "scalar"
    }

    fn split(&self, cut: Cut, tile: &[u8], planes: &mut [&mut [u8]]) {
        split_from(0, cut, tile, planes);
    }

    fn merge(&self, cut: Cut, planes: &[&[u8]], tile: &mut [u8]) {
        merge_from(0, cut, planes, tile);
    }

    fn take(
        &self,
        step: Step,
        values: &[u8],
        count: usize,
        codes: &mut [u8],
        rest: &mut [u8],
        _: &mut Ahead,
    ) -> usize {
        let mut passed = 0;
        for (&value, (at, shift)) in values[..count].iter().zip(slots(step, count)) {
            let code = step.code(value);
            codes[at] |= code << shift;
            let (left, goes_on) = match step {
                Step::Field(mask) => (value & !mask, true),
                _ => (value, code == 0),
            };
            rest[passed] = left;
            passed += usize::from(goes_on);
        }
        passed
    }

    fn put(
        &self,
        step: Step,
        codes: &[u8],
        rest: &[u8],
        values: &mut [u8],
        count: usize,
        _: &mut Ahead,
    ) -> usize {
        let (meanings, ones, mut used) = (step.meanings(), (1 << step.bits()) - 1, 0);
        for (value, (at, shift)) in values[..count].iter_mut().zip(slots(step, count)) {
            let code = codes[at] >> shift & ones;
            let goes_on = code == 0 || matches!(step, Step::Field(_));
            *value = meanings[usize::from(code)] ^ (rest[used] * u8::from(goes_on));
            used += usize::from(goes_on);
        }
        used
    }

    fn mismatches<'a>(
        &self,
        width: usize,
        a: &[u8],
        b: &[u8],
        most: usize,
        places: &'a mut Vec<u32>,
    ) -> Option<&'a [u32]> {
        places.clear();
        with_width!(width, W => {
            let pairs = a.as_chunks::<W>().0.iter().zip(b.as_chunks::<W>().0).zip(0..);
            places.extend(pairs.filter(|((a, b), _)| a != b).map(|(_, at)| at).take(most + 1));
        });
        (places.len() <= most).then_some(places)
    }

    fn rank(&self, classes: Classes<'_>, base: &[u8], lists: &mut [&mut [u32]], _: [Ahead; 2]) {
        replace(classes, base, lists, |place, rank| (place, rank));
    }

    fn select(
        &self,
        classes: Classes<'_>,
        base: &[u8],
        lists: &mut [&mut [u32]],
        _: [Ahead; 2],
    ) -> bool {
        replace(classes, base, lists, |place, rank| (rank, place))
    }
}

/// The byte and the shift of each code.
fn slots(step: Step, count: usize) -> impl Iterator<Item = (usize, u32)> {
    let stride = step.stride(count);
    (0..8)
        .step_by(step.bits() as usize)
        .flat_map(move |shift| (0..stride).map(move |at| (at, shift)))
}

/// Splits the words from `first` on.
pub(super) fn split_from(first: usize, cut: Cut, tile: &[u8], planes: &mut [&mut [u8]]) {
    for (at, word) in tile.chunks_exact(cut.width()).enumerate().skip(first) {
        let Cut::Words { width, skip } = cut else {
            (planes[0][at], planes[1][at]) = (word[0] & 15, word[0] >> 4);
            continue;
        };
        planes.iter_mut().zip(word).for_each(|(plane, &byte)| plane[at] = byte);
        if skip > 0 {
            let (low, high, kept) = (word[width - 2], word[width - 1], 0xff >> skip);
            planes[width - 1][at] = high << skip | low >> (8 - skip);
            planes[width - 2][at] = high & !kept | low & kept;
        }
    }
}

/// Merges the words from `first` on.
pub(super) fn merge_from(first: usize, cut: Cut, planes: &[&[u8]], tile: &mut [u8]) {
    for (at, word) in tile.chunks_exact_mut(cut.width()).enumerate().skip(first) {
        let Cut::Words { width, skip } = cut else {
            word[0] = planes[0][at] | planes[1][at] << 4;
            continue;
        };
        word.iter_mut().zip(planes).for_each(|(byte, plane)| *byte = plane[at]);
        if skip > 0 {
            let (others, exponent, kept) = (word[width - 2], word[width - 1], 0xff >> skip);
            word[width - 1] = others & !kept | exponent >> skip;
            word[width - 2] = exponent << (8 - skip) | others & kept;
        }
    }
}

/// Walks the words of `base`. `pair` orders a word's place and rank as the entry to look for and
/// its replacement. Returns whether every entry was found.
fn replace(
    classes: Classes<'_>,
    base: &[u8],
    lists: &mut [&mut [u32]],
    pair: impl Fn(u32, u32) -> (u32, u32),
) -> bool {
    let (mut ranks, mut done) = ([0; MAX_CLASSES], [0; MAX_CLASSES]);
    with_width!(classes.word.width, W => {
        for (&word, place) in base.as_chunks::<W>().0.iter().zip(0..) {
            let class = classes.of(classes.word.exponent(word));
            let (old, new) = pair(place, ranks[class]);
            ranks[class] += 1;
            if let Some(entry) = lists[class].get_mut(done[class]).filter(|entry| **entry == old) {
                *entry = new;
                done[class] += 1;
            }
        }
    });
    lists.iter().zip(done).all(|(list, done)| list.len() == done)
}
