//! Writes the header from a listing, then streams the tensors in the listing's order.

use std::io::Write;

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use tensorwire_codec::{Attributes, TensorSpec, Value};

use super::{DTYPES, MAX_HEADER_BYTES, METADATA_KEY};
use crate::error::{KEEP_IN_TWR, error};
use crate::flat::Export;
use crate::{Result, show};

#[derive(Serialize)]
struct Described<'a> {
    dtype: &'a str,
    shape: &'a [u64],
    data_offsets: (u64, u64),
}

pub(crate) fn write(export: &mut Export, out: &mut dyn Write) -> Result<()> {
    let metadata = metadata_as_text(&export.metadata().clone(), export);
    let mut header = Vec::new();
    let mut json = serde_json::Serializer::new(&mut header);
    let mut object = json.serialize_map(None).map_err(std::io::Error::from)?;
    if !metadata.is_empty() {
        object.serialize_entry(METADATA_KEY, &metadata).map_err(std::io::Error::from)?;
    }
    let mut offset = 0;
    for (path, spec) in export.tensors().iter() {
        let name = path.name();
        let described =
            describe(&name, spec, offset).map_err(|error| error.with_path(path.clone()))?;
        offset = described.data_offsets.1;
        object.serialize_entry(&name, &described).map_err(std::io::Error::from)?;
    }
    object.end().map_err(std::io::Error::from)?;

    // The reference implementation pads with spaces so that the data starts aligned.
    header.resize(header.len().next_multiple_of(8), b' ');
    let len = header.len() as u64;
    if len > MAX_HEADER_BYTES {
        return Err(error!(
            OverLimit,
            "the safetensors header would be {len} bytes, over the format's limit of {MAX_HEADER_BYTES}"
        )
        .with_hint(KEEP_IN_TWR));
    }
    out.write_all(&len.to_le_bytes())?;
    out.write_all(&header)?;
    export.tensors().iter().try_for_each(|tensor| export.copy(tensor, out))
}

fn metadata_as_text(
    metadata: &Attributes,
    export: &mut Export,
) -> serde_json::Map<String, serde_json::Value> {
    let entry = |(name, value): (&str, &Value)| {
        if value.as_str().is_none() {
            export.warn(format!(
                "metadata {name:?} is written as text, which is all that safetensors holds"
            ));
        }
        (name.to_owned(), show::text(value).into())
    };
    metadata.iter().map(entry).collect()
}

fn describe<'a>(name: &str, spec: &'a TensorSpec, offset: u64) -> Result<Described<'a>> {
    if name == METADATA_KEY {
        return Err(error!(Unsupported, "safetensors keeps the name {METADATA_KEY} for itself"));
    }
    let Some((dtype, _)) = DTYPES.iter().find(|(_, known)| known == spec.dtype()) else {
        let error = error!(Unsupported, "safetensors has no element type {}", spec.dtype());
        return Err(error.with_hint(KEEP_IN_TWR));
    };
    check_whole_bytes(spec)?;
    let end = offset.checked_add(spec.byte_len());
    let end = end.ok_or_else(|| error!(OverLimit, "the tensors pass the limit of 2^64 bytes"))?;
    Ok(Described { dtype, shape: spec.shape(), data_offsets: (offset, end) })
}

pub(super) fn check_whole_bytes(spec: &TensorSpec) -> Result<()> {
    if !spec.element_count().wrapping_mul(spec.dtype().bits().into()).is_multiple_of(8) {
        return Err(error!(
            Unsupported,
            "safetensors cannot hold {spec}, which ends within a byte"
        ));
    }
    Ok(())
}
