//! Exit statuses, JSON shapes, and manners on terminals and pipes.

use serde_json::json;
use tensorwire_blocking_driver::{Composite, DType, Item, Rule, Tensor, Value};

use crate::support::{Sandbox, model, stream};

fn bytes(key: &str, data: &[u8]) -> Item {
    Item::keyed(key, Tensor::copy_from(DType::UInt8, [data.len() as u64], data).unwrap())
}

#[test]
fn failures_have_their_status_and_one_line() {
    let (sandbox, sound) = (Sandbox::with_model(2), model(2));
    sandbox.write("cut.twr", &sound[..sound.len() - 64]);
    sandbox.write("long.twr", [&sound[..], b"\n"].concat());
    let mut flipped = sound;
    flipped[3 << 19] ^= 4;
    sandbox.write("flipped.twr", flipped);
    let before = sandbox.names();

    let plan = "plan --shape 4,4 --from-mesh a=2 --to-mesh b=2 --to replicate";
    for (arguments, status, words) in [
        ("convrt", 2, &["'convert'"][..]),
        ("convert model.twr", 2, &["<OUT>", "convert --help"]),
        ("convert model.twr out.bin", 2, &["--to"]),
        ("convert model.twr out --to gguf", 2, &["gguf"]),
        ("ls model.twr --max-item-bytes lots", 2, &["size"]),
        ("convert model.twr out.twr --dtype int8", 2, &["int8", "bfloat16"]),
        ("convert model.twr out.twr --max-shard-size 1GB", 2, &["--to hf"]),
        ("convert model.twr - --to hf", 2, &["folder"]),
        ("convert model.twr cut.twr --to hf", 2, &["folder"]),
        ("convert model.twr out.hf", 2, &["--to"]),
        ("diff model.twr model.twr --atol nan", 2, &["finite"]),
        ("ls model.twr --depth 0", 2, &["--depth"]),
        ("stats flipped.twr", 1, &["'w1'"]),
        ("convert model.twr out.npz --compress", 2, &["--compress"]),
        ("delta model.twr model.twr out.safetensors", 2, &["delta"]),
        ("delta - - out.twr", 2, &["standard input"]),
        ("apply model.twr out.twr", 2, &["required"]),
        ("apply model.twr model.twr out.twr", 1, &["not a delta"]),
        ("diff - -", 2, &["standard input"]),
        ("send model.twr 7070", 2, &["HOST:PORT"]),
        ("recv out.twr", 2, &["--listen"]),
        ("recv --listen 127.0.0.1:0 out.twr --timeout soon", 2, &["seconds"]),
        (&format!("{plan} --from shard:2"), 2, &["--from"]),
        (&format!("{plan} --from shard:0,shard:1"), 2, &["placement"]),
        (&format!("{plan} --from shard:0 --dtype float7"), 2, &["float7"]),
        (
            "plan --shape 4 --from-mesh a=2 --from shard:0 --to-mesh b=9999999999 --to replicate",
            1,
            &["limit"],
        ),
        ("ls missing.twr", 1, &["missing.twr", "No such file"]),
        ("verify flipped.twr", 1, &["'w1'", "at byte"]),
        ("verify cut.twr", 1, &["truncated"]),
        ("verify long.twr", 1, &["end"]),
        ("verify - < long.twr", 1, &["end"]),
        ("verify - < /dev/null", 1, &["empty"]),
        ("convert flipped.twr out.safetensors", 1, &["'w1'"]),
        ("convert model.twr out.twr --only 'x*'", 1, &["x*"]),
        ("convert model.twr nowhere/out.twr", 1, &["nowhere"]),
        ("recv --listen 127.0.0.1:0 nowhere/out.twr", 1, &["nowhere"]),
        ("convert model.twr - > /dev/full", 1, &["No space"]),
        ("ls model.twr > /dev/full", 1, &["No space"]),
    ] {
        sandbox.run(&format!("tensorwire {arguments}")).fails(status, words);
    }
    assert_eq!(sandbox.names(), before);
    assert_eq!(sandbox.run("tensorwire").status, 2);
}

#[test]
fn diff_exits_1_on_a_difference() {
    let sandbox = Sandbox::new();
    sandbox.write("a.twr", stream([bytes("w", &[1, 2])]));
    sandbox.write("b.twr", stream([bytes("w", &[1, 9])]));
    sandbox.run("tensorwire convert a.twr A.NPZ; tensorwire diff a.twr A.NPZ").ok();
    let different = sandbox.run("tensorwire diff A.NPZ b.twr");
    assert!(different.status == 1 && different.stdout.starts_with("w: "), "{different:?}");
}

