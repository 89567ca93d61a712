//! A folder to work in, and shell commands that cannot outlive their test.

use std::io::Write;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::{NamedTempFile, TempDir};
use tensorwire_blocking_driver::{DType, Item, Tensor, Writer};

/// Reached only by a hang.
const PATIENCE: Duration = Duration::from_secs(180);

/// An empty folder. Commands run in it, with `tensorwire` on the path and the sample files in `$CASES`.
pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// With `model.twr`, as made by [`model`].
    pub(crate) fn with_model(mebibytes: u64) -> Self {
        let sandbox = Self::new();
        sandbox.write("model.twr", model(mebibytes));
        sandbox
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// The folder's entries, sorted, hidden ones included.
    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> =
            entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub(crate) fn run(&self, script: &str) -> Outcome {
        self.start(script).wait()
    }

    /// Bash replaces itself with a lone command, so a signal to the job reaches that command.
    pub(crate) fn start(&self, script: &str) -> Job {
        let folder = Path::new(env!("CARGO_BIN_EXE_tensorwire")).parent().unwrap();
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let child = Command::new("bash")
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(&self.0)
            .env("PATH", format!("{}:{}", folder.display(), env::var("PATH").unwrap()))
            .env("CASES", concat!(env!("CARGO_MANIFEST_DIR"), "/../testdata/cases"))
            .env_remove("TENSORWIRE_SECRET")
            .stdin(Stdio::piped())
            .stdout(stdout.reopen().unwrap())
            .stderr(stderr.reopen().unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Job { script: script.into(), child, stdout, stderr }
    }

    /// Starts `recv` on a free port.
    pub(crate) fn recv(&self, arguments: &str) -> Job {
        self.start(&format!("tensorwire recv --listen 127.0.0.1:0 {arguments}"))
    }

    /// Whether `probe` succeeds. If not, a user's test is skipped, and CI's fails.
    pub(crate) fn has(&self, what: &str, probe: &str) -> bool {
        let found = self.run(probe).status == 0;
        if !found {
            assert!(env::var("CI").as_deref() != Ok("true"), "CI needs {what}");
            // The harness would swallow an `eprintln!`.
            _ = writeln!(std::io::stderr(), "skipped: this test needs {what}");
        }
        found
    }

    pub(crate) fn has_strace(&self) -> bool {
        self.has("strace", "strace -o /dev/null true")
    }
}

/// A command that is running. Dropping it kills its process group.
pub(crate) struct Job {
    script: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Job {
    /// Where the job's `recv` listens.
    pub(crate) fn address(&self) -> String {
        eventually("recv to listen", || {
            let log = fs::read_to_string(&self.stderr).unwrap();
            let (line, _) = log.split_once('\n')?;
            Some(line.strip_prefix("listening on ").unwrap_or_else(|| panic!("{log}")).into())
        })
    }

    /// Writes to the job's standard input.
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    /// Writes the rest of the job's standard input in the background, as far as the job reads it.
    pub(crate) fn feed_last(&mut self, bytes: Vec<u8>) {
        let mut input = self.child.stdin.take().unwrap();
        thread::spawn(move || input.write_all(&bytes));
    }

    pub(crate) fn signal(&self, name: &str) {
        assert!(kill(&format!("-{name} {}", self.child.id())));
    }

    pub(crate) fn kill(mut self) -> Outcome {
        self.child.kill().unwrap();
        self.wait()
    }

    /// Ends the job's standard input, and waits for it.
    pub(crate) fn wait(mut self) -> Outcome {
        self.child.stdin.take();
        self.wait_with_input_open()
    }

    pub(crate) fn wait_with_input_open(mut self) -> Outcome {
        let status = eventually(&self.script, || self.child.try_wait().unwrap());
        let text = |file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
        Outcome {
            script: self.script.clone(),
            status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()),
            stdout: text(&self.stdout),
            stderr: text(&self.stderr),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            kill(&format!("-KILL -- -{}", self.child.id()));
            self.child.wait().unwrap();
        }
    }
}

fn kill(arguments: &str) -> bool {
    Command::new("bash").args(["-c", &format!("kill {arguments}")]).status().unwrap().success()
}

/// How a command ended. As in a shell, a signal's status is 128 more than its number.
#[derive(Debug)]
pub(crate) struct Outcome {
    script: String,
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    /// Asserts success, and gives standard output.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}{}", self.script, self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub(crate) fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts this status, and one error line and at most a hint that hold all of `words`.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, words: &[&str]) {
        let lines: Vec<_> =
            self.stderr.lines().skip_while(|line| line.starts_with("listening")).collect();
        let well_formed = match lines[..] {
            [error] => error.starts_with("error: "),
            [error, hint] => error.starts_with("error: ") && hint.starts_with("hint: "),
            _ => false,
        };
        let names_cause = words.iter().all(|word| self.stderr.contains(word));
        assert!(
            self.status == status && well_formed && names_cause,
            "not {status} {words:?}: {self:#?}"
        );
    }
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(2));
    }
}

pub(crate) fn stream(items: impl IntoIterator<Item = Item>) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new());
    items.into_iter().for_each(|item| writer.write_item(&item).unwrap());
    writer.finish().unwrap();
    writer.into_inner()
}

/// A stream of tensors `w0`, `w1`, …, each of 1 MiB.
pub(crate) fn model(mebibytes: u64) -> Vec<u8> {
    let tensor = |fill| Tensor::copy_from(DType::UInt8, [1 << 20], &vec![fill; 1 << 20]).unwrap();
    stream((0..mebibytes).map(|i| Item::keyed(format!("w{i}"), tensor(i as u8 + 1))))
}
