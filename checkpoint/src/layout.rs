//! How ranks tell each other what they hold or want of a tensor, and how that merges.
//!
//! A rank on a mesh declares the cuts and its own cell, and not the mesh. So ranks on different
//! meshes of one shape, as tensor parallelism within data parallelism makes them, declare one grid.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_codec::{Result, TensorSpec};
use tensorwire_mesh::{DistArray, MeshShape, Placement, Region};

use crate::error::{broken, error, of_mesh};
use crate::seating::{Cut, Cuts, Seat, Seating};

/// A way to divide a tensor into numbered cells. A box is one cell.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, BorshSerialize, BorshDeserialize)]
pub(crate) enum Pattern {
    Grid(Cuts),
    Box { offset: Vec<u64>, shape: Vec<u64> },
}

/// For each pattern that some rank has of a tensor, the number of its seating.
#[derive(Clone, Debug, Default, PartialEq, Eq, BorshSerialize, BorshDeserialize)]
pub(crate) struct Layout(pub(crate) BTreeMap<Pattern, usize>);

/// The seatings that some layouts refer to.
#[derive(Debug, Default, BorshSerialize, BorshDeserialize)]
pub(crate) struct Seatings(Vec<Vec<Seat>>);

/// One tile of a rank, which may be empty.
#[derive(Debug)]
pub(crate) struct OwnCell {
    pub(crate) pattern: Pattern,
    pub(crate) cell: usize,
    pub(crate) region: Region,
}

/// Whether a tensor of `spec` can be stored in pieces.
pub(crate) fn can_cut(spec: &TensorSpec) -> bool {
    spec.is_plain() && spec.dtype().bits().is_multiple_of(8)
}

pub(crate) fn element_bytes(spec: &TensorSpec) -> usize {
    spec.dtype().bits() as usize / 8
}

