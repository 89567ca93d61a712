//! The operations, over every format but Hurray's, which has tests of its own.

mod archive;
mod cancel;
mod cases;
mod cast;
mod coded;
mod diff;
mod flat;
mod folders;
mod hostile;
mod looking;
mod packed;
mod pretrained;
mod python;
mod select;
mod support;
mod twr;
