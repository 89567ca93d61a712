//! Deltas: the checksums of a base and a result, and the cheapest way from one to the other.

mod bits;
mod dense;
mod patch;
mod sparse;

use std::mem::take;

pub use self::patch::Patch;
use self::sparse::{SparseReader, SparseWriter};
use super::compress::{Compressor, Cut};
use super::error::{CodingError, Result, require};
use super::input::Input;
use super::kernels::Kernels;
use super::word::Word;
use super::{MAX_DELTA_OVERHEAD, Method, room};
use crate::DType;

/// The method and both checksums.
const HEADER_LEN: usize = 9;

/// The CRC-32s of a delta's base and of its result.
///
/// Deltas form a chain if each one's base is the result of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DeltaChecksums {
    base: u32,
    result: u32,
}

impl DeltaChecksums {
    /// Reads them from the start of a stored delta.
    pub fn of(stored: &[u8]) -> Result<Self> {
        Delta::parse(stored).map(|delta| delta.checksums)
    }

    /// The CRC of the block that the delta applies to.
    pub fn base(self) -> u32 {
        self.base
    }

    /// The CRC of the block that it gives.
    pub fn result(self) -> u32 {
        self.result
    }

    /// Refuses any block but the base.
    pub fn verify_base(self, base: &[u8]) -> Result<()> {
        match crc32fast::hash(base) {
            found if found == self.base => Ok(()),
            found if found == self.result => Err(CodingError::AlreadyApplied),
            found => Err(CodingError::WrongBase { expected: self.base, found }),
        }
    }

    fn verify_result(self, result: &[u8]) -> Result<()> {
        match crc32fast::hash(result) {
            found if found == self.result => Ok(()),
            found => Err(CodingError::WrongResult { expected: self.result, found }),
        }
    }
}

struct Delta<'a> {
    method: Method,
    checksums: DeltaChecksums,
    body: &'a [u8],
}

impl<'a> Delta<'a> {
    fn parse(stored: &'a [u8]) -> Result<Self> {
        let method = Method::of(stored)?;
        require(method.is_delta(), "it is not a delta")?;
        let mut input = Input(&stored[1..]);
        let base = u32::from_le_bytes(input.array()?);
        if method == Method::Unchanged {
            input.finish()?;
            return Ok(Self {
                method,
                checksums: DeltaChecksums { base, result: base },
                body: &[],
            });
        }
        let result = u32::from_le_bytes(input.array()?);
        Ok(Self { method, checksums: DeltaChecksums { base, result }, body: input.0 })
    }

    /// Verifies `base`, and then the length of the stored form.
    fn verify(&self, base: &[u8]) -> Result<()> {
        self.checksums.verify_base(base)?;
        let len = HEADER_LEN + self.body.len();
        require(len <= base.len() + MAX_DELTA_OVERHEAD, "it is longer than raw")
    }

    /// Reads a sparse body, and verifies its base. Reading goes first because it hides the wait for
    /// memory, but a wrong base is the error to report.
    fn read(&self, reader: &mut SparseReader, base: &[u8], target: &[u8]) -> Result<()> {
        let outcome = reader.read(self.body, base, target);
        self.verify(base).and(outcome)
    }
}

fn can_patch(block: &[u8]) -> bool {
    u32::try_from(block.len()).is_ok()
}

/// The shortest body so far. With no method it is the raw result, which is not written yet.
struct Best {
    method: Option<Method>,
    start: usize,
    len: usize,
}

impl Best {
    /// Gives way to the body that was just appended to `stored`.
    fn replace(&mut self, method: Method, stored: &mut Vec<u8>) {
        if self.method.replace(method).is_some() {
            stored.drain(self.start..self.start + self.len);
        }
        self.len = stored.len() - self.start;
    }
}

pub(super) struct Differ {
    writer: SparseWriter,
    reader: SparseReader,
    /// One logical block.
    block: Vec<u8>,
}

impl Differ {
    pub(super) fn new(kernels: &'static dyn Kernels) -> Self {
        let (writer, reader) = (SparseWriter::new(kernels), SparseReader::new(kernels));
        Self { writer, reader, block: Vec::new() }
    }

    pub(super) fn delta(
        &mut self,
        compressor: &mut Compressor,
        dtype: &DType,
        base: &[u8],
        new: &[u8],
        stored: &mut Vec<u8>,
    ) {
        let (start, body) = (stored.len(), stored.len() + HEADER_LEN);
        if base == new {
            stored.push(Method::Unchanged as u8);
            return stored.extend(crc32fast::hash(base).to_le_bytes());
        }
        stored.resize(body, 0);
        let method = self.write_body(compressor, dtype, base, new, stored);
        // By now both blocks are in the cache.
        let checksums = [base, new].map(|block| crc32fast::hash(block).to_le_bytes());
        stored[start] = method as u8;
        stored[start + 1..body].copy_from_slice(checksums.as_flattened());
    }

