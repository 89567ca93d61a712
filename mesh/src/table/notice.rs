//! What ranks tell each other about their messages, as little-endian 64-bit words.

use super::Message;
use crate::Error;
use crate::error::{Result, error};

/// What one sender tells one peer.
pub(super) struct Notice {
    pub(super) max_alloc_size: usize,
    /// How many messages the sender has, for all peers together.
    pub(super) count: usize,
    /// The messages for this peer, each after its tag.
    pub(super) messages: Vec<(usize, Message)>,
}

impl Notice {
    pub(super) fn encode(&self) -> Vec<u8> {
        let messages =
            self.messages.iter().map(|&(tag, m)| [tag, m.sender, m.receiver, m.byte_len]);
        encode([self.max_alloc_size, self.count].into_iter().chain(messages.flatten()))
    }

    pub(super) fn decode(sender: usize, bytes: &[u8]) -> Result<Self> {
        let words = decode(sender, bytes)?;
        let [max_alloc_size, count, ref rest @ ..] = words[..] else {
            return Err(malformed(sender));
        };
        let (rows, []) = rest.as_chunks() else { return Err(malformed(sender)) };
        let message = |&[tag, from, to, bytes]: &[usize; 4]| (tag, Message::new(from, to, bytes));
        let messages: Vec<_> = rows.iter().map(message).collect();
        let tags = messages.iter().map(|&(tag, _)| tag).chain([count]);
        if !tags.is_sorted_by(|a, b| a < b) {
            return Err(malformed(sender));
        }
        Ok(Self { max_alloc_size, count, messages })
    }
}

pub(super) fn encode_messages(messages: impl Iterator<Item = Message>) -> Vec<u8> {
    encode(messages.flat_map(|message| [message.receiver, message.byte_len]))
}

pub(super) fn decode_messages(sender: usize, bytes: &[u8]) -> Result<Vec<Message>> {
    let words = decode(sender, bytes)?;
    let (rows, []) = words.as_chunks() else { return Err(malformed(sender)) };
    Ok(rows.iter().map(|&[receiver, bytes]| Message::new(sender, receiver, bytes)).collect())
}

fn encode(words: impl Iterator<Item = usize>) -> Vec<u8> {
    words.flat_map(|word| (word as u64).to_le_bytes()).collect()
}

fn decode(sender: usize, bytes: &[u8]) -> Result<Vec<usize>> {
    let (words, []) = bytes.as_chunks() else { return Err(malformed(sender)) };
    let word = |&word| usize::try_from(u64::from_le_bytes(word)).map_err(|_| malformed(sender));
    words.iter().map(word).collect()
}

pub(super) fn malformed(sender: usize) -> Error {
    error!(Malformed, "rank {sender} sent a malformed list of messages")
}
