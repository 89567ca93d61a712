//! Counts the memory of an item as it is assembled, before any is allocated.
//!
//! An item's *contents* are its payloads and its members' keys and attributes. They must fit
//! `max_item_bytes`. A small member takes far more than its contents, in boxes, table slots and the
//! allocator's own headers. With those, the item may take half as much again, which leaves room for
//! the reader's buffers, or a front end's objects, within twice the limit.

use crate::model::item::{Extension, Label, Node, NodeKind, Parts};
use crate::{
    ALIGNMENT, Body, Buffer, DType, Head, Item, Key, Layout, Limits, Result, TensorSpec, Value,
};

const WHAT: &str = "the assembled item";

/// What an allocator adds to a small allocation, in a header and by rounding.
const ALLOCATION: usize = 32;
/// An item's box, and its slot in a vector that may be half empty.
const ITEM: usize = size_of::<Parts<Body>>() + ALLOCATION + 2 * size_of::<usize>();
/// A key's slots in the set that refuses a repeat, while that set grows.
const KEY: usize = 3 * size_of::<Key>();
/// An attribute's slot, its two strings, and its place in the set of names.
pub(crate) const ATTRIBUTE: usize = size_of::<(String, Value)>() + 3 * ALLOCATION;
/// An extension field's slot and its two strings.
pub(crate) const FIELD: usize = size_of::<Extension>() + 2 * ALLOCATION;
/// The box that holds a label's rarer parts, or a spec's.
const DETAIL: usize = 256;

/// The memory that one item may still take under [`Limits::max_item_bytes`].
///
/// An [`Assembler`](crate::Assembler) keeps one itself. Use it where you build a tree of your own
/// from heads, or other objects from an item.
#[derive(Clone, Debug)]
pub struct Budget {
    limits: Limits,
    contents: u64,
    memory: u64,
    /// What the caller has spent besides.
    spent: u64,
}

impl Budget {
    /// The budget of one top-level item.
    pub fn new(limits: Limits) -> Self {
        Self { limits, contents: 0, memory: 0, spent: 0 }
    }

    /// Counts the item's own head, then each member's, with the payload that it announces.
    pub fn charge(&mut self, head: &Head) -> Result<()> {
        self.charge_node(&head.node())
    }

    /// Counts a whole item with all its members.
    pub fn charge_item(&mut self, item: &Item) -> Result<()> {
        item.walk().try_for_each(|part| self.charge_node(&part.node()))
    }

    /// Counts `bytes` that the caller takes for the item's sake. With these, it may take twice the
    /// limit.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        self.limits.check_all_memory(WHAT, self.memory.saturating_add(self.spent))
    }

    pub(crate) fn charge_node(&mut self, node: &Node<'_>) -> Result<()> {
        let (payload, upkeep, members) = match node.kind {
            NodeKind::Tensor(spec) => (spec.byte_len(), spec_upkeep(spec), 0),
            NodeKind::Value(value) => (value.payload().len() as u64, ALLOCATION, 0),
            NodeKind::Composite(rule, count) => {
                (0, rule.spec().map_or(0, spec_upkeep) + 2 * ALLOCATION, count.unwrap_or(0))
            }
        };
        let (text, label_upkeep) = (node.label.text_len(), label_upkeep(node.label));
        // A lone tensor fits a limit of its own size, whatever it is called.
        let is_member = self.memory > 0;
        let contents = payload.saturating_add(if is_member { text as u64 } else { 0 });
        self.contents = self.contents.saturating_add(contents);
        self.limits.check_item_bytes(WHAT, self.contents)?;
        let memory = payload.saturating_add((ITEM + upkeep + text + label_upkeep) as u64);
        self.memory = self.memory.saturating_add(memory);
        self.limits.check_memory(WHAT, self.memory)?;
        // As in a decoder, a member that is only declared counts as the least that a frame takes.
        self.limits.check_item_bytes(WHAT, members.saturating_mul(ALIGNMENT as u64))?;
        self.spend(0)
    }
}

/// The memory of a label beyond its text.
fn label_upkeep(label: &Label) -> usize {
    let mut upkeep = label.key.as_ref().map_or(0, |_| KEY);
    if let Some(extras) = &label.extras {
        upkeep += DETAIL + extras.attributes.len() * ATTRIBUTE + extras.extensions.len() * FIELD;
        // A partition's check holds a range for each axis too, in a vector that may be half empty.
        upkeep += extras.origin.as_ref().map_or(0, |origin| 5 * size_of_val(&origin[..]));
    }
    upkeep
}

/// The memory of a tensor beyond its payload.
fn spec_upkeep(spec: &TensorSpec) -> usize {
    let name = |dtype: &DType| match dtype {
        DType::Extension(extension) => extension.name().len() + 3 * ALLOCATION,
        _ => 0,
    };
    let detail = match spec.layout() {
        Layout::Extension { name, parameters, .. } => DETAIL + name.len() + parameters.len(),
        _ if spec.is_plain() => 0,
        _ => DETAIL + size_of_val(spec.shape()),
    };
    let buffers = spec.buffer_lens().len() * (size_of::<Buffer>() + ALIGNMENT + ALLOCATION);
    name(spec.dtype()) + size_of_val(spec.shape()) + detail + buffers
}
