//! Rank 0's part in a save: merges what the ranks declare into the manifest's items, and works out
//! what each rank is to checksum and to write.

use std::collections::{BTreeMap, HashMap, HashSet};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::{Body, Composite, Item, ItemPath, Rule, Tensor, TensorSpec};
use tensorwire_mesh::Region;

use super::spread::Spread;
use super::stub::{self, Spot, StoredBox, Stub};
use super::{about, is_per_rank, path_of};
use crate::error::error;
use crate::protocol::broken;
use crate::schedule::element_bytes;
use crate::{Group, Result};

/// What one rank does, with its holdings by number.
#[derive(Default, BorshSerialize, BorshDeserialize)]
pub(super) struct Orders {
    pub(super) checksums: Vec<usize>,
    /// For a tile, with the offset and shape of the part to write.
    pub(super) writes: Vec<(usize, Option<[Vec<u64>; 2]>)>,
}

/// Holdings that must be equal, each as its rank and its place among that rank's checksums.
struct Replicas {
    path: ItemPath,
    region: Option<Region>,
    holders: Vec<(usize, usize)>,
}

/// The same item as several ranks declare it, lowest rank first.
type Versions<'a> = Vec<(usize, &'a Item)>;

pub(super) struct Merger<'a> {
    group: &'a Group,
    spread: Spread,
    replicas: Vec<Replicas>,
    pub(super) orders: Vec<Orders>,
    /// The paths at and below which the lowest rank wins.
    pub(super) firsts: HashSet<String>,
}

impl<'a> Merger<'a> {
    pub(super) fn new(group: &'a Group) -> Self {
        let orders = (0..group.size()).map(|_| Orders::default()).collect();
        let (spread, firsts) = (Spread::new(group.size()), HashSet::new());
        Self { group, spread, replicas: Vec::new(), orders, firsts }
    }

    fn first_wins(&self, path: &ItemPath) -> bool {
        let above = |len| format!("{:?}", &path.keys()[..len]);
        !self.firsts.is_empty() && (1..=path.keys().len()).any(|n| self.firsts.contains(&above(n)))
    }

    /// Joins the ranks' lists of the members of `parent`, in order of first appearance.
    pub(super) fn merge<'i>(
        &mut self,
        parent: &ItemPath,
        lists: impl IntoIterator<Item = (usize, &'i [Item])>,
    ) -> Result<Vec<Item>> {
        let (mut members, mut places) = (Vec::<(_, Versions<'_>)>::new(), HashMap::new());
        for (rank, list) in lists {
            for (position, item) in list.iter().enumerate() {
                let path = path_of(item, parent, position);
                let place = *places.entry(path.clone()).or_insert(members.len());
                if item.key().is_none() && place != position {
                    return Err(self.blame(rank, error!(Mismatch, "'{path}' needs a key")));
                }
                match members.get_mut(place) {
                    None => members.push((path, vec![(rank, item)])),
                    Some((_, seen)) if seen.last().is_some_and(|&(last, _)| last == rank) => {
                        return Err(self.blame(rank, error!(Invalid, "'{path}' is listed twice")));
                    }
                    Some((_, seen)) => seen.push((rank, item)),
                }
            }
        }
        members.iter().map(|(path, versions)| self.merge_item(path, versions)).collect()
    }

    /// Refuses replicas that differ, given each rank's checksums in the order that it was told.
    pub(super) fn compare(&self, checksums: &[Vec<u64>]) -> Result<()> {
        for Replicas { path, region, holders } in &self.replicas {
            let sum = |&(rank, place): &(usize, usize)| checksums[rank].get(place);
            if let Some(&(odd, _)) = holders.iter().find(|holder| sum(holder) != sum(&holders[0])) {
                let part = region.as_ref().map_or(String::new(), |region| format!(" at {region}"));
                return Err(self.differs(odd, holders[0].0, &format!("'{path}'{part}")));
            }
        }
        Ok(())
    }

    fn merge_item(&mut self, path: &ItemPath, versions: &Versions<'_>) -> Result<Item> {
        let (first, model) = versions[0];
        let expected = form(model);
        for &(rank, item) in &versions[1..] {
            let found = form(item);
            if found != expected {
                let first = self.group.job_rank(first)?;
                let error =
                    error!(Mismatch, "has '{path}' as {found}, and rank {first} as {expected}");
                return Err(self.blame(rank, error));
            }
            if item.as_value() != model.as_value() && !self.first_wins(path) {
                return Err(self.differs(rank, first, &format!("'{path}'")));
            }
        }
        let merged: Item = match model.body() {
            Body::Tensor(_) => model.with_body(self.assign(path, versions).map_err(about(path))?),
            Body::Composite(group) => {
                let lists = versions.iter().filter_map(|&(rank, item)| {
                    item.as_composite().map(|group| (rank, group.members()))
                });
                model.with_body(Composite::new(group.rule().clone(), self.merge(path, lists)?)?)
            }
            _ => model.clone(),
        };
        // Each rank has numbered its ties from 0.
        Ok(match model.tie() {
            Some(tie) => merged.with_tie((first as u64) << 32 | tie),
            None => merged,
        })
    }

    /// The stub that says where an item will be stored, from those that say who holds it.
    fn assign(&mut self, path: &ItemPath, versions: &Versions<'_>) -> Result<Tensor> {
        let (mut wholes, mut boxes, mut shown) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), None);
        for &(rank, item) in versions {
            let (stub, spec) = Stub::decode(item.as_tensor().ok_or_else(broken)?)?;
            if !stub.lies_with(rank) {
                return Err(self.blame(rank, broken()));
            }
            shown = Some(spec);
            match stub {
                Stub::Whole(holder) => wholes.push(holder),
                Stub::Pieces(tiles) => {
                    tiles.into_iter().for_each(|t| boxes.entry(t.region).or_default().push(t.spot))
                }
            }
        }
        let spec: TensorSpec = shown.ok_or_else(broken)?;
        if self.first_wins(path) {
            wholes.truncate(1);
            boxes.values_mut().for_each(|holders| holders.truncate(1));
        }
        if !wholes.is_empty() {
            self.expect_equal(path, None, &wholes);
            let rank = self.spread.lightest(wholes.iter().map(|holder| holder.rank));
            self.order(rank, &wholes, None);
            return Stub::Whole(self.spread.give(rank, spec.byte_len())).encode(&spec);
        }
        let uncovered =
            |cause| error!(Mismatch, "the ranks' boxes do not tile the tensor: {cause}");
        stub::check_cover(&spec, boxes.keys()).map_err(uncovered)?;
        let mut pieces = Vec::new();
        for (region, holders) in &boxes {
            self.expect_equal(path, Some(region), holders);
            let ranks = holders.iter().map(|holder| holder.rank).collect();
            for piece in self.spread.share(region, element_bytes(spec.dtype())?, ranks) {
                self.order(piece.spot.rank, holders, Some(&piece));
                pieces.push(piece);
            }
        }
        Stub::Pieces(pieces).encode(&spec)
    }

