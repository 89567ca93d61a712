//! Sources and sinks that show their bytes where they lie, in memory that another process has too.

use std::io;
use std::sync::atomic::AtomicU8;

use crate::Stores;

/// A `Read` or a `Write` whose next bytes can also be reached in place.
pub trait SharedMemory {
    /// The most that can be reached at once, which is 0 if nothing is shared after all.
    fn reach(&self) -> usize;

    /// Waits until the next `len` bytes are there to be read, or there is room to write them, has
    /// `copy` do that, and moves past them. `copy` is told how best to fill the room.
    fn with_next(
        &mut self,
        len: usize,
        copy: &mut dyn FnMut(&[AtomicU8], Stores),
    ) -> io::Result<()>;
}
