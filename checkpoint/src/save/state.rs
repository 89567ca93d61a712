//! What one rank has to save, and the walk over it that every step shares.

use std::borrow::Cow;
use std::sync::Arc;

use tensorwire_codec::strided::Tile;
use tensorwire_codec::{Body, Head, Item, Key, MAX_DEPTH, Result, TensorSpec};
use tensorwire_mesh::{DistArray, Region};

use super::supply::{Supplied, Supply};
use crate::error::error;
use crate::layout::can_cut;
use crate::tree::step;

/// One item of what a rank saves. A tile's memory is borrowed, and is written from where it lies.
///
/// The ranks' items are merged by path, so a rank need list only those that it has a part of. Of
/// attributes and ties, those of the lowest rank that lists an item are kept.
#[derive(Debug)]
pub struct State<'a>(pub(super) Branch<Supply<'a>>);

/// A state whose tiles are of the type `T`.
#[derive(Debug)]
pub(super) struct Branch<T> {
    kind: Kind<T>,
    /// Levels of groups from here down.
    height: usize,
    first_wins: bool,
}

#[derive(Debug)]
enum Kind<T> {
    Common(Arc<Item>),
    Whole(Arc<Item>),
    PerRank(Arc<Item>),
    Tiles(Head, Option<DistArray>, Vec<T>),
    Group(Head, Vec<Branch<T>>),
}

impl<'a> State<'a> {
    /// A distributed tensor. `head` has the spec of the whole, which is row-major and of a
    /// whole-byte type, and `tiles` are this rank's in the order of [`DistArray::tiles`].
    ///
    /// An array made from boxes need list only this rank's, which may be several. The boxes of all
    /// ranks must cover the tensor, and any two must be equal or apart.
    pub fn sharded(head: Head, array: DistArray, tiles: impl Into<Vec<Tile<'a>>>) -> Self {
        Self::supplied(head, array, tiles.into().into_iter().map(Supply::from).collect())
    }

    /// As [`sharded`](Self::sharded), for tiles that need not be borrowed.
    pub fn supplied(head: Head, array: DistArray, tiles: Vec<Supply<'a>>) -> Self {
        Self::leaf(Kind::Tiles(head, Some(array), tiles))
    }

    /// As [`sharded`](Self::sharded), for a tensor that this rank holds all of.
    pub fn replicated(head: Head, tile: Tile<'a>) -> Self {
        Self::leaf(Kind::Tiles(head, None, vec![tile.into()]))
    }

    /// Any item that is the same on every rank that lists it. It is stored once.
    pub fn common(item: Item) -> Self {
        Self::leaf(Kind::Common(item.into()))
    }

    /// As [`common`](Self::common), but one entry of the manifest whatever it holds: its data goes
    /// to a rank's file. So a plan can number it before its contents are known.
    pub fn whole(item: Item) -> Self {
        match item.body() {
            Body::Value(_) => Self::common(item),
            _ => Self::leaf(Kind::Whole(item.into())),
        }
    }

    /// Any item that differs by rank, such as a generator's state. It is stored as a map with the
    /// attribute [`PER_RANK`](crate::PER_RANK), so rank 3's is read back from the item's path
    /// joined with 3.
    pub fn per_rank(item: Item) -> Self {
        Self::leaf(Kind::PerRank(item.into()))
    }

    /// A list, tuple or map. The count in its `head` is ignored.
    pub fn group(head: Head, members: impl IntoIterator<Item = Self>) -> Result<Self> {
        let members = Vec::from_iter(members.into_iter().map(|member| member.0));
        let height = 1 + members.iter().map(|member| member.height).max().unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(error!(OverLimit, "groups nest past the limit of {MAX_DEPTH} levels"));
        }
        Ok(Self(Branch { kind: Kind::Group(head, members), height, first_wins: false }))
    }

    /// Stores each box or item, here and below, as the lowest rank that holds it has it, and does
    /// not compare replicas. This suits what drifts apart by design, such as a module's buffers.
    #[must_use]
    pub fn with_first_replica(self) -> Self {
        Self(Branch { first_wins: true, ..self.0 })
    }

    fn leaf(kind: Kind<Supply<'a>>) -> Self {
        Self(Branch { kind, height: 0, first_wins: false })
    }
}

impl<T> Branch<T> {
    /// The same state, with each tensor's tiles replaced.
    pub(super) fn map<'s, U, E>(
        &'s self,
        replace: &mut impl FnMut(&'s Head, Option<&'s DistArray>, &'s [T]) -> Result<Vec<U>, E>,
    ) -> Result<Branch<U>, E> {
        let kind = match &self.kind {
            Kind::Common(item) => Kind::Common(item.clone()),
            Kind::Whole(item) => Kind::Whole(item.clone()),
            Kind::PerRank(item) => Kind::PerRank(item.clone()),
            Kind::Tiles(head, array, tiles) => {
                Kind::Tiles(head.clone(), array.clone(), replace(head, array.as_ref(), tiles)?)
            }
            Kind::Group(head, members) => {
                let members = members.iter().map(|member| member.map(replace));
                Kind::Group(head.clone(), members.collect::<Result<_, _>>()?)
            }
        };
        Ok(Branch { kind, height: self.height, first_wins: self.first_wins })
    }
}

