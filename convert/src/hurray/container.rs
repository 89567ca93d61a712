//! What a Hurray file has around its tensors: a header, then metadata, an index and a trailer.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

use bytes::{Buf, BufMut};
use tensorwire_codec::{Attributes, Brief, Limits};

use super::attributes::{self, FILE_ALIGNMENT, SORTED_INDEX};
use super::fields::{Fields, check_name, put_name};
use super::metadata;
use super::refusal::{cannot_hold, narrow};
use crate::Result;
use crate::error::error;
use crate::limits::check_descriptor_bytes;
use crate::memory::Grow;

pub(super) const MAGIC: &[u8] = b"HRRYFILE";
const HEADER_BYTES: u64 = 64;
const TRAILER_BYTES: u64 = 40;
/// An entry of the index, without its name.
const ENTRY_BYTES: usize = 34;
const MAX_INDEX_BYTES: u64 = 1 << 30;
const USUAL_ALIGNMENT: u32 = 4096;

const HAS_METADATA: u32 = 1;
const IS_SORTED: u32 = 2;
const HAS_CRC: u32 = 4;

/// How a file places its buffers and orders its index.
#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) alignment: u32,
    is_sorted: bool,
}

impl Options {
    fn new(alignment: u32, is_sorted: bool) -> Result<Self> {
        if !alignment.is_power_of_two() || !(USUAL_ALIGNMENT..=2 << 20).contains(&alignment) {
            return Err(error!(
                Invalid,
                "a Hurray file cannot align its buffers to {alignment} bytes"
            ));
        }
        Ok(Self { alignment, is_sorted })
    }

    /// Keeps the options with the first item, since the file's metadata is the user's own.
    pub(super) fn record(self, attributes: &mut Attributes) {
        if self.alignment != USUAL_ALIGNMENT {
            attributes.insert(FILE_ALIGNMENT, self.alignment);
        }
        if self.is_sorted {
            attributes.insert(SORTED_INDEX, true);
        }
    }

    /// The reverse of [`record`](Self::record).
    pub(super) fn restore(attributes: &Attributes) -> Result<Self> {
        let alignment = attributes::integer(attributes, FILE_ALIGNMENT)?.unwrap_or(USUAL_ALIGNMENT);
        Self::new(alignment, attributes::flag(attributes, SORTED_INDEX))
    }
}

/// One tensor or composite head in the index.
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) descriptor: Range<u64>,
    pub(super) data: Range<u64>,
}

/// All that a file says outside its tensors.
pub(super) struct Contents {
    pub(super) options: Options,
    pub(super) metadata: Attributes,
    /// In the order of their descriptors. They do not overlap, and lie before the metadata.
    pub(super) entries: Vec<Entry>,
    pub(super) names: HashSet<String>,
}

impl Contents {
    /// Reads and checks the header, trailer, index and metadata of a file of `len` bytes.
    pub(super) fn read(file: &mut (impl Read + Seek), len: u64, limits: &Limits) -> Result<Self> {
        let mut section = |range: Range<u64>| {
            let mut bytes = Vec::new();
            file.seek(SeekFrom::Start(range.start))?;
            file.take(range.end - range.start).read_to_end(&mut bytes).map(|_| bytes)
        };
        let no_trailer = || error!(Truncated, "the Hurray file is truncated: it has no trailer");
        let end = len
            .checked_sub(TRAILER_BYTES)
            .filter(|&end| end >= HEADER_BYTES)
            .ok_or_else(no_trailer)?;
        let (header, trailer) = (section(0..HEADER_BYTES)?, section(end..len)?);
        if header.len() as u64 != HEADER_BYTES || trailer.get(36..) != Some(&hurray_core::MAGIC) {
            return Err(no_trailer());
        }
        let (version, flags) = (header[8], (&header[12..]).get_u32_le());
        if version > 1 || flags & !(HAS_METADATA | IS_SORTED | HAS_CRC) != 0 {
            return Err(error!(
                Unsupported,
                "unknown kind of Hurray file: version {version}, flags {flags:#x}"
            ));
        }
        let options = Options::new((&header[16..]).get_u32_le(), flags & IS_SORTED != 0)?;

        let mut fields = &trailer[..];
        let index = span(fields.get_u64_le(), fields.get_u64_le());
        let table = span(fields.get_u64_le(), fields.get_u32_le().into());
        let stored = fields.get_u32_le();
        check_within("the index", &index, HEADER_BYTES..end)?;
        if index.end - index.start > MAX_INDEX_BYTES {
            return Err(error!(
                OverLimit,
                "the index is over the limit of {MAX_INDEX_BYTES} bytes"
            ));
        }
        let listing = section(index.clone())?;
        let computed = if flags & HAS_CRC != 0 { crc32c::crc32c(&listing) } else { 0 };
        if computed != stored {
            let cause = error!(
                Damaged,
                "the Hurray index is damaged: its checksum is {computed:#010x}, not {stored:#010x}"
            );
            return Err(cause.with_offset(index.start));
        }
        // hurray-io writes metadata without setting its flag, so only the trailer tells.
        let (metadata, tensors_end) = if table == (0..0) && flags & HAS_METADATA == 0 {
            (Attributes::new(), index.start)
        } else {
            check_within("the metadata", &table, HEADER_BYTES..index.start)?;
            check_descriptor_bytes(limits, "the metadata", table.end - table.start)?;
            let parsed = metadata::import(&section(table.clone())?);
            (parsed.map_err(|cause| cause.with_offset(table.start))?, table.start)
        };
        let (entries, names) =
            read_index(&listing, tensors_end).map_err(|cause| cause.with_offset(index.start))?;
        Ok(Self { options, metadata, entries, names })
    }
}

