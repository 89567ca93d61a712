//! What version 2 of the manifest stored still opens, and means what it did. It has every kind of stub.

use std::path::Path;

use tensorwire_exchange::checkpoint::{Checkpoint, PER_RANK, State, save};
use tensorwire_exchange::driver::{Composite, DType, Item, Rule, Tensor, Value};
use tensorwire_exchange::mesh::{DistArray, Region};

use crate::support::*;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/golden/checkpoint-2");

fn weights() -> [Weight; 4] {
    let part = |at, len| Region::new(&[at], &[len]).unwrap();
    let boxes = [(0, vec![part(0, 2), part(5, 4)]), (3, vec![part(2, 3)])];
    [
        weight("nested", &[5, 3], "a=2,b=2", "shard:0,shard:0"),
        weight("columns", &[3, 5], "a=2,b=2", "replicate,shard:1"),
        weight("replicated", &[4], "a=2,b=2", "replicate,replicate"),
        Weight { name: "boxes".into(), array: DistArray::from_boxes(&[9], boxes).unwrap() },
    ]
}

fn others() -> [Item; 2] {
    let packed = Tensor::copy_from(DType::Int4, [2], &[0x21]).unwrap();
    [Item::keyed("step", Value::from(12)), Item::keyed("packed", packed).with_attribute("a", 1)]
}

fn seed(rank: usize) -> Item {
    Item::keyed("seed", Value::from(100 + rank as u64)).with_attribute("kind", "own")
}

fn save_to(folder: &Path) {
    job(4, |group| {
        let (weights, rank) = (weights(), group.rank());
        let tiles = weights.each_ref().map(|weight| weight.tiles(rank, 1));
        let mut state = Vec::from_iter(weights.iter().zip(&tiles).map(|(w, own)| w.state(own)));
        state.extend(others().map(State::common).into_iter().chain([State::per_rank(seed(rank))]));
        save(group, folder, &state, &quick()).unwrap();
    });
}

#[test]
fn the_golden_checkpoint_holds_what_a_new_one_does() {
    let whole = |weight: Weight| {
        let bytes = weight.bytes(weight.array.view(), 1);
        Item::keyed(
            &weight.name,
            Tensor::copy_from(DType::UInt32, weight.spec().shape(), &bytes).unwrap(),
        )
    };
    let seeds = (0..4).map(|rank| seed(rank).with_key(Some((rank as i64).into())));
    let seeds = Item::keyed("seed", Composite::new(Rule::Map, seeds).unwrap());
    let mut expected = Vec::from_iter(weights().map(whole).into_iter().chain(others()));
    expected.push(seeds.with_attribute(PER_RANK, true));

    let new = tempfile::tempdir().unwrap();
    save_to(new.path());
    for folder in [GOLDEN.as_ref(), new.path()] {
        let checkpoint = Checkpoint::open(folder).unwrap();
        checkpoint.verify().unwrap();
        let entries = checkpoint.top_level().unwrap();
        assert_eq!(Vec::from_iter(entries.iter().map(|e| checkpoint.read(e).unwrap())), expected);
        job(4, |group| load_weights(group, folder, &weights(), 1).unwrap());
    }
}
