//! Aligned memory for payloads.
//!
//! Small buffers come from the global allocator. Large ones come from [`pages`], because a fresh
//! 4 KiB page costs more to fault in than to fill from a socket.

mod headroom;
#[cfg(target_os = "linux")]
mod pages;

use std::fmt;
use std::ops::{Deref, DerefMut};

use bytes::Bytes;
pub use headroom::check_headroom;

use crate::error::error;
use crate::{Error, Result};

/// The alignment of every [`Buffer`], and of every frame and payload in a stream.
pub const ALIGNMENT: usize = 64;

/// Bytes that start at a multiple of 64.
///
/// A buffer owns its memory, and `clone` copies it as it would a `Vec`'s. The exception is one made
/// by [`Buffer::from_bytes`], which shares its memory until it is first written to.
pub struct Buffer(Storage);

enum Storage {
    /// The bytes are `padded[skip..]`: over-allocating is much quicker than `posix_memalign`.
    Heap {
        padded: Vec<u8>,
        skip: usize,
    },
    #[cfg(target_os = "linux")]
    Pages(pages::Pages),
    Shared(Box<Bytes>),
}

impl Buffer {
    /// A buffer of zeros. A large one costs no resident memory until it is written to.
    pub fn zeroed(len: u64) -> Result<Self> {
        Self::allocate(len, false)
    }

    /// A buffer for the caller to fill. It may hold the bytes of one that this process dropped.
    pub fn for_overwrite(len: u64) -> Result<Self> {
        Self::allocate(len, true)
    }

    /// A buffer that holds a copy of `bytes`.
    pub fn copy_from(bytes: &[u8]) -> Result<Self> {
        if bytes.len() < LARGE {
            return check_headroom(bytes.len() as u64).map(|()| Self::copy_small(bytes));
        }
        let mut buffer = Self::for_overwrite(bytes.len() as u64)?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// For fewer than [`LARGE`] bytes, which are allocated as an item's other parts are: infallibly.
    #[inline]
    pub(crate) fn copy_small(bytes: &[u8]) -> Self {
        let mut padded = Vec::with_capacity(bytes.len() + ALIGNMENT);
        let skip = skip_to_align(&padded);
        padded.extend_from_slice(&[0; ALIGNMENT]);
        padded.truncate(skip);
        padded.extend_from_slice(bytes);
        Self(Storage::Heap { padded, skip })
    }

    /// A buffer that shares `bytes` if they are aligned, and copies them otherwise.
    pub fn from_bytes(bytes: Bytes) -> Result<Self> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) {
            Ok(Self(Storage::Shared(Box::new(bytes))))
        } else {
            Self::copy_from(&bytes)
        }
    }

    fn allocate(
        len: u64,
        #[allow(unused, reason = "only Linux has a pool")] recycled: bool,
    ) -> Result<Self> {
        let size = usize::try_from(len).map_err(|_| out_of_memory(len))?;
        #[cfg(target_os = "linux")]
        if size >= LARGE {
            let pages = pages::Pages::new(size, recycled).ok_or_else(|| out_of_memory(len))?;
            return headroom::check_after(len).map(|()| Self(Storage::Pages(pages)));
        }
        let mut padded = Vec::new();
        padded.try_reserve_exact(size.saturating_add(ALIGNMENT)).map_err(|_| out_of_memory(len))?;
        let skip = skip_to_align(&padded);
        padded.resize(skip + size, 0);
        headroom::check_after(len).map(|()| Self(Storage::Heap { padded, skip }))
    }
}

#[inline]
fn skip_to_align(bytes: &[u8]) -> usize {
    bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT
}

/// The size from which a buffer gets whole pages.
pub(crate) const LARGE: usize = 64 << 10;

pub(crate) fn out_of_memory(len: u64) -> Error {
    error!(OutOfMemory, "cannot allocate {len} bytes: over this process's memory limit")
}

