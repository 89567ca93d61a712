//! Finds by trial whether a writer should fill its ring through the caches or past them.
//!
//! Where the two ends share a cache, going through it spares main memory half of its work. Where
//! they do not, each line must first be taken from the reader's, which makes a copy up to three
//! times as slow. Threads move, and a virtual machine is not told which cores share what.

use std::time::Duration;

use tensorwire_blocking_driver::Stores;

/// One copy in so many is made the way that seems slower.
const TRIAL_PERIOD: u32 = 32;

#[derive(Default)]
pub(super) struct Gauge {
    /// Recent seconds for each byte. 0 stands for a way that has not been tried.
    cached: f64,
    streaming: f64,
    copies: u32,
}

impl Gauge {
    /// The way to make the next copy.
    pub(super) fn choice(&self) -> Stores {
        let is_trial = self.copies % TRIAL_PERIOD == TRIAL_PERIOD - 1;
        if (self.cached < self.streaming) != is_trial { Stores::Cached } else { Stores::Streaming }
    }

    /// Notes how long that copy took.
    pub(super) fn record(&mut self, len: usize, time: Duration) {
        let cost = match self.choice() {
            Stores::Cached => &mut self.cached,
            Stores::Streaming => &mut self.streaming,
        };
        let found = time.as_secs_f64() / len as f64;
        // A copy is slowed by whatever interrupts it, so good news counts for more than bad.
        *cost = if *cost == 0.0 || found < *cost / 1.5 {
            found
        } else {
            (3.0 * *cost + found.min(2.0 * *cost)) / 4.0
        };
        self.copies = self.copies.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_faster_way_and_is_not_misled_by_an_interruption() {
        let mut gauge = Gauge::default();
        for (faster, slower_micros) in
            [(Stores::Cached, 30), (Stores::Streaming, 60), (Stores::Cached, 30)]
        {
            let mut copy = |number| {
                let choice = gauge.choice();
                let micros = if choice == faster { 20 } else { slower_micros };
                gauge.record(
                    1 << 18,
                    Duration::from_micros(if number == 700 { 3000 } else { micros }),
                );
                choice
            };
            let choices = Vec::from_iter((0..1140).map(&mut copy));
            let slow = choices[500..].iter().filter(|&&choice| choice != faster).count();
            assert_eq!(slow, 640 / TRIAL_PERIOD as usize, "{faster:?}");
        }
    }
}
