//! What one rank has to save, and how it declares that to the others without its data.

use std::io::{self, Write};

use tensorwire_blocking_driver::{
    self as driver, Body, Composite, DType, Head, Item, ItemPath, Key, MAX_DEPTH, Outline, Rule,
    Tensor, TensorSpec,
};
use tensorwire_mesh::{DistArray, Region};

use super::stub::{self, Spot, StoredBox, Stub};
use super::{PER_RANK, about, geometry, path_of, shard};
use crate::error::error;
use crate::schedule::element_bytes;
use crate::{Result, Tile};
use tensorwire_blocking_driver::strided::Placed;

/// One item of what a rank saves. A tile's memory is borrowed, and is written from where it lies.
///
/// The ranks' items are merged by path, so a rank need list only those that it has a part of. Of
/// attributes and ties, those of the lowest rank that lists an item are kept.
#[derive(Debug)]
pub struct State<'a> {
    kind: Kind<'a>,
    /// Levels of groups from here down.
    height: usize,
    first_wins: bool,
}

#[derive(Debug)]
enum Kind<'a> {
    Common(Item),
    PerRank(Item),
    Tiles(Head, Option<DistArray>, Vec<Tile<'a>>),
    Group(Head, Vec<State<'a>>),
}

impl<'a> State<'a> {
    /// A distributed tensor. `head` has the spec of the whole, which is row-major and of a
    /// whole-byte type, and `tiles` are this rank's in the order of [`DistArray::tiles`].
    ///
    /// An array made from boxes need list only this rank's. The boxes of all ranks must cover the
    /// tensor, and any two must be equal or apart.
    pub fn sharded(head: Head, array: DistArray, tiles: impl Into<Vec<Tile<'a>>>) -> Self {
        Self { kind: Kind::Tiles(head, Some(array), tiles.into()), height: 0, first_wins: false }
    }

    /// As [`sharded`](Self::sharded), for a tensor that this rank holds all of.
    pub fn replicated(head: Head, tile: Tile<'a>) -> Self {
        Self { kind: Kind::Tiles(head, None, vec![tile]), height: 0, first_wins: false }
    }

    /// Any item that is the same on every rank that lists it. It is stored once.
    pub fn common(item: Item) -> Self {
        Self { kind: Kind::Common(item), height: 0, first_wins: false }
    }

    /// Any item that differs by rank, such as a generator's state. It is stored as a map with the
    /// attribute [`PER_RANK`], so rank 3's is read back from the item's path joined with 3.
    pub fn per_rank(item: Item) -> Self {
        Self { kind: Kind::PerRank(item), height: 0, first_wins: false }
    }

    /// A list, tuple or map. The count in its `head` is ignored.
    pub fn group(head: Head, members: impl IntoIterator<Item = Self>) -> Result<Self> {
        let members: Vec<_> = members.into_iter().collect();
        let height = 1 + members.iter().map(|member| member.height).max().unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(error!(OverLimit, "groups nest past the limit of {MAX_DEPTH} levels"));
        }
        Ok(Self { kind: Kind::Group(head, members), height, first_wins: false })
    }

    /// Stores each box or item, here and below, as the lowest rank that holds it has it, and does
    /// not compare replicas. This suits what drifts apart by design, such as a module's buffers.
    #[must_use]
    pub fn with_first_replica(self) -> Self {
        Self { first_wins: true, ..self }
    }

    /// Adds the paths that are marked by [`with_first_replica`](Self::with_first_replica).
    pub(super) fn list_firsts(all: &[Self], parent: &ItemPath, found: &mut Vec<String>) {
        for (position, state) in all.iter().enumerate() {
            let path = match &state.kind {
                Kind::Common(item) | Kind::PerRank(item) => path_of(item, parent, position),
                Kind::Tiles(head, ..) | Kind::Group(head, _) => path_of(head, parent, position),
            };
            if state.first_wins {
                found.push(format!("{path:?}"));
            } else if let Kind::Group(_, members) = &state.kind {
                Self::list_firsts(members, &path, found);
            }
        }
    }
}

/// A tile or a whole item that this rank could store.
pub(super) struct Holding<'a> {
    path: ItemPath,
    data: Data<'a>,
}

enum Data<'a> {
    Whole(&'a Item),
    Tile(DType, Region, Placed<'a, false>),
}

/// Turns a rank's state into items whose stubs point at its holdings.
pub(super) struct Declaration<'a> {
    rank: usize,
    pub(super) holdings: Vec<Holding<'a>>,
}

impl<'a> Declaration<'a> {
    pub(super) fn new(rank: usize) -> Self {
        Self { rank, holdings: Vec::new() }
    }

