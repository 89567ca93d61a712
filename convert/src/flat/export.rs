//! What a flat format's writer is given: the list of tensors, known ahead so that a header can come
//! first and a refusal before any output, and then their bytes.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use tensorwire_codec::{
    Attributes, Brief, DType, Flat, Head, ItemPath, Layout, Outline, TensorSpec,
};

use super::elements::Elements;
use super::leaf::{Content, Leaf, by_name, dense_spec};
use super::ties::Ties;
use crate::error::{KEEP_IN_TWR, error};
use crate::walk::{self, Walk, is_python_type};
use crate::{Result, Source, Totals, show};

const PICK_THE_MODEL: &str = "pick the model's weights with --root or --only";

/// A tensor's path, and the spec of the bytes that are to be written for it.
pub(crate) type Planned = (ItemPath, TensorSpec);

/// Writes every tensor of an export, or refuses before it writes anything.
pub(crate) type WriteFlat = fn(&mut Export, &mut dyn Write) -> Result<()>;

/// What a flat format can do besides holding row-major tensors.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Abilities {
    pub(crate) column_major: bool,
    /// Its readers know which weights are tied, so each is stored once.
    pub(crate) ties: bool,
}

#[derive(Debug)]
pub(crate) struct Export {
    walk: Walk,
    tensors: Rc<Vec<Planned>>,
    /// The paths that are left out because they repeat a tied weight.
    repeats: HashSet<ItemPath>,
    format: &'static str,
    column_major: bool,
    warnings: Vec<String>,
}

impl Export {
    /// Lists `survey`, then opens a second pass over the same items for their bytes.
    pub(crate) fn new(
        mut survey: Walk,
        open: impl FnOnce() -> Result<Walk>,
        format: &'static str,
        abilities: Abilities,
    ) -> Result<Self> {
        let (column_major, mut losses, mut ties) =
            (abilities.column_major, Losses::default(), Ties::default());
        let mut tensors = walk::collect(&mut survey, |walk, head| {
            losses.note(walk, &head, abilities);
            let Some(Leaf { path, content, .. }) = Leaf::of(walk, &head)? else { return Ok(None) };
            let what = match content {
                Content::Tensor(spec) if spec.is_plain() => {
                    if abilities.ties {
                        ties.note(walk, &head, &path)?;
                    }
                    walk.skip_members()?;
                    return Ok(Some((
                        path,
                        as_stored(&head, column_major).cloned().unwrap_or(spec),
                    )));
                }
                Content::Tensor(spec) if spec.quantization().is_some() => "a quantized tensor",
                Content::Tensor(_) => "a tensor whose elements are unknown",
                Content::Value(_) => "a value that is not a tensor",
            };
            let hint = if abilities.ties { PICK_THE_MODEL } else { KEEP_IN_TWR };
            Err(error!(Unsupported, "{format} cannot hold {what}").with_path(path).with_hint(hint))
        })?;
        drop(survey);
        by_name(tensors.iter().map(|(path, _)| path))?;
        let (repeats, warnings) = (ties.repeats, losses.warnings(format));
        tensors.retain(|(path, _)| !repeats.contains(path));
        Ok(Self {
            walk: open()?,
            tensors: Rc::new(tensors),
            repeats,
            format,
            column_major,
            warnings,
        })
    }

    pub(crate) fn tensors(&self) -> Rc<Vec<Planned>> {
        Rc::clone(&self.tensors)
    }

    pub(crate) fn totals(&self) -> Totals {
        let bytes =
            self.tensors.iter().map(|(_, spec)| spec.byte_len()).fold(0, u64::saturating_add);
        Totals { tensors: self.tensors.len() as u64, values: 0, bytes }
    }

    pub(crate) fn metadata(&self) -> &Attributes {
        self.walk.preamble().metadata()
    }

    /// A temporary file, for tensors that are written later than they are read.
    pub(crate) fn spool_file(&self) -> Result<File> {
        self.walk.context().spool_file()
    }

    pub(crate) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Says that the format has no place for the metadata, if there is any.
    pub(crate) fn drop_metadata(&mut self) {
        if let Some(names) = show::some_names(
            self.metadata().iter().map(|(name, _)| name).filter(|name| !is_python_type(name)),
        ) {
            self.warn(format!("{} cannot hold metadata; left out: {names}", self.format));
        }
    }

