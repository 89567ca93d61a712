//! Reads payloads without their items: from front to back, or ranges of them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use bytes::{Buf, Bytes};

use super::blocks::BlockMap;
use super::entry::Entry;
use super::request::{Content, Memory, Read};
use super::stock::Piece;
use super::window::Window;
use super::{delta, frames};
use crate::error::error;
use crate::memory::reserve;
use crate::strided::runs::Runs;
use crate::validate::content::ContentCheck;
use crate::{Buffer, DeltaBlock, Error, Result};

/// The most that a cursor reads ahead.
const MAX_AHEAD: u64 = 32 << 20;

/// A place in one item's payload, whose buffers follow one another. Each byte that it passes has
/// passed its checksum and the tensor's content rules. An error is sticky.
pub struct PayloadCursor {
    entry: Entry,
    map: Arc<BlockMap>,
    position: u64,
    /// The verified bytes from that position on, to the end of a block.
    ahead: Bytes,
    /// Likewise, if the payload is a delta.
    deltas: VecDeque<DeltaBlock>,
    check: Option<Box<ContentCheck>>,
    failure: Option<Error>,
}

impl PayloadCursor {
    pub(super) async fn new(window: &mut Window<'_>, entry: &Entry) -> Result<Self> {
        let (map, ahead) = (entry.stored_map(window).await?, Bytes::new());
        let check = entry.head().as_spec().and_then(ContentCheck::for_spec);
        Ok(Self {
            entry: entry.clone(),
            map,
            position: 0,
            ahead,
            deltas: VecDeque::new(),
            check,
            failure: None,
        })
    }

    pub(super) async fn next_block(&mut self, mut window: Window<'_>) -> Result<Option<Bytes>> {
        self.check_readable()?;
        if self.position == self.map.len() {
            return Ok(None);
        }
        let block = self.take(&mut window, u64::MAX).await;
        block.map(Some).map_err(|error| self.fail(error))
    }

