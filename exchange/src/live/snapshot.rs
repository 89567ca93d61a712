//! One rank's tiles as they were at one `publish`, in the published types, side by side.

use std::ops::Range;
use std::sync::Arc;

use tensorwire_blocking_driver::strided::{Piece, Placed};
use tensorwire_blocking_driver::{ALIGNMENT, Buffer, Cast, DType};
use tensorwire_mesh::Region;

use super::blocks::{Blocks, Spot};
use super::message::{Offer, Part, broken};
use crate::error::error;
use crate::reshard::{Holdings, Slot};
use crate::{Result, Sharded, Tile};

/// How many times over one link may ask for a rank's bytes, and what it may ask for in any case.
const MAX_COPIES: usize = 16;
const MIN_ALLOWANCE: usize = 64 << 20;

pub(super) struct Snapshot {
    pub(super) offer: Arc<Offer>,
    pub(super) bytes: Arc<Buffer>,
}

/// Where each tile lies in every snapshot of a rank.
#[derive(Debug)]
pub(super) struct Shelf {
    /// The caller's tiles, in the caller's types.
    pub(super) given: Holdings,
    places: Vec<Place>,
    /// The tiles of each tensor of the catalog.
    tensors: Vec<Range<usize>>,
    pub(super) block_bytes: usize,
}

#[derive(Debug)]
struct Place {
    slot: Slot,
    cast: Option<Cast>,
    bytes: Range<usize>,
}

/// What is published of `tensors` if floats are to be of type `dtype`.
pub(super) fn as_published(tensors: &[Sharded], dtype: Option<&DType>) -> Result<Vec<Sharded>> {
    let published = |tensor: &Sharded| match dtype {
        Some(to) if Cast::for_model(tensor.dtype(), to)?.is_some() => Ok(tensor.as_type(to)),
        _ => Ok(tensor.clone()),
    };
    tensors.iter().map(published).collect()
}

impl Shelf {
    /// For a `rank` that has `given` tensors, which it has put in the `catalog` as `published`.
    pub(super) fn new(
        rank: usize,
        [given, published, catalog]: [&[Sharded]; 3],
        block_bytes: usize,
    ) -> Result<Self> {
        let (given, published) = (Holdings::new(rank, given)?, Holdings::new(rank, published)?);
        let (mut places, mut end) = (Vec::new(), 0usize);
        for (from, to) in given.slots().iter().zip(published.slots()) {
            let cast = (from.dtype != to.dtype).then(|| Cast::new(&from.dtype, &to.dtype));
            let start = end.next_multiple_of(ALIGNMENT);
            end = start.saturating_add(to.byte_len()).min(isize::MAX as usize);
            places.push(Place { slot: to.clone(), cast: cast.transpose()?, bytes: start..end });
        }
        let tiles = |tensor: &Sharded| published.tiles(tensor.name(), tensor.array());
        let tensors = catalog.iter().map(tiles).collect::<Result<_>>()?;
        Ok(Self { given, places, tensors, block_bytes })
    }

    pub(super) fn byte_len(&self) -> usize {
        self.places.last().map_or(0, |place| place.bytes.end)
    }

    pub(super) fn places(&self) -> impl Iterator<Item = (Range<usize>, &DType)> {
        self.places.iter().map(|place| (place.bytes.clone(), &place.slot.dtype))
    }

    pub(super) fn fill(&self, snapshot: &mut [u8], tiles: &[Placed<'_, false>]) -> Result<()> {
        let fill = |(place, tile): (&Place, _)| {
            place.slot.pack(tile, place.cast, &mut snapshot[place.bytes.clone()])
        };
        self.places.iter().zip(tiles).try_for_each(fill)
    }

    /// Checks what a subscriber asks for.
    pub(super) fn blocks(&self, lanes: &[Vec<Part>]) -> Result<Blocks> {
        let allowance = self.byte_len().saturating_mul(MAX_COPIES).max(MIN_ALLOWANCE);
        let (mut blocks, mut left) = (Blocks::new(self.block_bytes), allowance);
        for lane in lanes {
            let spots = lane.iter().map(|part| self.spot(part)).collect::<Option<Vec<_>>>();
            let spots = spots.ok_or_else(|| broken("it asks for elements that are not here"))?;
            let slot = |spot: &Spot| &self.places[spot.tile].slot;
            let first = slot(spots.first().ok_or_else(|| broken("a lane is empty"))?);
            for spot in &spots {
                if slot(spot).dtype != first.dtype {
                    return Err(broken("a lane mixes types"));
                }
                let bytes = spot.region.len() as usize * first.element_bytes;
                left = left.checked_sub(bytes).ok_or_else(|| {
                    error!(
                        OverLimit,
                        "a subscriber may ask this rank for {allowance} bytes at most"
                    )
                })?;
            }
            blocks.add_lane(&first.dtype, spots);
        }
        Ok(blocks)
    }

    fn spot(&self, part: &Part) -> Option<Spot> {
        let tile = self.tensors.get(part.tensor)?.clone().nth(part.tile)?;
        let spans = part.view.spans().ok()?;
        let region = Region::whole(&self.places[tile].slot.shape).ok()?.slice(&spans).ok()?;
        (region.spans() == spans && !region.is_empty()).then_some(Spot { tile, region })
    }

    pub(super) fn piece<'a>(&self, snapshot: &'a [u8], spot: &Spot) -> Piece<'a, false> {
        let Place { slot, bytes, .. } = &self.places[spot.tile];
        let tile = Tile::new(&snapshot[bytes.clone()]).place(&slot.shape, slot.element_bytes);
        tile.expect("a place is as long as its tile").piece(&spot.region)
    }
}
