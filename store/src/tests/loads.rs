//! The steps of a save and a load, run for many ranks in a loop, with no job.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use tempfile::TempDir;
use tensorwire_blocking_driver::strided::{Tile, TileMut};
use tensorwire_blocking_driver::{
    Composite, DType, Flat, Head, Item, Limits, Outline, Rule, Tensor, TensorSpec, Value,
};
use tensorwire_checkpoint::{
    Catalog, Horizon, LoadPlan, PER_RANK, SavePlan, Snapshot, State, Target, Wants,
};
use tensorwire_mesh::{DistArray, Placement, Region};

use super::watched::Watched;
use crate::reader::fetch;
use crate::{Checkpoint, PendingSave, SaveOptions, Writer, write_shard};

fn quick() -> SaveOptions {
    SaveOptions::default().with_sync(false)
}

fn placed(shape: &[u64], mesh: &str, placements: &str) -> DistArray {
    DistArray::new(shape, &mesh.parse().unwrap(), &Placement::parse_list(placements).unwrap())
        .unwrap()
}

/// `count` tensors of one layout, whose `uint64`s are their own numbers.
struct Model {
    count: usize,
    array: DistArray,
}

impl Model {
    fn spec(&self) -> TensorSpec {
        TensorSpec::new(DType::UInt64, self.array.array_shape()).unwrap()
    }

    fn ranks(&self) -> usize {
        self.array.ranks().count()
    }

    fn tiles(&self, rank: usize) -> Vec<Vec<u8>> {
        let (tile, len) = (&self.array.tiles(rank)[0], self.spec().element_count());
        let bytes = |tensor: u64| {
            let mut bytes = Vec::with_capacity(8 * tile.len() as usize);
            for number in tile.runs(self.array.array_shape()).unwrap().flatten() {
                bytes.extend_from_slice(&(tensor * len + number).to_le_bytes());
            }
            bytes
        };
        (0..self.count as u64).map(bytes).collect()
    }

    /// Saves from snapshots, whose originals are gone by then.
    fn save(&self, folder: &Path) {
        let snapshot = |rank| {
            let (tiles, mut snapshot) = (self.tiles(rank), Snapshot::default());
            let state = tiles.iter().zip(0i64..).map(|(tile, key)| {
                State::sharded(Head::keyed(key, self.spec()), self.array.clone(), [Tile::new(tile)])
            });
            snapshot.take(rank, &Vec::from_iter(state)).map(|()| snapshot).unwrap()
        };
        let snapshots = Vec::from_iter((0..self.ranks()).map(snapshot));
        let states = Vec::from_iter(snapshots.iter().map(Snapshot::state));
        let catalogs =
            states.iter().enumerate().map(|(rank, own)| Catalog::new(own, &[rank]).unwrap());
        let catalog = catalogs.reduce(|a, b| b.merge(a, |rank| rank).unwrap()).unwrap();
        let plan = SavePlan::new(catalog, self.ranks(), |rank| rank).unwrap();
        let save = PendingSave::begin(folder, &quick()).unwrap();
        let seals = Vec::from_iter(states.iter().enumerate().map(|(rank, state)| {
            write_shard(folder, save.id(), &plan.share(rank, state).unwrap(), &quick()).unwrap()
        }));
        save.commit(&plan, &seals).unwrap();
    }

    /// Loads on every rank, checks the tiles, and gives the bytes that all of them fetched.
    fn load(&self, folder: &Path) -> u64 {
        let (store, size) = (Watched::new(folder, |_| Ok(())), self.ranks());
        let manifest = fetch(&*store).unwrap();
        let open =
            |rank| Checkpoint::open_in(store.clone(), &manifest, Limits::default(), (rank, size));
        let opened = Vec::from_iter((0..size).map(|rank| open(rank).unwrap()));
        let expected = Vec::from_iter((0..size).map(|rank| self.tiles(rank)));
        let mut found = expected.clone();
        found.iter_mut().flatten().for_each(|tile| tile.fill(0xa5));
        let mut targets = Vec::from_iter(found.iter_mut().map(|tiles| {
            Vec::from_iter(tiles.iter_mut().zip(0i64..).map(|(tile, key)| {
                Target::sharded([key].into(), self.spec(), self.array.clone(), [TileMut::new(tile)])
            }))
        }));
        let wants = (0..size).map(|rank| opened[rank].wants(rank, &targets[rank]).unwrap());
        let wants = borsh::to_vec(&wants.reduce(|a, b| a.merge(b).unwrap()).unwrap()).unwrap();
        let mut plans = Vec::from_iter(targets.iter_mut().enumerate().map(|(rank, own)| {
            let wants: Wants = borsh::from_slice(&wants).unwrap();
            LoadPlan::new(opened[rank].manifest(), wants, (rank, size), own).unwrap()
        }));
        while round(&opened, &mut plans) != Horizon::END {}
        opened.iter().zip(plans).for_each(|(checkpoint, plan)| checkpoint.finish(plan).unwrap());
        assert!(found == expected);
        store.fetched.load(Relaxed)
    }
}

