//! Deltas between states in any formats. The codec codes the blocks; this pairs each tensor with its
//! base, and reads the two in step, so that memory does not grow with a tensor or with a chain.

mod applied;
mod base;

pub(crate) use applied::Applied;
pub(crate) use base::Base;
