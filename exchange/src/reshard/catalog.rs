//! The job's list of sources and destinations, merged from what each rank declares.
//!
//! Equal declarations merge into one, so for tensors placed on meshes the list is as long on 16,384
//! ranks as on two. Every rank plans from the same merged list, which is why the plans agree.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Region, Span};

use super::Sharded;
use crate::error::error;
use crate::schedule::element_bytes;
use crate::{Error, Result};

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Catalog {
    pub(super) sources: BTreeMap<String, Listing>,
    pub(super) destinations: BTreeMap<String, Listing>,
}

#[derive(BorshSerialize, BorshDeserialize)]
pub(super) struct Listing {
    /// One rank of the job that declared it, for errors.
    pub(super) rank: usize,
    pub(super) form: Form,
    layouts: BTreeSet<Layout>,
}

/// What all ranks that declare a tensor must agree on.
#[derive(PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct Form {
    pub(super) dtype: String,
    pub(super) element_bytes: usize,
    shape: Vec<u64>,
    /// A source's own name and view, or the name of each source of a destination and its view there.
    pub(super) views: Vec<(String, View)>,
}

/// The start, stop and step on each axis.
#[derive(PartialEq, BorshSerialize, BorshDeserialize)]
pub(super) struct View(Vec<[u64; 3]>);

#[derive(PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
enum Layout {
    Placed {
        mesh: Mesh,
        sharded_axes: Vec<Option<usize>>,
    },
    /// Each rank's boxes, as offset and shape.
    Boxes(Vec<(usize, Vec<[Vec<u64>; 2]>)>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(super) struct Mesh {
    extents: Vec<usize>,
    /// The ranks by position, as the first and the count of each consecutive run.
    runs: Vec<[usize; 2]>,
}

/// Meshes that have been rebuilt. Most tensors share theirs.
pub(super) type Meshes = BTreeMap<Mesh, MeshShape>;

/// Describes one rank's layouts, walking each mesh once however many tensors share it.
struct Describer<'a> {
    group_size: usize,
    meshes: HashMap<&'a MeshShape, Mesh>,
}

impl Catalog {
    /// What the job's `rank` declares to a group of `size`.
    pub(super) fn new(
        rank: usize,
        size: usize,
        sources: &[Sharded],
        destinations: &[Sharded],
    ) -> Result<Self> {
        if let Some(tensor) = sources.iter().find(|tensor| !tensor.sources.is_empty()) {
            return Err(error!(Invalid, "the source {:?} names a source of its own", tensor.name));
        }
        let list = |tensors: &[Sharded]| {
            let mut describer = Describer { group_size: size, meshes: HashMap::new() };
            let mut listings = BTreeMap::new();
            for tensor in tensors {
                let listing = describer.layout(&tensor.array);
                let listing = listing.and_then(|layout| Listing::new(rank, tensor, layout));
                let listing = listing.map_err(about(&tensor.name))?;
                if listings.insert(tensor.name.clone(), listing).is_some() {
                    return Err(error!(Invalid, "{:?} is declared twice", tensor.name));
                }
            }
            Ok(listings)
        };
        Ok(Self { sources: list(sources)?, destinations: list(destinations)? })
    }

    pub(super) fn merge(mut self, other: Self) -> Result<Self> {
        let sides =
            [(&mut self.sources, other.sources), (&mut self.destinations, other.destinations)];
        for (ours, theirs) in sides {
            for (name, listing) in theirs {
                match ours.entry(name) {
                    Entry::Vacant(entry) => _ = entry.insert(listing),
                    Entry::Occupied(entry) if entry.get().form == listing.form => {
                        entry.into_mut().layouts.extend(listing.layouts);
                    }
                    Entry::Occupied(entry) => {
                        let (name, Listing { rank, form, .. }) = (entry.key(), entry.get());
                        let theirs = &listing.form;
                        let error =
                            error!(Mismatch, "has {name:?} as {theirs}, and rank {rank} as {form}");
                        return Err(error.at(listing.rank));
                    }
                }
            }
        }
        Ok(self)
    }
}

/// Adds a tensor's name to an error.
pub(super) fn about<E: Into<Error>>(name: &str) -> impl Fn(E) -> Error {
    move |error| error.into().noting(format_args!("the tensor is {name:?}"))
}

impl Listing {
    fn new(rank: usize, tensor: &Sharded, layout: Layout) -> Result<Self> {
        let Sharded { name, dtype, array, sources } = tensor;
        let whole = [(name.clone(), Vec::new())];
        let mut views: Vec<(_, Region)> = Vec::new();
        for (source, spans) in if sources.is_empty() { &whole[..] } else { sources } {
            let view = array.view().slice(spans)?;
            if let Some((other, _)) = views.iter().find(|(_, other)| may_overlap(&view, other)) {
                return Err(error!(Invalid, "the views for {other:?} and {source:?} overlap"));
            }
            views.push((source.clone(), view));
        }
        let form = Form {
            dtype: dtype.to_string(),
            element_bytes: element_bytes(dtype)?,
            shape: array.array_shape().to_vec(),
            views: views.into_iter().map(|(source, view)| (source, View::of(&view))).collect(),
        };
        Ok(Self { rank, form, layouts: [layout].into() })
    }

