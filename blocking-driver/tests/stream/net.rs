//! The handshake and the listener, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use tensorwire_blocking_driver::ErrorKind;
use tensorwire_blocking_driver::net::{Listener, NetOptions, connect};

fn secret(secret: &str) -> NetOptions {
    NetOptions::default().with_secret(secret)
}

#[test]
fn both_ends_learn_each_others_greeting() {
    let listener = Listener::bind("127.0.0.1:0", &secret("s").with_greeting("listener")).unwrap();
    let dialled = connect(listener.local_addr(), &secret("s").with_greeting("dialer")).unwrap();
    assert_eq!(
        (dialled.greeting(), listener.accept().unwrap().greeting()),
        (&b"listener"[..], &b"dialer"[..])
    );
}

#[test]
fn different_secrets_are_refused_at_both_ends() {
    for (ours, theirs) in [("a", "b"), ("a", ""), ("", "b")] {
        let listener = Listener::bind("127.0.0.1:0", &secret(ours)).unwrap();
        let errors = [
            connect(listener.local_addr(), &secret(theirs)).unwrap_err(),
            listener.accept().unwrap_err(),
        ];
        assert!(
            errors
                .iter()
                .all(|error| error.kind() == ErrorKind::Refused
                    && error.message().contains("secret"))
        );
    }
}

#[test]
fn an_exposed_address_needs_a_secret() {
    assert_eq!(Listener::bind("0.0.0.0:0", &secret("")).unwrap_err().kind(), ErrorKind::Refused);
}

#[test]
fn strays_do_not_hold_up_a_peer() {
    let listener = Listener::bind("127.0.0.1:0", &secret("s")).unwrap();
    let mut silent: Vec<_> =
        (0..280).map(|_| TcpStream::connect(listener.local_addr()).unwrap()).collect();
    silent[279].write_all(b"GET / HTTP/1.1\r\n").unwrap();
    connect(listener.local_addr(), &secret("s").with_greeting("peer")).unwrap();
    let accepted = (0..=280).find_map(|_| listener.accept().ok());
    assert_eq!(accepted.unwrap().greeting(), b"peer");
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0, "the oldest was cut off");
    listener.close();
    assert!(
        (0..=281).any(|_| listener.accept().is_err_and(|error| error.kind() == ErrorKind::Misuse))
    );
}

#[test]
fn a_silent_listener_times_out() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let error =
        connect(silent.local_addr().unwrap(), &secret("").with_timeout(Duration::from_millis(50)));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_listener_goes_on_after_a_time_out() {
    let listener = Listener::bind("127.0.0.1:0", &secret("s")).unwrap();
    let waited = listener.accept_timeout(Duration::from_millis(10));
    assert_eq!(waited.unwrap_err().kind(), ErrorKind::TimedOut);
    connect(listener.local_addr(), &secret("s")).unwrap();
    listener.accept_timeout(Duration::from_secs(60)).unwrap();
}

/// Linux lets each thread have its own user, which the threads that it starts inherit.
#[cfg(target_os = "linux")]
mod users {
    use rustix::process::{Uid, geteuid};

    use super::*;

    fn as_user<T: Send>(user: u32, action: impl FnOnce() -> T + Send) -> T {
        let run = || {
            rustix::thread::set_thread_uid(Uid::from_raw(user)).unwrap();
            action()
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap())
    }

    #[test]
    fn without_a_secret_only_the_same_user_or_root_is_at_the_other_end() {
        if !geteuid().is_root() {
            assert!(std::env::var_os("CI").is_none(), "this test needs root");
            return eprintln!("skipped: only root can be other users");
        }
        let (plain, open, guarded) = (secret(""), secret("").with_insecure(true), secret("s"));
        for (host, listening, guest, dialling, admitted) in [
            (1001, &plain, 1001, &plain, true),
            (65534, &plain, 65534, &plain, true),
            (1001, &plain, 0, &plain, true),
            (1001, &plain, 1002, &plain, false),
            (1001, &plain, 1002, &open, false),
            (0, &plain, 1002, &plain, false),
            (0, &open, 1002, &plain, true),
            (1001, &open, 1002, &plain, false),
            (1001, &open, 1002, &open, true),
            (1001, &guarded, 1002, &guarded, true),
        ] {
            let listener = as_user(host, || Listener::bind("127.0.0.1:0", listening).unwrap());
            let dialled = as_user(guest, || connect(listener.local_addr(), dialling));
            for outcome in [dialled, listener.accept()] {
                let refusal = outcome.err().map(|error| error.kind());
                assert_eq!(refusal, (!admitted).then_some(ErrorKind::Refused), "{guest} to {host}");
            }
            as_user(host, || connect(listener.local_addr(), listening).unwrap());
            assert!(listener.accept().is_ok(), "the listener goes on");
        }
    }
}
