//! One frame: its header, its metadata, and the checks that need nothing but the frame itself.
//!
//! ```text
//! | header (60) | block table | descriptor | zeros | payload | zeros |
//! |<------------- prefix: a multiple of 64 ------->|<- likewise --->|
//! ```

use crate::error::error;
use crate::validate::nesting::Place;
use crate::wire::crc::{Crc, crc32};
use crate::{ALIGNMENT, Limits, Result};

/// The first four bytes of every frame, and so of every stream.
pub const SIGNATURE: [u8; 4] = *b"\x89TWR";

pub(crate) const HEADER_LEN: usize = 60;
pub(crate) const BLOCK_LOG2: std::ops::RangeInclusive<u8> = 12..=24;

/// A reader that does not know the frame or field must refuse it.
pub(crate) const CRITICAL: u8 = 1;
/// A tool that does not know the frame or field may carry it into a stream that it changes.
pub(crate) const SAFE_TO_COPY: u8 = 2;

/// The kinds of frame that this build knows.
pub(crate) mod kind {
    pub(crate) const PREAMBLE: u8 = 1;
    pub(crate) const ITEM: u8 = 2;
    pub(crate) const DATA: u8 = 3;
    pub(crate) const CLOSE: u8 = 4;
    pub(crate) const INDEX: u8 = 5;
    pub(crate) const END: u8 = 6;
    pub(crate) const PING: u8 = 7;
    pub(crate) const CANCEL: u8 = 8;
    pub(crate) const ABORT: u8 = 9;
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Header {
    pub(crate) kind: u8,
    pub(crate) flags: u8,
    pub(crate) block_log2: u8,
    pub(crate) offset: u64,
    pub(crate) place: Place,
    pub(crate) payload_len: u64,
    pub(crate) chain: u64,
    pub(crate) descriptor_len: u32,
    pub(crate) metadata_crc: u32,
}

impl Header {
    /// Of a top-level item, yet to be [`linked`](Self::linked).
    #[inline]
    pub(crate) fn top_level(offset: u64, position: u64) -> Self {
        let place = Place { depth: 0, owner: 0, position };
        Self { kind: kind::ITEM, flags: CRITICAL, offset, place, ..Self::default() }
    }

    /// Checks the sync word and the header's own CRC. No length is safe to use before
    /// [`check`](Self::check) has passed too.
    #[inline]
    pub(crate) fn parse(bytes: &[u8; HEADER_LEN]) -> Result<Self> {
        if !bytes.starts_with(&SIGNATURE) {
            return Err(error!(Damaged, "damaged frame: the sync word is missing"));
        }
        let (fields, &crc) = bytes.split_last_chunk().expect("a header ends in its CRC");
        check_crc("frame header", fields, u32::from_le_bytes(crc))?;
        Ok(Self::unverified(bytes))
    }

    /// The fields as they stand, with no check at all.
    #[inline]
    pub(crate) fn unverified(bytes: &[u8; HEADER_LEN]) -> Self {
        // Fixed offsets rather than nom: each field is then one load, which small tensors notice.
        let u32_at = |at: usize| u32::from_le_bytes(*bytes[at..].first_chunk().expect("a field"));
        let u64_at = |at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().expect("a field"));
        Self {
            kind: bytes[4],
            flags: bytes[5],
            block_log2: bytes[7],
            offset: u64_at(8),
            place: Place { depth: bytes[6], owner: u64_at(16), position: u64_at(24) },
            payload_len: u64_at(32),
            chain: u64_at(40),
            descriptor_len: u32_at(48),
            metadata_crc: u32_at(52),
        }
    }

    /// Checks the fields against where the header was found, their legal values and the limits.
    #[inline]
    pub(crate) fn check(&self, found_at: u64, limits: &Limits) -> Result<()> {
        let Self { offset, flags, block_log2, payload_len, .. } = *self;
        if offset != found_at {
            return Err(error!(
                OutOfSequence,
                "a frame written at byte {offset} is out of place: frames were dropped, repeated or swapped"
            ));
        }
        let legal_flags =
            if self.is_known() { flags == CRITICAL } else { flags <= CRITICAL | SAFE_TO_COPY };
        if !legal_flags {
            return Err(error!(
                Invalid,
                "a frame of kind {} cannot have the flags {flags}", self.kind
            ));
        }
        if !(if payload_len == 0 { block_log2 == 0 } else { BLOCK_LOG2.contains(&block_log2) }) {
            return Err(error!(
                Invalid,
                "{payload_len} bytes cannot come in blocks of 2^{block_log2}"
            ));
        }
        limits.check_descriptor_bytes(self.descriptor_len as usize)?;
        limits.check_item_bytes("a frame", payload_len)?;
        // Whatever the limits, the prefix must be addressable and the frame's end must not wrap.
        if self.block_count() > (isize::MAX / 16) as u64 || (offset | payload_len) >= 1 << 62 {
            return Err(error!(
                OverLimit,
                "a frame of {payload_len} bytes is over the limit of the address space"
            ));
        }
        Ok(())
    }

    pub(crate) fn is_known(&self) -> bool {
        (kind::PREAMBLE..=kind::ABORT).contains(&self.kind)
    }

    #[inline]
    pub(crate) fn block_len(&self) -> u64 {
        1 << self.block_log2
    }

    #[inline]
    pub(crate) fn block_count(&self) -> u64 {
        (self.payload_len >> self.block_log2)
            + u64::from(self.payload_len & (self.block_len() - 1) != 0)
    }