/// Makes room for `more` elements, of which input says how many.
pub(crate) fn reserve<T>(vector: &mut Vec<T>, more: usize) -> Result<()> {
    let capacity = vector.capacity();
    if more <= capacity - vector.len() {
        return Ok(());
    }
    let bytes = vector.len().saturating_add(more).saturating_mul(size_of::<T>());
    vector.try_reserve(more).map_err(|_| out_of_memory(bytes as u64))?;
    headroom::check_after(((vector.capacity() - capacity) * size_of::<T>()) as u64)
}

impl Default for Buffer {
    fn default() -> Self {
        Self::copy_small(&[])
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Heap { padded, skip } => &padded[*skip..],
            #[cfg(target_os = "linux")]
            Storage::Pages(pages) => pages.as_slice(),
            Storage::Shared(bytes) => bytes,
        }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        if let Storage::Shared(bytes) = &self.0 {
            *self = Self::copy_from(bytes).expect("memory for a private copy");
        }
        match &mut self.0 {
            Storage::Heap { padded, skip } => &mut padded[*skip..],
            #[cfg(target_os = "linux")]
            Storage::Pages(pages) => pages.as_mut_slice(),
            Storage::Shared(_) => unreachable!("copied above"),
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl Clone for Buffer {
    fn clone(&self) -> Self {
        match &self.0 {
            Storage::Shared(bytes) => Self(Storage::Shared(bytes.clone())),
            _ => Self::copy_from(self).expect("memory for a copy"),
        }
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Buffer {}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes, {:02x?}…)", self.len(), &self[..self.len().min(16)])
    }
}

impl From<Buffer> for Bytes {
    /// Hands the memory over without copying it.
    fn from(buffer: Buffer) -> Self {
        match buffer.0 {
            Storage::Shared(bytes) => *bytes,
            owned => Self::from_owner(Buffer(owned)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZES: [usize; 7] = [0, 1, 256, LARGE - 1, LARGE, (2 << 20) + 1, 40 << 20];

    #[test]
    fn buffers_are_aligned_and_become_bytes_in_place() {
        for len in SIZES {
            let buffer = Buffer::copy_from(&vec![7; len]).unwrap();
            let address = buffer.as_ptr();
            assert_eq!((address.addr() % ALIGNMENT, buffer.len()), (0, len));
            let bytes = Bytes::from(buffer);
            assert_eq!((bytes.as_ptr(), &bytes[..]), (address, &vec![7; len][..]));
        }
    }

    #[test]
    fn a_zeroed_buffer_never_shows_a_dropped_one() {
        for len in SIZES {
            Buffer::for_overwrite(len as u64).unwrap().fill(0xff);
            assert_eq!(*Buffer::zeroed(len as u64).unwrap(), vec![0; len]);
        }
    }

    #[test]
    fn neighbours_outlive_each_other_through_the_pool() {
        let fill = |i: usize| Buffer::copy_from(&vec![i as u8; LARGE + i * 1000]).unwrap();
        let mut kept: Vec<_> = (0..600).map(|i| (i, fill(i))).collect();
        kept.retain(|(i, _)| i % 7 == 0);
        kept.extend((0..600).step_by(5).map(|i| (i, fill(i))));
        assert!(kept.iter().all(|(i, buffer)| *buffer == fill(*i)));
    }

    #[test]
    fn writing_to_a_shared_buffer_leaves_the_original() {
        let original = Bytes::from(Buffer::copy_from(b"abc").unwrap());
        let mut shared = Buffer::from_bytes(original.clone()).unwrap();
        assert_eq!(shared.as_ptr(), original.as_ptr());
        shared[0] = b'x';
        assert_eq!((&shared[..], &original[..]), (&b"xbc"[..], &b"abc"[..]));
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for len in [1 << 60, u64::MAX - 4096, u64::MAX] {
            assert_eq!(Buffer::zeroed(len).unwrap_err().kind(), crate::ErrorKind::OutOfMemory);
        }
    }
}
