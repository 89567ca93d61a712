//! Items that are made of other items.

use crate::error::error;
use crate::validate::members::MemberCheck;
use crate::{Body, Item, Key, MAX_DEPTH, Result, TensorSpec};

/// How a composite's members make a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rule {
    /// A group whose members have no keys.
    List,
    /// Like a list, for front ends that tell the two apart.
    Tuple,
    /// An ordered group whose members have unique keys.
    Map,
    /// A tensor in pieces. Each member has an origin, and together they cover the whole exactly once.
    Partition(TensorSpec),
    /// A tensor as a full base, then patches that are applied in order. Each member has an origin.
    Overlay(TensorSpec, Combine),
}

/// What an overlay's patch does to the elements in its box.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Combine {
    /// Replaces them.
    Replace,
    /// Adds to them.
    Add,
}

impl Rule {
    /// The tensor that a partition or overlay stands for; `None` for a group.
    pub fn spec(&self) -> Option<&TensorSpec> {
        match self {
            Self::Partition(spec) | Self::Overlay(spec, _) => Some(spec),
            Self::List | Self::Tuple | Self::Map => None,
        }
    }

    /// The rule's name in the spec, such as `partition`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::List => "list",
            Self::Tuple => "tuple",
            Self::Map => "map",
            Self::Partition(_) => "partition",
            Self::Overlay(..) => "overlay",
        }
    }
}

/// A rule, and members that keep it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Composite {
    rule: Rule,
    members: Vec<Item>,
    /// Levels of composites from here down, this one included.
    height: usize,
}

impl Composite {
    /// Checks the members against the rule, and the nesting against [`MAX_DEPTH`].
    pub fn new(rule: Rule, members: impl IntoIterator<Item = Item>) -> Result<Self> {
        let members: Vec<_> = members.into_iter().collect();
        let mut check = MemberCheck::new(&rule, Some(members.len() as u64))?;
        members.iter().try_for_each(|member| check.admit(&member.node()))?;
        let composite = Self::already_checked(rule, members);
        if composite.height > MAX_DEPTH {
            return Err(error!(OverLimit, "composites nest past the limit of {MAX_DEPTH} levels"));
        }
        Ok(composite)
    }

    pub(crate) fn already_checked(rule: Rule, members: Vec<Item>) -> Self {
        let below = members.iter().filter_map(|member| match member.body() {
            Body::Composite(composite) => Some(composite.height),
            _ => None,
        });
        Self { height: 1 + below.max().unwrap_or(0), rule, members }
    }

    /// How the members make a whole.
    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    /// The members in order.
    pub fn members(&self) -> &[Item] {
        &self.members
    }

    /// For changes that leave each member's head as it is.
    pub(crate) fn members_mut(&mut self) -> &mut [Item] {
        &mut self.members
    }

    /// The first member with this key, by a linear search.
    pub fn get(&self, key: impl Into<Key>) -> Option<&Item> {
        let key = key.into();
        self.members.iter().find(|member| member.key() == Some(&key))
    }

    /// Takes the composite apart.
    pub fn into_parts(self) -> (Rule, Vec<Item>) {
        (self.rule, self.members)
    }
}
