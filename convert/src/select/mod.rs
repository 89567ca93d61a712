//! `--root` and `--only`, as sources that pass on part of another. What they leave out is skipped,
//! not read.

mod names;
mod only;
mod subtree;

pub(crate) use names::{Glob, LIST_NAMES, Picker, SEPARATORS};

use crate::Result;
use crate::walk::Walk;

/// The part of an input that is wanted; by default, all of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selection {
    pub(crate) root: Option<String>,
    pub(crate) only: Vec<String>,
}

impl Selection {
    pub(crate) fn is_all(&self) -> bool {
        self.root.is_none() && self.only.is_empty()
    }

    pub(crate) fn apply(&self, mut walk: Walk) -> Result<Walk> {
        // `--root model.` means what `--root model` does.
        let root = self.root.as_deref().map(|root| root.strip_suffix(SEPARATORS).unwrap_or(root));
        if let Some(root) = root {
            walk = walk.through(|walk| subtree::Subtree::new(walk, root))?;
        }
        if !self.only.is_empty() {
            walk = walk.through(|walk| only::Only::new(walk, &self.only, root))?;
        }
        Ok(walk)
    }
}
