//! `diff`: pairs the leaves of two inputs by name, and compares each pair.
//!
//! Both inputs are listed first. Then the first is read in order, and the second follows it: forward
//! if its tensors are in the same order, and by random access if not.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use tensorwire_codec::{
    Attributes, Brief, DType, Flat, Head, ItemPath, Numbers, TensorSpec, Value, check_headroom,
};

use super::compare::{Tolerance, compare, compare_values};
use crate::flat::{self, Content, Elements, Leaf, is_float};
use crate::memory::{self, Grow};
use crate::select::Picker;
use crate::twr::Access;
use crate::walk::{self, Walk};
use crate::{Input, Result, Source, show};

/// What to compare, and how strictly.
#[derive(Clone, Debug, Default)]
pub struct DiffOptions {
    only: Vec<String>,
    tolerance: Option<Tolerance>,
}

impl DiffOptions {
    /// Compares only the items whose whole names match one of `globs`, each of which must match in
    /// one of the inputs.
    #[must_use]
    pub fn with_only(self, globs: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { only: globs.into_iter().map(Into::into).collect(), ..self }
    }

    /// Compares floats by value, whatever their types: `|a - b| <= absolute + relative * |b|`.
    #[must_use]
    pub fn with_tolerance(self, absolute: f64, relative: f64) -> Self {
        Self { tolerance: Some(Tolerance { absolute, relative }), ..self }
    }

    /// The tolerance, if there is one and it applies to these two tensors.
    fn tolerance_for(&self, a: &TensorSpec, b: &TensorSpec) -> Option<Tolerance> {
        let both = |test: fn(&DType) -> bool| test(a.dtype()) && test(b.dtype());
        let are_floats =
            both(is_float) || both(|t| matches!(t, DType::Complex64 | DType::Complex128));
        self.tolerance
            .filter(|_| are_floats && a.is_plain() && b.is_plain() && a.shape() == b.shape())
    }

    fn agree(&self, a: &Value, b: &Value) -> bool {
        match (a, b, self.tolerance) {
            (Value::Float(a), Value::Float(b), Some(tolerance)) => {
                tolerance.excess(&[a.to_le_bytes()], &[b.to_le_bytes()]).is_none()
            }
            _ => a == b,
        }
    }
}

/// How two inputs differ. `Display` gives a line for each difference, then a summary.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diff {
    /// Each tensor or value that differs, and how; in the first input's order, then the second's.
    pub differences: Vec<(ItemPath, String)>,
    /// How many are equal.
    pub equal: u64,
    /// How the metadata differ. Formats differ in what they hold of it, so this does not count.
    pub notes: Vec<String>,
    is_tolerant: bool,
}

impl Diff {
    /// Whether names, types, shapes, bytes and values are all equal.
    pub fn is_same(&self) -> bool {
        self.differences.is_empty()
    }
}

/// Compares `a` with `b`, whatever their formats, layouts, nesting and order.
pub fn diff(a: Input, b: Input) -> Result<Diff> {
    diff_with(a, b, &DiffOptions::default())
}

