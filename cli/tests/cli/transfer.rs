//! `send` and `recv`, with strangers, failures and slowness on either side.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use tensorwire_blocking_driver::net::{Listener, NetOptions};
use tensorwire_blocking_driver::{Coding, Item, Reader, Value, Writer};

use crate::support::{Job, Sandbox, model};

/// A receiver and a sender that is part of the way through its standard input, and the rest of that.
fn under_way(sandbox: &Sandbox, flags: &str) -> (Job, Job, Vec<u8>) {
    let recv = sandbox.recv(&format!("out.twr {flags}"));
    let mut send = sandbox.start(&format!("tensorwire send - {} {flags}", recv.address()));
    let mut stream = model(4);
    send.feed(stream.drain(..3 << 20).as_slice());
    (recv, send, stream)
}

#[test]
fn recv_stores_what_convert_would() {
    let sandbox = Sandbox::new();
    for format in ["twr", "safetensors", "npy", "npz", "hrry"] {
        let input = if format == "npy" { "$CASES/fortran_order.npy" } else { "$CASES/stored.npz" };
        let recv = sandbox.recv(&format!("received.{format}"));
        sandbox.run(&format!("tensorwire send {input} {}", recv.address())).ok();
        recv.wait().ok();
        sandbox
            .run(&format!("tensorwire convert {input} c.{format}; cmp {{c,received}}.{format}"))
            .ok();
    }
}

#[test]
fn compression_is_for_the_wire_alone() {
    let sandbox = Sandbox::with_model(1);
    let recv = sandbox.recv("out.twr");
    sandbox.run(&format!("tensorwire send model.twr {} --compress", recv.address())).ok();
    recv.wait().ok();
    sandbox.run("tensorwire convert model.twr plain.twr; cmp out.twr plain.twr").ok();

    let listener = Listener::bind("127.0.0.1:0", &NetOptions::default()).unwrap();
    for (flags, coding) in
        [("--compress", Some(Coding::Compress)), ("--compress --no-compress", None)]
    {
        let _send =
            sandbox.start(&format!("tensorwire send model.twr {} {flags}", listener.local_addr()));
        let mut reader = Reader::new(listener.accept().unwrap().into_stream());
        assert_eq!(reader.preamble().unwrap().coding(), coding);
    }
}

#[test]
fn strangers_neither_end_nor_block_recv() {
    let sandbox = Sandbox::with_model(1);
    let recv =
        sandbox.start("TENSORWIRE_SECRET=right tensorwire recv --listen 127.0.0.1:0 out.twr");
    let address = recv.address();
    let _open = [&b""[..], b"\x89TW", b"GET / HTTP/1.1\r\n\r\n"].map(|bytes| {
        let mut stranger = TcpStream::connect(&address).unwrap();
        stranger.write_all(bytes).unwrap();
        stranger
    });
    drop(TcpStream::connect(&address).unwrap());
    let send = |secret| {
        sandbox.run(&format!(
            "TENSORWIRE_SECRET={secret} tensorwire send model.twr {address} --timeout 20"
        ))
    };
    send("wrong").fails(1, &["same secret"]);
    send("").fails(1, &["same secret"]);
    sandbox.run(&format!("tensorwire send missing.twr {address}")).fails(1, &["missing.twr"]);
    send("right").ok();
    recv.wait().ok();
    sandbox.run("tensorwire diff model.twr out.twr").ok();
}

#[test]
fn listening_beyond_loopback_needs_a_secret_or_the_opt_out() {
    let sandbox = Sandbox::new();
    if !sandbox.has("network namespaces", "unshare -rn true") {
        return;
    }
    let recv = "unshare -rn tensorwire recv --listen 0.0.0.0:0 out.twr";
    sandbox.run(recv).fails(1, &["TENSORWIRE_SECRET", "--insecure"]);
    for allowed in [format!("TENSORWIRE_SECRET=x {recv}"), format!("{recv} --insecure")] {
        assert!(sandbox.start(&allowed).address().starts_with("0.0.0.0:"));
    }
}

