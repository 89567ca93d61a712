//! `shard`, and the other commands on the folders that it writes.

use std::fs;

use tensorwire_blocking_driver::{Flat, Head, Outline, Reader, Rule, Value};
use tensorwire_store::{SaveOptions, Writer};

use crate::support::Sandbox;

#[test]
fn every_conforming_stream_comes_back_from_a_checkpoint() {
    let contents = |stream: &[u8]| {
        let mut reader = Reader::new(stream);
        (reader.preamble().unwrap().clone(), reader.collect::<Result<Vec<_>, _>>().unwrap())
    };
    let (sandbox, suite) = (Sandbox::new(), "../testdata/conformance/valid");
    let files = fs::read_dir(suite).unwrap().map(|file| file.unwrap().path());
    let streams: Vec<_> = files.filter(|file| file.extension().unwrap() == "twr").collect();
    assert!(streams.len() > 100);
    for file in streams {
        sandbox.write("in.twr", fs::read(&file).unwrap());
        // Converted too, because writers renumber ties and drop what is not safe to copy.
        let script = "
            tensorwire convert in.twr - > expected.twr
            tensorwire shard in.twr ckpt --mesh x=2
            tensorwire convert ckpt - > found.twr
        ";
        sandbox.run(script).ok();
        let [expected, found] = ["expected.twr", "found.twr"].map(|name| sandbox.read(name));
        assert!(contents(&found) == contents(&expected), "{file:?}");
    }
}

#[test]
fn a_checkpoint_is_an_input_like_any_other() {
    let sandbox = Sandbox::new();
    let script = "
        tensorwire convert $CASES/tiny-llm model.twr
        cat model.twr | tensorwire shard - new/ckpt --mesh dp=2,tp=3 \
            --place '*norm*=replicate,shard:0' --place '*=shard:0,shard:1'
        mv new/ckpt ckpt
        for command in 'ls --json' digest verify; do
            cmp <(tensorwire $command ckpt) <(tensorwire $command model.twr)
        done
        tensorwire diff ckpt model.twr
        tensorwire convert ckpt merged.safetensors
        tensorwire diff merged.safetensors model.twr
        tensorwire shard $CASES/fortran_order.npy columns --mesh x=2 --place '*=shard:1'
        tensorwire diff columns $CASES/fortran_order.npy
    ";
    sandbox.run(script).ok();
    let recv = sandbox.recv("received.twr");
    sandbox.run(&format!("tensorwire send ckpt {}", recv.address())).ok();
    recv.wait().ok();
    assert_eq!(sandbox.read("received.twr"), sandbox.read("model.twr"));

    assert_eq!(fs::read_dir(sandbox.path("ckpt")).unwrap().count(), 7);
    sandbox.run("tensorwire shard ckpt ckpt --mesh x=2 --place '*=shard:0'").ok();
    assert_eq!(fs::read_dir(sandbox.path("ckpt")).unwrap().count(), 3);
    sandbox.run("tensorwire verify ckpt --max-item-bytes 10").fails(1, &["--max-item-bytes"]);
    sandbox.run("tensorwire diff ckpt model.twr && rm ckpt/shard-00001-*").ok();
    for command in ["ls ckpt", "digest ckpt", "verify ckpt", "convert ckpt out.twr"] {
        sandbox.run(&format!("tensorwire {command}")).fails(1, &["shard-00001-", "missing"]);
    }
    let unfinished = sandbox.run("rm ckpt/manifest.twr; tensorwire ls ckpt");
    unfinished.fails(1, &["manifest.twr is missing", "did not finish"]);
}

#[test]
fn a_wrong_placement_is_refused_before_anything_is_written() {
    let sandbox = Sandbox::new();
    let [model, valid] = ["$CASES/tiny-llm", "$CASES/../conformance/valid"];
    let [sparse, packed] = ["csr", "dtype-bit"].map(|name| format!("{valid}/{name}.twr"));
    for (input, arguments, status, words) in [
        (model, "--mesh x=2 --place 'lm_head=shard:0'", 1, &["'lm_head' matches no tensor"][..]),
        (model, "--mesh x=2 --place '*=shard:1'", 1, &["axis 1", "layernorm.weight"]),
        (model, "--mesh x=2,y=2 --place '*=shard:0'", 2, &["1 placement", "{x=2,y=2}"]),
        (model, "--mesh x=2 --place 'shard:0'", 2, &["GLOB="]),
        (model, "--mesh x=2 --place '*=split'", 2, &["split"]),
        (model, "--mesh x=0", 2, &["--mesh"]),
        (model, "--mesh x=100000", 1, &["65536 ranks"]),
        (model, "--mesh x=2 --max-item-bytes 100", 1, &["embed_tokens", "--max-item-bytes"]),
        (&sparse, "--mesh x=2 --place '*=shard:0'", 1, &["csr cannot be sharded"]),
        (&packed, "--mesh x=2 --place '*=shard:0'", 1, &["bit", "cannot be sharded"]),
    ] {
        sandbox.run(&format!("tensorwire shard {input} ckpt {arguments}")).fails(status, words);
        assert!(!sandbox.path("ckpt").exists());
    }
}

#[test]
fn resharding_and_merging_hold_one_tensor_at_a_time() {
    let sandbox = Sandbox::with_model(96);
    let script = "
        ulimit -d 49152
        tensorwire shard model.twr ckpt --mesh x=3 --place '*=shard:0'
        tensorwire shard ckpt ckpt --mesh x=5 --place 'w1*=shard:0'
        tensorwire diff ckpt model.twr
    ";
    assert_eq!(sandbox.run(script).ok(), "same: 96 items\n");
}

#[test]
fn a_checkpoint_may_have_more_files_than_a_process_may_open() {
    let sandbox = Sandbox::with_model(1);
    let script = "
        ulimit -n 200
        tensorwire shard model.twr ckpt --mesh x=300 --place '*=shard:0'
        tensorwire shard ckpt ckpt --mesh x=250 --place '*=shard:0'
        tensorwire diff ckpt model.twr
    ";
    sandbox.run(script).ok();
}

#[test]
fn a_manifest_too_large_for_memory_is_refused() {
    let sandbox = Sandbox::new();
    let options = SaveOptions::default().with_sync(false);
    let mut writer = Writer::create(sandbox.path("ckpt"), 1, &options).unwrap();
    // Each number's path takes fifty times the memory of its frame.
    let list = |count| Flat::Head(Head::new(Outline::Composite(Rule::List, Some(count))));
    (0..60).for_each(|_| writer.write_flat(&list(1)).unwrap());
    writer.write_flat(&list(40_000)).unwrap();
    (0..40_000).for_each(|n| writer.write_flat(&Head::new(Value::from(n)).into()).unwrap());
    writer.finish().unwrap();
    for kibibytes in [16 << 10, 96 << 10] {
        sandbox
            .run(&format!("ulimit -d {kibibytes}; tensorwire verify ckpt"))
            .fails(1, &["memory"]);
    }
}

#[test]
fn a_checkpoint_is_compressed_by_the_last_flag() {
    let sandbox = Sandbox::with_model(2);
    for (flags, is_compressed) in
        [("", false), ("--no-compress --compress", true), ("--compress --no-compress", false)]
    {
        sandbox
            .run(&format!("tensorwire shard model.twr ckpt --mesh x=2 --place '*=shard:0' {flags}"))
            .ok();
        let listing = sandbox.run("tensorwire diff ckpt model.twr; tensorwire ls ckpt").ok();
        assert_eq!(listing.contains("\ncompressed to "), is_compressed, "{listing}");
    }
}
