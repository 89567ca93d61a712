//! JSON objects as they are written, an entry at a time. A map would reorder and deduplicate them,
//! and could not refuse to grow.

use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tensorwire_codec::check_headroom;

use crate::error::error;
use crate::{Error, Result};

/// Calls `visit` with each key and unparsed value of the object `json`. A fault in the text is
/// reported after the `complaint`.
pub(super) fn for_each_entry<'a>(
    json: &'a str,
    complaint: &str,
    visit: impl FnMut(String, &'a str) -> Result<()>,
) -> Result<()> {
    if !json.trim_start().starts_with('{') {
        return Err(error!(Invalid, "{complaint}: expected an object"));
    }
    let mut entries = Entries { complaint, visit, failure: None };
    let mut parser = serde_json::Deserializer::from_str(json);
    let parsed = parser.deserialize_map(&mut entries).and_then(|()| parser.end());
    entries.failure.map_or_else(|| parsed.map_err(|cause| invalid(complaint, cause)), Err)
}

/// Parses a string.
pub(super) fn text(json: &str, complaint: &str) -> Result<String> {
    // It is unescaped into a buffer that doubles, and then copied.
    check_headroom(3 * json.len() as u64)?;
    serde_json::from_str(json).map_err(|cause| invalid(complaint, cause))
}

/// Parses a value that is not a table.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str, complaint: &str) -> Result<T> {
    // At worst it is a string in the wrong place, which an error repeats with every byte escaped.
    check_headroom(24 * json.len() as u64)?;
    serde_json::from_str(json).map_err(|cause| invalid(complaint, cause))
}

fn invalid(complaint: &str, cause: serde_json::Error) -> Error {
    error!(Invalid, "{complaint}: {cause}").with_cause(cause)
}

struct Entries<'c, F> {
    complaint: &'c str,
    visit: F,
    /// serde would keep only the text of this.
    failure: Option<Error>,
}

impl<'de, F: FnMut(String, &'de str) -> Result<()>> Visitor<'de> for &mut Entries<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let key = text(key.get(), self.complaint);
            self.failure = key.and_then(|key| (self.visit)(key, value.get())).err();
            if self.failure.is_some() {
                return Err(de::Error::custom("stopped"));
            }
        }
        Ok(())
    }
}
