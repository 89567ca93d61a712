//! Moves bytes from a file, a buffer or a Python source into the codec's inbox.
//!
//! Unlike the blocking driver's reader, this one takes no byte from beyond the end frame, since
//! Python has no way to put one back; and any call that failed for want of input can be repeated,
//! which is how asyncio drives it.

use std::io::{self, Cursor, IoSliceMut, Read};
use std::path::PathBuf;
use std::task::Poll;

use pyo3::prelude::*;
use tensorwire_blocking_driver::{self as wire, ALIGNMENT, Error, Flat, Inbox, Limits};

use crate::archive::open;
use crate::endpoint::{Channel, Pulse, channel};
use crate::error::Result;
use crate::memory::{Borrowed, BorrowedMut};
use crate::node::{Node, Origin};
use crate::value::{PyPreamble, limits_from_python, preamble_to_python};

/// Reads one stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Reader {
    source: Source,
    inbox: Inbox,
    origin: Origin,
}

enum Source {
    /// Holds the stream and nothing else.
    Whole(Box<dyn Read + Send + Sync>),
    /// May go on after the stream's end.
    Shared(Box<dyn Channel>),
}

#[pymethods]
impl Reader {
    #[new]
    fn new(endpoint: Bound<'_, PyAny>, limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self::start(Source::Shared(channel(endpoint)?), limits_from_python(limits)?))
    }

    #[staticmethod]
    fn of_file(path: PathBuf, limits: &Bound<'_, PyAny>) -> Result<Self> {
        let file = open(&path)?;
        let len = file.metadata().map_err(Error::from)?.len();
        let limits = limits_from_python(limits)?.with_input_len(len);
        Ok(Self::start(Source::Whole(Box::new(file)), limits))
    }

    #[staticmethod]
    fn of_bytes(bytes: Borrowed, limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let limits = limits_from_python(limits)?.with_input_len(bytes.as_ref().len() as u64);
        Ok(Self::start(Source::Whole(Box::new(Cursor::new(bytes))), limits))
    }

    fn read_preamble<'py>(&mut self, py: Python<'py>) -> Result<PyPreamble<'py>> {
        self.drive(py, &mut [], |inbox, _| inbox.poll_preamble())?;
        Ok(preamble_to_python(py, self.inbox.preamble().expect("it was waited for"))?)
    }

    /// The next whole item, or `None` at the stream's end.
    fn read_item(&mut self, py: Python<'_>) -> Result<Option<Node>> {
        let item = self.drive(py, &mut [], |inbox, _| inbox.poll_item())?;
        Ok(item.map(|item| Node::of_item(item, &self.origin)))
    }

    /// The next head, or `None` at the end of the stream or of a group without a count.
    fn read_head(&mut self, py: Python<'_>) -> Result<Option<Node>> {
        Ok(match self.drive(py, &mut [], |inbox, _| inbox.poll_head())? {
            Some(Flat::Head(head)) => Some(Node::of_head(head)),
            _ => None,
        })
    }

    /// Starts on the rest of the last head's item. Unless this gives it, `read_item` will.
    fn resume(&mut self, node: &Node) -> Result<Option<Node>> {
        Ok(self.inbox.resume(node.head.clone())?.map(|item| Node::of_item(item, &self.origin)))
    }

    /// Fills `buffer` with the current tensor's next bytes. A repeated call takes the same buffer.
    fn read_payload(&mut self, py: Python<'_>, mut buffer: BorrowedMut) -> Result<()> {
        self.drive(py, buffer.as_mut(), Inbox::poll_payload)
    }

    #[getter]
    fn depth(&self) -> usize {
        self.inbox.depth()
    }

    #[getter]
    fn item_count(&self) -> Option<u64> {
        self.inbox.summary().map(|summary| summary.item_count())
    }
}

impl Reader {
    fn start(source: Source, limits: Limits) -> Self {
        Self { source, inbox: Inbox::new(limits), origin: Origin { limits, mapping: None } }
    }

    fn drive<T: Send>(
        &mut self,
        py: Python<'_>,
        buffer: &mut [u8],
        mut poll: impl FnMut(&mut Inbox, &mut [u8]) -> wire::Result<Poll<T>> + Send,
    ) -> Result<T> {
        if let Source::Shared(channel) = &mut self.source {
            channel.refresh(py)?;
        }
        py.detach(|| {
            let mut pulse = Pulse::start();
            let value = loop {
                if let Poll::Ready(value) = poll(&mut self.inbox, buffer)? {
                    break value;
                }
                pulse.check().map_err(Error::from)?;
                self.receive(buffer)?;
            };
            if self.inbox.summary().is_some() && matches!(self.source, Source::Whole(_)) {
                self.receive(&mut [])?;
                self.inbox.check_no_trailing_bytes()?;
            }
            Ok(value)
        })
    }

    fn receive(&mut self, buffer: &mut [u8]) -> wire::Result<()> {
        let missing = self.inbox.missing();
        let [block, window] = self.inbox.destination(buffer)?;
        let (source, most): (&mut dyn Read, _) = match &mut self.source {
            Source::Whole(source) => (source, usize::MAX),
            Source::Shared(channel) if block.is_empty() => (channel, missing),
            // Some frame follows a block, and none is shorter than this.
            Source::Shared(channel) => (channel, ALIGNMENT),
        };
        let ahead = window.len().min(most);
        match source.read_vectored(&mut [block, &mut window[..ahead]].map(IoSliceMut::new)) {
            Ok(len) => self.inbox.advance(len),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            Err(error) => Err(Error::from(error).with_path(self.inbox.path())),
        }
    }
}
