//! A mapped file whose tensors can be written to without the file, or other reads, seeing it.
//!
//! Bytes are verified in one read-only mapping. A buffer that goes to Python gets a copy-on-write
//! mapping of its own, which shares the same pages until they are written.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};

use crate::memory::Memory;

/// A smaller buffer is copied, since a process can have only so many mappings.
const WORTH_MAPPING: usize = 64 << 10;

pub(crate) struct Mapping {
    file: File,
    pub(crate) bytes: Bytes,
}

impl Mapping {
    pub(crate) fn new(file: File) -> io::Result<Self> {
        // SAFETY: whoever passes `mmap=True` promises that the file is not changed in place.
        let bytes = Bytes::from_owner(unsafe { Mmap::map(&file) }?);
        Ok(Self { file, bytes })
    }

    /// The same bytes as `part`, if that lies in the file and can be mapped again.
    pub(crate) fn private_view(&self, part: &[u8]) -> Option<Memory> {
        let offset = part.as_ptr().addr().checked_sub(self.bytes.as_ptr().addr())?;
        if offset >= self.bytes.len() || part.len() < WORTH_MAPPING {
            return None;
        }
        // SAFETY: as in `new`.
        let view = unsafe {
            MmapOptions::new().offset(offset as u64).len(part.len()).map_copy(&self.file)
        };
        view.ok().map(Memory::from)
    }
}
