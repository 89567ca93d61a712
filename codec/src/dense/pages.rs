//! Gathers a KV cache's pages from one pool and scatters them into another, without copying.
//!
//! The caller does the I/O: a [`PageGather`] lists the slices to write, and a [`PageScatter`] those
//! to fill. Pages travel whole, with whatever lies past the end of a sequence.

use std::collections::HashMap;

use super::stored::indices;
use crate::error::error;
use crate::validate::content::ContentCheck;
use crate::{Buffer, DType, IndexType, Layout, Result, TensorSpec};

/// The geometry of a pool, which is `[pages, page_len, token_shape..]`, row-major.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageGeometry {
    page: TensorSpec,
}

/// Sequences of tokens, and where they lie in a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageTable {
    lengths: Vec<u64>,
    page_ids: Vec<u64>,
}

impl PageTable {
    /// Takes each sequence's length in tokens, and the ids of each sequence's pages in turn.
    /// Sequences may share pages.
    pub fn new(lengths: impl Into<Vec<u64>>, page_ids: impl Into<Vec<u64>>) -> Self {
        Self { lengths: lengths.into(), page_ids: page_ids.into() }
    }

    /// Each sequence's length in tokens.
    pub fn lengths(&self) -> &[u64] {
        &self.lengths
    }

    /// The ids of each sequence's pages in turn.
    pub fn page_ids(&self) -> &[u64] {
        &self.page_ids
    }
}

impl PageGeometry {
    /// Pages of `page_len` tokens, each of `token_shape`. A page is one or more whole bytes.
    pub fn new(dtype: DType, page_len: u64, token_shape: impl AsRef<[u64]>) -> Result<Self> {
        let page = TensorSpec::new(dtype, [&[page_len], token_shape.as_ref()].concat())?;
        if page.byte_len() == 0 || page.tail_bits(0) != 0 {
            return Err(error!(Invalid, "a page of {page} is not one or more whole bytes"));
        }
        Ok(Self { page })
    }

