//! Links over MPI, which brings a cluster's own fabric. A link's bytes travel as messages on a
//! private copy of `MPI_COMM_WORLD`.
//!
//! One thread makes every MPI call. MPI has no wait that another thread can end, and its own waits
//! spin, so that thread polls, and sleeps longer the less there is to do.

#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, Weak, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;
use std::{io, mem};

use mpi::Threading;
use mpi::environment::{self, Universe};
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, Destination, Equivalence, Source};
use tensorwire_blocking_driver::net::NetOptions;

use super::queue::Duplex;
use super::{Dial, Host, Transport};
use crate::error::{Result, error};
use crate::protocol::{Identity, Run};
use crate::threads::lock;

const SHORTEST_NAP: Duration = Duration::from_micros(10);
/// Messages in flight move only while MPI is being called.
const LONGEST_NAP_IN_FLIGHT: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(2);

/// MPI, ready for use, before the job has an identity.
pub(crate) struct World {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    shared: Arc<Shared>,
    pump: Thread,
    handle: Mutex<Option<JoinHandle<()>>>,
}

pub(crate) struct Mpi {
    world: World,
    identity: Identity,
    options: NetOptions,
}

#[derive(Default)]
struct Shared {
    /// The rank that is served, and its time-out.
    host: OnceLock<(Weak<dyn Host>, Duration)>,
    duplexes: Mutex<HashMap<usize, Arc<Duplex>>>,
    /// Set when the pump is to stop: whether the job ended well.
    ending: OnceLock<bool>,
}

/// The messages in flight to and from one peer, oldest first.
struct Lane {
    duplex: Arc<Duplex>,
    sends: VecDeque<Flight>,
    receives: VecDeque<Flight>,
}

/// A request and the buffer that MPI uses for it. Dropping one that has not landed leaks both.
struct Flight {
    request: Option<Request<'static, [u8]>>,
    bytes: *mut [u8],
}

impl World {
    pub(crate) fn open() -> Result<Self> {
        let (shared, (report, place)) = (Arc::<Shared>::default(), mpsc::channel());
        let pumped = shared.clone();
        let handle = thread::Builder::new().name("tw-mpi".into()).spawn(move || {
            let universe = match initialize() {
                Ok(universe) => universe,
                Err(error) => return report.send(Err(error)).unwrap_or(()),
            };
            let world = SimpleCommunicator::world().duplicate();
            let _ = report.send(Ok((world.rank() as usize, world.size() as usize)));
            if pumped.pump(&world) {
                drop((world, universe));
            } else {
                // Finalising would wait for ranks that may never get there.
                mem::forget((world, universe));
            }
        })?;
        let (rank, size) = place.recv().map_err(|_| error!(Io, "MPI failed to start"))??;
        Ok(Self { rank, size, shared, pump: handle.thread().clone(), handle: Some(handle).into() })
    }

    pub(crate) fn into_transport(self, identity: Identity, options: NetOptions) -> Mpi {
        Mpi { world: self, identity, options }
    }

    fn stop(&self, ended_well: bool) {
        let _ = self.shared.ending.set(ended_well);
        self.pump.unpark();
        lock(&self.handle).take().map(JoinHandle::join);
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.stop(false);
    }
}

/// Gives the duty to finalise MPI, if it was initialised here.
fn initialize() -> Result<Option<Universe>> {
    if environment::is_finalized() {
        return Err(error!(Invalid, "MPI has been finalised, and cannot be started again"));
    }
    let universe = mpi::initialize_with_threading(Threading::Multiple).map(|(owned, _)| owned);
    match environment::threading_support() {
        Threading::Multiple => Ok(universe),
        level => {
            Err(error!(Unsupported, "MPI allows {level:?} threading, not MPI_THREAD_MULTIPLE"))
        }
    }
}

impl Transport for Mpi {
    fn serve(&self, host: Arc<dyn Host>) -> Result<()> {
        let _ = self.world.shared.host.set((Arc::downgrade(&host), self.identity.timeout()));
        Ok(())
    }

    fn dial(&self, peer: usize, _: Run) -> Result<Dial> {
        let World { shared, pump, .. } = &self.world;
        let duplex = shared.duplex(peer, self.identity.timeout(), pump);
        pump.unpark();
        duplex.greet(&self.identity, peer, &self.options)
    }

    fn close(&self, ended_well: bool) {
        self.world.stop(ended_well);
    }
}

