//! Rebuilds trees from flat items, on an explicit stack.

use crate::error::error;
use crate::memory::reserve;
use crate::model::item::{Label, Node, Parts};
use crate::validate::nesting::Nesting;
use crate::{Body, Budget, Composite, Error, Flat, Head, Item, Limits, Outline, Result, Rule};

/// Rebuilds whole items from a flat sequence, validating each member as it arrives.
///
/// Every reader builds its trees with one. Use it for flat items that you filter or make. An error
/// is sticky.
#[derive(Debug)]
pub struct Assembler {
    limits: Limits,
    /// `None` if the items have been validated on their way here.
    nesting: Option<Nesting>,
    /// The composites that still await members, outermost first.
    stack: Vec<Open>,
    /// That of the top-level item under construction.
    budget: Budget,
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
        Self { nesting: Some(Nesting::new(limits.max_depth())), ..Self::trusting(limits) }
    }

    /// An assembler for items that a decoder or a listing has validated.
    pub(crate) fn trusting(limits: Limits) -> Self {
        let budget = Budget::new(limits);
        Self { limits, nesting: None, stack: Vec::new(), budget, failure: None }
    }

    /// Takes the next step, and returns the top-level item that it completes, if any.
    pub fn push(&mut self, flat: impl Into<Flat>) -> Result<Option<Item>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.step(flat.into()).inspect_err(|error| self.failure = Some(error.clone()))
    }

    /// Drops the top-level item under construction, as when its writer has withdrawn it.
    pub fn cancel(&mut self) {
        if let Some(nesting) = self.nesting.as_mut().filter(|_| !self.stack.is_empty()) {
            nesting.cancel();
        }
        self.stack.clear();
        self.budget = Budget::new(self.limits);
    }

    /// Says that nothing more will come. Fails if a composite is torn, naming the innermost.
    pub fn finish(&self) -> Result<()> {
        let torn = || self.nesting.as_ref()?.torn("the items end", false);
        self.failure.clone().or_else(torn).map_or(Ok(()), Err)
    }

    /// How many composites still await members.
    #[inline]
    pub fn depth(&self) -> usize {
        self.stack.len()
    }

    /// Counts a validated tensor before its buffers are allocated. [`add`](Self::add) then takes it.
    pub(crate) fn announce(&mut self, head: &Head) -> Result<()> {
        self.budget.charge(head)
    }

    fn step(&mut self, flat: Flat) -> Result<Option<Item>> {
        let head = match flat {
            Flat::Head(head) => head,
            Flat::Item(item) => {
                // Part by part, so that a composite's depth and size count against the limits.
                item.walk().try_for_each(|part| self.admit(&part.node()))?;
                return self.add(item);
            }
            Flat::Close => {
                self.nesting.as_mut().map_or(Ok(()), Nesting::close)?;
                return self.close();
            }
        };
        self.admit(&head.node())?;
        let Parts { label, body } = *head.parts;
        match body {
            Outline::Tensor(spec) => {
                Err(error!(Misuse, "the tensor {spec} was pushed without its payload"))
            }
            Outline::Value(value) => self.add(Item::from_parts(label, value.into())),
            Outline::Composite(rule, count) => {
                self.stack.push(Open { label, rule, count, members: Vec::new() });
                if count == Some(0) { self.close() } else { Ok(None) }
            }
        }
    }

    fn admit(&mut self, node: &Node<'_>) -> Result<()> {
        self.nesting.as_mut().map_or(Ok(()), |nesting| nesting.admit(node, 0))?;
        self.budget.charge_node(node)
    }

    fn close(&mut self) -> Result<Option<Item>> {
        self.stack.pop().map_or(Ok(None), |group| self.add(group.into_item()))
    }

    /// Gives `item` to its parent, and each composite that is then full to its own.
    pub(crate) fn add(&mut self, mut item: Item) -> Result<Option<Item>> {
        while let Some(parent) = self.stack.last_mut() {
            reserve(&mut parent.members, 1)?;
            parent.members.push(item);
            match self.stack.pop_if(|parent| parent.count == Some(parent.members.len() as u64)) {
                Some(full) => item = full.into_item(),
                None => return Ok(None),
            }
        }
        self.budget = Budget::new(self.limits);
        Ok(Some(item))
    }
}

#[derive(Debug)]
struct Open {
    label: Label,
    rule: Rule,
    count: Option<u64>,
    members: Vec<Item>,
}

impl Open {
    fn into_item(self) -> Item {
        Item::from_parts(
            self.label,
            Body::Composite(Composite::already_checked(self.rule, self.members)),
        )
    }
}
