//! Finds the names of a tied weight that a format may leave out.
//!
//! A tie says only that one object was written under several names. It may have changed in between,
//! so names are merged only if their bytes are equal.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};
use tensorwire_codec::{Head, ItemPath};

use super::elements::Elements;
use crate::Result;
use crate::memory::Grow;
use crate::walk::Walk;

#[derive(Debug, Default)]
pub(super) struct Ties {
    /// The path that stays, by tie and digest.
    kept: HashMap<(u64, [u8; 32]), ItemPath>,
    pub(super) repeats: HashSet<ItemPath>,
}

impl Ties {
    /// Reads the tensor that `head`, the walk's last, starts, if it is tied.
    pub(super) fn note(&mut self, walk: &mut Walk, head: &Head, path: &ItemPath) -> Result<()> {
        let Some((tie, spec)) = head.tie().zip(head.whole_spec()) else { return Ok(()) };
        let form = Sha256::new_with_prefix(format!("{} {:?}", spec.dtype(), spec.shape()));
        let digest = Elements::new(walk, head, path)?.digest(form)?;
        let Some(mut repeat) = self.kept.grow(0)?.insert((tie, digest), path.clone()) else {
            return Ok(());
        };
        // The first name stays, but for the output layer's: loaders look for the embedding.
        let is_output = |path: &ItemPath| path.name().contains("lm_head");
        if !is_output(&repeat) || is_output(path) {
            repeat = self.kept.insert((tie, digest), repeat).unwrap_or_default();
        }
        self.repeats.grow(0)?.insert(repeat);
        Ok(())
    }
}
