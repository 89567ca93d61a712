//! One rank's transfers of many tiles, gathered by peer so that each pair of ranks shares one flow.

use std::collections::BTreeMap;

use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{Part, Region, Transfers};

use crate::Result;
use crate::error::error;
use crate::group::Moves;
use tensorwire_blocking_driver::strided::{Piece, Placed};

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// By member; this rank's own entries are its local copies.
    pub(crate) sends: BTreeMap<usize, Vec<Spot>>,
    pub(crate) receives: BTreeMap<usize, Vec<Spot>>,
}

/// Some elements of one of the call's tiles.
#[derive(Debug)]
pub(crate) struct Spot {
    pub(crate) tile: usize,
    pub(crate) region: Region,
}

impl Schedule {
    /// Adds one array's transfers, given where its tiles start among the call's sources and
    /// destinations. All ranks must add their arrays in one order.
    pub(crate) fn add(
        &mut self,
        transfers: &Transfers,
        first_source: usize,
        first_destination: usize,
    ) {
        let spot =
            |first, part: &Part| Spot { tile: first + part.tile(), region: part.local().clone() };
        for transfer in transfers.sends().iter().chain(transfers.local()) {
            let spots = self.sends.entry(transfer.receiver()).or_default();
            spots.push(spot(first_source, transfer.source()));
        }
        for transfer in transfers.receives().iter().chain(transfers.local()) {
            let spots = self.receives.entry(transfer.sender()).or_default();
            spots.push(spot(first_destination, transfer.destination()));
        }
    }

    /// Finds the transfers in memory.
    pub(crate) fn bind<'a>(
        &self,
        sources: &[Placed<'a, false>],
        destinations: &[Placed<'a, true>],
    ) -> Moves<'a> {
        self.moves(|spot| sources[spot.tile].piece(&spot.region), destinations)
    }

    /// Finds a halo's transfers, which read and write the same `tiles`.
    #[allow(unsafe_code)]
    pub(crate) fn bind_halo<'a>(&self, tiles: &[Placed<'a, true>]) -> Moves<'a> {
        // SAFETY: a halo reads the interior, and writes only the ghost cells around it.
        self.moves(|spot| unsafe { tiles[spot.tile].piece_unchecked(&spot.region) }.into(), tiles)
    }

    #[allow(unsafe_code)]
    fn moves<'a>(
        &self,
        read: impl Fn(&Spot) -> Piece<'a, false> + Copy,
        destinations: &[Placed<'a, true>],
    ) -> Moves<'a> {
        // SAFETY: a plan writes each element of a destination once.
        let written =
            |spot: &Spot| unsafe { destinations[spot.tile].piece_unchecked(&spot.region) };
        let sends = self.sends.iter().map(|(&to, spots)| (to, spots.iter().map(read).collect()));
        let receives = self.receives.iter();
        let receives = receives.map(|(&from, spots)| (from, spots.iter().map(written).collect()));
        Moves { sends: sends.collect(), receives: receives.collect() }
    }

    /// The bytes that go to each member, given those of an element of each source tile.
    pub(crate) fn bytes_sent(&self, widths: Vec<u64>) -> impl Iterator<Item = (usize, u64)> {
        self.sends.iter().map(move |(&to, spots)| {
            (to, spots.iter().map(|spot| spot.region.len() * widths[spot.tile]).sum())
        })
    }

    /// The source tile of each piece for the member `to`.
    pub(crate) fn tiles_sent(&self, to: usize) -> impl Iterator<Item = usize> {
        self.sends.get(&to).into_iter().flatten().map(|spot| spot.tile)
    }

    /// The destination tiles that `moves`, from [`bind`](Self::bind), have begun to write.
    pub(crate) fn written_tiles<'a>(&'a self, moves: &'a Moves<'_>) -> impl Iterator<Item = usize> {
        let begun = moves.receives.iter().map(|(_, sink)| sink.pieces_begun());
        self.receives.values().zip(begun).flat_map(|(spots, n)| &spots[..n]).map(|spot| spot.tile)
    }
}

/// The size of an element that can be addressed on its own.
pub(crate) fn element_bytes(dtype: &DType) -> Result<usize> {
    match dtype.bits() {
        bits if bits.is_multiple_of(8) => Ok(bits as usize / 8),
        _ => Err(error!(Unsupported, "{dtype} is packed, so it cannot be cut: move it as uint8")),
    }
}
