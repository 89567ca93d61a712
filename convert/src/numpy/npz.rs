//! `.npz` archives. Every member's header is read on opening, so one that cannot be read refuses
//! the whole archive; a member's CRC is checked when its payload is read.

use std::cell::Cell;
use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::rc::Rc;

use tensorwire_codec::{Brief, Head, Preamble, check_headroom};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, System, ZipArchive, ZipWriter};

use super::header::{self, MAGIC};
use crate::error::{DOWNLOAD_AGAIN, error};
use crate::flat::Export;
use crate::memory::Grow;
use crate::table::{ENTRY_BYTES, Entry, Member, Table};
use crate::window::{Window, read_error};
use crate::{Error, Result, sniff};

const SUFFIX: &str = ".npy";
/// About what the zip crate keeps for each member, besides its name.
const RECORD_BYTES: u64 = 400;

pub(crate) fn open(file: Window) -> Result<Table> {
    let mut archive = open_zip(file.clone())?;
    if archive.has_duplicate_names() {
        return Err(error!(
            Invalid,
            "duplicate name: two members of the archive have the same name"
        ));
    }
    let (mut entries, mut keys) = (Vec::new(), HashSet::new());
    for index in 0..archive.len() {
        let name = archive.by_index_data(index)?.name()?.into_owned();
        let entry = read_member(&mut archive, index, &name, &file).map_err(|e| e.within(&name))?;
        if let Some(key) = entry.as_ref().and_then(|entry| entry.head.key())
            && !keys.grow(name.len())?.insert(key.clone())
        {
            return Err(error!(
                Invalid,
                "duplicate name: the archive holds '{}' twice",
                Brief(key)
            ));
        }
        entries.grow(ENTRY_BYTES)?.extend(entry);
    }
    // Members that share bytes could make a small archive stand for an unbounded amount of data.
    check_headroom(16 * entries.len() as u64)?;
    let mut spans: Vec<_> =
        entries.iter().map(|entry| (entry.span.start, entry.span.end)).collect();
    spans.sort_unstable();
    if let Some(pair) = spans.windows(2).find(|pair| pair[0].1 > pair[1].0) {
        return Err(error!(Invalid, "two members of the archive overlap").with_offset(pair[1].0));
    }
    Ok(Table::new(Preamble::default(), entries, file))
}

/// Reads the archive's directory, and refuses what `torch.save` writes.
pub(crate) fn open_zip(file: Window) -> Result<ZipArchive<Metered>> {
    let exhausted = Rc::new(Cell::new(None));
    let archive =
        ZipArchive::new(Metered { file: BufReader::new(file), exhausted: Rc::clone(&exhausted) });
    exhausted.take().map_or(Ok(()), Err)?;
    let archive = archive.map_err(|cause| {
        error!(Truncated, "the zip archive is truncated or damaged: {cause}")
            .with_cause(cause)
            .with_hint(DOWNLOAD_AGAIN)
    })?;
    if archive.file_names_raw().any(|name| name.ends_with(b"/data.pkl")) {
        return Err(sniff::pickled("a zip archive from torch.save"));
    }
    Ok(archive)
}

/// A file for the zip crate, whose allocations cannot fail: it is denied the records that it would
/// have no room for.
pub(crate) struct Metered {
    file: BufReader<Window>,
    /// The crate would take this for a damaged record.
    exhausted: Rc<Cell<Option<tensorwire_codec::Error>>>,
}

impl Read for Metered {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        const SHORTEST_RECORD: u64 = 46;
        // A zip64 end record has a count, from which the crate's table is sized at once.
        let ahead = self.file.fill_buf()?.strip_prefix(b"PK\x06\x06");
        let count = ahead.and_then(|record| record.get(28..)?.first_chunk().copied());
        let most = self.file.get_ref().len() / SHORTEST_RECORD;
        let members = count.map_or(0, u64::from_le_bytes).min(most);
        if let Err(error) = check_headroom(members * RECORD_BYTES + 8 * out.len() as u64) {
            self.exhausted.set(Some(error.clone()));
            return Err(error.into());
        }
        self.file.read(out)
    }
}

impl Seek for Metered {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }

    fn stream_position(&mut self) -> io::Result<u64> {
        self.file.stream_position()
    }
}