#[test]
fn json_has_the_promised_shapes() {
    let sandbox = Sandbox::new();
    let members = [bytes("w", b"abc"), Item::keyed("step", Value::from(7))];
    sandbox
        .write("in.twr", stream([Item::keyed("a", Composite::new(Rule::Map, members).unwrap())]));
    assert_eq!(
        sandbox.run("tensorwire ls in.twr --json").json(),
        json!({
            "tensors": [{
                "name": "a.w", "path": ["a", "w"], "dtype": "uint8", "shape": [3],
                "layout": "row-major", "bytes": 3,
            }],
            "values": [{"name": "a.step", "path": ["a", "step"], "value": 7}],
            "metadata": {},
        })
    );
    let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    assert_eq!(
        sandbox.run("tensorwire digest - --json < in.twr").json(),
        json!({"tensors": {"a.w": {"dtype": "uint8", "shape": [3], "sha256": abc}}, "metadata": {}})
    );
    let plan = "plan --shape 5,2 --from-mesh a=2 --from shard:0 --to-mesh b=2 --to shard:1 --json";
    assert_eq!(
        sandbox.run(&format!("tensorwire {plan}")).json(),
        json!({"transfers": [
            {"from": 0, "to": 0, "offset": [0, 0], "shape": [3, 1]},
            {"from": 0, "to": 1, "offset": [0, 1], "shape": [3, 1]},
            {"from": 1, "to": 0, "offset": [3, 0], "shape": [2, 1]},
            {"from": 1, "to": 1, "offset": [3, 1], "shape": [2, 1]},
        ]})
    );
}

#[test]
fn names_cannot_steer_a_terminal() {
    let sandbox = Sandbox::new();
    let mut wire = stream([bytes("\x1b[2J\x07\u{9b}\nerror: forged", &[0; 1000])]);
    sandbox.write("in.twr", &wire);
    wire[500] ^= 1;
    sandbox.write("damaged.twr", wire);
    sandbox.write("empty.twr", stream([]));
    for arguments in [
        "ls in.twr",
        "ls in.twr --json",
        "digest in.twr",
        "stats in.twr",
        "stats in.twr --json",
        "digest in.twr --json",
        "diff in.twr empty.twr",
        "verify damaged.twr",
        r"ls $'\e[2J\nerror: forged'",
        r"ls in.twr $'--\e[2J\nerror: forged'",
    ] {
        let outcome = sandbox.run(&format!("tensorwire {arguments}"));
        let shown = outcome.stdout + &outcome.stderr;
        assert!(shown.contains("forged") && !shown.contains("\nerror: forged"), "{shown:?}");
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'), "{shown:?}");
    }
}

#[test]
fn a_report_to_a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::with_model(1);
    sandbox.write("empty.twr", stream([]));
    for (arguments, status) in [
        ("ls model.twr", 0),
        ("digest model.twr --json", 0),
        ("completions bash", 0),
        ("demo", 0),
        ("--help", 0),
        ("diff model.twr empty.twr", 1),
    ] {
        let outcome = sandbox.run(&format!("exec > >(:); wait $! || :; tensorwire {arguments}"));
        assert_eq!((outcome.status, &*outcome.stderr), (status, ""), "{arguments}");
    }
}

#[test]
fn data_that_is_cut_is_a_failure() {
    let sandbox = Sandbox::new();
    // Longer than any pipe holds.
    sandbox.write("in.twr", stream([bytes("w", &[1; 3 << 20])]));
    sandbox.run("mkfifo fifo").ok();
    for format in ["twr", "safetensors", "npy", "npz", "hrry", "hurray-stream"] {
        for command in ["convert", "recover"] {
            let start = format!("tensorwire {command} in.twr --to {format}");
            for (script, output) in [
                (format!("{start} >(head -c 9 >/dev/null)"), "/dev/fd/"),
                (format!("head -c 9 fifo >/dev/null & {start} fifo"), "fifo"),
                (format!("{start} - | head -c 9 >/dev/null"), "standard output"),
            ] {
                sandbox.run(&script).fails(1, &[output, "Broken pipe"]);
            }
        }
    }
}

