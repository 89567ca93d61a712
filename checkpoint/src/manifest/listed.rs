//! One item of a manifest.

use std::fmt;

use tensorwire_codec::{Head, ItemPath, Key, Result, TensorSpec, check_headroom};
use tensorwire_mesh::{DistArray, Region};

use super::stored::Stored;
use super::stub::{self, Items, Spot, Stub};

/// What the manifest alone says of an item.
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    items: &'a Items,
    number: usize,
}

impl<'a> Listed<'a> {
    pub(crate) fn new(items: &'a Items, number: usize) -> Self {
        Self { items, number }
    }

    /// Its place among all the items that the manifest lists, each before its members.
    pub fn number(&self) -> usize {
        self.number
    }

    /// The keys from the top level down to the item.
    pub fn path(&self) -> ItemPath {
        self.items.path(self.number)
    }

    /// The item's key, attributes and outline. An item that is stored whole shows as a row-major
    /// tensor of its type and shape, or of `uint8` and `[0]` if it has none.
    pub fn head(&self) -> &'a Head {
        &self.items[self.number].head
    }

    /// The members that the manifest lists. For the others, see [`stored`](Self::stored).
    pub fn members(&self) -> impl DoubleEndedIterator<Item = Self> + use<'a> {
        let items = self.items;
        items[self.number].members.iter().map(move |&number| Self { items, number })
    }

    /// Whether the item is stored whole, so that the manifest does not list its members.
    pub fn is_whole(&self) -> bool {
        matches!(self.stub(), Some(Stub::Whole(_)))
    }

    /// Whether this is a map of each rank's own state, keyed by rank.
    pub fn is_per_rank(&self) -> bool {
        stub::is_per_rank(self.head())
    }

    /// The ranks whose state a per-rank map holds. Other items have none.
    pub fn ranks(&self) -> Vec<usize> {
        if let Some(Stub::Ranks(seating)) = self.stub() {
            return seating.seats().iter().map(|seat| seat.rank()).collect();
        }
        let keys = self.members().filter(|_| self.is_per_rank()).filter_map(|m| m.head().key());
        keys.filter_map(|key| key.as_int()?.try_into().ok()).collect()
    }

    /// All that the shard files hold for it: itself if it is whole, its pieces if it is cut, or the
    /// members of a per-rank map that the manifest does not list.
    pub fn stored(&self) -> Result<Vec<Stored<'a>>> {
        Ok(match (self.stub(), self.pieces()?) {
            (Some(Stub::Whole(spot)), _) => vec![self.at(*spot, None)],
            (Some(Stub::Ranks(seating)), _) => {
                check_headroom(stub::box_memory(seating.seats().len(), 0))?;
                seating.seats().iter().map(|seat| self.at(seat.rank().into(), None)).collect()
            }
            (_, Some(pieces)) => {
                let all = pieces.tiles_meeting(pieces.view());
                check_headroom(stub::box_memory(all.len(), pieces.array_shape().len()))?;
                all.map(|(piece, region)| self.piece(piece, region)).collect()
            }
            _ => Vec::new(),
        })
    }

    /// The member with this `key` of a per-rank map, if the manifest leaves it to a shard file.
    pub fn stored_member(&self, key: &Key) -> Option<Stored<'a>> {
        let Some(Stub::Ranks(seating)) = self.stub() else { return None };
        let rank = key.as_int()?.try_into().ok()?;
        seating.place(0, rank).map(|_| self.at(rank.into(), None))
    }

    /// How a tensor is cut, as an array whose ranks number the pieces. `None` for any other item.
    pub fn pieces(&self) -> Result<Option<DistArray>> {
        match (self.stub(), self.cut_spec()) {
            (Some(Stub::Boxes(boxes)), Some(spec)) => boxes.array(spec.shape()).map(Some),
            (Some(Stub::Grid(grid)), Some(spec)) => grid.array(spec.shape()).map(Some),
            _ => Ok(None),
        }
    }

    /// The spec of a tensor that is stored in pieces.
    pub fn cut_spec(&self) -> Option<&'a TensorSpec> {
        let is_cut = matches!(self.stub(), Some(Stub::Boxes(_) | Stub::Grid(_)));
        self.head().as_spec().filter(|_| is_cut)
    }

    /// One of the tiles of [`pieces`](Self::pieces) that is not empty.
    pub(crate) fn piece(&self, piece: usize, region: Region) -> Stored<'a> {
        let spot = match self.stub() {
            Some(Stub::Grid(grid)) => grid.rank_of(piece).into(),
            Some(Stub::Boxes(boxes)) => boxes.pieces[piece].0,
            _ => unreachable!("only a tensor that is cut has pieces"),
        };
        self.at(spot, Some((piece, region)))
    }

    pub(super) fn has_stored_members(&self) -> bool {
        matches!(self.stub(), Some(Stub::Whole(_) | Stub::Ranks(_)))
    }

    fn at(&self, spot: Spot, piece: Option<(usize, Region)>) -> Stored<'a> {
        Stored { items: self.items, number: self.number, spot, piece }
    }

    fn stub(&self) -> Option<&'a Stub> {
        self.items[self.number].data.as_ref()
    }
}

impl fmt::Debug for Listed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Listed({:?})", self.path())
    }
}