/// As [`diff`], for some of the items or with a tolerance.
pub fn diff_with(mut a: Input, mut b: Input, options: &DiffOptions) -> Result<Diff> {
    let mut picker = Picker::new(&options.only, None);
    let (a_leaves, a_metadata) = survey(&mut a, &mut picker)?;
    let (b_leaves, b_metadata) = survey(&mut b, &mut picker)?;
    picker.finish()?;
    let notes = metadata_notes([a_metadata, b_metadata])?;
    let a_leaves = unpack_like(a_leaves, &b_leaves)?;
    let b_leaves = unpack_like(b_leaves, &a_leaves)?;
    let mut unpaired = flat::by_name(b_leaves.iter().map(|leaf| &leaf.path))?;

    // Each of the first input's leaves gets a verdict; pairs of like tensors get theirs below.
    let (mut verdicts, mut pairs) = (Vec::new(), Vec::new());
    for leaf in &a_leaves {
        let other = unpaired.remove(&leaf.path.name()).map(|position| &b_leaves[position]);
        let verdict = match (&leaf.content, other.map(|other| (&other.content, other))) {
            (_, None) => Some("only in A".into()),
            (Content::Tensor(spec), Some((Content::Tensor(like), other)))
                if spec == like || options.tolerance_for(spec, like).is_some() =>
            {
                pairs.grow(0)?.push((verdicts.len(), other, [spec, like]));
                None
            }
            (Content::Value(Value::Numbers(a)), Some((Content::Value(Value::Numbers(b)), _))) => {
                compare_lists(a, b, options)
            }
            (Content::Value(value), Some((Content::Value(same), _)))
                if options.agree(value, same) =>
            {
                None
            }
            (content, Some((other, _))) => Some(contrast(content, other)),
        };
        verdicts.grow(verdict.as_ref().map_or(0, String::len))?.push(verdict);
    }

    let access = if options.only.is_empty() { Access::Settled } else { Access::Random };
    let mut a_walk = a.open(access)?;
    let in_order = pairs.is_sorted_by_key(|(_, other, _)| other.number);
    let mut b_walk = if in_order { b.open(access)? } else { b.open_seekable()?.0 };
    for (position, other, [spec, like]) in pairs {
        if !in_order {
            b_walk.jump(other.number)?;
        }
        let a_elements = elements(&mut a_walk, &a_leaves[position], spec)?;
        let b_elements = elements(&mut b_walk, other, like)?;
        verdicts[position] = match options.tolerance_for(spec, like) {
            Some(tolerance) => compare_values([(spec, a_elements), (like, b_elements)], tolerance)?,
            None => compare(spec, a_elements, b_elements)?,
        };
    }
    while a_walk.next_head()?.is_some() {}
    while in_order && b_walk.next_head()?.is_some() {}

    let equal = verdicts.iter().filter(|verdict| verdict.is_none()).count() as u64;
    let of_a = a_leaves.into_iter().zip(verdicts).filter_map(|(leaf, how)| Some((leaf.path, how?)));
    let of_b = b_leaves.into_iter().filter(|leaf| unpaired.contains_key(&leaf.path.name()));
    let mut differences = Vec::new();
    for difference in of_a.chain(of_b.map(|leaf| (leaf.path, "only in B".into()))) {
        differences.grow(0)?.push(difference);
    }
    Ok(Diff { differences, equal, notes, is_tolerant: options.tolerance.is_some() })
}

fn survey(input: &mut Input, picker: &mut Picker) -> Result<(Vec<Leaf>, Attributes)> {
    input.spool_pipe()?;
    let mut walk = input.survey()?;
    let leaves = walk::collect(&mut walk, |walk, head| {
        let (head, is_wanted) = picker.pick(walk, head)?;
        let leaf = if is_wanted { Leaf::of(walk, &head)? } else { None };
        if !head.is_group() {
            walk.skip_members()?;
        }
        Ok(leaf)
    })?;
    flat::by_name(leaves.iter().map(|leaf| &leaf.path)).map_err(|e| walk.context().locate(e))?;
    Ok((leaves, memory::copy_of(walk.preamble().metadata())?))
}

/// `leaves`, with a leaf for each member of the packed lists that `others` has member by member.
fn unpack_like(leaves: Vec<Leaf>, others: &[Leaf]) -> Result<Vec<Leaf>> {
    if !leaves.iter().any(|leaf| matches!(leaf.content, Content::Value(Value::Numbers(_)))) {
        return Ok(leaves);
    }
    let mut lists = HashSet::new();
    for name in others.iter().map(|leaf| leaf.path.name()) {
        if let Some((list, _)) = name.rsplit_once('.').filter(|(_, at)| at.parse::<u64>().is_ok()) {
            lists.grow(list.len())?.insert(list.to_owned());
        }
    }
    let mut unpacked = Vec::new();
    for leaf in leaves {
        match &leaf.content {
            Content::Value(Value::Numbers(numbers)) if lists.contains(&leaf.path.name()) => {
                for (position, number) in (0i64..).zip(numbers.iter()) {
                    let (path, content) = (leaf.path.join(position), Content::Value(number));
                    unpacked.grow(size_of_val(path.keys()))?.push(Leaf { path, content, ..leaf });
                }
            }
            _ => unpacked.grow(0)?.push(leaf),
        }
    }
    Ok(unpacked)
}

