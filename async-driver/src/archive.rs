//! Answers the codec's range requests from an [`AsyncReadAt`], several at a time.

use std::io::{self, SeekFrom};
use std::sync::Arc;

use futures_util::stream::{FuturesUnordered, StreamExt};
use tensorwire_codec::ranges::{Catalog, Progress, Request, Task};
use tensorwire_codec::{
    AxisSlice, Delta, Entry, Item, ItemPath, Limits, Pace, Preamble, Result, Summary, Tensor,
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt};
use tokio::sync::Mutex;

/// Bytes that can be read at any offset, by several requests at once: a bucket, a web server.
///
/// A tokio [`Mutex`] around a file, or anything else that reads and seeks, is one too.
pub trait AsyncReadAt: Send + Sync {
    /// How many bytes there are. It is asked once.
    fn byte_len(&self) -> impl Future<Output = io::Result<u64>> + Send;

    /// Fills `buffer` with the bytes from `offset` on.
    fn read_exact_at(
        &self,
        buffer: &mut [u8],
        offset: u64,
    ) -> impl Future<Output = io::Result<()>> + Send;

    /// What a request costs. A source that wraps another should pass this on.
    fn pace(&self) -> Pace {
        Pace::default()
    }
}

impl<R: AsyncRead + AsyncSeek + Send + Unpin> AsyncReadAt for Mutex<R> {
    async fn byte_len(&self) -> io::Result<u64> {
        self.lock().await.seek(SeekFrom::End(0)).await
    }

    async fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut source = self.lock().await;
        source.seek(SeekFrom::Start(offset)).await?;
        source.read_exact(buffer).await.map(drop)
    }
}

macro_rules! through_pointer {
    ($($pointer:ty),+) => {$(
        impl<T: AsyncReadAt> AsyncReadAt for $pointer {
            fn byte_len(&self) -> impl Future<Output = io::Result<u64>> + Send {
                T::byte_len(self)
            }

            fn read_exact_at(
                &self,
                buffer: &mut [u8],
                offset: u64,
            ) -> impl Future<Output = io::Result<()>> + Send {
                T::read_exact_at(self, buffer, offset)
            }

            fn pace(&self) -> Pace {
                T::pace(self)
            }
        }
    )+};
}

through_pointer!(&T, Arc<T>);

/// A finished stream whose items can be listed, and read in any order and by several tasks.
///
/// It mirrors the blocking driver's, and makes the same requests. Each call reads and verifies only
/// what it needs, and is cancel-safe: one that is dropped changes nothing but the buffer it was given.
///
/// ```
/// # use tensorwire_async_driver::{Archive, AsyncReadAt, Result, Tensor};
/// async fn rows(stream: impl AsyncReadAt) -> Result<Tensor> {
///     let archive = Archive::new(stream).await?;
///     let entry = archive.entry_by_name("wte.weight").await?;
///     archive.read_slice(&entry, &[(100..200).into()]).await
/// }
/// ```
#[derive(Debug)]
pub struct Archive<R> {
    source: R,
    catalog: Catalog,
}

