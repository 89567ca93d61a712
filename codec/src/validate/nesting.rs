//! Follows a flat sequence of heads down and up the tree, on an explicit stack.

use super::members::MemberCheck;
use crate::error::error;
use crate::model::item::{Node, NodeKind};
use crate::model::key::ShortText;
use crate::{Error, ItemPath, Key, Limit, Result};

#[derive(Debug)]
pub(crate) struct Nesting {
    max_depth: usize,
    /// The composites around the last item, and that item if it is one. Full ones stay until the
    /// next item arrives, so that the last one's path can still be told.
    stack: Vec<Open>,
    /// How many of them still take members.
    depth: usize,
    /// The last item's own step, unless it is on the stack.
    leaf: Option<Key>,
    top_level: u64,
}

#[derive(Debug)]
struct Open {
    step: Key,
    offset: u64,
    members: MemberCheck,
}

/// Where an item stands in the tree, as its frame's header states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) depth: u8,
    /// The offset of the parent's frame; 0, the preamble's, at the top level.
    pub(crate) owner: u64,
    pub(crate) position: u64,
}

impl Nesting {
    pub(crate) fn new(max_depth: usize) -> Self {
        Self { max_depth, stack: Vec::new(), depth: 0, leaf: None, top_level: 0 }
    }

    /// How many composites still take members.
    #[inline]
    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// Where the next item goes.
    #[inline]
    pub(crate) fn next_place(&self) -> Place {
        match self.stack[..self.depth].last() {
            Some(parent) => Place {
                depth: self.depth as u8,
                owner: parent.offset,
                position: parent.members.seen,
            },
            None => Place { depth: 0, owner: 0, position: self.top_level },
        }
    }

    /// The path of the last item.
    pub(crate) fn path(&self) -> ItemPath {
        self.stack.iter().map(|open| &open.step).chain(&self.leaf).collect()
    }

    /// The path of the innermost composite that still takes members.
    pub(crate) fn open_path(&self) -> ItemPath {
        self.stack[..self.depth].iter().map(|open| &open.step).collect()
    }

    /// Takes the next item, whose frame is at `offset`. After an error inside a composite, only
    /// [`cancel`](Self::cancel) may follow.
    #[inline]
    pub(crate) fn admit(&mut self, node: &Node<'_>, offset: u64) -> Result<()> {
        if self.stack.is_empty() && !matches!(node.kind, NodeKind::Composite(..)) {
            self.leaf = Some(Key::step(node.label.key.as_ref(), self.top_level));
            self.top_level += 1;
            return Ok(());
        }
        self.admit_nested(node, offset)
    }

    /// Takes a tensor while no composite is open, which no rule forbids. Returns its step.
    #[inline(always)]
    pub(crate) fn admit_top_level_tensor(&mut self, key: Option<&ShortText>) -> &Key {
        if !self.stack.is_empty() {
            self.stack.clear();
        }
        let step = self.leaf.get_or_insert_with(|| Key::from(0));
        match key {
            Some(text) => step.assign(text),
            None => *step = Key::step(None, self.top_level),
        }
        self.top_level += 1;
        step
    }

    fn admit_nested(&mut self, node: &Node<'_>, offset: u64) -> Result<()> {
        let step = Key::step(node.label.key.as_ref(), self.next_place().position);
        self.stack.truncate(self.depth);
        self.leaf = Some(step.clone());
        let members = match node.kind {
            NodeKind::Composite(..) if self.depth >= self.max_depth => {
                let limit = self.max_depth;
                Err(error!(
                    OverLimit,
                    "composites nest past the limit of {limit} levels (max_depth)"
                )
                .with_limit(Limit::Depth))
            }
            NodeKind::Composite(rule, count) => MemberCheck::new(rule, count).map(Some),
            _ => Ok(None),
        };
        let members = members.map_err(|error| error.with_path(self.path()))?;
        match self.stack.last_mut() {
            Some(parent) => {
                parent.members.admit(node).map_err(|error| error.with_path(self.open_path()))?
            }
            None => self.top_level += 1,
        }
        if let Some(members) = members {
            self.stack.push(Open { step, offset, members });
            self.leaf = None;
        }
        self.depth = self.stack.len();
        self.leave_full();
        Ok(())
    }

    /// Ends the innermost composite, which must be a group that declared no count.
    pub(crate) fn close(&mut self) -> Result<()> {
        self.stack.truncate(self.depth);
        self.leaf = None;
        match self.stack.last_mut() {
            Some(Open { members, .. }) if members.declared.is_none() => {
                members.declared = Some(members.seen)
            }
            _ => return Err(error!(Invalid, "a close has no group of unknown length to end")),
        }
        self.leave_full();
        Ok(())
    }

    /// Forgets the current top-level item, whose position the next one takes.
    pub(crate) fn cancel(&mut self) {
        self.stack.clear();
        (self.depth, self.leaf) = (0, None);
        self.top_level -= 1;
    }

    /// The error for an end that comes now, if a composite is open. `in_payload` says that the last
    /// item is itself incomplete, and so does not count as seen.
    pub(crate) fn torn(&self, cause: &str, in_payload: bool) -> Option<Error> {
        let around = if in_payload { &self.stack[..] } else { &self.stack[..self.depth] };
        let members = &around.last()?.members;
        let seen = members.seen - u64::from(in_payload);
        let declared =
            members.declared.map_or("an open number of".into(), |count| count.to_string());
        let error = error!(
            TornComposite,
            "{cause} inside a composite: it declares {declared} members and {seen} arrived"
        );
        Some(error.with_path(around.iter().map(|open| &open.step).collect()))
    }

    fn leave_full(&mut self) {
        while self.stack[..self.depth].last().is_some_and(|open| open.members.is_full()) {
            self.depth -= 1;
        }
    }
}
