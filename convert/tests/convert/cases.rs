//! Every entry of `testdata/cases/expected.json`.

use std::fs;
use std::path::Path;

use serde_json::Value as Json;
use tensorwire_codec::DType;
use tensorwire_convert::{Input, diff, list, verify};

use crate::support::*;

fn entries(key: &str) -> Vec<Json> {
    let all: Vec<Json> = serde_json::from_slice(&fs::read(case("expected.json")).unwrap()).unwrap();
    let entries: Vec<_> = all.into_iter().filter(|entry| entry.get(key).is_some()).collect();
    assert!(entries.len() > 10);
    entries
}

/// Whether each tensor would start at a multiple of its element's size, were they laid end to end.
fn is_aligned_in_order(path: &Path) -> bool {
    let (listing, mut offset) = (listing(Input::new(path)).unwrap(), 0);
    listing["tensors"].as_array().unwrap().iter().all(|tensor| {
        let dtype: DType = tensor["dtype"].as_str().unwrap().parse().unwrap();
        let is_aligned = offset % u64::from(dtype.bits().div_ceil(8)) == 0;
        offset += tensor["bytes"].as_u64().unwrap();
        is_aligned
    })
}

#[test]
fn sound_files_give_their_tensors_in_order_and_keep_them_through_every_step() {
    for entry in entries("tensors") {
        let (name, scratch) = (entry["path"].as_str().unwrap(), Scratch::new());
        let [twr, again, back] = ["a.twr", "b.TWR", "c.safetensors"].map(|name| scratch.path(name));
        let source = case(name);
        convert(&source, &twr).unwrap();
        convert(&source, &again).unwrap();
        assert_eq!(fs::read(&twr).unwrap(), fs::read(&again).unwrap(), "{name}");
        let exported = match name {
            "scalar_v3.npy" => &twr, // safetensors has no complex128.
            _ => convert(&twr, &back).map(|_| &back).unwrap(),
        };
        for path in [&source, &twr, exported] {
            let found = digests(Input::new(path)).unwrap();
            assert_eq!(found["tensors"], entry["tensors"], "{name} as {path:?}");
            assert_eq!(found["metadata"], entry["metadata"], "{name} as {path:?}");
            let expected = entry["tensors"].as_object().unwrap();
            let keeps_order = *path != back || is_aligned_in_order(&source);
            assert_eq!(names(path) == names(&source), keeps_order, "{name} as {path:?}");
            assert_eq!(verify(Input::new(path)).unwrap().totals.tensors, expected.len() as u64);
            assert!(diff(Input::new(&source), Input::new(path)).unwrap().is_same(), "{name}");
        }
    }
}

#[test]
fn stored_order_is_the_order_of_the_bytes() {
    assert_eq!(names(&case("header_order.safetensors")), ["m", "z", "a", "k"]);
    assert_eq!(names(&case("stored.npz")), ["arr_0", "arr_1", "spectrum", "valid"]);
}

#[test]
fn sound_files_can_come_through_a_pipe() {
    for entry in entries("tensors") {
        let (name, scratch) = (entry["path"].as_str().unwrap(), Scratch::new());
        if case(name).is_file() && !name.ends_with(".npy") {
            let out = scratch.path("out.safetensors");
            tensorwire_convert::convert(piped(&case(name)), &out, &options()).unwrap();
            assert_eq!(digests(Input::new(out)).unwrap()["tensors"], entry["tensors"], "{name}");
        }
    }
}

#[test]
fn faulty_files_are_refused_by_cause_and_leave_no_output() {
    for entry in entries("refuse") {
        let (source, scratch) = (case(entry["path"].as_str().unwrap()), Scratch::new());
        let errors = [
            convert(&source, &scratch.path("out.twr")).unwrap_err(),
            convert(&source, &scratch.path("out.npz")).unwrap_err(),
            list(Input::new(&source)).unwrap_err(),
            verify(Input::new(&source)).unwrap_err(),
            digests(Input::new(&source)).unwrap_err(),
        ];
        for error in errors {
            let cause = error.to_string().replace(source.to_str().unwrap(), "").to_lowercase();
            let mut words = entry["refuse"].as_array().unwrap().iter();
            assert!(words.any(|word| cause.contains(word.as_str().unwrap())), "{error}");
        }
        assert!(scratch.is_empty());
    }
}
