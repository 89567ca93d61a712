//! `stats`, and the filters and tolerances of `ls` and `diff`.

use serde_json::{Value as Json, json};
use tensorwire_blocking_driver::*;
use tensorwire_convert::{DiffOptions, Input, Traffic, diff_with, list_with, stats};

use crate::support::*;

fn stats_of(item: Item) -> Json {
    let (scratch, mut json) = (Scratch::new(), Vec::new());
    let found = stats(Input::new(scratch.twr("in.twr", &[item.with_key(Key::from("t"))])), &[]);
    found.unwrap().write_json(&mut json).unwrap();
    serde_json::from_slice::<Json>(&json).unwrap()["tensors"]["t"].take()
}

#[test]
fn statistics_are_those_of_the_numbers_that_elements_stand_for() {
    let plain =
        |dtype, len, bytes: &[u8]| Item::new(Tensor::copy_from(dtype, [len], bytes).unwrap());
    let sparse = Layout::Coo { index_type: IndexType::Int32, entries: 1, sparse_rank: 1 };
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let alternating = |a, b| doubles("", &[a, b].repeat(4096));
    for (item, figures, counts) in [
        (doubles("", &[nan, 1.0, -inf, -0.0, inf]), Some([0.0, 1.0, 0.5, 0.5]), [1, 1, 2]),
        (doubles("", &[nan; 3000]), None, [0, 3000, 0]),
        (doubles("", &[]), None, [0; 3]),
        (alternating(0.1, 0.1), Some([0.1, 0.1, 0.1, 0.0]), [0; 3]),
        (alternating(1e15, 1e15 + 2.0), Some([1e15, 1e15 + 2.0, 1e15 + 1.0, 1.0]), [0; 3]),
        (alternating(-1e308, 1e308), Some([-1e308, 1e308, 0.0, 1e308]), [0; 3]),
        (alternating(0.0, 2e-300), Some([0.0, 2e-300, 1e-300, 1e-300]), [4096, 0, 0]),
        (plain(DType::Int4, 2, &[0x3f]), Some([-1.0, 3.0, 1.0, 2.0]), [0; 3]),
        (plain(DType::Bit, 2, &[1]), Some([0.0, 1.0, 0.5, 0.5]), [1, 0, 0]),
        (plain(DType::Float8E4M3Fn, 2, &[0x38, 0xff]), Some([1.0, 1.0, 1.0, 0.0]), [0, 1, 0]),
        (
            plain(DType::Complex64, 2, &singles(&[3.0, 4.0, f32::INFINITY, f32::NAN])),
            Some([5.0, 5.0, 5.0, 0.0]),
            [0, 1, 0],
        ),
        (Item::new(quantized(0.5)), Some([0.5, 1.0, 0.75, 0.25]), [0; 3]),
        (Item::new(quantized(f32::NAN)), None, [0, 2, 0]),
        (
            Item::new(laid_out(DType::UInt8, &[2], sparse, &[&[1, 0, 0, 0], &[4]])),
            Some([0.0, 4.0, 2.0, 2.0]),
            [1, 0, 0],
        ),
    ] {
        let found = stats_of(item);
        assert_eq!(
            ["zeros", "nan", "inf"].map(|key| found[key].as_u64()),
            counts.map(Some),
            "{found}"
        );
        let shown = ["min", "max", "mean", "std"].map(|key| found[key].as_f64());
        let expected = figures.map_or([None; 4], |figures| figures.map(Some));
        let is_near = |(a, b): (Option<f64>, Option<f64>)| {
            a == b
                || a.zip(b)
                    .is_some_and(|(a, b)| (a - b).abs() < 1e-12 * b.abs().max(expected[3].unwrap()))
        };
        assert!(shown.into_iter().zip(expected).all(is_near), "{found} is not {figures:?}");
    }
    let opaque = stats_of(plain(DType::extension("mine", 8).unwrap(), 1, &[0]));
    assert!(opaque.as_object().unwrap().values().all(Json::is_null));
}

#[test]
fn the_table_has_a_histogram_and_the_check_names_the_first_fault() {
    let scratch = Scratch::new();
    let mut long = [0.0, 1.0, 1.0, 1.0].repeat(8192);
    (long[20_001], long[30_001]) = (f64::NAN, 4.0);
    let path = scratch.twr(
        "in.twr",
        &[doubles("fine", &[2.0]), doubles("long", &long), doubles("mask", &[f64::INFINITY])],
    );
    let all = stats(Input::new(&path), &[]).unwrap();
    let expected = "\
name  min  max    mean     std  zeros  nan  inf  histogram
fine    2    2       2       0      0    0    0          █
long    0    4  0.7501  0.4334   8192    1    0  ▃   █          ▁
mask    -    -       -       -      0    0    1
";
    assert_eq!(all.to_string(), expected);
    assert_refused(all.check_finite(), &["'long'", "1 NaN", "[20001]", "1 more tensor"]);
    stats(piped(&path), &["f*".into()]).unwrap().check_finite().unwrap();
    assert_refused(stats(Input::new(&path), &["x".into()]), &["matches nothing"]);
}

