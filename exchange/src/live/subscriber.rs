//! The workers' end: the calls. The threads that fetch are in `following`.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use borsh::{BorshDeserialize, BorshSerialize};
use tensorwire_blocking_driver::Owner;
use tracing::{info, warn};

use super::client::Client;
use super::following::Following;
use super::plan::Wishes;
use super::stage::{Stage, Tally};
use super::{LiveOptions, NAP, PROBE, Staged, Update};
use crate::error::error;
use crate::threads::lock;
use crate::{ErrorKind, Group, Result, Sharded, TileMut, deadline};

/// Follows a [`Publisher`](super::Publisher): fetches each version in the background, and writes it
/// to the caller's tensors when asked.
///
/// It dials until the publisher is there, and again whenever a link is lost. With a group, every
/// call that says so is collective, and all members apply the same version.
pub struct Subscriber {
    group: Option<Group>,
    address: String,
    following: Arc<Following>,
    held: Mutex<Held>,
    owner: Owner,
}

#[derive(Default)]
struct Held {
    version: Option<u64>,
    /// A wait has named a version, so `apply` waits for one even if that has since been dropped.
    is_promised: bool,
    is_closed: bool,
}

/// Where some ranks stand in one round of a wait.
#[derive(BorshSerialize, BorshDeserialize)]
struct Standing {
    tally: Tally,
    /// Nothing more will come to any of them.
    have_ended: bool,
    /// One has nothing staged, and nothing more will come to it.
    is_hopeless: bool,
    /// One has not applied the last version, and nothing more will come to it.
    is_behind: bool,
    is_late: bool,
}

