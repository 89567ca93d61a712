//! The bytes of a tensor's dense form, in pieces.
//!
//! A row-major tensor streams, and a large column-major or strided one is rearranged from disk, so
//! neither is ever held whole. Any other is densified in memory.

use sha2::{Digest, Sha256};
use tensorwire_codec::{
    Assembler, DType, Flat, Head, Item, ItemPath, Layout, Limits, Tensor, check_headroom,
};

use super::bands::Bands;
use crate::error::error;
use crate::limits::check_item_bytes;
use crate::walk::{Walk, stored_spec};
use crate::{Error, PIECE_BYTES, Result, Source, hurray, read_tensor};

#[derive(Debug)]
pub(crate) struct Elements<'a> {
    feed: Feed<'a>,
    /// For a `bit` tensor, how many elements are to come, and the piece that they are unpacked into.
    bits: Option<(u64, Vec<u8>)>,
}

#[derive(Debug)]
enum Feed<'a> {
    Stored(&'a mut Walk),
    Rearranged(Bands),
    Memory(Held),
}

impl<'a> Elements<'a> {
    /// Starts on the tensor, partition or overlay that `head`, the walk's last, starts.
    pub(crate) fn new(walk: &'a mut Walk, head: &Head, path: &ItemPath) -> Result<Self> {
        let feed = match head.as_spec() {
            Some(spec) if hurray::is_opaque(spec) => return Ok(Self::stored(walk)),
            Some(spec) if *spec.layout() == Layout::RowMajor => Ok(Feed::Stored(walk)),
            Some(spec) if Bands::suit(spec) => Bands::new(walk, spec).map(Feed::Rearranged),
            _ => densify(walk, head).map(|tensor| Feed::Memory(Held::new(tensor))),
        };
        let feed = feed.map_err(|error: Error| error.with_path(path.clone()))?;
        let packed = stored_spec(head).filter(|spec| *spec.dtype() == DType::Bit);
        Ok(Self { feed, bits: packed.map(|spec| (spec.element_count(), Vec::new())) })
    }

    /// The bytes of a row-major tensor that is in memory.
    pub(crate) fn held(tensor: Tensor) -> Self {
        Self { feed: Feed::Memory(Held::new(tensor)), bits: None }
    }

    /// Adds all the bytes to `hasher`, and gives its digest.
    pub(crate) fn digest(mut self, mut hasher: Sha256) -> Result<[u8; 32]> {
        while let Some(piece) = self.next_piece()? {
            hasher.update(piece);
        }
        Ok(hasher.finalize().into())
    }

    /// The tensor's bytes as they are stored.
    pub(super) fn stored(walk: &'a mut Walk) -> Self {
        Self { feed: Feed::Stored(walk), bits: None }
    }

    pub(crate) fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let Some(piece) = self.feed.next_piece()? else { return Ok(None) };
        let Some((left, bools)) = &mut self.bits else { return Ok(Some(piece)) };
        let len = (*left).min(8 * piece.len() as u64);
        check_headroom(len.saturating_sub(bools.len() as u64))?;
        bools.resize(len as usize, 0);
        *left -= bools.len() as u64;
        DType::Bit.unpack(piece, bools)?;
        Ok(Some(bools))
    }
}

impl Feed<'_> {
    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        match self {
            Self::Stored(walk) => walk.next_piece(),
            Self::Rearranged(bands) => bands.next_band(),
            Self::Memory(held) => Ok(held.next_piece()),
        }
    }
}

/// The payload of a tensor that is in memory.
#[derive(Debug)]
pub(crate) struct Held {
    tensor: Tensor,
    buffer: usize,
    start: usize,
}

impl Held {
    pub(crate) fn new(tensor: Tensor) -> Self {
        Self { tensor, buffer: 0, start: 0 }
    }

    pub(crate) fn next_piece(&mut self) -> Option<&[u8]> {
        while let Some(bytes) = self.tensor.buffers().get(self.buffer) {
            if let Some(piece) = bytes[self.start..].chunks(PIECE_BYTES).next() {
                self.start += piece.len();
                return Some(piece);
            }
            (self.buffer, self.start) = (self.buffer + 1, 0);
        }
        None
    }
}

/// Reads the tensor, partition or overlay that `head`, the walk's last, starts, and makes it row-major.
pub(crate) fn densify(walk: &mut Walk, head: &Head) -> Result<Tensor> {
    let limits = walk.context().limits;
    let mut assembler = Assembler::new(limits);
    let mut next = Some(Flat::Head(head.clone()));
    while let Some(flat) = next {
        let flat = match flat {
            Flat::Head(head) => with_payload(walk, head, &limits)?,
            other => other,
        };
        if let Some(item) = assembler.push(flat)? {
            return Ok(item.to_dense(&limits)?);
        }
        next = walk.next_head()?;
    }
    Err(error!(TornComposite, "the input ends inside a composite"))
}

/// A tensor's head as a whole item in a layout that the codec knows; any other head as it is.
fn with_payload(walk: &mut Walk, head: Head, limits: &Limits) -> Result<Flat> {
    let Some(spec) = head.as_spec() else { return Ok(head.into()) };
    check_item_bytes(limits, "the stored tensor", spec.byte_len())?;
    let mut tensor = read_tensor(walk, spec)?;
    if matches!(spec.layout(), Layout::Extension { name, .. } if name == hurray::LAYOUT) {
        tensor = hurray::densify(&tensor, limits)?;
    }
    let item: Item = head.with_body(tensor);
    Ok(item.into())
}
