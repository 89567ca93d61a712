//! Fills the callers' tiles from a checkpoint: the reads of a plan, or all of a load by one process.

use std::collections::BTreeMap;

use tensorwire_blocking_driver::strided::TileMut;
use tensorwire_blocking_driver::{
    Archive, AxisSlice, Buffer, Entry as StoredEntry, Result, Tensor, TensorSpec,
};
use tensorwire_checkpoint::{Horizon, LoadPlan, Read, Target, Wants};
use tensorwire_mesh::{DistArray, Region};

use crate::entry::{Entry, Home};
use crate::parallel;
use crate::reader::Checkpoint;
use crate::shard::Counted;
use crate::store::error;

/// Bytes that cannot be read into place pass through a buffer of this size, which stays in cache.
const BOUNCE_BYTES: usize = 256 << 10;
/// Where each read is a request, it holds a whole band.
const REMOTE_BOUNCE_BYTES: usize = 4 << 20;

impl Checkpoint {
    /// Fills `targets`, reading each block that they need once.
    ///
    /// If one is missing or has another type or shape, the error names it, and no tile is touched.
    /// After any other error, the tiles hold unspecified bytes.
    pub fn load(&self, targets: &mut [Target<'_>]) -> Result<()> {
        let mut plan = LoadPlan::new(self.manifest(), self.wants(0, targets)?, (0, 1), targets)?;
        loop {
            let horizon = plan.horizon()?;
            self.fill(plan.reads(horizon)?)?;
            let moves = plan.moves()?;
            for ((_, mut source), (_, mut sink)) in moves.sends.into_iter().zip(moves.receives) {
                sink.fill_from(&mut source);
            }
            if horizon == Horizon::END {
                return self.finish(plan);
            }
        }
    }

    /// The first step of a load by several ranks: checks all the `targets` of `rank`.
    pub fn wants(&self, rank: usize, targets: &[Target<'_>]) -> Result<Wants> {
        for target in targets {
            if let Some(path) = target.unlisted_path(self.manifest())? {
                target.check(self.entry(path)?.spec())?;
            }
        }
        Wants::new(self.manifest(), targets, &[rank])
    }

    /// Does the reads of one round, and verifies them.
    pub fn fill(&self, reads: Vec<Read<'_>>) -> Result<()> {
        let mut by_file = BTreeMap::<_, Vec<_>>::new();
        reads.into_iter().for_each(|read| by_file.entry(read.piece.rank()).or_default().push(read));
        let bounce_bytes =
            if self.store().is_remote() { REMOTE_BOUNCE_BYTES } else { BOUNCE_BYTES };
        parallel::for_each(self.store(), by_file.into_iter(), |(rank, mut reads)| {
            let (shard, pieces) =
                (self.shard(rank)?, Vec::from_iter(reads.iter().map(|r| r.piece)));
            let entries =
                pieces.iter().map(|piece| shard.item(piece)).collect::<Result<Vec<_>>>()?;
            let path = |key: &_| Some(pieces.iter().find(|piece| piece.key() == *key)?.path());
            shard.read(path, |archive| read_all(archive, &entries, &mut reads, bounce_bytes))
        })
    }

    /// The last step of a load: reads what this rank wants of the tensors that are stored whole.
    pub fn finish(&self, plan: LoadPlan<'_>) -> Result<()> {
        plan.finish(|path, region, mut sink| {
            self.read_stored(&self.entry(path)?, |archive, stored| {
                let axes = slices(region);
                match sink.take_contiguous(sink.left()) {
                    Some(memory) => archive.read_slice_into(stored, &axes, memory),
                    None => archive.read_slice(stored, &axes).map(|part| sink.write(part.values())),
                }
            })
        })
    }

    /// A solid box of a tensor, row-major. A quantized tensor is refused.
    pub fn read_box(&self, entry: &Entry, region: &Region) -> Result<Tensor> {
        let located =
            |error: tensorwire_blocking_driver::Error| error.with_path(entry.path.clone());
        let whole =
            entry.spec().ok_or_else(|| located(error!(Mismatch, "the item is no tensor")))?;
        let array = DistArray::from_boxes(whole.shape(), [(0, vec![region.clone()])]);
        let array =
            array.map_err(|_| located(error!(Misuse, "{region} is no solid box of {whole}")))?;
        let Home::Manifest(number) = entry.home else {
            return self
                .read_stored(entry, |archive, stored| archive.read_slice(stored, &slices(region)));
        };
        let spec = TensorSpec::new(whole.dtype().clone(), region.shape())?;
        let mut bytes = Buffer::for_overwrite(spec.byte_len()).map_err(located)?;
        self.load(&mut [Target::listed(self.item(number)?, array, [TileMut::new(&mut bytes)])?])?;
        Tensor::new(spec, [bytes])
    }

    /// How many pieces hold a part of a tensor's first row. To read it a slab at a time and each
    /// block about once, take several blocks' worth of rows for each.
    pub fn pieces_across(&self, entry: &Entry) -> Result<usize> {
        let Home::Manifest(number) = entry.home else { return Ok(1) };
        let Some(pieces) = self.item(number)?.pieces()? else { return Ok(1) };
        Ok(pieces.view().slice(&[(0..1).into()]).map_or(1, |row| pieces.tiles_meeting(&row).len()))
    }

    pub(crate) fn read_all(&self, entry: &Entry) -> Result<Tensor> {
        let shape = entry.spec().map_or(&[][..], TensorSpec::shape);
        self.read_box(entry, &Region::whole(shape).expect("a spec's shape is valid"))
    }
}

/// What lies side by side in memory is asked for at once, so that neighbours can share a request.
fn read_all(
    archive: &Archive<Counted>,
    entries: &[&StoredEntry],
    reads: &mut [Read<'_>],
    bounce_bytes: usize,
) -> Result<()> {
    let in_place =
        entries.iter().zip(&mut *reads).filter_map(|(&entry, Read { position, sink, .. })| {
            Some((entry, *position, sink.take_contiguous(sink.left())?))
        });
    archive.read_ranges(in_place)?;
    let mut bounce = Vec::new();
    for (entry, Read { position, sink, .. }) in entries.iter().zip(reads) {
        while sink.left() > 0 {
            bounce.resize(bounce.len().max(sink.left().min(bounce_bytes)), 0);
            let chunk = &mut bounce[..sink.left().min(bounce_bytes)];
            archive.read_range(entry, *position, chunk).map(|()| sink.write(chunk))?;
            *position += chunk.len() as u64;
        }
    }
    Ok(())
}

fn slices(region: &Region) -> Vec<AxisSlice> {
    region.spans().iter().map(|span| (span.start()..span.stop()).into()).collect()
}
