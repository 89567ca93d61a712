//! Reads the stored blocks of a delta, which mean something only beside their base.

use std::ops::Range;

use super::blocks::{BlockMap, Run};
use super::request::Read;
use super::window::Window;
use crate::error::error;
use crate::memory::reserve;
use crate::{Coding, DeltaBlock, ItemPath, Result, check_headroom};

/// The verified blocks from `position` on: one at least, and no more once they take `most` bytes.
pub(super) async fn read_blocks(
    window: &Window<'_>,
    map: &BlockMap,
    path: &ItemPath,
    position: u64,
    most: u64,
) -> Result<Vec<DeltaBlock>> {
    if map.coding != Some(Coding::Delta) {
        return Err(error!(Mismatch, "the item is not a delta"));
    }
    let (mut reads, mut blocks, mut taken) = (Vec::new(), Vec::new(), 0);
    for run in map.blocks(position..map.len()) {
        if taken > most {
            break;
        }
        taken += run.offsets.end - run.offsets.start;
        reserve(&mut reads, 1)?;
        reads.push(Read::stored(run.offsets)?);
    }
    reserve(&mut blocks, reads.len())?;
    // Each read is dropped once its block is made, so the bytes are not held twice.
    for (read, run) in window.fetch(reads).await?.into_iter().zip(map.blocks(position..map.len())) {
        blocks.push(block(&run, read.memory.bytes(), path)?);
    }
    Ok(blocks)
}

/// The block that `stored` is, once it has been verified.
pub(crate) fn block(run: &Run<'_>, stored: &[u8], path: &ItemPath) -> Result<DeltaBlock> {
    run.verify(stored)?;
    check_headroom((stored.len() + size_of_val(path.keys())) as u64)?;
    let Range { start, end } = run.positions;
    Ok(DeltaBlock::new(
        stored.into(),
        start as usize..end as usize,
        path.clone(),
        run.offsets.start,
    ))
}
