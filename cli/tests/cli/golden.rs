//! What format version 1 stored still opens, and means what it did. Nothing here may be updated.

use serde_json::Value;

use crate::support::Sandbox;

/// The SHA-256 of `SHA256SUMS`, which in turn pins every golden file and statement.
const FROZEN: &str = "b4a1f507013936ff5fb2051282e838111010d20e86d76e29b104479935d75588";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("cp -r $CASES/../golden/. .").ok();
    sandbox
}

#[test]
fn the_golden_files_have_not_changed() {
    let sums = sandbox().run("sha256sum --quiet --check SHA256SUMS; sha256sum < SHA256SUMS").ok();
    assert_eq!(sums.split(' ').next(), Some(FROZEN));
}

#[test]
fn the_golden_checkpoint_of_version_2_has_not_changed() {
    let script = "sha256sum --quiet --check checkpoint-2.sha256; sha256sum < checkpoint-2.sha256";
    let frozen = "85db7de1f0d17cd2e64b509081c76cf7bb9f94089d1cb6db646ca5f3813efda2";
    assert_eq!(sandbox().run(script).ok().split(' ').next(), Some(frozen));
}

#[test]
fn the_golden_checkpoint_holds_what_it_did() {
    let sandbox = sandbox();
    sandbox.run("tensorwire verify checkpoint; tensorwire diff checkpoint merged.twr").ok();
    let listing = sandbox.run("tensorwire ls checkpoint --json").ok();
    let frozen = serde_json::from_slice(&sandbox.read("checkpoint.json")).unwrap();
    assert_holds(&serde_json::from_str(&listing).unwrap(), &frozen);
}

#[test]
fn a_stream_converted_from_hurray_converts_back() {
    let script = "tensorwire convert hurray.twr back.hrry
        tensorwire convert $CASES/hurray_file.hrry direct.hrry
        cmp back.hrry direct.hrry";
    sandbox().run(script).ok();
}

/// Equality, but for the fields that a later release may add to an object.
fn assert_holds(found: &Value, frozen: &Value) {
    match (found, frozen) {
        (Value::Object(found), Value::Object(frozen)) => {
            frozen.iter().for_each(|(name, value)| assert_holds(&found[name], value));
        }
        (Value::Array(found), Value::Array(frozen)) if found.len() == frozen.len() => {
            found.iter().zip(frozen).for_each(|(found, frozen)| assert_holds(found, frozen));
        }
        _ => assert_eq!(found, frozen),
    }
}
