//! Gathers a KV cache's pages from one pool and scatters them into another, without copying.
//!
//! The caller does the I/O: a [`PageGather`] lists the slices to write, and a [`PageScatter`] those
//! to fill. For a pool that is not one slice, a [`PageSelection`] and a [`PageAllotment`] say the same
//! in page ids. A page travels whole, but with zeros past the last token that a sequence has in it:
//! what the pool holds there belongs to whoever used the page before.

use std::collections::{HashMap, HashSet};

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
        let selection = self.select(self.count_pages(pool)?, table)?;
        let (page_bytes, page_len) = (self.page_bytes(), self.page.shape()[0]);
        let token_bits = 8 * page_bytes as u64 / page_len;
        let cut = |&(id, tokens): &(u64, u64)| {
            let (page, bits) =
                (&pool[id as usize * page_bytes..][..page_bytes], tokens * token_bits);
            let (used, rest) = page.split_at((bits / 8) as usize);
            let last =
                rest.first().filter(|_| bits % 8 > 0).map(|byte| byte & !(u8::MAX << (bits % 8)));
            UsedPage { used, last, zeros: rest.len() - last.as_slice().len() }
        };
        let pages: Vec<_> = selection.pages.iter().map(cut).collect();
        let zeros = Buffer::zeroed(pages.iter().map(|page| page.zeros).max().unwrap_or(0) as u64)?;
        Ok(PageGather { selection, pages, zeros })
    }

    /// As [`gather`](Self::gather), for a pool of `pool_pages` pages that the caller reads.
    pub fn select(&self, pool_pages: u64, table: &PageTable) -> Result<PageSelection> {
        let PageTable { lengths, page_ids } = table;
        check_ids(pool_pages, page_ids)?;
        let (mut numbers, mut pages, page_len) = (HashMap::new(), Vec::new(), self.page.shape()[0]);
        // The tokens in each entry of the table. One that does not add up is refused below.
        let in_pages =
            |&len: &u64| (0..len.div_ceil(page_len)).map(move |i| page_len.min(len - i * page_len));
        let mut used = lengths.iter().flat_map(in_pages);
        let renumbered = page_ids.iter().map(|&id| {
            let number = *numbers.entry(id).or_insert_with(|| {
                pages.push((id, 0));
                pages.len() - 1
            });
            pages[number].1 = used.next().unwrap_or(0).max(pages[number].1);
            number as u64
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
                page_len,
                pages: pages.len() as u64,
                sequences: lengths.len() as u64,
                table_len: page_ids.len() as u64,
            })?;
        check_indices(&spec, &index_buffers)?;
        Ok(PageSelection { spec, index_buffers, pages })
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
        let allotment = self.allot(spec, self.count_pages(pool)?, free_ids)?;
        let (pages, lens) = (self.split(pool, &allotment.ids), spec.buffer_lens());
        let index_buffers = [Buffer::zeroed(lens[0])?, Buffer::zeroed(lens[1])?];
        Ok(PageScatter { allotment, index_buffers, pages })
    }

    /// As [`scatter`](Self::scatter), for a pool of `pool_pages` pages that the caller fills.
    pub fn allot(
        &self,
        spec: &TensorSpec,
        pool_pages: u64,
        free_ids: &[u64],
    ) -> Result<PageAllotment> {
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
        check_ids(pool_pages, free_ids)?;
        let Some(ids) = usize::try_from(pages).ok().and_then(|pages| free_ids.get(..pages)) else {
            return Err(error!(Mismatch, "{pages} pages arrive, but {} are free", free_ids.len()));
        };
        let mut seen = HashSet::new();
        if let Some(id) = ids.iter().find(|&&id| !seen.insert(id)) {
            return Err(error!(Misuse, "page {id} is listed as free twice"));
        }
        Ok(PageAllotment { spec: spec.clone(), index_type, ids: ids.into() })
    }

    fn page_bytes(&self) -> usize {
        self.page.byte_len() as usize
    }

    fn count_pages(&self, pool: &[u8]) -> Result<u64> {
        let (len, page) = (pool.len() as u64, self.page.byte_len());
        if !len.is_multiple_of(page) {
            return Err(error!(Misuse, "a pool of {len} bytes is not whole pages of {page} bytes"));
        }
        Ok(len / page)
    }

    /// Borrows distinct pages, in time that does not depend on the pool's size.
    fn split<'a>(&self, pool: &'a mut [u8], ids: &[u64]) -> Vec<&'a mut [u8]> {
        let mut order: Vec<_> = (0..ids.len()).collect();
        order.sort_unstable_by_key(|&at| ids[at]);
        let mut pages: Vec<&mut [u8]> = ids.iter().map(|_| Default::default()).collect();
        let (mut rest, mut next) = (pool.chunks_exact_mut(self.page_bytes()), 0);
        for at in order {
            pages[at] = rest.nth((ids[at] - next) as usize).expect("the id is in bounds");
            next = ids[at] + 1;
        }
        pages
    }
}

