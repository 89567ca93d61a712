//! The protocol of live weights: a publisher under any requests, and a subscriber under any replies.

use tensorwire_exchange::fuzzing::{live_replies, live_requests};

/// An even first byte makes the rest a script for a publisher, and an odd one replies to a subscriber.
pub fn live(input: &[u8]) {
    if let Some((&end, rest)) = input.split_first() {
        [live_requests, live_replies][usize::from(end % 2)](rest).expect("the set-up is sound");
    }
}
