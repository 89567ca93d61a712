//! One rank of a publisher as a state machine, with no socket, thread or clock.
//!
//! A driver passes in each session's requests, asks what to do [`next`](Server::next) for it, and
//! does the coding that it is handed outside its lock. Replies are made only when a session can
//! take one, so a subscriber that does not read has nothing queued.
//!
//! Every rank keeps the same snapshots. Rank 0 makes all offers, so it knows which are in use, and
//! each `publish` carries its choice of the one to drop to the other ranks.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tensorwire_blocking_driver::Buffer;

use super::cache::{Cache, FeedId, Hop};
use super::link::Next;
use super::message::{Fetch, Layer, Notes, Offer, Poll, Reply, Request, broken};
use super::report::Publication;
use super::snapshot::{Shelf, Snapshot};
use super::store::{Ahead, Route, Store, Task};
use crate::error::{Error, Report, Result, error};
use crate::protocol::encode;

/// The newest, the one before, and one that is pinned.
pub(super) const SNAPSHOTS: usize = 3;
/// For how many versions the figures are kept.
const REPORTS: usize = 64;

pub(super) struct Server {
    run: u64,
    rank: usize,
    directory: Arc<Vec<u8>>,
    store: Store,
    sessions: BTreeMap<u64, Session>,
    opened: u64,
    /// Those of the last serials.
    reports: VecDeque<Publication>,
    is_closing: bool,
}

#[derive(Default)]
struct Session {
    refusal: Option<Error>,
    wants_directory: bool,
    knows_of_closing: bool,
    poll: Poll,
    lease: Lease,
    feed: Option<FeedId>,
    transfer: Option<Transfer>,
}

/// What has come of a session's last poll.
#[derive(Clone, Copy, Default, PartialEq)]
enum Lease {
    #[default]
    None,
    Awaited,
    Offered(u64),
    /// It was offered a snapshot that is pinned for another.
    Shared(u64),
}

/// A session's last fetch.
struct Transfer {
    fetch: Fetch,
    /// The next to be sent, until all have been.
    batch: Option<usize>,
    ahead: Ahead,
}

/// A layer to be coded. It goes back to [`Server::finish`].
pub(super) struct Work {
    pub(super) task: Task,
    /// If a session waits for it: its ticket, the layers before this one, and their logical bytes.
    reply: Option<(u32, Vec<Layer>, usize)>,
}

pub(super) enum Step {
    Link(Next<Reply>),
    Work(Work),
}

