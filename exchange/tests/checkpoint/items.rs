//! The ranks' trees are merged into one, and what they disagree on is refused by name on every rank.

use tempfile::TempDir;
use tensorwire_exchange::checkpoint::{
    Checkpoint, PER_RANK, State, Target, Writer, save, save_checked,
};
use tensorwire_exchange::driver::{
    Composite, DType, Flat, Head, Item, ItemPath, Outline, Preamble, Root, Rule, Tensor,
    TensorSpec, Value,
};
use tensorwire_exchange::mesh::{DistArray, Region};
use tensorwire_exchange::{Error, ErrorKind, Tile, TileMut};

use crate::support::*;

fn bytes(values: &[u8]) -> Tensor {
    Tensor::copy_from(DType::UInt8, [values.len() as u64], values).unwrap()
}

fn nibbles(packed: u8) -> Tensor {
    Tensor::copy_from(DType::Int4, [2], &[packed]).unwrap()
}

fn group(key: &str, rule: Rule, members: impl IntoIterator<Item = Item>) -> Item {
    Item::keyed(key, Composite::new(rule, members).unwrap())
}

fn loader(rank: usize) -> Item {
    let order = Item::keyed("order", Value::from(vec![rank as u8; 100_000]));
    group("loader", Rule::Map, [order, Item::keyed("seed", bytes(&[rank as u8; 2]))])
}

fn settings() -> Item {
    let members = [Item::new(Value::from(0.9)), Item::new(nibbles(0x21)), Item::new(bytes(b"ab"))];
    group("settings", Rule::Tuple, members).with_attribute("note", "kept")
}

/// What two pipeline stages come to.
fn merged() -> [Item; 3] {
    let layer = |rank: i64| Item::keyed(rank, bytes(&[rank as u8; 3]));
    let tied = |name| Item::keyed(name, bytes(b"tied")).with_tie(0);
    let loaders = [0, 1].map(|rank| loader(rank).with_key(Some((rank as i64).into())));
    [
        group("model", Rule::Map, [layer(0), tied("embed"), tied("head"), layer(1)]),
        settings(),
        group("loader", Rule::Map, loaders).with_attribute(PER_RANK, true),
    ]
}

fn read_all(checkpoint: &Checkpoint) -> Vec<Item> {
    checkpoint.verify().unwrap();
    checkpoint.top_level().unwrap().iter().map(|entry| checkpoint.read(entry).unwrap()).collect()
}

#[test]
fn the_trees_of_pipeline_stages_are_merged() {
    let folder = TempDir::new().unwrap();
    let preamble = Preamble::default().with_root(Root::Map).with_entry("run", "a");
    job(2, |ranks| {
        let rank = ranks.rank();
        let own = bytes(&[rank as u8; 3]);
        let head = Head::keyed(rank as i64, own.spec().clone());
        let tied = |name| State::common(Item::keyed(name, bytes(b"tied")).with_tie(9));
        let layers =
            [State::replicated(head, Tile::new(own.values())), tied("embed"), tied("head")];
        let model = State::group(Head::keyed("model", Outline::Composite(Rule::Map, None)), layers);
        let state = [model.unwrap(), State::common(settings()), State::per_rank(loader(rank))];
        save(ranks, &folder, &state, &quick().with_preamble(preamble.clone())).unwrap();
    });
    let checkpoint = Checkpoint::open(&folder).unwrap();
    assert_eq!((checkpoint.preamble(), checkpoint.rank_count()), (&preamble, 2));
    assert_eq!(read_all(&checkpoint), merged());
    assert!(checkpoint.entry(&["loader"].into()).unwrap().is_per_rank());

    job(2, |ranks| {
        let checkpoint = Checkpoint::open_together(ranks, &folder).unwrap();
        let path = checkpoint.entry(&["loader"].into()).unwrap().path().join(ranks.rank() as i64);
        let (spec, mut seed) = (bytes(&[0; 2]).spec().clone(), [9; 2]);
        let target = Target::replicated(path.join("seed"), spec, TileMut::new(&mut seed));
        checkpoint.load(ranks, &mut [target]).unwrap();
        assert_eq!(seed, [ranks.rank() as u8; 2]);
    });
}

