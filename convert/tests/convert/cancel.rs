//! An item that its writer cancelled reaches no output, listing or digest.

use std::fs;
use std::path::{Path, PathBuf};

use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, convert as convert_input, convert_to_writer, diff, verify};

use crate::support::*;

/// A stream in which a large tensor and two groups are cancelled, and the clean file that it means.
fn streams(scratch: &Scratch) -> (PathBuf, PathBuf) {
    let large = Item::keyed("large", bytes(&[1 << 20], &vec![7; 1 << 20])).with_tie(1);
    let kept = [
        leaf("a", 1),
        large.clone(),
        group("g", Rule::Map, [leaf("x", 2)]),
        leaf("", 3).with_key(None),
    ];
    let mut writer = Writer::new(Vec::new());
    writer.write_item(&kept[0]).unwrap();
    writer.write_head(&large.head().with_tie(9)).unwrap();
    writer.write_payload(&vec![0xee; 600_000]).unwrap();
    writer.cancel().unwrap();
    writer.write_item(&kept[1]).unwrap();
    for (key, count) in [("g", Some(3)), ("h", None)] {
        writer.write_head(&Head::keyed(key, Outline::Composite(Rule::Map, count))).unwrap();
        writer.write_item(&leaf("x", 0xee)).unwrap();
        writer.write_item(&Item::keyed("step", Value::from(1))).unwrap();
        writer.cancel().unwrap();
    }
    kept[2..].iter().for_each(|item| writer.write_item(item).unwrap());
    writer.finish().unwrap();
    (scratch.file("cancelled.twr", writer.into_inner()), scratch.twr("clean.twr", &kept))
}

const OPENERS: [fn(&Path) -> Input; 2] = [|path| Input::new(path), piped];

#[test]
fn a_file_is_the_same_as_if_the_item_had_never_been_sent() {
    let scratch = Scratch::new();
    let (cancelled, clean) = streams(&scratch);
    let selections =
        [options(), options().with_only(["a", "g.x"]), options().with_root("g".to_owned())];
    for format in ["twr", "safetensors", "npz"] {
        let out = scratch.path(&format!("out.{format}"));
        for options in &selections {
            let totals = convert_input(Input::new(&clean), &out, options).unwrap().totals;
            let expected = fs::read(&out).unwrap();
            for open in OPENERS {
                assert_eq!(convert_input(open(&cancelled), &out, options).unwrap().totals, totals);
                assert!(fs::read(&out).unwrap() == expected, "{format} {options:?}");
            }
        }
    }
}

#[test]
fn reports_and_streams_leave_it_out() {
    let scratch = Scratch::new();
    let (cancelled, clean) = streams(&scratch);
    for open in OPENERS {
        assert_eq!(digests(open(&cancelled)).unwrap(), digests(Input::new(&clean)).unwrap());
        assert_eq!(listing(open(&cancelled)).unwrap(), listing(Input::new(&clean)).unwrap());
        assert_eq!(verify(open(&cancelled)).unwrap().totals.tensors, 4);
        assert!(diff(open(&cancelled), Input::new(&clean)).unwrap().is_same());
        assert!(diff(Input::new(&clean), open(&cancelled)).unwrap().is_same());

        let mut wire = Vec::new();
        convert_to_writer(open(&cancelled), &mut wire, &options()).unwrap();
        let keys = |items: Vec<Item>| {
            items.into_iter().map(|item| (item.key().cloned(), item.into_body()))
        };
        assert!(keys(read(&scratch.file("relayed.twr", wire)).1).eq(keys(read(&clean).1)));
    }
}
