//! `verify`: reads every byte, and checks all that the format allows to be checked.

use std::fmt;

use crate::pump::{Discard, pump};
use crate::twr::Access;
use crate::{Input, Result, Source, Totals};

/// What a sound input holds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Verified {
    /// How much was checked.
    pub totals: Totals,
    /// Whether the format has checksums. Without them only its structure can be checked.
    pub checksummed: bool,
}

/// Checks all of `input`. A fault is reported with its tensor and byte offset.
pub fn verify(mut input: Input) -> Result<Verified> {
    let mut walk = input.open(Access::Stream)?;
    walk.verify_ahead()?;
    Ok(Verified { totals: pump(&mut walk, &mut Discard)?, checksummed: walk.is_checksummed() })
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checked = match self.checksummed {
            true => "every checksum holds",
            false => "the structure is sound, but this format has no checksums for the data",
        };
        writeln!(f, "ok: {}; {checked}", self.totals)
    }
}
