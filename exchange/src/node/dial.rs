//! How a link comes to be. Whichever rank first needs it dials; if both do, the lower one's is kept.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::state::{Link, Phase, Purpose, Stage, State};
use super::{GRACE, Node};
use crate::error::{Error, ErrorKind, Result, error};
use crate::protocol::Run;
use crate::threads::{sleep, spawn};
use crate::transport::{Channel, Dial, Host};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

impl Host for Node {
    fn connect(self: Arc<Self>, peer: usize) {
        self.link(&mut self.state(), peer);
    }

    fn admit(&self, peer: usize, run: Run) -> bool {
        let mut state = self.state();
        if run != state.run {
            return false;
        }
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

    fn attach(self: Arc<Self>, peer: usize, channel: Channel) {
        self.start_link(peer, channel);
    }

    fn has_failed(&self) -> bool {
        self.has_failed()
    }
}

impl Node {
    /// Waits for the dials under way. A rank that left in the middle of one would look like a crash.
    pub(crate) fn finish_dialling(self: &Arc<Self>) -> Result<()> {
        let peers: Vec<_> = self.state().links.keys().copied().collect();
        peers.into_iter().try_for_each(|peer| {
            let is_over = |state: &mut State| state.links[&peer].phase != Phase::Dialling;
            self.wait(peer, Purpose::Link, |state| is_over(state).then_some(()))
        })
    }

    /// The link to `peer`, which is dialled if there is none.
    pub(super) fn link<'s>(self: &Arc<Self>, state: &'s mut State, peer: usize) -> &'s mut Link {
        if !state.links.contains_key(&peer) {
            let node = self.clone();
            let dial = move || _ = node.dial(peer).map_err(|error| node.fail(error.at(peer)));
            if let Err(cause) = spawn(format!("tw-dial-{peer}"), dial) {
                self.fail_in(state, Error::from(cause).noting("a thread could not be started"));
            }
        }
        state.links.entry(peer).or_default()
    }

    fn dial(self: &Arc<Self>, peer: usize) -> Result<()> {
        let (start, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let run = self.state().run;
            let outcome = self.transport.dial(peer, run)?;
            // Once all have joined, the peer may have gone because of a failure elsewhere, which
            // is the one to report.
            let (is_joining, patience) = match self.state().stage {
                Stage::Joining(patience) => (true, patience),
                Stage::Working | Stage::Leaving => (false, GRACE),
            };
            let (setback, patience) = match outcome {
                Dial::Open(channel) => {
                    self.start_link(peer, channel);
                    return Ok(());
                }
                Dial::Declined => {
                    let own = self.identity.rank;
                    let error = error!(Refused, "is in a run of the job with another rank {own}");
                    (Some(error), if is_joining { patience } else { self.identity.timeout() })
                }
                Dial::Failed(error) if is_joining && error.kind() == ErrorKind::Refused => {
                    (Some(error), Duration::ZERO)
                }
                // Had it died, the ranks that it joined with would have failed the job.
                Dial::Absent(_) if !is_joining => (None, patience),
                Dial::Absent(error) | Dial::Failed(error) => (Some(error), patience),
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
                setback.map_or(Ok(()), Err)?;
                state.links.entry(peer).or_default().close();
                self.changed.notify_all();
                return Ok(());
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
