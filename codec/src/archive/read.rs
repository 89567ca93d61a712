//! Reads whole items: all of a stream as its decoder meets them, or one by the index.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::blocks::BlockMap;
use super::entry::Entry;
use super::frames::{self, Trail, unexpected};
use super::gather::{Gathering, LARGE};
use super::index::{Index, Record};
use super::listing::Listing;
use super::request::byte_len;
use super::scan::Scan;
use super::stock::{self, Piece};
use super::task::damage;
use super::window::Window;
use crate::memory::reserve;
use crate::validate::nesting::Place;
use crate::wire::frame::kind;
use crate::wire::index::{NO_PARENT, disagreement};
use crate::wire::parse;
use crate::{Buffer, Coding, Event, Flat, Head, Item, Limits, Outline, Result, TensorSpec};

/// Every top-level item, with every byte of the stream checked.
pub(super) async fn load(mut window: Window<'_>, index: &Index) -> Result<Vec<Item>> {
    expect(&mut window, index, None).await?;
    let mut gathering = Gathering::new(&window);
    let mut scan = Scan::new(window);
    loop {
        let goes_on = match scan.step().await? {
            Some(Event::Head(head)) => match head.as_spec().map(TensorSpec::byte_len) {
                None => gathering.push(head).map(|()| true)?,
                Some(len)
                    if len < LARGE
                        && !scan.window.setting.is_shared
                        && scan.decoder.coding().is_none() =>
                {
                    small(&mut scan, &mut gathering, head).await?
                }
                Some(_) => large(&mut scan, &mut gathering, head).await?,
            },
            Some(Event::Close) => gathering.push(Flat::Close).map(|()| true)?,
            Some(Event::Cancel) => false,
            Some(Event::End(_)) => return gathering.finish(&scan.window).await,
            _ => continue,
        };
        if !goes_on {
            gathering.cancel(&scan.window).await?;
        }
        scan.window.stock.release(scan.decoder.offset());
    }
}

/// Takes a tensor's blocks from the decoder. Returns `false` if a cancel came in their place.
async fn small(scan: &mut Scan<'_>, gathering: &mut Gathering<'_>, head: Head) -> Result<bool> {
    let mut buffers = SmallVec::new();
    for &len in head.as_spec().map_or(&[][..], TensorSpec::buffer_lens) {
        let (mut buffer, mut filled) = (Buffer::for_overwrite(len)?, 0);
        while filled < buffer.len() {
            match scan.step().await? {
                Some(Event::Block(block)) => {
                    buffer[filled..][..block.len()].copy_from_slice(block);
                    filled += block.len();
                }
                Some(Event::Cancel) => return Ok(false),
                _ => {}
            }
        }
        buffers.push(buffer);
    }
    gathering.push(head.with_buffers(buffers)).map(|()| true)
}

/// Steps over a tensor's blocks, and notes where they lie. Returns `false` as [`small`] does.
async fn large(scan: &mut Scan<'_>, gathering: &mut Gathering<'_>, head: Head) -> Result<bool> {
    let (path, mut is_own_frame) = (scan.decoder.path(), true);
    let mut map = BlockMap::new(scan.decoder.coding());
    let is_whole = loop {
        if is_own_frame && let Some((prefix, len)) = scan.skip_frame().await? {
            map.push(&prefix, len)?;
        }
        if scan.decoder.payload_left() == 0 {
            break true;
        }
        if let Some(Event::Cancel) = scan.step().await? {
            break false;
        }
        is_own_frame = scan.decoder.wants_block() || scan.decoder.wants_coded().is_some();
    };
    let taken = match head.as_spec() {
        Some(spec) if !is_whole => frames::check_tensor(&mut scan.window, &map, spec).await,
        _ => gathering.push_tensor(&mut scan.window, head, map, &path).await,
    };
    taken.map(|()| is_whole).map_err(|error| error.with_path(path))
}

