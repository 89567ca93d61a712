//! Joining a job. Every way ends in a barrier, so a rank that has joined knows that all have, with
//! the same secret, job name, size and epoch.

mod directory;
mod environment;

use std::fmt;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use directory::Directory;
use tensorwire_blocking_driver::Limits;
use tensorwire_blocking_driver::net::{Listener, NetOptions};

use crate::error::error;
use crate::node::{Interrupt, Node};
use crate::protocol::{Identity, MIN_TIMEOUT_MS};
use crate::transport::Transport;
use crate::transport::streams::Streams;
use crate::transport::tcp::Tcp;
use crate::{Job, Result};

/// Who this rank is, and how it finds and trusts the others.
#[derive(Clone)]
pub struct JoinOptions {
    rank: usize,
    size: usize,
    job: String,
    epoch: u64,
    net: NetOptions,
    listen: Option<String>,
    host: Option<String>,
    meeting: Option<Meeting>,
    timeout: Duration,
    join_timeout: Duration,
    limits: Limits,
    interrupt: Option<Interrupt>,
}

#[derive(Clone, Debug)]
enum Meeting {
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
            epoch: 0,
            net: NetOptions::default(),
            listen: None,
            host: None,
            meeting: None,
            timeout: Duration::from_secs(60),
            join_timeout: Duration::from_secs(300),
            limits: Limits::default(),
            interrupt: None,
        }
    }

    /// Takes the rank, size, job name and epoch from `mpirun`, `torchrun` or `srun`, and the rest
    /// from the `TENSORWIRE_*` variables that `docs/ranks.md` lists.
    pub fn from_env() -> Result<Self> {
        environment::options(|name| std::env::var_os(name))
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
        Self { job: name.into(), ..self }
    }

    /// Counts the job's restarts, so that a rank left over from an earlier run is refused.
    #[must_use]
    pub fn with_epoch(self, epoch: u64) -> Self {
        Self { epoch, ..self }
    }

    /// Sets the secret that every rank must prove.
    #[must_use]
    pub fn with_secret(self, secret: impl Into<Vec<u8>>) -> Self {
        Self { net: self.net.with_secret(secret), ..self }
    }

    /// With `true`, this rank may listen on an address other than loopback without a secret.
    #[must_use]
    pub fn with_insecure(self, insecure: bool) -> Self {
        Self { net: self.net.with_insecure(insecure), ..self }
    }

    /// Sets the `HOST:PORT` to listen on; port 0 picks one. The default is this rank's entry in
    /// the list of addresses, or else loopback. Any other than loopback needs a secret.
    #[must_use]
    pub fn with_listen(self, address: impl Into<String>) -> Self {
        Self { listen: Some(address.into()), ..self }
    }

    /// Sets the name or IP address by which others reach this rank. The default is the address
    /// that it listens on or, if that is a wildcard, the machine's name.
    #[must_use]
    pub fn with_host(self, host: impl Into<String>) -> Self {
        Self { host: Some(host.into()), ..self }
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
    /// 10 ms. A rank that is computing still gives them, so this is no limit on a call's wait.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Sets how long [`join`](Self::join) waits for a rank to appear; the default is 5 minutes.
    #[must_use]
    pub fn with_join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    /// Sets the limits on an item that this rank receives. One that passes them fails the job.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Has a call that waits run `check` on its own thread ten times a second, and fail with
    /// [`Interrupted`](crate::ErrorKind::Interrupted) once that returns `true`. An interrupted
    /// [`receive`](crate::Group::receive) can be tried again; any other call fails the job.
    #[must_use]
    pub fn with_interrupt(self, check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { interrupt: Some(Arc::new(check)), ..self }
    }

    /// Joins over TCP, through the folder or the list of addresses. A job of one rank needs neither.
    pub fn join(&self) -> Result<Job> {
        let (identity, net) = self.introduce()?;
        let (listener, directory) = match &self.meeting {
            Some(Meeting::Folder(folder)) => {
                let (listener, card) = self.listen(&identity, &net)?;
                (listener, Directory::publish(folder, &identity, &card)?)
            }
            Some(Meeting::Addresses(list)) if list.len() == self.size => {
                let address = self.listen.as_ref().unwrap_or(&list[self.rank]);
                (bind(address, &net)?, Directory::List(list.clone()))
            }
            Some(Meeting::Addresses(list)) => {
                return Err(error!(Invalid, "{} addresses for {} ranks", list.len(), self.size));
            }
            None if self.size == 1 => return self.join_all_gather(|card| Ok(vec![card.to_vec()])),
            None => {
                return Err(error!(
                    Invalid,
                    "the ranks cannot find each other: set TENSORWIRE_FOLDER to a shared folder, \
                     or TENSORWIRE_ADDRESSES to a list"
                ));
            }
        };
        let tcp = Tcp::new(identity.clone(), net, listener, directory);
        self.start(identity, tcp, Some(self.join_timeout))
    }

    /// Joins over TCP. `all_gather` takes this rank's few bytes and returns every rank's, in rank
    /// order; torch's store or MPI can do that.
    pub fn join_all_gather(
        &self,
        all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Job> {
        let (identity, net) = self.introduce()?;
        let (listener, card) = self.listen(&identity, &net)?;
        let directory = Directory::from_cards(&identity, &all_gather(&card)?)?;
        self.start(identity.clone(), Tcp::new(identity, net, listener, directory), None)
    }

    /// Joins over connected streams, given as `(peer, from the peer, to the peer)`. A call that
    /// needs a missing stream fails the job, so give each rank one to every other.
    ///
    /// The ranks must get here within the time-out of each other. A thread keeps each reading half
    /// until its read returns, so shut a socket down after leaving.
    pub fn join_streams<R: Read + Send + 'static, W: Write + Send + 'static>(
        &self,
        streams: impl IntoIterator<Item = (usize, R, W)>,
    ) -> Result<Job> {
        let (identity, net) = self.introduce()?;
        self.start(identity.clone(), Streams::new(identity, net, streams)?, None)
    }

    /// Joins the ranks of `MPI_COMM_WORLD`, whose rank and size replace those given here, and sends
    /// everything through MPI.
    ///
    /// If the program has initialised MPI, it must have asked for `MPI_THREAD_MULTIPLE`, and must
    /// leave the job before it finalises MPI. If not, this initialises MPI and leaving finalises
    /// it, so the process can join this way only once.
    #[cfg(feature = "mpi")]
    pub fn join_mpi(&self) -> Result<Job> {
        let world = crate::transport::mpi::World::open()?;
        let (identity, net) =
            Self { rank: world.rank, size: world.size, ..self.clone() }.introduce()?;
        self.start(identity.clone(), world.into_transport(identity, net), None)
    }

    fn introduce(&self) -> Result<(Identity, NetOptions)> {
        let Self { rank, size, epoch, .. } = *self;
        if rank >= size {
            return Err(error!(Invalid, "rank {rank} is not among the {size} ranks"));
        }
        let timeout_ms = u64::try_from(self.timeout.as_millis()).unwrap_or(u64::MAX);
        if timeout_ms < MIN_TIMEOUT_MS {
            let timeout = self.timeout;
            return Err(error!(Invalid, "a time-out of {timeout:?} is under {MIN_TIMEOUT_MS} ms"));
        }
        let identity = Identity { job: self.job.clone(), epoch, size, rank, timeout_ms };
        let net = self.net.clone().with_greeting(identity.greeting()?);
        Ok((identity, net.with_timeout(Duration::from_millis(timeout_ms))))
    }

    /// A listener, and the card that leads to it.
    fn listen(&self, identity: &Identity, net: &NetOptions) -> Result<(Listener, Vec<u8>)> {
        let listener = bind(self.listen.as_deref().unwrap_or("127.0.0.1:0"), net)?;
        let bound = listener.local_addr();
        let host = match &self.host {
            Some(host) => host.clone(),
            None if bound.ip().is_unspecified() => gethostname::gethostname().display().to_string(),
            None => bound.ip().to_string(),
        };
        let address = match host.parse() {
            Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
            Err(_) => format!("{host}:{}", bound.port()),
        };
        Ok((listener, directory::card(identity, &address)?))
    }

    /// `patience` is for ranks that may not be listening yet.
    fn start(
        &self,
        identity: Identity,
        transport: impl Transport + 'static,
        patience: Option<Duration>,
    ) -> Result<Job> {
        let interrupt = self.interrupt.clone();
        let node = Node::start(identity, Box::new(transport), self.limits, interrupt, patience)?;
        let job = Job::new(node.clone());
        node.finish_dialling().map_err(|error| node.give_up(error))?;
        job.barrier()?;
        node.joined();
        Ok(job)
    }
}

fn bind(address: &str, net: &NetOptions) -> Result<Listener> {
    Listener::bind(address, net).map_err(|fault| {
        crate::Error::from(fault).noting(format_args!("the address to listen on is {address:?}"))
    })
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
