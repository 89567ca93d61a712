//! A tensorwire file, read by its index. Only the payloads that are asked for are read and verified.

use std::fmt::{self, Debug};

use tensorwire_blocking_driver::{Blocks, ReadAt};
use tensorwire_codec::{
    AxisSlice, Body, Coding, DeltaBlock, Entry, Flat, Item, Key, Limits, Outline, Preamble, Tensor,
    check_headroom,
};
use tensorwire_mesh::{Region, Span};

use crate::memory::{Grow, head_bytes};
use crate::random::Random;
use crate::{Result, Source};

pub(super) type Archive = tensorwire_blocking_driver::Archive<Box<dyn ReadAt>>;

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

    /// The last tensor's payload.
    fn blocks(&mut self, archive: &'a Archive) -> Result<Option<&mut Blocks<'a>>> {
        Ok(match &mut self.tensor {
            None => None,
            Some((_, Some(blocks))) => Some(blocks),
            Some((entry, unopened)) => Some(unopened.insert(archive.blocks(entry)?)),
        })
    }

    fn take_all(&mut self, archive: &Archive) -> Result<Vec<Entry>> {
        if let Entries::Held { all, .. } = &mut self.entries {
            return Ok(std::mem::take(all));
        }
        let mut all = Vec::new();
        for entry in archive.entries() {
            let entry = entry?;
            let bytes = head_bytes(entry.head()) as usize + entry.depth() * size_of::<Key>();
            all.grow(bytes)?.push(entry);
        }
        Ok(all)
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
        self.with_dependent_mut(|archive, cursor| {
            Ok(cursor.blocks(archive)?.map_or(Ok(None), Blocks::read_block)?)
        })
    }

    fn next_delta_block(&mut self) -> Result<Option<DeltaBlock>> {
        self.with_dependent_mut(|archive, cursor| {
            Ok(cursor.blocks(archive)?.map_or(Ok(None), Blocks::read_delta_block)?)
        })
    }

    fn coding(&self) -> Option<Coding> {
        self.with_dependent(|_, cursor| cursor.tensor.as_ref()?.0.coding())
    }

    fn stored_len(&self) -> Option<u64> {
        self.with_dependent(|_, cursor| Some(cursor.tensor.as_ref()?.0.stored_len()))
    }

    fn total_bytes(&self) -> Option<u64> {
        Some(self.borrow_owner().summary().byte_len())
    }

    fn seek(&mut self, head: usize) -> Result<bool> {
        self.with_dependent_mut(|archive, cursor| {
            let all = cursor.take_all(archive)?;
            *cursor = Cursor::new(Entries::Held { all, next: head });
            Ok(true)
        })
    }

    fn is_checksummed(&self) -> bool {
        true
    }

    fn into_random(self: Box<Self>) -> Result<Option<Box<dyn Random>>> {
        let mut this = *self;
        let entries = this.with_dependent_mut(|archive, cursor| cursor.take_all(archive))?;
        Ok(Some(Box::new(Numbered { entries, archive: this.into_owner() })))
    }
}

struct Numbered {
    archive: Archive,
    entries: Vec<Entry>,
}

impl Random for Numbered {
    fn read(&self, number: usize, _: &Limits) -> Result<Item> {
        Ok(self.archive.read(&self.entries[number])?)
    }

    fn read_slice(&self, number: usize, region: &Region, _: &Limits) -> Result<Tensor> {
        let axis = |span: &Span| AxisSlice::from(span.start()..span.stop()).with_step(span.step());
        let axes: Vec<_> = region.spans().iter().map(axis).collect();
        Ok(self.archive.read_slice(&self.entries[number], &axes)?)
    }
}

impl Debug for Indexed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Indexed").field(&self.borrow_owner().summary()).finish()
    }
}

impl Debug for Numbered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Numbered").field(&self.archive.summary()).finish()
    }
}
