//! Plans the filling of ghost cells on a Cartesian grid.
//!
//! Each axis is solved alone, with a periodic one unrolled so that tiles repeat on both sides. Being
//! within a halo's width is mutual, so one walk over the nearby tiles gives both what a rank
//! receives and what it sends. A transfer takes one nearby tile from each axis.

use std::ops::Range;

use super::{Transfer, Transfers};
use crate::array::{TileId, chunk};
use crate::error::{Result, check_count, error};
use crate::{Cart, Part, Region, Span};

/// A ghost cell exchange for an array whose first axes are sharded over the dimensions of a
/// [`Cart`].
///
/// Each rank stores its tile with `widths[axis]` ghost cells on both sides of each of those axes,
/// and transfers locate elements in that padded buffer. A halo may be wider than the next tile.
/// Ghost cells beyond an edge that does not wrap are left alone, as are those of an empty tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Halo {
    cart: Cart,
    axes: Vec<Axis>,
    corners: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Axis {
    len: u64,
    parts: usize,
    width: u64,
    periodic: bool,
}

/// A tile along one axis, `laps` periods away from where the array has it.
#[derive(Clone, Copy, PartialEq)]
struct Image {
    coord: usize,
    laps: i8,
}

impl Halo {
    /// Takes one width per grid dimension. Axes of `shape` beyond those are kept whole, unpadded.
    /// On a periodic dimension the width is at most the length of the axis.
    pub fn new(cart: &Cart, shape: &[u64], widths: &[u64]) -> Result<Self> {
        let ndim = cart.dims().len();
        check_count("halo widths", widths.len(), ndim)?;
        if shape.len() < ndim {
            return Err(error!(Mismatch, "shape {shape:?} has fewer than the grid's {ndim} axes"));
        }
        let mut axes = Vec::new();
        let mut padded = Vec::new();
        for (axis, &len) in shape.iter().enumerate() {
            let (parts, width, periodic) = match widths.get(axis) {
                Some(&width) => (cart.dims()[axis], width, cart.periods()[axis]),
                None => (1, 0, false),
            };
            if periodic && width > len {
                return Err(error!(OutOfRange, "a halo of {width} laps a periodic axis of {len}"));
            }
            let total = width.checked_mul(2).and_then(|ghosts| ghosts.checked_add(len));
            padded.push(total.ok_or_else(|| error!(Overflow, "a halo of {width} is too wide"))?);
            axes.push(Axis { len, parts, width, periodic });
        }
        Region::whole(&padded)?;
        Ok(Self { cart: cart.clone(), axes, corners: true })
    }

    /// Whether to fill the ghost cells that lie diagonally from the tile, as is the default. A star
    /// stencil does not read them.
    #[must_use]
    pub fn with_corners(self, corners: bool) -> Self {
        Self { corners, ..self }
    }

    /// The elements that `rank` owns: its tile without the ghost cells.
    pub fn interior(&self, rank: usize) -> Result<Part> {
        let coords = self.coords(rank)?;
        let own = self.axes.iter().zip(&coords).map(|(axis, &coord)| axis.tile(coord));
        let (global, local) = (own.zip(&self.axes))
            .map(|(tile, axis)| (Span::from(tile.clone()), axis.padded(&tile, &tile)))
            .unzip();
        Ok(self.part(&coords, global, local))
    }

    /// What `rank` sends, receives and, where an axis wraps onto itself, copies.
    pub fn for_rank(&self, rank: usize) -> Result<Transfers> {
        let own = self.coords(rank)?;
        let (mut sends, mut incoming) = (Vec::new(), Vec::new());
        if self.interior(rank)?.global().is_empty() {
            return Ok(Transfers::new(sends, incoming));
        }
        for images in self.neighbors(&own) {
            let peer: Vec<_> = images.iter().map(|image| image.coord).collect();
            incoming.push(self.transfer(&images, &own));
            if peer != own {
                let seen_by_peer =
                    |(&coord, image): (_, &Image)| Image { coord, laps: -image.laps };
                let mirrored: Vec<_> = own.iter().zip(&images).map(seen_by_peer).collect();
                sends.push(self.transfer(&mirrored, &peer));
            }
        }
        Ok(Transfers::new(sends, incoming))
    }

