//! Our own format: the driver's reader as a source, and its writer as a sink.

mod coded;
mod indexed;
mod stream;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use tensorwire_blocking_driver::{InputFile, ReadAt, Reader, Writer};
use tensorwire_codec::{Head, ItemPath, Limits, SIGNATURE};
use tensorwire_store::Object;

use crate::memory::Grow;
use crate::pump::pump;
use crate::walk::Walk;
use crate::{Result, Sink, Source};
pub(crate) use coded::Coded;
use indexed::{Archive, Indexed};
use stream::Stream;

/// What a pass needs of a `.twr` input. Other formats are read in one way only.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Every byte is verified, in order. An item may turn out to have been cancelled.
    Stream,
    /// Likewise, but the cancelled items of a file are left out ahead.
    Settled,
    /// Of a file, only what is asked for is read.
    Random,
}

pub(crate) fn recognise(start: &[u8]) -> bool {
    start.starts_with(&SIGNATURE)
}

pub(crate) fn open_file(mut file: File, access: Access, limits: Limits) -> Result<Box<dyn Source>> {
    let ranges = InputFile::from(file.try_clone()?);
    open(Box::new(ranges), || file.rewind().map(|()| Box::new(file) as _), access, limits)
}

pub(crate) fn open_object(
    object: Arc<dyn Object>,
    access: Access,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    open(Box::new(object.clone()), || Ok(object.reader()), access, limits)
}

/// Opens a stream that can be read by `ranges`, and from its `start`.
fn open(
    ranges: Box<dyn ReadAt>,
    start: impl FnOnce() -> io::Result<Box<dyn Read>>,
    access: Access,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    let len = ranges.byte_len()?;
    let limits = limits.with_input_len(len);
    let archive = || Archive::with_limits(ranges, limits);
    let kept = match access {
        Access::Random => return Ok(Box::new(Indexed::open(archive()?))),
        Access::Settled => Some(top_level_offsets(&archive()?)?),
        Access::Stream => None,
    };
    let reader = Reader::with_limits(start()?, limits).expecting_eof();
    Ok(Box::new(Stream::new(reader, Some(len))?.keeping(kept)))
}

fn top_level_offsets(archive: &Archive) -> Result<VecDeque<u64>> {
    let mut offsets = Vec::new();
    for entry in archive.entries() {
        offsets
            .grow(0)?
            .extend(Some(entry?).filter(|entry| entry.depth() == 0).map(|top| top.offset()));
    }
    Ok(offsets.into())
}

pub(crate) fn open_pipe(pipe: Box<dyn Read>, limits: Limits) -> Result<Box<dyn Source>> {
    Ok(Box::new(Stream::new(Reader::with_limits(pipe, limits).expecting_eof(), None)?))
}

pub(crate) fn open_connection(
    connection: Box<dyn Read>,
    limits: Limits,
) -> Result<Box<dyn Source>> {
    Ok(Box::new(Stream::new(Reader::with_limits(connection, limits), None)?))
}

/// Writes the rest of `walk` to a temporary file, with an index.
pub(crate) fn spool(walk: &mut Walk, file: &mut File) -> Result<()> {
    let options = walk.write_options().with_index(true);
    let mut writer = Writer::with_options(file, options)?;
    pump(walk, &mut &mut writer)?;
    writer.finish()?;
    Ok(())
}

impl<W: Write> Sink for &mut Writer<W> {
    fn write_head(&mut self, head: &Head, _: &ItemPath) -> Result<()> {
        Ok(Writer::write_head(self, head)?)
    }

    fn write_piece(&mut self, piece: &[u8]) -> Result<()> {
        Ok(self.write_payload(piece)?)
    }

    fn close_group(&mut self) -> Result<()> {
        Ok(Writer::close_group(self)?)
    }

    fn cancel(&mut self) -> Result<()> {
        Ok(Writer::cancel(self)?)
    }

    fn abort(&mut self, reason: &str) {
        // If the reason cannot be sent, the stream is still cut short, and so refused.
        let _ = Writer::abort(self, reason);
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(Writer::finish(*self).map(drop)?)
    }
}
