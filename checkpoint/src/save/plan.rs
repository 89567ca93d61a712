//! Turns the catalog of all ranks into the manifest's items, and finds each rank's part in them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tensorwire_codec::{Head, ItemPath, MAX_DEPTH, Outline, Preamble, Result, Rule, TensorSpec};
use tensorwire_mesh::Region;

use super::catalog::{Catalog, Claim, Form};
use super::digest::Digest;
use super::holding::Holding;
use super::share::{Part, Replica, Share};
use super::spread::{Replicas, Spread};
use super::state::{Held, State, Visit, tiled_spec, walk};
use crate::error::{Blame, broken, differs, error};
use crate::files::{SaveId, Seal};
use crate::geometry::contains;
use crate::layout::{OwnCell, Pattern, own_cells};
use crate::manifest::scribe::Scribe;
use crate::manifest::stub::{Items, Stub};
use crate::seating::{Cuts, Seating};
use crate::tree::{Node, Tree};

/// Which rank stores what. It follows from the catalog alone, so all ranks make the same.
///
/// It holds the values but no tensor's bytes and no [`SaveId`], and shares follow from layouts alone.
#[derive(Debug)]
pub struct SavePlan {
    rank_count: usize,
    items: Items,
    /// For each item that is stored in the files: who holds it, and whether they must agree.
    replicas: Vec<Option<(Replicas, bool)>>,
}

struct Planner<'a> {
    plan: SavePlan,
    claims: &'a Tree<Claim>,
    seatings: Vec<Arc<Seating>>,
    spread: Spread,
    name: &'a dyn Fn(usize) -> usize,
}

/// A group of the catalog, as the plan's members are added to it.
#[derive(Clone, Copy, Default)]
struct Level {
    claim: Option<usize>,
    item: Option<usize>,
    first_wins: bool,
    depth: usize,
}

impl SavePlan {
    /// Plans from the `catalog` of all `rank_count` ranks. An error calls each rank what `name`
    /// makes of it.
    pub fn new(
        catalog: Catalog,
        rank_count: usize,
        name: impl Fn(usize) -> usize,
    ) -> Result<Self, Blame> {
        let mut planner = Planner {
            plan: Self { rank_count, items: Items::default(), replicas: Vec::new() },
            claims: &catalog.items,
            seatings: catalog.seatings.check(rank_count)?,
            spread: Spread::default(),
            name: &name,
        };
        planner.add_members(Level::default()).map(|()| planner.plan)
    }

    /// Has `rank` be the one to write the item at `path`, if that is stored whole.
    #[must_use]
    pub fn with_holder(mut self, path: &ItemPath, rank: usize) -> Self {
        let below = |parent, key| self.items.find(parent, key).flatten().map(Some);
        if let Some(Some(item)) = path.keys().iter().try_fold(None, below)
            && let Some(Stub::Whole(spot)) = &mut self.items[item].data
        {
            *spot = rank.into();
        }
        self
    }

