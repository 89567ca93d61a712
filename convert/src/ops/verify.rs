//! `verify`: reads every byte, and checks all that the format allows to be checked.

use std::fmt;

use tensorwire_codec::Coding;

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
    /// Whether it is a delta without its base, so that what it would give could not be checked.
    pub needs_base: bool,
}

/// Checks all of `input`. A fault is reported with its tensor and byte offset.
pub fn verify(input: Input) -> Result<Verified> {
    let has_base = input.has_base();
    let mut walk = input.taking_lone_delta().open(Access::Stream)?;
    let needs_base = !has_base && walk.preamble().coding() == Some(Coding::Delta);
    walk.verify_ahead()?;
    Ok(Verified {
        totals: pump(&mut walk, &mut Discard)?,
        checksummed: walk.is_checksummed(),
        needs_base,
    })
}

impl fmt::Display for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let checked = match self.checksummed {
            true if self.needs_base => {
                "every checksum of this delta holds; `apply` checks its base"
            }
            true => "every checksum holds",
            false => "the structure is sound, but this format has no checksums for the data",
        };
        writeln!(f, "ok: {}; {checked}", self.totals)
    }
}
