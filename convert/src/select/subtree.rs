//! `--root NAME`: the members of the group of that name, and the items whose names go on from it.
//!
//! So it means the same for a nested state dict and for a flat checkpoint with dotted keys.

use tensorwire_codec::{Flat, Head, ItemPath, Key, Outline, Preamble, Root, Rule};

use super::names::{LIST_NAMES, SEPARATORS};
use crate::error::error;
use crate::walk::Walk;
use crate::{Result, Source, show};

/// Its input must have no cancelled items, since one of those may hold many of its own.
#[derive(Debug)]
pub(super) struct Subtree {
    walk: Walk,
    name: String,
    preamble: Preamble,
    /// The first match, read ahead to learn the root's kind.
    ahead: Option<Head>,
    /// The path of the first match, and of the item that has the very name.
    first: Option<ItemPath>,
    exact: Option<ItemPath>,
    inside: Option<Match>,
}

#[derive(Clone, Copy, Debug)]
struct Match {
    depth: usize,
    /// Whether it is a group of which only the members are passed on.
    unwrapped: bool,
}

impl Subtree {
    pub(super) fn new(walk: Walk, name: &str) -> Result<Self> {
        let source = walk.preamble();
        let preamble = source.clone().with_root(source.root().map(|_| Root::Map));
        let name = name.into();
        let mut subtree =
            Self { walk, name, preamble, ahead: None, first: None, exact: None, inside: None };
        match subtree.find()? {
            Some(head) => subtree.ahead = head,
            None => {
                let error = error!(NotFound, "--root '{}' matches nothing", subtree.name);
                return Err(error.with_hint(LIST_NAMES));
            }
        }
        Ok(subtree)
    }

    /// Goes to the next match, and gives its head unless it is unwrapped.
    fn find(&mut self) -> Result<Option<Option<Head>>> {
        while let Some(flat) = self.walk.next_head()? {
            let Flat::Head(head) = flat else { continue };
            let path = self.walk.path_to_name()?;
            let name = path.name();
            let leads_there = (self.name.strip_prefix(&name))
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATORS));
            let head = if leads_there { self.walk.unpack(head) } else { head };
            let rest = name.strip_prefix(&self.name);
            let key = match (rest, rest.and_then(|rest| rest.strip_prefix(SEPARATORS))) {
                (Some(""), _) => self.walk.step(),
                (_, Some(rest)) => Some(Key::from(rest)),
                _ if head.is_group() => continue,
                _ => {
                    self.walk.skip_members()?;
                    continue;
                }
            };
            let exact = rest == Some("");
            let unwrapped = exact && head.is_group();
            self.admit(path, exact, &head)?;
            self.inside = Some(Match { depth: self.walk.depth(), unwrapped });
            return Ok(Some((!unwrapped).then(|| head.with_key(key))));
        }
        Ok(None)
    }

    /// Refuses a second item of the very name, and keyed items beside a list's members.
    fn admit(&mut self, path: ItemPath, exact: bool, head: &Head) -> Result<()> {
        let root = match head.body() {
            Outline::Composite(Rule::List, _) if exact => Some(Root::List),
            Outline::Composite(Rule::Tuple, _) if exact => Some(Root::Tuple),
            Outline::Composite(Rule::Map, _) if exact => Some(Root::Map),
            _ => None,
        };
        let unkeyed = [root, self.preamble.root()].iter().flatten().any(|&root| root != Root::Map);
        let rival =
            self.exact.as_ref().filter(|_| exact).or(self.first.as_ref().filter(|_| unkeyed));
        if let Some(rival) = rival {
            let (first, second) = (show::keys(rival), show::keys(&path));
            return Err(error!(Ambiguous, "--root '{}' could mean {first} or {second}", self.name));
        }
        if self.first.is_none() {
            self.preamble = self.preamble.clone().with_root(root.or(self.preamble.root()));
            self.first = Some(path.clone());
        }
        if exact {
            self.exact = Some(path);
        }
        Ok(())
    }
}

impl Source for Subtree {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        loop {
            if let Some(head) = self.ahead.take() {
                return Ok(Some(head.into()));
            }
            match self.inside {
                Some(Match { depth, unwrapped }) if self.walk.open_depth() > depth => {
                    let between_members = unwrapped && self.walk.open_depth() == depth + 1;
                    match self.walk.next_head()? {
                        Some(Flat::Close) if between_members => {}
                        flat => return Ok(flat),
                    }
                }
                _ => {
                    self.inside = None;
                    let Some(head) = self.find()? else { return Ok(None) };
                    self.ahead = head;
                }
            }
        }
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        self.walk.next_piece()
    }
}
