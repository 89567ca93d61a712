//! The trainers' end: the collective calls. The threads that serve subscribers are in `serving`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::net::Side;
use tensorwire_blocking_driver::{Buffer, DType, Owner};
use tracing::info;

use super::link::Link;
use super::message::{Directory, Notes};
use super::server::{SNAPSHOTS, Server};
use super::serving::Serving;
use super::snapshot::{Shelf, as_published};
use super::{LiveOptions, Publication};
use crate::error::error;
use crate::join::{advertised, bind};
use crate::protocol::{broken, encode};
use crate::reshard::{Catalog, Proposal};
use crate::threads::lock;
use crate::{Group, Result, Sharded, Tile};

const BLOCK_BYTES: u32 = 256 << 10;
/// The coded bytes that a rank may keep, if one snapshot is less.
const MIN_BUDGET: usize = 1 << 20;

/// One rank's share in serving versions of some tensors to [`Subscriber`](super::Subscriber)s.
///
/// Whatever they do, it holds at most three snapshots of its own tiles and coded blocks of the
/// size of a fourth (or 1 MiB). Each subscriber adds two threads, its request, and a batch of 4 MiB
/// in the making.
///
/// Dropping it without [`close`](Self::close) looks to subscribers like a crash: they wait for a
/// restart.
pub struct Publisher {
    group: Group,
    /// What the ranks call a publication, which tells this publisher from others.
    name: String,
    address: String,
    shelf: Arc<Shelf>,
    serving: Arc<Serving>,
    /// Memory for snapshots that has not been used yet. It is locked throughout a `publish`.
    spares: Mutex<Vec<Buffer>>,
    owner: Owner,
}

/// What the ranks tell each other at the start.
#[derive(BorshSerialize, BorshDeserialize)]
struct Founding {
    run: u64,
    addresses: BTreeMap<usize, String>,
    aliases: BTreeMap<String, String>,
    catalog: Catalog,
}

/// What they tell each other at each `publish`.
#[derive(BorshSerialize, BorshDeserialize)]
struct Ballot {
    version: Proposal,
    /// Only rank 0 names one.
    victim: Option<u64>,
    notes: Notes,
}

impl Publisher {
    /// Starts to listen, collectively. Each rank declares the tensors that it holds a part of.
    pub fn new(group: &Group, tensors: &[Sharded], options: &LiveOptions) -> Result<Self> {
        const CALL: &str = "starting a publisher";
        let (rank, size, job_rank) = (group.rank(), group.size(), group.node.identity.rank);
        let job = &group.node.settings;
        let inherited = job.listen.as_deref().map_or("127.0.0.1:0".into(), any_port);
        let mut listen = options.listen.clone().unwrap_or(inherited);
        if group.broadcast(0, listen.as_bytes())? == listen.as_bytes() && rank > 0 {
            listen = any_port(&listen);
        }

        let prepare = || {
            let settled = options.settle(Some(group), |it| it.max_descriptor_bytes() as u64)?;
            let published = as_published(tensors, options.dtype.as_ref())?;
            let own = Catalog::new(job_rank, size, &published, &[])?;
            let (terms, sharing) = (settled.terms, settled.sharing.clone());
            let open = move |it| Link::new(it, Side::Listener, terms, &sharing);
            Ok((bind(&listen, &settled.net, open)?, settled, published, own))
        };
        let (listener, settled, published, own) = group.agree_in(CALL, prepare())?;
        let founding = Founding::new(group, listener.local_addr(), options, &published);
        let Founding { run, addresses, aliases, catalog } =
            group.all_reduce(CALL, founding, Founding::merge)?;

        let conclude = || {
            catalog.check_includes(&own)?;
            let sources = catalog.sources(size)?;
            let has = |name: &str| sources.binary_search_by(|it| it.name().cmp(name)).is_ok();
            if let Some((alias, name)) =
                aliases.iter().find(|&(alias, name)| has(alias) || !has(name))
            {
                return Err(error!(Invalid, "{alias:?} cannot be a further name of {name:?}"));
            }
            let address = addresses.get(&0).ok_or_else(broken)?.clone();
            let shelf =
                Arc::new(Shelf::new(rank, [tensors, &published, &sources], BLOCK_BYTES as usize)?);
            // Their pages cost nothing until they are written.
            let spares = (0..SNAPSHOTS).map(|_| Buffer::zeroed(shelf.byte_len() as u64));
            let spares = Mutex::new(spares.collect::<Result<_, _>>()?);
            let addresses = addresses.into_values().collect();
            let directory =
                Directory { run, block_bytes: BLOCK_BYTES, addresses, aliases, catalog };
            let budget = shelf.byte_len().max(MIN_BUDGET);
            let server = Server::new(run, rank, encode(&directory)?, shelf.clone(), budget);
            let serving = Serving::start(server, listener, settled, options.max_subscribers)?;
            let name = format!("a publication by publisher {}", group.plan_number());
            Ok(Self {
                group: group.clone(),
                name,
                address,
                shelf,
                serving,
                spares,
                owner: Owner::current(),
            })
        };
        group.agree_in(CALL, conclude())
    }