    /// The whole array. Ranks may each have described a part of it, but none in two ways.
    pub(super) fn array(&self, meshes: &mut Meshes) -> Result<DistArray> {
        let shape = &self.form.shape;
        if let (Some(only), 1) = (self.layouts.first(), self.layouts.len()) {
            return only.array(shape, meshes);
        }
        let mut boxes = BTreeMap::new();
        for layout in &self.layouts {
            let array = layout.array(shape, meshes)?;
            for member in array.ranks() {
                let tiles = array.tiles(member);
                if *boxes.entry(member).or_insert_with(|| tiles.clone()) != tiles {
                    return Err(error!(Mismatch, "ranks disagree on what member {member} holds"));
                }
            }
        }
        Ok(DistArray::from_boxes(shape, boxes)?)
    }
}

/// Two views are known to be apart if on some axis their ranges are, or their steps interleave.
fn may_overlap(a: &Region, b: &Region) -> bool {
    a.spans().iter().zip(b.spans()).all(|(a, b)| {
        let interleave = a.step() == b.step() && a.start() % a.step() != b.start() % b.step();
        a.start().max(b.start()) < a.stop().min(b.stop()) && !interleave
    })
}

impl View {
    fn of(region: &Region) -> Self {
        Self(region.spans().iter().map(|span| [span.start(), span.stop(), span.step()]).collect())
    }

    pub(super) fn apply(&self, array: &DistArray) -> Result<DistArray> {
        let spans = self.0.iter().map(|&[start, stop, step]| Span::new(start..stop, step));
        Ok(array.slice(&spans.collect::<Result<Vec<_>, _>>()?)?)
    }
}

impl<'a> Describer<'a> {
    fn layout(&mut self, array: &'a DistArray) -> Result<Layout> {
        let Some((shape, placements)) = array.placements() else {
            let corners = |tile: Region| [tile.offset(), tile.shape()];
            let boxes = |member| {
                Ok((self.check(member)?, array.tiles(member).into_iter().map(corners).collect()))
            };
            return array.ranks().map(boxes).collect::<Result<_>>().map(Layout::Boxes);
        };
        if !self.meshes.contains_key(shape) {
            self.meshes.insert(shape, self.mesh(shape)?);
        }
        let axis = |placement: &Placement| match *placement {
            Placement::Replicate => Ok(None),
            Placement::Shard(axis) => Ok(Some(axis)),
            other => Err(error!(Unsupported, "cannot reshard the placement {other}")),
        };
        let sharded_axes = placements.iter().map(axis).collect::<Result<_>>()?;
        Ok(Layout::Placed { mesh: self.meshes[shape].clone(), sharded_axes })
    }

    fn mesh(&self, shape: &MeshShape) -> Result<Mesh> {
        let mut runs: Vec<[usize; 2]> = Vec::new();
        for member in shape.ranks() {
            self.check(member)?;
            match runs.last_mut() {
                Some([first, count]) if *first + *count == member => *count += 1,
                _ => runs.push([member, 1]),
            }
        }
        Ok(Mesh { extents: shape.extents(), runs })
    }

    fn check(&self, member: usize) -> Result<usize> {
        match self.group_size {
            size if member < size => Ok(member),
            size => Err(error!(Invalid, "rank {member} is not among the {size} ranks")),
        }
    }
}

impl Layout {
    fn array(&self, shape: &[u64], meshes: &mut Meshes) -> Result<DistArray> {
        match self {
            Self::Placed { mesh, sharded_axes } => {
                if !meshes.contains_key(mesh) {
                    meshes.insert(mesh.clone(), mesh.shape()?);
                }
                let placement =
                    |axis: &Option<_>| axis.map_or(Placement::Replicate, Placement::Shard);
                let placements: Vec<_> = sharded_axes.iter().map(placement).collect();
                Ok(DistArray::new(shape, &meshes[mesh], &placements)?)
            }
            Self::Boxes(members) => {
                let mut boxes = Vec::new();
                for (member, tiles) in members {
                    let tiles = tiles.iter().map(|[offset, shape]| Region::new(offset, shape));
                    boxes.push((*member, tiles.collect::<Result<_, _>>()?));
                }
                Ok(DistArray::from_boxes(shape, boxes)?)
            }
        }
    }
}

impl Mesh {
    fn shape(&self) -> Result<MeshShape> {
        let dims = self.extents.iter().enumerate().map(|(dim, &extent)| (dim.to_string(), extent));
        let ranks = self.runs.iter().flat_map(|&[first, count]| (first..).take(count));
        Ok(MeshShape::new(dims)?.with_ranks(ranks)?)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)?;
        let is_whole = |view: &View| view.0.iter().zip(&self.shape).all(|(&v, &n)| v == [0, n, 1]);
        for (name, view) in &self.views {
            write!(f, " from {name:?}")?;
            if !is_whole(view) {
                write!(f, " at {:?}", view.0)?;
            }
        }
        Ok(())
    }
}
