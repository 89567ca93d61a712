//! Compressed streams and deltas, between all formats.

use std::fs;
use std::path::{Path, PathBuf};

use tensorwire_blocking_driver::*;
use tensorwire_convert::{
    AnyArchive, Input, convert as convert_input, convert_to_writer, delta, diff, list, stats,
    verify,
};

use crate::support::*;

/// Weights of more than a block, one in a hundred of which changes with each step.
fn weights(key: &str, step: u32) -> Item {
    let weight =
        |at: u32| (at % 977) as f32 + (0..step).filter(|step| at % 100 == *step).count() as f32;
    let numbers = Vec::from_iter((0..70_000).map(weight));
    Item::keyed(key, Tensor::copy_from(DType::Float32, [700, 100], &singles(&numbers)).unwrap())
}

/// A state in which each step changes one tensor, reshapes one, drops one and adds one.
fn state(scratch: &Scratch, step: u8) -> PathBuf {
    let layer = group("layer", Rule::Map, [weights("w", step.into()), leaf("same", 7)]);
    let reshaped =
        Item::keyed("reshaped", bytes(&[1 + u64::from(step)], &vec![1; 1 + usize::from(step)]));
    let mut items = vec![layer, reshaped, leaf(format!("new{step}"), step), doubles("none", &[])];
    items.rotate_left(usize::from(step) % 4);
    scratch.twr(&format!("{step}.twr"), &items)
}

fn delta_of(scratch: &Scratch, name: &str, base: Input, new: Input) -> PathBuf {
    delta(base, new, scratch.path(name), &options()).unwrap();
    scratch.path(name)
}

