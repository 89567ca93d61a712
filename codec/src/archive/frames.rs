//! Follows frames along their chain, and reads a payload's blocks through a window.

use std::ops::Range;

use bytes::Bytes;

use super::blocks::{BlockMap, Run};
use super::stock::Piece;
use super::window::Window;
use crate::error::error;
use crate::memory::reserve;
use crate::validate::content::ContentCheck;
use crate::wire::frame::{CRITICAL, Header, Prefix, kind};
use crate::wire::framing::Framing;
use crate::wire::parse::{self, Described};
use crate::{Coding, Error, Head, Result, TensorSpec};

/// How many more prefixes are asked for at once, for each that has come where it was expected.
const PREFIXES_AHEAD: u64 = 8;

/// A place between two frames, from which the next ones are followed along their chain.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trail {
    pub(crate) offset: u64,
    pub(crate) chain: u64,
}

impl Trail {
    pub(super) fn after(header: &Header) -> Self {
        Self { offset: header.end(), chain: header.chain }
    }

    /// The next frame that is neither a ping nor a skippable extension.
    pub(super) async fn next<'w>(&mut self, window: &'w mut Window<'_>) -> Result<Prefix<'w>> {
        loop {
            let header = window.header(self.offset).await?;
            if header.is_known() && header.kind != kind::PING {
                return self.take(window.prefix(header).await?);
            }
            check_skippable(&self.take(window.prefix(header).await?)?)?;
        }
    }

    fn take<'w>(&mut self, prefix: Prefix<'w>) -> Result<Prefix<'w>> {
        prefix.check_chain(self.chain).map_err(|error| error.with_offset(self.offset))?;
        *self = Self::after(&prefix.header);
        Ok(prefix)
    }
}

/// The blocks of the item or index whose first frame this is, and the place after its last frame.
pub(crate) async fn follow(
    window: &mut Window<'_>,
    first: Header,
    mut framing: Framing,
    coding: Option<Coding>,
) -> Result<(BlockMap, Trail)> {
    let (mut map, mut trail) = (BlockMap::new(coding), Trail::after(&first));
    // How many data frames in a row have come with nothing between them.
    let (mut prefix, mut streak) = (window.prefix(first).await?, 0);
    loop {
        let last = prefix.header;
        map.push(&prefix, framing.admit(&last).map_err(|error| error.with_offset(last.offset))?)?;
        window.check_within(last.offset + last.prefix_len() as u64, last.payload_len)?;
        if framing.left() == 0 {
            return Ok((map, trail));
        }
        if window.setting.pace.in_flight() > 1 && streak > 0 && coding.is_none() {
            let count = framing.left().div_ceil(last.payload_len).min(PREFIXES_AHEAD * streak);
            prefetch_like(window, &last, count).await?;
        }
        prefix = trail.next(window).await?;
        streak = if prefix.header.offset == last.end() { streak + 1 } else { 0 };
        if prefix.header.kind != kind::DATA {
            return Err(unexpected(&prefix.header));
        }
    }
}

/// A plain buffer's frames are equally long, so the prefixes of those after `last` need not wait for each
/// other. A ping between them spoils the guess.
async fn prefetch_like(window: &mut Window<'_>, last: &Header, count: u64) -> Result<()> {
    let (stride, len) = (last.end() - last.offset, last.prefix_len() as u64);
    if window.has_in_stock(last.end()..last.end() + len).await? {
        return Ok(());
    }
    let starts = (last.end()..window.setting.len).step_by(stride as usize);
    window
        .prefetch(
            starts.take(count as usize).map(|start| Piece::Stored(start..start + len)).collect(),
        )
        .await
}

/// Refuses a critical frame of an unknown kind.
pub(crate) fn check_skippable(prefix: &Prefix<'_>) -> Result<()> {
    let header = &prefix.header;
    if !header.is_known() && header.flags & CRITICAL != 0 {
        let error = parse::extension_name(prefix.descriptor).map(parse::critical);
        return Err(error.unwrap_or_else(|error| error).with_offset(header.offset));
    }
    Ok(())
}

pub(super) fn unexpected(header: &Header) -> Error {
    error!(Invalid, "a frame of kind {} cannot come here", header.kind).with_offset(header.offset)
}

/// The block that holds `position`, verified, and its positions.
pub(super) async fn read_block(
    window: &mut Window<'_>,
    map: &BlockMap,
    position: u64,
) -> Result<(Bytes, Range<u64>)> {
    let run = map.run(position, 0);
    let stored = window.exactly(run.offsets.clone()).await?;
    Ok((run.payload(stored)?, run.positions))
}

/// Gives `sink` each block of `positions` in turn, once it has been verified.
pub(crate) async fn each_block(
    window: &mut Window<'_>,
    map: &BlockMap,
    positions: Range<u64>,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    each_stored(window, map, positions, |run, stored| {
        sink(run.open(stored)?.as_deref().unwrap_or(stored))
    })
    .await
}

/// Gives `sink` each block of `positions` in turn as it is stored, unverified.
pub(crate) async fn each_stored(
    window: &mut Window<'_>,
    map: &BlockMap,
    positions: Range<u64>,
    mut sink: impl FnMut(&Run<'_>, &[u8]) -> Result<()>,
) -> Result<()> {
    for run in map.blocks(positions) {
        let stored = window.exactly(run.offsets.clone()).await?;
        window.stock.release(run.offsets.end);
        sink(&run, &stored)?;
    }
    Ok(())
}

/// Holds as much of a tensor as `map` has to its checksums and its content rules.
pub(crate) async fn check_tensor(
    window: &mut Window<'_>,
    map: &BlockMap,
    spec: &TensorSpec,
) -> Result<()> {
    if map.coding == Some(Coding::Delta) {
        return each_stored(window, map, 0..map.len(), |run, stored| run.verify(stored)).await;
    }
    let mut check = ContentCheck::for_spec(spec);
    let feed = |block: &[u8]| check.as_mut().map_or(Ok(()), |check| check.feed(block));
    each_block(window, map, 0..map.len(), feed).await
}

/// The head, with its long value if it has one.
pub(crate) async fn complete_head(
    window: &mut Window<'_>,
    map: &BlockMap,
    described: Described,
) -> Result<Head> {
    let Some(len) = described.long_value else { return Ok(described.head) };
    let mut bytes = Vec::new();
    reserve(&mut bytes, len as usize)?;
    let append = |block: &[u8]| {
        bytes.extend_from_slice(block);
        Ok(())
    };
    each_block(window, map, 0..len, append).await?;
    described.with_long_value(bytes)
}
