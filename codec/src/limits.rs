//! How much a reader will take on before it refuses.

use std::fmt::{self, Display};

use crate::error::error;
use crate::{Error, Result};

/// The deepest nesting of composites that the format allows.
pub const MAX_DEPTH: usize = 64;

/// The most dimensions that a tensor may have.
pub const MAX_RANK: usize = 64;

const DEFAULT_ITEM_BYTES: u64 = 64 << 30;

/// The constant lets a small limit admit a small tree.
fn max_memory(max_item_bytes: u64) -> u64 {
    max_item_bytes.saturating_add(max_item_bytes / 2 + (256 << 10))
}

/// One of the [`Limits`], as [an error](Error::limit) names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// [`Limits::max_depth`].
    Depth,
    /// [`Limits::max_descriptor_bytes`].
    DescriptorBytes,
    /// [`Limits::max_item_bytes`].
    ItemBytes,
}

/// Bounds on what a reader accepts. A refusal is quick and names the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    max_depth: usize,
    max_descriptor_bytes: usize,
    max_item_bytes: u64,
    /// The most that an item may take in all; see [`Budget`](crate::Budget).
    max_memory: u64,
    pub(crate) input_len: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_depth: MAX_DEPTH,
            max_descriptor_bytes: 16 << 20,
            max_item_bytes: DEFAULT_ITEM_BYTES,
            max_memory: max_memory(DEFAULT_ITEM_BYTES),
            input_len: None,
        }
    }
}

impl Limits {
    /// Lowers how deeply composites may nest, from [`MAX_DEPTH`].
    #[must_use]
    pub fn with_max_depth(self, depth: usize) -> Self {
        Self { max_depth: depth.min(MAX_DEPTH), ..self }
    }

    /// Sets the size of the largest descriptor: an item's key, attributes and shape, or the
    /// stream's metadata. The default is 16 MiB.
    #[must_use]
    pub fn with_max_descriptor_bytes(self, bytes: usize) -> Self {
        Self { max_descriptor_bytes: bytes, ..self }
    }

    /// Sets the size of the largest tensor, assembled tree or dense form. The default is 64 GiB.
    /// With all that it takes to hold a tree's members, reading one needs at most twice as much.
    #[must_use]
    pub fn with_max_item_bytes(self, bytes: u64) -> Self {
        Self { max_item_bytes: bytes, max_memory: max_memory(bytes), ..self }
    }

    /// States the input's length, as for a file. Nothing longer is allocated for, and an item that
    /// fits in the input passes the default `max_item_bytes`.
    #[must_use]
    pub fn with_input_len(mut self, len: u64) -> Self {
        if self.max_item_bytes == DEFAULT_ITEM_BYTES {
            (self.max_item_bytes, self.max_memory) = (DEFAULT_ITEM_BYTES.max(len), u64::MAX);
        }
        Self { input_len: Some(len), ..self }
    }

    /// How deeply composites may nest.
    pub fn max_depth(&self) -> usize {
        self.max_depth
    }

    /// The size of the largest descriptor.
    pub fn max_descriptor_bytes(&self) -> usize {
        self.max_descriptor_bytes
    }

    /// The size of the largest tensor, assembled tree or dense form.
    pub fn max_item_bytes(&self) -> u64 {
        self.max_item_bytes
    }

    /// Whether the input may have `bytes` bytes from `offset` on.
    #[inline]
    pub(crate) fn input_holds(&self, offset: u64, bytes: u64) -> bool {
        self.input_len.is_none_or(|len| bytes <= len.saturating_sub(offset))
    }

    /// Refuses `what` if its `bytes` pass [`max_item_bytes`](Self::max_item_bytes).
    #[inline]
    pub fn check_item_bytes(&self, what: impl Display, bytes: u64) -> Result<()> {
        if bytes > self.max_item_bytes {
            return Err(self.refuse(Limit::ItemBytes, format_args!("{what} needs {bytes} bytes,")));
        }
        Ok(())
    }

    /// Refuses a descriptor, or another format's header, of more `bytes` than the limits allow.
    #[inline]
    pub fn check_descriptor_bytes(&self, bytes: usize) -> Result<()> {
        if bytes > self.max_descriptor_bytes {
            let what = format_args!("a descriptor of {bytes} bytes is");
            return Err(self.refuse(Limit::DescriptorBytes, what));
        }
        // It is held as it was read, in a buffer that grew by doubling, and then as it was parsed.
        self.check_memory("a descriptor", (bytes as u64).saturating_mul(3))
    }

    /// For what the codec allocates.
    #[inline]
    pub(crate) fn check_memory(&self, what: &str, bytes: u64) -> Result<()> {
        self.check_within(self.max_memory, what, bytes)
    }

    /// For that and what a front end makes of it.
    #[inline]
    pub(crate) fn check_all_memory(&self, what: &str, bytes: u64) -> Result<()> {
        self.check_within(self.max_memory.saturating_add(self.max_item_bytes / 2), what, bytes)
    }

    #[inline]
    fn check_within(&self, most: u64, what: &str, bytes: u64) -> Result<()> {
        if bytes > most {
            let what = format_args!("{what} needs {bytes} bytes of memory or more,");
            return Err(self.refuse(Limit::ItemBytes, what));
        }
        Ok(())
    }

    #[cold]
    fn refuse(&self, limit: Limit, what: fmt::Arguments<'_>) -> Error {
        let (most, name) = match limit {
            Limit::Depth => (self.max_depth as u64, "max_depth"),
            Limit::DescriptorBytes => (self.max_descriptor_bytes as u64, "max_descriptor_bytes"),
            Limit::ItemBytes => (self.max_item_bytes, "max_item_bytes"),
        };
        error!(OverLimit, "{what} over the limit of {most} ({name})").with_limit(limit)
    }
}
