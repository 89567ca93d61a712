//! The blocking driver of the tasks: it answers their requests from a [`ReadAt`].

use std::fmt;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::catalog::Catalog;
use super::entry::Entry;
use super::payload::PayloadCursor;
use super::request::Request;
use super::slice::AxisSlice;
use super::source::ReadAt;
use super::task::{Progress, Task};
use crate::{Delta, DeltaBlock, Item, ItemPath, Limits, Preamble, Result, Summary, Tensor};

/// The threads that a caller lends to an [`Archive`].
#[derive(Clone, Copy, Debug)]
struct Threads {
    allowed: fn() -> usize,
    spread: fn(usize, &(dyn Fn() + Sync)),
}

/// What a thread takes at a time: a multiple of the huge page, so that two seldom fault in the same one.
const SHARE_BYTES: u64 = 4 << 20;

/// A finished stream whose items can be listed, and read in any order and from several threads.
///
/// Each call reads and verifies only what it needs, so damage elsewhere does not affect it. The
/// codec starts no thread and opens no file: the blocking driver's `Archive` is this one with both.
///
/// ```
/// # use tensorwire_codec::{Archive, ReadAt, Result, Tensor};
/// fn rows(stream: impl ReadAt) -> Result<Tensor> {
///     let archive = Archive::new(stream)?;
///     archive.read_slice(&archive.entry_by_name("wte.weight")?, &[(100..200).into()])
/// }
/// ```
#[derive(Debug)]
pub struct Archive<R> {
    source: R,
    catalog: Catalog,
    threads: Threads,
}

impl<R: ReadAt> Archive<R> {
    /// Opens the stream that is all of `source`. Without an index, this reads every frame's header.
    pub fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Result<Self> {
        Self::with_threads(source, limits, || 1, |_, work| work())
    }

    /// As [`with_limits`](Self::with_limits), for a caller that lends threads. `allowed` says how
    /// many may load or decode. `spread` runs some work on up to the given number, its own
    /// included, and waits for them all.
    pub fn with_threads(
        source: R,
        limits: Limits,
        allowed: fn() -> usize,
        spread: fn(usize, &(dyn Fn() + Sync)),
    ) -> Result<Self> {
        let threads = Threads { allowed, spread };
        let opening = match source.as_shared() {
            Some(stream) => Catalog::open_shared(stream.clone(), limits),
            None => Catalog::open(source.byte_len()?, source.pace(), limits),
        };
        Ok(Self { catalog: Driver::new(&source, threads).run(opening)?, source, threads })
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
                match self.driver().run(self.catalog.next_entries(&mut listing)) {
                    Ok(entries) => page = entries.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            page.next().map(Ok)
        })
    }

    /// The entries below `entry` at every depth, in stored order.
    pub fn descendants(&self, entry: &Entry) -> Result<Vec<Entry>> {
        self.driver().run(self.catalog.descendants(entry))
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        self.driver().run(self.catalog.members(entry))
    }

    /// The item with this path, by a search of the index. Fails with
    /// [`NotFound`](crate::ErrorKind::NotFound), or with [`Ambiguous`](crate::ErrorKind::Ambiguous)
    /// if the path is repeated.
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        self.driver().run(self.catalog.entry(path))
    }

    /// As [`entry`](Self::entry), for a path's keys joined with `.`, which two paths may share.
    pub fn entry_by_name(&self, name: &str) -> Result<Entry> {
        self.driver().run(self.catalog.entry_by_name(name))
    }

    /// The whole item, with all that is below it.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        self.driver().run(self.catalog.read(entry))
    }

    /// Reads a tensor's buffers, one after another, straight into `buffer`, which is as long as they
    /// are. After an error it holds unspecified bytes.
    pub fn read_into(&self, entry: &Entry, buffer: &mut [u8]) -> Result<()> {
        self.driver().run(self.catalog.read_into(entry, buffer))
    }

    /// All the blocks of a tensor whose [`coding`](Entry::coding) is a delta, to check against its
    /// base and to apply. Every other read of such a tensor is `Unsupported`.
    pub fn read_delta(&self, entry: &Entry) -> Result<Delta> {
        self.driver().run(self.catalog.read_delta(entry))
    }

    /// The item's payload from front to back, in bounded memory.
    pub fn blocks(&self, entry: &Entry) -> Result<Blocks<'_>> {
        let cursor = self.driver().run(self.catalog.payload(entry))?;
        Ok(Blocks { driver: self.driver(), catalog: &self.catalog, cursor, block: None })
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
        self.driver().run(self.catalog.read_ranges(ranges))
    }

    /// As [`read_ranges`](Self::read_ranges), on the threads that are allowed.
    pub fn load_ranges<'a>(
        &'a self,
        ranges: impl IntoIterator<Item = (&'a Entry, u64, &'a mut [u8])>,
    ) -> Result<()> {
        // The caller's pages are there already, and small shares let the threads end together.
        let driver = Driver { workers: Workers::Allowed, share_bytes: 1 << 20, ..self.driver() };
        driver.run(self.catalog.read_ranges(ranges))
    }

    /// Checks all of the stream but its tensors' payloads, and its index against that. Reading each
    /// entry then checks as much as [`load`](Self::load) does, unless this gives `false`: the
    /// stream holds a cancelled item, which has no entry.
    pub fn verify_frames(&self) -> Result<bool> {
        self.driver().run(self.catalog.verify_frames())
    }

    /// A row-major part of a tensor, partition or overlay. Axes beyond `axes` are taken whole.
    ///
    /// Of row-major and column-major tensors, only the blocks that hold the part are read, each
    /// once; of composites, only the members that do. Other layouts are read whole and made dense.
    /// A quantized tensor is refused, unless it is a member, which takes the type of the whole.
    pub fn read_slice(&self, entry: &Entry, axes: &[AxisSlice]) -> Result<Tensor> {
        self.driver().run(self.catalog.read_slice(entry, axes))
    }

    /// As [`read_slice`](Self::read_slice), into a `buffer` that is as long as the part. After an
    /// error it holds unspecified bytes.
    pub fn read_slice_into(
        &self,
        entry: &Entry,
        axes: &[AxisSlice],
        buffer: &mut [u8],
    ) -> Result<()> {
        self.driver().run(self.catalog.read_slice_into(entry, axes, buffer))
    }

    /// Every top-level item. This checks every byte of the stream, as a streaming reader does,
    /// on the threads that are allowed.
    pub fn load(&self) -> Result<Vec<Item>> {
        Driver { workers: Workers::Allowed, ..self.driver() }.run(self.catalog.load())
    }

    /// As [`load`](Self::load), on this many threads if they were lent, the caller's included.
    pub fn load_on(&self, threads: usize) -> Result<Vec<Item>> {
        Driver { workers: Workers::Exactly(threads), ..self.driver() }.run(self.catalog.load())
    }

    fn driver(&self) -> Driver<'_> {
        Driver::new(&self.source, self.threads)
    }
}

