//! The two codings of one block, compression and deltas, as `spec/codings.md` defines them.
//!
//! A [`Coder`] turns a block's logical bytes into its stored form and back. The stored form says
//! which [`Method`] it uses and needs no element type to decode, but the caller must keep the
//! logical length. Blocks decode alone, and may have any length; 256 KiB suits the caches.
//!
//! Every processor writes the same bytes. Decoding is safe on any input, in time linear in the
//! logical length. A compressed block has no checksum of its own, so verify stored bytes before
//! decoding them.
//!
//! ```
//! use tensorwire_codec::DType;
//! use tensorwire_codec::coding::{Coder, CodingError};
//!
//! let mut coder = Coder::new();
//! let old: Vec<u8> = (0..4096).flat_map(|n| (n as f32).to_le_bytes()).collect();
//! let (mut stored, mut block) = (Vec::new(), vec![0; old.len()]);
//! coder.compress(&DType::Float32, &old, &mut stored);
//! coder.decompress(&stored, &mut block)?;
//! assert!(block == old && stored.len() < old.len() / 2);
//!
//! let (mut new, mut delta) = (old.clone(), Vec::new());
//! new[400] += 1;
//! coder.delta(&DType::Float32, &old, &new, &mut delta);
//! coder.apply_in_place(&delta, &mut block)?;
//! assert!(block == new && delta.len() < 32);
//! assert_eq!(coder.apply_in_place(&delta, &mut block), Err(CodingError::AlreadyApplied));
//! # Ok::<(), CodingError>(())
//! ```

mod compress;
mod delta;
mod error;
mod input;
mod kernels;
mod word;

use std::fmt;

use self::compress::{Compressor, Cut};
use self::delta::Differ;
pub use self::delta::{DeltaChecksums, Patch};
pub use self::error::CodingError;
use self::error::ENDS_EARLY;
use self::kernels::Kernels;
use crate::DType;

/// The most that a compressed block is longer than its logical bytes.
pub const MAX_COMPRESSED_OVERHEAD: usize = 1;
/// The most that a delta is longer than its logical bytes.
pub const MAX_DELTA_OVERHEAD: usize = 10;

/// How a block is stored, as its first byte says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// Compression gained nothing: the logical bytes follow as they are.
    Raw = 0,
    /// Compressed, one byte plane at a time.
    Planes = 1,
    /// A delta whose result is its base.
    Unchanged = 2,
    /// A delta that lists the elements that changed.
    Sparse = 3,
    /// A delta that holds the difference of every element, compressed.
    Dense = 4,
    /// A delta that holds its whole result, compressed.
    Replaced = 5,
}

impl Method {
    /// The method of a stored block.
    pub fn of(stored: &[u8]) -> Result<Self, CodingError> {
        let all =
            [Self::Raw, Self::Planes, Self::Unchanged, Self::Sparse, Self::Dense, Self::Replaced];
        let first = *stored.first().ok_or(ENDS_EARLY)?;
        all.get(usize::from(first)).copied().ok_or(CodingError::Malformed("its method is unknown"))
    }

    /// Whether the block needs a base: it is for [`Coder::apply`], not [`Coder::decompress`].
    pub fn is_delta(self) -> bool {
        !matches!(self, Self::Raw | Self::Planes)
    }
}

/// Codes and decodes blocks. Keep one for each thread.
///
/// It holds only scratch memory, which grows on first use and is then reused. No result depends on
/// an earlier call, and an error leaves it fit for use.
pub struct Coder {
    compressor: Compressor,
    differ: Differ,
}

impl Coder {
    /// A coder with the fastest kernels that this processor runs. It allocates nothing yet.
    pub fn new() -> Self {
        Self::with(kernels::fastest())
    }

    /// A coder without vector instructions: the slow reference, whose results every other must
    /// equal.
    pub fn reference() -> Self {
        Self::with(&kernels::Scalar)
    }

    fn with(kernels: &'static dyn Kernels) -> Self {
        Self { compressor: Compressor::new(kernels), differ: Differ::new(kernels) }
    }

    /// The instructions in use: `avx2`, `neon` or `scalar`.
    pub fn instructions(&self) -> &'static str {
        self.compressor.kernels.name()
    }

    /// Appends the compressed form of `block` to `stored`.
    ///
    /// `dtype` only guides the search for slack: any bytes come back exactly under any type.
    pub fn compress(&mut self, dtype: &DType, block: &[u8], stored: &mut Vec<u8>) {
        self.compressor.compress(Cut::of(dtype), block, stored);
    }

    /// Decodes what [`compress`](Self::compress) stored into `block`, which has the logical length.
    /// After an error, `block` may be partly written.
    pub fn decompress(&mut self, stored: &[u8], block: &mut [u8]) -> Result<(), CodingError> {
        self.compressor.decompress(stored, block)
    }

    /// Appends to `stored` a delta that turns `base` into `new`, bit for bit.
    ///
    /// # Panics
    ///
    /// If `base` and `new` differ in length.
    pub fn delta(&mut self, dtype: &DType, base: &[u8], new: &[u8], stored: &mut Vec<u8>) {
        assert_eq!(base.len(), new.len(), "a delta is between blocks of one length");
        self.differ.delta(&mut self.compressor, dtype, base, new, stored);
    }

    /// Writes the result of a delta to `new`, and verifies both it and `base`. After an error,
    /// `new` may be partly written.
    ///
    /// # Panics
    ///
    /// If `base` and `new` differ in length.
    pub fn apply(&mut self, stored: &[u8], base: &[u8], new: &mut [u8]) -> Result<(), CodingError> {
        assert_eq!(base.len(), new.len(), "a delta is between blocks of one length");
        self.differ.apply(&mut self.compressor, stored, base, new)
    }

    /// As [`apply`](Self::apply), but turns `block` from the base into the result. After an error,
    /// `block` is as it was.
    pub fn apply_in_place(&mut self, stored: &[u8], block: &mut [u8]) -> Result<(), CodingError> {
        self.differ.apply_in_place(&mut self.compressor, stored, block)
    }

    /// As [`apply_in_place`](Self::apply_in_place), and gives a [`Patch`] that leads back. Where there
    /// is none of at most half the block's size, it gives `None` and leaves `block` as it was.
    pub fn apply_reversibly(
        &mut self,
        stored: &[u8],
        block: &mut [u8],
    ) -> Result<Option<Patch>, CodingError> {
        self.differ.apply_reversibly(stored, block)
    }

    /// Gives the verdict that applying a delta to `base` would, and writes nothing. To update many
    /// blocks or none, check them all first.
    pub fn check(&mut self, stored: &[u8], base: &[u8]) -> Result<(), CodingError> {
        self.differ.check(&mut self.compressor, stored, base)
    }

    /// As [`check`](Self::check), but keeps its work where that is small: an unchanged or sparse
    /// delta gives a [`Patch`], which is far quicker to apply than the delta. Other methods give
    /// `None`.
    pub fn prepare(&mut self, stored: &[u8], base: &[u8]) -> Result<Option<Patch>, CodingError> {
        self.differ.prepare(&mut self.compressor, stored, base)
    }
}

impl Default for Coder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Coder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Coder").field("instructions", &self.instructions()).finish_non_exhaustive()
    }
}

/// The first `len` items of a scratch buffer, which grows if it must. They hold stale values.
fn room<T: Clone + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        buffer.resize(len, T::default());
    }
    &mut buffer[..len]
}