/// What to send of a pool; made by [`PageGeometry::select`].
#[derive(Debug)]
pub struct PageSelection {
    spec: TensorSpec,
    index_buffers: [Vec<u8>; 2],
    pages: Vec<(u64, u64)>,
}

impl PageSelection {
    /// The spec to write in the head.
    pub fn spec(&self) -> &TensorSpec {
        &self.spec
    }

    /// The start of the payload: the lengths, and the block table.
    pub fn index_buffers(&self) -> [&[u8]; 2] {
        self.index_buffers.each_ref().map(Vec::as_slice)
    }

    /// The rest of it: each page's id, and how many of its tokens to send. Zeros stand for the others.
    pub fn pages(&self) -> &[(u64, u64)] {
        &self.pages
    }
}

/// A paged tensor that borrows its pages from a pool; made by [`PageGeometry::gather`].
#[derive(Debug)]
pub struct PageGather<'a> {
    selection: PageSelection,
    pages: Vec<UsedPage<'a>>,
    /// As many as any page ends in.
    zeros: Buffer,
}

#[derive(Debug)]
struct UsedPage<'a> {
    used: &'a [u8],
    /// The byte in which the last token ends, with the bits after it cleared.
    last: Option<u8>,
    zeros: usize,
}

impl PageGather<'_> {
    /// The spec to write in the head.
    pub fn spec(&self) -> &TensorSpec {
        self.selection.spec()
    }

    /// The payload in order: the lengths, the block table, then each page's tokens and zeros.
    pub fn pieces(&self) -> impl Iterator<Item = &[u8]> {
        let mut pieces = Vec::from(self.selection.index_buffers());
        for UsedPage { used, last, zeros } in &self.pages {
            let parts = [used, last.as_slice(), &self.zeros[..*zeros]];
            pieces.extend(parts.into_iter().filter(|part| !part.is_empty()));
        }
        pieces.into_iter()
    }
}

/// Which free pages take those of a paged tensor; made by [`PageGeometry::allot`].
#[derive(Debug)]
pub struct PageAllotment {
    spec: TensorSpec,
    index_type: IndexType,
    ids: Vec<u64>,
}

impl PageAllotment {
    /// The pages to fill in turn with the payload, after its lengths and its block table.
    pub fn page_ids(&self) -> &[u64] {
        &self.ids
    }

    /// Given those two buffers: the sequences that arrived, by the ids of the receiving pool.
    pub fn table(&self, index_buffers: [&[u8]; 2]) -> Result<PageTable> {
        if index_buffers.map(|buffer| buffer.len() as u64) != self.spec.buffer_lens()[..2] {
            return Err(error!(Misuse, "these are not the index buffers of {}", self.spec));
        }
        check_indices(&self.spec, &index_buffers)?;
        let [lengths, table] = index_buffers.map(|buffer| indices(self.index_type, buffer));
        Ok(PageTable {
            lengths: lengths.map(|len| len as u64).collect(),
            page_ids: table.map(|stored| self.ids[stored]).collect(),
        })
    }
}

/// The destination of a paged tensor's payload; made by [`PageGeometry::scatter`].
#[derive(Debug)]
pub struct PageScatter<'a> {
    allotment: PageAllotment,
    index_buffers: [Buffer; 2],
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
        self.allotment.table(self.index_buffers.each_ref().map(|buffer| &buffer[..]))
    }
}

fn check_ids(pool_pages: u64, ids: &[u64]) -> Result<()> {
    match ids.iter().find(|&&id| id >= pool_pages) {
        Some(id) => Err(error!(Misuse, "page {id} is out of bounds for a pool of {pool_pages}")),
        None => Ok(()),
    }
}

fn check_indices(spec: &TensorSpec, buffers: &[impl AsRef<[u8]>; 2]) -> Result<()> {
    let mut check = ContentCheck::for_spec(spec).expect("a paged tensor's indices are checked");
    buffers.iter().try_for_each(|buffer| check.feed(buffer.as_ref()))
}
