//! A subscriber as a state machine, with no socket, thread or clock.
//!
//! It asks rank 0 for the directory, and subscribes to its pieces at each rank that has some. Then
//! it goes round: it polls rank 0, is offered a serial, fetches that from every rank, and stages it
//! once all has come. A lost link is dialled again, and whatever was half fetched is dropped.

use std::collections::{BTreeMap, VecDeque};
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use tracing::{debug, info, warn};

use super::link::Next;
use super::message::{Directory, Fetch, Offer, Poll, Reply, Request, broken};
use super::plan::{Plan, Wishes};
use super::stage::{Stage, Step, Tally};
use crate::error::{Error, ErrorKind, Result};

const FIRST_DELAY: Duration = Duration::from_millis(5);
const MAX_DELAY: Duration = Duration::from_millis(250);
/// A publisher that dies in the handshake seems to refuse, so a fault must recur to be reported.
const STRIKES: u32 = 3;

pub(super) struct Client {
    address: String,
    wishes: Wishes,
    phase: Phase,
    stage: Option<Stage>,
    links: BTreeMap<u64, Link>,
    dials: Vec<Dial>,
    dialled: u64,
    ticket: u32,
    /// The links that were lost since the last progress, and those of them that were at fault.
    losses: u32,
    strikes: u32,
    fault: Option<Error>,
    /// The publisher's last serial, once it has said that it closes.
    last: Option<u64>,
    /// How often a dial of rank 0 has brought a directory or has failed.
    attempts: u64,
    /// Whether the run is known to have published.
    has_published: bool,
}

enum Phase {
    /// No directory has come over the present link to rank 0.
    Away,
    /// The publisher cannot serve the wishes.
    Stuck(Error),
    Polling,
    /// Some link is not up yet.
    Offered(Arc<Offer>),
    Fetching {
        step: Step,
        has_base: bool,
        since: Duration,
    },
}

struct Link {
    rank: usize,
    is_up: bool,
    outbox: VecDeque<Request>,
}

/// A link for the driver to make. It ends in [`Client::lost`], whether it was made or not.
pub(super) struct Dial {
    pub(super) link: u64,
    pub(super) address: String,
    pub(super) delay: Duration,
}

impl Client {
    pub(super) fn new(address: String, wishes: Wishes) -> Self {
        let mut client = Self {
            address,
            wishes,
            phase: Phase::Away,
            stage: None,
            links: BTreeMap::new(),
            dials: Vec::new(),
            dialled: 0,
            ticket: 0,
            losses: 0,
            strikes: 0,
            fault: None,
            last: None,
            attempts: 0,
            has_published: false,
        };
        client.dial(0);
        client
    }

    pub(super) fn stage(&self) -> Option<&Stage> {
        self.stage.as_ref()
    }

    #[cfg(test)]
    pub(super) fn is_linked(&self) -> bool {
        !self.is_away() && self.links.values().all(|link| link.is_up)
    }

    pub(super) fn has_staged(&self) -> bool {
        self.stage.as_ref().is_some_and(|stage| !stage.is_empty())
    }

    /// Changes whenever something has happened that a caller may wait for.
    pub(super) fn news(&self) -> (u64, u64) {
        (self.attempts, self.stage.as_ref().map_or(0, Stage::head))
    }

    pub(super) fn is_away(&self) -> bool {
        matches!(self.phase, Phase::Away)
    }

    /// Whether the publisher has closed, and nothing more will come of it.
    pub(super) fn has_ended(&self) -> bool {
        self.is_away() && self.last.is_some()
    }

    /// Whether it has ended, and its last version has not been applied.
    pub(super) fn is_behind_at_the_end(&self) -> bool {
        let head = self.stage.as_ref().map_or(0, Stage::head);
        self.has_ended() && (self.has_staged() || Some(head) < self.last)
    }

    pub(super) fn has_published(&self) -> bool {
        self.has_published
    }

    pub(super) fn attempts(&self) -> u64 {
        self.attempts
    }

    /// Why no version is coming, if waiting will not help.
    pub(super) fn take_fault(&mut self) -> Option<Error> {
        match &self.phase {
            Phase::Stuck(error) => Some(error.clone()),
            _ => self.fault.take(),
        }
    }

    pub(super) fn steer(&mut self, all: &Tally) {
        self.stage.iter_mut().for_each(|stage| stage.steer(all));
    }

