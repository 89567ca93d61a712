//! The collective step of building a table.
//!
//! A rank with a faulty message does not fail early, which would leave the others waiting. It shows
//! that message to every peer instead, so that all ranks find the same fault.

use super::notice::{Notice, malformed};
use super::{ExchangeTable, Message, Packing};
use crate::error::{Result, check_count, check_rank, error};

/// One rank's sends, on their way to becoming an [`ExchangeTable`].
#[derive(Clone, Debug)]
pub struct TableDraft {
    rank: usize,
    size: usize,
    max_alloc_size: usize,
    sends: Vec<Message>,
}

impl TableDraft {
    /// The `sends` of `rank`, one of `size` ranks, for buffers of at most `max_alloc_size` bytes.
    /// Faults are reported by [`finish`](Self::finish).
    pub fn new(rank: usize, size: usize, max_alloc_size: usize, sends: Vec<Message>) -> Self {
        Self { rank, size, max_alloc_size, sends }
    }

    /// The bytes to hand to each rank, this one included: 16, and 32 more per message for it.
    pub fn notices(&self) -> Vec<Vec<u8>> {
        let tagged = || self.sends.iter().copied().enumerate();
        let fault = tagged().find(|&(tag, m)| self.check(self.rank, tag, m).is_err());
        let mut lists = vec![Vec::from_iter(fault); self.size];
        if fault.is_none() {
            tagged().for_each(|(tag, message)| lists[message.receiver].push((tag, message)));
        }
        let (max_alloc_size, count) = (self.max_alloc_size, self.sends.len());
        let notice = |messages| Notice { max_alloc_size, count, messages }.encode();
        lists.into_iter().map(notice).collect()
    }

    /// Completes the table from the notice that each rank made for this one, in rank order.
    ///
    /// Fails on every rank if any listed a message that is too long, not its own or for a rank that
    /// does not exist, or if ranks differ in `max_alloc_size`.
    pub fn finish(self, notices: &[impl AsRef<[u8]>]) -> Result<ExchangeTable> {
        check_rank(self.rank, self.size)?;
        check_count("notices", notices.len(), self.size)?;
        let cap = self.max_alloc_size;
        let (mut sends, mut receives) = (Packing::default(), Packing::default());
        let mut first_id = 0usize;
        for (sender, bytes) in notices.iter().enumerate() {
            let notice = Notice::decode(sender, bytes.as_ref())?;
            if notice.max_alloc_size != cap {
                let theirs = notice.max_alloc_size;
                return Err(error!(
                    Mismatch,
                    "rank {sender} has max_alloc_size {theirs}, not {cap}"
                ));
            }
            let next_id = first_id.checked_add(notice.count).ok_or_else(|| malformed(sender))?;
            for (tag, message) in notice.messages {
                self.check(sender, tag, message)?;
                if message.receiver != self.rank {
                    return Err(error!(Mismatch, "rank {sender}'s notice is for another rank"));
                }
                receives.push(message, first_id + tag, tag, cap);
            }
            if sender == self.rank {
                check_count("messages in a rank's own notice", notice.count, self.sends.len())?;
                for (tag, &message) in self.sends.iter().enumerate() {
                    self.check(sender, tag, message)?;
                    sends.push(message, first_id + tag, tag, cap);
                }
            }
            first_id = next_id;
        }
        Ok(ExchangeTable { sends, receives, message_count: first_id })
    }

    /// Checks a message that `rank` listed.
    fn check(&self, rank: usize, tag: usize, message: Message) -> Result<()> {
        let Message { sender, receiver, byte_len } = message;
        let (size, cap) = (self.size, self.max_alloc_size);
        let name = format_args!("message {tag} of rank {rank}");
        if sender != rank {
            Err(error!(WrongSender, "{name} names rank {sender} as its sender"))
        } else if receiver >= size {
            Err(error!(BadRank, "{name} is for rank {receiver}, but there are {size} ranks"))
        } else if byte_len > cap {
            Err(error!(MessageTooLong, "{name} has {byte_len} bytes, over max_alloc_size {cap}"))
        } else {
            Ok(())
        }
    }
}
