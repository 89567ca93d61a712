//! However an export to a Hugging Face folder ends, what loads is the old model or the new one.

use tensorwire_blocking_driver::{DType, Item, Tensor};

use crate::support::{Sandbox, stream};

/// `old.twr` and `new.twr`: models that differ only in their bytes.
fn models() -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, fill) in [("old.twr", 1), ("new.twr", 2)] {
        let tensor = || Tensor::copy_from(DType::UInt8, [8], &[fill; 8]).unwrap();
        sandbox.write(name, stream(["a", "b"].map(|key| Item::keyed(key, tensor()))));
    }
    sandbox
}

fn export(model: &str, shard_size: u32) -> String {
    format!("tensorwire convert {model}.twr hf --to hf --max-shard-size {shard_size}")
}

#[test]
fn a_kill_at_any_step_leaves_no_mix_and_the_next_export_tidies_up() {
    let sandbox = models();
    if !sandbox.has_strace() {
        return;
    }
    let is = |model| sandbox.run(&format!("tensorwire diff hf {model}.twr")).status == 0;
    for (old_size, new_size) in [(8, 8), (8, 16), (16, 8), (16, 16)] {
        let mut kills = 0;
        for calls in ["/^rename", "/^unlink"] {
            for step in 1.. {
                sandbox.run(&export("old", old_size)).ok();
                assert!(!sandbox.run("ls -A hf").ok().contains(".tensorwire"));
                let strace =
                    format!("strace -o /dev/null -e inject={calls}:signal=KILL:when={step}");
                if sandbox.run(&format!("{strace} {}", export("new", new_size))).status == 0 {
                    assert!(is("new"));
                    break;
                }
                kills += 1;
                if !is("old") && !is("new") {
                    assert_ne!(
                        (old_size, new_size),
                        (16, 16),
                        "a lone file is replaced in one step"
                    );
                    sandbox.run("! test -e hf/model.safetensors -o -e hf/*.index.json").ok();
                    assert_eq!(sandbox.run("tensorwire ls hf").status, 1);
                }
            }
        }
        assert!(kills >= 2);
    }
}

#[test]
fn a_request_to_terminate_leaves_one_whole_model_and_nothing_else() {
    let sandbox = models();
    if !sandbox.has_strace() {
        return;
    }
    for step in 1..=6 {
        sandbox.run(&export("old", 8)).ok();
        let strace = format!("strace -o /dev/null -e inject=/^rename:signal=TERM:when={step}");
        sandbox.run(&format!("{strace} {}", export("new", 8)));
        sandbox.run("tensorwire diff hf old.twr || tensorwire diff hf new.twr").ok();
        assert_eq!(sandbox.run("ls -A hf").ok().lines().count(), 3, "step {step}");
    }
}

#[test]
fn memory_and_descriptors_do_not_grow_with_the_model() {
    let sandbox = Sandbox::with_model(80);
    let export = "tensorwire convert model.twr hf --to hf --max-shard-size 2MiB";
    sandbox.run(&format!("ulimit -d 65536 -n 32; {export}; tensorwire diff hf model.twr")).ok();
}
