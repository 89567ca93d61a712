//! A distributed array's layout as ranks tell it to each other, and the way there and back.

use std::collections::{BTreeMap, HashMap};

use borsh::{BorshDeserialize, BorshSerialize};
use sha2::{Digest, Sha256};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Region};

use crate::Result;
use crate::error::error;
use crate::protocol::{broken, encode};

#[derive(PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(super) enum Layout {
    Placed {
        mesh: MeshId,
        sharded_axes: Vec<Option<usize>>,
    },
    /// Each rank's boxes, as offset and shape.
    Boxes(Vec<(usize, Vec<[Vec<u64>; 2]>)>),
}

/// A digest of a mesh. A mesh may take space for each rank, so tensors only name theirs.
type MeshId = [u8; 32];

pub(super) type Meshes = BTreeMap<MeshId, Mesh>;

#[derive(PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct Mesh {
    extents: Vec<usize>,
    /// The ranks by position, as the first and the count of each consecutive run.
    runs: Vec<[usize; 2]>,
}

/// Describes one rank's layouts, walking each mesh once however many tensors share it.
pub(super) struct Describer<'a> {
    group_size: usize,
    ids: HashMap<&'a MeshShape, MeshId>,
    pub(super) meshes: Meshes,
}

/// Turns any rank's layouts back into arrays, building each mesh once.
pub(super) struct Rebuilder<'a> {
    group_size: usize,
    meshes: &'a Meshes,
    built: HashMap<MeshId, MeshShape>,
}

impl<'a> Describer<'a> {
    pub(super) fn new(group_size: usize) -> Self {
        Self { group_size, ids: HashMap::new(), meshes: Meshes::new() }
    }

    pub(super) fn layout(&mut self, array: &'a DistArray) -> Result<Layout> {
        let Some((shape, placements)) = array.placements() else {
            let corners = |tile: Region| [tile.offset(), tile.shape()];
            let boxes = |member| {
                Ok((self.check(member)?, array.tiles(member).into_iter().map(corners).collect()))
            };
            return array.ranks().map(boxes).collect::<Result<_>>().map(Layout::Boxes);
        };
        if !self.ids.contains_key(shape) {
            let mesh = self.mesh(shape)?;
            let id = Sha256::digest(encode(&mesh)?).into();
            self.ids.insert(shape, id);
            self.meshes.insert(id, mesh);
        }
        let axis = |placement: &Placement| match *placement {
            Placement::Replicate => Ok(None),
            Placement::Shard(axis) => Ok(Some(axis)),
            other => Err(error!(Unsupported, "cannot reshard the placement {other}")),
        };
        let sharded_axes = placements.iter().map(axis).collect::<Result<_>>()?;
        Ok(Layout::Placed { mesh: self.ids[shape], sharded_axes })
    }

    fn mesh(&self, shape: &MeshShape) -> Result<Mesh> {
        let mut runs: Vec<[usize; 2]> = Vec::new();
        for member in shape.ranks() {
            self.check(member)?;
            match runs.last_mut() {
                Some([first, count]) if *first + *count == member => *count += 1,
                _ => runs.push([member, 1]),
            }
        }
        Ok(Mesh { extents: shape.extents(), runs })
    }

    fn check(&self, member: usize) -> Result<usize> {
        match self.group_size {
            size if member < size => Ok(member),
            size => Err(error!(Invalid, "rank {member} is not among the {size} ranks")),
        }
    }
}

impl Layout {
    /// Whether it lists no rank, as when the rank that declared it is outside the tensor's mesh.
    pub(super) fn is_vacant(&self) -> bool {
        matches!(self, Self::Boxes(members) if members.is_empty())
    }
}

impl<'a> Rebuilder<'a> {
    pub(super) fn new(group_size: usize, meshes: &'a Meshes) -> Self {
        Self { group_size, meshes, built: HashMap::new() }
    }

    pub(super) fn array(&mut self, shape: &[u64], layout: &Layout) -> Result<DistArray> {
        match layout {
            Layout::Placed { mesh, sharded_axes } => {
                if !self.built.contains_key(mesh) {
                    let built = self.mesh(self.meshes.get(mesh).ok_or_else(broken)?)?;
                    self.built.insert(*mesh, built);
                }
                let placement =
                    |axis: &Option<_>| axis.map_or(Placement::Replicate, Placement::Shard);
                let placements: Vec<_> = sharded_axes.iter().map(placement).collect();
                Ok(DistArray::new(shape, &self.built[mesh], &placements)?)
            }
            Layout::Boxes(members) => {
                let mut boxes = Vec::new();
                for (member, tiles) in members {
                    if *member >= self.group_size {
                        return Err(broken());
                    }
                    let tiles = tiles.iter().map(|[offset, shape]| Region::new(offset, shape));
                    boxes.push((*member, tiles.collect::<Result<_, _>>()?));
                }
                Ok(DistArray::from_boxes(shape, boxes)?)
            }
        }
    }

    fn mesh(&self, Mesh { extents, runs }: &Mesh) -> Result<MeshShape> {
        // A run of 16 bytes can name any number of ranks, so the group bounds them before they
        // are spelled out.
        let (size, mut ranks) = (self.group_size, Vec::new());
        for &[first, count] in runs {
            if count > size.saturating_sub(first.max(ranks.len())) {
                return Err(broken());
            }
            ranks.extend(first..first + count);
        }
        let dims = extents.iter().enumerate().map(|(dim, &extent)| (dim.to_string(), extent));
        Ok(MeshShape::new(dims)?.with_ranks(ranks)?)
    }
}

#[cfg(test)]
mod tests {
    use super::{Layout, Mesh, Rebuilder};
    use crate::ErrorKind::{Damaged, Invalid, Mismatch};

    #[test]
    fn a_peers_layout_stays_within_the_group() {
        const MAX: usize = usize::MAX;
        let on_mesh = || Layout::Placed { mesh: [0; 32], sharded_axes: vec![None] };
        let placed = |extent, runs: &[[usize; 2]]| {
            (on_mesh(), Some(Mesh { extents: vec![extent], runs: runs.to_vec() }))
        };
        for ((layout, mesh), expected) in [
            (placed(4, &[[2, 2], [0, 2]]), Ok(vec![2, 3, 0, 1])),
            (placed(2, &[[0, MAX]]), Err(Damaged)),
            (placed(MAX, &[[0, MAX]]), Err(Damaged)),
            (placed(2, &[[MAX, 2]]), Err(Damaged)),
            (placed(2, &[[3, 2]]), Err(Damaged)),
            (placed(8, &[[0, 4], [0, 4]]), Err(Damaged)),
            (placed(2, &[[1, 1], [1, 1]]), Err(Invalid)),
            (placed(MAX, &[[0, 4]]), Err(Mismatch)),
            ((on_mesh(), None), Err(Damaged)),
            ((Layout::Boxes(vec![(3, vec![])]), None), Ok(vec![3])),
            ((Layout::Boxes(vec![(4, vec![])]), None), Err(Damaged)),
        ] {
            let meshes = mesh.into_iter().map(|mesh| ([0; 32], mesh)).collect();
            let array = Rebuilder::new(4, &meshes).array(&[5], &layout);
            assert_eq!(array.map(|a| Vec::from_iter(a.ranks())).map_err(|e| e.kind()), expected);
        }
    }
}
