//! Inputs that take many times their size once they are parsed, under a cap on the address space.

use tensorwire_blocking_driver::{Composite, DType, Item, Rule, Tensor};

use crate::support::{Sandbox, stream};

/// So low that small inputs reach it, and the tests are quick.
const CAPPED: &str = "ulimit -v 200000; MALLOC_ARENA_MAX=1 timeout 100 tensorwire";

fn object(count: usize, value: &str) -> String {
    let entries: Vec<_> = (0..count).map(|name| format!(r#""{name:x}":{value}"#)).collect();
    format!("{{{}}}", entries.join(","))
}

fn safetensors(header: String) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
}

fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({shape})}}");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
}

/// A zip64 archive of zeros whose end records count `members`.
fn zip64(members: u64) -> Vec<u8> {
    let (start, len) = (members + 64, 46 * members);
    let mut archive = b"PK\x03\x04".to_vec();
    archive.resize(start as usize, 0);
    archive.extend(b"PK\x01\x02");
    archive.resize((start + len) as usize, 0);
    archive.extend([&b"PK\x06\x06"[..], &44u64.to_le_bytes(), &[45, 0, 45, 0], &[0; 8]].concat());
    archive.extend([members, members, len, start].map(u64::to_le_bytes).as_flattened());
    archive
        .extend([&b"PK\x06\x07\0\0\0\0"[..], &(start + len).to_le_bytes(), &[1, 0, 0, 0]].concat());
    archive.extend([&b"PK\x05\x06\0\0\0\0"[..], &[0xff; 12], &[0, 0]].concat());
    archive
}

#[test]
fn what_does_not_fit_is_refused_and_never_aborts() {
    let empty = r#"{"dtype":"U8","shape":[0],"data_offsets":[0,0]}"#;
    let extents = "0,".repeat(8_000_000);
    let metadata = |count| safetensors(format!(r#"{{"__metadata__":{}}}"#, object(count, r#""""#)));
    let sandbox = Sandbox::new();
    for (bytes, cause) in [
        (metadata(1_200_000), "memory"),
        (metadata(1_600_000), "--max-descriptor-bytes"),
        (safetensors(object(400_000, empty)), "memory"),
        (safetensors(object(1, &empty.replace("[0]", &format!("[{extents}0]")))), "limit"),
        (format!(r#"{{"weight_map":{}}}"#, object(1_200_000, r#""a""#)).into(), "missing"),
        (npy(&extents), "memory"),
        (zip64(1_000_000), "memory"),
    ] {
        sandbox.write("in", bytes);
        sandbox.run(&format!("{CAPPED} diff in in")).fails(1, &[cause]);
    }
}

#[test]
fn names_that_repeat_a_long_key_have_a_limit() {
    let sandbox = Sandbox::new();
    let members = (0..3000).map(|_| Item::new(Tensor::zeroed(DType::UInt8, [1]).unwrap()));
    let group = Composite::new(Rule::List, members).unwrap();
    sandbox.write("in.twr", stream([Item::keyed("k".repeat(1 << 20), group)]));
    for arguments in [
        "digest in.twr",
        "stats in.twr",
        "diff in.twr in.twr",
        "convert in.twr out.safetensors",
        "convert in.twr out.npz",
        "convert in.twr out.twr --root k",
        "shard in.twr out --mesh a=2",
    ] {
        let outcome = sandbox.run(&format!("{CAPPED} {arguments}"));
        assert!(outcome.stderr.len() < 1000, "{arguments}");
        outcome.fails(1, &["names", "--max-descriptor-bytes"]);
    }
    for arguments in ["ls in.twr", "verify in.twr", "convert in.twr - --to hurray-stream"] {
        sandbox.run(&format!("{CAPPED} {arguments} > /dev/null")).ok();
    }
}
