//! Streams through the codec and the blocking driver.

mod round_trip;
mod support;
