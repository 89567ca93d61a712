//! An open stream, and the tasks that read it.

use std::fmt;

use bytes::Bytes;

use super::delta;
use super::entry::Entry;
use super::frames::Trail;
use super::index::Index;
use super::listing::Listing;
use super::payload::{self, PayloadCursor};
use super::read;
use super::scan::Scan;
use super::search::search;
use super::slice::{AxisSlice, Slice};
use super::source::Pace;
use super::task::{Task, damage};
use super::window::{Setting, Window};
use crate::error::error;
use crate::memory::reserve;
use crate::wire::parse;
use crate::{
    Brief, Delta, DeltaBlock, ErrorKind, Item, ItemPath, Limits, Preamble, Result, Summary, Tensor,
    TensorSpec,
};

/// What opening a finished stream finds out: its preamble, its summary and where its index is.
///
/// It is all of an [`Archive`](crate::Archive) but the source. Each method makes a [`Task`] that does what
/// the method of the same name does there, and any number of tasks may be under way at once.
///
/// ```
/// use tensorwire_codec::ranges::{Catalog, Progress, Task};
/// use tensorwire_codec::{Limits, Pace, Result, Tensor};
///
/// /// A whole driver.
/// fn run<T>(mut task: Task<'_, T>, stream: &[u8]) -> Result<T> {
///     loop {
///         match task.step()? {
///             Progress::Done(result) => return Ok(result),
///             Progress::Wants(requests) => {
///                 for request in requests {
///                     let range = request.range();
///                     request.complete_with(&stream[range.start as usize..range.end as usize]);
///                 }
///             }
///         }
///     }
/// }
///
/// fn rows(stream: &[u8]) -> Result<Tensor> {
///     let catalog = run(Catalog::open(stream.len() as u64, Pace::LOCAL, Limits::default()), stream)?;
///     let entry = run(catalog.entry_by_name("wte.weight"), stream)?;
///     run(catalog.read_slice(&entry, &[(100..200).into()]), stream)
/// }
/// ```
#[derive(Debug)]
pub struct Catalog {
    setting: Setting,
    preamble: Preamble,
    summary: Summary,
    index: Index,
}

