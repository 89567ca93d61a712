//! What a save may choose.

use tensorwire_blocking_driver::Preamble;

/// How a checkpoint is written.
#[derive(Clone, Debug)]
pub struct SaveOptions {
    pub(crate) preamble: Preamble,
    pub(crate) sync: bool,
    pub(crate) copies: bool,
    pub(crate) compression: Option<bool>,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { preamble: Preamble::default(), sync: true, copies: false, compression: None }
    }
}

impl SaveOptions {
    /// Sets the checkpoint's metadata and root kind. In a collective save, rank 0's are kept.
    #[must_use]
    pub fn with_preamble(self, preamble: Preamble) -> Self {
        Self { preamble, ..self }
    }

    /// With `false`, the save does not wait for the disk. Killed processes still leave the old
    /// checkpoint or the new one, but a crash of a machine may leave neither.
    #[must_use]
    pub fn with_sync(self, sync: bool) -> Self {
        Self { sync, ..self }
    }

    /// Says whether tensors are compressed. With `None`, the default, they are only in a bucket.
    #[must_use]
    pub fn with_compression(self, compression: impl Into<Option<bool>>) -> Self {
        Self { compression: compression.into(), ..self }
    }

    /// With `true`, others may write to the state's memory during the save, as Python's threads
    /// can. Each block is then copied before it is checksummed, so that what is stored loads.
    #[must_use]
    pub fn with_changing_memory(self, copies: bool) -> Self {
        Self { copies, ..self }
    }
}
