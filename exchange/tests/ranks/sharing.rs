//! When ranks use shared memory and when TCP, and what they leave behind.

use std::fs::{self, File};
use std::process::Command;

use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};
use tensorwire_exchange::driver::{Item, Value};
use tensorwire_exchange::{ErrorKind, Job};

use crate::launch::{Launch, as_rank, has_program, threads};
use crate::namespaces::{Hosts, Namespace};

/// Trades more than a ring holds with every rank, and says how many links are in shared memory.
fn shared_links(job: &Job) -> usize {
    let item = |rank| Item::new(Value::Bytes(vec![rank as u8; 3 << 20]));
    (0..job.size()).for_each(|to| job.send(to, 0, &item(job.rank())).unwrap());
    (0..job.size()).for_each(|from| assert!(job.receive(from, 0).unwrap() == item(from)));
    let traffic = job.traffic();
    assert_eq!(traffic.link_count(), job.size() - 1);
    job.barrier().unwrap();
    traffic.shared_memory_link_count()
}

fn count_in(file: &str, word: &str) -> usize {
    fs::read_to_string(file).unwrap().matches(word).count()
}

#[test]
fn a_rank_that_has_turned_it_off_keeps_only_its_own_links_on_tcp() {
    let counts = threads(4, |options| {
        let share = options.rank() != 1;
        shared_links(&options.with_shared_memory(share).join().unwrap())
    });
    assert_eq!(counts, [2, 0, 2, 2]);
}

#[test]
fn ranks_share_memory_within_a_host_and_not_between_two() {
    if let Some(options) = as_rank() {
        return assert_eq!(shared_links(&options.join().unwrap()), 1);
    }
    let Some(hosts) = Hosts::new() else { return };
    hosts.launch(4, |rank| rank % 2).finish();
}

#[test]
fn containers_of_one_network_share_memory_with_no_dev_shm_or_process_in_common() {
    if let Some(options) = as_rank() {
        return assert_eq!(shared_links(&options.join().unwrap()), 1);
    }
    let (Some(pod), true) = (Namespace::new(), has_program("mount")) else { return };
    let mut launch = Launch::new();
    for rank in 0..2 {
        let mut container = pod.command("unshare");
        container.args(["--mount", "--ipc", "--pid", "--fork", "--kill-child", "sh", "-c"]);
        container.args([r#"mount -t tmpfs -o size=4k none /dev/shm && exec "$@""#, "-"]);
        launch.rank(container, rank, 2);
    }
    launch.finish();
}

#[test]
fn tcp_serves_a_rank_that_is_held_to_few_descriptors_or_small_files() {
    if let Some(options) = as_rank() {
        let limit = |resource, most| setrlimit(resource, Rlimit { current: most, maximum: most });
        let (rank, mut held) = (options.rank(), Vec::new());
        if rank == 0 {
            limit(Resource::Nofile, Some(100)).unwrap();
            held.extend((0..50).map(|_| File::open("/dev/null").unwrap()));
        } else if rank < 3 {
            limit(Resource::Fsize, Some(1 << 16)).unwrap();
        }
        // Whichever of ranks 1 and 2 listens cannot make the memory.
        return assert_eq!(shared_links(&options.join().unwrap()), 0);
    }
    let mut launch = Launch::new();
    (0..3).for_each(|rank| launch.rank(Command::new("env"), rank, 3));
    launch.finish();
}

#[test]
fn a_kill_leaves_no_memory_descriptor_or_name_behind() {
    if let Some(options) = as_rank() {
        let holdings = || {
            let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
            let names = count_in("/proc/net/unix", "@tensorwire");
            [count_in("/proc/self/maps", "memfd:tensorwire"), names, descriptors]
        };
        let ([.., descriptors], job) = (holdings(), options.join().unwrap());
        assert_eq!((shared_links(&job), holdings()[0]), (1, 4), "two rings, each mapped twice");
        if job.rank() == 1 {
            job.receive(0, 1).unwrap();
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let error =
            job.send(1, 1, &Item::new(Value::Null)).and_then(|()| job.barrier()).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Disconnected, Some(1)));
        drop(job);
        let is_clean = (0..3000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(10));
            holdings() == [0, 0, descriptors]
        });
        return assert!(is_clean, "{:?}", holdings());
    }
    // In a network of its own, the names are this job's alone.
    let (Some(host), mut launch) = (Namespace::new(), Launch::new()) else { return };
    (0..2).for_each(|rank| launch.rank(host.command("env"), rank, 2));
    launch.finish_but(Some(1));
}
