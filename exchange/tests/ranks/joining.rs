//! The ways to join, and the ranks that are turned away.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::{Barrier, Mutex};
use std::time::Duration;

use tempfile::TempDir;
use tensorwire_exchange::driver::net::{Listener, NetOptions};
use tensorwire_exchange::driver::{Item, Value};
use tensorwire_exchange::{Error, ErrorKind, Job, JoinOptions, Result, within};

use crate::launch::{Launch, as_rank, has_program, side_by_side, sockets, threads};
use crate::namespaces::Namespace;

const SOON: Duration = Duration::from_secs(2);

fn roll_call(job: Result<Job>) {
    let job = job.unwrap();
    let expected = Vec::from_iter((0..job.size() as u8).map(|rank| vec![rank]));
    assert_eq!(job.all_gather(&[job.rank() as u8]).unwrap(), expected);
}

fn join_by_all_gather(options: Vec<JoinOptions>) -> Vec<Result<Job>> {
    let (cards, all_in) =
        (Mutex::new(vec![Vec::new(); options.len()]), Barrier::new(options.len()));
    side_by_side(options, |options| {
        options.join_all_gather(|card| {
            cards.lock().unwrap()[options.rank()] = card.to_vec();
            all_in.wait();
            Ok(cards.lock().unwrap().clone())
        })
    })
}

#[test]
fn by_the_callers_all_gather() {
    let options = (0..4).map(|rank| JoinOptions::new(rank, 4).with_host("127.0.0.1"));
    side_by_side(join_by_all_gather(options.collect()), roll_call);
}

#[test]
fn a_rank_may_leave_as_soon_as_it_has_joined() {
    for _ in 0..10 {
        let over_streams = side_by_side(sockets(6).into_iter().enumerate(), |(rank, ends)| {
            let ends = ends.into_iter().map(|(peer, end)| (peer, end.try_clone().unwrap(), end));
            JoinOptions::new(rank, 6).join_streams(ends)?.leave()
        });
        let over_tcp = threads(6, |options| options.join()?.leave());
        assert_eq!([over_streams, over_tcp].concat(), vec![Ok(()); 12]);
    }
}

#[test]
fn by_a_list_of_addresses_with_a_late_rank_and_a_stray_caller() {
    if let Some(options) = as_rank() {
        if options.rank() == 1 {
            let stray = (0..500).find_map(|_| {
                std::thread::sleep(Duration::from_millis(20));
                TcpStream::connect("127.0.0.1:7000").ok()
            });
            stray.unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        }
        return roll_call(
            options.with_addresses((7000..7003).map(|port| format!("127.0.0.1:{port}"))).join(),
        );
    }
    // Fixed ports are free only in a network of the test's own.
    let (Some(host), mut launch) = (Namespace::new(), Launch::new()) else { return };
    (0..3).for_each(|rank| launch.rank(host.command("env"), rank, 3));
    launch.finish();
}

#[test]
fn under_torchrun() {
    if let Some(options) = as_rank() {
        assert_eq!(options.size(), 3);
        return roll_call(options.join());
    }
    let (Some(host), true) = (Namespace::new(), has_program("torchrun")) else { return };
    let (mut launch, mut torchrun) = (Launch::new(), host.command("torchrun"));
    torchrun.args(["--nproc-per-node=3", "--master-addr=127.0.0.1", "--no-python"]);
    launch.start(torchrun);
    launch.finish();
}

#[test]
fn cards_of_an_earlier_run_block_no_other_and_a_good_run_leaves_none() {
    let folder = TempDir::new().unwrap();
    let join = |rank, epoch| {
        let options = JoinOptions::new(rank, 3).with_epoch(epoch).with_join_timeout(10 * SOON);
        options.with_folder(folder.path()).join()
    };
    // The other ranks find rank 1's old card before its new one.
    let join_late = |epoch| {
        side_by_side(0..3, |rank| {
            std::thread::sleep(SOON / 10 * u32::from(rank == 1));
            roll_call(join(rank, epoch));
        });
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    };
    let crash = || {
        side_by_side(side_by_side(0..3, |rank| join(rank, 1)), |job| job.unwrap().abort("a crash"));
        let mut cards = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
        cards.find(|card| card.extension().unwrap() == "1").unwrap()
    };
    for epoch in [0, 1, 2] {
        crash();
        join_late(epoch);
    }
    fs::write(crash(), b"TWRK\x01\0").unwrap();
    join_late(1);

    // The old card's port now belongs to a listener with another secret.
    let squatter = Listener::bind("127.0.0.1:0", &NetOptions::default().with_secret("s")).unwrap();
    let (card, address) = (crash(), squatter.local_addr().to_string());
    let greeting = &fs::read(&card).unwrap()[..42];
    fs::write(card, [greeting, &borsh::to_vec(&address).unwrap()].concat()).unwrap();
    join_late(1);
}

#[test]
fn a_running_rank_keeps_its_place_in_a_folder_until_its_job_fails() {
    let folder = TempDir::new().unwrap();
    let options = |rank| JoinOptions::new(rank, 2).with_epoch(1).with_folder(folder.path());
    let running = side_by_side(0..2, |rank| options(rank).join().unwrap());
    for (intruder, cause) in [
        (options(1), "a running job"),
        (options(1).with_secret("another"), "a running job"),
        (options(1).with_epoch(0), "stale"),
    ] {
        let error = intruder.join().unwrap_err();
        assert!(error.kind() == ErrorKind::Refused && error.message().contains(cause), "{error}");
    }
    side_by_side(&running, |job| job.barrier().unwrap());
    running[0].abort("a crash");
    side_by_side(0..2, |rank| roll_call(options(rank).join()));
}

