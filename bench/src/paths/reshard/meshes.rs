//! Resharding a model from four ranks to three others, against the same pieces sent by hand with
//! `MPI_Isend` and `MPI_Irecv`. Both go over loopback TCP, or both through their shared memory,
//! between the same processes and buffers.
//!
//! The benchmark starts itself under `mpirun`, and tells rank 0 which way to time next.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mpi::traits::CommunicatorCollectives;
use tempfile::TempDir;
use tensorwire_blocking_driver::{Buffer, DType};
use tensorwire_exchange::{JoinOptions, Reshard, Sharded, Tile, TileMut};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Plan};

use super::by_hand::ByHand;
use super::{ELEMENT_BYTES, model};
use crate::measure::{Case, OURS, timed};

pub(crate) const MPI: &str = "mpi";
const TRAINERS: usize = 4;
const WORKERS: usize = 3;
/// The system and the name of each way.
const WAYS: [(&str, &str); 3] = [(OURS, "ours"), (MPI, "packed"), (MPI, "datatypes")];

/// What carries both systems' bytes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Medium {
    Tcp,
    SharedMemory,
}

/// `split` is `rows`, where every piece is contiguous at both ends, or `blocks`, where few are.
pub(crate) fn cases(split: &str, medium: Medium) -> Result<Vec<Case>> {
    let ranks = Rc::new(RefCell::new(Ranks::start(split, medium)?));
    let case = |(system, way)| {
        let ranks = ranks.clone();
        Case::new(system, move |_| ranks.borrow_mut().time(way))
    };
    Ok(WAYS.map(case).into())
}

struct Ranks {
    mpirun: Child,
    answers: BufReader<ChildStdout>,
    _folder: TempDir,
}

impl Ranks {
    /// `mpirun` listens on every address, so it gets a network of its own.
    fn start(split: &str, medium: Medium) -> Result<Self> {
        let folder = TempDir::new()?;
        // `vader` is Open MPI's shared memory, with its single copy where the system allows that.
        let (btl, shares) =
            if medium == Medium::Tcp { ("tcp,self", "0") } else { ("vader,self", "1") };
        let mut mpirun = Command::new("unshare")
            .args([
                "--map-root-user",
                "--net",
                "sh",
                "-c",
                r#"ip link set lo up && exec "$@""#,
                "-",
            ])
            .args(["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"])
            .args(["--mca", "pml", "ob1", "--mca", "btl", btl])
            .args(["--mca", "btl_tcp_if_include", "lo", "-n", &(TRAINERS + WORKERS).to_string()])
            .arg(std::env::current_exe()?)
            .args(["--reshard-rank", split])
            .env("TENSORWIRE_FOLDER", folder.path())
            .env("TENSORWIRE_SHARED_MEMORY", shares)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start unshare")?;
        let answers = BufReader::new(mpirun.stdout.take().context("no pipe from mpirun")?);
        Ok(Self { mpirun, answers, _folder: folder })
    }

    fn time(&mut self, way: &str) -> Result<Duration> {
        writeln!(self.mpirun.stdin.as_ref().context("no pipe to mpirun")?, "{way}")?;
        let mut answer = String::new();
        self.answers.read_line(&mut answer)?;
        let nanos = answer.trim().parse().with_context(|| format!("the ranks said {answer:?}"))?;
        Ok(Duration::from_nanos(nanos))
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        // This closes their input, at which the ranks end.
        let _ = self.mpirun.wait();
    }
}

/// The life of one rank under `mpirun`.
pub(crate) fn rank_main(split: &str) -> Result<()> {
    let universe = mpi::initialize().context("MPI was already initialised")?;
    let job = JoinOptions::from_env()?.join()?;
    let (rank, plans) = (job.rank(), plans(split == "blocks")?);
    let is_trainer = rank < TRAINERS;
    let side = if is_trainer { Plan::source } else { Plan::destination };

    let contents = |(number, plan)| contents(number, side(plan), rank);
    let expected = plans.iter().enumerate().map(contents).collect::<Result<Vec<_>>>()?;
    let mut tiles = expected.clone();
    // The names sort as the plans do, so both systems pick the same replicas.
    let declare =
        |(number, plan)| Sharded::new(format!("{number:03}"), DType::BFloat16, side(plan).clone());
    let tensors: Vec<_> = plans.iter().enumerate().map(declare).collect();
    let (sources, destinations) = tensors.split_at(if is_trainer { tensors.len() } else { 0 });
    let mut reshard = Reshard::new(&job, sources, destinations)?;
    let mut by_hand = ByHand::new(universe.world(), &plans, rank)?;

    // Between trials the ranks sleep in tensorwire's calls, as MPI's would spin.
    let mut orders = io::stdin().lines();
    loop {
        tiles.iter_mut().filter(|_| !is_trainer).for_each(|tile| tile.fill(0));
        let order = if rank == 0 { orders.next().transpose()? } else { None };
        let way = job.broadcast(0, order.unwrap_or_default().as_bytes())?;
        if way.is_empty() {
            return Ok(());
        }
        let ((), time) = timed(|| {
            match &way[..] {
                b"packed" => by_hand.packed(&mut tiles),
                b"datatypes" => by_hand.with_datatypes(&mut tiles),
                _ if is_trainer => {
                    let tiles: Vec<_> = tiles.iter().map(|tile| Tile::new(tile)).collect();
                    reshard.update_in_place(None, &tiles, &mut [])?;
                }
                _ => {
                    let mut tiles: Vec<_> =
                        tiles.iter_mut().map(|tile| TileMut::new(tile)).collect();
                    reshard.update_in_place(None, &[], &mut tiles)?;
                }
            }
            anyhow::Ok(())
        })?;
        if way != b"ours" {
            // MPI may still hold the last barrier's messages, and sends only while it is called.
            universe.world().barrier();
        }
        // A rank that checked at once would take a core from those still being timed.
        job.barrier()?;
        ensure!(tiles == expected, "rank {rank} does not hold what was sent");
        job.barrier()?;
        if rank == 0 {
            println!("{}", time.as_nanos());
        }
    }
}

fn plans(in_blocks: bool) -> Result<Vec<Plan>> {
    use Placement::{Replicate, Shard};
    let trainers: MeshShape = "dp=2,tp=2".parse()?;
    let workers = MeshShape::new([("tp", WORKERS)])?.with_first_rank(TRAINERS)?;
    let plan = |(number, (shape, axis))| {
        let (from, to) = match axis {
            None => ([Replicate, Replicate], Replicate),
            Some(axis) if in_blocks => ([Shard(0), Shard(1)], Shard(axis)),
            Some(_) => ([Shard(0), Shard(0)], Shard(0)),
        };
        let source = DistArray::new(shape, &trainers, &from)?;
        Ok(Plan::new(&source, &DistArray::new(shape, &workers, &[to])?)?.with_rotation(number))
    };
    model().enumerate().map(plan).collect()
}

/// `rank`'s tile, whose every element follows from its place in the whole tensor.
fn contents(number: usize, array: &DistArray, rank: usize) -> Result<Buffer> {
    let region = &array.tiles(rank)[0];
    let mut tile = Buffer::for_overwrite(region.len() * ELEMENT_BYTES as u64)?;
    for (element, index) in
        tile.as_chunks_mut().0.iter_mut().zip(region.runs(array.array_shape())?.flatten())
    {
        let noise = (index + ((number as u64) << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        *element = ((noise >> 48) as u16).to_le_bytes();
    }
    Ok(tile)
}
