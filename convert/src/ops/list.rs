//! `ls`: an input's items, from their heads alone.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use tensorwire_codec::{
    Attributes, Brief, Coding, Head, ItemPath, Layout, Outline, TensorSpec, Value, check_headroom,
};

use crate::memory::{self, Grow};
use crate::pump::Tally;
use crate::select::{Picker, SEPARATORS};
use crate::show::{self, Json};
use crate::stream::Cut;
use crate::twr::Access;
use crate::walk::{self};
use crate::{Input, Result, Source, Totals};

/// An input's items in stored order. `Display` draws them as a tree, with totals.
#[derive(Clone, Debug)]
pub struct Listing {
    rows: Vec<Row>,
    metadata: Attributes,
    totals: Totals,
    elements: u64,
    rank_count: Option<usize>,
    coding: Option<Coding>,
    /// What the whole input takes, if all of it is listed and it is in our own format.
    stored_bytes: Option<u64>,
}

#[derive(Clone, Debug)]
struct Row {
    path: ItemPath,
    head: Head,
    /// What the item holds itself: a partition's or overlay's members count, a group's do not.
    totals: Totals,
    /// Whether the row stands for all whose names go on from its own, and has their totals.
    is_folded: bool,
    cut: Option<Cut>,
    /// How a coded tensor is stored, and in how many bytes if an index says.
    coded: Option<(Coding, Option<u64>)>,
}

/// Lists `input`. Payloads are not read, unless it is a pipe.
pub fn list(input: Input) -> Result<Listing> {
    list_with(input, &[], None)
}

/// As [`list`], for the items whose whole names match one of `only`, if there are any globs. Names
/// are cut after `depth` parts, and all that share a cut name are summed up in one row.
pub fn list_with(input: Input, only: &[String], depth: Option<usize>) -> Result<Listing> {
    let mut input = input.taking_lone_delta();
    let mut walk = if input.is_pipe() { input.open(Access::Stream)? } else { input.survey()? };
    let mut picker = Picker::new(only, None);
    let picked = walk::collect(&mut walk, |walk, head| {
        let (head, is_wanted) = picker.pick(walk, head)?;
        let (path, cut, mut tally) = (walk.path(), walk.cut()?, Tally::default());
        let coded =
            walk.coding().filter(|_| head.as_spec().is_some()).map(|how| (how, walk.stored_len()));
        tally.count(&head, 0);
        if !head.is_group() {
            tally.totals.bytes = tally.totals.bytes.saturating_add(walk.skip_members()?);
        }
        let row = Row { path, head, totals: tally.totals, is_folded: false, cut, coded };
        Ok((is_wanted || row.head.is_group()).then_some((row, is_wanted)))
    })?;
    picker.finish()?;

    let mut rows = without_idle_groups(picked)?;
    let totals = rows.iter().fold(Totals::default(), |sum, row| sum.plus(row.totals));
    let counts = rows.iter().filter_map(|row| row.head.whole_spec()).map(TensorSpec::element_count);
    let elements = counts.fold(0, u64::saturating_add);
    if let Some(depth) = depth {
        rows = fold(rows, depth)?;
    }
    // Drawing the tree takes a word or two for each row.
    check_headroom(16 * rows.len() as u64)?;
    let metadata = memory::copy_of(walk.preamble().metadata())?;
    let (rank_count, coding) = (walk.rank_count(), walk.preamble().coding());
    let stored_bytes = (walk.summary().map(|summary| summary.byte_len()).or(walk.total_bytes()))
        .filter(|&stored| {
            only.is_empty() && (coding.is_some() || rank_count.is_some() && stored < totals.bytes)
        });
    Ok(Listing { rows, metadata, totals, elements, rank_count, coding, stored_bytes })
}

/// The wanted rows, and the groups that lead to them.
fn without_idle_groups(picked: Vec<(Row, bool)>) -> Result<Vec<Row>> {
    let mut rows = Vec::<Row>::new();
    for (row, is_wanted) in picked.into_iter().rev() {
        if is_wanted
            || rows.last().is_some_and(|next| next.path.keys().len() > row.path.keys().len())
        {
            rows.grow(0)?.push(row);
        }
    }
    rows.reverse();
    Ok(rows)
}

