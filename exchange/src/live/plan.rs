//! What a subscriber needs of each rank of one run of a publisher.

use std::collections::{BTreeMap, HashMap};

use tensorwire_blocking_driver::DType;
use tensorwire_mesh::{self as mesh, DistArray, Region};

use super::blocks::{Blocks, Spot};
use super::message::{Directory, Part, Request, broken};
use crate::error::error;
use crate::reshard::{Holdings, View, about};
use crate::{Result, Sharded};

const MAX_BLOCK_BYTES: usize = 4 << 20;

/// What one rank of a worker wants, whoever publishes.
#[derive(Clone, Debug)]
pub(crate) struct Wishes {
    pub(crate) rank: usize,
    /// `None` stands for every tensor, whole.
    pub(crate) targets: Option<Vec<Sharded>>,
    /// Other declarations of some targets' memory, by the target's name.
    pub(crate) twins: Vec<(String, Sharded)>,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) run: u64,
    pub(super) targets: Vec<Sharded>,
    pub(super) aliases: BTreeMap<String, String>,
    pub(super) holdings: Holdings,
    /// Second sources of tied tiles, which are compared and never written. A [`Spot`] counts them
    /// as tiles after the real ones.
    pub(super) rivals: Vec<Rival>,
    /// By the publisher's rank.
    pub(super) supplies: BTreeMap<usize, Supply>,
}

#[derive(Debug)]
pub(super) struct Rival {
    pub(super) name: String,
    pub(super) tile: usize,
}

#[derive(Debug)]
pub(super) struct Supply {
    pub(super) address: String,
    pub(super) blocks: Blocks,
    lanes: Vec<Vec<Part>>,
}

/// One rank's lanes as they are gathered: their type, and each piece as both ends see it.
#[derive(Default)]
struct Draft {
    lanes: Vec<(DType, Vec<Part>, Vec<Spot>)>,
    /// The lane that small pieces share, by type and by whether they are rivals.
    shared: HashMap<(DType, bool), usize>,
}

/// The published tensors by name, each with its place in the catalog.
struct Published<'a> {
    directory: &'a Directory,
    sources: Vec<Sharded>,
}

/// The number of each source of a target, and the view of the target that it fills.
type Origin = Vec<(usize, Region)>;

impl Wishes {
    /// Refuses what no publisher could serve.
    pub(super) fn check(&self) -> Result<()> {
        let targets = self.targets.as_deref().unwrap_or_default();
        Holdings::new(self.rank, targets)?;
        for (name, twin) in &self.twins {
            let form = |it: &Sharded| (it.dtype().clone(), it.array().tiles(self.rank));
            if !targets.iter().any(|it| it.name() == name && form(it) == form(twin)) {
                let twin = twin.name();
                return Err(error!(
                    Invalid,
                    "no target {name:?} has the type and tiles of {twin:?}"
                ));
            }
        }
        let mut all = targets.iter().chain(self.twins.iter().map(|(_, twin)| twin));
        all.try_for_each(|tensor| tensor.parts().map(drop).map_err(about(tensor.name())))
    }
}

impl Plan {
    pub(super) fn new(directory: &Directory, wishes: &Wishes) -> Result<Self> {
        let (ranks, block_bytes) = (directory.addresses.len(), directory.block_bytes as usize);
        if !(1..=MAX_BLOCK_BYTES).contains(&block_bytes) {
            return Err(broken("its blocks are empty or too long"));
        }
        let published = Published { directory, sources: directory.catalog.sources(ranks)? };
        let targets = wishes.targets.clone().map_or_else(|| published.wholes(wishes.rank), Ok)?;
        let holdings = Holdings::new(wishes.rank, &targets)?;
        let (mut drafts, mut rivals) = (BTreeMap::<_, Draft>::new(), Vec::new());
        for target in &targets {
            let (name, array) = (target.name(), target.array());
            let tiles = holdings.tiles(name, array)?;
            // As a rank that is none of the publisher's, so that no piece counts as local.
            let own =
                DistArray::from_boxes(array.array_shape(), [(ranks, array.tiles(wishes.rank))])?;
            for (index, (twin, origin)) in published.origins(target, wishes)?.iter().enumerate() {
                let is_rival = index > 0;
                let first =
                    if is_rival { holdings.slots().len() + rivals.len() } else { tiles.start };
                if is_rival {
                    rivals.extend(tiles.clone().map(|tile| Rival { name: twin.to_string(), tile }));
                }
                for &(tensor, ref view) in origin {
                    let source = published.source(tensor, target).map_err(about(twin))?;
                    let plan =
                        mesh::Plan::new(source, &own.slice(view.spans())?).map_err(about(twin))?;
                    for transfer in plan.with_rotation(tensor).for_rank(ranks).receives() {
                        let (from, to) = (transfer.source(), transfer.destination());
                        let part = Part { tensor, tile: from.tile(), view: View::of(from.local()) };
                        let spot = Spot { tile: first + to.tile(), region: to.local().clone() };
                        let draft = drafts.entry(transfer.sender()).or_default();
                        draft.add((target.dtype().clone(), is_rival), part, spot, block_bytes);
                    }
                }
            }
        }
        let supply = |(rank, draft): (usize, Draft)| {
            (rank, draft.finish(directory.addresses[rank].clone(), block_bytes))
        };
        let (supplies, aliases) =
            (drafts.into_iter().map(supply).collect(), directory.aliases.clone());
        Ok(Self { run: directory.run, targets, aliases, holdings, rivals, supplies })
    }

