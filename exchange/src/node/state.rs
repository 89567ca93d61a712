//! All that a rank's callers and link threads share, under one lock.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar};
use std::time::{Duration, Instant};

use tensorwire_blocking_driver::Item;

use super::ends::{Inlet, Outlet};
use super::loan::Loan;
use super::mail::Mailbox;
use crate::error::{Error, ErrorKind, Result, error};
use crate::protocol::{Address, Run, Topic};
use crate::transport::Stream;

/// A sender, and the ticket that it was given.
pub(super) type Landing = (usize, i64);

pub(super) struct State {
    pub(super) stage: Stage,
    pub(super) run: Run,
    pub(super) failure: Option<(Error, Instant)>,
    /// The failure that a call's time-out will become at that time, unless a truer one comes first.
    pub(super) suspicion: Option<(Error, Instant)>,
    pub(super) links: HashMap<usize, Link>,
    pub(super) mail: Mailbox,
    /// One for each caller that is waiting.
    pub(super) waits: Vec<Wait>,
    /// Where the chunks of each expected transfer go.
    pub(super) landings: HashMap<Landing, Arc<Loan<Inlet>>>,
    pub(super) tickets: i64,
    /// How many collective calls each group has made.
    pub(super) calls: HashMap<u64, u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Other ranks may take this long to appear.
    Joining(Duration),
    Working,
    Leaving,
}

/// Whom a caller waits for, and why.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Wait {
    pub(super) peer: usize,
    pub(super) purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Mail(Address),
    /// Mail from this peer or any other.
    AnyMail(Address),
    /// The bytes of a collective call in this group.
    Transfer(u64),
    /// The link itself, to open or to take a message, which needs no call by the peer.
    Link,
}

#[derive(Default)]
pub(super) struct Link {
    pub(super) phase: Phase,
    pub(super) orders: VecDeque<Order>,
    pub(super) has_orders: Arc<Condvar>,
    pub(super) stream: Option<Arc<dyn Stream>>,
    /// Whether the peer's stream has ended, so that ours should too.
    pub(super) peer_ended: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Dialling,
    /// The peer's connection was chosen, and is about to be attached.
    Admitted,
    Up {
        threads: u8,
    },
    Closed,
}

pub(super) enum Order {
    Item(Item),
    Loan(Arc<Loan<Outlet>>),
    Ping,
    End(Option<Error>),
}

impl State {
    pub(super) fn new(patience: Duration, max_unread_bytes: u64) -> Self {
        Self {
            stage: Stage::Joining(patience),
            run: Run::JOINING,
            failure: None,
            suspicion: None,
            links: HashMap::new(),
            mail: Mailbox::new(max_unread_bytes),
            waits: Vec::new(),
            landings: HashMap::new(),
            tickets: 0,
            calls: HashMap::new(),
        }
    }

    pub(super) fn check(&self, own: usize) -> Result<()> {
        match (&self.failure, self.stage) {
            (Some((error, _)), _) => Err(error.clone()),
            (None, Stage::Leaving) => Err(error!(Left, "has left the job").at(own)),
            (None, _) => Ok(()),
        }
    }

    /// Keeps the first failure, has the links pass it on, and returns it.
    pub(super) fn fail(&mut self, error: Error) -> Error {
        let (first, _) = self.failure.get_or_insert((error, Instant::now()));
        let unreachable = matches!(first.kind(), ErrorKind::TimedOut | ErrorKind::Disconnected);
        for (&peer, link) in &self.links {
            if unreachable && first.rank() == Some(peer) {
                link.cut();
            }
            link.wake();
        }
        first.clone()
    }
}

impl Purpose {
    /// The group whose collective call this is part of.
    pub(super) fn collective(self) -> Option<u64> {
        match self {
            Self::Mail(Address { group, topic: Topic::Call(_) }) | Self::Transfer(group) => {
                Some(group)
            }
            Self::Mail(_) | Self::AnyMail(_) | Self::Link => None,
        }
    }
}

impl Link {
    pub(super) fn push(&mut self, order: Order) {
        if self.phase != Phase::Closed {
            self.orders.push_back(order);
            self.wake();
        }
    }

    pub(super) fn wake(&self) {
        self.has_orders.notify_one();
    }

    pub(super) fn cut(&self) {
        self.stream.as_deref().map(Stream::cut);
    }

    pub(super) fn close(&mut self) {
        self.cut();
        *self = Self { phase: Phase::Closed, ..Self::default() };
    }

    pub(super) fn is_up(&self) -> bool {
        matches!(self.phase, Phase::Admitted | Phase::Up { .. })
    }

    pub(super) fn is_shared_memory(&self) -> bool {
        self.stream.as_deref().is_some_and(Stream::is_shared_memory)
    }

    /// Whether to leave now would lose something, or look like a crash.
    pub(super) fn is_busy(&self) -> bool {
        self.is_up() || (self.phase == Phase::Dialling && !self.orders.is_empty())
    }
}
