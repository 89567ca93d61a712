//! A save and a load of 1,000 tensors on 16,384 ranks, planned with no thread and no file.

use borsh::{BorshDeserialize, BorshSerialize};
use fastrand::Rng;
use tensorwire_checkpoint::{
    Catalog, Horizon, LoadPlan, Manifest, SaveId, SavePlan, Seal, State, Target, Wants,
};
use tensorwire_codec::strided::{Tile, TileMut};
use tensorwire_codec::{DType, Event, Head, Item, Limits, Preamble, TensorSpec, Value};
use tensorwire_mesh::Placement::{Replicate, Shard};
use tensorwire_mesh::{DistArray, MeshShape};

const RANKS: usize = 16_384;
const TENSORS: usize = 1_000;

/// Ranks in a seeded order, so that no run of them is cheap to describe.
fn mesh(ranks: usize, tp: usize) -> MeshShape {
    let mut order = Vec::from_iter(0..ranks);
    Rng::with_seed(ranks as u64).shuffle(&mut order);
    let dims = [("replica", 2), ("dp", ranks / tp / 2), ("tp", tp)];
    MeshShape::new(dims).unwrap().with_ranks(order).unwrap()
}

/// Matrices that are cut in each of the usual ways, and short vectors that are not.
fn model(mesh: &MeshShape, tensors: usize) -> Vec<(Head, DistArray)> {
    let tensor = |index: usize| {
        let (shape, placements): (&[u64], _) = match index % 5 {
            0 => (&[16_384, 64], [Shard(0), Shard(0), Shard(0)]),
            1 => (&[16_384, 64], [Shard(0), Shard(0), Shard(1)]),
            2 | 3 => (&[16_384, 64], [Replicate, Shard(0), Shard(1)]),
            _ => (&[64], [Replicate; 3]),
        };
        let spec = TensorSpec::new(DType::BFloat16, shape).unwrap();
        let head = Head::keyed(format!("model.layers.{index}.weight"), spec);
        (head, DistArray::new(shape, mesh, &placements).unwrap())
    };
    (0..tensors).map(tensor).collect()
}

fn tile_bytes(array: &DistArray, rank: usize) -> usize {
    2 * array.tiles(rank)[0].len() as usize
}

fn state<'a>(model: &[(Head, DistArray)], rank: usize) -> Vec<State<'a>> {
    static ZEROS: [u8; 1 << 20] = [0; _];
    let tensors = model.iter().map(|(head, array)| {
        State::sharded(head.clone(), array.clone(), [Tile::new(&ZEROS[..tile_bytes(array, rank)])])
    });
    let step = State::common(Item::keyed("step", Value::from(7)));
    tensors.chain([step, State::per_rank(Item::keyed("seed", Value::from(rank as u64)))]).collect()
}

fn targets<'a>(model: &[(Head, DistArray)], tiles: &'a mut [Vec<u8>]) -> Vec<Target<'a>> {
    let target = |((head, array), tile): (&(Head, DistArray), &'a mut Vec<u8>)| {
        let (path, spec) = ([head.key().unwrap()].into(), head.as_spec().unwrap().clone());
        Target::sharded(path, spec, array.clone(), [TileMut::new(tile)])
    };
    model.iter().zip(tiles).map(target).collect()
}

fn sent(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).unwrap()
}

fn received<T: BorshDeserialize>(bytes: &[u8]) -> T {
    borsh::from_slice(bytes).unwrap()
}

fn manifest_of(plan: &SavePlan, ranks: usize) -> Vec<u8> {
    let seals = vec![received::<Seal>(&sent(&(1u64 << 30, 0u64))); ranks];
    plan.manifest(SaveId(1), &Preamble::default(), &seals).unwrap()
}

/// The ranks below each child of rank 0 in a binary tree. No other rank has more to merge.
fn subtrees() -> [Vec<usize>; 2] {
    let child = |rank: usize| (rank + 1) >> ((rank + 1).ilog2() - 1) & 1;
    [0, 1].map(|side| (1..RANKS).filter(|&rank| child(rank) == side).collect())
}

/// Runs `work`, and holds its peak memory and its allocations to what any rank may take.
fn within_limits<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let mut result = None;
    let used = allocation_counter::measure(|| result = Some(work()));
    println!("{what}: {} bytes at the peak, {} allocations", used.bytes_max, used.count_total);
    // The peak includes 40 MiB that the codec reserves, untouched, to see that there is room.
    // One allocation for each tile of the job would be 16 million.
    assert!(used.bytes_max < 50_000_000 && used.count_total < 1_000_000, "{what}: {used:?}");
    result.unwrap()
}