impl Catalog {
    /// Opens a stream of `len` bytes. Without an index, this reads every frame's header.
    pub fn open(len: u64, pace: Pace, limits: Limits) -> Task<'static, Self> {
        Self::open_in(Setting::new(len, limits, pace))
    }

    /// Opens a stream that is in memory. Tensors share its bytes where they can.
    pub fn open_shared(stream: Bytes, limits: Limits) -> Task<'static, Self> {
        Self::open_in(Setting::shared(stream, limits))
    }

    fn open_in(setting: Setting) -> Task<'static, Self> {
        Task::new(setting.pace, |port| async move {
            let limits = setting.limits;
            let mut scan = Scan::new(Window::new(port, setting));
            while scan.step().await?.is_none() {}
            let (first, _) = scan.skip_frame().await?.expect("the first event is the preamble's");
            let (preamble, indexed) = parse::preamble_within(first.descriptor, &limits)?;
            let (mut trail, mut found) = (Trail::after(&first.header), None);
            if indexed {
                // No entry vouches for the preamble, but the frame after it does, unless it is damaged.
                if let Err(error) = damage(trail.next(&mut scan.window).await)?
                    && matches!(error.kind(), ErrorKind::OutOfSequence | ErrorKind::Unsupported)
                {
                    return Err(error);
                }
                found = Index::at_end(&mut scan.window).await?;
            }
            let (index, summary) = match found {
                Some(found) => found,
                // Where the end frame is missing, the scan says why: a cut, an abort or trailing bytes.
                None => Index::from_scan(&mut scan).await?,
            };
            let setting = Setting { coding: preamble.coding(), ..scan.window.setting };
            Ok(Self { setting, preamble, summary, index })
        })
    }

    /// The stream's metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    /// What the stream came to.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The start of the list of every item at every depth.
    pub fn listing(&self) -> Listing {
        Listing::of_stream(&self.index, &self.setting.limits, self.summary.item_count)
    }

    /// The next few entries, or none at the end and after an error. A task that is dropped midway
    /// takes some entries with it.
    pub fn next_entries<'a>(&'a self, listing: &'a mut Listing) -> Task<'a, Vec<Entry>> {
        self.task(|window| listing.page(window))
    }

    /// The entries below `entry` at every depth, in stored order.
    pub fn descendants<'a>(&'a self, entry: &'a Entry) -> Task<'a, Vec<Entry>> {
        self.below(entry, usize::MAX)
    }

    /// A composite's own members, in order.
    pub fn members<'a>(&'a self, entry: &'a Entry) -> Task<'a, Vec<Entry>> {
        self.below(entry, entry.depth() + 1)
    }

    /// The one item with this path.
    pub fn entry<'a>(&'a self, path: &'a ItemPath) -> Task<'a, Entry> {
        self.task(|mut window| async move {
            let found =
                search(&mut window, &self.index, &path.name(), |e| e.path() == path).await?;
            only(found, format_args!("the path {path:?}"))
        })
    }

    /// The one item whose path's keys, joined with `.`, are `name`.
    pub fn entry_by_name<'a>(&'a self, name: &'a str) -> Task<'a, Entry> {
        self.task(|mut window| async move {
            let found = search(&mut window, &self.index, name, |e| e.path().name() == name).await?;
            only(found, format_args!("the name '{}'", Brief(name)))
        })
    }

    /// Every top-level item, with every byte of the stream checked.
    pub fn load(&self) -> Task<'_, Vec<Item>> {
        self.task(|window| read::load(window, &self.index))
    }

    /// Checks all but the tensors' payloads. Gives `false` at a cancelled item.
    pub fn verify_frames(&self) -> Task<'_, bool> {
        self.task(|window| Scan::new(window).verify_frames())
    }

    /// The whole item, with all that is below it.
    pub fn read<'a>(&'a self, entry: &'a Entry) -> Task<'a, Item> {
        self.task_on(entry, move |window| read::subtree(window, &self.index, entry))
    }

    /// A tensor's buffers, one after another, into `buffer`.
    pub fn read_into<'a>(&'a self, entry: &'a Entry, buffer: &'a mut [u8]) -> Task<'a, ()> {
        self.task_on(entry, move |mut window| async move {
            let spec = entry.head().as_spec();
            check_fits(spec.ok_or_else(|| error!(Mismatch, "the item is not a tensor"))?, buffer)?;
            PayloadCursor::new(&mut window, entry).await?.fill(window, buffer).await
        })
    }

    /// Fills each buffer with its item's payload from its position on.
    pub fn read_ranges<'a>(
        &'a self,
        ranges: impl IntoIterator<Item = (&'a Entry, u64, &'a mut [u8])>,
    ) -> Task<'a, ()> {
        self.task(|window| payload::read_ranges(window, ranges.into_iter().collect()))
    }

    /// A row-major part of a tensor, partition or overlay.
    pub fn read_slice<'a>(&'a self, entry: &'a Entry, axes: &'a [AxisSlice]) -> Task<'a, Tensor> {
        self.task_on(entry, move |mut window| async move {
            Slice::new(entry, axes)?.read(&mut window, &self.index).await
        })
    }

    /// As [`read_slice`](Self::read_slice), into `buffer`.
    pub fn read_slice_into<'a>(
        &'a self,
        entry: &'a Entry,
        axes: &'a [AxisSlice],
        buffer: &'a mut [u8],
    ) -> Task<'a, ()> {
        self.task_on(entry, move |mut window| async move {
            let slice = Slice::new(entry, axes)?;
            check_fits(&slice.result, buffer)?;
            slice.read_into(&mut window, &self.index, buffer).await
        })
    }

    /// The start of the item's payload.
    pub fn payload<'a>(&'a self, entry: &'a Entry) -> Task<'a, PayloadCursor> {
        self.task_on(entry, move |mut window| async move {
            PayloadCursor::new(&mut window, entry).await
        })
    }

    /// The next block, or what is left of it, or `None` at the payload's end. A task that is
    /// dropped leaves the cursor where it was.
    pub fn read_block<'a>(&'a self, cursor: &'a mut PayloadCursor) -> Task<'a, Option<Bytes>> {
        self.task(|window| cursor.next_block(window))
    }

    /// Fills `buffer` with the next bytes. A task that is dropped midway fails the cursor.
    pub fn read_payload<'a>(
        &'a self,
        cursor: &'a mut PayloadCursor,
        buffer: &'a mut [u8],
    ) -> Task<'a, ()> {
        self.task(|window| cursor.fill(window, buffer))
    }

    /// All the blocks of a tensor that is stored as a delta.
    pub fn read_delta<'a>(&'a self, entry: &'a Entry) -> Task<'a, Delta> {
        self.task_on(entry, move |mut window| async move {
            let map = entry.stored_map(&mut window).await?;
            delta::read_blocks(&window, &map, entry.path(), 0, u64::MAX).await.map(Delta::from_iter)
        })
    }

    /// The next block of a delta, or `None` at its end. A task that is dropped leaves the cursor
    /// where it was.
    pub fn read_delta_block<'a>(
        &'a self,
        cursor: &'a mut PayloadCursor,
    ) -> Task<'a, Option<DeltaBlock>> {
        self.task(|window| cursor.next_delta_block(window))
    }

    fn below<'a>(&'a self, root: &'a Entry, max_depth: usize) -> Task<'a, Vec<Entry>> {
        self.task(|mut window| async move {
            let mut listing = Listing::below(&self.index, &self.setting.limits, root)?;
            let mut entries = Vec::new();
            while let Some(entry) = listing.next(&mut window).await? {
                reserve(&mut entries, 1)?;
                entries.extend(Some(entry).filter(|entry| entry.depth() <= max_depth));
            }
            Ok(entries)
        })
    }

    fn task<'a, T, F>(&self, work: impl FnOnce(Window<'a>) -> F) -> Task<'a, T>
    where
        F: Future<Output = Result<T>> + Send + 'a,
    {
        Task::new(self.setting.pace, |port| work(Window::new(port, self.setting.clone())))
    }

    /// A task whose errors are about `entry`, unless they name an item below it.
    fn task_on<'a, T, F>(
        &self,
        entry: &'a Entry,
        work: impl FnOnce(Window<'a>) -> F + Send + 'a,
    ) -> Task<'a, T>
    where
        F: Future<Output = Result<T>> + Send + 'a,
    {
        self.task(|window| async move { work(window).await.map_err(|error| entry.locate(error)) })
    }
}

fn only(mut found: Vec<Entry>, sought: fmt::Arguments<'_>) -> Result<Entry> {
    if let [first, second] = &found[..] {
        let [first, second] =
            [first, second].map(|e| format!("{:?} at byte {}", e.path(), e.offset()));
        return Err(error!(Ambiguous, "{sought} is ambiguous: it fits {first} and {second}"));
    }
    found.pop().ok_or_else(|| error!(NotFound, "no item has {sought}"))
}

fn check_fits(spec: &TensorSpec, buffer: &[u8]) -> Result<()> {
    let (wanted, len) = (spec.byte_len(), buffer.len() as u64);
    if len != wanted {
        return Err(error!(Mismatch, "{spec} takes {wanted} bytes, not {len}"));
    }
    Ok(())
}
