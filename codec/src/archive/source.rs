//! What a driver reads from, and what it tells the archive about that.

use std::io;
use std::sync::Arc;

use bytes::Bytes;

/// The most that is read before it is checksummed, so that it is still in cache then.
const HOT: u64 = 256 << 10;

/// What a request costs a source, and so how its reads are cut, joined and overlapped.
///
/// The default suits a source of which nothing is known. It makes few and large requests, one at a
/// time, and reads next to nothing that is not needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub(super) request_bytes: u64,
    pub(super) gap_bytes: u64,
    in_flight: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { request_bytes: 8 << 20, gap_bytes: 512, in_flight: 1 }
    }
}

impl Pace {
    /// For memory and local files. Requests are small enough to be checksummed while in cache.
    pub const LOCAL: Self = Self { request_bytes: HOT, gap_bytes: 0, in_flight: 1 };

    /// For a bucket or a web server: requests of 8 MiB, 16 at a time, across gaps of 32 KiB.
    pub const REMOTE: Self = Self { request_bytes: 8 << 20, gap_bytes: 32 << 10, in_flight: 16 };

    /// Sets the size that requests are cut and joined to, from 256 KiB to 1 GiB. A block or a
    /// descriptor that is larger is still one request.
    #[must_use]
    pub fn with_request_bytes(self, bytes: u64) -> Self {
        Self { request_bytes: bytes.clamp(HOT, 1 << 30), ..self }
    }

    /// Sets how many bytes are worth reading in vain to spare one request, up to 1 MiB.
    #[must_use]
    pub fn with_gap_bytes(self, bytes: u64) -> Self {
        Self { gap_bytes: bytes.min(1 << 20), ..self }
    }

    /// Sets how many requests may be under way at once, from 1 to 1,024.
    #[must_use]
    pub fn with_in_flight(self, requests: usize) -> Self {
        Self { in_flight: requests.clamp(1, 1024), ..self }
    }

    /// The size that requests are cut and joined to.
    pub fn request_bytes(&self) -> u64 {
        self.request_bytes
    }

    /// How many requests may be under way at once.
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// Whether sparing a request is worth an extra copy.
    pub(super) fn is_dear(&self) -> bool {
        self.request_bytes > HOT
    }

    /// The bytes that keep all requests in flight, within a bound on the memory that holds them.
    pub(super) fn wave_bytes(&self) -> u64 {
        (self.request_bytes * self.in_flight as u64).min(128 << 20)
    }
}

/// Bytes that can be read at any offset, from several threads: a file, memory, an object store.
pub trait ReadAt: Send + Sync {
    /// How many bytes there are. It is asked once.
    fn byte_len(&self) -> io::Result<u64>;

    /// Fills `buffer` with the bytes from `offset` on.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// What a request costs. A source that wraps another should pass this on.
    fn pace(&self) -> Pace {
        Pace::default()
    }

    /// All the bytes, if they are in memory and tensors may share them instead of holding a copy.
    fn as_shared(&self) -> Option<&Bytes> {
        None
    }
}

macro_rules! in_memory {
    ($($source:ty { $($more:item)? })+) => {$(
        impl ReadAt for $source {
            fn byte_len(&self) -> io::Result<u64> {
                Ok(self.len() as u64)
            }

            fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
                let rest = usize::try_from(offset).ok().and_then(|offset| self.get(offset..));
                io::Read::read_exact(&mut rest.unwrap_or_default(), buffer)
            }

            fn pace(&self) -> Pace {
                Pace::LOCAL
            }

            $($more)?
        }
    )+};
}

in_memory! {
    [u8] {}
    Vec<u8> {}
    Bytes {
        fn as_shared(&self) -> Option<&Bytes> {
            Some(self)
        }
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),+) => {$(
        impl<T: ReadAt + ?Sized> ReadAt for $pointer {
            fn byte_len(&self) -> io::Result<u64> {
                T::byte_len(self)
            }

            fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
                T::read_exact_at(self, buffer, offset)
            }

            fn pace(&self) -> Pace {
                T::pace(self)
            }

            fn as_shared(&self) -> Option<&Bytes> {
                T::as_shared(self)
            }
        }
    )+};
}

through_pointer!(&T, Box<T>, Arc<T>);