    pub(super) fn subscription(&self, rank: usize) -> Option<Request> {
        Some(Request::Subscribe {
            run: self.run,
            rank,
            lanes: self.supplies.get(&rank)?.lanes.clone(),
        })
    }

    /// The real tile that the tile of a [`Spot`] stands for.
    pub(super) fn tile(&self, number: usize) -> usize {
        number.checked_sub(self.holdings.slots().len()).map_or(number, |it| self.rivals[it].tile)
    }

    pub(super) fn bytes(&self) -> usize {
        self.supplies.values().map(|supply| supply.blocks.bytes()).sum()
    }
}

impl Published<'_> {
    fn wholes(&self, rank: usize) -> Result<Vec<Sharded>> {
        let whole = |source: &Sharded| {
            let shape = source.array().shape();
            let array = DistArray::from_boxes(&shape, [(rank, vec![Region::whole(&shape)?])])?;
            Ok(Sharded::new(source.name(), source.dtype().clone(), array))
        };
        self.sources.iter().map(whole).collect()
    }

    /// Each distinct way in which the names of `target` can be filled, with the name.
    fn origins<'a>(
        &self,
        target: &'a Sharded,
        wishes: &'a Wishes,
    ) -> Result<Vec<(&'a str, Origin)>> {
        let twins = wishes.twins.iter().filter(|(name, _)| name == target.name());
        let (mut origins, mut missing) = (Vec::new(), None);
        for twin in [target].into_iter().chain(twins.map(|(_, twin)| twin)) {
            let find = |(name, view): (String, _)| {
                let real = self.directory.aliases.get(&name).unwrap_or(&name);
                let found = self.sources.binary_search_by(|source| source.name().cmp(real));
                Ok((found.map_err(|_| name)?, view))
            };
            match twin.parts()?.into_iter().map(find).collect::<Result<Origin, String>>() {
                Ok(origin) if origins.iter().any(|(_, known)| *known == origin) => {}
                Ok(origin) => origins.push((twin.name(), origin)),
                Err(name) => _ = missing.get_or_insert(name),
            }
        }
        // A rank with no element of a tensor cannot see its ties, so it leaves this to the others.
        let holds_some = target.array().tiles(wishes.rank).iter().any(|tile| !tile.is_empty());
        match missing.filter(|_| origins.is_empty() && holds_some) {
            Some(name) => Err(error!(NotFound, "the publisher has no tensor called {name:?}")),
            None => Ok(origins),
        }
    }

    fn source(&self, number: usize, target: &Sharded) -> Result<&DistArray> {
        let (source, wanted) = (&self.sources[number], target.dtype());
        match source.dtype() {
            dtype if dtype == wanted => Ok(source.array()),
            dtype => Err(error!(Mismatch, "wants {wanted}, but {dtype} is published")),
        }
    }
}

impl Draft {
    /// A large piece has a lane to itself, so that its blocks are coded where they lie.
    fn add(&mut self, kind: (DType, bool), part: Part, spot: Spot, block_bytes: usize) {
        let (dtype, new) = (kind.0.clone(), self.lanes.len());
        let is_small =
            dtype.byte_len(spot.region.len()).is_some_and(|len| len < block_bytes as u64 / 2);
        let lane = if is_small { *self.shared.entry(kind).or_insert(new) } else { new };
        if lane == new {
            self.lanes.push((dtype, Vec::new(), Vec::new()));
        }
        self.lanes[lane].1.push(part);
        self.lanes[lane].2.push(spot);
    }

    fn finish(self, address: String, block_bytes: usize) -> Supply {
        let (mut blocks, mut lanes) = (Blocks::new(block_bytes), Vec::new());
        for (dtype, parts, spots) in self.lanes {
            blocks.add_lane(&dtype, spots);
            lanes.push(parts);
        }
        Supply { address, blocks, lanes }
    }
}
