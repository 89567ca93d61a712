//! Tiles that follow from placements on a mesh. Nothing is stored per rank, and no query's cost
//! depends on the number of ranks.

use super::cuts::{Cuts, Digit};
use super::{Placement, check_axis};
use crate::error::{Result, error};
use crate::{MeshShape, Region, Span};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Grid {
    mesh: MeshShape,
    placements: Vec<Placement>,
    axes: Vec<Cuts>,
    replicated: Vec<Digit>,
}

impl Grid {
    pub(super) fn new(shape: &[u64], mesh: &MeshShape, placements: &[Placement]) -> Result<Self> {
        let (found, expected) = (placements.len(), mesh.dims().len());
        if found != expected {
            return Err(error!(Mismatch, "mesh {mesh} needs {expected} placements, not {found}"));
        }
        let mut levels = vec![Vec::new(); shape.len()];
        let mut replicated = Vec::new();
        let mut stride = mesh.size();
        for ((_, extent), &placement) in mesh.dims().zip(placements) {
            stride /= extent;
            let digits = match placement {
                Placement::Replicate => &mut replicated,
                Placement::Shard(axis) => {
                    check_axis(axis, shape.len())?;
                    &mut levels[axis]
                }
            };
            if extent > 1 {
                digits.push(Digit { extent, stride });
            }
        }
        let axes = shape.iter().zip(levels).map(|(&len, levels)| Cuts::new(len, levels)).collect();
        Ok(Self { mesh: mesh.clone(), placements: placements.to_vec(), axes, replicated })
    }

    pub(super) fn mesh(&self) -> &MeshShape {
        &self.mesh
    }

    pub(super) fn placements(&self) -> &[Placement] {
        &self.placements
    }

    pub(super) fn is_even(&self) -> bool {
        self.axes.iter().all(Cuts::is_even)
    }

    pub(super) fn splits(&self, axis: usize) -> bool {
        self.axes[axis].is_cut()
    }

    pub(super) fn tile(&self, member: usize) -> Region {
        self.tile_at(self.mesh.find_rank(member).expect("only members have tiles"))
    }

    fn tile_at(&self, position: usize) -> Region {
        Region::of(self.axes.iter().map(|cuts| cuts.range(position).into()))
    }

    fn replicas(&self) -> usize {
        self.replicated.iter().map(|digit| digit.extent).product()
    }

    pub(super) fn meeting(&self, region: &Region) -> GridSet<'_> {
        let axes = self.axes.iter().zip(region.spans());
        GridSet { grid: self, axes: axes.map(|(cuts, &span)| Chunks::new(cuts, span)).collect() }
    }
}

/// The tiles that meet a region, numbered row-major by chunk on each axis and then by replica.
pub(crate) struct GridSet<'a> {
    grid: &'a Grid,
    axes: Vec<Chunks<'a>>,
}

impl GridSet<'_> {
    pub(super) fn len(&self) -> usize {
        self.axes.iter().map(|chunks| chunks.len).product::<usize>() * self.grid.replicas()
    }

    /// The rank whose tile has this number.
    pub(super) fn get(&self, number: usize) -> usize {
        self.grid.mesh.rank_unchecked(self.position(number))
    }

    fn position(&self, mut number: usize) -> usize {
        let mut position = 0;
        for digit in self.grid.replicated.iter().rev() {
            position += number % digit.extent * digit.stride;
            number /= digit.extent;
        }
        for chunks in self.axes.iter().rev() {
            position += chunks.position(number % chunks.len);
            number /= chunks.len;
        }
        position
    }

    pub(super) fn number_of(&self, rank: usize) -> Option<usize> {
        let position = self.grid.mesh.find_rank(rank)?;
        let mut number = 0;
        for chunks in &self.axes {
            number = number * chunks.len + chunks.number_at(position)?;
        }
        Some(self.grid.replicated.iter().fold(number, |n, d| n * d.extent + d.of(position)))
    }

    /// One replica of each tile.
    pub(super) fn distinct_tiles(&self) -> impl Iterator<Item = Region> {
        let firsts = (0..self.len()).step_by(self.grid.replicas());
        firsts.map(|number| self.grid.tile_at(self.position(number)))
    }
}

/// The chunks of one axis that a non-empty span meets, numbered from 0.
struct Chunks<'a> {
    cuts: &'a Cuts,
    span: Span,
    len: usize,
    /// The first chunk's ordinal. It is absent when steps are so long that every index has a chunk
    /// to itself: chunks are then numbered by index, so that those passed over cost nothing.
    first: Option<u64>,
}

impl<'a> Chunks<'a> {
    fn new(cuts: &'a Cuts, span: Span) -> Self {
        let first = (span.step() < cuts.widest()).then(|| cuts.ordinal(span.start()));
        let len = first.map_or(span.len(), |first| cuts.ordinal(span.stop() - 1) - first + 1);
        Self { cuts, span, len: len as usize, first }
    }

    /// What the chunk with this number adds to a mesh position.
    fn position(&self, number: usize) -> usize {
        self.cuts.position(match self.first {
            Some(first) => first + number as u64,
            None => self.cuts.ordinal(self.span.at(number as u64)),
        })
    }

    /// The number of the chunk at a mesh `position`, if the span meets it.
    fn number_at(&self, position: usize) -> Option<usize> {
        let range = self.cuts.range(position);
        let inside = self.span.positions_in(range.clone());
        let number = |first| self.cuts.ordinal(range.start) - first;
        (!inside.is_empty()).then(|| self.first.map_or(inside.start(), number) as usize)
    }
}
