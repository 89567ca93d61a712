//! Lists entries in stored order, and holds what the index claims to the model's rules.

use std::fmt;

use super::entry::Entry;
use super::index::{Index, Records};
use super::window::{View, Window};
use crate::validate::nesting::Nesting;
use crate::wire::index::{NO_PARENT, disagreement};
use crate::{Error, Limits, Result};

/// A page of entries ends once it has taken this much of the index.
const PAGE_BYTES: u64 = 16 << 10;

/// A place in a list of entries, which [`Catalog::next_entries`](super::Catalog::next_entries) moves.
pub struct Listing {
    records: Records,
    nesting: Nesting,
    /// The composites that still take members.
    open: Vec<Entry>,
    /// Where the next record starts, and the offset that its frame must come after.
    next: (u64, u64),
    scope: Scope,
    /// What the last page read ahead.
    view: View,
    /// The error that cut the last page short.
    failure: Option<Error>,
}

enum Scope {
    /// The whole stream, which has this many top-level items.
    Stream(u64),
    Subtree,
    Ended,
}

impl Listing {
    pub(super) fn of_stream(index: &Index, limits: &Limits, item_count: u64) -> Self {
        Self::new(index, limits.max_depth(), Scope::Stream(item_count))
    }

    /// The entries below `root`.
    pub(super) fn below(index: &Index, limits: &Limits, root: &Entry) -> Result<Self> {
        let max_depth = limits.max_depth().saturating_sub(root.depth());
        let mut listing = Self::new(index, max_depth, Scope::Subtree);
        listing.admit(root)?;
        Ok(listing)
    }

    fn new(index: &Index, max_depth: usize, scope: Scope) -> Self {
        let (records, nesting) = (index.records_in_order(), Nesting::new(max_depth));
        let (open, view) = (Vec::new(), View::default());
        Self { records, nesting, open, next: (0, 0), scope, view, failure: None }
    }

    /// The next few entries, or none at the end. An error comes after the entries before it.
    pub(super) async fn page(&mut self, mut window: Window<'_>) -> Result<Vec<Entry>> {
        let (mut page, end) = (Vec::new(), self.next.0 + PAGE_BYTES);
        window.view = std::mem::take(&mut self.view);
        while self.next.0 < end && !self.is_over() {
            match self.next(&mut window).await {
                Ok(entry) => page.extend(entry),
                Err(error) => (self.failure, self.scope) = (Some(error), Scope::Ended),
            }
        }
        self.view = window.view;
        self.failure.take_if(|_| page.is_empty()).map_or(Ok(page), Err)
    }

    pub(super) async fn next(&mut self, window: &mut Window<'_>) -> Result<Option<Entry>> {
        if self.is_over() {
            return Ok(None);
        }
        let record = self.records.record(window, self.next.0).await?;
        // The index has no entry for a close: a group ends where the next entry is not its member.
        let parent = record.as_ref().map_or(NO_PARENT, |record| record.parent);
        while self.open.last().is_some_and(|open| open.record.at != parent) {
            self.nesting.close().map_err(|_| disagreement())?;
            self.open.truncate(self.nesting.depth());
        }
        let position = self.nesting.next_place().position;
        let record = match (record, &self.scope) {
            _ if self.is_over() => return Ok(None),
            (None, &Scope::Stream(item_count)) if item_count == position => {
                self.scope = Scope::Ended;
                return Ok(None);
            }
            (record, _) => record.ok_or_else(disagreement)?,
        };
        let orphan = self.open.is_empty() && parent != NO_PARENT;
        if orphan || record.position != position || record.offset <= self.next.1 {
            return Err(disagreement());
        }
        let entry = Entry::new(record, self.open.last(), &window.setting.limits)?;
        self.admit(&entry)?;
        Ok(Some(entry))
    }

    fn admit(&mut self, entry: &Entry) -> Result<()> {
        self.nesting.admit(&entry.head().node(), entry.offset()).map_err(|error| {
            // The validator's path starts at the subtree's root, the entry's at the top level.
            let above = entry.depth() - self.open.len();
            let len = above + error.path().map_or(0, |path| path.keys().len());
            let path = entry.path().keys().iter().take(len).collect();
            Error::new(error.kind(), error.message()).with_path(path).with_offset(entry.offset())
        })?;
        if self.nesting.depth() > self.open.len() {
            self.open.push(entry.clone());
        }
        self.open.truncate(self.nesting.depth());
        self.next = (entry.record.end(), entry.offset());
        Ok(())
    }

    fn is_over(&self) -> bool {
        match self.scope {
            Scope::Stream(_) => false,
            Scope::Subtree => self.open.is_empty(),
            Scope::Ended => true,
        }
    }
}

impl fmt::Debug for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listing").field("open", &self.open).finish_non_exhaustive()
    }
}