#[test]
fn a_conversion_that_fails_leaves_no_stream_that_passes_for_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("in.twr", stream([bytes("w", b"abc"), Item::keyed("step", Value::from(7))]));
    sandbox.run("tensorwire convert in.twr - --to hurray-stream > cut").fails(1, &["'step'"]);
    sandbox.run("tensorwire verify cut").fails(1, &["truncated"]);
}

#[test]
fn a_terminal_gets_progress_but_no_binary() {
    let sandbox = Sandbox::with_model(2);
    assert_eq!(sandbox.run("tensorwire convert model.twr out.twr 2>&1").ok(), "");
    if !sandbox.has("script, from util-linux", "script -qec true /dev/null") {
        return;
    }
    let on_terminal =
        |line| sandbox.run(&format!("TERM=xterm script -qec 'tensorwire {line}' /dev/null"));
    assert!(on_terminal("convert model.twr out.twr").ok().contains("converting ["));
    for line in [
        "convert model.twr -",
        "convert model.twr /dev/stdout --to npz",
        "recv --listen 127.0.0.1:0 -",
        "verify -",
    ] {
        let outcome = on_terminal(line);
        assert!(outcome.status == 2 && outcome.stdout.contains("a terminal"), "{outcome:?}");
    }
}

#[test]
fn the_demo_catches_its_flipped_bit_and_leaves_nothing() {
    let sandbox = Sandbox::new();
    let shown = sandbox.run("TMPDIR=$PWD tensorwire demo").ok();
    assert!(shown.contains("caught: damaged block"));
    let shares =
        shown.lines().filter_map(|line| line.split_once('%')?.0.rsplit(' ').next()?.parse().ok());
    assert!(matches!(shares.collect::<Vec<f64>>()[..], [60.0..70.0, 0.1..2.0]), "{shown}");
    assert_eq!(sandbox.names(), [""; 0]);
}

#[test]
fn every_command_has_examples_and_completions() {
    let sandbox = Sandbox::new();
    let (help, script) =
        (sandbox.run("tensorwire --help").ok(), sandbox.run("tensorwire completions fish").ok());
    let listed = help.lines().skip_while(|&line| line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let names: Vec<_> = names.take_while(|&name| name != "help").collect();
    assert!(names.contains(&"convert"), "{help}");
    for name in names {
        let help = sandbox.run(&format!("tensorwire {name} --help")).ok();
        let (_, examples) = help.split_once("Examples:").expect(name);
        assert!(
            examples.contains(&format!("tensorwire {name}")) && script.contains(name),
            "{name}"
        );
    }
}

#[test]
fn every_command_refuses_a_url_and_does_not_repeat_it() {
    let sandbox = Sandbox::with_model(1);
    for arguments in [
        "ls URL",
        "digest URL",
        "stats URL",
        "convert model.twr URL --to hf",
        "verify URL",
        "diff model.twr URL",
        "convert URL out.twr",
        "convert model.twr URL",
        "convert model.twr URL.twr",
        "recover URL out.twr",
        "recover model.twr URL.twr",
        "shard URL out --mesh a=2",
        "shard model.twr URL --mesh a=2",
        "recv --listen 127.0.0.1:0 URL.twr",
    ] {
        let arguments = arguments.replace("URL", "nosuchscheme://secret@bucket/run");
        let outcome = sandbox.run(&format!("tensorwire {arguments}"));
        assert!(!outcome.stderr.contains("secret"), "{outcome:?}");
        outcome.fails(1, &["URL"]);
    }
    assert_eq!(sandbox.names(), ["model.twr"]);
}

#[test]
fn the_longest_chain_applies_under_a_low_limit_on_files_and_may_replace_its_base() {
    let sandbox = Sandbox::new();
    sandbox.write("a.twr", stream([bytes("w", b"abc")]));
    sandbox.write("b.twr", stream([bytes("w", b"abd")]));
    sandbox.run("tensorwire delta a.twr b.twr there; tensorwire delta b.twr a.twr - > back").ok();
    let (chain, apply) = ("there back ".repeat(99), "ulimit -n 256; tensorwire apply a.twr");
    sandbox.run(&format!("{apply} {chain} there back there a.twr")).fails(1, &["limit of 200"]);
    sandbox.run(&format!("{apply} there a.twr --no-atomic")).fails(1, &["in place"]);
    sandbox.run(&format!("{apply} {chain} there a.twr; tensorwire diff a.twr b.twr")).ok();
    sandbox.run(&format!("{apply} there a.twr")).fails(1, &["'w'", "base"]);
}
