//! Sharded checkpoints, saved and loaded by jobs and without them.

mod layouts;
mod support;