impl Subscriber {
    /// Starts to follow the publisher at `address`, a `HOST:PORT`, and returns at once.
    ///
    /// `targets` are the tensors to be filled, laid out over `group`, or over rank 0 if there is
    /// none. Without them, every published tensor is fetched whole: see [`Staged::targets`].
    pub fn new(
        address: &str,
        group: Option<&Group>,
        targets: Option<&[Sharded]>,
        options: &LiveOptions,
    ) -> Result<Self> {
        let port =
            address.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains('/'));
        if !port.is_some_and(|(_, port)| port.parse::<u16>().is_ok_and(|port| port > 0)) {
            return Err(error!(Invalid, "a publisher's address is HOST:PORT, not {address:?}"));
        }
        let (rank, twins) = (group.map_or(0, Group::rank), options.twins.clone());
        let wishes = Wishes { rank, targets: targets.map(<[_]>::to_vec), twins };
        wishes.check()?;
        let settled = options.settle(group, |limits| limits.max_item_bytes())?;
        Ok(Self {
            group: group.cloned(),
            address: address.into(),
            following: Following::start(Client::new(address.into(), wishes), settled),
            held: Mutex::default(),
            owner: Owner::current(),
        })
    }

    /// The version that was last applied, unless the targets have since been found altered.
    pub fn version(&self) -> Option<u64> {
        self.held().ok()?.version
    }

    /// All that has come over its links, frames and pings included.
    pub fn bytes_received(&self) -> u64 {
        if self.owner.is_inherited() { 0 } else { self.following.state().bytes_received }
    }

    /// Waits until a newer version is staged and returns it, or `None` after `timeout`. It is
    /// collective. A restarted publisher's versions are newer whatever their numbers.
    ///
    /// It gives [`Closed`](ErrorKind::Closed) once the publisher has closed and its last version is
    /// applied, and [`Disconnected`](ErrorKind::Disconnected) if that version did not come in time.
    /// It also fails if the publisher keeps refusing or does not have the targets.
    pub fn wait(&self, timeout: Duration) -> Result<Option<u64>> {
        let deadline =
            Instant::now().checked_add(timeout).into_iter().chain(deadline::current()).min();
        let staged = self.choose(deadline, |_, is_late| Ok(is_late))?;
        self.held()?.is_promised |= staged.is_some();
        Ok(staged.map(|staged| staged.version()))
    }

    /// Writes the newest staged version to `tiles`, all or nothing. It is collective. The tiles are
    /// in the order of [`Reshard::update`](crate::Reshard::update).
    ///
    /// If they have been altered since the last call, it first waits for the version to come again,
    /// whole; [`within`](crate::within) bounds that. With nothing staged it gives `NotFound`.
    pub fn apply(&self, tiles: &mut [TileMut<'_>]) -> Result<Update> {
        loop {
            if let Some(update) = self.try_apply(&self.staged()?, tiles)? {
                return Ok(update);
            }
        }
    }

    /// The first half of [`apply`](Self::apply), for a caller that must see a version before it can
    /// give the tiles. It is collective.
    pub fn staged(&self) -> Result<Staged> {
        let (is_promised, start) = (self.held()?.is_promised, Instant::now());
        let staged =
            self.choose(deadline::current(), |client, is_late| match client.has_staged() {
                _ if !is_promised => Ok(true),
                false if client.is_away() && !client.has_ended() => {
                    Err(error!(Disconnected, "the publisher at {} has gone", self.address))
                }
                false if !client.has_published() && start.elapsed() > PROBE => {
                    Err(error!(NotFound, "the publisher has restarted, and has no version yet"))
                }
                false if is_late => {
                    Err(error!(TimedOut, "no version came again within the time-out"))
                }
                _ => Ok(is_late),
            })?;
        staged.ok_or_else(|| error!(NotFound, "no newer version is staged: wait for one first"))
    }

    /// The second half of [`apply`](Self::apply). It is collective. It gives `None`, and writes
    /// nothing, if some rank's tiles have been altered: ask for the [`staged`](Self::staged) again.
    pub fn try_apply(&self, staged: &Staged, tiles: &mut [TileMut<'_>]) -> Result<Option<Update>> {
        self.owner.check("subscriber")?;
        let start = Instant::now();
        let checked = self.check_open().and_then(|()| staged.check(tiles));
        let fits = checked.as_ref().map(Option::is_some).map_err(Clone::clone);
        if fits == Ok(false) {
            warn!("the targets have been altered, so their next version is fetched whole");
            self.held()?.version = None;
        }
        if fits.as_ref().map_or_else(|error| error.kind() == ErrorKind::Damaged, |fits| !fits) {
            self.following.tell(Client::distrust);
        }
        let all_fit = self.reduce("applying a version", fits, |ours, theirs| ours && theirs)?;
        let Some(checked) = checked?.filter(|_| all_fit) else {
            self.held()?.is_promised = true;
            return Ok(None);
        };

        let written = checked.write();
        let mut held = self.held()?;
        (held.version, held.is_promised) = (written.as_ref().ok().map(Update::version), false);
        self.following.tell(|client| match written {
            Ok(_) => client.note_applied(staged.plan.run, staged.offer.serial),
            Err(_) => client.distrust(),
        });
        let update = Update { apply_time: start.elapsed(), ..written? };
        let Update { version, bytes, fetch_time, apply_time, .. } = update;
        info!(
            version,
            bytes,
            bytes_saved = update.bytes_saved(),
            ?fetch_time,
            ?apply_time,
            "applied"
        );
        Ok(Some(update))
    }

    /// Hangs up and frees what is staged, as dropping does. A wait on another thread then fails.
    pub fn close(&self) {
        if self.held().is_ok_and(|mut held| !mem::replace(&mut held.is_closed, true)) {
            self.following.stop();
        }
    }

    /// Goes round with the other ranks until all have one version, or one `gives_up`.
    /// That is told whether the `deadline` has passed.
    fn choose(
        &self,
        deadline: Option<Instant>,
        gives_up: impl Fn(&Client, bool) -> Result<bool>,
    ) -> Result<Option<Staged>> {
        self.owner.check("subscriber")?;
        self.following.probe();
        let mut outcome = self.check_open();
        loop {
            let left = deadline.map_or(NAP, |it| it.saturating_duration_since(Instant::now()));
            let (news, stage, own) = self.following.tell(|client| {
                (
                    client.news(),
                    client.stage().cloned(),
                    Standing::of(client, |it| gives_up(it, left.is_zero())),
                )
            });
            let tally = stage.as_ref().map(Stage::tally).unwrap_or_default();
            let all = self.reduce("waiting for a version", outcome.and(own), Standing::merge)?;
            if let (Some(serial), Some(stage)) = (all.tally.choice(), &stage) {
                return Ok(Staged::new(stage, serial));
            }
            self.following.tell(|client| client.steer(&all.tally));
            if all.have_ended || all.is_hopeless {
                let closed = format!("the publisher at {} has closed", self.address);
                return Err(match all.is_behind {
                    true => error!(Disconnected, "{closed} before its last version had come"),
                    false => error!(Closed, "{closed}"),
                });
            } else if all.is_late {
                return Ok(None);
            }
            // A rank that is ahead goes straight on to wait for those that are not.
            if !tally.leads(&all.tally) {
                self.following.nap(news, left.min(NAP));
            }
            outcome = self.check_open().and_then(|()| self.following.settled.check_interrupt());
        }
    }

    fn reduce<T: BorshSerialize + BorshDeserialize>(
        &self,
        call: &str,
        own: Result<T>,
        merge: impl Fn(T, T) -> T,
    ) -> Result<T> {
        match &self.group {
            Some(group) => group.all_reduce(call, own, |ours, theirs| Ok(merge(ours, theirs))),
            None => own,
        }
    }

    fn check_open(&self) -> Result<()> {
        match self.held()?.is_closed {
            true => Err(error!(Invalid, "the subscriber is closed")),
            false => Ok(()),
        }
    }

    /// A forked child may find the lock held for ever.
    fn held(&self) -> Result<MutexGuard<'_, Held>> {
        self.owner.check("subscriber")?;
        Ok(lock(&self.held))
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.close();
        if self.owner.is_inherited() {
            mem::forget(self.following.clone());
        }
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Subscriber({} at version {:?})", self.address, self.version())
    }
}

impl Standing {
    fn of(client: &mut Client, gives_up: impl Fn(&Client) -> Result<bool>) -> Result<Self> {
        let is_empty = !client.has_staged();
        if is_empty && let Some(fault) = client.take_fault() {
            return Err(fault);
        }
        Ok(Self {
            tally: client.stage().map(Stage::tally).unwrap_or_default(),
            have_ended: client.has_ended(),
            is_hopeless: client.has_ended() && is_empty,
            is_behind: client.is_behind_at_the_end(),
            is_late: gives_up(client)?,
        })
    }

    fn merge(self, other: Self) -> Self {
        Self {
            tally: self.tally.merge(other.tally),
            have_ended: self.have_ended && other.have_ended,
            is_hopeless: self.is_hopeless || other.is_hopeless,
            is_behind: self.is_behind || other.is_behind,
            is_late: self.is_late || other.is_late,
        }
    }
}
