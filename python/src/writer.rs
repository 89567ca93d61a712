//! The blocking driver's writer, over a file or a Python sink.
//!
//! Python's threads may write to any payload at any time, so each is copied before it is checksummed.

use std::ops::Range;
use std::path::PathBuf;

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorwire_blocking_driver::{
    self as wire, Error, ErrorKind, FileOptions, Head, OutputFile, WriteOptions,
};

use crate::endpoint::{Channel, channel};
use crate::error::Result;
use crate::lease::Lease;
use crate::memory::Borrowed;
use crate::node::Node;
use crate::value::preamble_from_python;

/// Writes one stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Writer {
    sink: Sink,
    /// The leased bytes of one call.
    copies: Vec<u8>,
}

enum Sink {
    File(wire::Writer<OutputFile>),
    Channel(wire::Writer<Box<dyn Channel>>),
    Closed,
}

enum Part {
    Head(Head),
    /// Memory that stays in place, and is copied a block at a time.
    Pinned(Borrowed),
    /// A lease, which had to be copied before the GIL was released.
    Copied(Range<usize>),
}

/// Runs `$action` on whichever writer this is, with the GIL released.
macro_rules! detached {
    ($py:ident, $this:ident, |$writer:ident| $action:expr) => {
        match &mut $this.sink {
            Sink::File($writer) => Ok($py.detach(|| $action)?),
            Sink::Channel($writer) => {
                $writer.get_mut().refresh($py)?;
                Ok($py.detach(|| $action)?)
            }
            Sink::Closed => Err(Error::new(ErrorKind::Misuse, "the writer is closed").into()),
        }
    };
}

#[pymethods]
impl Writer {
    #[new]
    fn new(
        endpoint: Bound<'_, PyAny>,
        root: Option<&str>,
        metadata: &Bound<'_, PyDict>,
    ) -> Result<Self> {
        let options = WriteOptions::default().with_preamble(preamble_from_python(root, metadata)?);
        let sink = Sink::Channel(wire::Writer::with_options(channel(endpoint)?, options)?);
        Ok(Self { sink, copies: Vec::new() })
    }

    #[staticmethod]
    fn of_file(
        path: PathBuf,
        root: Option<&str>,
        metadata: &Bound<'_, PyDict>,
        sync: bool,
        atomic: bool,
    ) -> Result<Self> {
        let options = WriteOptions::default().with_preamble(preamble_from_python(root, metadata)?);
        let file_options = FileOptions::default().with_sync(sync).with_atomic(atomic);
        let writer =
            metadata.py().detach(|| wire::Writer::create_with(path, options, file_options));
        Ok(Self { sink: Sink::File(writer?), copies: Vec::new() })
    }

    /// Writes heads and pieces of payload, all for one release of the GIL. `check` is called once
    /// the leases have been read, and may refuse before any of this is written.
    #[pyo3(signature = (parts, flush, check = None))]
    fn write(
        &mut self,
        py: Python<'_>,
        parts: Vec<Bound<'_, PyAny>>,
        flush: bool,
        check: Option<Bound<'_, PyAny>>,
    ) -> Result<()> {
        self.copies.clear();
        let parts: Vec<_> = parts.iter().map(|part| self.take(part)).collect::<PyResult<_>>()?;
        check.map(|check| check.call0()).transpose()?;
        let copies = &self.copies;
        detached!(py, self, |writer| {
            parts.iter().try_for_each(|part| match part {
                Part::Head(head) => writer.write_head(head),
                Part::Pinned(bytes) => writer.write_changing(bytes.as_ref()),
                Part::Copied(range) => writer.write_payload(&copies[range.clone()]),
            })?;
            if flush { writer.flush() } else { Ok(()) }
        })
    }

    fn close_group(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.close_group())
    }

    fn ping(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.ping())
    }

    fn cancel(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.cancel())
    }

    fn abort(&mut self, py: Python<'_>, reason: &str) -> Result<()> {
        detached!(py, self, |writer| writer.abort(reason))
    }

    fn finish(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.finish().map(drop))
    }

    /// Discards a file that was not committed, which a traceback could otherwise keep on the disk.
    fn close(&mut self) {
        *self = Self { sink: Sink::Closed, copies: Vec::new() };
    }
}

impl Writer {
    fn take(&mut self, part: &Bound<'_, PyAny>) -> PyResult<Part> {
        if let Ok(node) = part.cast::<Node>() {
            return Ok(Part::Head(node.try_borrow()?.head.clone()));
        }
        let bytes: Borrowed = part.extract()?;
        if !part.is_instance_of::<Lease>() {
            return Ok(Part::Pinned(bytes));
        }
        let start = self.copies.len();
        self.copies.try_reserve(bytes.as_ref().len()).map_err(|_| PyMemoryError::new_err(()))?;
        self.copies.extend_from_slice(bytes.as_ref());
        Ok(Part::Copied(start..self.copies.len()))
    }
}
