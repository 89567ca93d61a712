//! Messages and small collective calls.

use std::collections::VecDeque;

use bytes::Bytes;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use tensorwire_exchange as exchange;
use tensorwire_exchange::driver::{
    self, Assembler, Body, Buffer, Head, Item, Limits, Tensor, TensorSpec, WriteOptions, Writer,
};

use super::fault::{Report, Result, detached};
use crate::memory::{Borrowed, Memory};
use crate::node::{Node, Origin};
use crate::value::preamble_from_python;

#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Group(pub(super) exchange::Group);

/// An item as Python plans it: heads in wire order, each with the pieces of its payload.
pub(crate) struct Parts(Vec<(Head, Vec<Borrowed>)>);

#[pymethods]
impl Group {
    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    fn subgroup(&self, ranks: Vec<usize>) -> Result<Option<Self>> {
        Ok(self.0.subgroup(ranks)?.map(Self))
    }

    fn duplicate(&self, name: &str) -> Result<Self> {
        Ok(Self(self.0.duplicate(name)?))
    }

    fn with_compression(&self, compress: bool) -> Self {
        Self(self.0.with_compression(compress))
    }

    fn send(&self, py: Python<'_>, to: usize, tag: u64, parts: Parts) -> Result<()> {
        detached(py, || self.0.send(to, tag, &parts.into_item(to != self.0.rank())?))
    }

    /// Waits for a message from `sender`, or from anyone, and says whose it is.
    fn probe(&self, py: Python<'_>, sender: Option<usize>, tag: u64) -> Result<usize> {
        detached(py, || match sender {
            Some(sender) => self.0.probe(sender, tag).map(|()| sender),
            None => self.0.probe_any(tag),
        })
    }

    /// The next message, as a stream that holds just that.
    fn receive_stream(&self, py: Python<'_>, sender: usize, tag: u64) -> Result<Memory> {
        let preamble =
            preamble_from_python(Some("single"), &PyDict::new(py)).map_err(PyErr::from)?;
        detached(py, || {
            let options = WriteOptions::default().with_preamble(preamble);
            let mut writer = Writer::with_options(Vec::new(), options)?;
            writer.write_item(&self.0.receive(sender, tag)?)?;
            writer.finish()?;
            Ok(writer.into_inner().into())
        })
    }

    fn receive(&self, py: Python<'_>, sender: usize, tag: u64) -> Result<Node> {
        detached(py, || self.0.receive(sender, tag)).map(node)
    }

    fn barrier(&self, py: Python<'_>) -> Result<()> {
        detached(py, || self.0.barrier())
    }

    fn agree(&self, py: Python<'_>, failure: Option<Report<'_>>) -> Result<()> {
        let outcome = failure.map_or(Ok(()), |report| Err(report.into()));
        detached(py, || self.0.agree(outcome))
    }

    fn broadcast(&self, py: Python<'_>, root: usize, bytes: &[u8]) -> Result<Vec<u8>> {
        detached(py, || self.0.broadcast(root, bytes))
    }

    fn all_gather(&self, py: Python<'_>, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        detached(py, || self.0.all_gather(bytes))
    }

    /// The sorted set of all members' `items`.
    fn distinct(&self, py: Python<'_>, items: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        Ok(Vec::from_iter(detached(py, || self.0.distinct(items))?))
    }

    fn exchange(&self, py: Python<'_>, letters: Vec<(usize, Parts)>) -> Result<Vec<(usize, Node)>> {
        let arrived = detached(py, || {
            let item = |(to, parts): (_, Parts)| Ok((to, parts.into_item(to != self.0.rank())?));
            let items: Vec<_> = self.0.agree(letters.into_iter().map(item).collect())?;
            self.0.exchange(&Vec::from_iter(items.iter().map(|(to, item)| (*to, item))))
        })?;
        Ok(arrived.into_iter().map(|(sender, item)| (sender, node(item))).collect())
    }
}

/// An aligned copy, made without letting other threads run Python code.
#[pyfunction]
pub(crate) fn copy_of(bytes: Borrowed) -> Result<Memory> {
    Ok(Buffer::copy_from(bytes.as_ref())?.into())
}

impl FromPyObject<'_, '_> for Parts {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let parts: Vec<(PyRef<'_, Node>, _)> = object.extract()?;
        Ok(Self(parts.into_iter().map(|(node, pieces)| (node.head.clone(), pieces)).collect()))
    }
}

impl Parts {
    /// With `share`, the item shows Python's memory where that is aligned, so it must be gone
    /// before Python goes on.
    pub(super) fn into_item(self, share: bool) -> driver::Result<Item> {
        let mut assembler = Assembler::new(Limits::default().with_max_item_bytes(u64::MAX));
        let mut item = None;
        for (head, pieces) in self.0 {
            item = match head.as_spec() {
                Some(spec) => {
                    let tensor = Tensor::new(spec.clone(), buffers(spec, pieces, share)?)?;
                    assembler.push(head.with_body::<Body>(tensor))?
                }
                None => assembler.push(head)?,
            };
        }
        assembler.finish()?;
        item.ok_or_else(|| driver::Error::new(driver::ErrorKind::Misuse, "an item needs a head"))
    }
}

fn buffers(spec: &TensorSpec, pieces: Vec<Borrowed>, share: bool) -> driver::Result<Vec<Buffer>> {
    let mut pieces: VecDeque<_> = pieces.into_iter().map(Bytes::from_owner).collect();
    let next = |&len: &u64| {
        if let Some(whole) = pieces.pop_front_if(|piece| share && piece.len() as u64 == len) {
            return Buffer::from_bytes(whole);
        }
        let mut buffer = Buffer::zeroed(len)?;
        let mut rest = &mut *buffer;
        while let Some(piece) = pieces.pop_front_if(|piece| piece.len() <= rest.len()) {
            rest.split_off_mut(..piece.len()).expect("it fits").copy_from_slice(&piece);
        }
        match rest.len() {
            0 => Ok(buffer),
            _ => Err(driver::Error::new(driver::ErrorKind::Misuse, "a piece spans two buffers")),
        }
    };
    spec.buffer_lens().iter().map(next).collect()
}

pub(super) fn node(item: Item) -> Node {
    Node::of_item(item, &Origin::default())
}
