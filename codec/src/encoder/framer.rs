//! Cuts payloads into frames and seals each with its checksums and chain value.

use std::sync::atomic::AtomicU8;

use super::ahead::Ahead;
use super::outbox::{BATCH, COPY_BELOW, Cut, GATHER, Outbox, Output};
use crate::Result;
use crate::memory::{out_of_memory, reserve};
use crate::model::coded::Coded;
use crate::validate::nesting::Place;
use crate::wire::crc::{self, Crc, Stores, copy_in, crc32};
use crate::wire::frame::{CRITICAL, HEADER_LEN, Header, kind};
use crate::wire::framing::Framing;
use crate::wire::index::Ledger;
use crate::wire::print::Printer;

/// Below this, a frame is better batched with others than made in shared memory.
const SHARE_FROM: usize = 32 << 10;
/// Small blocks make a search of the index read little.
const INDEX_BLOCK_LOG2: u8 = 12;

#[derive(Debug)]
pub(super) struct Framer {
    pub(super) outbox: Outbox,
    /// The descriptor of the frame to be sealed next.
    pub(super) descriptor: Vec<u8>,
    pub(super) block_log2: u8,
    max_frame_bytes: u64,
    /// Whether the sink takes patches.
    pub(super) seekable: bool,
    /// The kind and place of the next frame.
    next: (u8, Place),
    pub(super) framing: Framing,
    /// The start of a frame that came in pieces. A prefix precedes its payload, so this must wait.
    staged: Vec<u8>,
    hole: Option<Hole>,
    /// What the output borrows: the prefix that fills a hole, or a staged frame.
    lent: Vec<u8>,
    cuts: Vec<Cut>,
}

/// A frame whose payload is being written ahead of its prefix.
#[derive(Debug)]
struct Hole {
    header: Header,
    done: u64,
    /// The checksum of as much of the current block as has come.
    crc: u32,
}

impl Framer {
    pub(super) fn new(block_log2: u8, max_frame_bytes: u64, seekable: bool) -> Self {
        Self {
            outbox: Outbox::new(seekable),
            descriptor: Vec::new(),
            block_log2,
            max_frame_bytes: (max_frame_bytes >> block_log2).max(1) << block_log2,
            seekable,
            next: (0, Place::default()),
            framing: Framing::new(&[]),
            staged: Vec::new(),
            hole: None,
            lent: Vec::new(),
            cuts: Vec::new(),
        }
    }

