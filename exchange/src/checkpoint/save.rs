//! The collective save. The ranks declare what they hold, rank 0 shares out the work, replicas are
//! compared, each rank commits its file, and rank 0 commits the manifest. Every step ends in an
//! agreement, so one rank's error is every rank's.

use std::path::Path;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{
    self as driver, FileOptions, Item, ItemPath, OutputFile, Preamble, Reader, WriteOptions,
};
use tensorwire_mesh::Region;

use super::State;
use super::folder::{MANIFEST, SaveId, in_file};
use super::manifest::Draft;
use super::merge::{Merger, Orders};
use super::shard::{Seal, ShardWriter};
use super::state::{Declaration, Holding};
use crate::protocol::{broken, decode, encode};
use crate::{Group, Result};

const CALL: &str = "saving a checkpoint";

/// How a checkpoint is written.
#[derive(Clone, Debug)]
pub struct SaveOptions {
    pub(super) preamble: Preamble,
    pub(super) sync: bool,
    copies: bool,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { preamble: Preamble::default(), sync: true, copies: false }
    }
}

impl SaveOptions {
    /// Sets the checkpoint's metadata and root kind. In a collective save, rank 0's are kept.
    #[must_use]
    pub fn with_preamble(self, preamble: Preamble) -> Self {
        Self { preamble, ..self }
    }

    /// With `false`, the save does not wait for the disk. Killed processes still leave the old
    /// checkpoint or the new one, but a crash of a machine may leave neither.
    #[must_use]
    pub fn with_sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// With `true`, others may write to the state's memory during the save, as Python's threads
    /// can. Each block is then copied before it is checksummed, so that what is stored loads.
    #[must_use]
    pub fn with_changing_memory(self, copies: bool) -> Self {
        Self { copies, ..self }
    }

    pub(super) fn create(
        &self,
        path: &Path,
        options: WriteOptions,
    ) -> Result<driver::Writer<OutputFile>> {
        Ok(driver::Writer::create_with(path, options, FileOptions::default().with_sync(self.sync))?)
    }
}

