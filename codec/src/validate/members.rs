//! Checks one composite's members against its rule, as they arrive.

use std::collections::HashSet;

use super::cover::{Cover, Fault};
use crate::error::error;
use crate::memory::out_of_memory;
use crate::model::item::{Node, NodeKind};
use crate::{Brief, Key, Result, Rule, TensorSpec};

#[derive(Debug)]
pub(crate) struct MemberCheck {
    pub(crate) declared: Option<u64>,
    pub(crate) seen: u64,
    duty: Duty,
}

#[derive(Debug)]
enum Duty {
    NoKeys,
    UniqueKeys(HashSet<Key>),
    Partition(TensorSpec, Cover),
    Overlay(TensorSpec),
}

impl MemberCheck {
    pub(crate) fn new(rule: &Rule, declared: Option<u64>) -> Result<Self> {
        let name = rule.name();
        if rule.spec().is_some_and(|whole| !whole.is_plain() || declared.is_none()) {
            return Err(error!(
                Invalid,
                "a {name} has a type, a shape and a member count, and no more"
            ));
        }
        let duty = match rule {
            Rule::List | Rule::Tuple => Duty::NoKeys,
            Rule::Map => Duty::UniqueKeys(HashSet::new()),
            Rule::Partition(whole) => Duty::Partition(whole.clone(), Cover::new(whole.shape())),
            Rule::Overlay(..) if declared == Some(0) => {
                return Err(error!(Invalid, "an overlay has no base"));
            }
            Rule::Overlay(whole, _) => Duty::Overlay(whole.clone()),
        };
        let check = Self { declared, seen: 0, duty };
        check.check_cover()?;
        Ok(check)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.declared == Some(self.seen)
    }

    pub(crate) fn admit(&mut self, member: &Node<'_>) -> Result<()> {
        let at = self.seen;
        match (&mut self.duty, &member.label.key) {
            (Duty::NoKeys, None) => {}
            (Duty::NoKeys, Some(key)) => {
                let key = Brief(format_args!("{key:?}"));
                return Err(error!(Invalid, "member {at} of a list or tuple has the key {key}"));
            }
            (Duty::UniqueKeys(_), None) => {
                return Err(error!(Invalid, "member {at} of a map has no key"));
            }
            (Duty::UniqueKeys(keys), Some(key)) => {
                let bytes = (size_of::<Key>() * keys.len()) as u64;
                keys.try_reserve(1).map_err(|_| out_of_memory(bytes))?;
                if !keys.insert(key.clone()) {
                    return Err(error!(
                        Invalid,
                        "member {at} of a map has the duplicate key {}",
                        Brief(format_args!("{key:?}"))
                    ));
                }
            }
            (Duty::Partition(whole, cover), _) => {
                let (origin, shape) = place(whole, member, at)?;
                cover.add(origin, shape)?;
            }
            (Duty::Overlay(whole), _) => {
                let ((_, shape), full) = (place(whole, member, at)?, whole.shape());
                if at == 0 && shape != full {
                    return Err(error!(
                        Invalid,
                        "an overlay's base comes first and is full: member 0 has the shape {shape:?}, not {full:?}"
                    ));
                }
            }
        }
        self.seen += 1;
        self.check_cover()
    }

    fn check_cover(&self) -> Result<()> {
        let (Duty::Partition(_, cover), true) = (&self.duty, self.is_full()) else { return Ok(()) };
        let Some(Fault { element, holders }) = cover.fault() else { return Ok(()) };
        Err(match holders[..] {
            [a, b, ..] => error!(
                Invalid,
                "overlap in a partition: members {a} and {b} both hold element {element:?}"
            ),
            _ => {
                let beside: Vec<_> = cover.neighbours(&element).take(8).collect();
                error!(
                    Invalid,
                    "gap in a partition: no member holds element {element:?}, next to members {beside:?}"
                )
            }
        })
    }
}

/// The origin and shape of a member of a partition or overlay, once they are known to fit `whole`.
fn place<'a>(whole: &TensorSpec, member: &Node<'a>, at: u64) -> Result<(&'a [u64], &'a [u64])> {
    let spec = match member.kind {
        NodeKind::Tensor(spec) => Some(spec),
        NodeKind::Composite(rule, _) => rule.spec(),
        NodeKind::Value(_) => None,
    };
    let (Some(spec), Some(origin)) = (spec, &member.label.extras().origin) else {
        return Err(error!(
            Invalid,
            "member {at} of a partition or overlay is not a tensor with an origin"
        ));
    };
    let types_match = match spec.quantization() {
        Some(_) => whole.dtype().is_wide_float(),
        None => spec.dtype() == whole.dtype(),
    };
    if !types_match {
        return Err(error!(Invalid, "member {at} is {spec}, whose type does not match {whole}"));
    }
    let (shape, bounds) = (spec.shape(), whole.shape());
    let inside = |k: usize| origin[k].checked_add(shape[k]).is_some_and(|end| end <= bounds[k]);
    if shape.len() != bounds.len() || origin.len() != bounds.len() || !(0..bounds.len()).all(inside)
    {
        return Err(error!(
            Invalid,
            "member {at} is out of bounds: the shape {shape:?} at {origin:?} does not fit in {bounds:?}"
        ));
    }
    Ok((origin, shape))
}
