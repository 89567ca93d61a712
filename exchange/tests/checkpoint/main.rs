//! Sharded checkpoints, saved and loaded by jobs and without them.

mod crashes;
mod damage;
mod golden;
mod items;
mod layouts;
mod manifests;
mod support;
