//! The payload of an item that has begun: checked, and then framed as it is or coded.

use super::{Ahead, Encoder, Output, State, record};
use crate::error::error;
use crate::wire::frame::Header;
use crate::{Coding, DeltaBlock, Result, check_headroom};

impl Encoder {
    /// Takes some of `payload`, the next bytes of the current item's buffers, and returns what is
    /// due to be written. With an empty slice it only does the latter.
    #[inline]
    pub fn put<'a>(&'a mut self, payload: &'a [u8]) -> Result<Output<'a>> {
        if payload.is_empty() {
            Ok(self.framer.outbox.due())
        } else {
            self.put_some(&[], payload, None)
        }
    }

    /// As [`put`](Self::put), after [`begin_delta`](Self::begin_delta): `new` is the payload, and
    /// `base` the same bytes of its base. As many are taken of each.
    pub fn put_delta<'a>(&'a mut self, base: &[u8], new: &'a [u8]) -> Result<Output<'a>> {
        if base.len() != new.len() {
            let error = error!(Mismatch, "{} bytes have a base of {}", new.len(), base.len());
            return Err(error.with_path(self.nesting.path()));
        }
        if new.is_empty() { self.put(new) } else { self.put_some(base, new, None) }
    }

    /// As [`put_delta`](Self::put_delta), for the next block as it was read. It joins the batch.
    pub fn put_delta_block(&mut self, block: &DeltaBlock) -> Result<()> {
        self.check_open()?;
        let Self { framer, packer, ledger, key, top_offset, nesting, .. } = self;
        let sealed = |header: &Header, descriptor: &[u8], last, crc| {
            record(ledger, top_offset, header, key.as_ref(), descriptor, last, Some(crc));
        };
        packer.put_stored(framer, block, sealed).map_err(|error| error.with_path(nesting.path()))
    }

    /// How the payload that is under way is stored, unless that is as it is.
    pub fn coding(&self) -> Option<Coding> {
        let current = self.packer.current.as_ref().filter(|_| self.framer.is_busy());
        current.map(|(coded, _)| coded.coding)
    }

    /// How many of `offered` payload bytes the next [`put`](Self::put) would take.
    pub fn room(&mut self, offered: usize) -> usize {
        match self.packer.current {
            _ if !self.framer.is_busy() => offered,
            Some((coded, _)) => self.packer.room(coded, self.framer.framing.left(), offered),
            None => self.framer.room(offered),
        }
    }

    pub(super) fn put_some<'a>(
        &'a mut self,
        base: &[u8],
        payload: &'a [u8],
        ahead: Option<&Ahead<'_>>,
    ) -> Result<Output<'a>> {
        self.check_open()?;
        if !self.framer.is_busy() {
            let error = error!(
                Misuse,
                "{} more payload bytes were given than the item holds",
                payload.len()
            );
            return Err(error.with_path(self.nesting.path()));
        }
        let coding = self.coding();
        if (coding == Some(Coding::Delta)) == base.is_empty() {
            let error = error!(Misuse, "a payload comes with a base exactly if it is a delta's");
            return Err(error.with_path(self.nesting.path()));
        }
        let piece = &payload[..self.room(payload.len())];
        let checked = self.check.as_mut().map_or(Ok(()), |check| check.feed(piece));
        let Self { framer, packer, ledger, key, top_offset, state, nesting, .. } = self;
        let mut sealed = |header: &Header, descriptor: &[u8], last, coded_crc| {
            record(ledger, top_offset, header, key.as_ref(), descriptor, last, coded_crc);
        };
        let output = checked.and_then(|()| {
            if coding.is_none() {
                return framer.put(piece, ahead, |header, descriptor, last| {
                    sealed(header, descriptor, last, None)
                });
            }
            // The threads' blocks and the batch each grow by doubling.
            check_headroom(4 * piece.len() as u64)?;
            let base = &base[..base.len().min(piece.len())];
            packer.put(framer, base, piece, |header, descriptor, last, crc| {
                sealed(header, descriptor, last, Some(crc));
            });
            Ok(framer.outbox.due())
        });
        let mut output = output.map_err(|error| {
            let error = error.with_path(nesting.path());
            *state = State::Spoiled(error.clone());
            error
        })?;
        output.consumed = piece.len();
        Ok(output)
    }
}
