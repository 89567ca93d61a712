//! One operation's view of the stream. It spares a request for each small frame, and no read or
//! allocation of it passes the stream's length.

use std::ops::Range;

use bytes::Bytes;

use super::request::{Content, Memory, Read, byte_len};
use super::source::{Pace, ReadAt};
use super::stock::{Piece, Stock};
use super::task::{Port, damage};
use crate::error::error;
use crate::memory::reserve;
use crate::strided::runs::Runs;
use crate::wire::frame::{HEADER_LEN, Header, Prefix};
use crate::{ALIGNMENT, Buffer, Coding, Limits, Result};

/// How far a window reads ahead where requests are cheap. That doubles while reads follow each
/// other, and a jump resets it.
const AHEAD: Range<u64> = 512..128 << 10;

/// What every operation on one stream knows.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub(crate) len: u64,
    pub(crate) limits: Limits,
    pub(crate) pace: Pace,
    /// What the preamble allows.
    pub(super) coding: Option<Coding>,
    /// Bytes that need no request: a short index, or all of a stream that is in memory.
    pub(super) resident: View,
    /// Whether that is all, so that tensors may share it.
    pub(super) is_shared: bool,
}

impl Setting {
    pub(super) fn new(len: u64, limits: Limits, pace: Pace) -> Self {
        let limits = limits.with_input_len(len);
        Self { len, limits, pace, coding: None, resident: View::default(), is_shared: false }
    }

    pub(super) fn shared(stream: Bytes, limits: Limits) -> Self {
        let setting = Self::new(stream.len() as u64, limits, Pace::LOCAL);
        Self { resident: View { bytes: stream, ..View::default() }, is_shared: true, ..setting }
    }

    pub(crate) fn of(source: &impl ReadAt, limits: Limits) -> Result<Self> {
        Ok(match source.as_shared() {
            Some(stream) => Self::shared(stream.clone(), limits),
            None => Self::new(source.byte_len()?, limits, source.pace()),
        })
    }
}

/// Some bytes of the stream, unverified.
#[derive(Clone, Default)]
pub(super) struct View {
    offset: u64,
    bytes: Bytes,
    /// How far the read that brought them meant to go.
    ahead: u64,
}

impl View {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    #[inline]
    fn holds(&self, offset: u64, len: u64) -> bool {
        self.offset <= offset && offset.saturating_add(len) <= self.end()
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "View({}..{})", self.offset, self.end())
    }
}

pub(crate) struct Window<'a> {
    port: Port<'a>,
    pub(crate) setting: Setting,
    pub(super) view: View,
    pub(super) stock: Stock,
}

impl<'a> Window<'a> {
    pub(crate) fn new(port: Port<'a>, setting: Setting) -> Self {
        Self { port, view: setting.resident.clone(), setting, stock: Stock::default() }
    }

    /// Another window on the same stream.
    pub(crate) fn fork(&self) -> Self {
        Self::new(self.port.clone(), self.setting.clone())
    }

    /// Brings `offsets` into view, and reads nothing else.
    pub(super) async fn exactly(&mut self, offsets: Range<u64>) -> Result<Bytes> {
        let len = byte_len(&offsets);
        if !self.view.holds(offsets.start, len) {
            Box::pin(self.load(offsets.start, len, 0)).await?;
        }
        let start = (offsets.start - self.view.offset) as usize;
        Ok(self.view.bytes.slice(start..start + len as usize))
    }

    /// `len` bytes from `offset`, and whatever was read ahead of them.
    #[inline]
    pub(crate) async fn at_least(&mut self, offset: u64, len: u64) -> Result<&[u8]> {
        if !self.view.holds(offset, len) {
            let follows = (self.view.offset..self.view.end() + ALIGNMENT as u64).contains(&offset);
            let gap = self.setting.pace.gap_bytes;
            let ahead = if follows { 2 * self.view.ahead } else { 0 };
            let ahead = ahead.clamp(AHEAD.start.max(gap), AHEAD.end.max(32 * gap));
            Box::pin(self.load(offset, len, ahead)).await?;
        }
        Ok(&self.view.bytes[(offset - self.view.offset) as usize..])
    }

    /// The verified header of the frame at `offset`.
    pub(crate) async fn header(&mut self, offset: u64) -> Result<Header> {
        let limits = self.setting.limits;
        let bytes = self.at_least(offset, HEADER_LEN as u64).await?;
        Header::parse(bytes.first_chunk().expect("a header was asked for"))
            .and_then(|header| header.check(offset, &limits).map(|()| header))
            .map_err(|error| error.with_offset(offset))
    }

