//! What stands in the manifest for an item that is stored in the shard files: a tensor of its type
//! and shape, in an extension layout whose one buffer says where.

use std::sync::{Arc, OnceLock};

use tensorwire_codec::{
    Buffer, Composite, DType, Head, Item, Result, Rule, Tensor, TensorSpec, Value, check_headroom,
};
use tensorwire_mesh::{DistArray, Region};

use crate::error::of_mesh;
use crate::seating::{Cut, Cuts, Seating};
use crate::tree::Tree;
use crate::wire::opaque;

/// The attribute, set to `true`, of a map that holds one member for each rank, keyed by that rank.
pub const PER_RANK: &str = "tensorwire.per_rank";

pub(super) const BOXES: &str = "tensorwire.pieces";
pub(super) const GRID: &str = "tensorwire.grid";
pub(super) const RANKS: &str = "tensorwire.ranks";
pub(super) const WHOLE: &str = "tensorwire.whole";
pub(super) const SEATS: &str = "tensorwire.seats";
pub(super) const FILES: &str = "tensorwire.files";

/// The items of a manifest, numbered in its order. A stub's head shows a plain tensor, or a map.
pub(crate) type Items = Tree<Option<Stub>>;

#[derive(Debug)]
pub(crate) enum Stub {
    Whole(Spot),
    /// A per-rank map, with a member in the file of each rank that holds cell 0.
    Ranks(Arc<Seating>),
    Boxes(Boxes),
    Grid(Grid),
}

/// A top-level item of one rank's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spot {
    pub(crate) rank: usize,
    /// Only version 1 has positions. Later ones find an item by its key.
    pub(crate) position: Option<usize>,
}

impl From<usize> for Spot {
    fn from(rank: usize) -> Self {
        Self { rank, position: None }
    }
}

/// Pieces that are listed one by one.
#[derive(Debug)]
pub(crate) struct Boxes {
    pub(crate) pieces: Vec<(Spot, Region)>,
    array: OnceLock<DistArray>,
}

/// Pieces that follow from cuts. Each cell is cut once more into slabs, which are stored by its
/// holders in turn, from the one in the place `first`.
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) cuts: Cuts,
    pub(crate) seating: Arc<Seating>,
    pub(crate) first: usize,
    /// One chunk means no cut.
    pub(crate) slabs: Cut,
}

impl Boxes {
    pub(crate) fn new(pieces: Vec<(Spot, Region)>) -> Self {
        Self { pieces, array: OnceLock::new() }
    }

    /// The array whose ranks are the pieces.
    pub(crate) fn array(&self, shape: &[u64]) -> Result<DistArray> {
        if let Some(array) = self.array.get() {
            return Ok(array.clone());
        }
        check_headroom(box_memory(self.pieces.len(), shape.len()))?;
        let boxes = self.pieces.iter().map(|(_, region)| vec![region.clone()]).enumerate();
        let array = DistArray::from_boxes(shape, boxes).map_err(of_mesh)?;
        Ok(self.array.get_or_init(|| array).clone())
    }
}

impl Grid {
    /// The array whose ranks are the pieces, some of which may be empty.
    pub(crate) fn array(&self, shape: &[u64]) -> Result<DistArray> {
        let slabs = Some(self.slabs).filter(|slabs| slabs.chunks > 1);
        Cuts(self.cuts.0.iter().copied().chain(slabs).collect()).array(shape)
    }

    pub(crate) fn rank_of(&self, piece: usize) -> usize {
        let holders = self.seating.holders(piece / self.slabs.chunks);
        holders[(self.first + piece % self.slabs.chunks) % holders.len()].rank()
    }

    /// The piece that is stored by the holder of `cell` in this `place`, if any is.
    pub(crate) fn piece_of(&self, cell: usize, place: usize) -> Option<usize> {
        let holders = self.seating.holders(cell).len();
        let slab = (place + holders - self.first % holders) % holders;
        (slab < self.slabs.chunks).then(|| cell * self.slabs.chunks + slab)
    }
}

/// More than it takes to check or to index that many boxes.
pub(crate) fn box_memory(count: usize, axes: usize) -> u64 {
    count as u64 * (768 + 160 * axes as u64)
}

pub(crate) fn is_per_rank<B>(item: &Item<B>) -> bool {
    item.attributes().get(PER_RANK) == Some(&Value::Bool(true))
}

/// The type and shape that a stub shows for the item of `head`.
pub(crate) fn shown_spec(head: &Head) -> Result<TensorSpec> {
    let spec = head.whole_spec();
    let (dtype, shape) = spec.map_or((&DType::UInt8, &[0][..]), |s| (s.dtype(), s.shape()));
    TensorSpec::new(dtype.clone(), shape)
}

/// Checks that `regions` cover a tensor exactly once, by making them the members of a partition.
pub(crate) fn check_cover<'a>(
    spec: &TensorSpec,
    regions: impl Iterator<Item = &'a Region>,
) -> Result<()> {
    let member = |region: &Region| {
        let spec = opaque(&TensorSpec::new(spec.dtype().clone(), region.shape())?, BOXES, 0)?;
        Ok(Item::new(Tensor::new(spec, [Buffer::copy_from(&[])?])?).with_origin(region.offset()))
    };
    let members = regions.map(member).collect::<Result<Vec<_>>>()?;
    Composite::new(Rule::Partition(spec.clone()), members).map(drop)
}
