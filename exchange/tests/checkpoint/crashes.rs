//! A save that is killed or fails leaves the previous checkpoint, and the next one tidies up.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use tempfile::TempDir;
use tensorwire_exchange::checkpoint::{Checkpoint, SaveOptions, State, Writer, save};
use tensorwire_exchange::driver::{Item, Value};
use tensorwire_exchange::{ErrorKind, JoinOptions};

use crate::support::*;

const RANKS: usize = 3;
/// Set for the ranks of the job that is killed: its rank, its scratch folder and the checkpoint's.
const ROLE: [&str; 3] =
    ["TENSORWIRE_TEST_RANK", "TENSORWIRE_TEST_SCRATCH", "TENSORWIRE_TEST_FOLDER"];

fn weights(mesh: &str) -> [Weight; 2] {
    [weight("w", &[90, 100], mesh, "shard:1"), weight("b", &[100], mesh, "replicate")]
}

fn stored_step(folder: &Path) -> u32 {
    let checkpoint = Checkpoint::open(folder).unwrap();
    checkpoint.verify().unwrap();
    let step = checkpoint.read(&checkpoint.entry(&["step"].into()).unwrap()).unwrap();
    step.as_value().and_then(Value::as_int).unwrap()
}

/// Saves step after step, and leaves a file in `scratch` for each save that has returned.
fn train(rank: usize, scratch: &Path, folder: &Path) {
    let job = JoinOptions::new(rank, RANKS).with_folder(scratch.join("join")).join().unwrap();
    let weights = weights("x=3");
    for step in 0..10_000 {
        let tiles = weights.each_ref().map(|weight| weight.tiles(rank, step));
        let counter = State::common(Item::keyed("step", Value::from(step)));
        let state = [weights[0].state(&tiles[0]), counter, weights[1].state(&tiles[1])];
        save(&job, folder, &state, &SaveOptions::default()).unwrap();
        fs::write(scratch.join(step.to_string()), "").unwrap();
    }
}

/// A rank's process, which is killed when this is dropped.
struct Rank(Child);

impl Drop for Rank {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn wait_for(file: &Path) -> Instant {
    let start = Instant::now();
    while !file.exists() {
        assert!(start.elapsed() < Duration::from_secs(120), "no {file:?}");
        thread::sleep(Duration::from_millis(1));
    }
    Instant::now()
}

#[test]
fn a_save_killed_at_any_moment_leaves_a_whole_checkpoint() {
    if let [Ok(rank), Ok(scratch), Ok(folder)] = ROLE.map(env::var) {
        return train(rank.parse().unwrap(), scratch.as_ref(), folder.as_ref());
    }
    let (folder, mut rng, mut untidy) = (TempDir::new().unwrap(), Rng::with_seed(7), 0);
    for _ in 0..24 {
        let scratch = TempDir::new().unwrap();
        fs::create_dir(scratch.path().join("join")).unwrap();
        let start = |rank: usize| {
            let role =
                [rank.to_string().into(), scratch.path().into(), folder.path().to_path_buf()];
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["--exact", thread::current().name().unwrap()]);
            Rank(command.envs(ROLE.iter().zip(role)).stdout(Stdio::null()).spawn().unwrap())
        };
        let mut ranks: Vec<_> = (0..RANKS).map(start).collect();
        // The moment is a seeded share of the time that the last save took.
        let [first, second] = ["0", "1"].map(|step| wait_for(&scratch.path().join(step)));
        thread::sleep((second - first).mul_f64(rng.f64() * 1.5));
        rng.shuffle(&mut ranks);
        if rng.bool() {
            // The others meet the loss of one rank, and may act on it.
            ranks.pop();
            thread::sleep((second - first).mul_f64(rng.f64()));
        }
        ranks.iter_mut().for_each(|rank| _ = rank.0.kill());
        drop(ranks);

        let returned =
            (0..).take_while(|step: &u32| scratch.path().join(step.to_string()).exists());
        let (returned, step) = (returned.last().unwrap(), stored_step(folder.path()));
        assert!(step == returned || step == returned + 1, "step {step} after {returned}");
        job(2, |group| load_weights(group, folder.path(), &weights("x=2"), step).unwrap());
        untidy += usize::from(files(folder.path()).len() > 1 + RANKS);
    }
    println!("{untidy} kills left files behind");
    job(2, |group| save_weights(group, folder.path(), &weights("x=2"), 0).unwrap());
    assert_eq!(files(folder.path()).len(), 3);
}