    /// Tries each method only if those before it left something to gain, and keeps the shortest
    /// body.
    fn write_body(
        &mut self,
        compressor: &mut Compressor,
        dtype: &DType,
        base: &[u8],
        new: &[u8],
        stored: &mut Vec<u8>,
    ) -> Method {
        let mut word = Word::of(dtype);
        if !new.len().is_multiple_of(word.width) {
            word = Word::of(&DType::UInt8);
        }
        let mut best = Best { method: None, start: stored.len(), len: new.len() + 1 };
        if self.writer.write(word, base, new, stored) {
            best.replace(Method::Sparse, stored);
        }
        if best.len > new.len() / 8 {
            let differences = room(&mut self.block, new.len());
            dense::subtract(word.width, base, new, differences);
            stored.push(word.width as u8);
            let cut = Cut::Words { width: word.width, skip: 0 };
            if compressor.compress_within(best.len - 2, cut, differences, stored) {
                best.replace(Method::Dense, stored);
            } else {
                stored.pop();
            }
        }
        if best.len > new.len() / 32
            && compressor.compress_within(best.len - 1, Cut::of(dtype), new, stored)
        {
            best.replace(Method::Replaced, stored);
        }
        best.method.unwrap_or_else(|| {
            stored.push(Method::Raw as u8);
            stored.extend_from_slice(new);
            Method::Replaced
        })
    }

    pub(super) fn apply(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        base: &[u8],
        new: &mut [u8],
    ) -> Result<()> {
        let delta = Delta::parse(stored)?;
        self.decode(compressor, &delta, base, new)
    }

    pub(super) fn apply_in_place(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        block: &mut [u8],
    ) -> Result<()> {
        let delta = Delta::parse(stored)?;
        match delta.method {
            Method::Unchanged => delta.verify(block),
            Method::Sparse => {
                delta.read(&mut self.reader, block, block)?;
                self.make_changes(delta.checksums, block)
            }
            _ => self.decode_aside(compressor, &delta, block).map(|new| block.copy_from_slice(new)),
        }
    }

    pub(super) fn apply_reversibly(
        &mut self,
        stored: &[u8],
        block: &mut [u8],
    ) -> Result<Option<Patch>> {
        let delta = Delta::parse(stored)?;
        let back = DeltaChecksums { base: delta.checksums.result, result: delta.checksums.base };
        match delta.method {
            Method::Unchanged => {
                delta.verify(block).map(|()| Some(Patch::unchanged(back, block.len())))
            }
            Method::Sparse if can_patch(block) => {
                delta.read(&mut self.reader, block, block)?;
                if self.reader.listed_bytes() > block.len() / 2 {
                    return Ok(None);
                }
                let patch = Patch::new(back, &self.reader, block);
                self.make_changes(delta.checksums, block).map(|()| Some(patch))
            }
            _ => Ok(None),
        }
    }

    /// Touching only the words that the reader has listed leaves most cache lines clean.
    fn make_changes(&self, checksums: DeltaChecksums, block: &mut [u8]) -> Result<()> {
        self.reader.add_to(block);
        checksums.verify_result(block).inspect_err(|_| self.reader.take_from(block))
    }

    pub(super) fn check(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        base: &[u8],
    ) -> Result<()> {
        let delta = Delta::parse(stored)?;
        match delta.method {
            Method::Unchanged => delta.verify(base),
            _ => self.decode_aside(compressor, &delta, base).map(drop),
        }
    }

    pub(super) fn prepare(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        base: &[u8],
    ) -> Result<Option<Patch>> {
        self.check(compressor, stored, base)?;
        let Delta { method, checksums, .. } = Delta::parse(stored)?;
        Ok(match method {
            Method::Unchanged => Some(Patch::unchanged(checksums, base.len())),
            // Checking left both the changes and the result in scratch memory.
            Method::Sparse if can_patch(base) => {
                Some(Patch::new(checksums, &self.reader, &self.block[..base.len()]))
            }
            _ => None,
        })
    }

    fn decode_aside(
        &mut self,
        compressor: &mut Compressor,
        delta: &Delta<'_>,
        base: &[u8],
    ) -> Result<&[u8]> {
        let mut block = take(&mut self.block);
        let outcome = self.decode(compressor, delta, base, room(&mut block, base.len()));
        self.block = block;
        outcome.map(|()| &self.block[..base.len()])
    }

    /// Writes and verifies the result of a delta.
    fn decode(
        &mut self,
        compressor: &mut Compressor,
        delta: &Delta<'_>,
        base: &[u8],
        new: &mut [u8],
    ) -> Result<()> {
        match delta.method {
            Method::Unchanged => return delta.verify(base).map(|()| new.copy_from_slice(base)),
            Method::Sparse => {
                delta.read(&mut self.reader, base, new)?;
                new.copy_from_slice(base);
                self.reader.add_to(new);
            }
            Method::Dense => {
                delta.verify(base)?;
                let mut input = Input(delta.body);
                let width = Word::parse(input.byte()?, 0, 0)?.fitting(base)?.width;
                compressor.decompress(input.0, new)?;
                dense::add(width, base, new);
            }
            _ => delta.verify(base).and_then(|()| compressor.decompress(delta.body, new))?,
        }
        delta.checksums.verify_result(new)
    }
}
