//! However a command ends, its output is the old file or the whole new one.

use std::thread;
use std::time::Instant;

use crate::support::{Job, Sandbox, eventually, model};

const OLD: &[u8] = b"the old file";

/// `model.twr`, and an old `out.twr`.
fn sandbox(mebibytes: u64) -> Sandbox {
    let sandbox = Sandbox::with_model(mebibytes);
    sandbox.write("out.twr", OLD);
    sandbox
}

#[track_caller]
fn assert_untouched(sandbox: &Sandbox) {
    assert_eq!(sandbox.names(), ["model.twr", "out.twr"]);
    assert!(sandbox.read("out.twr") == OLD);
}

/// Kills the first job that `start` gives at random moments of a whole run's duration. A second job
/// is its sender, which may claim success only for the whole new file.
fn kill_at_random(seed: u64, start: impl Fn(&Sandbox) -> (Job, Option<Job>)) {
    let sandbox = sandbox(8);
    let (writer, _sender) = start(&sandbox);
    let began = Instant::now();
    writer.wait().ok();
    let (duration, new) = (began.elapsed(), sandbox.read("out.twr"));

    let (mut random, mut cut_short) = (fastrand::Rng::with_seed(seed), 0);
    for round in 0..20 {
        sandbox.write("out.twr", OLD);
        let (writer, sender) = start(&sandbox);
        thread::sleep(duration.mul_f64(random.f64() * f64::from(round) / 12.0));
        let statuses =
            [Some(writer.kill()), sender.map(Job::wait)].map(|job| job.map(|job| job.status));
        let found = sandbox.read("out.twr");
        assert!(
            found == new || found == OLD && !statuses.contains(&Some(0)),
            "round {round}: {statuses:?}"
        );
        // A kill between the link and the rename strands the new file, but never a part of it.
        let mut strays = sandbox.names().into_iter().filter(|name| !name.ends_with(".twr"));
        assert!(strays.all(|name| sandbox.read(&name) == new), "round {round}");
        cut_short += u32::from(found == OLD);
    }
    assert!(cut_short > 0);
}

#[test]
fn convert_killed_at_random() {
    kill_at_random(1, |sandbox| (sandbox.start("tensorwire convert model.twr out.twr"), None));
}

#[test]
fn recv_killed_at_random() {
    kill_at_random(2, |sandbox| {
        let recv = sandbox.recv("out.twr");
        let mut send = sandbox.start(&format!("tensorwire send - {}", recv.address()));
        let mut stream = sandbox.read("model.twr");
        // Once it has taken more than a pipe holds, the sender is connected.
        send.feed(stream.drain(..2 << 20).as_slice());
        send.feed_last(stream);
        (recv, Some(send))
    });
}

/// Runs `convert` and `recv` after `prefix`, which makes their writes fail with `cause`.
fn fails_cleanly(sandbox: &Sandbox, prefix: &str, cause: &str) {
    for format in ["twr", "safetensors", "npz", "hrry"] {
        let output = format!("out.twr --to {format}");
        sandbox.run(&format!("{prefix} tensorwire convert model.twr {output}")).fails(1, &[cause]);
        let recv =
            sandbox.start(&format!("{prefix} tensorwire recv --listen 127.0.0.1:0 {output}"));
        let send = sandbox.run(&format!("tensorwire send model.twr {}", recv.address()));
        send.fails(1, &["the receiver", cause]);
        recv.wait().fails(1, &[cause]);
        assert_untouched(sandbox);
    }
}

#[test]
fn a_file_that_cannot_grow() {
    fails_cleanly(&sandbox(16), "ulimit -f 1500;", "File too large");
}

#[test]
fn a_full_disk() {
    let sandbox = Sandbox::with_model(2);
    if !sandbox.has("mount namespaces", "mkdir disk; unshare -rm mount -t tmpfs none disk") {
        return;
    }
    let script = "
        mount -t tmpfs -o size=1m none disk
        echo old > disk/out.twr
        tensorwire convert model.twr disk/out.twr || status=$?
        ls -A disk; cat disk/out.twr; exit $status";
    let outcome = sandbox.run(&format!("unshare -rm bash -ec '{script}'"));
    assert_eq!(outcome.stdout, "out.twr\nold\n");
    outcome.fails(1, &["disk/out.twr", "No space left"]);
}

#[test]
fn a_failing_fsync() {
    let sandbox = sandbox(1);
    if !sandbox.has_strace() {
        return;
    }
    let failing = |nth| format!("strace -f -o /dev/null -e inject=fsync:error=EIO:when={nth}");
    fails_cleanly(&sandbox, &failing(1), "Input/output error");

    // The second is the folder's, after the rename.
    let convert = format!("{} tensorwire convert model.twr out.twr", failing(2));
    sandbox.run(&convert).fails(1, &["Input/output error"]);
    sandbox.run("tensorwire diff model.twr out.twr").ok();
}

#[test]
fn an_interrupt_leaves_no_temporary_file() {
    let (sandbox, stream) = (sandbox(1), model(4));
    if !sandbox.has_strace() {
        return;
    }
    // As on NFS, the folder refuses to make a nameless file.
    let named = "strace -D -f -o /dev/null -P \"$PWD\" -e inject=open,openat:error=EOPNOTSUPP";
    for (prefix, names) in [("", 2), (named, 3)] {
        for (signal, status) in [("INT", 130), ("TERM", 143)] {
            let mut convert = sandbox.start(&format!("{prefix} tensorwire convert - out.twr"));
            convert.feed(&stream[..3 << 20]);
            eventually("the temporary file", || (sandbox.names().len() == names).then_some(()));
            convert.signal(signal);
            assert_eq!(convert.wait_with_input_open().status, status);
            assert_untouched(&sandbox);
        }
    }
}

#[test]
fn what_is_written_in_place_is_left_alone_until_there_is_something_to_write() {
    let sandbox = sandbox(1);
    for (script, cause) in [
        ("tensorwire convert missing.twr out.twr --no-atomic", "missing.twr"),
        ("tensorwire convert missing.twr /dev/fd/3 --to twr 3<>out.twr", "missing.twr"),
        ("tensorwire convert out.twr out.twr --to npz --no-atomic", "it is the input"),
        ("tensorwire recv --listen 127.0.0.1:0 out.twr --no-atomic --wait 0.05", "no sender"),
    ] {
        sandbox.run(script).fails(1, &[cause]);
        assert_untouched(&sandbox);
    }
    for output in ["out.twr --no-atomic", "/dev/fd/3 3<>out.twr"] {
        sandbox.write("out.twr", OLD);
        sandbox
            .run(&format!("cat model.twr | tensorwire convert - --to safetensors {output}"))
            .ok();
        sandbox.run("tensorwire diff model.twr out.twr").ok();
    }
}
