//! Scatters a paged tensor into the caller's pool.
//!
//! The pool is only borrowed, so a dropped read leaves its progress in the reader, and only verified
//! bytes ever reach the pool.

use tensorwire_codec::PageScatter;
use tokio::io::AsyncRead;

use super::{Reader, Unfinished, next_bytes};
use crate::{ErrorKind, Flat, Head, Inbox, PageGeometry, PageTable, Result};

/// A paged tensor's payload starts with its lengths and its block table.
const INDEX_PIECES: usize = 2;

/// A paged tensor that is on its way into a pool.
#[derive(Debug)]
pub(super) struct Arrival {
    head: Head,
    /// Where it is going, so that a read which resumes cannot split it between two places.
    pool_address: usize,
    free_ids: Vec<u64>,
    /// What has come of the index pieces, which have no place in the pool.
    indices: Vec<u8>,
    done: usize,
}

impl<R: AsyncRead + Unpin> Reader<R> {
    /// Reads the next item, a paged tensor, into the first of the pages `free_ids` of `pool`.
    /// Returns its head and where its sequences now lie, or `None` at the stream's end.
    ///
    /// The pool is untouched by an item that does not fit it, and the stream goes on behind that
    /// head. Any other error may leave the free pages partly written.
    ///
    /// Cancel-safe: call again with the same arguments, and leave the free pages alone meanwhile.
    /// Reading another item instead passes over the rest of this one.
    pub async fn read_pages_into(
        &mut self,
        geometry: &PageGeometry,
        pool: &mut [u8],
        free_ids: &[u64],
    ) -> Result<Option<(Head, PageTable)>> {
        let pool_address = pool.as_ptr().addr();
        if !matches!(self.unfinished, Unfinished::Pages(_)) {
            let head = match self.read_head().await? {
                Some(Flat::Head(head)) if head.as_spec().is_some() => head,
                Some(_) => return Err(self.error(ErrorKind::Mismatch, "the item is not a tensor")),
                None => return Ok(None),
            };
            let (free_ids, indices) = (free_ids.into(), Vec::new());
            let arrival = Arrival { head, pool_address, free_ids, indices, done: 0 };
            self.unfinished = Unfinished::Pages(Box::new(arrival));
        }
        let Unfinished::Pages(arrival) = &mut self.unfinished else { unreachable!("set above") };
        if (arrival.pool_address, &arrival.free_ids[..]) != (pool_address, free_ids) {
            return Err(self.error(ErrorKind::Misuse, "a dropped read began to fill other pages"));
        }
        let spec = arrival.head.as_spec().expect("only a tensor's head is kept");
        let table = match geometry.scatter(spec, pool, free_ids) {
            Ok(scatter) => arrival.fill(&mut self.inbox, &mut self.source, scatter).await,
            Err(error) => Err(error.with_path(self.inbox.decoder().path())),
        };
        let head = arrival.head.clone();
        self.settle(&table);
        Ok(Some((head, table?)))
    }
}

impl Arrival {
    async fn fill(
        &mut self,
        inbox: &mut Inbox,
        source: &mut (impl AsyncRead + Unpin),
        mut scatter: PageScatter<'_>,
    ) -> Result<PageTable> {
        let mut end = 0;
        for (index, piece) in scatter.pieces().enumerate() {
            let start = end;
            end += piece.len();
            while self.done < end {
                let rest = &mut piece[self.done - start..];
                let bytes = next_bytes(inbox, source, rest.len()).await?;
                rest[..bytes.len()].copy_from_slice(bytes);
                self.done += bytes.len();
                if index < INDEX_PIECES {
                    self.indices.extend_from_slice(bytes);
                }
            }
            if index < INDEX_PIECES {
                piece.copy_from_slice(&self.indices[start..end]);
            }
        }
        scatter.finish()
    }
}
