//! The items of the shard files: what each is called, and what it must be.

use std::borrow::Cow;

use tensorwire_codec::{Head, ItemPath, Key, Result};
use tensorwire_mesh::Region;

use super::stub::{Items, Spot, Stub, shown_spec};
use crate::error::error;

/// How much of an item's name its key repeats, for those who look into a shard file.
const NAME_BYTES: usize = 200;

/// The key of what is stored for the item with this `number`, or for one `row` of its boxes.
pub(crate) fn key<'k>(
    steps: impl Iterator<Item = &'k Key>,
    number: usize,
    row: Option<usize>,
) -> Key {
    let mut name = String::new();
    for (depth, step) in steps.enumerate() {
        let text: Cow<'_, str> = step.as_str().map_or_else(|| step.to_string().into(), Into::into);
        name.extend([
            if depth > 0 { "." } else { "" },
            &text[..text.ceil_char_boundary(NAME_BYTES)],
        ]);
    }
    let name = &name[..name.floor_char_boundary(NAME_BYTES)];
    row.map_or_else(|| format!("{name}#{number}"), |row| format!("{name}#{number}.{row}")).into()
}

/// A top-level item that the manifest says a shard file holds: a piece of a tensor, or all of an item.
#[derive(Clone, Debug)]
pub struct Stored<'a> {
    pub(super) items: &'a Items,
    pub(super) number: usize,
    pub(super) spot: Spot,
    /// A piece's number and box.
    pub(super) piece: Option<(usize, Region)>,
}

impl Stored<'_> {
    /// The rank whose file holds it.
    pub fn rank(&self) -> usize {
        self.spot.rank
    }

    /// Its position in that file, if the manifest gives one. Otherwise its key finds it.
    pub fn position(&self) -> Option<usize> {
        self.spot.position
    }

    /// Its key in that file.
    pub fn key(&self) -> Key {
        if self.position().is_some() {
            return self.path().name().into();
        }
        let is_row = matches!(self.stub(), Some(Stub::Boxes(_)));
        let row = self.piece.as_ref().filter(|_| is_row).map(|&(row, _)| row);
        key(self.items.steps(Some(self.number)), self.number, row)
    }

    /// The path in the checkpoint of the item that it is, or is a piece of.
    pub fn path(&self) -> ItemPath {
        let member = self.is_rank_member().then(|| Key::from(self.rank() as i64));
        self.items.steps(Some(self.number)).chain(&member).collect()
    }

    /// Refuses what was `found` at its position or under its key, unless that is it.
    pub fn check(&self, found: Option<&Head>) -> Result<()> {
        let listed = self.items[self.number].head.as_spec();
        let fits = |found: &Head| match (&self.piece, found.as_spec().zip(listed)) {
            (None, _) => self.is_rank_member() || shown_spec(found).ok().as_ref() == listed,
            (Some((_, region)), Some((part, whole))) => {
                (part.is_plain() && part.dtype() == whole.dtype())
                    && part.shape() == region.shape()
                    && found.origin() == Some(&region.offset())
            }
            (Some(_), None) => false,
        };
        match (found, self.position()) {
            (Some(found), None) if fits(found) => Ok(()),
            (Some(found), Some(_)) if fits(found) && found.key() == Some(&self.key()) => Ok(()),
            (_, Some(at)) => Err(error!(Damaged, "item {at} is not what the manifest lists")),
            (_, None) => Err(error!(Damaged, "what it holds is not what the manifest lists")),
        }
        .map_err(|error| error.with_path(self.path()))
    }

    /// The head of an item that is stored whole, from the one that was `found` in the file.
    pub fn label(&self, found: Head) -> Head {
        match self.is_rank_member() {
            true => found.with_key(Key::from(self.rank() as i64)),
            false => self.items[self.number].head.with_body(found.into_body()),
        }
    }

    fn stub(&self) -> Option<&Stub> {
        self.items[self.number].data.as_ref()
    }

    fn is_rank_member(&self) -> bool {
        matches!(self.stub(), Some(Stub::Ranks(_)))
    }
}
