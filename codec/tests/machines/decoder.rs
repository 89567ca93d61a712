use super::*;

/// An event with its bytes owned, or the error that ends the input.
#[derive(Clone, Debug, PartialEq)]
enum Seen {
    Head(Head),
    Block(Vec<u8>),
    Close,
    Cancel,
    Ping,
    End(u64),
    Fault(ErrorKind, u64),
}

fn decode(pieces: &[&[u8]], limits: Limits) -> Vec<Seen> {
    let (mut decoder, mut input, mut seen) = (Decoder::new(limits), Vec::new(), Vec::new());
    let fed = pieces.iter().try_for_each(|piece| {
        input.extend_from_slice(piece);
        loop {
            let step = decoder.decode(&input)?;
            let consumed = step.consumed();
            seen.extend(step.into_event().and_then(owned));
            if consumed == 0 {
                return Ok(());
            }
            input.drain(..consumed);
        }
    });
    if let Err(error) = fed.and_then(|()| decoder.finish(input.len())) {
        let again = decoder.decode(&input).unwrap_err();
        assert_eq!((again.to_string(), decoder.wants()), (error.to_string(), 0));
        seen.push(Seen::Fault(error.kind(), error.offset().unwrap()));
    }
    seen
}

fn owned(event: Event<'_>) -> Option<Seen> {
    Some(match event {
        Event::Head(head) => Seen::Head(head),
        Event::Block(block) => Seen::Block(block.into()),
        Event::Close => Seen::Close,
        Event::Cancel => Seen::Cancel,
        Event::Ping => Seen::Ping,
        Event::End(summary) => Seen::End(summary.item_count()),
        _ => return None,
    })
}

fn check(name: &str, wire: &[u8], limits: Limits, expected: &[Seen]) {
    for pieces in every_split(wire) {
        assert_eq!(decode(&pieces, limits), expected, "{name}, first {} bytes", pieces[0].len());
    }
}

#[test]
fn a_sound_stream_gives_its_events() {
    use Seen::{Block, Cancel, Close, End, Ping};
    let (head, large) = (|item: Item| Seen::Head(item.head()), noise(BLOCK + 1));
    let [first, last] = [&large[..BLOCK], &large[BLOCK..]].map(|block| Block(block.into()));
    let begin_large = Call::Begin(tensor(BLOCK + 1).head());
    let group = open(Rule::List, None);
    for (name, calls, events) in [
        ("nothing", vec![], vec![End(0)]),
        ("a ping", vec![Call::Ping], vec![Ping, End(0)]),
        ("no elements", vec![Call::Item(tensor(0))], vec![head(tensor(0)), End(1)]),
        (
            "two frames",
            vec![Call::Item(tensor(BLOCK + 1))],
            vec![head(tensor(BLOCK + 1)), first.clone(), last, End(1)],
        ),
        ("a packed list", vec![Call::Item(numbers(2100))], vec![head(numbers(2100)), End(1)]),
        (
            "an open group",
            vec![Call::Begin(group.clone()), Call::Item(tensor(3)), Call::Close],
            vec![Seen::Head(group), head(tensor(3)), Block(noise(3)), Close, End(1)],
        ),
        (
            "a cancel",
            vec![begin_large, Call::Put(large[..BLOCK].into()), Call::Cancel],
            vec![head(tensor(BLOCK + 1)), first, Cancel, End(0)],
        ),
    ] {
        check(name, &record(&[calls, vec![Call::Finish]].concat()), Limits::default(), &events);
    }
}

#[test]
fn a_fault_has_one_kind_and_place_and_lets_no_block_out() {
    use ErrorKind::*;
    // The preamble is 128 bytes, and so is the tensor's prefix. Its payload is padded to 64.
    let (good, other) = (stream(&[tensor(3)]), stream(&[tensor(4)]));
    let (head, block) = (Seen::Head(tensor(3).head()), Seen::Block(noise(3)));
    let sound = [head, block];
    for (name, wire, events, kind, offset) in [
        ("no input", vec![], 0, Empty, 0),
        ("another format", flipped(&good, 1), 0, NotAStream, 0),
        ("a sync word", flipped(&good, 128), 0, Damaged, 128),
        ("a length", flipped(&good, 128 + 36), 0, Damaged, 128),
        ("a descriptor", flipped(&good, 128 + 65), 0, Damaged, 128),
        ("a payload", flipped(&good, 257), 1, Damaged, 256),
        ("padding", flipped(&good, 319), 2, Damaged, 259),
        ("a cut block", good[..258].into(), 1, Truncated, 258),
        ("no end", good[..320].into(), 2, Truncated, 320),
        ("a dropped frame", [&good[..128], &good[320..]].concat(), 0, OutOfSequence, 128),
        ("a splice", [&good[..320], &other[320..]].concat(), 2, OutOfSequence, 320),
        ("an abort", record(&[Call::Item(tensor(3)), Call::Abort]), 2, Aborted, 320),
    ] {
        let expected = [&sound[..events], &[Seen::Fault(kind, offset)]].concat();
        check(name, &wire, Limits::default(), &expected);
    }
}

#[test]
fn a_limit_refuses_at_the_frame_that_declares_too_much() {
    let usual = Limits::default();
    let long_key = null().with_key(Key::from("k".repeat(99)));
    for (item, limits, limit) in [
        (tensor(BLOCK + 1), usual.with_max_item_bytes(BLOCK as u64), Limit::ItemBytes),
        (numbers(2100), usual.with_max_item_bytes(BLOCK as u64), Limit::ItemBytes),
        (long_key, usual.with_max_descriptor_bytes(99), Limit::DescriptorBytes),
        (list([]), usual.with_max_depth(0), Limit::Depth),
    ] {
        let wire = stream(&[item]);
        check(&format!("{limit:?}"), &wire, limits, &[Seen::Fault(ErrorKind::OverLimit, 128)]);
        let mut decoder = Decoder::new(limits);
        decoder.decode(&wire).unwrap();
        assert_eq!(decoder.decode(&wire[128..]).unwrap_err().limit(), Some(limit));
    }
}