    /// Finds what `rank` is to write in the `state` that it declared.
    pub fn share<'a>(&'a self, rank: usize, state: &'a [State<'_>]) -> Result<Share<'a>> {
        let mut share = Share::new(&self.items, rank);
        walk(state, |Visit { parent, step, held, .. }| {
            let item = self.items.find(parent, &step).flatten().ok_or_else(broken);
            let bound = item.and_then(|item| self.bind(&mut share, item, held).map(|()| item));
            bound.map_err(|error| error.with_path(self.items.path_below(parent, &step)))
        })?;
        Ok(share)
    }

    /// Refuses replicas that differ, given the `digest` of all ranks. The error names the item, and
    /// also the rank if the digest has been merged with all ranks' [`Share::witness`].
    pub fn check(&self, digest: &Digest, name: impl Fn(usize) -> usize) -> Result<(), Blame> {
        let Some(item) = digest.suspect() else { return Ok(()) };
        let (replicas, _) = self.replicas.get(item).and_then(Option::as_ref).ok_or_else(broken)?;
        let blame = match digest.dissent() {
            Some((cell, rank, lowest)) => {
                let part = self.cell(item, replicas, cell);
                let part = part.map_or(String::new(), |region| format!(" of {region}"));
                differs(name(rank), name(lowest), &part)
            }
            None => error!(Mismatch, "the ranks' replicas differ").into(),
        };
        Err(blame.with_path(self.items.path(item)))
    }

    /// The bytes of the manifest, given each rank's seal in order.
    pub fn manifest(&self, id: SaveId, preamble: &Preamble, seals: &[Seal]) -> Result<Vec<u8>> {
        if seals.len() != self.rank_count {
            return Err(error!(Misuse, "{} seals for {} ranks", seals.len(), self.rank_count));
        }
        let mut scribe = Scribe::new(id, preamble.clone())?;
        self.items.nodes.iter().try_for_each(|node| scribe.item(&node.head, node.data.as_ref()))?;
        scribe.finish(seals)
    }

    fn cell(&self, item: usize, replicas: &Replicas, cell: usize) -> Option<Region> {
        let Node { head, data: Some(Stub::Grid(grid)), .. } = &self.items[item] else {
            return replicas.boxes.keys().nth(cell).cloned();
        };
        grid.cuts.array(head.as_spec()?.shape()).ok()?.tiles(cell).pop()
    }

    fn bind<'a>(&self, share: &mut Share<'a>, item: usize, held: Held<'a>) -> Result<()> {
        let Node { head: planned, data: stub, .. } = &self.items[item];
        match (held, stub) {
            (Held::Value(_) | Held::Group(..), None) => {}
            (Held::PerRank(own), Some(Stub::Ranks(_))) => {
                self.replica(item, 0, share.rank())?;
                share.hold(item, Holding::PerRank(own), None, vec![(None, None)]);
            }
            (Held::Whole(own), Some(Stub::Whole(spot))) => {
                let (_, replica) = self.replica(item, 0, share.rank())?;
                let parts = Vec::from_iter((spot.rank == share.rank()).then_some((None, None)));
                share.hold(item, Holding::Whole(own), replica, parts);
            }
            (Held::Tiles(head, array, tiles), Some(stub)) if head.body() == planned.body() => {
                let (spec, mut seen) = (tiled_spec(&head)?, HashMap::new());
                let cells = own_cells(spec, array, share.rank(), tiles.len())?;
                for (number, own) in cells.into_iter().enumerate() {
                    let tile = tiles.supplied(number, spec, own.region.clone())?;
                    if own.region.is_empty() {
                        continue;
                    }
                    let (replica, parts) = self.duties(item, (stub, spec), &own, share.rank())?;
                    let holding = Holding::Tile(spec.dtype().clone(), tile);
                    match seen.entry(own.region) {
                        Entry::Vacant(new) => {
                            _ = new.insert(share.hold(item, holding, replica, parts))
                        }
                        Entry::Occupied(first) if self.is_compared(item) => {
                            share.check_twin(*first.get(), &holding, first.key())?;
                        }
                        Entry::Occupied(_) => {}
                    }
                }
            }
            _ => return Err(broken()),
        }
        Ok(())
    }

    /// What `rank` is to compare and to write of a tile.
    fn duties(
        &self,
        item: usize,
        (stub, spec): (&Stub, &TensorSpec),
        own: &OwnCell,
        rank: usize,
    ) -> Result<(Option<Replica>, Vec<Part>)> {
        let (replica, parts): (_, Vec<_>) = match (stub, &own.pattern, &self.replicas[item]) {
            (Stub::Grid(grid), Pattern::Grid(cuts), _) if grid.cuts == *cuts => {
                let (place, replica) = self.replica(item, own.cell, rank)?;
                let region = match grid.piece_of(own.cell, place) {
                    Some(_) if grid.slabs.chunks == 1 => Some(own.region.clone()),
                    Some(piece) => grid.array(spec.shape())?.tiles(piece).pop(),
                    None => None,
                };
                let region = region.filter(|region| !region.is_empty());
                (replica, region.map(|region| (None, region)).into_iter().collect())
            }
            (Stub::Boxes(boxes), _, Some((replicas, _))) => {
                let (cell, rows) = replicas.boxes.get(&own.region).ok_or_else(broken)?;
                let rows = rows.clone().filter(|&row| boxes.pieces[row].0.rank == rank);
                let parts = rows.map(|row| (Some(row), boxes.pieces[row].1.clone()));
                (self.replica(item, *cell, rank)?.1, parts.collect())
            }
            _ => return Err(broken()),
        };
        debug_assert!(parts.iter().all(|(_, part)| contains(&own.region, part)));
        Ok((replica, parts.into_iter().map(|(row, part)| (row, Some(part))).collect()))
    }

    fn is_compared(&self, item: usize) -> bool {
        matches!(self.replicas[item], Some((_, true)))
    }

    /// The place of `rank` among the holders of `cell`, and its replica if that is to be compared.
    fn replica(&self, item: usize, cell: usize, rank: usize) -> Result<(usize, Option<Replica>)> {
        let (Replicas { seating, .. }, _) = self.replicas[item].as_ref().ok_or_else(broken)?;
        let place = seating.place(cell, rank).ok_or_else(broken)?;
        let count = seating.holders(cell).len();
        Ok((place, (count > 1 && self.is_compared(item)).then_some(Replica { cell, place, count })))
    }
}

