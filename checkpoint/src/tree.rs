//! Items by number, each with its parent. Paths are made only when asked for, so that long keys and
//! deep nesting cost no more than their bytes.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};

use tensorwire_codec::{Head, ItemPath, Key, Result, check_headroom};

use crate::wire::{out_of_memory, reserve};

/// Parents have lower numbers than their members.
#[derive(Debug)]
pub(crate) struct Tree<T> {
    pub(crate) nodes: Vec<Node<T>>,
    pub(crate) top_level: Vec<usize>,
    /// `None` for a step that is repeated, as at the top level it may be.
    by_step: HashMap<(Option<usize>, Key), Option<usize>>,
}

#[derive(Debug)]
pub(crate) struct Node<T> {
    pub(crate) parent: Option<usize>,
    pub(crate) step: Key,
    pub(crate) head: Head,
    pub(crate) members: Vec<usize>,
    pub(crate) data: T,
}

/// The step in a path to an item at `position` of its parent.
pub(crate) fn step(key: Option<&Key>, position: usize) -> Key {
    key.cloned().unwrap_or((position as i64).into())
}

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self { nodes: Vec::new(), top_level: Vec::new(), by_step: HashMap::new() }
    }
}

impl<T> Tree<T> {
    pub(crate) fn push(
        &mut self,
        parent: Option<usize>,
        step: Key,
        head: Head,
        data: T,
    ) -> Result<usize> {
        let number = self.nodes.len();
        reserve(&mut self.nodes, 1)?;
        self.by_step.try_reserve(1).map_err(out_of_memory)?;
        check_headroom(64)?;
        let known = self.by_step.entry((parent, step.clone()));
        known.and_modify(|known| *known = None).or_insert(Some(number));
        let siblings = parent.map_or(&mut self.top_level, |parent| &mut self.nodes[parent].members);
        reserve(siblings, 1)?;
        siblings.push(number);
        self.nodes.push(Node { parent, step, head, members: Vec::new(), data });
        Ok(number)
    }

    pub(crate) fn members(&self, parent: Option<usize>) -> &[usize] {
        parent.map_or(&self.top_level, |parent| &self.nodes[parent].members)
    }

    /// `None` if no member has this step, and `Some(None)` if several have.
    pub(crate) fn find(&self, parent: Option<usize>, step: &Key) -> Option<Option<usize>> {
        self.by_step.get(&(parent, step.clone())).copied()
    }

    /// The steps from the top level down to an item.
    pub(crate) fn steps(&self, number: Option<usize>) -> impl Iterator<Item = &Key> {
        let upward = std::iter::successors(number, |&number| self.nodes[number].parent);
        Vec::from_iter(upward).into_iter().rev().map(|number| &self.nodes[number].step)
    }

    pub(crate) fn path(&self, number: usize) -> ItemPath {
        self.steps(Some(number)).collect()
    }

    /// The path that a member of `parent` has, or would have.
    pub(crate) fn path_below(&self, parent: Option<usize>, step: &Key) -> ItemPath {
        self.steps(parent).chain([step]).collect()
    }
}

impl<T> Index<usize> for Tree<T> {
    type Output = Node<T>;

    fn index(&self, number: usize) -> &Node<T> {
        &self.nodes[number]
    }
}

impl<T> IndexMut<usize> for Tree<T> {
    fn index_mut(&mut self, number: usize) -> &mut Node<T> {
        &mut self.nodes[number]
    }
}
