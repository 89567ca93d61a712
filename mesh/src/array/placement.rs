//! What one mesh dimension does with an array, and its text form.

use std::fmt;
use std::str::FromStr;

use crate::Error;
use crate::error::{Result, error};
use crate::shape::split_list;

/// How an array is laid over one mesh dimension. The text forms are `replicate` and `shard:AXIS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// Every rank along the dimension holds the same elements.
    Replicate,
    /// The given array axis is cut into chunks of ceil(length / mesh extent), so the last chunks
    /// can be short or empty.
    Shard(usize),
}

impl Placement {
    /// Parses one placement per mesh dimension, such as `replicate,shard:0`.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        split_list(text).map(str::parse).collect()
    }
}

impl FromStr for Placement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text == "replicate" {
            return Ok(Self::Replicate);
        }
        let axis = text.strip_prefix("shard:").and_then(|axis| axis.parse().ok());
        axis.map(Self::Shard).ok_or_else(|| {
            error!(Malformed, "expected replicate or shard:AXIS as a placement, not {text:?}")
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Replicate => f.write_str("replicate"),
            Self::Shard(axis) => write!(f, "shard:{axis}"),
        }
    }
}