impl Planner<'_> {
    /// Adds the members of a group, in order of first appearance.
    fn add_members(&mut self, level: Level) -> Result<(), Blame> {
        let claims = self.claims;
        let mut members = claims.members(level.claim).to_vec();
        members.sort_by_key(|&member| (claims[member].data.rank, claims[member].data.position));
        for (position, member) in members.into_iter().enumerate() {
            let node = &claims[member];
            let first_wins = level.first_wins || node.data.first_wins;
            let level = Level { first_wins, ..level };
            let item = self.add(node, position, level);
            let item = item.map_err(|blame| blame.with_path(claims.path(member)))?;
            let depth = level.depth + 1;
            self.add_members(Level { claim: Some(member), item: Some(item), first_wins, depth })?;
        }
        Ok(())
    }

    fn add(&mut self, node: &Node<Claim>, position: usize, level: Level) -> Result<usize, Blame> {
        let (Node { step, head, data: claim, .. }, name) = (node, self.name);
        let rule = level.claim.map(|parent| self.claims[parent].head.body());
        let needs_key = matches!(rule, Some(Outline::Composite(Rule::Map, _)));
        if head.key().is_none() && (needs_key || position != claim.position) {
            return Err(Blame::new(name(claim.rank), error!(Mismatch, "the item needs a key")));
        }
        if let Some(rank) = claim.dissenter.filter(|_| !level.first_wins) {
            return Err(differs(name(rank), name(claim.rank), ""));
        }
        if level.depth >= MAX_DEPTH && matches!(head.body(), Outline::Composite(..)) {
            return Err(
                error!(OverLimit, "groups nest past the limit of {MAX_DEPTH} levels").into()
            );
        }
        let (stub, replicas) = self.stub(head, claim, level.first_wins)?.unzip();
        let head = match head.body() {
            Outline::Composite(rule, _) => {
                head.with_body(Outline::Composite(rule.clone(), Some(node.members.len() as u64)))
            }
            _ => head.clone(),
        };
        self.plan.replicas.push(replicas.map(|replicas| (replicas, !level.first_wins)));
        Ok(self.plan.items.push(level.item, step.clone(), head, stub)?)
    }

    fn stub(
        &mut self,
        head: &Head,
        Claim { form, layout, .. }: &Claim,
        first_wins: bool,
    ) -> Result<Option<(Stub, Replicas)>> {
        let everyone = || {
            let seating = layout.0.get(&Pattern::WHOLE).and_then(|&n| self.seatings.get(n));
            seating.filter(|seating| seating.fills(&Cuts::default(), 0)).cloned().ok_or_else(broken)
        };
        Ok(Some(match (form, head.as_spec()) {
            (Form::Tiles, Some(spec)) => {
                self.spread.tensor(spec, layout, &self.seatings, first_wins)?
            }
            (Form::Whole, Some(spec)) => {
                let seating = everyone()?;
                let holders =
                    &seating.seats()[..if first_wins { 1 } else { seating.seats().len() }];
                let rank = self.spread.whole(holders, spec.byte_len());
                (Stub::Whole(rank.into()), Replicas::of(seating))
            }
            (Form::PerRank, _) => (Stub::Ranks(everyone()?), Replicas::of(everyone()?)),
            _ => return Ok(None),
        }))
    }
}
