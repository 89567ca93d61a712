//! NumPy and the safetensors package as judges: `oracle.py` writes files, we convert them, and it
//! reads the results.

use std::io::Write;
use std::process::Command;
use std::{env, fs};

use tensorwire_convert::Input;

use crate::support::*;

fn oracle(step: &str, folder: &Scratch) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/convert/oracle.py");
    let output =
        Command::new("python3").args([script, step]).arg(folder.path("")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn python_reads_what_we_make_of_what_it_wrote() {
    let probe = Command::new("python3").args(["-c", "import numpy, safetensors"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        assert_ne!(
            env::var("CI").as_deref(),
            Ok("true"),
            "CI needs python3 with numpy and safetensors"
        );
        // The harness would swallow an `eprintln!`.
        _ = writeln!(std::io::stderr(), "skipped: python3 lacks numpy or safetensors");
        return;
    }
    let folder = Scratch::new();
    oracle("write", &folder);
    let steps = [
        ("all.npz", "all.out.npz"),
        ("empty.npz", "empty.out.npz"),
        ("most.npz", "most.out.safetensors"),
        ("lone.npy", "lone.out.npy"),
        ("model.safetensors", "model.out.safetensors"),
    ];
    for (from, to) in steps {
        convert(&folder.path(from), &folder.path("between.twr")).unwrap();
        convert(&folder.path("between.twr"), &folder.path(to)).unwrap();
        let first = fs::read(folder.path(to)).unwrap();
        convert(&folder.path(from), &folder.path(to)).unwrap();
        assert!(fs::read(folder.path(to)).unwrap() == first, "{to}");
    }
    oracle("check", &folder);

    let refused = [
        ("strings", "<U2"),
        ("objects", "pickle"),
        ("notes", "notes.txt"),
        ("twice", "duplicate"),
        ("bzip2", "compression"),
    ];
    for (name, cause) in refused {
        assert_refused(listing(Input::new(folder.path(&format!("{name}.npz")))), &[cause]);
    }
}
