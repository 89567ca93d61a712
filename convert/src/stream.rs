//! The two traits that every format implements: items come out of a [`Source`] and go into a
//! [`Sink`] in wire order, a head and then its payload in pieces.
//!
//! A format only translates. Paths, selection, densifying, spooling, progress and atomic output are
//! done once, around these traits.

use std::fmt::Debug;

use tensorwire_codec::{
    Buffer, Coding, DeltaBlock, Flat, Head, ItemPath, Preamble, Summary, Tensor, TensorSpec,
};

use crate::Result;
use crate::error::error;
use crate::random::Random;

/// A good length for the pieces of a payload: it stays in cache and makes system calls rare.
pub const PIECE_BYTES: usize = 256 << 10;

/// The pieces in which a tensor is stored.
#[derive(Clone, Debug)]
pub enum Cut {
    /// Into how many parts each axis is divided.
    Grid(Vec<usize>),
    /// How many boxes there are, where they form no grid.
    Boxes(usize),
}

/// Something that items are read from.
pub trait Source: Debug {
    /// The metadata, and the root's kind.
    fn preamble(&self) -> &Preamble;

    /// The next [`Flat::Head`] or [`Flat::Close`], never a [`Flat::Item`]; `None` once the end has
    /// been reached and found sound.
    ///
    /// Whatever is unread of the last payload is skipped, without reading it where the format
    /// allows: an input is listed by calling only this.
    fn next_head(&mut self) -> Result<Option<Flat>>;

    /// The next piece of the last head's payload, which is its buffers end to end; `None` after the
    /// last piece. Pieces have any length but zero.
    fn next_piece(&mut self) -> Result<Option<&[u8]>>;

    /// About how many bytes all payloads come to, for a progress bar.
    fn total_bytes(&self) -> Option<u64> {
        None
    }

    /// Makes the head with this number, counted from 0 in wire order, the next one. Returns `false`
    /// if the source can only go forward, and is then spooled when it must be read out of order.
    fn seek(&mut self, _head: usize) -> Result<bool> {
        Ok(false)
    }

    /// Whether reading a payload checks it against a stored checksum.
    fn is_checksummed(&self) -> bool {
        false
    }

    /// Checks every byte now, if reading all payloads would leave some unchecked. A source that
    /// does so gives no pieces afterwards, so that nothing is read twice.
    fn verify_ahead(&mut self) -> Result<()> {
        Ok(())
    }

    /// How the last head's tensor is stored, if not as it is. A delta has blocks in place of pieces.
    fn coding(&self) -> Option<Coding> {
        None
    }

    /// What a coded tensor takes, if that is known without reading it.
    fn stored_len(&self) -> Option<u64> {
        None
    }

    /// The next block of a tensor that is stored as a delta.
    fn next_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        Ok(None)
    }

    /// How many ranks saved it, if it is a sharded checkpoint.
    fn rank_count(&self) -> Option<usize> {
        None
    }

    /// How such a checkpoint has cut the last head's tensor, if it has.
    fn cut(&self) -> Result<Option<Cut>> {
        Ok(None)
    }

    /// The same items for reading in any order, if the format allows that.
    fn into_random(self: Box<Self>) -> Result<Option<Box<dyn Random>>> {
        Ok(None)
    }

    /// What a tensorwire stream came to, once it has ended.
    fn summary(&self) -> Option<Summary> {
        None
    }
}

/// Something that items are written to. It writes forward only, to a writer that its maker lent it
/// and commits after [`finish`](Self::finish).
pub trait Sink {
    /// Starts an item, or refuses one that the format cannot hold. The caller adds `path` to errors.
    fn write_head(&mut self, head: &Head, path: &ItemPath) -> Result<()>;

    /// Takes the next piece, of any length, of the last head's payload.
    fn write_piece(&mut self, piece: &[u8]) -> Result<()>;

    /// Ends the innermost group, which declared no count.
    fn close_group(&mut self) -> Result<()>;

    /// Withdraws the unfinished top-level item. A format that cannot is given settled input only.
    fn cancel(&mut self) -> Result<()> {
        Err(error!(Unsupported, "the output's format cannot withdraw a cancelled item"))
    }

    /// Makes sure, as far as the output still works, that no reader takes it for complete.
    fn abort(&mut self, _reason: &str) {}

    /// What the format had no place for so far, a line each.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Ends the output.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Reads into memory the whole payload of the tensor whose head `source` gave last.
pub(crate) fn read_tensor(source: &mut dyn Source, spec: &TensorSpec) -> Result<Tensor> {
    let buffers = spec.buffer_lens().iter().map(|&len| Buffer::zeroed(len));
    let mut buffers = buffers.collect::<Result<Vec<_>, _>>()?;
    let mut unfilled = buffers.iter_mut().map(|buffer| &mut buffer[..]);
    let mut space: &mut [u8] = &mut [];
    let mut filled = 0;
    while let Some(mut piece) = source.next_piece()? {
        filled += piece.len() as u64;
        while !piece.is_empty() {
            if space.is_empty() {
                let Some(next) = unfilled.next() else { break };
                space = next;
            }
            let (front, rest) = space.split_at_mut(space.len().min(piece.len()));
            front.copy_from_slice(&piece[..front.len()]);
            (space, piece) = (rest, &piece[front.len()..]);
        }
    }
    if filled != spec.byte_len() {
        return Err(error!(Invalid, "{spec} needs {} bytes, not {filled}", spec.byte_len()));
    }
    Ok(Tensor::new(spec.clone(), buffers)?)
}
