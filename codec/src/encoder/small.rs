//! A shortcut for the commonest item: a small plain tensor at the top level.
//!
//! No rule can forbid one, so its frame is built straight in the batch, with the same bytes that the
//! ordinary steps would give.

use super::outbox::Outbox;
use super::{Encoder, State};
use crate::model::key::ShortText;
use crate::wire::crc::Crc;
use crate::wire::frame::{HEADER_LEN, Header};
use crate::wire::small;
use crate::{ALIGNMENT, Key, TensorSpec};

/// A header and a block table of one CRC.
const BEFORE_DESCRIPTOR: usize = HEADER_LEN + 4;
const MAX_PREFIX: usize = BEFORE_DESCRIPTOR + 128;

impl Encoder {
    /// Takes such a tensor whole, or changes nothing and returns `false`.
    #[inline]
    pub(super) fn small_tensor(
        &mut self,
        key: Option<&Key>,
        spec: &TensorSpec,
        payload: &[u8],
    ) -> bool {
        let small = (1..=1 << self.framer.block_log2).contains(&payload.len())
            && self.framer.outbox.has_room_for(MAX_PREFIX + payload.len());
        let short = key.and_then(Key::as_short);
        let at_top_level = matches!(self.state, State::Open) && !self.in_item();
        small
            && short.is_some() == key.is_some()
            && spec.is_plain()
            && !self.compresses(spec)
            && at_top_level
            && self.ledger.as_mut().is_none_or(|ledger| ledger.make_room(MAX_PREFIX).is_ok())
            && Crc::with(
                #[inline(always)]
                move |crc| self.append_small(short, spec, payload, crc),
            )
    }

    #[inline(always)]
    fn append_small(
        &mut self,
        key: Option<&ShortText>,
        spec: &TensorSpec,
        payload: &[u8],
        crc: Crc,
    ) -> bool {
        let (offset, Outbox { batch, unsealed, .. }) =
            (self.framer.outbox.offset(), &mut self.framer.outbox);
        let start = batch.len();
        batch.extend_from_slice(&[0; MAX_PREFIX]);
        let room = batch.last_chunk_mut().expect("it was just added");
        let fits = |len: &usize| *len <= self.limits.max_descriptor_bytes();
        let Some(len) = small::print(room, key, spec).filter(fits) else {
            batch.truncate(start);
            return false;
        };
        let header = Header {
            block_log2: self.framer.block_log2,
            payload_len: payload.len() as u64,
            descriptor_len: len as u32,
            ..Header::top_level(offset, self.nesting.next_place().position)
        };
        batch.truncate(start + BEFORE_DESCRIPTOR + len.next_multiple_of(ALIGNMENT));
        let block_crc = crc.of_copied(payload, batch).to_le_bytes();
        let (head, table) = batch[start..].split_first_chunk_mut().expect("a prefix is there");
        header.print(head);
        table[..4].copy_from_slice(&block_crc);
        if header.padding_len() > 0 {
            batch.resize(batch.len() + header.padding_len(), 0);
        }
        unsealed.push(start);
        let step = self.nesting.admit_top_level_tensor(key);
        if let Some(ledger) = &mut self.ledger {
            let chain = *self.framer.outbox.chain();
            let descriptor = &self.framer.outbox.batch[start + BEFORE_DESCRIPTOR..][..len];
            ledger.begin(&Header { chain, ..header }, Some(step), descriptor);
            ledger.end(chain);
        }
        true
    }
}
