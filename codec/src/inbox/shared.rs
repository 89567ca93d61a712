//! Blocks that come from shared memory, and are checksummed as they are copied out of it.

use std::sync::atomic::AtomicU8;

use super::{Fill, Inbox, State};
use crate::wire::crc::{copy_out, crc32};
use crate::{Result, Stores};

impl Inbox {
    /// After a pending [`poll_payload`](Self::poll_payload), how many bytes are missing of a block
    /// that goes straight to the caller's buffer, if that is what it waits for.
    pub fn shared_len(&self) -> Option<usize> {
        let State::Filling(_, Fill { landed, .. }) = self.state else { return None };
        Some(self.decoder.wants() - landed?)
    }

    /// Takes those bytes from `input`, in place of a read into the [`destination`](Self::destination).
    /// What is verified is the copy, so `input` may change meanwhile.
    ///
    /// # Panics
    /// Unless `input` is as long as [`shared_len`](Self::shared_len) says.
    pub fn advance_shared(
        &mut self,
        buffer: &mut [u8],
        input: &[AtomicU8],
        stores: Stores,
    ) -> Result<()> {
        self.check_buffer(buffer)?;
        assert_eq!(self.shared_len(), Some(input.len()));
        let State::Filling(_, fill) = &mut self.state else { unreachable!("it has a length") };
        let block = &mut buffer[fill.verified..][..self.decoder.wants()];
        *fill = Fill { verified: fill.verified + block.len(), landed: None };
        let (landed, missing) = block.split_at_mut(block.len() - input.len());
        let crc = copy_out(crc32(landed), input, missing, stores);
        self.decoder.decode_copied(block, crc).map_err(|error| self.fail(error))
    }
}
