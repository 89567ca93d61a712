//! A tensorwire file, read by its index. Only the payloads that are asked for are read and verified.

use std::fmt::{self, Debug};

use tensorwire_blocking_driver::{Archive, Blocks};
use tensorwire_codec::{Body, Entry, Flat, Key, Outline, Preamble, check_headroom};

use crate::memory::{Grow, head_bytes};
use crate::{Result, Source};

self_cell::self_cell! {
    pub(super) struct Indexed {
        owner: Archive,
        #[not_covariant]
        dependent: Cursor,
    }
}

struct Cursor<'a> {
    entries: Entries<'a>,
    /// The next entry, read ahead of the closes that come before it.
    ahead: Option<Entry>,
    /// The depths of the open groups that declared no count. The index does not list their closes.
    unclosed: Vec<usize>,
    /// The last tensor, and its payload once that is asked for.
    tensor: Option<(Entry, Option<Blocks<'a>>)>,
}

enum Entries<'a> {
    Forward(Box<dyn Iterator<Item = tensorwire_codec::Result<Entry>> + 'a>),
    /// After a seek, all are held.
    Held {
        all: Vec<Entry>,
        next: usize,
    },
}

impl Indexed {
    pub(super) fn open(archive: Archive) -> Self {
        Self::new(archive, |archive| Cursor::new(Entries::Forward(Box::new(archive.entries()))))
    }
}

impl<'a> Cursor<'a> {
    fn new(entries: Entries<'a>) -> Self {
        Self { entries, ahead: None, unclosed: Vec::new(), tensor: None }
    }

    fn next_head(&mut self, archive: &Archive) -> Result<Option<Flat>> {
        self.tensor = None;
        if self.ahead.is_none() {
            self.ahead = match &mut self.entries {
                Entries::Forward(entries) => entries.next().transpose()?,
                Entries::Held { all, next } => all.get(*next).inspect(|_| *next += 1).cloned(),
            };
        }
        let depth = self.ahead.as_ref().map_or(0, Entry::depth);
        if self.unclosed.pop_if(|group| *group >= depth).is_some() {
            return Ok(Some(Flat::Close));
        }
        let Some(entry) = self.ahead.take() else { return Ok(None) };
        check_headroom(head_bytes(entry.head()))?;
        let mut head = entry.head().clone();
        match head.body() {
            Outline::Tensor(_) => self.tensor = Some((entry, None)),
            Outline::Composite(_, None) => self.unclosed.push(depth),
            // A long value is not in the index.
            Outline::Value(_) if entry.byte_len() > 0 => {
                if let Body::Value(value) = archive.read(&entry)?.into_body() {
                    head = head.with_body(value);
                }
            }
            _ => {}
        }
        Ok(Some(head.into()))
    }
}

impl Source for Indexed {
    fn preamble(&self) -> &Preamble {
        self.borrow_owner().preamble()
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        self.with_dependent_mut(|archive, cursor| cursor.next_head(archive))
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.with_dependent_mut(|archive, cursor| match &mut cursor.tensor {
            None => Ok(None),
            Some((_, Some(blocks))) => Ok(blocks.read_block()?),
            Some((entry, unopened)) => Ok(unopened.insert(archive.blocks(entry)?).read_block()?),
        })
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.borrow_owner().summary().byte_len())
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        self.with_dependent_mut(|archive, cursor| {
            let all = match &mut cursor.entries {
                Entries::Forward(_) => all_entries(archive)?,
                Entries::Held { all, .. } => std::mem::take(all),
            };
            *cursor = Cursor::new(Entries::Held { all, next: head });
            Ok(true)
        })
    }
}

pub(crate) fn all_entries(archive: &Archive) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for entry in archive.entries() {
        let entry = entry?;
        all.grow(head_bytes(entry.head()) as usize + entry.depth() * size_of::<Key>())?.push(entry);
    }
    Ok(all)
}

impl Debug for Indexed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.borrow_owner().fmt(f)
    }
}
