//! Ranks that die, stop, are cut off, give up or are merely slow.

use std::error::Error as _;
use std::io;
use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Signal, getpid, kill_process};
use tensorwire_exchange::driver::{Item, ItemPath, Key, Value};
use tensorwire_exchange::{Error, ErrorKind, JoinOptions, Reshard, within};

use crate::arrays::{placed, tensor, tiles, tiles_mut};
use crate::launch::{Launch, as_rank, threads, threads_both_ways};
use crate::namespaces::Hosts;

const TIMEOUT: Duration = Duration::from_secs(3);
const SIZE: usize = 6;
/// A sender in the middle of the tree of collectives, to which some ranks have no link.
const VICTIM: usize = 1;

/// Updates ranks 3 to 5 from ranks 0 to 2 again and again. The victim does `strike` when it is a
/// quarter of the way through the second update.
fn survive(options: JoinOptions, expected: ErrorKind, strike: impl FnOnce() + Send) {
    let job = options.with_timeout(TIMEOUT).join().unwrap();
    let (rank, shape, tile_len) = (job.rank(), [3000, 6000], 6_000_000);
    let from = [tensor("w", placed(&shape, "x=3", 0, "shard:0"))];
    let to = [tensor("w", placed(&shape, "x=3", 3, "shard:1"))];
    let mut plan = Reshard::new(&job, &from, &to).unwrap();
    let filled = |holds: bool, version: u64| vec![[version as u32].repeat(tile_len); holds.into()];
    let mut held = filled(rank >= 3, 0);
    thread::scope(|scope| {
        if rank == VICTIM {
            scope.spawn(|| {
                while job.traffic().bytes_sent() < 5 * tile_len as u64 {
                    thread::sleep(Duration::from_micros(200));
                }
                strike();
            });
        }
        let failure = (1..1000).find_map(|version| {
            let (source, since) = (filled(rank < 3, version), Instant::now());
            let outcome = plan.update(version, &tiles(&source), &mut tiles_mut(&mut held));
            outcome.err().map(|error| (error, since.elapsed()))
        });
        let (error, waited) = failure.unwrap();
        assert_eq!((error.kind(), error.rank()), (expected, Some(VICTIM)), "{error}");
        assert!(error.to_string().starts_with("rank 1: ") && waited < 3 * TIMEOUT, "{waited:?}");
        assert!(held == filled(rank >= 3, plan.version().unwrap_or(0)));
        assert_eq!(job.barrier(), Err(error));
    });
}

fn signalled(signal: Signal, expected: ErrorKind) {
    if let Some(options) = as_rank() {
        return survive(options, expected, || kill_process(getpid(), signal).unwrap());
    }
    for shares_memory in ["0", "1"] {
        let mut launch = Launch::new();
        for rank in 0..SIZE {
            let mut wrapper = Command::new("env");
            wrapper.env("TENSORWIRE_SHARED_MEMORY", shares_memory);
            launch.rank(wrapper, rank, SIZE);
        }
        launch.finish_but(Some(VICTIM));
    }
}

#[test]
fn a_killed_rank_is_named_by_every_survivor() {
    signalled(Signal::KILL, ErrorKind::Disconnected);
}

#[test]
fn a_stopped_rank_is_named_by_every_survivor() {
    signalled(Signal::STOP, ErrorKind::TimedOut);
}

#[test]
fn a_rank_that_is_cut_off_is_named_by_every_survivor() {
    if let Some(options) = as_rank() {
        let unplug = || _ = Command::new("ip").args(["link", "set", "wire", "down"]).status();
        return survive(options, ErrorKind::TimedOut, unplug);
    }
    let Some(hosts) = Hosts::new() else { return };
    hosts.launch(SIZE, |rank| usize::from(rank == VICTIM)).finish_but(Some(VICTIM));
}

#[test]
fn a_rank_that_computes_past_the_time_out_has_not_failed() {
    let outcomes = threads(3, |options| {
        // The slow rank must ping at the pace that the others need, not at its own.
        let is_slow = options.rank() == 2;
        let job = options.with_timeout(if is_slow { 100 * TIMEOUT } else { TIMEOUT / 2 }).join()?;
        if is_slow {
            thread::sleep(TIMEOUT);
        }
        job.barrier()
    });
    assert_eq!(outcomes, [Ok(()), Ok(()), Ok(())]);
}

#[test]
fn an_abort_or_a_departure_reaches_ranks_with_no_link_to_it() {
    for kind in [ErrorKind::Aborted, ErrorKind::Left] {
        threads_both_ways(7, |options| {
            let job = options.join().unwrap();
            // Rank 6 goes on only once every other is done with joining.
            if job.rank() != 6 {
                job.gather(&[]).and_then(|_| job.barrier()).map_or_else(
                    |error| assert_eq!((error.kind(), error.rank()), (kind, Some(6))),
                    |()| panic!("the barrier passed without rank 6"),
                );
            } else if job.gather(&[]).is_ok() && kind == ErrorKind::Aborted {
                job.abort("out of data");
            }
        });
    }
}

