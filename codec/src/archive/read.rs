//! Reads whole items, and tensors from front to back.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use super::entry::{Entry, Listing};
use super::payload::{Cursor, Payload, Trail, unexpected};
use super::source::Window;
use crate::assembler::Tree;
use crate::error::error;
use crate::memory::out_of_memory;
use crate::validate::content::ContentCheck;
use crate::validate::nesting::Place;
use crate::wire::frame::kind;
use crate::wire::index::disagreement;
use crate::wire::parse::Described;
use crate::{Buffer, Head, Item, Outline, Result, Tensor, TensorSpec};

/// Reads `root` and the entries `below` it. Their frames must form one unbroken chain, so that an
/// index cannot hide a member.
pub(super) fn subtree(
    mut window: Window<'_>,
    root: &Entry,
    mut below: Listing<'_>,
) -> Result<Item> {
    let mut tree = Tree::new(window.limits);
    // For each composite that is open: the place of its next member, and its count.
    let mut open: Vec<(Place, Option<u64>)> = Vec::new();
    let mut member = None;
    loop {
        let entry = member.as_ref().unwrap_or(root);
        let (mut trail, mut whole) =
            add(&mut window, &mut tree, entry).map_err(|error| entry.locate(error))?;
        if let Some((place, _)) = open.last_mut() {
            place.position += 1;
        }
        if let Outline::Composite(_, count) = *entry.head().body() {
            let depth = entry.depth() as u8 + 1;
            open.push((Place { depth, owner: entry.offset(), position: 0 }, count));
        }
        member = loop {
            if let Some(item) = whole {
                return Ok(item);
            }
            while open.pop_if(|(place, count)| *count == Some(place.position)).is_some() {}
            let header = trail.next(&mut window).map_err(|error| root.locate(error))?.header;
            match (header.kind, open.last()) {
                (kind::CLOSE, Some(&(place, None))) if header.place == place => {
                    open.pop();
                    whole = tree.close();
                }
                (kind::ITEM, Some(&(place, _))) if header.place == place => {
                    let next = below.next().transpose()?.filter(|e| e.offset() == header.offset);
                    break Some(next.ok_or_else(|| root.locate(disagreement()))?);
                }
                _ => return Err(root.locate(unexpected(&header))),
            }
        };
    }
}

/// Adds one entry to `tree`. Returns the place after its frames, and the tree if it is complete.
fn add(window: &mut Window<'_>, tree: &mut Tree, entry: &Entry) -> Result<(Trail, Option<Item>)> {
    let (payload, trail) = entry.open(window)?;
    let head = complete_head(window, entry.described.clone(), &payload)?;
    tree.charge(&head)?;
    let whole = match head.parts.body {
        Outline::Tensor(spec) => {
            let body = tensor(window, spec, &payload)?.into();
            tree.add(Item::from_parts(head.parts.label, body))
        }
        Outline::Value(value) => tree.add(Item::from_parts(head.parts.label, value.into())),
        Outline::Composite(rule, count) => tree.open(head.parts.label, rule, count),
    };
    Ok((trail, whole))
}

/// The head, with its long value if it has one.
pub(crate) fn complete_head(
    window: &mut Window<'_>,
    described: Described,
    payload: &Payload,
) -> Result<Head> {
    let Some(len) = described.long_value else { return Ok(described.head) };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len as usize).map_err(|_| out_of_memory(len))?;
    bytes.resize(len as usize, 0);
    Cursor::default().read(payload, window, 0, &mut bytes)?;
    described.with_long_value(bytes)
}

fn tensor(window: &mut Window<'_>, spec: TensorSpec, payload: &Payload) -> Result<Tensor> {
    let (mut buffers, mut position) = (SmallVec::<[Buffer; 1]>::new(), 0);
    for &len in spec.buffer_lens() {
        buffers.push(if let Some(shared) = payload.share(window, position, len) {
            payload.verify(window, position..position + len)?;
            shared
        } else {
            let mut buffer = Buffer::for_overwrite(len)?;
            Cursor::default().read(payload, window, position, &mut buffer)?;
            buffer
        });
        position += len;
    }
    Tensor::new(spec, buffers)
}

/// One tensor's payload from front to back, in the memory of one block. Its buffers follow one
/// another, and each byte has passed its checksum and the tensor's content rules.
pub struct Blocks<'a> {
    window: Window<'a>,
    entry: Entry,
    payload: Arc<Payload>,
    cursor: Cursor,
    position: u64,
    check: Option<Box<ContentCheck>>,
    failure: Option<crate::Error>,
}

impl<'a> Blocks<'a> {
    pub(super) fn new(mut window: Window<'a>, entry: &Entry) -> Result<Self> {
        let check = entry.head().as_spec().and_then(ContentCheck::for_spec);
        let (payload, cursor) = (entry.frames(&mut window)?, Cursor::default());
        Ok(Self {
            window,
            entry: entry.clone(),
            payload,
            cursor,
            position: 0,
            check,
            failure: None,
        })
    }

    /// The next block, or what is left of it, or `None` at the payload's end. An error is sticky.
    pub fn read_block(&mut self) -> Result<Option<&[u8]>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.position == self.payload.len {
            return Ok(None);
        }
        let Self { window, entry, payload, cursor, position, check, failure } = self;
        let block = cursor.block(payload, window, *position).and_then(|block| {
            check.as_mut().map_or(Ok(()), |check| check.feed(block))?;
            *position += block.len() as u64;
            Ok(block)
        });
        block.map(Some).map_err(|error| failure.insert(entry.locate(error)).clone())
    }

    /// Fills `buffer` with the next bytes. After an error it holds unspecified bytes.
    pub fn read_payload(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        check_range(&self.entry, self.position, buffer.len())?;
        self.fill(buffer).map_err(|error| self.failure.insert(self.entry.locate(error)).clone())
    }

    fn fill(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        let Self { window, payload, cursor, position, check, .. } = self;
        while !buffer.is_empty() {
            // The content check takes bytes of one buffer at a time, as a block's are.
            let most = if check.is_some() { payload.block_end(*position) - *position } else { !0 };
            let (piece, rest) = buffer.split_at_mut(most.min(buffer.len() as u64) as usize);
            cursor.read(payload, window, *position, piece)?;
            check.as_mut().map_or(Ok(()), |check| check.feed(piece))?;
            (*position, buffer) = (*position + piece.len() as u64, rest);
        }
        Ok(())
    }
}

impl fmt::Debug for Blocks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Blocks({:?} at {} of {})", self.entry.path(), self.position, self.payload.len)
    }
}

pub(super) fn check_range(entry: &Entry, position: u64, len: usize) -> Result<()> {
    let held = entry.byte_len();
    if position.saturating_add(len as u64) > held {
        let error = error!(Misuse, "{len} bytes at {position} pass the end of a payload of {held}");
        return Err(error.with_path(entry.path().clone()));
    }
    Ok(())
}
