//! Reads a header, and checks that its tensors cover the rest of the file exactly once.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;

use serde::Deserialize;
use tensorwire_codec::{
    Attributes, Brief, Head, ItemPath, Key, Limits, Preamble, TensorSpec, check_headroom,
};

use super::json;
use super::rules::{DTYPES, MAX_HEADER_BYTES, METADATA_KEY, check_whole_bytes};
use crate::Result;
use crate::error::{DOWNLOAD_AGAIN, error};
use crate::limits::check_descriptor_bytes;
use crate::memory::Grow;
use crate::table::{ENTRY_BYTES, Entry, Table};
use crate::window::{Window, read_error};

const NOT_JSON: &str = "the safetensors header is not valid JSON";

#[derive(Deserialize)]
struct Described<'a> {
    #[serde(borrow)]
    dtype: Cow<'a, str>,
    shape: Vec<u64>,
    data_offsets: (u64, u64),
}

/// The format has no signature: it starts with a length, whose high bytes are zero, and an object.
pub(crate) fn recognise(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, _, 0, 0, 0, header @ ..] if header.trim_ascii_start().starts_with(b"{"))
}

pub(crate) fn open(file: Window, limits: &Limits) -> Result<Table> {
    let (metadata, entries) = read_header(file.clone(), limits)?;
    Ok(Table::new(Preamble::default().with_metadata(metadata), entries, file))
}

/// The metadata, and the tensors in the order of their bytes.
pub(super) fn read_header(mut file: Window, limits: &Limits) -> Result<(Attributes, Vec<Entry>)> {
    let mut len = [0; 8];
    file.read_exact(&mut len).map_err(read_error)?;
    let len = u64::from_le_bytes(len);
    if len > MAX_HEADER_BYTES {
        return Err(error!(
            OverLimit,
            "a safetensors header of {len} bytes is over the format's limit of {MAX_HEADER_BYTES}"
        ));
    }
    let data_start = 8 + len;
    if data_start > file.len() {
        let found = file.len();
        let error = error!(
            Truncated,
            "truncated: the header ends at byte {data_start}, the file at {found}"
        );
        return Err(error.with_hint(DOWNLOAD_AGAIN));
    }
    check_headroom(len)?;
    let mut header = vec![0; len as usize];
    file.read_exact(&mut header).map_err(read_error)?;
    let header = str::from_utf8(&header)
        .map_err(|cause| error!(Invalid, "{NOT_JSON}: {cause}").with_cause(cause))?;

    let (mut names, mut metadata, mut entries) = (HashSet::new(), Attributes::new(), Vec::new());
    json::for_each_entry(header, NOT_JSON, |name, json| {
        let key = Key::from(&name);
        if !names.grow(name.len())?.insert(key.clone()) {
            return Err(error!(Invalid, "duplicate name: the header lists '{}' twice", Brief(key)));
        } else if name == METADATA_KEY {
            metadata = parse_metadata(json, limits)?;
        } else {
            check_descriptor_bytes(limits, "a tensor's entry", (name.len() + json.len()) as u64)?;
            let entry =
                parse_entry(&key, json, data_start).map_err(|e| e.with_path([key].into()))?;
            entries.grow(ENTRY_BYTES)?.push(entry);
        }
        Ok(())
    })?;
    // Sorting takes a second buffer.
    check_headroom(size_of_val(&entries[..]) as u64)?;
    entries.sort_by_key(|entry| (entry.span.start, entry.span.end));
    check_cover(&entries, data_start, file.len())?;
    Ok((metadata, entries))
}

fn parse_metadata(json: &str, limits: &Limits) -> Result<Attributes> {
    const COMPLAINT: &str = "__metadata__ must map names to strings";
    check_descriptor_bytes(limits, "the metadata", json.len() as u64)?;
    let mut entries = Vec::new();
    if json != "null" {
        json::for_each_entry(json, COMPLAINT, |name, text| {
            entries.grow(0)?.push((name, json::text(text, COMPLAINT)?.into()));
            Ok(())
        })?;
    }
    Ok(Attributes::from_entries(entries)?)
}

fn parse_entry(name: &Key, json: &str, data_start: u64) -> Result<Entry> {
    let Described { dtype, shape, data_offsets: (start, end) } =
        json::parse(json, "the header's entry is not a tensor")?;
    let Some((_, dtype)) = DTYPES.iter().find(|(known, _)| *known == dtype) else {
        return Err(error!(Unsupported, "unknown safetensors element type \"{}\"", Brief(dtype)));
    };
    let spec = TensorSpec::new(dtype.clone(), shape)?;
    check_whole_bytes(&spec)?;
    let needed = spec.byte_len();
    match end.checked_add(data_start) {
        Some(file_end) if end.checked_sub(start) == Some(needed) => {
            Ok(Entry::new(Head::keyed(name, spec), file_end - needed..file_end))
        }
        _ => Err(error!(
            Invalid,
            "{spec} needs {needed} bytes, but its offsets are {start} to {end}"
        )),
    }
}

fn check_cover(entries: &[Entry], data_start: u64, file_len: u64) -> Result<()> {
    let path = |entry: &Entry| entry.head.key().into_iter().collect::<ItemPath>();
    let mut end = data_start;
    for (i, entry) in entries.iter().enumerate() {
        let start = entry.span.start;
        let fault = if start < end {
            error!(
                Invalid,
                "the bytes of '{}' and '{}' overlap",
                Brief(path(&entries[i - 1])),
                Brief(path(entry))
            )
        } else if start > end {
            error!(Invalid, "a gap of {} bytes before the tensor belongs to no tensor", start - end)
        } else if entry.span.end > file_len {
            let needed = entries.iter().map(|entry| entry.span.end).fold(0, u64::max);
            error!(Truncated, "truncated: the file has {file_len} of its {needed} bytes")
                .with_hint(DOWNLOAD_AGAIN)
        } else {
            end = entry.span.end;
            continue;
        };
        return Err(fault.with_path(path(entry)).with_offset(start));
    }
    if end < file_len {
        let extra = file_len - end;
        return Err(
            error!(TrailingBytes, "{extra} trailing bytes follow the last tensor").with_offset(end)
        );
    }
    Ok(())
}
