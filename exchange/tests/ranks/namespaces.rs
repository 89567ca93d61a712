//! Private networks that stand in for hosts. They vanish with the test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::launch::{Launch, has_program, skip};

/// A network namespace, kept alive by a process that waits for its input to close.
pub(crate) struct Namespace(Child);

/// Two namespaces joined by a veth pair, each end of which is called `wire`.
pub(crate) struct Hosts([Namespace; 2]);

const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

impl Namespace {
    pub(crate) fn new() -> Option<Self> {
        ["unshare", "nsenter", "ip"].into_iter().all(has_program).then_some(())?;
        let mut unshare = Command::new("unshare");
        unshare.args(["--user", "--map-root-user"]);
        Self::hold(unshare)
    }

    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.0.id().to_string()]);
        command.args(["--user", "--net", "--preserve-credentials", program]);
        command
    }

    fn hold(mut unshare: Command) -> Option<Self> {
        unshare.args(["--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]);
        let mut holder =
            Self(unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let said = BufReader::new(holder.0.stdout.take().unwrap()).lines().next();
        said.map(|_| holder).or_else(|| skip("permission to make network namespaces"))
    }

    fn ip(&self, arguments: &str) {
        assert!(self.command("ip").args(arguments.split(' ')).status().unwrap().success());
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Hosts {
    pub(crate) fn new() -> Option<Self> {
        let first = Namespace::new()?;
        let second = Namespace::hold(first.command("unshare"))?;
        first.ip(&format!("link add name wire type veth peer name wire netns {}", second.0.id()));
        for (host, address) in [&first, &second].into_iter().zip(ADDRESSES) {
            host.ip(&format!("address add {address}/24 dev wire"));
            host.ip("link set dev wire up");
        }
        Some(Self([first, second]))
    }

    /// Starts each rank on the host that `host_of` gives.
    pub(crate) fn launch(&self, size: usize, host_of: impl Fn(usize) -> usize) -> Launch {
        let mut launch = Launch::new();
        for rank in 0..size {
            let mut wrapper = self.0[host_of(rank)].command("env");
            wrapper.env("TENSORWIRE_LISTEN", format!("{}:0", ADDRESSES[host_of(rank)]));
            wrapper.env("TENSORWIRE_SECRET", "between two hosts");
            launch.rank(wrapper, rank, size);
        }
        launch
    }
}
