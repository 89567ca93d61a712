//! Our own format as input and output.

use std::cell::Cell;
use std::fs;
use std::io::{self, Cursor};

use serde_json::json;
use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, Progress, convert_to_writer, diff, list, verify};

use crate::support::*;

fn state() -> Vec<Item> {
    let halves = [(0, [1, 2]), (1, [3, 4])]
        .map(|(row, values)| Item::new(bytes(&[1, 2], &values)).with_origin([row, 0]));
    let whole = TensorSpec::new(DType::UInt8, [2, 2]).unwrap();
    let layers = group("layers", Rule::Tuple, [leaf("", 1).with_tie(0), leaf("", 1).with_tie(0)]);
    vec![
        group("model", Rule::Map, [layers, group("parts", Rule::Partition(whole), halves)]),
        Item::keyed("mask", Tensor::copy_from(DType::Bit, [3], &[5]).unwrap())
            .with_attribute("role", "mask"),
        Item::keyed(7i64, quantized(0.5)),
        Item::keyed("seed", Value::from(u128::MAX)),
        Item::keyed("log\n", Value::from("x".repeat(1 << 20))),
        group("none", Rule::List, []),
    ]
}

#[test]
fn everything_survives_a_pipe_and_comes_back_as_the_same_bytes() {
    let scratch = Scratch::new();
    let preamble = Preamble::default().with_root(Root::Map).with_entry("epoch", 3);
    let source = scratch.twr_with("in.twr", preamble, &state());
    let mut wire = Vec::new();
    let sent = convert_to_writer(Input::new(&source), &mut wire, &options()).unwrap();
    wire.extend(b"the next request");
    let connection = Input::connection("the sender", Cursor::new(wire));
    let received =
        tensorwire_convert::convert(connection, scratch.path("out.twr"), &options()).unwrap();
    assert_eq!(received.read, Some(sent.written.unwrap()));
    assert!(fs::read(scratch.path("out.twr")).unwrap() == fs::read(source).unwrap());
}

#[test]
fn a_listing_is_a_tree_with_totals() {
    let scratch = Scratch::new();
    let mut items = state();
    items[4] = Item::keyed("log\n", Value::from("\x1b[2J"));
    let path = scratch.twr_with("in.twr", Preamble::default().with_entry("epoch", 3), &items);
    let expected = r#"model      map
├─ layers  tuple
│  ├─ 0    uint8  [1]            1 B  tie 0
│  └─ 1    uint8  [1]            1 B  tie 0
└─ parts   uint8  [2, 2]         4 B  partition of 2 members
mask       bool   [3]            1 B  role="mask"
7          int8   [2]            6 B  affine per tensor, float32 scales
seed       = 340282366920938463463374607431768211455
log\n      = "\u{1b}[2J"
none       list
metadata epoch = 3
total: 5 tensors, 2 values, 13 B, 11 elements
"#;
    assert_eq!(list(Input::new(&path)).unwrap().to_string(), expected);
    assert_eq!(list(piped(&path)).unwrap().to_string(), expected);
    let json = listing(Input::new(&path)).unwrap();
    let second = json!({"name": "model.layers.1", "path": ["model", "layers", 1], "dtype": "uint8", "shape": [1], "layout": "row-major", "bytes": 1});
    assert_eq!(json["tensors"][1], second);
    assert_eq!(json["values"][1], json!({"name": "log\n", "path": ["log\n"], "value": "\x1b[2J"}));
    assert_eq!(json["metadata"], json!({"epoch": 3}));
}

#[test]
fn wide_characters_keep_the_columns_straight() {
    let scratch = Scratch::new();
    let path = scratch.twr("in.twr", &[leaf("重み", 1), leaf("bias", 2)]);
    let listing = list(Input::new(path)).unwrap().to_string();
    assert!(listing.starts_with("重み  uint8") && listing.contains("\nbias  uint8"), "{listing}");
}

#[test]
fn damage_anywhere_fails_every_whole_read_and_spares_the_old_output() {
    let scratch = Scratch::new();
    let sound = scratch.twr("in.twr", &[leaf("a", 1), leaf("b", 2)]);
    let wire = fs::read(&sound).unwrap();
    let outs = ["out.twr", "out.safetensors"].map(|name| scratch.file(name, "old"));
    let flips = (0..wire.len()).step_by(13).map(|at| {
        let mut flipped = wire.clone();
        flipped[at] ^= 4;
        flipped
    });
    for damaged in flips.chain([wire[..wire.len() - 1].to_vec(), [&wire[..], &[0]].concat()]) {
        let path = scratch.file("damaged.twr", damaged);
        assert!(verify(Input::new(&path)).is_err());
        assert!(digests(piped(&path)).is_err());
        assert!(diff(Input::new(&sound), Input::new(&path)).is_err());
        for out in &outs {
            assert!(convert(&path, out).is_err());
            assert_eq!(fs::read(out).unwrap(), b"old");
        }
    }
}

#[test]
fn a_failed_conversion_tells_the_reader_of_its_stream_why() {
    let mut wire = Vec::new();
    let options = options().with_only(["lm_head.*", "nothing"]);
    assert!(convert_to_writer(Input::new(case("tiny-llm")), &mut wire, &options).is_err());
    assert_refused(
        verify(Input::pipe("the pipe", Cursor::new(wire))),
        &["'nothing' matches nothing"],
    );
}

#[test]
fn a_file_can_be_converted_onto_itself() {
    let scratch = Scratch::new();
    let path = scratch.twr("model.twr", &[leaf("a", 1), leaf("b", 2)]);
    tensorwire_convert::convert(Input::new(&path), &path, &options().with_only(["b"])).unwrap();
    assert_eq!(read(&path).1, [leaf("b", 2)]);
}

#[test]
fn the_caller_can_stop_a_conversion_at_any_step() {
    struct Impatient(Cell<u32>);

    impl Progress for Impatient {
        fn start(&self, _: Option<u64>) {}

        fn advance(&self, _: u64) {}

        fn go_on(&self) -> io::Result<()> {
            self.0.set(self.0.get().checked_sub(1).ok_or(io::ErrorKind::Deadlock)?);
            Ok(())
        }
    }

    for format in ["twr", "safetensors", "hf"] {
        let (outs, options) = (Scratch::new(), options().with_format(format.parse().ok()));
        let stops = (0..).map_while(|patience| {
            let input = Input::new(case("tiny-llm")).with_progress(Impatient(patience.into()));
            let stop = tensorwire_convert::convert(input, outs.path("out"), &options).err()?;
            assert_eq!(stop.cause().io_error().unwrap().kind(), io::ErrorKind::Deadlock);
            assert!(outs.is_empty());
            Some(())
        });
        assert!(stops.count() > 12);
    }
}
