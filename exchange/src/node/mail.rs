//! What has come over the links and has not been asked for yet.

use std::collections::{HashMap, VecDeque};

use tensorwire_blocking_driver::{Item, Value};

use crate::error::{Result, error};
use crate::protocol::{Address, Topic};

/// About what one item of a tree takes in memory, beside its bytes.
const ITEM_BYTES: u64 = 256;

pub(super) struct Mailbox {
    /// By address and sender. None is empty.
    queues: HashMap<Address, HashMap<usize, VecDeque<Letter>>>,
    arrivals: u64,
    unread_bytes: u64,
    max_unread_bytes: u64,
}

struct Letter {
    item: Item,
    arrival: u64,
    /// What it counts towards the limit.
    cost: u64,
}

impl Mailbox {
    pub(super) fn new(max_unread_bytes: u64) -> Self {
        Self { queues: HashMap::new(), arrivals: 0, unread_bytes: 0, max_unread_bytes }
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
    pub(super) fn put(&mut self, sender: usize, address: Address, item: Item, wire_bytes: u64) {
        let cost = match address.topic {
            Topic::Tag(_) => {
                wire_bytes.max(payload_bytes(&item)) + ITEM_BYTES * item.walk().count() as u64
            }
            Topic::Call(_) => 0,
        };
        self.unread_bytes += cost;
        self.arrivals += 1;
        let queue = self.queues.entry(address).or_default().entry(sender).or_default();
        queue.push_back(Letter { item, arrival: self.arrivals, cost });
    }

    pub(super) fn has(&self, sender: usize, address: Address) -> bool {
        self.queues.get(&address).is_some_and(|senders| senders.contains_key(&sender))
    }

    /// Whose item at `address` came first.
    pub(super) fn first_sender(&self, address: Address) -> Option<usize> {
        let senders = self.queues.get(&address)?.iter();
        senders.min_by_key(|(_, queue)| queue[0].arrival).map(|(&sender, _)| sender)
    }

    /// The oldest item from `sender` at `address`.
    pub(super) fn take(&mut self, sender: usize, address: Address) -> Option<Item> {
        let senders = self.queues.get_mut(&address)?;
        let queue = senders.get_mut(&sender)?;
        let Letter { item, cost, .. } = queue.pop_front()?;
        if queue.is_empty() {
            senders.remove(&sender);
        }
        if senders.is_empty() {
            self.queues.remove(&address);
        }
        self.unread_bytes -= cost;
        Some(item)
    }
}

/// This is more than came over the link if the item was compressed, or sent by this rank.
fn payload_bytes(item: &Item) -> u64 {
    let bytes = |part: &Item| match part.as_value() {
        Some(Value::Bytes(bytes)) => bytes.len(),
        Some(Value::Numbers(numbers)) => numbers.as_bytes().len(),
        Some(value) => value.as_str().map_or(0, str::len),
        None => part.buffers().iter().map(|buffer| buffer.len()).sum(),
    };
    item.walk().map(|part| bytes(part) as u64).sum()
}