fn fold(rows: Vec<Row>, depth: usize) -> Result<Vec<Row>> {
    let (mut shown, mut places) = (Vec::<Row>::new(), HashMap::new());
    // The length of the last folded group's path, and the row that has its totals.
    let mut within = None;
    for row in rows {
        let place = match within.filter(|&(len, _)| row.path.keys().len() > len) {
            Some((_, place)) => place,
            None => {
                within = None;
                let Some(path) = shorten(&row, depth) else {
                    shown.grow(0)?.push(row);
                    continue;
                };
                let place = *places
                    .grow(size_of_val(path.keys()))?
                    .entry(path.clone())
                    .or_insert(shown.len());
                if place == shown.len() {
                    let head = Head::new(Value::Null);
                    shown.grow(0)?.push(Row {
                        path,
                        head,
                        totals: Totals::default(),
                        is_folded: true,
                        cut: None,
                        coded: None,
                    });
                }
                within = Some((row.path.keys().len(), place));
                place
            }
        };
        shown[place].totals = shown[place].totals.plus(row.totals);
    }
    Ok(shown)
}

/// The row's path up to its name's part number `depth`, if anything lies below that.
fn shorten(row: &Row, depth: usize) -> Option<ItemPath> {
    let (keys, mut left) = (row.path.keys(), depth);
    for (at, key) in keys.iter().enumerate() {
        let text = key.as_str().unwrap_or_default();
        for (end, _) in text.match_indices(SEPARATORS) {
            left = left.saturating_sub(1);
            if left == 0 {
                return Some(keys[..at].iter().cloned().chain([text[..end].into()]).collect());
            }
        }
        left = left.saturating_sub(1);
    }
    (left == 0 && row.head.is_group()).then(|| row.path.clone())
}

impl Listing {
    /// How much the listed items hold.
    pub fn totals(&self) -> Totals {
        self.totals
    }

    /// Writes `{"tensors": [..], "values": [..], "metadata": {}}` and a newline. Rows that were
    /// summed up are in `"groups"`.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            #[serde(serialize_with = "tensors")]
            tensors: &'a Listing,
            #[serde(serialize_with = "values")]
            values: &'a Listing,
            #[serde(serialize_with = "groups", skip_serializing_if = "Option::is_none")]
            groups: Option<&'a Listing>,
            metadata: Json<'a, Attributes>,
        }

        #[derive(Serialize)]
        struct GroupEntry {
            name: String,
            tensors: u64,
            values: u64,
            bytes: u64,
        }

        #[derive(Serialize)]
        struct TensorEntry<'a> {
            name: String,
            path: Json<'a, ItemPath>,
            dtype: &'a str,
            shape: &'a [u64],
            layout: &'a str,
            bytes: u64,
            #[serde(skip_serializing_if = "Option::is_none")]
            quantization: Option<String>,
        }

        #[derive(Serialize)]
        struct ValueEntry<'a> {
            name: String,
            path: Json<'a, ItemPath>,
            value: Json<'a, Value>,
        }

        fn tensors<S: Serializer>(listing: &Listing, to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq(listing.tensors().map(|(row, spec)| TensorEntry {
                name: row.path.name(),
                path: Json(&row.path),
                dtype: show::dtype(spec.dtype()).name(),
                shape: spec.shape(),
                layout: match row.head.body() {
                    Outline::Composite(rule, _) => rule.name(),
                    _ => spec.layout().name(),
                },
                bytes: row.totals.bytes,
                quantization: spec.quantization().map(show::quantization),
            }))
        }

        fn values<S: Serializer>(listing: &Listing, to: S) -> Result<S::Ok, S::Error> {
            to.collect_seq(listing.values().map(|(path, value)| ValueEntry {
                name: path.name(),
                path: Json(path),
                value: Json(value),
            }))
        }

        fn groups<S: Serializer>(listing: &Option<&Listing>, to: S) -> Result<S::Ok, S::Error> {
            let rows = listing.iter().flat_map(|listing| &listing.rows).filter(|row| row.is_folded);
            to.collect_seq(rows.map(|row| {
                let Totals { tensors, values, bytes } = row.totals;
                GroupEntry { name: row.path.name(), tensors, values, bytes }
            }))
        }

        let groups = self.rows.iter().any(|row| row.is_folded).then_some(self);
        let metadata = Json(&self.metadata);
        show::write_json(out, &Document { tensors: self, values: self, groups, metadata })
    }

    fn tensors(&self) -> impl Iterator<Item = (&Row, &TensorSpec)> {
        self.rows.iter().filter_map(|row| Some((row, row.head.whole_spec()?)))
    }

    fn values(&self) -> impl Iterator<Item = (&ItemPath, &Value)> {
        self.rows.iter().filter_map(|row| match row.head.body() {
            Outline::Value(value) if !row.is_folded => Some((&row.path, value)),
            _ => None,
        })
    }

    /// Each row's key, after the lines that join it to its group.
    fn branches(&self) -> impl Iterator<Item = String> {
        // For each row, a bit for each level below the top that says whether a sibling follows.
        let mut followed = 0u128;
        let backwards = self.rows.iter().rev().map(|row| {
            let level = row.path.keys().len().saturating_sub(1);
            let now = followed & ((2 << level) - 1);
            followed = now | 1 << level;
            now
        });
        let masks: Vec<_> = backwards.collect();
        self.rows.iter().zip(masks.into_iter().rev()).map(|(row, followed)| {
            let Some((key, above)) = row.path.keys().split_last() else { return String::new() };
            let lines = (1..=above.len()).map(|level| {
                match (level == above.len(), followed >> level & 1) {
                    (false, 0) => "   ",
                    (false, _) => "│  ",
                    (true, 0) => "└─ ",
                    (true, _) => "├─ ",
                }
            });
            format!("{}{}", String::from_iter(lines), Brief(key))
        })
    }
}

