//! What it takes rank 0, which has most to merge, to plan a save and a load of a large job.
//!
//! What its two children would send it is made beforehand. No data is moved.

use std::time::Duration;

use anyhow::{Result, ensure};
use tensorwire_blocking_driver::strided::{Tile, TileMut};
use tensorwire_blocking_driver::{DType, Head, Limits, Preamble, TensorSpec};
use tensorwire_checkpoint::{
    Catalog, Horizon, LoadPlan, Manifest, SaveId, SavePlan, State, Target, Wants,
};
use tensorwire_mesh::Placement::{Replicate, Shard};
use tensorwire_mesh::{DistArray, MeshShape};

use crate::machine;
use crate::measure::timed;

const TENSORS: usize = 1000;

/// The time, and the growth of resident memory in KiB.
type Usage = (Duration, Option<u64>);

pub(crate) struct Planning {
    pub(crate) ranks: usize,
    pub(crate) step: &'static str,
    pub(crate) time: Duration,
    pub(crate) peak_kib: Option<u64>,
    pub(crate) manifest_bytes: usize,
}

pub(crate) fn measure() -> Result<Vec<Planning>> {
    eprintln!("planning checkpoints");
    let mut plannings = Vec::new();
    for ranks in [1024, 16_384] {
        let (manifest, saving) = save(ranks)?;
        for (step, (time, peak_kib)) in [("save", saving), ("load", load(ranks, &manifest)?)] {
            plannings.push(Planning {
                ranks,
                step,
                time,
                peak_kib,
                manifest_bytes: manifest.len(),
            });
        }
    }
    Ok(plannings)
}

/// Matrices that are cut by rows over `dp` and by columns over `tp`, and vectors that are not cut.
/// Each comes with rank 0's tile.
fn model(ranks: usize, tp: usize) -> Result<Vec<(Head, DistArray, Vec<u8>)>> {
    let mesh = MeshShape::new([("dp", ranks / tp), ("tp", tp)])?;
    let tensor = |index| {
        let (shape, placements): (&[u64], _) = match index % 5 {
            0 => (&[1024], [Replicate; 2]),
            _ => (&[ranks as u64, 1024], [Shard(0), Shard(1)]),
        };
        let head = Head::keyed(format!("layers.{index}"), TensorSpec::new(DType::UInt8, shape)?);
        let array = DistArray::new(shape, &mesh, &placements)?;
        let tile = vec![0; array.tiles(0)[0].len() as usize];
        Ok((head, array, tile))
    };
    (0..TENSORS).map(tensor).collect()
}

/// What each of rank 0's children sends, for the half of the other ranks that it stands for.
fn children<T: borsh::BorshSerialize>(
    ranks: usize,
    merged: impl Fn(&[usize]) -> tensorwire_blocking_driver::Result<T>,
) -> Result<Vec<Vec<u8>>> {
    let half = |first| Ok(borsh::to_vec(&merged(&Vec::from_iter((first..ranks).step_by(2)))?)?);
    [1, 2].into_iter().map(half).collect()
}

fn measured<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Usage)> {
    let (outcome, peak) = machine::peak_growth(|| timed(work));
    outcome.map(|(result, time)| (result, (time, peak)))
}

fn save(ranks: usize) -> Result<(Vec<u8>, Usage)> {
    let model = model(ranks, 8)?;
    let state =
        Vec::from_iter(model.iter().map(|(head, array, tile)| {
            State::sharded(head.clone(), array.clone(), [Tile::new(tile)])
        }));
    let children = children(ranks, |ranks| Catalog::new(&state, ranks))?;
    let seals = vec![borsh::from_slice(&borsh::to_vec(&[1u64 << 30, 0])?)?; ranks];
    measured(|| {
        let mut catalog = Catalog::new(&state, &[0])?;
        for child in &children {
            catalog = catalog.merge(borsh::from_slice(child)?, |rank| rank)?;
        }
        let plan =
            SavePlan::new(borsh::from_slice(&borsh::to_vec(&catalog)?)?, ranks, |rank| rank)?;
        plan.share(0, &state)?;
        Ok(plan.manifest(SaveId(0), &Preamble::default(), &seals)?)
    })
}

/// Onto a mesh of another shape.
fn load(ranks: usize, manifest: &[u8]) -> Result<Usage> {
    let (mut model, mut targets) = (model(ranks, 2)?, Vec::new());
    for (head, array, tile) in &mut model {
        let (path, spec) = (head.key().into_iter().collect(), head.as_spec().cloned());
        targets.extend(
            spec.map(|spec| Target::sharded(path, spec, array.clone(), [TileMut::new(tile)])),
        );
    }
    let parse = || Manifest::parse(manifest, Limits::default());
    let children = children(ranks, |ranks| Wants::new(&parse()?, &targets, ranks))?;
    let (steps, usage) = measured(|| {
        let manifest = parse()?;
        let mut wants = Wants::new(&manifest, &targets, &[0])?;
        for child in &children {
            wants = wants.merge(borsh::from_slice(child)?)?;
        }
        let mut plan = LoadPlan::new(&manifest, wants, (0, ranks), &mut targets)?;
        let mut steps = 0;
        loop {
            let horizon = plan.horizon()?;
            steps += plan.reads(horizon)?.len();
            steps += plan.moves()?.receives.len();
            if horizon == Horizon::END {
                return Ok(steps);
            }
        }
    })?;
    ensure!(steps > 0, "rank 0 neither reads nor receives");
    Ok(usage)
}
