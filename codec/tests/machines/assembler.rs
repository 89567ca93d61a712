use super::*;

fn keyed(key: &str) -> Flat {
    null().with_key(Key::from(key)).into()
}

#[test]
fn a_tree_comes_out_with_its_last_part() {
    let [one, two, unknown] = [Some(1), Some(2), None].map(|n| Flat::from(open(Rule::List, n)));
    for (name, parts, tree) in [
        ("a tensor", vec![tensor(3).into()], tensor(3)),
        ("a value's head", vec![numbers(3).head().into()], numbers(3)),
        ("no members", vec![open(Rule::List, 0).into()], list([])),
        ("an empty open group", vec![unknown.clone(), Flat::Close], list([])),
        ("two ends at once", vec![one.clone(), one.clone(), null().into()], list([list([null()])])),
        ("a close ends its parent", vec![one, unknown, Flat::Close], list([list([])])),
        (
            "a whole member",
            vec![two, list([null()]).into(), tensor(3).into()],
            list([list([null()]), tensor(3)]),
        ),
    ] {
        // Cut at each part, it is torn. A cancel then leaves no trace.
        let mut assembler = Assembler::default();
        for cut in 1..parts.len() {
            for part in &parts[..cut] {
                assert_eq!(assembler.push(part.clone()).unwrap(), None, "{name}");
            }
            assert_eq!(assembler.finish().unwrap_err().kind(), ErrorKind::TornComposite, "{name}");
            assembler.cancel();
        }
        let trees = parts.into_iter().filter_map(|part| assembler.push(part).unwrap());
        assert_eq!(Vec::from_iter(trees), [tree], "{name}");
        assembler.finish().unwrap();
    }
}

#[test]
fn a_refusal_comes_with_the_part_at_fault_and_stays() {
    use ErrorKind::*;
    let limits = Limits::default().with_max_depth(2).with_max_item_bytes(200);
    let group = |rule, count| Flat::from(open(rule, count));
    for (name, mut parts, kind) in [
        ("a stray close", vec![Flat::Close], Invalid),
        ("a close after a count", vec![group(Rule::List, 1), Flat::Close], Invalid),
        ("a key in a list", vec![group(Rule::List, 1), keyed("a")], Invalid),
        ("no key in a map", vec![group(Rule::Map, 1), null().into()], Invalid),
        ("a key twice", vec![group(Rule::Map, 2), keyed("a"), keyed("a")], Invalid),
        ("no payload", vec![tensor(3).head().into()], Misuse),
        ("too deep", vec![group(Rule::List, 1), list([list([])]).into()], OverLimit),
        (
            "too large",
            vec![group(Rule::List, 2), tensor(101).into(), tensor(101).into()],
            OverLimit,
        ),
        ("long keys", vec![group(Rule::Map, 1), keyed(&"k".repeat(201))], OverLimit),
        ("too many declared", vec![group(Rule::List, 1 << 20)], OverLimit),
    ] {
        let (mut assembler, last) = (Assembler::new(limits), parts.pop().unwrap());
        parts.into_iter().for_each(|part| assert_eq!(assembler.push(part).unwrap(), None));
        let errors =
            [assembler.push(last).err(), assembler.push(null()).err(), assembler.finish().err()];
        assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(kind); 3], "{name}");
    }
}

#[test]
fn each_top_level_item_has_the_whole_limit() {
    let mut assembler = Assembler::new(Limits::default().with_max_item_bytes(100));
    for item in [tensor(100), list([tensor(100)]), tensor(100).with_key(Key::from("named"))] {
        assert_eq!(assembler.push(item.clone()).unwrap(), Some(item));
    }
}
