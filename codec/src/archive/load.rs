//! Loads a whole stream. One pass over the frames checks all but the large tensors' blocks, which
//! are then read as pieces of equal size by however many threads the driver lends.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use smallvec::SmallVec;

use super::payload::{Cursor, Payload};
use super::scan::Scan;
use super::source::Window;
use crate::assembler::Tree;
use crate::model::item::Parts;
use crate::validate::content::ContentCheck;
use crate::wire::frame::kind;
use crate::{Body, Buffer, Error, Event, Flat, Head, Item, ItemPath, Outline, Result, Tensor};

/// A smaller tensor is read on the way, since its bytes come with its neighbours' headers.
const LARGE: u64 = 32 << 10;
/// A multiple of the huge page, so that two threads seldom fault in the same one.
const PIECE: u64 = 4 << 20;

/// A large tensor whose buffers have yet to be filled, or verified if they are shared.
struct Pending {
    /// Its place among the steps.
    step: usize,
    path: ItemPath,
    payload: Payload,
    shared: SmallVec<[bool; 1]>,
}

struct Piece<'a> {
    of: &'a Pending,
    positions: Range<u64>,
    target: Option<&'a mut [u8]>,
}

/// The stream's flat items; `None` stands for a cancel.
type Steps = Vec<Option<Flat>>;

pub(super) fn load(
    window: Window<'_>,
    spread: impl FnOnce(&(dyn Fn() + Sync)),
) -> Result<Vec<Item>> {
    let (mut steps, pending) = survey(Scan::new(window.fork()))?;
    fill(&window, pieces(&mut steps, &pending), spread)?;
    for Pending { step, path, .. } in &pending {
        let Some(Flat::Item(item)) = &steps[*step] else { continue };
        let Some(tensor) = item.as_tensor() else {
            continue;
        };
        if let Some(mut check) = ContentCheck::for_spec(tensor.spec()) {
            let checked = tensor.buffers().iter().try_for_each(|buffer| check.feed(buffer));
            checked.map_err(|error| error.with_path(path.clone()))?;
        }
    }
    assemble(Tree::new(window.limits), steps)
}

fn survey(mut scan: Scan<'_>) -> Result<(Steps, Vec<Pending>)> {
    let (mut steps, mut pending) = (Steps::new(), Vec::new());
    loop {
        let step = match scan.step()? {
            Some(Event::Head(head)) => match head.as_spec().map(|spec| spec.byte_len()) {
                None => Some(Flat::Head(head)),
                Some(len) if len < LARGE && scan.window.shared.is_none() => small(&mut scan, head)?,
                Some(_) => large(&mut scan, head, steps.len(), &mut pending)?,
            },
            Some(Event::Close) => Some(Flat::Close),
            Some(Event::Cancel) => None,
            Some(Event::End(_)) => return Ok((steps, pending)),
            _ => continue,
        };
        steps.push(step);
    }
}

fn small(scan: &mut Scan<'_>, head: Head) -> Result<Option<Flat>> {
    let mut buffers = SmallVec::new();
    for &len in head.as_spec().map_or(&[][..], |spec| spec.buffer_lens()) {
        let (mut buffer, mut filled) = (Buffer::for_overwrite(len)?, 0);
        while filled < buffer.len() {
            match scan.step()? {
                Some(Event::Block(block)) => {
                    buffer[filled..][..block.len()].copy_from_slice(block);
                    filled += block.len();
                }
                Some(Event::Cancel) => return Ok(None),
                _ => {}
            }
        }
        buffers.push(buffer);
    }
    Ok(Some(with_buffers(head, buffers)))
}