pub(crate) fn check_array(spec: &TensorSpec, array: Option<&DistArray>) -> Result<()> {
    if !can_cut(spec) {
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

/// What `rank` has of a tensor, for which it gave `count` tiles. No array means all of it.
pub(crate) fn own_cells(
    spec: &TensorSpec,
    array: Option<&DistArray>,
    rank: usize,
    count: usize,
) -> Result<Vec<OwnCell>> {
    check_array(spec, array)?;
    let regions = match array {
        Some(array) => array.tiles(rank),
        None => vec![Region::whole(spec.shape()).map_err(of_mesh)?],
    };
    if regions.len() != count {
        return Err(error!(Invalid, "gave {count} tiles, but holds {}", regions.len()));
    }
    let own = |region: Region| {
        let Some((mesh, placements)) = array.and_then(DistArray::placements) else {
            return Ok(OwnCell { pattern: Pattern::of_box(&region, spec), cell: 0, region });
        };
        let axes = cut_axes(mesh, placements)?;
        let cell = cell_at(mesh, &axes, mesh.position(rank).map_err(of_mesh)?);
        Ok(OwnCell { pattern: Pattern::of_grid(mesh, &axes), cell, region })
    };
    regions.into_iter().map(own).collect()
}

/// The axis that each mesh dimension cuts, if it does.
fn cut_axes(mesh: &MeshShape, placements: &[Placement]) -> Result<Vec<Option<usize>>> {
    let axis = |((_, extent), placement): ((_, usize), &Placement)| match *placement {
        Placement::Replicate => Ok(None),
        Placement::Shard(axis) => Ok((extent > 1).then_some(axis)),
        other => Err(error!(Unsupported, "cannot store the placement {other}")),
    };
    mesh.dims().zip(placements).map(axis).collect()
}

fn cell_at(mesh: &MeshShape, axes: &[Option<usize>], position: usize) -> usize {
    let mut stride = mesh.size();
    mesh.dims().zip(axes).fold(0, |cell, ((_, extent), axis)| {
        stride /= extent;
        axis.map_or(cell, |_| cell * extent + position / stride % extent)
    })
}

impl Pattern {
    pub(crate) const WHOLE: Self = Self::Grid(Cuts(Vec::new()));

    fn of_grid(mesh: &MeshShape, axes: &[Option<usize>]) -> Self {
        let cut = |((_, chunks), axis): (_, &Option<_>)| axis.map(|axis| Cut { axis, chunks });
        Self::Grid(Cuts(mesh.dims().zip(axes).filter_map(cut).collect()))
    }

    fn of_box(region: &Region, spec: &TensorSpec) -> Self {
        match region.shape() {
            shape if shape == spec.shape() => Self::WHOLE,
            shape => Self::Box { offset: region.offset(), shape },
        }
    }

    /// Each cell that is held and not empty, with its holders.
    pub(crate) fn cells<'s>(
        &self,
        shape: &[u64],
        seating: &'s Seating,
    ) -> Result<Vec<(Region, &'s [Seat])>> {
        let region: &dyn Fn(usize) -> Option<Region> = match self {
            Self::Grid(cuts) => {
                let array = cuts.array(shape)?;
                &move |cell| array.tiles(cell).pop()
            }
            Self::Box { offset, shape: extent } => {
                let region =
                    Region::new(offset, extent).ok().filter(|_| extent.len() == shape.len());
                &move |cell| region.clone().filter(|_| cell == 0)
            }
        };
        let mut cells = Vec::new();
        for holders in seating.seats().chunk_by(|a, b| a.cell == b.cell) {
            let region = region(holders[0].cell as usize).ok_or_else(broken)?;
            cells.extend((!region.is_empty()).then_some((region, holders)));
        }
        Ok(cells)
    }
}

impl Seatings {
    pub(crate) fn check(self, rank_count: usize) -> Result<Vec<Arc<Seating>>> {
        self.0.into_iter().map(|seats| Seating::new(seats, rank_count).map(Arc::new)).collect()
    }
}

/// Finds the layouts of some ranks, and walks each mesh once however many tensors lie on it.
#[derive(Debug)]
pub(crate) struct Usher {
    ranks: BTreeSet<usize>,
    seatings: Seatings,
    numbers: HashMap<Vec<Seat>, usize>,
    /// By mesh and by which of its dimensions cut. `None` where none of the ranks is on it.
    grids: HashMap<(MeshShape, Vec<bool>), Option<usize>>,
    everyone: Option<usize>,
}

impl Usher {
    pub(crate) fn new(ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let (seatings, numbers, grids) = Default::default();
        let ranks = ranks.into_iter().collect();
        let mut usher = Self { ranks, seatings, numbers, grids, everyone: None };
        let seats = usher.ranks.iter().map(|&rank| Seat::new(0, rank)).collect::<Result<_>>()?;
        usher.everyone = usher.number(seats);
        Ok(usher)
    }

    /// The layout of what each of the ranks has all of.
    pub(crate) fn whole(&self) -> Layout {
        Layout(self.everyone.map(|everyone| (Pattern::WHOLE, everyone)).into_iter().collect())
    }

    /// Adds what the ranks have of a tensor. No array means all of it.
    pub(crate) fn add(
        &mut self,
        layout: &mut Layout,
        spec: &TensorSpec,
        array: Option<&DistArray>,
    ) -> Result<()> {
        check_array(spec, array)?;
        match array.map(|array| (array, array.placements())) {
            None => self.seat(layout, Pattern::WHOLE, self.everyone),
            Some((_, Some((mesh, placements)))) => {
                let axes = cut_axes(mesh, placements)?;
                let seating = self.grid(mesh, &axes)?;
                self.seat(layout, Pattern::of_grid(mesh, &axes), seating);
            }
            Some((array, None)) => {
                let mut boxes = BTreeMap::<_, Vec<_>>::new();
                for rank in array.ranks().filter(|rank| self.ranks.contains(rank)) {
                    for region in array.tiles(rank).iter().filter(|region| !region.is_empty()) {
                        let holders = boxes.entry(Pattern::of_box(region, spec)).or_default();
                        holders.push(Seat::new(0, rank)?);
                    }
                }
                for (pattern, holders) in boxes {
                    let seating = self.number(holders);
                    self.seat(layout, pattern, seating);
                }
            }
        }
        Ok(())
    }

    pub(crate) fn seatings(&self) -> &[Vec<Seat>] {
        &self.seatings.0
    }

    pub(crate) fn finish(self) -> Seatings {
        self.seatings
    }

    fn grid(&mut self, mesh: &MeshShape, axes: &[Option<usize>]) -> Result<Option<usize>> {
        let key = (mesh.clone(), axes.iter().map(Option::is_some).collect());
        if let Some(&known) = self.grids.get(&key) {
            return Ok(known);
        }
        let members = self.ranks.iter().filter(|&&rank| mesh.contains(rank));
        let seat = |&rank: &usize| {
            Seat::new(cell_at(mesh, axes, mesh.position(rank).map_err(of_mesh)?), rank)
        };
        let seating = self.number(members.map(seat).collect::<Result<_>>()?);
        self.grids.insert(key, seating);
        Ok(seating)
    }

    fn seat(&mut self, layout: &mut Layout, pattern: Pattern, mut seating: Option<usize>) {
        if let Some((&before, more)) = layout.0.get(&pattern).zip(seating) {
            seating = self.number([before, more].map(|n| &self.seatings.0[n][..]).concat());
        }
        layout.0.extend(seating.map(|seating| (pattern, seating)));
    }

    fn number(&mut self, mut seats: Vec<Seat>) -> Option<usize> {
        seats.first()?;
        seats.sort_unstable();
        seats.dedup();
        Some(*self.numbers.entry(seats).or_insert_with_key(|seats| {
            self.seatings.0.push(seats.clone());
            self.seatings.0.len() - 1
        }))
    }
}

/// Merges the layouts of two sets of ranks, and each pair of seatings only once.
pub(crate) struct Union {
    sides: [Seatings; 2],
    merged: Seatings,
    numbers: HashMap<[Option<usize>; 2], usize>,
}

impl Union {
    pub(crate) fn new(sides: [Seatings; 2]) -> Self {
        Self { sides, merged: Seatings::default(), numbers: HashMap::new() }
    }

    pub(crate) fn layout(&mut self, sides: [Layout; 2]) -> Result<Layout> {
        let mut pairs = BTreeMap::<_, [_; 2]>::new();
        for (side, layout) in sides.into_iter().enumerate() {
            for (pattern, seating) in layout.0 {
                pairs.entry(pattern).or_default()[side] = Some(seating);
            }
        }
        let merged = pairs.into_iter().map(|(pattern, pair)| Ok((pattern, self.seating(pair)?)));
        merged.collect::<Result<_>>().map(Layout)
    }

    pub(crate) fn finish(self) -> Seatings {
        self.merged
    }

    fn seating(&mut self, pair: [Option<usize>; 2]) -> Result<usize> {
        if let Some(&known) = self.numbers.get(&pair) {
            return Ok(known);
        }
        let mut seats = Vec::new();
        for (side, number) in self.sides.iter().zip(pair) {
            if let Some(number) = number {
                seats.extend_from_slice(side.0.get(number).ok_or_else(broken)?);
            }
        }
        // The stable sort merges two sorted runs in one pass.
        seats.sort();
        self.numbers.insert(pair, self.merged.0.len());
        self.merged.0.push(seats);
        Ok(self.merged.0.len() - 1)
    }
}