/// One item of a state, without its members.
pub(super) struct Visit<'a> {
    /// What the visit to its parent gave.
    pub(super) parent: Option<usize>,
    pub(super) position: usize,
    pub(super) step: Key,
    pub(super) first_wins: bool,
    pub(super) held: Held<'a>,
}

pub(super) enum Held<'a> {
    Value(&'a Item),
    /// With its number of members.
    Group(Cow<'a, Head>, usize),
    Tiles(Cow<'a, Head>, Option<&'a DistArray>, Tiles<'a>),
    Whole(&'a Item),
    PerRank(&'a Item),
}

/// A rank's tiles of one tensor.
pub(super) enum Tiles<'a> {
    Given(&'a [Supply<'a>]),
    /// The values of an item, which are one tile.
    Whole(&'a [u8]),
}

impl<'a> Tiles<'a> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Given(tiles) => tiles.len(),
            Self::Whole(_) => 1,
        }
    }

    pub(super) fn supplied(&self, n: usize, spec: &TensorSpec, at: Region) -> Result<Supplied<'a>> {
        match self {
            Self::Given(tiles) => Supplied::new(&tiles[n], spec, at),
            Self::Whole(values) => Supplied::of_tile(&Tile::new(values), spec, at),
        }
    }
}

type Visitor<'v, 'a> = dyn FnMut(Visit<'a>) -> Result<usize> + 'v;

/// Visits each item before its members.
pub(super) fn walk<'a>(
    state: &'a [State<'_>],
    mut visit: impl FnMut(Visit<'a>) -> Result<usize>,
) -> Result<()> {
    let mut branches = state.iter().enumerate();
    branches.try_for_each(|(position, state)| walk_branch(&state.0, (None, position), &mut visit))
}

fn walk_branch<'a>(
    Branch { kind, first_wins, .. }: &'a Branch<Supply<'_>>,
    at: (Option<usize>, usize),
    visit: &mut Visitor<'_, 'a>,
) -> Result<()> {
    let (key, held, members) = match kind {
        Kind::Common(item) => return walk_item(item, at, *first_wins, visit),
        Kind::Whole(item) => (item.key(), Held::Whole(item), &[][..]),
        Kind::PerRank(item) => (item.key(), Held::PerRank(item), &[][..]),
        Kind::Tiles(head, array, tiles) => {
            let held = Held::Tiles(Cow::Borrowed(head), array.as_ref(), Tiles::Given(tiles));
            (head.key(), held, &[][..])
        }
        Kind::Group(head, members) => {
            (head.key(), Held::Group(Cow::Borrowed(head), members.len()), &members[..])
        }
    };
    let parent = Some(visit(Visit::new(at, key, *first_wins, held))?);
    let mut members = members.iter().enumerate();
    members.try_for_each(|(position, member)| walk_branch(member, (parent, position), visit))
}

fn walk_item<'a>(
    item: &'a Item,
    at: (Option<usize>, usize),
    first_wins: bool,
    visit: &mut Visitor<'_, 'a>,
) -> Result<()> {
    let (held, members) = match item.body() {
        Body::Value(_) => (Held::Value(item), &[][..]),
        Body::Tensor(tensor) if can_cut(tensor.spec()) => {
            (Held::Tiles(Cow::Owned(item.head()), None, Tiles::Whole(tensor.values())), &[][..])
        }
        Body::Composite(group) if group.rule().spec().is_none() => {
            (Held::Group(Cow::Owned(item.head()), group.members().len()), group.members())
        }
        _ => (Held::Whole(item), &[][..]),
    };
    let parent = Some(visit(Visit::new(at, item.key(), first_wins, held))?);
    let mut members = members.iter().enumerate();
    members.try_for_each(|(position, member)| walk_item(member, (parent, position), false, visit))
}

impl<'a> Visit<'a> {
    fn new(
        (parent, position): (Option<usize>, usize),
        key: Option<&Key>,
        first_wins: bool,
        held: Held<'a>,
    ) -> Self {
        Self { parent, position, step: step(key, position), first_wins, held }
    }
}

/// The spec in the head of a tensor that is given as tiles.
pub(super) fn tiled_spec(head: &Head) -> Result<&TensorSpec> {
    head.as_spec().ok_or_else(|| error!(Invalid, "tiles need a tensor"))
}
