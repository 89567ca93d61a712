//! What is saved on one layout loads on any other, and is stored and read about once.

use fastrand::Rng;
use tensorwire_exchange::checkpoint::{Checkpoint, State, Target, save};
use tensorwire_exchange::driver::{DType, Head, TensorSpec};
use tensorwire_exchange::mesh::{DistArray, Region};
use tensorwire_exchange::{Tile, TileMut};

use crate::support::*;

/// Layers with the sizes in bytes of a small language model's.
fn model(mesh: &str, [wide, narrow, vector]: [&str; 3]) -> Vec<Weight> {
    let layer = |i| {
        [
            weight(&format!("{i}.up"), &[1536, 288], mesh, wide),
            weight(&format!("{i}.down"), &[576, 768], mesh, narrow),
            weight(&format!("{i}.key"), &[192, 288], mesh, wide),
            weight(&format!("{i}.norm"), &[288], mesh, vector),
        ]
    };
    (0..2).flat_map(layer).collect()
}

#[test]
fn four_ranks_save_and_seven_read_each_block_once() {
    let weights = model("dp=2,tp=2", ["shard:0,shard:0", "shard:0,shard:1", "replicate,replicate"]);
    let folder = saved(4, &weights, 1);
    let stored: u64 = files(folder.path()).iter().map(byte_len).sum();
    let [rows, columns, all] = ["shard:0", "shard:1", "replicate"];
    for placements in [[rows, rows, rows], [columns, columns, all], [all, all, all]] {
        let wanted = model("x=7", placements);
        let read = job(7, |group| load_weights(group, folder.path(), &wanted, 1).unwrap());
        let ratio = read.iter().sum::<u64>() as f64 / stored as f64;
        println!("{placements:?}: {ratio:.3} of {stored} bytes, as {read:?}");
        assert!((0.99..=1.15).contains(&ratio), "{placements:?}: {ratio}");
        assert!(read.iter().all(|&bytes| bytes < stored / 3), "{placements:?}: {read:?}");
    }
}

#[test]
fn a_subset_is_all_that_is_read() {
    let folder = saved(2, &model("x=2", ["shard:0", "shard:1", "replicate"]), 1);
    let wanted = [weight("1.key", &[192, 288], "x=3", "shard:1")];
    let read = job(3, |group| load_weights(group, folder.path(), &wanted, 1).unwrap());
    assert!(read.iter().sum::<u64>() < wanted[0].spec().byte_len() * 5 / 4, "{read:?}");
}

#[test]
fn replicas_are_stored_once_and_share_the_work() {
    let mut weights = model("x=3", ["replicate"; 3]);
    weights.push(weight("embedding", &[9000, 1024], "x=3", "replicate"));
    let folder = saved(3, &weights, 1);
    let data: u64 = weights.iter().map(|weight| weight.spec().byte_len()).sum();
    let lens: Vec<_> = files(folder.path()).iter().map(byte_len).collect();
    assert!(lens.iter().sum::<u64>() < data + data / 100, "{lens:?}");
    assert!(lens[1..].iter().all(|&len| len > data / 4), "{lens:?}");
    // Large enough to take each rank more than one round.
    let wanted = [weight("embedding", &[9000, 1024], "x=2", "shard:1")];
    job(2, |group| load_weights(group, folder.path(), &wanted, 1).unwrap());
}

fn random_box(rng: &mut Rng, shape: &[u64]) -> Region {
    let offset: Vec<_> = shape.iter().map(|&len| rng.u64(..=len / 2)).collect();
    let extent = shape.iter().zip(&offset).map(|(&len, &start)| rng.u64(..=len - start));
    Region::new(&offset, &Vec::from_iter(extent)).unwrap()
}

#[test]
fn any_placement_loads_onto_any_boxes() {
    let shapes: [&[u64]; 9] = [
        &[],
        &[0, 3],
        &[1],
        &[5],
        &[70_001],
        &[3, 1, 9001],
        &[301, 211],
        &[31, 37, 41],
        &[2, 3, 4, 5],
    ];
    let (mut rng, mut stored, mut wanted) = (Rng::with_seed(6), Vec::new(), Vec::new());
    for (i, shape) in shapes.iter().cycle().take(45).enumerate() {
        let mut place = || match rng.usize(..=shape.len()) {
            0 => "replicate".into(),
            axis => format!("shard:{}", axis - 1),
        };
        let name = i.to_string();
        stored.push(weight(&name, shape, "a=2,b=3", &[place(), place()].join(",")));
        let boxes =
            |rank| (rank, (0..rng.usize(..4)).map(|_| random_box(&mut rng, shape)).collect());
        wanted
            .push(Weight { name, array: DistArray::from_boxes(shape, (0..4).map(boxes)).unwrap() });
    }
    let folder = saved(6, &stored, 2);
    job(4, |group| load_weights(group, folder.path(), &wanted, 2).unwrap());

    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    checkpoint.verify().unwrap();
    for weight in &stored {
        let (entry, shape) =
            (checkpoint.entry(&weight.path()).unwrap(), weight.array.array_shape());
        for region in [Region::whole(shape).unwrap(), random_box(&mut rng, shape)] {
            let found = checkpoint.read_box(&entry, &region).unwrap();
            assert!(found.values() == weight.bytes(&region, 2), "{region} of {shape:?}");
        }
    }
}

#[test]
fn strided_tiles_are_saved_and_filled() {
    let (folder, spec) =
        (tempfile::tempdir().unwrap(), TensorSpec::new(DType::UInt8, [2, 3]).unwrap());
    let filled = job(2, |group| {
        let transposed = Tile::new(b"adbecf").with_strides(0, &[1, 2]);
        let state = [State::replicated(Head::keyed("w", spec.clone()), transposed)];
        save(group, &folder, &state, &quick()).unwrap();

        let mut fused = *b"..........";
        let view = TileMut::new(&mut fused).with_strides(1, &[5, 1]);
        let targets = &mut [Target::replicated(["w"].into(), spec.clone(), view)];
        Checkpoint::open_together(group, &folder).unwrap().load(group, targets).unwrap();
        fused
    });
    assert_eq!(filled, [*b".abc..def."; 2]);
}
