//! Streams through the codec and the blocking driver.

mod damage;
mod net;
mod pages;
mod protocol;
mod round_trip;
mod spec_example;
mod support;
