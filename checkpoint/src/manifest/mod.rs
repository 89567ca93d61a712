//! The manifest: a stream of the save's mark, the items with stubs in place of their data, and
//! tables of the seatings and the files. It holds no file names, so it cannot point out of its
//! folder.

mod listed;
mod parse;
pub(crate) mod scribe;
pub(crate) mod stored;
pub(crate) mod stub;

pub use listed::Listed;
pub use stored::Stored;
pub use stub::PER_RANK;
use tensorwire_codec::{Brief, ItemPath, Key, Limits, Preamble, Result};

use self::stub::Items;
use crate::error::error;
use crate::files::{SaveId, Seal};

/// What a checkpoint holds, and where. All of it has been checked, short of reading the files.
#[derive(Debug)]
pub struct Manifest(parse::Contents);

impl Manifest {
    /// Refuses a manifest of `byte_len` that is over the limit of 2 GiB, so that it need not be
    /// fetched. Every rank holds it in memory.
    pub fn check_len(byte_len: u64) -> Result<()> {
        scribe::check_len(byte_len)
    }

    /// Reads a manifest of any version.
    pub fn parse(bytes: &[u8], limits: Limits) -> Result<Self> {
        parse::parse(bytes, limits).map(Self)
    }

    /// The save that wrote it.
    pub fn id(&self) -> SaveId {
        self.0.id
    }

    /// The checkpoint's metadata and root kind.
    pub fn preamble(&self) -> &Preamble {
        &self.0.preamble
    }

    /// Each rank's file.
    pub fn seals(&self) -> &[Seal] {
        &self.0.seals
    }

    /// The top-level items, in order.
    pub fn top_level(&self) -> impl DoubleEndedIterator<Item = Listed<'_>> {
        self.items().top_level.iter().map(|&number| Listed::new(self.items(), number))
    }

    /// The item that has this [`number`](Listed::number).
    pub fn item(&self, number: usize) -> Option<Listed<'_>> {
        (number < self.items().nodes.len()).then(|| Listed::new(self.items(), number))
    }

    /// The last item on `path` that the manifest lists, and the keys that lead on from there. They
    /// are none, unless the item's members are in the shard files.
    pub fn find<'p>(&self, path: &'p ItemPath) -> Result<(Listed<'_>, &'p [Key])> {
        let (mut parent, mut keys) = (None, path.keys());
        while let Some((step, rest)) = keys.split_first()
            && let Some(found) = self.items().find(parent, step)
        {
            let repeated = || error!(Ambiguous, "several items have the key '{}'", Brief(step));
            let listed = Listed::new(self.items(), found.ok_or_else(repeated)?);
            if rest.is_empty() || listed.has_stored_members() {
                return Ok((listed, rest));
            }
            (parent, keys) = (found, rest);
        }
        Err(error!(NotFound, "the checkpoint has no such item").with_path(path.clone()))
    }

    pub(crate) fn items(&self) -> &Items {
        &self.0.items
    }
}
