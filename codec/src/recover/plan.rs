//! Arranges the items of a survey as a valid stream, and accounts for those that are missing.
//!
//! A member is one level below its parent, so no recursion passes [`MAX_DEPTH`](crate::MAX_DEPTH).

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::survey::{Found, NOTE_MEMORY, Survey};
use crate::error::error;
use crate::memory::reserve;
use crate::validate::members::MemberCheck;
use crate::wire::parse::Described;
use crate::{
    ALIGNMENT, Coding, Error, Head, ItemPath, Key, Outline, Preamble, Result, Root, Rule, Value,
    check_headroom,
};

const LOST_AND_FOUND: &str = "lost+found";
/// An orphan with a longer name is called by its offset.
const MAX_NAME_BYTES: usize = 4096;
/// Nulls allowed beyond one for each frame that the input has room for. A count is only a claim.
const SPARE_NULLS: u64 = 1 << 16;

#[derive(Debug, Default)]
pub(super) struct Plan {
    pub(super) preamble: Preamble,
    pub(super) parts: Vec<Part>,
    pub(super) faults: Vec<Error>,
    pub(super) lost: Vec<Error>,
    pub(super) kept_count: u64,
    pub(super) orphan_count: u64,
}

/// One head of the new stream.
#[derive(Debug)]
pub(super) struct Part {
    pub(super) described: Described,
    /// Where its frames are, unless it was made here.
    pub(super) offset: Option<u64>,
}

impl Plan {
    pub(super) fn new(mut survey: Survey, len: u64) -> Result<Self> {
        let (mut members, orphans) = link(&survey)?;
        mark_torn(&mut survey, &members);
        let top = members.remove(&0).unwrap_or_default();
        let plan = Self { faults: survey.faults.clone(), ..Self::default() };
        let nulls_left = len / ALIGNMENT as u64 + SPARE_NULLS;
        let mut planner = Planner {
            survey: &survey,
            members: &members,
            plan,
            orphans,
            nulls_left,
            is_placing_orphans: false,
        };
        planner.top_level(&top)?;
        planner.lost_and_found(&top)?;
        let mut plan = planner.plan;
        let root = survey.preamble.root();
        let root = root.filter(|&root| root != Root::Single || plan.orphan_count == 0);
        plan.preamble = survey.preamble.with_root(root);
        Ok(plan)
    }
}

/// The offsets of each composite's members by its own offset, and of the top-level items at 0.
type Members = HashMap<u64, Vec<u64>>;
/// Items that cannot go under their parents: each one's offset and path.
type Orphans = Vec<(u64, ItemPath)>;

fn link(survey: &Survey) -> Result<(Members, Orphans)> {
    let (mut members, mut orphans) = (Members::new(), Orphans::new());
    for (&offset, found) in &survey.items {
        let place = found.place;
        check_headroom(NOTE_MEMORY)?;
        let is_parent = |parent: &Found| match *parent.described.head.body() {
            Outline::Composite(_, count) => {
                let last = members.get(&place.owner).and_then(|members| members.last());
                Some(parent.place.depth) == place.depth.checked_sub(1)
                    && count.is_none_or(|count| place.position < count)
                    && last.is_none_or(|last| survey.items[last].place.position < place.position)
            }
            _ => false,
        };
        if place.depth == 0 {
            members.entry(0).or_default().push(offset);
        } else if (1..offset).contains(&place.owner)
            && survey.items.get(&place.owner).is_some_and(is_parent)
        {
            members.entry(place.owner).or_default().push(offset);
        } else {
            reserve(&mut orphans, 1)?;
            orphans.push((offset, ItemPath::from([format!("@{}", place.owner)]).join(step(found))));
        }
    }
    Ok((members, orphans))
}