/// The member's tensor, or `None` for a folder or a file manager's litter.
fn read_member(
    archive: &mut ZipArchive<Metered>,
    index: usize,
    name: &str,
    file: &Window,
) -> Result<Option<Entry>> {
    let member = archive.by_index_raw(index)?;
    if member.is_dir() {
        return Ok(None);
    }
    if member.encrypted() {
        return Err(error!(Unsupported, "the member is encrypted"));
    }
    let deflated = match member.compression() {
        CompressionMethod::Stored => false,
        CompressionMethod::Deflated => true,
        other => {
            let error = error!(Unsupported, "the member's compression, {other}, is not deflate");
            return Err(error.with_hint("save the archive again with numpy.savez_compressed"));
        }
    };
    let start = member.data_start().unwrap_or(u64::MAX);
    let Some(end) = start.checked_add(member.compressed_size()).filter(|&end| end <= file.len())
    else {
        return Err(error!(Truncated, "truncated: the member passes the end of the archive"));
    };

    let (mut bytes, mut magic) = (file.slice(start..end).inflate(deflated), Vec::new());
    bytes.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic).map_err(read_error)?;
    if magic != MAGIC {
        if is_litter(name) {
            return Ok(None);
        }
        let start = sniff::read_start(magic.chain(bytes))?;
        return Err(sniff::refusal(&start, "a NumPy array"));
    }
    let header = header::read(bytes, member.size())?;
    Ok(Some(Entry {
        swap_bytes: header.swap_bytes,
        member: Some(Member { deflated, header_bytes: header.byte_len, crc: member.crc32() }),
        ..Entry::new(
            Head::keyed(name.strip_suffix(SUFFIX).unwrap_or(name), header.spec),
            start..end,
        )
    }))
}

/// Whether macOS or Windows added this member when someone zipped the arrays again.
fn is_litter(name: &str) -> bool {
    let file_name = name.rsplit(['/', '\\']).next().unwrap_or(name);
    name.starts_with("__MACOSX/")
        || file_name.starts_with("._")
        || [".DS_Store", "Thumbs.db", "desktop.ini"].contains(&file_name)
}

/// Stores the tensors uncompressed, as `numpy.savez` does, with a fixed date.
pub(crate) fn write(export: &mut Export, out: &mut dyn Write) -> Result<()> {
    let tensors = export.tensors();
    let mut directory_bytes = 0;
    for (path, spec) in tensors.iter() {
        let name = path.name();
        directory_bytes += 2 * (name.len() as u64 + RECORD_BYTES);
        let refusal = check_name(&name).and_then(|()| header::encode(spec));
        refusal.map_err(|error| error.with_path(path.clone()))?;
    }
    check_headroom(directory_bytes)?;
    export.drop_metadata();

    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Stored)
        .last_modified_time(DateTime::default())
        .system(System::Unix);
    let failed = Cell::new(false);
    let mut archive = ZipWriter::new_stream(UnlessFailed { out, failed: &failed });
    let written = tensors.iter().try_for_each(|tensor @ (path, spec)| {
        let header = header::encode(spec)?;
        let large = header.len() as u64 + spec.byte_len() >= u32::MAX.into();
        archive.start_file(path.name() + SUFFIX, options.large_file(large))?;
        archive.write_all(&header)?;
        export.copy(tensor, &mut archive)
    });
    written.inspect_err(|_| failed.set(true))?;
    archive.finish()?;
    Ok(())
}

fn check_name(name: &str) -> Result<()> {
    // Python's zipfile ends a name at its first NUL.
    if name.contains('\0') || name.len() + SUFFIX.len() > u16::MAX.into() {
        return Err(error!(
            Unsupported,
            "a name in an .npz file has no NUL and at most 65,531 bytes"
        ));
    }
    Ok(())
}

/// A `ZipWriter` completes its archive when dropped, which would make a failed output look whole.
/// This swallows whatever is written after a failure.
struct UnlessFailed<'a> {
    out: &'a mut dyn Write,
    failed: &'a Cell<bool>,
}

impl Write for UnlessFailed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.failed.get() {
            self.out.write_all(bytes).inspect_err(|_| self.failed.set(true))?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<ZipError> for Error {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::Io(error) => read_error(error),
            other => error!(Damaged, "damaged: {other}").with_cause(other),
        }
    }
}
