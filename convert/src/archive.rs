//! Any input as a table of items that are read on request, by name or path, whole or in slices.

use std::collections::HashMap;
use std::iter;
use std::path::PathBuf;

use tensorwire_codec::strided::{Sink, TileMut};
use tensorwire_codec::{Brief, Head, Item, ItemPath, Limits, Preamble, Tensor, TensorSpec};
use tensorwire_mesh::Region;

use crate::error::error;
use crate::memory::Grow;
use crate::random::Random;
use crate::twr::Access;
use crate::walk::{self};
use crate::{Error, Input, Result, Source};

/// An input in any format, open for reading in any order, from any thread or forked process.
///
/// Opening reads only heads. A slice of a safetensors file, a Hugging Face folder, a row-major `.npy`
/// file, a `.twr` file or a checkpoint reads little more than its own bytes. A slice of an `.npz`
/// member reads the member. A pipe, a Hurray input and what a delta makes of its base are first copied to a temporary file.
///
/// ```
/// use tensorwire_convert::{AnyArchive, Input};
/// use tensorwire_mesh::Region;
///
/// let model = AnyArchive::open(Input::new("../testdata/cases/tiny-llm"))?;
/// let entry = model.entry_by_name("model.layers.0.mlp.up_proj.weight")?;
/// let rows = model.read_slice(entry, &Region::new(&[6, 0], &[6, 8])?)?;
/// assert_eq!(rows.values().len(), 96);
/// # Ok::<(), tensorwire_convert::Error>(())
/// ```
#[derive(Debug)]
pub struct AnyArchive {
    items: Box<dyn Random>,
    preamble: Preamble,
    entries: Vec<Entry>,
    /// The numbers of the entries that have each name.
    names: HashMap<String, Vec<usize>>,
    is_checksummed: bool,
    name: Option<PathBuf>,
    limits: Limits,
}

/// An item of an [`AnyArchive`].
#[derive(Clone, Debug)]
pub struct Entry {
    path: ItemPath,
    head: Head,
    number: usize,
    /// The number of the first entry after this one that is not below it.
    end: usize,
}

impl Entry {
    /// The keys from the top level down to the item.
    pub fn path(&self) -> &ItemPath {
        &self.path
    }

    /// The item's key, attributes and outline. A value is complete.
    pub fn head(&self) -> &Head {
        &self.head
    }

    /// The spec of a tensor, or of the tensor that a partition or overlay stands for.
    pub fn spec(&self) -> Option<&TensorSpec> {
        self.head.whole_spec()
    }

    /// The entry's place in [`AnyArchive::entries`].
    pub fn number(&self) -> usize {
        self.number
    }
}

impl AnyArchive {
    /// Lists `input`.
    pub fn open(mut input: Input) -> Result<Self> {
        if input.has_base() {
            let mut applied = input.open(Access::Stream)?;
            input.spool(&mut applied)?;
        }
        let (mut walk, is_checksummed) = input.open_seekable()?;
        let mut entries = walk::collect(&mut walk, |walk, head| {
            let (path, number) = (walk.path_to_name()?, walk.head_count() - 1);
            Ok(Some(Entry { path, head, number, end: number + 1 }))
        })?;
        let mut names = HashMap::<_, Vec<_>>::new();
        for number in (0..entries.len()).rev() {
            let (depth, mut end) = (entries[number].path.keys().len(), number + 1);
            while let Some(member) = entries.get(end).filter(|next| next.path.keys().len() > depth)
            {
                end = member.end;
            }
            entries[number].end = end;
            let name = entries[number].path.name();
            names.grow(name.len())?.entry(name).or_default().grow(0)?.push(number);
        }
        let (preamble, context) = (walk.preamble().clone(), walk.context().clone());
        let items =
            walk.into_source().into_random()?.expect("a source that seeks has random access");
        Ok(Self {
            items,
            preamble,
            entries,
            names,
            is_checksummed,
            name: context.name,
            limits: context.limits,
        })
    }

    /// The metadata, and the root's kind.
    pub fn preamble(&self) -> &Preamble {
        &self.preamble
    }

    /// Whether the format has checksums, so that a read would notice damage to the data.
    pub fn is_checksummed(&self) -> bool {
        self.is_checksummed
    }