#[test]
fn ranks_go_on_after_another_has_left() {
    threads_both_ways(3, |options| {
        let (job, item) = (options.join().unwrap(), Item::new(Value::Null));
        let Some(rest) = job.subgroup([1, 2]).unwrap() else {
            job.send(1, 0, &item).unwrap();
            return job.leave().unwrap();
        };
        let error = job.receive(0, 1).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Left, Some(0)));
        if job.rank() == 1 {
            assert_eq!(job.receive(0, 0), Ok(item));
        }
        rest.barrier().unwrap();
    });
}

#[test]
fn an_interrupted_receive_can_be_repeated_and_an_interrupted_collective_fails_the_job() {
    threads_both_ways(2, |options| {
        let (pressed, item) = (Arc::new(AtomicBool::new(false)), Item::new(Value::Null));
        let key = pressed.clone();
        let job = options.with_interrupt(move || key.swap(false, Relaxed)).join().unwrap();
        let error = if job.rank() == 0 {
            pressed.store(true, Relaxed);
            assert_eq!(job.receive(1, 0).unwrap_err().kind(), ErrorKind::Interrupted);
            job.send(1, 0, &item).unwrap();
            assert_eq!(job.receive(1, 0), Ok(item));
            pressed.store(true, Relaxed);
            job.barrier().unwrap_err()
        } else {
            job.send(0, 0, &job.receive(0, 0).unwrap()).unwrap();
            job.receive(0, 0).unwrap_err()
        };
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Interrupted, Some(0)));
    });
}

#[test]
fn a_call_that_needs_a_rank_that_has_left_fails_no_other_call() {
    threads_both_ways(4, |options| {
        let (job, item) = (options.join().unwrap(), Item::new(Value::Null));
        let Some(rest) = job.subgroup(0..3).unwrap() else { return job.leave().unwrap() };
        // Only rank 1 ever had a link to rank 3.
        for outcome in [job.barrier(), job.receive(3, 0).map(drop), job.send(3, 0, &item)] {
            let error = outcome.unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Left, Some(3)), "{error}");
        }
        rest.barrier().and(job.leave()).unwrap();
    });
}

#[test]
fn a_time_out_names_the_late_rank_however_far_away_it_is() {
    // The ranks that have a time-out: all, or one on the other side of the tree.
    for impatient in [0..7, 3..4] {
        let all_failed = Barrier::new(7);
        threads(7, |options| {
            let job = options.join().unwrap();
            let timeout = if impatient.contains(&job.rank()) { TIMEOUT / 3 } else { Duration::MAX };
            let error = match job.rank() {
                6 => job.receive(6, 0).unwrap_err(),
                _ => within(timeout, || job.barrier()).unwrap_err(),
            };
            all_failed.wait();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(6)), "{error}");
            assert_eq!(job.barrier(), Err(error));
        });
    }
}

#[test]
fn unread_messages_past_the_limit_fail_the_job_and_name_their_receiver() {
    for receiver in [0, 1] {
        threads_both_ways(2, |options| {
            let job = options.with_max_unread_bytes(1 << 20).join().unwrap();
            let item = |len| Item::new(Value::Bytes(vec![0; len]));
            // What has been received no longer counts, and one message may be of any size.
            for _ in 0..3 {
                if job.rank() == 0 {
                    job.send(receiver, 0, &item(2 << 20)).unwrap();
                }
                job.barrier().unwrap();
                if job.rank() == receiver {
                    job.receive(0, 0).unwrap();
                }
                job.barrier().unwrap();
            }
            let count = if job.rank() == 0 { 5000 } else { 0 };
            let flood = (0..count).try_for_each(|_| job.send(receiver, 0, &item(1)));
            let error = flood.and_then(|()| job.receive(1 - job.rank(), 1)).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::OverLimit, Some(receiver)));
        });
    }
}

#[test]
fn an_errors_place_and_cause_reach_every_rank() {
    let path = ItemPath::from_iter([Key::from("layers"), Key::from(3)]);
    threads(3, |options| {
        let job = options.join().unwrap();
        let own = Error::from(io::Error::from_raw_os_error(28)).with_file("shard").with_offset(64);
        let own = own.with_path(path.clone());
        let error = job.agree(if job.rank() == 2 { Err(own) } else { Ok(()) }).unwrap_err();
        let place = (error.rank(), error.file(), error.path(), error.offset());
        assert_eq!(place, (Some(2), Some("shard".as_ref()), Some(&path), Some(64)));
        let cause = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
        assert_eq!((error.kind(), cause.kind()), (ErrorKind::Io, io::ErrorKind::StorageFull));
    });
}
