//! Writes the header from a listing, then streams the tensors.
//!
//! Every tensor starts at a multiple of its element's size, so that a reader can map it. The format
//! has no padding, so where the listing's order would misalign one, the tensors of odd lengths wait
//! in temporary files and go last, widest elements first.

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufWriter, Seek, Write};

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};
use tensorwire_codec::{Attributes, TensorSpec};

use super::rules::{DTYPES, MAX_HEADER_BYTES, METADATA_KEY, check_whole_bytes};
use crate::error::{KEEP_IN_TWR, error};
use crate::flat::{Export, Planned};
use crate::walk::is_python_type;
use crate::{Result, memory, show};

#[derive(Serialize)]
struct Described<'a> {
    dtype: &'a str,
    shape: &'a [u64],
    data_offsets: (u64, u64),
}

/// When a tensor is written. Within a turn, tensors keep their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    AsRead,
    /// After all others, by the size of its elements.
    Deferred(Reverse<u64>),
}

pub(crate) fn write(export: &mut Export, out: &mut dyn Write) -> Result<()> {
    let (metadata, tensors) = (metadata(export)?, export.tensors());
    write_part(export, &metadata, &tensors, out)
}

/// The export's metadata, with a warning of what is not text.
pub(super) fn metadata(export: &mut Export) -> Result<Attributes> {
    let changed = export
        .metadata()
        .iter()
        .filter(|(name, value)| value.as_str().is_none() && !is_python_type(name));
    if let Some(names) = show::some_names(changed.map(|(name, _)| name)) {
        export.warn(format!(
            "metadata is written as text, which is all that safetensors holds: {names}"
        ));
    }
    memory::copy_of(export.metadata())
}

/// Writes a file of `tensors`, which are the export's next.
pub(super) fn write_part(
    export: &mut Export,
    metadata: &Attributes,
    tensors: &[Planned],
    out: &mut dyn Write,
) -> Result<()> {
    let (header, turn) = (header(metadata, tensors)?, turns(tensors));
    out.write_all(&(header.len() as u64).to_le_bytes())?;
    out.write_all(&header)?;

    let mut deferred = BTreeMap::new();
    for tensor @ (_, spec) in tensors {
        let out: &mut dyn Write = match deferred.entry(turn(spec)) {
            entry if *entry.key() == Turn::AsRead => &mut *out,
            Entry::Occupied(file) => file.into_mut(),
            Entry::Vacant(place) => place.insert(BufWriter::new(export.spool_file()?)),
        };
        export.copy(tensor, out)?;
    }
    for mut file in deferred.into_values() {
        file.rewind()?;
        io::copy(file.get_mut(), out)?;
    }
    Ok(())
}

/// The rule that gives each of `tensors` its turn.
fn turns(tensors: &[Planned]) -> impl Fn(&TensorSpec) -> Turn + use<> {
    let alignment = |spec: &TensorSpec| u64::from(spec.dtype().bits().div_ceil(8));
    let widest = tensors.iter().map(|(_, spec)| alignment(spec)).max().unwrap_or(1);
    let end_if_aligned = tensors.iter().try_fold(0u64, |offset, (_, spec)| {
        offset.is_multiple_of(alignment(spec)).then(|| offset.wrapping_add(spec.byte_len()))
    });
    move |spec| match end_if_aligned.is_some() || spec.byte_len().is_multiple_of(widest) {
        true => Turn::AsRead,
        false => Turn::Deferred(Reverse(alignment(spec))),
    }
}

/// The padded header for `tensors`, or the refusal of one of them.
pub(super) fn header(metadata: &Attributes, tensors: &[Planned]) -> Result<Vec<u8>> {
    let turn = &turns(tensors);
    let turns: BTreeSet<_> = tensors.iter().map(|(_, spec)| turn(spec)).collect();
    let tensors =
        turns.into_iter().flat_map(|now| tensors.iter().filter(move |(_, spec)| turn(spec) == now));
    let mut header = Bounded(Vec::new());
    let mut json = serde_json::Serializer::new(&mut header);
    let mut object = json.serialize_map(None).map_err(io::Error::from)?;
    if !metadata.is_empty() {
        object.serialize_entry(METADATA_KEY, &AsText(metadata)).map_err(io::Error::from)?;
    }
    let mut offset = 0;
    for (path, spec) in tensors {
        let name = path.name();
        let described =
            describe(&name, spec, offset).map_err(|error| error.with_path(path.clone()))?;
        offset = described.data_offsets.1;
        object.serialize_entry(&name, &described).map_err(io::Error::from)?;
    }
    object.end().map_err(io::Error::from)?;
    // The reference implementation pads with spaces so that the data starts aligned.
    header.write_all(&[b' '; 8][..header.0.len().wrapping_neg() % 8])?;
    Ok(header.0)
}

/// Metadata with every value as text.
struct AsText<'a>(&'a Attributes);

impl Serialize for AsText<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, show::Text(value))))
    }
}

/// A header that is refused as soon as it is too long.
struct Bounded(Vec<u8>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if (self.0.len() + bytes.len()) as u64 > MAX_HEADER_BYTES {
            let error = error!(
                OverLimit,
                "the safetensors header would be over the format's limit of {MAX_HEADER_BYTES} bytes"
            );
            return Err(io::Error::other(error.with_hint(KEEP_IN_TWR)));
        }
        self.0.try_reserve(bytes.len())?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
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