fn read_index(bytes: &[u8], tensors_end: u64) -> Result<(Vec<Entry>, HashSet<String>)> {
    let mut fields = Fields::new(bytes, "index");
    let (mut entries, mut names) = (Vec::new(), HashSet::new());
    for _ in 0..fields.read(Buf::try_get_u64_le)? {
        let name = fields.name()?;
        let descriptor =
            span(fields.read(Buf::try_get_u64_le)?, fields.read(Buf::try_get_u32_le)?.into());
        let data = span(fields.read(Buf::try_get_u64_le)?, fields.read(Buf::try_get_u64_le)?);
        let _reserved = fields.read(Buf::try_get_u32_le)?;
        if !names.grow(name.len())?.insert(name.to_owned()) {
            return Err(error!(
                Invalid,
                "the Hurray index has the duplicate name \"{}\"",
                Brief(name)
            ));
        }
        entries.grow(name.len())?.push(Entry { name: name.to_owned(), descriptor, data });
    }
    fields.finish()?;
    entries.sort_unstable_by_key(|entry| entry.descriptor.start);
    let mut free = HEADER_BYTES;
    for Entry { name, descriptor, data } in &mut entries {
        if data.is_empty() {
            *data = descriptor.end..descriptor.end;
        }
        let name = Brief(name);
        check_within(format_args!("the descriptor of \"{name}\""), descriptor, free..tensors_end)?;
        check_within(format_args!("the data of \"{name}\""), data, descriptor.end..tensors_end)?;
        free = data.end;
    }
    Ok((entries, names))
}

fn span(start: u64, len: u64) -> Range<u64> {
    start..start.saturating_add(len)
}

fn check_within(what: impl Display, range: &Range<u64>, room: Range<u64>) -> Result<()> {
    if range.start < room.start || range.end > room.end {
        return Err(error!(
            Invalid,
            "{what} is out of bounds: bytes {range:?} are not within {room:?}"
        ));
    }
    Ok(())
}

/// The end of a file that is being written.
pub(super) struct Footer {
    /// Empty if there is no metadata.
    metadata: Vec<u8>,
    entries: Vec<Entry>,
    names: HashSet<String>,
}

impl Footer {
    pub(super) fn new(metadata: Vec<u8>) -> Self {
        Self { metadata, entries: Vec::new(), names: HashSet::new() }
    }

    pub(super) fn header(&self, options: Options) -> Vec<u8> {
        let has_metadata = if self.metadata.is_empty() { 0 } else { HAS_METADATA };
        let mut header = [MAGIC, &[1, 0, 0, 0]].concat();
        header.put_u32_le(HAS_CRC | has_metadata | if options.is_sorted { IS_SORTED } else { 0 });
        header.put_u32_le(options.alignment);
        header.put_u64_le(HEADER_BYTES);
        // The count of tensors is not known yet.
        header.put_u64_le(u64::MAX);
        header.resize(HEADER_BYTES as usize, 0);
        header
    }

    pub(super) fn add(&mut self, entry: Entry) -> Result<()> {
        check_name(&entry.name)?;
        if !self.names.grow(entry.name.len())?.insert(entry.name.clone()) {
            return Err(cannot_hold(format_args!(
                "two items with the name \"{}\"",
                Brief(entry.name)
            )));
        }
        self.entries.grow(0)?.push(entry);
        Ok(())
    }

    /// The metadata, index and trailer, for a file that has `offset` bytes so far, a multiple of 8.
    pub(super) fn encode(mut self, options: Options, offset: u64) -> Result<Vec<u8>> {
        let metadata_len = narrow(self.metadata.len() as u64, "the metadata's length")?;
        let mut bytes = self.metadata;
        let index_start = bytes.len().next_multiple_of(8);
        let index_len: usize =
            self.entries.iter().map(|entry| entry.name.len() + ENTRY_BYTES).sum();
        let rest = index_len + 16 + TRAILER_BYTES as usize;
        bytes.try_reserve_exact(rest).map_err(std::io::Error::from)?;
        bytes.resize(index_start, 0);
        if options.is_sorted {
            self.entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        }
        bytes.put_u64_le(self.entries.len() as u64);
        for Entry { name, descriptor, data } in &self.entries {
            put_name(&mut bytes, name)?;
            bytes.put_u64_le(descriptor.start);
            bytes.put_u32_le((descriptor.end - descriptor.start) as u32);
            bytes.put_u64_le(data.start);
            bytes.put_u64_le(data.end - data.start);
            bytes.put_u32_le(0);
        }
        let (index_len, crc) = (bytes.len() - index_start, crc32c::crc32c(&bytes[index_start..]));
        bytes.put_u64_le(offset + index_start as u64);
        bytes.put_u64_le(index_len as u64);
        bytes.put_u64_le(if metadata_len == 0 { 0 } else { offset });
        bytes.put_u32_le(metadata_len);
        bytes.put_u32_le(crc);
        bytes.put_u32_le(0);
        bytes.put_slice(&hurray_core::MAGIC);
        Ok(bytes)
    }
}
