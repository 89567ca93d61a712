//! The files of a checkpoint: what they are called, and how one save's are told from another's.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::{Head, Key, Outline, Result, Summary, Value};

use crate::error::error;

/// The name of the manifest.
pub const MANIFEST: &str = "manifest.twr";
/// The size of a shard file's blocks. One that two ranks want a part of is read by one and passed
/// on, so they are small.
pub const BLOCK_BYTES: u32 = 64 << 10;

const MARK: &str = "tensorwire.checkpoint";
const VERSION: u64 = 2;

/// Tells one save's files from any other's. Draw it at random, so that not even a straggler of a
/// killed job can write under a name that a later save uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub struct SaveId(pub u64);

impl SaveId {
    /// The first item of each of the save's files.
    pub fn mark(self) -> Head {
        Head::keyed(MARK, Value::from(VERSION)).with_attribute("save", self.0)
    }

    /// The save that a file is of, given its first item.
    pub fn of_mark(first: Option<&Head>) -> Result<Self> {
        read_mark(first).map(|(id, _)| id)
    }

    /// The name of the file that `rank` writes.
    pub fn shard_name(self, rank: usize) -> String {
        format!("shard-{rank:05}-{self}.twr")
    }

    /// The save that a shard file of this name would be of.
    pub fn of_shard_name(name: &str) -> Option<Self> {
        let (rank, id) = name.strip_prefix("shard-")?.strip_suffix(".twr")?.split_once('-')?;
        let id = Self(u64::from_str_radix(id, 16).ok()?);
        (id.shard_name(rank.parse().ok()?) == name).then_some(id)
    }
}

impl fmt::Display for SaveId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The save and the version that a mark gives.
pub(crate) fn read_mark(first: Option<&Head>) -> Result<(SaveId, u64)> {
    let unmarked = || error!(Damaged, "the stream is not part of a sharded checkpoint");
    let mark = first.filter(|head| head.key().and_then(Key::as_str) == Some(MARK));
    let Some((mark, Outline::Value(version))) = mark.map(|mark| (mark, mark.body())) else {
        return Err(unmarked());
    };
    match version.as_int().ok_or_else(unmarked)? {
        version @ 1..=VERSION => {
            let id = mark.attributes().get("save").and_then(Value::as_int);
            Ok((SaveId(id.ok_or_else(unmarked)?), version))
        }
        other => Err(error!(
            Unsupported,
            "the checkpoint has version {other}, and this build reads versions 1 to {VERSION}"
        )),
    }
}

/// What the manifest records of a shard file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub struct Seal {
    pub(crate) byte_len: u64,
    pub(crate) chain: u64,
}

impl Seal {
    /// The file's length.
    pub fn byte_len(self) -> u64 {
        self.byte_len
    }
}

impl From<Summary> for Seal {
    fn from(summary: Summary) -> Self {
        Self { byte_len: summary.byte_len(), chain: summary.chain() }
    }
}
