//! Hurray as the commands see it: recognised by content, and written by extension or by name.

use std::fs;
use std::io::Cursor;

use hurray_io::file::{FileWriterOptions, KvValue};
use tensorwire_codec::ErrorKind;
use tensorwire_convert::{
    ConvertOptions, Format, Input, convert, convert_to_writer, diff, digest, list, verify,
};

use crate::fixtures;
use crate::support::{Stored, repository, their_file, their_stream};

fn piped(bytes: &[u8]) -> Input {
    Input::pipe("pipe", Cursor::new(bytes.to_vec()))
}

fn named(wanted: &[&str]) -> Vec<Stored> {
    let tensors = fixtures::tensors().into_iter();
    tensors.filter_map(|(name, .., stored)| wanted.contains(&name).then_some(stored)).collect()
}

fn to(format: &str) -> ConvertOptions {
    ConvertOptions::default().with_format(format.parse::<Format>().unwrap())
}

#[test]
fn everything_equals_its_twr() {
    let folder = tempfile::tempdir().unwrap();
    let [original, twr, again] =
        ["original", "a.twr", "b.HRRY"].map(|name| folder.path().join(name));
    let tensors = fixtures::tensors().into_iter().map(|(.., stored)| stored);
    let composites = fixtures::composites().into_iter().take(4).flat_map(|(_, stored)| stored);
    let stored: Vec<_> = tensors.chain(composites).collect();
    let file = their_file(&stored, &[], vec![], FileWriterOptions::default());
    for (bytes, options) in
        [(file, ConvertOptions::default()), (their_stream(&stored), to("hurray-stream"))]
    {
        fs::write(&original, &bytes).unwrap();
        convert(Input::new(&original), &twr, &ConvertOptions::default()).unwrap();
        assert!(convert(Input::new(&twr), &again, &options).unwrap().warnings.is_empty());
        assert!(fs::read(&again).unwrap() == bytes);
        assert!(diff(Input::new(&original), Input::new(&twr)).unwrap().is_same());
        assert_eq!(digest(piped(&bytes)).unwrap(), digest(Input::new(&twr)).unwrap());
        assert_eq!(list(piped(&bytes)).unwrap().totals(), list(Input::new(&twr)).unwrap().totals());
        verify(Input::new(&original)).unwrap();
    }
}

#[test]
fn flat_formats_get_the_elements() {
    let stream = their_stream(&named(&["tiled", "morton", "hilbert", "csf", "tail bits", "csc"]));
    let mut flat = Vec::new();
    convert_to_writer(piped(&stream), &mut flat, &to("safetensors")).unwrap();
    let found = diff(piped(&stream), piped(&flat)).unwrap();
    assert!(found.is_same() && found.equal == 6, "{found}");
}

#[test]
fn unknown_elements_are_compared_as_stored() {
    let stream = their_stream(&named(&["ragged sequences"]));
    let mut other = named(&["ragged sequences"]);
    other[0].1[0][5] ^= 1;
    let other = their_stream(&other);
    assert!(!diff(piped(&stream), piped(&other)).unwrap().is_same());
    assert_ne!(digest(piped(&stream)).unwrap(), digest(piped(&other)).unwrap());
    let refusal = convert_to_writer(piped(&stream), &mut Vec::new(), &to("npz")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unsupported);
}

#[test]
fn a_stream_warns_of_what_it_drops() {
    let metadata = vec![("key".to_owned(), KvValue::Bool(true))];
    let file = their_file(&named(&["csr"]), &["name"], metadata, FileWriterOptions::default());
    let converted = convert_to_writer(piped(&file), &mut Vec::new(), &to("hurray-stream")).unwrap();
    let [metadata, names] = &converted.warnings[..] else { panic!("{converted:?}") };
    assert!(metadata.contains("metadata") && names.contains("names"));
}

#[test]
fn a_selection_from_a_group_is_counted_again() {
    let (_, group) = fixtures::composites().swap_remove(3);
    let names = ["g", "g.empty", "g.shard", "g.pieces"];
    let file = their_file(&group, &names, vec![], FileWriterOptions::default());
    let mut chosen = Vec::new();
    convert_to_writer(piped(&file), &mut chosen, &to("hrry").with_only(["g.pieces"])).unwrap();
    let (all, chosen) = (digest(piped(&file)).unwrap(), digest(piped(&chosen)).unwrap());
    assert_eq!(chosen.tensors, all.tensors[1..]);
}

#[test]
fn sample_files_have_their_listed_digests() {
    let folder = repository("testdata/cases");
    let cases = fs::read(folder.join("expected.json")).unwrap();
    let cases: Vec<serde_json::Value> = serde_json::from_slice(&cases).unwrap();
    for name in ["hurray_file.hrry", "hurray_stream.hrry"] {
        let (mut json, mut twr) = (Vec::new(), Vec::new());
        convert_to_writer(Input::new(folder.join(name)), &mut twr, &to("twr")).unwrap();
        digest(piped(&twr)).unwrap().write_json(&mut json).unwrap();
        let found: serde_json::Value = serde_json::from_slice(&json).unwrap();
        let case = cases.iter().find(|case| case["path"] == name).unwrap();
        assert_eq!((&found["tensors"], &found["metadata"]), (&case["tensors"], &case["metadata"]));
    }
}
