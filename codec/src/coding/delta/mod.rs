//! Deltas: the checksums of a base and a result, and the cheapest way from one to the other.

mod bits;
mod dense;
mod sparse;

use std::mem::take;

use self::sparse::{SparseReader, SparseWriter};
use super::compress::{Compressor, Cut};
use super::error::{CodingError, Result, require};
use super::input::Input;
use super::kernels::Kernels;
use super::word::Word;
use super::{MAX_DELTA_OVERHEAD, Method, room};
use crate::DType;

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

    fn verify_base(self, base: &[u8]) -> Result<()> {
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

    /// Parses a delta that is about to be applied to `base`.
    fn for_base(stored: &'a [u8], base: &[u8]) -> Result<Self> {
        let delta = Self::parse(stored)?;
        delta.checksums.verify_base(base)?;
        require(stored.len() <= base.len() + MAX_DELTA_OVERHEAD, "it is longer than raw")?;
        Ok(delta)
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
        let start = stored.len();
        stored.push(Method::Unchanged as u8);
        stored.extend(crc32fast::hash(base).to_le_bytes());
        if base == new {
            return;
        }
        stored.extend(crc32fast::hash(new).to_le_bytes());
        let body = stored.len();
        let mut word = Word::of(dtype);
        if !new.len().is_multiple_of(word.width) {
            word = Word::of(&DType::UInt8);
        }

        // Each method is tried only if the ones before it left something to gain, and replaces them
        // only if it is shorter.
        let (mut method, mut len) = (None, new.len() + 1);
        let mut keep = |next, stored: &mut Vec<u8>| {
            if method.replace(next).is_some() {
                stored.drain(body..body + len);
            }
            len = stored.len() - body;
            len
        };
        let mut best = new.len() + 1;
        if self.writer.write(word, base, new, stored) {
            best = keep(Method::Sparse, stored);
        }
        if best > new.len() / 8 {
            let differences = room(&mut self.block, new.len());
            dense::subtract(word.width, base, new, differences);
            stored.push(word.width as u8);
            let cut = Cut::Words { width: word.width, skip: 0 };
            if compressor.compress_within(best.saturating_sub(2), cut, differences, stored) {
                best = keep(Method::Dense, stored);
            } else {
                stored.pop();
            }
        }
        if best > new.len() / 32
            && compressor.compress_within(best - 1, Cut::of(dtype), new, stored)
        {
            keep(Method::Replaced, stored);
        }
        if method.is_none() {
            stored.push(Method::Raw as u8);
            stored.extend_from_slice(new);
        }
        stored[start] = method.unwrap_or(Method::Replaced) as u8;
    }

    pub(super) fn apply(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        base: &[u8],
        new: &mut [u8],
    ) -> Result<()> {
        let delta = Delta::for_base(stored, base)?;
        if delta.method == Method::Unchanged {
            new.copy_from_slice(base);
            return Ok(());
        }
        self.decode(compressor, &delta, base, new)
    }

    pub(super) fn apply_in_place(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        block: &mut [u8],
    ) -> Result<()> {
        let delta = Delta::for_base(stored, block)?;
        match delta.method {
            Method::Unchanged => Ok(()),
            // Touching only the words that change leaves most cache lines clean.
            Method::Sparse => {
                let changes = self.reader.read(delta.body, block)?;
                changes.add_to(block);
                delta.checksums.verify_result(block).inspect_err(|_| changes.take_from(block))
            }
            _ => self.decode_aside(compressor, &delta, block).map(|new| block.copy_from_slice(new)),
        }
    }

    pub(super) fn check(
        &mut self,
        compressor: &mut Compressor,
        stored: &[u8],
        base: &[u8],
    ) -> Result<()> {
        let delta = Delta::for_base(stored, base)?;
        if delta.method != Method::Unchanged {
            self.decode_aside(compressor, &delta, base)?;
        }
        Ok(())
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

    /// Writes and verifies the result of a delta that has a body.
    fn decode(
        &mut self,
        compressor: &mut Compressor,
        delta: &Delta<'_>,
        base: &[u8],
        new: &mut [u8],
    ) -> Result<()> {
        match delta.method {
            Method::Sparse => {
                let changes = self.reader.read(delta.body, base)?;
                new.copy_from_slice(base);
                changes.add_to(new);
            }
            Method::Dense => {
                let mut input = Input(delta.body);
                let width = Word::parse(input.byte()?, 0, 0)?.fitting(base)?.width;
                compressor.decompress(input.0, new)?;
                dense::add(width, base, new);
            }
            _ => compressor.decompress(delta.body, new)?,
        }
        delta.checksums.verify_result(new)
    }
}
