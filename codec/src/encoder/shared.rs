//! Frames that are made in shared memory, where a prefix can be written after its payload. The
//! payload is then copied and checksummed in one pass.

use std::sync::atomic::AtomicU8;

use super::{Encoder, record};
use crate::Stores;

impl Encoder {
    /// The room that [`put_shared`](Self::put_shared) needs, if `offered` payload bytes begin with a
    /// whole frame that is large, is stored as it is, and has no rule on its contents.
    pub fn shared_len(&self, offered: usize) -> Option<usize> {
        let is_plain = self.check_open().is_ok() && self.coding().is_none() && self.check.is_none();
        let (lead, len) = self.framer.shared_frame(offered).filter(|_| is_plain)?;
        Some(lead + len)
    }

    /// Fills `room` with the batch and that frame, and says how much of `payload` it took. It reads
    /// each of those bytes once.
    ///
    /// # Panics
    /// Unless `room` is as long as [`shared_len`](Self::shared_len) says.
    pub fn put_shared(&mut self, payload: &[u8], room: &[AtomicU8], stores: Stores) -> usize {
        assert_eq!(self.shared_len(payload.len()), Some(room.len()));
        let Self { framer, ledger, key, top_offset, .. } = self;
        framer.put_shared(payload, room, stores, |header, descriptor, last| {
            record(ledger, top_offset, header, key.as_ref(), descriptor, last, None);
        })
    }
}