impl Shared {
    fn duplex(&self, peer: usize, timeout: Duration, pump: &Thread) -> Arc<Duplex> {
        let pump = pump.clone();
        let new = || Duplex::new(timeout, move || pump.unpark());
        lock(&self.duplexes).entry(peer).or_insert_with(new).clone()
    }

    /// Moves messages until the job ends, and returns whether it ended well.
    fn pump(&self, world: &SimpleCommunicator) -> bool {
        let (mut lanes, mut nap) = (HashMap::new(), SHORTEST_NAP);
        loop {
            let mut moved = self.take_message(world, &mut lanes);
            for (&peer, duplex) in &*lock(&self.duplexes) {
                let lane = lanes.entry(peer).or_insert_with(|| Lane::open(world, peer, duplex));
                moved |= lane.advance(world, peer);
            }
            if let Some(&ended_well) = self.ending.get() {
                return ended_well;
            }
            if moved {
                nap = SHORTEST_NAP;
            } else {
                thread::park_timeout(nap);
                let busy = lanes.values().any(|lane| lane.sends.len() + lane.receives.len() > 0);
                nap = (nap * 2).min(if busy { LONGEST_NAP_IN_FLIGHT } else { LONGEST_NAP });
            }
        }
    }

    /// Starts to receive a message, if one has come and no link's reader is behind.
    fn take_message(&self, world: &SimpleCommunicator, lanes: &mut HashMap<usize, Lane>) -> bool {
        let Some((host, timeout)) = self.host.get() else { return false };
        let Some(host) = host.upgrade() else { return false };
        let is_behind = |lane: &Lane| {
            let room = lane.duplex.inbound.wait_for_room(Duration::ZERO);
            room.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut)
        };
        if lanes.values().any(is_behind) {
            return false;
        }
        let Some((message, status)) = world.any_process().immediate_matched_probe() else {
            return false;
        };
        let peer = status.source_rank() as usize;
        let lane = lanes.entry(peer).or_insert_with(|| {
            host.connect(peer);
            Lane::open(world, peer, &self.duplex(peer, *timeout, &thread::current()))
        });
        let bytes = vec![0; status.count(u8::equivalent_datatype()) as usize];
        let receive = |bytes| message.immediate_matched_receive_into(StaticScope, bytes);
        lane.receives.push_back(Flight::start(bytes, receive));
        true
    }
}

impl Lane {
    /// An empty message has the peer open its end too.
    fn open(world: &SimpleCommunicator, peer: usize, duplex: &Arc<Duplex>) -> Self {
        let sends = [Flight::send(world, peer, Vec::new())].into();
        Self { duplex: duplex.clone(), sends, receives: VecDeque::new() }
    }

    /// Returns whether anything moved.
    fn advance(&mut self, world: &SimpleCommunicator, peer: usize) -> bool {
        let mut moved = false;
        while let Ok(packet) = self.duplex.outbound.pop(Duration::ZERO) {
            self.sends.push_back(Flight::send(world, peer, packet));
            moved = true;
        }
        while let Some(packet) = Flight::land_first(&mut self.sends) {
            self.duplex.outbound.release(packet.len());
            moved = true;
        }
        while let Some(packet) = Flight::land_first(&mut self.receives) {
            self.duplex.inbound.push(packet);
            moved = true;
        }
        moved
    }
}

impl Flight {
    fn send(world: &SimpleCommunicator, peer: usize, bytes: Vec<u8>) -> Self {
        let process = world.process_at_rank(peer as mpi::Rank);
        Self::start(bytes, |bytes| process.immediate_send(StaticScope, bytes))
    }

    fn start(
        bytes: Vec<u8>,
        post: impl FnOnce(&'static mut [u8]) -> Request<'static, [u8]>,
    ) -> Self {
        let bytes = Box::into_raw(bytes.into_boxed_slice());
        // SAFETY: the buffer is leaked, and only the request has it until that has completed.
        Self { request: Some(post(unsafe { &mut *bytes })), bytes }
    }

    fn land_first(flights: &mut VecDeque<Self>) -> Option<Vec<u8>> {
        let first = flights.front_mut()?;
        first.request = first.request.take()?.test().err();
        let landed = flights.pop_front_if(|first| first.request.is_none())?;
        // SAFETY: it came from `Box::into_raw`, and the request that borrowed it is complete and gone.
        Some(unsafe { Box::from_raw(landed.bytes) }.into_vec())
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        mem::forget(self.request.take());
    }
}
