//! A packed list is a value, and the same list as one that is stored member by member.

use std::path::PathBuf;

use serde_json::json;
use tensorwire_blocking_driver::*;
use tensorwire_convert::{Input, diff, list};

use crate::support::*;

/// The list `ids`, between two tensors: packed, and member by member.
fn both(scratch: &Scratch, name: &str, ids: &[i64]) -> [PathBuf; 2] {
    let values = ids.iter().map(|&id| Value::from(id));
    let packed = Item::keyed("ids", Value::from(Numbers::pack(values.clone()).unwrap().unwrap()));
    [("packed", packed), ("loose", group("ids", Rule::List, values.map(Item::new)))].map(
        |(form, ids)| {
            scratch.twr(&format!("{name}-{form}.twr"), &[leaf("a", 1), ids, leaf("z", 2)])
        },
    )
}

#[test]
fn it_is_listed_as_a_value_and_has_no_digest() {
    let scratch = Scratch::new();
    let [packed, loose] = both(&scratch, "in", &[5, -6, 7, 8, 9]);
    for input in [Input::new(&packed), piped(&packed)] {
        let values = json!([{"name": "ids", "path": ["ids"], "value": [5, -6, 7, 8, 9]}]);
        assert_eq!(listing(input).unwrap()["values"], values);
    }
    let shown = list(Input::new(&packed)).unwrap().to_string();
    assert!(shown.contains("ids  = [5, -6, 7, 8, …] (5 numbers)\n"), "{shown}");
    assert_eq!(digests(Input::new(&packed)).unwrap(), digests(Input::new(loose)).unwrap());
    for out in ["out.safetensors", "out.npz", "out.hrry"] {
        assert_refused(convert(&packed, &scratch.path(out)), &["'ids'", "value"]);
    }
}

#[test]
fn it_differs_only_where_its_numbers_do() {
    let scratch = Scratch::new();
    let [packed, loose] = both(&scratch, "in", &[1, 2, 3]);
    let [other_packed, other_loose] = both(&scratch, "other", &[1, 300, 4]);
    let [short, _] = both(&scratch, "short", &[1, 2]);
    let by_member = "ids.1: value differs: 2 in A, 300 in B";
    for (a, b, line) in [
        (&packed, &packed, "same: 3 items"),
        (&packed, &loose, "same: 5 items"),
        (&loose, &packed, "same: 5 items"),
        (&packed, &other_packed, "ids: 2 of 3 numbers differ, first at [1]: 2 in A, 300 in B"),
        (&packed, &other_loose, by_member),
        (&loose, &other_packed, by_member),
        (&packed, &short, "ids: length differs: 3 in A, 2 in B"),
        (&loose, &short, "ids.2: only in A"),
    ] {
        let shown = diff(Input::new(a), Input::new(b)).unwrap().to_string();
        assert_eq!(shown.lines().next(), Some(line));
    }
}

#[test]
fn it_is_selected_as_any_list_is() {
    let scratch = Scratch::new();
    let inputs = both(&scratch, "in", &[5, 6, 7]);
    let outs = ["a.twr", "b.twr"].map(|name| scratch.path(name));
    let root = |name: &str| options().with_root(name.to_owned());
    for (options, values) in [
        (options().with_only(["ids"]), 1),
        (options().with_only(["ids.*"]), 1),
        (options().with_only(["*.[02]", "z"]), 2),
        (root("ids"), 3),
        (root("ids.1"), 1),
    ] {
        let [packed, _] = [0, 1].map(|at| {
            tensorwire_convert::convert(Input::new(&inputs[at]), &outs[at], &options).unwrap()
        });
        assert_eq!(packed.totals.values, values, "{options:?}");
        assert!(diff(Input::new(&outs[0]), Input::new(&outs[1])).unwrap().is_same(), "{options:?}");
    }
}
