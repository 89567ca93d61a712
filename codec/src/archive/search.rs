//! Finds entries by name, with a binary search of the index's table.

use std::collections::HashMap;

use super::entry::Entry;
use super::index::{Index, Record, Records};
use super::window::Window;
use crate::error::error;
use crate::wire::index::{NO_PARENT, disagreement};
use crate::{Limit, Outline, Result};

/// The first two entries that have this name and that `accepts` takes.
pub(super) async fn search(
    window: &mut Window<'_>,
    index: &Index,
    name: &str,
    accepts: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let (hash, mut table) = (u64::from(crc32fast::hash(name.as_bytes())), index.records());
    let (mut low, mut high) = (0, index.count);
    while low < high {
        let middle = low.midpoint(high);
        if table.slot(window, middle).await?.hash < hash { low = middle + 1 } else { high = middle }
    }
    let (parents, budget) = (HashMap::new(), 2 * index.entries_len);
    let (mut lineage, mut found) =
        (Lineage { records: index.records(), parents, budget }, Vec::new());
    for number in low..index.count {
        let slot = table.slot(window, number).await?;
        if slot.hash != hash || found.len() == 2 {
            break;
        }
        found.extend(Some(lineage.entry(window, slot.entry).await?).filter(&accepts));
    }
    Ok(found)
}

/// Makes entries of records, by way of their parents.
struct Lineage {
    records: Records,
    /// By where their records start.
    parents: HashMap<u64, Entry>,
    /// A sound index has each record read at most twice: as a candidate and as a parent.
    budget: u64,
}

impl Lineage {
    async fn entry(&mut self, window: &mut Window<'_>, at: u64) -> Result<Entry> {
        let limits = window.setting.limits;
        let too_deep = || {
            let limit = limits.max_depth();
            error!(OverLimit, "composites nest past the limit of {limit} levels (max_depth)")
                .with_limit(Limit::Depth)
        };
        // Up to the top level or to a parent that is known, and then down again.
        let (mut record, mut below) = (self.record(window, at).await?, Vec::new());
        while record.parent != NO_PARENT && !self.parents.contains_key(&record.parent) {
            if record.parent >= record.at {
                return Err(disagreement());
            } else if below.len() == limits.max_depth() {
                return Err(too_deep());
            }
            let parent = self.record(window, record.parent).await?;
            below.push(std::mem::replace(&mut record, parent));
        }
        loop {
            let parent = self.parents.get(&record.parent);
            if parent.is_some_and(|parent| !matches!(parent.head().body(), Outline::Composite(..)))
            {
                return Err(disagreement());
            } else if parent.is_some_and(|parent| parent.depth() >= limits.max_depth()) {
                return Err(too_deep());
            }
            let entry = Entry::new(record, parent, &limits)?;
            let Some(member) = below.pop() else { return Ok(entry) };
            self.parents.insert(entry.record.at, entry);
            record = member;
        }
    }

    async fn record(&mut self, window: &mut Window<'_>, at: u64) -> Result<Record> {
        let record = self.records.record(window, at).await?.ok_or_else(disagreement)?;
        self.budget = self.budget.checked_sub(record.end() - at).ok_or_else(disagreement)?;
        Ok(record)
    }
}
