//! The operations, over every format but Hurray's, which has tests of its own.

mod cancel;
mod cases;
mod diff;
mod flat;
mod folders;
mod hostile;
mod packed;
mod python;
mod select;
mod support;
mod twr;