    /// The `HOST:PORT` to give to subscribers. It is rank 0's, on every rank.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Copies this rank's `tiles` as the next version, collectively, and returns its number. It
    /// waits for no subscriber, and the tiles may change as soon as it returns.
    ///
    /// The tiles are in the order of [`Reshard::update`](crate::Reshard::update), whose rules for
    /// `version` hold too. After an error, no rank has published.
    pub fn publish(&self, version: impl Into<Option<u64>>, tiles: &[Tile<'_>]) -> Result<u64> {
        self.publish_with_note(version, tiles, None)
    }

    /// As [`publish`](Self::publish), with a few bytes that every subscriber gets in
    /// [`Staged::notes`](super::Staged::notes).
    pub fn publish_with_note(
        &self,
        version: impl Into<Option<u64>>,
        tiles: &[Tile<'_>],
        note: Option<&[u8]>,
    ) -> Result<u64> {
        self.publish_by(
            version.into(),
            note,
            self.shelf.given.place(tiles),
            |mut snapshot, tiles| self.shelf.fill(&mut snapshot, &tiles).map(|()| snapshot),
        )
    }

    /// Where each of this rank's tiles lies in a snapshot, row-major, and its published type.
    pub fn places(&self) -> impl Iterator<Item = (Range<usize>, &DType)> {
        self.shelf.places()
    }

    /// As [`publish_with_note`](Self::publish_with_note), but `pack` makes the snapshot by
    /// [`places`](Self::places), as in memory that a GPU has copied to. The one that it replaces has
    /// been dropped by then. If `pack` fails, so does the job.
    pub fn publish_packed(
        &self,
        version: impl Into<Option<u64>>,
        note: Option<&[u8]>,
        pack: impl FnOnce() -> Result<Buffer>,
    ) -> Result<u64> {
        self.publish_by(version.into(), note, Ok(()), |old, ()| {
            drop(old);
            match (pack()?, self.shelf.byte_len()) {
                (snapshot, len) if snapshot.len() == len => Ok(snapshot),
                (other, len) => {
                    Err(error!(Invalid, "a snapshot has {len} bytes, not {}", other.len()))
                }
            }
        })
    }

    fn publish_by<T>(
        &self,
        version: Option<u64>,
        note: Option<&[u8]>,
        ready: Result<T>,
        fill: impl FnOnce(Buffer, T) -> Result<Buffer>,
    ) -> Result<u64> {
        self.owner.check("publisher")?;
        let (mut spares, start) = (lock(&self.spares), Instant::now());
        let (last, victim) = self.serving.inspect(|server| {
            let last = server.reports().back().map(Publication::version);
            (last, server.victim().filter(|_| self.group.rank() == 0))
        });
        let ready = self.serving.check_open().and(ready);
        let ballot = ready.as_ref().map_err(Clone::clone).map(|_| Ballot {
            version: Proposal::new(&self.group, version),
            victim,
            notes: note.map(<[u8]>::to_vec).into_iter().collect(),
        });
        let Ballot { version, victim, notes } =
            self.group.all_reduce(&self.name, ballot, Ballot::merge)?;
        let version = version.after(last)?;
        self.serving.settled.limits.check_descriptor_bytes(notes.iter().map(Vec::len).sum())?;

        let snapshot = victim.map_or_else(|| spares.pop(), |serial| self.serving.reclaim(serial));
        let snapshot = fill(snapshot.ok_or_else(broken)?, ready?);
        let snapshot = snapshot.map_err(|error| self.group.node.give_up(error))?;
        let time = start.elapsed();
        if let Some(it) = self.reports().last().filter(|report| report.dense_bytes > 0) {
            let (version, bytes, bytes_saved) = (it.version, it.bytes, it.bytes_saved());
            info!(version, bytes, bytes_saved, coding_time = ?it.coding_time, "served");
        }
        let report = Publication { version, publish_time: time, ..Publication::default() };
        self.serving.commit(snapshot, report, notes);
        info!(version, ?time, subscribers = self.subscribers(), "published");
        Ok(version)
    }

    /// What each of the last 64 versions has cost this rank so far, oldest first.
    pub fn reports(&self) -> Vec<Publication> {
        self.inspect(|server| server.reports().iter().copied().collect())
    }

    /// How many subscribers have a link to this rank. All have one to rank 0.
    pub fn subscribers(&self) -> usize {
        self.inspect(Server::session_count)
    }

    /// Tells the subscribers that no version will follow, and gives them until `linger` has passed
    /// to fetch the last. It is not collective.
    pub fn close(&self, linger: Duration) -> Result<()> {
        self.owner.check("publisher")?;
        let lingered = self.serving.linger(linger);
        self.abort();
        lingered
    }

    /// Hangs up at once and frees the snapshots, as dropping does.
    pub fn abort(&self) {
        if !self.owner.is_inherited() {
            self.serving.stop();
            _ = self.spares.try_lock().map(|mut spares| spares.clear());
        }
    }

    /// A forked child may find the lock held for ever.
    fn inspect<T: Default>(&self, look: impl FnOnce(&Server) -> T) -> T {
        if self.owner.is_inherited() { T::default() } else { self.serving.inspect(look) }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.abort();
        if self.owner.is_inherited() {
            mem::forget(self.serving.clone());
        }
    }
}

impl fmt::Debug for Publisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Publisher({} on {:?})", self.address, self.group)
    }
}

