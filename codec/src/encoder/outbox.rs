//! Decides which bytes are copied into a batch, and which are written from where they lie.

use std::io::IoSlice;
use std::mem;
use std::ops::DerefMut;

use smallvec::SmallVec;

use crate::wire::crc::Crc;
use crate::wire::frame::{CHAIN_SEED, Header};

/// The size at which a batch is due. Files are written at multiples of it, which lets the page cache
/// use large folios. On any other sink each write wakes the reader, so few are best.
pub(super) const BATCH: usize = 512 << 10;

/// From this size up, a payload is never copied whole. Below it, a copy costs less than the smaller
/// writes would.
pub(super) const COPY_BELOW: usize = 128 << 10;

/// Likewise, while the driver joins outputs into large writes itself.
pub(super) const LEND_FROM: usize = 16 << 10;

/// Frames that need no copy share a write up to this size, which the caches still hold.
pub(super) const GATHER: u64 = 1 << 20;

/// A frame among several in one output: where its prefix ends in the batch, and its payload's length.
pub(super) type Cut = (usize, usize);

/// Bytes that the caller must write in full, and in this order, before it uses the encoder again.
#[derive(Debug, Default)]
#[must_use = "bytes that are not written leave a hole in the stream"]
pub struct Output<'a> {
    pub(super) consumed: usize,
    batch: &'a [u8],
    payload: &'a [u8],
    /// Where the two alternate, if the payload does not simply follow the batch.
    cuts: &'a [Cut],
    pub(super) patch: Option<(u64, &'a [u8])>,
    truncation: Option<u64>,
}

impl<'a> Output<'a> {
    /// How many of the offered payload bytes were taken.
    #[inline]
    pub fn consumed(&self) -> usize {
        self.consumed
    }

