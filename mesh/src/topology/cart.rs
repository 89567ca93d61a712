//! Cartesian grids of ranks, each dimension periodic or not.

use super::{Neighborhood, SendSlot, Topology};
use crate::error::{Result, check_count, check_rank, error};
use crate::shape::{count_ranks, unravel};

/// A row-major grid of ranks, as made by `MPI_Cart_create`. With no dimensions it is one rank.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cart {
    dims: Vec<usize>,
    periods: Vec<bool>,
}

impl Cart {
    /// A grid with the given extents, each at least 1, which wraps where `periods` is true.
    pub fn new(dims: &[usize], periods: &[bool]) -> Result<Self> {
        check_count("periodic flags", periods.len(), dims.len())?;
        count_ranks(dims)?;
        Ok(Self { dims: dims.to_vec(), periods: periods.to_vec() })
    }

    /// Like [`new`](Self::new), on the first ranks of a group, which must have enough. The rest are
    /// not members.
    pub fn in_group(group_size: usize, dims: &[usize], periods: &[bool]) -> Result<Self> {
        let cart = Self::new(dims, periods)?;
        if cart.size() > group_size {
            return Err(error!(Mismatch, "grid {dims:?} needs more than {group_size} ranks"));
        }
        Ok(cart)
    }

    /// Each dimension's extent.
    pub fn dims(&self) -> &[usize] {
        &self.dims
    }

    /// Whether each dimension wraps.
    pub fn periods(&self) -> &[bool] {
        &self.periods
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.dims.iter().product()
    }

    /// The coordinates of `rank`.
    pub fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        check_rank(rank, self.size())?;
        Ok(unravel(rank, &self.dims))
    }

    /// The rank at `coords`. Any coordinate wraps on a periodic dimension.
    pub fn rank(&self, coords: &[i64]) -> Result<usize> {
        check_count("coordinates", coords.len(), self.dims.len())?;
        let rank = coords.iter().enumerate().try_fold(0, |rank, (dim, &coord)| {
            Some(rank * self.dims[dim] + self.wrap(dim, coord.into())?)
        });
        rank.ok_or_else(|| error!(OutOfRange, "{coords:?} is outside grid {:?}", self.dims))
    }

    fn wrap(&self, dim: usize, coord: i128) -> Option<usize> {
        let wrapped = coord.rem_euclid(self.dims[dim] as i128);
        (self.periods[dim] || wrapped == coord).then_some(wrapped as usize)
    }

    /// `(source, destination)`: the ranks at `-displacement` and `+displacement` from `rank` along
    /// `dim`, or `None` past an edge that does not wrap.
    pub fn shift(
        &self,
        rank: usize,
        dim: usize,
        displacement: i64,
    ) -> Result<(Option<usize>, Option<usize>)> {
        check_rank(rank, self.size())?;
        if dim >= self.dims.len() {
            return Err(error!(OutOfRange, "grid {:?} has no dimension {dim}", self.dims));
        }
        let stride: usize = self.dims[dim + 1..].iter().product();
        let coord = rank / stride % self.dims[dim];
        let moved = |by| Some(rank - coord * stride + self.wrap(dim, coord as i128 + by)? * stride);
        Ok((moved(-i128::from(displacement)), moved(displacement.into())))
    }

    /// For each dimension, the rank on the -1 side and then the one on the +1 side.
    pub fn neighbors(&self, rank: usize) -> Result<Vec<Option<usize>>> {
        check_rank(rank, self.size())?;
        let sides = (0..self.dims.len()).map(|dim| self.shift(rank, dim, 1).map(<[_; 2]>::from));
        Ok(sides.collect::<Result<Vec<_>>>()?.into_flattened())
    }

    /// The sub-grid of the ranks that agree with `rank` on every dimension not marked to `remain`.
    pub fn sub(&self, rank: usize, remain: &[bool]) -> Result<SubCart> {
        check_count("flags of dimensions to keep", remain.len(), self.dims.len())?;
        let cart = Self { dims: Vec::new(), periods: Vec::new() };
        let mut sub = SubCart { cart, rank: 0, origin: 0, strides: Vec::new() };
        let mut stride = self.size();
        for (dim, coord) in self.coords(rank)?.into_iter().enumerate() {
            stride /= self.dims[dim];
            if remain[dim] {
                sub.cart.dims.push(self.dims[dim]);
                sub.cart.periods.push(self.periods[dim]);
                sub.strides.push(stride);
                sub.rank = sub.rank * self.dims[dim] + coord;
            } else {
                sub.origin += coord * stride;
            }
        }
        Ok(sub)
    }
}

impl Topology for Cart {
    fn size(&self) -> usize {
        self.size()
    }

    fn neighborhood(&self, rank: usize) -> Result<Neighborhood> {
        let destinations = self.neighbors(rank)?;
        // What comes from the -1 side was sent to that rank's +1 side, and the other way round.
        let source =
            |(slot, peer): (usize, &Option<_>)| Some(SendSlot { rank: (*peer)?, slot: slot ^ 1 });
        let sources = destinations.iter().enumerate().map(source).collect();
        Ok(Neighborhood { sources, destinations })
    }
}

/// One rank's group from [`Cart::sub`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SubCart {
    cart: Cart,
    rank: usize,
    origin: usize,
    strides: Vec<usize>,
}

impl SubCart {
    /// The grid of the dimensions that were kept.
    pub fn cart(&self) -> &Cart {
        &self.cart
    }

    /// The asking rank's new rank in that grid.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The members' ranks in the parent grid, in the order of their new ranks.
    pub fn parent_ranks(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.cart.size()).map(|rank| {
            let coords = unravel(rank, &self.cart.dims);
            self.origin + coords.iter().zip(&self.strides).map(|(c, s)| c * s).sum::<usize>()
        })
    }
}
