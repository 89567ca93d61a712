//! A rank's membership of a job, from joining to leaving.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::error;
use crate::node::Node;
use crate::{Group, Result};

/// This process as one rank of a job; made by [`JoinOptions`](crate::JoinOptions). It dereferences
/// to the [`Group`] of all ranks.
///
/// Dropping it leaves the job. A process that exits without doing so is taken for a crash.
/// A forked child is no rank: its calls fail, and its drop does nothing.
#[derive(Debug)]
pub struct Job {
    world: Group,
}

/// What one rank has put on its links and taken from them, frames and pings included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Traffic {
    bytes_sent: u64,
    bytes_received: u64,
    links: usize,
    shared_memory_links: usize,
}

impl Job {
    pub(crate) fn new(node: Arc<Node>) -> Self {
        Self { world: Group::world(node) }
    }

    /// The group of all ranks.
    pub fn world(&self) -> &Group {
        &self.world
    }

    /// This rank's traffic since it joined.
    pub fn traffic(&self) -> Traffic {
        let node = &self.world.node;
        let [links, shared_memory_links] = node.link_counts();
        Traffic {
            bytes_sent: node.bytes_sent.load(Relaxed),
            bytes_received: node.bytes_received.load(Relaxed),
            links,
            shared_memory_links,
        }
    }

    /// Fails the job: on every rank, calls that wait and all later ones give `reason`.
    pub fn abort(&self, reason: &str) {
        self.world.node.give_up(error!(Aborted, "aborted the job: {reason}"));
    }

    /// Sends what is still queued and closes this rank's links, as dropping does, and reports
    /// whether the job had failed, other than for want of a rank that had left. The other ranks can
    /// go on among themselves.
    pub fn leave(self) -> Result<()> {
        self.world.node.leave()
    }
}

impl Deref for Job {
    type Target = Group;

    fn deref(&self) -> &Group {
        &self.world
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.world.node.owner.is_inherited() {
            // Were this the last reference, the transport would close what the parent uses.
            return std::mem::forget(self.world.node.clone());
        }
        if std::thread::panicking() {
            self.world.node.give_up(error!(Aborted, "panicked"));
        }
        let _ = self.world.node.leave();
    }
}

impl Traffic {
    /// The bytes sent to other ranks.
    pub fn bytes_sent(self) -> u64 {
        self.bytes_sent
    }

    /// The bytes received from other ranks.
    pub fn bytes_received(self) -> u64 {
        self.bytes_received
    }

    /// The number of ranks to which a link is open.
    pub fn link_count(self) -> usize {
        self.links
    }

    /// How many of those links are in [shared memory](crate::JoinOptions::with_shared_memory).
    pub fn shared_memory_link_count(self) -> usize {
        self.shared_memory_links
    }
}
