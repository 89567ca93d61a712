//! One tensor's delta, read and verified, which can be applied and then taken back.

use pyo3::prelude::*;
use tensorwire_blocking_driver::coding::{Coder, CodingError, Patch};
use tensorwire_blocking_driver::{
    Buffer, DeltaBlock, Error, ErrorKind, Head, Result as WireResult, Tensor, TensorSpec,
    check_headroom,
};

use crate::error::Result;
use crate::memory::{Borrowed, BorrowedMut};
use crate::node::{Node, Origin};

/// Its methods take the whole payload of the base.
#[pyclass(eq, module = "tensorwire._native")]
pub(crate) struct Delta {
    head: Head,
    spec: TensorSpec,
    blocks: Vec<DeltaBlock>,
    origin: Origin,
    /// For each block that has been changed in place, its number and the way back.
    undo: Vec<(usize, Undo)>,
}

enum Undo {
    Patch(Patch),
    Delta(Vec<u8>),
}

impl PartialEq for Delta {
    fn eq(&self, other: &Self) -> bool {
        let theirs = other.blocks.iter().map(DeltaBlock::stored);
        self.spec == other.spec && self.blocks.iter().map(DeltaBlock::stored).eq(theirs)
    }
}

#[pymethods]
impl Delta {
    /// Refuses a base that this does not apply to, and writes nothing.
    fn check(&self, py: Python<'_>, base: Borrowed) -> Result<()> {
        let base = base.as_ref();
        self.check_len(base)?;
        let check = |block: &DeltaBlock| block.check_base(&base[block.range()]);
        Ok(py.detach(|| self.blocks.iter().try_for_each(check))?)
    }

    /// The new tensor, in memory of its own.
    fn result(&self, py: Python<'_>, base: Borrowed) -> Result<Node> {
        let (base, coder) = (base.as_ref(), &mut Coder::new());
        self.check_len(base)?;
        let mut new = Buffer::for_overwrite(self.spec.byte_len())?;
        py.detach(|| {
            self.blocks.iter().try_for_each(|block| {
                let part = &mut new[block.range()];
                part.copy_from_slice(&base[block.range()]);
                block.apply(coder, part)
            })
        })?;
        let item = self.head.clone().with_body(Tensor::new(self.spec.clone(), [new])?);
        Ok(Node::of_item(item, &self.origin).counted())
    }

    /// Turns the base into the new tensor. After an error, `revert` takes back what was done.
    fn apply(&mut self, py: Python<'_>, mut base: BorrowedMut) -> Result<()> {
        let (payload, mut coder) = (base.as_mut(), Coder::new());
        self.check_len(payload)?;
        let (mut old, mut new, mut back) = (Vec::new(), Vec::new(), Vec::new());
        Ok(py.detach(|| -> WireResult<()> {
            for (number, block) in self.blocks.iter().enumerate() {
                let part = &mut payload[block.range()];
                if let Some(patch) = block.apply_reversibly(&mut coder, part)? {
                    self.undo.push((number, Undo::Patch(patch)));
                    continue;
                }
                part[..].clone_into(&mut old);
                new.clone_from(&old);
                block.apply(&mut coder, &mut new)?;
                back.clear();
                coder.delta(self.spec.dtype(), &new, &old, &mut back);
                check_headroom(back.len() as u64)?;
                self.undo.push((number, Undo::Delta(back.clone())));
                part.copy_from_slice(&new);
            }
            Ok(())
        })?)
    }

    /// Takes back as much as `apply` did.
    fn revert(&mut self, py: Python<'_>, mut applied: BorrowedMut) -> Result<()> {
        let (payload, mut coder) = (applied.as_mut(), Coder::new());
        self.check_len(payload)?;
        let reverted = py.detach(|| {
            self.undo.drain(..).try_for_each(|(number, back)| {
                let part = &mut payload[self.blocks[number].range()];
                let outcome = match back {
                    Undo::Patch(patch) => patch.apply_checked(part),
                    Undo::Delta(stored) => coder.apply_in_place(&stored, part),
                };
                match outcome {
                    // The change was made to a copy, which never reached its device.
                    Err(CodingError::AlreadyApplied) => Ok(()),
                    outcome => outcome,
                }
            })
        });
        let changed = "cannot undo an update: something else has written to the tensor";
        Ok(reverted.map_err(|cause| Error::new(ErrorKind::Mismatch, changed).with_cause(cause))?)
    }
}

impl Delta {
    pub(crate) fn new(head: Head, blocks: Vec<DeltaBlock>, origin: Origin) -> Result<Self> {
        let no_tensor = || Error::new(ErrorKind::Misuse, "the item is not a tensor");
        let spec = head.as_spec().ok_or_else(no_tensor)?.clone();
        Ok(Self { head, spec, blocks, origin, undo: Vec::new() })
    }

    fn check_len(&self, base: &[u8]) -> WireResult<()> {
        if base.len() as u64 == self.spec.byte_len() {
            return Ok(());
        }
        let message = format!("a base of {} bytes is not one of {}", base.len(), self.spec);
        Err(Error::new(ErrorKind::Mismatch, message))
    }
}
