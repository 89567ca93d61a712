//! Publishers and workers on simulated time, under seeded schedules of loss, delay and restart.
//!
//! Whatever happens, a worker holds what it held, or exactly one published version on all its
//! ranks. When the faults stop, it makes progress however fast versions come, and it ends with the
//! last.

mod network;
mod requests;
mod trainers;
mod worker;

use std::iter;
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use tensorwire_blocking_driver::{spread, threads};

use self::network::Network;
use self::trainers::{History, Trainers};
use self::worker::Worker;
use crate::threads::lock;

struct World {
    rng: Rng,
    history: History,
    trainers: Option<Trainers>,
    workers: Vec<Worker>,
    network: Network,
    seen: Seen,
}

/// How often each rare path was taken, to show that the schedules reach it.
#[derive(Debug, Default)]
struct Seen {
    applied: usize,
    chains: usize,
    repairs: usize,
    gone: usize,
    damaged: usize,
    goals: usize,
}

impl Seen {
    fn add(&mut self, other: Self) {
        self.applied += other.applied;
        self.chains += other.chains;
        self.repairs += other.repairs;
        self.gone += other.gone;
        self.damaged += other.damaged;
        self.goals += other.goals;
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let workers = (0..rng.usize(1..=3)).map(|_| Worker::new(&mut rng)).collect();
        Self {
            rng,
            history: History::new(),
            trainers: None,
            workers,
            network: Network::default(),
            seen: Seen::default(),
        }
    }

    /// Lets everyone act once. A version is begun with a chance of one in `period`.
    fn tick(&mut self, period: Option<u32>, is_lossy: bool) {
        let Self { rng, history, trainers, workers, network, seen } = self;
        if let Some(trainers) = trainers {
            let publishes = period.is_some_and(|period| rng.u32(..period) == 0);
            trainers.tick(rng, history, publishes);
        }
        network.tick(rng, trainers.as_mut(), workers, is_lossy, seen);
        workers.iter_mut().for_each(|worker| worker.tick(rng, history, seen));
    }

    fn upset(&mut self) {
        let (rng, number) = (&mut self.rng.fork(), self.rng.usize(..self.workers.len()));
        match self.rng.u32(..120) {
            0 => {
                self.network.cut(&mut self.workers, None, |_| true);
                self.trainers = None;
            }
            1 => {
                self.network.forget(number, self.trainers.as_mut());
                self.workers[number] = Worker::new(rng);
            }
            2..5 => self.network.cut(&mut self.workers, self.trainers.as_mut(), |_| rng.bool()),
            5..8 => self.workers[number].alter(rng),
            8..40 => self.start_trainers(),
            _ => {}
        }
    }

    fn start_trainers(&mut self) {
        self.trainers.get_or_insert_with(|| Trainers::new(&mut self.rng));
    }

    fn run_until(&mut self, what: &str, period: Option<u32>, is_done: impl Fn(&Self) -> bool) {
        for _ in 0..3000 {
            if is_done(self) {
                return;
            }
            self.tick(period, false);
        }
        panic!("never {what}");
    }

    fn run(mut self) -> Seen {
        let period = Some([1, 3, 10, 30][self.rng.usize(..4)]);
        for _ in 0..self.rng.usize(20..120) {
            self.upset();
            self.tick(period, true);
        }
        self.start_trainers();
        let before = Vec::from_iter(self.workers.iter().map(Worker::holds));
        self.run_until("caught up with a busy publisher", period, |world| {
            world.workers.iter().zip(&before).all(|(worker, before)| worker.holds() != *before)
        });
        self.run_until("fell quiet", None, |world| {
            let newest = world.trainers.as_ref().and_then(Trainers::newest);
            let is_served = |worker: &Worker| worker.is_connected() && worker.holds() == newest;
            world.workers.iter().all(is_served)
        });

        // A version that is published just before closing still arrives.
        self.run_until("published", Some(1), |it| it.trainers.as_ref().unwrap().newest().is_none());
        self.run_until("committed", None, |it| it.trainers.as_ref().unwrap().newest().is_some());
        let last = self.trainers.as_mut().unwrap().close();
        self.run_until("ended", None, |world| {
            world.workers.iter().all(|worker| worker.has_ended() && worker.holds() == last)
        });
        self.seen
    }
}

#[test]
fn no_worker_ever_holds_a_mix_and_all_catch_up() {
    let count = std::env::var("TENSORWIRE_SCHEDULES").map_or(2000, |it| it.parse().unwrap());
    let (seen, next) = (Mutex::new(Seen::default()), AtomicU64::new(0));
    spread(threads(), &|| {
        for seed in iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&it| it < count) {
            let run = catch_unwind(|| World::new(seed).run());
            lock(&seen).add(run.unwrap_or_else(|_| panic!("in schedule {seed}")));
        }
    });
    let seen = seen.into_inner().unwrap();
    println!("{seen:?}");
    let Seen { applied, chains, repairs, gone, damaged, goals } = seen;
    assert!(
        [applied, chains, repairs, gone, damaged, goals].iter().all(|&it| it as u64 > count / 20)
    );
}
