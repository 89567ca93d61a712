//! How users name items.

use glob::Pattern;
use tensorwire_codec::Head;

use crate::Result;
use crate::error::error;
use crate::walk::{Walk, packed};

/// What may stand between a prefix and the rest of a name.
pub(crate) const SEPARATORS: [char; 2] = ['.', '/'];

pub(crate) const LIST_NAMES: &str = "`tensorwire ls` shows the names";

#[derive(Debug)]
pub(crate) struct Glob {
    pub(crate) text: String,
    /// `None` for text that is not a valid glob, which may still be a name.
    pattern: Option<Pattern>,
    pub(crate) matched: bool,
}

impl Glob {
    pub(crate) fn new(text: &str) -> Self {
        // `*` crosses separators already, and the glob crate reserves `**` for paths.
        let mut chars: Vec<_> = text.chars().collect();
        chars.dedup_by(|a, b| (*a, *b) == ('*', '*'));
        let pattern = Pattern::new(&String::from_iter(chars)).ok();
        Self { text: text.into(), pattern, matched: false }
    }

    pub(crate) fn takes(&self, name: &str, group: bool) -> bool {
        let matches =
            |name: &str| self.pattern.as_ref().is_some_and(|pattern| pattern.matches(name));
        // `layers.*` takes every member of `layers`, which can then stay the list that it is.
        self.text == name
            || matches(name)
            || (group && self.text.ends_with('*') && matches(&format!("{name}.")))
    }

    /// Whether this could match some members of a list without matching all.
    fn may_name_a_position(&self) -> bool {
        self.text.trim_end_matches('*').ends_with(|c| matches!(c, '0'..='9' | '?' | ']'))
    }
}

/// The globs of `--only`, and which of them have matched.
#[derive(Debug)]
pub(crate) struct Picker {
    globs: Vec<Glob>,
    /// What a name may have had in front of it before `--root`.
    prefixes: Vec<String>,
    /// The depth of the last match, if the walk is still within it.
    inside: Option<usize>,
}

impl Picker {
    pub(crate) fn new(globs: &[String], root: Option<&str>) -> Self {
        let dropped = root.into_iter().flat_map(|root| SEPARATORS.map(|c| format!("{root}{c}")));
        let globs = globs.iter().map(|text| Glob::new(text)).collect();
        Self { globs, prefixes: dropped.collect(), inside: None }
    }

    /// Whether the walk's last `head` is wanted: it or a group around it matches, or there are no
    /// globs. A packed list from which single members may be wanted comes back as a group.
    pub(crate) fn pick(&mut self, walk: &mut Walk, head: Head) -> Result<(Head, bool)> {
        self.inside = self.inside.filter(|&depth| walk.depth() > depth);
        if self.globs.is_empty() {
            return Ok((head, true));
        }
        let name = walk.path_to_name()?.name();
        let has_members = head.is_group() || packed(&head).is_some();
        let names: Vec<_> = self.prefixes.iter().map(|prefix| format!("{prefix}{name}")).collect();
        for glob in &mut self.globs {
            if names.iter().chain([&name]).any(|name| glob.takes(name, has_members)) {
                (glob.matched, self.inside) = (true, self.inside.or(Some(walk.depth())));
            }
        }
        let is_wanted = self.inside.is_some();
        let unpacks = !is_wanted && self.globs.iter().any(Glob::may_name_a_position);
        Ok((if unpacks { walk.unpack(head) } else { head }, is_wanted))
    }

    /// Refuses a glob that has matched nothing.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.globs.iter().find(|glob| !glob.matched) {
            Some(Glob { text, .. }) => {
                Err(error!(NotFound, "--only '{text}' matches nothing").with_hint(LIST_NAMES))
            }
            None => Ok(()),
        }
    }
}