#[test]
fn planning_for_16384_ranks_fits_on_each() {
    let saved = model(&mesh(RANKS, 8), TENSORS);
    let own = state(&saved, 0);
    let children = subtrees().map(|ranks| sent(&Catalog::new(&own, &ranks).unwrap()));
    let manifest = within_limits("planning a save", || {
        let merge =
            |all: Catalog, child: &Vec<u8>| all.merge(received(child), |rank| rank).unwrap();
        let catalog = children.iter().fold(Catalog::new(&own, &[0]).unwrap(), merge);
        let plan = SavePlan::new(received(&sent(&catalog)), RANKS, |rank| rank).unwrap();
        let share = plan.share(0, &own).unwrap();
        assert!(sent(&share.digest().unwrap()).len() < 20 * TENSORS);
        let mut events = 0;
        let count = |_: Event<'_>| {
            events += 1;
            Ok(())
        };
        share.write(count).unwrap();
        assert!((2 * 400..=2 * TENSORS).contains(&events), "{events}");
        manifest_of(&plan, RANKS)
    });

    let wanted = model(&mesh(RANKS, 4), TENSORS);
    let mut tiles = Vec::from_iter(wanted.iter().map(|(_, array)| vec![0; tile_bytes(array, 0)]));
    let (total, mut own) =
        (tiles.iter().map(Vec::len).sum::<usize>(), targets(&wanted, &mut tiles));
    let parse = || Manifest::parse(&manifest, Limits::default()).unwrap();
    let children = subtrees().map(|ranks| sent(&Wants::new(&parse(), &own, &ranks).unwrap()));
    within_limits("planning a load", || {
        let manifest = parse();
        let merge = |all: Wants, child: &Vec<u8>| all.merge(received(child)).unwrap();
        let wants = children.iter().fold(Wants::new(&manifest, &own, &[0]).unwrap(), merge);
        let mut plan =
            LoadPlan::new(&manifest, received(&sent(&wants)), (0, RANKS), &mut own).unwrap();
        let (mut horizon, mut delivered) = (None, 0);
        while horizon != Some(Horizon::END) {
            let reads = plan.horizon().and_then(|next| plan.reads(*horizon.insert(next))).unwrap();
            delivered += reads.iter().map(|read| read.sink.left()).sum::<usize>();
            delivered += plan.moves().unwrap().receives.iter().map(|r| r.1.left()).sum::<usize>();
        }
        // What is staged is counted when it is read, and again when it arrives.
        assert!((total..2 * total).contains(&delivered), "{delivered} of {total}");
    });
}

#[test]
fn ranks_that_declare_one_by_one_come_to_the_same_plan() {
    let plan = |catalog| manifest_of(&SavePlan::new(catalog, 64, |rank| rank).unwrap(), 64);
    let whole = mesh(64, 4);
    let together = Catalog::new(&state(&model(&whole, 10), 0), &Vec::from_iter(0..64)).unwrap();
    let mut catalogs = Vec::from_iter((0..64).map(|rank| {
        // A rank may know only its own part of the mesh, where the rest replicates.
        let own = whole.select(
            "replica",
            whole.coords(rank).map(|at| at[0] as u64..at[0] as u64 + 1).unwrap(),
        );
        let mut tensors = model(&whole, 10);
        tensors[2] = model(&own.unwrap(), 10).swap_remove(2);
        Catalog::new(&state(&tensors, rank), &[rank]).unwrap()
    }));
    let mut rng = Rng::with_seed(3);
    while catalogs.len() > 1 {
        let [a, b] = [(); 2].map(|()| catalogs.swap_remove(rng.usize(..catalogs.len())));
        catalogs.push(a.merge(received(&sent(&b)), |rank| rank).unwrap());
    }
    assert!(plan(catalogs.remove(0)) == plan(together));
}

#[test]
fn a_further_rank_adds_little_to_the_manifest() {
    let [few, many] = [64, 1024].map(|ranks| {
        let state = state(&model(&mesh(ranks, 8), TENSORS), 0);
        let catalog = Catalog::new(&state, &Vec::from_iter(0..ranks)).unwrap();
        manifest_of(&SavePlan::new(catalog, ranks, |rank| rank).unwrap(), ranks).len()
    });
    println!("{few} bytes for 64 ranks, {many} for 1,024");
    assert!(many - few <= 256 * (1024 - 64), "{few}, {many}");
}
