//! `ls`: an input's items, from their heads alone.

use std::fmt;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use tensorwire_codec::{Attributes, Head, ItemPath, Key, Layout, Outline, TensorSpec, Value};
use unicode_width::UnicodeWidthStr;

use crate::show::{self, Json};
use crate::twr::Access;
use crate::walk::{self, is_group, stored_spec};
use crate::{Input, Result, Source, Totals, memory};

/// A column grows no wider than this for the sake of one long cell.
const MAX_COLUMN_WIDTH: usize = 72;

/// An input's items in stored order. `Display` draws them as a tree, with totals.
#[derive(Clone, Debug)]
pub struct Listing {
    rows: Vec<Row>,
    metadata: Attributes,
}

#[derive(Clone, Debug)]
struct Row {
    path: ItemPath,
    head: Head,
    /// The stored bytes of a tensor, or of all members of a partition or overlay.
    bytes: u64,
}

/// Lists `input`. Payloads are not read, unless it is a pipe.
pub fn list(mut input: Input) -> Result<Listing> {
    let mut walk = if input.is_pipe() { input.open(Access::Stream)? } else { input.survey()? };
    let rows = walk::collect(&mut walk, |walk, head| {
        let path = walk.path();
        let members = if is_group(&head) { 0 } else { walk.skip_members()? };
        Ok(Some(Row { path, bytes: head.as_spec().map_or(members, TensorSpec::byte_len), head }))
    })?;
    Ok(Listing { rows, metadata: memory::copy_of(walk.preamble().metadata())? })
}

impl Listing {
    /// How much the input holds.
    pub fn totals(&self) -> Totals {
        Totals {
            tensors: self.tensors().count() as u64,
            values: self.values().count() as u64,
            bytes: self.rows.iter().map(|row| row.bytes).fold(0, u64::saturating_add),
        }
    }

    /// Writes `{"tensors": [..], "values": [..], "metadata": {}}` and a newline.
    pub fn write_json(&self, out: impl Write) -> io::Result<()> {
        #[derive(Serialize)]
        struct Document<'a> {
            #[serde(serialize_with = "tensors")]
            tensors: &'a Listing,
            #[serde(serialize_with = "values")]
            values: &'a Listing,
            metadata: Json<'a, Attributes>,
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
                bytes: row.bytes,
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

        show::write_json(
            out,
            &Document { tensors: self, values: self, metadata: Json(&self.metadata) },
        )
    }

    fn tensors(&self) -> impl Iterator<Item = (&Row, &TensorSpec)> {
        self.rows.iter().filter_map(|row| Some((row, stored_spec(&row.head)?)))
    }

    fn values(&self) -> impl Iterator<Item = (&ItemPath, &Value)> {
        self.rows.iter().filter_map(|row| match row.head.body() {
            Outline::Value(value) => Some((&row.path, value)),
            _ => None,
        })
    }

    /// Each row's key, after the lines that join it to its group.
    fn branches(&self) -> Vec<String> {
        // Going backwards, this says for each level below the top whether a sibling follows.
        let mut followed = Vec::new();
        let branch = |row: &Row| {
            let Some((key, above)) = row.path.keys().split_last() else { return String::new() };
            followed.resize(above.len(), false);
            let Some((more, outer)) = followed.split_last_mut() else { return key.to_string() };
            let trunk: String =
                outer.iter().map(|&more| if more { "│  " } else { "   " }).collect();
            format!("{trunk}{} {key}", if std::mem::replace(more, true) { "├─" } else { "└─" })
        };
        let mut branches: Vec<_> = self.rows.iter().rev().map(branch).collect();
        branches.reverse();
        branches
    }
}

impl Row {
    /// What is unusual about the item.
    fn notes(&self) -> String {
        let mut notes = Vec::new();
        match self.head.body() {
            Outline::Tensor(spec) => {
                if *spec.layout() != Layout::RowMajor {
                    notes.push(Key::from(spec.layout().name()).to_string());
                }
                notes.extend(spec.quantization().map(show::quantization));
            }
            Outline::Composite(rule, Some(count)) if rule.spec().is_some() => {
                notes.push(format!("{} of {}", rule.name(), show::counted(*count, "member")));
            }
            _ => {}
        }
        notes.extend(self.head.origin().map(|origin| format!("at {origin:?}")));
        notes.extend(self.head.tie().map(|tie| format!("tie {tie}")));
        let attributes = self.head.attributes().iter();
        notes.extend(
            attributes.map(|(name, value)| format!("{}={}", Key::from(name), show::brief(value))),
        );
        notes.iter().flat_map(|note| ["  ", note]).collect()
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn width(cells: impl Iterator<Item = impl AsRef<str>>) -> usize {
            let widths = cells.map(|cell| cell.as_ref().width());
            widths.filter(|&width| width <= MAX_COLUMN_WIDTH).max().unwrap_or(0)
        }

        let shape = |spec: &TensorSpec| format!("{:?}", spec.shape());
        let branches = self.branches();
        let names = width(branches.iter());
        let dtypes = width(self.tensors().map(|(_, spec)| show::dtype(spec.dtype()).name()));
        let shapes = width(self.tensors().map(|(_, spec)| shape(spec)));
        for (row, branch) in self.rows.iter().zip(&branches) {
            // `format!` would pad by characters, of which some take two columns.
            write!(f, "{branch}{}  ", " ".repeat(names.saturating_sub(branch.width())))?;
            match (stored_spec(&row.head), row.head.body()) {
                (Some(spec), _) => {
                    let (dtype, size) = (show::dtype(spec.dtype()), show::size(row.bytes));
                    write!(f, "{dtype:dtypes$}  {:shapes$}  {size:>10}", shape(spec))?;
                }
                (None, Outline::Value(value)) => write!(f, "= {}", show::brief(value))?,
                (None, Outline::Composite(rule, _)) => f.write_str(rule.name())?,
                _ => {}
            }
            writeln!(f, "{}", row.notes())?;
        }
        for (name, value) in self.metadata.iter() {
            writeln!(f, "metadata {} = {}", Key::from(name), show::brief(value))?;
        }
        let elements =
            self.tensors().map(|(_, spec)| spec.element_count()).fold(0, u64::saturating_add);
        writeln!(f, "total: {}, {}", self.totals(), show::counted(elements, "element"))
    }
}
