//! One rank's part in a save: the replicas that it checksums, and the file that it writes.

use tensorwire_codec::{Event, Result};
use tensorwire_mesh::Region;

use super::digest::Digest;
use super::holding::Holding;
use crate::error::error;
use crate::manifest::stored;
use crate::manifest::stub::Items;

/// What one rank holds, and which of that it stores.
#[derive(Debug)]
pub struct Share<'a> {
    items: &'a Items,
    rank: usize,
    duties: Vec<Duty<'a>>,
}

#[derive(Debug)]
struct Duty<'a> {
    item: usize,
    holding: Holding<'a>,
    replica: Option<Replica>,
    parts: Vec<Part>,
}

/// One of `count` copies of a cell that must be equal.
#[derive(Clone, Copy, Debug)]
pub(super) struct Replica {
    pub(super) cell: usize,
    pub(super) place: usize,
    pub(super) count: usize,
}

/// Something to store: its row if the manifest lists boxes, and its box if it is of a tile.
pub(super) type Part = (Option<usize>, Option<Region>);

impl<'a> Share<'a> {
    pub(super) fn new(items: &'a Items, rank: usize) -> Self {
        Self { items, rank, duties: Vec::new() }
    }

    /// The rank whose share this is.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// Checksums what other ranks hold too.
    pub fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        self.checksums(None, |item, Replica { cell, place, count }, checksum| {
            digest.add(item, cell, [place, count], checksum);
        })?;
        Ok(digest)
    }

    /// What this rank has of the first item on which the digest of `all` ranks disagrees.
    pub fn witness(&self, all: &Digest) -> Result<Digest> {
        let mut digest = Digest::default();
        if let Some(item) = all.suspect() {
            self.checksums(Some(item), |_, own, sum| digest.testify(own.cell, self.rank, sum))?;
        }
        Ok(digest)
    }

    /// Gives `outlet` the heads and payloads that follow the mark in this rank's file. Payloads come
    /// in pieces of any length, and from the state's own memory where that is contiguous.
    pub fn write(&self, mut outlet: impl FnMut(Event<'_>) -> Result<()>) -> Result<()> {
        let scratch = &mut Vec::new();
        for Duty { item, holding, parts, .. } in &self.duties {
            for (row, part) in parts {
                let key = stored::key(self.items.steps(Some(*item)), *item, *row);
                let written = holding.write(key, part.as_ref(), scratch, &mut outlet);
                written.map_err(|error| error.without_path().with_path(self.items.path(*item)))?;
            }
        }
        Ok(())
    }

    /// Adds a holding of `item`, and gives its number.
    pub(super) fn hold(
        &mut self,
        item: usize,
        holding: Holding<'a>,
        replica: Option<Replica>,
        parts: Vec<Part>,
    ) -> usize {
        self.duties.push(Duty { item, holding, replica, parts });
        self.duties.len() - 1
    }

    /// Refuses a second tile of this rank for one `region`, unless it equals the `first`.
    pub(super) fn check_twin(
        &self,
        first: usize,
        twin: &Holding<'_>,
        region: &Region,
    ) -> Result<()> {
        let scratch = &mut Vec::new();
        if self.duties[first].holding.checksum(scratch)? != twin.checksum(scratch)? {
            return Err(error!(Mismatch, "its two replicas of {region} differ"));
        }
        Ok(())
    }

    /// Checksums the replicas of all items, or of `only` one.
    fn checksums(
        &self,
        only: Option<usize>,
        mut take: impl FnMut(usize, Replica, u64),
    ) -> Result<()> {
        let scratch = &mut Vec::new();
        for &Duty { item, ref holding, replica, .. } in &self.duties {
            if let Some(replica) = replica.filter(|_| only.is_none_or(|only| only == item)) {
                let checksum = holding.checksum(scratch);
                let located =
                    checksum.map_err(|e| e.without_path().with_path(self.items.path(item)));
                take(item, replica, located?);
            }
        }
        Ok(())
    }
}