#[test]
fn items_that_share_a_name_keep_their_own_members() {
    let own =
        |key, member| State::per_rank(group(key, Rule::Map, [Item::keyed(member, bytes(b"x"))]));
    let folder = TempDir::new().unwrap();
    job(1, |ranks| {
        let head = Head::keyed("a", Outline::Composite(Rule::Map, None));
        let state = [own("a.b", "flat"), State::group(head, [own("b", "nested")]).unwrap()];
        save(ranks, &folder, &state, &quick()).unwrap();
    });
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let (flat, nested) = (ItemPath::from(["a.b"]).join(0), ItemPath::from(["a", "b"]).join(0));
    for (parent, own, other) in [(flat, "flat", "nested"), (nested, "nested", "flat")] {
        assert_eq!(checkpoint.entry(&parent.join(own)).unwrap().path(), &parent.join(own));
        assert_refused(checkpoint.entry(&parent.join(other)), ErrorKind::NotFound, other);
    }
}

#[test]
fn per_rank_state_outlasts_a_rewrite_for_fewer_ranks() {
    let folder = TempDir::new().unwrap();
    let mut writer = Writer::create(&folder, 1, &quick()).unwrap();
    merged().into_iter().for_each(|item| writer.write_flat(&Flat::Item(item)).unwrap());
    writer.finish().unwrap();
    assert_eq!(read_all(&Checkpoint::open(&folder).unwrap()), merged());
    assert!(byte_len(&files(folder.path())[0]) < 10_000, "the manifest holds per-rank state");
}

#[test]
fn what_ranks_disagree_on_is_refused_by_name() {
    fn common(body: Tensor) -> State<'static> {
        State::common(Item::keyed("odd", body))
    }
    fn boxed(start: u64, len: u64) -> State<'static> {
        let own = |rank| (rank, vec![Region::new(&[start], &[len]).unwrap()]);
        let head = Head::keyed("odd", TensorSpec::new(DType::UInt8, [4]).unwrap());
        let array = DistArray::from_boxes(&[4], (0..3).map(own)).unwrap();
        State::sharded(head, array, [Tile::new(&[0; 4][..len as usize])])
    }
    /// What a rank saves, given 1 on rank 2 and 0 on the others.
    type Odd = fn(u8) -> State<'static>;
    let cases: [(&str, Odd); 9] = [
        ("rank 2: its replica", |odd| common(bytes(&[1, 2, odd]))),
        ("rank 2: its replica", |odd| common(nibbles(odd))),
        ("rank 2: its replica", |odd| State::common(Item::keyed("odd", Value::from(odd == 1)))),
        ("rank 2: its replica", |odd| {
            let mut long = vec![0; 3 << 20];
            long[2 << 20] = odd << 7;
            common(bytes(&long))
        }),
        ("uint8 [2]", |odd| common(bytes(&vec![0; 1 + usize::from(odd)]))),
        ("a list of 1", |odd| {
            State::common(group("odd", Rule::List, (0..odd).map(|_| Item::new(Value::Null))))
        }),
        ("per-rank", |odd| {
            [State::common, State::per_rank][usize::from(odd)](group("odd", Rule::Map, []))
        }),
        ("gap", |odd| if odd == 1 { boxed(3, 1) } else { boxed(0, 2) }),
        ("overlap", |odd| if odd == 1 { boxed(1, 3) } else { boxed(0, 2) }),
    ];
    let weights = [weight("w", &[5], "x=3", "shard:0")];
    let folder = saved(3, &weights, 1);
    job(3, |ranks| {
        for (cause, state) in cases {
            let outcome = save(ranks, &folder, &[state(u8::from(ranks.rank() == 2))], &quick());
            let error = assert_refused(outcome, ErrorKind::Mismatch, "'odd'");
            assert!(error.to_string().contains(cause), "{error}");
        }
        load_weights(ranks, folder.path(), &weights, 1).unwrap();
    });
    assert_eq!(files(folder.path()).len(), 4);
}

