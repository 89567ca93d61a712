//! A mapped file whose tensors can be written to without the file, or other reads, seeing it.
//!
//! Bytes are verified in one read-only mapping. The buffers that one call hands to Python lie in a
//! copy-on-write mapping of that call's own, which shares the same pages until they are written. A
//! load of the whole file verifies in that one, so that each page is faulted in only once.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{io, slice};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions, MmapRaw};
use tensorwire_blocking_driver::Item;

use crate::memory::Memory;

/// A smaller buffer is copied, which is as quick as faulting its pages in.
const WORTH_MAPPING: usize = 64 << 10;
/// Beyond this many private mappings, buffers are copied. Linux allows a process 65,530 in all, and
/// one that has used them up can neither allocate nor start a thread.
const MAX_MAPPINGS: usize = 16 << 10;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct MappedFile {
    file: File,
    pub(crate) bytes: Bytes,
}

impl MappedFile {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        // SAFETY: whoever passes `mmap=True` promises that the file is not changed in place.
        let bytes = Bytes::from_owner(unsafe { Mmap::map(&file) }?);
        Ok(Self { file, bytes })
    }

    /// A private mapping of the stretch in which the large buffers of `items` lie, if any do.
    pub(crate) fn map_again(&self, items: &[Item]) -> Option<Arc<Mapping>> {
        let buffers = items.iter().flat_map(Item::walk).flat_map(Item::buffers);
        let stretch = (buffers.filter_map(|buffer| place_in(&addresses(&self.bytes), buffer)))
            .reduce(|all, next| all.start.min(next.start)..all.end.max(next.end))?;
        let private = self.map_privately(stretch.clone())?;
        Some(Arc::new(Mapping {
            verified: addresses(&self.bytes[stretch]),
            _source: self.bytes.clone(),
            private,
        }))
    }

    /// A private mapping of the whole file, and its bytes for one load to verify.
    pub(crate) fn map_for_load(&self) -> Option<(Bytes, Arc<Mapping>)> {
        let private = self.map_privately(0..self.bytes.len())?;
        let bytes = Bytes::from_owner(Unwritten(private.clone()));
        let verified = addresses(&bytes);
        Some((bytes.clone(), Arc::new(Mapping { verified, _source: bytes, private })))
    }

    fn map_privately(&self, stretch: Range<usize>) -> Option<Arc<Private>> {
        if MAPPINGS.load(Relaxed) >= MAX_MAPPINGS {
            return None;
        }
        let mut options = MmapOptions::new();
        // Few pages are ever written, so a file that is larger than memory must not be refused.
        options.offset(stretch.start as u64).len(stretch.len()).no_reserve_swap();
        // SAFETY: as in `new`.
        Some(Arc::new(Private::new(unsafe { options.map_copy(&self.file) }.ok()?.into())))
    }
}

/// One stretch of a file, as it was verified and as Python gets it.
pub(crate) struct Mapping {
    /// The addresses of the buffers that were read.
    verified: Range<usize>,
    /// Keeps those addresses from being used for anything else.
    _source: Bytes,
    private: Arc<Private>,
}

impl Mapping {
    /// The same bytes as `part`, if it lies in the stretch. Each buffer is handed over only once.
    pub(crate) fn private_view(&self, part: &[u8]) -> Option<Memory> {
        let place = place_in(&self.verified, part)?;
        Some(View { private: self.private.clone(), place }.into())
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

/// Where `part` lies in `whole`, if it does and is worth mapping.
fn place_in(whole: &Range<usize>, part: &[u8]) -> Option<Range<usize>> {
    let start = part.as_ptr().addr().checked_sub(whole.start)?;
    let place = start..start + part.len();
    (place.end <= whole.len() && part.len() >= WORTH_MAPPING).then_some(place)
}

struct Private(MmapRaw);

impl Private {
    fn new(mapping: MmapRaw) -> Self {
        MAPPINGS.fetch_add(1, Relaxed);
        Self(mapping)
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Relaxed);
    }
}

/// A private mapping, for reading the buffers that have not been handed over yet.
struct Unwritten(Arc<Private>);

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: this keeps the mapping alive. It is read whole only before any view exists, and
        // a buffer is dropped as its view is made.
        unsafe { slice::from_raw_parts(self.0.0.as_ptr(), self.0.0.len()) }
    }
}

/// One buffer's place in a private mapping, which no other view overlaps.
struct View {
    private: Arc<Private>,
    place: Range<usize>,
}

impl Deref for View {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the place lies in the mapping, which this view keeps alive.
        unsafe {
            slice::from_raw_parts(self.private.0.as_ptr().add(self.place.start), self.place.len())
        }
    }
}

impl DerefMut for View {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above; the mapping is writable, and these bytes are this view's alone.
        unsafe {
            slice::from_raw_parts_mut(
                self.private.0.as_mut_ptr().add(self.place.start),
                self.place.len(),
            )
        }
    }
}
