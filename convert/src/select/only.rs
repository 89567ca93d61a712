//! `--only GLOB`: the items whose names match, under the groups that lead to them.
//!
//! Names do not change. A list that may lose members becomes a map whose keys are their positions.

use std::collections::VecDeque;

use tensorwire_codec::{ErrorKind, Flat, Head, Outline, Preamble, Root, Rule, Summary};

use super::names::Picker;
use crate::walk::Walk;
use crate::{Result, Source};

#[derive(Debug)]
pub(super) struct Only {
    walk: Walk,
    picker: Picker,
    preamble: Preamble,
    /// The groups around the walk's place. Each gives up its head to the first match within it.
    around: Vec<Option<Head>>,
    /// The depth of the match whose members are passing.
    passing: Option<usize>,
    due: VecDeque<Flat>,
}

impl Only {
    pub(super) fn new(walk: Walk, globs: &[String], root: Option<&str>) -> Result<Self> {
        let picker = Picker::new(globs, root);
        let root =
            walk.preamble().root().map(|root| if root == Root::Single { root } else { Root::Map });
        Ok(Self {
            picker,
            preamble: walk.preamble().clone().with_root(root),
            walk,
            around: Vec::new(),
            passing: None,
            due: VecDeque::new(),
        })
    }

    /// Reads one step, and queues whatever that makes due. Gives `false` at the end.
    fn step(&mut self) -> Result<bool> {
        self.passing = self.passing.filter(|&depth| self.walk.open_depth() > depth);
        if self.around.len() > self.walk.open_depth() {
            self.due.extend(self.around.pop().filter(Option::is_none).map(|_| Flat::Close));
            return Ok(true);
        }
        let (flat, taken) = match self.walk.next_head()? {
            Some(Flat::Head(head)) => {
                let (head, taken) = self.picker.pick(&mut self.walk, head)?;
                (head.into(), taken)
            }
            Some(close) => (close, false),
            None => return Ok(false),
        };
        match flat {
            flat if self.passing.is_some() => self.due.push_back(flat),
            Flat::Head(head) if taken => {
                self.due.extend(self.around.iter_mut().filter_map(Option::take).map(Flat::Head));
                self.due.push_back(self.keyed(head).into());
                self.passing = Some(self.walk.depth());
            }
            Flat::Head(head) if head.is_group() => {
                let open_map = head.with_body(Outline::Composite(Rule::Map, None));
                self.around.push(Some(self.keyed(open_map)));
            }
            Flat::Head(_) => drop(self.walk.skip_members()?),
            _ => {}
        }
        Ok(true)
    }

    fn keyed(&self, head: Head) -> Head {
        if self.walk.depth() == 0 && self.preamble.root() == Some(Root::Single) {
            return head;
        }
        head.with_key(self.walk.step())
    }
}

impl Source for Only {
    fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    fn next_head(&mut self) -> Result<Option<Flat>> {
        while self.due.is_empty() {
            match self.step() {
                Ok(true) => {}
                Ok(false) => return self.picker.finish().map(|()| None),
                Err(error) => {
                    let begun = self.passing.take().is_some() || self.around.first() == Some(&None);
                    self.around.clear();
                    if begun || error.kind() != ErrorKind::Cancelled {
                        return Err(error);
                    }
                }
            }
        }
        Ok(self.due.pop_front())
    }

    fn next_piece(&mut self) -> Result<Option<&[u8]>> {
        if !self.due.is_empty() {
            return Ok(None);
        }
        self.walk.next_piece().inspect_err(|_| {
            self.around.clear();
            self.passing = None;
        })
    }

    fn summary(&self) -> Option<Summary> {
        self.walk.summary()
    }
}
