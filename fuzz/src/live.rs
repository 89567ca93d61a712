//! The protocol of live weights: a publisher under any requests, and a subscriber under any replies.

use tensorwire_exchange::fuzzing::{live_replies, live_requests};

/// An even first byte makes the rest a script for a publisher, and an odd one replies to a subscriber.
pub fn live(input: &[u8]) {
    if let Some((&end, rest)) = input.split_first() {
        [live_requests, live_replies][usize::from(end % 2)](rest).expect("the set-up is sound");
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use tensorwire_exchange::fuzzing::live_seeds;

    /// The corpus goes stale if a message changes, and these seeds cannot.
    #[test]
    fn mutations_of_an_honest_exchange() {
        let count = std::env::var("TENSORWIRE_MUTATIONS").map_or(2000, |it| it.parse().unwrap());
        let seeds = live_seeds().unwrap();
        for number in 0..count {
            let (mut rng, end) = (Rng::with_seed(number), (number % 2) as u8);
            let mut input = seeds[usize::from(end)].clone();
            for _ in 0..rng.u8(1..4) {
                let (at, from) = (rng.usize(..input.len()), rng.usize(..input.len()));
                match rng.u8(..4) {
                    0 => input[at] = rng.u8(..),
                    1 => input[at] = rng.u8(..6),
                    2 => input[at..].iter_mut().take(8).for_each(|byte| *byte = u8::MAX),
                    _ => input = [&input[..at], &input[from..]].concat(),
                }
            }
            println!("mutation {number}");
            super::live(&[vec![end], input].concat());
        }
    }
}
