//! The tiles that one rank has declared, and the check that a call's buffers are those.

use std::collections::HashMap;
use std::ops::Range;

use tensorwire_blocking_driver::strided::Placed;
use tensorwire_blocking_driver::{Cast, DType, Stores};
use tensorwire_mesh::{DistArray, Region};

use super::catalog::about;
use crate::error::error;
use crate::schedule::element_bytes;
use crate::{Result, Sharded, Tile, TileMut};

/// How many elements are cast at a time, which bounds the copy of a strided tile.
const CAST_LEN: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct Holdings {
    rank: usize,
    slots: Vec<Slot>,
    by_name: HashMap<String, Range<usize>>,
}

/// What a call expects of one of its buffers.
#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) dtype: DType,
    pub(crate) shape: Vec<u64>,
    pub(crate) element_bytes: usize,
}

impl Holdings {
    pub(crate) fn new(rank: usize, tensors: &[Sharded]) -> Result<Self> {
        let (mut slots, mut by_name) = (Vec::new(), HashMap::new());
        for Sharded { name, dtype, array, .. } in tensors {
            let (first, element_bytes) = (slots.len(), element_bytes(dtype).map_err(about(name))?);
            for shape in array.tiles(rank).iter().map(Region::shape) {
                let slot = Slot { name: name.clone(), dtype: dtype.clone(), shape, element_bytes };
                if slot.byte_len() > isize::MAX as usize {
                    return Err(error!(OverLimit, "a tile of {name:?} is larger than any memory"));
                }
                slots.push(slot);
            }
            if by_name.insert(name.clone(), first..slots.len()).is_some() {
                return Err(error!(Invalid, "{name:?} is declared twice"));
            }
        }
        Ok(Self { rank, slots, by_name })
    }

    pub(crate) fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// Where the tiles of `array`, as the whole job sees it, are among the slots.
    pub(crate) fn tiles(&self, name: &str, array: &DistArray) -> Result<Range<usize>> {
        match self.by_name.get(name).filter(|tiles| !tiles.is_empty()) {
            Some(tiles) => Ok(tiles.clone()),
            None if array.tiles(self.rank).iter().all(Region::is_empty) => Ok(0..0),
            None => Err(error!(
                Mismatch,
                "has not declared {name:?}, of which others say it holds a part"
            )),
        }
    }

    pub(crate) fn place<'a>(&self, tiles: &[Tile<'a>]) -> Result<Vec<Placed<'a, false>>> {
        self.check_count(tiles.len(), "source")?;
        let place = |(tile, slot): (&Tile<'a>, &Slot)| {
            tile.place(&slot.shape, slot.element_bytes).map_err(about(&slot.name))
        };
        tiles.iter().zip(&self.slots).map(place).collect()
    }

    pub(crate) fn place_mut<'a>(
        &self,
        tiles: &'a mut [TileMut<'_>],
    ) -> Result<Vec<Placed<'a, true>>> {
        self.check_count(tiles.len(), "destination")?;
        let placed = tiles.iter_mut().zip(&self.slots).map(|(tile, slot)| {
            tile.place(&slot.shape, slot.element_bytes).map_err(about(&slot.name))
        });
        placed.collect()
    }

    fn check_count(&self, given: usize, side: &str) -> Result<()> {
        match self.slots.len() {
            held if held == given => Ok(()),
            held => Err(error!(Invalid, "gave {given} {side} tiles, but holds {held}")),
        }
    }
}

impl Slot {
    pub(crate) fn byte_len(&self) -> usize {
        let extents = self.shape.iter().map(|&len| usize::try_from(len).unwrap_or(usize::MAX));
        extents.fold(self.element_bytes, usize::saturating_mul)
    }

    /// Fills `packed`, a row-major tile of this slot, from one that may be of another type.
    pub(crate) fn pack(
        &self,
        tile: &Placed<'_, false>,
        cast: Option<Cast>,
        packed: &mut [u8],
    ) -> Result<()> {
        if packed.is_empty() {
            return Ok(());
        }
        let (piece, mut scratch) = (tile.piece(&Region::whole(&self.shape)?), Vec::new());
        let Some(cast) = cast else {
            piece.read_with(0, packed, Stores::Streaming);
            return Ok(());
        };
        let (from, to) = (cast.source_width(), cast.target_width());
        for (packed, at) in packed.chunks_mut(CAST_LEN * to).zip((0..).step_by(CAST_LEN * from)) {
            cast.apply(piece.view(at, packed.len() / to * from, &mut scratch), packed)?;
        }
        Ok(())
    }
}