fn round(opened: &[Checkpoint], plans: &mut [LoadPlan<'_>]) -> Horizon {
    let horizon = plans.iter_mut().map(|plan| plan.horizon().unwrap()).min().unwrap();
    for (checkpoint, plan) in opened.iter().zip(&mut *plans) {
        checkpoint.fill(plan.reads(horizon).unwrap()).unwrap();
    }
    let moves = plans.iter_mut().map(|plan| plan.moves().unwrap());
    let (sends, mut receives): (Vec<_>, Vec<_>) = moves.map(|m| (m.sends, m.receives)).unzip();
    for (from, sends) in sends.into_iter().enumerate() {
        for (to, mut source) in sends {
            let (sender, mut sink) = receives[to].remove(0);
            assert_eq!((sender, sink.left()), (from, source.left()));
            sink.fill_from(&mut source);
        }
    }
    assert!(receives.iter().all(Vec::is_empty));
    horizon
}

#[test]
fn a_load_fetches_little_more_than_is_stored_whatever_the_layouts() {
    let [rows, columns] = ["shard:0", "shard:1"];
    let cases: [(usize, &[u64], _, _); 8] = [
        (4, &[600, 500], ("x=4", rows), ("x=7", columns)),
        (4, &[600, 500], ("x=3", columns), ("a=2,b=3", "replicate,shard:0")),
        (1, &[2500, 500], ("a=2,b=2", "replicate,replicate"), ("a=2,b=2", "shard:1,shard:1")),
        // Indexes that outweigh the data, and that every rank could want to read.
        (300, &[12, 12], ("x=12", rows), ("x=12", columns)),
        (300, &[12, 12], ("x=12", rows), ("x=2", "replicate")),
        // More cells than blocks.
        (2, &[300, 1000], ("x=2", rows), ("x=100", columns)),
        (2, &[7, 90_001], ("x=1", rows), ("a=9,b=11", "shard:0,shard:1")),
        (2, &[250_000], ("x=3", rows), ("a=80,b=2", "shard:0,replicate")),
    ];
    for (count, shape, from, to) in cases {
        let [from, to] =
            [from, to].map(|(mesh, all)| Model { count, array: placed(shape, mesh, all) });
        let folder = TempDir::new().unwrap();
        from.save(folder.path());
        let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap());
        let (stored, fetched) = (files.map(|file| file.len()).sum::<u64>(), to.load(folder.path()));
        println!("{count} of {shape:?} onto {} ranks: {fetched} of {stored} bytes", to.ranks());
        assert!(fetched >= count as u64 * from.spec().byte_len());
        assert!(fetched <= stored + stored / 10 + ((to.ranks() as u64) << 20));
    }
}

#[test]
fn the_items_of_ranks_that_wait_in_the_spool_come_back() {
    let bytes = |key: &str, bytes: &[u8]| {
        Item::keyed(key, Tensor::copy_from(DType::UInt8, [bytes.len() as u64], bytes).unwrap())
    };
    let own = |rank: i64| {
        let long = Item::keyed("order", Value::from(vec![rank as u8; 70_000]));
        [
            bytes("a", &[rank as u8]).with_tie(rank as u64),
            bytes("b", &[rank as u8]).with_tie(rank as u64),
            long,
        ]
    };
    let (folder, weight) = (TempDir::new().unwrap(), bytes("w", &Vec::from_iter(0..200)));
    let mut writer = Writer::create(&folder, 70, &quick()).unwrap();
    writer.write_sharded(&weight, &placed(&[200], "x=70", "shard:0")).unwrap();
    let map = |key| Head::new(Outline::Composite(Rule::Map, None)).with_key(Some(key));
    writer.write_flat(&map("own".into()).with_attribute(PER_RANK, true).into()).unwrap();
    // Two of these share a file, and must not come to share a tie.
    for rank in [3, 68, 69, 138] {
        writer.write_flat(&map(rank.into()).into()).unwrap();
        own(rank).into_iter().for_each(|item| writer.write_flat(&item.into()).unwrap());
        writer.write_flat(&Flat::Close).unwrap();
    }
    writer.write_flat(&Flat::Close).and_then(|()| writer.finish()).unwrap();

    let checkpoint = Checkpoint::open(&folder).unwrap();
    checkpoint.verify().unwrap();
    let [found, map] =
        [0, 1].map(|i| checkpoint.read(&checkpoint.top_level().unwrap()[i]).unwrap());
    assert_eq!((found, fs::read_dir(&folder).unwrap().count()), (weight, 71));
    let mut ties = Vec::new();
    for state in map.as_composite().unwrap().members() {
        let members = state.as_composite().map(Composite::members).unwrap();
        let expected = own(state.key().unwrap().as_int().unwrap());
        assert!(members.iter().map(Item::body).eq(expected.iter().map(Item::body)));
        assert!(members[0].tie() == members[1].tie() && !ties.contains(&members[0].tie()));
        ties.push(members[0].tie());
    }
}

#[test]
fn one_process_fills_several_tiles_and_the_same_one_twice() {
    let (folder, model) =
        (TempDir::new().unwrap(), Model { count: 1, array: placed(&[6], "x=3", "shard:0") });
    model.save(folder.path());
    let boxes = [[1, 2], [4, 2], [1, 2]].map(|[at, len]| Region::new(&[at], &[len]).unwrap());
    let (array, mut found) =
        (DistArray::from_boxes(&[6], [(0, boxes.into())]).unwrap(), [[0; 16]; 3]);
    let tiles = found.each_mut().map(|bytes| TileMut::new(bytes));
    let targets = &mut [Target::sharded([0].into(), model.spec(), array, tiles)];
    Checkpoint::open(&folder).unwrap().load(targets).unwrap();
    assert_eq!(found.map(|bytes| [bytes[0], bytes[8]]), [[1, 2], [4, 5], [1, 2]]);
}
