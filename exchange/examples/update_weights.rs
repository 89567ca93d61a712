//! A trainer on a 2 by 2 mesh updates the weights of inference workers, who shard them another way
//! and then hand them back. Each rank checks what it got against the checkpoint's own digest.
//!
//! The first four ranks train and the rest infer. Here they are two launches:
//!
//! ```sh
//! cargo build --release -p tensorwire-exchange --example update_weights
//! export TENSORWIRE_FOLDER=/tmp/update TENSORWIRE_SIZE=7
//! TENSORWIRE_FIRST_RANK=0 mpirun -n 4 target/release/examples/update_weights model.safetensors &
//! TENSORWIRE_FIRST_RANK=4 mpirun -n 3 target/release/examples/update_weights model.safetensors
//! ```

use std::fs::File;
use std::path::Path;

use memmap2::Mmap;
use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use sha2::{Digest, Sha256};
use tensorwire_exchange::driver::DType;
use tensorwire_exchange::mesh::{DistArray, MeshShape, Placement};
use tensorwire_exchange::{Error, ErrorKind, Job, JoinOptions, Reshard, Sharded, Tile, TileMut};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TRAINERS: usize = 4;

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or("usage: update_weights MODEL.safetensors")?;
    let job = JoinOptions::from_env()?.join()?;
    run(&job, path.as_ref())?;
    Ok(job.leave()?)
}

/// Returns the bytes that all ranks sent, as a multiple of the bytes that had to move.
pub(crate) fn run(job: &Job, checkpoint: &Path) -> Result<f64> {
    #[allow(unsafe_code)]
    // SAFETY: nothing changes the checkpoint while this runs.
    let file = unsafe { Mmap::map(&File::open(checkpoint)?)? };
    let is_trainer = job.rank() < TRAINERS;

    // A rank describes its own mesh only.
    let (mut tensors, mut weights) = (Vec::new(), Vec::new());
    for (name, tensor) in SafeTensors::deserialize(&file)?.tensors() {
        let shape: Vec<_> = tensor.shape().iter().map(|&len| len as u64).collect();
        let array =
            if is_trainer { trainer_layout(&shape) } else { worker_layout(&name, &shape, job) }?;
        weights.push(cut(&tensor, &array, job.rank())?);
        tensors.push(Sharded::new(name, dtype(&tensor)?, array));
    }
    let expected = digest(&weights);

    for trainers_send in [true, false] {
        let version = if is_trainer == trainers_send {
            let tiles: Vec<_> = weights.iter().map(|bytes| Tile::new(bytes)).collect();
            Reshard::new(job, &tensors, &[])?.update(7, &tiles, &mut [])?
        } else {
            weights.iter_mut().for_each(|bytes| bytes.fill(0));
            let mut tiles: Vec<_> = weights.iter_mut().map(|bytes| TileMut::new(bytes)).collect();
            Reshard::new(job, &[], &tensors)?.update(None, &[], &mut tiles)?
        };
        let differs = Error::new(ErrorKind::Mismatch, "the weights differ from the checkpoint");
        let is_sound = is_trainer == trainers_send || digest(&weights) == expected;
        job.agree(if is_sound { Ok(()) } else { Err(differs) })?;
        if job.rank() == 0 {
            let receivers = if trainers_send { "workers" } else { "trainers" };
            println!("the {receivers} hold version {version} of {} tensors", tensors.len());
        }
    }

    // Every rank has been filled once, from the other mesh.
    let needed = total(job, weights.iter().map(|bytes| bytes.len() as u64).sum())?;
    let sent = total(job, job.traffic().bytes_sent())?;
    if job.rank() == 0 {
        println!("all digests are equal; {sent} bytes were sent to move {needed}");
    }
    Ok(sent as f64 / needed as f64)
}

/// Fully sharded over `dp`, and matrices also by column over `tp`.
fn trainer_layout(shape: &[u64]) -> Result<DistArray> {
    let along =
        |axis| if axis < shape.len() { Placement::Shard(axis) } else { Placement::Replicate };
    Ok(DistArray::new(shape, &"dp=2,tp=2".parse()?, &[along(0), along(1)])?)
}

/// Tensor parallel: output projections by column, other matrices by row, the rest on every rank.
fn worker_layout(name: &str, shape: &[u64], job: &Job) -> Result<DistArray> {
    let placement = match shape.len() {
        0 | 1 => Placement::Replicate,
        _ => Placement::Shard(usize::from(name.contains("o_proj") || name.contains("down_proj"))),
    };
    let mesh = MeshShape::new([("tp", job.size() - TRAINERS)])?.with_first_rank(TRAINERS)?;
    Ok(DistArray::new(shape, &mesh, &[placement])?)
}

fn dtype(tensor: &TensorView<'_>) -> Result<DType> {
    match tensor.dtype() {
        safetensors::Dtype::BF16 => Ok(DType::BFloat16),
        safetensors::Dtype::F16 => Ok(DType::Float16),
        safetensors::Dtype::F32 => Ok(DType::Float32),
        other => Err(format!("this example takes no {other} weights").into()),
    }
}

/// `rank`'s tile of a whole tensor.
fn cut(tensor: &TensorView<'_>, array: &DistArray, rank: usize) -> Result<Vec<u8>> {
    let (size, mut tile) = (tensor.dtype().bitsize() / 8, Vec::new());
    for run in array.tiles(rank)[0].runs(array.array_shape())? {
        tile.extend_from_slice(&tensor.data()[run.start as usize * size..run.end as usize * size]);
    }
    Ok(tile)
}

fn digest(weights: &[Vec<u8>]) -> [u8; 32] {
    weights.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

fn total(job: &Job, own: u64) -> Result<u64> {
    let all = job.all_gather(&own.to_le_bytes())?.concat();
    Ok(all.as_chunks().0.iter().copied().map(u64::from_le_bytes).sum())
}
