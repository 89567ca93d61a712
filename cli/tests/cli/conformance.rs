//! `verify` over the conformance suite.

use std::fs;
use std::path::PathBuf;

use crate::support::Sandbox;

fn streams(folder: &str) -> Vec<PathBuf> {
    let folder = format!("{}/../testdata/conformance/{folder}", env!("CARGO_MANIFEST_DIR"));
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()));
    paths.retain(|path| path.extension().unwrap() == "twr");
    assert!(paths.len() >= 60, "the suite is incomplete");
    paths
}

#[test]
fn verify_accepts_the_valid_streams_and_refuses_the_others() {
    let sandbox = Sandbox::new();
    let verify = |path: PathBuf| {
        sandbox.write("case.twr", fs::read(&path).unwrap());
        sandbox.run(&format!("tensorwire verify case.twr # {}", path.display()))
    };
    for path in streams("valid") {
        verify(path).ok();
    }
    for path in streams("invalid") {
        verify(path).fails(1, &["case.twr"]);
    }
}