/// One item's payload from front to back, in bounded memory. Its buffers follow one another, and
/// each byte has passed its checksum and the tensor's content rules. An error is sticky.
pub struct Blocks<'a> {
    driver: Driver<'a>,
    catalog: &'a Catalog,
    cursor: PayloadCursor,
    block: Option<Bytes>,
}

impl Blocks<'_> {
    /// The next block, or what is left of it, or `None` at the payload's end.
    pub fn read_block(&mut self) -> Result<Option<&[u8]>> {
        // Dropped first, so that the next block gets the same memory, which is in cache.
        self.block = None;
        self.block = self.driver.run(self.catalog.read_block(&mut self.cursor))?;
        Ok(self.block.as_deref())
    }

    /// The next block of a delta, or `None` at its end.
    pub fn read_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        self.driver.run(self.catalog.read_delta_block(&mut self.cursor))
    }

    /// Fills `buffer` with the next bytes. After an error it holds unspecified bytes.
    pub fn read_payload(&mut self, buffer: &mut [u8]) -> Result<()> {
        self.driver.run(self.catalog.read_payload(&mut self.cursor, buffer))
    }
}

impl fmt::Debug for Blocks<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cursor.fmt(f)
    }
}

struct Driver<'a> {
    source: &'a dyn ReadAt,
    threads: Threads,
    workers: Workers,
    share_bytes: u64,
}

/// How many threads answer requests.
#[derive(Clone, Copy)]
enum Workers {
    /// One for each request that may be in flight; as `Allowed` where blocks are decoded.
    AsNeeded,
    /// As many, or as are allowed if that is more.
    Allowed,
    Exactly(usize),
}

impl<'a> Driver<'a> {
    fn new(source: &'a dyn ReadAt, threads: Threads) -> Self {
        Self { source, threads, workers: Workers::AsNeeded, share_bytes: SHARE_BYTES }
    }

    fn run<T>(&self, mut task: Task<'_, T>) -> Result<T> {
        loop {
            match task.step()? {
                Progress::Wants(requests) => self.answer(requests),
                Progress::Done(result) => return Ok(result),
            }
        }
    }

    fn answer(&self, requests: Vec<Request<'_>>) {
        let pace = self.source.pace();
        let share = (self.share_bytes / pace.request_bytes()).max(1) as usize;
        let shares = requests.len().div_ceil(share);
        let threads = shares.min(match self.workers {
            _ if shares <= 1 => 1,
            Workers::Exactly(threads) => threads,
            Workers::AsNeeded if !requests.iter().any(Request::decodes) => pace.in_flight(),
            _ => pace.in_flight().max((self.threads.allowed)()),
        });
        if threads <= 1 {
            return requests.into_iter().for_each(|request| request.read_from(self.source));
        }
        let queue = Mutex::new(requests.into_iter());
        let next = || {
            Vec::from_iter(
                queue.lock().unwrap_or_else(PoisonError::into_inner).by_ref().take(share),
            )
        };
        (self.threads.spread)(threads, &|| {
            let shares = std::iter::repeat_with(next).take_while(|share| !share.is_empty());
            shares.flatten().for_each(|request| request.read_from(self.source));
        });
    }
}
