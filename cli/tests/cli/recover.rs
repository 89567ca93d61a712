//! `recover` writes what is intact, and its exit status says whether that was everything.

use crate::support::{Sandbox, model};

#[test]
fn a_sound_stream_is_stored_as_convert_would() {
    let sandbox = Sandbox::with_model(2);
    assert_eq!(sandbox.run("tensorwire recover model.twr saved.twr").ok(), "kept 2 items\n");
    sandbox.run("tensorwire convert model.twr copy.twr && cmp saved.twr copy.twr").ok();
}

#[test]
fn a_damaged_stream_gives_up_its_intact_tensors_by_any_route() {
    let (sandbox, mut wire) = (Sandbox::with_model(3), model(3));
    wire[3 << 19] ^= 1;
    sandbox.write("damaged.twr", wire);
    sandbox.run("tensorwire convert model.twr expected.twr --only w0 --only w2").ok();
    for (command, saved) in [
        ("tensorwire recover damaged.twr a.twr", "a.twr"),
        ("cat damaged.twr | tensorwire recover - b.safetensors", "b.safetensors"),
        ("tensorwire recover <(cat damaged.twr) - > c.twr", "c.twr"),
    ] {
        let outcome = sandbox.run(command);
        let shown = outcome.stdout + &outcome.stderr;
        assert!(outcome.status == 1 && shown.contains("lost: w1: damaged block"), "{shown}");
        sandbox.run(&format!("tensorwire diff expected.twr {saved}")).ok();
    }
}

#[test]
fn input_without_a_frame_leaves_no_output() {
    let sandbox = Sandbox::new();
    sandbox.write("notes.txt", "words ".repeat(100));
    for (input, name) in [("notes.txt", "notes.txt: "), ("- < notes.txt", "standard input: ")] {
        let outcome = sandbox.run(&format!("tensorwire recover {input} out.twr"));
        outcome.fails(1, &[name, "not a tensorwire stream"]);
    }
    assert_eq!(sandbox.names(), ["notes.txt"]);
}

#[test]
fn compression_and_deltas_stay_what_they_are() {
    let sandbox = Sandbox::with_model(2);
    let script = "
        tensorwire convert model.twr packed.twr --compress
        tensorwire delta model.twr packed.twr delta.twr
        for name in packed delta; do
            head -c -64 $name.twr > cut.twr
            if tensorwire recover cut.twr saved.twr; then exit 1; fi
            cmp <(tensorwire ls saved.twr | head -n 2) <(tensorwire ls $name.twr | head -n 2)
        done
        tensorwire apply model.twr saved.twr - | tensorwire diff - model.twr
    ";
    sandbox.run(script).ok();
    sandbox.run("tensorwire recover delta.twr out.npz").fails(1, &["needs its base"]);
}
