//! Writes all the files of a checkpoint from one process, an item at a time.

use std::path::Path;
use std::sync::Arc;

use tensorwire_blocking_driver::{Error, Event, Flat, Item, Result};
use tensorwire_checkpoint::{Cutter, Seal};
use tensorwire_mesh::DistArray;

use crate::commit::{PendingSave, finish_shard};
use crate::options::SaveOptions;
use crate::place::store_at;
use crate::shard::ShardWriter;
use crate::spool::Spool;
use crate::store::{Store, error};

/// Each open file takes a descriptor and a batch, so those of further ranks wait in the spool.
const OPEN_FILES: usize = 64;
const MAX_RANKS: usize = 1 << 20;

/// Writes a checkpoint without a job, as if some number of ranks had saved it.
///
/// It keeps no tensor. The files of the first 64 ranks are written as items come; the rest is kept in
/// a temporary file in the folder until [`finish`](Self::finish). Until then the folder's previous
/// checkpoint stands, and can be read. After an error, every call repeats it.
#[derive(Debug)]
pub struct Writer {
    cutter: Cutter,
    files: Files,
    rank_count: usize,
    failure: Option<Error>,
    /// Dropped last, so that it finds all that there is to remove.
    save: PendingSave,
}

#[derive(Debug)]
struct Files {
    open: Vec<ShardWriter>,
    spool: Option<Spool>,
}

impl Writer {
    /// Starts a checkpoint of `rank_count` ranks in `folder`, which is created if need be.
    pub fn create(
        folder: impl AsRef<Path>,
        rank_count: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        Self::create_in(store_at(folder.as_ref())?, rank_count, options)
    }

    pub(crate) fn create_in(
        store: Arc<dyn Store>,
        rank_count: usize,
        options: &SaveOptions,
    ) -> Result<Self> {
        if !(1..=MAX_RANKS).contains(&rank_count) {
            return Err(error!(Invalid, "a writer takes 1 to {MAX_RANKS} ranks, not {rank_count}"));
        }
        let save = PendingSave::begin_in(store, options)?;
        let cutter = Cutter::new(save.id(), rank_count, options.preamble.clone())?;
        let shard = |rank| ShardWriter::create(save.store(), save.id(), rank, options);
        let open = (0..rank_count.min(OPEN_FILES)).map(shard).collect::<Result<_>>()?;
        let spool = (rank_count > OPEN_FILES).then(|| save.store().scratch().map(Spool::new));
        let files = Files { open, spool: spool.transpose()? };
        Ok(Self { cutter, files, rank_count, failure: None, save })
    }

    /// Writes the next step: a whole item, which every rank is taken to hold, the head of a value
    /// or composite, or a close. Each member of a per-rank map is stored whole.
    pub fn write_flat(&mut self, flat: &Flat) -> Result<()> {
        self.attempt(|cutter, files| cutter.push(flat, |rank, event| files.write(rank, event)))
    }

    /// Writes the next item, a row-major tensor of a whole-byte type, cut as `array` says. The
    /// array's boxes must cover it, and any two must be equal or apart.
    pub fn write_sharded(&mut self, item: &Item, array: &DistArray) -> Result<()> {
        self.attempt(|cutter, files| {
            cutter.push_sharded(item, array, |rank, event| files.write(rank, event))
        })
    }

    /// Commits the files and then the manifest, and removes the previous checkpoint's files.
    pub fn finish(mut self) -> Result<()> {
        self.attempt(|cutter, _| cutter.check_complete())?;
        let seals = self.files.finish(&self.save, self.rank_count)?;
        self.save.commit_bytes(&self.cutter.manifest(&seals)?, &seals)
    }

    fn attempt(
        &mut self,
        action: impl FnOnce(&mut Cutter, &mut Files) -> Result<()>,
    ) -> Result<()> {
        self.save.check_owner()?;
        self.failure.clone().map_or(Ok(()), Err)?;
        action(&mut self.cutter, &mut self.files).inspect_err(|e| self.failure = Some(e.clone()))
    }
}

impl Files {
    fn write(&mut self, rank: usize, event: Event<'_>) -> Result<()> {
        match &mut self.spool {
            Some(spool) if rank >= OPEN_FILES => spool.write(rank, event),
            _ => self.open[rank].write(event),
        }
    }

    fn finish(self, save: &PendingSave, rank_count: usize) -> Result<Vec<Seal>> {
        let finish = |shard| finish_shard(save.store(), save.id(), shard);
        let mut seals = self.open.into_iter().map(finish).collect::<Result<Vec<_>>>()?;
        if let Some(mut spool) = self.spool {
            for rank in OPEN_FILES..rank_count {
                let mut shard = ShardWriter::create(save.store(), save.id(), rank, save.options())?;
                spool.replay(rank, |event| shard.write(event))?;
                seals.push(finish(shard)?);
            }
        }
        Ok(seals)
    }
}
