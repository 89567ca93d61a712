//! What some ranks hold, without the data. Equal declarations merge into one.

use std::collections::HashMap;
use std::{fmt, io, mem};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::{Head, Limits, Outline, Preamble, Result, Rule};

use super::state::{Held, State, Visit, tiled_spec, walk};
use crate::error::{Blame, broken, error};
use crate::layout::{Layout, Seatings, Union, Usher};
use crate::manifest::stub::{PER_RANK, is_per_rank, shown_spec};
use crate::tree::{Node, Tree, step};
use crate::wire::{self, Pen};

/// The items that some ranks have to save, and which of them holds which part.
#[derive(Debug)]
pub struct Catalog {
    /// A tensor's head shows a plain spec, and a group's has a count of 0.
    pub(super) items: Tree<Claim>,
    pub(super) seatings: Seatings,
}

#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub(super) struct Claim {
    /// The lowest rank that lists the item, whose head is kept, and where that rank lists it.
    pub(super) rank: usize,
    pub(super) position: usize,
    pub(super) form: Form,
    pub(super) first_wins: bool,
    /// A rank that has another value. That is no fault if any rank says that the first wins.
    pub(super) dissenter: Option<usize>,
    pub(super) layout: Layout,
}

/// With a tensor's spec and a group's rule, what all ranks that list an item must agree on.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) enum Form {
    Value,
    Map,
    Sequence(usize),
    Tiles,
    Whole,
    PerRank,
}