/// Marks as lost each partition and overlay that is not whole, innermost first.
fn mark_torn(survey: &mut Survey, members: &Members) {
    let members_of = |offset: &u64| members.get(offset).map_or(&[][..], Vec::as_slice);
    for offset in survey.items.keys().rev().copied().collect::<Vec<_>>() {
        let found = &survey.items[&offset];
        let Outline::Composite(rule, count) = found.described.head.body() else { continue };
        if rule.spec().is_none() || found.state.is_err() {
            continue;
        }
        let name = rule.name();
        let last = std::iter::successors(Some(&offset), |last| members_of(last).last()).last();
        let next_break = survey.breaks.get(survey.breaks.partition_point(|&at| at <= offset));
        let whole = MemberCheck::new(rule, *count).and_then(|mut check| {
            let intact = members_of(&offset).iter().map(|member| &survey.items[member]);
            for member in intact.filter(|member| member.state.is_ok()) {
                check.admit(&member.described.head.node())?;
            }
            if !check.is_full() {
                let (seen, count) = (check.seen, count.unwrap_or(0));
                return Err(error!(
                    TornComposite,
                    "{seen} of a {name}'s {count} members are intact"
                ));
            }
            if next_break.is_some() && next_break <= last {
                return Err(error!(OutOfSequence, "a {name} has members from two streams"));
            }
            Ok(())
        });
        if let (Err(error), Some(found)) = (whole, survey.items.get_mut(&offset)) {
            found.state = Err(error.with_offset(offset));
        }
    }
}

struct Planner<'a> {
    survey: &'a Survey,
    members: &'a Members,
    plan: Plan,
    orphans: Orphans,
    nulls_left: u64,
    is_placing_orphans: bool,
}

impl<'a> Planner<'a> {
    fn top_level(&mut self, offsets: &[u64]) -> Result<()> {
        let (root, mut next) = (ItemPath::default(), 0);
        let by_position = match self.survey.preamble.root() {
            Some(kind) => kind != Root::Map,
            None => {
                let keyless = |offset| self.found(offset).described.head.key().is_none();
                offsets.iter().copied().any(keyless)
            }
        };
        for &offset in offsets {
            let found = self.found(offset);
            self.missing(&root, next..found.place.position, by_position)?;
            next = next.max(found.place.position.saturating_add(1));
            if !self.item(offset, root.join(step(found)))? && by_position {
                self.made(found.described.head.key().cloned(), Value::Null.into())?;
            }
        }
        self.missing(&root, next..self.survey.counts.get(&0).copied().unwrap_or(0), by_position)
            .map(drop)
    }

    fn lost_and_found(&mut self, top: &[u64]) -> Result<()> {
        let (start, mut keys) = (self.plan.parts.len(), HashSet::new());
        self.is_placing_orphans = true;
        // Placing an orphan may find more.
        for number in 0.. {
            let Some((offset, path)) = self.orphans.get(number).cloned() else { break };
            let len: usize = path.keys().iter().filter_map(Key::as_str).map(str::len).sum();
            let name = if len > MAX_NAME_BYTES { format!("@{offset}") } else { path.name() };
            check_headroom(2 * name.len() as u64)?;
            let first = self.plan.parts.len();
            if self.item(offset, path)? {
                self.plan.parts[first].described.head.parts.label.key =
                    Some(unique(&mut keys, name, offset));
                self.plan.orphan_count += 1;
            }
        }
        if self.plan.orphan_count > 0 {
            let top = top.iter().filter_map(|&offset| self.found(offset).described.head.key());
            let key = unique(&mut top.cloned().collect(), LOST_AND_FOUND.into(), 2);
            self.made(Some(key), Outline::Composite(Rule::Map, Some(self.plan.orphan_count)))?;
            self.plan.parts[start..].rotate_right(1);
        }
        Ok(())
    }

    /// Adds an item and all that is below it, or reports it lost. Returns whether it was added.
    fn item(&mut self, offset: u64, path: ItemPath) -> Result<bool> {
        let found = self.found(offset);
        let members = self.members.get(&offset).map_or(&[][..], Vec::as_slice);
        let is_group = found.described.head.is_group();
        let adrift =
            (self.is_placing_orphans && !is_group && self.holds_delta(offset)).then(|| {
                error!(Damaged, "a delta has lost its path, and with that its base")
                    .with_offset(offset)
            });
        if let Some(error) = found.state.clone().err().or(adrift) {
            self.lose(error, path.clone())?;
            for &member in members {
                self.orphan(member, path.join(step(self.found(member))))?;
            }
            return Ok(false);
        }
        let first = self.plan.parts.len();
        check_headroom(NOTE_MEMORY + found.memory)?;
        reserve(&mut self.plan.parts, 1)?;
        self.plan.parts.push(Part { described: found.described.clone(), offset: Some(offset) });
        match found.described.head.body() {
            Outline::Composite(rule, count) => {
                let declared = count.or(self.survey.counts.get(&offset).copied());
                let kept = self.composite(rule, declared, members, &path)?;
                self.plan.parts[first].described.head.parts.body =
                    Outline::Composite(rule.clone(), Some(kept));
            }
            _ => self.plan.kept_count += 1,
        }
        Ok(true)
    }