/// Saves the ranks' `state`, a list of top-level items, in a `folder` that all of them see.
///
/// Replicated data is stored once, after its replicas have been found equal. If any rank fails, all
/// get its error and the folder's previous checkpoint stands. The new one may stand instead only
/// if a rank is lost during the last step, or the folder cannot be synced after it. On success the
/// previous one's files are removed.
pub fn save(
    group: &Group,
    folder: impl AsRef<Path>,
    state: &[State<'_>],
    options: &SaveOptions,
) -> Result<()> {
    save_checked(group, folder, state, options, || Ok(()))
}

/// As [`save`], and each rank runs `check` once its file is written. If that fails on any rank, all
/// get the error and the previous checkpoint stands.
pub fn save_checked(
    group: &Group,
    folder: impl AsRef<Path>,
    state: &[State<'_>],
    options: &SaveOptions,
    check: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (folder, mut firsts) = (folder.as_ref(), Vec::new());
    State::list_firsts(state, &ItemPath::default(), &mut firsts);
    let mut declaration = Declaration::new(group.rank());
    let declared = declaration.declare(state, &ItemPath::default()).and_then(|items| pack(&items));
    let declared = declared.map(|items| (items, firsts));
    let holding = |number: usize| declaration.holdings.get(number).ok_or_else(broken);

    let planned = gather(group, declared)?.map(|all| plan(group, folder, options, &all));
    let (lead, orders) = group.agree_in(CALL, planned.transpose())?.unzip();
    let orders = group.all_to_all(orders.unwrap_or_else(|| vec![Vec::new(); group.size()]))?;
    let (id, orders): (SaveId, Orders) = group.agree_in(CALL, decode(&orders[0]))?;

    let scratch = &mut Vec::new();
    let checksums = orders.checksums.iter().map(|&number| holding(number)?.checksum(scratch));
    let checksums = gather(group, checksums.collect::<Result<Vec<_>>>())?;
    let compared = lead.as_ref().zip(checksums).map(|((merger, _), all)| merger.compare(&all));
    group.agree_in(CALL, compared.transpose())?;

    let shard = ShardWriter::create(folder, id, group.rank(), options);
    let seal = shard.and_then(|shard| store(shard, &orders, holding, options.copies));
    let seals = gather(group, seal.and_then(|seal| check().map(|()| seal)))?;
    let committed = lead.zip(seals).map(|((_, draft), seals)| draft.commit(&seals));
    group.agree_in(CALL, committed.transpose()).map(drop)
}

/// Gives rank 0 what each rank came to, or every rank one's error.
fn gather<T: BorshSerialize + BorshDeserialize>(
    group: &Group,
    own: Result<T>,
) -> Result<Option<Vec<T>>> {
    let all = group.gather(&group.agree_in(CALL, own.and_then(|own| encode(&own)))?)?;
    let all = all.map(|all| all.iter().map(|bytes| decode(bytes)).collect()).transpose();
    all.map_err(|error| group.node.give_up(error))
}

fn pack(items: &[Item]) -> Result<Vec<u8>> {
    let mut stream = driver::Writer::new(Vec::new());
    items.iter().try_for_each(|item| stream.write_item(item))?;
    stream.finish()?;
    Ok(stream.into_inner())
}

/// What rank 0 keeps from step to step.
type Lead<'a> = (Merger<'a>, Draft);

/// Drafts the manifest, and gives each rank's orders.
fn plan<'a>(
    group: &'a Group,
    folder: &Path,
    options: &SaveOptions,
    declared: &[(Vec<u8>, Vec<String>)],
) -> Result<(Lead<'a>, Vec<Vec<u8>>)> {
    let lists = declared.iter().map(|(bytes, _)| Reader::new(&bytes[..]).collect());
    let lists = lists.collect::<Result<Vec<Vec<Item>>, _>>()?;
    let mut merger = Merger::new(group);
    merger.firsts.extend(declared.iter().flat_map(|(_, firsts)| firsts.iter().cloned()));
    let items = merger.merge(&ItemPath::default(), lists.iter().map(Vec::as_slice).enumerate())?;
    let mut draft = Draft::create(folder, options)?;
    items.iter().try_for_each(|item| draft.stream.write_item(item)).map_err(in_file(MANIFEST))?;
    let orders = merger.orders.iter().map(|orders| encode(&(draft.claim.id, orders)));
    let orders = orders.collect::<Result<_>>()?;
    Ok(((merger, draft), orders))
}

fn store<'a>(
    mut shard: ShardWriter,
    orders: &Orders,
    holding: impl Fn(usize) -> Result<&'a Holding<'a>>,
    copies: bool,
) -> Result<Seal> {
    let scratch = &mut Vec::new();
    for (number, part) in &orders.writes {
        let part = part.as_ref().map(|[offset, shape]| Region::new(offset, shape)).transpose()?;
        let holding = holding(*number)?;
        if part.as_ref().is_some_and(|part| !holding.contains(part)) {
            return Err(broken());
        }
        shard.write(|stream| holding.write(stream, part.as_ref(), scratch, copies))?;
    }
    shard.finish()
}

#[cfg(test)]
mod tests {
    use tensorwire_blocking_driver::{DType, Tensor};

    use super::*;
    use crate::ErrorKind::Damaged;

    #[test]
    fn an_order_for_what_lies_outside_a_tile_is_refused() {
        let state = [State::common(Item::new(Tensor::zeroed(DType::UInt8, [4]).unwrap()))];
        let mut declaration = Declaration::new(0);
        declaration.declare(&state, &ItemPath::default()).unwrap();
        let (folder, options) =
            (tempfile::tempdir().unwrap(), SaveOptions::default().with_sync(false));
        for (part, expected) in [
            ([vec![1], vec![3]], None),
            ([vec![2], vec![3]], Some(Damaged)),
            ([vec![1], vec![0]], Some(Damaged)),
            ([vec![0, 0], vec![1, 1]], Some(Damaged)),
            ([vec![], vec![]], Some(Damaged)),
        ] {
            let shard = ShardWriter::create(folder.path(), SaveId(1), 0, &options).unwrap();
            let orders = Orders { checksums: Vec::new(), writes: vec![(0, Some(part))] };
            let stored = store(shard, &orders, |number| Ok(&declaration.holdings[number]), false);
            assert_eq!(stored.err().map(|error| error.kind()), expected);
        }
    }
}