fn compare_lists(a: &Numbers, b: &Numbers, options: &DiffOptions) -> Option<String> {
    if a.len() != b.len() {
        return Some(format!("length differs: {} in A, {} in B", a.len(), b.len()));
    }
    let mut differing =
        a.iter().zip(b.iter()).enumerate().filter(|(_, (a, b))| !options.agree(a, b));
    let (position, (in_a, in_b)) = differing.next()?;
    let (count, in_a, in_b) = (1 + differing.count(), show::brief(&in_a), show::brief(&in_b));
    let total = a.len();
    Some(format!(
        "{count} of {total} numbers differ, first at [{position}]: {in_a} in A, {in_b} in B"
    ))
}

/// Goes forward to `leaf`, whose dense form was listed as `spec`.
fn elements<'a>(walk: &'a mut Walk, leaf: &Leaf, spec: &TensorSpec) -> Result<Elements<'a>> {
    let as_listed = |head: &Head| {
        head.whole_spec()
            .is_some_and(|stored| flat::dense_spec(stored).is_ok_and(|dense| dense == *spec))
    };
    while let Some(flat) = walk.next_head()? {
        match flat {
            Flat::Head(head) if walk.head_count() == leaf.number + 1 && as_listed(&head) => {
                return Elements::new(walk, &head, &leaf.path);
            }
            _ => {}
        }
    }
    Err(walk.context().locate(flat::changed()))
}

fn contrast(a: &Content, b: &Content) -> String {
    let describe = |content: &Content| match content {
        Content::Value(value) => show::brief(value),
        Content::Tensor(spec) => {
            let quantization = spec.quantization().map(|q| format!(" ({})", show::quantization(q)));
            format!("{} {:?}{}", spec.dtype(), spec.shape(), quantization.unwrap_or_default())
        }
    };
    let aspect = match (a, b) {
        (Content::Tensor(a), Content::Tensor(b)) if a.shape() != b.shape() => "shape",
        (Content::Tensor(a), Content::Tensor(b)) if a.dtype() != b.dtype() => "dtype",
        (Content::Tensor(a), Content::Tensor(b)) if a.layout() != b.layout() => "layout",
        (Content::Tensor(_), Content::Tensor(_)) => "quantization",
        (Content::Value(_), Content::Value(_)) => "value",
        _ => "kind",
    };
    format!("{aspect} differs: {} in A, {} in B", describe(a), describe(b))
}

fn metadata_notes(metadata: [Attributes; 2]) -> Result<Vec<String>> {
    let (mut both, mut notes) = (BTreeMap::<_, [_; 2]>::new(), Vec::new());
    for (side, metadata) in metadata.iter().enumerate() {
        for (name, value) in metadata.iter() {
            check_headroom(memory::OVERHEAD)?;
            both.entry(name).or_default()[side] = Some(value);
        }
    }
    for (name, values) in both.into_iter().filter(|(_, [a, b])| a != b) {
        let [a, b] = values.map(|value| value.map_or("absent".into(), show::brief));
        let note = format!("metadata {}: {a} in A, {b} in B", Brief(name));
        notes.grow(note.len())?.push(note);
    }
    Ok(notes)
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.differences.iter().try_for_each(|(path, how)| writeln!(f, "{path}: {how}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))?;
        match self.differences.len() as u64 {
            0 if self.is_tolerant => {
                writeln!(f, "same within the tolerance: {}", show::counted(self.equal, "item"))
            }
            0 => writeln!(f, "same: {}", show::counted(self.equal, "item")),
            count => {
                writeln!(f, "different: {count} of {}", show::counted(count + self.equal, "item"))
            }
        }
    }
}
