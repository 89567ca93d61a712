//! A delta and its base, as the source of the state that they make.

use std::fmt::{self, Debug};

use tensorwire_codec::coding::Coder;
use tensorwire_codec::{Coding, ErrorKind, Flat, Head, ItemPath, Preamble, Summary};

use super::base::Base;
use crate::flat::changed;
use crate::walk::{self, Walk};
use crate::{Error, Result, Source};

pub(crate) struct Applied {
    delta: Walk,
    base: Base,
    coder: Coder,
    /// Every head's path, once there has been a jump. After one, a walk knows only the last key.
    paths: Option<Vec<ItemPath>>,
    /// The last head's path, if it is stored as a delta.
    path: Option<ItemPath>,
    /// That head, until its base is looked for.
    unpaired: Option<Head>,
}

impl Applied {
    pub(crate) fn new(delta: Walk, base: Base) -> Self {
        Self { delta, base, coder: Coder::new(), paths: None, path: None, unpaired: None }
    }

    fn whole_path(&mut self) -> Result<ItemPath> {
        match &self.paths {
            Some(paths) => paths.get(self.delta.head_count() - 1).cloned().ok_or_else(changed),
            None => self.delta.path_to_name(),
        }
    }
}

impl Source for Applied {
    fn preamble(&self) -> &Preamble {
        self.delta.preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        (self.path, self.unpaired) = (None, None);
        let flat = self.delta.next_head()?;
        if let (Some(Flat::Head(head)), Some(Coding::Delta)) = (&flat, self.delta.coding()) {
            (self.path, self.unpaired) = (Some(self.whole_path()?), Some(head.clone()));
        }
        Ok(flat)
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        let Some(path) = &self.path else { return self.delta.next_piece() };
        let Some(block) = self.delta.next_delta_block()? else { return Ok(None) };
        let blame = |error: Error| {
            let error = self.delta.context().locate(error.with_path(path.clone()));
            match error.kind() {
                ErrorKind::Mismatch => error.with_hint(
                    "give the base that the delta was made from, and a chain in its order",
                ),
                _ => error,
            }
        };
        if let Some(spec) = self.unpaired.take().as_ref().and_then(Head::as_spec) {
            self.base.start(path, spec)?.map_err(blame)?;
        }
        let bytes = self.base.take(block.range().len())?;
        block.apply(&mut self.coder, bytes).map_err(|error| blame(error.into()))?;
        Ok(Some(bytes))
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        if self.paths.is_none() && self.delta.jump(0)? {
            self.paths =
                Some(walk::collect(&mut self.delta, |walk, _| walk.path_to_name().map(Some))?);
        }
        self.delta.jump(head)
    }

    fn is_checksummed(&self) -> bool {
        true
    }

    fn summary(&self) -> Option<Summary> {
        self.delta.summary()
    }
}

impl Debug for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Applied").field("delta", &self.delta).finish_non_exhaustive()
    }
}