/// Reads `root` and the entries below it. Their frames must form one unbroken chain, so that an
/// index cannot hide a member.
pub(super) async fn subtree(mut window: Window<'_>, index: &Index, root: &Entry) -> Result<Item> {
    let mut below = Listing::below(index, &window.setting.limits, root)?;
    let (mut gathering, mut index_window) = (Gathering::new(&window), window.fork());
    expect(&mut window, index, Some(root)).await?;
    // For each composite that is open: the place of its next member, and its count.
    let mut open: Vec<(Place, Option<u64>)> = Vec::new();
    let mut member = None;
    loop {
        let entry = member.as_ref().unwrap_or(root);
        let added = add(&mut window, &mut gathering, entry).await;
        let mut trail = added.map_err(|error| entry.locate(error))?;
        if let Some((place, _)) = open.last_mut() {
            place.position += 1;
        }
        if let Outline::Composite(_, count) = *entry.head().body() {
            let depth = entry.depth() as u8 + 1;
            open.push((Place { depth, owner: entry.offset(), position: 0 }, count));
        }
        window.stock.release(trail.offset);
        member = loop {
            if gathering.depth() == 0 {
                return Ok(gathering.finish(&window).await?.remove(0));
            }
            while open.pop_if(|(place, count)| *count == Some(place.position)).is_some() {}
            let header = trail.next(&mut window).await?.header;
            match (header.kind, open.last()) {
                (kind::CLOSE, Some(&(place, None))) if header.place == place => {
                    open.pop();
                    gathering.push(Flat::Close)?;
                }
                (kind::ITEM, Some(&(place, _))) if header.place == place => {
                    let next = below.next(&mut index_window).await?;
                    break Some(
                        next.filter(|e| e.offset() == header.offset).ok_or_else(disagreement)?,
                    );
                }
                _ => return Err(unexpected(&header)),
            }
        };
    }
}

/// Adds one entry, and returns the place after its frames.
async fn add(
    window: &mut Window<'_>,
    gathering: &mut Gathering<'_>,
    entry: &Entry,
) -> Result<Trail> {
    let (map, trail) = entry.open(window).await?;
    let head = frames::complete_head(window, &map, entry.described.clone()).await?;
    match head.as_spec() {
        Some(_) => gathering.push_tensor(window, head, map, entry.path()).await?,
        None => gathering.push(head)?,
    }
    Ok(trail)
}

/// Where requests are dear, tells the window's stock what the index says of the stretch that `root`
/// takes, or of all. An index that is damaged or makes no sense only shortens the stretch.
async fn expect(window: &mut Window<'_>, index: &Index, root: Option<&Entry>) -> Result<()> {
    if !window.setting.pace.is_dear() {
        return Ok(());
    }
    let (mut records, mut index_window) = (index.records_in_order(), window.fork());
    let (start, mut at) = root.map_or((0, 0), |root| (root.offset(), root.record.at));
    let (mut end, mut last, mut guesses) = (start, None::<Record>, Vec::new());
    let limits = window.setting.limits;
    // Guessed buffers are allocated before their frames are seen, so they too are held to the limit.
    let mut room = limits.max_item_bytes();
    loop {
        let Ok(record) = damage(records.record(&mut index_window, at).await)? else { break };
        let frames = end..record.as_ref().map_or(index.offset, |record| record.offset);
        if frames.end < frames.start || frames.end > index.offset {
            break;
        }
        end = frames.end;
        if let Some((pieces, len)) = last.and_then(|record| guess(&record, frames, &limits))
            && let Some(left) = room.checked_sub(len)
        {
            reserve(&mut guesses, pieces.len())?;
            guesses.extend(pieces);
            room = left;
        }
        let is_inside = |parent| {
            root.is_none_or(|root| {
                at == root.record.at || (root.record.at..NO_PARENT).contains(&parent)
            })
        };
        let Some(record) = record.filter(|record| is_inside(record.parent)) else { break };
        (at, last) = (record.end(), Some(record));
    }
    window.stock.expect(start..end, guesses);
    Ok(())
}

/// The buffers of an item whose frames take these `offsets`, if they are worth memory of their own,
/// and their length together.
fn guess(record: &Record, offsets: Range<u64>, limits: &Limits) -> Option<(Vec<Piece>, u64)> {
    (byte_len(&offsets) >= LARGE || !record.blocks.is_empty()).then_some(())?;
    let described = parse::item_within(&record.descriptor, limits).ok()?;
    let spec = described.head.as_spec()?;
    let pieces = match described.coding() {
        None => {
            let buffers = stock::guess(offsets, record.descriptor.len(), spec.buffer_lens());
            buffers.into_iter().map(Piece::Stored).collect()
        }
        Some(Coding::Compress) => {
            let map = Arc::new(BlockMap::from_records(&described, &record.blocks, offsets).ok()?);
            let next = |end: &mut u64, &len: &u64| Some(std::mem::replace(end, *end + len)..*end);
            let buffers =
                spec.buffer_lens().iter().scan(0, next).filter(|buffer| !buffer.is_empty());
            buffers.map(|positions| Piece::Decoded(map.clone(), positions)).collect()
        }
        Some(_) => return None,
    };
    Some((pieces, spec.byte_len()))
}
