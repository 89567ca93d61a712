//! Where the bytes of a tile that is saved come from.

use std::fmt;
use std::sync::Arc;

use tensorwire_codec::strided::{Placed, Source, Tile};
use tensorwire_codec::{Buffer, Result, Stores, TensorSpec};
use tensorwire_mesh::Region;

use crate::error::error;
use crate::geometry::within;
use crate::layout::element_bytes;

/// The elements of one tile.
#[derive(Clone, Debug)]
pub enum Supply<'a> {
    /// In the caller's memory.
    Lent(Tile<'a>),
    /// Row-major, in memory that does not change. A snapshot shares it instead of copying it.
    Frozen(Arc<Buffer>),
    /// In memory that this process cannot address, such as a GPU's.
    Fetched(&'a dyn Fetch),
}

/// Brings a tile to the host a little at a time.
pub trait Fetch: fmt::Debug + Sync {
    /// Gives `take` the elements of `region`, a box within the tile, in row-major order.
    fn fetch(&self, region: &Region, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// A [`Supply`] that is known to be a certain box of a tensor.
#[derive(Debug)]
pub(super) struct Supplied<'a> {
    pub(super) region: Region,
    element_bytes: usize,
    memory: Memory<'a>,
}

#[derive(Debug)]
enum Memory<'a> {
    Near(Placed<'a, false>),
    Far(&'a dyn Fetch),
}

impl<'a> From<Tile<'a>> for Supply<'a> {
    fn from(tile: Tile<'a>) -> Self {
        Self::Lent(tile)
    }
}

impl<'a> Supplied<'a> {
    pub(super) fn new(supply: &'a Supply<'_>, spec: &TensorSpec, region: Region) -> Result<Self> {
        match supply {
            Supply::Lent(tile) => Self::of_tile(tile, spec, region),
            Supply::Frozen(bytes) => Self::of_tile(&Tile::new(bytes), spec, region),
            Supply::Fetched(far) => {
                Ok(Self { region, element_bytes: element_bytes(spec), memory: Memory::Far(*far) })
            }
        }
    }

    pub(super) fn of_tile(tile: &Tile<'a>, spec: &TensorSpec, region: Region) -> Result<Self> {
        let element_bytes = element_bytes(spec);
        let memory = Memory::Near(tile.place(&region.shape(), element_bytes)?);
        Ok(Self { region, element_bytes, memory })
    }

    pub(super) fn byte_len(&self) -> usize {
        (self.region.len() as usize).saturating_mul(self.element_bytes)
    }

    /// Gives `take` the bytes of a `part` of the box. Only short runs are copied, through `scratch`.
    pub(super) fn read(
        &self,
        part: &Region,
        scratch: &mut Vec<u8>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let part = within(part, &self.region);
        match &self.memory {
            Memory::Near(placed) => {
                let mut source = Source::from_iter([placed.piece(&part)]);
                while source.left() > 0 {
                    take(source.next_chunk(scratch))?;
                }
                Ok(())
            }
            Memory::Far(far) => {
                let wrong = || error!(Misuse, "what was fetched of {part} has another size");
                let mut left = part.len().saturating_mul(self.element_bytes as u64);
                far.fetch(&part, &mut |bytes| {
                    left = left.checked_sub(bytes.len() as u64).ok_or_else(wrong)?;
                    take(bytes)
                })?;
                if left == 0 { Ok(()) } else { Err(wrong()) }
            }
        }
    }

    /// Fills `packed`, which has [`byte_len`](Self::byte_len) bytes.
    pub(super) fn pack(&self, mut packed: &mut [u8]) -> Result<()> {
        match &self.memory {
            _ if packed.is_empty() => {}
            Memory::Near(placed) => {
                let whole = placed.piece(&within(&self.region, &self.region));
                whole.read_with(0, packed, Stores::Streaming);
            }
            Memory::Far(_) => self.read(&self.region, &mut Vec::new(), |bytes| {
                let room = packed.split_off_mut(..bytes.len()).expect("`read` checks the size");
                room.copy_from_slice(bytes);
                Ok(())
            })?,
        }
        Ok(())
    }
}
