//! A shortcut for the commonest frame: a small plain tensor at the top level that has arrived whole.
//!
//! It makes every check that the two ordinary steps would, without the state between them. If any
//! check fails it changes nothing and declines, and the ordinary steps then name the fault.
//!
//! What it calls is inlined by force where it must be compiled with the CRC's vector instructions.

use super::{Decoder, State};
use crate::memory::LARGE;
use crate::wire::crc::Crc;
use crate::wire::frame::{BLOCK_LOG2, HEADER_LEN, Header};
use crate::wire::small::SmallTensor;
use crate::{ALIGNMENT, check_headroom};

/// What such a tensor's item takes beside its payload.
const ITEM_MEMORY: u64 = 384;

impl Decoder {
    /// Consumes `input` up to the end of such a frame's payload. Says how far that is, and what the
    /// frame holds.
    #[inline]
    pub(crate) fn small_tensor(&mut self, input: &[u8]) -> Option<(usize, &SmallTensor)> {
        self.try_small(input).map(|len| (len, &self.small))
    }

    #[inline]
    fn try_small(&mut self, input: &[u8]) -> Option<usize> {
        let owed = match self.state {
            State::Prefix { .. } => 0,
            State::Padding { len } => len,
            _ => return None,
        };
        if self.offset == 0 || !self.grammar.is_at_top_level() {
            return None;
        }
        Crc::with(
            #[inline(always)]
            move |crc| self.take_small(input, owed, crc),
        )
    }

    /// Builds the one header that could be right here, and compares it with the frame's. That
    /// follows the `owed` padding of the frame before.
    #[inline(always)]
    fn take_small(&mut self, input: &[u8], owed: usize, crc: Crc) -> Option<usize> {
        let ((padding, input), offset) = (input.split_at_checked(owed)?, self.offset + owed as u64);
        if padding.iter().fold(0, |bits, byte| bits | byte) != 0 {
            return None;
        }
        let (head, metadata) = input.split_first_chunk::<HEADER_LEN>()?;
        let (block_crc, descriptor) = metadata.split_first_chunk()?;
        let Header { block_log2, payload_len, descriptor_len, .. } = Header::unverified(head);
        let (limits, descriptor_bytes) = (&self.grammar.limits, descriptor_len as usize);
        self.small.parse(descriptor, descriptor_bytes)?;
        let within_limits = BLOCK_LOG2.contains(&block_log2)
            && payload_len == self.small.byte_len
            && payload_len < LARGE as u64
            && payload_len <= limits.max_item_bytes().min(1 << block_log2)
            && descriptor_bytes <= limits.max_descriptor_bytes();
        if !within_limits || check_headroom(ITEM_MEMORY + payload_len).is_err() {
            return None;
        }

        let zeros = descriptor_bytes.wrapping_neg() % ALIGNMENT;
        let (prefix, rest) = input.split_at_checked(ALIGNMENT + descriptor_bytes + zeros)?;
        let payload = rest.get(..payload_len as usize)?;
        let header = Header::top_level(offset, self.grammar.next_position());
        let header = Header { block_log2, payload_len, descriptor_len, ..header }.linked(
            self.chain,
            &[*block_crc],
            crc.of(&metadata[..4 + descriptor_bytes]),
        );
        let (words, header_crc) = head.as_chunks();
        let (len, padding) = (prefix.len() + payload.len(), header.padding_len());
        let sound = words
            .iter()
            .zip(header.words())
            .all(|(found, word)| u64::from_le_bytes(*found) == word)
            && header_crc == crc.of(words.as_flattened()).to_le_bytes()
            && ends_in_zeros(prefix.last_chunk()?, zeros)
            && crc.of(payload) == u32::from_le_bytes(*block_crc);
        if !(sound && limits.input_holds(offset, (len + padding) as u64)) {
            return None;
        }
        self.grammar.small_tensor(header, self.small.key.as_ref(), &descriptor[..descriptor_bytes]);
        // The frame's copy of the chain value is at hand sooner than ours.
        (self.offset, self.chain) = (offset + len as u64, Header::unverified(head).chain);
        self.state = State::before_padding(padding);
        Some(owed + len)
    }
}

/// Whether the last `len` bytes of `line` are zeros. A fixed size needs no loop.
#[inline(always)]
fn ends_in_zeros(line: &[u8; ALIGNMENT], len: usize) -> bool {
    static MASKS: [[u8; ALIGNMENT]; 2] = [[0; ALIGNMENT], [0xff; ALIGNMENT]];
    let mask = &MASKS.as_flattened()[len..][..ALIGNMENT];
    line.iter().zip(mask).fold(0, |bits, (byte, mask)| bits | byte & mask) == 0
}