    pub(super) fn note_applied(&mut self, run: u64, serial: u64) {
        match &mut self.stage {
            Some(stage) if stage.plan.run == run => stage.note_applied(serial),
            _ => {}
        }
    }

    /// The targets are not what they were taken for, so the next fetch is whole.
    pub(super) fn distrust(&mut self) {
        self.stage.iter_mut().for_each(Stage::distrust);
        if !matches!(self.phase, Phase::Away | Phase::Stuck(_)) {
            self.poll(false);
        }
    }

    pub(super) fn take_dials(&mut self) -> Vec<Dial> {
        take(&mut self.dials)
    }

    /// Hangs up for good.
    pub(super) fn close(&mut self) {
        (self.phase, self.stage) = (Phase::Away, None);
        self.links.clear();
    }

    pub(super) fn wants(&self, link: u64) -> bool {
        self.links.contains_key(&link)
    }

    pub(super) fn next(&mut self, link: u64) -> Next<Request> {
        match self.links.get_mut(&link) {
            Some(link) => link.outbox.pop_front().map_or(Next::Idle, Next::Send),
            None => Next::HangUp,
        }
    }

    /// Whether [`next`](Self::next) would give no more than `Idle`.
    pub(super) fn is_idle(&self, link: u64) -> bool {
        self.links.get(&link).is_some_and(|link| link.outbox.is_empty())
    }

    pub(super) fn opened(&mut self, link: u64, now: Duration) {
        let Some(link) = self.links.get_mut(&link) else { return };
        link.is_up = true;
        link.outbox.extend(match link.rank {
            0 => Some(Request::Describe),
            rank => self.stage.as_ref().and_then(|stage| stage.plan.subscription(rank)),
        });
        self.fetch(now);
    }

    /// After an error, the driver is to end the link with it.
    pub(super) fn receive(&mut self, link: u64, reply: Reply, now: Duration) -> Result<()> {
        let Some(&Link { rank, .. }) = self.links.get(&link) else { return Ok(()) };
        let head = self.stage.as_ref().map_or(0, Stage::head);
        match (reply, &mut self.phase, &self.stage) {
            (Reply::Refusal(report), ..) => return Err(Error::from(report)),
            (
                Reply::Batch { ticket, layers },
                Phase::Fetching { step, has_base, .. },
                Some(stage),
            ) if ticket == self.ticket => {
                step.add(&stage.plan, rank, layers)?;
                if !*has_base && !step.is_whole {
                    return Err(broken("it sends a delta for no base"));
                }
                self.stage_if_complete(now);
            }
            (Reply::Gone { ticket }, Phase::Fetching { step, .. }, _) if ticket == self.ticket => {
                debug!("version {} was dropped before it had all come", step.offer.version);
                self.poll(true);
            }
            // They answer a request that a later one has replaced.
            (Reply::Batch { .. } | Reply::Gone { .. }, ..) => {}
            _ if rank > 0 => return Err(broken("a rank speaks for rank 0")),
            (Reply::Offer(offer), Phase::Polling, _) if offer.serial > head => {
                (self.phase, self.has_published) = (Phase::Offered(offer), true);
                self.fetch(now);
            }
            (Reply::Offer(_), ..) => {}
            (Reply::Directory(bytes), Phase::Away, _) => {
                self.follow(&borsh::from_slice(&bytes).map_err(|_| broken("a bad directory"))?);
            }
            (Reply::Directory(_), ..) => return Err(broken("it sends a second directory")),
            (Reply::Closing { last }, phase, _) => {
                self.last = Some(last);
                if head >= last || matches!(phase, Phase::Away | Phase::Stuck(_)) {
                    self.start_over();
                }
            }
        }
        Ok(())
    }

    pub(super) fn lost(&mut self, link: u64, error: Error) {
        let Some(Link { rank, is_up, .. }) = self.links.remove(&link) else { return };
        let error =
            error.noting(format_args!("the publisher's rank {rank} is at {}", self.place(rank)));
        let is_news = (is_up || rank > 0) && self.losses == 0 && self.last.is_none();
        match is_news {
            true => warn!("dialling the publisher again: {error}"),
            false => debug!("dialling the publisher again: {error}"),
        }
        self.losses += u32::from(self.losses < u32::MAX);
        let weather = [ErrorKind::Disconnected, ErrorKind::TimedOut, ErrorKind::Io];
        let is_weather = weather.contains(&error.kind()) && !error.is_own_shortage();
        self.strikes = if is_weather { 0 } else { self.strikes + 1 };
        if self.strikes >= STRIKES {
            (self.strikes, self.fault) = (STRIKES - 1, Some(error));
        }
        if rank == 0 || self.last.is_some() {
            return self.start_over();
        }
        self.dial(rank);
        if !matches!(self.phase, Phase::Polling) {
            self.poll(false);
        }
    }