    /// Adds a composite's members, and returns how many there now are.
    fn composite(
        &mut self,
        rule: &Rule,
        declared: Option<u64>,
        members: &[u64],
        path: &ItemPath,
    ) -> Result<u64> {
        // A partition or overlay that gets here is whole, and has been checked.
        let mut check = MemberCheck::new(rule, None).ok();
        let by_position = matches!(rule, Rule::List | Rule::Tuple);
        let (mut next, mut count) = (0, 0);
        for &offset in members {
            let found = self.found(offset);
            let (head, member) = (&found.described.head, path.join(step(found)));
            if check.as_mut().is_some_and(|check| check.admit(&head.node()).is_err()) {
                self.orphan(offset, member)?;
                continue;
            }
            count += 1 + self.missing(path, next..found.place.position, by_position)?;
            next = found.place.position.saturating_add(1);
            if !self.item(offset, member)? {
                self.made(head.key().cloned(), Value::Null.into())?;
            }
        }
        Ok(count + self.missing(path, next..declared.unwrap_or(0), by_position)?)
    }

    /// Reports the members of `parent` of which only the positions are known. Returns how many nulls
    /// stand for them.
    fn missing(
        &mut self,
        parent: &ItemPath,
        positions: Range<u64>,
        by_position: bool,
    ) -> Result<u64> {
        let count = positions.end.saturating_sub(positions.start);
        if by_position && count <= self.nulls_left {
            self.nulls_left -= count;
            for position in positions {
                let error = error!(Damaged, "its frame is damaged or missing");
                self.lose(error, parent.join(Key::step(None, position)))?;
                self.made(None, Value::Null.into())?;
            }
            return Ok(count);
        }
        let Range { start, end } = positions;
        let error = match count {
            0 => return Ok(0),
            1 => error!(Damaged, "the item at position {start} is gone, and its key with it"),
            _ => error!(
                Damaged,
                "the items at positions {start} to {} are gone, with their keys",
                end - 1
            ),
        };
        self.lose(error, parent.clone()).map(|()| 0)
    }

    fn lose(&mut self, cause: Error, path: ItemPath) -> Result<()> {
        check_headroom(NOTE_MEMORY + size_of_val(path.keys()) as u64)?;
        reserve(&mut self.plan.lost, 1).map(|()| self.plan.lost.push(cause.with_path(path)))
    }

    fn orphan(&mut self, offset: u64, path: ItemPath) -> Result<()> {
        check_headroom(size_of_val(path.keys()) as u64)?;
        reserve(&mut self.orphans, 1).map(|()| self.orphans.push((offset, path)))
    }

    fn made(&mut self, key: Option<Key>, outline: Outline) -> Result<()> {
        let described =
            Described { head: Head::new(outline).with_key(key), long_value: None, coded: None };
        reserve(&mut self.plan.parts, 1)
            .map(|()| self.plan.parts.push(Part { described, offset: None }))
    }

    fn holds_delta(&self, offset: u64) -> bool {
        let mut members = self.members.get(&offset).into_iter().flatten();
        self.found(offset).described.coding() == Some(Coding::Delta)
            || members.any(|&member| self.holds_delta(member))
    }

    fn found(&self, offset: u64) -> &'a Found {
        &self.survey.items[&offset]
    }
}

fn step(found: &Found) -> Key {
    Key::step(found.described.head.key(), found.place.position)
}

/// Takes `name`, or if it is taken, `name` with `~` and the first free number from `number` on.
fn unique(taken: &mut HashSet<Key>, name: String, number: u64) -> Key {
    let numbered = (number..).map(|number| format!("{name}~{number}"));
    let mut keys = std::iter::once(name.clone()).chain(numbered).map(Key::from);
    keys.find(|key| taken.insert(key.clone())).expect("the numbers do not run out")
}
