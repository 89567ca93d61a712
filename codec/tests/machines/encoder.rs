use super::*;

type Framing = fn(WriteOptions) -> Result<Encoder>;
const FRAMINGS: [Framing; 2] = [Encoder::new, Encoder::seekable];

fn read(wire: &[u8]) -> Vec<Item> {
    let (mut inbox, mut input) = (Inbox::default(), wire);
    let next = || match inbox.poll_item_from(&mut input) {
        std::task::Poll::Ready(item) => item.unwrap(),
        std::task::Poll::Pending => panic!("the stream is cut"),
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn the_bytes_do_not_depend_on_how_a_payload_is_cut() {
    let coo = Layout::Coo { index_type: IndexType::Int32, entries: 2, sparse_rank: 1 };
    let buffers = [&[1, 0, 0, 0, 2, 0, 0, 0][..], &[5, 6]].map(|b| Buffer::copy_from(b).unwrap());
    let sparse = Item::new(Tensor::new(spec(3).with_layout(coo).unwrap(), buffers).unwrap());
    let small = Vec::from_iter((1..70).chain(BLOCK - 1..BLOCK + 2));
    for (name, item, options, pieces) in [
        ("frames", list([tensor(2 * BLOCK + 1), null()]), options(), &small[..]),
        ("two buffers", sparse, options(), &small),
        ("a packed list", numbers(2100), options(), &small),
        ("past a batch", tensor(1_100_000), WriteOptions::default(), &[1000, 256 << 10, 600_001]),
    ] {
        for framing in FRAMINGS {
            let calls = [Call::Item(item.clone()), Call::Finish];
            let recorder = || Recorder::new(framing(options.clone()).unwrap());
            let whole = recorder().record(&calls);
            assert!(read(&whole) == [item.clone()], "{name}");
            for &piece in pieces {
                assert!(
                    Recorder { piece, ..recorder() }.record(&calls) == whole,
                    "{name}: {piece}"
                );
            }
        }
    }
}

#[test]
fn the_shortcut_writes_what_the_ordinary_steps_do() {
    let items = nearly_small();
    let steps = |item: &Item| [Call::Begin(item.head()), Call::Put(item.buffers()[0].to_vec())];
    let whole = Vec::from_iter(items.iter().cloned().map(Call::Item).chain([Call::Finish]));
    let in_steps = Vec::from_iter(items.iter().flat_map(steps).chain([Call::Finish]));
    for framing in FRAMINGS {
        let record = |calls| Recorder::new(framing(options()).unwrap()).record(calls);
        assert!(record(&whole) == record(&in_steps));
    }
}

#[test]
fn a_refused_call_spoils_no_more_than_its_top_level_item() {
    use ErrorKind::*;
    let (begin, pair) = (Call::Begin(tensor(2).head()), Call::Begin(open(Rule::List, 2)));
    let nibble = Call::Begin(Head::new(TensorSpec::new(DType::Int4, [1]).unwrap()));
    let listed = null().with_attribute("ids", numbers(3).as_value().unwrap().clone());
    for (name, mut calls, kind) in [
        ("payload for nothing", vec![Call::Put(noise(1))], Misuse),
        ("too much payload", vec![pair.clone(), begin.clone(), Call::Put(noise(3))], Misuse),
        ("an item within a payload", vec![begin.clone(), Call::Item(null())], Misuse),
        ("an end within a payload", vec![begin, Call::Finish], Misuse),
        ("an end within a composite", vec![pair.clone(), Call::Finish], TornComposite),
        ("a stray close", vec![Call::Close], Invalid),
        ("a key in a list", vec![pair, Call::Item(null().with_key(Key::from(0)))], Invalid),
        ("tail bits", vec![nibble, Call::Put(vec![0xf0])], Invalid),
        ("a list as an attribute", vec![Call::Item(listed)], Invalid),
    ] {
        let last = calls.pop().unwrap();
        for framing in FRAMINGS {
            let mut recorder = Recorder::new(framing(options()).unwrap());
            calls.iter().for_each(|call| recorder.call(call).unwrap());
            assert_eq!(recorder.call(&last).unwrap_err().kind(), kind, "{name}");
            let wire = recorder.record(&[Call::Cancel, Call::Item(tensor(3)), Call::Finish]);
            assert_eq!(read(&wire), [tensor(3)], "{name}");
        }
    }
}

#[test]
fn nothing_follows_the_end() {
    for end in [Call::Finish, Call::Abort] {
        let mut recorder = Recorder::new(Encoder::new(options()).unwrap());
        recorder.call(&end).unwrap();
        for call in
            [Call::Item(tensor(3)), Call::Put(noise(1)), Call::Ping, Call::Cancel, Call::Finish]
        {
            assert_eq!(recorder.call(&call).unwrap_err().kind(), ErrorKind::Misuse, "{call:?}");
        }
    }
}
