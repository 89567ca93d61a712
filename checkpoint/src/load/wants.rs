//! What one rank wants filled, and how it tells the others.

use std::collections::BTreeMap;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::strided::TileMut;
use tensorwire_codec::{ItemPath, Result, TensorSpec};
use tensorwire_mesh::DistArray;

use crate::error::error;
use crate::layout::{Layout, Seatings, Union, Usher};
use crate::manifest::{Listed, Manifest};

/// A tensor that a rank wants a part of, and the memory for that part.
#[derive(Debug)]
pub struct Target<'a> {
    pub(super) path: ItemPath,
    /// The item's number, if it was not named by its path.
    item: Option<usize>,
    pub(super) spec: TensorSpec,
    pub(super) array: Option<DistArray>,
    pub(super) tiles: Vec<TileMut<'a>>,
}

impl<'a> Target<'a> {
    /// The stored tensor at `path`, which must have the type and shape of `spec`, laid out as
    /// `array`. The `tiles` are this rank's, in the order of [`DistArray::tiles`].
    ///
    /// An array made from boxes need list only this rank's, which may be several. They may overlap
    /// or leave gaps.
    pub fn sharded(
        path: ItemPath,
        spec: TensorSpec,
        array: DistArray,
        tiles: impl Into<Vec<TileMut<'a>>>,
    ) -> Self {
        Self { path, item: None, spec, array: Some(array), tiles: tiles.into() }
    }

    /// As [`sharded`](Self::sharded), for a tensor that this rank wants all of.
    pub fn replicated(path: ItemPath, spec: TensorSpec, tile: TileMut<'a>) -> Self {
        Self { path, item: None, spec, array: None, tiles: vec![tile] }
    }

    /// As [`sharded`](Self::sharded), for a tensor in pieces whose path others may share.
    pub fn listed(
        source: Listed<'_>,
        array: DistArray,
        tiles: impl Into<Vec<TileMut<'a>>>,
    ) -> Result<Self> {
        let spec =
            source.cut_spec().ok_or_else(|| error!(Misuse, "{source:?} is not in pieces"))?;
        let item = Some(source.number());
        Ok(Self { item, ..Self::sharded(source.path(), spec.clone(), array, tiles) })
    }

    /// The path of the stored tensor, if it is for the caller to [`check`](Self::check), since the
    /// manifest alone does not describe it.
    pub fn unlisted_path(&self, manifest: &Manifest) -> Result<Option<&ItemPath>> {
        Ok(self.source(manifest)?.is_none().then_some(&self.path))
    }

    /// Refuses the `stored` item, which is a tensor if it has a spec, unless it can fill this.
    pub fn check(&self, stored: Option<&TensorSpec>) -> Result<()> {
        let wanted = &self.spec;
        let fits = |stored: &TensorSpec| {
            (stored.dtype(), stored.shape()) == (wanted.dtype(), wanted.shape())
                && stored.quantization().is_none()
        };
        match stored {
            Some(stored) if fits(stored) => Ok(()),
            Some(stored) => {
                Err(error!(Mismatch, "wants {wanted}, but the checkpoint has {stored}"))
            }
            None => Err(error!(Mismatch, "wants {wanted}, but the checkpoint's item is no tensor")),
        }
        .map_err(|error| error.with_path(self.path.clone()))
    }

    /// The tensor that fills this, unless that is stored whole or within something that is.
    pub(super) fn source<'m>(&self, manifest: &'m Manifest) -> Result<Option<Listed<'m>>> {
        let listed = self.item.and_then(|item| manifest.item(item));
        match listed.map_or_else(|| manifest.find(&self.path), |listed| Ok((listed, &[][..])))? {
            (listed, []) if !listed.is_whole() => {
                self.check(listed.cut_spec()).map(|()| Some(listed))
            }
            _ => Ok(None),
        }
    }
}

/// The parts that some ranks want of the tensors that are stored in pieces.
#[derive(Debug, BorshSerialize, BorshDeserialize)]
pub struct Wants {
    /// By the item's number.
    pub(super) layouts: BTreeMap<usize, Layout>,
    pub(super) seatings: Seatings,
}

impl Wants {
    /// What `ranks` want if each has these `targets`. A rank gives just itself; to plan for a job
    /// without running it, give many. The tiles play no part.
    pub fn new(manifest: &Manifest, targets: &[Target<'_>], ranks: &[usize]) -> Result<Self> {
        let (mut layouts, mut usher) = (BTreeMap::new(), Usher::new(ranks.iter().copied())?);
        for target in targets {
            let Some(source) = target.source(manifest)? else { continue };
            let layout = layouts.entry(source.number()).or_default();
            let added = usher.add(layout, &target.spec, target.array.as_ref());
            added.map_err(|error| error.with_path(target.path.clone()))?;
        }
        Ok(Self { layouts, seatings: usher.finish() })
    }

    /// Adds the wants of `other` ranks.
    pub fn merge(self, other: Self) -> Result<Self> {
        let mut union = Union::new([self.seatings, other.seatings]);
        let mut pairs = BTreeMap::<_, [_; 2]>::new();
        for (side, layouts) in [self.layouts, other.layouts].into_iter().enumerate() {
            layouts.into_iter().for_each(|(item, own)| pairs.entry(item).or_default()[side] = own);
        }
        let layouts = pairs.into_iter().map(|(item, pair)| Ok((item, union.layout(pair)?)));
        Ok(Self { layouts: layouts.collect::<Result<_>>()?, seatings: union.finish() })
    }
}
