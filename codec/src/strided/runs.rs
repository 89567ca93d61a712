//! A strided box as one sequence, in row-major order, that can be entered at any place.

use smallvec::SmallVec;

use super::copy::{Axis, Copier};

/// Where each unit of the sequence lies. A unit is a byte, unless its maker counts in bits.
#[derive(Clone, Debug)]
pub(crate) struct Runs {
    first: i64,
    /// The units that lie side by side.
    run: u64,
    /// The loops around a run, innermost first.
    loops: SmallVec<[Loop; 2]>,
}

#[derive(Clone, Copy, Debug)]
struct Loop {
    count: u64,
    stride: i64,
    /// The units in one turn.
    turn: u64,
}

impl Runs {
    /// Takes the position of the first element, its units, and the count and stride of each axis,
    /// innermost first. No count is 0.
    pub(crate) fn new(first: i64, element: u64, axes: impl Iterator<Item = (u64, i64)>) -> Self {
        let mut runs = Self { first, run: element, loops: SmallVec::new() };
        for (count, stride) in axes.filter(|&(count, _)| count > 1) {
            if runs.loops.is_empty() && stride == runs.run as i64 {
                runs.run *= count;
            } else {
                runs.loops.push(Loop { count, stride, turn: runs.len() });
            }
        }
        runs
    }

    /// One run of `len` units.
    pub(crate) fn solid(first: u64, len: u64) -> Self {
        Self { first: first as i64, run: len, loops: SmallVec::new() }
    }

    /// The same places in bytes, if these are bits and no run starts or ends within a byte.
    pub(crate) fn in_bytes(&self) -> Option<Self> {
        let strides = self.loops.iter().map(|each| each.stride);
        let is_whole = strides.chain([self.first, self.run as i64]).all(|bits| bits % 8 == 0);
        let axes = self.loops.iter().map(|each| (each.count, each.stride / 8));
        is_whole.then(|| Self::new(self.first / 8, self.run / 8, axes))
    }

    pub(crate) fn len(&self) -> u64 {
        self.loops.last().map_or(self.run, |outer| outer.turn * outer.count)
    }

    /// How many units from `at` on lie side by side.
    pub(crate) fn run_left(&self, at: u64) -> u64 {
        self.run - at % self.run
    }

    /// Where the unit `at` lies.
    pub(crate) fn position(&self, at: u64) -> i64 {
        let turns =
            self.loops.iter().map(|each| (at / each.turn % each.count) as i64 * each.stride);
        self.first + (at % self.run) as i64 + turns.sum::<i64>()
    }

    /// How many units lie before `position`, if positions rise along the sequence.
    pub(crate) fn count_before(&self, position: u64) -> u64 {
        let (mut rest, mut count) = (position.saturating_sub(self.first as u64), 0);
        for each in self.loops.iter().rev() {
            let turns = (rest / each.stride as u64).min(each.count - 1);
            (rest, count) = (rest - turns * each.stride as u64, count + turns * each.turn);
        }
        count + rest.min(self.run)
    }

    /// Fills `target` with the sequence from `at` on, out of `source`, which starts at `origin`.
    ///
    /// # Panics
    /// If one of those bytes is not in `source`.
    pub(crate) fn gather(&self, at: u64, source: &[u8], origin: u64, target: &mut [u8]) {
        self.for_each_box(at, target.len(), |position, done, run, axes| {
            let spans = axes.iter().map(|axis| (axis.len - 1) as isize * axis.source);
            let first = (position - origin as i64) as isize;
            let low = first + spans.clone().map(|span| span.min(0)).sum::<isize>();
            let high = first + spans.map(|span| span.max(0)).sum::<isize>();
            assert!(low >= 0 && high as usize + run <= source.len());
            let (from, to) = (source.as_ptr().wrapping_offset(first), target[done..].as_mut_ptr());
            // SAFETY: the box lies in `source`, as just checked, and packs into `target` from `done`.
            unsafe { Copier::new(axes.iter().copied(), run).copy(from, to) }
        });
    }

    /// Cuts the `len` bytes from `at` into boxes, at most two for each axis. Calls `copy` with each
    /// one's position, its offset from `at`, its run, and its axes from strided to packed.
    pub(super) fn for_each_box(
        &self,
        at: u64,
        len: usize,
        mut copy: impl FnMut(i64, usize, usize, &[Axis]),
    ) {
        assert!(at.saturating_add(len as u64) <= self.len());
        let mut done = 0;
        while done < len {
            let (here, left) = (at + done as u64, (len - done) as u64);
            let run = self.run_left(here).min(left);
            let (mut axes, mut size) = (SmallVec::<[_; 4]>::new(), run);
            for &Loop { count, stride, turn } in &self.loops {
                // A loop is entered only with whole turns.
                if size != turn {
                    break;
                }
                let turns = (count - here / turn % count).min(left / turn);
                axes.push(Axis {
                    len: turns as usize,
                    source: stride as isize,
                    target: turn as isize,
                });
                size *= turns;
            }
            copy(self.position(here), done, run as usize, &axes);
            done += size as usize;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stretch_of_a_box_gathers_as_it_would_byte_by_byte() {
        let source: Vec<u8> = (0..=255).collect();
        for (first, element, axes) in [
            (3, 5, vec![]),
            (1, 2, vec![(3, 2), (2, 10), (3, 40)]),
            (0, 1, vec![(4, 6), (3, 2), (2, 1)]),
            (90, 2, vec![(3, -4), (1, 7), (4, -20)]),
            (9, 3, vec![(2, 0), (5, 3)]),
        ] {
            let mut positions: Vec<i64> = (first..first + element).collect();
            for &(count, stride) in &axes {
                let turn = |i| positions.iter().map(move |at| at + i * stride);
                positions = (0..count as i64).flat_map(turn).collect();
            }
            let runs = Runs::new(first, element as u64, axes.into_iter());
            let expected: Vec<_> = positions.iter().map(|&at| at as u8).collect();
            for (start, end) in (0..=expected.len()).flat_map(|e| (0..e).map(move |s| (s, e))) {
                let mut target = vec![0; end - start];
                runs.gather(start as u64, &source, 0, &mut target);
                assert_eq!(target, expected[start..end], "{runs:?}");
            }
            for position in (0..256).filter(|_| positions.is_sorted()) {
                let before = positions.partition_point(|&at| at < position) as u64;
                assert_eq!(runs.count_before(position as u64), before, "{runs:?}");
            }
        }
    }
}
