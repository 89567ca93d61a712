//! A model from one rank to another on this machine, in place, against its bare bytes over loopback
//! TCP. Each system keeps its connection from trial to trial, and all fill the same buffers.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tempfile::TempDir;
use tensorwire_blocking_driver::{Buffer, DType};
use tensorwire_exchange::{Job, JoinOptions, Reshard, Sharded, Tile, TileMut};
use tensorwire_mesh::{DistArray, MeshShape, Placement};

use super::{ELEMENT_BYTES, model};
use crate::measure::{Case, OURS, RAW};
use crate::paths::links::{both_ends, loopback};
use crate::systems::{Raw, System};
use crate::workload::{Element, Sample, Workload, noise};

/// The sender's tensors, and the receiver's buffers for them.
struct Model {
    workload: Arc<Workload>,
    buffers: RefCell<Vec<Buffer>>,
}

pub(crate) fn cases() -> Result<Vec<Case>> {
    let model = Rc::new(Model::new()?);
    let bare = Raw::prepare(&model.workload)?.into_iter().map(|raw| bare(model.clone(), raw));
    bare.chain([ours(model.clone())]).collect()
}

fn bare(model: Rc<Model>, raw: Raw) -> Result<Case> {
    let (source, sink) = loopback()?;
    Ok(Case::new(RAW, move |_| {
        let receive = |buffers: &mut [Buffer]| {
            let mut next = raw.receiver(raw.buffered_source(&source))?;
            buffers.iter_mut().try_for_each(|buffer| next(Some(buffer)).map(drop))
        };
        model.trial(receive, || raw.send_all(raw.buffered_sink(&sink)))
    }))
}

fn ours(model: Rc<Model>) -> Result<Case> {
    let (folder, workload) = (TempDir::new()?, &*model.workload);
    let (mut sender, mut receiver) = thread::scope(|scope| {
        let sender = scope.spawn(|| Rank::join(0, &folder, workload));
        let receiver = Rank::join(1, &folder, workload);
        anyhow::Ok((sender.join().expect("a rank does not panic")?, receiver?))
    })?;
    let is_shared = receiver.job.traffic().shared_memory_link_count() == 1;
    ensure!(is_shared || !cfg!(target_os = "linux"), "the ranks do not share memory");
    Ok(Case::new(OURS, move |_| {
        let receive = |buffers: &mut [Buffer]| {
            let mut tiles: Vec<_> = buffers.iter_mut().map(|it| TileMut::new(it)).collect();
            receiver.update(&[], &mut tiles)
        };
        let workload = &*model.workload;
        let send =
            || sender.update(&Vec::from_iter(workload.payloads().map(|it| Tile::new(it))), &mut []);
        model.trial(receive, send)
    }))
}

impl Model {
    fn new() -> Result<Self> {
        let len = |shape: &[u64]| shape.iter().product::<u64>() as usize * ELEMENT_BYTES;
        let mut noise = noise(model().map(|(shape, _)| len(shape)).sum())?;
        let sample = |(number, (shape, _)): (usize, (&[u64], _))| Sample {
            name: format!("{number:03}"),
            element: Element::BFloat16,
            shape: shape.to_vec(),
            bytes: noise.split_to(len(shape)),
        };
        let samples: Vec<_> = model().enumerate().map(sample).collect();
        let buffers = samples.iter().map(|it| Buffer::zeroed(it.bytes.len() as u64));
        let buffers = RefCell::new(buffers.collect::<Result<_, _>>()?);
        Ok(Self { workload: Arc::new(Workload { count: samples.len(), samples }), buffers })
    }

    fn trial(
        &self,
        receive: impl FnOnce(&mut [Buffer]) -> Result<()>,
        send: impl FnOnce() -> Result<()> + Send,
    ) -> Result<Duration> {
        let mut buffers = self.buffers.borrow_mut();
        buffers.iter_mut().for_each(|buffer| buffer.fill(0));
        let ((), time) = both_ends(|| receive(&mut buffers), send)?;
        self.workload.check_all(buffers.iter().map(|buffer| &buffer[..])).map(|()| time)
    }
}

struct Rank {
    plan: Reshard,
    job: Job,
}

impl Rank {
    /// Rank 0 holds the tensors, and rank 1 wants them.
    fn join(rank: usize, folder: &TempDir, workload: &Workload) -> Result<Self> {
        let job = JoinOptions::new(rank, 2).with_folder(folder.path()).join()?;
        let mesh = MeshShape::new([("x", 1)])?.with_first_rank(rank)?;
        let declare = |sample: &Sample| {
            let array = DistArray::new(&sample.shape, &mesh, &[Placement::Replicate])?;
            Ok(Sharded::new(&sample.name, DType::BFloat16, array))
        };
        let tensors = workload.samples.iter().map(declare).collect::<Result<Vec<_>>>()?;
        let (sources, destinations) = tensors.split_at(if rank == 0 { tensors.len() } else { 0 });
        Ok(Self { plan: Reshard::new(&job, sources, destinations)?, job })
    }

    fn update(&mut self, sources: &[Tile<'_>], destinations: &mut [TileMut<'_>]) -> Result<()> {
        Ok(self.plan.update_in_place(None, sources, destinations).map(drop)?)
    }
}
