//! Hugging Face folders, as they are found on people's disks.

use std::fs;
use std::path::Path;

use tensorwire_convert::Input;

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";
const SHARD: &str = "model-00002-of-00003.safetensors";

fn model() -> Scratch {
    let scratch = Scratch::new();
    for entry in fs::read_dir(case("tiny-llm")).unwrap().map(Result::unwrap) {
        scratch.file(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
    }
    scratch
}

fn index() -> String {
    fs::read_to_string(case("tiny-llm").join(INDEX)).unwrap()
}

#[track_caller]
fn assert_is_the_model(path: &Path) {
    assert_eq!(digests(Input::new(path)).unwrap(), digests(Input::new(case("tiny-llm"))).unwrap());
}

#[test]
fn an_index_that_an_editor_saved_again_gives_the_same_model() {
    let utf16 = format!("\u{feff}{}", index()).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", index()),
        index().replace('\n', "\r\n"),
        format!("\n {}\n\n", index()),
        index().replace("\"model-", "\"./model-"),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let folder = model();
        assert_is_the_model(&folder.file(INDEX, bytes));
        assert_is_the_model(&folder.path(""));
    }
}

#[test]
fn other_files_in_the_folder_do_not_matter() {
    let folder = model();
    for name in ["._model.safetensors.index.json", "consolidated.safetensors", "pytorch_model.bin"]
    {
        folder.file(name, "litter");
    }
    assert_is_the_model(&folder.path(""));
}

#[test]
fn a_folder_may_hold_one_file_of_weights_but_not_two() {
    let folder = Scratch::new();
    assert_refused(digests(Input::new(folder.path(""))), &["holds no"]);
    for (name, what) in
        [("__0_0.distcp", "torch.distributed"), ("pytorch_model.bin", "pytorch_model")]
    {
        folder.file(name, "");
        let refusal = digests(Input::new(folder.path("")));
        assert!(
            refusal.as_ref().unwrap_err().hint().unwrap().contains("python -m tensorwire convert")
        );
        assert_refused(refusal, &["pickle", what]);
    }
    for name in ["adapter_model.safetensors", "model.safetensors"] {
        convert(&case("tiny-llm"), &folder.path(name)).unwrap();
        assert_is_the_model(&folder.path(""));
    }
    fs::rename(folder.path("model.safetensors"), folder.path("other.safetensors")).unwrap();
    assert_refused(digests(Input::new(folder.path(""))), &["adapter_model", "other"]);

    let folder = model();
    fs::remove_file(folder.path(INDEX)).unwrap();
    assert_refused(digests(Input::new(folder.path(""))), &[INDEX, "missing"]);
}

#[test]
fn a_faulty_shard_is_refused_by_name_and_cause() {
    let table = [
        ("cloned.safetensors", "LFS"),
        ("fetched.safetensors", "HTML"),
        ("download.safetensors", "truncated"),
        ("placeholder.safetensors", "empty"),
        ("renamed.safetensors", "pickle"),
        ("patched.safetensors", "overlap"),
        ("merged.safetensors", "twice"),
        ("tiny-llm/model-00001-of-00003.safetensors", "missing there"),
    ];
    for (file, cause) in table {
        let folder = model();
        folder.file(SHARD, fs::read(case(file)).unwrap());
        assert_refused(listing(Input::new(folder.path(""))), &[SHARD, cause]);
    }
}

#[test]
fn a_faulty_index_is_refused_by_cause() {
    let table = [
        (index().replace(SHARD, "../secret"), "outside its folder"),
        (index().replace(SHARD, "/secret"), "outside its folder"),
        (index().replace("model.norm.weight", "lm_head.weight"), "twice"),
        (index().lines().filter(|line| !line.contains("lm_head")).collect(), "'lm_head.weight'"),
        (index().replace("weight_map", "weights"), "weight_map"),
        (index()[..200].into(), "JSON"),
        (fs::read_to_string(case("cloned.safetensors")).unwrap(), "LFS"),
        (format!("// a comment\n{}", index()), "not a valid JSON index"),
        (String::new(), "empty"),
    ];
    for (text, cause) in table {
        let folder = model();
        folder.file(INDEX, text);
        assert_refused(listing(Input::new(folder.path(""))), &[INDEX, cause]);
    }
}

#[test]
fn metadata_on_which_shards_disagree_is_all_kept() {
    let folder = Scratch::new();
    for name in ["a", "b"] {
        let header = format!(
            r#"{{"__metadata__":{{"part":"{name}"}},"{name}":{{"dtype":"U8","shape":[],"data_offsets":[0,1]}}}}"#
        );
        folder.file(name, safetensors(&header, &[1]));
    }
    let index = folder.file(INDEX, r#"{"weight_map": {"b": "b", "a": "a"}}"#);
    assert_eq!(
        listing(Input::new(index)).unwrap()["metadata"],
        serde_json::json!({"part": "a", "b:part": "b"})
    );
}
