//! Random access to a finished stream, over any source of positioned reads.
//!
//! The index is a shortcut, never the truth: an item is read only once its frames have been found
//! to be the ones that the index was made for. A stream without an index gets one from its headers.

mod entry;
pub(crate) mod index;
mod load;
pub(crate) mod payload;
pub(crate) mod read;
pub(crate) mod scan;
mod slice;
pub(crate) mod source;

pub use entry::Entry;
use entry::Listing;
use index::{Index, Records};
use payload::{Cursor, Trail};
pub use read::Blocks;
use scan::Scan;
pub use slice::AxisSlice;
pub use source::ReadAt;
use source::Window;

use crate::error::error;
use crate::model::key::Escaped;
use crate::wire::parse;
use crate::{Body, ErrorKind, Item, ItemPath, Limits, Preamble, Result, Summary, Tensor};

/// A finished stream whose items can be listed, and read in any order and from several threads.
///
/// Each call reads and verifies only what it needs, so damage elsewhere does not affect it.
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
    limits: Limits,
    preamble: Preamble,
    summary: Summary,
    index: Index,
}

impl<R: ReadAt> Archive<R> {
    /// Opens the stream that is all of `source`. Without an index, this reads every frame's header.
    pub fn new(source: R) -> Result<Self> {
        Self::with_limits(source, Limits::default())
    }

    /// As [`new`](Self::new), with other limits.
    pub fn with_limits(source: R, limits: Limits) -> Result<Self> {
        let len = source.byte_len()?;
        let limits = limits.with_input_len(len);
        let mut scan = Scan::new(Window::new(&source, len, limits));
        while scan.step()?.is_none() {}
        let first = scan.skip_frame()?.expect("the first event is the preamble's");
        let ((preamble, indexed), mut trail) =
            (parse::preamble(first.descriptor)?, Trail::after(&first.header));
        let mut found = None;
        if indexed {
            // No entry vouches for the preamble, but the frame after it does, unless it is damaged.
            if let Err(error) = trail.next(&mut scan.window)
                && matches!(error.kind(), ErrorKind::OutOfSequence | ErrorKind::Unsupported)
            {
                return Err(error);
            }
            found = Index::at_end(&mut scan.window)?;
        }
        // Where the end frame is missing, the scan says why: a cut, an abort or trailing bytes.
        let (index, summary) = found.map_or_else(|| Index::from_scan(&mut scan), Ok)?;
        Ok(Self { source, limits, preamble, summary, index })
    }

    /// The stream's metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    /// What the stream came to.
    pub fn summary(&self) -> Summary {
        self.summary
    }

    /// The source.
    pub fn get_ref(&self) -> &R {
        &self.source
    }

    /// Every item at every depth, in stored order, where members follow their composite. This reads
    /// only the index. It ends after an error.
    pub fn entries(&self) -> impl Iterator<Item = Result<Entry>> {
        Listing::of_stream(self.records(), self.summary.item_count)
    }

    /// The entries below `entry` at every depth, in stored order.
    pub fn descendants(&self, entry: &Entry) -> Result<Vec<Entry>> {
        Listing::below(self.records(), entry)?.collect()
    }

    /// A composite's own members, in order. Other items have none.
    pub fn members(&self, entry: &Entry) -> Result<Vec<Entry>> {
        let is_member = |below: &Entry| below.depth() == entry.depth() + 1;
        Listing::below(self.records(), entry)?
            .filter(|e| e.as_ref().map_or(true, is_member))
            .collect()
    }

    /// The item with this path, by a binary search of the index. Fails with
    /// [`ErrorKind::NotFound`], or with [`ErrorKind::Ambiguous`] if the path is repeated.
    pub fn entry(&self, path: &ItemPath) -> Result<Entry> {
        let found = self.index.search(self.window(), &path.name(), |entry| entry.path() == path)?;
        only(found, format_args!("the path {path:?}"))
    }

    /// As [`entry`](Self::entry), for a path's keys joined with `.`, which two paths may share.
    pub fn entry_by_name(&self, name: &str) -> Result<Entry> {
        let found = self.index.search(self.window(), name, |entry| entry.path().name() == name)?;
        only(found, format_args!("the name '{}'", Escaped(name)))
    }