fn len(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

#[test]
fn a_compressed_file_reads_as_the_plain_one_and_says_what_it_saves() {
    let scratch = Scratch::new();
    let (plain, packed, back) =
        (state(&scratch, 0), scratch.path("packed.twr"), scratch.path("back.twr"));
    convert_input(piped(&plain), &packed, &options().with_compression(true)).unwrap();
    assert!(len(&packed) < len(&plain) * 2 / 3);
    for open in [|path: &Path| Input::new(path), piped] {
        assert_eq!(digests(open(&packed)).unwrap(), digests(open(&plain)).unwrap());
        assert_eq!(listing(open(&packed)).unwrap(), listing(open(&plain)).unwrap());
        assert_eq!(verify(open(&packed)).unwrap().totals, verify(open(&plain)).unwrap().totals);
        convert_input(open(&packed), &back, &options()).unwrap();
        assert!(fs::read(&back).unwrap() == fs::read(&plain).unwrap());

        let shown = list(open(&packed)).unwrap().to_string();
        let share = format!("{:.1}%", len(&packed) as f64 / 2800.03);
        assert!(shown.contains("KiB  compressed") && shown.contains(&share), "{shown}");
    }
    let refusal = convert_input(
        Input::new(&plain),
        scratch.path("out.npz"),
        &options().with_compression(true),
    );
    assert_refused(refusal, &["npz", "compressed"]);
}

#[test]
fn a_chain_gives_its_last_state_from_a_base_in_any_format() {
    let scratch = Scratch::new();
    let states = [0, 1, 2, 3].map(|step| state(&scratch, step));
    let bases =
        ["safetensors", "npz", "hrry"].map(|format| scratch.path(&format!("base.{format}")));
    bases.iter().for_each(|base| _ = convert(&states[0], base).unwrap());
    let chain = [
        delta_of(&scratch, "a", Input::new(&bases[0]), Input::new(&states[1])),
        delta_of(&scratch, "b", piped(&states[1]), Input::new(&states[2])),
        delta_of(&scratch, "c", Input::new(&states[2]), piped(&states[3])),
    ];
    assert!(chain.iter().all(|link| len(link) < len(&states[0]) / 20));

    let applied = |base, open: fn(&Path) -> Input| {
        chain.iter().fold(base, |base, link| open(link).with_base(base))
    };
    for base in bases.iter().chain(&states[..1]) {
        let out = scratch.path("out.twr");
        convert_input(applied(Input::new(base), |path| Input::new(path)), &out, &options())
            .unwrap();
        assert!(fs::read(out).unwrap() == fs::read(&states[3]).unwrap(), "{base:?}");
    }
    for open in [|path: &Path| Input::new(path), piped] {
        let out = scratch.path("out.safetensors");
        convert_input(applied(open(&states[0]), open), &out, &options()).unwrap();
        assert!(diff(Input::new(out), Input::new(&states[3])).unwrap().is_same());
        let archive = AnyArchive::open(applied(open(&states[0]), open)).unwrap();
        assert!(
            archive.read(archive.entry_by_name("layer.w").unwrap()).unwrap() == weights("w", 3)
        );
    }
}

#[test]
fn a_base_in_another_layout_serves_by_its_dense_form() {
    let scratch = Scratch::new();
    let columns = laid_out(DType::UInt8, &[2, 2], Layout::ColumnMajor, &[&[1, 3, 2, 4]]);
    let [base, columns, new] = [
        ("base", bytes(&[2, 2], &[1, 2, 3, 4])),
        ("columns", columns),
        ("new", bytes(&[2, 2], &[1, 2, 9, 4])),
    ]
    .map(|(name, tensor)| scratch.twr(name, &[Item::keyed("t", tensor)]));
    let change = delta_of(&scratch, "delta", Input::new(base), Input::new(&new));
    assert!(
        diff(Input::new(change).with_base(Input::new(columns)), Input::new(new)).unwrap().is_same()
    );
}

#[test]
fn a_wrong_base_is_refused_by_tensor_before_a_byte_is_written() {
    let (scratch, outs) = (Scratch::new(), Scratch::new());
    let twr = |name, last| scratch.twr(name, &[weights("first", 0), last]);
    let (base, new) = (twr("base", weights("w", 0)), twr("new", weights("w", 1)));
    let change = delta_of(&scratch, "delta", Input::new(&base), Input::new(&new));
    for (wrong, cause) in [
        (new, "base"),
        (twr("changed", weights("w", 2)), "base"),
        (twr("lacking", weights("v", 0)), "lacks"),
        (twr("reshaped", leaf("w", 0)), "uint8 [1]"),
    ] {
        for open in [|path: &Path| Input::new(path), piped] {
            let (applied, mut wire) = (|| open(&change).with_base(Input::new(&wrong)), Vec::new());
            let refusal = convert_to_writer(applied(), &mut wire, &options());
            assert_eq!(
                (refusal.as_ref().unwrap_err().kind(), wire.len()),
                (ErrorKind::Mismatch, 0)
            );
            assert_refused(refusal, &["'w'", cause]);
            assert_refused(
                convert_input(applied(), outs.path("out.npz"), &options()),
                &["'w'", cause],
            );
        }
    }
    assert!(outs.is_empty());
    assert_refused(digests(Input::new(&base).with_base(Input::new(&base))), &["not a delta"]);
}

#[test]
fn alone_a_delta_is_listed_and_verified_and_nothing_else() {
    let scratch = Scratch::new();
    let (base, new) = (state(&scratch, 0), state(&scratch, 1));
    let change = delta_of(&scratch, "delta", Input::new(&base), Input::new(&new));
    for open in [|path: &Path| Input::new(path), piped] {
        assert_eq!(listing(open(&change)).unwrap(), listing(open(&new)).unwrap());
        let shown = list(open(&change)).unwrap().to_string();
        assert!(shown.contains("KiB  delta") && shown.contains("\na delta of "), "{shown}");
        assert!(verify(open(&change)).unwrap().needs_base);
        let out = scratch.path("out.twr");
        assert_refused(digests(open(&change)), &["needs its base"]);
        assert_refused(stats(open(&change), &[]), &["needs its base"]);
        assert_refused(diff(Input::new(&new), open(&change)), &["needs its base"]);
        assert_refused(convert_input(open(&change), &out, &options()), &["needs its base"]);
        assert_refused(
            delta(open(&change), Input::new(&new), &out, &options()),
            &["needs its base"],
        );
    }
}

#[test]
fn damage_anywhere_in_a_link_fails_the_chain() {
    let scratch = Scratch::new();
    let states =
        [1, 2, 3].map(|value| scratch.twr(&value.to_string(), &[leaf("a", value), leaf("b", 0)]));
    let [first, second] = [0, 1].map(|at| {
        delta_of(
            &scratch,
            &format!("delta{at}"),
            Input::new(&states[at]),
            Input::new(&states[at + 1]),
        )
    });
    let sound = fs::read(first).unwrap();
    let flips = (0..sound.len())
        .step_by(7)
        .map(|at| [&sound[..at], &[sound[at] ^ 2], &sound[at + 1..]].concat());
    for damaged in flips.chain([sound[..sound.len() - 1].to_vec()]) {
        let damaged = scratch.file("damaged", damaged);
        assert!(verify(Input::new(&damaged)).is_err());
        let between = Input::new(damaged).with_base(Input::new(&states[0]));
        assert!(digests(Input::new(&second).with_base(between)).is_err());
    }
}
