//! A sharded checkpoint as a source of the items that were saved, with each tensor put together.

use std::ops::RangeInclusive;
use std::path::Path;

use tensorwire_codec::{Buffer, Flat, Item, Limits, Preamble, Tensor};
use tensorwire_mesh::{Placement, Region};
use tensorwire_store::{Checkpoint, Entry};

use crate::memory::Grow;
use crate::random::{Random, slice_solid};
use crate::stream::Cut;
use crate::{PIECE_BYTES, Result, Source};

/// About how much of a tensor is put together at a time.
const SLAB_BYTES: RangeInclusive<u64> = 8 << 20..=256 << 20;
/// A slab takes this much of each piece across it, so that few blocks are read for two slabs.
const SLAB_BYTES_PER_PIECE: u64 = 256 << 10;

#[derive(Debug)]
struct Merged {
    checkpoint: Checkpoint,
    /// In wire order.
    entries: Vec<Entry>,
    next: usize,
    payload: Option<Payload>,
    is_verified: bool,
}

/// How far the last head's payload has been read.
#[derive(Debug, Default)]
struct Payload {
    /// Where the next slab starts on axis 0.
    row: u64,
    /// What has been read and not given out: these buffers, last one first, and from `at` in that.
    buffers: Vec<Buffer>,
    at: usize,
}

pub(crate) fn open(folder: &Path, limits: Limits) -> Result<Option<Box<dyn Source>>> {
    if !Checkpoint::exists(folder) {
        return Ok(None);
    }
    let checkpoint = Checkpoint::open_with(folder, limits)?;
    let (mut entries, mut due) = (Vec::new(), checkpoint.top_level()?);
    due.reverse();
    while let Some(entry) = due.pop() {
        for member in checkpoint.members(&entry)?.into_iter().rev() {
            due.grow(0)?.push(member);
        }
        entries.grow(0)?.push(entry);
    }
    Ok(Some(Box::new(Merged { checkpoint, entries, next: 0, payload: None, is_verified: false })))
}

impl Payload {
    /// Reads the next rows of a tensor, or all of one that cannot be cut. Gives `false` at its end.
    fn read(&mut self, checkpoint: &Checkpoint, entry: &Entry) -> Result<bool> {
        let Some(spec) = entry.head().as_spec() else { return Ok(false) };
        let in_slabs = spec.is_plain() && spec.dtype().bits() % 8 == 0 && spec.byte_len() > 0;
        let rows = spec.shape().first().copied().filter(|_| in_slabs);
        if self.row >= rows.unwrap_or(1) {
            return Ok(false);
        }
        let tensor = if let Some(rows) = rows {
            let start = self.row;
            let bytes = checkpoint.pieces_across(entry)? as u64 * SLAB_BYTES_PER_PIECE;
            self.row += (bytes.clamp(*SLAB_BYTES.start(), *SLAB_BYTES.end())
                / (spec.byte_len() / rows))
                .max(1);
            let slab =
                Region::whole(spec.shape()).and_then(|all| all.slice(&[(start..self.row).into()]));
            Some(checkpoint.read_box(entry, &slab.expect("the rows are the tensor's"))?)
        } else {
            self.row = 1;
            checkpoint.read(entry)?.into_tensor()
        };
        self.buffers = tensor.into_iter().flat_map(|tensor| tensor.into_parts().1).rev().collect();
        Ok(true)
    }
}

impl Source for Merged {
    fn preamble(&self) -> &Preamble {
        self.checkpoint.preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        let entry = self.entries.get(self.next).inspect(|_| self.next += 1);
        self.payload = entry.filter(|_| !self.is_verified).map(|_| Payload::default());
        Ok(entry.map(|entry| entry.head().clone().into()))
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let Some(payload) = &mut self.payload else { return Ok(None) };
        while payload.buffers.last().is_none_or(|buffer| buffer.len() == payload.at) {
            payload.at = 0;
            let entry = &self.entries[self.next - 1];
            if payload.buffers.pop().is_none() && !payload.read(&self.checkpoint, entry)? {
                return Ok(None);
            }
        }
        let rest = payload.buffers.last().map_or(&[][..], |buffer| &buffer[payload.at..]);
        let piece = &rest[..rest.len().min(PIECE_BYTES)];
        payload.at += piece.len();
        Ok(Some(piece))
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.checkpoint.byte_len())
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        (self.next, self.payload) = (head, None);
        Ok(true)
    }

    fn is_checksummed(&self) -> bool {
        true
    }

    fn verify_ahead(&mut self) -> Result<()> {
        self.is_verified = true;
        Ok(self.checkpoint.verify()?)
    }

    fn rank_count(&self) -> Option<usize> {
        Some(self.checkpoint.rank_count())
    }

    fn cut(&self) -> Result<Option<Cut>> {
        let listed = self.checkpoint.listed(self.entries[self.next - 1].path());
        let Some(pieces) = listed.map_or(Ok(None), |listed| listed.pieces())? else {
            return Ok(None);
        };
        let Some((mesh, placements)) = pieces.placements() else {
            let count = pieces.tiles_meeting(pieces.view()).count();
            return Ok((count > 1).then_some(Cut::Boxes(count)));
        };
        let mut parts = vec![1; pieces.array_shape().len()];
        for (extent, placement) in mesh.extents().into_iter().zip(placements) {
            if let Placement::Shard(axis) = *placement {
                parts[axis] *= extent;
            }
        }
        Ok(parts.iter().any(|&count| count > 1).then_some(Cut::Grid(parts)))
    }

    fn into_random(self: Box<Self>) -> Result<Option<Box<dyn Random>>> {
        Ok(Some(self))
    }
}

impl Random for Merged {
    fn read(&self, number: usize, _: &Limits) -> Result<Item> {
        Ok(self.checkpoint.read(&self.entries[number])?)
    }

    fn read_slice(&self, number: usize, region: &Region, limits: &Limits) -> Result<Tensor> {
        slice_solid(region, limits, |solid| {
            Ok(self.checkpoint.read_box(&self.entries[number], solid)?)
        })
    }
}
