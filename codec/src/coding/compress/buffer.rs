//! Scratch memory for one plane.

use super::TILE_LEN;
use crate::coding::kernels::SLACK;

const CACHE_LINE: usize = 64;

/// Room for a plane and its slack, allocated at first use. It starts on a cache line, since vectors
/// that straddle two are slow.
#[derive(Default)]
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    /// The first `len` bytes, which keep what they held.
    pub(super) fn first(&mut self, len: usize) -> &mut [u8] {
        if self.0.is_empty() {
            self.0 = vec![0; CACHE_LINE + TILE_LEN + SLACK];
        }
        let start = self.0.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        &mut self.0[start..start + len]
    }
}