    /// Hangs up on every rank, and dials the first: a publisher may come back, or another.
    fn start_over(&mut self) {
        if let Phase::Stuck(error) = replace(&mut self.phase, Phase::Away) {
            self.fault = Some(error);
        }
        self.attempts += 1;
        self.links.clear();
        self.dial(0);
    }

    fn follow(&mut self, directory: &Directory) {
        self.attempts += 1;
        self.last = None;
        if self.stage.as_ref().is_none_or(|stage| stage.plan.run != directory.run) {
            info!(ranks = directory.addresses.len(), "following the publisher at {}", self.address);
            self.note_progress();
            (self.stage, self.has_published) = (None, false);
            match Plan::new(directory, &self.wishes) {
                Ok(plan) => self.stage = Some(Stage::new(plan)),
                Err(error) => self.phase = Phase::Stuck(error),
            }
        }
        let Some(plan) = self.stage.as_ref().map(|stage| stage.plan.clone()) else { return };
        plan.subscription(0).into_iter().for_each(|request| self.tell_first(request));
        plan.supplies.range(1..).for_each(|(&rank, _)| self.dial(rank));
        self.poll(false);
    }

    fn poll(&mut self, missed: bool) {
        let Some(stage) = &self.stage else { return };
        let poll = Poll { after: stage.head(), goal: stage.goal, missed };
        if self.last.is_some_and(|last| poll.after >= last) {
            return self.start_over();
        }
        self.phase = Phase::Polling;
        self.tell_first(Request::Poll(poll));
    }

    fn fetch(&mut self, now: Duration) {
        let (Phase::Offered(offer), Some(stage)) = (&self.phase, &self.stage) else { return };
        if self.links.values().any(|link| !link.is_up) {
            return;
        }
        self.ticket = self.ticket.wrapping_add(1);
        let fetch = Fetch { ticket: self.ticket, base: stage.base(), target: offer.serial };
        for link in self.links.values_mut().filter(|it| stage.plan.supplies.contains_key(&it.rank))
        {
            link.outbox.push_back(Request::Fetch(fetch));
        }
        let step = Step::new(offer.clone(), &stage.plan);
        self.phase = Phase::Fetching { step, has_base: fetch.base.is_some(), since: now };
        self.stage_if_complete(now);
    }

    fn stage_if_complete(&mut self, now: Duration) {
        match (replace(&mut self.phase, Phase::Polling), &mut self.stage) {
            (Phase::Fetching { mut step, since, .. }, Some(stage)) if step.is_complete() => {
                step.time = now.saturating_sub(since);
                let (version, bytes, time) = (step.offer.version, step.bytes, step.time);
                debug!(version, bytes, ?time, is_whole = step.is_whole, "staged");
                stage.push(step);
                self.note_progress();
                self.poll(false);
            }
            (phase, _) => self.phase = phase,
        }
    }

    fn note_progress(&mut self) {
        (self.losses, self.strikes, self.fault) = (0, 0, None);
    }

    fn tell_first(&mut self, request: Request) {
        if let Some(link) = self.links.values_mut().find(|link| link.rank == 0) {
            link.outbox.push_back(request);
        }
    }

    fn dial(&mut self, rank: usize) {
        self.dialled += 1;
        self.links.insert(self.dialled, Link { rank, is_up: false, outbox: VecDeque::new() });
        let delay = FIRST_DELAY.saturating_mul(2u32.saturating_pow(self.losses) - 1).min(MAX_DELAY);
        self.dials.push(Dial { link: self.dialled, address: self.place(rank).into(), delay });
    }

    /// Rank 0 is where the caller says, which may be a tunnel or a name that outlives it.
    fn place(&self, rank: usize) -> &str {
        let supply = self.stage.as_ref().and_then(|stage| stage.plan.supplies.get(&rank));
        supply.filter(|_| rank > 0).map_or(&self.address, |supply| &supply.address)
    }
}
