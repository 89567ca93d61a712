//! Streams through the codec and the blocking driver.

mod coded;
mod conformance;
mod damage;
mod net;
mod pages;
mod protocol;
mod round_trip;
mod setbacks;
mod shared;
mod spec_example;
mod suite;
mod support;
