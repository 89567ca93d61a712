//! What the format allows, for its reader and its writer.

use tensorwire_codec::{DType, TensorSpec};

use crate::Result;
use crate::error::error;

/// The longest header that the reference implementation reads.
pub(super) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The header's one key that does not name a tensor.
pub(super) const METADATA_KEY: &str = "__metadata__";

/// What a Hugging Face folder calls its one file of weights, and the index of its several.
pub(super) const SINGLE_FILE: &str = "model.safetensors";
pub(super) const INDEX_FILE: &str = "model.safetensors.index.json";

pub(super) static DTYPES: [(&str, DType); 22] = [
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

pub(super) fn check_whole_bytes(spec: &TensorSpec) -> Result<()> {
    if !spec.element_count().wrapping_mul(spec.dtype().bits().into()).is_multiple_of(8) {
        return Err(error!(
            Unsupported,
            "safetensors cannot hold {spec}, which ends within a byte"
        ));
    }
    Ok(())
}
