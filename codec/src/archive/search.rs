//! Finds entries by name, with a search of the index's sorted table.

use std::collections::HashMap;

use super::entry::Entry;
use super::index::{Index, Record, Records};
use super::window::Window;
use crate::error::error;
use crate::wire::index::{NO_PARENT, disagreement};
use crate::{Limit, Outline, Result};

const MAX_GUESSES: usize = 10;

/// The first two entries that have this name and that `accepts` takes.
pub(super) async fn search(
    window: &mut Window<'_>,
    index: &Index,
    name: &str,
    accepts: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>> {
    let (hash, mut table) = (u64::from(crc32fast::hash(name.as_bytes())), index.records());
    let low = first_slot(window, &mut table, index.count, hash).await?;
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

/// The number of the first slot whose hash is no less than `hash`.
///
/// Hashes are spread evenly, so a guess from their values is nearly right and spares most reads.
/// Halving takes over if they are not.
async fn first_slot(
    window: &mut Window<'_>,
    table: &mut Records,
    count: u64,
    hash: u64,
) -> Result<u64> {
    let (mut numbers, mut hashes, mut guesses) = (0..count, 0..1 << 32, 0..MAX_GUESSES);
    while !numbers.is_empty() {
        let len = numbers.end - numbers.start;
        let step = match guesses.next() {
            Some(_) => {
                let [part, whole] = [hash, hashes.end].map(|it| u128::from(it - hashes.start));
                (u128::from(len) * part / (whole + 1)) as u64
            }
            None => len / 2,
        };
        let number = numbers.start + step;
        match table.slot(window, number).await?.hash {
            found if found < hash => (numbers.start, hashes.start) = (number + 1, found),
            found => (numbers.end, hashes.end) = (number, found),
        }
    }
    Ok(numbers.start)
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
