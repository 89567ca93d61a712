//! safetensors: a length, a JSON header, then every tensor's bytes end to end.
//!
//! The `safetensors` crate wants a whole file in memory, loses the order of metadata and lets a
//! repeated name pass, so the header is read and written here.

pub(crate) mod folder;
mod read;
mod write;

use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use tensorwire_codec::DType;

pub(crate) use read::{open, recognise};
pub(crate) use write::write;

/// The longest header that the reference implementation reads.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header's one key that does not name a tensor.
const METADATA_KEY: &str = "__metadata__";

static DTYPES: [(&str, DType); 22] = [
    ("F32", DType::Float32),
    ("BF16", DType::BFloat16),
    ("F16", DType::Float16),
    ("F64", DType::Float64),
    ("C64", DType::Complex64),
    ("BOOL", DType::Bool),
    ("I8", DType::Int8),
    ("I16", DType::Int16),
    ("I32", DType::Int32),
    ("I64", DType::Int64),
    ("U8", DType::UInt8),
    ("U16", DType::UInt16),
    ("U32", DType::UInt32),
    ("U64", DType::UInt64),
    ("F8_E4M3", DType::Float8E4M3Fn),
    ("F8_E4M3FNUZ", DType::Float8E4M3Fnuz),
    ("F8_E5M2", DType::Float8E5M2),
    ("F8_E5M2FNUZ", DType::Float8E5M2Fnuz),
    ("F8_E8M0", DType::Float8E8M0Fnu),
    ("F6_E2M3", DType::Float6E2M3Fn),
    ("F6_E3M2", DType::Float6E3M2Fn),
    ("F4", DType::Float4E2M1Fn),
];

/// A JSON object's entries in order, repeated keys included.
struct Pairs<T>(Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Pairs<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Collect<T> {
            type Value = Pairs<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Pairs<T>, A::Error> {
                let entries = std::iter::from_fn(|| map.next_entry().transpose());
                entries.collect::<Result<_, _>>().map(Pairs)
            }
        }

        deserializer.deserialize_map(Collect(PhantomData))
    }
}
