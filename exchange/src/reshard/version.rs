//! How ranks agree on the number of the next version.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::error::error;
use crate::{Group, Result};

/// The version that some ranks have given, if any has, and one of those ranks.
#[derive(BorshSerialize, BorshDeserialize)]
pub(crate) struct Proposal(Option<(u64, usize)>);

impl Proposal {
    pub(crate) fn new(group: &Group, version: Option<u64>) -> Self {
        Self(version.map(|version| (version, group.node.identity.rank)))
    }

    pub(crate) fn merge(self, other: Self) -> Result<Self> {
        match (self.0, other.0) {
            (Some((a, first)), Some((b, second))) if a != b => {
                Err(error!(Mismatch, "has version {b}, and rank {first} version {a}").at(second))
            }
            (ours, theirs) => Ok(Self(ours.or(theirs))),
        }
    }

    /// The version that follows the `last`.
    pub(crate) fn after(self, last: Option<u64>) -> Result<u64> {
        let version = self.0.map_or(last.unwrap_or(0).saturating_add(1), |(version, _)| version);
        match last {
            Some(last) if version <= last => {
                Err(error!(Mismatch, "version {version} is not above version {last}"))
            }
            _ => Ok(version),
        }
    }
}
