//! What has come over the links and has not been asked for yet.

use std::collections::{HashMap, VecDeque};

use tensorwire_blocking_driver::Item;

use crate::error::{Result, error};
use crate::protocol::{Address, Topic};

/// About what one item of a tree takes in memory, beside its bytes.
const ITEM_BYTES: u64 = 256;

pub(super) struct Mailbox {
    /// By sender and address, each item with what it counts towards the limit.
    queues: HashMap<(usize, Address), VecDeque<(Item, u64)>>,
    unread_bytes: u64,
    max_unread_bytes: u64,
}

impl Mailbox {
    pub(super) fn new(max_unread_bytes: u64) -> Self {
        Self { queues: HashMap::new(), unread_bytes: 0, max_unread_bytes }
    }

    /// Whether another message may come in. Its own size plays no part, so that one of any size can
    /// arrive just before it is asked for.
    pub(super) fn check_room(&self) -> Result<()> {
        let Self { unread_bytes: unread, max_unread_bytes: limit, .. } = self;
        if unread <= limit {
            return Ok(());
        }
        Err(error!(
            OverLimit,
            "holds {unread} bytes of messages that it has not received, over the limit of {limit} \
             (max_unread_bytes), and another has come"
        ))
    }

    /// What comes for a collective call does not count: its sender waits for this rank before it
    /// sends more.
    pub(super) fn put(&mut self, sender: usize, address: Address, item: Item, bytes: u64) {
        let cost = match address.topic {
            Topic::Tag(_) => bytes + ITEM_BYTES * item.walk().count() as u64,
            Topic::Call(_) => 0,
        };
        self.unread_bytes += cost;
        self.queues.entry((sender, address)).or_default().push_back((item, cost));
    }

    pub(super) fn has(&self, sender: usize, address: Address) -> bool {
        self.queues.contains_key(&(sender, address))
    }

    /// The oldest item from `sender` at `address`.
    pub(super) fn take(&mut self, sender: usize, address: Address) -> Option<Item> {
        let queue = self.queues.get_mut(&(sender, address))?;
        let (item, cost) = queue.pop_front()?;
        if queue.is_empty() {
            self.queues.remove(&(sender, address));
        }
        self.unread_bytes -= cost;
        Some(item)
    }
}
