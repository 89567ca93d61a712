//! Streams through the codec and the blocking driver.

mod damage;
mod net;
mod protocol;
mod round_trip;
mod spec_example;
mod support;
