//! Writing Hugging Face folders. The command's tests kill an export, and Python's load one.

use std::fs;
use std::path::Path;

use serde_json::json;
use tensorwire_blocking_driver::*;
use tensorwire_convert::{Converted, Input, diff};

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";

fn export(from: &Path, to: &Path, max_shard_bytes: u64) -> Outcome<Converted> {
    let options = options().with_format("hf".parse().ok()).with_max_shard_bytes(max_shard_bytes);
    tensorwire_convert::convert(Input::new(from), to, &options)
}

fn files(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn shards(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("model-{number:05}-of-{count:05}.safetensors")).collect()
}

#[test]
fn shards_are_filled_in_order_and_replace_only_earlier_weights() {
    let scratch = Scratch::new();
    let sized = |key: &str, len: u8| Item::keyed(key, bytes(&[len.into()], &vec![len; len.into()]));
    let source =
        scratch.twr("in.twr", &[sized("a", 4), sized("b", 6), sized("c", 30), sized("d", 1)]);
    let folder = scratch.path("new/model");
    export(&source, &folder, 10).unwrap();
    let [first, second, third] = &shards(3)[..] else { unreachable!() };
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&fs::read(folder.join(INDEX)).unwrap())
            .unwrap(),
        json!({
            "metadata": {"total_parameters": 41, "total_size": 41},
            "weight_map": {"a": first, "b": first, "c": second, "d": third},
        })
    );

    let others = ["adapter_model.safetensors", "config.json"].map(String::from);
    others.iter().for_each(|name| fs::write(folder.join(name), "mine").unwrap());
    let (single, index) = (vec!["model.safetensors".to_owned()], vec![INDEX.to_owned()]);
    for (max, weights) in [
        (40, [shards(2), index.clone()].concat()),
        (41, single.clone()),
        (41, single),
        (0, [shards(4), index].concat()),
    ] {
        // The folder is its own input.
        export(&folder, &folder, max).unwrap();
        assert_eq!(files(&folder), [&others[..], &weights].concat());
        assert!(diff(Input::new(&source), Input::new(&folder)).unwrap().is_same());
        assert_eq!(listing(Input::new(&folder)).unwrap()["metadata"], json!({"format": "pt"}));
    }
}

#[test]
fn a_tied_weight_is_stored_once_if_its_copies_are_equal() {
    let scratch = Scratch::new();
    let tied = [
        ("lm_head.weight", 1, 0),
        ("embed.weight", 1, 0),
        ("a", 2, 1),
        ("b", 2, 1),
        ("changed", 3, 1),
    ];
    let mut items = Vec::from(tied.map(|(key, value, tie)| leaf(key, value).with_tie(tie)));
    items.push(leaf("untied", 1));
    let converted = export(&scratch.twr("in.twr", &items), &scratch.path("out"), 2).unwrap();
    assert_eq!(names(&scratch.path("out")), ["embed.weight", "a", "changed", "untied"]);
    assert_eq!((converted.totals.tensors, converted.warnings), (4, vec![]));
}

#[test]
fn a_failure_leaves_the_old_weights_and_nothing_else() {
    let (scratch, folder) = (Scratch::new(), Scratch::new());
    let folder = &folder.path("");
    export(&case("tiny-llm"), folder, 300).unwrap();
    let before = files(folder);
    let wire =
        fs::read(scratch.twr("in.twr", &[leaf("a", 1), Item::keyed("b", bytes(&[99], &[7; 99]))]));
    let mut damaged = wire.unwrap();
    let payload = damaged.windows(99).position(|window| window == [7; 99]).unwrap();
    damaged[payload] ^= 1;
    for (source, cause) in [
        (scratch.file("damaged.twr", damaged), "damaged"),
        (scratch.twr("value.twr", &[leaf("a", 1), Item::keyed("step", Value::from(1))]), "'step'"),
    ] {
        assert_refused(export(&source, folder, 1), &[cause]);
        assert_refused(export(&source, &folder.join("new"), 1), &[cause]);
        assert_eq!(files(folder), before);
        assert!(diff(Input::new(case("tiny-llm")), Input::new(folder)).unwrap().is_same());
    }
}

#[cfg(unix)]
#[test]
fn a_cache_behind_a_symlink_is_spared_and_private_weights_stay_private() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let (scratch, folder) = (Scratch::new(), Scratch::new());
    let (blob, weights) = (scratch.file("blob", "cached"), folder.path("model.safetensors"));
    symlink(&blob, &weights).unwrap();
    export(&case("tiny-llm"), &folder.path(""), 1 << 20).unwrap();
    assert_eq!(fs::read(blob).unwrap(), b"cached");

    fs::set_permissions(weights, fs::Permissions::from_mode(0o600)).unwrap();
    export(&case("tiny-llm"), &folder.path(""), 300).unwrap();
    for name in files(&folder.path("")) {
        assert_eq!(fs::metadata(folder.path(&name)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