    /// The length of the header, the metadata and their padding.
    #[inline]
    pub(crate) fn prefix_len(&self) -> usize {
        (HEADER_LEN + 4 * self.block_count() as usize + self.descriptor_len as usize)
            .next_multiple_of(ALIGNMENT)
    }

    /// The length of the zeros after the payload.
    #[inline]
    pub(crate) fn padding_len(&self) -> usize {
        (self.payload_len.wrapping_neg() % ALIGNMENT as u64) as usize
    }

    /// The offset of the next frame.
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.offset + self.prefix_len() as u64 + self.payload_len + self.padding_len() as u64
    }

    /// The chain value that this frame must hold after one that held `previous`.
    #[inline(always)]
    pub(crate) fn chain_after(&self, previous: u64, table: &[[u8; 4]]) -> u64 {
        let Place { depth, owner, position } = self.place;
        let small = u32::from_le_bytes([self.kind, self.flags, depth, self.block_log2]);
        let packed = u64::from(small) | u64::from(self.descriptor_len) << 32;
        let fields = [packed, self.offset, owner, position, self.payload_len]
            .into_iter()
            .fold(previous, mix);
        let blocks =
            table.iter().fold(fields, |chain, &crc| mix(chain, u32::from_le_bytes(crc).into()));
        mix(blocks, self.metadata_crc.into())
    }

    /// Completes a `prefix` whose table and descriptor are in place, and returns its chain value.
    #[inline(always)]
    pub(crate) fn seal(self, prefix: &mut [u8], previous: u64, crc: Crc) -> u64 {
        let (head, metadata) = prefix.split_first_chunk_mut().expect("room for a header");
        let table_len = 4 * self.block_count() as usize;
        let metadata = &metadata[..table_len + self.descriptor_len as usize];
        let header = self.linked(previous, metadata[..table_len].as_chunks().0, crc.of(metadata));
        header.print(head);
        head[56..].copy_from_slice(&crc.of_words(header.words()).to_le_bytes());
        header.chain
    }

    /// With its metadata's CRC, and the chain value that then follows `previous`.
    #[inline]
    pub(crate) fn linked(self, previous: u64, table: &[[u8; 4]], metadata_crc: u32) -> Self {
        let header = Self { metadata_crc, ..self };
        Self { chain: header.chain_after(previous, table), ..header }
    }

    /// The header's bytes up to its own CRC, as little-endian words.
    #[inline]
    pub(crate) fn words(&self) -> [u64; 7] {
        let (Place { depth, owner, position }, [a, b, c, d]) = (self.place, SIGNATURE);
        [
            u64::from_le_bytes([a, b, c, d, self.kind, self.flags, depth, self.block_log2]),
            self.offset,
            owner,
            position,
            self.payload_len,
            self.chain,
            u64::from(self.descriptor_len) | u64::from(self.metadata_crc) << 32,
        ]
    }

    /// Writes all but the header's own CRC.
    #[inline]
    pub(crate) fn print(&self, out: &mut [u8; HEADER_LEN]) {
        for (slot, word) in out.as_chunks_mut().0.iter_mut().zip(self.words()) {
            *slot = word.to_le_bytes();
        }
    }
}

/// The chain value before the first frame.
pub(crate) const CHAIN_SEED: u64 = 0x9e37_79b9_7f4a_7c15;

/// One step of the chain. The product makes it nonlinear over GF(2), where CRCs of CRCs would cancel.
#[inline]
pub(crate) fn mix(chain: u64, word: u64) -> u64 {
    let product = (chain ^ word).wrapping_mul(CHAIN_SEED);
    product ^ product >> 32
}

/// A header with its metadata, both verified.
#[derive(Clone, Copy)]
pub(crate) struct Prefix<'a> {
    pub(crate) header: Header,
    pub(crate) table: &'a [[u8; 4]],
    pub(crate) descriptor: &'a [u8],
}

impl<'a> Prefix<'a> {
    /// `bytes` start with the checked `header` and are at least its `prefix_len()` long.
    #[inline]
    pub(crate) fn verify(header: Header, bytes: &'a [u8]) -> Result<Self> {
        let table_len = 4 * header.block_count() as usize;
        let (metadata, padding) = bytes[HEADER_LEN..header.prefix_len()]
            .split_at(table_len + header.descriptor_len as usize);
        check_crc("frame metadata", metadata, header.metadata_crc)?;
        check_padding(padding)?;
        let (table, descriptor) = metadata.split_at(table_len);
        Ok(Self { header, table: table.as_chunks().0, descriptor })
    }

    /// Checks that this frame was written right after one whose chain value was `previous`.
    #[inline]
    pub(crate) fn check_chain(&self, previous: u64) -> Result<()> {
        if self.header.chain != self.header.chain_after(previous, self.table) {
            return Err(error!(
                OutOfSequence,
                "broken chain: this frame is intact, but was spliced in from another stream"
            ));
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn check_crc(what: &str, bytes: &[u8], stored: u32) -> Result<()> {
    let found = crc32(bytes);
    if found != stored {
        return Err(error!(
            Damaged,
            "damaged {what}: its checksum is {found:08x}, not {stored:08x}"
        ));
    }
    Ok(())
}

#[inline]
pub(crate) fn check_padding(padding: &[u8]) -> Result<()> {
    if padding.iter().fold(0, |bits, byte| bits | byte) != 0 {
        return Err(error!(Damaged, "damaged padding: it is not all zeros"));
    }
    Ok(())
}
