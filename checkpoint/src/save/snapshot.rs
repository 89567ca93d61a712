//! A copy of a rank's state, so that the original may change while it is saved.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;

use tensorwire_codec::strided::Tile;
use tensorwire_codec::{ALIGNMENT, Buffer, Result};

use super::state::{Branch, State, tiled_spec};
use super::supply::{Supplied, Supply};
use crate::layout::own_cells;

/// Owns a copy of a rank's tiles, in memory that the next copy reuses.
#[derive(Debug, Default)]
pub struct Snapshot {
    branches: Vec<Branch<Kept>>,
    memory: Option<Buffer>,
}

#[derive(Debug)]
enum Kept {
    Copied(Range<usize>),
    Frozen(Arc<Buffer>),
}

impl Snapshot {
    /// Replaces its contents with what `rank` has in `state`. After an error it is empty.
    pub fn take(&mut self, rank: usize, state: &[State<'_>]) -> Result<()> {
        self.clear();
        let (mut copies, mut end) = (Vec::new(), 0usize);
        let mut lay_out = |head, array, tiles| {
            let (spec, tiles): (_, &[Supply<'_>]) = (tiled_spec(head)?, tiles);
            let cells = own_cells(spec, array, rank, tiles.len())?;
            let kept = cells.into_iter().zip(tiles).map(|(own, supply)| {
                let tile = Supplied::new(supply, spec, own.region)?;
                if let Supply::Frozen(bytes) = supply {
                    return Ok(Kept::Frozen(bytes.clone()));
                }
                let range = end..end.saturating_add(tile.byte_len());
                end = range.end.checked_next_multiple_of(ALIGNMENT).unwrap_or(range.end);
                copies.push((range.clone(), tile));
                Ok(Kept::Copied(range))
            });
            kept.collect::<Result<_>>()
        };
        let branches =
            state.iter().map(|state| state.0.map(&mut lay_out)).collect::<Result<_>>()?;
        let kept = self.memory.take().filter(|memory| memory.len() >= end);
        let memory =
            self.memory.insert(kept.map_or_else(|| Buffer::for_overwrite(end as u64), Ok)?);
        copies.into_iter().try_for_each(|(range, tile)| tile.pack(&mut memory[range]))?;
        self.branches = branches;
        Ok(())
    }

    /// Lets go of its contents, and keeps its own memory for the next copy.
    pub fn clear(&mut self) {
        self.branches.clear();
    }

    /// The state as it was, to be saved by the same rank.
    pub fn state(&self) -> Vec<State<'_>> {
        let memory = self.memory.as_deref().unwrap_or_default();
        let tile = |kept: &Kept| match kept {
            Kept::Copied(range) => Supply::Lent(Tile::new(&memory[range.clone()])),
            Kept::Frozen(bytes) => Supply::Frozen(bytes.clone()),
        };
        let states = self.branches.iter().map(|branch| {
            let Ok(tiled) =
                branch.map(&mut |_, _, all| Ok::<_, Infallible>(all.iter().map(tile).collect()));
            State(tiled)
        });
        states.collect()
    }
}
