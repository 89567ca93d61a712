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
use crate::walk::Walk;
use crate::{Error, PIECE_BYTES, Result, Source, hurray, read_tensor};

/// The dense form of the tensor that a walk has reached.
#[derive(Debug)]
pub(crate) struct Elements<'a> {
    pub(super) walk: &'a mut Walk,
    pub(super) feed: Feed,
}

/// The same for a caller that owns the walk, and lends it for each piece.
#[derive(Debug, Default)]
pub(crate) struct Feed {
    from: Supply,
    /// For a `bit` tensor, how many elements are to come, and the piece that they are unpacked into.
    bits: Option<(u64, Vec<u8>)>,
}

#[derive(Debug, Default)]
enum Supply {
    #[default]
    Stored,
    Rearranged(Bands),
    Memory(Held),
}

impl<'a> Elements<'a> {
    /// Starts on the tensor, partition or overlay that `head`, the walk's last, starts.
    pub(crate) fn new(walk: &'a mut Walk, head: &Head, path: &ItemPath) -> Result<Self> {
        Ok(Self { feed: Feed::new(walk, head, path)?, walk })
    }

    /// The bytes of a row-major tensor that has been read from the walk.
    pub(crate) fn held(walk: &'a mut Walk, tensor: Tensor) -> Self {
        Self { walk, feed: Feed { from: Supply::Memory(Held::new(tensor)), bits: None } }
    }

    /// The tensor's bytes as they are stored.
    pub(super) fn stored(walk: &'a mut Walk) -> Self {
        Self { walk, feed: Feed::default() }
    }

    pub(crate) fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.feed.next_piece(self.walk)
    }

    /// Adds all the bytes to `hasher`, and gives its digest.
    pub(crate) fn digest(mut self, mut hasher: Sha256) -> Result<[u8; 32]> {
        while let Some(piece) = self.next_piece()? {
            hasher.update(piece);
        }
        Ok(hasher.finalize().into())
    }
}

impl Feed {
    /// As [`Elements::new`]. The default gives the bytes as they are stored.
    pub(crate) fn new(walk: &mut Walk, head: &Head, path: &ItemPath) -> Result<Self> {
        let from = match head.as_spec() {
            Some(spec) if hurray::is_opaque(spec) => return Ok(Self::default()),
            Some(spec) if *spec.layout() == Layout::RowMajor => Ok(Supply::Stored),
            Some(spec) if Bands::suit(spec) => Bands::new(walk, spec).map(Supply::Rearranged),
            _ => densify(walk, head).map(|tensor| Supply::Memory(Held::new(tensor))),
        };
        let from = from.map_err(|error: Error| error.with_path(path.clone()))?;
        let packed = head.whole_spec().filter(|spec| *spec.dtype() == DType::Bit);
        Ok(Self { from, bits: packed.map(|spec| (spec.element_count(), Vec::new())) })
    }

    pub(super) fn next_piece<'a>(&'a mut self, walk: &'a mut Walk) -> Result<Option<&'a [u8]>> {
        let piece = match &mut self.from {
            Supply::Stored => walk.next_piece()?,
            Supply::Rearranged(bands) => bands.next_band()?,
            Supply::Memory(held) => held.next_piece(),
        };
        let (Some(piece), Some((left, bools))) = (piece, &mut self.bits) else { return Ok(piece) };
        let len = (*left).min(8 * piece.len() as u64);
        check_headroom(len.saturating_sub(bools.len() as u64))?;
        bools.resize(len as usize, 0);
        *left -= len;
        DType::Bit.unpack(piece, bools)?;
        Ok(Some(bools))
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
