//! Answers the codec's range requests from a [`ReadAt`], on as many threads as suit it.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::{fmt, thread};

use bytes::Bytes;
use tensorwire_codec::ranges::{Catalog, PayloadCursor, Progress, Task};

use crate::{
    AxisSlice, Entry, InputFile, Item, ItemPath, Limits, Preamble, ReadAt, Result, Summary, Tensor,
};

/// Beyond this many threads, memory bandwidth is the limit.
const MAX_DEFAULT_THREADS: usize = 16;
/// What a thread takes at a time: a multiple of the huge page, so that two seldom fault in the same one.
const SHARE_BYTES: u64 = 4 << 20;

/// A finished stream whose items can be listed, and read in any order and from several threads.
///
/// Each call reads and verifies only what it needs, so damage elsewhere does not affect it.
///
/// ```
/// # use tensorwire_blocking_driver::{Archive, ReadAt, Result, Tensor};
/// fn rows(stream: impl ReadAt) -> Result<Tensor> {
///     let archive = Archive::new(stream)?;
///     archive.read_slice(&archive.entry_by_name("wte.weight")?, &[(100..200).into()])
/// }
/// ```
#[derive(Debug)]
pub struct Archive<R = InputFile> {
    source: R,
    catalog: Catalog,
}

impl Archive {
    /// Opens a file. To map it instead, give [`InputFile::map`] to [`new`](Self::new).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, Limits::default())
    }

    /// As [`open`](Self::open), with other limits.
    pub fn open_with(path: impl AsRef<Path>, limits: Limits) -> Result<Self> {
        Self::with_limits(InputFile::open(path)?, limits)
    }
}

impl<R: ReadAt> Archive<R> {
    /// Opens the stream that is all of `source`. Without an index, this reads every frame's header.
    pub fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Result<Self> {
        let opening = match source.as_shared() {
            Some(stream) => Catalog::open_shared(stream.clone(), limits),
            None => Catalog::open(source.byte_len()?, source.pace(), limits),
        };
        Ok(Self { catalog: run(&source, opening)?, source })
    }

    /// The stream's metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        self.catalog.preamble()
    }

    /// What the stream came to.
    pub fn summary(&self) -> Summary {
        self.catalog.summary()
    }

    /// The source.
    pub fn get_ref(&self) -> &R {
        &self.source
    }

    /// Every item at every depth, in stored order, where members follow their composite. This reads
    /// only the index. It ends after an error.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> + Send {
        let (mut listing, mut page) = (self.catalog.listing(), Vec::new().into_iter());
        std::iter::from_fn(move || {
            if page.len() == 0 {
                match run(&self.source, self.catalog.next_entries(&mut listing)) {
                    Ok(entries) => page = entries.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            page.next().map(Ok)
        })
    }

    /// The entries below `entry` at every depth, in stored order.
    pub fn descendants(&self, entry: &Entry) -> Result<Vec<Entry>> {
        run(&self.source, self.catalog.descendants(entry))
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        run(&self.source, self.catalog.members(entry))
    }

    /// The item with this path, by a binary search of the index. Fails with
    /// [`NotFound`](crate::ErrorKind::NotFound), or with [`Ambiguous`](crate::ErrorKind::Ambiguous)
    /// if the path is repeated.
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        run(&self.source, self.catalog.entry(path))
    }

    /// As [`entry`](Self::entry), for a path's keys joined with `.`, which two paths may share.
    pub fn entry_by_name(&self, name: &str) -> Result<Entry> {
        run(&self.source, self.catalog.entry_by_name(name))
    }

    /// The whole item, with all that is below it.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        run(&self.source, self.catalog.read(entry))
    }

    /// Reads a tensor's buffers, one after another, straight into `buffer`, which is as long as they
    /// are. After an error it holds unspecified bytes.
    pub fn read_into(&self, entry: &Entry, buffer: &mut [u8]) -> Result<()> {
        run(&self.source, self.catalog.read_into(entry, buffer))
    }

    /// The item's payload from front to back, in bounded memory.
    pub fn blocks(&self, entry: &Entry) -> Result<Blocks<'_>> {
        let cursor = run(&self.source, self.catalog.payload(entry))?;
        Ok(Blocks { source: &self.source, catalog: &self.catalog, cursor, block: None })
    }

    /// Fills `buffer` with the item's payload from `position` on. The bytes have passed their
    /// checksums; content rules, such as the bounds of sparse indices, need the whole tensor.
    pub fn read_range(&self, entry: &Entry, position: u64, buffer: &mut [u8]) -> Result<()> {
        self.read_ranges([(entry, position, buffer)])
    }

    /// As [`read_range`](Self::read_range) for each, but neighbours share their requests.
    pub fn read_ranges<'a>(
        &'a self,
        ranges: impl IntoIterator<Item = (&'a Entry, u64, &'a mut [u8])>,
    ) -> Result<()> {
        run(&self.source, self.catalog.read_ranges(ranges))
    }

    /// A row-major part of a tensor, partition or overlay. Axes beyond `axes` are taken whole.
    ///
    /// Of row-major and column-major tensors, only the blocks that hold the part are read, each
    /// once; of composites, only the members that do. Other layouts are read whole and made dense.
    /// A quantized tensor is refused, unless it is a member, which takes the type of the whole.
    pub fn read_slice(&self, entry: &Entry, axes: &[AxisSlice]) -> Result<Tensor> {
        run(&self.source, self.catalog.read_slice(entry, axes))
    }

    /// As [`read_slice`](Self::read_slice), into a `buffer` that is as long as the part. After an
    /// error it holds unspecified bytes.
    pub fn read_slice_into(
        &self,
        entry: &Entry,
        axes: &[AxisSlice],
        buffer: &mut [u8],
    ) -> Result<()> {
        run(&self.source, self.catalog.read_slice_into(entry, axes, buffer))
    }

    /// Every top-level item. This checks every byte of the stream, as a streaming reader does. It
    /// has a thread for each core, up to 16, or for each request that may be in flight.
    pub fn load(&self) -> Result<Vec<Item>> {
        let cores = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = || cores().min(MAX_DEFAULT_THREADS).max(self.source.pace().in_flight());
        run_on(&self.source, self.catalog.load(), &threads)
    }

    /// As [`load`](Self::load), with this many threads, the caller's included.
    pub fn load_on(&self, threads: usize) -> Result<Vec<Item>> {
        run_on(&self.source, self.catalog.load(), &|| threads)
    }
}

