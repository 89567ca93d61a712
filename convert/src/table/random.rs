//! Any tensor of a table, or a slice of one for which only its own bytes are read.

use std::io::Read;
use std::ops::Range;

use tensorwire_codec::strided::Sink;
use tensorwire_codec::{Buffer, Item, Limits, Tensor, TensorSpec};
use tensorwire_mesh::Region;

use super::stored::{Entry, Payload, Stored};
use crate::limits::check_item_bytes;
use crate::random::{Random, slice_whole};
use crate::window::{Window, read_error};
use crate::{PIECE_BYTES, Result};

/// Copying this many unwanted bytes costs less than another system call.
const GAP_BYTES: u64 = 256;

impl Random for Stored {
    fn read(&self, number: usize, limits: &Limits) -> Result<Item> {
        let entry = &self.entries[number];
        let whole = || -> Result<_> {
            check_item_bytes(limits, "the tensor", entry.byte_len())?;
            let mut bytes = Buffer::for_overwrite(entry.byte_len())?;
            Payload::start(self, entry)?.fill(entry, &mut bytes)?;
            Ok(entry.head.with_body(Tensor::new(spec(entry).clone(), [bytes])?))
        };
        whole().map_err(|error| self.locate(entry, error))
    }

    fn read_slice(&self, number: usize, region: &Region, limits: &Limits) -> Result<Tensor> {
        let entry = &self.entries[number];
        if !is_addressable(entry) {
            return slice_whole(&self.read(number, limits)?, region, limits);
        }
        let spec = TensorSpec::new(spec(entry).dtype().clone(), region.shape())?;
        check_item_bytes(limits, "the slice", spec.byte_len())?;
        let mut bytes = Buffer::for_overwrite(spec.byte_len())?;
        self.read_into(number, region, &mut Sink::from_iter([(&mut bytes[..]).into()]), limits)?;
        Ok(Tensor::new(spec, [bytes])?)
    }

    fn read_into(
        &self,
        number: usize,
        region: &Region,
        sink: &mut Sink<'_>,
        limits: &Limits,
    ) -> Result<()> {
        let entry = &self.entries[number];
        if !is_addressable(entry) {
            sink.write(self.read_slice(number, region, limits)?.values());
            return Ok(());
        }
        let read = self.open(entry).and_then(|file| read_runs(entry, &file, region, sink));
        read.map_err(|error| self.locate(entry, error))
    }
}

fn spec(entry: &Entry) -> &TensorSpec {
    entry.head.as_spec().expect("a table holds only tensors")
}

/// Whether each element has a row-major place in the file. A member's CRC needs all of its bytes.
fn is_addressable(entry: &Entry) -> bool {
    entry.member.is_none() && spec(entry).is_plain() && spec(entry).dtype().bits().is_multiple_of(8)
}

fn read_runs(entry: &Entry, file: &Window, region: &Region, sink: &mut Sink<'_>) -> Result<()> {
    let width = u64::from(spec(entry).dtype().bits() / 8);
    let runs = region.runs(spec(entry).shape())?.map(|run| run.start * width..run.end * width);
    let read = |start: u64, bytes: &mut [u8]| {
        let start = entry.span.start + start;
        file.slice(start..entry.span.end).read_exact(bytes).map_err(read_error)?;
        entry.swap(bytes);
        Ok::<_, crate::Error>(())
    };

    let (mut runs, mut scratch) = (runs.peekable(), Vec::new());
    let mut neighbours = Vec::<Range<u64>>::new();
    while let Some(Range { start, mut end }) = runs.next() {
        neighbours.clear();
        neighbours.push(start..end);
        let joins = |end: u64, next: &Range<u64>| {
            next.start - end <= GAP_BYTES && next.end - start <= PIECE_BYTES as u64
        };
        while let Some(next) = runs.next_if(|next| joins(end, next)) {
            end = next.end;
            neighbours.push(next);
        }
        if neighbours.len() == 1
            && let Some(target) = sink.take_contiguous((end - start) as usize)
        {
            read(start, target)?;
            continue;
        }
        for from in (start..end).step_by(PIECE_BYTES) {
            let to = end.min(from + PIECE_BYTES as u64);
            scratch.resize((to - from) as usize, 0);
            read(from, &mut scratch)?;
            for run in &neighbours {
                sink.write(
                    &scratch
                        [(run.start.max(from) - from) as usize..(run.end.min(to) - from) as usize],
                );
            }
        }
    }
    Ok(())
}
