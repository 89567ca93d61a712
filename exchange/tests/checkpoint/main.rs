//! Sharded checkpoints, saved and loaded by jobs and without them.

mod crashes;
mod damage;
mod items;
mod layouts;
mod manifests;
mod support;