fn large(
    scan: &mut Scan<'_>,
    head: Head,
    step: usize,
    pending: &mut Vec<Pending>,
) -> Result<Option<Flat>> {
    let (path, mut payload) = (scan.decoder.path(), Payload::default());
    let mut ours = true;
    loop {
        if ours && let Some(prefix) = scan.skip_frame()? {
            debug_assert!(matches!(prefix.header.kind, kind::ITEM | kind::DATA));
            payload.push(&prefix);
        }
        if scan.decoder.payload_left() == 0 {
            break;
        }
        if let Some(Event::Cancel) = scan.step()? {
            // What came before the cancel is held to the same rules as in any other reader.
            let mut check = head.as_spec().and_then(ContentCheck::for_spec);
            let feed = |block: &[u8]| check.as_mut().map_or(Ok(()), |check| check.feed(block));
            let checked = Cursor::each_block(&payload, &mut scan.window, feed);
            return checked.map(|()| None).map_err(|error| error.with_path(path));
        }
        ours = scan.decoder.wants_block();
    }
    let (mut buffers, mut shared, mut position) = (SmallVec::new(), SmallVec::new(), 0);
    for &len in head.as_spec().map_or(&[][..], |spec| spec.buffer_lens()) {
        let buffer = payload.share(&scan.window, position, len);
        shared.push(buffer.is_some());
        buffers.push(buffer.map_or_else(|| Buffer::for_overwrite(len), Ok)?);
        position += len;
    }
    pending.push(Pending { step, path, payload, shared });
    Ok(Some(with_buffers(head, buffers)))
}

fn with_buffers(head: Head, buffers: SmallVec<[Buffer; 1]>) -> Flat {
    let Parts { label, body } = *head.parts;
    let Outline::Tensor(spec) = body else { unreachable!("only tensors have buffers") };
    Flat::Item(Item::from_parts(label, Tensor { spec, buffers }.into()))
}

/// Cuts the pending buffers at the ends of blocks.
fn pieces<'a>(steps: &'a mut Steps, pending: &'a [Pending]) -> Vec<Piece<'a>> {
    let (mut pieces, mut pending) = (Vec::new(), pending.iter().peekable());
    for (number, step) in steps.iter_mut().enumerate() {
        let Some(of) = pending.next_if(|of| of.step == number) else { continue };
        let Some(Flat::Item(item)) = step else { continue };
        let Body::Tensor(tensor) = &mut item.parts.body else { continue };
        let mut start = 0;
        for (buffer, &shared) in tensor.buffers.iter_mut().zip(&of.shared) {
            let buffer_end = start + buffer.len() as u64;
            let mut rest = (!shared).then(|| &mut buffer[..]);
            while start < buffer_end {
                let end = of.payload.block_end(buffer_end.min(start + PIECE) - 1);
                let len = (end - start) as usize;
                let target = rest.as_mut().and_then(|rest| rest.split_off_mut(..len));
                pieces.push(Piece { of, positions: start..end, target });
                start = end;
            }
        }
    }
    pieces
}

/// Pieces are taken in order and a fault stops only the later ones, so the first fault in the stream
/// is the one reported, however the threads run.
fn fill(
    window: &Window<'_>,
    pieces: Vec<Piece<'_>>,
    spread: impl FnOnce(&(dyn Fn() + Sync)),
) -> Result<()> {
    let worth_spreading =
        pieces.iter().map(|p| p.positions.end - p.positions.start).sum::<u64>() > PIECE;
    let queue = Mutex::new((pieces.into_iter(), Vec::<Error>::new()));
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let next = || Some(lock()).filter(|queue| queue.1.is_empty())?.0.next();
    let work = || {
        let mut window = window.fork();
        while let Some(Piece { of, positions, target }) = next() {
            let read = match target {
                Some(target) => {
                    Cursor::default().read(&of.payload, &mut window, positions.start, target)
                }
                None => of.payload.verify(&mut window, positions),
            };
            if let Err(error) = read {
                lock().1.push(error.with_path(of.path.clone()));
            }
        }
    };
    if worth_spreading {
        spread(&work);
    }
    work();
    lock().1.drain(..).min_by_key(Error::offset).map_or(Ok(()), Err)
}

fn assemble(mut tree: Tree, steps: Steps) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for step in steps {
        match step {
            Some(Flat::Item(item)) if tree.is_empty() => items.push(item),
            Some(Flat::Item(item)) => {
                tree.charge(&item.head())?;
                items.extend(tree.add(item));
            }
            Some(Flat::Head(head)) => {
                tree.charge(&head)?;
                items.extend(match head.parts.body {
                    Outline::Composite(rule, count) => tree.open(head.parts.label, rule, count),
                    Outline::Value(value) => {
                        tree.add(Item::from_parts(head.parts.label, value.into()))
                    }
                    Outline::Tensor(_) => unreachable!("tensors come with their buffers"),
                });
            }
            Some(Flat::Close) => items.extend(tree.close()),
            None => tree.clear(),
        }
    }
    Ok(items)
}