#[test]
fn a_bad_input_is_reported_on_both_sides() {
    let sandbox = Sandbox::new();
    let mut damaged = model(3);
    damaged[3 << 19] ^= 1;
    for (input, words) in
        [(damaged, ["damaged block", "w1"]), (b"<html>".into(), ["HTML", "in.twr"])]
    {
        sandbox.write("in.twr", input);
        let recv = sandbox.recv("out.twr");
        sandbox.run(&format!("tensorwire send in.twr {}", recv.address())).fails(1, &words);
        recv.wait().fails(1, &["the sender aborted", words[0], words[1]]);
        assert_eq!(sandbox.names(), ["in.twr"]);
    }
}

#[test]
fn the_sender_learns_why_it_was_refused() {
    let sandbox = Sandbox::with_model(32);
    let recv = sandbox.recv("out.twr --max-item-bytes 1000");
    let send = sandbox.run(&format!("tensorwire send model.twr {}", recv.address()));
    send.fails(1, &["the receiver aborted", "max_item_bytes"]);
    recv.wait().fails(1, &["--max-item-bytes"]);
    assert_eq!(sandbox.names(), ["model.twr"]);
}

#[test]
fn either_side_notices_that_the_other_died_or_stalled() {
    let sandbox = Sandbox::new();
    for (signal, cause) in [("KILL", "closed the connection"), ("STOP", "timed out")] {
        let (recv, send, _) = under_way(&sandbox, "--timeout 2");
        send.signal(signal);
        recv.wait().fails(1, &["the sender", cause]);

        let (recv, send, _) = under_way(&sandbox, "--timeout 2");
        recv.signal(signal);
        send.wait_with_input_open().fails(1, &["the receiver", cause]);
        assert_eq!(sandbox.names(), [""; 0]);
    }
}

#[test]
fn slowness_is_not_taken_for_death() {
    let sandbox = Sandbox::with_model(32);
    if !sandbox.has_strace() {
        return;
    }
    let (recv, mut send, rest) = under_way(&sandbox, "--timeout 2");
    let slow_receivers = [
        "strace -f --seccomp-bpf -o /dev/null -e fsync -e inject=fsync:delay_enter=4s:when=1 RECV synced.twr",
        "RECV - | (read -rN1; sleep 4; cat > /dev/null)",
    ];
    let pairs = slow_receivers.map(|script| {
        let recv = sandbox
            .start(&script.replace("RECV", "tensorwire recv --timeout 2 --listen 127.0.0.1:0"));
        [sandbox.start(&format!("tensorwire send model.twr {} --timeout 2", recv.address())), recv]
    });
    thread::sleep(Duration::from_secs(4));
    send.feed(&rest);
    for job in [send, recv].into_iter().chain(pairs.into_iter().flatten()) {
        job.wait().ok();
    }
}

#[test]
fn only_a_matching_confirmation_is_success() {
    let sandbox = Sandbox::with_model(1);
    let listener = Listener::bind("127.0.0.1:0", &NetOptions::default()).unwrap();
    for (length_error, chain_error, finished, cause) in [
        (0, 0, true, None),
        (64, 0, true, Some("does not match")),
        (0, 1, true, Some("does not match")),
        (0, 0, false, Some("closed the connection")),
    ] {
        let send = sandbox.start(&format!("tensorwire send model.twr {}", listener.local_addr()));
        let mut reader = Reader::new(listener.accept().unwrap().into_stream());
        while reader.read_item().unwrap().is_some() {}
        let summary = reader.summary().unwrap();

        let mut reply = Writer::new(reader.into_parts().0);
        let (length, chain) = (summary.byte_len() + length_error, summary.chain() ^ chain_error);
        for (key, number) in [("length", length), ("added later", 0), ("chain", chain)] {
            reply.write_item(&Item::keyed(key, Value::from(number))).unwrap();
        }
        if finished { reply.finish().map(drop) } else { reply.flush() }.unwrap();
        drop(reply);
        match cause {
            Some(cause) => send.wait().fails(1, &[cause]),
            None => _ = send.wait().ok(),
        }
    }
}
