//! Moves bytes from a file, a buffer or a Python source into the codec's inbox.
//!
//! Unlike the blocking driver's reader, this one takes no byte from beyond the end frame, since
//! Python has no way to put one back; and any call that failed for want of input can be repeated,
//! which is how asyncio drives it.

use std::io::{self, Cursor, Read};
use std::mem;
use std::path::PathBuf;
use std::task::{Poll, ready};

use pyo3::prelude::*;
use tensorwire_blocking_driver::{
    self as wire, After, Budget, Coding, DeltaBlock, Error, ErrorKind, Flat, Head, Inbox, Limits,
    Outline, Preamble,
};
use tensorwire_store::Place;

use crate::archive::open;
use crate::cost;
use crate::delta::Delta;
use crate::endpoint::{Channel, Pulse, channel};
use crate::error::Result;
use crate::memory::{Borrowed, BorrowedMut};
use crate::node::{Node, Origin};
use crate::value::{PyPreamble, limits_from_python, preamble_to_python};

/// A stream in memory of up to this size is read without releasing the GIL.
const SMALL_INPUT: usize = 64 << 10;

/// Reads one stream.
#[pyclass(module = "tensorwire._native")]
pub(crate) struct Reader {
    source: Source,
    inbox: Inbox,
    origin: Origin,
    /// That of the tree which Python is building from heads.
    budget: Budget,
    /// As much of a delta as has come.
    blocks: Vec<DeltaBlock>,
}

enum Source {
    /// Holds the stream and nothing else.
    Whole(Box<dyn Read + Send + Sync>),
    /// The same, in memory.
    Bytes(Cursor<Borrowed>),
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
        if let Place::Remote(remote) = Place::of(&path)? {
            let object = limits.py().detach(|| remote.open_existing())?;
            let limits = limits_from_python(limits)?.with_input_len(object.size());
            return Ok(Self::start(Source::Whole(object.reader()), limits));
        }
        let file = open(&path)?;
        let len = file.metadata().map_err(Error::from)?.len();
        let limits = limits_from_python(limits)?.with_input_len(len);
        Ok(Self::start(Source::Whole(Box::new(file)), limits))
    }

    #[staticmethod]
    pub(crate) fn of_bytes(bytes: Borrowed, limits: &Bound<'_, PyAny>) -> PyResult<Self> {
        let limits = limits_from_python(limits)?.with_input_len(bytes.as_ref().len() as u64);
        Ok(Self::start(Source::Bytes(Cursor::new(bytes)), limits))
    }

    fn read_preamble<'py>(&mut self, py: Python<'py>) -> Result<PyPreamble<'py>> {
        Ok(preamble_to_python(py, self.preamble(py)?)?)
    }

    /// The next whole item, or `None` at the stream's end.
    pub(crate) fn read_item(&mut self, py: Python<'_>) -> Result<Option<Node>> {
        let item = self.drive(py, &mut [], |inbox, _| inbox.poll_item())?;
        Ok(item.map(|item| Node::of_item(item, &self.origin)))
    }

    /// The next head, or `None` at the end of the stream or of a group without a count.
    pub(crate) fn read_head(&mut self, py: Python<'_>) -> Result<Option<Node>> {
        if self.depth() == 0 {
            self.budget = Budget::new(self.origin.limits);
        }
        let Some(Flat::Head(head)) = self.drive(py, &mut [], |inbox, _| inbox.poll_head())? else {
            return Ok(None);
        };
        self.blocks.clear();
        cost::charge_head(&head, &mut self.budget).map_err(|error| self.locate(error))?;
        Ok(Some(Node::of_head(head).counted()))
    }

    /// Starts on the rest of the last head's item. Unless this gives it, `read_item` will.
    fn resume<'py>(&mut self, node: Bound<'py, Node>) -> Result<Option<Bound<'py, Node>>> {
        let is_whole = self.resume_head(&node.borrow().head)?;
        Ok(is_whole.then_some(node))
    }

    /// Verifies the rest of the stream, and keeps nothing of it.
    fn skip_all(&mut self, py: Python<'_>) -> Result<()> {
        self.drive(py, &mut [], |inbox, _| {
            loop {
                match ready!(inbox.poll_head()) {
                    Ok(Some(_)) => {}
                    Err(error) if error.kind() == ErrorKind::Cancelled => {}
                    end => return Poll::Ready(end.map(drop)),
                }
            }
        })
    }

    /// Fills `buffer` with the current tensor's next bytes. A repeated call takes the same buffer.
    fn read_payload(&mut self, py: Python<'_>, mut buffer: BorrowedMut) -> Result<()> {
        self.read_into(py, buffer.as_mut())
    }

    /// The changes that are stored for the last head's tensor.
    fn read_delta(&mut self, py: Python<'_>, node: &Node) -> Result<Delta> {
        let mut blocks = mem::take(&mut self.blocks);
        let read = self.drive(py, &mut [], |inbox, _| {
            while let Some(block) = ready!(inbox.poll_delta_block())? {
                blocks.push(block);
            }
            Poll::Ready(Ok(()))
        });
        self.blocks = blocks;
        read.and_then(|()| {
            Delta::new(node.head.clone(), mem::take(&mut self.blocks), self.origin.clone())
        })
    }

    /// Whether the last head's tensor is stored as a delta.
    #[getter]
    fn at_delta(&self) -> bool {
        let decoder = self.inbox.decoder();
        decoder.coding() == Some(Coding::Delta) && decoder.payload_left() > 0
    }

    #[getter]
    fn depth(&self) -> usize {
        self.inbox.decoder().depth()
    }
}