    /// Writes the bytes of the next tensor, which must be the `planned` one.
    pub(crate) fn copy(&mut self, (path, spec): &Planned, out: &mut dyn Write) -> Result<()> {
        let head = self.next_tensor()?.filter(|_| self.walk.path() == *path).ok_or_else(changed)?;
        let (found, mut elements) = match (as_stored(&head, self.column_major), head.whole_spec()) {
            (Some(stored), _) => (Some(stored.clone()), Elements::stored(&mut self.walk)),
            (None, stored) => {
                (stored.map(dense_spec).transpose()?, Elements::new(&mut self.walk, &head, path)?)
            }
        };
        if found.as_ref() != Some(spec) {
            return Err(changed());
        }
        while let Some(piece) = elements.next_piece()? {
            out.write_all(piece)?;
        }
        Ok(())
    }

    /// Reads the input to its end, which verifies the rest of it, and gives the warnings.
    pub(crate) fn finish(mut self) -> Result<(Walk, Vec<String>)> {
        match self.next_tensor()? {
            Some(_) => Err(changed()),
            None => Ok((self.walk, self.warnings)),
        }
    }

    fn next_tensor(&mut self) -> Result<Option<Head>> {
        loop {
            match self.walk.next_head()? {
                Some(Flat::Head(head)) if head.is_group() => {}
                Some(Flat::Head(_)) if self.repeats.contains(&self.walk.path()) => {
                    self.walk.skip_members()?;
                }
                Some(Flat::Head(head)) => return Ok(Some(head)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }
}

/// The error for a second pass that does not find what the first one listed.
pub(crate) fn changed() -> crate::Error {
    error!(
        Damaged,
        "the input's items differ from its listing: it is damaged, or changed while it was read"
    )
}

/// The spec of a column-major tensor that the format takes as it is.
fn as_stored(head: &Head, column_major: bool) -> Option<&TensorSpec> {
    let spec = head.as_spec().filter(|spec| *spec.layout() == Layout::ColumnMajor)?;
    (column_major && *spec.dtype() != DType::Bit).then_some(spec)
}

/// What items have that no flat format holds: for each kind, its first bearer and their count.
#[derive(Default)]
struct Losses {
    kinds: Vec<(&'static str, ItemPath, u64)>,
    /// The last head's path, if it starts a group of unknown length.
    open_group: Option<(ItemPath, usize)>,
}

impl Losses {
    const EMPTY_GROUPS: &str = "empty groups";

    fn note(&mut self, walk: &Walk, head: &Head, abilities: Abilities) {
        if let Some((path, _)) = self.open_group.take().filter(|&(_, depth)| walk.depth() <= depth)
        {
            self.add(Self::EMPTY_GROUPS, path);
        }
        match head.body() {
            Outline::Composite(_, None) => self.open_group = Some((walk.path(), walk.depth())),
            Outline::Composite(_, Some(0)) if head.is_group() => {
                self.add(Self::EMPTY_GROUPS, walk.path())
            }
            _ => {}
        }
        let extras = [
            ("attributes", head.attributes().iter().any(|(name, _)| !is_python_type(name))),
            (
                "ties between weights (each name has its own copy)",
                head.tie().is_some() && !abilities.ties,
            ),
            ("a tensor's place in a larger one", head.origin().is_some()),
        ];
        for (kind, _) in extras.into_iter().filter(|&(_, has)| has) {
            self.add(kind, walk.path());
        }
    }

    fn add(&mut self, kind: &'static str, path: ItemPath) {
        match self.kinds.iter_mut().find(|(known, ..)| *known == kind) {
            Some((_, _, count)) => *count += 1,
            None => self.kinds.push((kind, path, 1)),
        }
    }

    fn warnings(mut self, format: &str) -> Vec<String> {
        if let Some((path, _)) = self.open_group.take() {
            self.add(Self::EMPTY_GROUPS, path);
        }
        let warning = |(kind, first, count): &(_, _, u64)| {
            let more = if *count > 1 { format!(" and {} more", count - 1) } else { String::new() };
            format!("{format} cannot hold {kind}; left out at '{}'{more}", Brief(first))
        };
        self.kinds.iter().map(warning).collect()
    }
}
