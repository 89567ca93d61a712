//! The codec's page logic, in page ids, for a pool that may be strided or on a device.

use pyo3::prelude::*;
use tensorwire_blocking_driver::{
    Buffer, Error, ErrorKind, Head, PageAllotment, PageGeometry, PageTable,
};

use crate::error::Result;
use crate::memory::{Borrowed, Memory};
use crate::node::Node;

/// The pages from one id up to another, and how many tokens of each travel.
type Run = (u64, u64, u64);

/// The type and shape of a pool.
#[pyclass(frozen, module = "tensorwire._native")]
pub(crate) struct Pool {
    geometry: PageGeometry,
    pages: u64,
    page_len: u64,
}

#[pymethods]
impl Pool {
    #[new]
    fn new(dtype: &str, shape: Vec<u64>) -> Result<Self> {
        let [pages, page_len, ref token_shape @ ..] = shape[..] else {
            return Err(Error::new(ErrorKind::Misuse, "a pool has two axes at least").into());
        };
        Ok(Self {
            geometry: PageGeometry::new(dtype.parse()?, page_len, token_shape)?,
            pages,
            page_len,
        })
    }

    /// The head of a paged tensor, its index buffers, and its pages.
    fn select(&self, ids: Vec<u64>, lengths: Vec<u64>) -> Result<(Node, [Memory; 2], Vec<Run>)> {
        let selection = self.geometry.select(self.pages, &PageTable::new(lengths, ids))?;
        let [lengths, table] = selection.index_buffers().map(Buffer::copy_from);
        let head = Node::of_head(Head::new(selection.spec().clone()));
        Ok((head, [lengths?.into(), table?.into()], self.runs(selection.pages().iter().copied())))
    }

    /// The sizes of a paged tensor's index buffers, and the free pages that take its own.
    fn allot(&self, head: &Node, free: Vec<u64>) -> Result<(Vec<u64>, Vec<Run>)> {
        let (allotment, sizes) = self.allotment(head, &free)?;
        Ok((sizes, self.runs(allotment.page_ids().iter().map(|&id| (id, self.page_len)))))
    }

    /// The ids and lengths of the sequences that have arrived with these index buffers.
    fn table(
        &self,
        head: &Node,
        free: Vec<u64>,
        lengths: Borrowed,
        table: Borrowed,
    ) -> Result<(Vec<u64>, Vec<u64>)> {
        let table = self.allotment(head, &free)?.0.table([lengths.as_ref(), table.as_ref()])?;
        Ok((table.page_ids().into(), table.lengths().into()))
    }
}

impl Pool {
    fn allotment(&self, head: &Node, free: &[u64]) -> Result<(PageAllotment, Vec<u64>)> {
        let mismatch = |cause: &str| Error::new(ErrorKind::Mismatch, cause);
        let spec =
            head.head.as_spec().ok_or_else(|| mismatch("expected pages, found no tensor"))?;
        // Every target that cannot take its item is a `MismatchError`.
        let allotment =
            self.geometry.allot(spec, self.pages, free).map_err(|e| mismatch(e.message()))?;
        Ok((allotment, spec.buffer_lens()[..2].into()))
    }

    /// Joins full pages that are neighbours, so that they take one view.
    fn runs(&self, pages: impl Iterator<Item = (u64, u64)>) -> Vec<Run> {
        let mut runs: Vec<_> = pages.map(|(id, tokens)| (id, id + 1, tokens)).collect();
        runs.dedup_by(|next, run| {
            let joins = run.1 == next.0 && [run.2, next.2] == [self.page_len; 2];
            run.1 += u64::from(joins);
            joins
        });
        runs
    }
}
