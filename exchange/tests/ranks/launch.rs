//! Starts the ranks of a test. Each is this program again, running only the test that started it,
//! in which [`as_rank`] then gives that rank's options.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tensorwire_exchange::{Job, JoinOptions};

use crate::namespaces::Namespace;

/// Set for ranks only.
const FOLDER: &str = "TENSORWIRE_TEST_FOLDER";
/// Past this, a job counts as hung.
const DEADLINE: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Transport {
    SharedMemory,
    Tcp,
    Pipes,
    #[cfg(feature = "mpi")]
    Mpi,
}

/// Makes one test for each transport from a function that every rank runs.
macro_rules! on_every_transport {
    ($($scenario:ident: $size:literal),+ $(,)?) => {$(
        mod $scenario {
            use $crate::launch::{Transport, processes};

            #[test]
            fn shared_memory() {
                processes(Transport::SharedMemory, $size, super::$scenario);
            }

            #[test]
            fn tcp() {
                processes(Transport::Tcp, $size, super::$scenario);
            }

            #[test]
            fn pipes() {
                processes(Transport::Pipes, $size, super::$scenario);
            }

            #[test]
            #[cfg(feature = "mpi")]
            fn mpi() {
                processes(Transport::Mpi, $size, super::$scenario);
            }
        }
    )+};
}
pub(crate) use on_every_transport;

/// Runs `rank_main` in `size` processes, all of which must succeed.
pub(crate) fn processes(transport: Transport, size: usize, rank_main: impl FnOnce(&Job)) {
    if let Some(options) = as_rank() {
        let job = match transport {
            Transport::SharedMemory => options.with_shared_memory(true).join(),
            Transport::Tcp => options.with_shared_memory(false).join(),
            Transport::Pipes => options.join_streams(open_pipes(&options)),
            #[cfg(feature = "mpi")]
            Transport::Mpi => options.join_mpi(),
        };
        let job = job.unwrap();
        rank_main(&job);
        return job.leave().unwrap();
    }
    let mut launch = Launch::new();
    #[cfg(feature = "mpi")]
    if transport == Transport::Mpi {
        let Some(host) = Namespace::new() else { return };
        launch.mpirun(&host, size, &[]);
        return launch.finish();
    }
    if transport == Transport::Pipes {
        for path in (0..size * size).map(|i| pipe_path(launch.folder.path(), i / size, i % size)) {
            rustix::fs::mkfifoat(rustix::fs::CWD, path, rustix::fs::Mode::RWXU).unwrap();
        }
    }
    (0..size).for_each(|rank| launch.rank(Command::new("env"), rank, size));
    launch.finish();
}

/// Runs `rank_main` on `size` threads, with options that meet in a folder.
pub(crate) fn threads<T: Send>(size: usize, rank_main: impl Fn(JoinOptions) -> T + Sync) -> Vec<T> {
    let folder = TempDir::new().unwrap();
    let options = (0..size).map(|rank| JoinOptions::new(rank, size).with_folder(folder.path()));
    side_by_side(options, rank_main)
}

/// As [`threads`], once over TCP and once through shared memory.
pub(crate) fn threads_both_ways(size: usize, rank_main: impl Fn(JoinOptions) + Sync) {
    for share in [false, true] {
        threads(size, |options| rank_main(options.with_shared_memory(share)));
    }
}