    /// Every item, each before its members, in stored order.
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The top-level items.
    pub fn top_level(&self) -> impl Iterator<Item = &Entry> {
        self.siblings(0, self.entries.len())
    }

    /// A composite's own members. Other items have none.
    pub fn members(&self, entry: &Entry) -> impl Iterator<Item = &Entry> + use<'_> {
        self.siblings(entry.number + 1, entry.end)
    }

    /// The one item with this path. Fails with `NotFound` or `Ambiguous`.
    pub fn entry(&self, path: &ItemPath) -> Result<&Entry> {
        self.find(&path.name(), |entry| entry.path == *path)
    }

    /// The one item whose keys, joined with `.`, are `name`. Fails with `NotFound` or `Ambiguous`.
    pub fn entry_by_name(&self, name: &str) -> Result<&Entry> {
        self.find(name, |_| true)
    }

    /// The whole item, with all that is below it, as it is stored.
    pub fn read(&self, entry: &Entry) -> Result<Item> {
        self.attempt(entry, || self.items.read(entry.number, &self.limits))
    }

    /// The elements of a tensor that lie in `region`, row-major. A quantized tensor is refused.
    pub fn read_slice(&self, entry: &Entry, region: &Region) -> Result<Tensor> {
        self.attempt(entry, || match sliceable(entry, region)? {
            spec if region.is_empty() => Ok(Tensor::zeroed(spec.dtype().clone(), region.shape())?),
            _ => self.items.read_slice(entry.number, region, &self.limits),
        })
    }

    /// Likewise, into a `tile` of the region's shape. Elements must be whole bytes.
    pub fn read_into(&self, entry: &Entry, region: &Region, mut tile: TileMut<'_>) -> Result<()> {
        self.attempt(entry, || {
            let (spec, shape) = (sliceable(entry, region)?, region.shape());
            if !spec.dtype().bits().is_multiple_of(8) {
                return Err(error!(Unsupported, "the elements of {spec} are not whole bytes"));
            }
            let mut placed = tile.place(&shape, spec.dtype().bits() as usize / 8)?;
            if region.is_empty() {
                return Ok(());
            }
            let mut sink = Sink::from_iter([placed.piece(&Region::whole(&shape)?)]);
            self.items.read_into(entry.number, region, &mut sink, &self.limits)
        })
    }

    fn siblings(&self, first: usize, end: usize) -> impl Iterator<Item = &Entry> {
        let at = move |number: usize| self.entries.get(number).filter(|_| number < end);
        iter::successors(at(first), move |entry| at(entry.end))
    }

    fn find(&self, name: &str, fits: impl Fn(&Entry) -> bool) -> Result<&Entry> {
        let numbers = self.names.get(name).into_iter().flatten();
        let mut found = numbers.map(|&number| &self.entries[number]).filter(|entry| fits(entry));
        match (found.next(), found.next()) {
            (Some(entry), None) => Ok(entry),
            (None, _) => Err(self.locate(error!(NotFound, "no item is called '{}'", Brief(name)))),
            _ => Err(self.locate(error!(Ambiguous, "several items are called '{}'", Brief(name)))),
        }
    }

    fn attempt<T>(&self, entry: &Entry, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_ours = |ours: &Entry| ours.path == entry.path && ours.spec() == entry.spec();
        let outcome = match self.entries.get(entry.number).is_some_and(is_ours) {
            true => read(),
            false => Err(error!(Misuse, "the entry is another archive's")),
        };
        outcome.map_err(|error| self.locate(error.with_path(entry.path.clone())))
    }

    fn locate(&self, error: Error) -> Error {
        self.name.iter().fold(error, Error::within)
    }
}

fn sliceable<'a>(entry: &'a Entry, region: &Region) -> Result<&'a TensorSpec> {
    let spec = entry.spec().ok_or_else(|| error!(Mismatch, "only a tensor can be sliced"))?;
    if spec.quantization().is_some() {
        return Err(error!(
            Unsupported,
            "{spec} cannot be sliced: read it whole and dequantize it"
        ));
    }
    // This refuses a region that reaches outside.
    _ = region.runs(spec.shape())?;
    Ok(spec)
}
