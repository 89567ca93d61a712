//! A grid in two halves: how a tensor is cut into cells, and which ranks hold each cell.
//!
//! The first is a few numbers for each tensor. The second is a few for each rank, and is shared by
//! all the tensors that are cut over the same mesh dimensions.

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::Result;
use tensorwire_mesh::{DistArray, MeshShape, Placement};

use crate::error::{error, of_mesh};

/// Each cut divides what the earlier ones left, as a [`Placement::Shard`] does. Cells are numbered
/// with the last cut's chunk fastest.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize,
)]
pub(crate) struct Cuts(pub(crate) Vec<Cut>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) struct Cut {
    pub(crate) axis: usize,
    pub(crate) chunks: usize,
}

impl Cuts {
    /// How many cells there are, if the cuts are sound for a tensor of `axes`.
    pub(crate) fn cell_count(&self, axes: usize) -> Option<usize> {
        let more = |count: usize, cut: &Cut| {
            count.checked_mul(cut.chunks).filter(|_| cut.chunks > 1 && cut.axis < axes)
        };
        self.0.iter().try_fold(1, more)
    }

    /// The array whose ranks are the cells.
    pub(crate) fn array(&self, shape: &[u64]) -> Result<DistArray> {
        self.cell_count(shape.len()).ok_or_else(|| error!(Damaged, "malformed cuts"))?;
        let dims = self.0.iter().enumerate().map(|(dim, cut)| (dim.to_string(), cut.chunks));
        let placements = Vec::from_iter(self.0.iter().map(|cut| Placement::Shard(cut.axis)));
        let array = MeshShape::new(dims).and_then(|mesh| DistArray::new(shape, &mesh, &placements));
        array.map_err(of_mesh)
    }
}

/// Says that a rank holds a cell.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, BorshSerialize, BorshDeserialize,
)]
pub(crate) struct Seat {
    pub(crate) cell: u32,
    pub(crate) rank: u32,
}

impl Seat {
    pub(crate) fn new(cell: usize, rank: usize) -> Result<Self> {
        match (cell.try_into(), rank.try_into()) {
            (Ok(cell), Ok(rank)) => Ok(Self { cell, rank }),
            _ => Err(error!(OverLimit, "ranks and tiles are limited to 2^32")),
        }
    }

    pub(crate) fn rank(self) -> usize {
        self.rank as usize
    }
}

/// Seats that are in order, distinct, not none, and of ranks that exist.
#[derive(Debug)]
pub(crate) struct Seating {
    seats: Vec<Seat>,
    /// The number of cells, if those that are held are the first so many.
    cell_count: Option<usize>,
    least_holders: usize,
}

impl Seating {
    pub(crate) fn new(seats: Vec<Seat>, rank_count: usize) -> Result<Self> {
        if let Some(seat) = seats.iter().find(|seat| seat.rank() >= rank_count) {
            return Err(error!(Damaged, "there is no file of rank {}", seat.rank));
        }
        let Some(last) = seats.last().filter(|_| seats.is_sorted_by(|a, b| a < b)) else {
            return Err(error!(Damaged, "a malformed seating"));
        };
        let cells = || seats.chunk_by(|a, b| a.cell == b.cell);
        let cell_count = Some(cells().count()).filter(|count| count - 1 == last.cell as usize);
        let least_holders = cells().map(<[_]>::len).min().unwrap_or(0);
        Ok(Self { seats, cell_count, least_holders })
    }

    pub(crate) fn seats(&self) -> &[Seat] {
        &self.seats
    }

    /// Whether the cells that are held are just those that `cuts` make of a tensor of `axes`.
    pub(crate) fn fills(&self, cuts: &Cuts, axes: usize) -> bool {
        self.cell_count.is_some() && self.cell_count == cuts.cell_count(axes)
    }

    /// How many ranks hold the cell that fewest do.
    pub(crate) fn least_holders(&self) -> usize {
        self.least_holders
    }

    /// Lowest rank first.
    pub(crate) fn holders(&self, cell: usize) -> &[Seat] {
        let rest = &self.seats[self.seats.partition_point(|seat| (seat.cell as usize) < cell)..];
        &rest[..rest.partition_point(|seat| seat.cell as usize == cell)]
    }

    /// The place of `rank` among the holders of `cell`.
    pub(crate) fn place(&self, cell: usize, rank: usize) -> Option<usize> {
        self.holders(cell).binary_search_by_key(&rank, |seat| seat.rank()).ok()
    }
}
