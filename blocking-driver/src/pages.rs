//! Sends a KV cache's pages from one pool into another.

use tensorwire_codec::{Error, ErrorKind, Flat, Head, Key, PageGeometry, PageTable, Result};

use crate::{Reader, Writer};

impl<W: std::io::Write> Writer<W> {
    /// Writes the sequences of `table` as one paged tensor. Only its pages leave `pool`, each once.
    pub fn write_pages(
        &mut self,
        key: impl Into<Key>,
        geometry: &PageGeometry,
        pool: &[u8],
        table: &PageTable,
    ) -> Result<()> {
        let gather = geometry.gather(pool, table)?;
        self.write_head(&Head::keyed(key, gather.spec().clone()))?;
        gather.pieces().try_for_each(|piece| self.write_payload(piece))
    }
}

impl<R: std::io::Read> Reader<R> {
    /// Reads the next item, a paged tensor, into the first of the pages `free_ids` of `pool`.
    /// Returns its head and where its sequences now lie, or `None` at the stream's end.
    ///
    /// An item that does not fit leaves the pool as it was, and the stream goes on after its head.
    /// After any other error, the free pages hold unspecified bytes.
    pub fn read_pages_into(
        &mut self,
        geometry: &PageGeometry,
        pool: &mut [u8],
        free_ids: &[u64],
    ) -> Result<Option<(Head, PageTable)>> {
        let Some(flat) = self.read_head()? else { return Ok(None) };
        if let Flat::Head(head) = flat
            && let Some(spec) = head.as_spec()
        {
            let scatter = geometry.scatter(spec, pool, free_ids);
            let mut scatter = scatter.map_err(|error| error.with_path(self.path()))?;
            scatter.pieces().try_for_each(|piece| self.read_payload(piece))?;
            return Ok(Some((head, scatter.finish()?)));
        }
        Err(Error::new(ErrorKind::Mismatch, "expected pages, found no tensor")
            .with_path(self.path()))
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/data-model.md")]
struct DataModel;