impl Reader {
    pub(crate) fn preamble(&mut self, py: Python<'_>) -> Result<&Preamble> {
        self.drive(py, &mut [], |inbox, _| inbox.poll_preamble())?;
        Ok(self.inbox.preamble().expect("it was waited for"))
    }

    /// Says whether the head is all of its item.
    pub(crate) fn resume_head(&mut self, head: &Head) -> Result<bool> {
        self.budget.charge(head).map_err(|error| self.locate(error))?;
        if let Outline::Value(_) = head.body() {
            return Ok(true);
        }
        Ok(self.inbox.resume(head.clone()).map(|()| false)?)
    }

    pub(crate) fn read_into(&mut self, py: Python<'_>, buffer: &mut [u8]) -> Result<()> {
        self.drive(py, buffer, Inbox::poll_payload)
    }

    fn start(source: Source, limits: Limits) -> Self {
        let inbox = Inbox::new(limits).with_after(match source {
            Source::Whole(_) | Source::Bytes(_) => After::Nothing,
            Source::Shared(_) => After::Untouched,
        });
        Self {
            source,
            inbox,
            origin: Origin { limits, mapping: None },
            budget: Budget::new(limits),
            blocks: Vec::new(),
        }
    }

    /// To the inbox, a read that fails is only pending, so that the call can be repeated.
    fn drive<T: Send>(
        &mut self,
        py: Python<'_>,
        buffer: &mut [u8],
        mut poll: impl FnMut(&mut Inbox, &mut [u8]) -> Poll<wire::Result<T>> + Send,
    ) -> Result<T> {
        // What has arrived is little work, unless it has to be expanded. The GIL is kept for it,
        // since a busy thread would not give that back for milliseconds.
        if self.inbox.preamble().is_none_or(|preamble| preamble.coding().is_none()) {
            let outcome = self.inbox.drive(buffer, &mut poll, |slices| match &mut self.source {
                Source::Bytes(bytes) if bytes.get_ref().as_ref().len() <= SMALL_INPUT => {
                    Poll::Ready(bytes.read_vectored(slices))
                }
                _ => Poll::Pending,
            });
            if let Poll::Ready(outcome) = outcome {
                return Ok(outcome?);
            }
        }
        let source: &mut (dyn Read + Send) = match &mut self.source {
            Source::Whole(source) => source,
            Source::Bytes(bytes) => bytes,
            Source::Shared(channel) => channel.refresh(py).map(|()| channel)?,
        };
        let (inbox, mut pulse, mut failure) = (&mut self.inbox, Pulse::start(), None);
        let outcome = py.detach(|| {
            inbox.drive(buffer, poll, |slices| {
                match pulse.check().and_then(|()| source.read_vectored(slices)) {
                    Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                        failure = Some(error);
                        Poll::Pending
                    }
                    read => Poll::Ready(read),
                }
            })
        });
        if let Source::Shared(channel) = &mut self.source {
            channel.settle();
        }
        Ok(match (outcome, failure) {
            (Poll::Ready(outcome), _) => outcome,
            (_, failure) => Err(self.locate(failure.expect("only a failure is pending").into())),
        }?)
    }

    fn locate(&self, error: Error) -> Error {
        error.with_path(self.inbox.decoder().path())
    }
}