    /// Whether there is nothing to write.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batch.is_empty()
            && self.payload.is_empty()
            && self.patch.is_none()
            && self.truncation.is_none()
    }

    /// The bytes to append, for one vectored write. No slice is empty.
    pub fn slices(&self) -> impl DerefMut<Target = [IoSlice<'a>]> + use<'a> {
        let mut slices = SmallVec::<[IoSlice<'a>; 9]>::new();
        let (mut start, mut rest) = (0, self.payload);
        for &(end, len) in self.cuts {
            slices.extend([&self.batch[start..end], &rest[..len]].map(IoSlice::new));
            (start, rest) = (end, &rest[len..]);
        }
        let last = [&self.batch[start..], rest].into_iter().filter(|bytes| !bytes.is_empty());
        slices.extend(last.map(IoSlice::new));
        slices
    }

    /// Bytes to write afterwards over earlier ones, and their offset. Only under file framing.
    pub fn patch(&self) -> Option<(u64, &'a [u8])> {
        self.patch
    }

    /// The length to cut the file to first. Only under file framing, after a cancel.
    pub fn truncation(&self) -> Option<u64> {
        self.truncation
    }
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    /// The bytes that have not been handed out.
    pub(super) batch: Vec<u8>,
    /// Where its last frames begin, if they have yet to be sealed. Reading a prefix back as soon as
    /// it is written would stall.
    pub(super) unsealed: Vec<usize>,
    /// The chain value of the last frame that was sealed.
    chain: u64,
    /// The batch that the last output borrows; the two swap, so neither is allocated again.
    lent: Vec<u8>,
    /// The offset in the stream of the batch's first byte, plus what has been [skipped](Self::skip).
    start: u64,
    /// Whether writes should end at multiples of [`BATCH`].
    aligned: bool,
    /// Whether the driver joins outputs, and cuts its writes where it likes.
    pub(super) lends: bool,
    truncation: Option<u64>,
}

impl Outbox {
    pub(super) fn new(aligned: bool) -> Self {
        Self { aligned, chain: CHAIN_SEED, ..Self::default() }
    }

    /// The offset of the next byte.
    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.start + self.batch.len() as u64
    }

    /// Seals every frame, and gives the last one's chain value for the next to replace.
    #[inline]
    pub(super) fn chain(&mut self) -> &mut u64 {
        if !self.unsealed.is_empty() {
            Crc::with(
                #[inline(always)]
                |crc| self.seal(crc),
            );
        }
        &mut self.chain
    }

    #[inline(always)]
    fn seal(&mut self, crc: Crc) {
        for &start in &self.unsealed {
            let prefix = &mut self.batch[start..];
            let header = Header::unverified(prefix.first_chunk().expect("a header is there"));
            self.chain = header.seal(prefix, self.chain, crc);
        }
        self.unsealed.clear();
    }

    /// The bytes from here to the next multiple of [`BATCH`].
    pub(super) fn to_boundary(&self) -> usize {
        BATCH - (self.offset() % BATCH as u64) as usize
    }

    /// Whether `len` more bytes are better copied than written. Those that would fill the batch
    /// leave with it, from where they lie.
    #[inline]
    pub(super) fn has_room_for(&self, len: usize) -> bool {
        let room =
            if self.aligned { self.to_boundary() } else { BATCH.saturating_sub(self.batch.len()) };
        len < room.min(if self.lends { LEND_FROM } else { COPY_BELOW })
    }

    /// Appends `payload` and `padding` zeros, and returns what is due.
    #[inline]
    pub(super) fn pass<'a>(&'a mut self, payload: &'a [u8], padding: usize) -> Output<'a> {
        let uncopied = if self.aligned && !self.lends {
            payload
                .len()
                .saturating_sub(((self.offset() + payload.len() as u64) % BATCH as u64) as usize)
        } else if self.has_room_for(payload.len()) {
            0
        } else {
            payload.len()
        };
        let (payload, copied) = payload.split_at(uncopied);
        if uncopied > 0 {
            self.lend(uncopied);
        }
        self.batch.extend_from_slice(copied);
        self.batch.resize(self.batch.len() + padding, 0);
        if uncopied == 0 {
            return self.due();
        }
        let truncation = self.truncation.take();
        Output { batch: &self.lent, payload, truncation, ..Output::default() }
    }

    /// Leaves room for a payload that [`pass_skipped`](Self::pass_skipped) is about to bring.
    pub(super) fn skip(&mut self, len: usize) -> Cut {
        self.start += len as u64;
        (self.batch.len(), len)
    }

    /// As [`pass`](Self::pass), for the payloads of several frames, whose prefixes are in the batch.
    pub(super) fn pass_skipped<'a>(
        &'a mut self,
        payload: &'a [u8],
        cuts: &'a [Cut],
        padding: usize,
    ) -> Output<'a> {
        self.lend(0);
        self.batch.resize(padding, 0);
        Output { batch: &self.lent, payload, cuts, ..Output::default() }
    }

    /// As [`pass`](Self::pass), for `len` bytes that have left another way. Returns those before them.
    pub(super) fn pass_copied(&mut self, len: usize, padding: usize) -> &[u8] {
        self.lend(len);
        self.batch.resize(padding, 0);
        &self.lent
    }

    /// The batch, if it is full.
    #[inline]
    pub(super) fn due(&mut self) -> Output<'_> {
        if self.batch.len() >= BATCH { self.drain() } else { Output::default() }
    }

    pub(super) fn drain(&mut self) -> Output<'_> {
        self.lend(0);
        Output { batch: &self.lent, truncation: self.truncation.take(), ..Output::default() }
    }

    /// Takes back everything from `offset` on.
    pub(super) fn truncate(&mut self, offset: u64) {
        self.chain();
        self.batch.truncate(offset.saturating_sub(self.start) as usize);
        if offset < self.start {
            (self.start, self.truncation) = (offset, Some(offset));
        }
    }

    fn lend(&mut self, uncopied: usize) {
        self.chain();
        self.start = self.offset() + uncopied as u64;
        mem::swap(&mut self.batch, &mut self.lent);
        self.batch.clear();
        // In one step, rather than by doubling and copying all over again.
        self.batch.reserve_exact(self.lent.capacity().min(4 * BATCH));
    }
}
