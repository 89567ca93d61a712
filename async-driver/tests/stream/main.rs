//! The async driver against the blocking one, under every split, cut and cancellation.

mod adapters;
mod archive;
mod coded;
mod conformance;
mod pages;
mod reading;
// The same samples serve both drivers.
#[allow(dead_code)]
#[path = "../../../blocking-driver/tests/stream/support.rs"]
mod samples;
#[path = "../../../blocking-driver/tests/stream/suite.rs"]
mod suite;
mod support;
mod writing;
