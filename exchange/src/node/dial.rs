//! How a link comes to be. Whichever rank first needs it dials; if both do, the lower one's is kept.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::link::{Link, Phase};
use super::{GRACE, Node, Stage, State, sleep, spawn};
use crate::error::error;
use crate::transport::Dial;
use crate::{ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

impl Node {
    /// Starts to dial `peer`, unless there is a link.
    pub(crate) fn connect(self: &Arc<Self>, peer: usize) {
        self.link(&mut self.state(), peer);
    }

    /// Waits for the dials under way. A rank that left in the middle of one would look like a crash.
    pub(crate) fn finish_dialling(self: &Arc<Self>) -> Result<()> {
        let peers: Vec<_> = self.state().links.keys().copied().collect();
        peers.into_iter().try_for_each(|peer| {
            self.wait(peer, |state| (state.links[&peer].phase != Phase::Dialling).then_some(()))
        })
    }

    /// Whether to take a connection that `peer` has dialled. If so, [`attach`](Self::attach) must follow.
    pub(crate) fn admit(&self, peer: usize) -> bool {
        let mut state = self.state();
        let link = match state.links.entry(peer) {
            Entry::Vacant(entry) => entry.insert(Link::default()),
            Entry::Occupied(entry) if peer < self.identity.rank => entry.into_mut(),
            Entry::Occupied(_) => return false,
        };
        let admitted = link.phase == Phase::Dialling;
        if admitted {
            link.phase = Phase::Admitted;
        }
        admitted
    }

    pub(super) fn link<'s>(self: &Arc<Self>, state: &'s mut State, peer: usize) -> &'s mut Link {
        if !state.links.contains_key(&peer) {
            let node = self.clone();
            let dial = move || _ = node.dial(peer).map_err(|error| node.fail(error.at(peer)));
            if let Err(cause) = spawn(format!("tw-dial-{peer}"), dial) {
                let error = error!(Io, "cannot start a thread: {cause}").at(self.identity.rank);
                state.failure.get_or_insert((error, Instant::now()));
                state.links.values().for_each(Link::wake);
                self.changed.notify_all();
            }
        }
        state.links.entry(peer).or_default()
    }

    fn dial(self: &Arc<Self>, peer: usize) -> Result<()> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let outcome = self.transport.dial(peer)?;
            let stage = self.state().stage;
            let (setback, patience) = match (outcome, stage) {
                (Dial::Open(channel), _) => return self.attach(peer, channel),
                (Dial::Declined, _) => {
                    let own = self.identity.rank;
                    (error!(Refused, "has a link to another rank {own}"), self.identity.timeout())
                }
                (Dial::Failed(error), Stage::Joining(_)) if error.kind() == ErrorKind::Refused => {
                    (error, Duration::ZERO)
                }
                (Dial::Failed(error), Stage::Joining(patience)) => (error, patience),
                // It may have gone because of a failure elsewhere, which is the one to report.
                (Dial::Failed(error), _) => (error, GRACE),
            };
            let (mut state, resume) = (self.state(), Instant::now() + pause);
            while let Some(left) = resume.checked_duration_since(Instant::now()) {
                state = sleep(&self.changed, state, left);
            }
            let link = &state.links[&peer];
            let needed = state.stage != Stage::Leaving || link.is_busy();
            if link.phase != Phase::Dialling || state.failure.is_some() || !needed {
                return Ok(());
            }
            if start.elapsed() >= patience {
                return Err(setback);
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
