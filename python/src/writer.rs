//! The blocking driver's writer, over an atomic file or a Python sink.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorwire_blocking_driver::{self as wire, FileOptions, Head, OutputFile, WriteOptions};

use crate::endpoint::{Channel, channel};
use crate::error::Result;
use crate::memory::Borrowed;
use crate::node::Node;
use crate::value::preamble_from_python;

/// Writes one stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Writer(Sink);

enum Sink {
    File(wire::Writer<OutputFile>),
    Channel(wire::Writer<Box<dyn Channel>>),
}

enum Part {
    Head(Head),
    Payload(Borrowed),
}

/// Runs `$action` on whichever writer this is, with the GIL released.
macro_rules! detached {
    ($py:ident, $this:ident, |$writer:ident| $action:expr) => {
        match &mut $this.0 {
            Sink::File($writer) => Ok($py.detach(|| $action)?),
            Sink::Channel($writer) => {
                $writer.get_mut().refresh($py)?;
                Ok($py.detach(|| $action)?)
            }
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
        Ok(Self(Sink::Channel(wire::Writer::with_options(channel(endpoint)?, options)?)))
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
        Ok(Self(Sink::File(writer?)))
    }

    /// Writes heads and pieces of payload, all for one release of the GIL.
    fn write(&mut self, py: Python<'_>, parts: Vec<Bound<'_, PyAny>>, flush: bool) -> Result<()> {
        let parts = parts.iter().map(|part| match part.cast::<Node>() {
            Ok(node) => Ok(Part::Head(node.borrow().head.clone())),
            Err(_) => part.extract().map(Part::Payload),
        });
        let parts: Vec<_> = parts.collect::<PyResult<_>>()?;
        detached!(py, self, |writer| {
            parts.iter().try_for_each(|part| match part {
                Part::Head(head) => writer.write_head(head),
                Part::Payload(bytes) => writer.write_payload(bytes.as_ref()),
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
}
