//! A real checkpoint, and a tensor that is larger than the memory allowed.

use std::fs::File;
use std::io::Write;

use crate::support::Sandbox;

const COMPARE: &str = r#"
import sys
import safetensors

def contents(path):
    with safetensors.safe_open(path, "numpy") as opened, open(path, "rb") as file:
        return opened.metadata(), dict(safetensors.deserialize(file.read()))

original, copy = map(contents, sys.argv[1:])
assert original[0] and original[1] and copy == original
"#;

#[test]
fn a_real_checkpoint_comes_back_unchanged() {
    let sandbox = Sandbox::new();
    if !sandbox
        .has("a model.safetensors in TENSORWIRE_CHECKPOINT", r#"test -f "$TENSORWIRE_CHECKPOINT""#)
        || !sandbox.has("the safetensors Python package", "python3 -c 'import numpy, safetensors'")
    {
        return;
    }
    sandbox
        .run(
            r#"
            ln -s "$TENSORWIRE_CHECKPOINT" original
            tensorwire convert original model.twr
            tensorwire convert original again.twr
            cmp model.twr again.twr
            tensorwire convert model.twr - | tensorwire convert - again.twr
            cmp model.twr again.twr
        "#,
        )
        .ok();
    let [before, after] =
        ["original", "model.twr"].map(|name| sandbox.path(name).metadata().unwrap().len());
    assert!(after < before + before / 1000, "{before} bytes became {after}");

    let recv = sandbox.recv("received.twr");
    sandbox.run(&format!("tensorwire send again.twr {}", recv.address())).ok();
    recv.wait().ok();
    sandbox.write("compare.py", COMPARE);
    sandbox
        .run(
            "
            cmp model.twr received.twr
            tensorwire convert received.twr back.safetensors
            python3 compare.py original back.safetensors
        ",
        )
        .ok();
}

#[test]
fn a_gibibyte_tensor_streams_in_128_mebibytes() {
    const LEN: u64 = 1 << 30;
    /// From `head -c 1G /dev/zero | sha256sum`.
    const SHA256: &str = "49bc20df15e412a64472421e13fe86ff1c5165e18b2afccf160d4dc19fe68a14";
    const LIMITED: &str = "ulimit -d 131072; tensorwire";

    let sandbox = Sandbox::new();
    let header = format!(r#"{{"big":{{"dtype":"U8","shape":[{LEN}],"data_offsets":[0,{LEN}]}}}}"#);
    let start = [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let mut sparse = File::create(sandbox.path("big.safetensors")).unwrap();
    sparse.write_all(&start).unwrap();
    sparse.set_len(start.len() as u64 + LEN).unwrap();

    sandbox.run(&format!("{LIMITED} convert big.safetensors big.twr")).ok();
    assert!(sandbox.run(&format!("{LIMITED} verify big.twr")).ok().contains("1.0 GiB"));
    let recv = sandbox.start(&format!("{LIMITED} recv --listen 127.0.0.1:0 received.twr"));
    sandbox.run(&format!("{LIMITED} send big.twr {}", recv.address())).ok();
    recv.wait().ok();
    let digests = sandbox.run(&format!("{LIMITED} digest received.twr --json")).json();
    assert_eq!(digests["tensors"]["big"]["sha256"], SHA256);
}
