//! How users name items.

use glob::Pattern;

/// What may stand between a prefix and the rest of a name.
pub(super) const SEPARATORS: [char; 2] = ['.', '/'];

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
}
