//! Where recovery puts what it keeps, and how it names what it loses.

use std::fs;

use tensorwire_blocking_driver::*;

use crate::fixtures::*;
use crate::support::*;

/// `items` without the first frames of those that are `named`.
fn without(items: &[Item], options: WriteOptions, named: &[&str]) -> Vec<u8> {
    let mut wire = encode(items, options);
    let archive = Archive::new(wire.clone()).unwrap();
    for name in named {
        wire[archive.entry_by_name(name).unwrap().offset() as usize] = 0;
    }
    wire
}

/// The names of tensors and values, with `!` after a null's.
fn names(items: &[Item]) -> String {
    let leaves = by_path(items).into_iter().filter(|(_, item)| item.as_composite().is_none());
    let mark = |item: &Item| if item.as_value() == Some(&Value::Null) { "!" } else { "" };
    leaves.map(|(path, item)| format!("{path}{}", mark(item))).collect::<Vec<_>>().join(" ")
}

fn lost_names(recovery: &Recovery<&[u8]>) -> Vec<String> {
    recovery.lost().iter().map(|loss| loss.path().map_or(String::new(), ItemPath::name)).collect()
}

#[test]
fn what_is_kept_stays_in_its_place_or_goes_to_lost_and_found() {
    let tensor = |seed| Item::new(bytes(2, seed));
    let halves = [tensor(1).with_origin([0]), tensor(2).with_origin([2])];
    let whole = Rule::Partition(TensorSpec::new(DType::UInt8, [4]).unwrap());
    let items = [
        Item::keyed(
            "m",
            group(Rule::Map, [Item::keyed("a", bytes(1, 3)), Item::keyed("b", bytes(1, 4))]),
        ),
        Item::keyed("l", group(Rule::List, [tensor(5), tensor(6)])),
        Item::keyed("p", group(whole, halves)),
        Item::keyed("t", bytes(1, 7)),
    ];
    for (hit, index, kept, lost) in [
        ("m.a", true, "m.a! m.b l.0 l.1 p.0 p.1 t", &["m.a"][..]),
        ("m.a", false, "m.b l.0 l.1 p.0 p.1 t", &["m"]),
        ("l.0", false, "m.a m.b l.0! l.1 p.0 p.1 t", &["l.0"]),
        ("l.1", false, "m.a m.b l.0 l.1! p.0 p.1 t", &["l.1"]),
        ("t", true, "m.a m.b l.0 l.1 p.0 p.1", &["t"]),
        ("t", false, "m.a m.b l.0 l.1 p.0 p.1", &[""]),
        ("m", true, "l.0 l.1 p.0 p.1 t lost+found.m.a lost+found.m.b", &["m"]),
        ("m", false, "l.0 l.1 p.0 p.1 t lost+found.@128.a lost+found.@128.b", &[""]),
        ("p.0", true, "m.a m.b l.0 l.1 t lost+found.p.1", &["p", "p.0"]),
        ("p.0", false, "m.a m.b l.0 l.1 t lost+found.p.1", &["p"]),
    ] {
        let wire = without(&items, small_frames().with_index(index), &[hit]);
        let (recovery, items) = recovered(&wire).unwrap();
        assert_eq!(names(&items), kept, "{hit}");
        assert_eq!(lost_names(&recovery), lost, "{hit}");
    }
}

#[test]
fn top_level_items_keep_their_positions() {
    let items: Vec<_> = (0..3).map(|seed| Item::new(bytes(9, seed))).collect();
    for root in [None, Some(Root::Tuple)] {
        let options = small_frames().with_preamble(Preamble::default().with_root(root));
        let wire = without(&items, options, &["0", "2"]);
        let (recovery, kept) = recovered(&wire).unwrap();
        assert_eq!((&names(&kept)[..], recovery.preamble().root()), ("0! 1 2!", root));
    }
}

#[test]
fn a_second_recovery_leaves_the_first_ones_orphans() {
    let list = |key| Item::keyed(key, group(Rule::List, [Item::new(bytes(1, 1))]));
    let wire = without(&[list("lost+found"), list("l")], small_frames().with_index(true), &["l"]);
    assert_eq!(names(&recovered(&wire).unwrap().1), "lost+found.0 lost+found~2.l.0");
}

#[test]
fn cancelled_items_stay_out_even_if_the_cancel_is_lost() {
    let items = sample(1);
    for index in [true, false] {
        let mut wire = eventful(&items, index);
        let (recovery, kept) = recovered(&wire).unwrap();
        assert!(recovery.is_sound() && recovery.lost().is_empty() && kept == items);
        for cancel in spans(&wire).into_iter().filter(|span| span.kind == CANCEL) {
            wire[cancel.frame].fill(0);
        }
        let (recovery, kept) = recovered(&wire).unwrap();
        assert!(!recovery.is_sound() && recovery.lost().is_empty() && kept == items);
    }
}

#[test]
fn a_stream_stored_as_a_payload_is_not_taken_for_the_outer_one() {
    let inner = indexed(&sample(1));
    let nested = Tensor::copy_from(DType::UInt8, [inner.len() as u64], &inner).unwrap();
    let items = [Item::keyed("nested", nested), Item::keyed("after", bytes(9, 1))];
    for frame_bytes in [BLOCK as u64, 1 << 20] {
        let mut wire = encode(&items, small_frames().with_max_frame_bytes(frame_bytes));
        let payload = spans(&wire).swap_remove(1).payload;
        // Now the first signature in the file is the inner stream's.
        wire[..payload.start].fill(0);
        assert_eq!(recovered(&wire).unwrap().1, items[1..]);
        assert_eq!(Recovery::new(&wire[..payload.end]).unwrap_err().kind(), ErrorKind::NotAStream);
    }
}

#[test]
fn a_declared_count_does_not_become_as_many_nulls() {
    let mut writer = Writer::new(Vec::new());
    writer.write_head(&Head::keyed("l", Outline::Composite(Rule::List, Some(4 << 30)))).unwrap();
    writer.write_item(&Item::new(bytes(1, 1))).and(writer.flush()).unwrap();
    let wire = writer.into_inner();
    let (recovery, kept) = recovered(&wire).unwrap();
    assert_eq!((names(&kept), lost_names(&recovery)), ("l.0".into(), vec!["l".into()]));
}

#[test]
fn a_file_can_be_recovered_in_place() {
    let (folder, items) = (tempfile::tempdir().unwrap(), sample(1));
    let (path, preamble) =
        (folder.path().join("cut.twr"), Preamble::default().with_entry("by", "us"));
    let wire = encode(&items, small_frames().with_preamble(preamble.clone()));
    fs::write(&path, &wire[..wire.len() - 130]).unwrap();
    let recovery = recover(&path, &path).unwrap();
    let losses: Vec<_> = recovery.lost().iter().map(|loss| (loss.kind(), loss.path())).collect();
    assert_eq!(losses, [(ErrorKind::Truncated, Some(&["last"].into()))]);
    let archive = Archive::open(&path).unwrap();
    assert_eq!((archive.preamble(), &archive.load().unwrap()[..4]), (&preamble, &items[..4]));
}
