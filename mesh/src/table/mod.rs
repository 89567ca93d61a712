//! Sparse exchange: each rank states only what it sends, and learns what it will receive.
//!
//! Building a table takes one all-to-all, which the caller does between [`TableDraft::notices`] and
//! [`TableDraft::finish`]. A rank then stores its own messages only.
//!
//! *Global order* is by sender, then by the order in which the sender listed its messages.

mod draft;
mod notice;
mod packing;

pub use self::draft::TableDraft;
pub use self::packing::{Packing, TableEntry};
use crate::error::{Result, check_count};

/// A message to be sent, by its two ranks and its length in bytes, which may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Message {
    sender: usize,
    receiver: usize,
    byte_len: usize,
}

impl Message {
    /// A message of `byte_len` bytes. Its ranks and length are checked when the table is built.
    pub fn new(sender: usize, receiver: usize, byte_len: usize) -> Self {
        Self { sender, receiver, byte_len }
    }

    /// The rank that sends.
    pub fn sender(self) -> usize {
        self.sender
    }

    /// The rank that receives.
    pub fn receiver(self) -> usize {
        self.receiver
    }

    /// The length in bytes.
    pub fn byte_len(self) -> usize {
        self.byte_len
    }
}

/// One rank's sends and receives, with their places in its buffers. It serves any number of
/// exchanges. A message to oneself is in both lists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExchangeTable {
    sends: Packing,
    receives: Packing,
    /// In the whole job.
    message_count: usize,
}

impl ExchangeTable {
    /// What this rank sends.
    pub fn sends(&self) -> &Packing {
        &self.sends
    }

    /// What this rank receives.
    pub fn receives(&self) -> &Packing {
        &self.receives
    }

    /// This rank's sends, encoded for an all-gather and [`job_messages`](Self::job_messages).
    pub fn announcement(&self) -> Vec<u8> {
        notice::encode_messages(self.sends.entries().iter().map(|entry| entry.message()))
    }

    /// Every message of the job, indexed by global id, from all ranks' announcements in rank order.
    pub fn job_messages(&self, announcements: &[impl AsRef<[u8]>]) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        for (rank, announcement) in announcements.iter().enumerate() {
            messages.extend(notice::decode_messages(rank, announcement.as_ref())?);
        }
        check_count("announced messages", messages.len(), self.message_count)?;
        Ok(messages)
    }
}