#[test]
fn one_ranks_wrong_target_is_refused_on_all_and_no_tile_is_touched() {
    let folder = saved(2, &[weight("w", &[2], "x=2", "shard:0")], 1);
    job(3, |ranks| {
        let checkpoint = Checkpoint::open_together(ranks, &folder).unwrap();
        let right = ("w", DType::UInt32, 2);
        for (wrong, kind) in [
            (("v", DType::UInt32, 2), ErrorKind::NotFound),
            (("w", DType::Float32, 2), ErrorKind::Mismatch),
            (("w", DType::UInt32, 3), ErrorKind::Mismatch),
        ] {
            let (name, dtype, len) = if ranks.rank() == 1 { &wrong } else { &right }.clone();
            let (spec, mut tile) =
                (TensorSpec::new(dtype, [len]).unwrap(), vec![7; len as usize * 4]);
            let target = Target::replicated([name].into(), spec, TileMut::new(&mut tile));
            let outcome = checkpoint.load(ranks, &mut [target]);
            assert_eq!(assert_refused(outcome, kind, &format!("'{}'", wrong.0)).rank(), Some(1));
            assert!(tile.iter().all(|&byte| byte == 7));
        }
    });
}

#[test]
fn a_rank_may_hold_several_tiles_and_equal_ones_must_agree() {
    let part = |at, len| Region::new(&[at], &[len]).unwrap();
    let boxes = [(0, vec![part(4, 2), part(0, 1), part(4, 2)]), (1, vec![part(1, 3), part(0, 1)])];
    let weights = [Weight { name: "w".into(), array: DistArray::from_boxes(&[6], boxes).unwrap() }];
    let folder = saved(2, &weights, 1);
    job(2, |ranks| {
        load_weights(ranks, folder.path(), &weights, 1).unwrap();
        for (rank, tile, cause) in [(0, 2, "two replicas of [4:6]"), (1, 1, "replica of [0:1]")] {
            let mut tiles = weights[0].tiles(ranks.rank(), 2);
            tiles.iter_mut().skip(tile).filter(|_| ranks.rank() == rank).for_each(|t| t[0] ^= 1);
            let outcome = save(ranks, &folder, &[weights[0].state(&tiles)], &quick());
            assert_eq!(assert_refused(outcome, ErrorKind::Mismatch, cause).rank(), Some(rank));
        }
    });
}

#[test]
fn the_first_replica_wins_where_it_is_told_to() {
    let own = |rank: u8| {
        let value = Item::keyed("value", Value::from(u64::from(rank)));
        let members = [value, Item::keyed("cut", bytes(&[rank; 3])), Item::keyed(7, nibbles(rank))];
        group("buffers", Rule::Map, members)
    };
    let folder = TempDir::new().unwrap();
    job(3, |ranks| {
        let state = [State::common(own(ranks.rank() as u8)).with_first_replica()];
        let options = quick().with_changing_memory(true);
        save(ranks, &folder, &state[..ranks.rank().min(1)], &options).unwrap();
    });
    assert_eq!(read_all(&Checkpoint::open(&folder).unwrap()), [own(1)]);
}

#[test]
fn a_check_that_fails_on_one_rank_leaves_the_old_checkpoint() {
    let folder = saved(2, &[weight("w", &[2], "x=2", "shard:0")], 1);
    let before = files(folder.path());
    job(2, |ranks| {
        let check = || match ranks.rank() {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Mismatch, "the state changed")),
        };
        let outcome = save_checked(ranks, &folder, &[State::common(settings())], &quick(), check);
        assert_eq!(assert_refused(outcome, ErrorKind::Mismatch, "changed").rank(), Some(1));
    });
    assert_eq!(files(folder.path()), before);
}

#[test]
fn the_listing_reads_no_file() {
    let folder = TempDir::new().unwrap();
    let mut writer = Writer::create(&folder, 2, &quick()).unwrap();
    merged().into_iter().for_each(|item| writer.write_flat(&Flat::Item(item)).unwrap());
    writer.finish().unwrap();
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let read = checkpoint.bytes_read();
    let names = Vec::from_iter(checkpoint.listing().map(|listed| listed.path().name()));
    let expected = "model model.0 model.embed model.head model.1 \
                    settings settings.0 settings.1 settings.2 loader";
    assert_eq!(names.join(" "), expected);
    assert_eq!(checkpoint.listed(&["loader"].into()).unwrap().ranks(), [0, 1]);
    assert!(checkpoint.listed(&ItemPath::from(["settings"]).join(1)).unwrap().is_whole());
    assert_eq!(checkpoint.bytes_read(), read);
}