impl Catalog {
    /// What `ranks` declare if each has this `state`. A rank gives just itself; to plan for a job
    /// without running it, give many. The tiles play no part.
    pub fn new(state: &[State<'_>], ranks: &[usize]) -> Result<Self> {
        let (mut items, mut usher) = (Tree::default(), Usher::new(ranks.iter().copied())?);
        let (rank, mut ties) = (ranks.iter().min().copied().unwrap_or(0), HashMap::new());
        walk(state, |Visit { parent, position, step, first_wins, held }| {
            let declared = match items.find(parent, &step) {
                Some(_) => Err(error!(Invalid, "the item is listed twice")),
                None => declare(held, &mut usher),
            };
            let (mut head, form, layout) =
                declared.map_err(|error| error.with_path(items.path_below(parent, &step)))?;
            if let Some(tie) = head.tie() {
                // Each rank has numbered its own.
                let next = ties.len() as u64;
                head = head.with_tie((rank as u64) << 32 | *ties.entry(tie).or_insert(next));
            }
            let claim = Claim { rank, position, form, first_wins, dissenter: None, layout };
            items.push(parent, step, head, claim)
        })?;
        let catalog = Self { items, seatings: usher.finish() };
        // What cannot be stored is refused now, and not while the ranks talk.
        catalog.heads().map(|_| catalog)
    }

    /// Adds the catalog of `other` ranks. An error calls each rank what `name` makes of it.
    pub fn merge(mut self, other: Self, name: impl Fn(usize) -> usize) -> Result<Self, Blame> {
        let mut union = Union::new([mem::take(&mut self.seatings), other.seatings]);
        let (mut numbers, mut theirs) = (Vec::new(), HashMap::new());
        for Node { parent, step, head, data: mut claim, .. } in other.items.nodes {
            let (parent, layout) = (parent.map(|n| numbers[n]), mem::take(&mut claim.layout));
            let number = match self.items.find(parent, &step).flatten() {
                None => self.items.push(parent, step, head, claim)?,
                Some(number) => {
                    let merged = self.items[number].merge(head, claim, &name);
                    merged.map(|()| number).map_err(|e| e.with_path(self.items.path(number)))?
                }
            };
            numbers.push(number);
            theirs.insert(number, layout);
        }
        for (number, Node { data: claim, .. }) in self.items.nodes.iter_mut().enumerate() {
            let sides = [mem::take(&mut claim.layout), theirs.remove(&number).unwrap_or_default()];
            claim.layout = union.layout(sides)?;
        }
        Ok(Self { seatings: union.finish(), ..self })
    }

    /// The heads, each as a top-level item.
    fn heads(&self) -> Result<Vec<u8>> {
        let mut pen = Pen::keeping(Preamble::default())?;
        for (number, Node { head, .. }) in self.items.nodes.iter().enumerate() {
            let written = head.as_spec().map(|_| pen.table(head, "-", &[]));
            let written = written.unwrap_or_else(|| pen.head(head));
            written.map_err(|error| error.without_path().with_path(self.items.path(number)))?;
        }
        pen.finish().map(|(bytes, _)| bytes)
    }

    fn rebuild(heads: &[u8], rows: Vec<Row<Claim>>, seatings: Seatings) -> Result<Self> {
        let (_, lines) = wire::read(heads, Limits::default(), |_| Ok(()))?;
        let mut items = Tree::<Claim>::default();
        for (wire::Line { mut head, .. }, (parent, tie, claim)) in lines.into_iter().zip(rows) {
            let is_group = |parent| {
                let parent: Option<&Node<Claim>> = items.nodes.get(parent);
                parent.is_some_and(|node| matches!(node.data.form, Form::Map | Form::Sequence(_)))
            };
            if !parent.is_none_or(is_group) || !claim.form.fits(&head) {
                return Err(broken());
            }
            if head.as_spec().is_some() {
                head = head.with_body(shown_spec(&head)?);
            }
            let head = tie.into_iter().fold(head, Head::with_tie);
            items.push(parent, step(head.key(), claim.position), head, claim)?;
        }
        Ok(Self { items, seatings })
    }
}

fn declare(held: Held<'_>, usher: &mut Usher) -> Result<(Head, Form, Layout)> {
    let empty = |rule: &Rule| Outline::Composite(rule.clone(), Some(0));
    Ok(match held {
        Held::Value(item) => (item.head(), Form::Value, Layout::default()),
        Held::Group(head, len) => {
            let (rule, form) = match head.body() {
                Outline::Composite(rule @ Rule::Map, _) => (rule, Form::Map),
                Outline::Composite(rule @ (Rule::List | Rule::Tuple), _) => {
                    (rule, Form::Sequence(len))
                }
                _ => return Err(error!(Invalid, "the group is no list, tuple or map")),
            };
            (head.with_body(empty(rule)), form, Layout::default())
        }
        Held::Tiles(head, array, _) => {
            let mut layout = Layout::default();
            usher.add(&mut layout, tiled_spec(&head)?, array)?;
            (head.into_owned(), Form::Tiles, layout)
        }
        Held::Whole(item) => {
            (item.with_body(shown_spec(&item.head())?), Form::Whole, usher.whole())
        }
        Held::PerRank(item) => {
            let map = Head::new(empty(&Rule::Map)).with_key(item.key().cloned());
            (map.with_attribute(PER_RANK, true), Form::PerRank, usher.whole())
        }
    })
}

impl Node<Claim> {
    /// Takes in all of another claim but its layout.
    fn merge(
        &mut self,
        mut head: Head,
        mut later: Claim,
        name: impl Fn(usize) -> usize,
    ) -> Result<(), Blame> {
        let first = &mut self.data;
        if later.rank < first.rank {
            mem::swap(&mut first.layout, &mut later.layout);
            mem::swap(first, &mut later);
            mem::swap(&mut self.head, &mut head);
        }
        let is_equal = head.body() == self.head.body();
        if later.form != first.form || !(is_equal || first.form == Form::Value) {
            let (found, expected) = (later.form.describe(&head), first.form.describe(&self.head));
            let lowest = name(first.rank);
            let error = error!(Mismatch, "has {found} where rank {lowest} has {expected}");
            return Err(Blame::new(name(later.rank), error));
        }
        let dissenter = if is_equal { later.dissenter } else { Some(later.rank) };
        first.dissenter = first.dissenter.into_iter().chain(dissenter).min();
        first.first_wins |= later.first_wins;
        Ok(())
    }
}

impl Form {
    fn fits(self, head: &Head) -> bool {
        match (self, head.body()) {
            (Self::Value, Outline::Value(_)) | (Self::Tiles | Self::Whole, Outline::Tensor(_)) => {
                true
            }
            (Self::PerRank, Outline::Composite(Rule::Map, _)) => is_per_rank(head),
            (Self::Map | Self::Sequence(_), Outline::Composite(rule, _)) => rule.spec().is_none(),
            _ => false,
        }
    }

    fn describe(self, head: &Head) -> impl fmt::Display {
        fmt::from_fn(move |f| match (self, head.body()) {
            (Self::Tiles, Outline::Tensor(spec)) => write!(f, "{spec}"),
            (Self::Whole, Outline::Tensor(spec)) => write!(f, "{spec} that is stored whole"),
            (Self::Sequence(len), Outline::Composite(rule, _)) => {
                write!(f, "a {} of {len}", rule.name())
            }
            (Self::PerRank, _) => f.write_str("per-rank state"),
            (Self::Map, _) => f.write_str("a map"),
            _ => f.write_str("a value"),
        })
    }
}

/// What travels beside a head: its parent, its tie, which a stream would renumber, and its claim.
type Row<C> = (Option<usize>, Option<u64>, C);

impl BorshSerialize for Catalog {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        let rows = self.items.nodes.iter().map(|node| (node.parent, node.head.tie(), &node.data));
        (self.heads()?, rows.collect::<Vec<Row<_>>>(), &self.seatings).serialize(writer)
    }
}

impl BorshDeserialize for Catalog {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let (heads, rows, seatings): (Vec<u8>, _, _) =
            BorshDeserialize::deserialize_reader(reader)?;
        Ok(Self::rebuild(&heads, rows, seatings)?)
    }
}