impl Server {
    /// `budget` bounds the coded bytes that are kept.
    pub(super) fn new(
        run: u64,
        rank: usize,
        directory: Vec<u8>,
        shelf: Arc<Shelf>,
        budget: usize,
    ) -> Self {
        Self {
            run,
            rank,
            directory: directory.into(),
            store: Store { shelf, snapshots: Vec::new(), cache: Cache::new(budget) },
            sessions: BTreeMap::new(),
            opened: 0,
            reports: VecDeque::new(),
            is_closing: false,
        }
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn reports(&self) -> &VecDeque<Publication> {
        &self.reports
    }

    pub(super) fn session_count(&self) -> usize {
        self.sessions.len()
    }

    /// On rank 0, the snapshot that the next is to replace, unless that takes memory of its own.
    pub(super) fn victim(&self) -> Option<u64> {
        // A transfer that loses its target starts again; one that loses its base only sends more.
        let need = |serial| {
            let of = |Session { poll, lease, .. }: &Session| match *lease {
                Lease::Offered(it) | Lease::Shared(it) if it == serial => 2,
                _ => u8::from(poll.after == serial || poll.goal == Some(serial)),
            };
            self.sessions.values().map(of).max().unwrap_or(0)
        };
        match Vec::from_iter(self.store.snapshots.iter().map(|it| it.offer.serial))[..] {
            [pinned, previous, _] if need(pinned) >= need(previous).max(1) => Some(previous),
            [oldest, _, _] => Some(oldest),
            [previous, _] if need(previous) == 0 => Some(previous),
            _ => None,
        }
    }

    /// Gives up a snapshot. Work that is under way may still be reading it.
    pub(super) fn evict(&mut self, serial: u64) -> Option<Arc<Buffer>> {
        let older = self.store.snapshots.split_last()?.1;
        let at = older.iter().position(|snapshot| snapshot.offer.serial == serial)?;
        Some(self.store.snapshots.remove(at).bytes)
    }

    /// Adds the next serial.
    pub(super) fn commit(&mut self, bytes: Buffer, report: Publication, notes: Notes) {
        let offer = Offer { serial: self.store.newest() + 1, version: report.version, notes };
        self.store.snapshots.push(Snapshot { offer: offer.into(), bytes: bytes.into() });
        self.reports.push_back(report);
        if self.reports.len() > REPORTS {
            self.reports.pop_front();
        }
    }

    /// Has subscribers told that no version will follow. They hang up once they have the last.
    pub(super) fn close(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn is_closing(&self) -> bool {
        self.is_closing
    }

    /// Ends every session, and frees the snapshots.
    pub(super) fn stop(&mut self) {
        self.is_closing = true;
        self.sessions.clear();
        (self.store.snapshots, self.store.cache) = (Vec::new(), Cache::new(0));
    }

    /// The sessions that [`finish`](Self::finish) may give something to do.
    pub(super) fn waiting(&self) -> impl Iterator<Item = u64> {
        let is_waiting = |it: &Session| it.transfer.as_ref().is_some_and(|it| it.batch.is_some());
        self.sessions.iter().filter(move |(_, session)| is_waiting(session)).map(|(&id, _)| id)
    }

    pub(super) fn open(&mut self) -> u64 {
        self.opened += 1;
        self.sessions.insert(self.opened, Session::default());
        self.opened
    }

    pub(super) fn hang_up(&mut self, id: u64) {
        if let Some(feed) = self.sessions.remove(&id).and_then(|session| session.feed) {
            self.prune(&feed);
        }
    }

    /// After an error, the session is sent that and ends.
    pub(super) fn receive(&mut self, id: u64, request: Request) -> Result<()> {
        self.obey(id, request).inspect_err(|error| {
            self.sessions.entry(id).and_modify(|it| _ = it.refusal.get_or_insert(error.clone()));
        })
    }

    fn obey(&mut self, id: u64, request: Request) -> Result<()> {
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        match (request, session.feed) {
            (Request::Describe, _) => session.wants_directory = true,
            (Request::Poll(poll), _) => (session.poll, session.lease) = (poll, Lease::Awaited),
            (Request::Subscribe { run, rank, .. }, _) if (run, rank) != (self.run, self.rank) => {
                return Err(error!(
                    Refused,
                    "another publisher now listens at rank {rank}'s address"
                ));
            }
            (Request::Subscribe { lanes, .. }, None) => {
                let feed = Sha256::digest(encode(&lanes)?).into();
                self.store.cache.open(feed, self.store.shelf.blocks(&lanes)?);
                session.feed = Some(feed);
            }
            (Request::Subscribe { .. }, Some(_)) => return Err(broken("it subscribes twice")),
            (Request::Fetch(_), None) => return Err(broken("it fetches before it subscribes")),
            (Request::Fetch(fetch), Some(feed)) => {
                // Rank 0 may have offered a serial that this rank is still copying, but no later one.
                if !(fetch.base.unwrap_or(0).saturating_add(1)..=self.store.newest() + 1)
                    .contains(&fetch.target)
                {
                    return Err(broken("it fetches a version that is out of order"));
                }
                let batch = (self.store.cache.feed(&feed).blocks.batches() > 0).then_some(0);
                let ahead = fetch.base.unwrap_or(fetch.target).into();
                session.transfer = Some(Transfer { fetch, batch, ahead });
                self.prune(&feed);
            }
        }
        Ok(())
    }

    pub(super) fn next(&mut self, id: u64) -> Step {
        let offer = self.sessions.get(&id).and_then(|session| self.offer(session));
        let Some(session) = self.sessions.get_mut(&id) else { return Step::Link(Next::HangUp) };
        let reply = if let Some(error) = session.refusal.take() {
            self.hang_up(id);
            Reply::Refusal(Report::from(&error))
        } else if take(&mut session.wants_directory) {
            Reply::Directory(self.directory.clone())
        } else if self.is_closing && self.rank == 0 && !session.knows_of_closing {
            session.knows_of_closing = true;
            Reply::Closing { last: self.store.newest() }
        } else if let Some((lease, offer)) = offer {
            session.lease = lease;
            Reply::Offer(offer)
        } else {
            return self.next_batch(id).unwrap_or(Step::Link(Next::Idle));
        };
        Step::Link(Next::Send(reply))
    }

    /// Work that no session waits for yet. It keeps the chain of deltas whole for those that lag.
    pub(super) fn work_ahead(&mut self) -> Option<Work> {
        self.sessions.values_mut().find_map(|session| {
            let Transfer { fetch, ahead, .. } = session.transfer.as_mut()?;
            let task = self.store.task_ahead(&session.feed?, ahead, fetch.target)?;
            Some(Work { task, reply: None })
        })
    }

    /// Takes the result of some work, and returns the reply of the session that it was done for.
    pub(super) fn finish(&mut self, work: Work, layer: Layer, time: Duration) -> Option<Reply> {
        let target = work.task.hop.to;
        self.report(target).into_iter().for_each(|report| report.coding_time += time);
        self.store.finish(work.task, layer.clone());
        let (ticket, mut layers, logical) = work.reply?;
        layers.push(layer);
        Some(self.batch(ticket, target, layers, logical))
    }

    fn offer(&self, session: &Session) -> Option<(Lease, Arc<Offer>)> {
        if session.lease != Lease::Awaited {
            return None;
        }
        let Poll { after, goal, missed } = session.poll;
        let held =
            |serial| Some(self.store.snapshot(serial).filter(|_| serial > after)?.offer.clone());
        // A pin takes others only while its first holder is at work, or it might never come free.
        let is_open = |&pin: &u64| self.sessions.values().any(|it| it.lease == Lease::Offered(pin));
        let pin =
            Some(self.store.snapshots.first()?.offer.serial).filter(|pin| missed && is_open(pin));
        let shared = goal.and_then(held).or_else(|| held(pin?));
        let shared = shared.map(|offer| (Lease::Shared(offer.serial), offer));
        shared.or_else(|| held(self.store.newest()).map(|it| (Lease::Offered(it.serial), it)))
    }

    fn next_batch(&mut self, id: u64) -> Option<Step> {
        let session = self.sessions.get_mut(&id)?;
        let (feed, transfer) = (session.feed?, session.transfer.as_mut()?);
        let (fetch @ Fetch { ticket, target, .. }, batch) = (transfer.fetch, transfer.batch?);
        if target > self.store.newest() {
            return None;
        }
        let blocks = &self.store.cache.feed(&feed).blocks;
        let logical = blocks.batch_bytes(batch);
        let following = Some(batch + 1).filter(|&next| next < blocks.batches());
        let route = self.store.route(&feed, fetch, batch);
        transfer.batch = match route {
            Route::Wait => return None,
            Route::Gone => None,
            _ => following,
        };
        if transfer.batch.is_none() {
            self.prune(&feed);
        }
        Some(Step::Link(Next::Send(match route {
            Route::Ready(layers) => self.batch(ticket, target, layers, logical),
            Route::Code(layers, task) => {
                return Some(Step::Work(Work { task, reply: Some((ticket, layers, logical)) }));
            }
            Route::Wait | Route::Gone => Reply::Gone { ticket },
        })))
    }

    fn batch(&mut self, ticket: u32, target: u64, layers: Vec<Layer>, logical: usize) -> Reply {
        if let Some(report) = self.report(target) {
            report.bytes += layers.iter().map(|layer| layer.len() as u64).sum::<u64>();
            report.dense_bytes += logical as u64;
        }
        Reply::Batch { ticket, layers }
    }

    fn report(&mut self, serial: u64) -> Option<&mut Publication> {
        let age = usize::try_from(self.store.newest().checked_sub(serial)?).ok()?;
        self.reports.iter_mut().nth_back(age)
    }

    /// Drops what no session of `feed` will ask for.
    fn prune(&mut self, feed: &FeedId) {
        let sessions = self.sessions.values().filter(|session| session.feed == Some(*feed));
        let transfers = Vec::from_iter(sessions.map(|session| session.transfer.as_ref()));
        if transfers.is_empty() {
            return self.store.cache.close(feed);
        }
        let newest = self.store.newest();
        let serves = |hop: Hop, transfer: &Option<&Transfer>| match (hop.from, transfer) {
            (Some(from), Some(it)) => from >= it.fetch.base.unwrap_or(it.fetch.target),
            (None, Some(it)) => it.fetch.target == hop.to && it.batch.is_some(),
            (from, None) => from.is_none() && hop.to == newest,
        };
        self.store.cache.retain(feed, |hop| transfers.iter().any(|it| serves(hop, it)));
    }
}
