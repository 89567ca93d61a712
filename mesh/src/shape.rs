//! Labelled mesh shapes and their views.
//!
//! A node has three names, which are kept apart: its *coordinates*, its *position* (row-major within
//! this view, from 0), and its *rank* in the root mesh, which no selection changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Result, check_count, error};
use crate::{Error, Span};

/// Labelled dimensions and the rank at each coordinate. With no dimensions it is one node.
///
/// The text form is `{host=2,gpu=8}`. It gives labels and extents only, so a view parses back as a
/// root mesh. The parser takes it with or without braces; `{:#}` prints it without.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MeshShape {
    dims: Vec<Dim>,
    offset: usize,
    /// If present, `offset` and the strides index this list instead of giving ranks themselves.
    list: Option<Arc<RankList>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Dim {
    label: Arc<str>,
    extent: usize,
    stride: usize,
}

#[derive(Debug, PartialEq, Eq)]
struct RankList {
    /// Of `ranks`. A thousand tensors may share a mesh, and each looks it up.
    hash: u64,
    ranks: Vec<usize>,
    index_of: BTreeMap<usize, usize>,
}

impl Hash for RankList {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl MeshShape {
    /// A root mesh of `(label, extent)` dimensions, with ranks from 0.
    ///
    /// Labels are distinct and not empty, and hold no white space, control character or any of
    /// `{}=,`. Extents are at least 1.
    pub fn new(dims: impl IntoIterator<Item = (impl AsRef<str>, usize)>) -> Result<Self> {
        let dim = |label: &str, extent| Dim { label: label.into(), extent, stride: 0 };
        let dims: Vec<_> = dims.into_iter().map(|(label, n)| dim(label.as_ref(), n)).collect();
        let reserved = |c: char| c.is_whitespace() || c.is_control() || "{}=,".contains(c);
        let mut seen = BTreeSet::new();
        for Dim { label, .. } in &dims {
            if label.is_empty() || label.contains(reserved) {
                return Err(error!(Malformed, "{label:?} is not a valid mesh label"));
            }
            if !seen.insert(label) {
                return Err(error!(Duplicate, "mesh label {label:?} appears twice"));
            }
        }
        count_ranks(&dims.iter().map(|dim| dim.extent).collect::<Vec<_>>())?;
        Ok(Self { dims, offset: 0, list: None }.to_root())
    }

    /// The same dimensions, with ranks from 0.
    pub(crate) fn to_root(&self) -> Self {
        let mut dims = self.dims.clone();
        let mut stride = 1;
        for dim in dims.iter_mut().rev() {
            dim.stride = stride;
            stride *= dim.extent;
        }
        Self { dims, offset: 0, list: None }
    }

    /// The same dimensions, with consecutive ranks from `first`: a mesh that follows another.
    pub fn with_first_rank(&self, first: usize) -> Result<Self> {
        if first.checked_add(self.size()).is_none() {
            return Err(error!(Overflow, "the ranks of {self} from {first} overflow"));
        }
        Ok(Self { offset: first, ..self.to_root() })
    }

