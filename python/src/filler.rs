//! Reads a file's tensors into the caller's memory, many at a time and on several threads.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use tensorwire_blocking_driver::{
    self as wire, Budget, Buffer, Coding, Error, ErrorKind, Layout, Limits, ReadAt,
};

use crate::archive::{Archive, Entry, open};
use crate::contents::{Contents, Listed};
use crate::cost;
use crate::error::Result;
use crate::lease::{Lease, check_in_use};
use crate::local_file::LocalFile;
use crate::memory::BorrowedMut;
use crate::value::limits_from_python;

/// Where items are smaller on average, a streaming reader is the quicker.
const MIN_ITEM_BYTES: u64 = 32 << 10;

type Stream = wire::Archive<Box<dyn ReadAt>>;

/// A stream whose entries stand for all of it: once each has been read, every byte is verified.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Filler {
    #[pyo3(get)]
    archive: Py<Archive>,
    file: Arc<LocalFile>,
}

#[pymethods]
impl Filler {
    /// `None` leaves the file to a streaming reader, which also says what may be wrong with it.
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, limits: &Bound<'_, PyAny>) -> Result<Option<Self>> {
        let limits = limits_from_python(limits)?;
        let opened = py.detach(|| -> wire::Result<_> {
            let file = Arc::new(LocalFile::new(open(&path)?));
            let limits = limits.with_input_len(file.byte_len()?);
            let archive = Archive::of_stream(Box::new(file.clone()), limits, None)?;
            Ok(suits(stream(&archive), limits)?.then_some((archive, file)))
        });
        match opened {
            Ok(Some((archive, file))) => Ok(Some(Self { archive: Py::new(py, archive)?, file })),
            // Ctrl-C comes as one of these.
            Err(error) if error.io_error().is_some() => Err(error.into()),
            _ => Ok(None),
        }
    }

    /// Fills each buffer with its entry's payload from its position on. No two buffers overlap.
    /// `alone` says that no other thread runs Python code, which could free a lease's memory.
    fn fill(
        &self,
        py: Python<'_>,
        parts: Vec<(Bound<'_, Entry>, u64, Bound<'_, PyAny>)>,
        alone: bool,
    ) -> Result<()> {
        let stream = stream(self.archive.get());
        let places = parts.iter().map(|(entry, position, _)| match &entry.get().0 {
            Listed::Stream(entry) => Ok((entry, *position)),
            Listed::Other(_) => Err(Error::new(ErrorKind::Misuse, "the entry is another file's")),
        });
        let places = places.collect::<wire::Result<Vec<_>>>()?;
        let targets = parts.iter().map(|(.., target)| target.extract());
        let mut targets = targets.collect::<PyResult<Vec<BorrowedMut>>>()?;
        check_in_use(py)?;
        if alone || !parts.iter().any(|(.., target)| target.is_instance_of::<Lease>()) {
            return Ok(py.detach(|| self.file.undisturbed(|| read(stream, &places, &mut targets)))?);
        }
        // The GIL keeps the leases in place. It is held for the page cache, but never for the disk.
        if self.file.hurried(|| read(stream, &places, &mut targets)).is_ok() {
            return Ok(());
        }
        let lens = targets.iter_mut().map(|target| target.as_mut().len() as u64);
        let mut staged = lens.map(Buffer::for_overwrite).collect::<wire::Result<Vec<_>>>()?;
        py.detach(|| read(stream, &places, &mut staged))?;
        check_in_use(py)?;
        targets.iter_mut().zip(staged).for_each(|(it, bytes)| it.as_mut().copy_from_slice(&bytes));
        Ok(())
    }
}

fn stream(archive: &Archive) -> &Stream {
    let Contents::Stream(stream) = &archive.archive else { unreachable!("it was opened as one") };
    stream
}

fn read(
    stream: &Stream,
    places: &[(&wire::Entry, u64)],
    targets: &mut [impl AsMut<[u8]>],
) -> wire::Result<()> {
    let ranges = places.iter().zip(targets);
    stream.load_ranges(ranges.map(|(&(entry, position), it)| (entry, position, it.as_mut())))
}

/// Whether reading by entries is quicker than streaming, and just as strict.
fn suits(stream: &Stream, limits: Limits) -> wire::Result<bool> {
    let (most, mut budget) = (stream.summary().byte_len() / MIN_ITEM_BYTES, Budget::new(limits));
    for (entry, number) in stream.entries().zip(0..) {
        let entry = entry?;
        // The rules on a page table's contents need it whole, and a range is only checksummed.
        let is_paged = entry.spec().is_some_and(|it| matches!(it.layout(), Layout::Paged { .. }));
        if number >= most || is_paged {
            return Ok(false);
        }
        // As if nothing were read in place, and each byte of a long value became an object.
        if entry.depth() == 0 {
            budget = Budget::new(limits);
        }
        cost::charge_head(entry.head(), &mut budget).and(budget.charge(entry.head()))?;
        budget.spend(if entry.spec().is_none() {
            entry.byte_len().saturating_mul(64)
        } else {
            0
        })?;
    }
    Ok(stream.preamble().coding() != Some(Coding::Delta) && stream.verify_frames()?)
}