#[test]
fn a_tolerance_compares_floats_by_value_and_nothing_else() {
    let scratch = Scratch::new();
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let single = |numbers: &[f32]| {
        Item::keyed(
            "t",
            Tensor::copy_from(DType::Float32, [numbers.len() as u64], &singles(numbers)).unwrap(),
        )
    };
    let (same, float) =
        ("same within the tolerance: 1 item", |x: f64| Item::keyed("t", Value::from(x)));
    for (a, b, [absolute, relative], line) in [
        (
            doubles("t", &[nan, inf, 0.0, 1.5]),
            single(&[f32::NAN, f32::INFINITY, -0.0, 1.5]),
            [0.0, 0.0],
            same,
        ),
        (doubles("t", &[1.0, 9.0]), single(&[2.0, 10.0]), [0.5, 0.25], same),
        (
            doubles("t", &[9.0, 2.0]),
            single(&[10.0, 1.0]),
            [0.5, 0.25],
            "t: 1 of 2 elements differ, by at most 1.0, first at [1]",
        ),
        (
            doubles("t", &[1.0, nan]),
            doubles("t", &[inf, 1.0]),
            [1e300, 9.0],
            "t: 2 of 2 elements differ, by at most inf, 1 with a NaN, first at [0]",
        ),
        (
            leaf("t", 1),
            leaf("t", 2),
            [5.0, 0.0],
            "t: 1 of 1 elements differ, by at most 1.0, first at [0]",
        ),
        (
            leaf("t", 1),
            single(&[1.0]),
            [5.0, 0.0],
            "t: dtype differs: uint8 [1] in A, float32 [1] in B",
        ),
        (float(1.0), float(1.25), [0.25, 0.0], same),
    ] {
        let [a, b] =
            [("a.twr", a), ("b.twr", b)].map(|(name, item)| Input::new(scratch.twr(name, &[item])));
        let found = diff_with(a, b, &DiffOptions::default().with_tolerance(absolute, relative));
        assert_eq!(found.unwrap().to_string().lines().next(), Some(line));
    }
}

#[test]
fn a_glob_for_diff_may_match_in_either_input() {
    let scratch = Scratch::new();
    let a =
        scratch.twr("a.twr", &[leaf("z", 1), group("m", Rule::Map, [leaf("w", 1), leaf("b", 1)])]);
    let b = scratch.twr("b.twr", &[leaf("m.b", 1), leaf("m.w", 1), leaf("z", 2), leaf("new", 1)]);
    let only = |globs: &[&str]| {
        let options = DiffOptions::default().with_only(globs.iter().copied());
        diff_with(Input::new(&a), piped(&b), &options).map(|found| found.to_string())
    };
    assert_eq!(only(&["m.*"]).unwrap(), "same: 2 items\n");
    assert_eq!(only(&["*.w", "new"]).unwrap(), "new: only in B\ndifferent: 1 of 2 items\n");
    assert_refused(only(&["m.*", "x"]), &["'x' matches nothing"]);
}

#[test]
fn a_listing_is_filtered_and_folded_by_the_parts_of_names() {
    let scratch = Scratch::new();
    let layers = group("layers", Rule::List, [leaf("", 1), leaf("", 2)]);
    let model =
        group("model", Rule::Map, [leaf("head.w", 3), layers, leaf("head.b", 3), leaf("scale", 4)]);
    let path = scratch
        .twr("in.twr", &[model, group("idle", Rule::Map, [leaf("x", 5)]), leaf("opt/m/0", 6)]);
    let listed = |only: &[&str], depth| {
        list_with(Input::new(&path), &Vec::from_iter(only.iter().map(|&glob| glob.into())), depth)
            .unwrap()
    };
    let folded = "\
model      map
├─ head    … 2 tensors, 2 B
├─ layers  … 2 tensors, 2 B
└─ scale   uint8  [1]         1 B
idle       map
└─ x       uint8  [1]         1 B
opt/m      … 1 tensor, 1 B
total: 7 tensors, 7 B, 7 elements
";
    assert_eq!(listed(&[], Some(2)).to_string(), folded);
    let filtered = "\
model      map
└─ layers  list
   └─ 1    uint8  [1]         1 B
total: 1 tensor, 1 B, 1 element
";
    assert_eq!(listed(&["*.1"], None).to_string(), filtered);

    let mut json = Vec::new();
    listed(&["model.head.*"], Some(1)).write_json(&mut json).unwrap();
    let groups = json!([{"name": "model", "tensors": 2, "values": 0, "bytes": 2}]);
    let expected = json!({"tensors": [], "values": [], "groups": groups, "metadata": {}});
    assert_eq!(serde_json::from_slice::<Json>(&json).unwrap(), expected);
}

#[test]
fn many_ranks_share_the_cells_of_a_matrix() {
    let mut traffic = Traffic::new(2, 128);
    (0..128).for_each(|receiver| traffic.add(receiver / 120, receiver, 1 + receiver as u64 / 64));
    let expected = format!(
        "    to  {}\nfrom 0  {}{}····  176 B\n     1  {}████  16 B\n{}\n",
        (0..128).step_by(8).map(|rank| format!("{rank:<4}")).collect::<String>().trim_end(),
        "▒▒".repeat(16),
        "██".repeat(14),
        "··".repeat(30),
        "·· nothing, ░░ ▒▒ ▓▓ ██ up to 8 B; a cell is 1 sender by 4 receivers",
    );
    assert_eq!(traffic.to_string(), expected);
}