    fn order(&mut self, rank: usize, holders: &[Spot], piece: Option<&StoredBox>) {
        let holder = holders[holders.partition_point(|holder| holder.rank < rank)];
        let part = piece.map(|piece| [piece.region.offset(), piece.region.shape()]);
        self.orders[rank].writes.push((holder.position, part));
    }

    fn expect_equal(&mut self, path: &ItemPath, region: Option<&Region>, holders: &[Spot]) {
        if holders.len() > 1 {
            let order = |&Spot { rank, position }: &Spot| {
                self.orders[rank].checksums.push(position);
                (rank, self.orders[rank].checksums.len() - 1)
            };
            let holders = holders.iter().map(order).collect();
            self.replicas.push(Replicas { path: path.clone(), region: region.cloned(), holders });
        }
    }

    fn differs(&self, rank: usize, first: usize, what: &str) -> crate::Error {
        let first = self.group.job_rank(first).unwrap_or(first);
        let error = error!(Mismatch, "its replica of {what} differs from rank {first}'s");
        self.blame(rank, error.noting("state that differs by rank must be marked per-rank"))
    }

    fn blame(&self, rank: usize, error: crate::Error) -> crate::Error {
        error.at(self.group.job_rank(rank).unwrap_or(rank))
    }
}

/// What all ranks that declare an item must agree on, besides its data.
fn form(item: &Item) -> String {
    match item.body() {
        Body::Tensor(stub) => stub.spec().to_string(),
        Body::Composite(_) if is_per_rank(item) => "per-rank state".into(),
        Body::Composite(group) if *group.rule() == Rule::Map => "a map".into(),
        Body::Composite(group) => format!("a {} of {}", group.rule().name(), group.members().len()),
        _ => "a value".into(),
    }
}

#[cfg(test)]
mod tests {
    use tensorwire_blocking_driver::DType;

    use super::*;
    use crate::{ErrorKind, JoinOptions};

    #[test]
    fn a_rank_declares_only_its_own_holdings() {
        let job = JoinOptions::new(0, 1).join().unwrap();
        let spec = TensorSpec::new(DType::UInt8, [4]).unwrap();
        for (rank, expected) in [(0, None), (1, Some(ErrorKind::Damaged))] {
            let (spot, region) = (Spot { rank, position: 0 }, Region::whole(&[4]).unwrap());
            for stub in [Stub::Whole(spot), Stub::Pieces(vec![StoredBox { spot, region }])] {
                let items = [Item::new(stub.encode(&spec).unwrap())];
                let merged = Merger::new(&job).merge(&ItemPath::default(), [(0, &items[..])]);
                assert_eq!(merged.err().map(|error| error.kind()), expected);
            }
        }
    }
}