    /// Whether a payload still needs bytes.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.framing.left() > 0
    }

    /// Whether a frame is half written, so that no other can come now.
    pub(super) fn in_frame(&self) -> bool {
        self.hole.is_some()
    }

    /// Appends a frame without a payload.
    pub(super) fn bare(&mut self, kind: u8, place: Place, descriptor: &[u8]) -> Header {
        let (offset, descriptor_len) = (self.outbox.offset(), descriptor.len() as u32);
        let header =
            Header { kind, flags: CRITICAL, offset, place, descriptor_len, ..Header::default() };
        Header { chain: append_sealed(&mut self.outbox, &header, descriptor, &[], crc32), ..header }
    }

    /// Appends the index, one frame for each buffer, and returns its offset.
    pub(super) fn index(&mut self, ledger: Ledger) -> Result<u64> {
        let (offset, place) =
            (self.outbox.offset(), Place { position: ledger.count(), ..Place::default() });
        let buffers = ledger.into_buffers();
        let mut descriptor = Vec::new();
        Printer(&mut descriptor).len(buffers[0].len());
        if buffers[0].is_empty() {
            return Ok(self.bare(kind::INDEX, place, &descriptor).offset);
        }
        // The margin is for block tables, headers, padding and the end frame.
        let len = buffers[0].len() + buffers[1].len();
        reserve(&mut self.outbox.batch, len + len / 1024 + 1024)?;
        self.begin(
            kind::INDEX,
            place,
            Framing::new(&buffers.each_ref().map(|buffer| buffer.len() as u64)),
        );
        (self.descriptor, self.block_log2) = (descriptor, INDEX_BLOCK_LOG2);
        for buffer in buffers {
            let mut header = self.header(buffer.len() as u64);
            header.chain =
                append_sealed(&mut self.outbox, &header, &self.descriptor, &buffer, crc32);
            let batch = &mut self.outbox.batch;
            batch.extend_from_slice(&buffer);
            batch.resize(batch.len() + header.padding_len(), 0);
            self.advance(&header, |_, _, _| {});
        }
        Ok(offset)
    }

    /// Starts a payload, whose first frame will carry [`descriptor`](Self::descriptor).
    #[inline]
    pub(super) fn begin(&mut self, kind: u8, place: Place, framing: Framing) {
        (self.next, self.framing) = ((kind, place), framing);
    }

    /// Goes back to `offset`, where the chain value was `chain`, if the sink allows that.
    pub(super) fn rewind(&mut self, offset: u64, chain: u64) -> bool {
        if self.seekable {
            self.outbox.truncate(offset);
            (*self.outbox.chain(), self.hole) = (chain, None);
        }
        self.seekable
    }

    /// Drops what is staged of the current payload.
    pub(super) fn abandon(&mut self) {
        self.framing = Framing::new(&[]);
        self.staged.clear();
    }

    /// How many of `offered` bytes the next [`put`](Self::put) takes. They lie within one frame,
    /// or are several whole frames of one buffer.
    #[inline]
    pub(super) fn room(&mut self, offered: usize) -> usize {
        let frame_len = self.framing.left().min(self.max_frame_bytes);
        if self.seekable && frame_len > BATCH as u64 && self.hole.is_none() {
            self.open_hole(frame_len);
        }
        let gathers = !self.seekable && self.staged.is_empty() && frame_len >= COPY_BELOW as u64;
        let room = match &self.hole {
            Some(hole) if self.outbox.lends => {
                let blocks = hole.header.block_len().max(BATCH as u64);
                (frame_len - hole.done).min(blocks - hole.done % blocks)
            }
            Some(hole) => (frame_len - hole.done).min(self.outbox.to_boundary() as u64),
            None if gathers => match GATHER.min(offered as u64) {
                most if most >= self.framing.left() => self.framing.left(),
                most => (most / frame_len).max(1) * frame_len,
            },
            None => frame_len - self.staged.len() as u64,
        };
        room.min(offered as u64) as usize
    }

    /// Takes the bytes that [`room`](Self::room) allowed. Of each frame that they complete, `sealed`
    /// is shown the header, the descriptor, and whether it was the payload's last.
    #[inline]
    pub(super) fn put<'a>(
        &'a mut self,
        piece: &'a [u8],
        ahead: Option<&Ahead<'_>>,
        sealed: impl FnMut(&Header, &[u8], bool),
    ) -> Result<Output<'a>> {
        let checksum = |block: &[u8]| ahead.map_or_else(|| crc32(block), |it| it.crc32(block));
        if self.hole.is_some() {
            return Ok(self.put_past_hole(piece, checksum, sealed));
        }
        if piece.len() as u64 > self.max_frame_bytes {
            return Ok(self.put_frames(piece, checksum, sealed));
        }
        let frame_len = self.framing.left().min(self.max_frame_bytes);
        let mut header = self.header(frame_len);
        let whole = piece.len() as u64 == frame_len;
        if !whole {
            self.staged.try_reserve(piece.len()).map_err(|_| out_of_memory(frame_len))?;
            self.staged.extend_from_slice(piece);
            if (self.staged.len() as u64) < frame_len {
                return Ok(Output::default());
            }
            // The output borrows it from there, and `staged` is empty for the next frame.
            std::mem::swap(&mut self.staged, &mut self.lent);
            self.staged.clear();
        }
        let payload = if whole { piece } else { &self.lent };
        header.chain =
            append_sealed(&mut self.outbox, &header, &self.descriptor, payload, checksum);
        self.advance(&header, sealed);
        Ok(self.outbox.pass(if whole { piece } else { &self.lent }, header.padding_len()))
    }

    /// If `offered` bytes begin with a large frame's whole payload: how many bytes are due before
    /// that, and its length.
    pub(super) fn shared_frame(&self, offered: usize) -> Option<(usize, usize)> {
        let len = usize::try_from(self.framing.left().min(self.max_frame_bytes)).ok()?;
        let is_whole =
            !self.seekable && self.staged.is_empty() && (SHARE_FROM..=offered).contains(&len);
        is_whole.then(|| (self.outbox.batch.len() + self.header(len as u64).prefix_len(), len))
    }

    /// As [`put`](Self::put), for that frame. It fills `room` with what would be the output.
    pub(super) fn put_shared(
        &mut self,
        payload: &[u8],
        room: &[AtomicU8],
        stores: Stores,
        sealed: impl FnOnce(&Header, &[u8], bool),
    ) -> usize {
        let (lead, len) = self.shared_frame(payload.len()).expect("the caller has asked");
        let ((lead, place), mut header) = (room.split_at(lead), self.header(len as u64));
        let copy = |block: &[u8]| {
            let at = block.as_ptr().addr() - payload.as_ptr().addr();
            copy_in(block, &place[at..][..block.len()], stores)
        };
        header.chain =
            append_sealed(&mut self.outbox, &header, &self.descriptor, &payload[..len], copy);
        self.advance(&header, sealed);
        copy_in(self.outbox.pass_copied(len, header.padding_len()), lead, Stores::Cached);
        len
    }

    /// Appends the frame of a coded block, whose stored form `code` appends to the batch.
    pub(super) fn coded(
        &mut self,
        coded: Coded,
        code: impl FnOnce(&mut Vec<u8>),
        sealed: impl FnOnce(&Header, &[u8], bool, u32),
    ) {
        // With one checksum, the prefix is as long for any payload.
        let mut header = Header { block_log2: coded.frame_log2(), ..self.header(1) };
        let (previous, batch) = (*self.outbox.chain(), &mut self.outbox.batch);
        let (start, prefix_len) = (batch.len(), header.prefix_len());
        append_prefix(batch, &header, &self.descriptor);
        code(batch);
        let (prefix, stored) = batch[start..].split_at_mut(prefix_len);
        let crc = crc32(stored);
        prefix[HEADER_LEN..][..4].copy_from_slice(&crc.to_le_bytes());
        header.payload_len = stored.len() as u64;
        header.chain = seal(&header, prefix, previous);
        batch.resize(batch.len() + header.padding_len(), 0);
        *self.outbox.chain() = header.chain;
        self.advance(&header, |header, descriptor, last| sealed(header, descriptor, last, crc));
    }

    fn put_frames<'a>(
        &'a mut self,
        piece: &'a [u8],
        checksum: impl Fn(&[u8]) -> u32 + Copy,
        mut sealed: impl FnMut(&Header, &[u8], bool),
    ) -> Output<'a> {
        self.cuts.clear();
        let mut padding = 0;
        for payload in piece.chunks(self.max_frame_bytes as usize) {
            let mut header = self.header(payload.len() as u64);
            header.chain =
                append_sealed(&mut self.outbox, &header, &self.descriptor, payload, checksum);
            self.advance(&header, &mut sealed);
            self.cuts.push(self.outbox.skip(payload.len()));
            padding = header.padding_len();
        }
        self.outbox.pass_skipped(piece, &self.cuts, padding)
    }

    #[inline]
    fn header(&self, payload_len: u64) -> Header {
        let (kind, place) = self.next;
        let (offset, descriptor_len) = (self.outbox.offset(), self.descriptor.len() as u32);
        let block_log2 = self.block_log2;
        Header {
            kind,
            flags: CRITICAL,
            block_log2,
            offset,
            place,
            payload_len,
            descriptor_len,
            ..Header::default()
        }
    }

    #[inline]
    fn advance(&mut self, header: &Header, sealed: impl FnOnce(&Header, &[u8], bool)) {
        self.framing.admit(header).expect("the frame was cut to fit");
        sealed(header, &self.descriptor, !self.is_busy());
        self.descriptor.clear();
        self.next = (kind::DATA, self.framing.next_place());
    }

    fn open_hole(&mut self, frame_len: u64) {
        let header = self.header(frame_len);
        self.lent.clear();
        append_prefix(&mut self.lent, &header, &self.descriptor);
        self.outbox.batch.resize(self.outbox.batch.len() + header.prefix_len(), 0);
        self.hole = Some(Hole { header, done: 0, crc: 0 });
    }

    fn put_past_hole<'a>(
        &'a mut self,
        piece: &'a [u8],
        checksum: impl Fn(&[u8]) -> u32,
        sealed: impl FnOnce(&Header, &[u8], bool),
    ) -> Output<'a> {
        let hole = self.hole.as_mut().expect("a hole is open");
        let mut header = hole.header;
        let mut rest = piece;
        while !rest.is_empty() {
            let (index, within) = (hole.done >> header.block_log2, hole.done % header.block_len());
            let (part, after) =
                rest.split_at(rest.len().min((header.block_len() - within) as usize));
            hole.crc = if within == 0 { checksum(part) } else { crc::extend(hole.crc, part) };
            (hole.done, rest) = (hole.done + part.len() as u64, after);
            if hole.done.is_multiple_of(header.block_len()) || hole.done == header.payload_len {
                self.lent[HEADER_LEN..].as_chunks_mut().0[index as usize] = hole.crc.to_le_bytes();
            }
        }
        if hole.done < header.payload_len {
            return self.outbox.pass(piece, 0);
        }
        self.hole = None;
        header.chain = seal(&header, &mut self.lent, *self.outbox.chain());
        *self.outbox.chain() = header.chain;
        self.advance(&header, sealed);
        // The payload is longer than a batch, so the hole has left with this output at the latest.
        let mut output = self.outbox.pass(piece, header.padding_len());
        output.patch = Some((header.offset, &self.lent));
        output
    }
}

