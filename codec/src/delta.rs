//! What a reader hands out of a tensor that is stored as a delta, and its application to a base.

use std::fmt;
use std::ops::Range;

use crate::coding::{Coder, CodingError, DeltaChecksums, Patch};
use crate::error::error;
use crate::{Error, ItemPath, Result, check_headroom};

/// The changes to one block of a tensor. Its stored bytes have been verified.
#[derive(Clone, PartialEq, Eq)]
pub struct DeltaBlock {
    stored: Vec<u8>,
    range: Range<usize>,
    path: ItemPath,
    offset: u64,
}

impl DeltaBlock {
    /// `path` and `offset` say where it was found.
    pub(crate) fn new(stored: Vec<u8>, range: Range<usize>, path: ItemPath, offset: u64) -> Self {
        Self { stored, range, path, offset }
    }

    /// The bytes of the tensor's payload that it applies to.
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// The block as it is stored; see [`coding`](crate::coding).
    pub fn stored(&self) -> &[u8] {
        &self.stored
    }

    /// Gives the verdict that [`apply`](Self::apply) would, and writes nothing.
    pub fn check(&self, coder: &mut Coder, base: &[u8]) -> Result<()> {
        self.check_len(base)?;
        coder.check(&self.stored, base).map_err(|error| self.locate(error))
    }

    /// Turns `block` from those bytes of the base into those of the result. A wrong, changed or
    /// already updated base is a `Mismatch`. After any error, `block` is as it was.
    pub fn apply(&self, coder: &mut Coder, block: &mut [u8]) -> Result<()> {
        self.check_len(block)?;
        coder.apply_in_place(&self.stored, block).map_err(|error| self.locate(error))
    }

    /// Refuses a wrong, changed or already updated base, at the cost of its checksum alone.
    pub fn check_base(&self, base: &[u8]) -> Result<()> {
        self.check_len(base)?;
        let checked = DeltaChecksums::of(&self.stored).and_then(|sums| sums.verify_base(base));
        checked.map_err(|error| self.locate(error))
    }

    /// As [`Coder::apply_reversibly`].
    pub fn apply_reversibly(&self, coder: &mut Coder, block: &mut [u8]) -> Result<Option<Patch>> {
        self.check_len(block)?;
        check_headroom(block.len() as u64 / 2)?;
        coder.apply_reversibly(&self.stored, block).map_err(|error| self.locate(error))
    }

    /// As [`check`](Self::check), but keeps the work unless that would take much memory.
    fn prepare(&self, coder: &mut Coder, base: &[u8]) -> Result<Option<Patch>> {
        let patch = coder.prepare(&self.stored, base).map_err(|error| self.locate(error))?;
        let patch = patch.filter(|patch| patch.size_bytes() <= base.len() / 2);
        check_headroom(patch.as_ref().map_or(0, Patch::size_bytes) as u64).map(|()| patch)
    }

    fn check_len(&self, base: &[u8]) -> Result<()> {
        check_base_len(self.range.len(), base).map_err(|error| error.with_path(self.path.clone()))
    }

    fn locate(&self, error: CodingError) -> Error {
        Error::from(error).with_cause(error).with_path(self.path.clone()).with_offset(self.offset)
    }
}

impl fmt::Debug for DeltaBlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeltaBlock({:?} in {} bytes)", self.range, self.stored.len())
    }
}

/// The changes to a whole tensor: all its blocks, collected in order.
///
/// To update many tensors or none, [`check`](Self::check) them all first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delta(Vec<DeltaBlock>);

impl Delta {
    /// Its blocks.
    pub fn blocks(&self) -> &[DeltaBlock] {
        &self.0
    }

    /// Gives the verdict that [`apply`](Self::apply) would, and writes nothing.
    pub fn check(&self, base: &[u8]) -> Result<()> {
        self.check_covers(base)?;
        let mut coder = Coder::new();
        self.0.iter().try_for_each(|block| block.check(&mut coder, &base[block.range()]))
    }

    /// Turns `payload` from the base into the result. After any error, it is as it was.
    pub fn apply(&self, payload: &mut [u8]) -> Result<()> {
        self.check_covers(payload)?;
        let mut coder = Coder::new();
        let prepare = |block: &DeltaBlock| block.prepare(&mut coder, &payload[block.range()]);
        let patches = self.0.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        for (block, patch) in self.0.iter().zip(patches) {
            match patch {
                Some(patch) => patch.apply(&mut payload[block.range()]),
                None => block.apply(&mut coder, &mut payload[block.range()])?,
            }
        }
        Ok(())
    }

    fn check_covers(&self, base: &[u8]) -> Result<()> {
        let ends = self.0.iter().map(|block| block.range.end);
        let starts = self.0.iter().map(|block| block.range.start);
        let checked = match [0].into_iter().chain(ends).zip(starts).all(|(end, next)| end == next) {
            true => check_base_len(self.0.last().map_or(0, |block| block.range.end), base),
            false => Err(error!(Misuse, "a delta lacks blocks, or has them out of order")),
        };
        let path = || self.0.first().map(|block| block.path.clone()).unwrap_or_default();
        checked.map_err(|error| error.with_path(path()))
    }
}

impl FromIterator<DeltaBlock> for Delta {
    fn from_iter<I: IntoIterator<Item = DeltaBlock>>(blocks: I) -> Self {
        Self(blocks.into_iter().collect())
    }
}

/// The refusal to give the bytes of a tensor that is stored as a delta.
pub(crate) fn needs_base() -> Error {
    error!(Unsupported, "the tensor is stored as a delta, and needs its base")
}

fn check_base_len(len: usize, base: &[u8]) -> Result<()> {
    if base.len() != len {
        return Err(error!(Mismatch, "the delta needs a base of {len} bytes, not {}", base.len()));
    }
    Ok(())
}