pub(crate) fn side_by_side<I: Send, T: Send>(
    inputs: impl IntoIterator<Item = I>,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let started: Vec<_> = inputs.into_iter().map(|input| scope.spawn(|| work(input))).collect();
        started.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// For each of `size` ranks, a Unix socket to every other.
pub(crate) fn sockets(size: usize) -> Vec<Vec<(usize, UnixStream)>> {
    let mut ends: Vec<Vec<_>> = (0..size).map(|_| Vec::new()).collect();
    for (low, high) in (0..size).flat_map(|high| (0..high).map(move |low| (low, high))) {
        let (a, b) = UnixStream::pair().unwrap();
        ends[low].push((high, a));
        ends[high].push((low, b));
    }
    ends
}

pub(crate) fn as_rank() -> Option<JoinOptions> {
    env::var_os(FOLDER).map(|_| JoinOptions::from_env().unwrap())
}

/// Passes over a test that lacks something, except in CI.
pub(crate) fn skip<T>(lack: &str) -> Option<T> {
    assert!(env::var("CI").as_deref() != Ok("true"), "this test needs {lack}");
    // The harness would swallow an `eprintln!`.
    _ = writeln!(std::io::stderr(), "skipped: this test needs {lack}");
    None
}

pub(crate) fn has_program(name: &str) -> bool {
    let found = env::split_paths(&env::var_os("PATH").unwrap()).any(|dir| dir.join(name).exists());
    found || skip::<()>(name).is_some()
}

/// The processes of one test, which end with it.
pub(crate) struct Launch {
    folder: TempDir,
    children: Vec<Child>,
}

impl Launch {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), children: Vec::new() }
    }

    /// Has `wrapper`, which runs its arguments, start one rank.
    pub(crate) fn rank(&mut self, mut wrapper: Command, rank: usize, size: usize) {
        wrapper.env("TENSORWIRE_RANK", rank.to_string()).env("TENSORWIRE_SIZE", size.to_string());
        self.start(wrapper);
    }

    /// `mpirun` listens on every address, so it gets a network of its own.
    pub(crate) fn mpirun(&mut self, host: &Namespace, size: usize, variables: &[(&str, &str)]) {
        if has_program("mpirun") {
            let mut command = host.command("mpirun");
            // Two that start at once would race to make one session folder.
            let session = self.folder.path().join(format!("mpi{}", self.children.len()));
            fs::create_dir(&session).unwrap();
            command.envs(variables.iter().copied()).env("TMPDIR", session);
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
            command.args(["-n", &size.to_string()]);
            self.start(command);
        }
    }

    pub(crate) fn start(&mut self, mut wrapper: Command) {
        let log = File::create(self.log_path(self.children.len())).unwrap();
        wrapper.arg(env::current_exe().unwrap());
        wrapper.args(["--exact", thread::current().name().unwrap(), "--nocapture"]);
        wrapper.env(FOLDER, self.folder.path()).env("TENSORWIRE_FOLDER", self.folder.path());
        wrapper.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.children.push(wrapper.spawn().unwrap());
    }

    /// Waits for every process, each of which must have passed the test.
    pub(crate) fn finish(self) {
        self.finish_but(None);
    }

    pub(crate) fn finish_but(mut self, spared: Option<usize>) {
        let (since, mut report) = (Instant::now(), String::new());
        for index in (0..self.children.len()).filter(|&index| Some(index) != spared) {
            let status = wait(&mut self.children[index], since + DEADLINE);
            let log = fs::read_to_string(self.log_path(index)).unwrap();
            if !status.is_some_and(|status| status.success()) || !log.contains("1 passed") {
                report += &format!("--- process {index} ended with {status:?}\n{log}");
            }
        }
        assert!(report.is_empty(), "{report}");
    }

    fn log_path(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("{index}.log"))
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        for child in &mut self.children {
            // A launcher that is asked to end takes its ranks along.
            if matches!(child.try_wait(), Ok(None)) {
                let _ = kill_process(Pid::from_child(child), Signal::TERM);
                wait(child, Instant::now() + Duration::from_secs(1));
                let _ = child.kill().and_then(|()| child.wait());
            }
        }
    }
}

fn wait(child: &mut Child, deadline: Instant) -> Option<ExitStatus> {
    while Instant::now() < deadline && child.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(10));
    }
    child.try_wait().unwrap()
}

fn pipe_path(folder: &Path, from: usize, to: usize) -> PathBuf {
    folder.join(format!("{from}-{to}.pipe"))
}

/// Opening a pipe waits for its other end, so all ranks take the pipes in one order.
fn open_pipes(options: &JoinOptions) -> Vec<(usize, File, File)> {
    let (folder, own) = (PathBuf::from(env::var_os(FOLDER).unwrap()), options.rank());
    let source = |peer| File::open(pipe_path(&folder, peer, own)).unwrap();
    let sink = |peer| File::create(pipe_path(&folder, own, peer)).unwrap();
    let lower = (0..own).map(|peer| (peer, source(peer), sink(peer)));
    let higher = (own + 1..options.size()).map(|peer| (peer, sink(peer), source(peer)));
    lower.chain(higher.map(|(peer, sink, source)| (peer, source, sink))).collect()
}
