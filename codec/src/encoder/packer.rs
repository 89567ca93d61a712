//! Codes a tensor's blocks, and gives each a frame.
//!
//! Each block is coded alone, so the bytes depend neither on how the payload is cut nor on threads.

use std::mem;
use std::sync::Mutex;

use super::framer::Framer;
use super::options::Threads;
use crate::coding::Coder;
use crate::error::error;
use crate::model::coded::Coded;
use crate::wire::frame::Header;
use crate::{Coding, DType, DeltaBlock, Result};

/// How many bytes a thread codes at a time: the least that pays for waking it, and the most.
const SHARE: (usize, usize) = (512 << 10, 2 << 20);

#[derive(Debug)]
pub(super) struct Packer {
    threads: Threads,
    /// The current tensor's field and element type, if it is coded.
    pub(super) current: Option<(Coded, DType)>,
    /// The start of a block that came in pieces, and of its base.
    staged: [Vec<u8>; 2],
    workers: Vec<Worker>,
}

#[derive(Debug, Default)]
struct Worker {
    coder: Coder,
    /// The blocks of its last share, and where each ends.
    stored: Vec<u8>,
    ends: Vec<usize>,
}

/// Whole blocks of one buffer.
#[derive(Clone, Copy)]
struct Blocks<'a> {
    coded: Coded,
    dtype: &'a DType,
    new: &'a [u8],
    /// As long as `new` for a delta, and empty otherwise.
    base: &'a [u8],
}

impl Packer {
    pub(super) fn new(threads: Threads) -> Self {
        Self { threads, current: None, staged: Default::default(), workers: Vec::new() }
    }

    pub(super) fn begin(&mut self, current: Option<(Coded, DType)>) {
        self.current = current;
        self.staged.iter_mut().for_each(Vec::clear);
    }

    /// How many of `offered` bytes the next [`put`](Self::put) takes, when the current buffer has
    /// `left` to come: part of a block, or whole blocks.
    pub(super) fn room(&self, coded: Coded, left: u64, offered: usize) -> usize {
        let (block, staged) = (coded.block_len().min(left) as usize, self.staged[0].len());
        let most = offered.min(self.threads.count * SHARE.1);
        if staged > 0 || self.threads.count == 1 || most < 2 * SHARE.0 {
            offered.min(block - staged)
        } else if most as u64 >= left {
            left as usize
        } else {
            most - most % block
        }
    }

    /// Takes the bytes that [`room`](Self::room) allowed. Of each frame that they complete, `sealed`
    /// is shown the header, the descriptor, whether it was the payload's last, and its checksum.
    pub(super) fn put(
        &mut self,
        framer: &mut Framer,
        base: &[u8],
        new: &[u8],
        mut sealed: impl FnMut(&Header, &[u8], bool, u32),
    ) {
        let (coded, dtype) = self.current.clone().expect("the tensor is coded");
        // Indices and scales come before the values. Planes of four bytes suit most of them.
        let dtype = if framer.framing.in_last_buffer() { &dtype } else { &DType::UInt32 };
        let block = coded.block_len().min(framer.framing.left()) as usize;
        if self.staged[0].is_empty() && new.len() >= block {
            return self.pack(framer, Blocks { coded, dtype, new, base }, &mut sealed);
        }
        let mut staged = mem::take(&mut self.staged);
        staged[0].extend_from_slice(new);
        staged[1].extend_from_slice(base);
        let [new, base] = &staged;
        if new.len() == block {
            self.pack(framer, Blocks { coded, dtype, new, base }, &mut sealed);
            staged.iter_mut().for_each(Vec::clear);
        }
        self.staged = staged;
    }

    /// Takes a block that is coded already.
    pub(super) fn put_stored(
        &self,
        framer: &mut Framer,
        block: &DeltaBlock,
        sealed: impl FnOnce(&Header, &[u8], bool, u32),
    ) -> Result<()> {
        let (start, left) = (framer.framing.next_place().position, framer.framing.left());
        let is_next = |coded: &Coded| {
            let range = start as usize..(start + coded.block_len().min(left)) as usize;
            coded.coding == Coding::Delta && self.staged[0].is_empty() && block.range() == range
        };
        let coded = (self.current.as_ref().map(|(coded, _)| *coded).filter(is_next))
            .ok_or_else(|| error!(Misuse, "{block:?} is not the next block of a delta"))?;
        framer.coded(coded, |batch| batch.extend_from_slice(block.stored()), sealed);
        Ok(())
    }

    fn pack(
        &mut self,
        framer: &mut Framer,
        blocks: Blocks<'_>,
        sealed: &mut impl FnMut(&Header, &[u8], bool, u32),
    ) {
        let Blocks { coded, new, .. } = blocks;
        let threads = (new.len() / SHARE.0).clamp(1, self.threads.count);
        self.workers.resize_with(threads.max(self.workers.len()), Worker::default);
        if threads == 1 {
            for block in blocks.cut(coded.block_len() as usize) {
                let coder = &mut self.workers[0].coder;
                framer.coded(coded, |batch| block.code(coder, batch), &mut *sealed);
            }
            return;
        }
        let share = new.len().div_ceil(threads).next_multiple_of(coded.block_len() as usize);
        let shares = Mutex::new(self.workers.iter_mut().zip(blocks.cut(share)));
        let next = || shares.lock().ok()?.next();
        (self.threads.spread)(threads, &|| {
            std::iter::from_fn(next).for_each(|(worker, share)| worker.code(share));
        });
        for worker in &self.workers[..new.len().div_ceil(share)] {
            for (&start, &end) in [0].iter().chain(&worker.ends).zip(&worker.ends) {
                let stored = &worker.stored[start..end];
                framer.coded(coded, |batch| batch.extend_from_slice(stored), &mut *sealed);
            }
        }
    }
}

impl Worker {
    fn code(&mut self, share: Blocks<'_>) {
        self.stored.clear();
        self.ends.clear();
        for block in share.cut(share.coded.block_len() as usize) {
            block.code(&mut self.coder, &mut self.stored);
            self.ends.push(self.stored.len());
        }
    }
}

impl Blocks<'_> {
    fn cut(self, len: usize) -> impl Iterator<Item = Self> {
        let mut bases = self.base.chunks(len);
        self.new.chunks(len).map(move |new| Self { new, base: bases.next().unwrap_or(&[]), ..self })
    }

    /// Appends the stored form of what is one block.
    fn code(self, coder: &mut Coder, stored: &mut Vec<u8>) {
        match self.coded.coding {
            Coding::Compress => coder.compress(self.dtype, self.new, stored),
            Coding::Delta => coder.delta(self.dtype, self.base, self.new, stored),
        }
    }
}
