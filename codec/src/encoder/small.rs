//! A shortcut for the commonest item: a small plain tensor at the top level.
//!
//! No rule can forbid one, so its frame is built straight in the batch, with the same bytes that the
//! ordinary steps would give.

use super::{Encoder, State};
use crate::model::item::Label;
use crate::wire::crc::crc32;
use crate::wire::frame::{CRITICAL, HEADER_LEN, Header, kind};
use crate::wire::print;
use crate::{Key, TensorSpec};

/// A header and a block table of one CRC.
const BEFORE_DESCRIPTOR: usize = HEADER_LEN + 4;
const MAX_PREFIX: usize = BEFORE_DESCRIPTOR + 128;

impl Encoder {
    /// Takes such a tensor whole, or changes nothing and returns `false`.
    pub(super) fn small_tensor(
        &mut self,
        label: &Label,
        spec: &TensorSpec,
        payload: &[u8],
    ) -> bool {
        let block_log2 = self.framer.block_log2;
        let small = (1..=1 << block_log2).contains(&payload.len())
            && self.framer.outbox.has_room_for(MAX_PREFIX + payload.len());
        let key = label.key.as_ref().and_then(Key::as_str);
        let bare = label.extras.is_none() && key.is_some() == label.key.is_some();
        let plain = bare && spec.is_plain() && spec.dtype().bits() >= 8;
        let at_top_level = matches!(self.state, State::Open) && !self.in_item();
        if !(small && plain && at_top_level) {
            return false;
        }
        let (offset, batch) = (self.framer.outbox.offset(), &mut self.framer.outbox.batch);
        let start = batch.len();
        batch.extend_from_slice(&[0; MAX_PREFIX]);
        let room = batch.last_chunk_mut().expect("it was just added");
        let fits = |len: &usize| *len <= self.limits.max_descriptor_bytes();
        let Some(len) = print::simple_item(room, key, spec).filter(fits) else {
            batch.truncate(start);
            return false;
        };
        let descriptor = start + BEFORE_DESCRIPTOR..start + BEFORE_DESCRIPTOR + len;
        let mut header = Header {
            kind: kind::ITEM,
            flags: CRITICAL,
            block_log2,
            offset,
            place: self.nesting.next_place(),
            payload_len: payload.len() as u64,
            descriptor_len: descriptor.len() as u32,
            ..Header::default()
        };
        batch.truncate(start + header.prefix_len());
        batch.extend_from_slice(payload);
        // After the copy, which is the quicker of the two at pulling it into the cache.
        batch[start + HEADER_LEN..][..4].copy_from_slice(&crc32(payload).to_le_bytes());
        batch.resize(batch.len() + header.padding_len(), 0);
        let step = self.nesting.admit_top_level_tensor(key);
        header.chain = header.seal(&mut batch[start..], self.framer.chain);
        self.framer.chain = header.chain;
        if let Some(ledger) = &mut self.ledger {
            ledger.begin(&header, Some(step), &batch[descriptor]);
            ledger.end(header.chain);
        }
        true
    }
}
