//! A copy of a rank's state, so that the original may change while it is saved.

use std::convert::Infallible;
use std::ops::Range;

use tensorwire_codec::strided::{Piece, Sink, Source, Tile};
use tensorwire_codec::{ALIGNMENT, Buffer, Result};

use super::holding::place;
use super::state::{Branch, State, tiled_spec};
use crate::geometry::within;
use crate::layout::own_cells;

/// Owns a copy of a rank's tiles, in memory that the next copy reuses.
#[derive(Debug, Default)]
pub struct Snapshot {
    branches: Vec<Branch<Range<usize>>>,
    memory: Option<Buffer>,
}

impl Snapshot {
    /// Replaces its contents with what `rank` has in `state`. After an error it is empty.
    pub fn take(&mut self, rank: usize, state: &[State<'_>]) -> Result<()> {
        self.branches.clear();
        let (mut copies, mut end) = (Vec::new(), 0usize);
        let mut lay_out = |head, array, tiles: &'_ [_]| {
            let (spec, mut ranges) = (tiled_spec(head)?, Vec::new());
            for (own, tile) in own_cells(spec, array, rank, tiles.len())?.iter().zip(tiles) {
                let (placed, start) = (place(tile, spec, &own.region)?, end);
                if !own.region.is_empty() {
                    let source =
                        Source::from_iter([placed.piece(&within(&own.region, &own.region))]);
                    end = end.saturating_add(source.left());
                    copies.push((start..end, source));
                }
                ranges.push(start..end);
                end = end.checked_next_multiple_of(ALIGNMENT).unwrap_or(end);
            }
            Ok(ranges)
        };
        let branches =
            state.iter().map(|state| state.0.map(&mut lay_out)).collect::<Result<_>>()?;
        let kept = self.memory.take().filter(|memory| memory.len() >= end);
        let memory =
            self.memory.insert(kept.map_or_else(|| Buffer::for_overwrite(end as u64), Ok)?);
        for (range, mut source) in copies {
            Sink::from_iter([Piece::from(&mut memory[range])]).fill_from(&mut source);
        }
        self.branches = branches;
        Ok(())
    }

    /// The state as it was, to be saved by the same rank.
    pub fn state(&self) -> Vec<State<'_>> {
        let memory = self.memory.as_deref().unwrap_or_default();
        let tile = |range: &Range<usize>| Tile::new(&memory[range.clone()]);
        let states = self.branches.iter().map(|branch| {
            let Ok(tiled) =
                branch.map(&mut |_, _, all| Ok::<_, Infallible>(all.iter().map(tile).collect()));
            State(tiled)
        });
        states.collect()
    }
}
