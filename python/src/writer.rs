//! The blocking driver's writer, over a file or a Python sink.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tensorwire_blocking_driver::{
    self as wire, Error, ErrorKind, FileOptions, Outline, OutputFile, WriteOptions,
};
use tensorwire_store::{NewObject, Place, for_upload};

use crate::endpoint::{Channel, channel};
use crate::error::Result;
use crate::feed::{Feed, Slot};
use crate::plan::Plan;
use crate::value::preamble_from_python;

/// Writes one stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Writer {
    sink: Sink,
    /// For the top level and each open group, where its next member goes.
    slots: Vec<Slot>,
    /// The plan that is being written.
    current: Option<(Py<Plan>, Feed)>,
    /// The bytes of one batch that had to be copied.
    copies: Vec<u8>,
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

/// Runs `$action` on whichever writer this is, with the GIL released.
macro_rules! detached {
    ($py:ident, $this:ident, |$writer:ident| $action:expr) => {
        match &mut $this.sink {
            Sink::File($writer) => Result::Ok($py.detach(|| $action)?),
            Sink::Object($writer) => Ok($py.detach(|| $action)?),
            Sink::Channel($writer) => {
                $writer.get_mut().refresh($py)?;
                Ok($py.detach(|| $action)?)
            }
            Sink::Closed => Err(closed().into()),
        }
    };
}

#[pymethods]
impl Writer {
    #[new]
    fn new(endpoint: Bound<'_, PyAny>, settings: Settings<'_>) -> Result<Self> {
        let writer = wire::Writer::with_options(channel(endpoint)?, settings.options()?)?;
        Ok(Self::start(Sink::Channel(writer)))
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
            return Ok(Self::start(Sink::Object(writer)));
        }
        let options = settings.options()?;
        let file_options = FileOptions::default().with_sync(sync).with_atomic(atomic);
        let writer = py.detach(|| wire::Writer::create_with(path, options, file_options))?;
        Ok(Self::start(Sink::File(writer)))
    }

    /// Takes a plan for [`advance`](Self::advance) to write, against a `base` if there is one.
    fn begin(&mut self, plan: Bound<'_, Plan>, base: Option<&Bound<'_, PyAny>>) -> Result<()> {
        let feed = Feed::new(plan.py(), plan.get(), self.slot(), base)?;
        self.current = Some((plan.unbind(), feed));
        Ok(())
    }

    /// Writes about `size` bytes of the plan at most, for one release of the GIL, and says whether
    /// that was the last of it. Only then does `flush` count.
    fn advance(&mut self, py: Python<'_>, size: usize, flush: bool) -> Result<bool> {
        let (owned, mut feed) = self.current.take().ok_or_else(closed)?;
        let plan = owned.get();
        let batch = feed.batch(py, plan, size, &mut self.copies)?;
        let is_last = feed.is_spent(plan);
        detached!(py, self, |writer| {
            batch.write_to(writer)?;
            if is_last && flush { writer.flush() } else { Ok(()) }
        })?;
        if !is_last {
            self.current = Some((owned, feed));
            return Ok(false);
        }
        // A whole state can be refused until its stream ends.
        if plan.root.is_some() {
            feed.check(py)?;
        }
        match plan.steps().first().map(|step| step.head.body()) {
            Some(Outline::Composite(_, None)) => {
                let parent = plan.path(0, self.slot());
                self.slots.push(Slot { parent, position: 0 });
            }
            _ => self.slot().position += 1,
        }
        Ok(true)
    }

    fn close_group(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.close_group())?;
        self.slots.pop();
        self.slot().position += 1;
        Ok(())
    }

    fn flush(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.flush())
    }

    fn ping(&mut self, py: Python<'_>) -> Result<()> {
        detached!(py, self, |writer| writer.ping())
    }

    fn cancel(&mut self, py: Python<'_>) -> Result<()> {
        self.current = None;
        self.slots.truncate(1);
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
        let sink = std::mem::replace(self, Self::start(Sink::Closed)).sink;
        if let Sink::Object(writer) = sink {
            py.detach(|| drop(writer));
        }
    }
}

impl Writer {
    fn start(sink: Sink) -> Self {
        Self { sink, slots: vec![Slot::default()], current: None, copies: Vec::new() }
    }

    fn slot(&mut self) -> &mut Slot {
        self.slots.last_mut().expect("the top level cannot be closed")
    }
}

/// The stream for a small state. It keeps the GIL, which could take far longer to get back.
#[pyfunction]
pub(crate) fn to_bytes<'py>(
    py: Python<'py>,
    plan: &Plan,
    metadata: Bound<'py, PyDict>,
    compress: Option<bool>,
) -> Result<Bound<'py, PyBytes>> {
    let preamble = preamble_from_python(None, &metadata)?.with_root(plan.root);
    let options =
        WriteOptions::default().with_preamble(preamble).with_compression(compress == Some(true));
    let mut writer = wire::Writer::with_options(Vec::new(), options)?;
    let (mut feed, mut copies) = (Feed::new(py, plan, &Slot::default(), None)?, Vec::new());
    while !feed.is_spent(plan) {
        feed.batch(py, plan, usize::MAX, &mut copies)?.write_to(&mut writer)?;
    }
    writer.finish()?;
    Ok(PyBytes::new(py, writer.get_ref()))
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
}

fn closed() -> Error {
    Error::new(ErrorKind::Misuse, "the writer is closed")
}
