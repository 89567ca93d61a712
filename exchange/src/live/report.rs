//! What each version has cost, on either side.

use std::time::Duration;

/// What one version has cost one rank of a publisher so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Publication {
    pub(super) version: u64,
    pub(super) bytes: u64,
    pub(super) dense_bytes: u64,
    pub(super) publish_time: Duration,
    pub(super) coding_time: Duration,
}

/// What one `apply` has cost a subscriber, with the versions that it passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub(super) version: u64,
    pub(super) bytes: u64,
    pub(super) dense_bytes: u64,
    pub(super) fetch_time: Duration,
    pub(super) apply_time: Duration,
    pub(super) changed: Vec<String>,
}

impl Publication {
    /// The version that was published.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The coded bytes that have gone to all subscribers together.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How many more the bare elements would have been.
    pub fn bytes_saved(&self) -> u64 {
        self.dense_bytes.saturating_sub(self.bytes)
    }

    /// How long `publish` took.
    pub fn publish_time(&self) -> Duration {
        self.publish_time
    }

    /// How long other threads have spent on deltas and compression.
    pub fn coding_time(&self) -> Duration {
        self.coding_time
    }
}

impl Update {
    /// The version that was applied.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The coded bytes that it was made from.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How many more the bare elements would have been.
    pub fn bytes_saved(&self) -> u64 {
        self.dense_bytes.saturating_sub(self.bytes)
    }

    /// How long they took to arrive, in the background.
    pub fn fetch_time(&self) -> Duration {
        self.fetch_time
    }

    /// How long checking and writing took.
    pub fn apply_time(&self) -> Duration {
        self.apply_time
    }

    /// The targets of which this rank's part has changed, in their order. They are all named after
    /// a first version, a restart of the publisher, or a repair.
    pub fn changed(&self) -> &[String] {
        &self.changed
    }
}