    /// The grid coordinates of `rank`, with 0 for each axis that is kept whole.
    fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        let mut coords = self.cart.coords(rank)?;
        coords.resize(self.axes.len(), 0);
        Ok(coords)
    }

    /// The tiles that reach into the ghost cells of the non-empty tile at `own`.
    fn neighbors(&self, own: &[usize]) -> impl Iterator<Item = Vec<Image>> {
        // Each choice of images so far, and whether it has left the tile on some axis.
        let mut choices = vec![(Vec::new(), false)];
        for (axis, &coord) in self.axes.iter().zip(own) {
            let nearby = axis.nearby(coord);
            let mut longer = Vec::new();
            for (images, left) in &choices {
                for &image in &nearby {
                    let leaves = image != Image { coord, laps: 0 };
                    if self.corners || !(*left && leaves) {
                        longer.push(([&images[..], &[image]].concat(), *left || leaves));
                    }
                }
            }
            choices = longer;
        }
        choices.into_iter().filter_map(|(images, left)| left.then_some(images))
    }

    /// What the tile at `to` gets from the one that it sees as `images`.
    fn transfer(&self, images: &[Image], to: &[usize]) -> Transfer {
        let (mut global, mut source, mut destination) = (Vec::new(), Vec::new(), Vec::new());
        for ((axis, &image), &to) in self.axes.iter().zip(images).zip(to) {
            let (piece, ghost) = axis.overlap(image, to);
            source.push(axis.padded(&piece, &axis.tile(image.coord)));
            destination.push(ghost);
            global.push(piece.into());
        }
        let from: Vec<_> = images.iter().map(|image| image.coord).collect();
        Transfer {
            region: Region::of(global.clone()),
            source: self.part(&from, global.clone(), source),
            destination: self.part(to, global, destination),
        }
    }

    fn part(&self, coords: &[usize], global: Vec<Span>, local: Vec<Span>) -> Part {
        let axes = || self.axes.iter().zip(coords);
        let rank = axes().fold(0, |rank, (axis, coord)| rank * axis.parts + coord);
        let padded_len = |(axis, &c): (&Axis, _)| Span::from(axis.tile(c)).len() + 2 * axis.width;
        Part {
            id: TileId { rank, index: 0 },
            tile_shape: axes().map(padded_len).collect(),
            global: Region::of(global),
            local: Region::of(local),
        }
    }
}

impl Axis {
    fn tile(&self, coord: usize) -> Range<u64> {
        chunk(self.len, self.parts as u64, coord as u64)
    }

    /// Where `piece` of `tile` lies in the padded buffer.
    fn padded(&self, piece: &Range<u64>, tile: &Range<u64>) -> Span {
        (piece.start - tile.start + self.width..piece.end - tile.start + self.width).into()
    }

    /// The padded tile at `coord`, moved `laps` periods back. It can reach outside the array.
    fn window(&self, coord: usize, laps: i8) -> Range<i128> {
        let (tile, width) = (self.tile(coord), i128::from(self.width));
        let shift = i128::from(laps) * i128::from(self.len);
        i128::from(tile.start) - width - shift..i128::from(tile.end) + width - shift
    }

    /// The tiles that meet the padded tile at `coord`, itself included.
    fn nearby(&self, coord: usize) -> Vec<Image> {
        let tile_len = self.len.div_ceil(self.parts as u64);
        let mut images = Vec::new();
        for laps in if self.periodic { -1..=1 } else { 0..=0 } {
            let seen = clamp(&self.window(coord, laps), &(0..self.len));
            if !seen.is_empty() {
                let coords = seen.start / tile_len..=(seen.end - 1) / tile_len;
                images.extend(coords.map(|coord| Image { coord: coord as usize, laps }));
            }
        }
        images
    }

    /// The indices that `image` gives to the tile at `to`, and where they go in its padded buffer.
    fn overlap(&self, image: Image, to: usize) -> (Range<u64>, Span) {
        let window = self.window(to, image.laps);
        let piece = clamp(&window, &self.tile(image.coord));
        let local = |index: u64| (i128::from(index) - window.start) as u64;
        let ghost = local(piece.start)..local(piece.end);
        (piece, ghost.into())
    }
}

fn clamp(range: &Range<i128>, bounds: &Range<u64>) -> Range<u64> {
    let clamp = |index: i128| index.clamp(bounds.start.into(), bounds.end.into()) as u64;
    clamp(range.start)..clamp(range.end)
}