impl Founding {
    fn new(
        group: &Group,
        bound: SocketAddr,
        options: &LiveOptions,
        tensors: &[Sharded],
    ) -> Result<Self> {
        // The job's name for this machine need not lead to the one address that is bound.
        let is_everywhere = bound.ip().is_unspecified() || options.listen.is_none();
        let inherited = group.node.settings.host.as_deref().filter(|_| is_everywhere);
        let address = advertised(bound, options.host.as_deref().or(inherited));
        Ok(Self {
            run: RandomState::new().hash_one(()),
            addresses: [(group.rank(), address)].into(),
            aliases: options
                .twins
                .iter()
                .map(|(name, it)| (it.name().into(), name.clone()))
                .collect(),
            catalog: Catalog::new(group.node.identity.rank, group.size(), tensors, &[])?,
        })
    }

    fn merge(mut self, mut other: Self) -> Result<Self> {
        for (alias, name) in other.aliases {
            match self.aliases.entry(alias) {
                Entry::Occupied(ours) if *ours.get() != name => {
                    return Err(error!(
                        Mismatch,
                        "ranks disagree on what {:?} is tied to",
                        ours.key()
                    ));
                }
                entry => _ = entry.or_insert(name),
            }
        }
        self.addresses.append(&mut other.addresses);
        Ok(Self { run: self.run ^ other.run, catalog: self.catalog.merge(other.catalog)?, ..self })
    }
}

impl Ballot {
    fn merge(mut self, mut other: Self) -> Result<Self> {
        self.notes.append(&mut other.notes);
        Ok(Self {
            version: self.version.merge(other.version)?,
            victim: self.victim.or(other.victim),
            ..self
        })
    }
}

fn any_port(address: &str) -> String {
    format!("{}:0", address.rsplit_once(':').map_or(address, |(host, _)| host))
}
