//! The settings of a rank that is about to join.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tensorwire_blocking_driver::Limits;
use tensorwire_blocking_driver::net::NetOptions;

use crate::node::Settings;

/// Who this rank is, and how it finds and trusts the others.
#[derive(Clone)]
pub struct JoinOptions {
    pub(super) rank: usize,
    pub(super) size: usize,
    pub(super) job: String,
    /// What tells this launch from another that its launcher gives the same name.
    pub(super) launch: String,
    /// In a job of several launches with no name, this one's first rank and what tells it apart.
    pub(super) part: Option<(usize, String)>,
    pub(super) epoch: u64,
    pub(super) meeting: Option<Meeting>,
    pub(super) join_timeout: Duration,
    pub(crate) settings: Settings,
}

#[derive(Clone, Debug)]
pub(super) enum Meeting {
    Folder(PathBuf),
    Addresses(Vec<String>),
}

impl JoinOptions {
    /// Options for `rank` of `size`. Meshes that are launched apart count their ranks in one job.
    pub fn new(rank: usize, size: usize) -> Self {
        Self {
            rank,
            size,
            job: String::new(),
            launch: String::new(),
            part: None,
            epoch: 0,
            meeting: None,
            join_timeout: Duration::from_secs(300),
            settings: Settings {
                net: NetOptions::default(),
                listen: None,
                host: None,
                timeout: Duration::from_secs(60),
                limits: Limits::default(),
                max_unread_bytes: 4 << 30,
                shared_memory: None,
                memory_may_change: false,
                interrupt: None,
            },
        }
    }

    /// This process's rank.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Names the job, so that ranks of another are refused, and can share a folder.
    #[must_use]
    pub fn with_job(self, name: impl Into<String>) -> Self {
        Self { job: name.into(), launch: String::new(), part: None, ..self }
    }

    /// Counts the job's restarts, so that a rank left over from an earlier run is refused.
    #[must_use]
    pub fn with_epoch(self, epoch: u64) -> Self {
        Self { epoch, ..self }
    }

    /// Sets the secret that every rank must prove.
    #[must_use]
    pub fn with_secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.settings.net = self.settings.net.with_secret(secret);
        self
    }

    /// With `true` and no secret, anyone may join, and this rank may listen on any address.
    /// Otherwise a job without a secret is on loopback, and only for this user and root.
    #[must_use]
    pub fn with_insecure(mut self, insecure: bool) -> Self {
        self.settings.net = self.settings.net.with_insecure(insecure);
        self
    }

    /// Sets the `HOST:PORT` to listen on; port 0 picks one. The default is this rank's entry in
    /// the list of addresses, or else loopback. Any other than loopback needs a secret.
    #[must_use]
    pub fn with_listen(mut self, address: impl Into<String>) -> Self {
        self.settings.listen = Some(address.into());
        self
    }

    /// Sets the name or IP address by which others reach this rank. The default is the address
    /// that it listens on or, if that is a wildcard, the machine's name.
    #[must_use]
    pub fn with_host(mut self, host: impl Into<String>) -> Self {
        self.settings.host = Some(host.into());
        self
    }

    /// Has [`join`](Self::join) find the others through a folder that all can write to.
    #[must_use]
    pub fn with_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { meeting: Some(Meeting::Folder(folder.into())), ..self }
    }

    /// Has [`join`](Self::join) find each rank at its `HOST:PORT` in this list.
    #[must_use]
    pub fn with_addresses(self, addresses: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let addresses = addresses.into_iter().map(Into::into).collect();
        Self { meeting: Some(Meeting::Addresses(addresses)), ..self }
    }

    /// Sets how long a rank may give no sign of life; the default is 60 seconds, and the least
    /// 10 ms. A rank that is computing still gives them, so this is no limit on a call's wait:
    /// [`within`](crate::within) is.
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Sets how long [`join`](Self::join) waits for a rank to appear; the default is 5 minutes.
    #[must_use]
    pub fn with_join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    /// Sets the limits on an item that this rank receives. One that passes them fails the job.
    #[must_use]
    pub fn with_limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Sets how many bytes of messages this rank may hold that it has not received; the default is
    /// 4 GiB. A message that comes when it holds more fails the job, and the error names this rank.
    /// One that a [`receive`](crate::Group::receive) is waiting for always gets in.
    #[must_use]
    pub fn with_max_unread_bytes(mut self, bytes: u64) -> Self {
        self.settings.max_unread_bytes = bytes;
        self
    }

    /// With `false`, this rank's links stay on TCP. Otherwise up to 16 of them, to ranks of the same
    /// user and network namespace on Linux, move to 4 MiB of shared memory each. The default is
    /// `true`, unless `TENSORWIRE_SHARED_MEMORY` is 0.
    ///
    /// [`Traffic`](crate::Traffic::shared_memory_link_count) counts those links, and `tracing` says
    /// at debug level what carries each link, and why.
    #[must_use]
    pub fn with_shared_memory(mut self, share: bool) -> Self {
        self.settings.shared_memory = Some(share);
        self
    }

    /// With `true`, the bytes to be sent are read only once, at the price of a copy in cache. This
    /// is for bindings to languages whose threads can write to memory that a call has borrowed.
    #[must_use]
    pub fn with_changing_memory(mut self, may_change: bool) -> Self {
        self.settings.memory_may_change = may_change;
        self
    }

    /// Has a call that waits run `check` on its own thread ten times a second, and fail with
    /// [`Interrupted`](crate::ErrorKind::Interrupted) once that returns `true`. An interrupted
    /// [`receive`](crate::Group::receive) can be tried again; any other call fails the job.
    #[must_use]
    pub fn with_interrupt(mut self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        self.settings.interrupt = Some(Arc::new(check));
        self
    }
}

impl fmt::Debug for JoinOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinOptions")
            .field("rank", &self.rank)
            .field("size", &self.size)
            .field("job", &self.job)
            .field("epoch", &self.epoch)
            .field("meeting", &self.meeting)
            .finish_non_exhaustive()
    }
}
