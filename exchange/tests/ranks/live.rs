//! Live weights over real sockets. The schedules of faults are in the crate's simulation.

use std::sync::Barrier;
use std::time::Duration;

use tensorwire_exchange::live::{LiveOptions, Publisher, Subscriber};
use tensorwire_exchange::{ErrorKind, Job};

use crate::arrays::{contents, placed, tensor, tiles, tiles_mut};
use crate::launch::threads_both_ways;

const PATIENCE: Duration = Duration::from_secs(60);
const CASES: [(&str, &[u64], &str, &str); 5] = [
    ("columns", &[400, 500], "shard:0,shard:1", "shard:1"),
    ("rows", &[90, 50], "replicate,shard:0", "shard:0"),
    ("few", &[2, 3, 2], "shard:2,shard:0", "shard:0"),
    ("scalar", &[], "replicate,replicate", "replicate"),
    ("empty", &[0, 3], "shard:0,shard:1", "replicate"),
];

#[test]
fn a_worker_of_three_ranks_follows_four_trainers_through_a_repair_to_the_end() {
    let applied = Barrier::new(7);
    threads_both_ways(7, |options| {
        let job = options.join().unwrap();
        if job.rank() < 4 { train(&job, &applied) } else { serve(&job, &applied) }
    });
}

fn train(job: &Job, applied: &Barrier) {
    let group = job.subgroup(0..4).unwrap().unwrap();
    let tensors = CASES.map(|case| tensor(case.0, placed(case.1, "a=2,b=2", 0, case.2)));
    let publisher = Publisher::new(&group, &tensors, &LiveOptions::default()).unwrap();
    job.broadcast(0, publisher.address().as_bytes()).unwrap();
    for version in [3, 4, 9] {
        let mut weights = contents(&tensors, group.rank(), version as u32);
        let few = &tiles(&weights)[usize::from(group.rank() == 2)..];
        assert_eq!(publisher.publish(version, few).unwrap_err().rank(), Some(2));
        assert_eq!(publisher.publish(version, &tiles(&weights)), Ok(version));
        weights.iter_mut().for_each(|tile| tile.fill(0));
        if version < 9 {
            applied.wait();
        }
    }
    publisher.close(PATIENCE).unwrap();
    let reports = publisher.reports();
    assert!(reports.iter().map(|report| report.version()).eq([3, 4, 9]));
    assert!(reports.iter().all(|report| report.bytes() > 0 && report.bytes_saved() > 0));
}

fn serve(job: &Job, applied: &Barrier) {
    let group = job.subgroup(4..7).unwrap().unwrap();
    let targets = CASES.map(|case| tensor(case.0, placed(case.1, "c=3", 0, case.3)));
    let address = String::from_utf8(job.broadcast(0, &[]).unwrap()).unwrap();
    let subscriber = Subscriber::new(&address, Some(&group), Some(&targets), &Default::default());
    let (subscriber, mut held) = (subscriber.unwrap(), contents(&targets, group.rank(), 0));
    for version in [3, 4, 9] {
        if (version, group.rank()) == (4, 1) {
            held[0][7] ^= 1;
        }
        assert_eq!(subscriber.wait(PATIENCE), Ok(Some(version)));
        let update = subscriber.apply(&mut tiles_mut(&mut held)).unwrap();
        assert_eq!((update.version(), subscriber.version()), (version, Some(version)));
        assert!(held == contents(&targets, group.rank(), version as u32), "version {version}");
        if version < 9 {
            applied.wait();
        }
    }
    assert_eq!(subscriber.wait(PATIENCE).unwrap_err().kind(), ErrorKind::Closed);
}
