//! What a subscriber and a publisher's rank say to each other, as `spec/live.md` defines it.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::{Error, Report, error};
use crate::reshard::{Catalog, View};

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) enum Request {
    Describe,
    /// Which elements this link is to carry.
    Subscribe {
        run: u64,
        rank: usize,
        lanes: Vec<Vec<Part>>,
    },
    Poll(Poll),
    Fetch(Fetch),
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) enum Reply {
    /// An encoded [`Directory`].
    Directory(Arc<Vec<u8>>),
    Offer(Arc<Offer>),
    /// The next batch of a fetch: what takes its blocks to the target, in order.
    Batch {
        ticket: u32,
        layers: Vec<Layer>,
    },
    /// The rest of a fetch can no longer be made.
    Gone {
        ticket: u32,
    },
    /// No serial will follow this one.
    Closing {
        last: u64,
    },
    Refusal(Report),
}

/// What a publisher has, and where.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Directory {
    /// A random number, which tells a restarted publisher from the one before.
    pub(crate) run: u64,
    pub(crate) block_bytes: u32,
    pub(crate) addresses: Vec<String>,
    /// Further names of the catalog's tensors.
    pub(crate) aliases: BTreeMap<String, String>,
    pub(crate) catalog: Catalog,
}

/// Some elements of one tile of the rank that is asked.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Part {
    /// Its place in the catalog.
    pub(crate) tensor: usize,
    pub(crate) tile: usize,
    pub(crate) view: View,
}

/// Asks rank 0 for an offer of a serial above `after`, as soon as it has one.
#[derive(Clone, Copy, Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Poll {
    pub(crate) after: u64,
    /// The serial at which the ranks of the subscriber's group mean to meet.
    pub(crate) goal: Option<u64>,
    /// The last target was dropped before its transfer ended.
    pub(crate) missed: bool,
}

/// Asks for every block at the serial `target`. It replaces any earlier fetch.
#[derive(Clone, Copy, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Fetch {
    pub(crate) ticket: u32,
    pub(crate) base: Option<u64>,
    pub(crate) target: u64,
}

#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Offer {
    /// Counts the run's publications from 1. The protocol never looks at the caller's versions.
    pub(crate) serial: u64,
    pub(crate) version: u64,
    pub(crate) notes: Notes,
}

/// The distinct bytes that the publisher's ranks have sent along with a version.
pub(crate) type Notes = BTreeSet<Vec<u8>>;

/// One stored block for each block of a batch, each after its length.
#[derive(Clone, Debug, BorshSerialize, BorshDeserialize)]
pub(crate) struct Layer(Arc<Vec<u8>>);

impl Layer {
    pub(crate) const PREFIX: usize = size_of::<u32>();

    /// `code` appends the stored form of each of `blocks`.
    pub(crate) fn new<B>(
        blocks: impl Iterator<Item = B>,
        mut code: impl FnMut(B, &mut Vec<u8>),
    ) -> Self {
        let mut bytes = Vec::new();
        for block in blocks {
            let start = bytes.len() + Self::PREFIX;
            bytes.resize(start, 0);
            code(block, &mut bytes);
            let len = (bytes.len() - start) as u32;
            bytes[start - Self::PREFIX..start].copy_from_slice(&len.to_le_bytes());
        }
        bytes.shrink_to_fit();
        Self(bytes.into())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The stored blocks, up to the first that is cut short.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.0[..];
        iter::from_fn(move || {
            let (len, after) = rest.split_first_chunk()?;
            let block;
            (block, rest) = after.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            Some(block)
        })
    }
}

pub(crate) fn broken(what: &str) -> Error {
    error!(Damaged, "the other end breaks the protocol of live weights: {what}")
}
