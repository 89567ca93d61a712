//! Joining a job. Every way ends in a collective call, so a rank that has joined knows that all
//! have, with the same secret, job name, size and epoch.

mod environment;
mod options;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

pub use options::JoinOptions;
use options::Meeting;
use tensorwire_blocking_driver::net::{Connection, Listener, NetOptions};
use tensorwire_blocking_driver::refuse_url;

use crate::error::{Error, Result, error};
use crate::job::Job;
use crate::node::Node;
use crate::protocol::{Identity, MIN_TIMEOUT_MS, Run};
use crate::transport::Transport;
use crate::transport::directory::{self, Directory};
use crate::transport::sharing::Sharing;
use crate::transport::streams::Streams;
use crate::transport::tcp::{Port, Tcp};

/// Far above any machine, and low enough for arithmetic on ranks.
const MAX_SIZE: usize = 1 << 30;

impl JoinOptions {
    /// Joins over TCP, through the folder or the list of addresses. A job of one rank needs neither.
    pub fn join(&self) -> Result<Job> {
        // A folder or a port may be another launch's too, which the other ways to meet cannot be.
        let name = [&*self.job, &self.launch].join(" ");
        let name = if self.launch.is_empty() { &self.job } else { name.trim_start() };
        let (identity, net) = self.clone().with_job(name).introduce()?;
        let (port, directory) = match &self.meeting {
            Some(Meeting::Folder(folder)) => {
                refuse_url(folder)?;
                Tcp::check_vacant(folder, &identity, &net)?;
                let (port, card) = self.listen(&identity, &net)?;
                (port, Directory::publish(folder, &identity, &card)?)
            }
            Some(Meeting::Addresses(list)) if list.len() == self.size => {
                let address = self.settings.listen.as_ref().unwrap_or(&list[self.rank]);
                (self.port(address, &identity, &net)?, Directory::List(list.clone()))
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
        let tcp = Tcp::new(identity.clone(), net, port, directory);
        self.start(identity, tcp, Some(self.join_timeout))
    }

    /// Joins over TCP. `all_gather` takes this rank's few bytes and returns every rank's, in rank
    /// order; torch's store or MPI can do that.
    pub fn join_all_gather(
        &self,
        all_gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Job> {
        let (identity, net) = self.introduce()?;
        let (port, card) = self.listen(&identity, &net)?;
        let directory = Directory::from_cards(&identity, &all_gather(&card)?)?;
        self.start(identity.clone(), Tcp::new(identity, net, port, directory), None)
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
        if size > MAX_SIZE {
            return Err(error!(OverLimit, "a job has at most {MAX_SIZE} ranks, not {size}"));
        }
        let timeout_ms = u64::try_from(self.settings.timeout.as_millis()).unwrap_or(u64::MAX);
        if timeout_ms < MIN_TIMEOUT_MS {
            let timeout = self.settings.timeout;
            return Err(error!(Invalid, "a time-out of {timeout:?} is under {MIN_TIMEOUT_MS} ms"));
        }
        let identity = Identity { job: self.job.clone(), epoch, size, rank, timeout_ms };
        let net = self.settings.net.clone().with_greeting(identity.greeting()?);
        Ok((identity, net.with_timeout(Duration::from_millis(timeout_ms))))
    }

    /// A port, and the card that leads to it.
    fn listen(&self, identity: &Identity, net: &NetOptions) -> Result<(Port, Vec<u8>)> {
        let port =
            self.port(self.settings.listen.as_deref().unwrap_or("127.0.0.1:0"), identity, net)?;
        let address = advertised(port.address(), self.settings.host.as_deref());
        Ok((port, directory::card(identity, &address)?))
    }

    fn port(&self, address: &str, identity: &Identity, net: &NetOptions) -> Result<Port> {
        Port::bind(address, identity, net, Sharing::new(self.settings.shared_memory)?)
    }

    /// `patience` is for ranks that may not be listening yet.
    fn start(
        &self,
        identity: Identity,
        transport: impl Transport + 'static,
        patience: Option<Duration>,
    ) -> Result<Job> {
        let node = Node::start(identity, Box::new(transport), self.settings.clone(), patience)?;
        let job = Job::new(node.clone());
        node.finish_dialling().map_err(|error| node.give_up(error))?;
        let own = (RandomState::new().hash_one(()), BTreeMap::from_iter(self.part.clone()));
        let (run, _) = job.all_reduce("joining", Ok(own), merge_arrivals)?;
        node.joined(Run(run.max(Run::JOINING.0 + 1)));
        Ok(job)
    }
}

/// A share of the run's random number, and which launch starts at each first rank.
type Arrivals = (u64, BTreeMap<usize, String>);

fn merge_arrivals(
    (lot, mut launches): Arrivals,
    (other_lot, others): Arrivals,
) -> Result<Arrivals> {
    for (first, launch) in others {
        if *launches.entry(first).or_insert_with(|| launch.clone()) != launch {
            return Err(error!(
                Refused,
                "two launches both start at rank {first}: give each job its own folder, or its own \
                 name with TENSORWIRE_JOB"
            ));
        }
    }
    Ok((lot ^ other_lot, launches))
}

/// The `HOST:PORT` by which others reach a listener that is `bound` there.
pub(crate) fn advertised(bound: SocketAddr, host: Option<&str>) -> String {
    let host = match host {
        Some(host) => host.to_owned(),
        None if bound.ip().is_unspecified() => gethostname::gethostname().display().to_string(),
        None => bound.ip().to_string(),
    };
    match host.parse() {
        Ok(ip) => SocketAddr::new(ip, bound.port()).to_string(),
        Err(_) => format!("{host}:{}", bound.port()),
    }
}

pub(crate) fn bind<T: Send + 'static>(
    address: &str,
    net: &NetOptions,
    open: impl Fn(Connection) -> T + Clone + Send + 'static,
) -> Result<Listener<T>> {
    Listener::bind_with(address, net, open).map_err(|fault| {
        Error::from(fault).noting(format_args!("the address to listen on is {address:?}"))
    })
}
