//! The job's list of sources and destinations, merged from what each rank declares.
//!
//! Equal declarations merge into one and each mesh is listed once, so for tensors on meshes the list
//! grows with ranks plus tensors at most. Every rank plans from the same merged list, which is why
//! the plans agree.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{DistArray, Region, Span};

use super::Sharded;
use super::layout::{Describer, Layout, Meshes, Rebuilder};
use crate::error::error;
use crate::protocol::broken;
use crate::schedule::element_bytes;
use crate::{Error, Result};

#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Catalog {
    pub(super) sources: BTreeMap<String, Listing>,
    pub(super) destinations: BTreeMap<String, Listing>,
    pub(super) meshes: Meshes,
    /// Some rank allows a destination's floating-point type to differ from its source's.
    pub(super) may_cast: bool,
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
    dtype: String,
    element_bytes: usize,
    shape: Vec<u64>,
    /// A source's own name and view, or the name of each source of a destination and its view there.
    pub(super) views: Vec<(String, View)>,
}

/// The start, stop and step on each axis.
#[derive(Clone, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub(crate) struct View(Vec<[u64; 3]>);

impl Catalog {
    /// What the job's `rank` declares to a group of `size`.
    pub(crate) fn new<'a>(
        rank: usize,
        size: usize,
        sources: &'a [Sharded],
        destinations: &'a [Sharded],
    ) -> Result<Self> {
        if let Some(tensor) = sources.iter().find(|tensor| !tensor.sources.is_empty()) {
            return Err(error!(Invalid, "the source {:?} names a source of its own", tensor.name));
        }
        let mut describer = Describer::new(size);
        let mut list = |tensors: &'a [Sharded]| {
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
        let (sources, destinations) = (list(sources)?, list(destinations)?);
        Ok(Self { sources, destinations, meshes: describer.meshes, may_cast: false })
    }

    pub(crate) fn merge(mut self, other: Self) -> Result<Self> {
        self.meshes.extend(other.meshes);
        self.may_cast |= other.may_cast;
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

    /// What the sources offer, in the order of their names, over a group of `size`.
    pub(crate) fn sources(&self, size: usize) -> Result<Vec<Sharded>> {
        let rebuilder = &mut Rebuilder::new(size, &self.meshes);
        let source = |(name, listing): (&String, &Listing)| {
            let array = listing.offered(rebuilder).map_err(about(name))?;
            Ok(Sharded::new(name, listing.form.dtype()?, array))
        };
        self.sources.iter().map(source).collect()
    }

    /// Checks that the merges left this rank's `own` declarations as they were. Its buffers are cut
    /// by this list, so one that said otherwise would reach past them, or write a byte twice.
    pub(crate) fn check_includes(&self, own: &Self) -> Result<()> {
        if own.meshes.iter().any(|(id, mesh)| self.meshes.get(id) != Some(mesh)) {
            return Err(broken());
        }
        let sides = [(&self.sources, &own.sources), (&self.destinations, &own.destinations)];
        for (all, own) in sides {
            for (name, Listing { form, layouts, .. }) in own {
                let merged = all.get(name).filter(|merged| merged.form == *form);
                if !merged.is_some_and(|merged| merged.layouts.is_superset(layouts)) {
                    return Err(about(name)(broken()));
                }
            }
        }
        Ok(())
    }
}

/// Adds a tensor's name to an error.
pub(crate) fn about<E: Into<Error>>(name: &str) -> impl Fn(E) -> Error {
    move |error| error.into().noting(format_args!("the tensor is {name:?}"))
}

impl Listing {
    fn new(rank: usize, tensor: &Sharded, layout: Layout) -> Result<Self> {
        let (Sharded { dtype, array, .. }, views) = (tensor, tensor.parts()?);
        let form = Form {
            dtype: dtype.name().into(),
            element_bytes: element_bytes(dtype)?,
            shape: array.array_shape().to_vec(),
            views: views.into_iter().map(|(source, view)| (source, View::of(&view))).collect(),
        };
        Ok(Self {
            rank,
            form,
            layouts: Some(layout).filter(|it| !it.is_vacant()).into_iter().collect(),
        })
    }

    /// The view that a source offers.
    pub(super) fn offered(&self, rebuilder: &mut Rebuilder<'_>) -> Result<DistArray> {
        let (_, view) = self.form.views.first().ok_or_else(broken)?;
        Ok(self.array(rebuilder)?.slice(&view.spans()?)?)
    }

    /// The whole array. Ranks may each have described a part of it, but none in two ways.
    pub(super) fn array(&self, rebuilder: &mut Rebuilder<'_>) -> Result<DistArray> {
        let shape = &self.form.shape;
        if let (Some(only), 1) = (self.layouts.first(), self.layouts.len()) {
            return rebuilder.array(shape, only);
        }
        let mut boxes = BTreeMap::new();
        for layout in &self.layouts {
            let array = rebuilder.array(shape, layout)?;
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

impl Form {
    pub(super) fn dtype(&self) -> Result<DType> {
        let bits = u32::try_from(self.element_bytes.saturating_mul(8)).map_err(|_| broken())?;
        let dtype = self.dtype.parse().or_else(|_| DType::extension(&self.dtype, bits))?;
        (dtype.bits() == bits).then_some(dtype).ok_or_else(broken)
    }
}

impl View {
    pub(crate) fn of(region: &Region) -> Self {
        Self(region.spans().iter().map(|span| [span.start(), span.stop(), span.step()]).collect())
    }

    pub(crate) fn spans(&self) -> Result<Vec<Span>> {
        self.0.iter().map(|&[start, stop, step]| Ok(Span::new(start..stop, step)?)).collect()
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype.escape_debug(), self.shape)?;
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
