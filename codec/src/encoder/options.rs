//! What a writer may choose about a stream.

use crate::{Coding, Limits, Preamble};

/// How a stream is written. The same items and options give the same bytes, pings aside.
#[derive(Clone, Debug)]
pub struct WriteOptions {
    pub(super) preamble: Preamble,
    pub(super) block_bytes: u32,
    pub(super) max_frame_bytes: Option<u64>,
    pub(super) index: Option<bool>,
    pub(super) limits: Limits,
    compress: bool,
    delta: bool,
    pub(super) threads: Threads,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Threads {
    pub(super) count: usize,
    pub(super) spread: fn(usize, &(dyn Fn() + Sync)),
}

impl Default for WriteOptions {
    fn default() -> Self {
        Self {
            preamble: Preamble::default(),
            block_bytes: 256 << 10,
            max_frame_bytes: None,
            index: None,
            limits: Limits::default(),
            compress: false,
            delta: false,
            threads: Threads { count: 1, spread: |_, task| task() },
        }
    }
}

impl WriteOptions {
    /// Sets the stream's metadata and root kind.
    #[must_use]
    pub fn with_preamble(self, preamble: Preamble) -> Self {
        Self { preamble, ..self }
    }

    /// Sets how many payload bytes share a checksum: a power of two from 4 KiB to 16 MiB. The
    /// default is 256 KiB. Smaller blocks make small slices cheaper to verify.
    #[must_use]
    pub fn with_block_bytes(self, block_bytes: u32) -> Self {
        Self { block_bytes, ..self }
    }

    /// Sets the most payload in a frame, which is rounded down to whole blocks, one at least. The
    /// default is 256 KiB under stream framing, and no limit under file framing.
    #[must_use]
    pub fn with_max_frame_bytes(self, bytes: u64) -> Self {
        Self { max_frame_bytes: Some(bytes), ..self }
    }

    /// Compresses each tensor of 4 KiB or more, in blocks of at most 256 KiB. It is off by default.
    #[must_use]
    pub fn with_compression(self, compress: bool) -> Self {
        Self { compress, ..self }
    }

    /// Makes the stream a delta, whose tensors may be written against a base. The others are
    /// compressed.
    #[must_use]
    pub fn with_delta(self, delta: bool) -> Self {
        Self { delta, ..self }
    }

    /// For drivers: lets `count` threads code a large piece of payload. `spread` runs a task on so
    /// many threads at once, and waits for them. The bytes do not depend on it.
    #[must_use]
    pub fn with_threads(self, count: usize, spread: fn(usize, &(dyn Fn() + Sync))) -> Self {
        Self { threads: Threads { count: count.clamp(1, 1024), spread }, ..self }
    }

    pub(super) fn coding(&self) -> Option<Coding> {
        self.delta.then_some(Coding::Delta).or(self.compress.then_some(Coding::Compress))
    }

    /// Says whether the stream ends with an index. By default only file framing has one.
    #[must_use]
    pub fn with_index(self, index: bool) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Raises or lowers the largest descriptor that the writer accepts. The default is the readers'
    /// default, so that they can open what it writes.
    #[must_use]
    pub fn with_max_descriptor_bytes(self, bytes: usize) -> Self {
        Self { limits: self.limits.with_max_descriptor_bytes(bytes.min(u32::MAX as usize)), ..self }
    }
}