    /// The whole item, with all that is below it.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        read::subtree(self.window(), entry, Listing::below(self.records(), entry)?)
    }

    /// Reads a tensor's buffers, one after another, straight into `buffer`, which is as long as they
    /// are. After an error it holds unspecified bytes.
    pub fn read_into(&self, entry: &Entry, buffer: &mut [u8]) -> Result<()> {
        let spec = entry.head().as_spec();
        let spec =
            spec.ok_or_else(|| entry.locate(error!(Mismatch, "the item is not a tensor")))?;
        check_fits(spec, buffer).map_err(|error| entry.locate(error))?;
        self.blocks(entry)?.read_payload(buffer)
    }

    /// The item's payload from front to back, in bounded memory.
    pub fn blocks(&self, entry: &Entry) -> Result<Blocks<'_>> {
        Blocks::new(self.window(), entry).map_err(|error| entry.locate(error))
    }

    /// Fills `buffer` with the item's payload from `position` on. The bytes have passed their
    /// checksums; content rules, such as the bounds of sparse indices, need the whole tensor.
    pub fn read_range(&self, entry: &Entry, position: u64, buffer: &mut [u8]) -> Result<()> {
        read::check_range(entry, position, buffer.len())?;
        let mut window = self.window();
        (entry.frames(&mut window))
            .and_then(|payload| Cursor::default().read(&payload, &mut window, position, buffer))
            .map_err(|error| entry.locate(error))
    }

    /// A row-major part of a tensor, partition or overlay. Axes beyond `axes` are taken whole.
    ///
    /// Of row-major and column-major tensors, only the blocks that hold the part are read, each
    /// once; of composites, only the members that do. Other layouts are read whole and made dense.
    /// A quantized tensor is refused, unless it is a member, which takes the type of the whole.
    pub fn read_slice(&self, entry: &Entry, axes: &[AxisSlice]) -> Result<Tensor> {
        let read = |(picks, spec): (Vec<_>, _)| {
            let part = self.slice_item(entry, &picks, spec)?;
            match part.parts.body {
                Body::Tensor(tensor) if tensor.spec().is_plain() => Ok(tensor),
                _ => part.to_dense(&self.limits),
            }
        };
        slice::fit(entry, axes).and_then(read).map_err(|error| entry.locate(error))
    }

    /// As [`read_slice`](Self::read_slice), into a `buffer` that is as long as the part. After an
    /// error it holds unspecified bytes.
    pub fn read_slice_into(
        &self,
        entry: &Entry,
        axes: &[AxisSlice],
        buffer: &mut [u8],
    ) -> Result<()> {
        let read = |(picks, part): (Vec<_>, _)| {
            check_fits(&part, buffer)?;
            match entry.head().as_spec() {
                Some(spec) if spec.is_plain() => self.gather(entry, spec, &picks, buffer),
                _ => self.read_slice(entry, axes).map(|part| buffer.copy_from_slice(part.values())),
            }
        };
        slice::fit(entry, axes).and_then(read).map_err(|error| entry.locate(error))
    }

    /// Every top-level item. This checks every byte of the stream, as a streaming reader does.
    ///
    /// If there is enough to share, `spread` is given a task to run on as many threads as it likes.
    /// They divide the bytes among them, and whatever they leave is read by the caller's thread.
    pub fn load_with(&self, spread: impl FnOnce(&(dyn Fn() + Sync))) -> Result<Vec<Item>> {
        load::load(self.window(), spread)
    }

    fn window(&self) -> Window<'_> {
        Window::new(&self.source, self.summary.byte_len, self.limits)
    }

    fn records(&self) -> Records<'_> {
        self.index.records(self.window())
    }
}

fn only(mut found: Vec<Entry>, sought: std::fmt::Arguments<'_>) -> Result<Entry> {
    if let [first, second] = &found[..] {
        let [first, second] =
            [first, second].map(|e| format!("{:?} at byte {}", e.path(), e.offset()));
        return Err(error!(Ambiguous, "{sought} is ambiguous: it fits {first} and {second}"));
    }
    found.pop().ok_or_else(|| error!(NotFound, "no item has {sought}"))
}

fn check_fits(spec: &crate::TensorSpec, buffer: &[u8]) -> Result<()> {
    if buffer.len() as u64 != spec.byte_len() {
        return Err(error!(
            Mismatch,
            "{spec} takes {} bytes, not {}",
            spec.byte_len(),
            buffer.len()
        ));
    }
    Ok(())
}