#[test]
fn a_save_removes_our_stale_files_and_no_others() {
    let (folder, other) = (saved(3, &weights("x=3"), 1), saved(3, &weights("x=3"), 2));
    let (own, other) = (files(folder.path()), files(other.path()));
    let at = |name: &str| folder.path().join(name);
    // What a killed save leaves, and a file of the previous one that is too damaged to tell.
    fs::copy(&other[1], folder.path().join(other[1].file_name().unwrap())).unwrap();
    fs::copy(&other[2], at(".tensorwire-AbCdEf.tmp")).unwrap();
    fs::write(&own[2], "damaged").unwrap();

    let texts =
        ["config.json", "shard-00000-0123456789abcdef.twr", ".tensorwire-others.tmp"].map(at);
    texts.iter().for_each(|path| fs::write(path, "the user's").unwrap());
    let copies = ["backup.twr", "shard-00001-00000000000000ff.twr"].map(at);
    copies.iter().for_each(|path| _ = fs::copy(&own[1], path).unwrap());

    job(2, |group| save_weights(group, folder.path(), &weights("x=2"), 3).unwrap());
    assert!(texts.iter().chain(&copies).all(|path| path.exists()));
    assert_eq!(files(folder.path()).len(), 3 + texts.len() + copies.len());
    job(3, |group| load_weights(group, folder.path(), &weights("x=3"), 3).unwrap());
}

#[test]
fn a_manifest_that_is_not_ours_is_not_replaced() {
    let folder = TempDir::new().unwrap();
    let manifest = folder.path().join("manifest.twr");
    fs::write(&manifest, "the user's").unwrap();
    for outcome in job(2, |group| save_weights(group, folder.path(), &weights("x=2"), 1)) {
        assert_refused(outcome, ErrorKind::Invalid, "manifest.twr");
    }
    assert_eq!(fs::read_to_string(&manifest).unwrap(), "the user's");
    assert_eq!(files(folder.path()), [manifest]);
}

#[test]
fn a_save_that_fails_leaves_the_folder_as_it_was() {
    let (folder, elsewhere) = (saved(2, &weights("x=2"), 1), TempDir::new().unwrap());
    let before = files(folder.path());
    let missing = elsewhere.path().join("missing");
    for (second, kind, cause) in
        [(&*missing, ErrorKind::Io, "missing"), (elsewhere.path(), ErrorKind::Damaged, "share")]
    {
        let folders = [folder.path(), second];
        for outcome in
            job(2, |group| save_weights(group, folders[group.rank()], &weights("x=2"), 2))
        {
            assert_refused(outcome, kind, cause);
        }
        assert_eq!(files(folder.path()), before);
    }
    job(2, |group| load_weights(group, folder.path(), &weights("x=2"), 1).unwrap());
}

#[test]
fn of_two_saves_to_a_folder_the_later_takes_over() {
    let folder = TempDir::new().unwrap();
    let first = Writer::create(&folder, 3, &quick()).unwrap();
    job(2, |group| save_weights(group, folder.path(), &weights("x=2"), 1).unwrap());
    assert_refused(first.finish(), ErrorKind::Replaced, "taken over");
    assert_eq!(files(folder.path()).len(), 3);
    job(2, |group| load_weights(group, folder.path(), &weights("x=2"), 1).unwrap());
}
