//! Rows that time bookkeeping, not bytes: validating a partition, finding a tensor, planning.

use std::rc::Rc;

use anyhow::{Result, ensure};
use hurray_core::layout::{CompositeLayout, CompositionRule};
use hurray_core::{CompositeValidator, ElementType, LayoutDescriptor, ShardDescriptor};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use tensorwire_blocking_driver::{Archive, Composite, DType, Item, Rule, Tensor, TensorSpec};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Plan};

use crate::measure::{Case, OURS, timed};
use crate::systems::{self, Hurray, Safetensors, System, Tensorwire};
use crate::workload::noise;

const TILE: [u64; 2] = [4, 4];

/// The shape of a grid of `count` tiles, a multiple of 100, and their origins in scattered order.
fn grid(count: u64) -> ([u64; 2], impl Iterator<Item = [u64; 2]>) {
    let cells = (0..count).map(move |index| index * 7919 % count);
    let origins = cells.map(|cell| [cell / 100 * TILE[0], cell % 100 * TILE[1]]);
    ([count / 100 * TILE[0], 100 * TILE[1]], origins)
}

pub(crate) fn our_partition(count: u64) -> Result<Case> {
    let (shape, origins) = grid(count);
    let rule = Rule::Partition(TensorSpec::new(DType::Float32, shape)?);
    let tile = Item::new(Tensor::zeroed(DType::Float32, TILE)?);
    let mut members: Vec<_> = origins.map(|origin| tile.clone().with_origin(origin)).collect();
    Ok(Case::new(OURS, move |_| {
        let (whole, time) = timed(|| Composite::new(rule.clone(), std::mem::take(&mut members)))?;
        members = whole.into_parts().1;
        Ok(time)
    }))
}

pub(crate) fn hurray_partition(count: u64) -> Result<Case> {
    let (shape, origins) = grid(count);
    let layout = CompositeLayout::new(CompositionRule::Partition, count as u32)?;
    let whole = (ElementType::Float32, &shape[..], LayoutDescriptor::Composite(layout));
    let head = Hurray::descriptor(whole, None, None)?;
    let members = origins.map(|origin| {
        let shard = ShardDescriptor::new(shape.into(), origin.into())?;
        let dense = (ElementType::Float32, &TILE[..], LayoutDescriptor::RowMajor);
        Hurray::descriptor(dense, Some(64), Some(shard))
    });
    let members = members.collect::<Result<Vec<_>>>()?;
    let theirs = Case::new(Hurray::NAME, move |_| {
        let validate = || {
            let mut validator = CompositeValidator::new(&head)?;
            members.iter().try_for_each(|member| validator.push_member(member))?;
            validator.finish()
        };
        Ok(timed(validate)?.1)
    });
    Ok(theirs.once(count > 10_000))
}

/// Opens a file of `count` tensors of 16 bytes with 12-byte names, and reads one by its name.
pub(crate) fn open_one(count: usize) -> Result<Vec<Case>> {
    let noise = noise(16 * count)?;
    let names: Vec<_> = (0..count).map(|index| format!("rows.{index:07}")).collect();
    let tensors = || names.iter().zip(noise.chunks(16));
    let folder = Rc::new(tempfile::tempdir()?);

    let mut writer = Tensorwire::create(&folder.path().join(OURS))?;
    let spec = TensorSpec::new(DType::Float32, [4])?;
    tensors().try_for_each(|(name, bytes)| writer.write_tensor(name, &spec, bytes))?;
    writer.finish()?;
    let views =
        tensors().map(|(name, bytes)| Ok((name, TensorView::new(Dtype::F32, vec![4], bytes)?)));
    let views = views.collect::<Result<Vec<_>>>()?;
    safetensors::serialize_to_file(views, None, &folder.path().join(Safetensors::NAME))?;

    let case = |system, read: fn(&std::path::Path, &str) -> Result<Vec<u8>>| {
        let (folder, wanted) = (folder.clone(), count * 2 / 3);
        let (name, expected) = (names[wanted].clone(), noise.slice(16 * wanted..16 * wanted + 16));
        Case::new(system, move |_| {
            let path = folder.path().join(system);
            let (bytes, time) = timed(|| read(&path, &name))?;
            ensure!(bytes == expected, "{name:?} is not what was written");
            Ok(time)
        })
    };
    let ours = case(OURS, |path, name| {
        let archive = Archive::open(path)?;
        Ok(Tensorwire::bytes(&archive.read(&archive.entry_by_name(name)?)?).into())
    });
    let theirs = case(Safetensors::NAME, |path, name| {
        Ok(SafeTensors::deserialize(&systems::map(path)?)?.tensor(name)?.data().into())
    });
    Ok(vec![ours, theirs.once(true)])
}

/// Plans one rank's share of 1,000 tensors, from 32 × `workers` ranks to `workers` others.
///
/// The tensors grow with the meshes, so that the rank has the same transfers at any size.
pub(crate) fn plan(workers: usize) -> Result<Case> {
    use Placement::{Replicate, Shard};
    let from = MeshShape::new([("dp", workers * 4), ("tp", 8)])?;
    let to = MeshShape::new([("dp", workers / 8), ("tp", 8)])?.with_first_rank(from.size())?;
    let rank = from.size() + workers / 2;
    let plan_all = move || {
        let mut receives = 0;
        for index in 0..1000 {
            let shape = [workers as u64 * 64, 1024 + 8 * index as u64];
            let placements = [[Shard(0), Replicate][index % 2], Shard(1)];
            let source = DistArray::new(&shape, &from, &placements)?;
            let destination = DistArray::new(&shape, &to, &placements)?;
            let plan = Plan::new(&source, &destination)?.with_rotation(index);
            receives += plan.for_rank(rank).receives().len();
        }
        anyhow::Ok(receives)
    };
    Ok(Case::new(OURS, move |_| {
        let (receives, time) = timed(&plan_all)?;
        // A sharded tensor comes in 32 pieces, and a replicated one whole.
        ensure!(receives == 500 * 32 + 500, "the rank has {receives} transfers");
        Ok(time)
    }))
}