#[test]
fn a_rank_of_an_earlier_run_gets_no_link() {
    let folders = [(); 2].map(|()| TempDir::new().unwrap());
    let [old, new] = folders.each_ref().map(|folder| {
        let options = |rank| JoinOptions::new(rank, 3).with_folder(folder.path());
        side_by_side(0..3, |rank| options(rank).with_timeout(SOON).join().unwrap())
    });
    for card in folders[1].path().read_dir().unwrap().map(Result::unwrap) {
        fs::copy(card.path(), folders[0].path().join(card.file_name())).unwrap();
    }
    // Joining does not link these two.
    let error = old[1].send(2, 0, &Item::new(Value::Null)).unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Refused, Some(2)));
    let error = within(Duration::ZERO, || new[2].receive(1, 0)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    side_by_side(&new, |job| job.barrier().unwrap());
}

#[test]
fn a_rank_that_differs_is_refused_and_nobody_hangs() {
    type Change = fn(JoinOptions) -> JoinOptions;
    let changes: [(Change, _); 4] = [
        (|options| options.with_secret("wrong"), "secret"),
        (|options| options.with_epoch(1), "epoch 1 is stale"),
        (|options| options.with_job("another"), "another"),
        (|_| JoinOptions::new(1, 3).with_secret("right").with_epoch(2), "3"),
    ];
    side_by_side(changes, |(change, cause)| {
        let options = |rank| {
            let options = JoinOptions::new(rank, 2).with_secret("right").with_epoch(2);
            if rank == 1 { change(options) } else { options }.with_join_timeout(SOON)
        };
        let check = |outcomes: Vec<Result<Job>>| {
            let errors: Vec<Error> = outcomes.into_iter().map(Result::unwrap_err).collect();
            let tells = |e: &Error| e.kind() == ErrorKind::Refused && e.to_string().contains(cause);
            assert!(errors.iter().any(tells), "{errors:?}");
        };
        check(join_by_all_gather(vec![options(0), options(1)]));
        check(side_by_side(sockets(2).into_iter().enumerate(), |(rank, ends)| {
            let ends = ends.into_iter().map(|(peer, end)| (peer, end.try_clone().unwrap(), end));
            options(rank).with_timeout(SOON).join_streams(ends)
        }));
        // Jobs of different names do not see each other in a folder.
        let folder = TempDir::new().unwrap();
        if cause != "another" {
            check(side_by_side(0..2, |rank| options(rank).with_folder(folder.path()).join()));
        }
    });
}

#[test]
fn another_protocol_version_or_a_senseless_greeting_is_refused() {
    // After an empty job name: epoch, size, rank and time-out.
    let restless = [0u64, 2, 1, 0].map(u64::to_le_bytes).concat();
    for (greeting, expected) in [
        (b"TWRK\x01\0".to_vec(), "rank 1: speaks protocol version 1, not 2"),
        ([b"TWRK\x02\0\0\0\0\0", &restless[..]].concat(), "rank 1: has a time-out under 10 ms"),
    ] {
        let options = NetOptions::default().with_greeting(greeting);
        let listener = Listener::bind("127.0.0.1:0", &options).unwrap();
        let addresses = ["127.0.0.1:0".to_owned(), listener.local_addr().to_string()];
        let error = JoinOptions::new(0, 2).with_addresses(addresses).join().unwrap_err();
        assert_eq!(error.to_string(), expected);
    }
}

#[test]
fn a_rank_that_never_comes_or_never_answers_is_named() {
    threads(3, |options| {
        if options.rank() != 2 {
            let error = options.with_join_timeout(SOON).join().unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(2)));
        }
    });
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let addresses = ["127.0.0.1:0".to_owned(), silent.local_addr().unwrap().to_string()];
    let options = JoinOptions::new(0, 2).with_timeout(SOON / 10).with_join_timeout(SOON / 10);
    let error = options.with_addresses(addresses).join().unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)));
}

#[test]
fn senseless_options_are_refused_at_once() {
    let pair = || JoinOptions::new(0, 2);
    for options in [
        JoinOptions::new(1, 1),
        pair(),
        pair().with_addresses(["127.0.0.1:0"]),
        JoinOptions::new(0, 1).with_timeout(Duration::ZERO),
    ] {
        assert_eq!(options.join().unwrap_err().kind(), ErrorKind::Invalid, "{options:?}");
    }
}

#[test]
fn only_loopback_needs_no_secret() {
    if let Some(options) = as_rank() {
        let exposed = options.with_listen("0.0.0.0:0");
        assert_eq!(exposed.join().unwrap_err().kind(), ErrorKind::Refused);
        roll_call(exposed.clone().with_secret("a secret").join());
        return roll_call(exposed.with_insecure(true).join());
    }
    let (Some(host), mut launch) = (Namespace::new(), Launch::new()) else { return };
    launch.rank(host.command("env"), 0, 1);
    launch.finish();
}