impl<R: AsyncReadAt> Archive<R> {
    /// Opens the stream that is all of `source`. Without an index, this reads every frame's header.
    pub async fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default()).await
    }

    /// As [`new`](Self::new), with other limits.
    pub async fn with_limits(source: R, limits: Limits) -> Result<Self> {
        let opening = Catalog::open(source.byte_len().await?, source.pace(), limits);
        Ok(Self { catalog: run(&source, opening).await?, source })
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

    /// Every item at every depth, in stored order. This reads only the index.
    pub async fn entries(&self) -> Result<Vec<Entry>> {
        let (mut listing, mut entries) = (self.catalog.listing(), Vec::new());
        loop {
            match run(&self.source, self.catalog.next_entries(&mut listing)).await? {
                page if page.is_empty() => return Ok(entries),
                page => entries.extend(page),
            }
        }
    }

    /// The entries below `entry` at every depth, in stored order.
    pub async fn descendants(&self, entry: &Entry) -> Result<Vec<Entry>> {
        run(&self.source, self.catalog.descendants(entry)).await
    }

    /// A composite's own members, in order. Other items have none.
    pub async fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        run(&self.source, self.catalog.members(entry)).await
    }

    /// The item with this path. Fails with [`NotFound`](crate::ErrorKind::NotFound), or with
    /// [`Ambiguous`](crate::ErrorKind::Ambiguous) if the path is repeated.
    pub async fn entry(&self, path: &ItemPath) -> Result<Entry> {
        run(&self.source, self.catalog.entry(path)).await
    }

    /// As [`entry`](Self::entry), for a path's keys joined with `.`, which two paths may share.
    pub async fn entry_by_name(&self, name: &str) -> Result<Entry> {
        run(&self.source, self.catalog.entry_by_name(name)).await
    }

    /// The whole item, with all that is below it.
    pub async fn read(&self, entry: &Entry) -> Result<Item> {
        run(&self.source, self.catalog.read(entry)).await
    }

    /// Reads a tensor's buffers, one after another, into `buffer`, which is as long as they are.
    /// After an error it holds unspecified bytes.
    pub async fn read_into(&self, entry: &Entry, buffer: &mut [u8]) -> Result<()> {
        run(&self.source, self.catalog.read_into(entry, buffer)).await
    }

    /// Fills `buffer` with the item's payload from `position` on. The bytes have passed their
    /// checksums; content rules, such as the bounds of sparse indices, need the whole tensor.
    pub async fn read_range(&self, entry: &Entry, position: u64, buffer: &mut [u8]) -> Result<()> {
        run(&self.source, self.catalog.read_ranges([(entry, position, buffer)])).await
    }

    /// As [`read_range`](Self::read_range) for each, but neighbours share their requests.
    pub async fn read_ranges<'a>(
        &'a self,
        ranges: Vec<(&'a Entry, u64, &'a mut [u8])>,
    ) -> Result<()> {
        run(&self.source, self.catalog.read_ranges(ranges)).await
    }

    /// A row-major part of a tensor, partition or overlay. Axes beyond `axes` are taken whole.
    pub async fn read_slice(&self, entry: &Entry, axes: &[AxisSlice]) -> Result<Tensor> {
        run(&self.source, self.catalog.read_slice(entry, axes)).await
    }

    /// As [`read_slice`](Self::read_slice), into a `buffer` that is as long as the part. After an
    /// error it holds unspecified bytes.
    pub async fn read_slice_into(
        &self,
        entry: &Entry,
        axes: &[AxisSlice],
        buffer: &mut [u8],
    ) -> Result<()> {
        run(&self.source, self.catalog.read_slice_into(entry, axes, buffer)).await
    }

    /// All the blocks of a tensor whose [`coding`](Entry::coding) is a delta, to check against its
    /// base and to apply. Every other read of such a tensor is `Unsupported`.
    pub async fn read_delta(&self, entry: &Entry) -> Result<Delta> {
        run(&self.source, self.catalog.read_delta(entry)).await
    }

    /// Every top-level item. This checks every byte of the stream, as a streaming reader does.
    pub async fn load(&self) -> Result<Vec<Item>> {
        run(&self.source, self.catalog.load()).await
    }
}

async fn run<T>(source: &impl AsyncReadAt, mut task: Task<'_, T>) -> Result<T> {
    loop {
        let requests = match task.step()? {
            Progress::Wants(requests) => requests,
            Progress::Done(result) => return Ok(result),
        };
        let mut in_flight = FuturesUnordered::new();
        for request in requests {
            if in_flight.len() == source.pace().in_flight() {
                in_flight.next().await;
            }
            in_flight.push(answer(source, request));
        }
        while in_flight.next().await.is_some() {}
    }
}

async fn answer(source: &impl AsyncReadAt, mut request: Request<'_>) {
    let offset = request.range().start;
    let read = match request.buffer() {
        [] => Ok(()),
        buffer => source.read_exact_at(buffer, offset).await,
    };
    request.complete(read);
}