    /// The same dimensions over any distinct `ranks`, given in row-major order.
    pub fn with_ranks(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (mut given, size) = (ranks.into_iter(), self.size());
        let ranks: Vec<_> = given.by_ref().take(size).collect();
        check_count("ranks for the mesh", ranks.len(), size)?;
        if given.next().is_some() {
            return Err(error!(Mismatch, "more than {size} ranks for mesh {self}"));
        }
        if ranks.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1])) {
            return self.with_first_rank(ranks[0]);
        }
        let mut index_of = BTreeMap::new();
        for (index, &rank) in ranks.iter().enumerate() {
            if index_of.insert(rank, index).is_some() {
                return Err(error!(Duplicate, "rank {rank} appears twice in the mesh"));
            }
        }
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&ranks);
        Ok(Self { list: Some(Arc::new(RankList { hash, ranks, index_of })), ..self.to_root() })
    }

    /// Each dimension's label and extent.
    pub fn dims(&self) -> impl ExactSizeIterator<Item = (&str, usize)> {
        self.dims.iter().map(|dim| (&*dim.label, dim.extent))
    }

    /// Each dimension's extent.
    pub fn extents(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.extent).collect()
    }

    /// The number of nodes, at least 1.
    pub fn size(&self) -> usize {
        self.dims.iter().map(|dim| dim.extent).product()
    }

    /// The view of the given indices along `label`, counted from 0 in this view. The dimension
    /// stays. A stop past the extent is clamped.
    ///
    /// Refuses, in this order: an unknown label, a start past the extent, and an empty span.
    pub fn select(&self, label: &str, span: impl Into<Span>) -> Result<Self> {
        let (span, index) = (span.into(), self.find(label)?);
        let (start, extent) = (span.start(), self.dims[index].extent as u64);
        if start >= extent {
            return Err(error!(OutOfRange, "index {start} is out of range for {label}={extent}"));
        }
        if span.is_empty() {
            return Err(error!(Empty, "the range of {label} from {start} is empty"));
        }
        let span = Span::from(0..extent).slice(span);
        let mut view = self.clone();
        let dim = &mut view.dims[index];
        view.offset += span.start() as usize * dim.stride;
        dim.extent = span.len() as usize;
        dim.stride *= span.step() as usize;
        Ok(view)
    }

    /// The view with `label` fixed at `index` and that dimension removed.
    pub fn at(&self, label: &str, index: usize) -> Result<Self> {
        let index = index as u64;
        let mut view = self.select(label, index..index.saturating_add(1))?;
        view.dims.remove(self.find(label)?);
        Ok(view)
    }

    fn find(&self, label: &str) -> Result<usize> {
        let found = self.dims.iter().position(|dim| &*dim.label == label);
        found.ok_or_else(|| error!(UnknownLabel, "mesh {self} has no dimension {label:?}"))
    }

    /// The ranks, by position.
    pub fn ranks(&self) -> impl ExactSizeIterator<Item = usize> {
        (0..self.size()).map(|position| self.rank_unchecked(position))
    }

    /// Whether `rank` is in this view.
    pub fn contains(&self, rank: usize) -> bool {
        self.find_rank(rank).is_some()
    }

    /// The rank at `coords`.
    pub fn rank(&self, coords: &[usize]) -> Result<usize> {
        check_count("coordinates", coords.len(), self.dims.len())?;
        if coords.iter().zip(&self.dims).any(|(&coord, dim)| coord >= dim.extent) {
            return Err(error!(OutOfRange, "coordinates {coords:?} are outside mesh {self}"));
        }
        let position = coords.iter().zip(&self.dims).fold(0, |p, (c, dim)| p * dim.extent + c);
        Ok(self.rank_unchecked(position))
    }

    /// The rank at `position`.
    pub fn rank_at(&self, position: usize) -> Result<usize> {
        if position >= self.size() {
            return Err(error!(OutOfRange, "position {position} is outside mesh {self}"));
        }
        Ok(self.rank_unchecked(position))
    }

    /// The position of `rank` in this view.
    pub fn position(&self, rank: usize) -> Result<usize> {
        self.find_rank(rank).ok_or_else(|| error!(BadRank, "rank {rank} is not in mesh {self}"))
    }

    /// The coordinates of `rank` in this view.
    pub fn coords(&self, rank: usize) -> Result<Vec<usize>> {
        Ok(unravel(self.position(rank)?, &self.extents()))
    }

    pub(crate) fn rank_unchecked(&self, mut position: usize) -> usize {
        let mut index = self.offset;
        for dim in self.dims.iter().rev() {
            index += position % dim.extent * dim.stride;
            position /= dim.extent;
        }
        self.list.as_ref().map_or(index, |list| list.ranks[index])
    }

    pub(crate) fn find_rank(&self, rank: usize) -> Option<usize> {
        let index = match &self.list {
            Some(list) => *list.index_of.get(&rank)?,
            None => rank,
        };
        // Strides need not divide each other. Division still works, since in any view of a
        // row-major root the later dimensions together span less than one step of an earlier one.
        let mut rest = index.checked_sub(self.offset)?;
        let mut position = 0;
        for dim in &self.dims {
            let coord = Some(rest / dim.stride).filter(|&coord| coord < dim.extent)?;
            position = position * dim.extent + coord;
            rest %= dim.stride;
        }
        (rest == 0).then_some(position)
    }
}

impl fmt::Display for MeshShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dims: Vec<_> = self.dims().map(|(label, extent)| format!("{label}={extent}")).collect();
        let dims = dims.join(",");
        if f.alternate() { f.write_str(&dims) } else { write!(f, "{{{dims}}}") }
    }
}

impl FromStr for MeshShape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let inner = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
        let dims = split_list(inner).map(|dim| {
            let parsed = dim.split_once('=').and_then(|(label, extent)| {
                Some((label.trim(), extent.trim().parse::<usize>().ok()?))
            });
            parsed.ok_or_else(|| error!(Malformed, "expected LABEL=EXTENT in a mesh, not {dim:?}"))
        });
        Self::new(dims.collect::<Result<Vec<_>>>()?)
    }
}

/// The trimmed items of a comma-separated list. Blank text has none.
pub(crate) fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let blank = text.trim().is_empty();
    text.split(',').map(str::trim).filter(move |_| !blank)
}

/// The number of ranks in a grid. Refuses zero extents and overflow.
pub(crate) fn count_ranks(extents: &[usize]) -> Result<usize> {
    if extents.contains(&0) {
        return Err(error!(Empty, "mesh extents must be at least 1, not {extents:?}"));
    }
    let size = extents.iter().try_fold(1usize, |size, &extent| size.checked_mul(extent));
    size.ok_or_else(|| error!(Overflow, "mesh extents {extents:?} give too many ranks"))
}

/// The coordinates of a row-major `position`.
pub(crate) fn unravel(mut position: usize, extents: &[usize]) -> Vec<usize> {
    let mut coords = vec![0; extents.len()];
    for (coord, extent) in coords.iter_mut().zip(extents).rev() {
        *coord = position % extent;
        position /= extent;
    }
    coords
}
