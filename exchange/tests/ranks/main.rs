//! Jobs of real processes, and of threads where a test must reach inside a link.

#![cfg(target_os = "linux")]

mod arrays;
mod examples;
mod faults;
mod joining;
mod launch;
mod links;
mod live;
mod messages;
mod namespaces;
mod neighbors;
mod reshard;
mod sharing;
mod sparse;