/// One item's payload from front to back, in bounded memory. Its buffers follow one another, and
/// each byte has passed its checksum and the tensor's content rules. An error is sticky.
pub struct Blocks<'a> {
    source: &'a dyn ReadAt,
    catalog: &'a Catalog,
    cursor: PayloadCursor,
    block: Option<Bytes>,
}

impl Blocks<'_> {
    /// The next block, or what is left of it, or `None` at the payload's end.
    pub fn read_block(&mut self) -> Result<Option<&[u8]>> {
        // Dropped first, so that the next block gets the same memory, which is in cache.
        self.block = None;
        self.block = run(self.source, self.catalog.read_block(&mut self.cursor))?;
        Ok(self.block.as_deref())
    }

    /// Fills `buffer` with the next bytes. After an error it holds unspecified bytes.
    pub fn read_payload(&mut self, buffer: &mut [u8]) -> Result<()> {
        run(self.source, self.catalog.read_payload(&mut self.cursor, buffer))
    }
}

impl fmt::Debug for Blocks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cursor.fmt(f)
    }
}

fn run<T>(source: &dyn ReadAt, task: Task<'_, T>) -> Result<T> {
    run_on(source, task, &|| source.pace().in_flight())
}

/// `threads` is asked only if there is enough to share.
fn run_on<T>(source: &dyn ReadAt, mut task: Task<'_, T>, threads: &dyn Fn() -> usize) -> Result<T> {
    let share = (SHARE_BYTES / source.pace().request_bytes()).max(1) as usize;
    loop {
        let requests = match task.step()? {
            Progress::Wants(requests) => requests,
            Progress::Done(result) => return Ok(result),
        };
        let shares = requests.len().div_ceil(share);
        if shares <= 1 {
            requests.into_iter().for_each(|request| request.read_from(source));
            continue;
        }
        let queue = Mutex::new(requests.into_iter());
        let next = || {
            Vec::from_iter(
                queue.lock().unwrap_or_else(PoisonError::into_inner).by_ref().take(share),
            )
        };
        let work = || {
            let shares = std::iter::repeat_with(next).take_while(|share| !share.is_empty());
            shares.flatten().for_each(|request| request.read_from(source));
        };
        thread::scope(|scope| {
            for _ in 1..threads().min(shares) {
                // A thread that cannot start leaves its share to the others.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/files.md")]
struct Manual;
