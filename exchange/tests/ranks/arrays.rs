//! Distributed arrays of `uint32` whose every element says where it belongs.

use bytemuck::{cast_slice, cast_slice_mut};
use tensorwire_exchange::driver::DType;
use tensorwire_exchange::mesh::{DistArray, MeshShape, Placement, Region};
use tensorwire_exchange::{Sharded, Tile, TileMut};

pub(crate) type Buffers = Vec<Vec<u32>>;

pub(crate) fn placed(shape: &[u64], mesh: &str, first_rank: usize, placements: &str) -> DistArray {
    let mesh = mesh.parse::<MeshShape>().unwrap().with_first_rank(first_rank).unwrap();
    DistArray::new(shape, &mesh, &Placement::parse_list(placements).unwrap()).unwrap()
}

pub(crate) fn tensor(name: &str, array: DistArray) -> Sharded {
    Sharded::new(name, DType::UInt32, array)
}

/// The flat indices of a region's elements, plus `base`.
pub(crate) fn numbered(region: &Region, shape: &[u64], base: u32) -> Vec<u32> {
    region.runs(shape).unwrap().flatten().map(|index| base + index as u32).collect()
}

/// `rank`'s tiles, with numbers that differ by name and by version.
pub(crate) fn contents(tensors: &[Sharded], rank: usize, version: u32) -> Buffers {
    let of_one = |tensor: &Sharded| {
        let (array, name) = (tensor.array(), tensor.name().bytes().map(u32::from).sum::<u32>());
        let number =
            |tile: &Region| numbered(tile, array.array_shape(), (version << 28) + (name << 16));
        array.tiles(rank).iter().map(number).collect::<Vec<_>>()
    };
    tensors.iter().flat_map(of_one).collect()
}

pub(crate) fn tiles(buffers: &Buffers) -> Vec<Tile<'_>> {
    buffers.iter().map(|buffer| Tile::new(cast_slice(buffer))).collect()
}

pub(crate) fn tiles_mut(buffers: &mut Buffers) -> Vec<TileMut<'_>> {
    buffers.iter_mut().map(|buffer| TileMut::new(cast_slice_mut(buffer))).collect()
}
