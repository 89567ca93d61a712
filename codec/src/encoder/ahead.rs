//! Payloads that are lent for many calls: a file's driver writes them from where they lie, and
//! another thread may checksum them meanwhile.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::outbox::LEND_FROM;
use super::{Encoder, Output};
use crate::Result;
use crate::wire::crc::crc32;

impl Encoder {
    /// How many bytes of `payloads` could be [lent](Self::lend). None can under stream framing, or
    /// if they are to be coded.
    #[inline]
    pub fn would_borrow<'p>(&self, payloads: impl Iterator<Item = &'p [u8]>) -> usize {
        if !self.framer.seekable || self.is_compressing || self.coding().is_some() {
            return 0;
        }
        payloads.map(<[u8]>::len).filter(|&len| len >= LEND_FROM).sum()
    }

    /// Announces the payloads that come next, for a driver that joins outputs into writes of its
    /// own. Until [`stop_lending`](Self::stop_lending), only very small ones are copied.
    pub fn lend<'p>(&mut self, payloads: impl Iterator<Item = &'p [u8]>) -> Ahead<'p> {
        self.framer.outbox.lends = true;
        let blocks = payloads.flat_map(|payload| payload.chunks(1 << self.framer.block_log2));
        Ahead::new(blocks.filter(|block| block.len() >= LEND_FROM))
    }

    /// As [`put`](Self::put), with the checksums that are known by now.
    pub fn put_lent<'a>(&'a mut self, payload: &'a [u8], ahead: &Ahead<'_>) -> Result<Output<'a>> {
        if payload.is_empty() {
            self.put(payload)
        } else {
            self.put_some(&[], payload, Some(ahead))
        }
    }

    /// Goes back to batching, and ends any [`Ahead::work`].
    pub fn stop_lending(&mut self, ahead: &Ahead<'_>) {
        self.framer.outbox.lends = false;
        ahead.is_stopped.store(true, Relaxed);
    }
}

/// The checksums of payloads that an [`Encoder`] has been lent.
///
/// The encoder never waits for one: what is not there yet, it computes itself. The payloads are
/// borrowed throughout, so a block's place in memory tells it from every other.
#[derive(Debug, Default)]
pub struct Ahead<'a> {
    blocks: Vec<(&'a [u8], OnceLock<u32>)>,
    /// Each block's number, by its address and length.
    numbers: HashMap<(usize, usize), usize>,
    is_stopped: AtomicBool,
}

impl<'a> Ahead<'a> {
    fn new(blocks: impl Iterator<Item = &'a [u8]>) -> Self {
        let mut ahead = Self::default();
        for block in blocks {
            ahead.numbers.entry(place(block)).or_insert_with(|| {
                ahead.blocks.push((block, OnceLock::new()));
                ahead.blocks.len() - 1
            });
        }
        ahead
    }

    /// Computes the checksums in order, until all are known or the lending has stopped.
    pub fn work(&self) {
        for (block, crc) in self.blocks.iter().take_while(|_| !self.is_stopped.load(Relaxed)) {
            if crc.get().is_none() {
                let _ = crc.set(crc32(block));
            }
        }
    }

    /// The checksum of `bytes`, whether they are one of the blocks or not.
    pub(super) fn crc32(&self, bytes: &[u8]) -> u32 {
        let Some(&number) = self.numbers.get(&place(bytes)) else { return crc32(bytes) };
        let known = &self.blocks[number].1;
        known.get().copied().unwrap_or_else(|| {
            let crc = crc32(bytes);
            let _ = known.set(crc);
            crc
        })
    }
}

fn place(bytes: &[u8]) -> (usize, usize) {
    (bytes.as_ptr().addr(), bytes.len())
}