    pub(super) fn declare(&mut self, all: &'a [State<'_>], parent: &ItemPath) -> Result<Vec<Item>> {
        let declare = |(position, state): (_, &'a State<'_>)| match &state.kind {
            Kind::Common(item) => self.common(item, &path_of(item, parent, position)),
            Kind::PerRank(item) => {
                let (path, key) = (path_of(item, parent, position), Key::from(self.rank as i64));
                let own = self.whole(item, &path.join(&key))?.with_key(key);
                let map = Item::new(Composite::new(Rule::Map, [own])?);
                Ok(map.with_key(item.key().cloned()).with_attribute(PER_RANK, true))
            }
            Kind::Tiles(head, array, tiles) => {
                let path = path_of(head, parent, position);
                let spec = head.as_spec().ok_or_else(|| error!(Invalid, "tiles need a tensor"));
                let stub = spec.and_then(|spec| self.tiles(&path, spec, array.as_ref(), tiles));
                Ok(head.with_body(stub.map_err(about(&path))?))
            }
            Kind::Group(head, members) => {
                let path = path_of(head, parent, position);
                let Outline::Composite(rule @ (Rule::List | Rule::Tuple | Rule::Map), _) =
                    head.body()
                else {
                    return Err(error!(Invalid, "'{path}' is no list, tuple or map"));
                };
                let group = Composite::new(rule.clone(), self.declare(members, &path)?);
                Ok(head.with_body(group.map_err(about(&path))?))
            }
        };
        all.iter().enumerate().map(declare).collect()
    }

    fn common(&mut self, item: &'a Item, path: &ItemPath) -> Result<Item> {
        match item.body() {
            Body::Value(_) => Ok(item.clone()),
            Body::Tensor(tensor) if stub::can_cut(tensor.spec()) => {
                let tiles = [Tile::new(tensor.values())];
                Ok(item.with_body(self.tiles(path, tensor.spec(), None, &tiles)?))
            }
            Body::Composite(group) if group.rule().spec().is_none() => {
                let members = group.members().iter().enumerate();
                let members = members.map(|(i, item)| self.common(item, &path_of(item, path, i)));
                let members = members.collect::<Result<Vec<_>>>()?;
                Ok(item.with_body(Composite::new(group.rule().clone(), members)?))
            }
            _ => self.whole(item, path),
        }
    }

    fn whole(&mut self, item: &'a Item, path: &ItemPath) -> Result<Item> {
        let stub = Stub::Whole(self.hold(path, Data::Whole(item)));
        Ok(item.with_body(stub.encode(&stub::shown_spec(&item.head())?)?))
    }

    fn tiles(
        &mut self,
        path: &ItemPath,
        spec: &TensorSpec,
        array: Option<&DistArray>,
        tiles: &[Tile<'a>],
    ) -> Result<Tensor> {
        let (element_bytes, mut pieces) = (element_bytes(spec.dtype())?, Vec::new());
        for (region, tile) in own_boxes(spec, array, self.rank, tiles.len())?.into_iter().zip(tiles)
        {
            let placed = tile.place(&region.shape(), element_bytes)?;
            if !region.is_empty() {
                let data = Data::Tile(spec.dtype().clone(), region.clone(), placed);
                pieces.push(StoredBox { spot: self.hold(path, data), region });
            }
        }
        Stub::Pieces(pieces).encode(spec)
    }

    fn hold(&mut self, path: &ItemPath, data: Data<'a>) -> Spot {
        self.holdings.push(Holding { path: path.clone(), data });
        Spot { rank: self.rank, position: self.holdings.len() - 1 }
    }
}

/// The boxes that `rank` has of a tensor, for which it gave `count` tiles. No array means all of it.
pub(super) fn own_boxes(
    spec: &TensorSpec,
    array: Option<&DistArray>,
    rank: usize,
    count: usize,
) -> Result<Vec<Region>> {
    check_array(spec, array)?;
    let whole = Region::whole(spec.shape())?;
    match array.map_or(vec![whole], |array| array.tiles(rank)) {
        boxes if boxes.len() == count => Ok(boxes),
        boxes => Err(error!(Invalid, "gave {count} tiles, but holds {}", boxes.len())),
    }
}

pub(super) fn check_array(spec: &TensorSpec, array: Option<&DistArray>) -> Result<()> {
    if !stub::can_cut(spec) {
        return Err(error!(Unsupported, "{spec} cannot be cut into boxes"));
    }
    match array {
        Some(array) if array.array_shape() != spec.shape() => {
            Err(error!(Mismatch, "{spec} is laid out as an array of {:?}", array.array_shape()))
        }
        Some(array) if array.shape() != spec.shape() => {
            Err(error!(Invalid, "{} is a view, not a whole array", array.view()))
        }
        _ => Ok(()),
    }
}

impl Holding<'_> {
    /// Whether this is a tile with the box `part` inside it.
    pub(super) fn contains(&self, part: &Region) -> bool {
        let Data::Tile(_, region, _) = &self.data else { return false };
        part.spans().len() == region.spans().len()
            && geometry::overlap(part, region).as_ref() == Some(part)
    }

    /// Writes all of it, or the `part` of a tile.
    pub(super) fn write(
        &self,
        stream: &mut driver::Writer<impl Write>,
        part: Option<&Region>,
        scratch: &mut Vec<u8>,
        copies: bool,
    ) -> driver::Result<()> {
        match &self.data {
            Data::Tile(dtype, region, placed) => {
                let part = part.unwrap_or(region);
                let elements = placed.piece(&geometry::within(part, region));
                shard::write_piece(stream, (&self.path, dtype, part), elements, scratch, copies)
            }
            Data::Whole(item) => {
                shard::begin_whole(stream, &self.path, item.head())?;
                item.walk().enumerate().try_for_each(|(i, part)| {
                    if i > 0 {
                        stream.write_head(&part.head())?;
                    }
                    part.buffers().iter().try_for_each(|bytes| shard::put(stream, bytes, copies))
                })
            }
        }
    }

    /// The chain value of a stream of this alone, which depends on every block's checksum.
    pub(super) fn checksum(&self, scratch: &mut Vec<u8>) -> Result<u64> {
        let mut stream = driver::Writer::new(io::sink());
        let summary = self.write(&mut stream, None, scratch, false).and_then(|()| stream.finish());
        summary.map(|summary| summary.chain()).map_err(about(&self.path))
    }
}
