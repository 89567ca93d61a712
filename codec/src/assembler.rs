//! Rebuilds trees from flat items, on an explicit stack.

use crate::error::error;
use crate::model::item::Label;
use crate::validate::nesting::Nesting;
use crate::{
    ALIGNMENT, Body, Composite, Error, Flat, Item, Key, Limits, Outline, Result, Rule, Value,
};

/// Rebuilds whole items from a flat sequence, validating each member as it arrives.
///
/// Readers do this themselves; use it for flat items that you filter or make. An error is sticky.
#[derive(Debug)]
pub struct Assembler {
    nesting: Nesting,
    tree: Tree,
    failure: Option<Error>,
}

impl Default for Assembler {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Assembler {
    /// An assembler with nothing open.
    pub fn new(limits: Limits) -> Self {
        Self { nesting: Nesting::new(limits.max_depth()), tree: Tree::new(limits), failure: None }
    }

    /// Takes the next step, and returns the top-level item that it completes, if any.
    pub fn push(&mut self, flat: impl Into<Flat>) -> Result<Option<Item>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.step(flat.into()).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Says that nothing more will come. Fails if a composite is torn, naming the innermost.
    pub fn finish(&self) -> Result<()> {
        self.failure
            .clone()
            .or_else(|| self.nesting.torn("the items end", false))
            .map_or(Ok(()), Err)
    }

    /// How many composites still await members.
    pub fn depth(&self) -> usize {
        self.nesting.depth()
    }

    fn step(&mut self, flat: Flat) -> Result<Option<Item>> {
        let head = match flat {
            Flat::Close => return self.nesting.close().map(|()| self.tree.close()),
            Flat::Head(head) => head,
            Flat::Item(item) if item.as_composite().is_some() => {
                // Part by part, so that its depth and size count against the limits.
                let flatten = |part: &Item| {
                    part.as_composite().map_or_else(|| part.clone().into(), |_| part.head().into())
                };
                return item.walk().try_fold(None, |_, part| self.step(flatten(part)));
            }
            Flat::Item(item) => {
                self.nesting.admit(&item.node(), 0)?;
                self.tree.charge(&item.head())?;
                return Ok(self.tree.add(item));
            }
        };
        self.nesting.admit(&head.node(), 0)?;
        self.tree.charge(&head)?;
        match head.parts.body {
            Outline::Tensor(spec) => {
                Err(error!(Misuse, "the tensor {spec} was pushed without its payload"))
            }
            Outline::Value(value) => {
                Ok(self.tree.add(Item::from_parts(head.parts.label, value.into())))
            }
            Outline::Composite(rule, count) => Ok(self.tree.open(head.parts.label, rule, count)),
        }
    }
}

/// The composites under construction. Its input has been validated.
#[derive(Debug)]
pub(crate) struct Tree {
    pub(crate) limits: Limits,
    stack: Vec<Open>,
    /// The bytes that the item under construction has declared so far.
    charged: u64,
}

#[derive(Debug)]
struct Open {
    label: Label,
    rule: Rule,
    count: Option<u64>,
    members: Vec<Item>,
}

impl Tree {
    pub(crate) fn new(limits: Limits) -> Self {
        Self { limits, stack: Vec::new(), charged: 0 }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.stack.is_empty()
    }

    pub(crate) fn clear(&mut self) {
        self.stack.clear();
    }

    /// Counts what `head` declares against the limit, before anything is allocated for it. A member
    /// costs what its least frame does, so that a file's length is always limit enough.
    #[inline]
    pub(crate) fn charge(&mut self, head: &Item<Outline>) -> Result<()> {
        let size = |value: &Value| {
            value.as_str().map(str::as_bytes).or(value.as_bytes()).map_or(0, <[u8]>::len)
        };
        let body = match head.body() {
            Outline::Tensor(spec) => spec.byte_len(),
            Outline::Value(value) => size(value) as u64,
            Outline::Composite(_, count) => count.unwrap_or(0).saturating_mul(ALIGNMENT as u64),
        };
        let before = match self.stack.last() {
            None => 0,
            Some(parent) => {
                let attributes = head.attributes().iter().map(|(name, v)| name.len() + size(v));
                let fields = head.parts.label.extras().extensions.iter();
                let label = head.key().and_then(Key::as_str).map_or(0, str::len)
                    + attributes.sum::<usize>()
                    + fields.map(|field| field.name.len() + field.data.len()).sum::<usize>();
                let undeclared = if parent.count.is_none() { ALIGNMENT } else { 0 };
                self.charged.saturating_add((label + undeclared) as u64)
            }
        };
        self.charged = before.saturating_add(body);
        self.limits.check_item_bytes("the assembled item", self.charged)
    }

    pub(crate) fn open(&mut self, label: Label, rule: Rule, count: Option<u64>) -> Option<Item> {
        self.stack.push(Open { label, rule, count, members: Vec::new() });
        if count == Some(0) { self.close() } else { None }
    }

    pub(crate) fn close(&mut self) -> Option<Item> {
        let item = self.stack.pop()?.into_item();
        self.add(item)
    }

    /// Returns the outermost item once it is complete.
    #[inline]
    pub(crate) fn add(&mut self, mut item: Item) -> Option<Item> {
        while let Some(parent) = self.stack.last_mut() {
            parent.members.push(item);
            item = self
                .stack
                .pop_if(|parent| parent.count == Some(parent.members.len() as u64))?
                .into_item();
        }
        Some(item)
    }
}

impl Open {
    fn into_item(self) -> Item {
        Item::from_parts(
            self.label,
            Body::Composite(Composite::already_checked(self.rule, self.members)),
        )
    }
}
