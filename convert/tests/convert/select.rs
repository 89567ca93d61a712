//! `--only` and `--root`.

use std::fs;

use tensorwire_blocking_driver::*;
use tensorwire_convert::{ConvertOptions, Input, convert as convert_input};

use crate::support::*;

fn state() -> Vec<Item> {
    let layer = |value| group("", Rule::Map, [leaf("w", value), leaf("b", value + 1)]);
    vec![
        group(
            "model",
            Rule::Map,
            [group("layers", Rule::List, [layer(1), layer(3)]), leaf("head.w", 5)],
        ),
        leaf("model.extra", 6),
        leaf("models", 7),
        leaf("opt/m[0]", 8),
    ]
}

fn select(root: Option<&str>, only: &[&str]) -> ConvertOptions {
    options().with_root(root.map(String::from)).with_only(only.iter().copied())
}

/// The same items, with every group's length left open.
fn open_ended(items: &[Item], writer: &mut Writer<Vec<u8>>) {
    for item in items {
        let Some(group) = item.as_composite() else {
            writer.write_item(item).unwrap();
            continue;
        };
        writer.write_head(&item.with_body(Outline::Composite(group.rule().clone(), None))).unwrap();
        open_ended(group.members(), writer);
        writer.close_group().unwrap();
    }
}

#[test]
fn selections_give_these_names_from_any_kind_of_input() {
    let scratch = Scratch::new();
    let counted = scratch.twr("counted.twr", &state());
    let mut writer = Writer::new(Vec::new());
    open_ended(&state(), &mut writer);
    writer.finish().unwrap();
    let open = scratch.file("open.twr", writer.into_inner());
    let flat = scratch.path("flat.safetensors");
    convert(&counted, &flat).unwrap();

    let table: [(_, &[_], _); 10] = [
        (None, &["*.w"], "model.layers.0.w model.layers.1.w model.head.w"),
        (None, &["**.1.?", "models"], "model.layers.1.w model.layers.1.b models"),
        (None, &["model.layers.[0].*", "*.0.b"], "model.layers.0.w model.layers.0.b"),
        (None, &["opt/m[0]"], "opt/m[0]"),
        (Some("model"), &[], "layers.0.w layers.0.b layers.1.w layers.1.b head.w extra"),
        (Some("model.layers."), &[], "0.w 0.b 1.w 1.b"),
        (Some("model.head"), &[], "w"),
        (Some("opt"), &[], "m[0]"),
        (Some("model"), &["layers.1.b", "model.extra"], "layers.1.b extra"),
        (Some("model.layers"), &["1.*"], "1.w 1.b"),
    ];
    for (root, only, expected) in table {
        for source in [&counted, &open, &flat] {
            for out in ["out.twr", "out.npz"].map(|name| scratch.path(name)) {
                for input in [Input::new(source), piped(source)] {
                    convert_input(input, &out, &select(root, only)).unwrap();
                    assert_eq!(names(&out).join(" "), expected, "{root:?} {only:?} {source:?}");
                }
            }
        }
    }
}

#[test]
fn a_group_that_is_taken_whole_keeps_its_kind() {
    let scratch = Scratch::new();
    let (source, out) = (scratch.twr("in.twr", &state()), scratch.path("out.twr"));
    let layers = state()[0].as_composite().unwrap().members()[0].clone();
    for glob in ["model.layers", "model.layers.*"] {
        convert_input(Input::new(&source), &out, &select(None, &[glob])).unwrap();
        assert_eq!(read(&out).1, [group("model", Rule::Map, [layers.clone()])]);
    }
    convert_input(Input::new(&source), &out, &select(Some("model.layers"), &[])).unwrap();
    let members = layers.as_composite().unwrap().members().to_vec();
    assert_eq!(read(&out), (Preamble::default().with_root(Root::List), members));
}

#[test]
fn a_selection_that_matches_nothing_or_two_things_is_refused() {
    let (scratch, outs) = (Scratch::new(), Scratch::new());
    let source = scratch.twr("in.twr", &[state(), vec![leaf("model.layers", 9)]].concat());
    let table: [(_, &[_], &[_]); 4] = [
        (None, &["*.w", "w"], &["--only 'w' matches nothing"]),
        (Some("mode"), &[], &["--root 'mode' matches nothing"]),
        (Some("opt"), &["models"], &["--only 'models' matches nothing"]),
        (Some("model.layers"), &[], &[r#"["model", "layers"]"#, r#"["model.layers"]"#]),
    ];
    for (root, only, words) in table {
        assert_refused(
            convert_input(Input::new(&source), outs.path("out.twr"), &select(root, only)),
            words,
        );
    }
    assert!(outs.is_empty());
}

#[test]
fn damage_to_a_tensor_that_is_not_wanted_does_not_matter() {
    let scratch = Scratch::new();
    let items = [leaf("a.x", 1), Item::keyed("hit", bytes(&[200], &[0xab; 200])), leaf("a.y", 3)];
    let sound = fs::read(scratch.twr("in.twr", &items)).unwrap();
    let payload = sound.windows(200).position(|window| window == [0xab; 200]).unwrap();
    for (at, what) in [(payload + 9, "payload"), (payload - 100, "header")] {
        let mut wire = sound.clone();
        wire[at] ^= 1;
        let source = scratch.file("damaged.twr", wire);
        assert_eq!(names(&source), ["a.x", "hit", "a.y"], "{what}");
        for out in ["out.twr", "out.safetensors"].map(|name| scratch.path(name)) {
            for options in [select(None, &["a.*"]), select(Some("a"), &[])] {
                assert_eq!(
                    convert_input(Input::new(&source), &out, &options).unwrap().totals.tensors,
                    2
                );
            }
            assert_refused(
                convert_input(Input::new(&source), &out, &select(None, &["hit"])),
                &["'hit'", "at byte"],
            );
        }
    }
}
