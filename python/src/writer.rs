//! The blocking driver's writer, over a file or a Python sink.
//!
//! Python's threads may write to any payload at any time, so each is copied before it is checksummed.

use std::ops::Range;
use std::path::PathBuf;

use pyo3::exceptions::PyMemoryError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tensorwire_blocking_driver::{
    self as wire, Error, ErrorKind, FileOptions, Head, OutputFile, WriteOptions,
};
use tensorwire_store::{NewObject, Place, for_upload};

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
    /// The bytes of one call that had to be copied whole.
    copies: Vec<u8>,
    /// Whether blocks are coded, which is done several at a time.
    is_coded: bool,
}

/// How a stream is written: `tensorwire._writer.Settings`.
#[derive(FromPyObject)]
pub(crate) struct Settings<'py> {
    root: Option<String>,
    metadata: Bound<'py, PyDict>,
    compress: Option<bool>,
    delta: bool,
}

enum Sink {
    File(wire::Writer<OutputFile>),
    Object(wire::Writer<Box<dyn NewObject>>),
    Channel(wire::Writer<Box<dyn Channel>>),
    Closed,
}

enum Part {
    Head(Head),
    /// Memory that stays in place, and is copied a block at a time.
    Pinned(Borrowed),
    /// Bytes to be coded, or a lease, which has to be copied before the GIL is released.
    Copied(Range<usize>),
    DeltaHead(Head),
    /// The same bytes of a base and of the new tensor.
    Delta(Range<usize>, Range<usize>),
}

/// Runs `$action` on whichever writer this is, with the GIL released.
macro_rules! detached {
    ($py:ident, $this:ident, |$writer:ident| $action:expr) => {
        match &mut $this.sink {
            Sink::File($writer) => Ok($py.detach(|| $action)?),
            Sink::Object($writer) => Ok($py.detach(|| $action)?),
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
    fn new(endpoint: Bound<'_, PyAny>, settings: Settings<'_>) -> Result<Self> {
        let writer = wire::Writer::with_options(channel(endpoint)?, settings.options()?)?;
        Ok(settings.start(Sink::Channel(writer)))
    }

    #[staticmethod]
    fn of_file(
        py: Python<'_>,
        path: PathBuf,
        mut settings: Settings<'_>,
        sync: bool,
        atomic: bool,
    ) -> Result<Self> {
        if let Place::Remote(remote) = Place::of(&path)? {
            settings.compress.get_or_insert(true);
            let options = for_upload(settings.options()?);
            let writer = wire::Writer::with_options(remote.create("")?, options)?;
            return Ok(settings.start(Sink::Object(writer)));
        }
        let options = settings.options()?;
        let file_options = FileOptions::default().with_sync(sync).with_atomic(atomic);
        let writer = py.detach(|| wire::Writer::create_with(path, options, file_options))?;
        Ok(settings.start(Sink::File(writer)))
    }

    /// Writes heads and pieces of payload, all for one release of the GIL. Those of a delta come in
    /// pairs, the base's first. `check` is called once the leases have been read, and may refuse
    /// before any of this is written.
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
                Part::DeltaHead(head) => writer.write_delta_head(head),
                Part::Delta(old, new) => {
                    writer.write_delta_payload(&copies[old.clone()], &copies[new.clone()])
                }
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
        if let Sink::Object(writer) = &mut self.sink {
            return Ok(py.detach(|| writer.finish().and_then(|_| writer.get_mut().commit()))?);
        }
        detached!(py, self, |writer| writer.finish().map(drop))
    }

    /// Discards a file that was not committed, which a traceback could otherwise keep on the disk.
    fn close(&mut self, py: Python<'_>) {
        // Aborting an upload is a request.
        let sink = std::mem::replace(&mut self.sink, Sink::Closed);
        if let Sink::Object(writer) = sink {
            py.detach(|| drop(writer));
        }
        self.copies = Vec::new();
    }
}

impl Writer {
    fn take(&mut self, part: &Bound<'_, PyAny>) -> PyResult<Part> {
        if let Ok(node) = part.cast::<Node>() {
            return Ok(Part::Head(node.try_borrow()?.head.clone()));
        }
        if let Ok(pair) = part.cast::<PyTuple>() {
            let (old, new) = (pair.get_item(0)?, pair.get_item(1)?);
            return Ok(match new.cast::<Node>() {
                Ok(node) => Part::DeltaHead(node.try_borrow()?.head.clone()),
                Err(_) => Part::Delta(self.copy(&old)?, self.copy(&new)?),
            });
        }
        Ok(match self.is_coded || part.is_instance_of::<Lease>() {
            true => Part::Copied(self.copy(part)?),
            false => Part::Pinned(part.extract()?),
        })
    }

    fn copy(&mut self, buffer: &Bound<'_, PyAny>) -> PyResult<Range<usize>> {
        let (bytes, start) = (buffer.extract::<Borrowed>()?, self.copies.len());
        self.copies.try_reserve(bytes.as_ref().len()).map_err(|_| PyMemoryError::new_err(()))?;
        self.copies.extend_from_slice(bytes.as_ref());
        Ok(start..self.copies.len())
    }
}

impl Settings<'_> {
    fn options(&self) -> Result<WriteOptions> {
        let preamble = preamble_from_python(self.root.as_deref(), &self.metadata)?;
        let options = WriteOptions::default().with_preamble(preamble);
        Ok(if self.delta {
            options.with_delta(true)
        } else {
            options.with_compression(self.compress == Some(true))
        })
    }

    fn start(&self, sink: Sink) -> Writer {
        Writer { sink, copies: Vec::new(), is_coded: self.compress == Some(true) || self.delta }
    }
}