    /// The verified prefix that starts with `header`.
    pub(crate) async fn prefix(&mut self, header: Header) -> Result<Prefix<'_>> {
        Prefix::verify(header, self.at_least(header.offset, header.prefix_len() as u64).await?)
            .map_err(|error| error.with_offset(header.offset))
    }

    /// Refuses a range that passes the end of the stream.
    #[inline]
    pub(super) fn check_within(&self, offset: u64, len: u64) -> Result<()> {
        if offset.saturating_add(len) > self.setting.len {
            return Err(error!(Truncated, "the stream is truncated").with_offset(self.setting.len));
        }
        Ok(())
    }

    /// Has the driver fill the reads.
    pub(super) async fn fetch(&self, reads: Vec<Read<'a>>) -> Result<Vec<Read<'a>>> {
        match reads.iter().all(|read| matches!(read.content, Content::Ready)) {
            true => Ok(reads),
            false => self.port.fetch(reads).await,
        }
    }

    pub(super) async fn fetch_one(&self, read: Read<'a>) -> Result<Read<'a>> {
        Ok(self.fetch(vec![read]).await?.remove(0))
    }

    /// Fetches these pieces together, for as far as the stream has them, and puts them in stock.
    pub(super) async fn prefetch(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let (mut reads, mut decoded) = (Vec::new(), Vec::new());
        let mut add_stored = |Range { start, end }: Range<u64>| {
            let end = end.min(self.setting.len);
            if start < end && !self.setting.resident.holds(start, end - start) {
                reserve(&mut reads, 1)?;
                reads.push(Read::stored(start..end)?);
            }
            Result::<()>::Ok(())
        };
        for piece in pieces {
            match piece {
                Piece::Stored(offsets) => add_stored(offsets)?,
                Piece::Decoded(map, positions) => {
                    let blocks = || map.blocks(positions.clone()).map(|run| run.offsets);
                    blocks()
                        .zip(blocks().skip(1))
                        .try_for_each(|(a, b)| add_stored(a.end..b.start))?;
                    reserve(&mut decoded, 1)?;
                    let memory = Memory::Owned(Buffer::for_overwrite(byte_len(&positions))?);
                    let picks = Runs::solid(positions.start, byte_len(&positions));
                    decoded.push(Read { memory, content: Content::Picked(map, picks), path: None });
                }
            }
        }
        reserve(&mut reads, decoded.len())?;
        reads.extend(decoded);
        for Read { memory, content, .. } in self.fetch(reads).await? {
            match content {
                Content::Stored(offset) => self.stock.add(offset, memory.into_buffer()),
                Content::Picked(map, picks) => {
                    self.stock.add_decoded(map, picks.position(0) as u64, memory.into_buffer())
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether `offsets` are in stock, once all that is due up to their end has been fetched.
    pub(super) async fn has_in_stock(&mut self, offsets: Range<u64>) -> Result<bool> {
        while self.stock.is_due(offsets.end) {
            let (start, wave) = (self.stock.due_from(), self.stock.next_wave(&self.setting.pace));
            // Only decoding can find damage here. The walk over the frames will say whose it is.
            if damage(self.prefetch(wave).await)?.is_err() {
                self.stock.retreat(start);
            }
        }
        Ok(self.stock.held(offsets.clone()) == byte_len(&offsets))
    }

    /// Keeps the rest of the stream from `offset` on for all later operations.
    pub(super) async fn keep_from(&mut self, offset: u64) -> Result<()> {
        if !self.setting.is_shared {
            let bytes = self.exactly(offset..self.setting.len).await?;
            self.setting.resident = View { offset, bytes, ahead: 0 };
        }
        Ok(())
    }

    /// The bytes at `offsets` as a buffer without a copy, if they are here. It is unverified.
    pub(super) async fn adopt(&mut self, offsets: Range<u64>) -> Result<Option<Buffer>> {
        if self.setting.is_shared {
            let bytes = self.exactly(offsets).await?;
            let is_aligned = bytes.as_ptr().addr().is_multiple_of(ALIGNMENT);
            return is_aligned.then(|| Buffer::from_bytes(bytes)).transpose();
        }
        self.has_in_stock(offsets.clone()).await?;
        Ok(self.stock.take(&offsets))
    }

    /// Moves the view to `len` bytes from `offset`, or to `ahead` bytes if that is more.
    async fn load(&mut self, offset: u64, len: u64, ahead: u64) -> Result<()> {
        self.check_within(offset, len)?;
        // The old bytes go first, so that the pool can give the same memory again.
        self.view = self.setting.resident.clone();
        if self.view.holds(offset, len) {
            return Ok(());
        }
        let bytes = if self.has_in_stock(offset..offset + len).await? {
            // Another look at the stock costs no request, so little is copied ahead.
            let offsets = offset..offset + len.max(AHEAD.start);
            let mut bytes = Buffer::for_overwrite(self.stock.held(offsets.clone()))?;
            let mut rest = &mut bytes[..];
            for slice in self.stock.slices(offsets) {
                rest.split_off_mut(..slice.len()).expect("room for all").copy_from_slice(slice);
            }
            bytes
        } else {
            let end = self.setting.len.min(offset + len.max(ahead));
            self.fetch_one(Read::stored(offset..end)?).await?.memory.into_buffer()
        };
        self.view = View { offset, bytes: bytes.into(), ahead };
        Ok(())
    }
}