impl Row {
    /// Writes what is unusual about the item.
    fn write_notes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.head.body() {
            Outline::Tensor(spec) => {
                if *spec.layout() != Layout::RowMajor {
                    write!(f, "  {}", Brief(spec.layout().name()))?;
                }
                spec.quantization().map_or(Ok(()), |q| write!(f, "  {}", show::quantization(q)))?;
            }
            Outline::Composite(rule, Some(count)) if rule.spec().is_some() => {
                write!(f, "  {} of {}", rule.name(), show::counted(*count, "member"))?;
            }
            _ => {}
        }
        if let Some((coding, stored)) = self.coded {
            f.write_str(if coding == Coding::Delta { "  delta" } else { "  compressed" })?;
            stored.map_or(Ok(()), |stored| {
                write!(f, " {}", show::share(stored, self.totals.bytes))
            })?;
        }
        match &self.cut {
            Some(Cut::Grid(parts)) => write!(f, "  cut {parts:?}")?,
            Some(Cut::Boxes(count)) => write!(f, "  cut in {count} boxes")?,
            None => {}
        }
        self.head.origin().map_or(Ok(()), |origin| write!(f, "  at {origin:?}"))?;
        self.head.tie().map_or(Ok(()), |tie| write!(f, "  tie {tie}"))?;
        let mut attributes = self.head.attributes().iter();
        attributes
            .try_for_each(|(name, value)| write!(f, "  {}={}", Brief(name), show::brief(value)))
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn width(cells: impl Iterator<Item = impl AsRef<str>>) -> usize {
            cells.map(|cell| show::width(cell.as_ref())).max().unwrap_or(0)
        }

        let shape = |spec: &TensorSpec| format!("{:?}", spec.shape());
        let names = width(self.branches());
        let dtypes = width(self.tensors().map(|(_, spec)| show::dtype(spec.dtype()).name()));
        let shapes = width(self.tensors().map(|(_, spec)| shape(spec)));
        for (row, branch) in self.rows.iter().zip(self.branches()) {
            write!(f, "{}  ", show::padded(&branch, names))?;
            match (row.head.whole_spec(), row.head.body()) {
                _ if row.is_folded => write!(f, "… {}", row.totals)?,
                (Some(spec), _) => {
                    let (dtype, size) = (show::dtype(spec.dtype()), show::size(row.totals.bytes));
                    write!(f, "{dtype:dtypes$}  {:shapes$}  {size:>10}", shape(spec))?;
                }
                (None, Outline::Value(value)) => write!(f, "= {}", show::brief(value))?,
                (None, Outline::Composite(rule, _)) => f.write_str(rule.name())?,
                _ => {}
            }
            row.write_notes(f)?;
            writeln!(f)?;
        }
        for (name, value) in self.metadata.iter() {
            writeln!(f, "metadata {} = {}", Brief(name), show::brief(value))?;
        }
        if let Some(ranks) = self.rank_count {
            writeln!(f, "sharded checkpoint of {}", show::counted(ranks as u64, "rank"))?;
        }
        if let Some(stored) = self.stored_bytes {
            let how =
                if self.coding == Some(Coding::Delta) { "a delta of" } else { "compressed to" };
            writeln!(
                f,
                "{how} {}, {}",
                show::size(stored),
                show::share(stored, self.totals.bytes)
            )?;
        }
        writeln!(f, "total: {}, {}", self.totals, show::counted(self.elements, "element"))
    }
}