    pub(super) async fn fill<'a>(
        &mut self,
        mut window: Window<'a>,
        buffer: &'a mut [u8],
    ) -> Result<()> {
        self.check_readable()?;
        check_range(&self.entry, self.position, buffer.len())?;
        // This stays only if the task is dropped, with an unknown part of the bytes handed over.
        self.failure = Some(error!(Misuse, "a read of this payload was given up midway"));
        let filled = self.pour(&mut window, buffer).await;
        self.failure = None;
        filled.map_err(|error| self.fail(error))
    }

    pub(super) async fn next_delta_block(
        &mut self,
        window: Window<'_>,
    ) -> Result<Option<DeltaBlock>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if self.deltas.is_empty() {
            let pace = window.setting.pace;
            let most = if pace.is_dear() { pace.wave_bytes().min(MAX_AHEAD) } else { 0 };
            let read =
                delta::read_blocks(&window, &self.map, self.entry.path(), self.position, most);
            self.deltas = read.await.map_err(|error| self.fail(error))?.into();
        }
        Ok(self.deltas.pop_front().inspect(|block| self.position = block.range().end as u64))
    }

    fn check_readable(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.map.check_standalone().map_err(|error| self.entry.locate(error))
    }

    async fn pour<'a>(&mut self, window: &mut Window<'a>, mut rest: &'a mut [u8]) -> Result<()> {
        let end = self.position + rest.len() as u64;
        let last_block = if end < self.map.len() { self.map.block(end).start } else { end };
        while self.position < end {
            if self.ahead.is_empty() && self.position < last_block {
                // Whole blocks go straight to the caller.
                let target = rest.split_off_mut(..(last_block - self.position) as usize);
                let read = self.read(Memory::Lent(target.expect("it ends no later")));
                let read = window.fetch_one(read).await?;
                self.pass(read.memory.bytes())?;
            } else {
                let bytes = self.take(window, end - self.position).await?;
                rest.split_off_mut(..bytes.len())
                    .expect("no more was taken")
                    .copy_from_slice(&bytes);
            }
        }
        Ok(())
    }

    /// Up to `most` bytes of the current block.
    async fn take(&mut self, window: &mut Window<'_>, most: u64) -> Result<Bytes> {
        let pace = window.setting.pace;
        if self.ahead.is_empty() && pace.is_dear() {
            let last = self.map.len().min(self.position + pace.wave_bytes().min(MAX_AHEAD)) - 1;
            let buffer = Buffer::for_overwrite(self.map.block(last).end - self.position)?;
            let read = window.fetch_one(self.read(Memory::Owned(buffer))).await?;
            self.ahead = read.memory.into_buffer().into();
        } else if self.ahead.is_empty() {
            self.ahead = frames::read_block(window, &self.map, self.position).await?.0;
        }
        let len = most.min(self.map.block(self.position).end - self.position) as usize;
        let bytes = self.ahead.slice(..len);
        self.ahead.advance(len);
        if self.ahead.is_empty() {
            // Lets go of the memory, so that the pool can give it again.
            self.ahead = Bytes::new();
        }
        self.pass(&bytes).map(|()| bytes)
    }

    /// Moves past `bytes`. The content check takes those of one buffer at a time, as a block's are.
    fn pass(&mut self, mut bytes: &[u8]) -> Result<()> {
        let end = self.position + bytes.len() as u64;
        while let (Some(check), true) = (&mut self.check, self.position < end) {
            let len = self.map.block(self.position).end.min(end) - self.position;
            check.feed(bytes.split_off(..len as usize).expect("it ends no later"))?;
            self.position += len;
        }
        self.position = end;
        Ok(())
    }

    fn read<'a>(&self, memory: Memory<'a>) -> Read<'a> {
        let picks = Runs::solid(self.position, memory.bytes().len() as u64);
        Read { memory, content: Content::Picked(self.map.clone(), picks), path: None }
    }

    fn fail(&mut self, error: Error) -> Error {
        self.failure.insert(self.entry.locate(error)).clone()
    }
}

impl fmt::Debug for PayloadCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "PayloadCursor({:?} at {} of {})",
            self.entry.path(),
            self.position,
            self.map.len()
        )
    }
}

/// Fills each buffer from its entry's payload. All the prefixes come in one batch, then all the blocks.
pub(super) async fn read_ranges<'a>(
    mut window: Window<'a>,
    ranges: Vec<(&Entry, u64, &'a mut [u8])>,
) -> Result<()> {
    ranges
        .iter()
        .try_for_each(|(entry, position, buffer)| check_range(entry, *position, buffer.len()))?;
    if window.setting.pace.is_dear() {
        // A prefix is four times as long if its blocks are a quarter the size, as a checkpoint's are.
        let prefixes = ranges.iter().filter_map(|(entry, ..)| entry.unread_prefix(&window));
        let mut prefixes: Vec<_> =
            prefixes.map(|at| at.start..at.end + 3 * (at.end - at.start)).collect();
        prefixes.dedup();
        window.prefetch(prefixes.into_iter().map(Piece::Stored).collect()).await?;
    }
    let mut reads = Vec::new();
    reserve(&mut reads, ranges.len())?;
    for (entry, position, buffer) in ranges {
        let map = entry.map(&mut window).await.map_err(|error| entry.locate(error))?;
        let content = Content::Picked(map, Runs::solid(position, buffer.len() as u64));
        reads.push(Read {
            memory: Memory::Lent(buffer),
            content,
            path: Some(entry.path().clone()),
        });
    }
    window.fetch(reads).await.map(drop)
}

fn check_range(entry: &Entry, position: u64, len: usize) -> Result<()> {
    let held = entry.byte_len();
    if position.saturating_add(len as u64) > held {
        let error = error!(Misuse, "{len} bytes at {position} pass the end of a payload of {held}");
        return Err(error.with_path(entry.path().clone()));
    }
    Ok(())
}
