//! Tests that stand between a checkpoint and its folder, to count, delay or fail each call.

mod commits;
mod loads;
mod watched;