    /// The paged tensor that holds the sequences of `table`. It stores each distinct page once, in
    /// order of first use.
    pub fn gather<'a>(&self, pool: &'a [u8], table: &PageTable) -> Result<PageGather<'a>> {
        let PageTable { lengths, page_ids } = table;
        self.check_ids(pool, page_ids)?;
        let (mut numbers, mut pages) = (HashMap::new(), Vec::new());
        let renumbered = page_ids.iter().map(|&id| {
            *numbers.entry(id).or_insert_with(|| {
                pages.push(&pool[id as usize * self.page_bytes()..][..self.page_bytes()]);
                pages.len() as u64 - 1
            })
        });
        let index_buffers = [
            lengths.iter().copied().flat_map(u64::to_le_bytes).collect::<Vec<_>>(),
            renumbered.flat_map(u64::to_le_bytes).collect(),
        ];
        let mut shape = self.page.shape().to_vec();
        shape[0] = lengths.iter().fold(0, |tokens, &len| len.saturating_add(tokens));
        let spec =
            TensorSpec::new(self.page.dtype().clone(), shape)?.with_layout(Layout::Paged {
                index_type: IndexType::Int64,
                page_len: self.page.shape()[0],
                pages: pages.len() as u64,
                sequences: lengths.len() as u64,
                table_len: page_ids.len() as u64,
            })?;
        check_indices(&spec, &index_buffers)?;
        Ok(PageGather { spec, index_buffers, pages })
    }

    /// Where the payload of `spec`, a paged tensor of this geometry, goes.
    ///
    /// Its stored pages go to `free_ids` in order; ids beyond their number are left alone.
    pub fn scatter<'a>(
        &self,
        spec: &TensorSpec,
        pool: &'a mut [u8],
        free_ids: &[u64],
    ) -> Result<PageScatter<'a>> {
        let (&Layout::Paged { index_type, page_len, pages, .. }, None) =
            (spec.layout(), spec.quantization())
        else {
            return Err(error!(Mismatch, "expected pages that are not quantized, found {spec}"));
        };
        let (page, token_shape) = (&self.page, &spec.shape()[1..]);
        if (spec.dtype(), page_len, token_shape)
            != (page.dtype(), page.shape()[0], &page.shape()[1..])
        {
            return Err(error!(
                Mismatch,
                "expected pages of {page}, found {spec} in pages of {page_len} tokens"
            ));
        }
        self.check_ids(pool, free_ids)?;
        let Some(ids) = usize::try_from(pages).ok().and_then(|pages| free_ids.get(..pages)) else {
            return Err(error!(Mismatch, "{pages} pages arrive, but {} are free", free_ids.len()));
        };
        let pages = self.split(pool, ids)?;
        let lens = spec.buffer_lens();
        let index_buffers = [Buffer::zeroed(lens[0])?, Buffer::zeroed(lens[1])?];
        Ok(PageScatter { spec: spec.clone(), index_type, index_buffers, ids: ids.into(), pages })
    }

    fn page_bytes(&self) -> usize {
        self.page.byte_len() as usize
    }

    fn check_ids(&self, pool: &[u8], ids: &[u64]) -> Result<()> {
        let (len, page) = (pool.len() as u64, self.page.byte_len());
        if !len.is_multiple_of(page) {
            return Err(error!(Misuse, "a pool of {len} bytes is not whole pages of {page} bytes"));
        }
        match ids.iter().find(|&&id| id >= len / page) {
            Some(id) => {
                Err(error!(Misuse, "page {id} is out of bounds for a pool of {}", len / page))
            }
            None => Ok(()),
        }
    }

    /// Borrows the listed pages, in time that does not depend on the pool's size.
    fn split<'a>(&self, pool: &'a mut [u8], ids: &[u64]) -> Result<Vec<&'a mut [u8]>> {
        let mut order: Vec<_> = (0..ids.len()).collect();
        order.sort_unstable_by_key(|&at| ids[at]);
        let mut pages: Vec<&mut [u8]> = ids.iter().map(|_| Default::default()).collect();
        let (mut rest, mut next) = (pool.chunks_exact_mut(self.page_bytes()), 0);
        for at in order {
            let id = ids[at];
            let page = id.checked_sub(next).and_then(|skipped| rest.nth(skipped as usize));
            pages[at] = page.ok_or_else(|| error!(Misuse, "page {id} is listed as free twice"))?;
            next = id + 1;
        }
        Ok(pages)
    }
}

/// A paged tensor that borrows its pages from a pool; made by [`PageGeometry::gather`].
#[derive(Debug)]
pub struct PageGather<'a> {
    spec: TensorSpec,
    index_buffers: [Vec<u8>; 2],
    pages: Vec<&'a [u8]>,
}

impl PageGather<'_> {
    /// The spec to write in the head.
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// The payload in order: the lengths, the block table, then each page.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        self.index_buffers.iter().map(Vec::as_slice).chain(self.pages.iter().copied())
    }
}

/// The destination of a paged tensor's payload; made by [`PageGeometry::scatter`].
#[derive(Debug)]
pub struct PageScatter<'a> {
    spec: TensorSpec,
    index_type: IndexType,
    index_buffers: [Buffer; 2],
    ids: Vec<u64>,
    pages: Vec<&'a mut [u8]>,
}

impl PageScatter<'_> {
    /// The slices to fill with the payload, in order: the lengths, the block table, then each page.
    pub fn pieces(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let pages = self.pages.iter_mut().map(|page| &mut **page);
        self.index_buffers.iter_mut().map(|buffer| &mut **buffer).chain(pages)
    }

    /// Once every piece is filled: the sequences that arrived, by the ids of the receiving pool.
    pub fn finish(self) -> Result<PageTable> {
        check_indices(&self.spec, &self.index_buffers)?;
        let [lengths, table] = self.index_buffers.each_ref().map(|b| indices(self.index_type, b));
        Ok(PageTable {
            lengths: lengths.map(|len| len as u64).collect(),
            page_ids: table.map(|stored| self.ids[stored]).collect(),
        })
    }
}

fn check_indices(spec: &TensorSpec, buffers: &[impl AsRef<[u8]>; 2]) -> Result<()> {
    let mut check = ContentCheck::for_spec(spec).expect("a paged tensor's indices are checked");
    buffers.iter().try_for_each(|buffer| check.feed(buffer.as_ref()))
}