/// Appends the finished prefix for `payload`, and returns its chain value.
#[inline]
fn append_sealed(
    outbox: &mut Outbox,
    header: &Header,
    descriptor: &[u8],
    payload: &[u8],
    checksum: impl Fn(&[u8]) -> u32,
) -> u64 {
    let previous = *outbox.chain();
    let prefix = append_prefix(&mut outbox.batch, header, descriptor);
    let table = prefix[HEADER_LEN..].as_chunks_mut().0;
    for (slot, block) in table.iter_mut().zip(payload.chunks(header.block_len() as usize)) {
        *slot = checksum(block).to_le_bytes();
    }
    let chain = seal(header, prefix, previous);
    *outbox.chain() = chain;
    chain
}

fn seal(header: &Header, prefix: &mut [u8], previous: u64) -> u64 {
    Crc::with(
        #[inline(always)]
        |crc| header.seal(prefix, previous, crc),
    )
}

/// Appends a prefix that is zeros but for its descriptor.
#[inline]
fn append_prefix<'a>(out: &'a mut Vec<u8>, header: &Header, descriptor: &[u8]) -> &'a mut [u8] {
    let start = out.len();
    out.resize(start + header.prefix_len(), 0);
    let prefix = &mut out[start..];
    prefix[HEADER_LEN + 4 * header.block_count() as usize..][..descriptor.len()]
        .copy_from_slice(descriptor);
    prefix
}
